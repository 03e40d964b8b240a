"""The trackers, behind one interface. Each takes its address and its project from its variables."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol

Row = Mapping[str, float]

_PROJECT = "rlzoo"


class Service(Protocol):
    """Made from the folder, the settings, and the `id` that it had before, or None.

    Attributes:
        queues: Whether what is sent may still be lost until `end` returns.
    """

    id: str
    queues: ClassVar[bool]

    def __init__(self, folder: Path, settings: Mapping[str, str], id: str | None) -> None: ...

    @staticmethod
    def place() -> str:
        """Where it would keep the run. An id means nothing in another."""

    def send(self, rows: Sequence[Row]) -> None: ...

    def end(self, final: Row | None) -> None:
        """With None, the run has stopped unfinished."""


class MLflow:
    queues: ClassVar[bool] = False

    @staticmethod
    def place() -> str:
        import mlflow

        uri = mlflow.get_tracking_uri()
        scheme, _, path = uri.partition(":///")
        return os.path.abspath(path) if scheme == "sqlite" else uri

    def __init__(self, folder: Path, settings: Mapping[str, str], id: str | None) -> None:
        import mlflow

        self._entities, self._client = mlflow.entities, mlflow.MlflowClient()
        self.id = (
            id or self._client.create_run(self._experiment(), run_name=name_of(folder)).info.run_id
        )
        self._settings = {_tidy(name): value[:6_000] for name, value in settings.items()}
        self._is_open = False

    def send(self, rows: Sequence[Row]) -> None:
        if not self._is_open:
            self._open()
        now, make = int(1_000 * time.time()), self._entities.Metric
        cells = ((name, x, int(row["step"])) for row in rows for name, x in row.items())
        metrics = [make(_tidy(name), x, now, step) for name, x, step in cells if name != "step"]
        self._client.log_batch(self.id, metrics)

    def end(self, final: Row | None) -> None:
        self.send([final] if final else [])
        self._client.set_terminated(self.id, "KILLED" if final is None else "FINISHED")

    def _open(self) -> None:
        """A parameter cannot be changed, so the value that a resume gives it is a tag."""
        known, kinds = self._client.get_run(self.id).data.params, self._entities
        new = [kinds.Param(*own) for own in self._settings.items() if own[0] not in known]
        changed = [kinds.RunTag(k, x) for k, x in self._settings.items() if known.get(k, x) != x]
        self._client.log_batch(self.id, params=new, tags=changed)
        self._client.update_run(self.id, status="RUNNING")
        self._is_open = True

    def _experiment(self) -> str:
        if given := os.environ.get("MLFLOW_EXPERIMENT_ID"):
            return given
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", _PROJECT)
        found = self._client.get_experiment_by_name(name)
        return found.experiment_id if found else self._client.create_experiment(name)


class WeightsAndBiases:
    queues: ClassVar[bool] = True

    @staticmethod
    def place() -> str:
        return repr(
            [os.environ.get(f"WANDB_{x}") for x in ("MODE", "BASE_URL", "ENTITY", "PROJECT")]
        )

    def __init__(self, folder: Path, settings: Mapping[str, str], id: str | None) -> None:
        import wandb

        # What it would gather by itself is of this process, and not of the run.
        quiet = wandb.Settings(
            console="off",
            disable_git=True,
            save_code=False,
            x_disable_meta=True,
            x_disable_stats=True,
        )
        self._run: Any = wandb.init(
            project=os.environ.get("WANDB_PROJECT", _PROJECT),
            dir=os.environ.get("WANDB_DIR", folder),
            id=id,
            name=None if id else os.environ.get("WANDB_NAME", name_of(folder)),
            resume="allow" if id else None,
            settings=quiet,
        )
        self.id = self._run.id
        self._run.config.update(settings, allow_val_change=True)
        self._run.define_metric("*", step_metric="step")

    def send(self, rows: Sequence[Row]) -> None:
        for row in rows:
            self._run.log(dict(row))

    def end(self, final: Row | None) -> None:
        self._run.summary.update(final or {})
        self._run.finish(exit_code=int(final is None))


SERVICES: dict[str, type[Service]] = {"mlflow": MLflow, "wandb": WeightsAndBiases}


def name_of(folder: Path) -> str:
    """A suite's runs are called `seed0` and so on, so they take their case's name too."""
    return f"{folder.parent.name}/{folder.name}" if folder.name.startswith("seed") else folder.name


def _tidy(name: str) -> str:
    """As MLflow takes names: few signs, and nothing that would leave a folder as a path."""
    return re.sub(r"[^\w\-. /]|^[./]|/$|(?<=/)[./]", "_", name)[:250]

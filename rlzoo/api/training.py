"""`rlzoo train` and `rlzoo resume`."""

import contextlib
import dataclasses
import itertools
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlzoo.api.reopening import PathLike, configured, open_run
from rlzoo.configuration.names import Missing
from rlzoo.configuration.parsing import Statements
from rlzoo.configuration.writing import resolved_text
from rlzoo.environments.making import env_name
from rlzoo.errors import UsageError
from rlzoo.loop.experiment import Experiment
from rlzoo.loop.inheriting import inherit
from rlzoo.loop.supervision import Result, Supervisor
from rlzoo.loop.training import Trainer
from rlzoo.runs.checkpoints import Checkpoints
from rlzoo.runs.files import replace_text
from rlzoo.runs.folder import RunFolder

_log = logging.getLogger(__name__)


def train(
    gin_file: PathLike | Sequence[PathLike] | None = None,
    gin_param: str | Sequence[str] | None = None,
    *,
    run_dir: PathLike | None = None,
    **settings: Any,
) -> Result:
    """Trains in a new run folder.

    Args:
        gin_file: Paths or names of presets. Later ones beat earlier ones.
        gin_param: Bindings, such as `"PPO.gamma = 0.98"`, which beat the files.
        run_dir: The folder to write. By default, a new one under `runs/`.
        **settings: Fields of `train`, which beat both: `algorithm`, `env`, `seed`, `total_steps`,
            `checkpoint_seconds`, `callbacks` and the others in `rlzoo describe train`. They may
            be objects, as in `algorithm=PPO(gamma=0.98)`. None leaves a field as it is.
    """
    if run_dir is not None:
        RunFolder(run_dir).require_no_run()
    statements = Statements()
    for name in [gin_file] if isinstance(gin_file, str | os.PathLike) else gin_file or []:
        statements.add_file(name)
    statements.add_parameters([gin_param] if isinstance(gin_param, str) else gin_param or [])
    with (
        configured(statements, settings) as (experiment, builder),
        experiment.hardware(),
        contextlib.closing(experiment.make_trainer()) as trainer,
    ):
        _start(trainer, experiment, None)
        builder.refuse_unused()
        folder = RunFolder(_new_run_dir(experiment) if run_dir is None else run_dir)
        with folder.locked():
            folder.create(statements.text, resolved_text(experiment, builder))
            return Supervisor(experiment, trainer, folder, None).run()


def resume(run_dir: PathLike, total_steps: int | None = None, **settings: Any) -> Result:
    """Goes on from a run's last whole checkpoint, exactly as if it had never stopped.

    Args:
        run_dir: The run's folder.
        total_steps: A new total, which stretches the schedules from here on.
        **settings: Fields of `train` for this call alone. They hand back what a gin file cannot
            hold, such as `env=lambda: ...`.
    """
    folder, statements = open_run(run_dir)
    with folder.locked():
        summary = folder.read_summary()
        if summary and (total_steps or 0) <= summary["step"]:
            _log.info(f"{folder.path} is finished, at step {summary['step']:,}.")
            return Result(folder.path, summary["step"], True, summary["metrics"])
        with configured(statements, {**settings, "total_steps": total_steps}) as (saved, builder):
            experiment = _without_missing_callbacks(saved)
            with experiment.hardware(), contextlib.closing(experiment.make_trainer()) as trainer:
                builder.refuse_unknown()
                snapshot = _last_snapshot(folder)
                _start(trainer, experiment, snapshot)
                folder.summary.unlink(missing_ok=True)
                if total_steps is not None:
                    if total_steps < trainer.position.step:
                        step = trainer.position.step
                        raise UsageError(f"The run is at step {step:,}, past that total.")
                    _save_total(folder, trainer.total_steps)
                return Supervisor(experiment, trainer, folder, snapshot).run()


def _start(trainer: Trainer, experiment: Experiment, snapshot: Any) -> None:
    if snapshot is None and experiment.initial_weights is not None:
        inherit(trainer, RunFolder(experiment.initial_weights))
    trainer.start(snapshot)


def _without_missing_callbacks(experiment: Experiment) -> Experiment:
    kept = tuple(call for call in experiment.callbacks if not isinstance(call, Missing))
    if len(kept) < len(experiment.callbacks):
        _log.warning("Going on without the callbacks that could not be saved with the run.")
    return dataclasses.replace(experiment, callbacks=kept)


def _last_snapshot(folder: RunFolder) -> Any:
    """None for a run that was killed before its first checkpoint, which has no rows either."""
    checkpoints = Checkpoints(folder.checkpoints)
    has_rows = folder.metrics.exists() and folder.metrics.read_bytes().count(b"\n") > 1
    return checkpoints.load_training() if has_rows or checkpoints.paths() else None


def _save_total(folder: RunFolder, total_steps: int) -> None:
    lines = folder.resolved.read_text(encoding="utf-8-sig").splitlines()
    binding = f"train.total_steps = {total_steps}"
    lines = [binding if line.startswith("train.total_steps") else line for line in lines]
    replace_text(
        folder.resolved, "\n".join(lines if binding in lines else [*lines, binding]) + "\n"
    )


def _new_run_dir(experiment: Experiment) -> Path:
    env = env_name(experiment.env)
    name = f"{type(experiment.algorithm).__name__}_{env.rpartition(':')[2]}_seed{experiment.seed}"
    name = re.sub(r"[^\w.-]", "_", name).lower()
    for attempt in itertools.count(1):
        path = Path("runs", name if attempt == 1 else f"{name}_{attempt}")
        try:
            # Making it is what claims it, against runs that are started at the same moment.
            path.mkdir(parents=True)
        except FileExistsError:
            continue
        except OSError as error:
            raise UsageError(f"{path} cannot be made: {error.strerror}. Pass --run_dir.") from None
        break
    return path

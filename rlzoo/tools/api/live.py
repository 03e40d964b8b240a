"""A run that is under way in this process, and goes on when it is told to."""

import contextlib
import dataclasses
import math
import numbers
import os
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from rlzoo.core import gin_state
from rlzoo.core.errors import UsageError
from rlzoo.environments.loans import Loan, as_source
from rlzoo.environments.orders import Order
from rlzoo.policies.loaded import LoadedPolicy
from rlzoo.runs.folder import RunFolder
from rlzoo.samplers.evaluation import Evaluation
from rlzoo.tools.api.policies import evaluate, named_opponent, scored
from rlzoo.tools.api.saved_run import PathLike
from rlzoo.training.callbacks import Callbacks
from rlzoo.training.events import Environments
from rlzoo.training.experiment import Experiment
from rlzoo.training.supervisor import Result, Supervisor
from rlzoo.training.trainer import Trainer

# What the folder calls the code that changes environments through `LiveRun.envs`.
BY_HAND = "a live run"


class LiveRun:
    """What `start` and `reopen` give. It can be passed wherever a run folder is taken.

    It holds its folder and its environments until it has finished or is closed.
    """

    def __init__(
        self,
        experiment: Experiment,
        trainer: Trainer,
        callbacks: Callbacks,
        supervisor: Supervisor,
        bindings: gin_state.Kept,
        held: contextlib.ExitStack,
    ) -> None:
        self._experiment, self._trainer, self._callbacks = experiment, trainer, callbacks
        self._supervisor, self._bindings = supervisor, bindings
        self._home = Path.cwd()
        self._release = weakref.finalize(self, _release, bindings, held, self._home)
        self._is_advancing = False

    @property
    def run_dir(self) -> Path:
        """The run folder."""
        path = self._supervisor.result.run_dir
        return path if Path.cwd() == self._home else self._home / path

    @property
    def step(self) -> int:
        """The environment steps taken."""
        return self._trainer.position.step

    @property
    def total_steps(self) -> int:
        """The planned total, which schedules span."""
        return self._trainer.total_steps

    @property
    def finished(self) -> bool:
        """Whether it has reached the total, or was stopped early."""
        return self._supervisor.result.finished

    @property
    def metrics(self) -> dict[str, float]:
        """The latest value of each."""
        return self._supervisor.result.metrics

    @property
    def history(self) -> list[dict[str, float]]:
        """The rows of `metrics.csv`."""
        return list(map(dict, self._supervisor.rows))

    @property
    def policy(self) -> LoadedPolicy:
        """The greedy policy of this step. It stays as it is while training goes on."""
        with self._entered():
            return self._supervisor.policy()

    @property
    def envs(self) -> Environments:
        """The environments of training, as a callback has them."""
        return Environments(self._order)

    def advance(self, steps: int | None = None, *, iterations: int | None = None) -> Result:
        """Trains for at least so many steps or iterations, or to the end, and writes a checkpoint.

        Schedules, rows and evaluations go by the planned total, as in a run that never pauses.
        """
        limits = _limit("steps", steps), _limit("iterations", iterations)
        if self.finished and not self._release.alive:
            return dataclasses.replace(self._supervisor.result, run_dir=self.run_dir)
        self._require_open()
        if self._is_advancing:
            raise UsageError("The run is advancing already. A callback cannot advance it.")
        self._is_advancing = True
        try:
            with self._entered():
                result = self._supervisor.run(*limits)
            return dataclasses.replace(result, run_dir=self.run_dir)
        finally:
            self._is_advancing = False
            if self.finished or not self._supervisor.is_sound:
                self.close()

    def evaluate(
        self,
        episodes: int = 10,
        *,
        seed: int = 0,
        stochastic: bool = False,
        adaptation_steps: int | None = None,
        opponent: PathLike | None = None,
        video: PathLike | None = None,
        **settings: Any,
    ) -> Evaluation:
        """As `rlzoo.evaluate` would score the run now. Training is not disturbed."""
        trial: Any = {"seed": seed, "stochastic": stochastic}
        trial["adaptation_steps"] = adaptation_steps
        trial["video"] = None if video is None else Path(video).expanduser().absolute()
        experiment, trainer = self._experiment, self._trainer
        rival = named_opponent(opponent, stochastic, trust=False)
        with self._entered():
            if settings:
                trial["opponent"] = opponent
                is_made = isinstance(as_source(settings.get("env")), Loan)
                own = ("algorithm", "env", "wrappers", *["env_kwargs"] * (not is_made))
                given = {name: getattr(experiment, name) for name in own} | settings
                return evaluate(self.run_dir, episodes, trust=True, **trial, **given)
            opened = experiment, trainer.world, trainer.algorithm, trainer.policy_params()
            return scored(*opened, episodes, **trial, opponent=rival)

    def close(self) -> None:
        """Releases the folder and the environments. `rlzoo.reopen` goes on from here."""
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __fspath__(self) -> str:
        return str(self.run_dir)

    def __repr__(self) -> str:
        state = "finished" if self.finished else "open" if self._release.alive else "closed"
        return f"<Run in {self.run_dir}, {state} at step {self.step:,} of {self.total_steps:,}>"

    def _order(self, order: Order) -> list[Any]:
        self._require_open()
        with self._entered():
            answers = self._callbacks.giver(RunFolder(self.run_dir), BY_HAND)(order)
            if order.verb != "get" and not self._is_advancing:
                self._supervisor.save()
        return answers

    def _require_open(self) -> None:
        if not self._release.alive:
            raise UsageError(f"The run is closed. Go on with rlzoo.reopen({str(self.run_dir)!r}).")

    @contextlib.contextmanager
    def _entered(self) -> Iterator[None]:
        if not self._supervisor.is_sound:
            raise UsageError(f"The run has failed. Go on with rlzoo.reopen({str(self.run_dir)!r}).")
        with _in(self._home), self._bindings.entered(), self._experiment.hardware():
            yield


def _release(bindings: gin_state.Kept, held: contextlib.ExitStack, home: Path) -> None:
    # The outer one is for a run in another thread that will not have these bindings.
    with held, _in(home), bindings.entered():
        held.close()


def _in(home: Path) -> contextlib.AbstractContextManager[object]:
    """A run's paths are from the folder that it was started in, which a notebook may have left."""
    is_elsewhere = os.path.isdir(home) and not os.path.samefile(home, ".")
    return contextlib.chdir(home) if is_elsewhere else contextlib.nullcontext()


def _limit(name: str, count: Any) -> float:
    if count is None:
        return math.inf
    if not (isinstance(count, numbers.Real) and float(count) >= 0):
        raise UsageError(f"A run advances by a number of {name} from 0 up, not by {count!r}.")
    return float(count)

"""What goes on around the training loop: logs, evaluation, callbacks, checkpoints and signals."""

import contextlib
import dataclasses
import logging
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlzoo import devices
from rlzoo.errors import RunError
from rlzoo.evaluation import Evaluator, Interrupted, Trial
from rlzoo.loop.experiment import Experiment
from rlzoo.loop.training import Trainer
from rlzoo.maths.trees import Tree
from rlzoo.policy import pack_spaces
from rlzoo.runs.checkpoints import Checkpoints
from rlzoo.runs.folder import RunFolder
from rlzoo.runs.logs import Logs
from rlzoo.runs.progress import Progress
from rlzoo.samplers.episodes import Purpose, episode_seed

_log = logging.getLogger(__name__)


@dataclasses.dataclass
class Event:
    """What a callback is given each time that a row of metrics is written."""

    run_dir: Path
    step: int
    metrics: dict[str, float]
    stopped: bool = False

    def stop(self) -> None:
        """Ends the run here, with a checkpoint from which it can be resumed."""
        self.stopped = True


@dataclasses.dataclass(frozen=True)
class Result:
    """How `train` or `resume` ended, with the latest value of each metric.

    It can be passed wherever a run folder is taken.
    """

    run_dir: Path
    step: int
    finished: bool
    metrics: dict[str, float]

    def __fspath__(self) -> str:
        return str(self.run_dir)


class Supervisor:
    """Runs a started trainer to its end, in a locked run folder."""

    def __init__(
        self, experiment: Experiment, trainer: Trainer, folder: RunFolder, snapshot: Tree | None
    ) -> None:
        self._experiment, self._trainer, self._folder = experiment, trainer, folder
        self._checkpoints = Checkpoints(folder.checkpoints)
        self._best: dict[str, float] | None = snapshot["best"] if snapshot else None
        self._evaluator: Evaluator | None = None
        self._logs = Logs(folder, self._step, snapshot["logs"] if snapshot else None)
        self._saved_step, self._saved_at = self._step, time.monotonic()
        self._due: list[str] = snapshot["due"] if snapshot else []
        self._has_news = False
        if snapshot is None:
            self._save()

    def run(self) -> Result:
        trainer = self._trainer
        progress = Progress(self._step, trainer.total_steps)
        acting = (
            f"Acting runs on {'; '.join(trainer.backends)}"
            if trainer.backends
            else "It takes no steps"
        )
        _log.info(f"Training in {self._folder.path}, on {devices.current()}. {acting}.")
        with _caught_signals() as signals:
            try:
                stopping = self._settle(progress, signals)
                while not trainer.finished and not stopping:
                    self._iterate(progress)
                    stopping = self._settle(progress, signals)
                    waited = time.monotonic() - self._saved_at
                    if waited >= self._experiment.checkpoint_seconds:
                        self._save()
                if self._has_news:
                    self._save()
            except RunError as error:
                kept = f"The checkpoint of step {self._saved_step:,} is intact."
                raise RunError(f"{error} {kept}") from error
            finally:
                progress.close()
                if self._evaluator:
                    self._evaluator.close()
            result = self._conclude()
        if signals:
            raise KeyboardInterrupt if signals[0] == signal.SIGINT else SystemExit(128 + signals[0])
        return result

    @property
    def _step(self) -> int:
        return self._trainer.position.step

    def _iterate(self, progress: Progress) -> None:
        """Runs one iteration, and notes what falls due with it."""
        experiment, trainer = self._experiment, self._trainer
        periods = {
            "row": experiment.log_every or max(trainer.total_steps // 100, 1),
            "evaluation": experiment.eval_every or max(trainer.total_steps // 10, 1),
        }
        before = {task: trainer.milestones(every) for task, every in periods.items()}
        self._logs.add(trainer.iterate().metrics)
        progress.advance(self._step, trainer.activity)
        self._has_news = True
        self._due = [
            task
            for task, every in periods.items()
            if trainer.finished or trainer.milestones(every) != before[task]
        ]

    def _settle(self, progress: Progress, signals: list[int]) -> bool:
        """Does what is due, or leaves it for a resume if a signal comes. Tells whether to stop."""
        evaluates = "evaluation" in self._due and self._experiment.eval_every != 0
        if not evaluates and "row" not in self._due:
            self._due = []
            return bool(signals)
        self._has_news = True
        if evaluates:
            try:
                with self._saving_on_error():
                    self._evaluate(signals)
            except Interrupted:
                return True
        self._due = []
        event = Event(self._folder.path, self._step, self._logs.write_row(self._step))
        progress.note(event.metrics)
        with self._saving_on_error():
            for callback in self._experiment.callbacks:
                callback(event)
        return event.stopped or bool(signals)

    @contextlib.contextmanager
    def _saving_on_error(self) -> Iterator[None]:
        """For work between iterations, whose failure leaves the trainer's state whole."""
        try:
            yield
        except Exception:
            self._save()
            raise

    def _evaluate(self, signals: list[int]) -> None:
        saved = self._policy()
        self._evaluator = self._evaluator or self._make_evaluator(saved["params"])
        evaluation = self._evaluator.run(saved["params"], signals)
        if self._best is None or evaluation.mean_return >= self._best["return"]:
            self._checkpoints.save_best(saved)
            self._best = {"step": self._step, "return": evaluation.mean_return}
        self._logs.add(evaluation.metrics())
        self._logs.write_pictures(self._step, self._evaluator.pictures())

    def _make_evaluator(self, params: Tree) -> Evaluator:
        experiment, algorithm = self._experiment, self._trainer.algorithm
        seeds = [
            episode_seed(Purpose.PERIODIC_EVALUATION, experiment.seed, episode)
            for episode in range(experiment.eval_episodes)
        ]
        trial = Trial(seeds, experiment.eval_max_steps)
        return algorithm.evaluator(self._trainer.world, params, trial)

    def _policy(self) -> dict[str, Any]:
        spaces = pack_spaces(self._trainer.world.spaces)
        return {"step": self._step, "spaces": spaces, "params": self._trainer.policy_params()}

    def _save(self) -> None:
        training = {**self._trainer.snapshot(), "logs": self._logs.snapshot(), "best": self._best}
        self._checkpoints.save(self._step, self._policy(), {**training, "due": self._due})
        self._has_news = False
        self._saved_step, self._saved_at = self._step, time.monotonic()

    def _conclude(self) -> Result:
        latest = {name: value for row in self._logs.metrics.rows for name, value in row.items()}
        finished = self._trainer.finished and not self._due
        result = Result(self._folder.path, self._step, finished, latest)
        if not result.finished:
            _log.info(f"Stopped at step {self._step:,}. Go on with: rlzoo resume {result.run_dir}")
            return result
        for key in self._experiment.log_info:
            if f"info/{key}" not in result.metrics:
                _log.warning(f"train.log_info names '{key}', which no step's info held.")
        if self._trainer.starved_phases or not self._trainer.position.phase_updates[-1]:
            numbers = ", ".join(map(str, self._trainer.starved_phases))
            which = f"No step was left for phase {numbers} of its schedule. " if numbers else ""
            _log.warning(
                f"The run ended before its learning began. {which}Is it all warm-up? Raise the "
                "total, or lower warmup_steps."
            )
        summary = {"step": self._step, "seconds": round(self._logs.seconds, 2), "best": self._best}
        self._folder.write_summary({**summary, "metrics": result.metrics})
        _log.info(
            f"Finished at step {self._step:,}. Score it with: rlzoo evaluate {result.run_dir}"
        )
        return result


@contextlib.contextmanager
def _caught_signals() -> Iterator[list[int]]:
    """Notes SIGINT and SIGTERM, so that the iteration can end first. A second one is not held."""
    caught: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    handled = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    first_at = 0.0

    def note(number: int, frame: object) -> None:
        nonlocal first_at
        first_at = first_at or time.monotonic()
        caught.append(number)
        # `timeout` and job schedulers signal the process and its group, which is twice at once.
        if time.monotonic() - first_at > 1.0:
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    before = {number: signal.signal(number, note) for number in handled}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)

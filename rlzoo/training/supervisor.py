"""What goes on around the training loop: logs, evaluation, callbacks, checkpoints and signals."""

import dataclasses
import logging
import time
from pathlib import Path
from typing import Any

from rlzoo.core import devices, interrupts
from rlzoo.core.errors import Diverged, RunError, exited
from rlzoo.maths.trees import Tree
from rlzoo.runs.checkpoints import Checkpoints
from rlzoo.runs.folder import RunFolder
from rlzoo.runs.logs import Logs
from rlzoo.runs.progress import Progress
from rlzoo.samplers.episodes import Purpose, episode_seed
from rlzoo.samplers.evaluation import Evaluator, Interrupted, Trial
from rlzoo.samplers.trained_policy import pack_spaces
from rlzoo.training.best import BestPolicy
from rlzoo.training.experiment import Experiment
from rlzoo.training.trainer import Trainer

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
    """Runs a started trainer to its end, in a locked run folder. See `BestPolicy` for `scoring`."""

    def __init__(
        self,
        experiment: Experiment,
        trainer: Trainer,
        folder: RunFolder,
        snapshot: Tree | None,
        scoring: str,
    ) -> None:
        self._experiment, self._trainer, self._folder = experiment, trainer, folder
        self._checkpoints = Checkpoints(folder.checkpoints, trainer.algorithm)
        self._best = BestPolicy(self._checkpoints, scoring)
        self._evaluator: Evaluator | None = None
        self._logs = Logs(folder, self._step, snapshot["logs"] if snapshot else None)
        self._saved_step, self._saved_at = self._step, time.monotonic()
        self._due: list[str] = snapshot["due"] if snapshot else []
        self._has_news = self._is_saving = False
        if snapshot is None:
            self._save()

    def run(self) -> Result:
        trainer = self._trainer
        progress = Progress(self._step, trainer.total_steps)
        acting, *learning = trainer.engines.values()
        parts = [
            f"Training in {self._folder.path}, on {devices.current()}.",
            f"Acting runs on {acting}." if acting else "It takes no steps.",
            f"Learning runs on {' and '.join(sorted({*learning}))}." * bool(learning),
            "Compiling comes first, and takes some seconds." * self._experiment.compile,
        ]
        _log.info(" ".join(filter(None, parts)))
        if not devices.is_cpu():
            _log.warning(
                f"On {devices.current()} the order of sums can change, so this run will not repeat "
                "or resume bit for bit."
            )
        with interrupts.held() as stops:
            try:
                self._train(progress, stops)
            except BaseException as error:
                self._rescue(error, stops)
            finally:
                progress.close()
                if self._evaluator:
                    self._evaluator.close()
            return self._conclude()

    @property
    def _step(self) -> int:
        return self._trainer.position.step

    def _train(self, progress: Progress, stops: list[int]) -> None:
        stopping = self._settle(progress, stops)
        while not (self._trainer.finished or stopping or stops):
            self._iterate(progress)
            stopping = self._settle(progress, stops)
            if time.monotonic() - self._saved_at >= self._experiment.checkpoint_seconds:
                self._save()
        if self._has_news:
            self._save()

    def _rescue(self, error: BaseException, stops: list[int]) -> None:
        """Saves what has been learnt, if that is sound. Raises, unless a signal is to be raised."""
        if self._trainer.can_snapshot and not (self._is_saving or isinstance(error, Diverged)):
            try:
                self._save()
            except Exception as failure:
                _log.warning(f"No checkpoint could be written after the failure: {failure}")
            else:
                # Ctrl-C also ends a simulator's process, and the reader of what it prints.
                if stops and isinstance(error, Exception):
                    _log.warning(f"While stopping: {type(error).__name__}: {error}")
                    return
        kept = f"The checkpoint of step {self._saved_step:,} is intact."
        if isinstance(error, KeyboardInterrupt | interrupts.Terminated):
            _log.info(f"{kept} Go on with: rlzoo resume {self._folder.path}")
        elif isinstance(error, SystemExit):
            raise RunError(f"{exited(error)} {kept}") from error
        elif isinstance(error, RunError):
            raise RunError(f"{error} {kept}") from error
        else:
            error.add_note(kept)
        raise error

    def _iterate(self, progress: Progress) -> None:
        """Runs one iteration, and notes what falls due with it."""
        experiment, trainer = self._experiment, self._trainer
        periods = {
            "row": experiment.log_every or max(trainer.total_steps // 100, 1),
            "evaluation": experiment.eval_every or max(trainer.total_steps // 10, 1),
        }
        before = {task: trainer.milestones(every) for task, every in periods.items()}
        self._logs.add(trainer.iterate().metrics)
        self._has_news = True
        self._due = [
            task
            for task, every in periods.items()
            if trainer.finished or trainer.milestones(every) != before[task]
        ]
        progress.advance(self._step, trainer.activity)

    def _settle(self, progress: Progress, stops: list[int]) -> bool:
        """Does what is due, or leaves it for a resume if a signal comes. Tells whether to stop."""
        evaluates = "evaluation" in self._due and self._experiment.eval_every != 0
        if not evaluates and "row" not in self._due:
            self._due = []
            return bool(stops)
        self._has_news = True
        if evaluates:
            try:
                self._evaluate(stops)
            except Interrupted:
                return True
        self._due = []
        event = Event(self._folder.path, self._step, self._logs.write_row(self._step))
        progress.note(event.metrics)
        for callback in self._experiment.callbacks:
            callback(event)
        return event.stopped or bool(stops)

    def _evaluate(self, stops: list[int]) -> None:
        saved = self._policy()
        evaluator = self._evaluator = self._evaluator or self._make_evaluator(saved["params"])
        self._best.ensure_score(lambda params: evaluator.run(params, stops).mean_return)
        evaluation = evaluator.run(saved["params"], stops)
        self._best.offer(saved, evaluation.mean_return)
        self._logs.write_pictures(self._step, evaluator.pictures())
        self._logs.add(evaluation.metrics())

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
        self._is_saving = True
        training = {**self._trainer.snapshot(), "logs": self._logs.snapshot(), "due": self._due}
        self._checkpoints.save(self._step, self._policy(), training)
        self._has_news = self._is_saving = False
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
        summary = {"step": self._step, "seconds": round(self._logs.seconds, 2)}
        self._folder.write_summary(
            {**summary, "best": self._best.record, "metrics": result.metrics}
        )
        _log.info(
            f"Finished at step {self._step:,}. Score it with: rlzoo evaluate {result.run_dir}"
        )
        return result

"""What goes on around the training loop: logs, evaluation, callbacks, checkpoints and signals."""

import dataclasses
import functools
import logging
import math
import time
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.core import devices, interrupts
from rlzoo.core.errors import Diverged, RunError, exited
from rlzoo.core.metrics import INFO
from rlzoo.maths.trees import Tree
from rlzoo.policies.loaded import LoadedPolicy, Weights
from rlzoo.policies.programs import Programs
from rlzoo.runs.checkpoints import Checkpoints
from rlzoo.runs.folder import RunFolder
from rlzoo.runs.logs import Logs
from rlzoo.runs.progress import Progress
from rlzoo.samplers.episodes import Purpose, episode_seed
from rlzoo.samplers.evaluation import Evaluator, Interrupted, Trial
from rlzoo.samplers.trained_policy import pack_spaces
from rlzoo.training.best import BestPolicy
from rlzoo.training.callbacks import Callbacks
from rlzoo.training.experiment import Experiment
from rlzoo.training.opponents import opponent_for
from rlzoo.training.saved_state import reward_scale
from rlzoo.training.trainer import Trainer

# A signal waits for a call to end.
_SECONDS_A_CALL = 0.2

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Result:
    """How `train` or `resume` ended. It can be passed wherever a run folder is taken.

    Attributes:
        run_dir: The run folder.
        step: The environment steps taken.
        finished: False if it was paused, and can be resumed.
        metrics: The latest value of each.
    """

    run_dir: Path
    step: int
    finished: bool
    metrics: dict[str, float]

    def __fspath__(self) -> str:
        """The run folder's path."""
        return str(self.run_dir)


class Supervisor:
    """Runs a started trainer, in a locked run folder. See `BestPolicy` for `scoring`.

    With `reopens`, a run that has finished early goes on.

    Attributes:
        is_sound: False once a failure has left the trainer in a state that cannot go on.
    """

    def __init__(
        self,
        experiment: Experiment,
        trainer: Trainer,
        callbacks: Callbacks,
        folder: RunFolder,
        snapshot: Tree | None,
        scoring: str,
        reopens: bool = False,
    ) -> None:
        self._experiment, self._trainer, self._folder = experiment, trainer, folder
        self._callbacks = callbacks
        self._checkpoints = Checkpoints(folder.checkpoints, trainer.algorithm)
        self._best = BestPolicy(self._checkpoints, experiment.score, scoring)
        self._evaluator: Evaluator | None = None
        self._logs = Logs(folder, self._step, snapshot["logs"] if snapshot else None)
        self._saved_step, self._saved_at = self._step, time.monotonic()
        # Iterations a second in this phase, once that is known.
        self._pace = 0.0
        self._due: list[str] = snapshot["due"] if snapshot else []
        was_over = bool(snapshot and snapshot.get("finished_early"))
        self._finished_early, self.is_sound = was_over and not reopens, True
        self._has_news = self._is_saving = self._is_introduced = self._lacked_metric = False
        if snapshot is None or was_over != self._finished_early:
            self.save()

    def run(self, steps: float = math.inf, iterations: float = math.inf) -> Result:
        """Until it has finished or is stopped, or has gone so much further."""
        position = self._trainer.position
        last = position.step + steps, position.iteration + iterations
        progress, is_stopped = Progress(self._step, self._trainer.total_steps), True
        self._introduce()
        with interrupts.held() as stops, self._logs.timed():
            try:
                is_stopped = self._train(progress, stops, *last)
            except BaseException as error:
                self.is_sound = False
                self._rescue(error, stops)
            finally:
                progress.close()
            return self._conclude(is_stopped)

    def close(self) -> None:
        if self._evaluator:
            self._evaluator.close()

    @property
    def result(self) -> Result:
        latest = {name: value for row in self._logs.metrics.rows for name, value in row.items()}
        return Result(self._folder.path, self._step, self._is_over and not self._due, latest)

    @property
    def rows(self) -> list[dict[str, float]]:
        return self._logs.metrics.rows

    def policy(self, stochastic: bool = False) -> LoadedPolicy:
        """With a copy of the weights as they are now."""
        trainer = self._trainer
        scale = reward_scale([[(x, slot.read()) for x, slot in own] for own in trainer.processors])
        params, state = tf.nest.map_structure(
            np.array, (trainer.policy_params(), trainer.state.arrays())
        )
        return LoadedPolicy(self._programs, Weights(params, lambda: (state, scale)), stochastic)

    def save(self) -> None:
        self._is_saving = True
        own: Tree = {"logs": self._logs.snapshot(), "due": self._due}
        own |= {"callbacks": self._callbacks.snapshot(), "finished_early": self._finished_early}
        self._checkpoints.save(self._step, self._policy(), {**self._trainer.snapshot(), **own})
        self._has_news = self._is_saving = False
        self._saved_step, self._saved_at = self._step, time.monotonic()

    @functools.cached_property
    def _programs(self) -> Programs:
        return Programs(self._trainer.algorithm, self._experiment.compile)

    @property
    def _step(self) -> int:
        return self._trainer.position.step

    @property
    def _is_over(self) -> bool:
        return self._finished_early or self._trainer.finished

    def _introduce(self) -> None:
        if self._is_introduced:
            return
        self._is_introduced = True
        acting, *learning = self._trainer.engines.values()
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

    def _train(self, progress: Progress, stops: list[int], step: float, iteration: float) -> bool:
        """Tells whether it was stopped."""
        stopping, position = self._settle(progress, stops), self._trainer.position
        while position.step < step and position.iteration < iteration:
            if self._is_over or stopping or stops:
                break
            self._iterate(progress, step, iteration - position.iteration)
            stopping = self._settle(progress, stops)
            if time.monotonic() - self._saved_at >= self._experiment.checkpoint_seconds:
                self.save()
        if self._has_news:
            self.save()
        return stopping or bool(stops)

    def _rescue(self, error: BaseException, stops: list[int]) -> None:
        """Saves what has been learnt, if that is sound. Raises, unless a signal is to be raised."""
        if self._trainer.can_snapshot and not (self._is_saving or isinstance(error, Diverged)):
            try:
                self.save()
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

    def _iterate(self, progress: Progress, last_step: float, most: float) -> None:
        """Runs iterations, of which only the last makes anything due, and notes that."""
        experiment, trainer = self._experiment, self._trainer
        periods = {
            "row": experiment.log_every or max(trainer.total_steps // 100, 1),
            "evaluation": experiment.eval_every or max(trainer.total_steps // 10, 1),
        }
        before = {task: trainer.milestones(every) for task, every in periods.items()}
        last_step = min(last_step, *((self._step // n + 1) * n for n in periods.values()))
        most = min(most, self._pace * min(_SECONDS_A_CALL, experiment.checkpoint_seconds))
        phase, began = trainer.phase, time.perf_counter()
        iterations = trainer.iterate_many(most, last_step)
        self._pace = len(iterations) / (time.perf_counter() - began) * (trainer.phase == phase)
        for iteration in iterations:
            self._logs.add(iteration.metrics)
        self._has_news = True
        self._due = [
            task
            for task, every in periods.items()
            if trainer.finished or trainer.milestones(every) != before[task]
        ]
        progress.advance(self._step, trainer.activity)

    def _settle(self, progress: Progress, stops: list[int]) -> bool:
        """Does what is due, or leaves it for a resume if a signal comes. Tells whether to stop."""
        evaluates = "evaluation" in self._due and self._experiment.evaluates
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
        progress.note(self._logs.write_row(self._step))
        event = self._callbacks.after_row(self._folder, self._logs, self.policy)
        self._finished_early |= event.finished
        return event.stopped or bool(stops)

    def _evaluate(self, stops: list[int]) -> None:
        saved, metric, mark = self._policy(), self._experiment.score, self._experiment.stop_at
        evaluator = self._evaluator = self._evaluator or self._make_evaluator(saved["params"])
        self._best.ensure_score(lambda params: metric.of(vars(evaluator.run(params, stops))))
        evaluation = evaluator.run(saved["params"], stops)
        if math.isnan(score := metric.of(vars(evaluation))) and not self._lacked_metric:
            self._lacked_metric = True
            _log.warning(
                f"The evaluation at step {self._step:,} has no '{metric.name}', which is "
                "train.metric. One without it is never the best, and stops no run."
            )
        self._best.offer(saved, score, self._trainer.learnt)
        self._logs.write_pictures(self._step, evaluator.pictures())
        self._logs.add(evaluation.metrics())
        self._finished_early |= mark is not None and metric.reaches(score, mark)

    def _make_evaluator(self, params: Tree) -> Evaluator:
        experiment, algorithm = self._experiment, self._trainer.algorithm
        seeds = [
            episode_seed(Purpose.PERIODIC_EVALUATION, experiment.seed, episode)
            for episode in range(experiment.eval_episodes)
        ]
        opponent = opponent_for(experiment.eval_opponent, algorithm, self._trainer.world)
        trial = Trial(seeds, experiment.eval_max_steps, opponent=opponent)
        return algorithm.evaluator(self._trainer.world, params, trial)

    def _policy(self) -> dict[str, Any]:
        spaces = pack_spaces(self._trainer.world.spaces)
        return {"step": self._step, "spaces": spaces, "params": self._trainer.policy_params()}

    def _conclude(self, is_stopped: bool) -> Result:
        result, trainer = self.result, self._trainer
        if not result.finished:
            if is_stopped:
                _log.info(
                    f"Stopped at step {self._step:,}. Go on with: rlzoo resume {result.run_dir}"
                )
            return result
        for key in self._experiment.info_keys:
            if not {INFO + key, f"eval/{INFO}{key}"} & result.metrics.keys():
                _log.warning(
                    f"train.log_info or a metric names '{key}', which no step's info held."
                )
        is_early = not trainer.finished
        if not is_early and (trainer.starved_phases or not trainer.position.phase_updates[-1]):
            numbers = ", ".join(map(str, trainer.starved_phases))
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
            f"Finished{' early' * is_early} at step {self._step:,}. Score it with: rlzoo evaluate "
            f"{result.run_dir}{' --env ENV' * (self._experiment.env is None)}"
        )
        return result

"""Checks of an algorithm on a tiny task."""

import contextlib
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, Discrete

from rlzoo.algorithms.base.algorithm import Algorithm
from rlzoo.core import gin_state, registry, runtime
from rlzoo.core.errors import UsageError
from rlzoo.core.imports import import_module, import_source
from rlzoo.maths import trees
from rlzoo.maths.gradients import is_frozen
from rlzoo.maths.trees import Tree
from rlzoo.runs import archives
from rlzoo.samplers.evaluation import Trial
from rlzoo.tools.api.experiments import built, statements_of
from rlzoo.tools.check.bindings import refuse_bindings_of_train
from rlzoo.tools.check.report import Failure, Report
from rlzoo.tools.check.setting_up import experiment_for, task_for
from rlzoo.training.experiment import Experiment
from rlzoo.training.trainer import Trainer


def check_algorithm(
    algorithm: str | Algorithm, gin_param: str | Sequence[str] | None = None
) -> Report:
    """Checks an algorithm, given as a registered name, as `module:Class` or as an instance.

    With `gin_param`, a name's settings are changed by those bindings.
    """
    runtime.use_threads(1)
    statements = statements_of(None, gin_param)
    refuse_bindings_of_train(statements, but=())
    with gin_state.isolated():
        if isinstance(algorithm, str):
            for module in statements.imports:
                import_module(module)
            experiment, builder = built(statements, {"algorithm": _load(algorithm)})
        elif gin_param:
            raise UsageError("An algorithm that is an object has its settings. Give no gin_param.")
        else:
            return _checked(algorithm)
        assert experiment.algorithm
        builder.refuse_unused(but_gins=True)
        return _checked(experiment.algorithm)


def _checked(algorithm: Algorithm) -> Report:
    report, least_return = Report(), task_for(algorithm).least_return
    for kind, space in {"discrete": Discrete, "continuous": Box}.items():
        if issubclass(space, algorithm.action_spaces):
            with experiment_for(algorithm, space is Box) as experiment:
                _Checks(experiment, least_return).run(report, f"{kind} actions, ")
    if not report.results:
        report.results["interface"] = False, "The kit has tasks for Box and Discrete actions only."
    return report


def _load(name: str) -> type[Algorithm]:
    module, _, attribute = name.rpartition(":")
    kind = getattr(import_source(module), attribute, None) if module else registry.load(name)
    if not (isinstance(kind, type) and issubclass(kind, Algorithm)):
        raise UsageError(f"'{name}' is not a subclass of rlzoo.Algorithm.")
    return kind


class _Checks:
    """The checks build on one another, so that they share trainers and their compilation."""

    def __init__(self, experiment: Experiment, least_return: float) -> None:
        self._experiment, self._least_return = experiment, least_return
        self._open = contextlib.ExitStack()

    def run(self, report: Report, prefix: str) -> None:
        with self._open:
            if report.run(f"{prefix}interface", self._interface):
                report.run(f"{prefix}same seed, same result", self._repeats)
                report.run(f"{prefix}resume", self._resumes)
                report.run(f"{prefix}learning", self._learns)
                report.run(f"{prefix}every weight moves", self._moves)

    def _made(self) -> Trainer:
        return self._open.enter_context(contextlib.closing(self._experiment.make_trainer()))

    def _start(self, snapshot: Tree | None = None) -> Trainer:
        trainer = self._made()
        trainer.start(snapshot)
        return trainer

    def _interface(self) -> str:
        self._trainer = trainer = self._made()
        # Before the start, at which a dataset moves some of it.
        self._initial = tf.nest.map_structure(_copy, self._weights())
        trainer.start(None)
        _update(trainer, 2)
        self._halfway = tf.nest.map_structure(_copy, trainer.snapshot())
        _update(trainer, 2)
        self._final = _tensors(trainer)
        return "compiles and runs" + "".join(
            f"; acting runs on {name}" for name in trainer.backends
        )

    def _repeats(self) -> str:
        again = self._start()
        _update(again, 4)
        return _same(_tensors(again), self._final, "Take all randomness from `key` and `noise`.")

    def _resumes(self) -> str:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "checkpoint.npz")
            archives.write(path, {"training": self._halfway})
            resumed = self._start(archives.read(path, "training"))
        _update(resumed, 2)
        return _same(_tensors(resumed), self._final, "Keep all that changes in the state.")

    def _learns(self) -> str:
        trainer = self._trainer
        algorithm, trial = trainer.algorithm, Trial(range(40), 5)
        evaluator = algorithm.evaluator(trainer.world, trainer.policy_params(), trial)
        self._open.callback(evaluator.close)
        while True:
            _advance(trainer)
            score = evaluator.run(trainer.policy_params()).mean_return
            outcome = (
                f"return {score:.2f} after {trainer.position.step:,} steps (chance 0.5, best 1)"
            )
            if score >= self._least_return:
                return outcome
            if trainer.finished:
                raise Failure(outcome)

    def _moves(self) -> str:
        still = weights = [
            path
            for path, leaf in self._initial.items()
            if leaf.dtype.kind == "f" and not is_frozen(path)
        ]
        # The task may be learnt before a rare update, such as a target's copy, has been due.
        while still := self._unmoved(still):
            if self._trainer.finished:
                raise Failure(
                    f"{', '.join(still)} never changed. Keep what should not under a key 'frozen'."
                )
            _advance(self._trainer)
        return f"all {len(weights)} float tensors of the state changed"

    def _unmoved(self, paths: list[str]) -> list[str]:
        now = self._weights()
        return [path for path in paths if np.array_equal(now[path], self._initial[path])]

    def _weights(self) -> dict[str, np.ndarray]:
        return trees.with_paths(self._trainer.state.arrays(), self._trainer.state.name)


def _update(trainer: Trainer, times: int) -> None:
    """Iterates until `times` iterations have made updates."""
    while times and not trainer.finished:
        times -= trainer.iterate().updates > 0


def _advance(trainer: Trainer) -> None:
    """By a hundredth of its steps."""
    until = trainer.position.step + trainer.total_steps // 100
    while trainer.position.step < until and not trainer.finished:
        trainer.iterate()


def _copy(leaf: Tree) -> Tree:
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf


def _tensors(trainer: Trainer) -> dict[str, np.ndarray]:
    return trees.with_paths(tf.nest.map_structure(_copy, trainer.snapshot()["tensors"]))


def _same(first: dict[str, np.ndarray], second: dict[str, np.ndarray], advice: str) -> str:
    for path, leaf in first.items():
        if leaf.tobytes() != second[path].tobytes():
            raise Failure(f"{path} differs. {advice}")
    return "identical, bit for bit"

"""Scoring a meta-learner: how it does in fresh tasks, before and after each adaptation step."""

import dataclasses
from collections.abc import Sequence, Sized

import numpy as np

from rlzoo.evaluation import Evaluation, Evaluator, Interrupted
from rlzoo.maths.trees import Tree
from rlzoo.samplers.meta.adaptation import Adaptation


@dataclasses.dataclass(frozen=True)
class MetaEvaluation(Evaluation):
    """`returns` and `lengths` are each task's means after the last step."""

    mean_return_by_adaptation_step: list[float]

    def metrics(self) -> dict[str, list[float]]:
        by_step = enumerate(self.mean_return_by_adaptation_step)
        return super().metrics() | {f"eval/return_{step}": [value] for step, value in by_step}

    def summary(self, unit: str = "tasks") -> str:
        by_step = ", ".join(f"{value:,.2f}" for value in self.mean_return_by_adaptation_step)
        return f"{super().summary(unit)}\nBefore adaptation, and after each step: {by_step}"


class MetaEvaluator(Evaluator):
    """Takes as many tasks as there are seeds, in batches of the player's size."""

    def __init__(self, adaptation: Adaptation, seeds: Sequence[int], steps: int) -> None:
        self._adaptation, self._seeds, self._steps = adaptation, seeds, steps

    def run(self, params: Tree, signals: Sized = ()) -> MetaEvaluation:
        returns: list[list[float]] = [[] for _ in range(self._steps + 1)]
        lengths: list[float] = []
        while len(lengths) < len(self._seeds):
            seed, wanted = self._seeds[len(lengths)], len(self._seeds) - len(lengths)
            tasks = self._adaptation.player.sample_tasks(seed)
            rounds = self._adaptation.rounds(tasks, params, self._steps, seed)
            for so_far, played in zip(returns, rounds, strict=True):
                if signals:
                    raise Interrupted
                so_far += played.returns[:wanted].tolist()
            lengths += played.lengths[:wanted].tolist()
        by_step = np.mean(returns, axis=1).tolist()
        return MetaEvaluation(by_step[-1], returns[-1], lengths, 0, by_step)

    def close(self) -> None:
        self._adaptation.player.close()

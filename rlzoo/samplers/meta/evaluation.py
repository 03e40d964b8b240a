"""Scoring a meta-learner: how it does in fresh tasks, before and after each adaptation step."""

import dataclasses
from collections.abc import Sequence, Sized
from typing import Any

import numpy as np

from rlzoo.core.generators import seeded_globals
from rlzoo.environments import families
from rlzoo.environments.factory import Env
from rlzoo.maths.trees import Tree
from rlzoo.samplers.episodes import child_seed
from rlzoo.samplers.evaluation import Evaluation, Evaluator, Interrupted, run_episodes
from rlzoo.samplers.infos import over_episodes
from rlzoo.samplers.meta.adaptation import Adaptation
from rlzoo.samplers.meta.waves import Ending
from rlzoo.samplers.trained_policy import TrainedPolicy


@dataclasses.dataclass(frozen=True)
class MetaEvaluation(Evaluation):
    """`returns` and `lengths` are each task's means after the last step, and `info` is of then.

    `cut_off` counts the tasks in which an episode of any round was cut off.

    Attributes:
        mean_return_by_adaptation_step: Before any adaptation, and after each step of it.
    """

    mean_return_by_adaptation_step: list[float]

    def metrics(self) -> dict[str, list[float]]:
        by_step = enumerate(self.mean_return_by_adaptation_step)
        return super().metrics() | {f"eval/return_{step}": [value] for step, value in by_step}

    def summary(self, unit: str = "tasks") -> str:
        by_step = ", ".join(f"{value:,.2f}" for value in self.mean_return_by_adaptation_step)
        return f"{super().summary(unit)}\nBefore adaptation, and after each step: {by_step}"


@dataclasses.dataclass(frozen=True)
class TaskFilm:
    """A round's episodes run side by side, so those for a video are played apart from them."""

    policy: TrainedPolicy
    env: Env
    ending: Ending

    def show(self, task: Any, params: Tree, seed: int) -> None:
        self.policy.load(params)
        families.set_task(self.env, task, seed)
        with seeded_globals(seed):
            steps = self.ending.steps(families.stated_limit(self.env))
            run_episodes(self.policy, self.env, [seed], steps)


class MetaEvaluator(Evaluator):
    """Takes as many tasks as there are seeds, in batches of the player's size."""

    def __init__(
        self,
        adaptation: Adaptation,
        seeds: Sequence[int],
        steps: int,
        film: TaskFilm | None,
        log_info: Sequence[str],
    ) -> None:
        self._keys = log_info
        self._adaptation, self._seeds, self._steps, self._film = adaptation, seeds, steps, film

    def run(self, params: Tree, interrupts: Sized = ()) -> MetaEvaluation:
        returns: list[list[float]] = [[] for _ in range(self._steps + 1)]
        lengths: list[float] = []
        cut_off, told = 0, []
        while len(lengths) < len(self._seeds):
            seed, wanted = self._seeds[len(lengths)], len(self._seeds) - len(lengths)
            tasks = self._adaptation.player.sample_tasks(seed)
            rounds = self._adaptation.rounds(tasks, params, self._steps, seed)
            was_cut = np.zeros(len(tasks), bool)
            for so_far, played in zip(returns, rounds, strict=True):
                if interrupts:
                    raise Interrupted
                so_far += played.returns[:wanted].tolist()
                was_cut |= played.unfinished.any(axis=-1)
            cut_off += int(was_cut[:wanted].sum())
            lengths += played.lengths[:wanted].tolist()
            told += [own for task in range(len(tasks))[:wanted] for own in played.told_in(task)]
            if self._film:
                for index, task in enumerate(tasks[:wanted]):
                    adapted = self._adaptation.params_of(played, index)
                    for shown in (params, adapted) if self._steps else (params,):
                        self._film.show(task, shown, child_seed(seed, index, 0))
        by_step = np.mean(returns, axis=1).tolist()
        info = over_episodes(told, self._keys)
        return MetaEvaluation(by_step[-1], returns[-1], lengths, cut_off, by_step, info=info)

    def close(self) -> None:
        self._adaptation.player.close()

"""Scoring a policy: whole episodes, one after another, by their raw rewards."""

import abc
import dataclasses
import math
import statistics
from collections.abc import Iterable, Sequence, Sized

import numpy as np

from rlzoo.environments.making import Env, first_observation
from rlzoo.errors import RunError
from rlzoo.maths.trees import Tree
from rlzoo.policy import BadObservation, TrainedPolicy


@dataclasses.dataclass(frozen=True)
class Trial:
    """What an evaluation is to be. There is a seed for each episode, or for each task."""

    seeds: Sequence[int]
    max_steps: int
    stochastic: bool = False
    adaptation_steps: int | None = None


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The outcome of some episodes. `cut_off` of them were ended by `train.eval_max_steps`."""

    mean_return: float
    returns: list[float]
    lengths: list[float]
    cut_off: int

    def metrics(self) -> dict[str, list[float]]:
        cut_off = {"eval/cut_off": [float(self.cut_off)]} if self.cut_off else {}
        return {"eval/return": self.returns, "eval/length": self.lengths, **cut_off}

    def summary(self, unit: str = "episodes") -> str:
        returns = self.returns
        return (
            f"Mean return {self.mean_return:,.2f} over {len(returns)} {unit} (deviation "
            f"{statistics.pstdev(returns):,.2f}, from {min(returns):,.2f} to {max(returns):,.2f})"
        )


class Interrupted(Exception):
    """The episodes were given up."""


class Evaluator(abc.ABC):
    """Holds one trial, so that scores differ by the parameters alone."""

    @abc.abstractmethod
    def run(self, params: Tree, signals: Sized = ()) -> Evaluation:
        """Raises `Interrupted` soon after `signals` holds anything."""

    @abc.abstractmethod
    def close(self) -> None: ...


class EpisodeEvaluator(Evaluator):
    def __init__(self, policy: TrainedPolicy, env: Env, trial: Trial) -> None:
        self._policy, self._env, self._trial = policy, env, trial

    def run(self, params: Tree, signals: Sized = ()) -> Evaluation:
        self._policy.load(params)
        trial = self._trial
        return run_episodes(self._policy, self._env, trial.seeds, trial.max_steps, signals)

    def close(self) -> None:
        self._env.close()


def run_episodes(
    policy: TrainedPolicy,
    env: Env,
    seeds: Iterable[int],
    max_steps: int,
    signals: Sized = (),
) -> Evaluation:
    lengths: list[float] = []
    returns, cut_off = [], 0
    for episode, seed in enumerate(seeds):
        policy.reset(seed)
        observation, total, length, done = first_observation(env, seed), 0.0, 0, False
        while not done and length < max_steps:
            if signals:
                raise Interrupted
            try:
                action = policy(observation)
            except BadObservation as error:
                raise RunError(
                    f"Evaluation episode {episode}, after step {length}: {error}"
                ) from None
            observation, reward, terminated, truncated, _ = env.step(action)
            total += np.asarray(reward, float).item()
            length, done = length + 1, bool(terminated or truncated)
            if not math.isfinite(total):
                raise RunError(
                    f"Evaluation episode {episode}, at step {length}, gave {reward} as its reward."
                )
        returns.append(total)
        lengths.append(length)
        cut_off += not done
    return Evaluation(float(np.mean(returns)), returns, lengths, cut_off)

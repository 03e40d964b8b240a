"""Episodes: their seeds, and their raw returns as rollouts go by."""

import enum
from collections.abc import Sequence
from typing import Any

import numpy as np

from rlzoo.maths.random import make_key
from rlzoo.maths.trees import Tree
from rlzoo.spaces import Agent

Metrics = dict[str, list[float]]


class Purpose(enum.IntEnum):
    """What an episode is for. No seed serves two purposes."""

    TRAINING = 0
    PERIODIC_EVALUATION = 1
    FINAL_EVALUATION = 2
    RECORDING = 3


def episode_seed(purpose: Purpose, *labels: int) -> int:
    """A seed below 2**31, which is as much as some simulators take."""
    return int(make_key("episode", *labels)[0]) % 2**29 * 4 + purpose


def child_seed(seed: int, *labels: int) -> int:
    """Another seed of the same purpose."""
    return episode_seed(Purpose.TRAINING, seed, *labels) + seed % 4


class EpisodeTally:
    """The return and length so far of each environment's episode.

    With `agents`, each has its own return, and an episode's is the mean over all acting or paid.
    """

    def __init__(self, num_envs: int, agents: Sequence[Agent] = ()) -> None:
        self._agents = agents
        self.returns = np.zeros((num_envs, len(agents) or 1))
        self.lengths = np.zeros(num_envs, np.int64)
        self._turns = np.zeros_like(self.returns)

    def add(self, rewards: np.ndarray, done: np.ndarray, alive: Any = True) -> Metrics:
        """Takes a rollout's [time, env, ...] arrays, and gives the episodes that ended in it."""
        steps, envs = done.shape
        # Laid end to end, the environments' steps fall into pieces of one episode each.
        ends = done.T.copy()
        ends[:, -1] = True
        last = np.flatnonzero(ends)
        first = np.concatenate([[0], last[:-1] + 1])
        ended = np.flatnonzero(done.T.ravel()[last])
        ended = ended[np.argsort(last[ended] % steps, kind="stable")]
        opening, closing = first % steps == 0, last % steps == steps - 1

        def totals(values: np.ndarray, so_far: np.ndarray) -> np.ndarray:
            rows = np.swapaxes(values, 0, 1).reshape(steps * envs, *so_far.shape[1:])
            sums = np.add.reduceat(rows, first, dtype=so_far.dtype)
            sums[opening] += so_far
            so_far[:] = sums[closing]
            so_far[done[-1]] = 0
            return sums[ended]

        returns = totals(rewards, self.returns)
        lengths = totals(np.ones(done.shape, int), self.lengths)
        metrics = {
            "episode/return": returns[:, 0].tolist(),
            "episode/length": lengths.astype(float).tolist(),
        }
        if self._agents:
            took_part = totals(alive | (rewards != 0), self._turns) > 0
            metrics["episode/return"] = returns.mean(axis=1, where=took_part).tolist()
            for place, agent in enumerate(self._agents):
                metrics[f"episode/return/{agent}"] = returns[took_part[:, place], place].tolist()
        return {name: values for name, values in metrics.items() if values}

    def forget(self, env: int) -> None:
        self.returns[env] = self.lengths[env] = self._turns[env] = 0

    def snapshot(self) -> Tree:
        held = {"returns": self.returns, "lengths": self.lengths, "turns": self._turns}
        return {name: array.copy() for name, array in held.items()}

    def restore(self, snapshot: Tree) -> None:
        self.returns[:], self.lengths[:] = snapshot["returns"], snapshot["lengths"]
        self._turns[:] = snapshot["turns"]


def episode_ends(terminated: np.ndarray, truncated: np.ndarray, axes: int) -> np.ndarray:
    """Where no agent goes on, for flags with that many axes before those of the agents."""
    flags = terminated | truncated
    return flags.all(axis=-1) if flags.ndim > axes else flags

"""Episodes: their seeds, and their raw returns as rollouts go by."""

import enum

import numpy as np

from rlzoo.maths.random import make_key
from rlzoo.maths.trees import Tree
from rlzoo.samplers.sampler import Metrics


class Purpose(enum.IntEnum):
    """What an episode is for. No seed serves two purposes."""

    TRAINING = 0
    PERIODIC_EVALUATION = 1
    FINAL_EVALUATION = 2


def episode_seed(purpose: Purpose, *labels: int) -> int:
    """A seed below 2**31, which is as much as some simulators take."""
    return int(make_key("episode", *labels)[0]) % 2**29 * 4 + purpose


def child_seed(seed: int, *labels: int) -> int:
    """Another seed of the same purpose."""
    return episode_seed(Purpose.TRAINING, seed, *labels) + seed % 4


class EpisodeTally:
    """The return and length so far of each environment's episode."""

    def __init__(self, num_envs: int) -> None:
        self.returns = np.zeros(num_envs)
        self.lengths = np.zeros(num_envs, np.int64)

    def add(self, rewards: np.ndarray, done: np.ndarray) -> Metrics:
        """Takes [time, env] of both, and gives the episodes that ended in them."""
        metrics: Metrics = {}
        starts = np.zeros_like(self.lengths)
        for time, env in np.argwhere(done).tolist():
            tail = rewards[starts[env] : time + 1, env]
            total = self.returns[env] + tail.sum(dtype=float)
            metrics.setdefault("episode/return", []).append(float(total))
            metrics.setdefault("episode/length", []).append(float(self.lengths[env] + len(tail)))
            self.returns[env], self.lengths[env], starts[env] = 0.0, 0, time + 1
        unfinished = np.arange(len(rewards))[:, None] >= starts
        self.returns += rewards.sum(axis=0, dtype=float, where=unfinished)
        self.lengths += len(rewards) - starts
        return metrics

    def snapshot(self) -> Tree:
        return {"returns": self.returns.copy(), "lengths": self.lengths.copy()}

    def restore(self, snapshot: Tree) -> None:
        self.returns[:], self.lengths[:] = snapshot["returns"], snapshot["lengths"]

"""Bernoulli bandits (Duan et al. 2016), which test exploration and nothing else."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from rlzoo.core.errors import UsageError


class Bandits(gymnasium.Env[Any, Any]):
    """A task is each arm's chance of paying 1, uniform in [0, 1]. An episode is some pulls.

    The observation is always 0.
    """

    def __init__(self, arms: int = 5, pulls: int = 10) -> None:
        self.observation_space, self.action_space = Box(0.0, 1.0, (1,)), Discrete(arms)
        self.max_episode_steps, self.chances, self._time = pulls, np.full(arms, 0.5), 0

    def sample_tasks(self, count: int) -> list[np.ndarray]:
        return list(self.np_random.random((count, len(self.chances))))

    def set_task(self, task: Any) -> None:
        if np.shape(task) != self.chances.shape:
            raise UsageError(f"A task of Bandits is {len(self.chances)} chances, not {task!r}.")
        self.chances = np.array(task, float)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._time += 1
        reward = float(self.np_random.random() < self.chances[action])
        return np.zeros(1, np.float32), reward, False, self._time >= self.max_episode_steps, {}

"""Gymnasium's HalfCheetah-v5, paid for a way of running that it has to find out."""

import abc
from typing import Any

import gymnasium
import numpy as np


class _Cheetah(gymnasium.Wrapper[Any, Any, Any, Any], abc.ABC):
    """A step also costs 0.05 times the sum of the squared actions."""

    def __init__(self, max_episode_steps: int) -> None:
        super().__init__(
            gymnasium.make(
                "HalfCheetah-v5",
                max_episode_steps=max_episode_steps,
                ctrl_cost_weight=0.05,
                disable_env_checker=True,
            )
        )
        self.task = 1.0

    def set_task(self, task: float) -> None:
        self.task = float(task)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, _, terminated, truncated, info = self.env.step(action)
        reward = self._pay(info["x_velocity"]) + info["reward_ctrl"]
        return observation, float(reward), terminated, truncated, info

    @abc.abstractmethod
    def _pay(self, velocity: float) -> float: ...


class HalfCheetahDirection(_Cheetah):
    """A task is 1 or -1, and a step pays that times the velocity."""

    def __init__(self, max_episode_steps: int = 200) -> None:
        super().__init__(max_episode_steps)

    def sample_tasks(self, count: int) -> list[float]:
        return self.np_random.choice(np.array([-1.0, 1.0]), count).tolist()

    def _pay(self, velocity: float) -> float:
        return self.task * velocity


class HalfCheetahVelocity(_Cheetah):
    """A task is a velocity from 0 to `top_velocity`, and a step costs the distance from it."""

    def __init__(self, top_velocity: float = 2.0, max_episode_steps: int = 200) -> None:
        super().__init__(max_episode_steps)
        self._top_velocity = top_velocity

    def sample_tasks(self, count: int) -> list[float]:
        return self.np_random.uniform(0.0, self._top_velocity, count).tolist()

    def _pay(self, velocity: float) -> float:
        return -abs(velocity - self.task)

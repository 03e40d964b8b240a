"""A task with Gymnasium-Robotics' interface of goals."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiBinary


class BitFlip(gymnasium.Env[Any, Any]):
    """Flip one bit a step to match a goal, in as many steps as there are bits.

    Each step that misses the goal costs 1 (Andrychowicz et al. 2017).
    """

    def __init__(self, bits: int = 15) -> None:
        keys = "observation", "achieved_goal", "desired_goal"
        self.observation_space = Dict({key: MultiBinary(bits) for key in keys})
        self.action_space, self._bits, self._time = Discrete(bits), bits, 0
        self._state, self._goal = np.zeros((2, bits), np.int8)

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return (achieved_goal == desired_goal).all(axis=-1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._goal = self.np_random.integers(2, size=(2, self._bits), dtype=np.int8)
        if self.compute_terminated(self._state, self._goal, {}):
            return self.reset()
        self._time = 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._state[action] ^= 1
        self._time += 1
        won = bool(self.compute_terminated(self._state, self._goal, {}))
        return self._observe(), won - 1.0, won, self._time == self._bits, {"is_success": won}

    def _observe(self) -> dict[str, np.ndarray]:
        state, goal = self._state.copy(), self._goal.copy()
        return {"observation": state, "achieved_goal": state.copy(), "desired_goal": goal}

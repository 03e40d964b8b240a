"""Small tasks, each of which one feature solves and nothing else does. The best return is 1."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

Step = tuple[Any, float, bool, bool, dict[str, Any]]


class Lock(gymnasium.Env[Any, Any]):
    """In each cell one of two actions advances, and the other leads back to the first cell.

    Only passing the last cell pays. `combination` fixes which action is which.
    """

    def __init__(self, cells: int = 20, combination: int = 0) -> None:
        self.observation_space, self.action_space = Box(0, 1, (cells,)), Discrete(2)
        self._keys = np.random.default_rng(combination).integers(2, size=cells).tolist()
        # Past the last cell, nothing is lit.
        self._views, self.cell = np.eye(cells + 1, cells, dtype=np.float32), 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.cell = 0
        return self._views[0].copy(), {}

    def step(self, action: Any) -> Step:
        self.cell = self.cell + 1 if action == self._keys[self.cell] else 0
        is_open = self.cell == len(self._keys)
        return self._views[self.cell].copy(), float(is_open), is_open, False, {"cell": self.cell}


class Cue(gymnasium.Env[Any, Any]):
    """A bit is shown at the start only, and must be named `delay` steps later.

    An observation is the bit as -1 or 1, or 0 while it is hidden, and whether it is asked for.
    """

    def __init__(self, delay: int = 5) -> None:
        self.observation_space, self.action_space = Box(-1, 1, (2,)), Discrete(2)
        self._delay, self._bit, self._time = delay, 0, 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._bit, self._time = int(self.np_random.integers(2)), 0
        return np.array([2 * self._bit - 1, 0], np.float32), {}

    def step(self, action: Any) -> Step:
        is_asked, self._time = self._time == self._delay, self._time + 1
        observation = np.array([0, self._time == self._delay], np.float32)
        return observation, float(is_asked and action == self._bit), is_asked, False, {}


class LampAndBit(gymnasium.Env[Any, Any]):
    """One step. An image is lit on its left or its right, and the answer is that side XOR a bit."""

    def __init__(self, side: int = 20) -> None:
        image = Box(0, 255, (side, side, 1), np.uint8)
        self.observation_space = Dict(image=image, bit=Box(0, 1, (1,)))
        self.action_space, self._side = Discrete(2), side

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._is_right, self._bit = self.np_random.integers(2, size=2).tolist()
        return self._observe(), {}

    def step(self, action: Any) -> Step:
        return self._observe(), float(action == self._is_right ^ self._bit), True, False, {}

    def _observe(self) -> dict[str, np.ndarray]:
        image, half = np.zeros((self._side, self._side, 1), np.uint8), self._side // 2
        image[:, slice(half, None) if self._is_right else slice(half)] = 255
        return {"image": image, "bit": np.array([self._bit], np.float32)}


class Hybrid(gymnasium.Env[Any, Any]):
    """One step. Pick the shown one of three branches, and be paid for nearness to a target."""

    def __init__(self) -> None:
        self.observation_space = Dict(colour=Discrete(3), target=Box(-1, 1, (1,)))
        self.action_space = Dict(branch=Discrete(3), position=Box(-1, 1, (1,)))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        target = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        self._shown: dict[str, Any] = {"colour": int(self.np_random.integers(3)), "target": target}
        return self._shown, {}

    def step(self, action: Any) -> Step:
        nearness = 1.0 - abs(float(action["position"][0] - self._shown["target"][0])) / 2
        return self._shown, nearness * (action["branch"] == self._shown["colour"]), True, False, {}

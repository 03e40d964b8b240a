"""Tasks with unusual spaces, to check that defaults learn. Ten steps each pay from 0 to 1."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple


class _Matching(gymnasium.Env[Any, Any]):
    """Shows random observations, and pays for an action that answers the latest."""

    def pay(self, seen: Any, action: Any) -> float:
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self._seen, self._time = self.observation_space.sample(), 0
        return self._seen, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward = float(self.pay(self._seen, action))
        self._seen, self._time = self.observation_space.sample(), self._time + 1
        return self._seen, reward, False, self._time == 10, {}


class Dials(_Matching):
    """Nested observations, and several choices that do not start at 0."""

    def __init__(self) -> None:
        parts = Tuple([MultiBinary(2), Box(1000, 1001, (1,))])
        self.observation_space = Dict(mode=Discrete(3, start=5), parts=parts)
        self.action_space = MultiDiscrete([3, 4, 2], start=[-1, 10, 0])

    def pay(self, seen: Any, action: Any) -> float:
        bits, level = seen["parts"]
        return np.mean(action == [seen["mode"] - 6, 10 + 2 * bits[0] + bits[1], level[0] > 1000.5])


class Switches(_Matching):
    """A grid of bits to set."""

    def __init__(self) -> None:
        self.observation_space = MultiDiscrete([[3, 3], [3, 3]])
        self.action_space = MultiBinary((2, 2))

    def pay(self, seen: Any, action: Any) -> float:
        return np.mean(action == (seen == 1))


class Sliders(_Matching):
    """A tiny image, and a float64 matrix of actions with lopsided bounds."""

    def __init__(self) -> None:
        self.observation_space = Box(0, 255, (2, 2, 1), np.uint8)
        low, high = np.array([[0, -300], [5, 0]]), np.array([[100, -200], [6, 0.01]])
        self.action_space = Box(low.astype(float), high, dtype=np.float64)

    def pay(self, seen: Any, action: Any) -> float:
        low, high = self.action_space.low, self.action_space.high
        return 1 - np.mean(np.abs((action - low) / (high - low) - seen[..., 0] / 255))

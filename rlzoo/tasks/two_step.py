"""The two-step game (Rashid et al. 2018), in which no sum of the agents' values finds the best."""

from typing import Any

import gymnasium
from gymnasium.spaces import Dict, Discrete

_START, _SAFE, _RISKY = range(3)
_PAYOFFS = {_SAFE: ((7, 7), (7, 7)), _RISKY: ((0, 1), (1, 8))}


class TwoStep(gymnasium.Env[Any, Any]):
    """The first agent's first action picks one of two matrix games, which both agents are shown.

    After action 0 all pays 7. After action 1, both get 8 if both take action 1, 1 if one does, and
    else nothing.
    """

    def __init__(self) -> None:
        self.observation_space = Dict(first=Discrete(3), second=Discrete(3))
        self.action_space = Dict(first=Discrete(2), second=Discrete(2))
        self._stage = _START

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._stage = _START
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._stage == _START:
            self._stage = _RISKY if action["first"] else _SAFE
            return self._observe(), 0.0, False, False, {}
        reward = _PAYOFFS[self._stage][action["first"]][action["second"]]
        return self._observe(), float(reward), True, False, {}

    def _observe(self) -> dict[str, int]:
        return {"first": self._stage, "second": self._stage}

"""Tasks that any working algorithm learns in seconds."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from rlzoo.core.errors import RunError
from rlzoo.environments.observations import stacked

_SIDE = Box(-1.0, 1.0, (1,))


class FollowTheSign(gymnasium.Env[Any, Any]):
    """Each step shows a sign, and pays 1/5 for an action on its side. Chance earns 0.5, the best 1.

    Half of the episodes end by termination and half by truncation, always after five steps.

    Args:
        continuous: Whether the action is a number, or else a choice.
        masked: Each side is two choices, of which one is forbidden at random.
        pixels: If not 0, the side of a picture that alone shows the sign.
        goals: The sign is a desired goal too, and the action's side the achieved one.
    """

    total_steps, least_return = 50_000, 0.9

    def __init__(
        self, continuous: bool, masked: bool = False, pixels: int = 0, goals: bool = False
    ) -> None:
        seen = Box(0, 255, (pixels, pixels, 1), np.uint8) if pixels else Box(-2.0, 2.0, (2,))
        with_goals = Dict(observation=seen, achieved_goal=_SIDE, desired_goal=_SIDE)
        self.observation_space = with_goals if goals else seen
        self.action_space = _SIDE if continuous else Discrete(4 if masked else 2)
        self._continuous, self._pixels, self._goals = continuous, pixels, goals
        self._masked, self._mask = masked and not continuous, np.ones(4, np.int8)
        self._time = self._sign = 0

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return np.clip(0.5 + (achieved_goal * desired_goal)[..., 0], 0.0, 1.0) / 5

    def compute_terminated(self, achieved_goal: Any, desired_goal: Any, info: Any) -> bool:
        return False

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._time = 0
        return self._show(0.0)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._masked and not self._mask[action]:
            raise RunError(f"The action {action} was taken, which the mask {self._mask} forbids.")
        side = float(action[0]) if self._continuous else 2.0 * (action % 2) - 1.0
        reward = float(self.compute_reward(np.array([side]), self._sign, {}))
        self._time += 1
        (observation, info), ends = self._show(side), self._time == 5
        return observation, reward, ends and self._sign > 0, ends and self._sign < 0, info

    def demonstration(self, seed: int) -> dict[str, Any]:
        """An episode of the best actions, as Minari holds one."""
        observations, steps, masks = [self.reset(seed=seed)[0]], [], [self._mask]
        for _ in range(5):
            choice = int(self._sign > 0)
            choice += 2 * (not self._mask[choice])
            action = np.array([self._sign], np.float32) if self._continuous else choice
            observation, *outcome, _ = self.step(action)
            observations.append(observation)
            masks.append(self._mask)
            steps.append((action, *outcome))
        names = ("actions", "rewards", "terminations", "truncations")
        return {
            "observations": stacked(self.observation_space, observations, "observation"),
            "infos": {"action_mask": np.array(masks)} if self._masked else {},
            **dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True)),
        }

    def _show(self, side: float) -> tuple[Any, dict[str, Any]]:
        self._sign = 1 if self.np_random.random() < 0.5 else -1
        seen: Any = np.array([self._shown_sign(), self._time / 5], np.float32)
        if self._pixels:
            seen = np.full((self._pixels, self._pixels, 1), 255 * (seen[0] > 0), np.uint8)
        if self._goals:
            achieved, desired = np.array([[side], [self._sign]], np.float32)
            seen = {"observation": seen, "achieved_goal": achieved, "desired_goal": desired}
        if not self._masked:
            return seen, {}
        first = self.np_random.integers(2, size=2, dtype=np.int8)
        self._mask = np.concatenate([first, 1 - first])
        return seen, {"action_mask": self._mask}

    def _shown_sign(self) -> int:
        return self._sign


class GuessTheSign(FollowTheSign):
    """A family of two tasks, in one of which the sign is shown reversed."""

    total_steps, least_return = 600_000, 0.75
    _reversal = 1

    def sample_tasks(self, count: int) -> list[int]:
        return self.np_random.choice([-1, 1], count).tolist()

    def set_task(self, task: int) -> None:
        self._reversal = task

    def _shown_sign(self) -> int:
        return self._sign * self._reversal


class FollowYourSigns(gymnasium.Env[Any, Any]):
    """Two agents, each with a `FollowTheSign` of its own."""

    total_steps, least_return = FollowTheSign.total_steps, FollowTheSign.least_return
    state_space = Box(-1.0, 1.0, (2,))

    def __init__(self, continuous: bool, **form: Any) -> None:
        self._envs = {name: FollowTheSign(continuous, **form) for name in ("left", "right")}
        self.observation_space = Dict({a: env.observation_space for a, env in self._envs.items()})
        self.action_space = Dict({a: env.action_space for a, env in self._envs.items()})

    def state(self) -> np.ndarray:
        return np.array([env._sign for env in self._envs.values()], np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        seeds = dict(zip(self._envs, self.np_random.integers(2**31, size=2).tolist(), strict=True))
        return _by_part({agent: env.reset(seed=seeds[agent]) for agent, env in self._envs.items()})

    def step(self, action: Any) -> Any:
        return _by_part({agent: env.step(action[agent]) for agent, env in self._envs.items()})


def _by_part(results: dict[str, Any]) -> tuple[dict[str, Any], ...]:
    return tuple(dict(zip(results, x, strict=True)) for x in zip(*results.values(), strict=True))

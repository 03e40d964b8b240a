"""Finding an environment's action masks, and checking each before a policy acts on it."""

import enum
from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium

from rlzoo import masks
from rlzoo.compiled import CompiledEnv
from rlzoo.environments.making import Env, checked_reset, spaces_of
from rlzoo.errors import RunError, UsageError
from rlzoo.spaces import Spaces
from rlzoo.teams import Team


class Masking(enum.Enum):
    """What a run does about the masks of a Python environment."""

    UNCHECKED = enum.auto()
    CHECKED = enum.auto()
    # The algorithm would heed them, and a reset gave none.
    ABSENT = enum.auto()


def find_masks(env: Env | CompiledEnv, *, may_reset: bool) -> bool:
    """Whether any agent has a mask, in its observation or in the info of a trial reset."""
    spaces = spaces_of(env)
    each = spaces.by_agent.values() if isinstance(spaces, Team) else [spaces]
    if any(map(masks.is_masked, each)):
        return True
    if not may_reset or isinstance(env, CompiledEnv) or not masks.branches(spaces.action):
        return False
    info = checked_reset(env, 0)[1]
    by_agent = [info.get(agent) for agent in spaces.agents] if isinstance(info, Mapping) else []
    return any(map(_holds_mask, by_agent or [info]))


def _holds_mask(info: Any) -> bool:
    return isinstance(info, Mapping) and info.get(masks.KEY) is not None


def refuse_late_masks(infos: Iterable[Any]) -> None:
    if any(map(_holds_mask, infos)):
        raise UsageError(
            f"The info of a step has an '{masks.KEY}', and that of reset has none, so the mask "
            "cannot be heeded. Give one from reset too."
        )


class MaskedEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A mask in `info` moves into the observation. One that is there already is left as it is."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._spaces = spaces = Spaces(env.observation_space, env.action_space)
        self._reader = masks.MaskReader(spaces.action)
        self._is_in_info = not masks.is_masked(spaces)
        if self._is_in_info:
            self.observation_space = masks.with_info_mask(spaces).observation
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = checked_reset(self.env, seed)
        self._steps = 0
        return self._shown(observation, info, is_final=False), info

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if len(result) != 5:
            return result
        observation, reward, terminated, truncated, info = result
        self._steps += 1
        shown = self._shown(observation, info, bool(terminated or truncated))
        return shown, reward, terminated, truncated, info

    def _shown(self, observation: Any, info: Any, is_final: bool) -> Any:
        source = info if self._is_in_info else observation
        given = source.get(masks.KEY) if isinstance(source, Mapping) else None
        if given is None and not is_final:
            holder = "info" if self._is_in_info else "observation"
            raise UsageError(f"{self._when()}, the {holder} has no '{masks.KEY}'.")
        mask = self._reader.everything if given is None else self._reader.read(given)
        if fault := self._reader.first_empty(mask):
            if not is_final:
                raise RunError(
                    f"{self._when()}, the environment gave {fault[1]}, and the episode is not "
                    "over. Allow an action that does nothing, or end the episode."
                )
            # A time limit still bootstraps from this observation, over its allowed actions.
            mask = self._reader.everything
            if not self._is_in_info:
                return {**observation, masks.KEY: masks.unflatten(self._spaces, mask)}
        return {"observation": observation, masks.KEY: mask} if self._is_in_info else observation

    def _when(self) -> str:
        return f"After step {self._steps:,} of an episode" if self._steps else "After a reset"

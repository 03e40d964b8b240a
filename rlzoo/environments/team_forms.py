"""Two more ways in which teams are written, each turned into spaces that are dicts by agent."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Dict, Tuple

from rlzoo.core.errors import UsageError
from rlzoo.environments.habits import as_flag
from rlzoo.environments.legacy import convert_space


def has_spaces_by_agent(env: Any) -> bool:
    """As RLlib's MultiAgentEnv has them, with none for the whole."""
    names = "observation_spaces", "action_spaces"
    are_dicts = all(isinstance(getattr(env, name, None), Mapping) for name in names)
    return are_dicts and getattr(env, "observation_space", None) is None


def is_tuples(env: Any) -> bool:
    spaces = env.observation_space, env.action_space
    return all(isinstance(x, Tuple) for x in spaces) and len(spaces[0]) == len(spaces[1])


def is_per_agent(value: Any) -> bool:
    return isinstance(value, Sequence | np.ndarray) and np.size(value) > 1


class _Adapter(gymnasium.Env[Any, Any]):
    def __init__(self, env: Any, observation: Mapping[Any, Any], action: Mapping[Any, Any]) -> None:
        self.env, self.metadata = env, getattr(env, "metadata", self.metadata)
        self.observation_space, self.action_space = (
            Dict([(agent, convert_space(space)) for agent, space in spaces.items()])
            for spaces in (observation, action)
        )

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    def __str__(self) -> str:
        return str(self.env)

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()


class SpacesByAgent(_Adapter):
    """Its steps are by agent already."""

    def __init__(self, env: Any) -> None:
        if env.observation_spaces.keys() != env.action_spaces.keys():
            raise UsageError(f"The observation_spaces and action_spaces of {env} differ in agents.")
        super().__init__(env, env.observation_spaces, env.action_spaces)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.env.reset(seed=seed)

    def step(self, action: Any) -> Any:
        return self.env.step(action)


class TupleTeam(_Adapter):
    """Each place of two Tuples is an agent, `agent_0` and on. A reward or a flag may be for all.

    The environment wants an action of an agent that has ended too, and gets its last again.
    """

    def __init__(self, env: Any) -> None:
        self._agents = [f"agent_{place}" for place in range(len(env.action_space))]
        super().__init__(env, self._named(env.observation_space), self._named(env.action_space))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observations, info = self.env.reset(seed=seed)
        self._playing, self._actions = self._agents, dict[str, Any]()
        return self._named(observations), info

    def step(self, action: Any) -> Any:
        self._actions |= copy.deepcopy(action)
        observations, *outcome, info = self.env.step(tuple(self._actions[a] for a in self._agents))
        count, playing = len(self._agents), self._playing
        columns = [observations, *(x if is_per_agent(x) else [x] * count for x in outcome)]
        own = [{a: x for a, x in self._named(column).items() if a in playing} for column in columns]
        ends = {a for flags in own[2:] for a, flag in flags.items() if as_flag(flag, "done")}
        self._playing = [agent for agent in playing if agent not in ends]
        return *own, info

    def _named(self, values: Any) -> dict[str, Any]:
        if len(values) != len(self._agents):
            raise UsageError(f"A team of {len(self._agents)} was given {values!r:.80}.")
        return dict(zip(self._agents, values, strict=True))

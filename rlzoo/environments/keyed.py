"""A Gym environment whose spaces are dicts by agent, behind PettingZoo's parallel interface."""

from collections.abc import Mapping
from typing import Any

from gymnasium.spaces import Space

from rlzoo.errors import UsageError
from rlzoo.spaces import Agent


def is_keyed_by_agent(env: Any) -> bool:
    observation, action = env.observation_space, env.action_space
    are_dicts = isinstance(observation, Mapping) and isinstance(action, Mapping)
    return are_dicts and set(observation.keys()) == set(action.keys())


class KeyedEnv:
    """A reward or a flag is a dict by agent, or one value for all. The key `__all__` ends all."""

    def __init__(self, env: Any) -> None:
        self.env, self.unwrapped = env, env.unwrapped
        self.possible_agents: list[Agent] = list(env.action_space.keys())
        self.agents: list[Agent] = []
        self._ended: set[Agent] = set()

    def observation_space(self, agent: Agent) -> Space[Any]:
        return self.env.observation_space[agent]

    def action_space(self, agent: Agent) -> Space[Any]:
        return self.env.action_space[agent]

    def reset(self, seed: int | None = None) -> tuple[Any, Any]:
        result = self.env.reset(seed=seed)
        if isinstance(result, tuple):
            self.agents, self._ended = _agents_in(result[0]), set()
        return result

    def step(self, actions: Mapping[Agent, Any]) -> tuple[Any, ...]:
        result = self.env.step(actions)
        if len(result) != 5:
            return result
        observations, reward, terminated, truncated, info = result
        rewards = reward if isinstance(reward, Mapping) else dict.fromkeys(actions, reward)
        terminations, truncations = self._by_agent(terminated), self._by_agent(truncated)
        self._ended.update(a for a in self.possible_agents if terminations[a] or truncations[a])
        self.agents = [agent for agent in _agents_in(observations) if agent not in self._ended]
        return observations, rewards, terminations, truncations, info

    def close(self) -> None:
        self.env.close()

    def _by_agent(self, flag: Any) -> dict[Agent, bool]:
        if isinstance(flag, Mapping):
            return {a: bool(flag.get(a) or flag.get("__all__")) for a in self.possible_agents}
        if not isinstance(flag, int) and getattr(flag, "size", None) != 1:
            raise UsageError(f"A flag must be a dict by agent, or one for all, not {flag!r}.")
        return dict.fromkeys(self.possible_agents, bool(flag))


def _agents_in(observations: Any) -> list[Agent]:
    if not isinstance(observations, Mapping):
        raise UsageError(f"The observations must be a dict by agent, not {observations!r}.")
    return list(observations)

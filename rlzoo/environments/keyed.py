"""A Gym environment whose spaces are dicts by agent, behind PettingZoo's parallel interface."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from gymnasium.spaces import Space

from rlzoo.errors import UsageError

if TYPE_CHECKING:  # Workers import this module, and that one imports TensorFlow.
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
        agents, shown = self.possible_agents, _agents_in(observations)
        terminations, truncations = by_agent(terminated, agents), by_agent(truncated, agents)
        flagged = {agent for agent in agents if terminations[agent] or truncations[agent]}
        # An agent that has ended stays out for as long as it is still shown.
        self._ended = (self._ended | flagged).intersection(shown)
        self.agents = [agent for agent in shown if agent not in self._ended]
        return observations, rewards, terminations, truncations, info

    def close(self) -> None:
        self.env.close()


def by_agent(flag: Any, agents: Collection[Agent]) -> dict[Agent, bool]:
    if isinstance(flag, Mapping):
        return {agent: bool(flag.get(agent) or flag.get("__all__")) for agent in agents}
    if not isinstance(flag, int) and getattr(flag, "size", None) != 1:
        raise UsageError(f"A flag must be a dict by agent, or one for all, not {flag!r}.")
    return dict.fromkeys(agents, bool(flag))


def _agents_in(observations: Any) -> list[Agent]:
    if not isinstance(observations, Mapping):
        raise UsageError(f"The observations must be a dict by agent, not {observations!r}.")
    return list(observations)

"""A PettingZoo parallel environment as one environment, in the joint spaces of its team."""

from collections.abc import Collection, Mapping
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium.spaces import Discrete

from rlzoo.environments.legacy import convert_space
from rlzoo.environments.observations import ObservationReader
from rlzoo.errors import UsageError, nearest
from rlzoo.maths.trees import Tree
from rlzoo.spaces import Agent, blank, structure
from rlzoo.teams import Group, Team, team_of


class JointEnv(gymnasium.Env[Any, Any]):
    """Only agents that are there get an action, and only those that acted are paid."""

    def __init__(self, env: Any) -> None:
        self.env, self.team = env, team_of(env, convert_space)
        self.observation_space, self.action_space = self.team.observation, self.team.action
        self._translator = Translator(self.team)
        self._places = {agent: place for place, agent in enumerate(self.team.agents)}
        self._acting: list[Agent] = []
        self._ended: set[Agent] = set()

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise UsageError("reset must return (observations, infos), each a dict by agent.")
        self._acting, self._ended = list(getattr(self.env, "agents", ())), set()
        if not self._acting:
            raise UsageError(
                "The environment has no agents after its reset: its `agents` lists none."
            )
        return self._translator.join(result[0], self._acting), result[1]

    def split(self, action: Tree) -> dict[Agent, Any]:
        """What the next step would give the environment for a joint action."""
        return self._translator.split(action, self._acting)

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        acted, places = self._acting, self._places
        result = self.env.step(self.split(action))
        if len(result) != 5 or not all(isinstance(part, Mapping) for part in result[:4]):
            raise UsageError(
                "step must return (observations, rewards, terminations, truncations, infos), "
                "each a dict by agent."
            )
        observations, rewards, terminations, truncations, infos = result
        reward = np.zeros(len(places))
        terminated, truncated = np.ones(len(places), bool), np.zeros(len(places), bool)
        for agent in acted:
            reward[places[agent]] = _reward(rewards, agent)
            if terminations.get(agent):
                self._ended.add(agent)
            elif truncations.get(agent):
                self._ended.add(agent)
                terminated[places[agent]], truncated[places[agent]] = False, True
        # Some environments go on listing an agent that has ended.
        self._ended.intersection_update(self.env.agents)
        self._acting = [agent for agent in self.env.agents if agent not in self._ended]
        cut_off = [agent for agent in acted if truncated[places[agent]]]
        observation = self._translator.join(observations, self._acting, cut_off)
        terminated[observation["alive"] > 0] = False
        return observation, reward, terminated, truncated, infos

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()


class Translator:
    """Between dicts by agent and a team's joint values."""

    def __init__(self, team: Team) -> None:
        self._groups = [_Rows(group) for group in team.groups]
        self._places = {agent: place for place, agent in enumerate(team.agents)}

    def join(
        self, observations: Any, acting: Collection[Agent], leaving: Collection[Agent] = ()
    ) -> Tree:
        """The joint observation, with rows for those that act on it and those that are leaving."""
        alive, shown = np.zeros(len(self._places), np.int32), {}
        for agent in (*acting, *leaving):
            if agent not in self._places:
                hint = nearest(str(agent), map(str, self._places))
                raise UsageError(f"{agent!r} is not one of the possible agents.{hint}")
            if not isinstance(observations, Mapping) or agent not in observations:
                raise UsageError(f"The observations must be a dict by agent that holds {agent}.")
            shown[agent] = observations[agent]
            alive[self._places[agent]] = agent in acting
        return {"alive": alive, "groups": tuple([rows.stack(shown) for rows in self._groups])}

    def split(self, action: Tree, acting: Collection[Agent]) -> dict[Agent, Any]:
        actions: dict[Agent, Any] = {}
        for rows, stack in zip(self._groups, action, strict=True):
            actions.update(zip(rows.agents, rows.unstack(stack), strict=True))
        return {agent: actions[agent] for agent in acting}


class _Rows:
    """One group's stack of observations or of actions."""

    def __init__(self, group: Group) -> None:
        self.agents, self._reader = group.agents, ObservationReader(group.spaces)
        self._observed, self._action = structure(group.spaces.observation), group.spaces.action
        self._is_nested = self._observed is not group.spaces.observation
        self._blank = tf.nest.map_structure(blank, self._observed)

    def stack(self, observations: Mapping[Agent, Any]) -> Tree:
        rows = [observations.get(agent, self._blank) for agent in self.agents]
        try:
            leaves = self._reader.stack(rows)
        except UsageError:
            for agent, row in zip(self.agents, rows, strict=True):
                try:
                    self._reader.stack([row])
                except UsageError as error:
                    raise UsageError(f"For {agent}, {error}") from None
            raise
        return tf.nest.pack_sequence_as(self._observed, leaves) if self._is_nested else leaves[0]

    def unstack(self, actions: Tree) -> list[Any]:
        if isinstance(self._action, Discrete):
            return actions.tolist()
        places = range(len(self.agents))
        if isinstance(actions, np.ndarray):
            return [actions[place, ...] for place in places]
        return [tf.nest.map_structure(lambda x, at=place: x[at], actions) for place in places]


def _reward(rewards: Mapping[Agent, Any], agent: Agent) -> float:
    reward = rewards.get(agent)
    if isinstance(reward, float):
        return reward
    if reward is None or np.size(reward) != 1 or np.asarray(reward).dtype.kind not in "biuf":
        raise UsageError(f"{agent} acted, so its reward must be one number, not {reward!r}.")
    return np.asarray(reward).item()

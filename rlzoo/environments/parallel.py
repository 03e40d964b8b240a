"""A PettingZoo parallel environment as one environment, in the joint spaces of its team."""

import abc
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium.spaces import Discrete

from rlzoo.core.errors import UsageError
from rlzoo.environments.legacy import convert_space
from rlzoo.environments.observations import ObservationReader
from rlzoo.environments.roster import Roster, place_of
from rlzoo.environments.wrappers import RAW_REWARD, layers
from rlzoo.maths.trees import Tree
from rlzoo.spaces import Agent, blank, padding, structure
from rlzoo.spaces.teams import Group, Padding, Team, team_of


class JointEnv(gymnasium.Env[Any, Any]):
    """Only agents whose turn it is get an action, and every agent can be paid in every step."""

    def __init__(self, env: Any, pad: Padding = False) -> None:
        self.env, self.team = env, team_of(env, convert_space, pad)
        self.observation_space, self.action_space = self.team.observation, self.team.action
        self._translator = Translator(self.team)
        self._places = {agent: place for place, agent in enumerate(self.team.agents)}
        self._roster = self._raw_roster = Roster(self._places, ())
        self.out_of_turn = ""  # The roster's, kept over resets.
        self._observation: Tree = None
        self._last_turns: dict[Agent, Tree] = {}

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise UsageError("reset must return (observations, infos), each a dict by agent.")
        agents = getattr(self.env, "agents", ())
        self._roster, self._raw_roster = Roster(self._places, agents), Roster(self._places, agents)
        if not self._roster.acting:
            raise UsageError(
                "The environment has no agents after its reset: its `agents` lists none."
            )
        self._observation = self._translator.join(result[0], self._roster.acting)
        return self._observation, result[1]

    def split(self, action: Tree) -> dict[Agent, Any]:
        """What the next step would give the environment for a joint action."""
        return self._translator.split(action, self._roster.acting)

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        roster, places, acted = self._roster, self._places, self._roster.acting
        result = self.env.step(self.split(action))
        if len(result) != 5 or not all(isinstance(result[at], Mapping) for at in (0, 2, 3)):
            raise UsageError(
                "step must return (observations, rewards, terminations, truncations, infos), "
                "each a dict by agent."
            )
        observations, rewards, *flags, infos = result
        reward, cut_off = roster.step(self.env.agents, observations, rewards, *flags)
        if isinstance(infos, dict) and RAW_REWARD in infos:
            raw, _ = self._raw_roster.step(self.env.agents, observations, infos[RAW_REWARD], *flags)
            infos = {**infos, RAW_REWARD: raw}
        self.out_of_turn = self.out_of_turn or roster.out_of_turn
        if roster.acting != acted:
            self._last_turns |= dict.fromkeys(acted, self._observation)
        if cut_off and roster.takes_turns:
            # For one that is shown nothing, the observation of its last turn stands in.
            latest = {a: self._translator.pick(self._last_turns[a], a) for a in cut_off}
            observations = {**latest, **observations}
        self._observation = self._translator.join(observations, roster.acting, cut_off)
        terminated, truncated = self._observation["alive"] == 0, np.zeros(len(places), bool)
        for agent in roster.waiting:
            terminated[places[agent]] = False
        for agent in cut_off:
            terminated[places[agent]], truncated[places[agent]] = False, True
        return self._observation, reward, terminated, truncated, infos

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()


class TeamWrapper(gymnasium.Wrapper[Any, Any, Any, Any], abc.ABC):
    """Adds to the joint observations, so that they are those of another `team`."""

    def __init__(self, env: gymnasium.Env[Any, Any], team: Team) -> None:
        super().__init__(env)
        self.team, self.observation_space = team, team.observation

    @abc.abstractmethod
    def shown(self, observation: Tree, infos: Any, truncated: np.ndarray) -> Tree: ...

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observation, infos = self.env.reset(seed=seed)
        return self.shown(observation, infos, np.zeros_like(observation["alive"], bool)), infos

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, infos = self.env.step(action)
        shown = self.shown(observation, infos, np.asarray(truncated))
        return shown, reward, terminated, truncated, infos


def refuse_turns(envs: Iterable[Any]) -> None:
    """For an algorithm that learns from single steps, in which every agent in play must act."""
    for env in (layer for outer in envs for layer in layers(outer)):
        if isinstance(env, JointEnv) and env.out_of_turn:
            raise UsageError(
                f"{env.out_of_turn}, and this algorithm can credit a move only with the reward of "
                "its own step. Use ippo or mappo. If the agent had left for good, set its "
                "`terminated` and pay it nothing after that."
            )


class Translator:
    """Between dicts by agent and a team's joint values."""

    def __init__(self, team: Team, *, watch_rounding: bool = True) -> None:
        self._team, self._groups = team, [_Rows(group, watch_rounding) for group in team.groups]
        self._spaces = team.by_agent
        self._places = {agent: place for place, agent in enumerate(team.agents)}

    def join(
        self, observations: Any, acting: Collection[Agent], leaving: Collection[Agent] = ()
    ) -> Tree:
        """The joint observation, with rows for those that act on it and those that are leaving."""
        alive, shown = np.zeros(len(self._places), np.int32), {}
        for agent in (*acting, *leaving):
            place = place_of(agent, self._places)
            if not isinstance(observations, Mapping) or agent not in observations:
                raise UsageError(f"The observations must be a dict by agent that holds {agent}.")
            shown[agent] = observations[agent]
            alive[place] = agent in acting
        return {"alive": alive, "groups": tuple([rows.stack(shown) for rows in self._groups])}

    def pick(self, observation: Tree, agent: Agent) -> Tree:
        """One agent's part of a joint observation."""
        group, row = self._team.place_of(agent)
        shown = tf.nest.map_structure(lambda stack: stack[row], observation["groups"][group])
        return padding.cropped(shown, self._spaces[agent])

    def split(self, action: Tree, acting: Collection[Agent]) -> dict[Agent, Any]:
        actions: dict[Agent, Any] = {}
        for rows, stack in zip(self._groups, action, strict=True):
            actions.update(zip(rows.agents, rows.unstack(stack), strict=True))
        return {agent: actions[agent] for agent in acting}


class _Rows:
    """One group's stack of observations or of actions."""

    def __init__(self, group: Group, watch_rounding: bool) -> None:
        self.agents = group.agents
        is_watched = watch_rounding and not group.unpadded
        self._reader = ObservationReader(group.spaces, watch_rounding=is_watched)
        self._observed, self._action = structure(group.spaces.observation), group.spaces.action
        self._is_nested = self._observed is not group.spaces.observation
        self._blank = tf.nest.map_structure(blank, self._observed)
        self._own_readers = [
            ObservationReader(own, watch_rounding=watch_rounding) for own in group.unpadded
        ]

    def stack(self, observations: Mapping[Agent, Any]) -> Tree:
        leaves = self._padded(observations) if self._own_readers else self._stacked(observations)
        return tf.nest.pack_sequence_as(self._observed, leaves) if self._is_nested else leaves[0]

    def _stacked(self, observations: Mapping[Agent, Any]) -> list[np.ndarray]:
        rows = [observations.get(agent, self._blank) for agent in self.agents]
        try:
            return self._reader.stack(rows)
        except UsageError:
            for agent, row in zip(self.agents, rows, strict=True):
                _read(self._reader, agent, row)
            raise

    def _padded(self, observations: Mapping[Agent, Any]) -> list[np.ndarray]:
        leaves = self._reader.stack([self._blank] * len(self.agents))
        for place, (agent, reader) in enumerate(zip(self.agents, self._own_readers, strict=True)):
            if agent in observations:
                for rows, own in zip(
                    leaves, _read(reader, agent, observations[agent]), strict=True
                ):
                    # Past the shortest vector, a blank is 0.
                    rows[place, ...][tuple(slice(n) for n in own.shape[1:])] = own[0]
        return leaves

    def unstack(self, actions: Tree) -> list[Any]:
        if isinstance(self._action, Discrete):
            return list(actions.astype(self._action.dtype))
        places = range(len(self.agents))
        if isinstance(actions, np.ndarray):
            return [actions[place, ...] for place in places]
        # The space comes first, as it is what gives a dict its order.
        parts = structure(self._action)
        return [tf.nest.map_structure(lambda _, x, at=p: x[at], parts, actions) for p in places]


def _read(reader: ObservationReader, agent: Agent, observation: Any) -> list[np.ndarray]:
    try:
        return reader.stack([observation])
    except UsageError as error:
        raise UsageError(f"For {agent}, {error}") from None

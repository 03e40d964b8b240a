"""Several agents as one: their spaces joined, with like agents stacked along an axis.

Samplers and buffers see only the joint spaces, and rewards and flags with a last axis of agents.
There `terminated` also marks an agent that has not joined yet or has left. So an agent with neither
flag acts in the next step or waits for its turn, and the episode is over when every agent has one.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from rlzoo.core.errors import UsageError
from rlzoo.maths.trees import Tree
from rlzoo.spaces import Agent, Spaces, choices, padding

Padding = bool | Literal["auto"]
# Each group has networks of its own to compile and to call, so 'auto' pads where there are more.
MOST_GROUPS = 8


@dataclasses.dataclass(frozen=True)
class Group:
    """Agents with equal spaces, whose places in the team begin at `start`.

    `peers` are those that a shared network tells apart: the same, unless `Team.only` left some out.
    If `spaces` are equal only by padding, `unpadded` are each agent's own.
    """

    agents: tuple[Agent, ...]
    spaces: Spaces
    start: int
    peers: tuple[Agent, ...]
    unpadded: tuple[Spaces, ...] = ()

    @property
    def by_agent(self) -> dict[Agent, Spaces]:
        return dict(zip(self.agents, self.unpadded or [self.spaces] * self.size, strict=True))

    @property
    def size(self) -> int:
        return len(self.agents)

    @property
    def places(self) -> slice:
        return slice(self.start, self.start + self.size)

    def __str__(self) -> str:
        own = listed([str(x.observation) for x in self.unpadded])
        padded = f", padded by train.pad_observations from {own}," * bool(own)
        return f"{listed(self.agents)} ({self.spaces.observation}{padded} to {self.spaces.action})"


@dataclasses.dataclass(frozen=True)
class Team(Spaces):
    """An observation is `{"alive": [agents], "groups": (stack, ...)}`, an action `(stack, ...)`.

    `alive` says who acts on the observation. The rows of the others hold nothing of use, but for
    the final observation of an agent that has just left.
    """

    groups: tuple[Group, ...]

    @property
    def state(self) -> Space[Any] | None:
        """The space of the environment's `state()`, if observations hold that under `state`."""
        assert isinstance(self.observation, Dict)
        return self.observation.spaces.get("state")

    @classmethod
    def of(
        cls, spaces: Mapping[Agent, Spaces], state: Space[Any] | None = None, pad: Padding = False
    ) -> "Team":
        """Groups come in the order of their first agents, and keep the order of their own.

        With `pad`, agents whose vectors differ only in length or bounds are of one group.
        """
        if not spaces:
            raise UsageError("The environment has no agents.")
        for agent in spaces:
            if not isinstance(agent, str | int | np.integer):
                raise UsageError(f"An agent's name must be text or a whole number, not {agent!r}.")
        named = {a.item() if isinstance(a, np.generic) else a: own for a, own in spaces.items()}
        return cls._joining(_groups(named, pad), state)

    @classmethod
    def _joining(cls, groups: Sequence[Group], state: Space[Any] | None) -> "Team":
        observations = Tuple([_stacked(g.spaces.observation, g.size) for g in groups])
        actions = Tuple([_stacked(g.spaces.action, g.size) for g in groups])
        parts = {"alive": MultiBinary(sum(g.size for g in groups)), "groups": observations}
        return cls(Dict(parts if state is None else {**parts, "state": state}), actions, (*groups,))

    def with_state(self, state: Space[Any] | None) -> "Team":
        return self._joining(self.groups, state)

    def changed(self, change: Callable[[Spaces, Group], Spaces]) -> "Team":
        """The same groups, with other spaces for their agents."""

        def of_group(group: Group) -> Group:
            spaces, *own = (change(x, group) for x in (group.spaces, *group.unpadded))
            return dataclasses.replace(group, spaces=spaces, unpadded=(*own,))

        return self._joining(list(map(of_group, self.groups)), self.state)

    def only(self, agent: Agent) -> "Team":
        """A team of one of the agents, with no state."""
        index, place = self.place_of(agent)
        group, own = self.groups[index], self.groups[index].unpadded[place : place + 1]
        return self._joining(
            [dataclasses.replace(group, agents=(agent,), start=0, unpadded=own)], None
        )

    @property
    def agents(self) -> tuple[Agent, ...]:
        return tuple(agent for group in self.groups for agent in group.agents)

    @property
    def by_agent(self) -> dict[Agent, Spaces]:
        return {agent: own for group in self.groups for agent, own in group.by_agent.items()}

    @functools.cached_property
    def sides(self) -> np.ndarray:
        """Who plays on each side of a game, as flags [side, agent].

        Names that differ only in a last number are of one side, as `red_0` and `red_1` are. Where
        that leaves one side, each agent is its own.
        """
        kinds = [str(agent).rstrip("0123456789") for agent in self.agents]
        if len(set(kinds)) == 1:
            return np.eye(len(kinds), dtype=bool)
        return np.array([[kind == side for kind in kinds] for side in dict.fromkeys(kinds)])

    def place_of(self, agent: Agent) -> tuple[int, int]:
        """The index of an agent's group, and its own within that."""
        index = next(i for i, group in enumerate(self.groups) if agent in group.agents)
        return index, self.groups[index].agents.index(agent)

    def alive(self, observation: Tree) -> Any:
        return observation["alive"] > 0

    def field(self, path: str, index: Sequence[int]) -> str:
        _, part, *inner = path.split("/")
        if part == "state":
            return f"'{'/'.join([part, *inner])}'"
        if part != "groups":
            return super().field(path, index)
        agent = self.groups[int(inner[0])].agents[index[0]]
        return f"'{'/'.join(['observation', *inner[1:]])}' of {agent}"

    def accepts(self, other: Spaces) -> bool:
        return (
            isinstance(other, Team)
            and [g.agents for g in self.groups] == [g.agents for g in other.groups]
            and super().accepts(other)
            and all(map(Spaces.accepts, self.by_agent.values(), other.by_agent.values()))
        )

    def split_actions(self, action: Tree) -> list[Tree]:
        """Each group's part of a batch of joint actions, as [..., agents, *one agent's shape]."""

        def split(group: Group, part: Tree) -> Tree:
            def leaf(spec: tf.TensorSpec, x: tf.Tensor) -> tf.Tensor:
                leading = [-1 if n is None else n for n in x.shape[:-1]]
                return tf.reshape(x, [*leading, group.size, *spec.shape])

            return tf.nest.map_structure(leaf, group.spaces.action_spec, part)

        return list(map(split, self.groups, action))

    def __str__(self) -> str:
        state = "" if self.state is None else f"; the state {self.state}"
        return "; ".join(map(str, self.groups)) + state


def team_of(
    env: Any, convert: Callable[[Any], Space[Any]] = lambda space: space, pad: Padding = False
) -> Team:
    """The team of a PettingZoo environment."""
    spaces = {}
    for agent in env.possible_agents:
        observation, action = env.observation_space(agent), env.action_space(agent)
        try:
            spaces[agent] = Spaces(convert(observation), convert(action))
        except UsageError as error:
            raise UsageError(f"For {agent}: {error}") from None
    if len(spaces) < len(env.possible_agents):
        raise UsageError(f"Two agents have the same name: {listed(env.possible_agents)}.")
    return Team.of(spaces, pad=pad)


def is_padded(spaces: Spaces) -> bool:
    return isinstance(spaces, Team) and any(group.unpadded for group in spaces.groups)


def require_sides(spaces: Spaces, subject: str) -> None:
    if len(spaces.agents) < 2:
        raise UsageError(f"{subject} needs a game of several agents, and the environment has one.")


def actors(spaces: Spaces) -> dict[str, Space[Any]]:
    """The action spaces of single agents, each under the words that tell a message whose it is."""
    if isinstance(spaces, Team):
        return {f" of {listed(group.agents)}": group.spaces.action for group in spaces.groups}
    return {"": spaces.action}


def listed(agents: Sequence[Agent]) -> str:
    """Names for a message."""
    more = f" and {len(agents) - 8} more" if len(agents) > 8 else ""
    return ", ".join(map(str, agents[:8])) + more


def _kinds(spaces: Mapping[Agent, Spaces], key: Callable[[Spaces], object]) -> list[list[Agent]]:
    """The agents, by equal keys. Spaces have no hash."""
    keys: list[object] = []
    kinds: list[list[Agent]] = []
    for agent, own in spaces.items():
        if (its := key(own)) not in keys:
            keys.append(its)
            kinds.append([])
        kinds[keys.index(its)].append(agent)
    return kinds


def _groups(spaces: Mapping[Agent, Spaces], pad: Padding) -> list[Group]:
    kinds = _kinds(spaces, lambda own: own)
    if pad is True or (pad == "auto" and len(kinds) > MOST_GROUPS):
        for agents in _kinds(spaces, padding.outline):
            if padding.is_worth_it([spaces[agent] for agent in agents]):
                kinds = [
                    agents if x[0] == agents[0] else x for x in kinds if x[0] not in agents[1:]
                ]
    groups: list[Group] = []
    for agents in kinds:
        first, *_ = own = tuple(spaces[agent] for agent in agents)
        shared, own = (first, ()) if all(x == first for x in own) else (padding.common(own), own)
        groups.append(Group((*agents,), shared, sum(x.size for x in groups), (*agents,), own))
    return groups


def _stacked(space: Space[Any], count: int) -> Space[Any]:
    def repeated(array: np.ndarray) -> np.ndarray:
        return np.stack([array] * count)

    if isinstance(space, Dict):
        return Dict({key: _stacked(part, count) for key, part in space.items()})
    if isinstance(space, Tuple):
        return Tuple([_stacked(part, count) for part in space])
    if isinstance(space, Box):
        return Box(repeated(space.low), repeated(space.high), dtype=space.dtype.type)
    if isinstance(space, Discrete | MultiDiscrete):
        counts, starts = map(repeated, choices(space))
        return MultiDiscrete(counts, dtype=counts.dtype, start=starts)
    assert isinstance(space, MultiBinary)
    return MultiBinary([count, *space.shape])

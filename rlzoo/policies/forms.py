"""Between what a user gives and gets, and the spaces that an algorithm knows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Discrete, Tuple

from rlzoo.core.errors import UsageError
from rlzoo.environments.parallel import Translator
from rlzoo.environments.roster import place_of
from rlzoo.maths.trees import Tree
from rlzoo.spaces import Agent, Spaces, blank, masks, structure
from rlzoo.spaces.teams import Team, listed


class Single:
    """One agent's. A mask that is given beside an observation is put into it, and checked."""

    def __init__(self, spaces: Spaces, takes_masks: bool, agent: Agent | None = None) -> None:
        self._policy = "The policy" if agent is None else f"The policy of {agent}"
        self._example = "info['action_mask'] or env.action_masks()"
        if agent is not None:
            self._example = f"{{{agent!r}: infos[{agent!r}]['action_mask'], ...}}"
        self._is_masked = takes_masks and masks.is_masked(spaces)
        self._is_from_info, self._action = masks.is_from_info(spaces), spaces.action
        if self._is_masked:
            self._reader = masks.MaskReader(spaces.action)
            self._unflatten = masks.unflattener(spaces)

    def observation(self, observation: Any, action_mask: Any, state: Any = None) -> Any:
        if state is not None:
            raise UsageError(
                f"{self._policy} was trained without a global state, so it takes none."
            )
        if not self._is_masked:
            if action_mask is not None:
                raise UsageError(
                    f"{self._policy} was trained without action masks, so it takes none."
                )
            return observation
        reader = self._reader
        if action_mask is None and self._is_from_info:
            raise UsageError(
                f"{self._policy} was trained with action masks, and has not learnt to avoid what "
                f"they forbid. Pass action_mask={self._example}, or {reader.size} ones to allow "
                "everything."
            )
        mask = reader.everything if action_mask is None else reader.read(action_mask)
        if self._is_from_info:
            observation = {"observation": observation, masks.KEY: mask}
        elif isinstance(observation, Mapping) and (
            masks.KEY in observation or action_mask is not None
        ):
            if masks.KEY in observation:
                mask = mask & reader.read(observation[masks.KEY])
            observation = {**observation, masks.KEY: self._unflatten(mask)}
        if fault := reader.first_empty(mask):
            raise UsageError(f"{self._policy} was given {fault[1]}.")
        return observation

    def action(self, action: Any, observation: Any) -> Any:
        return action

    def own_action(self, action: Any, observation: Any) -> Any:
        return action

    def own_chances(self, chances: Tree, observation: Any) -> Any:
        """In the form of the action, with None for a Box."""

        def own(parts: Tree, found: Tree) -> Any:
            if isinstance(parts, dict):
                return {key: own(part, found[key]) for key, part in parts.items()}
            if isinstance(parts, tuple):
                return tuple(map(own, parts, found))
            return found if isinstance(found, np.ndarray) else None

        return own(structure(self._action), chances)

    def own_value(self, value: np.ndarray, observation: Any) -> Any:
        return value if np.ndim(value) else float(value)

    def joined(self, rows: Sequence[Any]) -> Any:
        """As a vector environment has them: one array for each part."""
        return tf.nest.map_structure(lambda *x: None if x[0] is None else np.array(x), *rows)

    @property
    def has_few_actions(self) -> bool:
        """Whether each action can be given a Q-value."""
        return isinstance(self._action, Discrete)


class ByAgent:
    """A team's, in which all is a dict by agent. Only those that are shown something act."""

    has_few_actions = False

    def __init__(self, team: Team, takes_masks: bool) -> None:
        self._team, self._translator = team, Translator(team, watch_rounding=False)
        self._own = {a: Single(own, takes_masks, a) for a, own in team.by_agent.items()}
        self._places = {agent: place for place, agent in enumerate(team.agents)}

    def observation(self, observation: Any, action_mask: Any, state: Any = None) -> Any:
        given = {} if action_mask is None else action_mask
        for name, x in {"observations": observation, "action masks": given}.items():
            self._require_by_agent(name, x)
        own = {a: self._own[a].observation(x, given.get(a)) for a, x in observation.items()}
        joint = self._translator.join(own, own)
        if self._team.state is None:
            if state is not None:
                raise UsageError("The team was trained without a global state, so it takes none.")
            return joint
        # Only critics read it.
        nothing = tf.nest.map_structure(blank, structure(self._team.state))
        return joint | {"state": nothing if state is None else state}

    def action(self, action: Any, observation: Any) -> Any:
        self._require_by_agent("actions", action)
        if action.keys() != observation.keys():
            raise UsageError(
                f"Give an action for each of {listed(list(observation))}, and no other."
            )

        def stack(agents: Sequence[Agent], parts: Tree) -> Tree:
            if isinstance(parts, dict | tuple):
                raise UsageError("A team's Q-values are for given actions only in simple spaces.")
            return [action[agent] if agent in action else blank(parts) for agent in agents]

        return tuple(stack(g.agents, structure(g.spaces.action)) for g in self._team.groups)

    def own_action(self, action: Any, observation: Any) -> dict[Agent, Any]:
        return self._translator.split(action, observation)

    def own_chances(self, chances: Tree, observation: Any) -> dict[Agent, Any]:
        def own(agent: Agent) -> Any:
            group, place = self._team.place_of(agent)
            row = tf.nest.map_structure(lambda x: x[place], chances[group])
            return self._own[agent].own_chances(row, None)

        return {agent: own(agent) for agent in observation}

    def own_value(self, values: np.ndarray, observation: Any) -> dict[Agent, float]:
        return {agent: float(values[self._places[agent]]) for agent in observation}

    def joined(self, rows: Sequence[Any]) -> Any:
        """Left as a list, since other agents may act in each."""
        return list(rows)

    def _require_by_agent(self, name: str, value: Any) -> None:
        if not isinstance(value, Mapping):
            agents = listed(self._team.agents)
            raise UsageError(f"This policy takes a dict of {name} by agent: {agents}.")
        for agent in value:
            place_of(agent, self._places)


def rows_of(batch: Any, space: Any, name: str) -> list[Any]:
    """From a list, or from one array for each part, as a vector environment gives them."""
    if isinstance(batch, Mapping):
        parts = getattr(space, "spaces", {})
        columns = [rows_of(x, parts.get(key), name) for key, x in batch.items()]
        return [dict(zip(batch, row, strict=True)) for row in _zipped(columns, name)]
    is_parts = isinstance(batch, tuple) and isinstance(space, Tuple) and len(batch) == len(space)
    if is_parts and not all(isinstance(column, tuple) for column in batch):
        return _zipped([rows_of(*own, name) for own in zip(batch, space, strict=True)], name)
    try:
        return list(batch)
    except TypeError:
        raise UsageError(f"A batch of {name} is a list or an array, not {batch!r:.80}.") from None


def _zipped(columns: list[list[Any]], name: str) -> list[Any]:
    if len(lengths := {len(column) for column in columns}) > 1:
        raise UsageError(f"The parts of a batch of {name} have unlike lengths: {sorted(lengths)}.")
    return list(zip(*columns, strict=True))

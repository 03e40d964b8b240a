"""From a user's arrays by agent name to a team's joint batch, with every value checked."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, Discrete, Space

from rlzoo.core.errors import UsageError, nearest
from rlzoo.environments.columns import Column
from rlzoo.environments.observations import ObservationReader
from rlzoo.feed import Feed, create_feed_dict
from rlzoo.maths import trees
from rlzoo.maths.trees import Tree
from rlzoo.networks.team_heads import joint_action
from rlzoo.spaces import Agent, Spaces, blank, masks, padding, structure
from rlzoo.spaces.teams import Group, Team, listed

_FLAGS = ("terminated", "truncated", "alive", "next_alive")
_KEYS = ("observation", "action", "reward", "next_observation", *_FLAGS)
# For an agent whose masks come beside its observations.
_MASKS = {"observation": masks.KEY, "next_observation": f"next_{masks.KEY}"}


def joint_steps(team: Team, batch: Any) -> Feed:
    """Transitions, from a dict by agent of dicts by key. All flags but the first are optional.

    `idle` has the rewards and flags as they were given, for the rows that an agent waits in.
    """
    _require_known(team, batch)
    if missing := [agent for agent in team.agents if agent not in batch]:
        raise UsageError(f"Nothing is given for {listed(missing)}.")
    filled = {}
    for agent, own in batch.items():
        if not isinstance(own, Mapping):
            raise UsageError(f"The batch of {agent} must be a dict with the keys {_KEYS}.")
        for key in own.keys() - {*_KEYS, *_MASKS.values()}:
            hint = nearest(key, [*_KEYS, *_MASKS.values()])
            raise UsageError(f"The batch of {agent} has no use for '{key}'.{hint}")
        yes = np.ones(np.shape(own.get("reward", []))[:1], bool)
        filled[agent] = {"truncated": ~yes, "alive": yes, "next_alive": ~yes}
        filled[agent] |= {key: x for key, x in own.items() if key in _KEYS}
        for key, name in _MASKS.items():
            if key in own:
                filled[agent][key] = _with_mask(team, agent, own[key], own.get(name), name)
    columns = _columns(team, filled, _KEYS)
    reward, *flags = (
        tf.stack([columns[agent][key] for agent in team.agents], 1) for key in ("reward", *_FLAGS)
    )
    terminated, truncated, alive, joins = (flag > 0 for flag in flags)
    idle = {"reward": reward, "terminated": terminated, "truncated": truncated}
    terminated, truncated = tf.where(alive, terminated, ~joins), alive & truncated
    goes_on = ~(terminated | truncated)
    observation, action = _observation(team, columns, "observation", alive), _action(team, columns)
    following = _observation(team, columns, "next_observation", goes_on)
    if masks.is_masked(team):
        _require_open(team, observation, "observation")
        _require_open(team, following, "next_observation")
        for row, place in np.argwhere(
            ~masks.permits(team, observation, team.to_environment(action))
        ):
            raise UsageError(
                f"For {team.agents[place]}: row {row} holds an action that its mask forbids."
            )
    return {
        "observation": observation,
        "action": action,
        "reward": tf.where(alive, reward, 0.0),
        "next_observation": following,
        "terminated": terminated,
        "truncated": truncated,
        "idle": idle,
    }


def acting_inputs(team: Team, observations: Any, action_mask: Any) -> Tree:
    """A batch of joint observations, in which each agent that is given has an action to take."""
    _require_known(team, observations)
    if action_mask is not None:
        _require_known(team, action_mask)
    given = action_mask or {}
    own = {a: _with_mask(team, a, x, given.get(a), masks.KEY) for a, x in observations.items()}
    observation, _ = _joined(team, own, None)
    if masks.is_masked(team):
        _require_open(team, observation, "observation")
    return observation


def joint_inputs(team: Team, observations: Any, actions: Any = None) -> tuple[Tree, Tree]:
    """For critics, which see no mask that came beside the observations."""
    observation, action = _joined(masks.as_given(team), observations, actions)

    def placed(group: Group, stack: Tree) -> Tree:
        if not masks.is_from_info(group.spaces):
            return stack
        shape = len(observation["alive"]), group.size, sum(masks.branches(group.spaces.action))
        return {"observation": stack, masks.KEY: tf.ones(shape, tf.int32)}

    return {**observation, "groups": tuple(map(placed, team.groups, observation["groups"]))}, action


def _with_mask(team: Team, agent: Agent, observation: Any, mask: Any, name: str) -> Any:
    group = team.groups[team.place_of(agent)[0]]
    if not masks.is_from_info(group.spaces):
        if mask is not None:
            raise UsageError(
                f"{agent} takes no '{name}' beside its observations. Put masks into those, or give "
                "the Learner the name or the maker of an environment whose infos hold them."
            )
        return observation
    if mask is None:
        raise UsageError(f"The environment gives {agent} action masks, so its '{name}' is needed.")
    return {"observation": observation, masks.KEY: mask}


def _require_open(team: Team, observation: Tree, key: str) -> None:
    if fault := masks.first_empty(team, observation):
        raise UsageError(f"Row {fault[0][0]} of '{key}' has {fault[1]}.")


def _joined(team: Any, observations: Any, actions: Any) -> tuple[Tree, Tree]:
    """A batch of joint observations, and of actions if given. An agent with none is absent."""
    given = {"observation": observations} | ({} if actions is None else {"action": actions})
    for values in given.values():
        _require_known(team, values)
    own = {a: {key: x[a] for key, x in given.items() if a in x} for a in observations}
    columns = _columns(team, own, given)
    rows = _length(next(iter(columns.values())))
    for agent, spaces in team.by_agent.items():
        if agent not in columns:
            columns[agent] = {key: _blanks(getattr(spaces, key), rows) for key in given}
    alive = tf.constant([[agent in observations for agent in team.agents]] * rows)
    observation = _observation(team, columns, "observation", alive)
    return observation, None if actions is None else _action(team, columns)


def _require_known(team: Team, values: Any) -> None:
    if not isinstance(values, Mapping) or not values:
        raise UsageError(f"Give a dict by agent: {listed(team.agents)}.")
    for agent in values.keys() - set(team.agents):
        hint = nearest(str(agent), map(str, team.agents))
        raise UsageError(f"{agent!r} is not one of the agents.{hint}")


def _columns(team: Team, batch: Mapping[Agent, Feed], keys: Collection[str]) -> dict[Agent, Feed]:
    """Each agent's values as tensors, all of one length."""
    columns, by_agent = {}, team.by_agent
    for agent, values in batch.items():
        spaces: dict[str, Space[Any]] = {
            **dict.fromkeys(("observation", "next_observation"), by_agent[agent].observation),
            **dict.fromkeys(_FLAGS, Discrete(2)),
            "action": by_agent[agent].action,
            "reward": Box(-np.inf, np.inf, ()),
        }
        try:
            columns[agent] = _checked({key: spaces[key] for key in keys}, values)
        except UsageError as error:
            raise UsageError(f"For {agent}: {error}".replace("The feed", "the batch")) from None
    lengths = {agent: _length(own) for agent, own in columns.items()}
    if len(set(lengths.values())) > 1 or 0 in lengths.values():
        raise UsageError(f"All agents need the same number of rows, at least 1, not {lengths}.")
    return columns


def _checked(spaces: Mapping[str, Space[Any]], values: Feed) -> Feed:
    """Whatever a row holds that the agent is absent from, it becomes blank, but for a reward."""
    forms = {key: Spaces(space, space) for key, space in spaces.items()}
    spec = {key: trees.batched(form.observation_spec, None) for key, form in forms.items()}
    flags = {key: _truths(values[key], key) for key in _FLAGS if key in values}
    feed = create_feed_dict(spec, {**values, **flags})
    for key in (key for key in forms if key not in _FLAGS):
        if flags:
            is_real = feed["alive"] + (feed["next_alive"] if key == "next_observation" else 0) > 0
            if key == "reward":
                is_real |= tf.math.is_finite(feed[key])
            feed[key] = trees.select(is_real, feed[key], _blanks(spaces[key], _length(feed)))
        leaves = [leaf.numpy() for leaf in tf.nest.flatten(feed[key])]
        if fault := ObservationReader(forms[key], key).first_fault(leaves):
            raise UsageError(f"row {fault[0][0]} holds {fault[1]}.")
        parts = trees.with_paths(structure(spaces[key]), key)
        for (path, part), leaf in zip(parts.items(), leaves, strict=True):
            Column(part, path, leaf.dtype).read(leaf)
    boxes = tf.nest.flatten(structure(spaces["action"])) if "action" in spaces else []
    for part, leaf in zip(boxes, tf.nest.flatten(feed.get("action", [])), strict=True):
        if isinstance(part, Box):
            action, (low, high) = leaf.numpy(), np.array([part.low, part.high], np.float32)
            for row, *_ in np.argwhere((action < low) | (action > high)):
                raise UsageError(f"row {row} holds the action {action[row]}, outside {part}.")
    return feed


def _truths(values: Any, key: str) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or np.isnan(array).any():
        raise UsageError(f"'{key}' must hold truth values, not {values!r:.200}.")
    return array != 0


def _blanks(space: Space[Any], rows: int) -> Tree:
    parts, spec = structure(space), Spaces(space, space).observation_spec
    one = tf.nest.map_structure(lambda part, s: tf.cast(blank(part), s.dtype), parts, spec)
    return trees.tile(one, rows)


def _length(values: Feed) -> int:
    return tf.nest.flatten(values)[0].shape[0]


def _observation(team: Team, columns: Mapping[Agent, Feed], key: str, alive: tf.Tensor) -> Tree:
    groups = tuple(
        trees.stack([padding.padded(columns[a][key], group.spaces) for a in group.agents])
        for group in team.groups
    )
    return {"alive": tf.cast(alive, tf.int32), "groups": trees.swap_axes(groups)}


def _action(team: Team, columns: Mapping[Agent, Feed]) -> Tree:
    stacks = [
        trees.stack([group.spaces.from_environment(columns[a]["action"]) for a in group.agents])
        for group in team.groups
    ]
    return joint_action(trees.swap_axes(stacks))

"""From a user's arrays by agent name to a team's joint batch, with every value checked."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, Discrete, Space

from rlzoo.environments.observations import ObservationReader
from rlzoo.errors import UsageError, nearest
from rlzoo.feed import Feed, create_feed_dict
from rlzoo.maths import trees
from rlzoo.maths.trees import Tree
from rlzoo.multi_agent import joint_action
from rlzoo.spaces import Agent, Spaces
from rlzoo.teams import Team, listed

_FLAGS = ("terminated", "truncated", "alive")


def joint_steps(team: Team, batch: Any) -> Feed:
    """Transitions, from a dict by agent of dicts by key. `truncated` and `alive` are optional."""
    require_agents(team, batch)
    keys = ["observation", "action", "reward", "next_observation", *_FLAGS]
    for agent, own in batch.items():
        if not isinstance(own, Mapping):
            raise UsageError(f"The batch of {agent} must be a dict with the keys {keys}.")
        for key in own.keys() - set(keys):
            raise UsageError(f"The batch of {agent} has no use for '{key}'.{nearest(key, keys)}")
    filled = {}
    for agent, own in batch.items():
        yes = np.ones(np.shape(own.get("reward", []))[:1], bool)
        filled[agent] = {"truncated": ~yes, "alive": yes, **own}
    columns = _columns(team, filled, keys)
    reward, terminated, truncated, alive = (
        tf.stack([columns[agent][key] for agent in team.agents], 1) for key in ("reward", *_FLAGS)
    )
    alive, truncated = alive > 0, truncated > 0
    terminated = (terminated > 0) | ~alive
    return {
        "observation": _observation(team, columns, "observation", alive),
        "action": _action(team, columns),
        "reward": tf.where(alive, reward, 0.0),
        "next_observation": _observation(
            team, columns, "next_observation", ~(terminated | truncated)
        ),
        "terminated": terminated,
        "truncated": truncated,
    }


def joint_inputs(team: Team, observations: Any, actions: Any = None) -> tuple[Tree, Tree]:
    """A batch of joint observations in which all are there, and of joint actions if given."""
    given = {"observation": observations} | ({} if actions is None else {"action": actions})
    for values in given.values():
        require_agents(team, values)
    columns = _columns(team, {a: {k: x[a] for k, x in given.items()} for a in team.agents}, given)
    alive = tf.ones([tf.nest.flatten(columns)[0].shape[0], len(team.agents)], tf.bool)
    observation = _observation(team, columns, "observation", alive)
    return observation, None if actions is None else _action(team, columns)


def require_agents(team: Team, values: Any) -> None:
    if not isinstance(values, Mapping):
        raise UsageError(f"Give a dict by agent: {listed(team.agents)}.")
    for agent in values.keys() - set(team.agents):
        hint = nearest(str(agent), map(str, team.agents))
        raise UsageError(f"{agent!r} is not one of the agents.{hint}")
    if missing := [agent for agent in team.agents if agent not in values]:
        raise UsageError(f"Nothing is given for {listed(missing)}.")


def _columns(team: Team, batch: Mapping[Agent, Feed], keys: Collection[str]) -> dict[Agent, Feed]:
    """Each agent's values as tensors, all of one length."""
    columns = {}
    for agent, own in team.by_agent.items():
        spaces: dict[str, Space[Any]] = {
            **dict.fromkeys(("observation", "next_observation"), own.observation),
            **dict.fromkeys(_FLAGS, Discrete(2)),
            "action": own.action,
            "reward": Box(-np.inf, np.inf, ()),
        }
        try:
            columns[agent] = _checked({key: spaces[key] for key in keys}, batch[agent])
        except UsageError as error:
            raise UsageError(f"For {agent}: {error}".replace("The feed", "the batch")) from None
    lengths = {agent: tf.nest.flatten(own)[0].shape[0] for agent, own in columns.items()}
    if len(set(lengths.values())) > 1 or 0 in lengths.values():
        raise UsageError(f"All agents need the same number of rows, at least 1, not {lengths}.")
    return columns


def _checked(spaces: Mapping[str, Space[Any]], values: Feed) -> Feed:
    forms = {key: Spaces(space, space) for key, space in spaces.items()}
    spec = {key: trees.batched(form.observation_spec, None) for key, form in forms.items()}
    flags = {key: np.asarray(values[key]) != 0 for key in _FLAGS if key in values}
    feed = create_feed_dict(spec, {**values, **flags})
    for key, form in forms.items():
        leaves = [leaf.numpy() for leaf in tf.nest.flatten(feed[key])]
        if fault := ObservationReader(form, key).first_fault(leaves):
            raise UsageError(f"row {fault[0][0]} holds {fault[1]}.")
    return feed


def _observation(team: Team, columns: Mapping[Agent, Feed], key: str, alive: tf.Tensor) -> Tree:
    groups = tuple(trees.stack([columns[a][key] for a in group.agents]) for group in team.groups)
    return {"alive": tf.cast(alive, tf.int32), "groups": trees.swap_axes(groups)}


def _action(team: Team, columns: Mapping[Agent, Feed]) -> Tree:
    stacks = [
        tf.stack([group.spaces.from_environment(columns[a]["action"]) for a in group.agents], 1)
        for group in team.groups
    ]
    return joint_action(stacks)

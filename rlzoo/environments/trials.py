"""What an environment shows only when it is tried, which is done before a run begins."""

import copy
from collections.abc import Mapping
from typing import Any

import tensorflow as tf
from gymnasium.spaces import Dict

from rlzoo.compiled import CompiledEnv
from rlzoo.core.errors import UsageError
from rlzoo.environments.action_masks import holds_mask
from rlzoo.environments.factory import checked_reset, spaces_of
from rlzoo.environments.habits import StandardEnv
from rlzoo.environments.keyed import is_keyed_by_agent
from rlzoo.environments.team_forms import is_per_agent, is_tuples
from rlzoo.maths import random, trees
from rlzoo.spaces import masks


def require_observed_spec(env: CompiledEnv) -> None:
    """Its observations reach networks and buffers as they are, with no reader between."""
    observation = env.observe(env.reset(tf.constant(random.make_key()), 2))
    specs = trees.spec_of(observation), trees.batched(spaces_of(env).observation_spec, 2)
    given, needed = (
        {path: f"{x.dtype.name}{x.shape}" for path, x in trees.with_paths(s, "observation").items()}
        for s in specs
    )
    if given != needed:
        raise UsageError(
            f"For 2 copies, {type(env).__name__}.observe gives {given}, and its space "
            f"{env.observation_space} needs {needed}."
        )


def shows_agents(env: Any) -> bool:
    """Whether what was made as one agent with two like Dicts or Tuples has agents for parts.

    Agents that always act together, and share their reward and their end, can be read as one.
    """
    if not (isinstance(env, StandardEnv) and (is_keyed_by_agent(env) or is_tuples(env))):
        return False
    spaces: Any = {} if is_tuples(env) else env.observation_space
    observation, info = checked_reset(env, 0)
    if isinstance(observation, Mapping) and set(observation) < set(spaces.keys()):
        return True
    if any(isinstance(own, Dict) and masks.KEY in own.spaces for own in spaces.values()):
        return True
    if any(holds_mask(info.get(key)) for key in spaces):
        return True
    if holds_mask(info):
        # A random action may be forbidden. The first real step tells as much.
        return False
    actions = copy.deepcopy(env.action_space)
    actions.seed(0)
    outcome = env.env.step(actions.sample())[1:4]
    return any((isinstance(part, Mapping) and part) or is_per_agent(part) for part in outcome)

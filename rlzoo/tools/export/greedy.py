"""A trained policy as a function of tensors, and each agent's own part of a team's."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Self

import numpy as np
import tensorflow as tf

from rlzoo.algorithms.base.algorithm import Algorithm
from rlzoo.algorithms.base.per_agent import Divisible
from rlzoo.core.errors import UsageError
from rlzoo.environments.observations import ObservationReader
from rlzoo.environments.parallel import Translator
from rlzoo.maths import tracing, trees
from rlzoo.maths.trees import Tree
from rlzoo.samplers.runners import acting_step
from rlzoo.spaces import Agent, Spaces, blank, padding, structure
from rlzoo.spaces.teams import Team

# Of the trial in which each agent must act as it does in its team.
_STEPS, _ROWS = 3, 16


@dataclasses.dataclass(frozen=True)
class Greedy:
    """`step` maps batches of raw observations and carries to the environment's actions and carries.

    It makes constants of the weights wherever it is traced.
    """

    spaces: Spaces
    initial_carry: Tree
    step: Callable[[Tree, Tree], tuple[Tree, Tree]]

    @classmethod
    def of(cls, algorithm: Algorithm, params: Tree) -> Self:
        act = acting_step(algorithm, algorithm.spaces)

        def step(observation: Tree, carry: Tree) -> tuple[Tree, Tree]:
            return act(tf.nest.map_structure(tf.constant, params), observation, carry)[:2]

        carry = tf.nest.map_structure(lambda x: tf.constant(x).numpy(), algorithm.initial_carry())
        return cls(algorithm.spaces, carry, step)


def by_agent(algorithm: Algorithm, params: Tree) -> dict[Agent, Greedy]:
    """Policies that each see one agent's observation. Refuses a team that needs more."""
    team, policies = algorithm.spaces, {}
    assert isinstance(team, Team)
    observations = _random_observations(team)
    joint = Greedy.of(algorithm, params)
    # A network that draws from a global generator would fail the trial, for another cause.
    specs = team.observation_spec, trees.spec_of(joint.initial_carry)
    tracing.trace(joint.step, trees.batched(specs, 1))
    actions = _play(joint, observations)
    for agent, own in team.by_agent.items():
        smallest = algorithm, params
        if isinstance(algorithm, Divisible):
            smallest = algorithm.per_agent.narrowed(algorithm, params, agent)
        policies[agent] = _alone(Greedy.of(*smallest), agent)
        seen = [padding.cropped(_row(team, agent, x["groups"]), own) for x in observations]
        alone = _play(policies[agent], seen)
        if not _agree(own, alone, [_row(team, agent, action) for action in actions]):
            raise UsageError(
                f"In {algorithm.gin_name()}, the action of {agent} depends on other agents, so it "
                "has no policy of its own to export."
            )
    return policies


def _alone(joint: Greedy, agent: Agent) -> Greedy:
    """The agent's observation stands in for its whole group's, and all else is blank."""
    team = joint.spaces
    assert isinstance(team, Team)
    index, _ = team.place_of(agent)

    def step(observation: Tree, carry: Tree) -> tuple[Tree, Tree]:
        rows = tf.shape(tf.nest.flatten(observation)[0])[0]

        def blanks(part: Tree, spec: tf.TensorSpec) -> tf.Tensor:
            return tf.broadcast_to(tf.constant(blank(part), spec.dtype), [rows, *spec.shape])

        seen = tf.nest.map_structure(blanks, structure(team.observation), team.observation_spec)
        groups, group = list(seen["groups"]), team.groups[index]
        own = padding.padded(observation, group.spaces)
        groups[index] = tf.nest.map_structure(lambda x: tf.stack([x] * group.size, 1), own)
        alive = tf.ones([rows, len(team.agents)], tf.int32)
        action, carry = joint.step({**seen, "alive": alive, "groups": tuple(groups)}, carry)
        return _row(team, agent, action), carry

    return Greedy(team.by_agent[agent], joint.initial_carry, step)


def _row(team: Team, agent: Agent, stacks: Tree) -> Tree:
    index, place = team.place_of(agent)
    return tf.nest.map_structure(lambda x: x[:, place], stacks[index])


def _play(policy: Greedy, observations: list[Tree]) -> list[Tree]:
    """The actions for consecutive batches, from the start of their episodes."""
    actions, carry = [], trees.tile(policy.initial_carry, _ROWS)
    for observation in observations:
        action, carry = policy.step(observation, carry)
        actions.append(action)
    return actions


def _agree(spaces: Spaces, *actions: list[Tree]) -> bool:
    """In the policy's units, where rounding does not grow with the bounds."""
    ours, theirs = (tf.nest.flatten(list(map(spaces.from_environment, x))) for x in actions)
    pairs = zip(ours, theirs, strict=True)
    return all(np.allclose(x, y, atol=1e-3, equal_nan=True) for x, y in pairs)


def _random_observations(team: Team) -> list[Tree]:
    space, reader = copy.deepcopy(team.observation), ObservationReader(team)
    own = {agent: copy.deepcopy(spaces.observation) for agent, spaces in team.by_agent.items()}
    for seed, each in enumerate([space, *own.values()]):
        each.seed(seed)
    translator = Translator(team, watch_rounding=False)

    def sample() -> Tree:
        return space.sample() | translator.join({a: x.sample() for a, x in own.items()}, own)

    def batch() -> Tree:
        leaves = reader.stack([sample() for _ in range(_ROWS)])
        joint = tf.nest.pack_sequence_as(team.observation_spec, list(map(tf.constant, leaves)))
        return {**joint, "alive": tf.ones_like(joint["alive"])}

    return [batch() for _ in range(_STEPS)]

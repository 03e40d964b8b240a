"""The policy that `load_policy`, `adapt`, a live run and a callback's event give."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.core.errors import UsageError
from rlzoo.environments.observations import ObservationReader
from rlzoo.maths.trees import Tree
from rlzoo.policies.forms import ByAgent, Single, rows_of
from rlzoo.policies.programs import Leaves, Programs, in_parts
from rlzoo.samplers.runners import action_unpacker
from rlzoo.samplers.trained_policy import checked_observations, require_finite
from rlzoo.spaces import Spaces, masks
from rlzoo.spaces.teams import Team


@dataclasses.dataclass(frozen=True)
class Weights:
    """`params` act. `state` gives the algorithm's whole state, and the scale of its rewards."""

    params: Tree
    state: Callable[[], tuple[Tree, float]]


class Batch:
    """A policy's calls for many observations at once, as a list or as a vector environment's.

    Results have a first axis of rows, and a team's are a list of dicts. In a recurrent policy, each
    row is an episode with a hidden state of its own.
    """

    def __init__(self, programs: Programs, weights: Weights, stochastic: bool) -> None:
        self._programs, self._params, self._stochastic = programs, weights.params, stochastic
        self._state = functools.cache(lambda: programs.within_run(_on_device, weights.state))
        self._algorithm = algorithm = programs.algorithm
        self._spaces = spaces = algorithm.spaces
        self._given = masks.as_given(spaces)
        self.form: Single | ByAgent = (
            ByAgent(spaces, algorithm.takes_masks)
            if isinstance(spaces, Team)
            else Single(spaces, algorithm.takes_masks)
        )
        self._reader = ObservationReader(spaces, watch_rounding=False)
        self._unpack = action_unpacker(spaces.action)
        self.reset(seed=0)

    def reset(self, seed: int | None = None, *, rows: Any = None) -> None:
        """Forgets every episode, or those of some rows, given as flags or as indices."""
        if seed is not None:
            self._generator = np.random.default_rng([seed, 1])
        if rows is None:
            self._carry: Leaves = []
            return
        rows = np.asarray(rows)
        for leaf, initial in zip(self._carry, self._programs.initial_carry, strict=False):
            leaf[rows if rows.size else []] = initial

    def give_reward(self, rewards: Any) -> None:
        """What each row's last action earned. Give them before resetting the rows that ended."""
        if (place := self._programs.reward_place) is None:
            return
        if not self._carry:
            raise UsageError("A reward is for the last action, and the policy has taken none.")
        rewards, rows = np.array(rewards, np.float32), self._carry[place].shape
        if rewards.shape != rows or not np.isfinite(rewards).all():
            raise UsageError(
                f"Give one finite reward for each of {rows[0]} episodes, not {rewards}."
            )
        self._carry[place] = rewards

    def __call__(self, observations: Any, action_mask: Any = None) -> Any:
        """The actions."""
        return self.form.joined(self.act(*self._rows(observations, action_mask)[:2]))

    def probabilities(self, observations: Any, action_mask: Any = None) -> Any:
        """The chance of each action, for each row."""
        return self.form.joined(self.chances(*self._rows(observations, action_mask)[:2]))

    def q_values(
        self, observations: Any, action_mask: Any = None, *, action: Any = None, state: Any = None
    ) -> Any:
        """Each row's Q-values, or that of its `action`."""
        rows = self._rows(observations, action_mask, state, action)
        return self.form.joined(self.judge("q_values", *rows))

    def value(self, observations: Any, action_mask: Any = None, *, state: Any = None) -> Any:
        """Each row's state value."""
        return self.form.joined(self.judge("value", *self._rows(observations, action_mask, state)))

    def act(self, observations: Sequence[Any], action_masks: Sequence[Any]) -> list[Any]:
        count, seen = len(observations), self._seen(observations, action_masks)
        actor = self._programs.actor(self._params, count, greedy=not self._stochastic)
        noise = [kind.draw_array(self._generator, count) for kind in actor.noise]
        outputs = in_parts(actor.step, [*seen, *noise])
        require_finite(actor, outputs)
        carry = outputs[actor.action_count : actor.action_count + len(actor.initial_carry)]
        self._carry = list(map(np.array, carry))
        if (place := self._programs.reward_place) is not None:
            self._carry[place][:] = np.nan  # Until it is given.
        return list(map(self.form.own_action, self._unpack(outputs), observations))

    def chances(self, observations: Sequence[Any], action_masks: Sequence[Any]) -> list[Any]:
        def traced(params: Tree, observation: Tree, carry: Tree, action: Tree) -> Tree:
            return self._algorithm.probabilities(params, observation, carry)

        seen = self._seen(observations, action_masks)
        found = self._programs.read("probabilities", traced, self._params, seen, False)
        return [
            self.form.own_chances(tf.nest.map_structure(lambda x, at=row: x[at], found), own)
            for row, own in enumerate(observations)
        ]

    def judge(
        self,
        name: str,
        observations: Sequence[Any],
        action_masks: Sequence[Any],
        states: Sequence[Any],
        actions: Sequence[Any],
    ) -> list[Any]:
        algorithm, has_action = self._algorithm, actions[0] is not None
        if algorithm.needs_state and states[0] is None:
            raise UsageError("This team's critics see the global state. Pass state=env.state().")

        def traced(weights: Tree, observation: Tree, carry: Tree, action: Tree) -> tf.Tensor:
            state, scale = weights
            if name == "value":
                return algorithm.state_values(state, observation, carry, scale)
            if not has_action:
                is_all = self.form.has_few_actions
                action = None if is_all else algorithm.greedy(state, observation, carry)
            return algorithm.action_values(state, observation, carry, action)

        seen = self._seen(observations, action_masks, states)
        seen += self._actions(actions, observations) if has_action else []
        found = self._programs.read(name, traced, self._state(), seen, has_action)
        return list(map(self.form.own_value, found, observations))

    def _rows(
        self, observations: Any, action_mask: Any, state: Any = None, action: Any = None
    ) -> list[list[Any]]:
        team = self._spaces if isinstance(self._spaces, Team) else None
        if not (rows := rows_of(observations, self._given.observation, "observations")):
            raise UsageError("A batch needs at least one observation.")
        others = {
            "action masks": (action_mask, None),
            "states": (state, team and team.state),
            "actions": (action, None if team else self._given.action),
        }
        columns = [rows]
        for name, (given, space) in others.items():
            columns.append([None] * len(rows) if given is None else rows_of(given, space, name))
            if len(columns[-1]) != len(rows):
                raise UsageError(f"{len(rows)} observations came with {len(columns[-1])} {name}.")
        return columns

    def _seen(
        self, observations: Sequence[Any], action_masks: Sequence[Any], *states: Sequence[Any]
    ) -> Leaves:
        """The leaves of the observations, and then of the hidden states."""
        joint, count = (
            map(self.form.observation, observations, action_masks, *states),
            len(observations),
        )
        carry = self._carry or [x.repeat(count, axis=0) for x in self._programs.initial_carry]
        if carry and len(carry[0]) != count:
            raise UsageError(
                f"The policy is recurrent, and is amid {len(carry[0])} episodes, not {count}. To "
                "begin others, call reset()."
            )
        if (place := self._programs.reward_place) is not None and np.isnan(carry[place]).any():
            raise UsageError(
                "This policy learns from its rewards as it plays. Call policy.give_reward(reward) "
                "after each step."
            )
        return [*checked_observations(self._reader, list(joint)), *carry]

    def _actions(self, actions: Sequence[Any], observations: Sequence[Any]) -> Leaves:
        """In the policy's units."""
        space = self._spaces.action
        reader = ObservationReader(Spaces(space, space), "action", watch_rounding=False)
        leaves = checked_observations(reader, list(map(self.form.action, actions, observations)))
        own = self._spaces.from_environment(
            tf.nest.pack_sequence_as(self._spaces.action_spec, leaves)
        )
        return [leaf.numpy() for leaf in tf.nest.flatten(own)]


class LoadedPolicy:
    """Call `reset()` at the start of each episode, then the policy itself on each observation.

    It never takes an action that `action_mask`, or a mask in the observation, forbids. For a team,
    all arguments and results are dicts by agent. Only acting moves a hidden state on, so ask for
    probabilities and values before that.

    Attributes:
        batch: The same calls for many observations at once.
    """

    batch: Batch

    def __init__(self, programs: Programs, weights: Weights, stochastic: bool = False) -> None:
        self._one, self.batch = (Batch(programs, weights, stochastic) for _ in range(2))
        given = masks.as_given(programs.algorithm.spaces)
        if given.agents:
            self.possible_agents = list(given.agents)
        else:
            self.observation_space, self.action_space = given.observation, given.action

    def reset(self, seed: int | None = None) -> None:
        """Forgets the episode so far. A seed restarts the noise of a stochastic policy."""
        self._one.reset(seed)
        self.batch.reset(seed)

    def __call__(self, observation: Any, action_mask: Any = None) -> Any:
        """The action for one observation."""
        return self._one.act([observation], [action_mask])[0]

    def give_reward(self, reward: Any) -> None:
        """What the last action earned. RL² needs it after each step, and no other reads it."""
        self._one.give_reward(np.ravel(reward))

    def probabilities(self, observation: Any, action_mask: Any = None) -> Any:
        """The chance of each value of each discrete choice, were the policy stochastic."""
        return self._one.chances([observation], [action_mask])[0]

    def q_values(
        self, observation: Any, action_mask: Any = None, *, action: Any = None, state: Any = None
    ) -> Any:
        """The Q-value of `action`. With none, those of a Discrete space, or the greedy one's."""
        return self._one.judge("q_values", [observation], [action_mask], [state], [action])[0]

    def value(self, observation: Any, action_mask: Any = None, *, state: Any = None) -> Any:
        """The state value: the discounted return that the critic expects from here."""
        return self._one.judge("value", [observation], [action_mask], [state], [None])[0]


class AdaptedPolicy(LoadedPolicy):
    """A policy for one task.

    Attributes:
        mean_return_by_adaptation_step: What its practice earned before and after each step.
        cut_off: 1 if any of those episodes was cut off, and otherwise 0.
    """

    mean_return_by_adaptation_step: list[float]
    cut_off: int


def acting_only(params: Tree, reason: str) -> Weights:
    def refuse() -> Any:
        raise UsageError(reason)

    return Weights(params, refuse)


def _on_device(state: Callable[[], tuple[Tree, float]]) -> Tree:
    tree, scale = state()
    return tf.nest.map_structure(tf.convert_to_tensor, (tree, np.float32(scale)))

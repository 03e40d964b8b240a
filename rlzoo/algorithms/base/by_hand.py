"""What a `Learner` asks of a team's algorithm, to train it on a user's own batches."""

import dataclasses
import functools
from typing import Any, Protocol, runtime_checkable

import tensorflow as tf

from rlzoo.algorithms.base.clipped_actions import unclipped
from rlzoo.feed import Feed
from rlzoo.maths import random, statistics, trees
from rlzoo.maths.distributions import Independent
from rlzoo.maths.trees import Tree
from rlzoo.networks.team_heads import joint_action
from rlzoo.samplers import ClipRewards
from rlzoo.samplers.turns import whole_moves
from rlzoo.signals import Extrinsic
from rlzoo.spaces import structure


class ByHand(Protocol):
    @property
    def needs_a_run(self) -> dict[str, str]:
        """The settings in use that only a run can heed, each with the reason."""

    def critic_values(self, state: Tree, observation: Tree, action: Tree) -> tf.Tensor:
        """Each agent's value of a batch, as [batch, agents]. `action` may be None."""

    def feed_from(self, state: Tree, steps: Feed) -> tuple[Tree, Feed]:
        """The feed for consecutive steps of one environment, and the state that has seen them."""

    def losses(self, state: Tree, feed: Feed, key: tf.Tensor) -> Feed:
        """The terms that `optimize_policy` starts from, each as [agents]."""


@runtime_checkable
class TrainsByHand(Protocol):
    @property
    def by_hand(self) -> ByHand: ...


def needs_a_run(algorithm: Any) -> dict[str, str]:
    """Of the settings that all algorithms under the per-agent wrapper have."""
    is_plain = tuple(algorithm.signals) == (Extrinsic(),)
    reasons = {
        "memory": algorithm.memory and "a batch holds no hidden state",
        "previous_action": algorithm.previous_action and "a batch holds no earlier actions",
        "global_state": algorithm.needs_state and "a batch holds no state of the environment",
        "signals": not is_plain and "it learns from a batch's own rewards alone",
    }
    return {name: reason for name, reason in reasons.items() if reason}


@dataclasses.dataclass(frozen=True)
class OnPolicyByHand:
    """For an `ActorCritic` under the per-agent wrapper."""

    algorithm: Any

    @property
    def needs_a_run(self) -> dict[str, str]:
        reasons = {
            "normalize_rewards": "its scale is measured on whole episodes",
            "opponents": "a batch does not say whose moves it holds",
        }
        used = {name: reason for name, reason in reasons.items() if getattr(self.algorithm, name)}
        return needs_a_run(self.algorithm) | used

    def critic_values(self, state: Tree, observation: Tree, action: Tree) -> tf.Tensor:
        x, _ = self._seen(state, observation)
        return tf.reduce_sum(self.algorithm.expected_returns(state, x), axis=-1)

    def feed_from(self, state: Tree, steps: Feed) -> tuple[Tree, Feed]:
        algorithm, team = self.algorithm, self.algorithm.spaces
        policy = algorithm.policy(
            state["params"]["policy"], *self._seen(state, steps["observation"])
        )
        given = trees.swap_axes(team.split_actions(steps["action"]))
        key = random.fold_in(random.make_key("unclipped"), state["optimizer"]["count"])
        spaces, keys = [group.spaces.action for group in team.groups], random.split(key, len(given))
        action = joint_action(
            trees.swap_axes(list(map(_unclipped, policy.parts, given, spaces, keys)))
        )
        if limit := algorithm.clip_rewards:
            clip = functools.partial(ClipRewards(limit).process, ())
            steps = {**clip(steps)[1], "idle": clip(steps["idle"])[1]}
        feed = whole_moves(steps) | {
            "action": action,
            "log_prob": policy.log_prob(action),
            "given_log_prob": policy.log_prob(steps["action"]),
        }
        return state, tf.nest.map_structure(lambda x: x[:, None], feed)

    def losses(self, state: Tree, feed: Feed, key: tf.Tensor) -> Feed:
        _, samples, _ = self.algorithm.estimate(state, feed)
        batch = self.algorithm.torso.sequences(samples)
        policy, values, rows = self.algorithm.evaluate(state["params"], batch)
        advantages, valid = rows["advantage"], rows["valid"]
        if self.algorithm.normalize_advantages:
            advantages = statistics.standardize(advantages, valid, axis=0)
        terms = {
            # Where an update starts the clipped objective is 0. This has its gradient.
            "actor_loss": -feed["given_log_prob"][:, 0] * advantages,
            "critic_loss": tf.reduce_mean(tf.square(values - rows["target"]), axis=-1),
            "entropy": policy.entropy(),
        }
        return {name: statistics.masked_mean(x, valid, 0) for name, x in terms.items()}

    def _seen(self, state: Tree, observation: Tree) -> tuple[Tree, Tree]:
        """What the heads get, and the action masks."""
        seen = self.algorithm.actor.perceive(state, {"observation": observation})
        return self.algorithm.torso.now(state["params"], seen, "policy"), seen.get("allowed")


def _unclipped(policy: Any, action: Tree, space: Any, key: tf.Tensor) -> Tree:
    if not isinstance(policy, Independent):
        return unclipped(policy, action, space, key)
    parts = [tf.nest.flatten(tree) for tree in (policy.parts, action, structure(space))]
    keys = random.split(key, len(parts[0]))
    return tf.nest.pack_sequence_as(action, list(map(unclipped, *parts, keys)))

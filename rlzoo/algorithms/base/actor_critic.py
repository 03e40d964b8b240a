"""The base of on-policy algorithms: a policy, a value for each reward signal, and GAE."""

import abc
import dataclasses
from typing import Any

import tensorflow as tf

from rlzoo.algorithms.base import search_spaces
from rlzoo.algorithms.base.on_policy_agent import OnPolicyAgent
from rlzoo.core.component import setting
from rlzoo.core.errors import UsageError
from rlzoo.feed import FLOAT, Feed, FeedSpec, batch_spec
from rlzoo.maths import modes, random, statistics, trees
from rlzoo.maths.distributions import Distribution
from rlzoo.maths.trees import Tree
from rlzoo.networks import (
    MLP,
    Actor,
    Network,
    StochasticPolicy,
    Values,
    settings,
)
from rlzoo.samplers import Processor, ScaleRewards
from rlzoo.signals import Extrinsic
from rlzoo.spaces import ALL_SPACES

HEADS = ("policy", "value")


@dataclasses.dataclass(frozen=True)
class ActorCritic(OnPolicyAgent):
    """An on-policy algorithm with every feature. A subclass writes `learn`.

    The state's `params` are the torso's, `policy` and `value`, and `optimizer` is for all of them.
    """

    action_spaces = ALL_SPACES
    search_space = search_spaces.ON_POLICY
    heads = HEADS

    policy_network: Network = setting(MLP(), "The actor: maps features to the action distribution.")
    initial_log_std: float = settings.log_std_setting(-0.5)
    value_network: Network = setting(MLP(), "Maps features to the state's value for each signal.")
    gae_lambda: float = setting(
        0.95, "Lambda of generalised advantage estimation (GAE).", at_least=0, at_most=1
    )
    normalize_rewards: bool = setting(
        True, "Scale the environment's rewards by the standard deviation of their return."
    )
    normalize_values: bool = setting(False, "Fit the value function to standardised returns.")

    @property
    def policy(self) -> Any:
        """The head that acts."""
        return StochasticPolicy(self.policy_network, self.spaces.action, self.initial_log_std)

    @property
    def value(self) -> Any:
        """The head that gives state values."""
        return Values(self.value_network, len(self.signals))

    @property
    def actor(self) -> Actor:
        return Actor(self.torso, self.policy, self.allowed)

    @property
    def processors(self) -> list[Processor]:
        gamma = self.mix.extrinsic_gamma
        scaling = [ScaleRewards(gamma)] if self.normalize_rewards and gamma is not None else []
        return [*super().processors, *scaling]

    def init(self, key: tf.Tensor) -> Tree:
        (policy_key, value_key, torso_key, signal_key), torso = random.split(key, 4), self.torso
        params = {
            **torso.init(torso_key),
            "policy": self.policy.init(policy_key, torso.size),
            "value": self.value.init(value_key, torso.size),
        }
        shape = [*self.spaces.agent_shape, len(self.signals)]
        returns = statistics.init_moments(shape) if self.normalize_values else ()
        return {**self.state_of(params, signal_key), "returns": returns}

    def feed_spec(self) -> FeedSpec:
        log_prob = trees.batched(FLOAT, *self.spaces.agent_shape)
        return {**super().feed_spec(), **batch_spec({"log_prob": log_prob}, axes=2)}

    @abc.abstractmethod
    def learn(
        self, state: Tree, samples: Feed, progress: tf.Tensor, key: tf.Tensor
    ) -> tuple[Tree, Feed]:
        """The state after an update on a rollout, and outputs to log.

        Samples are [time, env], with `action`, `log_prob` and `advantage`, and with `value` and its
        `target` for each signal. `torso.minibatches` and `torso.sequences` make batches of them.
        """

    def evaluate(self, params: Tree, batch: Feed) -> tuple[Distribution, tf.Tensor, Feed]:
        """The policy and the values on a batch of samples, and the samples, all as rows."""
        x, rows = self.torso.unroll(params, batch, HEADS), trees.merge_axes(batch)
        policy = self.policy(params["policy"], x["policy"], rows.get("allowed"))
        return policy, self.value(params["value"], x["value"]), rows

    def rebased(self, params: Tree, batch: Feed, key: tf.Tensor) -> Feed:
        """The batch with the `log_prob` and `value` that `params` give it in training mode.

        Under the same dropout masks and batch statistics, a ratio to these starts from 1.
        """
        if not modes.exist(params):
            return batch
        policy, values, rows = self.evaluate(modes.training(params, key), batch)
        again = {"log_prob": policy.log_prob(rows["action"]), "value": values}
        return batch | {name: tf.reshape(x, batch[name].shape) for name, x in again.items()}

    def estimate(self, state: Tree, feed: Feed) -> tuple[Tree, Feed, Feed]:
        """The state, the samples of a rollout with their advantages and targets, and logs."""
        values, next_values = self.values_around(state, feed)
        rewards = self.mix.rewards(state["signals"], feed)
        advantages = self.mix.advantages(rewards, values, next_values, feed, self.gae_lambda)
        targets, old, new = values + advantages, state["returns"], state["returns"]
        if self.normalize_values:
            counted = trees.spread(self.sampled(feed), targets)
            new = statistics.update_moments(old, targets, counted)
        kept = trees.subset(feed, ("observation", "action", "log_prob", "carry", "first"))
        samples = {
            **self.actor.perceive(state, kept),
            "value": _standardized(values, old),
            # Standardising each signal's by itself would cancel the strengths.
            "advantage": tf.reduce_mean(advantages, axis=-1),
            "target": _standardized(targets, new),
        }
        fit = statistics.explained_variance(*(tf.reduce_sum(x, -1) for x in (values, targets)))
        means = self.mix.means(reward=rewards, value=values)
        return {**state, "returns": new}, samples, {"signals": means, "explained_variance": fit}

    def sampled(self, feed: Feed) -> tf.Tensor:
        """Which of a rollout's rewards begin a sample."""
        return tf.ones_like(feed["terminated"])

    def expected_returns(self, state: Tree, x: Tree, allowed: Tree = None) -> tf.Tensor:
        """The value head's outputs, in the units of the rewards that it learns from."""
        values, moments = self.value(state["params"]["value"], x), state["returns"]
        if not moments:
            return values
        return values / statistics.inverse_deviation(moments) + tf.cast(moments["mean"], tf.float32)

    def state_values(
        self, state: Tree, observation: Tree, carry: Tree, reward_scale: tf.Tensor
    ) -> tf.Tensor:
        values = self.expected_returns(state, self.seen_by("value", state, observation, carry))
        scales = [reward_scale if isinstance(x, Extrinsic) else 1.0 for x in self.signals]
        return tf.reduce_sum(values / tf.stack(scales), axis=-1)

    def values_along(self, state: Tree, steps: Feed, terminated: bool, reward_scale: float) -> Feed:
        """See `protocols.Valued`."""
        if self.previous_action and "action" not in steps:
            raise UsageError("This run's networks see the previous action, so give the actions.")
        torso, params, steps = self.torso, state["params"], self.actor.perceive(state, steps)
        steps["carry"] = torso.recall(params, steps, "value")
        columns = self.expected_returns(state, torso.unroll(params, steps, ["value"])["value"])
        values = {}
        for (name, signal), x in zip(self.mix.signals.items(), tf.transpose(columns), strict=True):
            if terminated and signal.use_terminal_states:
                x = tf.pad(x[:-1], [[0, 1]])
            values[name] = x / reward_scale if isinstance(signal, Extrinsic) else x
        return values


def _standardized(returns: tf.Tensor, moments: Tree) -> tf.Tensor:
    if not moments:
        return returns
    return (returns - tf.cast(moments["mean"], tf.float32)) * statistics.inverse_deviation(moments)

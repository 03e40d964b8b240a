"""Stochastic Value Gradients (Heess et al. 2015), in the one-step form with replay."""

import dataclasses
import math
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box

from rlzoo.buffers import Buffer, Replay
from rlzoo.component import setting
from rlzoo.dynamics import Dynamics, Ensemble
from rlzoo.errors import UsageError
from rlzoo.families.model_based import ModelBased
from rlzoo.families.off_policy import OffPolicy, bootstrapped
from rlzoo.feed import FLOAT, Feed, FeedSpec, batch_spec
from rlzoo.maths import gradients, random
from rlzoo.maths.annealing import Annealed, anneal
from rlzoo.maths.distributions import Gaussian
from rlzoo.maths.random import Noise
from rlzoo.maths.trees import Tree
from rlzoo.networks import MLP, Network
from rlzoo.registry import register
from rlzoo.samplers import Rollouts, Sampler
from rlzoo.schedule import Phase, Update
from rlzoo.spaces import Spaces

_NETWORK = MLP((64, 64), "silu", "glorot")


@register("svg")
@dataclasses.dataclass(frozen=True)
class SVG(OffPolicy, ModelBased):
    """SVG(1): the policy climbs r + gamma * V(s') on real steps, through a model's derivatives.

    An action is tanh of a Gaussian `sample`, which is stored with its `log_prob`.
    """

    action_spaces = (Box,)

    sampler: Sampler = setting(Rollouts(num_envs=1, steps=50), "Collects experience.")
    buffer: Buffer = setting(Replay(20_000), "Keeps it, and gives batches of it.")
    model: Ensemble = setting(
        Ensemble(members=1, gaussian=False, network=_NETWORK), "Gives the derivatives."
    )
    fit_every: int = setting(1_000, "Environment steps between its fits.", at_least=1)
    policy_network: Network = setting(_NETWORK, "Maps features to the Gaussian's mean.")
    value_network: Network = setting(_NETWORK, "Maps features to the state's value.")
    learning_rate: Annealed = setting(3e-4, "Adam's step size for the policy.", at_least=0)
    value_learning_rate: Annealed = setting(2e-3, "And for the value.", at_least=0)
    batch_size: int = setting(128, "Transitions in one update.", at_least=1, at_most=2**20)
    warmup_steps: int = setting(1_000, "Steps of the first policy before learning.", at_least=100)
    tau: float = setting(0.01, "How far the target value moves.", above=0, at_most=1)
    min_deviation: float = setting(0.3, "The Gaussian's is this plus a learnt part.", at_least=0)
    max_importance_weight: float = setting(5.0, "Cuts off the importance weights.", above=0)
    kl_coefficient: float = setting(0.01, "Holds the policy near the last rollout's.", at_least=0)
    max_gradient_norm: float | None = setting(10.0, "Of the policy.", above=0)

    @property
    def warmup_policy(self) -> Any:
        return self

    @property
    def dynamics(self) -> Dynamics:
        """Real steps say themselves whether they terminated, so that is not learnt."""
        return Dynamics(dataclasses.replace(self.model, terminated=_never), self.spaces)

    def with_spaces(self, spaces: Spaces) -> Any:
        fitted = super().with_spaces(spaces)
        if not np.issubdtype(spaces.action.dtype, np.floating):
            raise UsageError(f"SVG differentiates by the action, and {spaces.action} is rounded.")
        if getattr(self.buffer, "n_step", 1) > 1:
            raise UsageError("SVG differentiates through one step, so its buffer needs n_step = 1.")
        if self.model.terminated is not None:
            raise UsageError("SVG imagines no steps, so it has no use for Ensemble.terminated.")
        return fitted

    def noise_spec(self) -> Noise:
        return Noise("normal", tuple(self.spaces.action_spec.shape))

    def policy(self, weights: Tree, features: tf.Tensor) -> Gaussian:
        deviation = self.min_deviation + tf.exp(weights["log_deviation"])
        return Gaussian(
            self.policy_network.apply(weights["mean"], features), tf.math.log(deviation)
        )

    def value(self, weights: Tree, features: tf.Tensor) -> tf.Tensor:
        return self.value_network.apply(weights, features)[..., 0]

    def init(self, key: tf.Tensor) -> Tree:
        policy_key, value_key, model_key = random.split(key, 3)
        inputs, (outputs,) = self.features.size, self.noise_spec().shape
        policy = {
            "mean": self.policy_network.init(policy_key, inputs, outputs, output_gain=0.01),
            "log_deviation": tf.fill([outputs], math.log(0.7)),
        }
        value = self.value_network.init(value_key, inputs, 1)
        return {
            "policy": policy,
            "anchor": policy,
            "value": value,
            "target_value": value,
            "policy_adam": gradients.init_adam(policy),
            "value_adam": gradients.init_adam(value),
            "observations": self.features.init(),
            "model": self.dynamics.init(model_key),
        }

    def policy_params(self, state: Tree, progress: tf.Tensor) -> Tree:
        normalizer = self.features.normalizer(state["observations"])
        return {"policy": state["policy"], "normalizer": normalizer}

    def act(
        self, params: Tree, observation: Tree, carry: Tree, noise: Tree
    ) -> tuple[Tree, Tree, Feed]:
        policy = self.policy(params["policy"], self.features(observation, params["normalizer"]))
        sample = policy.sample(noise)
        return tf.tanh(sample), carry, {"sample": sample, "log_prob": policy.log_prob(sample)}

    def schedule(self) -> list[Phase]:
        warmup, learning = super().schedule()
        return self.with_model(warmup, learning)

    def updates(self) -> list[Update]:
        return [Update(method="drop_anchor"), *super().updates()]

    def drop_anchor(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        return {**state, "anchor": state["policy"]}, {}

    def feed_spec(self) -> FeedSpec:
        stored = batch_spec({"sample": self.spaces.action_spec, "log_prob": FLOAT})
        return {**super().feed_spec(), **stored}

    def optimize_policy(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        batch = self.prepare(state, feed, key)
        gradient, outputs = gradients.gradient(lambda v: self.value_loss(v, batch), state["value"])
        rate = anneal(self.value_learning_rate, feed["progress"])
        value, value_adam = gradients.adam(state["value"], gradient, state["value_adam"], rate)
        target = gradients.polyak(state["target_value"], value, self.tau)
        state = {**state, "value": value, "value_adam": value_adam, "target_value": target}

        gradient, terms = gradients.gradient(
            lambda policy: self.policy_loss(policy, state, batch), state["policy"]
        )
        rate = anneal(self.learning_rate, feed["progress"])
        policy, policy_adam = gradients.adam(
            state["policy"], gradient, state["policy_adam"], rate, max_norm=self.max_gradient_norm
        )
        return {**state, "policy": policy, "policy_adam": policy_adam}, {**outputs, **terms}

    def prepare(self, state: Tree, feed: Feed, key: tf.Tensor) -> Feed:
        """What the losses hold constant: the policy's inferred noise, weights and targets."""
        features, next_features = self.encode(state, feed)
        policy = self.policy(state["policy"], features)
        log_ratio = policy.log_prob(feed["sample"]) - feed["log_prob"]
        return {
            **feed,
            "features": features,
            "noise": (feed["sample"] - policy.mean) * tf.exp(-policy.log_std),
            "weight": feed["weight"]
            * tf.exp(tf.minimum(log_ratio, math.log(self.max_importance_weight))),
            "target": bootstrapped(feed, self.value(state["target_value"], next_features)),
            "elite": random.integers(key, log_ratio.shape, self.model.elite_count),
        }

    def value_loss(self, weights: Tree, batch: Feed) -> tuple[tf.Tensor, Feed]:
        """Fitted policy evaluation."""
        values = self.value(weights, batch["features"])
        errors = values - batch["target"]
        loss = tf.reduce_mean(batch["weight"] * tf.square(errors))
        return loss, {"value_loss": loss, "value": tf.reduce_mean(values), "td_error": errors}

    def policy_loss(self, weights: Tree, state: Tree, batch: Feed) -> tuple[tf.Tensor, Feed]:
        policy = self.policy(weights, batch["features"])
        action = tf.tanh(policy.sample(batch["noise"]))
        after, reward = self.dynamics.retrace(state["model"], batch, action, batch["elite"])
        features = self.features(after, self.features.normalizer(state["observations"]))
        gain = bootstrapped({**batch, "reward": reward}, self.value(state["value"], features))
        kl = tf.reduce_mean(policy.kl(self.policy(state["anchor"], batch["features"])))
        loss = self.kl_coefficient * kl - tf.reduce_mean(batch["weight"] * gain)
        return loss, {"kl": kl, "importance_weight": tf.reduce_mean(batch["weight"])}


def _never(observation: Tree, action: tf.Tensor, after: Tree) -> tf.Tensor:
    return tf.zeros(action.shape[:1], tf.bool)

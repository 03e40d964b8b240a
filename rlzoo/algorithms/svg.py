"""Stochastic Value Gradients (Heess et al. 2015), in the one-step form with replay."""

import dataclasses
import math
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box

from rlzoo.algorithms.base.model_based import ModelFits, dataset_setting, fit_every_setting
from rlzoo.algorithms.base.off_policy import OffPolicy, bootstrapped
from rlzoo.buffers import Buffer, Dataset, Replay
from rlzoo.core.component import setting, with_default
from rlzoo.core.errors import UsageError
from rlzoo.core.registry import register
from rlzoo.dynamics import Dynamics, Ensemble
from rlzoo.dynamics.model import require_real
from rlzoo.feed import FLOAT, Feed, FeedSpec, batch_spec
from rlzoo.maths import gradients, random
from rlzoo.maths.annealing import Annealed, adjustable, anneal
from rlzoo.maths.distributions import Gaussian
from rlzoo.maths.trees import Tree
from rlzoo.networks import MLP, Actor, Head, Network, Optimizer, Torso
from rlzoo.networks.settings import optimizer_setting
from rlzoo.samplers import Rollouts, Sampler
from rlzoo.schedule import Phase, Update
from rlzoo.spaces import Spaces

_NETWORK = MLP((64, 64), "silu", "glorot")


@dataclasses.dataclass(frozen=True)
class _Policy(Head):
    """An action is tanh of a Gaussian `sample`, which is stored with its `log_prob`."""

    min_deviation: float

    def init(self, key: tf.Tensor, inputs: int) -> Tree:
        return {
            "network": self.network.init(key, inputs, self.columns.size, output_gain=0.01),
            "log_deviation": tf.fill([self.columns.size], math.log(0.7)),
        }

    def __call__(self, weights: Tree, features: tf.Tensor, allowed: Tree = None) -> Gaussian:
        deviation = self.min_deviation + tf.exp(weights["log_deviation"])
        return Gaussian(self.network.apply(weights["network"], features), tf.math.log(deviation))

    def act(
        self, weights: Tree, x: tf.Tensor, allowed: Tree, noise: Tree, exploration: Tree
    ) -> tuple[Tree, Feed]:
        sample = (policy := self(weights, x)).sample(noise)
        return tf.tanh(sample), {"sample": sample, "log_prob": policy.log_prob(sample)}


@register("svg")
@dataclasses.dataclass(frozen=True)
class SVG(OffPolicy):
    """SVG(1), model-based: the policy climbs r + gamma * V(s') through a model's derivatives."""

    action_spaces = (Box,)
    takes_only_reals = True
    usual_steps = 50_000

    sampler: Sampler = with_default(OffPolicy, "sampler", Rollouts(num_envs=1, steps=50))
    buffer: Buffer = with_default(OffPolicy, "buffer", Replay(20_000))
    model: Ensemble = setting(
        Ensemble(members=1, gaussian=False, network=_NETWORK),
        "The dynamics model, which gives the derivatives.",
    )
    dataset: Dataset = dataset_setting()
    fit_every: int = fit_every_setting(1_000)
    policy_network: Network = setting(_NETWORK, "The actor: maps features to the Gaussian's mean.")
    value_network: Network = setting(_NETWORK, "Maps features to the state's value.")
    learning_rate: Annealed = setting(3e-4, "The policy's learning rate.", at_least=0)
    value_learning_rate: Annealed = setting(2e-3, "The value function's learning rate.", at_least=0)
    optimizer: Optimizer = optimizer_setting()
    batch_size: int = with_default(OffPolicy, "batch_size", 128)
    warmup_steps: int = setting(1_000, "Steps of the first policy before learning.", at_least=100)
    tau: float = setting(
        0.01, "Polyak coefficient of the target value network.", above=0, at_most=1
    )
    min_deviation: float = setting(
        0.3, "The policy's standard deviation is this plus a learnt part.", at_least=0
    )
    max_importance_weight: float = setting(5.0, "Truncates the importance weights.", above=0)
    kl_coefficient: float = setting(
        0.01, "Weight of the KL divergence from the last rollout's policy.", at_least=0
    )
    max_gradient_norm: float | None = setting(10.0, "Clips the policy's gradient norm.", above=0)

    @property
    def warmup_policy(self) -> Any:
        return self

    @property
    def dynamics(self) -> Dynamics:
        """Real steps say themselves whether they terminated, so that is not learnt."""
        return Dynamics(dataclasses.replace(self.model, terminated=_never), self.spaces)

    def with_spaces(self, spaces: Spaces) -> Any:
        fitted = super().with_spaces(spaces)
        require_real(spaces)
        if not np.issubdtype(spaces.action.dtype, np.floating):
            raise UsageError(f"SVG differentiates by the action, and {spaces.action} is rounded.")
        if getattr(self.buffer, "n_step", 1) > 1:
            raise UsageError("SVG differentiates through one step, so its buffer needs n_step = 1.")
        if self.model.terminated is not None:
            raise UsageError("SVG imagines no steps, so it has no use for Ensemble.terminated.")
        return fitted

    @property
    def policy(self) -> _Policy:
        return _Policy(self.policy_network, self.spaces.action, self.min_deviation)

    @property
    def actor(self) -> Actor:
        return Actor(Torso(self.features), self.policy)

    def value(self, weights: Tree, features: tf.Tensor) -> tf.Tensor:
        return self.value_network.apply(weights, features)[..., 0]

    def state_values(
        self, state: Tree, observation: Tree, carry: Tree, reward_scale: tf.Tensor
    ) -> tf.Tensor:
        return self.value(
            state["params"]["value"], self.seen_by("value", state, observation, carry)
        )

    def init(self, key: tf.Tensor) -> Tree:
        (policy_key, value_key, model_key), size = random.split(key, 3), self.features.size
        heads = {
            "policy": self.policy.init(policy_key, size),
            "value": self.value_network.init(value_key, size, 1),
        }
        return {
            "params": {**self.actor.torso.init(key), **heads},
            "anchor": heads["policy"],
            "target": heads["value"],
            "optimizer": {name: self.optimizer.init(weights) for name, weights in heads.items()},
            "observations": self.features.init(),
            "model": self.dynamics.init(model_key),
        }

    def schedule(self) -> list[Phase]:
        warmup, learning = super().schedule()
        return ModelFits(self.dynamics, self.dataset, self.fit_every).added_to(warmup, learning)

    def updates(self) -> list[Update]:
        return [Update(method="drop_anchor"), *super().updates()]

    def drop_anchor(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        return {**state, "anchor": state["params"]["policy"]}, {}

    def feed_spec(self) -> FeedSpec:
        stored = batch_spec({"sample": self.spaces.action_spec, "log_prob": FLOAT})
        return {**super().feed_spec(), **stored}

    def optimize_policy(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        batch = self.prepare(state, feed, key)
        params, moments, progress = (
            dict(state["params"]),
            dict(state["optimizer"]),
            feed["progress"],
        )
        params["value"], moments["value"], outputs = self.optimizer.minimize(
            lambda value: self.value_loss(value, batch),
            *(params["value"], moments["value"], anneal(self.value_learning_rate, progress)),
            random.of_step(key, 0),
        )
        target = gradients.polyak(state["target"], params["value"], self.tau)
        state = {**state, "params": params, "optimizer": moments, "target": target}
        params["policy"], moments["policy"], terms = self.optimizer.minimize(
            lambda policy: self.policy_loss(policy, state, batch),
            *(params["policy"], moments["policy"], anneal(self.learning_rate, progress)),
            random.of_step(key, 1),
            max_norm=self.max_gradient_norm,
        )
        return state, {**outputs, **terms}

    def prepare(self, state: Tree, feed: Feed, key: tf.Tensor) -> Feed:
        """What the losses hold constant: the policy's inferred noise, weights and targets."""
        features, next_features = self.encode(state, feed)
        policy = self.policy(state["params"]["policy"], features)
        log_ratio = policy.log_prob(feed["sample"]) - feed["log_prob"]
        most = adjustable(math.log(self.max_importance_weight), log_ratio.dtype)
        return {
            **feed,
            "features": features,
            "noise": (feed["sample"] - policy.mean) * tf.exp(-policy.log_std),
            "weight": feed["weight"] * tf.exp(tf.minimum(log_ratio, most)),
            "target": bootstrapped(feed, self.value(state["target"], next_features)),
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
        gain = bootstrapped(
            {**batch, "reward": reward}, self.value(state["params"]["value"], features)
        )
        kl = tf.reduce_mean(policy.kl(self.policy(state["anchor"], batch["features"])))
        penalty = adjustable(self.kl_coefficient, kl.dtype) * kl
        loss = penalty - tf.reduce_mean(batch["weight"] * gain)
        return loss, {"kl": kl, "importance_weight": tf.reduce_mean(batch["weight"])}


def _never(observation: Tree, action: tf.Tensor, after: Tree) -> tf.Tensor:
    return tf.zeros(action.shape[:1], tf.bool)

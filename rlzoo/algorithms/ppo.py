"""Proximal Policy Optimization (Schulman et al. 2017), with the clipped objective."""

import dataclasses
import math

import tensorflow as tf

from rlzoo.algorithms.base import search_spaces
from rlzoo.algorithms.base.actor_critic import ActorCritic
from rlzoo.core.component import setting
from rlzoo.core.registry import register
from rlzoo.feed import Feed
from rlzoo.maths import estimators, gradients, loops, random, statistics, trees
from rlzoo.maths.annealing import Annealed, adjustable, anneal
from rlzoo.maths.trees import Tree
from rlzoo.networks import Adam, Optimizer
from rlzoo.networks.settings import optimizer_setting


@register("ppo")
@dataclasses.dataclass(frozen=True)
class PPO(ActorCritic):
    """Proximal Policy Optimization, on-policy: epochs of clipped policy gradient on a rollout."""

    search_space = search_spaces.PPO

    learning_rate: Annealed = setting({0.0: 1e-3, 1.0: 0.0}, "The learning rate.", at_least=0)
    optimizer: Optimizer = optimizer_setting(Adam(epsilon=1e-5))
    epochs: int = setting(10, "Passes over each rollout.", at_least=1, at_most=10_000)
    batch_size: int = setting(256, "The minibatch size: samples in one gradient step.", at_least=1)
    clip_range: Annealed = setting(
        0.2, "The surrogate's clip range: how far the probability ratio may leave 1.", at_least=0
    )
    value_clip_range: Annealed | None = setting(
        None,
        "Value clipping: how far a value may leave its old estimate. None does not clip.",
        at_least=0,
    )
    value_coefficient: float = setting(
        0.5, "Weight of the value loss, a mean squared error.", at_least=0
    )
    entropy_coefficient: Annealed = setting(
        0.0, "Weight of the entropy bonus in the loss.", at_least=0
    )
    max_gradient_norm: float | None = setting(0.5, "Clips the global gradient norm.", above=0)
    target_kl: float | None = setting(
        None, "Early stopping: ends an update once a minibatch's KL passes 1.5 times this.", above=0
    )
    normalize_advantages: bool = setting(True, "Standardise advantages in each minibatch.")

    def learn(
        self, state: Tree, samples: Feed, progress: tf.Tensor, key: tf.Tensor
    ) -> tuple[Tree, Feed]:
        batches = self.torso.minibatches(samples, key, self.batch_size, self.epochs)
        rate = anneal(self.learning_rate, progress)
        kl_limit = adjustable(1.5 * self.target_kl) if self.target_kl else math.inf

        def step(carry: Tree, index: tf.Tensor) -> tuple[Tree, Feed]:
            (params, moments, _), step_key = carry, random.of_step(key, index)
            batch = self.rebased(state["params"], batches[index], step_key)
            *stepped, outputs = self.optimizer.minimize(
                lambda params: self.loss(params, batch, progress),
                *(params, moments, rate, step_key),
                max_norm=self.max_gradient_norm,
                clip=self.clip,
            )
            too_far = outputs["kl"] > kl_limit
            if self.target_kl is not None:
                stepped = trees.select(too_far, [params, moments], stepped)
            return (*stepped, too_far), outputs

        start = (state["params"], state["optimizer"], tf.constant(False))
        (params, moments, _), outputs = loops.repeat(
            step, start, len(batches), stop=lambda carry: carry[2]
        )
        return {**state, "params": params, "optimizer": moments}, {**outputs, "learning_rate": rate}

    def clip(self, gradient: Tree, max_norm: float) -> Tree:
        return gradients.clip(gradient, max_norm)

    def surrogate(self, ratio: tf.Tensor, advantages: tf.Tensor, clip_range: Tree) -> tf.Tensor:
        """What the policy climbs, for each sample."""
        return estimators.clipped(ratio, advantages, clip_range)

    def loss(self, params: Tree, batch: Feed, progress: tf.Tensor) -> tuple[tf.Tensor, Feed]:
        """Equation 9 of the paper, as a loss. An axis of agents after the samples' is kept."""
        policy, values, batch = self.evaluate(params, batch)
        log_ratio = policy.log_prob(batch["action"]) - batch["log_prob"]
        ratio, clip_range = tf.exp(log_ratio), anneal(self.clip_range, progress)
        advantages, valid = batch["advantage"], batch["valid"]
        if self.normalize_advantages:
            advantages = statistics.standardize(advantages, valid, axis=0)

        value_errors = tf.square(values - batch["target"])
        if self.value_clip_range is not None:
            limit = anneal(self.value_clip_range, progress)
            clipped = batch["value"] + tf.clip_by_value(values - batch["value"], -limit, limit)
            value_errors = tf.maximum(value_errors, tf.square(clipped - batch["target"]))

        terms = {
            "policy_loss": -self.surrogate(ratio, advantages, clip_range),
            "value_loss": tf.reduce_mean(value_errors, axis=-1),
            "entropy": policy.entropy(),
            "kl": ratio - 1.0 - log_ratio,
            "clip_fraction": tf.cast(tf.abs(ratio - 1.0) > clip_range, tf.float32),
        }
        means = {name: statistics.masked_mean(x, valid, 0) for name, x in terms.items()}
        bonus = anneal(self.entropy_coefficient, progress) * means["entropy"]
        value_loss = adjustable(self.value_coefficient) * means["value_loss"]
        return means["policy_loss"] + value_loss - bonus, means

"""Proximal Meta-Policy Search (Rothfuss et al. 2019)."""

import dataclasses

import tensorflow as tf

from rlzoo.algorithms.base.meta_learner import MetaLearner, task_means
from rlzoo.core.component import SettingError, setting
from rlzoo.core.registry import register
from rlzoo.feed import Feed
from rlzoo.maths import estimators, gradients, loops
from rlzoo.maths.annealing import Annealed, adjustable, anneal
from rlzoo.maths.distributions import Distribution
from rlzoo.maths.trees import Tree
from rlzoo.networks import Optimizer
from rlzoo.networks.settings import optimizer_setting


@register("promp")
@dataclasses.dataclass(frozen=True)
class ProMP(MetaLearner):
    """Proximal Meta-Policy Search: on-policy meta-RL, with several clipped steps on each batch."""

    learning_rate: Annealed = setting(1e-3, "The learning rate of the outer loop.", at_least=0)
    optimizer: Optimizer = optimizer_setting()
    epochs: int = setting(5, "Gradient steps on each batch of tasks.", at_least=1, at_most=10_000)
    clip_range: Annealed = setting(0.3, "How far the outer ratio may leave 1.", at_least=0)
    inner_kl_coefficient: float = setting(
        5e-4, "Weight of the KL from the policies that sampled the inner rounds.", at_least=0
    )
    inner_kl_target: float | None = setting(
        None, "Halves or doubles each round's KL weight to keep its KL near this.", above=0
    )
    max_gradient_norm: float | None = setting(None, "Clips the global gradient norm.", above=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.inner_kl_target is not None and self.inner_kl_coefficient == 0:
            message = "ProMP.inner_kl_target needs an inner_kl_coefficient above 0 to start from."
            raise SettingError(message, "inner_kl_target")

    def init(self, key: tf.Tensor) -> Tree:
        params = self.init_params(key)
        doublings = tf.zeros([self.inner_steps], tf.int32)
        state = {"params": params, "optimizer": self.optimizer.init(params), "doublings": doublings}
        return {**state, "observations": self.features.init()}

    def inner_gain(self, log_prob: tf.Tensor, paths: Feed) -> tf.Tensor:
        return estimators.likelihood_ratio(log_prob, paths["log_prob"], paths["advantage"])

    def optimize_policy(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        start, progress = state["params"], feed["progress"]
        rounds = self.rebased(start, self.process_rounds(state, feed), key)
        sampled = [policy for policy, _ in self.unroll(start, rounds, key)]
        growth = 2.0 ** tf.cast(state["doublings"], tf.float32)
        coefficients = adjustable(self.inner_kl_coefficient) * growth
        learning_rate, clip_range = (
            anneal(value, progress) for value in (self.learning_rate, self.clip_range)
        )

        def loss(params: Tree) -> tuple[tf.Tensor, Feed]:
            return self.loss(params, rounds, sampled, coefficients, clip_range, key)

        def step(carry: Tree, _: tf.Tensor) -> tuple[Tree, Feed]:
            params, moments = carry
            gradient, outputs = gradients.inference_gradient(loss, params)
            norm = self.max_gradient_norm
            return self.optimizer.step(
                params, gradient, moments, learning_rate, max_norm=norm
            ), outputs

        (params, moments), outputs = loops.repeat(step, (start, state["optimizer"]), self.epochs)
        doublings = state["doublings"]
        if self.inner_kl_target is not None:
            excess = loss(params)[1]["inner_kls"] / adjustable(self.inner_kl_target)
            change = tf.cast(excess > 1.5, tf.int32) - tf.cast(excess < 1 / 1.5, tf.int32)
            # Bounded, so that a long stretch on one side cannot overflow or take as long to undo.
            doublings = tf.clip_by_value(doublings + change, -20, 20)
        outputs["inner_kl"] = tf.reduce_mean(outputs.pop("inner_kls"))
        outputs["inner_kl_coefficient"] = tf.reduce_mean(coefficients)
        params = self.measured(params, rounds, key)
        return {**state, "params": params, "optimizer": moments, "doublings": doublings}, outputs

    def loss(
        self,
        params: Tree,
        rounds: list[Feed],
        sampled: list[Distribution],
        coefficients: tf.Tensor,
        clip_range: tf.Tensor,
        key: tf.Tensor,
    ) -> tuple[tf.Tensor, Feed]:
        """Equation 13 of the paper. `sampled` are the policies that played the rounds."""

        def mean(values: tf.Tensor, index: int) -> tf.Tensor:
            return tf.reduce_mean(task_means(values, rounds[index]))

        policies, log_probs = zip(*self.unroll(params, rounds, key), strict=True)
        kls = [mean(old.kl(policies[index]), index) for index, old in enumerate(sampled)]
        ratio = tf.exp(log_probs[-1] - rounds[-1]["log_prob"])
        outputs = {
            "policy_loss": -mean(
                estimators.clipped(ratio, rounds[-1]["advantage"], clip_range), -1
            ),
            "entropy": mean(policies[-1].entropy(), -1),
            "kl": kls[-1],
            "inner_kls": tf.stack(kls[:-1]),
        }
        return outputs["policy_loss"] + tf.reduce_mean(coefficients * outputs["inner_kls"]), outputs

"""Ways to improve a policy on a surrogate loss. Single-task and meta-learners share them."""

import abc
import dataclasses
from collections.abc import Callable

import tensorflow as tf

from rlzoo.core.component import Component, setting
from rlzoo.feed import Feed
from rlzoo.maths import curvature, gradients, loops, trees
from rlzoo.maths.annealing import Annealed, adjustable, anneal
from rlzoo.maths.distributions import Distribution
from rlzoo.maths.trees import Tree
from rlzoo.networks import Optimizer


@dataclasses.dataclass(frozen=True)
class Surrogate:
    """What a step improves, on data that was sampled with the weights that it starts from.

    Attributes:
        evaluate: From weights to the loss, and to the policy at each sample. It chooses the mode.
        mean: Averages one number for each sample.
        thinned: The like of this on one in so many of the samples.
        bounded: From each sample's KL divergence to what a trust region bounds, if not the mean.
    """

    evaluate: Callable[[Tree], tuple[tf.Tensor, Distribution]]
    mean: Callable[[tf.Tensor], tf.Tensor]
    thinned: Callable[[int], "Surrogate"]
    bounded: Callable[[tf.Tensor], tf.Tensor] | None = None

    def divergence(self, kls: tf.Tensor) -> tf.Tensor:
        return (self.bounded or self.mean)(kls)


@dataclasses.dataclass(frozen=True)
class PolicyStep(Component, abc.ABC):
    """One update of a policy's weights."""

    def init(self, weights: Tree, optimizer: Optimizer) -> Tree:
        """What the step keeps from one update to the next."""
        return ()

    @abc.abstractmethod
    def __call__(
        self,
        weights: Tree,
        state: Tree,
        surrogate: Surrogate,
        progress: tf.Tensor,
        optimizer: Optimizer,
    ) -> tuple[Tree, Tree, Feed]:
        """New weights, the new state, and scalars to log."""


@dataclasses.dataclass(frozen=True)
class GradientStep(PolicyStep):
    """One step of the algorithm's optimiser along the policy gradient."""

    learning_rate: Annealed = setting(1e-3, "The learning rate.", at_least=0)
    max_gradient_norm: float | None = setting(None, "Clips the global gradient norm.", above=0)

    def init(self, weights: Tree, optimizer: Optimizer) -> Tree:
        return optimizer.init(weights)

    def __call__(
        self,
        weights: Tree,
        state: Tree,
        surrogate: Surrogate,
        progress: tf.Tensor,
        optimizer: Optimizer,
    ) -> tuple[Tree, Tree, Feed]:
        gradient, _, outputs = _linearized(surrogate, weights)
        rate = anneal(self.learning_rate, progress)
        stepped = optimizer.step(weights, gradient, state, rate, max_norm=self.max_gradient_norm)
        return *stepped, outputs


@dataclasses.dataclass(frozen=True)
class TrustRegion(PolicyStep):
    """TRPO's step: along the natural gradient, as far as a bound on the KL divergence allows."""

    max_kl: Annealed = setting(0.01, "The bound on the mean KL divergence of one step.", at_least=0)
    cg_steps: int = setting(10, "Iterations of conjugate gradient.", at_least=1, at_most=1_000)
    damping: float = setting(1e-2, "Added to the Fisher matrix's diagonal.", at_least=0)
    fisher_stride: int = setting(
        5,
        "The Fisher matrix is taken on one in this many samples, or of a meta-learner's episodes.",
        at_least=1,
    )
    shrink: float = setting(0.8, "The line search's backtracking factor.", above=0, below=1)
    tries: int = setting(
        15, "The most steps that the line search tries.", at_least=1, at_most=1_000
    )

    def __call__(
        self,
        weights: Tree,
        state: Tree,
        surrogate: Surrogate,
        progress: tf.Tensor,
        optimizer: Optimizer,
    ) -> tuple[Tree, Tree, Feed]:
        gradient, old_policy, outputs = _linearized(surrogate, weights)
        start, unravel = trees.ravel(weights)
        free = trees.ravel(gradients.trainable(weights))[0]
        max_kl = tf.cast(anneal(self.max_kl, progress), start.dtype)

        thinned = surrogate.thinned(self.fisher_stride)
        fisher = curvature.fisher_product(
            lambda flat: thinned.evaluate(unravel(flat))[1], thinned.divergence, start
        )
        direction, square = curvature.conjugate_gradient(
            lambda v: free * fisher(v) + adjustable(self.damping, v.dtype) * v,
            trees.ravel(gradient)[0],
            self.cg_steps,
        )
        full_step = tf.sqrt(tf.math.divide_no_nan(2.0 * max_kl, square)) * direction

        def attempt(_: Feed, index: tf.Tensor) -> tuple[Feed, Tree]:
            share = tf.pow(adjustable(self.shrink, start.dtype), tf.cast(index, start.dtype))
            loss, policy = surrogate.evaluate(unravel(start - share * full_step))
            kl = surrogate.divergence(old_policy.kl(policy))
            accepted = (loss < outputs["policy_loss"]) & (kl <= max_kl)
            return {"accepted": accepted, "kl": kl, "step_share": share}, ()

        zero = tf.zeros([], start.dtype)
        rejected = {"accepted": tf.constant(False), "kl": zero, "step_share": zero}
        found, _ = loops.repeat(attempt, rejected, self.tries, stop=lambda last: last["accepted"])
        found = trees.select(found["accepted"], found, rejected)
        end = tf.where(found.pop("accepted"), start - found["step_share"] * full_step, start)
        return unravel(end), state, {**outputs, **found}


def _linearized(surrogate: Surrogate, weights: Tree) -> tuple[Tree, Distribution, Feed]:
    """The loss's gradient, the policy, and what to log of both."""

    def loss(weights: Tree) -> tuple[tf.Tensor, Tree]:
        value, policy = surrogate.evaluate(weights)
        return value, (value, policy)

    gradient, (value, policy) = gradients.inference_gradient(loss, weights)
    # A line search rejects a step that is not finite, so the log is where that has to show.
    norm = tf.linalg.global_norm(tf.nest.flatten(gradient))
    entropy = surrogate.mean(policy.entropy())
    return gradient, policy, {"policy_loss": value, "entropy": entropy, "gradient_norm": norm}

"""Action distributions.

Sampling takes its noise as an argument, and gives the mode when that is None. Log-probabilities,
entropies and divergences are summed over action dimensions: one number for each sample.
"""

import dataclasses
import math

import tensorflow as tf

from rlzoo.maths.trees import Tree

# Far enough down that its probability is exactly 0, yet finite, so that 0 * logit is 0 too.
IMPOSSIBLE = -1e30
LOG_STD_RANGE = (-20.0, 2.0)
_HALF_LOG_TWO_PI = 0.5 * math.log(2.0 * math.pi)


@dataclasses.dataclass(frozen=True)
class Gaussian:
    """A diagonal Gaussian. `mean` is [..., D] and `log_std` broadcasts to it."""

    mean: tf.Tensor
    log_std: tf.Tensor

    def sample(self, noise: tf.Tensor | None) -> tf.Tensor:
        """`noise` is standard normal, in the shape of the mean."""
        return self.mean if noise is None else self.mean + tf.exp(self.log_std) * noise

    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        """The log-density, summed over the last axis."""
        z = (action - self.mean) * tf.exp(-self.log_std)
        return -tf.reduce_sum(0.5 * tf.square(z) + self.log_std + _HALF_LOG_TWO_PI, axis=-1)

    def entropy(self) -> tf.Tensor:
        """Summed over the last axis."""
        log_std = self.log_std + tf.zeros_like(self.mean)
        return tf.reduce_sum(log_std + 0.5 + _HALF_LOG_TWO_PI, axis=-1)

    def kl(self, other: "Distribution") -> tf.Tensor:
        """KL(self || other)."""
        assert isinstance(other, Gaussian)
        narrowing = self.log_std - other.log_std
        shift = (self.mean - other.mean) * tf.exp(-other.log_std)
        return tf.reduce_sum(
            0.5 * (tf.square(shift) + tf.math.expm1(2 * narrowing)) - narrowing, -1
        )

    def imitation_error(self, action: tf.Tensor) -> tf.Tensor:
        """The squared distance of the mean. Fitting a sample instead would shrink the deviation."""
        return tf.reduce_sum(tf.square(self.mean - action), axis=-1)

    @property
    def parameters(self) -> list[tf.Tensor]:
        return [self.mean, self.log_std]

    def with_parameters(self, parameters: list[tf.Tensor]) -> "Gaussian":
        return Gaussian(*parameters)


@dataclasses.dataclass(frozen=True)
class SquashedGaussian:
    """tanh of a diagonal Gaussian. `log_std` is clipped to `LOG_STD_RANGE`."""

    mean: tf.Tensor
    log_std: tf.Tensor

    def sample(self, noise: tf.Tensor | None) -> tf.Tensor:
        """`noise` is standard normal, in the shape of the mean."""
        return tf.tanh(self._gaussian.sample(noise))

    def sample_log_prob(self, noise: tf.Tensor) -> tf.Tensor:
        """The log-probability of `sample(noise)`, from the noise: tanh cannot be undone near 1."""
        u, log_std = self._gaussian.sample(noise), self._gaussian.log_std
        log_slope = 2.0 * (math.log(2.0) - u - tf.nn.softplus(-2.0 * u))
        return -tf.reduce_sum(0.5 * tf.square(noise) + log_std + _HALF_LOG_TWO_PI + log_slope, -1)

    def imitation_error(self, action: tf.Tensor) -> tf.Tensor:
        """The squared distance of the mode."""
        return tf.reduce_sum(tf.square(self.sample(None) - action), axis=-1)

    @property
    def _gaussian(self) -> Gaussian:
        return Gaussian(self.mean, tf.clip_by_value(self.log_std, *LOG_STD_RANGE))


@dataclasses.dataclass(frozen=True)
class NoisyTanh:
    """tanh of some outputs, plus Gaussian noise that is clipped to [-1, 1]."""

    outputs: tf.Tensor
    deviation: tf.Tensor | float

    def sample(self, noise: tf.Tensor | None) -> tf.Tensor:
        mode = tf.tanh(self.outputs)
        return mode if noise is None else tf.clip_by_value(mode + self.deviation * noise, -1.0, 1.0)

    def imitation_error(self, action: tf.Tensor) -> tf.Tensor:
        """The squared distance of the mode."""
        return tf.reduce_sum(tf.square(self.sample(None) - action), axis=-1)


@dataclasses.dataclass(frozen=True)
class Categorical:
    """A choice among K. `logits` are [..., K], or [..., branches, K] for several choices."""

    logits: tf.Tensor
    branched: bool = False

    def sample(self, noise: tf.Tensor | None) -> tf.Tensor:
        """`noise` is Gumbel noise in the shape of the logits."""
        scores = self.logits if noise is None else self.logits + noise
        return tf.argmax(scores, axis=-1, output_type=tf.int32)

    def straight_through(self, noise: tf.Tensor) -> tf.Tensor:
        """`sample(noise)` as one-hot, with the Gumbel-softmax's gradient (Jang et al. 2017)."""
        soft = tf.nn.softmax(self.logits + noise)
        hard = tf.one_hot(self.sample(noise), soft.shape[-1], dtype=soft.dtype)
        return hard + (soft - tf.stop_gradient(soft))

    def log_probs(self) -> tf.Tensor:
        """The log-probability of every value."""
        return tf.nn.log_softmax(self.logits)

    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        """The log-probability of a choice, summed over the branches."""
        return self._total(choose(self.log_probs(), action))

    def entropy(self) -> tf.Tensor:
        """Summed over the branches."""
        log_probs = self.log_probs()
        return -self._total(tf.reduce_sum(tf.exp(log_probs) * log_probs, axis=-1))

    def kl(self, other: "Distribution") -> tf.Tensor:
        """KL(self || other)."""
        assert isinstance(other, Categorical)
        ours, theirs = self.log_probs(), other.log_probs()
        return self._total(tf.reduce_sum(tf.exp(ours) * (ours - theirs), axis=-1))

    def imitation_error(self, action: tf.Tensor) -> tf.Tensor:
        """The cross-entropy."""
        return -self.log_prob(action)

    @property
    def parameters(self) -> list[tf.Tensor]:
        return [self.logits]

    def with_parameters(self, parameters: list[tf.Tensor]) -> "Categorical":
        return Categorical(parameters[0], self.branched)

    def _total(self, by_branch: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(by_branch, axis=-1) if self.branched else by_branch


@dataclasses.dataclass(frozen=True)
class Independent:
    """A tree of distributions that are drawn apart. Actions and noise are trees like it."""

    parts: Tree

    def sample(self, noise: Tree) -> Tree:
        if noise is None:
            return tf.nest.map_structure(lambda part: part.sample(None), self.parts)
        return tf.nest.map_structure(lambda part, own: part.sample(own), self.parts, noise)

    def log_prob(self, action: Tree) -> tf.Tensor:
        return self._total("log_prob", action)

    def entropy(self) -> tf.Tensor:
        return self._total("entropy")

    def kl(self, other: "Distribution") -> tf.Tensor:
        """KL(self || other)."""
        assert isinstance(other, Independent)
        return self._total("kl", other.parts)

    def imitation_error(self, action: Tree) -> tf.Tensor:
        return self._total("imitation_error", action)

    @property
    def parameters(self) -> list[tf.Tensor]:
        return [x for part in tf.nest.flatten(self.parts) for x in part.parameters]

    def with_parameters(self, parameters: list[tf.Tensor]) -> "Independent":
        rest = iter(parameters)
        return Independent(
            tf.nest.map_structure(
                lambda part: part.with_parameters([next(rest) for _ in part.parameters]), self.parts
            )
        )

    def _total(self, method: str, *arguments: Tree) -> tf.Tensor:
        rows = zip(*map(tf.nest.flatten, (self.parts, *arguments)), strict=True)
        return tf.add_n([getattr(part, method)(*own) for part, *own in rows])


Distribution = Gaussian | Categorical | Independent


def masked(scores: tf.Tensor, allowed: tf.Tensor | None) -> tf.Tensor:
    """Logits or values in which what is not allowed is never the largest, and has no gradient."""
    return scores if allowed is None else tf.where(allowed, scores, IMPOSSIBLE)


def choose(values: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    """values[..., index], for `values` [..., K] and `index` [...]."""
    return tf.reduce_sum(values * tf.one_hot(index, values.shape[-1], dtype=values.dtype), axis=-1)

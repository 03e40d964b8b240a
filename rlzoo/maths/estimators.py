"""Surrogates of a policy's return, one term for each step.

At the sampling policy the first three have the same gradient. They differ in their second
derivatives, and so in the credit that a meta-gradient gives to sampling before adaptation.
"""

import tensorflow as tf


def log_likelihood(log_prob: tf.Tensor, old: tf.Tensor, advantage: tf.Tensor) -> tf.Tensor:
    """That of the original MAML. Differentiated twice, it gives that sampling no credit."""
    return log_prob * advantage


def lvc(log_prob: tf.Tensor, old: tf.Tensor, advantage: tf.Tensor) -> tf.Tensor:
    """Low-variance curvature (Rothfuss et al. 2019)."""
    return likelihood_ratio(log_prob, tf.stop_gradient(log_prob), advantage)


def likelihood_ratio(log_prob: tf.Tensor, old: tf.Tensor, advantage: tf.Tensor) -> tf.Tensor:
    """As `lvc` at the sampling policy, and still corrects for it once the policy has moved."""
    return tf.exp(log_prob - old) * advantage


def dice(log_prob: tf.Tensor, old: tf.Tensor, reward: tf.Tensor) -> tf.Tensor:
    """DiCE (Foerster et al. 2018), exact at every order. The last axis is an episode's time.

    With `old` in place of the paper's stopped gradient, it stays right along a line search.
    """
    return tf.exp(tf.cumsum(log_prob - old, axis=-1)) * reward


def clipped(ratio: tf.Tensor, advantage: tf.Tensor, clip_range: tf.Tensor) -> tf.Tensor:
    """PPO's: a ratio earns nothing for leaving 1 by more than `clip_range`."""
    bounded = tf.clip_by_value(ratio, 1.0 - clip_range, 1.0 + clip_range)
    return tf.minimum(ratio * advantage, bounded * advantage)

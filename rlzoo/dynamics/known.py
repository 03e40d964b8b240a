"""Rewards and terminations of some Gymnasium tasks, for `Ensemble.reward` and `terminated`."""

import tensorflow as tf


def pendulum_reward(observation: tf.Tensor, action: tf.Tensor, after: tf.Tensor) -> tf.Tensor:
    """Pendulum-v1 pays for the state before the step."""
    cos, sin, spin = tf.unstack(observation, axis=-1)
    return -(tf.atan2(sin, cos) ** 2 + 0.1 * spin**2 + 0.001 * action[:, 0] ** 2)


def hopper_terminated(observation: tf.Tensor, action: tf.Tensor, after: tf.Tensor) -> tf.Tensor:
    """Hopper-v5, with its default arguments."""
    is_calm = tf.reduce_all(tf.abs(after[:, 1:]) < 100.0, axis=-1)
    return ~(is_calm & (after[:, 0] > 0.7) & (tf.abs(after[:, 1]) < 0.2))


def walker2d_terminated(observation: tf.Tensor, action: tf.Tensor, after: tf.Tensor) -> tf.Tensor:
    """Walker2d-v5, with its default arguments. A value past 100 can only be a model's error."""
    is_calm = tf.reduce_all(tf.abs(after) < 100.0, axis=-1)
    return ~(is_calm & (after[:, 0] > 0.8) & (after[:, 0] < 2.0) & (tf.abs(after[:, 1]) < 1.0))

"""Gradients of functions of trees, and the steps that follow them."""

from collections.abc import Callable

import tensorflow as tf

from rlzoo.errors import UsageError
from rlzoo.maths import trees
from rlzoo.maths.trees import Tree


def gradient(loss: Callable[[Tree], tuple[tf.Tensor, Tree]], params: Tree) -> tuple[Tree, Tree]:
    """The gradient of `value, outputs = loss(params)` with respect to `params`, and the outputs."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(params)
        value, outputs = loss(params)
    if value.shape.rank != 0:
        raise UsageError(f"A loss must be a scalar, but this one has shape {value.shape}.")
    gradients = tape.gradient(value, params)
    unused = [path for path, leaf in trees.with_paths(gradients).items() if leaf is None]
    if unused:
        raise UsageError(f"The loss does not depend on these weights: {', '.join(unused)}.")
    return tf.nest.map_structure(tf.convert_to_tensor, gradients), outputs


def init_adam(params: Tree) -> Tree:
    flat, _ = trees.ravel(params)
    return {"count": tf.constant(0), "mean": tf.zeros_like(flat), "square": tf.zeros_like(flat)}


def adam(
    params: Tree,
    gradients: Tree,
    moments: Tree,
    learning_rate: tf.Tensor | float,
    *,
    epsilon: float = 1e-8,
    max_norm: float | None = None,
) -> tuple[Tree, Tree]:
    """One step of Adam as Kingma and Ba (2015) give it. Returns new params and moments.

    With `max_norm`, the gradients are first scaled to at most that norm, taken over all of them.
    """
    flat, unravel = trees.ravel(gradients)
    if max_norm is not None:
        flat *= max_norm / tf.maximum(tf.norm(flat), max_norm)
    count = moments["count"] + 1
    mean = 0.9 * moments["mean"] + 0.1 * flat
    square = 0.999 * moments["square"] + 0.001 * tf.square(flat)

    def bias_correction(decay: float) -> tf.Tensor:
        return tf.cast(1.0 / (1.0 - decay ** tf.cast(count, tf.float64)), flat.dtype)

    step = mean * bias_correction(0.9) / (tf.sqrt(square * bias_correction(0.999)) + epsilon)
    params = tf.nest.map_structure(tf.subtract, params, unravel(learning_rate * step))
    return params, {"count": count, "mean": mean, "square": square}

"""Gradients of functions of trees, and the steps that follow them."""

from collections.abc import Callable

import tensorflow as tf

from rlzoo.errors import UsageError
from rlzoo.maths import trees
from rlzoo.maths.trees import Tree


def gradient(loss: Callable[[Tree], tuple[tf.Tensor, Tree]], params: Tree) -> tuple[Tree, Tree]:
    """The gradient of `value, outputs = loss(params)` with respect to `params`, and the outputs.

    It is zero for weights under a key `frozen`. Any other that the loss does not reach is an error.
    """
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(params)
        value, outputs = loss(params)
    if value.shape.rank != 0:
        raise UsageError(f"A loss must be a scalar, but this one has shape {value.shape}.")
    weights = trees.with_paths(params)
    gradients = tape.gradient(value, weights)
    gradients |= {path: tf.zeros_like(x) for path, x in weights.items() if is_frozen(path)}
    unused = [path for path in weights if gradients[path] is None]
    if unused:
        raise UsageError(
            f"The loss does not depend on these weights: {', '.join(unused)}. If that is meant, "
            "keep them under a key 'frozen'."
        )
    leaves = [tf.convert_to_tensor(gradients[path]) for path in weights]
    return tf.nest.pack_sequence_as(params, leaves), outputs


def is_frozen(path: str) -> bool:
    return "frozen" in path.split("/")


def trainable(params: Tree) -> Tree:
    """Ones in the shape of each weight, and zeros in that of a frozen one."""
    weights = trees.with_paths(params).items()
    leaves = [tf.zeros_like(x) if is_frozen(path) else tf.ones_like(x) for path, x in weights]
    return tf.nest.pack_sequence_as(params, leaves)


def init_adam(params: Tree) -> Tree:
    zeros = tf.nest.map_structure(tf.zeros_like, params)
    return {"count": tf.constant(0, tf.int64), "mean": zeros, "square": zeros}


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
    each = tf.nest.map_structure
    if max_norm is not None:
        norm = tf.sqrt(tf.reduce_sum(tf.square(trees.ravel(gradients)[0])))
        scale = max_norm / tf.maximum(norm, max_norm)
        gradients = each(lambda gradient: scale * gradient, gradients)
    count = moments["count"] + 1
    mean = each(lambda old, new: 0.9 * old + 0.1 * new, moments["mean"], gradients)
    square = each(
        lambda old, new: 0.999 * old + 0.001 * tf.square(new), moments["square"], gradients
    )
    dtype = tf.nest.flatten(params)[0].dtype
    unbias_mean, unbias_square = (
        tf.cast(1.0 / (1.0 - decay ** tf.cast(count, tf.float64)), dtype) for decay in (0.9, 0.999)
    )
    rate = learning_rate * unbias_mean

    def step(weight: tf.Tensor, mean: tf.Tensor, square: tf.Tensor) -> tf.Tensor:
        return weight - rate * mean / (tf.sqrt(square * unbias_square) + epsilon)

    return each(step, params, mean, square), {"count": count, "mean": mean, "square": square}


def clip_each(gradients: Tree, max_norm: float | None) -> Tree:
    """For a stack of networks, scales the gradient of each to at most that norm."""
    if max_norm is None:
        return gradients
    rows = [tf.reshape(leaf, [leaf.shape[0], -1]) for leaf in tf.nest.flatten(gradients)]
    norms = tf.sqrt(tf.add_n([tf.reduce_sum(tf.square(row), axis=1) for row in rows]))
    scale = max_norm / tf.maximum(norms, max_norm)
    return tf.nest.map_structure(lambda leaf: trees.spread(scale, leaf) * leaf, gradients)


def polyak(target: Tree, online: Tree, tau: float) -> Tree:
    """Target weights, moved the share `tau` of the way to the online ones."""
    return tf.nest.map_structure(lambda old, new: old + tau * (new - old), target, online)

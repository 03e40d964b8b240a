"""Gradients of functions of trees, and the steps that follow them."""

from collections.abc import Callable

import tensorflow as tf

from rlzoo.core.errors import UsageError
from rlzoo.maths import engines, modes, trees
from rlzoo.maths.annealing import adjustable, adjustables
from rlzoo.maths.trees import Tree


def gradient(loss: Callable[[Tree], tuple[tf.Tensor, Tree]], params: Tree) -> tuple[Tree, Tree]:
    """The gradient of `value, outputs = loss(params)` with respect to `params`, and the outputs.

    It is zero for weights under a key `frozen`. Any other that the loss does not reach is an error.
    """
    if modes.exist(params):
        raise UsageError(
            "A network with dropout or batch norm has a training mode, and this algorithm trains "
            "it in none. Use a network without, or step by an optimiser's `minimize`."
        )
    return inference_gradient(loss, params)


def training_gradient(
    loss: Callable[[Tree], tuple[tf.Tensor, Tree]], params: Tree, key: tf.Tensor
) -> tuple[Tree, Tree, Tree]:
    """That gradient in training mode, the weights with their new statistics, and the outputs."""
    if not modes.exist(params):
        slope, outputs = inference_gradient(loss, params)
        return slope, params, outputs

    def in_training(params: Tree) -> tuple[tf.Tensor, Tree]:
        value, outputs = loss(params := modes.training(params, key))
        return value, (modes.inference(params), outputs)

    slope, (params, outputs) = inference_gradient(in_training, params)
    return slope, params, outputs


def inference_gradient(
    loss: Callable[[Tree], tuple[tf.Tensor, Tree]], params: Tree
) -> tuple[Tree, Tree]:
    """That gradient, with no change of mode."""
    weights = trees.with_paths(params)
    learnt = {path: x for path, x in weights.items() if not is_frozen(path)}
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(learnt)
        value, outputs = loss(params)
    if value.shape.rank != 0:
        raise UsageError(f"A loss must be a scalar, but this one has shape {value.shape}.")
    gradients = tape.gradient(value, learnt) if learnt else {}
    if unused := [path for path in learnt if gradients[path] is None]:
        raise UsageError(
            f"The loss does not depend on these weights: {', '.join(unused)}. If that is meant, "
            "keep them under a key 'frozen'."
        )
    leaves = [
        tf.convert_to_tensor(gradients[path]) if path in learnt else tf.zeros_like(x)
        for path, x in weights.items()
    ]
    return tf.nest.pack_sequence_as(params, leaves), outputs


def is_frozen(path: str) -> bool:
    """Whether no gradient moves the weight at a path."""
    return not {"frozen", modes.STATISTICS}.isdisjoint(path.split("/"))


def trainable(params: Tree) -> Tree:
    """Ones in the shape of each weight, and zeros in that of a frozen one."""
    weights = trees.with_paths(params).items()
    leaves = [tf.zeros_like(x) if is_frozen(path) else tf.ones_like(x) for path, x in weights]
    return tf.nest.pack_sequence_as(params, leaves)


def init_adam(params: Tree) -> Tree:
    """The state of `adam` before any step."""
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
    betas: tuple[float, float] = (0.9, 0.999),
) -> tuple[Tree, Tree]:
    """One step of Adam as Kingma and Ba (2015) give it. Returns new params and moments.

    With `max_norm`, the gradients are first scaled to at most that norm, taken over all of them.
    """
    each, dtype = tf.nest.map_structure, tf.nest.flatten(params)[0].dtype
    gradients = gradients if max_norm is None else clip(gradients, max_norm)
    count = moments["count"] + 1
    *decays, least = adjustables(*betas, epsilon)
    unbias_mean, unbias_square = (
        tf.cast(1.0 / (1.0 - decay ** tf.cast(count, tf.float64)), dtype) for decay in decays
    )
    first, second, new_first, new_second, least = (
        tf.cast(x, dtype) for x in (*decays, *(1 - decay for decay in decays), least)
    )
    mean = each(lambda old, new: first * old + new_first * new, moments["mean"], gradients)
    square = each(
        lambda old, new: second * old + new_second * tf.square(new), moments["square"], gradients
    )
    rate = learning_rate * unbias_mean

    def step(weight: tf.Tensor, mean: tf.Tensor, square: tf.Tensor) -> tf.Tensor:
        return weight - rate * mean / (tf.sqrt(square * unbias_square) + least)

    return each(step, params, mean, square), {"count": count, "mean": mean, "square": square}


def clip(gradients: Tree, max_norm: float) -> Tree:
    """Scales the gradients to at most that norm, taken over all of them."""
    norm = tf.sqrt(tf.reduce_sum(tf.square(trees.ravel(gradients)[0])))
    scale = _shrinkage(norm, max_norm)
    return tf.nest.map_structure(lambda gradient: scale * gradient, gradients)


def clip_each(gradients: Tree, max_norm: float) -> Tree:
    """For a stack of networks, scales the gradient of each to at most that norm."""
    rows = [tf.reshape(leaf, [leaf.shape[0], -1]) for leaf in tf.nest.flatten(gradients)]
    norms = tf.sqrt(tf.add_n([tf.reduce_sum(tf.square(row), axis=1) for row in rows]))
    scale = _shrinkage(norms, max_norm)
    return tf.nest.map_structure(lambda leaf: trees.spread(scale, leaf) * leaf, gradients)


def _shrinkage(norm: tf.Tensor, max_norm: float) -> tf.Tensor:
    limit = adjustable(max_norm, norm.dtype)
    return limit / tf.maximum(norm, limit)


def polyak(target: Tree, online: Tree, tau: float) -> Tree:
    """Target weights, moved the share `tau` towards the online ones. Statistics are copied."""
    tf.nest.assert_same_structure(target, online)
    paths, leaves = trees.with_paths(target), tf.nest.flatten(online)
    moving = [at for at, path in enumerate(paths) if modes.STATISTICS not in path.split("/")]
    before, share = list(paths.values()), adjustable(tau)
    moved = engines.fused(
        lambda old, new: {at: old[at] + share * (new[at] - old[at]) for at in moving},
        before,
        leaves,
    )
    return tf.nest.pack_sequence_as(target, [moved.get(at, x) for at, x in enumerate(leaves)])

"""Normalisation and dropout. Weights with a leading axis go with inputs [stack, batch, width]."""

from collections.abc import Callable

import tensorflow as tf

from rlzoo.core.errors import UsageError
from rlzoo.maths import modes, random
from rlzoo.maths.annealing import adjustable
from rlzoo.maths.layout import custom_gradient, with_materialized_gradient
from rlzoo.maths.trees import Tree

_EPSILON = 1e-5


def init_norm(width: int) -> Tree:
    return {"gain": tf.ones([width]), "shift": tf.zeros([width])}


def init_batch_statistics(width: int) -> Tree:
    return {"count": tf.zeros([1]), "mean": tf.zeros([width]), "variance": tf.ones([width])}


def layer_norm(weights: Tree, x: tf.Tensor) -> tf.Tensor:
    """Standardises each sample over its features (Ba, Kiros and Hinton 2016)."""
    return _normalized(weights, x, *_moments(x, [-1]))


def batch_norm(
    weights: Tree,
    statistics: Tree,
    x: tf.Tensor,
    momentum: float,
    epsilon: float = _EPSILON,
    renorm_after: int | None = None,
) -> tf.Tensor:
    """Standardises each feature: by the batch in training mode, and else by running statistics.

    After `renorm_after` batches it is batch renormalisation (Ioffe 2017).
    """
    weights, mean, variance = _in_mode(
        weights, statistics, x, momentum, epsilon, renorm_after, _moments
    )
    return _normalized(weights, x, mean, variance, epsilon)


def batch_norm_folded(
    weights: Tree,
    statistics: Tree,
    x: tf.Tensor,
    dense: Tree,
    momentum: float,
    epsilon: float = _EPSILON,
    renorm_after: int | None = None,
) -> Tree:
    """A dense layer that gives on `x` what `dense` would on `batch_norm(x)`, which is never made.

    It loses digits where a feature's mean is hundreds of its deviations, so it is for hidden units.
    """
    weights, mean, variance = _in_mode(
        weights, statistics, x, momentum, epsilon, renorm_after, _moments_about_zero
    )
    shape = statistics["mean"].shape
    scale = tf.math.rsqrt(tf.reshape(variance, shape) + epsilon) * weights["gain"]
    shift = weights["shift"] - tf.reshape(mean, shape) * scale
    moved = tf.matmul(shift[..., None, :], dense["kernel"])
    return {"kernel": scale[..., None] * dense["kernel"], "bias": dense["bias"] + moved[..., 0, :]}


def dropout(statistics: Tree, x: tf.Tensor, rate: float) -> tf.Tensor:
    """In training mode, zeroes each element with that chance, and keeps the expected value."""
    if not modes.is_training(statistics):
        return x
    is_kept = random.uniform(modes.fresh_key(statistics), x.shape) >= adjustable(rate)
    return x * tf.cast(is_kept, x.dtype) / adjustable(1.0 - rate, x.dtype)


def _in_mode(
    weights: Tree,
    statistics: Tree,
    x: tf.Tensor,
    momentum: float,
    epsilon: float,
    renorm_after: int | None,
    moments: Callable[[tf.Tensor, list[int]], tuple[tf.Tensor, tf.Tensor]],
) -> tuple[Tree, tf.Tensor, tf.Tensor]:
    """The weights, mean and variance that batch norm goes by. Training moves the statistics."""
    if not modes.is_training(statistics):
        return weights, _row(statistics["mean"]), _row(statistics["variance"])
    shape = statistics["mean"].shape
    is_own = shape.rank > 1 and shape[0] > 1
    if x.shape[int(is_own) : -1].num_elements() == 1:
        raise UsageError("Batch norm cannot train on a batch of one sample. Raise the batch size.")
    measured = moments(x, list(range(is_own, x.shape.rank - 1)))
    if renorm_after is not None:
        own = (tf.reshape(tf.stop_gradient(value), shape) for value in measured)
        weights = _renormalizing(weights, statistics, renorm_after, epsilon, *own)
    statistics["count"] += 1.0
    # The first batches are averaged equally, so that the starting values leave no trace.
    share = tf.maximum(1.0 / statistics["count"], adjustable(1.0 - momentum, x.dtype))
    for name, value in zip(("mean", "variance"), measured, strict=True):
        statistics[name] += share * (tf.reshape(tf.stop_gradient(value), shape) - statistics[name])
    return weights, *measured


def _moments_about_zero(x: tf.Tensor, axes: list[int]) -> tuple[tf.Tensor, tf.Tensor]:
    """`_moments`, whose gradient takes one pass over `x`."""

    @custom_gradient
    def powers(x: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., list[tf.Tensor]]]:
        means = [tf.reduce_mean(power, axes, keepdims=True) for power in (x, x * x)]
        share = means[0].shape.num_elements() / x.shape.num_elements()
        return means, lambda first, second: [x * (2 * share * second) + share * first]

    mean, square = powers(x)
    return mean, tf.maximum(square - mean * mean, 0.0)


def _moments(x: tf.Tensor, axes: list[int]) -> tuple[tf.Tensor, tf.Tensor]:
    # `tf.nn.moments` stops a gradient, which a second derivative would miss.
    mean = tf.reduce_mean(x, axes, keepdims=True)
    return mean, tf.reduce_mean(tf.square(x - mean), axes, keepdims=True)


def _renormalizing(
    weights: Tree, statistics: Tree, after: int, epsilon: float, *measured: tf.Tensor
) -> Tree:
    """A gain and a shift that make the batch's statistics give what the running ones would."""
    (mean, variance), scale = measured, tf.math.rsqrt(statistics["variance"] + epsilon)
    is_on = statistics["count"] >= after
    r = tf.where(is_on, tf.clip_by_value(tf.sqrt(variance + epsilon) * scale, 1 / 3, 3.0), 1.0)
    d = tf.where(is_on, tf.clip_by_value((mean - statistics["mean"]) * scale, -5.0, 5.0), 0.0)
    r, d = tf.stop_gradient(r), tf.stop_gradient(d)
    return {"gain": weights["gain"] * r, "shift": weights["shift"] + weights["gain"] * d}


def _normalized(
    weights: Tree, x: tf.Tensor, mean: tf.Tensor, variance: tf.Tensor, epsilon: float = _EPSILON
) -> tf.Tensor:
    scale = tf.math.rsqrt(variance + epsilon) * _row(weights["gain"])
    return with_materialized_gradient((x - mean) * scale + _row(weights["shift"]))


def _row(vector: tf.Tensor) -> tf.Tensor:
    return vector[:, None] if vector.shape.rank > 1 else vector

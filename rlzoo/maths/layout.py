"""Hints to XLA about what to keep in memory. None of them changes what is computed."""

import contextlib
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from rlzoo.maths import engines, internals

# With fewer rows or more, a transposed copy costs more than it saves.
_ROWS = range(32, 4_097)


def materialized(x: tf.Tensor) -> tf.Tensor:
    """`x`, which XLA computes in full and does not fuse into what reads it."""
    if not engines.is_xla():
        return x
    return tf.ensure_shape(internals.optimization_barrier(x), x.shape)


# TensorFlow gives the barrier no gradient. The user's program may have done so.
with contextlib.suppress(KeyError):
    tf.RegisterGradient("XlaOptimizationBarrier")(lambda _, *upstream: upstream)


def custom_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    """`tf.custom_gradient` for the tapes around the call.

    TensorFlow's own keeps each graph that it is used in for good, and with it the run's buffers.
    """

    def call(*inputs: tf.Tensor) -> Any:
        return internals.call_with_gradient(function, list(map(tf.convert_to_tensor, inputs)))

    return call


def with_materialized_gradient(x: tf.Tensor) -> tf.Tensor:
    """`x`. Fused into a sum over the batch, the gradient of a ReLU after it would be slow."""

    @custom_gradient
    def same(x: tf.Tensor) -> tuple[tf.Tensor, Callable[..., list[tf.Tensor]]]:
        return tf.identity(x), lambda upstream: [materialized(tf.convert_to_tensor(upstream))]

    return same(x) if engines.is_xla() else x


def tall_product(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """x @ kernel, with a quicker gradient.

    The kernel's gradient sums over the rows of x, and XLA's fast routine needs them as columns.
    """
    if engines.is_plain() or x.shape[:-2] != kernel.shape[:-2] or x.shape[-2] not in _ROWS:
        return tf.matmul(x, kernel)
    return _product(x, kernel)


@custom_gradient
def _product(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., tf.Tensor]]:
    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        upstream = tf.convert_to_tensor(upstream)
        # Of the two factors, the narrower is the one to copy.
        if upstream.shape[-1] < x.shape[-1]:
            by_kernel = _transposed(tf.matmul(_transposed(upstream), x))
        else:
            by_kernel = tf.matmul(_transposed(x), upstream)
        return tf.matmul(upstream, kernel, transpose_b=True), by_kernel

    return tf.matmul(x, kernel), gradient


def _transposed(x: tf.Tensor) -> tf.Tensor:
    return materialized(tf.linalg.matrix_transpose(materialized(x)))

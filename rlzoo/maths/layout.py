"""Hints to XLA about what to keep in memory. None of them changes what is computed."""

from collections.abc import Callable

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

# With fewer rows, a transposed copy costs more than it saves.
_LEAST_ROWS = 256


def materialized(x: tf.Tensor) -> tf.Tensor:
    """`x`, which XLA computes in full and does not fuse into what reads it. It has no gradient."""
    if tf.executing_eagerly():
        return x
    return tf.ensure_shape(xla.optimization_barrier(x)[0], x.shape)


def tall_product(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """x @ kernel, with a quicker gradient that cannot be differentiated again.

    The kernel's gradient sums over the rows of x, and XLA's fast routine needs them as columns.
    """
    if x.shape[:-2] != kernel.shape[:-2] or (x.shape[-2] or 0) < _LEAST_ROWS:
        return tf.matmul(x, kernel)
    return _product(x, kernel)


@tf.custom_gradient
def _product(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., tf.Tensor]]:
    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        columns = materialized(tf.linalg.matrix_transpose(materialized(x)))
        return tf.matmul(upstream, kernel, transpose_b=True), tf.matmul(columns, upstream)

    return tf.matmul(x, kernel), gradient

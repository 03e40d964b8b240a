"""Hyperparameters as tensors: constant, or changing as a run goes on."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import tensorflow as tf

from rlzoo.maths import internals


def _check_points(points: Mapping[float, float]) -> None:
    if not points or not all(0 <= progress <= 1 for progress in points):
        raise ValueError("needs points from 0 to 1, which are shares of the run")


Points = Annotated[Mapping[float, float], _check_points]
# A constant, points {progress: value} joined by straight lines, or a function of progress.
Annealed = float | Points | Callable[[Any], Any]


def adjustable(value: float | tf.Tensor, dtype: tf.DType = tf.float32) -> tf.Tensor:
    """A number as an input of the compiled code, so that runs with other values share that."""
    if tf.executing_eagerly() or tf.is_tensor(value):
        return tf.convert_to_tensor(value, dtype)
    return _captured([value], dtype)[0]


def adjustables(*values: float) -> list[tf.Tensor]:
    """Several as float64, and as one input, since a call pays for each."""
    return tf.unstack(_captured(values, tf.float64)[: len(values)])


def _captured(values: Sequence[float], dtype: tf.DType) -> tf.Tensor:
    with tf.init_scope():
        return tf.constant(np.resize(values, internals.LARGEST_INLINED + 1), dtype)


def anneal(value: Annealed, progress: tf.Tensor | float) -> tf.Tensor:
    """The value at `progress`, which goes from 0 at the start of a run to 1 at its end."""
    progress = tf.cast(progress, tf.float32)
    if callable(value):
        return tf.cast(value(progress), tf.float32)
    points = sorted(value.items()) if isinstance(value, Mapping) else [(0.0, value)]
    points = [(share, adjustable(number)) for share, number in points]
    result = points[0][1]
    for (start, first), (end, last) in itertools.pairwise(points):
        share = tf.minimum((progress - start) / (end - start), 1.0)
        result = tf.where(progress > start, (1.0 - share) * first + share * last, result)
    return result

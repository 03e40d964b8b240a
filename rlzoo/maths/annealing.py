"""Hyper-parameters that change as a run goes on."""

import itertools
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import tensorflow as tf


def _check_points(points: Mapping[float, float]) -> None:
    if not points or not all(0 <= progress <= 1 for progress in points):
        raise ValueError("needs points from 0 to 1, which are shares of the run")


Points = Annotated[Mapping[float, float], _check_points]
# A constant, points {progress: value} joined by straight lines, or a function of progress.
Annealed = float | Points | Callable[[Any], Any]


def anneal(value: Annealed, progress: tf.Tensor | float) -> tf.Tensor:
    """The value at `progress`, which goes from 0 at the start of a run to 1 at its end."""
    progress = tf.cast(progress, tf.float32)
    if callable(value):
        return tf.cast(value(progress), tf.float32)
    points = sorted(value.items()) if isinstance(value, Mapping) else [(0.0, value)]
    result = tf.constant(points[0][1], tf.float32)
    for (start, first), (end, last) in itertools.pairwise(points):
        share = tf.minimum((progress - start) / (end - start), 1.0)
        result = tf.where(progress > start, (1.0 - share) * first + share * last, result)
    return result

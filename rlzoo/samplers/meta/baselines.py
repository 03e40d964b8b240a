"""Baselines that are fitted afresh, by least squares, to each task's paths (Duan et al. 2016)."""

import abc
import dataclasses

import tensorflow as tf

from rlzoo.core.component import Component, setting
from rlzoo.feed import Feed
from rlzoo.maths.annealing import adjustable


@dataclasses.dataclass(frozen=True)
class Baseline(Component, abc.ABC):
    """A linear function of some columns."""

    ridge: float = setting(1e-5, "Ridge regularisation of the least-squares fit.", above=0)

    @abc.abstractmethod
    def columns(self, paths: Feed) -> tf.Tensor:
        """Float64, as [task, episode, time, columns]."""

    def fit(self, paths: Feed, targets: tf.Tensor) -> tf.Tensor:
        """The prediction of each task's `targets` from a fit to them. It is 0 on the padding."""
        valid, columns = paths["valid"], self.columns(paths)
        tasks, width = valid.shape[0], columns.shape[-1]
        x = tf.reshape(tf.where(valid[..., None], columns, 0.0), [tasks, -1, width])
        y = tf.reshape(tf.where(valid, tf.cast(targets, tf.float64), 0.0), [tasks, -1, 1])
        gram = tf.matmul(x, x, transpose_a=True)
        # The second term outweighs rounding, so that columns that repeat cannot fail the solver.
        diagonal = adjustable(self.ridge, gram.dtype) + (1.0 + 1e-12) * tf.linalg.diag_part(gram)
        factor = tf.linalg.cholesky(tf.linalg.set_diag(gram, diagonal))
        weights = tf.linalg.cholesky_solve(factor, tf.matmul(x, y, transpose_a=True))
        return tf.cast(tf.reshape(tf.matmul(x, weights), valid.shape), targets.dtype)


@dataclasses.dataclass(frozen=True)
class TimeBaseline(Baseline):
    """A cubic in the step's time."""

    def columns(self, paths: Feed) -> tf.Tensor:
        return _time_columns(paths)


@dataclasses.dataclass(frozen=True)
class LinearFeatureBaseline(Baseline):
    """A cubic in the step's time, plus a quadratic in each feature, clipped to +-10."""

    def columns(self, paths: Feed) -> tf.Tensor:
        features = tf.clip_by_value(tf.cast(paths["features"], tf.float64), -10.0, 10.0)
        return tf.concat([features, tf.square(features), _time_columns(paths)], axis=-1)


def _time_columns(paths: Feed) -> tf.Tensor:
    shape = paths["valid"].shape
    time = tf.range(shape[-1], dtype=tf.float64)[:, None] / 100.0
    powers = tf.concat([time, time**2, time**3, tf.ones_like(time)], axis=-1)
    return tf.broadcast_to(powers, [*shape, 4])

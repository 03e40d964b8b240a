"""A unit of reward in which returns have a deviation of 1, and keep within a range."""

import tensorflow as tf

from rlzoo.maths import statistics
from rlzoo.maths.trees import Tree

# Batches over which the deviation is averaged.
_MEMORY = 200.0


def init() -> Tree:
    return {name: tf.zeros([]) for name in ("count", "variance", "largest")}


def updated(scale: Tree, returns: tf.Tensor, rewards: tf.Tensor) -> Tree:
    """After a batch of discounted sums of past rewards, and of the rewards that are learnt from."""
    count = scale["count"] + 1.0
    change = (tf.math.reduce_variance(returns) - scale["variance"]) / tf.minimum(count, _MEMORY)
    scale = {**scale, "count": count, "variance": scale["variance"] + change}
    return widened(scale, tf.concat([returns, rewards], axis=0))


def widened(scale: Tree, returns: tf.Tensor) -> Tree:
    """So that these fit the range too."""
    return {**scale, "largest": tf.maximum(scale["largest"], tf.reduce_max(tf.abs(returns)))}


def unit(scale: Tree, limit: float) -> tf.Tensor:
    """What rewards are divided by, for returns within plus or minus `limit`."""
    least = tf.maximum(scale["largest"] / limit, statistics.NO_VARIANCE**0.5)
    return tf.maximum(tf.sqrt(scale["variance"]), least)

"""Supervised learning on arrays of which only the first `count` rows are filled.

Nothing here touches all rows at once, so the cost follows the data and not the capacity.
"""

import dataclasses
from collections.abc import Callable

import tensorflow as tf

from rlzoo.maths import loops, random, trees
from rlzoo.maths.trees import Tree

_CHUNK = 512
_SHUFFLE_ROUNDS = 4
_SPLIT_KEY = random.make_key("holdout")


@dataclasses.dataclass(frozen=True)
class Rows:
    """`count` rows of some arrays. `place` tells where the one with an index lies."""

    arrays: Tree
    count: tf.Tensor
    place: Callable[[tf.Tensor], tf.Tensor] = tf.identity

    def take(self, index: tf.Tensor) -> Tree:
        return trees.take(self.arrays, self.place(index))

    def batches(self, size: int) -> tf.Tensor:
        """How many make an epoch."""
        return (self.count + size - 1) // size

    def minibatch(self, key: tf.Tensor, step: tf.Tensor, size: int) -> tf.Tensor:
        """The indices of a step. An epoch visits all in a fresh order, and a few twice to fill up.

        The order is a Feistel network, as in `random.minibatches`, worked out for one batch.
        """
        batches = self.batches(size)
        keys = random.split(random.fold_in(key, step // batches), 2 * _SHUFFLE_ROUNDS)
        row, column = step % batches, tf.range(size)
        for down, across in zip(keys[::2], keys[1::2], strict=True):
            row = (row + random.hashed(down, column, batches)) % batches
            column = (column + random.hashed(across, row, size)) % size
        return (row * size + column) % self.count

    def mean(self, function: Callable[[Tree, tf.Tensor], Tree]) -> Tree:
        """For `function(rows, weights)`, which gives weighted sums, the mean over all rows."""

        def chunk(carry: Tree, number: tf.Tensor) -> tuple[Tree, Tree]:
            index = number * _CHUNK + tf.range(_CHUNK)
            rows = self.take(tf.minimum(index, self.count - 1))
            return carry, function(rows, tf.cast(index < self.count, tf.float32))

        chunks = self.batches(_CHUNK)
        scale = tf.cast(chunks, tf.float32) / tf.cast(self.count, tf.float32)
        return tf.nest.map_structure(lambda x: x * scale, loops.repeat(chunk, (), chunks)[1])

    def moments(self, function: Callable[[Tree], tf.Tensor]) -> Tree:
        """The `mean` and `deviation` of its columns. A constant one has deviation 1."""
        mean = self.mean(lambda rows, weights: tf.tensordot(weights, function(rows), 1))
        deviation = tf.sqrt(
            self.mean(lambda rows, weights: tf.tensordot(weights, (function(rows) - mean) ** 2, 1))
        )
        is_constant = deviation <= 1e-5 * tf.abs(mean)
        return {"mean": mean, "deviation": tf.where(is_constant, 1.0, deviation)}


def split(data: Tree, share: float) -> tuple[Rows, Rows]:
    """Of a `Dataset`'s feed, the rows to train on and those held out. A row's place fixes its side.

    One is held out of every run of 1 / `share` rows: a different one in each, so that the split
    does not fall into step with the episodes.
    """
    arrays, count = {k: x for k, x in data.items() if k not in ("count", "progress")}, data["count"]
    period = round(1.0 / share)
    runs, last = tf.maximum(count // period, 1), tf.maximum(count - 1, 0)

    def held_out(run: tf.Tensor) -> tf.Tensor:
        return tf.minimum(run * period + random.hashed(_SPLIT_KEY, run, period), last)

    def trained_on(index: tf.Tensor) -> tf.Tensor:
        run = index // (period - 1)
        place = run * period + index % (period - 1)
        return tf.minimum(place + tf.cast(place >= held_out(run), tf.int32), last)

    return Rows(arrays, runs * (period - 1), trained_on), Rows(arrays, runs, held_out)

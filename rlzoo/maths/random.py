"""Stateless random numbers.

A key is an int32 tensor of shape [2], so `tf.random.stateless_*` takes it as a seed too. The
functions here are SplitMix64 (Steele, Lea and Flood 2014), which is element-wise: XLA fuses it
into its consumer, where TensorFlow's own generators cost tens of microseconds a draw.
"""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import tensorflow as tf

from rlzoo.maths.layout import materialized
from rlzoo.maths.trees import Tree

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_CHILD_STREAM = np.uint64(0xD1B54A32D192ED03)
_SHUFFLE_ROUNDS = 4


def make_key(*labels: int | str) -> np.ndarray:
    """The key that belongs to some labels, such as a seed, a purpose and an iteration."""
    digest = hashlib.blake2b("/".join(map(str, labels)).encode(), digest_size=8).digest()
    return np.frombuffer(digest, "<i4")


def fold_in(key: tf.Tensor, index: tf.Tensor | int) -> tf.Tensor:
    """The key of the `index`-th child of `key`."""
    index = tf.cast(index, tf.uint64)
    if tf.executing_eagerly():
        return _child(key, index)
    key = tf.convert_to_tensor(key)
    return _traced_child(*(tf.TensorSpec(x.shape, x.dtype) for x in (key, index)))(key, index)


@functools.cache
def _traced_child(*specs: tf.TensorSpec) -> tf.types.experimental.ConcreteFunction:
    """One call is quicker to trace than the twenty operations that it stands for."""
    with tf.init_scope():
        return tf.function(_child, autograph=False).get_concrete_function(*specs)


def _child(key: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    parent = tf.bitwise.bitwise_xor(tf.bitcast(key, tf.uint64), _CHILD_STREAM)
    return tf.bitcast(_hash(parent, index), tf.int32)


def split(key: tf.Tensor, count: int = 2) -> list[tf.Tensor]:
    """`count` independent keys: the first children of `key`."""
    return [fold_in(key, index) for index in range(count)]


def of_step(key: tf.Tensor, index: tf.Tensor | int) -> tf.Tensor:
    """The key of a gradient step's training mode. It is none of those that `split` gives."""
    return fold_in(fold_in(key, 2**31 - 1), index)


def uniform(key: tf.Tensor, shape: Sequence[int]) -> tf.Tensor:
    """Float32 numbers strictly between 0 and 1."""
    return (tf.cast(_bits(key, shape, 23), tf.float32) + 0.5) * 2.0**-23


def normal(key: tf.Tensor, shape: Sequence[int]) -> tf.Tensor:
    """Standard normal float32 numbers."""
    return math.sqrt(2.0) * tf.math.erfinv(2.0 * uniform(key, shape) - 1.0)


def gumbel(key: tf.Tensor, shape: Sequence[int]) -> tf.Tensor:
    flat = -tf.math.log(-tf.math.log(uniform(key, [math.prod(shape)])))
    # Fused into a loop over a few actions, the logarithms would be taken one at a time.
    return tf.reshape(materialized(flat), shape)


def integers(
    key: tf.Tensor, shape: Sequence[int], limit: tf.Tensor | int, dtype: tf.DType = tf.int32
) -> tf.Tensor:
    """Whole numbers from 0 up to, but not including, `limit`."""
    return tf.cast(_bits(key, shape, 63) % tf.cast(limit, tf.int64), dtype)


def hashed(key: tf.Tensor, index: tf.Tensor, limit: tf.Tensor | int) -> tf.Tensor:
    """For each index, the random whole number below `limit` that the key gives it."""
    return fold_in(key, index)[..., 0] % limit


def minibatches(
    key: tf.Tensor, size: int, batch_size: int, epochs: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Indices that visit each of `size` samples once an epoch, in a fresh order each time.

    Returns the indices and whether each is real, both as [steps, batch]. Where `batch_size` does
    not divide `size`, the minibatches are padded with repeats of the first samples, and share
    the padding at random.
    """
    columns = min(batch_size, size)
    rows = math.ceil(size / columns)
    order = tf.reshape(_shuffled_grids(key, epochs, rows, columns), [-1, columns])
    return order % size, order < size


def _shuffled_grids(key: tf.Tensor, count: int, rows: int, columns: int) -> tf.Tensor:
    """`count` orderings of range(rows * columns), each as [rows, columns].

    A sort takes XLA a fifth of a small update's time. This is a Feistel network instead: it
    rotates every column by a random amount, then every row, several times over.
    """
    column, row = tf.meshgrid(tf.range(columns), tf.range(rows))
    column, row = (tf.broadcast_to(x, [count, rows, columns]) for x in (column, row))
    down_key, across_key = split(key)
    down = integers(down_key, [_SHUFFLE_ROUNDS, count, columns], rows)
    across = integers(across_key, [_SHUFFLE_ROUNDS, count, rows], columns)
    for index in range(_SHUFFLE_ROUNDS):
        row = (row + tf.gather(down[index], column, batch_dims=1)) % rows
        column = (column + tf.gather(across[index], row, batch_dims=1)) % columns
    return row * columns + column


@dataclasses.dataclass(frozen=True)
class Noise:
    """The randomness that a policy needs for one action. Whoever runs the policy draws it.

    Attributes:
        kind: Its distribution: "normal", "gumbel" or "uniform".
        shape: Its shape for one action.
    """

    kind: Literal["normal", "gumbel", "uniform"]
    shape: tuple[int, ...] = ()

    def draw(self, key: tf.Tensor, *axes: int) -> tf.Tensor:
        """Noise for a batch of actions."""
        draw = {"normal": normal, "gumbel": gumbel, "uniform": uniform}[self.kind]
        return draw(key, [*axes, *self.shape])

    def draw_array(self, generator: np.random.Generator, *axes: int) -> np.ndarray:
        shape = (*axes, *self.shape)
        if self.kind == "uniform":
            return generator.random(shape, np.float32)
        return getattr(generator, self.kind)(size=shape).astype(np.float32)


def draw_tree(noise: Tree, key: tf.Tensor, *axes: int) -> Tree:
    """Independent draws for a tree of `Noise`."""
    drawn = [kind.draw(fold_in(key, i), *axes) for i, kind in enumerate(tf.nest.flatten(noise))]
    return tf.nest.pack_sequence_as(noise, drawn)


def _bits(key: tf.Tensor, shape: Sequence[int], width: int) -> tf.Tensor:
    counters = tf.cast(tf.reshape(tf.range(math.prod(shape)), shape), tf.uint64)
    hashed = _hash(tf.bitcast(key, tf.uint64), counters)
    return tf.cast(tf.bitwise.right_shift(hashed, np.uint64(64 - width)), tf.int64)


def _hash(state: tf.Tensor, counter: tf.Tensor) -> tf.Tensor:
    def shift_xor(x: tf.Tensor, places: int) -> tf.Tensor:
        return tf.bitwise.bitwise_xor(x, tf.bitwise.right_shift(x, np.uint64(places)))

    x = state + (counter + np.uint64(1)) * _GOLDEN_GAMMA
    x = shift_xor(x, 30) * np.uint64(0xBF58476D1CE4E5B9)
    x = shift_xor(x, 27) * np.uint64(0x94D049BB133111EB)
    return shift_xor(x, 31)

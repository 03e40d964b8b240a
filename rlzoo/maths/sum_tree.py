"""A tree of partial sums, for drawing indices in proportion to weights that keep changing.

It is a list of levels, leaves first, each [nodes, FAN_OUT]. Being wide, it adds 7% to the leaves'
memory and takes five steps to search a million. A parent is always summed afresh from its
children, so rounding errors do not build up.
"""

import math

import numpy as np
import tensorflow as tf

from rlzoo.maths import random

FAN_OUT = 16

SumTree = list[tf.Tensor]


def init(size: int) -> SumTree:
    levels: SumTree = []
    while not levels or size > 1:
        size = math.ceil(size / FAN_OUT)
        levels.append(tf.zeros(tf.constant([size, FAN_OUT], tf.int64)))
    return levels


def get(tree: SumTree, index: tf.Tensor) -> tf.Tensor:
    return tf.gather(tf.reshape(tree[0], [-1]), index)


def total(tree: SumTree) -> tf.Tensor:
    return tf.reduce_sum(tree[-1])


def put(tree: SumTree, index: tf.Tensor, weight: tf.Tensor) -> SumTree:
    """The tree with new weights at some leaves."""
    levels = []
    for level in tree:
        node = index // FAN_OUT
        levels.append(
            tf.tensor_scatter_nd_update(level, tf.stack([node, index % FAN_OUT], 1), weight)
        )
        index, weight = node, tf.reduce_sum(tf.gather(levels[-1], node), axis=1)
    return levels


def draw(tree: SumTree, key: tf.Tensor, size: int) -> tf.Tensor:
    """Leaves in proportion to their weights. One of weight 0 is never drawn."""
    running_sum = np.triu(np.ones((FAN_OUT, FAN_OUT), np.float32))
    # A fresh number at each level, as one float32 cannot tell a million leaves apart.
    uniforms = tf.unstack(random.uniform(key, [len(tree), size, 1]))
    index = tf.zeros([size], tf.int64)
    for level, uniform in zip(reversed(tree), uniforms, strict=True):
        weights = tf.gather(level, index)
        sums = tf.matmul(weights, running_sum)
        threshold = uniform * tf.reduce_max(tf.where(weights > 0, sums, 0.0), 1, keepdims=True)
        reached = (sums >= threshold) & (weights > 0)
        child = tf.reduce_min(tf.where(reached, np.arange(FAN_OUT), FAN_OUT - 1), axis=1)
        index = index * FAN_OUT + child
    return index

"""The training mode of networks, which travels with their weights.

A network with dropout or batch norm keeps a dict under the key `statistics` of its weights, for
what is measured and not learnt. While an optimiser differentiates those weights, that dict also
holds a `key`, and the network may put new values into it. Anywhere else, as in acting or in a
target network or under a key `frozen`, there is no key, and that is the inference mode.
A dict of statistics that itself has a key `frozen` stays in that mode.
"""

from collections.abc import Callable, Iterator

import tensorflow as tf

from rlzoo.maths import random, trees
from rlzoo.maths.trees import Tree

STATISTICS = "statistics"


def exist(weights: Tree) -> bool:
    """Whether any network among the weights has a training mode."""
    return next(_nodes(weights), None) is not None


def training(weights: Tree, key: tf.Tensor) -> Tree:
    """A copy of the weights in training mode. One key gives one draw of every dropout mask."""
    weights = trees.copy(weights)
    for index, statistics in enumerate(_nodes(weights)):
        statistics["key"] = random.fold_in(key, index)
    return weights


def inference(weights: Tree) -> Tree:
    """A copy in inference mode, with the statistics that training has measured."""
    weights = trees.copy(weights)
    for statistics in _nodes(weights):
        statistics.pop("key", None)
    return weights


def measured(forward: Callable[[Tree], object], weights: Tree, key: tf.Tensor) -> Tree:
    """The weights with their statistics moved by one pass in training mode."""
    if not exist(weights):
        return weights
    forward(weights := training(weights, key))
    return inference(weights)


def is_training(statistics: Tree) -> bool:
    """Whether the weights that hold these statistics are in training mode."""
    return "key" in statistics


def fresh_key(statistics: Tree) -> tf.Tensor:
    """In training mode, a key that no other call has had."""
    statistics["key"], key = random.split(statistics["key"])
    return key


def in_training(weights: Tree) -> list[Tree]:
    """The statistics of those networks that are in training mode."""
    return list(filter(is_training, _nodes(weights)))


def one_by_one(apply: Callable[..., tf.Tensor], weights: Tree, x: tf.Tensor) -> tf.Tensor:
    """`apply` for each of a stack of weights and its own inputs, which all lie along axis 0."""
    plain = inference(weights)
    members = [trees.take(plain, index) for index in range(x.shape[0])]
    if nodes := in_training(weights):
        members = [training(member, fresh_key(nodes[0])) for member in members]
    outputs = tf.stack([apply(member, x[index]) for index, member in enumerate(members)])
    for node, *own in zip(nodes, *map(in_training, members), strict=True):
        node.update(trees.stack(own), key=node["key"])
    return outputs


def _nodes(tree: Tree) -> Iterator[Tree]:
    if isinstance(tree, dict):
        for key in sorted(tree):
            if key == STATISTICS and isinstance(tree[key], dict):
                yield from [] if "frozen" in tree[key] else [tree[key]]
            elif key != "frozen":
                yield from _nodes(tree[key])
    elif isinstance(tree, list | tuple):
        for item in tree:
            yield from _nodes(item)

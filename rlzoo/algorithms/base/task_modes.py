"""The training mode of weights that have a leading axis of tasks.

All tasks act by one set of batch norm's running statistics, so training measures them all together.
A task's own would cancel the shift that adaptation made, and give a policy that never acts.
"""

import tensorflow as tf

from rlzoo.core.errors import UsageError
from rlzoo.maths import modes, random, trees
from rlzoo.maths.trees import Tree
from rlzoo.networks.keras_models import is_of_keras


def training(weights: Tree, key: tf.Tensor) -> Tree:
    """A copy in training mode, whose statistics have one row that the tasks share."""
    weights = modes.training(weights, key)
    for statistics in modes.in_training(weights):
        statistics.update(tf.nest.map_structure(lambda x: x[:1], _values(statistics)))
    return weights


def with_statistics(params: Tree, measured: Tree) -> Tree:
    """Parameters without a task axis, with what the result of `training` has since measured."""
    params = modes.training(params, random.make_key())
    for old, new in zip(*map(modes.in_training, (params, measured)), strict=True):
        old.update(trees.take(_values(new), 0))
    return modes.inference(params)


def looped(steps: Tree, valid: tf.Tensor) -> Tree:
    """Paths whose episodes repeat in place of their padding, which batch norm would measure."""
    lengths = tf.reduce_sum(tf.cast(valid, tf.int32), axis=-1, keepdims=True)
    times = tf.range(valid.shape[-1]) % tf.maximum(lengths, 1)
    return tf.nest.map_structure(lambda x: tf.gather(x, times, batch_dims=2), steps)


def refuse_unshared_statistics(params: Tree) -> None:
    """Keras models and users' encoders run on one task at a time, and so cannot measure all."""
    encoders, policy = (
        modes.in_training(modes.training(params[part], random.make_key()))
        for part in ("encoders", "policy")
    )
    nodes = [*encoders, *filter(is_of_keras, policy)]
    if tf.nest.flatten(list(map(_values, nodes))):
        raise UsageError(
            "A meta-learner runs a Keras model or an image encoder on each task apart, so batch "
            "norm in one would undo adaptation. Use layer norm there, or MLP.batch_norm."
        )


def _values(statistics: Tree) -> Tree:
    return {name: value for name, value in statistics.items() if name != "key"}

"""A user's Keras model as a network, or as an image encoder."""

import dataclasses
import functools
import math
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.core import generators
from rlzoo.core.component import setting
from rlzoo.core.errors import UsageError
from rlzoo.maths import modes, trees
from rlzoo.maths.random import fold_in
from rlzoo.maths.trees import Tree
from rlzoo.networks.encoders import ImageEncoder
from rlzoo.networks.mlp import MLP, Network

Make = Callable[[], Any] | None
Shape = tuple[int, ...]
_DENSE = MLP(())


@dataclasses.dataclass(frozen=True)
class KerasEncoder(ImageEncoder):
    """Runs a Keras 3 model on images, with weights that rlzoo keeps and trains."""

    model: Make = setting(None, "Makes a new Keras model or layer.")

    def width(self, shape: Shape) -> int:
        return _template(self.model, shape, "KerasEncoder")[1]

    def init(self, key: tf.Tensor, shape: Shape) -> Tree:
        return _init(self.model, key, shape, "KerasEncoder")[0]

    def apply(self, weights: Tree, images: tf.Tensor) -> tf.Tensor:
        return _apply(self.model, "KerasEncoder", weights, images)


@dataclasses.dataclass(frozen=True)
class KerasNetwork(Network):
    """Runs a Keras 3 model on vectors, and then a linear layer to the outputs that are needed."""

    model: Make = setting(None, "Makes a new Keras model or layer.")

    def init(self, key: tf.Tensor, inputs: int, outputs: int, output_gain: float = 1.0) -> Tree:
        body, width = _init(self.model, fold_in(key, 0), (inputs,), "KerasNetwork")
        return {"model": body, "output": _DENSE.init(fold_in(key, 1), width, outputs, output_gain)}

    def apply(self, weights: Tree, x: tf.Tensor) -> tf.Tensor:
        stack = weights["output"][0]["bias"].shape[:-1].as_list()
        body = functools.partial(_apply, self.model, "KerasNetwork")
        if stack and x.shape.rank == 2:
            x = trees.tile(x, stack[0])
        leading, rows = x.shape[:-1], tf.reshape(x, [*stack, -1, x.shape[-1]])
        x = (
            modes.one_by_one(body, weights["model"], rows)
            if stack
            else body(weights["model"], rows)
        )
        x = tf.reshape(x, [*(-1 if n is None else n for n in leading), x.shape[-1]])
        return _DENSE.apply(weights["output"], x)


def is_of_keras(statistics: Tree) -> bool:
    return "values" in statistics


def _init(make: Make, key: tf.Tensor, shape: Shape, owner: str) -> tuple[Tree, int]:
    """The weights, and the size of the output. Keras tells no statistic from a frozen weight."""
    model, width = _built(make, shape, tuple(tf.get_static_value(key).tolist()), owner)
    others = [tf.constant(v.numpy()) for v in model.non_trainable_variables if _is_float(v)]
    return {
        "trainable": [tf.constant(v.numpy()) for v in model.trainable_variables],
        modes.STATISTICS: {"values": others, **({} if _has_mode(model, shape) else {"frozen": ()})},
    }, width


def _has_mode(model: Any, shape: Shape) -> bool:
    """Whether training changes the model's outputs, or any of its variables that is not learnt."""
    x = tf.reshape(tf.sin(tf.range(4.0 * math.prod(shape))), [4, *shape])
    variables = model.trainable_variables, model.non_trainable_variables
    values = [[tf.constant(v.numpy()) for v in some] for some in variables]
    with generators.seeded_globals(0):
        results = [model.stateless_call(*values, x, training=flag) for flag in (False, True)]
    if not all(map(np.array_equal, results[0][1], values[1])):
        raise UsageError(
            "The Keras model trains a layer when it is called with training=False, as it does if "
            "it passes training=True to dropout or batch norm. Pass its own `training` on."
        )
    pairs = zip(*map(tf.nest.flatten, results), strict=True)
    return not all(np.array_equal(*pair) for pair in pairs)


def _apply(make: Make, owner: str, weights: Tree, x: tf.Tensor) -> tf.Tensor:
    model, width = _template(make, tuple(x.shape[1:]), owner)
    statistics, variables = weights[modes.STATISTICS], model.non_trainable_variables
    training, values = modes.is_training(statistics), iter(statistics["values"])

    def seed(variable: Any) -> tf.Tensor:
        """What is not a float is the state of a generator, as a dropout layer has one."""
        if training and tuple(variable.shape) == (2,):
            return tf.cast(
                tf.bitwise.bitwise_and(modes.fresh_key(statistics), 2**30 - 1), variable.dtype
            )
        return tf.zeros(variable.shape, variable.dtype)

    others = [next(values) if _is_float(v) else seed(v) for v in variables]
    outputs, others = model.stateless_call(weights["trainable"], others, x, training=training)
    if training:
        moved = (new for v, new in zip(variables, others, strict=True) if _is_float(v))
        statistics["values"] = list(map(tf.stop_gradient, moved))
    return tf.reshape(tf.cast(outputs, tf.float32), [-1, width])


@functools.lru_cache(maxsize=16)
def _template(make: Make, shape: Shape, owner: str) -> tuple[Any, int]:
    with tf.init_scope():
        return _built(make, shape, (0, 0), owner)


def _built(make: Make, shape: Shape, seed: tuple[int, ...], owner: str) -> tuple[Any, int]:
    """A model whose first weights follow from the seed, and the size of its output."""
    if make is None:
        raise UsageError(f"{owner} needs a model. Bind {owner}.model = @module.function.")
    if hasattr(make, "stateless_call") and not isinstance(make, type):
        raise UsageError(f"{owner}.model takes a function that makes a model, not the model.")
    # Keras seeds its initialisers from Python's global generator.
    with generators.seeded_globals(0):
        random.seed(str(seed))
        model = make()
        if not hasattr(model, "stateless_call"):
            raise UsageError(f"{owner}.model gave {model!r}, which is no Keras 3 layer.")
        try:
            outputs = model(tf.zeros([1, *shape]), training=False)
        except (ValueError, tf.errors.InvalidArgumentError) as error:
            raise UsageError(
                f"The Keras model cannot take inputs of the shape {shape}. Are they too small "
                f"for it? {error}"
            ) from error
    if not tf.is_tensor(outputs):
        raise UsageError(f"The Keras model must give one tensor, not a {type(outputs).__name__}.")
    if not math.prod(outputs.shape):
        raise UsageError(f"Inputs of the shape {shape} are too small for the Keras model.")
    return model, math.prod(outputs.shape)


def _is_float(variable: Any) -> bool:
    return bool(tf.as_dtype(variable.dtype).is_floating)

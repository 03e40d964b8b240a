"""Networks whose outputs choose among the actions of a space."""

import dataclasses
import math
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, Discrete, Space

from rlzoo.maths.distributions import (
    LOG_STD_RANGE,
    Categorical,
    Distribution,
    Gaussian,
    Independent,
    masked,
)
from rlzoo.maths.random import Noise
from rlzoo.maths.trees import Tree
from rlzoo.networks.mlp import Network
from rlzoo.spaces import choices, is_bounded, structure


@dataclasses.dataclass(frozen=True)
class StochasticPolicy:
    """A Gaussian with a free log standard deviation for a Box, and a softmax for other spaces.

    The parts of a Dict or Tuple are independent, and share the network.
    """

    network: Network
    space: Space[Any]
    initial_log_std: float = 0.0

    @property
    def noise(self) -> Tree:
        """What `sample` of the distribution needs for one action."""
        return tf.nest.map_structure(_noise, structure(self.space))

    def init(self, key: tf.Tensor, inputs: int) -> Tree:
        # A small last layer starts every action about equally likely in every state.
        outputs = sum(Relaxation(part).size for part in _parts(self.space))
        weights = {"network": self.network.init(key, inputs, outputs, output_gain=0.01)}
        if self._dimensions:
            weights["log_std"] = tf.fill([self._dimensions], self.initial_log_std)
        return weights

    def __call__(
        self, weights: Tree, features: tf.Tensor, allowed: tf.Tensor | None = None
    ) -> Distribution:
        """`allowed` is an action mask. Weights without a `log_std` keep the initial one."""
        outputs = _Columns(self.network.apply(weights["network"], features))
        log_std = weights.get("log_std", tf.fill([self._dimensions], self.initial_log_std))
        log_stds, masks = _Columns(tf.clip_by_value(log_std, *LOG_STD_RANGE)), _Columns(allowed)

        def distribution(part: Space[Any]) -> Distribution:
            size = Relaxation(part).size
            if isinstance(part, Box):
                return Gaussian(outputs.take(size), tf.expand_dims(log_stds.take(size), -2))
            return _categorical(part, outputs.take(size), masks.take(int(choices(part)[0].sum())))

        parts = tf.nest.map_structure(distribution, structure(self.space))
        return Independent(parts) if tf.nest.is_nested(parts) else parts

    @property
    def _dimensions(self) -> int:
        return sum(Relaxation(part).size for part in _parts(self.space) if isinstance(part, Box))


@dataclasses.dataclass(frozen=True)
class ActionFeatures:
    """Actions as a network's input: one-hots, and Boxes clipped as the environment gets them."""

    space: Space[Any]

    @property
    def size(self) -> int:
        return sum(Relaxation(part).size for part in _parts(self.space))

    def __call__(self, action: Tree) -> tf.Tensor:
        parts = zip(_parts(self.space), tf.nest.flatten(self.clipped(action)), strict=True)
        return tf.concat([Relaxation(part).encode(x) for part, x in parts], axis=-1)

    def clipped(self, action: Tree) -> Tree:
        def clip(part: Space[Any], x: tf.Tensor) -> tf.Tensor:
            if not isinstance(part, Box):
                return x
            below, above = (
                np.where(side.ravel(), 1, np.inf).astype("f") for side in is_bounded(part)
            )
            return tf.minimum(tf.maximum(x, -below), above)

        return tf.nest.map_structure(clip, structure(self.space), action)


@dataclasses.dataclass(frozen=True)
class Relaxation:
    """Turns a network's outputs into actions that a critic can be differentiated through.

    A critic sees a Box's action as tanh of the outputs, and each choice as a one-hot vector.
    """

    space: Space[Any]

    @property
    def noise(self) -> Noise:
        return _noise(self.space)

    @property
    def size(self) -> int:
        """How many outputs the network has, and how many inputs the critic gets."""
        return math.prod(self.noise.shape)

    def act(self, outputs: tf.Tensor, noise: tf.Tensor | None, deviation: Any) -> tf.Tensor:
        """The action to take. Choices are sampled, and a Box gets noise of that deviation."""
        if not isinstance(self.space, Box):
            return _categorical(self.space, outputs).sample(noise)
        action = tf.tanh(outputs)
        return action if noise is None else tf.clip_by_value(action + deviation * noise, -1.0, 1.0)

    def encode(self, action: tf.Tensor) -> tf.Tensor:
        """A stored action as the critic sees it."""
        if isinstance(self.space, Box):
            return action
        one_hot = tf.one_hot(action, self.noise.shape[-1])
        return tf.reshape(one_hot, [*one_hot.shape[: -len(self.noise.shape)], self.size])

    def relaxed(self, outputs: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        """A fresh action as the critic sees it, with a gradient. Only choices use the noise."""
        if isinstance(self.space, Box):
            return tf.tanh(outputs)
        return tf.reshape(_categorical(self.space, outputs).straight_through(noise), outputs.shape)


def _noise(space: Space[Any]) -> Noise:
    if isinstance(space, Box):
        return Noise("normal", (math.prod(space.shape),))
    counts, _ = choices(space)
    branches = () if isinstance(space, Discrete) else (counts.size,)
    return Noise("gumbel", (*branches, int(counts.max())))


def _categorical(
    space: Space[Any], outputs: tf.Tensor, allowed: tf.Tensor | None = None
) -> Categorical:
    if isinstance(space, Discrete):
        return Categorical(masked(outputs, allowed))
    # Branches are padded to the longest, so that all of them are one softmax.
    leading = [-1 if n is None else n for n in outputs.shape[:-1]]
    logits = tf.reshape(outputs, [*leading, *_noise(space).shape])
    exists = np.arange(logits.shape[-1]) < choices(space)[0].reshape(-1, 1)
    if allowed is not None:
        places = exists.cumsum(dtype=np.int32).reshape(exists.shape) - 1
        logits = masked(logits, tf.gather(allowed, places, axis=len(leading)))
    return Categorical(masked(logits, exists), branched=True)


def _parts(space: Space[Any]) -> list[Any]:
    return tf.nest.flatten(structure(space))


class _Columns:
    """Hands out the last axis of a tensor piece by piece."""

    def __init__(self, x: tf.Tensor | None) -> None:
        self._x, self._taken = x, 0

    def take(self, count: int) -> tf.Tensor | None:
        start, self._taken = self._taken, self._taken + count
        if self._x is None or count == self._x.shape[-1]:
            return self._x
        return self._x[..., start : self._taken]

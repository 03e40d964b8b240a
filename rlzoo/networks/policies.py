"""Networks whose outputs choose among the actions of a space."""

import dataclasses
import math
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, Discrete, Space

from rlzoo.maths.distributions import IMPOSSIBLE, LOG_STD_RANGE, Categorical, Distribution, Gaussian
from rlzoo.maths.random import Noise
from rlzoo.maths.trees import Tree
from rlzoo.networks.mlp import Network
from rlzoo.spaces import choices


@dataclasses.dataclass(frozen=True)
class StochasticPolicy:
    """A Gaussian with a free log standard deviation for a Box, and a softmax for other spaces."""

    network: Network
    space: Space[Any]
    initial_log_std: float = 0.0

    @property
    def noise(self) -> Noise:
        """What `sample` of the distribution needs for one action."""
        return _noise(self.space)

    def init(self, key: tf.Tensor, inputs: int) -> Tree:
        # A small last layer starts every action about equally likely in every state.
        outputs = math.prod(self.noise.shape)
        weights = {"network": self.network.init(key, inputs, outputs, output_gain=0.01)}
        if isinstance(self.space, Box):
            weights["log_std"] = tf.fill([outputs], self.initial_log_std)
        return weights

    def __call__(self, weights: Tree, features: tf.Tensor) -> Distribution:
        outputs = self.network.apply(weights["network"], features)
        if isinstance(self.space, Box):
            log_std = tf.clip_by_value(weights["log_std"], *LOG_STD_RANGE)
            return Gaussian(outputs, tf.expand_dims(log_std, -2))
        return _categorical(self.space, outputs)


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


def _categorical(space: Space[Any], outputs: tf.Tensor) -> Categorical:
    if isinstance(space, Discrete):
        return Categorical(outputs)
    # Branches are padded to the longest, so that all of them are one softmax.
    leading = [-1 if n is None else n for n in outputs.shape[:-1]]
    logits = tf.reshape(outputs, [*leading, *_noise(space).shape])
    exists = np.arange(logits.shape[-1]) < choices(space)[0].reshape(-1, 1)
    return Categorical(tf.where(exists, logits, IMPOSSIBLE), branched=True)

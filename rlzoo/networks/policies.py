"""A network whose outputs are a distribution over the actions of a space."""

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
        if isinstance(self.space, Box):
            return Noise("normal", (math.prod(self.space.shape),))
        counts, _ = choices(self.space)
        branches = () if isinstance(self.space, Discrete) else (counts.size,)
        return Noise("gumbel", (*branches, int(counts.max())))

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
        if isinstance(self.space, Discrete):
            return Categorical(outputs)
        # Branches are padded to the longest, so that all of them are one softmax.
        leading = [-1 if n is None else n for n in outputs.shape[:-1]]
        logits = tf.reshape(outputs, [*leading, *self.noise.shape])
        exists = np.arange(logits.shape[-1]) < choices(self.space)[0].reshape(-1, 1)
        return Categorical(tf.where(exists, logits, IMPOSSIBLE), branched=True)

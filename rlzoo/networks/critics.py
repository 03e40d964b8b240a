"""Several independent action-value networks."""

import dataclasses
import math
from typing import Any

import tensorflow as tf
from gymnasium.spaces import Box, Space

from rlzoo.maths import random
from rlzoo.maths.distributions import choose
from rlzoo.maths.trees import Tree
from rlzoo.networks.mlp import Network
from rlzoo.spaces import choices


@dataclasses.dataclass(frozen=True)
class Critics:
    """`count` estimates of Q. A Box's action is an input; a Discrete one picks an output."""

    network: Network
    space: Space[Any]
    count: int = 2

    def init(self, key: tf.Tensor, features: int) -> Tree:
        if isinstance(self.space, Box):
            inputs, outputs = features + math.prod(self.space.shape), 1
        else:
            inputs, outputs = features, int(choices(self.space)[0])
        return [self.network.init(key, inputs, outputs) for key in random.split(key, self.count)]

    def __call__(self, weights: Tree, features: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        """The values of some actions, as [critics, batch]."""
        if isinstance(self.space, Box):
            return self.outputs(weights, tf.concat([features, action], axis=-1))[..., 0]
        return choose(self.outputs(weights, features), action)

    def outputs(self, weights: Tree, inputs: tf.Tensor) -> tf.Tensor:
        """For a Discrete space, the value of every action, as [critics, batch, actions]."""
        return tf.stack([self.network.apply(critic, inputs) for critic in weights])

    def loss(
        self, weights: Tree, features: tf.Tensor, feed: Tree, targets: tf.Tensor
    ) -> tuple[tf.Tensor, Tree]:
        """Half the weighted mean squared error, summed over the critics."""
        values = self(weights, features, feed["action"])
        errors = values - targets
        loss = 0.5 * tf.reduce_mean(feed["weight"] * tf.reduce_sum(tf.square(errors), axis=0))
        td_error = tf.reduce_mean(tf.abs(errors), axis=0)
        return loss, {"critic_loss": loss, "q": tf.reduce_mean(values), "td_error": td_error}

"""Mixers: from the Q-values of the actions that a team's agents take, to the team's."""

import dataclasses

import tensorflow as tf

from rlzoo.maths import random
from rlzoo.maths.trees import Tree
from rlzoo.networks.mlp import MLP, Network


@dataclasses.dataclass(frozen=True)
class MonotonicMixer:
    """One hidden layer, whose weights a hypernetwork makes of the state (Rashid et al. 2018).

    They are never negative, so the agents' own best actions are the team's.
    """

    hypernetwork: Network
    width: int
    agents: int
    inputs: int

    def init(self, key: tf.Tensor, _: Tree = None) -> Tree:
        parts = zip(self._parts.items(), random.split(key, len(self._parts)), strict=True)
        return {name: part.init(own, self.inputs, size) for (name, (part, size)), own in parts}

    def __call__(self, weights: Tree, state: tf.Tensor, q: tf.Tensor) -> tf.Tensor:
        """From [batch, inputs] and [batch, agents] to [batch]."""
        made = {name: part.apply(weights[name], state) for name, (part, _) in self._parts.items()}
        first = tf.reshape(tf.abs(made["first"]), [-1, self.agents, self.width])
        hidden = tf.nn.elu(tf.reduce_sum(q[..., None] * first, axis=1) + made["bias"])
        return tf.reduce_sum(hidden * tf.abs(made["second"]), axis=-1) + made["offset"][:, 0]

    @property
    def _parts(self) -> dict[str, tuple[Network, int]]:
        return {
            "first": (self.hypernetwork, self.agents * self.width),
            "bias": (MLP((), initializer="fan_in"), self.width),
            "second": (self.hypernetwork, self.width),
            "offset": (MLP((self.width,), "relu", "fan_in"), 1),
        }

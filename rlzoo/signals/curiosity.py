"""The intrinsic curiosity module (Pathak et al. 2017)."""

import dataclasses

import tensorflow as tf

from rlzoo.core.component import setting
from rlzoo.feed import Feed
from rlzoo.maths import random
from rlzoo.maths.annealing import adjustable
from rlzoo.maths.trees import Tree
from rlzoo.networks import MLP, ActionFeatures, Network, StochasticPolicy
from rlzoo.signals.learnt import LearntSignal
from rlzoo.spaces import Spaces


@dataclasses.dataclass(frozen=True)
class Curiosity(LearntSignal):
    """Pays the error of predicting the next encoding, which an inverse model shapes."""

    encoding_size: int = setting(
        64, "Dimensions of an observation's encoding.", at_least=1, at_most=16_384
    )
    head_network: Network = setting(
        MLP((256,), "silu"), "The network of the forward model, and of the inverse one."
    )
    forward_coefficient: float = setting(
        0.2, "Weight of the forward loss. The inverse loss has the rest.", at_least=0, at_most=1
    )

    def init_params(self, spaces: Spaces, key: tf.Tensor) -> Tree:
        keys, size = random.split(key, 3), self.encoding_size
        inputs = size + ActionFeatures(spaces.action).size
        inverse = StochasticPolicy(self.head_network, spaces.action).init(keys[2], 2 * size)
        return {
            "phi": self.init_encoder(spaces, keys[0], size),
            "forward": self.head_network.init(keys[1], inputs, size),
            "inverse": {"network": inverse["network"]},
        }

    def reward(self, spaces: Spaces, state: Tree, rollout: Feed) -> tf.Tensor:
        """At most 1 after `strength`."""
        return tf.minimum(
            super().reward(spaces, state, rollout), adjustable(1 / (self.strength or 1))
        )

    def score(self, spaces: Spaces, params: Tree, steps: Feed) -> tf.Tensor:
        return self._forward_error(spaces, params, steps)[0]

    def losses(self, spaces: Spaces, params: Tree, steps: Feed, key: tf.Tensor) -> Feed:
        forward, both = self._forward_error(spaces, params, steps)
        guess = StochasticPolicy(self.head_network, spaces.action)(params["inverse"], both)
        inverse = guess.imitation_error(ActionFeatures(spaces.action).clipped(steps["action"]))
        share = adjustable(self.forward_coefficient, forward.dtype)
        loss = share * forward + (1.0 - share) * inverse
        return {"loss": loss, "forward_loss": forward, "inverse_loss": inverse}

    def _forward_error(self, spaces: Spaces, params: Tree, steps: Feed) -> Tree:
        """That error, and the two encodings side by side."""
        phi, next_phi = (
            self.encode(spaces, params["phi"], steps[key])
            for key in ("observation", "next_observation")
        )
        action = ActionFeatures(spaces.action)(steps["action"])
        predicted = self.head_network.apply(params["forward"], tf.concat([phi, action], axis=-1))
        error = 0.5 * tf.reduce_sum(tf.square(predicted - next_phi), axis=-1)
        return error, tf.concat([phi, next_phi], axis=-1)

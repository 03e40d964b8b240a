"""Generative adversarial imitation learning (Ho and Ermon 2016), with a gradient penalty."""

import dataclasses

import tensorflow as tf

from rlzoo.buffers import FromDemonstrations
from rlzoo.core.component import setting
from rlzoo.feed import Feed
from rlzoo.maths import modes, random, trees
from rlzoo.maths.annealing import adjustable
from rlzoo.maths.trees import Tree
from rlzoo.networks import MLP, ActionFeatures, Network
from rlzoo.signals.learnt import LearntSignal
from rlzoo.spaces import Spaces

_JUDGED = ("observation", "action", "terminated")


@dataclasses.dataclass(frozen=True)
class GAIL(LearntSignal, FromDemonstrations):
    """Pays -log(1 - D), where D is a discriminator's belief that a step was demonstrated."""

    network: Network = setting(MLP((128, 128), "silu"), "The discriminator.")
    use_actions: bool = setting(False, "The discriminator sees the action and the termination too.")
    gradient_penalty: float = setting(
        10.0, "Weight of (|grad logit(D)| - 1)^2 between the two kinds of step.", at_least=0
    )

    def init_params(self, spaces: Spaces, key: tf.Tensor) -> Tree:
        features, (image_key, network_key) = self.features(spaces), random.split(key)
        inputs = features.size + (ActionFeatures(spaces.action).size + 1) * self.use_actions
        return {
            "images": features.init_encoders(image_key),
            "network": self.network.init(network_key, inputs, 1),
        }

    def score(self, spaces: Spaces, params: Tree, steps: Feed) -> tf.Tensor:
        return tf.nn.softplus(self._logit(params, self._inputs(spaces, params, steps)))

    def losses(self, spaces: Spaces, params: Tree, steps: Feed, key: tf.Tensor) -> Feed:
        # As one batch, since batch norm on each kind by itself would hide how they differ.
        kinds = (trees.subset(x, _JUDGED) for x in (steps, steps["demonstrations"]))
        x = self._inputs(spaces, params, tf.nest.map_structure(lambda *x: tf.concat(x, 0), *kinds))
        (own, shown), (own_logit, shown_logit) = tf.split(x, 2), tf.split(self._logit(params, x), 2)
        entropy = tf.nn.softplus(own_logit) + tf.nn.softplus(-shown_logit)

        # Images are blended after their encoders. In inference mode each slope is one sample's own.
        blend = tf.stop_gradient(own + random.uniform(key, [own.shape[0], 1]) * (shown - own))
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(blend)
            logit = self._logit(modes.inference(params), blend)
        # A plain norm has no gradient at 0.
        slope = tf.sqrt(tf.reduce_sum(tf.square(tape.gradient(logit, blend)), axis=-1) + 1e-7)
        penalty = adjustable(self.gradient_penalty, slope.dtype) * tf.square(slope - 1.0)
        return {
            "loss": entropy + penalty,
            "policy_belief": tf.sigmoid(own_logit),
            "expert_belief": tf.sigmoid(shown_logit),
        }

    def _inputs(self, spaces: Spaces, params: Tree, steps: Feed) -> tf.Tensor:
        x = self.features(spaces).embed(params["images"], steps["observation"])
        if not self.use_actions:
            return x
        terminated = tf.cast(steps["terminated"], tf.float32)[..., None]
        return tf.concat([x, ActionFeatures(spaces.action)(steps["action"]), terminated], axis=-1)

    def _logit(self, params: Tree, x: tf.Tensor) -> tf.Tensor:
        return self.network.apply(params["network"], x)[..., 0]

"""Noisy layers (Fortunato et al. 2018): exploration by learnt noise on an MLP's weights."""

import dataclasses
import math

import tensorflow as tf

from rlzoo.core.component import Component, setting
from rlzoo.core.errors import UsageError
from rlzoo.maths.trees import Tree
from rlzoo.networks.mlp import MLP, Network


@dataclasses.dataclass(frozen=True)
class NoisyLayers(Component):
    """Factorised Gaussian noise on every dense layer. Greedy actions use the mean weights."""

    deviation: float = setting(
        0.5, "The noise's first standard deviation is this over the root of the fan-in.", above=0
    )

    def size(self, network: Network, inputs: int, outputs: int) -> int:
        """How many normal numbers one draw takes."""
        if not isinstance(network, MLP):
            raise UsageError(
                f"NoisyLayers are those of an MLP, and not of {network.gin_name()}. To use that, "
                "set the algorithm's noisy to None, and explore by its epsilon."
            )
        return inputs + 2 * sum(network.hidden) + outputs

    def added_to(self, layers: Tree) -> Tree:
        """An MLP's weights, with their deviations."""

        def deviations(layer: Tree) -> Tree:
            first = self.deviation / math.sqrt(layer["kernel"].shape[0])
            return {name: tf.fill(layer[name].shape, first) for name in ("kernel", "bias")}

        return [{**layer, "deviation": deviations(layer)} for layer in layers]

    @staticmethod
    def drawn(layers: Tree, normal: tf.Tensor) -> Tree:
        """Those weights under one draw [size], or under one for each sample [batch, size]."""
        sizes = [n for layer in layers for n in layer["kernel"].shape]
        parts = tf.split(tf.sign(normal) * tf.sqrt(tf.abs(normal)), sizes, axis=-1)

        def perturbed(layer: Tree, inputs: tf.Tensor, outputs: tf.Tensor) -> Tree:
            if normal.shape.rank > 1:
                return {**layer, "noise": (inputs, outputs)}
            noise = {"kernel": inputs[:, None] * outputs, "bias": outputs}
            return layer | {k: layer[k] + layer["deviation"][k] * x for k, x in noise.items()}

        return list(map(perturbed, layers, parts[::2], parts[1::2]))

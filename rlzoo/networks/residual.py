"""A network of residual blocks."""

import dataclasses

import tensorflow as tf

from rlzoo.core.component import setting
from rlzoo.maths import random
from rlzoo.maths.trees import Tree
from rlzoo.networks import layers
from rlzoo.networks.mlp import MLP, MOST_LAYERS, Network

_DENSE = MLP(())


@dataclasses.dataclass(frozen=True)
class Residual(Network):
    """A linear layer, residual blocks that each begin with layer norm, and a normalised readout.

    This is the shape of Simba (Lee et al. 2025).
    """

    width: int = setting(64, "Width of the residual stream.", at_least=1, at_most=16_384)
    blocks: int = setting(2, "How many residual blocks there are.", at_least=1, at_most=MOST_LAYERS)
    block: Network = setting(
        MLP((256,), "relu", "fan_in"), "The network whose output each block adds."
    )

    def init(self, key: tf.Tensor, inputs: int, outputs: int, output_gain: float = 1.0) -> Tree:
        (first, last, *keys), width = random.split(key, 2 + self.blocks), self.width
        return {
            "input": _DENSE.init(first, inputs, width),
            "blocks": [self.block.init(key, width, width) for key in keys],
            "norms": [layers.init_norm(width) for _ in range(self.blocks + 1)],
            "output": _DENSE.init(last, width, outputs, output_gain),
        }

    def apply(self, weights: Tree, x: tf.Tensor) -> tf.Tensor:
        x = _DENSE.apply(weights["input"], x)
        for block, norm in zip(weights["blocks"], weights["norms"], strict=False):
            x += self.block.apply(block, layers.layer_norm(norm, x))
        return _DENSE.apply(weights["output"], layers.layer_norm(weights["norms"][-1], x))

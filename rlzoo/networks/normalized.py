"""The batch-normalised networks of CrossQ and XQC."""

import dataclasses
from typing import Literal

import tensorflow as tf

from rlzoo.core.component import setting
from rlzoo.maths import modes
from rlzoo.maths.trees import Tree
from rlzoo.networks import layers
from rlzoo.networks.mlp import MLP, Network

_DENSE = MLP(())
_EPSILON = 1e-3


@dataclasses.dataclass(frozen=True)
class BatchNormMLP(Network):
    """Dense layers with ReLU, and batch norm on the input and at each hidden layer."""

    hidden: tuple[int, ...] = setting(
        (256, 256), "Widths of the hidden layers.", at_least=1, at_most=16_384
    )
    norm: Literal["before", "after"] = setting(
        "after", "Whether batch norm comes before or after each ReLU."
    )
    momentum: float = setting(
        0.99, "Decay of batch norm's running statistics.", at_least=0, below=1
    )
    renorm_after: int | None = setting(
        None, "Updates after which it is batch renormalisation.", at_least=0, at_most=10**7
    )

    def init(self, key: tf.Tensor, inputs: int, outputs: int, output_gain: float = 1.0) -> Tree:
        dense = MLP(self.hidden, "relu").init(key, inputs, outputs, output_gain)
        if self.norm == "before":
            # A norm takes a bias away, whose gradient is then rounding that Adam would follow.
            dense[:-1] = [{"kernel": layer["kernel"]} for layer in dense[:-1]]
        norms = [
            {**layers.init_norm(width), modes.STATISTICS: layers.init_batch_statistics(width)}
            for width in (inputs, *self.hidden)
        ]
        return {"dense": dense, "norms": norms}

    def apply(self, weights: Tree, x: tf.Tensor) -> tf.Tensor:
        (first, *norms), (layer, *later) = weights["norms"], weights["dense"]
        settings = self.momentum, _EPSILON, self.renorm_after
        x = layers.batch_norm(first, first[modes.STATISTICS], x, *settings)
        for norm, following in zip(norms, later, strict=True):
            statistics = norm[modes.STATISTICS]
            if self.norm == "before":
                x = layers.batch_norm(norm, statistics, tf.matmul(x, layer["kernel"]), *settings)
                x, layer = tf.nn.relu(x), following
            else:
                x = tf.nn.relu(_DENSE.apply([layer], x))
                layer = layers.batch_norm_folded(norm, statistics, x, following, *settings)
        return _DENSE.apply([layer], x)


def unit_norm(weights: Tree) -> Tree:
    """The weights with each unit's incoming ones, in every dense kernel, scaled to length 1."""
    if isinstance(weights, list):
        return list(map(unit_norm, weights))
    if not isinstance(weights, dict):
        return weights
    return {
        name: tf.math.l2_normalize(x, axis=-2) if name == "kernel" else unit_norm(x)
        for name, x in weights.items()
    }

"""The multi-layer perceptron, and the interface that other networks share with it."""

import abc
import dataclasses
import itertools
import math
from typing import Any, Literal

import tensorflow as tf

from rlzoo.core.component import Component, SettingError, setting
from rlzoo.core.errors import UsageError
from rlzoo.maths import engines, modes, random, trees
from rlzoo.maths.layout import tall_product
from rlzoo.maths.trees import Tree
from rlzoo.networks import layers

MOST_LAYERS, MOST_WEIGHTS = 100, 500_000_000


@dataclasses.dataclass(frozen=True)
class Network(Component, abc.ABC):
    """A function from feature vectors to output vectors.

    One that differs in training, as by dropout, learns its mode from its weights. See `modes`.
    """

    @abc.abstractmethod
    def init(self, key: tf.Tensor, inputs: int, outputs: int, output_gain: float = 1.0) -> Tree:
        """Fresh weights. `output_gain` scales those of the last layer."""

    @abc.abstractmethod
    def apply(self, weights: Tree, x: tf.Tensor) -> tf.Tensor:
        """[..., inputs] to [..., outputs]. Weights with a leading axis M give [M, B, outputs]."""

    def apply_stack(self, weights: Tree, x: tf.Tensor) -> tf.Tensor:
        """`apply` for weights with a leading axis, tuned for a few networks on one batch."""
        return self.apply(weights, x)

    def apply_varied(
        self, weights: Tree, x: tf.Tensor, change: tf.Tensor, placement: tf.Tensor
    ) -> tf.Tensor:
        """`apply` on M variants of one batch: x [B, I] + change [M, B, K] @ placement [M, K, I]."""
        return self.apply(weights, x + tf.matmul(change, placement))


@dataclasses.dataclass(frozen=True)
class MLP(Network):
    """Dense layers. Each hidden one is followed by any norm, the activation and any dropout."""

    hidden: tuple[int, ...] = setting(
        (64, 64), "Widths of the hidden layers.", at_least=1, at_most=16_384
    )
    activation: Literal["tanh", "relu", "elu", "silu"] = setting(
        "tanh", "The activation function of each hidden layer."
    )
    initializer: Literal["orthogonal", "fan_in", "glorot"] = setting(
        "orthogonal",
        "'orthogonal' and 'glorot' have zero biases; 'fan_in' is PyTorch's uniform default.",
    )
    bfloat16: bool = setting(
        False, "Multiply matrices of 64 by 64 and up in bfloat16. Weights and sums stay float32."
    )
    layer_norm: bool = setting(False, "Layer normalisation before each activation.")
    batch_norm: bool = setting(False, "Batch normalisation before each activation.")
    momentum: float = setting(0.9, "Decay of batch norm's running statistics.", at_least=0, below=1)
    dropout: float = setting(
        0.0, "The dropout rate: the chance that training drops a hidden unit.", at_least=0, below=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.layer_norm and self.batch_norm:
            raise SettingError("An MLP takes layer_norm or batch_norm, not both.", "batch_norm")

    def init(self, key: tf.Tensor, inputs: int, outputs: int, output_gain: float = 1.0) -> Tree:
        shapes = list(itertools.pairwise([inputs, *self.hidden, outputs]))
        depth, weights = len(self.hidden), sum(map(math.prod, shapes))
        if depth > MOST_LAYERS or weights > MOST_WEIGHTS:
            raise UsageError(
                f"An MLP may have {MOST_LAYERS} hidden layers and {MOST_WEIGHTS:,} weights. From "
                f"{inputs:,} inputs to {outputs:,} outputs, MLP.hidden gives it {depth:,} and "
                f"{weights:,}."
            )
        hidden_gain = math.sqrt(2.0) if self.initializer == "orthogonal" else 1.0
        gains = [hidden_gain] * len(self.hidden) + [output_gain]
        *hidden, last = map(self._init_layer, random.split(key, len(shapes)), shapes, gains)
        return [*map(self._with_extras, hidden), last]

    def apply(self, weights: Tree, x: tf.Tensor) -> tf.Tensor:
        for layer in weights[:-1]:
            x = self._activated(layer, self._dense(layer, x))
        return self._dense(weights[-1], x)

    def apply_varied(
        self, weights: Tree, x: tf.Tensor, change: tf.Tensor, placement: tf.Tensor
    ) -> tf.Tensor:
        # The first layer is linear, so the variants, which can be gigabytes, need never exist.
        first = weights[0]
        shift = tf.matmul(change, tf.matmul(placement, first["kernel"]))
        return self._later_layers(weights, self._stacked_dense(first, x) + shift)

    def apply_stack(self, weights: Tree, x: tf.Tensor) -> tf.Tensor:
        return self._later_layers(weights, self._stacked_dense(weights[0], x))

    def _later_layers(self, weights: Tree, x: tf.Tensor) -> tf.Tensor:
        for before, layer in itertools.pairwise(weights):
            x = self._stacked_dense(layer, self._activated(before, x))
        return x

    def _activated(self, layer: Tree, x: tf.Tensor) -> tf.Tensor:
        if self.layer_norm:
            x = layers.layer_norm(layer, x)
        if self.batch_norm:
            x = layers.batch_norm(layer, layer[modes.STATISTICS], x, self.momentum)
        x = getattr(tf.nn, self.activation)(x)
        return layers.dropout(layer[modes.STATISTICS], x, self.dropout) if self.dropout else x

    def _with_extras(self, layer: Tree) -> Tree:
        (width,) = layer["bias"].shape
        if self.layer_norm or self.batch_norm:
            layer |= layers.init_norm(width)
        if self.batch_norm or self.dropout:
            layer[modes.STATISTICS] = layers.init_batch_statistics(width) if self.batch_norm else {}
        return layer

    def _stacked_dense(self, layer: Tree, x: tf.Tensor) -> tf.Tensor:
        kernel, bias = layer["kernel"], layer["bias"]
        if len(x.shape) == 3:
            return self._matmul(x, kernel, tall_product) + bias[:, None]
        # Side by side, the kernels make one product, and the batch is not copied for each.
        wide = self._matmul(x, tf.reshape(trees.swap_axes(kernel), [x.shape[-1], -1]), tall_product)
        return trees.swap_axes(tf.reshape(wide, [-1, *bias.shape]) + bias)

    def _dense(self, layer: Tree, x: tf.Tensor) -> tf.Tensor:
        kernel, bias = layer["kernel"], layer["bias"]
        if "noise" in layer:
            # See `NoisyLayers`. Each sample's own kernel need never exist.
            (inputs, outputs), mean = layer["noise"], {"kernel": kernel, "bias": bias}
            return self._dense(mean, x) + outputs * self._dense(layer["deviation"], x * inputs)
        if kernel.shape.rank > 2:
            return self._matmul(x, kernel) + tf.expand_dims(bias, -2)
        if len(x.shape) == 2:
            return engines.biased(self._matmul(x, kernel, tall_product), bias)
        leading = [-1 if length is None else length for length in x.shape[:-1]]
        rows = self._dense(layer, tf.reshape(x, [-1, x.shape[-1]]))
        return tf.reshape(rows, [*leading, kernel.shape[-1]])

    def _matmul(self, x: tf.Tensor, kernel: tf.Tensor, product: Any = tf.matmul) -> tf.Tensor:
        is_large = min(x.shape[-2] or 0, *kernel.shape[-2:]) >= 64
        return _bfloat16_matmul(x, kernel) if self.bfloat16 and is_large else product(x, kernel)

    def _init_layer(self, key: tf.Tensor, shape: tuple[int, int], gain: float) -> Tree:
        inputs, outputs = shape
        kernel_key, bias_key = random.split(key)
        kernel, bias = 2.0 * random.uniform(kernel_key, shape) - 1.0, tf.zeros([outputs])
        if self.initializer == "orthogonal":
            q, r = tf.linalg.qr(random.normal(kernel_key, [max(shape), min(shape)]))
            q *= tf.sign(tf.linalg.diag_part(r))
            kernel = q if inputs >= outputs else tf.transpose(q)
        elif self.initializer == "glorot":
            kernel *= math.sqrt(6.0 / (inputs + outputs))
        else:
            kernel /= math.sqrt(inputs)
            bias = (2.0 * random.uniform(bias_key, [outputs]) - 1.0) / math.sqrt(inputs)
        return {"kernel": gain * kernel, "bias": gain * bias}


def _bfloat16_matmul(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.matmul(tf.cast(x, tf.bfloat16), tf.cast(kernel, tf.bfloat16)), x.dtype)

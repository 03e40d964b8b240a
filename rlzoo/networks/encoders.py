"""Encoders: networks from an image to a vector."""

import abc
import dataclasses
import math
from typing import ClassVar, Literal

import tensorflow as tf

from rlzoo.core.component import Component, SettingError, setting
from rlzoo.maths import engines, modes, random
from rlzoo.maths.convolution import stacked_convolution, with_quick_gradients
from rlzoo.maths.trees import Tree
from rlzoo.networks.mlp import MLP

Shape = tuple[int, int, int]

MOST_STAGES = 20
_DENSE = MLP(())


@dataclasses.dataclass(frozen=True)
class ImageEncoder(Component, abc.ABC):
    """A function of float images [batch, height, width, channels], which run from 0 to 1."""

    least_side: ClassVar[int] = 1

    _: dataclasses.KW_ONLY
    standardize: bool = setting(
        True, "Whether normalize_observations reaches an input that is data and not a picture."
    )
    standardize_pixels: bool = setting(
        False, "Whether it reaches a picture, each pixel by its own running mean and variance."
    )

    @abc.abstractmethod
    def width(self, shape: Shape) -> int:
        """The length of the vector for images of a shape."""

    @abc.abstractmethod
    def init(self, key: tf.Tensor, shape: Shape) -> Tree:
        """Fresh weights for images of a shape."""

    @abc.abstractmethod
    def apply(self, weights: Tree, images: tf.Tensor) -> tf.Tensor:
        """The vectors, as [batch, width]."""

    def apply_quickly(self, weights: Tree, images: tf.Tensor) -> tf.Tensor:
        """`apply`, with the quick gradient for its convolutions."""

        def applied(weights: Tree, images: tf.Tensor) -> Tree:
            # These weights are a copy, so their new statistics have to be handed back.
            return self.apply(weights, images), modes.in_training(weights)

        vectors, moved = with_quick_gradients(applied, weights, images)
        for statistics, new in zip(modes.in_training(weights), moved, strict=True):
            statistics.update(new)
        return vectors

    def apply_stack(self, weights: Tree, images: tf.Tensor) -> tf.Tensor:
        """`apply` for weights and images with one more leading axis, of tasks or of agents."""
        return modes.one_by_one(self.apply_quickly, weights, images)


EncoderChoice = ImageEncoder | Literal["auto"] | None


@dataclasses.dataclass(frozen=True)
class Convolutions(ImageEncoder):
    """Convolutions and then one dense layer, with ReLU after each."""

    outputs: int = setting(
        256, "Width of the dense layer after the convolutions.", at_least=1, at_most=16_384
    )

    @abc.abstractmethod
    def kernels(self) -> list[tuple[int, int]]:
        """The side and the number of filters of each convolution."""

    @abc.abstractmethod
    def convolve(self, layers: Tree, x: tf.Tensor) -> tf.Tensor: ...

    def width(self, shape: Shape) -> int:
        return self.outputs

    def init(self, key: tf.Tensor, shape: Shape) -> Tree:
        layers, channels, gain = [], shape[-1], math.sqrt(2.0)
        for index, (side, filters) in enumerate(self.kernels()):
            (layer,) = _DENSE.init(
                random.fold_in(key, 1 + index), side**2 * channels, filters, gain
            )
            kernel = tf.reshape(layer["kernel"], [side, side, channels, filters])
            layers.append({**layer, "kernel": kernel})
            channels = filters
        flat = math.prod(self.convolve(layers, tf.zeros([1, *shape])).shape)
        dense = _DENSE.init(random.fold_in(key, 0), flat, self.outputs, gain)
        return {"convolutions": layers, "dense": dense}

    def apply(self, weights: Tree, images: tf.Tensor) -> tf.Tensor:
        maps = self.convolve(weights["convolutions"], images)
        flat = tf.reshape(maps, [*maps.shape[:-4], -1, math.prod(maps.shape[-3:])])
        return tf.nn.relu(_DENSE.apply(weights["dense"], flat))

    def apply_stack(self, weights: Tree, images: tf.Tensor) -> tf.Tensor:
        return self.apply(weights, images)


@dataclasses.dataclass(frozen=True)
class SmallCNN(Convolutions):
    """The two convolutions of the first DQN (Mnih et al. 2013), for sides of 20 and more."""

    least_side = 20
    layers: ClassVar[tuple[tuple[int, int, int], ...]] = ((8, 16, 4), (4, 32, 2))

    def kernels(self) -> list[tuple[int, int]]:
        return [(side, filters) for side, filters, _ in self.layers]

    def convolve(self, layers: Tree, x: tf.Tensor) -> tf.Tensor:
        # Without these zeros, the rows and columns after the last whole stride would be dropped.
        step = math.prod(stride for _, _, stride in self.layers)
        if any(missing := [(self.least_side - side) % step for side in x.shape[-3:-1]]):
            x = tf.pad(
                x, [*[[0, 0]] * (len(x.shape) - 3), *([0, count] for count in missing), [0, 0]]
            )
        for layer, (_, _, stride) in zip(layers, self.layers, strict=True):
            x = tf.nn.relu(_convolution(layer, x, stride, "VALID"))
        return x


@dataclasses.dataclass(frozen=True)
class NatureCNN(SmallCNN):
    """The three convolutions of Mnih et al. 2015, for sides of 36 and more."""

    least_side = 36
    layers = ((8, 32, 4), (4, 64, 2), (3, 64, 1))

    outputs: int = setting(
        512, "Width of the dense layer after the convolutions.", at_least=1, at_most=16_384
    )


@dataclasses.dataclass(frozen=True)
class GridCNN(SmallCNN):
    """One convolution of 3 by 3, for grids such as MinAtar's (Young and Tian 2019)."""

    least_side = 3
    layers = ((3, 16, 1),)

    outputs: int = setting(
        128, "Width of the dense layer after the convolutions.", at_least=1, at_most=16_384
    )


@dataclasses.dataclass(frozen=True)
class ResNet(Convolutions):
    """IMPALA's network (Espeholt et al. 2018). Each stage halves the sides, from 8 or more."""

    least_side = 8

    stages: tuple[int, ...] = setting(
        (16, 32, 32), "Filters of each residual stage.", at_least=1, at_most=2_048
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (count := len(self.stages)) > MOST_STAGES:
            raise SettingError(f"A ResNet may have {MOST_STAGES} stages, not {count:,}.", "stages")

    def kernels(self) -> list[tuple[int, int]]:
        return [(3, filters) for filters in self.stages for _ in range(5)]

    def convolve(self, layers: Tree, x: tf.Tensor) -> tf.Tensor:
        for start in range(0, len(layers), 5):
            x = _pooled(_convolution(layers[start], x))
            for block in (start + 1, start + 3):
                inner = _convolution(layers[block], tf.nn.relu(x))
                x += _convolution(layers[block + 1], tf.nn.relu(inner))
        return tf.nn.relu(x)

    def init(self, key: tf.Tensor, shape: Shape) -> Tree:
        weights = super().init(key, shape)
        # Each block starts near the identity, or six of them would multiply the variance by 64.
        for index, layer in enumerate(weights["convolutions"]):
            layer["kernel"] *= 0.1 if index % 5 in (2, 4) else 1.0
        return weights


def _convolution(layer: Tree, x: tf.Tensor, stride: int = 1, padding: str = "SAME") -> tf.Tensor:
    if len(x.shape) == 4:
        return engines.biased(tf.nn.conv2d(x, layer["kernel"], stride, padding), layer["bias"])
    maps = stacked_convolution(x, layer["kernel"], stride, padding)
    return maps + layer["bias"][:, None, None, None]


def _pooled(x: tf.Tensor) -> tf.Tensor:
    pooled = tf.nn.max_pool2d(tf.reshape(x, [-1, *x.shape[-3:]]), 3, 2, "SAME")
    return tf.reshape(pooled, [*x.shape[:-4], -1, *pooled.shape[1:]])

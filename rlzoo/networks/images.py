"""Which parts of an observation are images, and how an encoder comes to see them."""

import dataclasses
import math
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, Space

from rlzoo.core.errors import UsageError
from rlzoo.maths import engines, modes, trees
from rlzoo.maths.trees import Tree
from rlzoo.networks.encoders import EncoderChoice, ImageEncoder, Shape, SmallCNN
from rlzoo.spaces import is_bounded, masks, structure

_PIXEL_RANGES = {(0, 1), (-1, 1), (-0.5, 0.5), (0, 255), (-128, 127)}


@dataclasses.dataclass(frozen=True)
class Image:
    """One image of an observation, with its encoder."""

    space: Box
    encoder: ImageEncoder

    @staticmethod
    def candidates(space: Space[Any]) -> dict[tuple[int, str], Box]:
        """The parts of an observation that have an image's axes, by their place and their path."""
        parts = enumerate(trees.with_paths(structure(space), "observation").items())
        return {
            (index, path): part
            for index, (path, part) in parts
            if _has_image_axes(part) and masks.KEY not in path.split("/")
        }

    @classmethod
    def find(cls, space: Space[Any], choice: EncoderChoice) -> dict[int, "Image"]:
        """The parts of an observation that go through an encoder, by their place among all."""
        encoder = choice if isinstance(choice, ImageEncoder) else SmallCNN()
        candidates = cls.candidates(space) if choice else {}
        shaped = {place: cls(part, encoder) for place, part in candidates.items()}
        images = {
            index: image
            for (index, _), image in shaped.items()
            if min(image.shape[:2]) >= encoder.least_side and (choice != "auto" or image.is_picture)
        }
        if images or not isinstance(choice, ImageEncoder):
            return images
        for (_, path), image in shaped.items():
            (height, width, _), least = image.shape, encoder.least_side
            # A small table of floats is more likely a stack of vectors.
            if len(image.space.shape) > 2 or image.space.dtype == np.uint8:
                raise UsageError(
                    f"The image '{path}' of {height} x {width} pixels is too small for "
                    f"{encoder.gin_name()}, which needs {least} x {least}. Enlarge it, or bind "
                    "image_encoder to another encoder, or to 'auto', which flattens small images."
                )
        raise UsageError(
            f"{encoder.gin_name()} is given as the image_encoder, and {space} holds "
            "no image: a Box with 3 or 4 axes, or with 2 that runs from 0 to 1 or to 255."
        )

    @property
    def is_picture(self) -> bool:
        """Whether its bounds are those of pixels. Other data has scales that must be measured."""
        low, high = self.space.low.astype(float), self.space.high.astype(float)
        if self.space.dtype == np.uint8 or low.ndim == 2:
            return True
        is_uniform = low.min() == low.max() and high.min() == high.max()
        return bool(is_uniform and (low.min(), high.max()) in _PIXEL_RANGES)

    @property
    def shape(self) -> Shape:
        """As the encoder sees it, with frames and colours as channels."""
        height, width, *channels = (self.space.shape[axis] for axis in self._order)
        return height, width, math.prod(channels)

    @property
    def width(self) -> int:
        return self.encoder.width(self.shape)

    def scaled(self, x: tf.Tensor) -> tf.Tensor:
        """Floats, from 0 to 1 if the space has bounds."""
        x, low, high = tf.cast(x, tf.float32), self.space.low.min(), self.space.high.max()
        if not np.all(is_bounded(self.space)) or low == high:
            return x
        return (x - float(low)) * (1.0 / (float(high) - float(low)))

    def encode(self, weights: Tree, x: tf.Tensor, stack: int | None, *, is_raw: bool) -> tf.Tensor:
        """Images with any leading axes to [..., width]. Raw ones are `scaled` first.

        Weights with a leading axis of the size `stack` share the images out in order.
        """

        def arranged(rows: tf.Tensor) -> tf.Tensor:
            rows = self.scaled(rows) if is_raw else rows
            rows = tf.transpose(rows, [0, *(1 + axis for axis in self._order)])
            return tf.reshape(rows, [stack, -1, *self.shape] if stack else [-1, *self.shape])

        def encoded(rows: tf.Tensor) -> tf.Tensor:
            # A gradient may pass through floats.
            images = arranged(rows) if rows.dtype.is_floating else engines.fused(arranged, rows)
            return (self.encoder.apply_stack if stack else self.encoder.apply_quickly)(
                weights, images
            )

        leading = [-1 if n is None else n for n in x.shape[: -len(self._order)]]
        rows = tf.reshape(x, [-1, *self.space.shape])
        is_by_row = not stack and not modes.exist(weights)
        vectors = engines.side_by_side(encoded, rows) if is_by_row else encoded(rows)
        return tf.reshape(vectors, [*leading, self.width])

    @property
    def _order(self) -> list[int]:
        """The axes of height and width, then the others. Colours are the shorter of the ends."""
        shape, axes = self.space.shape, list(range(len(self.space.shape)))
        is_last = len(shape) > 2 and shape[-1] <= shape[-3]
        sides = axes[-3:-1] if is_last else axes[-2:]
        return sides + [axis for axis in axes if axis not in sides]


def _has_image_axes(space: Space[Any]) -> bool:
    if not isinstance(space, Box):
        return False
    if len(space.shape) == 2:
        return bool(np.all(space.low == 0) and np.isin(space.high, (1, 255)).all())
    return len(space.shape) in (3, 4)

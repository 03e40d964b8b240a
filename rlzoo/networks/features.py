"""From raw observations of any space to the float vector that a network takes."""

import dataclasses
import math
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, MultiBinary, Space

from rlzoo.maths import statistics, trees
from rlzoo.maths.trees import Tree
from rlzoo.spaces import choices, structure

_CLIP = 10.0


@dataclasses.dataclass(frozen=True)
class Features:
    """Flattens Boxes and one-hot encodes choices. Parts of a Dict come in the order of their keys.

    With `normalize`, Boxes are standardised by running moments and clipped to +-10. The moments
    are the caller's to keep: see `init`, `update` and `normalizer`.
    """

    space: Space[Any]
    normalize: bool = False

    @property
    def size(self) -> int:
        return sum(
            math.prod(part.shape) if isinstance(part, Box | MultiBinary) else choices(part)[0].sum()
            for part in self._parts
        ).__index__()

    def init(self, *axes: int) -> Tree:
        """Running moments that have seen nothing. With `axes`, separate ones along them."""
        return [
            statistics.init_moments([*axes, math.prod(part.shape)])
            if self._is_normalized(part)
            else ()
            for part in self._parts
        ]

    def update(self, moments: Tree, observation: Tree, valid: tf.Tensor | None = None) -> Tree:
        """The moments after seeing a batch of observations, or those of it that are `valid`."""

        def updated(part: Space[Any], old: Tree, x: tf.Tensor) -> Tree:
            x = _encode(part, x)
            counted = None if valid is None else trees.spread(valid, x)
            return statistics.update_moments(old, x, counted)

        parts = zip(self._parts, moments, tf.nest.flatten(observation), strict=True)
        return [old and updated(part, old, x) for part, old, x in parts]

    def normalizer(self, moments: Tree) -> Tree:
        """The float32 shift and scale that the moments stand for."""
        return [
            m and {"mean": tf.cast(m["mean"], tf.float32), "scale": statistics.inverse_deviation(m)}
            for m in moments
        ]

    def __call__(self, observation: Tree, normalizer: Tree = None) -> tf.Tensor:
        """Observations with any leading axes to [..., size]."""
        vectors = []
        for index, x in enumerate(tf.nest.flatten(observation)):
            part = self._parts[index]
            vector = _encode(part, x)
            if self._is_normalized(part):
                vector = (vector - normalizer[index]["mean"]) * normalizer[index]["scale"]
                vector = tf.clip_by_value(vector, -_CLIP, _CLIP)
            vectors.append(vector)
        return tf.concat(vectors, axis=-1)

    @property
    def _parts(self) -> list[Any]:
        return tf.nest.flatten(structure(self.space))

    def _is_normalized(self, part: Space[Any]) -> bool:
        return self.normalize and isinstance(part, Box)


def _encode(space: Any, x: tf.Tensor) -> tf.Tensor:
    leading = x.shape[: x.shape.rank - len(space.shape)]
    x = tf.reshape(x, [*(-1 if n is None else n for n in leading), math.prod(space.shape)])
    if isinstance(space, Box | MultiBinary):
        is_pixels = space.dtype == np.uint8 and np.all(getattr(space, "high", 0) == 255)
        return tf.cast(x, tf.float32) / 255.0 if is_pixels else tf.cast(x, tf.float32)
    # Each element is repeated once for every value it can take, and compared with that value.
    counts, starts = (np.ravel(array) for array in choices(space))
    element = np.repeat(np.arange(len(counts)), counts)
    value = np.concatenate([start + np.arange(n) for n, start in zip(counts, starts, strict=True)])
    repeated = x if len(counts) == 1 else tf.gather(x, element, axis=x.shape.rank - 1)
    return tf.cast(tf.equal(repeated, value.astype(np.int32)), tf.float32)

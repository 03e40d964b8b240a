"""From raw observations of any space to the float vector that a network takes."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, MultiBinary, Space

from rlzoo.maths import joins, loops, random, statistics, trees
from rlzoo.maths.trees import Tree
from rlzoo.networks.encoders import EncoderChoice
from rlzoo.networks.images import Image
from rlzoo.spaces import choices, structure
from rlzoo.spaces.masks import MaskFromInfo

Normalization = bool | Literal["auto"]

_CLIP = 10.0
# What 'auto' leaves alone. An offset is the mean in deviations, or in units if those are larger.
_ORDINARY_DEVIATIONS, _ORDINARY_OFFSET = (1e-3, 10.0), 5.0


@dataclasses.dataclass(frozen=True)
class Features:
    """Flattens Boxes and one-hot encodes choices. Parts of a Dict come in the order of their keys.

    With `normalize`, Boxes are standardised by running moments and clipped to +-10. With
    'auto', only those of their elements are whose scale is far from 1. The moments are the
    caller's to keep: see `init`, `update` and `normalizer`.

    With an `encoder`, a call leaves images as they are, and `embed` makes the vector of its result.
    Pictures are standardised, pixel by pixel, with `normalize_images` or if their encoder says so.
    """

    space: Space[Any]
    normalize: Normalization = False
    encoder: EncoderChoice = None
    normalize_images: bool = False
    # The size of a leading axis that the encoders' weights and the observations share.
    stack: int | None = None

    @property
    def size(self) -> int:
        """The length of an observation's vector."""
        return sum(
            self._images[index].width if index in self._images else _flat_size(part)
            for index, part in enumerate(self._parts)
        )

    @property
    def has_images(self) -> bool:
        return bool(self._images)

    def init(self, *axes: int) -> Tree:
        """Running moments that have seen nothing. With `axes`, separate ones along them."""
        return [
            statistics.init_moments([*axes, math.prod(part.shape)])
            if self._is_normalized(index)
            else ()
            for index, part in enumerate(self._parts)
        ]

    def update(self, moments: Tree, observation: Tree, valid: tf.Tensor | None = None) -> Tree:
        """The moments after seeing a batch of observations, or those of it that are `valid`."""

        leaves, updated = tf.nest.flatten(observation), list(moments)
        for run in self._runs:
            x = self._joined(run, leaves)
            counted = None if valid is None else trees.spread(valid, x)
            new = statistics.update_moments(_joined(moments[run]), x, counted)
            updated[run] = self._parted(run, new)
        return updated

    def normalizer(self, moments: Tree) -> Tree:
        """The float32 shift and scale that the moments stand for."""
        of = _standardizer_of_outliers if self.normalize == "auto" else _standardizer
        found = list(moments)
        for run in self._runs:
            found[run] = self._parted(run, of(_joined(moments[run])))
        return found

    def __call__(self, observation: Tree, normalizer: Tree = None) -> Tree:
        """Observations with any leading axes to [..., size], or to what `embed` makes that of."""
        leaves, runs = tf.nest.flatten(observation), {run.start: run for run in self._runs}
        vectors, images = [], []
        for index, (part, x) in enumerate(zip(self._parts, leaves, strict=True)):
            if run := runs.get(index):
                own = _joined(normalizer[run])
                vector = (self._joined(run, leaves) - own["mean"]) * own["scale"]
                limit = own.get("limit", _CLIP)
                vector = tf.maximum(tf.minimum(vector, limit), -limit)
            if index in self._images:
                images.append(tf.reshape(vector, tf.shape(x)) if run else x)
            elif run:
                vectors.append(vector)
            elif not (isinstance(part, MaskFromInfo) or self._is_normalized(index)):
                vectors.append(_encode(part, x))
        return {"vectors": vectors, "images": images} if images else tf.concat(vectors, axis=-1)

    def init_encoders(self, key: tf.Tensor) -> Tree:
        """The weights that `embed` takes: one entry for each image, so none without any."""
        images = self._images.items()
        return [image.encoder.init(random.fold_in(key, i), image.shape) for i, image in images]

    def embed(self, encoders: Tree, features: Tree) -> tf.Tensor:
        """The result of a call as one vector, with the images' encodings last."""
        if not self._images:
            return features
        parts = zip(self._images.items(), encoders, features["images"], strict=True)
        encoded = [
            image.encode(weights, x, self.stack, is_raw=not self._is_normalized(index))
            for (index, image), weights, x in parts
        ]
        return tf.concat([*features["vectors"], *encoded], axis=-1)

    def over_time(self, function: Callable[[Tree], Tree], rollout: Tree) -> Tree:
        """`function(rollout)`, but a few steps at a time with images, whose layers are large."""
        return loops.in_parts(function, rollout) if self._images else function(rollout)

    @functools.cached_property
    def _parts(self) -> list[Any]:
        return tf.nest.flatten(structure(self.space))

    @functools.cached_property
    def _images(self) -> dict[int, Image]:
        return Image.find(self.space, self.encoder)

    @functools.cached_property
    def _runs(self) -> list[slice]:
        """The parts that are standardised, with neighbouring vectors joined to save operations."""
        runs: list[slice] = []
        for index in filter(self._is_normalized, range(len(self._parts))):
            goes_on = runs and runs[-1].stop == index and not {index - 1, index} & {*self._images}
            runs.append(slice(runs.pop().start if goes_on else index, index + 1))
        return runs

    def _joined(self, run: slice, leaves: list[tf.Tensor]) -> tf.Tensor:
        return _joined(list(map(_encode, self._parts[run], leaves[run])))

    def _parted(self, run: slice, tree: dict[str, tf.Tensor]) -> list[Tree]:
        if len(sizes := [math.prod(part.shape) for part in self._parts[run]]) == 1:
            return [tree]
        columns = (tf.split(x, sizes, axis=-1) for x in tree.values())
        return [dict(zip(tree, row, strict=True)) for row in zip(*columns, strict=True)]

    def _is_normalized(self, index: int) -> bool:
        if image := self._images.get(index):
            encoder = image.encoder
            is_meant = encoder.standardize_pixels if image.is_picture else encoder.standardize
            return self.normalize_images or (is_meant and bool(self.normalize))
        return bool(self.normalize) and isinstance(self._parts[index], Box)


@dataclasses.dataclass(frozen=True)
class TaskFeatures(Features):
    """For parameters and observations that may both have a leading axis of tasks."""

    def __call__(self, observation: Tree, normalizer: Tree = None) -> Tree:
        # Each task has a copy of the parameters, and all copies have the same normaliser.
        first = tf.nest.map_structure(
            lambda x: tf.reshape(x, [-1, x.shape[-1]])[0], normalizer or ()
        )
        return super().__call__(observation, first)

    def embed(self, encoders: Tree, features: Tree) -> tf.Tensor:
        if not self._images:
            return features
        image, x = next(iter(self._images.values())), features["images"][0]
        tasks = x.shape[0] if x.shape.rank > len(image.space.shape) + 1 else None
        return Features.embed(dataclasses.replace(self, stack=tasks), encoders, features)

    def vectors(self, features: Tree) -> tf.Tensor:
        """The result of a call without its images."""
        if not self._images:
            return features
        image, x = next(iter(self._images.values())), features["images"][0]
        nothing = tf.zeros([*x.shape[: -len(image.space.shape)], 0])
        return tf.concat([nothing, *features["vectors"]], axis=-1)


def _joined(parts: list[Tree]) -> Tree:
    if len(parts) == 1:
        return parts[0]
    return tf.nest.map_structure(lambda *x: joins.joined(x), *parts)


def _standardizer(moments: Tree) -> Tree:
    mean = tf.cast(moments["mean"], tf.float32)
    return {"mean": mean, "scale": statistics.inverse_deviation(moments)}


def _standardizer_of_outliers(moments: Tree) -> Tree:
    """The identity for features of an ordinary scale, which fades into standardising the rest.

    It fades, as a sudden change would undo what was learnt whenever a feature crossed the line.
    """
    mean, scale = (_standardizer(moments)[key] for key in ("mean", "scale"))
    scale = tf.where(moments["variance"] > statistics.NO_VARIANCE, scale, 1.0)
    narrowest, widest = _ORDINARY_DEVIATIONS
    offset = tf.abs(mean) * tf.minimum(scale, 1.0) / _ORDINARY_OFFSET
    excess = tf.maximum(tf.maximum(narrowest * scale, 1.0 / (widest * scale)), offset)
    share = tf.clip_by_value(tf.math.log(excess) / math.log(3.0), 0.0, 1.0)
    # Until anything has been seen, a feature may be of any size.
    limit = _CLIP / tf.where(moments["count"] > 0, tf.maximum(share, 1e-20), 1.0)
    return {"mean": share * mean, "scale": scale**share, "limit": limit}


def _flat_size(space: Any) -> int:
    if isinstance(space, MaskFromInfo):
        return 0
    is_flat = isinstance(space, Box | MultiBinary)
    return math.prod(space.shape) if is_flat else int(choices(space)[0].sum())


def _encode(space: Any, x: tf.Tensor) -> tf.Tensor:
    leading = x.shape[: x.shape.rank - len(space.shape)]
    if len(space.shape) != 1:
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

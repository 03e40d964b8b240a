"""Observations that differ only in the lengths or bounds of vectors, padded into one space."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Space, Tuple

from rlzoo.maths.trees import Tree
from rlzoo.spaces import Spaces, structure

# How many times as large padding may make the vectors.
_MOST_GROWTH = 4


def outline(spaces: Spaces) -> object:
    """Equal for those that can share a space."""
    parts = structure(spaces.observation)
    seen = tf.nest.map_structure(lambda x: x.dtype.name if _is_vector(x) else x, parts)
    return seen, spaces.action, spaces.use_masks


def is_worth_it(members: Sequence[Spaces]) -> bool:
    lengths = np.array([[x.shape[0] for x in _vectors(own)] for own in members], int)
    return bool(len(members) * lengths.max(axis=0).sum() <= _MOST_GROWTH * lengths.sum())


def common(members: Sequence[Spaces]) -> Spaces:
    """The least spaces that hold each one's observations, with zeros after their vectors."""
    return dataclasses.replace(members[0], observation=_widest([x.observation for x in members]))


def padded(observations: Tree, spaces: Spaces) -> Tree:
    """A batch of one member's, in the common spaces."""

    def leaf(part: Any, x: tf.Tensor) -> tf.Tensor:
        missing = part.shape[0] - x.shape[-1] if _is_vector(part) else 0
        return tf.pad(x, [[0, 0], [0, missing]]) if missing else x

    return tf.nest.map_structure(leaf, structure(spaces.observation), observations)


def cropped(observations: Tree, own: Spaces) -> Tree:
    """The reverse, with any leading axes."""

    def leaf(part: Any, x: Any) -> Any:
        return x[..., : part.shape[0]] if _is_vector(part) else x

    return tf.nest.map_structure(leaf, structure(own.observation), observations)


def _is_vector(part: Any) -> bool:
    return isinstance(part, Box) and len(part.shape) == 1 and part.dtype.kind == "f"


def _vectors(spaces: Spaces) -> list[Box]:
    return list(filter(_is_vector, tf.nest.flatten(structure(spaces.observation))))


def _widest(spaces: list[Any]) -> Space[Any]:
    first = spaces[0]
    if isinstance(first, Dict):
        return Dict([(key, _widest([own[key] for own in spaces])) for key in first.spaces])
    if isinstance(first, Tuple):
        return Tuple([_widest(list(parts)) for parts in zip(*spaces, strict=True)])
    if not _is_vector(first):
        return first
    length = max(own.shape[0] for own in spaces)
    bounds = np.array([np.pad([x.low, x.high], [(0, 0), (0, length - len(x.low))]) for x in spaces])
    return Box(bounds[:, 0].min(axis=0), bounds[:, 1].max(axis=0), dtype=first.dtype.type)

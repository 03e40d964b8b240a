"""Copying what environments return into arrays, and finding what is wrong with it."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box

from rlzoo.errors import UsageError
from rlzoo.maths import trees
from rlzoo.maths.trees import Tree
from rlzoo.spaces import Spaces, choices, structure


class ObservationReader:
    """Raw observations to flat lists of arrays, in the order of `Spaces.observation_spec`."""

    def __init__(self, spaces: Spaces, name: str = "observation") -> None:
        parts = structure(spaces.observation)
        self._parts = trees.with_paths(parts, name)
        self.spaces = spaces
        self._leaves = [
            (path, getters, spec.dtype.as_numpy_dtype, tuple(spec.shape))
            for path, getters, spec in zip(
                self._parts, _getters(parts), tf.nest.flatten(spaces.observation_spec), strict=True
            )
        ]

    def stack(self, observations: Sequence[Any]) -> list[np.ndarray]:
        """Copies of the leaves, each [len(observations), ...]: environments reuse their arrays."""
        arrays = []
        for path, getters, dtype, shape in self._leaves:
            values = observations
            try:
                for getter in getters:
                    values = list(map(getter, values))
            except (LookupError, TypeError):
                raise UsageError(f"'{path}' is in the space, but not in the observation.") from None
            try:
                array = np.array(values, dtype)
                if dtype is np.int32 and (array != values).any():
                    raise ValueError("it is not a whole number")
            except (ValueError, TypeError, OverflowError) as error:
                raise UsageError(f"'{path}' does not fit {self._parts[path]}: {error}") from None
            if array.shape[1:] != shape:
                raise UsageError(
                    f"'{path}' has shape {array.shape[1:]}, but its space has {shape}."
                )
            arrays.append(array)
        return arrays

    def first_fault(self, leaves: Sequence[np.ndarray]) -> tuple[tuple[int, ...], str] | None:
        """The leading index of the first value that is not finite or is out of range, and why."""
        for (path, space), leaf in zip(self._parts.items(), leaves, strict=True):
            if isinstance(space, Box):
                good, problem = np.isfinite(leaf), "which is not finite"
            else:
                counts, starts = choices(space)
                good = (leaf >= starts) & (leaf < starts + counts)
                problem = "outside {space}"
            if not good.all():
                index = tuple(map(int, np.argwhere(~good)[0]))
                leading = leaf.ndim - len(space.shape)
                field = self.spaces.field(path, index[leading:])
                return index[:leading], f"{leaf[index]} in {field}, {problem.format(space=space)}"
        return None


def _getters(parts: Tree) -> list[list[Callable[[Any], Any]]]:
    if not isinstance(parts, dict | tuple):
        return [[]]
    keys = sorted(parts) if isinstance(parts, dict) else range(len(parts))
    return [[operator.itemgetter(key), *rest] for key in keys for rest in _getters(parts[key])]

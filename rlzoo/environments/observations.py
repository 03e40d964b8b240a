"""Copying what environments return into arrays, and finding what is wrong with it."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, Space

from rlzoo.core.errors import UsageError
from rlzoo.environments.columns import Column
from rlzoo.maths import trees
from rlzoo.maths.trees import Tree
from rlzoo.spaces import Spaces, choices, structure


class ObservationReader:
    """Raw observations to flat lists of arrays, in the order of `Spaces.observation_spec`.

    With `watch_rounding`, it refuses a feature whose changes float32 has lost in the first of them.
    """

    def __init__(
        self, spaces: Spaces, name: str = "observation", *, watch_rounding: bool = True
    ) -> None:
        parts = structure(spaces.observation)
        self._parts = trees.with_paths(parts, name)
        self.spaces = spaces
        chosen = {path: choices(x) for path, x in self._parts.items() if not isinstance(x, Box)}
        self._ranges = {path: (start, start + count) for path, (count, start) in chosen.items()}
        specs = tf.nest.flatten(spaces.observation_spec)
        self._leaves = [
            (getters, Column(space, path, spec.dtype.as_numpy_dtype, watch_rounding).read)
            for (path, space), getters, spec in zip(
                self._parts.items(), _getters(parts), specs, strict=True
            )
        ]

    def stack(self, observations: Sequence[Any]) -> list[np.ndarray]:
        """Copies of the leaves, each [len(observations), ...]: environments reuse their arrays."""
        arrays: list[np.ndarray] = []
        for getters, read in self._leaves:
            values = observations
            try:
                for getter in getters:
                    values = list(map(getter, values))
            except (LookupError, TypeError):
                path = list(self._parts)[len(arrays)]
                raise UsageError(f"'{path}' is in the space, but not in the observation.") from None
            arrays.append(read(values))
        return arrays

    def first_fault(self, leaves: Sequence[np.ndarray]) -> tuple[tuple[int, ...], str] | None:
        """The leading index of the first value that is not finite or is out of range, and why."""
        for (path, space), leaf in zip(self._parts.items(), leaves, strict=True):
            if path in self._ranges:
                low, high = self._ranges[path]
                good, problem = (leaf >= low) & (leaf < high), "outside {space}"
            elif leaf.dtype.kind == "f":
                good, problem = np.isfinite(leaf), "which is not finite"
            else:
                continue
            # `all` takes twice as long on a few numbers.
            if np.count_nonzero(good) < good.size:
                problem += " in float32" if space.dtype == np.float64 else ""
                index = tuple(map(int, np.argwhere(~good)[0]))
                leading = leaf.ndim - len(space.shape)
                field = self.spaces.field(path, index[leading:])
                return index[:leading], f"{leaf[index]} in {field}, {problem.format(space=space)}"
        return None


def stacked(space: Space[Any], values: Sequence[Any], name: str) -> Tree:
    """Members of a space as one array for each of its parts, in that part's own type."""
    parts = structure(space)
    leaves = [
        Column(part, path, part.dtype).read([functools.reduce(_get, getters, x) for x in values])
        for (path, part), getters in zip(
            trees.with_paths(parts, name).items(), _getters(parts), strict=True
        )
    ]
    return tf.nest.pack_sequence_as(parts, leaves)


def _get(value: Any, getter: Callable[[Any], Any]) -> Any:
    return getter(value)


def _getters(parts: Tree) -> list[list[Callable[[Any], Any]]]:
    if not isinstance(parts, dict | tuple):
        return [[]]
    keys = sorted(parts) if isinstance(parts, dict) else range(len(parts))
    return [[operator.itemgetter(key), *rest] for key in keys for rest in _getters(parts[key])]

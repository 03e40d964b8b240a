"""Action masks. Inside rlzoo a mask is always the key `action_mask` of a Dict observation.

Flattened, it has one entry for each value of each choice in the action, and 1 allows that value.
"""

import dataclasses
import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, Dict, MultiBinary, Space

from rlzoo.errors import UsageError
from rlzoo.maths.trees import Tree
from rlzoo.spaces import Spaces, choices, structure

KEY = "action_mask"


class MaskFromInfo(MultiBinary):
    """The space of a mask that came beside the observation, and so is no input of a network."""


def branches(action: Space[Any]) -> list[int]:
    """How many values each choice in an action can take."""
    parts = [part for part in tf.nest.flatten(structure(action)) if not isinstance(part, Box)]
    return [count for part in parts for count in choices(part)[0].ravel().tolist()]


def is_masked(spaces: Spaces) -> bool:
    has_key = isinstance(spaces.observation, Dict) and KEY in spaces.observation.spaces
    return has_key and bool(branches(spaces.action))


def is_from_info(spaces: Spaces) -> bool:
    return is_masked(spaces) and isinstance(spaces.observation[KEY], MaskFromInfo)  # type: ignore[index]


def with_info_mask(spaces: Spaces) -> Spaces:
    mask = MaskFromInfo(sum(branches(spaces.action)))
    return Spaces(Dict({"observation": spaces.observation, KEY: mask}), spaces.action)


def as_given(spaces: Spaces) -> Spaces:
    """The environment's own spaces: the reverse of `with_info_mask`."""
    if not is_from_info(spaces):
        return spaces
    return Spaces(spaces.observation["observation"], spaces.action)  # type: ignore[index]


def allowed(spaces: Spaces, observation: Tree) -> tf.Tensor | None:
    """The mask of a batch of observations, as booleans [..., values], if they have one."""
    if not is_masked(spaces):
        return None
    rows = []
    specs = tf.nest.flatten(spaces.observation_spec[KEY])
    for spec, x in zip(specs, tf.nest.flatten(observation[KEY]), strict=True):
        leading = [-1 if n is None else n for n in x.shape[: len(x.shape) - spec.shape.rank]]
        rows.append(tf.reshape(tf.cast(x, tf.float32), [*leading, math.prod(spec.shape)]))
    mask = tf.concat(rows, axis=-1)
    MaskReader(spaces.action).require_size(mask.shape[-1])
    return mask > 0


def unflatten(spaces: Spaces, mask: np.ndarray) -> Tree:
    """One flat mask in the form that it has in an observation."""
    spec = spaces.observation_spec[KEY]
    shapes = [leaf.shape for leaf in tf.nest.flatten(spec)]
    parts = np.split(mask, np.cumsum([math.prod(shape) for shape in shapes[:-1]], dtype=int))
    return tf.nest.pack_sequence_as(spec, list(map(np.reshape, parts, shapes)))


@dataclasses.dataclass
class MaskReader:
    """Checks the masks that environments and users give."""

    action: Space[Any]

    def __post_init__(self) -> None:
        counts = branches(self.action)
        self.size, self._starts = sum(counts), np.cumsum([0, *counts[:-1]])
        self._ends = {0, *itertools.accumulate(counts)}
        named = self.action.items() if isinstance(self.action, Dict) else ()
        self._keys = {key for key, part in named if branches(part)}
        self.everything = np.ones(self.size, np.int32)

    def read(self, mask: Any) -> np.ndarray:
        """A flat mask, from that or from one in the structure of the action."""
        if not isinstance(mask, np.ndarray):
            mask = self._joined(mask)
        self.require_size(mask.size)
        ones = mask.ravel() == 1
        if np.count_nonzero(ones) != np.count_nonzero(mask):
            raise UsageError(f"An action mask holds 1 to allow and 0 to forbid, not {mask}.")
        return ones.astype(np.int32)

    def _joined(self, mask: Any) -> np.ndarray:
        if isinstance(mask, Mapping) and self._keys:
            keys = {key for key, part in mask.items() if part is not None}
            if keys != self._keys:
                raise UsageError(f"The action mask has the keys {keys}, and needs {self._keys}.")
        parts = _parts(mask)
        joined, sizes = np.concatenate([*parts, []]), [len(part) for part in parts]
        self.require_size(len(joined))
        if not self._ends.issuperset(itertools.accumulate(sizes)):
            raise UsageError(
                f"The action mask has parts of the sizes {sizes}, and the choices of {self.action} "
                f"have {branches(self.action)} values."
            )
        return joined

    def require_size(self, size: int) -> None:
        if size != self.size:
            raise UsageError(
                f"The action mask has {size} entries, and {self.action} needs {self.size}: one "
                "for each value of each choice."
            )

    def first_empty(self, masks: np.ndarray) -> tuple[tuple[int, ...], str] | None:
        """The leading index of the first of some flat masks that leaves no action, and why."""
        is_open = np.logical_or.reduceat(masks, self._starts, axis=-1)
        if is_open.all():
            return None
        *index, branch = np.argwhere(~is_open)[0].tolist()
        where = f" in branch {branch} of {self.action}" if len(self._starts) > 1 else ""
        return tuple(index), f"an action mask that allows nothing{where}"


def _parts(mask: Any) -> list[np.ndarray]:
    """The runs of numbers in a structure. None stands for a part without choices."""
    if isinstance(mask, Mapping):
        mask = [mask[key] for key in sorted(mask)]
    if isinstance(mask, list | tuple) and not all(map(np.isscalar, mask)):
        return [part for child in mask for part in _parts(child)]
    return [] if mask is None else [np.ravel(mask)]

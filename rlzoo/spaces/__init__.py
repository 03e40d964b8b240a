"""Gymnasium spaces as tensors: what observations and actions look like inside rlzoo.

Observations keep the structure and the raw values of their space. Actions are flat and in the
policy's units: [-1, 1] for a Box, and indices from 0 for the discrete spaces.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from rlzoo.core.errors import UsageError
from rlzoo.maths import trees
from rlzoo.maths.trees import Tree

Agent = str | int

SIMPLE_SPACES = (Box, Discrete, MultiDiscrete, MultiBinary)
ALL_SPACES: tuple[type[Space[Any]], ...] = (*SIMPLE_SPACES, Dict, Tuple)
MOST_NESTING = 20

# Environments write "no bound" as infinity or as the largest float; nothing real comes near this.
_UNBOUNDED = 1e30
# Of float32 between the bounds of a Box.
_LEAST_LEVELS = 32


@dataclasses.dataclass(frozen=True)
class Spaces:
    """What an algorithm knows of its environment.

    Without `use_masks`, an observation's `action_mask` is a feature like any other.

    Attributes:
        observation: The Gymnasium space of one observation.
        action: That of one action, in the environment's units.
    """

    observation: Space[Any]
    action: Space[Any]
    use_masks: bool = dataclasses.field(default=True, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        for role in ("observation", "action"):
            parts = trees.with_paths(structure(getattr(self, role)), role)
            if not parts:
                raise UsageError(f"The {role} space is empty.")
            for path, part in parts.items():
                if not isinstance(part, SIMPLE_SPACES):
                    raise UsageError(
                        f"The space of '{path}' is {part}, which rlzoo does not support. Wrap the "
                        "environment so that it uses Box, Discrete, MultiDiscrete or MultiBinary, "
                        "or a Dict or Tuple of them."
                    )
                _require_32_bits(part, path)

    @property
    def agents(self) -> tuple[Agent, ...]:
        """The names of a `Team`'s agents. A lone agent has none."""
        return ()

    @property
    def agent_shape(self) -> tuple[int, ...]:
        """The shape of one step's reward, and of its flags."""
        return (len(self.agents),) if self.agents else ()

    def alive(self, observation: Tree) -> Any:
        """Which agents act on an observation, in a form that broadcasts to the step's reward."""
        return True

    def field(self, path: str, index: Sequence[int]) -> str:
        """What a message calls the element `index` of the observation's part at `path`."""
        return f"'{path}'"

    @property
    def observation_spec(self) -> Tree:
        """The shapes and types of one observation."""
        return tf.nest.map_structure(_observation_spec, structure(self.observation))

    @property
    def action_spec(self) -> Tree:
        """The shapes and types of one action, in the policy's units."""
        return tf.nest.map_structure(_action_spec, structure(self.action))

    def accepts(self, other: "Spaces") -> bool:
        """Whether a policy for these spaces can act in others. Observed bounds may differ."""
        if self.action != other.action or self.observation_spec != other.observation_spec:
            return False
        parts = (tf.nest.flatten(structure(spaces.observation)) for spaces in (self, other))
        return all(
            isinstance(ours, Box) or ours == theirs for ours, theirs in zip(*parts, strict=True)
        )

    def to_environment(self, action: Tree) -> Tree:
        """Maps a batch of actions from the policy's units to the action space's own."""
        return tf.nest.map_structure(_to_environment, structure(self.action), action)

    def from_environment(self, action: Tree) -> Tree:
        """The reverse of `to_environment`."""
        return tf.nest.map_structure(_from_environment, structure(self.action), action)


def structure(space: Space[Any], _depth: int = 0) -> Tree:
    """A space as a tree whose leaves are spaces without parts."""
    if _depth > MOST_NESTING:
        raise UsageError(f"A space's Dicts and Tuples are nested over {MOST_NESTING} deep.")
    if isinstance(space, Dict):
        return {key: structure(part, _depth + 1) for key, part in space.items()}
    if isinstance(space, Tuple):
        return tuple(structure(part, _depth + 1) for part in space)
    return space


def choices(space: Space[Any]) -> tuple[np.ndarray, np.ndarray]:
    """For a discrete space: how many values each element takes, and the first of them."""
    if isinstance(space, Discrete):
        return np.asarray(space.n), np.asarray(space.start)
    if isinstance(space, MultiDiscrete):
        return space.nvec, space.start
    assert isinstance(space, MultiBinary)
    return np.full(space.shape, 2), np.zeros(space.shape, int)


def blank(space: Any) -> np.ndarray:
    """A member of a space without parts, to stand where there is no value."""
    if isinstance(space, Box):
        return np.clip(np.zeros_like(space.low), space.low, space.high)
    return choices(space)[1]


def is_bounded(space: Box) -> tuple[np.ndarray, np.ndarray]:
    """For each element of a Box, whether it has a lower bound and whether it has an upper one."""
    return space.low.astype(float) > -_UNBOUNDED, space.high.astype(float) < _UNBOUNDED


def _require_32_bits(space: Space[Any], path: str) -> None:
    """Refuses a space whose values would run together in the type that networks compute in."""
    if not isinstance(space, Box):
        counts, starts = (array.astype(float) for array in choices(space))
        is_lost, kind = (starts < -(2**31)) | (starts + counts > 2**31), "int32"
    elif np.can_cast(space.dtype, np.float32):
        return
    else:
        low, high = np.where(np.all(is_bounded(space), 0), [space.low, space.high], 0.0)
        step = np.spacing(np.maximum(abs(low), abs(high)).astype(np.float32))
        least = _LEAST_LEVELS * step.astype(float)
        is_coarse = step > 1 if np.issubdtype(space.dtype, np.integer) else True
        is_lost, kind = is_coarse & (low < high) & (high - low < least), "float32"
    if is_lost.any():
        raise UsageError(
            f"The space of '{path}' is {space}, whose values lie too far from 0 to be told apart "
            f"in {kind}, which rlzoo computes in. Shift them towards 0 in the environment."
        )


def _observation_spec(space: Space[Any]) -> tf.TensorSpec:
    if isinstance(space, Box):
        return tf.TensorSpec(space.shape, tf.uint8 if space.dtype == np.uint8 else tf.float32)
    return tf.TensorSpec(space.shape, tf.int32)


def _action_spec(space: Space[Any]) -> tf.TensorSpec:
    shape = [] if isinstance(space, Discrete) else [math.prod(space.shape or ())]
    return tf.TensorSpec(shape, tf.float32 if isinstance(space, Box) else tf.int32)


def _centre_and_scale(space: Box) -> tuple[np.ndarray, np.ndarray]:
    """An element that lacks a bound keeps the policy's scale, measured from the bound it has."""
    below, above = (np.ravel(side) for side in is_bounded(space))
    low = np.where(below, space.low.ravel().astype(float), 0.0)
    high = np.where(above, space.high.ravel().astype(float), 0.0)
    scale = np.where(below & above, (high - low) / 2, 1.0)
    centre = np.where(below & above, (high + low) / 2, (low + high) + below - above)
    return centre.astype(np.float32), scale.astype(np.float32)


def _to_environment(space: Space[Any], action: tf.Tensor) -> tf.Tensor:
    if isinstance(space, Box):
        (centre, scale), (below, above) = _centre_and_scale(space), is_bounded(space)
        low, high = np.where(below, space.low, -np.inf), np.where(above, space.high, np.inf)
        action = tf.maximum(action * scale + centre, low.ravel().astype(np.float32))
        action = tf.minimum(action, high.ravel().astype(np.float32))
        if not np.issubdtype(space.dtype, np.floating):
            action = tf.round(action)
    else:
        action += choices(space)[1].reshape(action.shape[1:]).astype(np.int32)
    return tf.reshape(action, [-1, *(space.shape or ())])


def _from_environment(space: Space[Any], action: tf.Tensor) -> tf.Tensor:
    spec = _action_spec(space)
    action = tf.reshape(tf.cast(action, spec.dtype), [-1, *spec.shape])
    if isinstance(space, Box):
        centre, scale = _centre_and_scale(space)
        return tf.math.divide_no_nan(action - centre, scale)
    return action - choices(space)[1].reshape(spec.shape).astype(np.int32)

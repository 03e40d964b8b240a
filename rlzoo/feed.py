"""The feed dict: the one argument through which data reaches an algorithm."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.core.errors import UsageError
from rlzoo.maths import trees
from rlzoo.maths.trees import Tree
from rlzoo.spaces import Spaces

Feed = dict[str, Any]
FeedSpec = dict[str, Any]

FLOAT = tf.TensorSpec([], tf.float32)
FLAG = tf.TensorSpec([], tf.bool)
# A policy that reads rewards has this key in its carry. Whoever plays it writes each step's there.
REWARD = "previous_reward"


def transition_spec(spaces: Spaces) -> FeedSpec:
    """The keys that describe one step in an environment."""
    reward, flag = trees.batched((FLOAT, FLAG), *spaces.agent_shape)
    return {
        "observation": spaces.observation_spec,
        "action": spaces.action_spec,
        "reward": reward,
        "next_observation": spaces.observation_spec,
        "terminated": flag,
        "truncated": flag,
    }


def create_feed_dict(spec: FeedSpec, values: Mapping[str, Any]) -> Feed:
    """Picks the keys of `spec` from `values`, as tensors whose shapes and types are checked.

    Axes that are None in the spec take any length, but the same one under every key. `progress`
    may be left out, and is then 0.
    """
    values = {"progress": 0.0, **values}
    missing = [key for key in spec if key not in values]
    if missing:
        raise UsageError(
            f"The feed lacks {', '.join(map(repr, missing))}. It has: {', '.join(sorted(values))}."
        )
    lengths: dict[int, tuple[int, str]] = {}

    def convert(spec: Tree, value: Any, path: str) -> Tree:
        if isinstance(spec, Mapping):
            absent = [key for key in spec if not isinstance(value, Mapping) or key not in value]
            if absent:
                raise UsageError(f"The feed lacks '{path}/{absent[0]}'.")
            return {key: convert(spec[key], value[key], f"{path}/{key}") for key in spec}
        if isinstance(spec, tuple | list):
            if not isinstance(value, tuple | list) or len(value) != len(spec):
                raise UsageError(f"The feed's '{path}' must be a tuple of {len(spec)} parts.")
            parts = enumerate(zip(spec, value, strict=True))
            return type(spec)(convert(*part, f"{path}/{index}") for index, part in parts)
        tensor = _as_tensor(spec, value, path)
        for axis, length in enumerate(tensor.shape):
            if spec.shape[axis] is None and length is not None:
                agreed, other = lengths.setdefault(axis, (length, path))
                if length != agreed:
                    raise UsageError(
                        f"The feed's '{path}' has length {length} on axis {axis}, "
                        f"but '{other}' has {agreed}."
                    )
        return tensor

    return {key: convert(spec[key], values[key], key) for key in spec}


def batch_spec(spec: FeedSpec, axes: int = 1) -> FeedSpec:
    """A feed spec from that of one sample: `axes` leading axes of any length, and `progress`."""
    return {**trees.batched(spec, *[None] * axes), "progress": FLOAT}


def dataset_spec(spaces: Spaces) -> FeedSpec:
    """The feed spec of a whole `Dataset`."""
    return {**batch_spec(transition_spec(spaces)), "count": tf.TensorSpec([], tf.int32)}


def _as_tensor(spec: tf.TensorSpec, value: Any, path: str) -> tf.Tensor:
    try:
        tensor = tf.convert_to_tensor(
            value, dtype_hint=spec.dtype if spec.dtype.is_floating else None
        )
    except (TypeError, ValueError) as error:
        raise UsageError(f"The feed's '{path}' is not an array of numbers: {error}") from None
    if not spec.shape.is_compatible_with(tensor.shape):
        raise UsageError(f"The feed's '{path}' has shape {tensor.shape}, but must be {spec.shape}.")
    is_real = tensor.dtype != tf.string and not tensor.dtype.is_complex
    if not is_real or (spec.dtype.is_integer and tensor.dtype.is_floating):
        raise UsageError(
            f"The feed's '{path}' has type {tensor.dtype.name}, but must be {spec.dtype.name}."
        )
    cast = tf.cast(tensor, spec.dtype)
    is_narrowed = tensor.dtype != spec.dtype and not spec.dtype.is_floating
    if is_narrowed and not tf.is_symbolic_tensor(tensor):
        for lost in np.extract(np.not_equal(tensor, cast), tensor)[:1]:
            raise UsageError(f"The feed's '{path}' holds {lost}, which {spec.dtype.name} cannot.")
    return cast

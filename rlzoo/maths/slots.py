"""The store of a run's state: trees of tensors, held in variables."""

import collections
import math
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.core import devices
from rlzoo.core.errors import UsageError
from rlzoo.maths import joins, trees
from rlzoo.maths.compilation import Compiled
from rlzoo.maths.trees import Tree

# A call pays about 10 microseconds for each variable, and a copy for each packed element.
_LARGEST_PACKED = 8_192
_RESTORED_AT_ONCE = 2**22


class Slot:
    """A tree of state in variables. Small leaves are packed, and large ones change in place."""

    def __init__(self, name: str, tree: Tree) -> None:
        tree = tf.nest.map_structure(tf.convert_to_tensor, tree)
        self.name = name
        self.spec = trees.spec_of(tree)
        self._leaf_specs = tf.nest.flatten(self.spec)
        groups = collections.defaultdict(list)
        shapes = collections.Counter(tuple(leaf.shape) for leaf in self._leaf_specs)
        for index, leaf in enumerate(self._leaf_specs):
            # Such as a rollout of a Dict of many keys, which XLA would take minutes to unpack.
            is_one_of_many = leaf.shape.rank > 1 and shapes[tuple(leaf.shape)] >= joins.MANY
            packed = leaf.shape.num_elements() <= _LARGEST_PACKED and not is_one_of_many
            groups[leaf.dtype.name if packed else index].append(index)
        self._groups = list(groups.values())
        leaves = tf.nest.flatten(tree)
        self._variables = [_variable([leaves[index] for index in group]) for group in self._groups]

    def read(self) -> Tree:
        leaves = {}
        for group, variable in zip(self._groups, self._variables, strict=True):
            value = tf.cast(variable.read_value(), self._leaf_specs[group[0]].dtype)
            if len(group) == 1:
                leaves[group[0]] = value
                continue
            shapes = [self._leaf_specs[index].shape for index in group]
            parts = tf.split(value, [shape.num_elements() for shape in shapes])
            leaves.update(zip(group, map(_reshaped, parts, shapes), strict=True))
        return tf.nest.pack_sequence_as(self.spec, [leaves[i] for i in range(len(leaves))])

    def write(self, tree: Tree, read: Tree = None) -> None:
        """Replaces the state. Leaves that are still the tensors of `read` are not written."""
        self.check(tree)
        leaves = tf.nest.flatten(tree)
        before = [None] * len(leaves) if read is None else tf.nest.flatten(read)
        for group, variable in zip(self._groups, self._variables, strict=True):
            if any(leaves[index] is not before[index] for index in group):
                _assign(variable, _pack([leaves[index] for index in group]))

    def restore(self, saved: Tree) -> None:
        """Like `write`, but a leaf that is still on the disk is read in slices, to spare memory."""
        self.check(saved)
        leaves = tf.nest.flatten(saved)
        for group, variable in zip(self._groups, self._variables, strict=True):
            parts = [leaves[index] for index in group]
            if all(isinstance(part, np.ndarray | np.generic) for part in parts):
                _assign(variable, _pack(parts))
            else:
                _fill(variable, *parts)

    def arrays(self) -> Tree:
        """The state as NumPy views. While one is held, an update has to copy that variable."""
        return tf.nest.map_structure(np.asarray, self.read())

    def check(self, tree: Tree) -> None:
        """Raises unless `tree` has the structure, shapes and types of the state."""

        def describe(tree: Tree) -> dict[str, str]:
            return {
                path: f"{tf.as_dtype(leaf.dtype).name}{list(leaf.shape)}"
                if hasattr(leaf, "dtype")
                else type(leaf).__name__
                for path, leaf in trees.with_paths(tree).items()
            }

        held, given = describe(self.spec), describe(tree)
        for path in held | given:
            if held.get(path) != given.get(path):
                raise UsageError(
                    f"The state '{self.name}/{path}' starts as {held.get(path, 'absent')}, but "
                    f"is now given as {given.get(path, 'absent')}. Its form must stay the same."
                )


def _variable(leaves: list[tf.Tensor]) -> tf.Variable:
    value = _pack(leaves)
    return tf.Variable(tf.cast(value, devices.variable_type(value.dtype)), trainable=False)


def _assign(variable: tf.Variable, value: Any) -> None:
    variable.assign(tf.cast(value, variable.dtype), read_value=False)


def _fill(variable: tf.Variable, source: Any) -> None:
    length, *rest = variable.shape
    rows = min(max(_RESTORED_AT_ONCE // math.prod(rest), 1), length)

    def put(start: tf.Tensor, part: tf.Tensor) -> Tree:
        # Only XLA does this in place and leaves later reads of the variable free of copies.
        indices = start + tf.range(rows, dtype=tf.int64)[:, None]
        part = tf.cast(part, variable.dtype)
        _assign(variable, tf.tensor_scatter_nd_update(variable, indices, part))
        return ()

    spec = [tf.TensorSpec([], tf.int64), tf.TensorSpec([rows, *rest], source.dtype)]
    run = Compiled(put, spec, compile=True)
    for start in (*range(0, length - rows, rows), length - rows):
        run([np.int64(start), source[start : start + rows]])


def _pack(leaves: list[tf.Tensor]) -> tf.Tensor:
    if len(leaves) == 1:
        return leaves[0]
    flat = tf.constant([-1])
    return joins.joined([x if len(x.shape) == 1 else tf.reshape(x, flat) for x in leaves])


def _reshaped(vector: tf.Tensor, shape: tf.TensorShape) -> tf.Tensor:
    # Tracing takes a quarter of a millisecond for each operation, even one that does nothing.
    return vector if shape.rank == 1 else tf.reshape(vector, shape)

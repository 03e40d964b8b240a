"""Joining hundreds of small tensors, as a Dict of many keys has. XLA compiles code for each one."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

MANY = 100
# The mean length above which copying pieces is quicker than gathering their elements.
_SHORT = 64


def joined(parts: Sequence[tf.Tensor]) -> tf.Tensor:
    """`tf.concat` on the last axis. Many short pieces of vectors are gathered from those."""
    is_apt = len(parts) >= MANY and all(
        tf.is_symbolic_tensor(x) and x.shape.rank == 1 for x in parts
    )
    if not is_apt or sum(part.shape[0] for part in parts) > _SHORT * len(parts):
        return tf.concat(parts, axis=-1)
    sources: dict[object, tuple[tf.Tensor, int]] = {}
    places, size = [], 0
    for part in parts:
        source, start = _origin(part)
        if source.ref() not in sources:
            sources[source.ref()], size = (source, size), size + source.shape[0]
        places.append(sources[source.ref()][1] + start + np.arange(part.shape[0]))
    if len(sources) == len(parts):
        return tf.concat(parts, axis=-1)
    whole = tf.concat([source for source, _ in sources.values()], axis=0)
    return tf.gather(whole, np.concatenate(places, dtype=np.int32))


def are_finite(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    if len(tensors) >= 2 * MANY:
        vectors = [x for x in tensors if x.shape.rank == 1]
        dtypes = dict.fromkeys(x.dtype for x in vectors)
        kinds = [[x for x in vectors if x.dtype == dtype] for dtype in dtypes]
        tensors = [*(x for x in tensors if x.shape.rank != 1), *map(joined, kinds)]
    return tf.reduce_all([True, *(tf.math.is_finite(tf.reduce_sum(x)) for x in tensors)])


def _origin(part: tf.Tensor) -> tuple[tf.Tensor, int]:
    """The vector that it was split off, and where it begins in that."""
    op = part.op
    sizes = tf.get_static_value(op.inputs[1]) if op.type == "SplitV" else None
    if sizes is None or min(sizes) < 0 or op.inputs[0].shape[0] is None:
        return part, 0
    return op.inputs[0], int(np.sum(sizes[: part.value_index]))

"""Joining hundreds of small tensors, as a Dict of many keys has. XLA compiles code for each one."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

MANY = 100
# The mean length above which copying pieces is quicker than gathering their elements.
_SHORT = 64
_SMALL = 4_096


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
    """Small ones are joined first, since each sum would be compiled and called by itself."""
    flat, sums = tf.constant([-1]), list[tf.Tensor]()
    for dtype in dict.fromkeys(x.dtype for x in tensors):
        own = [x for x in tensors if x.dtype == dtype]
        small = [x for x in own if x.shape.num_elements() <= _SMALL]
        vectors = [x if x.shape.rank == 1 else tf.reshape(x, flat) for x in small]
        large = [x for x in own if x.shape.num_elements() > _SMALL]
        sums += map(tf.reduce_sum, [joined(vectors), *large] if small else large)
    return tf.reduce_all([True, *map(tf.math.is_finite, sums)])


def _origin(part: tf.Tensor) -> tuple[tf.Tensor, int]:
    """The vector that it was split off, and where it begins in that."""
    op = part.op
    sizes = tf.get_static_value(op.inputs[1]) if op.type == "SplitV" else None
    if sizes is None or min(sizes) < 0 or op.inputs[0].shape[0] is None:
        return part, 0
    return op.inputs[0], int(np.sum(sizes[: part.value_index]))

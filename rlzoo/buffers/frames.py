"""Stacks of frames, stored so that a frame which several stacks share is held once.

Each copy of the environment has a ring of frames, and a stack is the number of frames that had been
written when its last one was. Any stack comes back exactly. One that does not follow from the one
before it, as at an episode's start, takes room for all its frames.
"""

import tensorflow as tf

from rlzoo.maths.trees import Tree

# The rings have room for every step while episodes take this many steps for each frame of a stack.
_STEPS_BETWEEN_STARTS = 32


def is_stack(spec: tf.TensorSpec) -> bool:
    """For a rollout's leaf: [time, env, frame, height, width, ...]."""
    return spec.shape.rank >= 5


def init(spec: tf.TensorSpec, rows: int) -> Tree:
    steps, envs, depth, *frame = spec.shape
    length = rows + rows // _STEPS_BETWEEN_STARTS + (2 * steps + 1) * depth
    return {
        # What is not to be written goes into one more row.
        "ring": tf.zeros(tf.constant([length + 1, envs, *frame], tf.int64), spec.dtype),
        "latest": tf.zeros(spec.shape[1:], spec.dtype),
        "count": tf.fill([envs], tf.constant(depth, tf.int64)),
    }


def add(frames: Tree, before: tf.Tensor, after: tf.Tensor) -> tuple[Tree, tf.Tensor, tf.Tensor]:
    """The frames with a rollout's observations and next ones, and the numbers for those."""
    steps, envs, depth = before.shape[:3]
    stacks = tf.reshape(tf.stack([before, after], axis=1), [2 * steps, *before.shape[1:]])
    previous = tf.concat([frames["latest"][None], stacks[:-1]], axis=0)
    within = list(range(2, stacks.shape.rank))
    is_shifted = tf.reduce_all(stacks[:, :, :-1] == previous[:, :, 1:], within)
    # A next observation always takes a frame, which bounds the steps that one rollout ousts.
    is_same = tf.reduce_all(stacks == previous, within) & (tf.range(2 * steps)[:, None] % 2 == 0)
    new = tf.cast(tf.where(is_same, 0, tf.where(is_shifted, 1, depth)), tf.int64)
    ends = frames["count"] + tf.cumsum(new, axis=0)

    length, ages = _length(frames), tf.range(depth, 0, -1, tf.int64)
    rows = tf.where(ages <= new[..., None], (ends[..., None] - ages) % length, length)
    columns = tf.broadcast_to(tf.range(envs, dtype=tf.int64)[:, None], rows.shape)
    ring = tf.tensor_scatter_nd_update(frames["ring"], tf.stack([rows, columns], -1), stacks)
    # The spare row got its frames in no fixed order, and checkpoints must not differ by that.
    ring = tf.tensor_scatter_nd_update(ring, [[length]], tf.zeros([1, *ring.shape[1:]], ring.dtype))
    return {"ring": ring, "latest": stacks[-1], "count": ends[-1]}, ends[::2], ends[1::2]


def take(frames: Tree, ends: tf.Tensor, env: tf.Tensor) -> tf.Tensor:
    """The stacks that some numbers of some copies stand for."""
    ring, (envs, depth) = frames["ring"], frames["latest"].shape[:2]
    rows = (ends[..., None] - tf.range(depth, 0, -1, tf.int64)) % _length(frames)
    return tf.gather(tf.reshape(ring, [-1, *ring.shape[2:]]), rows * envs + env[..., None])


def are_ousted(frames: Tree, ends: tf.Tensor) -> tf.Tensor:
    """For numbers [step, env], whether any copy's stack has lost a frame to a newer one."""
    first = ends - frames["latest"].shape[1]
    return tf.reduce_any(first < frames["count"] - _length(frames), axis=1)


def most_ousted(rollout: tf.Tensor) -> int:
    """Steps that a rollout's frames can push out."""
    return (2 * rollout.shape[0] + 1) * rollout.shape[2]


def _length(frames: Tree) -> int:
    return frames["ring"].shape[0] - 1

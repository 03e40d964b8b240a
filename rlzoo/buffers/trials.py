"""Replay of whole trials, for off-policy meta-learning."""

import dataclasses
import math

import tensorflow as tf

from rlzoo.buffers.buffer import Buffer
from rlzoo.core.component import setting
from rlzoo.core.errors import UsageError
from rlzoo.feed import Feed, FeedSpec
from rlzoo.maths import random, trees
from rlzoo.maths.trees import Tree


@dataclasses.dataclass(frozen=True)
class TrialReplay(Buffer):
    """A ring of the latest trials. It takes and gives them as [round, task, episode, time]."""

    capacity: int = setting(
        1_000_000, "The buffer size: steps, with the padding of short episodes.", at_least=1
    )

    def init(self, spec: FeedSpec) -> Tree:
        if "valid" not in spec:
            raise UsageError(f"{self.gin_name()} keeps the trials of a MetaSampler.")
        rounds, tasks, *paths = spec["valid"].shape
        rows = max(self.capacity // math.prod([rounds, *paths]), tasks)

        def empty(leaf: tf.TensorSpec) -> tf.Tensor:
            return tf.zeros(tf.constant([rows, rounds, *leaf.shape[2:]], tf.int64), leaf.dtype)

        return {"trials": tf.nest.map_structure(empty, spec), "written": tf.zeros([], tf.int64)}

    def add(self, storage: Tree, rollout: Feed) -> Tree:
        tasks, room = rollout["valid"].shape[1], storage["trials"]["valid"].shape[0]
        rows = (storage["written"] + tf.range(tasks, dtype=tf.int64)) % room

        def write(ring: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
            return tf.tensor_scatter_nd_update(ring, rows[:, None], new)

        trials = tf.nest.map_structure(write, storage["trials"], trees.swap_axes(rollout))
        return {"trials": trials, "written": storage["written"] + tasks}

    def sample(
        self, storage: Tree, key: tf.Tensor, *, size: int | None, gamma: float, progress: tf.Tensor
    ) -> Feed:
        if size is None:
            raise UsageError("It wants the latest rollout, and this buffer gives trials at random.")
        filled = tf.minimum(storage["written"], storage["trials"]["valid"].shape[0])
        rows = random.integers(key, [size], filled, tf.int64)
        return trees.swap_axes(trees.take(storage["trials"], rows))

"""Single transitions with no order among them: what models learn from, and what they imagine."""

import dataclasses
import math

import numpy as np
import tensorflow as tf

from rlzoo.buffers.buffer import Buffer
from rlzoo.buffers.salvage import Salvage, gathered, whole_rows
from rlzoo.core.component import setting
from rlzoo.core.errors import UsageError
from rlzoo.feed import Feed, FeedSpec
from rlzoo.maths import random, trees
from rlzoo.maths.annealing import adjustable
from rlzoo.maths.trees import Tree


@dataclasses.dataclass(frozen=True)
class Dataset(Buffer):
    """A ring of the latest transitions, without those that a rollout marks as not `valid`.

    It gives uniform batches, or with no batch size all its rows, of which the first `count` are
    filled. A transition keeps its row for as long as it is held.
    """

    capacity: int = setting(
        1_000_000, "The most transitions that it holds.", at_least=1, at_most=10**9
    )

    def init(self, spec: FeedSpec) -> Tree:
        def empty(leaf: tf.TensorSpec) -> tf.Tensor:
            # The last row is spare: shapes are fixed, so what is left out must go somewhere.
            return tf.zeros(tf.constant([self.capacity + 1, *leaf.shape[2:]], tf.int64), leaf.dtype)

        return {"rows": tf.nest.map_structure(empty, spec), "written": tf.zeros([], tf.int64)}

    def kept(self, rollout: Feed) -> tf.Tensor:
        return rollout["valid"] if "valid" in rollout else tf.ones_like(rollout["terminated"])

    def add(self, storage: Tree, rollout: Feed) -> Tree:
        kept, new = trees.merge_axes((self.kept(rollout), rollout))
        so_far = tf.cumsum(tf.cast(kept, tf.int64))
        kept &= so_far > so_far[-1] - self.capacity
        rows = tf.where(kept, (storage["written"] + so_far - 1) % self.capacity, self.capacity)
        new = trees.select(kept, new, tf.nest.map_structure(tf.zeros_like, new))
        written = tf.nest.map_structure(
            lambda ring, x: tf.tensor_scatter_nd_update(ring, rows[:, None], x),
            storage["rows"],
            new,
        )
        return {"rows": written, "written": storage["written"] + so_far[-1]}

    def sample(
        self, storage: Tree, key: tf.Tensor, *, size: int | None, gamma: float, progress: tf.Tensor
    ) -> Feed:
        count = tf.cast(tf.minimum(storage["written"], self.capacity), tf.int32)
        if size is None:
            return {**storage["rows"], "count": count}
        return _batch(storage, random.integers(key, [size], tf.maximum(count, 1)), count, gamma)

    def salvage(self, storage: Tree, lost: Tree) -> Salvage:
        order = whole_rows(lost["rows"], int(storage["written"]), self.capacity)
        mended = {"rows": gathered(storage["rows"], order), "written": np.int64(len(order))}
        return Salvage(mended, len(order), min(int(storage["written"]), self.capacity))


@dataclasses.dataclass(frozen=True)
class EpisodeStarts(Dataset):
    """A dataset of only the first transition of each episode."""

    capacity: int = setting(
        10_000, "The most transitions that it holds.", at_least=1, at_most=10**9
    )

    def kept(self, rollout: Feed) -> tf.Tensor:
        return super().kept(rollout) & rollout["first"]


@dataclasses.dataclass(frozen=True)
class RecentRollouts(Buffer):
    """Uniform batches from the valid steps of the latest rollouts, however long they were."""

    rollouts: int = setting(
        4, "How many of the latest rollouts it keeps.", at_least=1, at_most=10_000
    )

    def init(self, spec: FeedSpec) -> Tree:
        ring = Dataset(self.rollouts * math.prod(spec["reward"].shape[:2]))
        return {**ring.init(spec), "sizes": tf.zeros([self.rollouts], tf.int64)}

    def add(self, storage: Tree, rollout: Feed) -> Tree:
        ring = Dataset(storage["rows"]["reward"].shape[0] - 1).add(storage, rollout)
        size = ring["written"] - storage["written"]
        return {**ring, "sizes": tf.concat([storage["sizes"][1:], [size]], axis=0)}

    def sample(
        self, storage: Tree, key: tf.Tensor, *, size: int | None, gamma: float, progress: tf.Tensor
    ) -> Feed:
        if size is None:
            raise UsageError("It wants all the data, and this buffer gives batches.")
        count, capacity = tf.reduce_sum(storage["sizes"]), storage["rows"]["reward"].shape[0] - 1
        age = random.integers(key, [size], tf.maximum(count, 1), tf.int64)
        return _batch(storage, (storage["written"] - 1 - age) % capacity, count, gamma)

    def salvage(self, storage: Tree, lost: Tree) -> Salvage:
        written, capacity = int(storage["written"]), storage["rows"]["reward"].shape[0] - 1
        sizes = storage["sizes"]
        order = whole_rows(lost["rows"], written, capacity, latest=int(sizes.sum()))
        # The rollout that each of those rows came with.
        owners = np.searchsorted(
            np.cumsum(sizes), (order - written + sizes.sum()) % capacity, "right"
        )
        mended = {
            "rows": gathered(storage["rows"], order),
            "written": np.int64(len(order)),
            "sizes": np.bincount(owners, minlength=self.rollouts),
        }
        return Salvage(mended, len(order), int(sizes.sum()))


def _batch(storage: Tree, rows: tf.Tensor, count: tf.Tensor, gamma: float) -> Feed:
    """Rows of an empty ring weigh nothing."""
    ones = tf.ones(rows.shape)
    weight = tf.where(count > 0, ones, 0.0)
    return {
        **trees.take(storage["rows"], rows),
        "discount": adjustable(gamma) * ones,
        "weight": weight,
    }

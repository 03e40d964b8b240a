"""Prioritised experience replay (Schaul et al. 2016), in its proportional form."""

import dataclasses

import numpy as np
import tensorflow as tf

from rlzoo.buffers.replay import Replay
from rlzoo.buffers.salvage import Salvage, whole_rows
from rlzoo.core.component import setting
from rlzoo.core.errors import UsageError
from rlzoo.feed import Feed, FeedSpec
from rlzoo.maths import sum_tree
from rlzoo.maths.annealing import Annealed, adjustable, anneal
from rlzoo.maths.trees import Tree


@dataclasses.dataclass(frozen=True)
class PrioritizedReplay(Replay):
    """Replay that draws a transition in proportion to (|TD error| + 1e-6) ** alpha.

    The errors are the algorithm's output `td_error`. New transitions get the largest priority so
    far. A sample's `weight` is (N * probability) ** -beta, over the largest in its batch.

    The steps of a sequence all get 0.9 of its largest error and 0.1 of its mean, as in R2D2.
    """

    alpha: float = setting(0.5, "The priority exponent. 0 is uniform.", at_least=0, at_most=1)
    beta: Annealed = setting(
        {0.0: 0.4, 1.0: 1.0},
        "The importance-sampling exponent. 1 undoes all the bias.",
        at_least=0,
        at_most=1,
    )

    def init(self, spec: FeedSpec) -> Tree:
        storage = super().init(spec)
        rows, envs = storage["steps"]["reward"].shape[:2]
        return {**storage, "priorities": sum_tree.init(rows * envs), "largest": tf.ones([])}

    def add(self, storage: Tree, rollout: Feed) -> Tree:
        rows, envs = storage["steps"]["reward"].shape[:2]

        def places(chosen: tf.Tensor) -> tf.Tensor:
            return tf.reshape(chosen[:, None] * envs + tf.range(envs, dtype=tf.int64), [-1])

        new, storage = places(self._next_rows(storage, rollout)), super().add(storage, rollout)
        tree = sum_tree.put(storage["priorities"], new, tf.fill(new.shape, storage["largest"]))
        if self.stacked_frames:
            ages = tf.range(self._most_ousted(storage, rollout), dtype=tf.int64)
            before = storage["oldest"] - 1 - ages
            # Their steps are still there, and their frames are not.
            is_ousted = tf.repeat(before >= storage["written"] - rows, envs)
            old = places(before % rows)
            tree = sum_tree.put(tree, old, tf.where(is_ousted, 0.0, sum_tree.get(tree, old)))
        return {**storage, "priorities": tree}

    def update(self, storage: Tree, sample: Feed, outputs: Feed) -> Tree:
        if "td_error" not in outputs or outputs["td_error"].shape != sample["index"].shape:
            raise UsageError(
                "PrioritizedReplay needs the output 'td_error' from the algorithm, one number for "
                "each sample. Without that, use @Replay()."
            )
        errors = tf.abs(outputs["td_error"])
        if "window" in sample:
            by_window = tf.reshape(errors, [-1, sample["window"]["first"].shape[1]])
            mixed = 0.9 * tf.reduce_max(by_window, 0) + 0.1 * tf.reduce_mean(by_window, 0)
            errors = tf.tile(mixed, by_window.shape[:1])
        priority = (errors + 1e-6) ** adjustable(self.alpha)
        return {
            **storage,
            "priorities": sum_tree.put(storage["priorities"], sample["index"], priority),
            "largest": tf.maximum(storage["largest"], tf.reduce_max(priority)),
        }

    def salvage(self, storage: Tree, lost: Tree) -> Salvage:
        """If the priorities are damaged, every transition counts as new."""
        salvage, (rows, envs) = super().salvage(storage, lost), storage["steps"]["reward"].shape[:2]
        order = whole_rows(lost["steps"], int(storage["written"]), rows)
        weights = np.full(salvage.kept, storage["largest"])
        if not lost["priorities"][0].any():
            leaves = storage["priorities"][0][:].ravel()
            weights = leaves[: rows * envs].reshape(rows, envs)[order].ravel()
        levels = []
        for level in storage["priorities"]:
            levels.append(np.zeros(level.shape, level.dtype))
            levels[-1].flat[: len(weights)] = weights
            weights = levels[-1].sum(axis=1)
        mended = {**salvage.storage, "priorities": levels, "largest": storage["largest"]}
        return dataclasses.replace(salvage, storage=mended)

    def _draw(
        self, storage: Tree, key: tf.Tensor, size: int, progress: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        index = sum_tree.draw(storage["priorities"], key, size)
        priority = sum_tree.get(storage["priorities"], index)
        return index, (tf.reduce_min(priority) / priority) ** anneal(self.beta, progress)

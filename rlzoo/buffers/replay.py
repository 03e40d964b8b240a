"""Experience replay, drawn uniformly."""

import dataclasses
import math
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.buffers import frames
from rlzoo.buffers.buffer import Buffer
from rlzoo.buffers.salvage import Salvage, gathered, whole_rows
from rlzoo.buffers.windows import Window
from rlzoo.core.component import setting
from rlzoo.core.errors import UsageError
from rlzoo.feed import Feed, FeedSpec
from rlzoo.maths import random, trees
from rlzoo.maths.annealing import adjustable
from rlzoo.maths.trees import Tree

_OBSERVATIONS = ("observation", "next_observation")


@dataclasses.dataclass(frozen=True)
class Replay(Buffer):
    """A ring of the latest transitions, from which n-step transitions are drawn uniformly.

    A sample's `reward` is the discounted sum over k steps, its `discount` is gamma ** k, and its
    `next_observation`, `terminated` and `truncated` are those of the last of them. k is `n_step`,
    or less where the stored data or the episode ends sooner, be it for only one of several agents.
    Its `weight` is 1.
    """

    capacity: int = setting(
        1_000_000, "The buffer size: transitions, over all environments.", at_least=1
    )
    n_step: int = setting(
        1, "n-step returns: steps of reward before a target bootstraps.", at_least=1, at_most=1_000
    )
    _: dataclasses.KW_ONLY
    stacked_frames: bool = setting(
        False, "Images are stacks of frames along their first axis, and each frame is stored once."
    )

    def init(self, spec: FeedSpec) -> Tree:
        envs = spec["reward"].shape[1]
        rows, zero = math.ceil(self.capacity / envs), tf.zeros([], tf.int64)

        def empty(leaf: tf.TensorSpec) -> tf.Tensor:
            return tf.zeros(tf.constant([rows, *leaf.shape[1:]], tf.int64), leaf.dtype)

        if not self.stacked_frames:
            return {"steps": tf.nest.map_structure(empty, spec), "written": zero}
        leaves = trees.with_paths(spec["observation"]).items()
        rings = {path: frames.init(leaf, rows) for path, leaf in leaves if frames.is_stack(leaf)}
        if not rings:
            raise UsageError(
                f"{self.gin_name()}.stacked_frames needs an observation [frame, height, width], as "
                "FrameStackObservation makes it."
            )
        numbers = dict.fromkeys(rings, tf.TensorSpec([None, envs], tf.int64))
        spec = spec | {key: _with_leaves(spec[key], numbers) for key in _OBSERVATIONS}
        steps = tf.nest.map_structure(empty, spec)
        return {"steps": steps, "written": zero, "frames": rings, "oldest": zero}

    def add(self, storage: Tree, rollout: Feed) -> Tree:
        if not self.stacked_frames:
            return self._written(storage, rollout)
        stacks = [trees.with_paths(rollout[key]) for key in _OBSERVATIONS]
        rings, numbers = {}, list[Feed]([{}, {}])
        for path, ring in storage["frames"].items():
            added = frames.add(ring, *(own[path] for own in stacks))
            rings[path], numbers[0][path], numbers[1][path] = added
        shown = {
            k: _with_leaves(rollout[k], x) for k, x in zip(_OBSERVATIONS, numbers, strict=True)
        }
        storage = self._written(storage, rollout | shown)
        rows, written = storage["steps"]["reward"].shape[0], storage["written"]
        oldest = tf.maximum(storage["oldest"], written - rows)
        at_risk = oldest + tf.range(self._most_ousted(storage, rollout), dtype=tf.int64)
        ends = trees.with_paths(storage["steps"]["observation"])
        ousted = [
            frames.are_ousted(x, tf.gather(ends[p], at_risk % rows)) for p, x in rings.items()
        ]
        oldest += tf.math.count_nonzero(tf.reduce_any(ousted, axis=0) & (at_risk < written))
        return {**storage, "frames": rings, "oldest": oldest}

    def sample(
        self, storage: Tree, key: tf.Tensor, *, size: int | None, gamma: float, progress: tf.Tensor
    ) -> Feed:
        if size is None:
            raise UsageError(
                "It wants whole rollouts, and this buffer gives batches of single steps."
            )
        if self.n_step > 1:
            return self._batch(storage, key, Window(), (), size, gamma, progress)
        index, weight = self._draw(storage, key, size, progress)
        sample = self._taken(storage, index)
        return {
            **sample,
            "discount": tf.fill([size], adjustable(gamma)),
            "index": index,
            "weight": weight,
        }

    def sample_windows(
        self, storage: Tree, key: tf.Tensor, window: Window, state: Tree, **settings: Any
    ) -> Feed:
        """`size` counts steps to learn from, and is rounded down to whole windows, but not to 0."""
        if window == Window() or settings["size"] is None:
            return self.sample(storage, key, **settings)
        return self._batch(storage, key, window, state, **settings)

    def salvage(self, storage: Tree, lost: Tree) -> Salvage:
        (rows, envs), written = storage["steps"]["reward"].shape[:2], int(storage["written"])
        order = whole_rows(lost["steps"], written, rows)
        steps = gathered(storage["steps"], order)
        # A step before a gap is truncated, so that no window reaches across.
        truncated = steps["truncated"][:]
        truncated[np.flatnonzero(np.diff(order, append=written) % rows != 1)] = True
        mended = {"steps": {**steps, "truncated": truncated}, "written": np.int64(len(order))}
        return Salvage(mended, len(order) * envs, min(written, rows) * envs)

    def _draw(
        self, storage: Tree, key: tf.Tensor, size: int, progress: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Indices, which are row * environments + environment, and their weights in the loss."""
        rows, envs = storage["steps"]["reward"].shape[:2]
        index = random.integers(key, [size], self._filled(storage) * envs, tf.int64)
        if self.stacked_frames:
            index = (storage["oldest"] * envs + index) % (rows * envs)
        return index, tf.ones([size])

    def _filled(self, storage: Tree) -> tf.Tensor:
        """How many rows can be drawn. Those that have lost a frame cannot."""
        if self.stacked_frames:
            return storage["written"] - storage["oldest"]
        return tf.minimum(storage["written"], storage["steps"]["reward"].shape[0])

    def _most_ousted(self, storage: Tree, rollout: Feed) -> int:
        stacks = trees.with_paths(rollout["observation"])
        most = max(frames.most_ousted(stacks[path]) for path in storage["frames"])
        return min(most, storage["steps"]["reward"].shape[0])

    def _written(self, storage: Tree, rollout: Feed) -> Tree:
        rows = self._next_rows(storage, rollout)

        def write(ring: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
            return tf.tensor_scatter_nd_update(ring, rows[:, None], new[-rows.shape[0] :])

        return {
            **storage,
            "steps": tf.nest.map_structure(write, storage["steps"], rollout),
            "written": storage["written"] + rollout["reward"].shape[0],
        }

    def _taken(self, storage: Tree, index: tf.Tensor) -> Feed:
        steps = trees.take(trees.merge_axes(storage["steps"]), index)
        for key in _OBSERVATIONS if self.stacked_frames else ():
            ends, env = trees.with_paths(steps[key]), index % storage["steps"]["reward"].shape[1]
            stacks = {p: frames.take(ring, ends[p], env) for p, ring in storage["frames"].items()}
            steps[key] = _with_leaves(steps[key], stacks)
        return steps

    def _next_rows(self, storage: Tree, rollout: Feed) -> tf.Tensor:
        """Where a rollout goes. Of one that is longer than the ring, the end is kept."""
        rows, length = storage["steps"]["reward"].shape[0], rollout["reward"].shape[0]
        offsets = tf.range(max(length - rows, 0), length, dtype=tf.int64)
        return (storage["written"] + offsets) % rows

    def _batch(
        self,
        storage: Tree,
        key: tf.Tensor,
        window: Window,
        state: Tree,
        size: int,
        gamma: float,
        progress: tf.Tensor,
    ) -> Feed:
        """Each window holds a step that was drawn, at any of the places that are learnt from."""
        rows, envs = storage["steps"]["reward"].shape[:2]
        count, reach = max(size // window.length, 1), window.burn_in + window.length
        if reach > rows:
            raise UsageError(
                f"It holds {rows:,} steps of each environment, and a sequence with its burn-in has "
                f"{reach:,}. Raise its capacity."
            )
        drawn, weight = self._draw(storage, key, count, progress)
        # Places count from the oldest row, so that no window crosses the write head.
        filled = self._filled(storage)
        oldest = storage["written"] - filled
        ahead = random.integers(random.fold_in(key, 0), [count], window.length, tf.int64)
        start = tf.minimum((drawn // envs - oldest) % rows - ahead, filled - window.length)
        # The first row of all begins an episode, and so needs no burn-in.
        start = tf.maximum(start, tf.where(oldest > 0, np.int64(window.burn_in), 0))

        def located(offsets: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            """Indices, and whether the data begins there."""
            place = start + tf.cast(offsets, tf.int64) - window.burn_in
            # After the newest step come the oldest again, as another episode. So none is padding.
            row = oldest + place % filled
            return row % rows * envs + drawn % envs, (row == 0) | (place == filled)

        span = window.span(self.n_step)
        index, begins = located(tf.range(span)[:, None])
        steps = self._taken(storage, index)
        steps["first"] |= begins
        steps |= {"index": index, "weight": tf.broadcast_to(weight, index.shape)}
        if hindsight := window.hindsight:
            assert window.judge
            ahead, begins = located(tf.range(span + hindsight.horizon)[:, None])
            steps = hindsight.relabelled(
                steps,
                tf.gather(tf.reshape(storage["steps"]["first"], [-1]), ahead) | begins,
                lambda offsets: self._taken(storage, located(offsets)[0])["next_observation"],
                *(window.burn_in, window.judge, random.fold_in(key, 1)),
            )
        return window.batch(state, {**steps, "progress": progress}, gamma)


def _with_leaves(tree: Tree, by_path: Feed) -> Tree:
    return tf.nest.pack_sequence_as(tree, list((trees.with_paths(tree) | by_path).values()))

"""An `Update` stage at work."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.algorithms.base.algorithm import Algorithm
from rlzoo.core.errors import RunError, UsageError
from rlzoo.feed import Feed, create_feed_dict
from rlzoo.maths import engines, joins, loops, random, trees
from rlzoo.maths.compilation import Compiled
from rlzoo.maths.slots import Slot
from rlzoo.maths.trees import Tree
from rlzoo.schedule import Update
from rlzoo.training.bursts import Link
from rlzoo.training.iteration import CLOCK, Iteration, make_clock, read_clock
from rlzoo.training.storage import Storage

# Of a minibatch, where the stage draws a whole rollout.
_USUAL_ROWS = 256


class Updating(Link):
    """An `Update` stage: drawing, learning and priorities, many times over in one call."""

    def __init__(
        self,
        stage: Update,
        algorithm: Algorithm,
        state: Slot,
        draws: Sequence[tuple[Storage, int | None]],
        beside: Mapping[str, tuple[Storage, int]],
        compile: bool,
    ) -> None:
        self._beside = beside
        self._stage, self._algorithm, self._state, self._draws = stage, algorithm, state, draws
        self._method: Any = stage.method
        if isinstance(stage.method, str):
            self._method = getattr(algorithm, stage.method)
        name = getattr(getattr(self._method, "func", self._method), "__name__", stage.method)
        self._name = f"{algorithm.gin_name()}.{name}"
        rows = sum(size or _USUAL_ROWS for _, size in draws) * (name == Update.method)
        likely = engines.likely_for(state.spec, rows)
        self.call = Compiled(self._whole, [CLOCK], compile=compile, likely=likely)
        self.engines = {self._name: self.call.engine}

    def run(self, iteration: Iteration, key: np.ndarray) -> None:
        if repeats := self._due(iteration):
            self.take(iteration, self.call([make_clock(key, iteration.progress, repeats)]))

    def foresee(self, iteration: Iteration) -> int:
        iteration.updates += (repeats := self._due(iteration))
        return repeats

    def traced(self, clock: tf.Tensor) -> tf.Tensor:
        stage = self._stage
        if stage.per_step or (stage.per_step is None and stage.every is None):
            return self.call.traced(clock)
        # Once or not at all. A branch would copy the state that it may change.
        count = tf.minimum(read_clock(clock)[2], 1)
        return loops.repeat(lambda *_: ((), self.call.traced(clock)), (), count)[1]

    def take(self, iteration: Iteration, outputs: list[np.ndarray]) -> None:
        if not (repeats := self._due(iteration)):
            return
        if judge := self._stage.window.judge:
            judge.raise_failure()
        values = outputs[0].tolist()
        if not math.isfinite(sum(values)):
            raise RunError(
                f"{self._name} gave NaN or infinity at step {iteration.step:,}, in "
                f"{self._culprits(values)}. A lower learning rate or smaller rewards may help."
            )
        iteration.updates += repeats
        iteration.log({name: [value] for name, value in zip(self._logged, values, strict=False)})

    def _due(self, iteration: Iteration) -> int:
        return self._stage.due(iteration.first_step, iteration.step)

    def _whole(self, clock: tf.Tensor) -> tf.Tensor:
        """The mean of each scalar output, then a number that is finite if the state is."""
        stage, storages = self._stage, [storage for storage, _ in self._draws]
        key, progress, repeats = read_clock(clock)

        def once(carry: Tree, index: tf.Tensor) -> tuple[Tree, Feed]:
            state, held = carry
            sample_key, method_key = random.split(random.fold_in(key, index))
            samples, feed = self._draw_all(state, held, sample_key, progress)
            state, outputs = engines.apart_from_python(self._method, state, feed, method_key)
            self._state.check(state)
            outputs = tf.nest.map_structure(tf.convert_to_tensor, outputs)
            parts = zip(storages, held, samples, self._shares(outputs), strict=True)
            held = [storage.buffer.update(*arguments) for storage, *arguments in parts]
            scalars = {k: x for k, x in trees.with_paths(outputs).items() if x.shape.rank == 0}
            return (state, held), scalars

        before = self._state.read(), [storage.slot.read() for storage in storages]
        after, means = loops.repeat(once, before, repeats if stage.per_step else stage.repeats)
        self._state.write(after[0], before[0])
        for storage, new, old in zip(storages, after[1], before[1], strict=True):
            storage.slot.write(new, old)
        self._logged = [f"train/{name}" for name in sorted(means)]
        leaves = zip(tf.nest.flatten(after[0]), tf.nest.flatten(before[0]), strict=True)
        changed = [new for new, old in leaves if new is not old and new.dtype.is_floating]
        is_sound = joins.are_finite(changed)
        return tf.stack([*tf.nest.flatten(means), tf.where(is_sound, 0.0, math.nan)])

    def _draw_all(
        self, state: Tree, held: Tree, key: tf.Tensor, progress: tf.Tensor
    ) -> tuple[list[Feed], Feed]:
        """All that each buffer gives, and the one feed that is made of it."""
        keys = [key, *random.split(key, len(held))][: len(held)]
        parts = zip(self._draws, held, keys, strict=True)
        drawn = [self._draw(*draw, state, own, key, progress) for draw, own, key in parts]
        feeds = [feed for _, feed in drawn] or [{"progress": progress}]
        feed = tf.nest.map_structure(
            lambda *x: tf.concat(x, 0) if x[0].shape.rank else x[0], *feeds
        )
        return [sample for sample, _ in drawn], feed

    def _shares(self, outputs: Feed) -> list[Feed]:
        """For each buffer, the outputs with only its own part of those that are per sample."""
        sizes: list[Any] = [size for _, size in self._draws]
        if len(sizes) < 2:
            return [outputs] * len(sizes)

        def share(index: int, leaf: tf.Tensor) -> tf.Tensor:
            return tf.split(leaf, sizes)[index] if leaf.shape[:1] == [sum(sizes)] else leaf

        return [tf.nest.map_structure(partial(share, i), outputs) for i in range(len(sizes))]

    def _draw(
        self,
        storage: Storage,
        size: int | None,
        state: Tree,
        held: Tree,
        key: tf.Tensor,
        progress: tf.Tensor,
    ) -> tuple[Feed, Feed]:
        stage, algorithm = self._stage, self._algorithm
        spec = algorithm.feed_spec() if stage.feed_spec is None else stage.feed_spec
        try:
            settings: Feed = {"size": size, "gamma": algorithm.gamma, "progress": progress}
            sample = storage.buffer.sample_windows(held, key, stage.window, state, **settings)
            values = {**sample, **self._draw_beside(key, progress), "progress": progress}
            return sample, create_feed_dict(spec, values)
        except UsageError as error:
            others = " or ".join(
                f"@{name}()" for name in storage.alternatives(spec, size, stage.window)
            )
            raise UsageError(
                f"{self._name} cannot learn from the buffer {storage.buffer.gin_name()}. {error} "
                + (f"It can from {others}." if others else "No buffer gets that from this sampler.")
            ) from None

    def _draw_beside(self, key: tf.Tensor, progress: tf.Tensor) -> Feed:
        settings: Feed = {"gamma": self._algorithm.gamma, "progress": progress}
        return {
            name: storage.buffer.sample(
                storage.slot.read(),
                random.fold_in(key, len(self._draws) + index),
                size=size,
                **settings,
            )
            for index, (name, (storage, size)) in enumerate(self._beside.items())
        }

    def _culprits(self, values: list[float]) -> str:
        named: dict[str, Any] = dict(zip(self._logged, values, strict=False))
        named |= trees.with_paths(self._state.arrays(), "state")
        bad = [name for name, value in named.items() if not np.isfinite(value).all()]
        return ", ".join(bad[:4]) + (f" and {len(bad) - 4} more" if len(bad) > 4 else "")

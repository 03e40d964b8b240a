"""The stages of a schedule at work: each is a compiled call over the run's state."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.algorithm import Algorithm
from rlzoo.compilation import Slot, compile_function, output_spec
from rlzoo.errors import RunError, UsageError
from rlzoo.feed import FLOAT, Feed, FeedSpec, create_feed_dict
from rlzoo.maths import loops, random, trees
from rlzoo.maths.trees import Tree
from rlzoo.samplers.sampler import Collector, Metrics
from rlzoo.schedule import Collect, Update

# A key, the progress and a count travel as one tensor, since each input costs a conversion.
_CLOCK = tf.TensorSpec([4], tf.float64)


@dataclasses.dataclass
class Iteration:
    """One pass through a phase's stages, which add to it as they run."""

    progress: float
    first_step: int
    step: int
    updates: int = 0
    metrics: Metrics = dataclasses.field(default_factory=dict)

    def log(self, metrics: Metrics) -> None:
        for name, values in metrics.items():
            self.metrics.setdefault(name, []).extend(values)


class Collecting:
    """A `Collect` stage. It is made in two steps, because a buffer's form depends on all of them."""

    def __init__(
        self,
        stage: Collect,
        algorithm: Algorithm,
        state: Slot,
        collector: Collector,
        collector_state: Slot,
        add_slot: Callable[[str, Callable[[], Tree]], Slot],
    ) -> None:
        self._stage, self._state = stage, state
        self._collector, self._collector_state = collector, collector_state
        self._policy = stage.policy or algorithm
        params_spec = output_spec(self._policy.policy_params, state.spec, FLOAT)
        self._roller = collector.bind(self._policy, params_spec)
        self.backend = self._roller.backend
        self._carry = add_slot("carry", lambda: self._roller.carry)
        self.spec = self._roller.spec
        self._processors = []
        for index, processor in enumerate(stage.processors):
            slot = add_slot(f"processor{index}", lambda p=processor: p.init(self.spec))  # type: ignore[misc]
            self.spec = output_spec(processor.process, slot.spec, self.spec)[1]
            self._processors.append((processor, slot))

    def connect(self, storage: Slot, stored: FeedSpec, compile: bool) -> None:
        """Compiles the stage, to add the keys of `stored` to `storage`."""

        def params(clock: tf.Tensor) -> Tree:
            return self._policy.policy_params(self._state.read(), _read_clock(clock)[1])

        def deliver(carry: Tree, batch: Feed) -> Tree:
            self._carry.write(carry)
            for processor, slot in self._processors:
                state, batch = processor.process(slot.read(), batch)
                slot.write(state)
            held = storage.read()
            storage.write(self._stage.into.add(held, {key: batch[key] for key in stored}), held)
            return ()

        def whole(clock: tf.Tensor) -> Tree:
            state, carry, batch, report = self._roller.rollout(
                self._collector_state.read(),
                self._carry.read(),
                params(clock),
                _read_clock(clock)[0],
            )
            self._collector_state.write(state)
            deliver(carry, batch)
            return report

        if self._collector.traced:
            self._whole, self._report_spec = compile_function(whole, [_CLOCK], compile=compile)
            return
        self._fetch, _ = compile_function(
            lambda clock: (self._carry.read(), params(clock)), [_CLOCK], compile=compile
        )
        self._carry_size = len(tf.nest.flatten(self._carry.spec))
        self._deliver, _ = compile_function(
            deliver, [self._carry.spec, self._roller.spec], compile=compile
        )

    def run(self, iteration: Iteration, key: np.ndarray) -> None:
        clock = _clock(key, iteration.progress)
        if self._collector.traced:
            report = tf.nest.pack_sequence_as(self._report_spec, self._whole([clock]))
        else:
            leaves = self._fetch([clock])
            carry, params = leaves[: self._carry_size], leaves[self._carry_size :]
            _, carry, batch, report = self._roller.rollout((), carry, params, key)
            self._deliver([*carry, *tf.nest.flatten(batch)])
        steps, metrics = self._collector.account(report, iteration.step)
        iteration.step += steps
        iteration.log(metrics)


class Updating:
    """An `Update` stage: drawing, learning and priorities, many times over in one call."""

    def __init__(
        self, stage: Update, algorithm: Algorithm, state: Slot, storage: Slot, compile: bool
    ) -> None:
        self._stage, self._state = stage, state
        self._name = f"{algorithm.gin_name()}.{stage.method}"
        method, buffer = getattr(algorithm, stage.method), stage.source
        spec = algorithm.feed_spec() if stage.feed_spec is None else stage.feed_spec

        def update(clock: tf.Tensor) -> tf.Tensor:
            key, progress, repeats = _read_clock(clock)

            def once(carry: Tree, index: tf.Tensor) -> tuple[Tree, Feed]:
                state, held = carry
                sample_key, method_key = random.split(random.fold_in(key, index))
                sample, feed = {}, {"progress": progress}
                if buffer is not None:
                    sample = buffer.sample(
                        held,
                        sample_key,
                        size=stage.batch_size,
                        gamma=algorithm.gamma,
                        progress=progress,
                    )
                    feed = self._create_feed(spec, {**sample, **feed})
                state, outputs = method(state, feed, method_key)
                self._state.check(state)
                outputs = tf.nest.map_structure(tf.convert_to_tensor, outputs)
                if buffer is not None:
                    held = buffer.update(held, sample, outputs)
                scalars = {k: x for k, x in trees.with_paths(outputs).items() if x.shape.rank == 0}
                return (state, held), scalars

            before = state.read(), storage.read()
            count = stage.repeats if stage.per_step is None else repeats
            after, means = loops.repeat(once, before, count)
            state.write(after[0], before[0])
            storage.write(after[1], before[1])
            self._logged = [f"train/{name}" for name in sorted(means)]
            # A sum is not finite if any of its terms is not.
            floats = [leaf for leaf in tf.nest.flatten(after[0]) if leaf.dtype.is_floating]
            probe = sum(tf.cast(tf.reduce_sum(0.0 * leaf), tf.float32) for leaf in floats)
            return tf.stack([*tf.nest.flatten(means), tf.cast(probe, tf.float32)])

        self._update, _ = compile_function(update, [_CLOCK], compile=compile)

    def run(self, iteration: Iteration, key: np.ndarray) -> None:
        stage, first, last = self._stage, iteration.first_step, iteration.step
        repeats = stage.repeats
        if stage.per_step is not None:
            repeats = math.floor(last * stage.per_step) - math.floor(first * stage.per_step)
        if repeats == 0 or (
            stage.every is not None and last // stage.every == first // stage.every
        ):
            return
        (packed,) = self._update([_clock(key, iteration.progress, repeats)])
        values = packed.tolist()
        if not math.isfinite(sum(values)):
            raise RunError(
                f"{self._name} gave NaN or infinity at step {last:,}, in {self._culprits(values)}. "
                "A lower learning rate or smaller rewards may help."
            )
        iteration.updates += repeats
        iteration.log({name: [value] for name, value in zip(self._logged, values, strict=False)})

    def _create_feed(self, spec: FeedSpec, values: Feed) -> Feed:
        try:
            return create_feed_dict(spec, values)
        except UsageError as error:
            raise UsageError(
                f"{self._name} cannot learn from the buffer {type(self._stage.source).__name__}. "
                f"{error}"
            ) from None

    def _culprits(self, values: list[float]) -> str:
        named: dict[str, Any] = dict(zip(self._logged, values, strict=False))
        named |= trees.with_paths(self._state.arrays(), "state")
        bad = [name for name, value in named.items() if not np.isfinite(value).all()]
        return ", ".join(bad[:4]) + (f" and {len(bad) - 4} more" if len(bad) > 4 else "")


def _clock(key: np.ndarray, progress: float, count: int = 1) -> np.ndarray:
    return np.array([*key.tolist(), progress, count], np.float64)


def _read_clock(clock: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    return tf.cast(clock[:2], tf.int32), tf.cast(clock[2], tf.float32), tf.cast(clock[3], tf.int32)

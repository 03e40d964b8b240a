"""The stages of a schedule at work: each is a compiled call over the run's state."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.acting import Policy
from rlzoo.algorithm import Algorithm
from rlzoo.compilation import Slot, compile_function, output_spec
from rlzoo.errors import RunError, UsageError
from rlzoo.feed import FLOAT, Feed, create_feed_dict
from rlzoo.maths import loops, random, trees
from rlzoo.maths.trees import Tree
from rlzoo.samplers import Processor
from rlzoo.samplers.sampler import Collector, Metrics
from rlzoo.schedule import Update
from rlzoo.storage import Storage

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
    """A `Collect` stage. It is made in two steps, as buffers depend on all such stages."""

    def __init__(
        self,
        name: str,
        policy: Policy,
        processors: Sequence[Processor],
        state: Slot,
        collector: Collector,
        collector_state: Slot,
    ) -> None:
        self._policy, self._state = policy, state
        self._collector, self._collector_state = collector, collector_state
        self._roller = collector.bind(policy, output_spec(policy.policy_params, state.spec, FLOAT))
        self._carry = Slot(f"{name}.carry", self._roller.carry)
        self.backend, self.spec, self.slots = self._roller.backend, self._roller.spec, [self._carry]
        self._processors = []
        for index, processor in enumerate(processors):
            slot = Slot(f"{name}.processor{index}", processor.init(self.spec))
            self.spec = output_spec(processor.process, slot.spec, self.spec)[1]
            self._processors.append((processor, slot))
            self.slots.append(slot)

    def connect(self, storages: Sequence[Storage], compile: bool) -> None:
        """Compiles the stage, to add its rollouts to `storages`."""

        def params(clock: tf.Tensor) -> Tree:
            return self._policy.policy_params(self._state.read(), _read_clock(clock)[1])

        def deliver(carry: Tree, batch: Feed) -> Tree:
            self._carry.write(carry)
            for processor, slot in self._processors:
                state, batch = processor.process(slot.read(), batch)
                slot.write(state)
            for storage in storages:
                storage.add(batch)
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
        self,
        stage: Update,
        algorithm: Algorithm,
        state: Slot,
        storage: Storage | None,
        compile: bool,
    ) -> None:
        self._stage, self._algorithm, self._state, self._storage = stage, algorithm, state, storage
        self._name = f"{algorithm.gin_name()}.{stage.method}"
        self._update, _ = compile_function(self._traced, [_CLOCK], compile=compile)

    def run(self, iteration: Iteration, key: np.ndarray) -> None:
        repeats = self._stage.due(iteration.first_step, iteration.step)
        if repeats == 0:
            return
        (packed,) = self._update([_clock(key, iteration.progress, repeats)])
        values = packed.tolist()
        if not math.isfinite(sum(values)):
            raise RunError(
                f"{self._name} gave NaN or infinity at step {iteration.step:,}, in "
                f"{self._culprits(values)}. A lower learning rate or smaller rewards may help."
            )
        iteration.updates += repeats
        iteration.log({name: [value] for name, value in zip(self._logged, values, strict=False)})

    def _traced(self, clock: tf.Tensor) -> tf.Tensor:
        """The mean of each scalar output, then a number that is finite if the state is."""
        stage, storage = self._stage, self._storage
        key, progress, repeats = _read_clock(clock)

        def once(carry: Tree, index: tf.Tensor) -> tuple[Tree, Feed]:
            state, held = carry
            sample_key, method_key = random.split(random.fold_in(key, index))
            sample, feed = self._draw(held, sample_key, progress)
            state, outputs = getattr(self._algorithm, stage.method)(state, feed, method_key)
            self._state.check(state)
            outputs = tf.nest.map_structure(tf.convert_to_tensor, outputs)
            held = storage.buffer.update(held, sample, outputs) if storage else held
            scalars = {k: x for k, x in trees.with_paths(outputs).items() if x.shape.rank == 0}
            return (state, held), scalars

        before = self._state.read(), storage.slot.read() if storage else ()
        after, means = loops.repeat(once, before, repeats if stage.per_step else stage.repeats)
        self._state.write(after[0], before[0])
        if storage:
            storage.slot.write(after[1], before[1])
        self._logged = [f"train/{name}" for name in sorted(means)]
        leaves = zip(tf.nest.flatten(after[0]), tf.nest.flatten(before[0]), strict=True)
        changed = [new for new, old in leaves if new is not old and new.dtype.is_floating]
        total = sum(tf.cast(0 * tf.reduce_sum(leaf), tf.float32) for leaf in changed)
        return tf.stack([*tf.nest.flatten(means), tf.cast(total, tf.float32)])

    def _draw(self, held: Tree, key: tf.Tensor, progress: tf.Tensor) -> tuple[Feed, Feed]:
        """All that the buffer gives, and the feed that is made of it."""
        stage, storage, algorithm = self._stage, self._storage, self._algorithm
        if storage is None:
            return {}, {"progress": progress}
        spec = algorithm.feed_spec() if stage.feed_spec is None else stage.feed_spec
        size = stage.batch_size
        try:
            sample = storage.buffer.sample(
                held, key, size=size, gamma=algorithm.gamma, progress=progress
            )
            return sample, create_feed_dict(spec, {**sample, "progress": progress})
        except UsageError as error:
            others = " or ".join(f"@{name}()" for name in storage.alternatives(spec, size))
            raise UsageError(
                f"{self._name} cannot learn from the buffer {storage.buffer.gin_name()}. {error} "
                + (f"It can from {others}." if others else "No buffer gets that from this sampler.")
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

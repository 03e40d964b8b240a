"""A `Collect` stage at work."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from rlzoo.feed import FLOAT, Feed
from rlzoo.maths import engines
from rlzoo.maths.compilation import Compiled, output_spec
from rlzoo.maths.slots import Slot
from rlzoo.maths.trees import Tree
from rlzoo.samplers import Processor
from rlzoo.samplers.runners import Policy
from rlzoo.samplers.sampler import Collector, Roller
from rlzoo.training.bursts import Link
from rlzoo.training.iteration import CLOCK, Iteration, Running, make_clock, read_clock
from rlzoo.training.storage import Storage


class Collecting:
    """A `Collect` stage before it is connected: buffers depend on all such stages."""

    def __init__(
        self,
        name: str,
        policy: Policy,
        processors: Mapping[str, Processor],
        state: Slot,
        collector: Collector,
        collector_state: Slot,
        carries: list[Slot],
    ) -> None:
        """`carries` are those of the sampler's other stages, and this one's is added."""
        self._policy, self._state = policy, state
        self._collector, self._collector_state = collector, collector_state
        self._params_spec = output_spec(policy.policy_params, state.spec, FLOAT)
        self._roller = collector.bind(policy, self._params_spec)
        # An episode goes on when another policy takes over, and so does a hidden state that fits.
        carries.append(own := Slot(f"{name}.carry", self._roller.carry))
        self._carry = next(slot for slot in carries if slot.spec == own.spec)
        self.backend, self.spec = self._roller.backend, self._roller.spec
        self.slots = {own.name: self._carry}
        self.processors: list[tuple[Processor, Slot]] = []
        for slot_name, processor in processors.items():
            slot = Slot(slot_name, processor.init(self.spec))
            self.spec = output_spec(processor.process, slot.spec, self.spec)[1]
            self.processors.append((processor, slot))
            self.slots[slot_name] = slot

    def connect(self, storages: Sequence[Storage], compile: bool) -> Running:
        """The stage, compiled to add its rollouts to `storages`."""

        def params(clock: tf.Tensor) -> Tree:
            return self._policy.policy_params(self._state.read(), read_clock(clock)[1])

        def deliver(carry: Tree, batch: Feed) -> Tree:
            self._carry.write(carry)
            for processor, slot in self.processors:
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
                read_clock(clock)[0],
            )
            self._collector_state.write(state)
            deliver(carry, batch)
            return report

        if self._collector.traced:
            call = Compiled(whole, [CLOCK], compile=compile)
            self.backend = f"{call.engine}, with the environment"
            return _Traced(call, self._collector)
        likely = engines.likely_for(self._params_spec)
        fetch = Compiled(
            lambda clock: (self._carry.read(), params(clock)),
            [CLOCK],
            compile=compile,
            likely=likely,
        )
        specs = [self._carry.spec, self._roller.spec]
        delivery = Compiled(deliver, specs, compile=compile)
        return _InPython(fetch, self._roller, delivery, self._collector)


@dataclasses.dataclass(frozen=True)
class _Traced(Link):
    call: Compiled
    collector: Collector

    def run(self, iteration: Iteration, key: np.ndarray) -> None:
        self.take(iteration, self.call([make_clock(key, iteration.progress)]))

    def foresee(self, iteration: Iteration) -> int:
        iteration.step += self.collector.fixed_steps
        return 1

    @property
    def can_join(self) -> bool:
        return super().can_join and self.collector.fixed_steps > 0

    def take(self, iteration: Iteration, outputs: list[np.ndarray]) -> None:
        _account(
            self.collector, tf.nest.pack_sequence_as(self.call.output_spec, outputs), iteration
        )


@dataclasses.dataclass(frozen=True)
class _InPython:
    fetch: Compiled
    roller: Roller
    deliver: Compiled
    collector: Collector

    def run(self, iteration: Iteration, key: np.ndarray) -> None:
        leaves = self.fetch([make_clock(key, iteration.progress)])
        size = len(tf.nest.flatten(self.roller.carry))
        iteration.is_waiting = True
        _, carry, batch, report = self.roller.rollout((), leaves[:size], leaves[size:], key)
        iteration.is_waiting = False
        self.deliver([*carry, *tf.nest.flatten(batch)])
        _account(self.collector, report, iteration)


def _account(collector: Collector, report: Tree, iteration: Iteration) -> None:
    steps, metrics = collector.account(report, iteration.step)
    iteration.step += steps
    iteration.log(metrics)

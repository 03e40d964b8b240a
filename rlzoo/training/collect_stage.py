"""A `Collect` stage at work."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from rlzoo.feed import FLOAT, Feed
from rlzoo.maths.compilation import Compiled, output_spec
from rlzoo.maths.slots import Slot
from rlzoo.maths.trees import Tree
from rlzoo.samplers import Processor
from rlzoo.samplers.runners import Policy
from rlzoo.samplers.sampler import Collector
from rlzoo.training.iteration import CLOCK, Iteration, make_clock, read_clock
from rlzoo.training.storage import Storage


class Collecting:
    """A `Collect` stage. It is made in two steps, as buffers depend on all such stages."""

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
        self._roller = collector.bind(policy, output_spec(policy.policy_params, state.spec, FLOAT))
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

    def connect(self, storages: Sequence[Storage], compile: bool) -> None:
        """Compiles the stage, to add its rollouts to `storages`."""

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
            self._whole = Compiled(whole, [CLOCK], compile=compile)
            self.backend = f"{self._whole.engine}, with the environment"
            return
        self._fetch = Compiled(
            lambda clock: (self._carry.read(), params(clock)), [CLOCK], compile=compile
        )
        self._carry_size = len(tf.nest.flatten(self._carry.spec))
        self._deliver = Compiled(deliver, [self._carry.spec, self._roller.spec], compile=compile)

    def run(self, iteration: Iteration, key: np.ndarray) -> None:
        clock = make_clock(key, iteration.progress)
        if self._collector.traced:
            report = tf.nest.pack_sequence_as(self._whole.output_spec, self._whole([clock]))
        else:
            leaves = self._fetch([clock])
            carry, params = leaves[: self._carry_size], leaves[self._carry_size :]
            iteration.is_waiting = True
            _, carry, batch, report = self._roller.rollout((), carry, params, key)
            iteration.is_waiting = False
            self._deliver([*carry, *tf.nest.flatten(batch)])
        steps, metrics = self._collector.account(report, iteration.step)
        iteration.step += steps
        iteration.log(metrics)

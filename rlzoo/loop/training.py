"""The one training loop. It runs any algorithm's schedule, and has no case for any of them."""

import dataclasses
from collections.abc import Sequence

import tensorflow as tf

from rlzoo.algorithm import Algorithm
from rlzoo.errors import UsageError
from rlzoo.loop.assembly import Assembly
from rlzoo.loop.iteration import Iteration
from rlzoo.maths import random
from rlzoo.maths.trees import Tree
from rlzoo.samplers.sampler import World
from rlzoo.schedule import Phase, Updates


@dataclasses.dataclass
class Position:
    """How far a run has come: in all, and within each phase."""

    step: int
    iteration: int
    phase_steps: list[int]
    phase_updates: list[int]


class Trainer:
    """An algorithm, its samplers and its buffers, with all their state. It touches no file."""

    def __init__(
        self, algorithm: Algorithm, world: World, total_steps: int, phases: Sequence[Phase]
    ) -> None:
        self.algorithm, self.world, self.total_steps = algorithm, world, total_steps
        self._phases = phases
        self.position = Position(0, 0, [0] * len(self._phases), [0] * len(self._phases))
        assembly = Assembly(algorithm, self._phases, world)
        self._slots, self._collectors = assembly.slots, assembly.collectors
        self._stages, self.backends = assembly.stages, assembly.backends
        self.state, self.processor_states = assembly.state, assembly.processor_states
        self._loaded = assembly.loaded

    @property
    def progress(self) -> float:
        return min(self.position.step / self.total_steps, 1.0)

    @property
    def collects(self) -> bool:
        return any(phase.collects for phase in self._phases)

    @property
    def finished(self) -> bool:
        return self._current_phase() is None

    @property
    def activity(self) -> str:
        """How far a phase that takes no steps has come. In any other, nothing."""
        index = self._current_phase()
        if index is None:
            return ""
        phase = self._phases[index]
        if phase.collects or not isinstance(phase.until, Updates):
            return ""
        updates = f"{self.position.phase_updates[index]:,} of {phase.until.count:,}"
        return f"phase {index + 1} of {len(self._phases)}, update {updates}"

    @property
    def starved_phases(self) -> list[int]:
        """The numbers, from 1, of phases after the first that were to take steps and took none."""
        steps = enumerate(zip(self._phases, self.position.phase_steps, strict=True), 1)
        return [number for number, (phase, n) in steps if number > 1 and phase.collects and not n]

    def iterate(self) -> Iteration:
        """Runs the stages of the current phase once."""
        position, phase = self.position, self._current_phase()
        assert phase is not None
        iteration = Iteration(self.progress, position.step, position.step)
        for index, stage in enumerate(self._stages[phase]):
            stage.run(iteration, random.make_key(self.world.seed, position.iteration, index))
        position.step = iteration.step
        position.iteration += 1
        position.phase_steps[phase] += iteration.step - iteration.first_step
        position.phase_updates[phase] += iteration.updates
        # A larger total reopens an earlier phase, and then the later ones have to run again.
        for later in range(phase + 1, len(self._phases)):
            position.phase_steps[later] = position.phase_updates[later] = 0
        return iteration

    def milestones(self, every: int) -> tuple[int, ...]:
        """Counts that change every so many steps, and as often in a phase that takes no steps."""
        parts = max(self.total_steps // every, 1)
        stepless = [
            updates * parts // max(phase.until.count, 1)
            for phase, updates in zip(self._phases, self.position.phase_updates, strict=True)
            if isinstance(phase.until, Updates) and not phase.collects
        ]
        return self.position.step // every, *stepless

    def policy_params(self) -> Tree:
        params = self.algorithm.policy_params(self.state.read(), tf.constant(self.progress))
        return tf.nest.map_structure(lambda leaf: tf.convert_to_tensor(leaf).numpy(), params)

    def snapshot(self) -> Tree:
        """All that `start` needs in order to go on as if the run had never stopped."""
        return {
            "position": dataclasses.asdict(self.position),
            "tensors": {name: slot.arrays() for name, slot in self._slots.items()},
            "loaded": list(self._loaded),
            "collectors": {name: c.snapshot() for name, c in self._collectors.items()},
        }

    def start(self, snapshot: Tree | None = None) -> None:
        """Makes the environments, and takes up a snapshot's state if there is one."""
        if snapshot is not None:
            for digest, storage in self._loaded.items():
                if digest not in snapshot["loaded"]:
                    raise UsageError(f"{storage.buffer} no longer holds what the run began with.")
            saved = snapshot["tensors"]
            try:
                if saved.keys() != self._slots.keys():
                    raise UsageError(f"It holds {sorted(saved)}, not {sorted(self._slots)}.")
                for name, slot in self._slots.items():
                    slot.restore(saved[name])
            except UsageError as error:
                raise UsageError(
                    f"The checkpoint does not fit the configuration. {error}"
                ) from None
            self.position = Position(**snapshot["position"])
        for name, collector in self._collectors.items():
            collector.start(snapshot["collectors"][name] if snapshot else None)

    def close(self) -> None:
        for collector in self._collectors.values():
            collector.close()

    def _current_phase(self) -> int | None:
        for index, phase in enumerate(self._phases):
            if phase.collects and self.position.step >= self.total_steps:
                continue
            counts = self.position.phase_steps[index], self.position.phase_updates[index]
            if phase.until is None or not phase.until.is_reached(*counts, self.progress):
                return index
        return None

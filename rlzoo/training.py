"""The one training loop. It runs any algorithm's schedule, and has no case for any of them."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
import psutil
import tensorflow as tf

from rlzoo.algorithm import Algorithm
from rlzoo.buffers import Buffer
from rlzoo.compilation import Slot, compile_function, output_spec
from rlzoo.errors import UsageError
from rlzoo.feed import FLOAT, FeedSpec
from rlzoo.maths import random, trees
from rlzoo.maths.trees import Tree
from rlzoo.samplers.sampler import Collector, World
from rlzoo.schedule import Collect, Phase, Steps, Update
from rlzoo.stages import Collecting, Iteration, Updating


@dataclasses.dataclass
class Position:
    """How far a run has come: in all, and within each phase."""

    step: int
    iteration: int
    phase_steps: list[int]
    phase_updates: list[int]


class Trainer:
    """An algorithm, its samplers and its buffers, with all their state. It touches no file."""

    def __init__(self, algorithm: Algorithm, world: World, total_steps: int) -> None:
        self.algorithm, self.world, self.total_steps = algorithm, world, total_steps
        self._phases = algorithm.schedule()
        self.position = Position(0, 0, [0] * len(self._phases), [0] * len(self._phases))
        self._slots: dict[str, Slot] = {}
        self._collectors: dict[str, Collector] = {}
        key = tf.constant(random.make_key(world.seed, "init"))
        self._state = self._add_slot("algorithm", lambda: algorithm.init(key))
        self._params, self.params_spec = compile_function(
            lambda progress: algorithm.policy_params(self._state.read(), progress),
            [FLOAT],
            compile=False,
        )
        self._stages = self._build_stages()

    @property
    def progress(self) -> float:
        return min(self.position.step / self.total_steps, 1.0)

    @property
    def finished(self) -> bool:
        return self._current_phase() is None

    @property
    def backends(self) -> list[str]:
        """What runs the policy in each of the collecting stages."""
        stages = (stage for phase in self._stages for stage in phase)
        return sorted({stage.backend for stage in stages if isinstance(stage, Collecting)})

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
            if phase.until and not _collects(phase)
        ]
        return self.position.step // every, *stepless

    def policy_params(self) -> Tree:
        return tf.nest.pack_sequence_as(self.params_spec, self._params([np.float32(self.progress)]))

    def snapshot(self) -> Tree:
        """All that `start` needs in order to go on as if the run had never stopped."""
        return {
            "position": dataclasses.asdict(self.position),
            "tensors": {name: slot.arrays() for name, slot in self._slots.items()},
            "collectors": {name: c.snapshot() for name, c in self._collectors.items()},
        }

    def start(self, snapshot: Tree | None = None) -> None:
        """Makes the environments, and takes up a snapshot's state if there is one."""
        if snapshot is not None:
            saved = snapshot["tensors"]
            try:
                if saved.keys() != self._slots.keys():
                    raise UsageError(f"It holds {sorted(saved)}, not {sorted(self._slots)}.")
                for name, slot in self._slots.items():
                    slot.write(saved[name])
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
            if _collects(phase) and self.position.step >= self.total_steps:
                continue
            counts = self.position.phase_steps, self.position.phase_updates
            done = counts[0 if isinstance(phase.until, Steps) else 1][index]
            if phase.until is None or done < phase.until.count:
                return index
        return None

    def _build_stages(self) -> list[list[Collecting | Updating]]:
        stages = {
            (phase_index, index): stage
            for phase_index, phase in enumerate(self._phases)
            for index, stage in enumerate(phase.stages)
        }
        for phase in self._phases:
            if not _collects(phase) and (phase.until is None or isinstance(phase.until, Steps)):
                raise UsageError("A phase that takes no steps needs until=Updates(n) to end it.")
        collects = {at: stage for at, stage in stages.items() if isinstance(stage, Collect)}
        samplers: dict[int, str] = {}
        built: dict[tuple[int, int], Collecting | Updating] = {}
        collecting = {}
        for at, collect in collects.items():
            name = samplers.setdefault(id(collect.sampler), f"sampler{len(samplers)}")
            if name not in self._collectors:
                self._collectors[name] = collect.sampler.open(self.world)
                self._add_slot(name, self._collectors[name].init)
            add_slot = functools.partial(self._add_slot, prefix=f"stage{at[0]}.{at[1]}.")
            built[at] = collecting[at] = Collecting(
                collect,
                self.algorithm,
                self._state,
                self._collectors[name],
                self._slots[name],
                add_slot,
            )

        storages = {id(None): Slot("nothing", ())}
        for buffer in {id(collect.into): collect.into for collect in collects.values()}.values():
            feeding = [collecting[at] for at, collect in collects.items() if collect.into is buffer]
            # A buffer keeps the keys that every one of its sources gives.
            spec = {k: v for k, v in feeding[0].spec.items() if all(k in f.spec for f in feeding)}
            _check_memory(buffer, spec)
            name = f"buffer{len(storages) - 1}"
            storages[id(buffer)] = self._add_slot(name, functools.partial(buffer.init, spec))
            for stage in feeding:
                stage.connect(storages[id(buffer)], spec, self.world.compile)

        for at, update in stages.items():
            if isinstance(update, Update):
                if id(update.source) not in storages:
                    raise UsageError(
                        f"No Collect stage fills {update.source}, which an Update reads."
                    )
                storage = storages[id(update.source)]
                built[at] = Updating(
                    update, self.algorithm, self._state, storage, self.world.compile
                )
        return [
            [built[phase_index, index] for index in range(len(phase.stages))]
            for phase_index, phase in enumerate(self._phases)
        ]

    def _add_slot(self, name: str, init: Callable[[], Tree], prefix: str = "") -> Slot:
        self._slots[prefix + name] = Slot(prefix + name, init())
        return self._slots[prefix + name]


def _collects(phase: Phase) -> bool:
    return any(isinstance(stage, Collect) for stage in phase.stages)


def _check_memory(buffer: Buffer, spec: FeedSpec) -> None:
    needed = trees.byte_size(output_spec(lambda: buffer.init(spec)))
    # A rollout exists as rows, as arrays and as tensors on its way into the buffer.
    needed += 3 * trees.byte_size(spec)
    available = psutil.virtual_memory().available
    if needed > available:
        steps, envs = tf.nest.flatten(spec)[0].shape[:2]
        raise UsageError(
            f"The buffer {buffer}, with rollouts of {steps:,} steps in {envs:,} environments, needs "
            f"{needed / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB is free. Make it, or "
            f"the rollouts, at least {needed / available:,.1f} times smaller."
        )

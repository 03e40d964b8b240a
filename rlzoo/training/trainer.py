"""The one training loop. It runs any algorithm's schedule, and has no case for any of them."""

import contextlib
import copy
import dataclasses
import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.algorithms.base.algorithm import Algorithm
from rlzoo.core.errors import RunError, UsageError
from rlzoo.environments import wrappers
from rlzoo.environments.orders import Order
from rlzoo.maths import random
from rlzoo.maths.trees import Tree
from rlzoo.runs.archives import damaged_blocks
from rlzoo.samplers.sampler import World
from rlzoo.schedule import Phase, Updates
from rlzoo.training.assembly import Assembly
from rlzoo.training.bursts import Burst, Plan
from rlzoo.training.iteration import Iteration
from rlzoo.training.refill import Refill, is_spent, warmup_steps
from rlzoo.training.slot_names import is_of_processor
from rlzoo.training.storage import Storage, salvaged

_log = logging.getLogger(__name__)


@dataclasses.dataclass
class Position:
    """How far a run has come: in all, and within each phase."""

    step: int
    iteration: int
    phase_steps: list[int]
    phase_updates: list[int]

    def advance(self, phase: int, iteration: Iteration) -> None:
        self.step = iteration.step
        self.iteration += 1
        self.phase_steps[phase] += iteration.step - iteration.first_step
        self.phase_updates[phase] += iteration.updates
        # A larger total reopens an earlier phase, and then the later ones have to run again.
        for later in range(phase + 1, len(self.phase_steps)):
            self.phase_steps[later] = self.phase_updates[later] = 0


class Trainer:
    """An algorithm, its samplers and its buffers, with all their state. It touches no file."""

    def __init__(
        self,
        algorithm: Algorithm,
        world: World,
        total_steps: int,
        phases: Sequence[Phase],
        dataset: str | None = None,
    ) -> None:
        self.algorithm, self.world, self.total_steps = algorithm, world, total_steps
        self._phases = phases
        self.position = Position(0, 0, [0] * len(self._phases), [0] * len(self._phases))
        assembly = self._assembly = Assembly(algorithm, self._phases, world, dataset)
        self._digest: str | None = None
        self._slots, self._collectors = assembly.slots, assembly.collectors
        self._stages, self.backends = assembly.stages, assembly.backends
        self.engines = {"acting": "; ".join(self.backends), **assembly.engines}
        self.state, self.processors = assembly.state, assembly.processors
        self._loaded, self._storages = assembly.loaded, assembly.storages
        self._refill = Refill({at: storage.slot.name for at, storage in self._storages.items()})
        # An iteration that has begun and not ended, with its phase.
        self._under_way: tuple[int, Iteration] | None = None

    @property
    def can_snapshot(self) -> bool:
        """False after a failure that may have left the state half changed, or spoilt."""
        return self._under_way is None or self._under_way[1].is_waiting

    @property
    def progress(self) -> float:
        return self._progress_at(self.position)

    @property
    def counts_steps(self) -> bool:
        return any(phase.counts_steps for phase in self._phases)

    @property
    def phase(self) -> int | None:
        return self._phase_at(self.position)

    @property
    def finished(self) -> bool:
        return self.phase is None

    @property
    def activity(self) -> str:
        """How far a phase that takes no steps has come. In any other, nothing."""
        index = self.phase
        if index is None:
            return ""
        phase = self._phases[index]
        if phase.counts_steps or not isinstance(phase.until, Updates):
            return ""
        updates = f"{self.position.phase_updates[index]:,} of {phase.until.count:,}"
        return f"phase {index + 1} of {len(self._phases)}, update {updates}"

    @property
    def starved_phases(self) -> list[int]:
        """The numbers, from 1, of phases after the first that were to take steps and took none."""
        steps = enumerate(zip(self._phases, self.position.phase_steps, strict=True), 1)
        return [
            number for number, (phase, n) in steps if number > 1 and phase.counts_steps and not n
        ]

    def iterate(self) -> Iteration:
        """Runs the stages of the current phase once, or those that a failure has left."""
        return self.iterate_many(1)[0]

    def iterate_many(self, most: float, last_step: float = math.inf) -> list[Iteration]:
        """One iteration, or up to `most` that fit in one call, until one reaches `last_step`."""
        phase = self.phase
        assert phase is not None
        burst = self._assembly.bursts[phase]
        if burst and self._refill.is_over(self.position.step):
            plans = self._plans(burst, phase, min(most, burst.most), last_step)
            self._under_way = phase, plans[0].iteration
            iterations = burst.run(plans)
        else:
            iterations = [self._stage_by_stage(phase)]
        for iteration in iterations:
            self.position.advance(phase, iteration)
        self._under_way = None
        return iterations

    def milestones(self, every: int) -> tuple[int, ...]:
        """Counts that change every so many steps, and as often in a phase that takes no steps."""
        parts = max(self.total_steps // every, 1)
        stepless = [
            updates * parts // max(phase.until.count, 1)
            for phase, updates in zip(self._phases, self.position.phase_updates, strict=True)
            if isinstance(phase.until, Updates) and not phase.counts_steps
        ]
        return self.position.step // every, *stepless

    def policy_params(self) -> Tree:
        params = self.algorithm.policy_params(self.state.read(), tf.constant(self.progress))
        return tf.nest.map_structure(lambda leaf: tf.convert_to_tensor(leaf).numpy(), params)

    def learnt(self) -> Tree:
        """Of a snapshot's tensors, those of the algorithm and of the processors."""
        names = [self.state.name, *filter(is_of_processor, self._slots)]
        return {name: self._slots[name].arrays() for name in names}

    def order(self, order: Order) -> list[Any]:
        """The answers of all the environments that it steps."""
        if not self._collectors:
            raise UsageError(f"{self.algorithm.gin_name()} steps no environment in training.")
        return [x for collector in self._collectors.values() for x in collector.order(order)]

    def snapshot(self) -> Tree:
        """All that `start` needs in order to go on as if the run had never stopped."""
        under_way = self._under_way
        return {
            "under_way": under_way and (under_way[0], dataclasses.asdict(under_way[1])),
            "refill": self._refill.snapshot(),
            "position": dataclasses.asdict(self.position),
            "tensors": {name: slot.arrays() for name, slot in self._slots.items()},
            "loaded": list(self._loaded),
            "dataset": self._digest,
            "collectors": {name: c.snapshot() for name, c in self._collectors.items()},
        }

    def start(self, snapshot: Tree | None = None) -> None:
        """Makes the environments, and takes up a snapshot's state if there is one."""
        wrappers.refuse_observation_statistics(self.world.example)
        if snapshot is not None:
            for digest, storage in self._loaded.items():
                if digest not in snapshot["loaded"]:
                    raise UsageError(f"{storage.buffer} no longer holds what the run began with.")
            self._restore(snapshot)
        else:
            self._digest = self._assembly.load()
        for name, collector in self._collectors.items():
            collector.start(snapshot["collectors"][name] if snapshot else None)

    def require_same_dataset(self) -> None:
        if self._assembly.dataset_digest() != self._digest:
            raise UsageError(
                "train.dataset does not hold the steps that the run began with. To learn from "
                "others, start a new run with this one as its train.initial_weights."
            )

    def close(self) -> None:
        self._assembly.close()

    def _plans(self, burst: Burst, phase: int, most: float, last_step: float) -> list[Plan]:
        ahead, plans = copy.deepcopy(self.position), list[Plan]()
        while not plans or (
            len(plans) < most and ahead.step < last_step and self._phase_at(ahead) == phase
        ):
            keys = [self._key(ahead, index) for index in range(len(self._stages[phase]))]
            plans.append(burst.plan(self._begun_at(ahead), keys))
            ahead.advance(phase, plans[-1].iteration)
        return plans

    def _stage_by_stage(self, phase: int) -> Iteration:
        if self._under_way is None or self._under_way[0] != phase:
            self._under_way = phase, self._begun_at(self.position)
        iteration, plan = self._under_way[1], self._phases[phase]
        iteration.is_waiting = False
        for index in range(iteration.stages_done, len(plan.stages)):
            if self._refill.admits(plan.stages[index], plan, iteration):
                self._stages[phase][index].run(iteration, self._key(self.position, index))
            iteration.stages_done += 1
        if self._refill.empty and not (plan.collects or iteration.updates):
            raise RunError(
                "All that this phase learns from was lost to damage, and it takes no steps. "
                "Resume with a larger total_steps, to collect more."
            )
        return iteration

    def _begun_at(self, position: Position) -> Iteration:
        return Iteration(self._progress_at(position), position.step, position.step)

    def _key(self, position: Position, stage: int) -> np.ndarray:
        return random.make_key(self.world.seed, position.iteration, stage)

    def _restore(self, snapshot: Tree) -> None:
        self.position = Position(**snapshot["position"])
        self._refill.restore(snapshot["refill"])
        if under_way := snapshot["under_way"]:
            self._under_way = under_way[0], Iteration(**under_way[1])
        saved, self._digest = snapshot["tensors"], snapshot.get("dataset")
        reloaded = self._reloaded(saved)
        storages = {storage.slot.name: storage for storage in self._storages.values()}
        try:
            if saved.keys() != self._slots.keys():
                raise UsageError(f"It holds {sorted(saved)}, not {sorted(self._slots)}.")
            for name, slot in self._slots.items():
                if name in reloaded:
                    continue
                if name in storages:
                    self._restore_buffer(storages[name], saved[name])
                else:
                    slot.restore(saved[name])
        except UsageError as error:
            raise UsageError(f"The checkpoint does not fit the configuration. {error}") from None

    def _reloaded(self, saved: Tree) -> list[str]:
        """Fills damaged buffers again that held the dataset alone, and gives their names."""
        names = [storage.slot.name for storage in self._assembly.prefilled]
        steps = zip(self._phases, self.position.phase_steps, strict=True)
        has_stepped = any(count for phase, count in steps if phase.collects)
        if has_stepped or not any(damaged_blocks(saved.get(name, ())) for name in names):
            return []
        self.require_same_dataset()
        self._assembly.load()
        _log.warning("The replay buffer was damaged, and is filled from the dataset again.")
        return names

    def _restore_buffer(self, storage: Storage, saved: Tree) -> None:
        has_begun = self._under_way is not None and self._under_way[1].stages_done > 0
        if is_spent(self._phases, storage.buffer) and not has_begun:
            # It may be damaged, or of another length, since nothing will read it.
            with contextlib.suppress(UsageError):
                storage.slot.restore(saved)
        elif damaged_blocks(saved):
            storage.slot.check(saved)
            self._salvage(storage, saved)
        else:
            storage.slot.restore(saved)

    def _salvage(self, storage: Storage, saved: Tree) -> None:
        kept, loss = 0, "all that it held"
        if salvage := salvaged(storage.buffer, saved):
            storage.slot.restore(salvage.storage)
            kept = salvage.kept
            loss = f"{salvage.held - kept:,} of its {salvage.held:,} transitions"
        warmup = min(warmup_steps(self._phases, storage.buffer), self.position.phase_steps[0])
        wait = max(warmup - kept, 0)
        self._refill.note(storage.slot.name, is_empty=not kept, until=self.position.step + wait)
        _log.warning(
            f"No checkpoint is whole, and the buffer {storage.buffer.gin_name()} has lost {loss} "
            "to damaged blocks. The run goes on with the rest, so this resume is not exact."
            + (f" Learning waits for {wait:,} new steps, as in the warm-up." if wait else "")
        )

    def _progress_at(self, position: Position) -> float:
        return min(position.step / self.total_steps, 1.0)

    def _phase_at(self, position: Position) -> int | None:
        progress = self._progress_at(position)
        for index, phase in enumerate(self._phases):
            if position.step >= self.total_steps and phase.counts_steps:
                continue
            counts = position.phase_steps[index], position.phase_updates[index]
            if phase.until is None or not phase.until.is_reached(*counts, progress):
                return index
        return None

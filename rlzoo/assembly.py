"""From a schedule to stages that are ready to run, and the state that they share."""

from collections.abc import Sequence

import tensorflow as tf

from rlzoo.algorithm import Algorithm
from rlzoo.compilation import Slot
from rlzoo.errors import UsageError
from rlzoo.maths import random
from rlzoo.samplers.sampler import Collector, World
from rlzoo.schedule import Collect, Phase, Update
from rlzoo.stages import Collecting, Updating
from rlzoo.storage import Storage


class Assembly:
    """Every stage is traced here, so parts that do not fit are refused before the first step.

    Attributes:
        state: The algorithm's state.
        slots: That and every other tree of tensors, by the name that it has in a checkpoint.
        collectors: The samplers at work, likewise.
        stages: For each phase, its stages.
    """

    def __init__(self, algorithm: Algorithm, phases: Sequence[Phase], world: World) -> None:
        self._algorithm, self._world = algorithm, world
        key = tf.constant(random.make_key(world.seed, "init"))
        self.state = Slot("algorithm", algorithm.init(key))
        self.slots = {self.state.name: self.state}
        self.collectors: dict[str, Collector] = {}
        self._sampler_names: dict[int, str] = {}

        every_stage = [stage for phase in phases for stage in phase.stages]
        collects = {id(s): s for s in every_stage if isinstance(s, Collect)}
        collecting = {
            at: self._collecting(s, index) for index, (at, s) in enumerate(collects.items())
        }
        self._storages: dict[int, Storage] = {}
        for at, buffer in {id(b): b for s in collects.values() for b in s.buffers}.items():
            sources = [
                collecting[id(s)].spec for s in collects.values() if at in map(id, s.buffers)
            ]
            storage = Storage.create(f"buffer{len(self._storages)}", buffer, sources)
            self._storages[at], self.slots[storage.slot.name] = storage, storage.slot
        for at, stage in collects.items():
            collecting[at].connect([self._storages[id(b)] for b in stage.buffers], world.compile)

        # A stage that stands in several phases is compiled once.
        updates = {id(s): s for s in every_stage if isinstance(s, Update)}
        built: dict[int, Collecting | Updating] = {
            at: self._updating(s) for at, s in updates.items()
        }
        built |= collecting
        self.stages = [[built[id(stage)] for stage in phase.stages] for phase in phases]
        self.backends = sorted({stage.backend for stage in collecting.values()})

    def _collecting(self, stage: Collect, index: int) -> Collecting:
        name = self._sampler_names.setdefault(id(stage.sampler), f"sampler{len(self.collectors)}")
        if name not in self.collectors:
            self.collectors[name] = stage.sampler.open(self._world)
            self.slots[name] = Slot(name, self.collectors[name].init())
        policy = stage.policy or self._algorithm
        collecting = Collecting(
            f"collect{index}",
            policy,
            stage.processors,
            self.state,
            self.collectors[name],
            self.slots[name],
        )
        self.slots |= {slot.name: slot for slot in collecting.slots}
        return collecting

    def _updating(self, stage: Update) -> Updating:
        storage = self._storages.get(id(stage.source))
        if stage.source is not None and storage is None:
            raise UsageError(f"No Collect stage fills {stage.source}, which an Update reads.")
        return Updating(stage, self._algorithm, self.state, storage, self._world.compile)

"""From a schedule to stages that are ready to run, and the state that they share."""

import contextlib
import dataclasses
import functools
from collections.abc import Sequence

import tensorflow as tf

from rlzoo.algorithms.base.algorithm import Algorithm
from rlzoo.buffers import Buffer
from rlzoo.core.errors import UsageError
from rlzoo.environments import wrappers
from rlzoo.environments.goals import Judge
from rlzoo.feed import FeedSpec
from rlzoo.maths import random, trees
from rlzoo.maths.slots import Slot
from rlzoo.samplers.sampler import Collector, World
from rlzoo.schedule import Collect, Imagine, Offline, Phase, Update
from rlzoo.training.bursts import Burst
from rlzoo.training.collect_stage import Collecting
from rlzoo.training.imagine_stage import Imagining
from rlzoo.training.iteration import Running
from rlzoo.training.loading import Counting, Loading
from rlzoo.training.slot_names import buffer_names, collect_names, processor_names, stages_of
from rlzoo.training.storage import Storage
from rlzoo.training.update_stage import Updating


class Assembly:
    """Every stage is traced here, so parts that do not fit are refused before the first step.

    Attributes:
        state: The algorithm's state.
        processors: For each `Collect` stage, its processors with their states.
        slots: These and every other tree of tensors that changes, by its name in a checkpoint.
        collectors: The samplers at work, likewise.
        storages: The buffers that stages fill, by their ids.
        loaded: The buffers that no stage fills, by a digest, which is all that a checkpoint holds.
        stages: For each phase, its stages.
        bursts: For each phase, those as one loop, if they can be.
        backends: What runs the policies.
        engines: What runs each method that updates.
    """

    def __init__(
        self, algorithm: Algorithm, phases: Sequence[Phase], world: World, dataset: str | None
    ) -> None:
        self._algorithm, self._world, self._dataset = algorithm, world, dataset
        self._held = contextlib.ExitStack()
        if algorithm.needs_dataset and not dataset:
            raise UsageError(
                f"{algorithm.gin_name()} learns from a dataset. Make one with `rlzoo record`, and "
                "pass its folder as --dataset, or bind train.dataset."
            )
        key = tf.constant(random.make_key(world.seed, "init"))
        self.state = Slot("algorithm", algorithm.init(key))
        self.slots = {self.state.name: self.state}
        self.collectors: dict[str, Collector] = {}
        self.loaded: dict[str, Storage] = {}
        self._sampler_names: dict[int, str] = {}
        self._carries: dict[str, list[Slot]] = {}
        self._buffer_names = buffer_names(phases)

        collects = stages_of(phases, Collect)
        collecting = {id(s): self._collecting(name, s) for name, s in collect_names(phases).items()}
        fillers = [(s.buffers, collecting[id(s)].spec) for s in collects]
        if dataset:
            self._load = load = algorithm.load()
            if collects and wrappers.scales_rewards(world.example):
                raise UsageError(
                    "A wrapper normalises or clips the environment's rewards and not the "
                    "dataset's, and replay would mix the two. Take it out, and use the "
                    "algorithm's clip_rewards, which applies to both."
                )
            like = next((spec for into, spec in fillers if id(load.into[0]) in map(id, into)), None)
            self._loading = Loading(load, world, self.state, like)
            fillers.append((load.into, self._loading.spec))
        self.storages: dict[int, Storage] = {}
        for at, buffer in {id(b): b for into, _ in fillers for b in into}.items():
            self._new_storage(buffer, [spec for into, spec in fillers if at in map(id, into)])
        built: dict[int, Running] = {}
        for s in collects:
            into = [self.storages[id(buffer)] for buffer in s.buffers]
            built[id(s)] = collecting[id(s)].connect(into, world.compile)
        built |= {id(s): Counting(s.steps) for s in stages_of(phases, Offline)}
        built |= {id(s): self._imagining(s) for s in stages_of(phases, Imagine)}
        updating = {id(s): self._updating(s) for s in stages_of(phases, Update)}
        built |= updating
        self.engines = {k: x for stage in updating.values() for k, x in stage.engines.items()}
        self.stages = [[built[id(stage)] for stage in phase.stages] for phase in phases]
        both = zip(phases, self.stages, strict=True)
        self.bursts = [Burst.of(stages) if phase.collects else None for phase, stages in both]
        self.processors = [stage.processors for stage in collecting.values()]
        self.backends = sorted({stage.backend for stage in collecting.values()})

    @property
    def prefilled(self) -> list[Storage]:
        """The buffers that the dataset goes into."""
        return [self.storages[id(b)] for b in self._load.into] if self._dataset else []

    def load(self) -> str | None:
        """Puts the dataset, if there is one, into those. Gives its digest."""
        return self._loading.run(self._dataset, self.prefilled) if self._dataset else None

    def dataset_digest(self) -> str | None:
        return trees.digest(self._loading.steps(self._dataset)) if self._dataset else None

    def close(self) -> None:
        with self._held:
            for collector in self.collectors.values():
                collector.close()

    def _collecting(self, stage_name: str, stage: Collect) -> Collecting:
        name = self._sampler_names.setdefault(id(stage.sampler), f"sampler{len(self.collectors)}")
        if name not in self.collectors:
            self.collectors[name] = stage.sampler.open(self._world)
            self.slots[name] = Slot(name, self.collectors[name].init())
        policy = stage.policy or self._algorithm
        collecting = Collecting(
            stage_name,
            policy,
            processor_names(stage_name, stage),
            self.state,
            self.collectors[name],
            self.slots[name],
            self._carries.setdefault(name, []),
        )
        self.slots |= collecting.slots
        return collecting

    def _imagining(self, stage: Imagine) -> Imagining:
        imagining = Imagining(stage, self._algorithm, self.state, self._filled(stage.source))
        storage = self.storages.get(id(stage.into))
        imagining.connect(
            storage or self._new_storage(stage.into, [imagining.spec]), self._world.compile
        )
        return imagining

    def _updating(self, stage: Update) -> Updating:
        if stage.window.hindsight:
            window = dataclasses.replace(stage.window, judge=self._judge)
            stage = dataclasses.replace(stage, window=window)
        draws = [(self._filled(buffer), size) for buffer, size in stage.draws]
        beside = {key: (self._filled(buffer), size) for key, (buffer, size) in stage.beside.items()}
        return Updating(stage, self._algorithm, self.state, draws, beside, self._world.compile)

    @functools.cached_property
    def _judge(self) -> Judge:
        with contextlib.ExitStack() as held:
            env = held.enter_context(contextlib.closing(self._world.make_python_env()))
            judge, self._held = Judge(env, self._world.spaces), held.pop_all()
        return judge

    def _new_storage(self, buffer: Buffer, sources: Sequence[FeedSpec]) -> Storage:
        storage = Storage.create(self._buffer_names[id(buffer)], buffer, sources)
        self.storages[id(buffer)], self.slots[storage.slot.name] = storage, storage.slot
        return storage

    def _filled(self, buffer: Buffer) -> Storage:
        if id(buffer) in self.storages:
            return self.storages[id(buffer)]
        contents = buffer.load(self._world.spaces)
        if (digest := trees.digest(contents)) not in self.loaded:
            self.loaded[digest] = Storage(buffer, {}, Slot("loaded", contents))
        return dataclasses.replace(self.loaded[digest], buffer=buffer)

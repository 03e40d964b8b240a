"""The names under which a checkpoint holds the state of a schedule's parts."""

from collections.abc import Sequence
from typing import TypeVar

from rlzoo.samplers import Processor
from rlzoo.schedule import Collect, Imagine, Offline, Phase, Update

_Stage = TypeVar("_Stage", Collect, Imagine, Offline, Update)


def stages_of(phases: Sequence[Phase], kind: type[_Stage]) -> list[_Stage]:
    """In order. One that stands in several places comes once."""
    stages = (stage for phase in phases for stage in phase.stages)
    return list({id(stage): stage for stage in stages if isinstance(stage, kind)}.values())


def collect_names(phases: Sequence[Phase]) -> dict[str, Collect]:
    return {f"collect{index}": stage for index, stage in enumerate(stages_of(phases, Collect))}


def processor_names(name: str, stage: Collect) -> dict[str, Processor]:
    """Those of the `Collect` stage that has that name."""
    return {f"{name}.processor{index}": x for index, x in enumerate(stage.processors)}


def is_of_processor(name: str) -> bool:
    return ".processor" in name


def buffer_names(phases: Sequence[Phase]) -> dict[int, str]:
    """Those that a stage fills, by their ids."""
    buffers = [buffer for stage in stages_of(phases, Collect) for buffer in stage.buffers]
    buffers += [stage.into for stage in stages_of(phases, Imagine)]
    buffers += [stage.source for stage in stages_of(phases, Offline)]
    return {at: f"buffer{index}" for index, at in enumerate(dict.fromkeys(map(id, buffers)))}

"""The task and the demonstrations that an algorithm's settings call for."""

import contextlib
import dataclasses
import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlzoo.algorithms.base.algorithm import Algorithm
from rlzoo.buffers import FromDemonstrations, Hindsight
from rlzoo.buffers.datasets.writer import write_episodes
from rlzoo.core.component import Component
from rlzoo.environments.factory import spaces_of
from rlzoo.networks import ImageEncoder, SmallCNN
from rlzoo.tools.check.tasks import FollowTheSign, FollowYourSigns, GuessTheSign
from rlzoo.training.experiment import Experiment
from rlzoo.training.protocols import TaskSampler


def task_for(algorithm: Algorithm) -> type[FollowTheSign | FollowYourSigns]:
    if algorithm.multi_agent:
        return FollowYourSigns
    return GuessTheSign if isinstance(algorithm.sampler, TaskSampler) else FollowTheSign


@contextlib.contextmanager
def experiment_for(algorithm: Algorithm, continuous: bool) -> Iterator[Experiment]:
    task, parts = task_for(algorithm), list(_parts(algorithm))
    sides = [max(x.least_side, SmallCNN.least_side) for x in parts if isinstance(x, ImageEncoder)]
    form: dict[str, Any] = {
        "masked": algorithm.takes_masks,
        "pixels": max(sides, default=0),
        "goals": any(isinstance(part, Hindsight) for part in parts),
    }
    env = functools.partial(task, continuous, **form)
    with tempfile.TemporaryDirectory() as folder:
        if algorithm.needs_dataset or any(isinstance(part, FromDemonstrations) for part in parts):
            shown = FollowTheSign(continuous, **form)
            episodes = map(shown.demonstration, range(100, 140))
            write_episodes(Path(folder), episodes, spaces_of(shown), None, "rule")
        dataset = folder if algorithm.needs_dataset else None
        yield Experiment(
            _given(algorithm, folder), env, dataset=dataset, total_steps=task.total_steps
        )


def _parts(value: Any) -> Iterator[Component]:
    if isinstance(value, Component):
        yield value
        value = tuple(getattr(value, name) for name in value.settings())
    for item in value if isinstance(value, tuple) else ():
        yield from _parts(item)


def _given(value: Any, folder: str) -> Any:
    """A tree of parts, in which all that learn from demonstrations have those in the folder."""
    if not any(isinstance(part, FromDemonstrations) for part in _parts(value)):
        return value
    if isinstance(value, tuple):
        return tuple(_given(item, folder) for item in value)
    fields = {name: _given(getattr(value, name), folder) for name in value.settings()}
    own = {"demonstrations": folder} if isinstance(value, FromDemonstrations) else {}
    return dataclasses.replace(value, **fields | own)

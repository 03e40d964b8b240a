"""A checkpoint's tensors, found by the part of the algorithm that they belong to."""

import math
from collections.abc import Sequence

import tensorflow as tf

from rlzoo.algorithms.base.algorithm import Algorithm
from rlzoo.buffers import Buffer
from rlzoo.core.errors import UsageError
from rlzoo.maths import random
from rlzoo.maths.slots import Slot
from rlzoo.maths.trees import Tree
from rlzoo.runs.checkpoints import Checkpoints
from rlzoo.runs.folder import RunFolder
from rlzoo.samplers import Processor
from rlzoo.training.protocols import RewardScaler
from rlzoo.training.slot_names import buffer_names, collect_names, is_of_processor, processor_names


class SavedState:
    """A run's state. `algorithm` is the run's own, whose schedule named what it holds."""

    def __init__(self, folder: RunFolder, algorithm: Algorithm, which: str = "last") -> None:
        self._folder, self._algorithm = folder, algorithm
        checkpoint = Checkpoints(folder.checkpoints, algorithm).load_weights(which)
        self.policy, self._tensors = checkpoint["policy"], checkpoint["training"]["tensors"]

    @property
    def has_processors(self) -> bool:
        return any(map(is_of_processor, self._tensors))

    def of_algorithm(self) -> Tree:
        return self._slot("algorithm")

    def for_judging(self) -> tuple[Tree, float]:
        """The algorithm's state as tensors, and the `reward_scale` of its values."""
        slot = Slot("algorithm", self._algorithm.init(tf.constant(random.make_key())))
        slot.restore(self.of_algorithm())
        return slot.read(), reward_scale(self.of_processors() if self.has_processors else [])

    def of_buffer(self, buffer: Buffer) -> Tree:
        """Large arrays are left on the disk, as `Blocks`."""
        return self._slot(buffer_names(self._algorithm.schedule())[id(buffer)])

    def of_processors(self) -> list[list[tuple[Processor, Tree]]]:
        """For each `Collect` stage, its processors with their states."""
        return [
            [(x, self._slot(slot)) for slot, x in processor_names(name, stage).items()]
            for name, stage in collect_names(self._algorithm.schedule()).items()
        ]

    def _slot(self, name: str) -> Tree:
        if name not in self._tensors:
            raise UsageError(
                f"The checkpoint has no '{name}', so it does not fit {self._folder.resolved}."
            )
        return self._tensors[name]


def reward_scale(stages: Sequence[Sequence[tuple[Processor, Tree]]]) -> float:
    """What the rewards that the values were last fitted to had been multiplied by."""
    latest = (pair for stage in stages[-1:] for pair in stage)
    return math.prod(float(x.reward_scale(own)) for x, own in latest if isinstance(x, RewardScaler))

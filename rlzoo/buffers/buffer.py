"""The interface of a buffer."""

import abc
import dataclasses
from typing import Any, ClassVar

import tensorflow as tf

from rlzoo.buffers.salvage import Salvage
from rlzoo.buffers.windows import Window
from rlzoo.core.component import Component
from rlzoo.core.errors import UsageError
from rlzoo.feed import Feed, FeedSpec
from rlzoo.maths.trees import Tree
from rlzoo.spaces import Spaces


@dataclasses.dataclass(frozen=True)
class Buffer(Component, abc.ABC):
    """Pure functions over a tree of storage, which the framework compiles to change in place."""

    # False if `add` replaces all that it holds.
    accumulates: ClassVar[bool] = True

    @abc.abstractmethod
    def init(self, spec: FeedSpec) -> Tree:
        """Empty storage for rollouts of the given spec, whose leading axes are [time, env]."""

    def load(self, spaces: Spaces) -> Tree:
        """The storage of a buffer that no stage fills."""
        raise UsageError(f"No Collect stage fills {self}, which another stage reads.")

    @abc.abstractmethod
    def add(self, storage: Tree, rollout: Feed) -> Tree:
        """The storage with one more rollout in it."""

    @abc.abstractmethod
    def sample(
        self, storage: Tree, key: tf.Tensor, *, size: int | None, gamma: float, progress: tf.Tensor
    ) -> Feed:
        """Values for one feed."""

    def sample_windows(
        self, storage: Tree, key: tf.Tensor, window: Window, state: Tree, **settings: Any
    ) -> Feed:
        """`sample`, from runs of consecutive steps. `state` is the algorithm's, for transforms."""
        if window != Window():
            raise UsageError(
                "Memory, the previous action, reward signals and hindsight need runs of "
                "consecutive steps, which this buffer does not give."
            )
        return self.sample(storage, key, **settings)

    def update(self, storage: Tree, sample: Feed, outputs: Feed) -> Tree:
        """The storage after the algorithm has learnt from `sample` and returned `outputs`."""
        return storage

    def salvage(self, storage: Tree, lost: Tree) -> Salvage | None:
        """What is whole of saved storage, or None to start empty.

        For each leaf, `lost` has NumPy flags along its first axis. Those rows cannot be read.
        """
        return None

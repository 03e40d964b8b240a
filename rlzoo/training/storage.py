"""A buffer's place in a run, and the checks that it suits the machine and the algorithm."""

import dataclasses
import gc
import inspect
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from rlzoo.buffers import Buffer
from rlzoo.buffers.salvage import Salvage
from rlzoo.buffers.windows import Window
from rlzoo.core import ram
from rlzoo.core.component import Component
from rlzoo.core.errors import UsageError
from rlzoo.feed import Feed, FeedSpec, create_feed_dict
from rlzoo.maths import random, trees
from rlzoo.maths.compilation import output_spec
from rlzoo.maths.slots import Slot
from rlzoo.maths.trees import Tree
from rlzoo.runs.archives import Blocks

_WORTH_COLLECTING = 100_000_000


@dataclasses.dataclass(frozen=True)
class Storage:
    """A buffer with its contents. `spec` is that of the rollouts that it takes."""

    buffer: Buffer
    spec: FeedSpec
    slot: Slot

    @classmethod
    def create(cls, name: str, buffer: Buffer, sources: Sequence[FeedSpec]) -> "Storage":
        """Empty storage for the keys that every one of the sources gives."""
        spec = {key: x for key, x in sources[0].items() if all(key in other for other in sources)}
        _check_memory(buffer, spec)
        return cls(buffer, spec, Slot(name, buffer.init(spec)))

    def add(self, rollout: Feed) -> None:
        held = self.slot.read()
        self.slot.write(self.buffer.add(held, {key: rollout[key] for key in self.spec}), held)

    def alternatives(self, feed_spec: FeedSpec, size: int | None, window: Window) -> list[str]:
        """The names of the buffers that, with their defaults, could give such a feed."""

        def draw(buffer: Buffer) -> Feed:
            key, progress = tf.constant(random.make_key()), tf.constant(0.0)
            sample = buffer.sample_windows(
                buffer.init(self.spec), key, plain, (), size=size, gamma=1, progress=progress
            )
            return create_feed_dict(feed_spec, sample)

        # Transforms need the algorithm's state, so one that changes nothing stands for each.
        same = tuple(lambda state, steps: steps for _ in window.transforms)
        names, plain = [], dataclasses.replace(window, transforms=same, hindsight=None)
        for name, kind in Component.kinds.items():
            if issubclass(kind, Buffer) and not inspect.isabstract(kind):
                try:
                    output_spec(lambda: draw(kind()))  # noqa: B023
                except (ValueError, TypeError, KeyError):
                    continue
                names.append(name)
        return names


def salvaged(buffer: Buffer, saved: Tree) -> Salvage | None:
    """What is whole of a buffer's saved storage, or None if the buffer cannot tell."""

    def lost_rows(leaf: Tree) -> np.ndarray:
        return leaf.lost_rows() if isinstance(leaf, Blocks) else np.zeros(leaf.shape[:1], bool)

    salvage = buffer.salvage(saved, tf.nest.map_structure(lost_rows, saved))
    # A subclass may hold more than the method that it inherits knows of.
    is_all = salvage and trees.with_paths(salvage.storage).keys() == trees.with_paths(saved).keys()
    return salvage if is_all else None


def _check_memory(buffer: Buffer, spec: FeedSpec) -> None:
    needed = trees.byte_size(output_spec(lambda: buffer.init(spec)))
    # A rollout exists as rows, as arrays and as tensors on its way into the buffer.
    needed += 3 * trees.byte_size(spec)
    if needed > _WORTH_COLLECTING:
        # An earlier run's buffers are held by its graphs, which refer to each other.
        gc.collect()
    available = ram.available()
    if needed > available:
        steps = " x ".join(f"{n:,}" for n in spec["first" if "first" in spec else "reward"].shape)
        raise UsageError(
            f"The buffer {buffer}, with rollouts of {steps} steps, "
            f"needs {needed / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB is free. Make "
            f"it, or the rollouts, at least {needed / available:,.1f} times smaller."
        )

"""Learning from a dataset: a `Load` at work, and an `Offline` stage."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from rlzoo.buffers.datasets.reader import read_episodes
from rlzoo.core.errors import UsageError
from rlzoo.feed import Feed, FeedSpec
from rlzoo.maths import loops, trees
from rlzoo.maths.compilation import Compiled, output_spec
from rlzoo.maths.slots import Slot
from rlzoo.maths.trees import Tree
from rlzoo.samplers.sampler import World, rollout_spec
from rlzoo.schedule import Load
from rlzoo.training.iteration import Iteration
from rlzoo.training.storage import Storage

# Of a rollout, where no sampler fills the buffers too.
_STEPS = 64


@dataclasses.dataclass(frozen=True)
class Counting:
    steps: int

    def run(self, iteration: Iteration, key: np.ndarray) -> None:
        iteration.step += self.steps


class Loading:
    """The dataset's steps are cut into a lane for each environment, and those into rollouts.

    Attributes:
        spec: Of such a rollout, as buffers get it.
    """

    def __init__(self, load: Load, world: World, state: Slot, like: FeedSpec | None) -> None:
        self._load, self._world, self._state = load, world, state
        self._shape = tuple(like["first"].shape) if like else (_STEPS, 1)
        self._raw = rollout_spec(world.spaces, {}, *self._shape)
        self.spec = output_spec(lambda raw: self._adopted(state.read(), raw)[1], self._raw)

    def steps(self, path: str) -> Feed:
        episodes = map(_transitions, read_episodes(path, self._world.spaces))
        return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *episodes)

    def run(self, path: str, storages: Sequence[Storage]) -> str:
        """Gives the digest of the steps."""
        digest = trees.digest(steps := self.steps(path))
        (length, lanes), count = self._shape, len(steps["first"])
        rollouts = math.ceil(count / (length * lanes))
        for buffer in (storage.buffer for storage in storages):
            if getattr(buffer, "capacity", math.inf) < count:
                raise UsageError(
                    f"The dataset {path} has {count:,} steps, which do not fit in the buffer. "
                    f"Raise {buffer.gin_name()}.capacity."
                )
        # The last rollout is filled up with the first steps again.
        order = (np.arange(rollouts * length * lanes) % count).reshape(lanes, -1).T
        steps = tf.nest.map_structure(lambda leaf: leaf[order], steps)
        steps["first"][0] = True

        def load(raw: Feed) -> Tree:
            state, steps = self._adopted(self._state.read(), raw)
            self._state.write(state)

            def add(held: Tree, rollout: Feed) -> tuple[Tree, Tree]:
                own = ({key: rollout[key] for key in storage.spec} for storage in storages)
                return [s.buffer.add(*x) for s, *x in zip(storages, held, own, strict=True)], ()

            before = [storage.slot.read() for storage in storages]
            after, _ = loops.scan(add, before, trees.split_axis(steps, rollouts, length))
            for storage, new, old in zip(storages, after, before, strict=True):
                storage.slot.write(new, old)
            return ()

        compiled = Compiled(load, [trees.spec_of(steps)], compile=self._world.compile)
        compiled(tf.nest.flatten(steps))
        return digest

    def _adopted(self, state: Tree, steps: Feed) -> tuple[Tree, Feed]:
        for processor in self._load.processors:
            steps = processor.process(processor.init(trees.spec_of(steps)), steps)[1]
        return self._load.method(state, steps)


def _transitions(episode: Feed) -> Feed:
    seen, count = episode.pop("observations"), len(episode["reward"])
    return episode | {
        "observation": tf.nest.map_structure(lambda x: x[:-1], seen),
        "next_observation": tf.nest.map_structure(lambda x: x[1:], seen),
        "first": np.arange(count) == 0,
    }

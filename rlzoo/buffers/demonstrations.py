"""A buffer that holds a Minari dataset from the start, and takes no rollouts."""

import dataclasses
import os
from typing import NoReturn

import numpy as np
import tensorflow as tf

from rlzoo.buffers.buffer import Buffer
from rlzoo.buffers.datasets.reader import locate, read_episodes
from rlzoo.core.component import Component, setting
from rlzoo.core.errors import UsageError
from rlzoo.feed import Feed, FeedSpec
from rlzoo.maths import random, trees
from rlzoo.maths.annealing import adjustable
from rlzoo.maths.trees import Tree
from rlzoo.spaces import Spaces

_MEANING = "The folder of a Minari dataset, or its id."


@dataclasses.dataclass(frozen=True)
class Demonstrations(Buffer):
    """Gives uniform batches of demonstrated transitions, like a replay buffer."""

    path: str = setting("", _MEANING)
    in_order: bool = setting(
        False, "Give about a batch's number of steps as [time, lane, ...], from episodes' starts."
    )

    def load(self, spaces: Spaces) -> Tree:
        episodes = read_episodes(self.path, spaces)
        lengths = np.array([len(episode["reward"]) for episode in episodes])
        steps = tf.nest.map_structure(lambda *parts: np.concatenate(parts), *episodes)
        starts = np.cumsum(lengths) - lengths
        steps["first"] = np.isin(np.arange(lengths.sum()), starts)
        return {
            # Each observation is held once, so an episode has one more of them than of steps.
            "observations": steps.pop("observations"),
            "places": np.arange(lengths.sum()) + np.repeat(np.arange(len(lengths)), lengths),
            "steps": steps,
            "starts": starts,
            "longest": np.arange(lengths.max()),
        }

    def sample(
        self, storage: Tree, key: tf.Tensor, *, size: int | None, gamma: float, progress: tf.Tensor
    ) -> Feed:
        if size is None:
            raise UsageError("It wants whole rollouts, and this buffer gives batches.")
        count, starts, time = storage["places"].shape[0], storage["starts"], storage["longest"]
        if self.in_order:
            lanes = random.integers(key, [max(size // time.shape[0], 1)], starts.shape[0])
            rows = (tf.gather(starts, lanes) + time[:, None]) % count
        else:
            rows = random.integers(key, [size], count)
        places = tf.gather(storage["places"], rows)
        return {
            **trees.take(storage["steps"], rows),
            "observation": trees.take(storage["observations"], places),
            "next_observation": trees.take(storage["observations"], places + 1),
            "discount": tf.fill(rows.shape, adjustable(gamma)),
            "weight": tf.ones(rows.shape),
        }

    def init(self, spec: FeedSpec) -> NoReturn:
        raise UsageError("Demonstrations come from their dataset, and take no rollouts.")

    def add(self, storage: Tree, rollout: Feed) -> NoReturn:
        self.init({})


@dataclasses.dataclass(frozen=True)
class FromDemonstrations(Component):
    """The settings of whatever learns from demonstrations."""

    demonstrations: str | os.PathLike[str] | None = setting(None, _MEANING)
    samples: int = setting(
        2_048, "Steps drawn from the demonstrations in each iteration.", at_least=1, at_most=2**24
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.demonstrations:
            # As a full path it is found again by a resume from any folder.
            object.__setattr__(self, "demonstrations", str(locate(self.demonstrations)))

    def demonstration_buffer(self, in_order: bool = False) -> Demonstrations:
        if not self.demonstrations:
            raise UsageError(
                f"{self.gin_name()} needs demonstrations. Make some with `rlzoo record`, and bind "
                f"{self.gin_name()}.demonstrations to their folder."
            )
        return Demonstrations(os.fspath(self.demonstrations), in_order)

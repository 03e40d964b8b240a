"""Playing and adapting in turn. Training, evaluation and `rlzoo.adapt` all go through here."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
import tensorflow as tf

from rlzoo.acting import Policy
from rlzoo.compilation import compile_function
from rlzoo.environments.observations import ObservationReader
from rlzoo.errors import RunError
from rlzoo.feed import Feed
from rlzoo.maths.trees import Tree
from rlzoo.samplers.episodes import child_seed
from rlzoo.samplers.meta.players import Player, check_paths
from rlzoo.samplers.sampler import Metrics, World


@runtime_checkable
class AdaptivePolicy(Policy, Protocol):
    """A policy whose parameters and observations may have a leading task axis."""

    @property
    def inner_steps(self) -> int: ...

    def adapt(self, params: Tree, feed: Feed) -> Tree: ...


@dataclasses.dataclass(frozen=True)
class Round:
    """Each task's parameters, as a flat list, with the paths that they played."""

    params: list[np.ndarray]
    paths: Feed
    infos: Metrics

    @property
    def returns(self) -> np.ndarray:
        """Each task's mean undiscounted return."""
        return self.paths["reward"].sum(axis=-1, dtype=float).mean(axis=-1)

    @property
    def lengths(self) -> np.ndarray:
        return self.paths["valid"].sum(axis=-1).mean(axis=-1)


class Adaptation:
    """`params_spec` is that of all tasks' parameters."""

    def __init__(
        self, world: World, player: Player, policy: AdaptivePolicy, params_spec: Tree
    ) -> None:
        self.player, self._params_spec = player, params_spec
        self._reader = ObservationReader(world.spaces)
        feed_spec = {**player.spec, "round": tf.TensorSpec([], tf.int32)}
        self._adapt, _ = compile_function(
            policy.adapt, [params_spec, feed_spec], compile=world.compile
        )

    def rounds(self, tasks: Sequence[Any], params: Tree, steps: int, seed: int) -> Iterator[Round]:
        """The round before any step, and the one after each. `params` are those of one task."""
        specs = tf.nest.flatten(self._params_spec)
        pairs = zip(tf.nest.flatten(params), specs, strict=True)
        leaves = [np.broadcast_to(leaf, spec.shape).copy() for leaf, spec in pairs]
        self.player.set_tasks(tasks, seed)
        for index in range(steps + 1):
            paths, infos = self.player.play(leaves, child_seed(seed, index))
            check_paths(self._reader, paths)
            yield Round(leaves, paths, infos)
            if index == steps:
                return
            leaves = self._adapt([*leaves, *tf.nest.flatten({**paths, "round": np.int32(index)})])
            if not all(np.isfinite(leaf).all() for leaf in leaves):
                raise RunError(
                    f"Adaptation step {index + 1} gave NaN or infinity. A lower "
                    "inner_learning_rate may help."
                )

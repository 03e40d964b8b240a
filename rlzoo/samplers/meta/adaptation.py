"""Playing and adapting in turn. Training, evaluation and `rlzoo.adapt` all go through here."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
import tensorflow as tf

from rlzoo.core.errors import Diverged
from rlzoo.environments.observations import ObservationReader
from rlzoo.feed import Feed, FeedSpec
from rlzoo.maths import trees
from rlzoo.maths.compilation import Compiled
from rlzoo.maths.trees import Tree
from rlzoo.samplers.episodes import child_seed
from rlzoo.samplers.meta.players import Player, Round, check_paths
from rlzoo.samplers.runners import Policy
from rlzoo.samplers.sampler import World


@runtime_checkable
class AdaptivePolicy(Policy, Protocol):
    """A policy whose parameters and observations may have a leading task axis.

    If it sets `adapts_by_context`, only its parameters' `context` does. If it sets
    `reads_outcomes`, paths hold `next_observation` and `terminated` too.
    """

    @property
    def inner_steps(self) -> int: ...

    def adapt(self, params: Tree, feed: Feed) -> Tree: ...


class Adaptation:
    """`params_spec` is that of all tasks' parameters, and `own_spec` that of one's."""

    def __init__(
        self,
        world: World,
        player: Player,
        policy: AdaptivePolicy,
        params_spec: Tree,
        own_spec: Tree,
    ) -> None:
        self.player, self._params_spec = player, params_spec
        self._own_spec = own_spec
        self._reader = ObservationReader(world.spaces)
        self._policy, self._compile = policy, world.compile
        self._steps: dict[int, Callable[[Sequence[Any]], list[np.ndarray]]] = {}

    def step_for(self, paths_spec: FeedSpec) -> Callable[[Sequence[Any]], list[np.ndarray]]:
        """The policy's `adapt`, compiled once for each length of paths."""
        if (length := paths_spec["valid"].shape[-1]) not in self._steps:
            specs = [self._params_spec, {**paths_spec, "round": tf.TensorSpec([], tf.int32)}]
            step = Compiled(self._policy.adapt, specs, compile=self._compile)
            self._steps[length] = step
        return self._steps[length]

    def params_of(self, played: Round, task: int) -> Tree:
        pairs = zip(played.params, tf.nest.flatten(self._own_spec), strict=True)
        leaves = [leaf[task] if leaf.ndim > spec.shape.rank else leaf for leaf, spec in pairs]
        return tf.nest.pack_sequence_as(self._own_spec, leaves)

    def rounds(self, tasks: Sequence[Any], params: Tree, steps: int, seed: int) -> Iterator[Round]:
        """The round before any step, and the one after each. `params` are those of one task."""
        specs = tf.nest.flatten(self._params_spec)
        pairs = zip(tf.nest.flatten(params), specs, strict=True)
        leaves = [np.broadcast_to(leaf, spec.shape).copy() for leaf, spec in pairs]
        self.player.set_tasks(tasks, seed)
        for index in range(steps + 1):
            played = self.player.play(leaves, child_seed(seed, index))
            check_paths(self._reader, played.paths)
            yield played
            if index == steps:
                return
            feed = tf.nest.flatten({**played.paths, "round": np.int32(index)})
            leaves = self.step_for(trees.spec_of(played.paths))([*leaves, *feed])
            if not all(np.isfinite(leaf).all() for leaf in leaves):
                raise Diverged(
                    f"Adaptation step {index + 1} gave NaN or infinity. A lower "
                    "inner_learning_rate or learning_rate may help."
                )

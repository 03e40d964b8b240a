"""An algorithm's acting and judging as compiled calls on any number of rows."""

import copy
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.algorithms.base.algorithm import Algorithm
from rlzoo.core import gin_state
from rlzoo.maths import trees
from rlzoo.maths.compilation import Compiled
from rlzoo.maths.trees import Tree
from rlzoo.samplers.runners import Actor, initial_carries, reward_place

Leaves = list[np.ndarray]

# Each is compiled for once. Rows are padded to the next, or taken the last at a time.
_SIZES = (1, 16, 256)


class Programs:
    """Shared by all policies of one algorithm. Make it while the run's gin bindings hold."""

    def __init__(self, algorithm: Algorithm, compile: bool) -> None:
        self.algorithm, self._compile = algorithm, compile
        self.initial_carry = [x.numpy() for x in tf.nest.flatten(initial_carries(algorithm, 1))]
        self.reward_place = reward_place(algorithm.initial_carry())
        self._carry_spec = trees.spec_of(algorithm.initial_carry())
        self._actors: dict[tuple[int, bool], Actor] = {}
        self._loaded: dict[Actor, Tree] = {}
        self._calls: dict[tuple[str, int, bool], Compiled] = {}
        # Tracing may come long after the run has closed, and uncompiled code runs at each call.
        self.within_run: Callable[..., Any] = gin_state.with_own_bindings(lambda f, *x: f(*x))
        self._acting = acting = copy.copy(algorithm)
        own = algorithm.own_actor
        act = dataclasses.replace(own, remembers_all=True).act if own else algorithm.act
        object.__setattr__(acting, "act", gin_state.with_own_bindings(act))

    def actor(self, params: Tree, rows: int, greedy: bool) -> Actor:
        key = _size_for(rows), greedy
        if key not in self._actors:
            spaces, spec = self.algorithm.spaces, trees.spec_of(params)
            self._actors[key] = self.within_run(
                lambda: Actor(
                    self._acting, spaces, spec, key[0], greedy=greedy, compile=self._compile
                )
            )
        if self._loaded.get(actor := self._actors[key]) is not params:
            actor.load(tf.nest.flatten(params))
            self._loaded[actor] = params
        return actor

    def read(
        self,
        name: str,
        function: Callable[..., Tree],
        weights: Tree,
        leaves: Sequence[np.ndarray],
        has_action: bool,
    ) -> Tree:
        """`function(weights, observation, carry, action)` on the leaves of the last three."""
        spaces, key = self.algorithm.spaces, (name, _size_for(len(leaves[0])), has_action)
        if key not in self._calls:
            row = (
                spaces.observation_spec,
                self._carry_spec,
                spaces.action_spec if has_action else (),
            )
            specs = [trees.spec_of(weights), *trees.batched(row, key[1])]
            self._calls[key] = self.within_run(
                lambda: Compiled(function, specs, compile=self._compile)
            )
        call, flat = self._calls[key], tf.nest.flatten(weights)
        outputs = self.within_run(in_parts, lambda part: call([*flat, *part]), leaves)
        return tf.nest.pack_sequence_as(call.output_spec, outputs)


def in_parts(call: Callable[[Leaves], Leaves], leaves: Sequence[np.ndarray]) -> Leaves:
    """For a call that takes the size that is compiled for so many rows."""
    count = len(leaves[0])
    if (size := _size_for(count)) == count:
        return call([*leaves])
    places = np.minimum(np.arange(count + -count % size), count - 1).reshape(-1, size)
    parts = [call([leaf[rows] for leaf in leaves]) for rows in places]
    return [np.concatenate(column)[:count] for column in zip(*parts, strict=True)]


def _size_for(rows: int) -> int:
    return next((size for size in _SIZES if size >= rows), _SIZES[-1])

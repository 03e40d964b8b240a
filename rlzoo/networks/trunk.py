"""What lies between features and a policy's heads: encoders, the previous action and memory."""

import dataclasses
from collections.abc import Sequence

import tensorflow as tf

from rlzoo.feed import FLAG, Feed, FeedSpec
from rlzoo.maths import random, trees
from rlzoo.maths.trees import Tree
from rlzoo.maths.windows import Minibatches
from rlzoo.networks.features import Features
from rlzoo.networks.policies import ActionFeatures
from rlzoo.networks.recurrent import Memory


@dataclasses.dataclass(frozen=True)
class Trunk:
    """The heads share the image encoders, and each has a cell of its own.

    A carry holds the `previous_action` and each head's `memory`, where those are in use. Steps
    are [time, env, ...], with their `features`, `first`, and the `carry` that went into each.
    """

    features: Features
    previous_action: ActionFeatures | None
    memory: Memory | None
    heads: Sequence[str]

    @property
    def size(self) -> int:
        """Of what a head gets."""
        return self.memory.units if self.memory else self._input_size

    @property
    def has_carry(self) -> bool:
        return bool(self.memory or self.previous_action)

    def init(self, key: tf.Tensor) -> Tree:
        encoder_key, *keys = random.split(key, 1 + len(self.heads))
        cells = zip(self.heads, keys, strict=True)
        return {
            "encoders": self.features.init_encoders(encoder_key),
            "memory": {h: self.memory.init(k, self._input_size) for h, k in cells if self.memory},
        }

    def initial_carry(self) -> Tree:
        carry: Tree = {}
        if self.memory:
            carry["memory"] = {head: tf.zeros([self.memory.size]) for head in self.heads}
        if self.previous_action:
            carry["previous_action"] = tf.zeros([self.previous_action.size])
        return carry

    def step_spec(self) -> FeedSpec:
        """What a step must hold beyond its transition, so that it can be played again."""
        return (
            {"carry": trees.spec_of(self.initial_carry()), "first": FLAG} if self.has_carry else {}
        )

    def step(
        self, params: Tree, features: Tree, carry: Tree, heads: Sequence[str]
    ) -> tuple[Feed, Tree]:
        """What each of some heads gets for one observation, and the carry with their new memory."""
        x = self._inputs(params, features, carry)
        if not self.memory:
            return dict.fromkeys(heads, x), carry
        states = {h: self.memory.step(params["memory"][h], x, carry["memory"][h]) for h in heads}
        outputs = {head: self.memory.output(state) for head, state in states.items()}
        return outputs, {**carry, "memory": {**carry["memory"], **states}}

    def after(self, carry: Tree, action: Tree) -> Tree:
        """The carry once an action has been taken."""
        if not self.previous_action:
            return carry
        return {**carry, "previous_action": self.previous_action(action)}

    def unroll(self, params: Tree, steps: Feed, heads: Sequence[str]) -> Feed:
        """What each of some heads gets for steps, as rows. Only the first stored memory is read."""
        x = self._inputs(params, steps["features"], steps.get("carry"))
        if not self.memory:
            return dict.fromkeys(heads, trees.merge_axes(x))
        outputs = {}
        for head in heads:
            start = steps["carry"]["memory"][head][0]
            flags = steps["first"], steps.get("valid")
            states = self.memory.unroll(params["memory"][head], x, start, *flags)
            outputs[head] = trees.merge_axes(self.memory.output(states))
        return outputs

    def recall(self, params: Tree, steps: Feed, head: str) -> Tree:
        """The carry that one head would have had at steps that begin an episode and have none."""

        def previous(x: tf.Tensor) -> tf.Tensor:
            return tf.where(steps["first"][..., None], 0.0, tf.roll(x, 1, axis=0))

        carry: Tree = {}
        if self.previous_action:
            carry["previous_action"] = previous(self.previous_action(steps["action"]))
        if self.memory:
            rows = steps["features"], carry
            x = self.features.over_time(lambda row: self._inputs(params, *row), rows)
            start = tf.zeros([x.shape[1], self.memory.size])
            states = self.memory.unroll(params["memory"][head], x, start, steps["first"])
            carry["memory"] = {head: previous(states)}
        return carry

    def minibatches(self, steps: Feed, key: tf.Tensor, size: int, epochs: int) -> Minibatches:
        windows = (self.memory.sequence_length, self.memory.burn_in) if self.memory else ()
        return Minibatches.of(steps, key, size, epochs, *windows)

    @property
    def _input_size(self) -> int:
        return self.features.size + (self.previous_action.size if self.previous_action else 0)

    def _inputs(self, params: Tree, features: Tree, carry: Tree) -> tf.Tensor:
        x = self.features.embed(params["encoders"], features)
        return tf.concat([x, carry["previous_action"]], axis=-1) if self.previous_action else x

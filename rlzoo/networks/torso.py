"""The torso: from a raw observation to the vector that each head gets."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from rlzoo.feed import FLAG, Feed, FeedSpec
from rlzoo.maths import random, trees
from rlzoo.maths.minibatches import Minibatches
from rlzoo.maths.trees import Tree
from rlzoo.networks.actions import ActionFeatures
from rlzoo.networks.features import Features
from rlzoo.networks.recurrent import Memory


@dataclasses.dataclass(frozen=True)
class PreviousAction:
    """The last action as more features. They are zeros at an episode's start."""

    encode: ActionFeatures

    def initial(self) -> Tree:
        return tf.zeros([self.encode.size])

    def widened(self, size: Any) -> Any:
        return size + self.encode.size

    def appended(self, x: Tree, previous: Tree) -> Tree:
        return tf.concat([x, previous], axis=-1)

    def after(self, previous: Tree, features: Tree, action: Tree) -> Tree:
        return self.encode(action)


@dataclasses.dataclass(frozen=True)
class Torso:
    """A normaliser, image encoders, the previous action, and a recurrent cell for each head.

    Its weights are `encoders`, which the heads share, and each head's `memory`. A carry holds the
    `previous_action` and each head's `memory`, where those are in use. Steps are [time, env, ...],
    with their `features`, `first`, and the `carry` that went into each.
    """

    features: Features
    previous_action: PreviousAction | None = None
    cells: Mapping[str, Memory] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(
        cls,
        features: Features,
        action_space: Any,
        previous_action: bool,
        memory: Memory | None,
        heads: Sequence[str],
    ) -> "Torso":
        previous = PreviousAction(ActionFeatures(action_space)) if previous_action else None
        return cls(features, previous, dict.fromkeys(heads, memory) if memory else {})

    @property
    def size(self) -> Any:
        """Of what a head gets."""
        return self._cell.output_size if self._cell else self._input_size

    @property
    def has_carry(self) -> bool:
        return bool(self.cells or self.previous_action)

    @property
    def lengths(self) -> tuple[int, int]:
        """Of the consecutive steps that are learnt from together, and of their burn-in."""
        return (self._cell.sequence_length, self._cell.burn_in) if self._cell else (1, 0)

    def init(self, key: tf.Tensor, encoder_key: tf.Tensor | None = None) -> Tree:
        own_key, *keys = random.split(key, 1 + len(self.cells))
        cells = zip(self.cells.items(), keys, strict=True)
        return {
            "encoders": self.features.init_encoders(
                own_key if encoder_key is None else encoder_key
            ),
            "memory": {head: cell.init(key, self._input_size) for (head, cell), key in cells},
        }

    def initial_carry(self) -> Tree:
        carry: Tree = {}
        if self.cells:
            carry["memory"] = {head: cell.initial_state() for head, cell in self.cells.items()}
        if self.previous_action:
            carry["previous_action"] = self.previous_action.initial()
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
        if not self.cells:
            return dict.fromkeys(heads, x), carry
        outputs, states = {}, dict(carry["memory"])
        for head in heads:
            states[head] = self.cells[head].step(params["memory"][head], x, states[head])
            outputs[head] = self.cells[head].read(states[head], x)
        return outputs, {**carry, "memory": states}

    def after(self, carry: Tree, features: Tree, action: Tree) -> Tree:
        """The carry once an action has been taken."""
        if not self.previous_action:
            return carry
        previous = self.previous_action.after(carry["previous_action"], features, action)
        return {**carry, "previous_action": previous}

    def unroll(self, params: Tree, steps: Feed, heads: Sequence[str]) -> Feed:
        """What each of some heads gets for steps, as rows. Only the first stored memory is read."""
        x = self._inputs(params, steps["features"], steps.get("carry"))
        if not self.cells:
            return dict.fromkeys(heads, trees.merge_axes(x))
        outputs = {h: self.cells[h].read(self._states(params, steps, x, h), x) for h in heads}
        return trees.merge_axes(outputs)

    def now(self, params: Tree, batch: Feed, head: str) -> Tree:
        """What a head gets for the observations of a batch from replay."""
        if not self.has_carry:
            return self._inputs(params, batch["features"], None)
        window = batch["window"]
        return trees.take(self.unroll(params, window, [head])[head], batch["row"])

    def next(self, params: Tree, batch: Feed, head: str) -> Tree:
        """And for its next observations, which at an episode's end are the final ones."""
        if not self.has_carry:
            return self._inputs(params, batch["next_features"], None)
        window = batch["window"]
        carry = self.after(window["carry"], window["features"], window["action"])
        if self.cells:
            x = self._inputs(params, window["features"], window["carry"])
            carry = {**carry, "memory": {head: self._states(params, window, x, head)}}
        carry = trees.take(trees.merge_axes(carry), batch["last_row"])
        return self.step(params, batch["next_features"], carry, [head])[0][head]

    def recall(self, params: Tree, steps: Feed, head: str) -> Tree:
        """The carry that one head would have had at steps that begin an episode and have none."""

        def previous(x: tf.Tensor) -> tf.Tensor:
            return tf.where(steps["first"][..., None], 0.0, tf.roll(x, 1, axis=0))

        carry: Tree = {}
        if self.previous_action:
            carry["previous_action"] = previous(self.previous_action.encode(steps["action"]))
        if cell := self.cells.get(head):
            rows = steps["features"], carry
            x = self.features.over_time(lambda row: self._inputs(params, *row), rows)
            start = tf.zeros([x.shape[1], cell.size])
            states = cell.unroll(params["memory"][head], x, start, steps["first"])
            carry["memory"] = {head: previous(states)}
        return carry

    def minibatches(self, steps: Feed, key: tf.Tensor, size: int, epochs: int) -> Minibatches:
        """Shuffled minibatches of a rollout, of sequences if the policy is recurrent."""
        return Minibatches.of(steps, key, size, epochs, *self.lengths)

    def sequences(self, steps: Feed) -> Feed:
        """All the steps as one minibatch."""
        return Minibatches.whole(steps, *self.lengths)

    @property
    def _cell(self) -> Memory | None:
        return next(iter(self.cells.values()), None)

    @property
    def _input_size(self) -> Any:
        size = self.features.size
        return self.previous_action.widened(size) if self.previous_action else size

    def _inputs(self, params: Tree, features: Tree, carry: Tree) -> Tree:
        x = self.features.embed(params["encoders"], features)
        return (
            self.previous_action.appended(x, carry["previous_action"])
            if self.previous_action
            else x
        )

    def _states(self, params: Tree, steps: Feed, x: Tree, head: str) -> Tree:
        start = trees.take(steps["carry"]["memory"][head], 0)
        flags = steps["first"], steps.get("valid")
        return self.cells[head].unroll(params["memory"][head], x, start, *flags)

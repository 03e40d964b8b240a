"""Heads that judge: from a torso's vector to the value of a state, or of an action in it."""

import dataclasses
from typing import Any

import tensorflow as tf
from gymnasium.spaces import Box, Space

from rlzoo.maths import random
from rlzoo.maths.trees import Tree
from rlzoo.networks.actions import ActionColumns
from rlzoo.networks.mlp import Network
from rlzoo.networks.value_heads import ValueHead


@dataclasses.dataclass(frozen=True)
class Values:
    """The value of a state, as [..., outputs]: one for each reward signal."""

    network: Network
    outputs: int = 1

    def init(self, key: tf.Tensor, inputs: int) -> Tree:
        """Fresh weights, for so many features."""
        return self.network.init(key, inputs, self.outputs)

    def __call__(self, weights: Tree, x: tf.Tensor) -> tf.Tensor:
        """The values of some features."""
        return self.network.apply(weights, x)


@dataclasses.dataclass(frozen=True)
class MeanAction:
    """An action's Boxes, and the chance of each value of its choices, as their columns."""

    boxes: list[tf.Tensor]
    chances: list[tf.Tensor]

    def followed_by(self, other: "MeanAction") -> "MeanAction":
        """Two batches as one."""
        both = (self.boxes, self.chances), (other.boxes, other.chances)
        return MeanAction(*tf.nest.map_structure(lambda *x: tf.concat(x, axis=0), *both))


@dataclasses.dataclass(frozen=True)
class Critics:
    """`count` estimates of Q. An action's Boxes are inputs, and its choices pick outputs.

    An action of several choices is worth the mean of theirs. With `atoms`, each estimate is that
    many numbers on a last axis, such as quantiles.
    """

    network: Network
    space: Space[Any]
    count: int = 2
    atoms: int | None = None

    def init(self, key: tf.Tensor, features: int) -> Tree:
        """Fresh weights, for so many features."""
        columns = ActionColumns(self.space)
        outputs = (self.atoms or 1) * max(columns.size - columns.dimensions, 1)
        keys = random.split(key, self.count)
        return [self.network.init(key, features + columns.dimensions, outputs) for key in keys]

    def __call__(self, weights: Tree, features: tf.Tensor, action: Tree) -> tf.Tensor:
        """The values of some actions, as [critics, batch]."""
        return self.expected(weights, features, self.certain(action))

    def certain(self, action: Tree) -> MeanAction:
        """Actions that were taken, in the form of a policy's."""
        columns = ActionColumns(self.space)
        parts = list(zip(columns.parts, columns.encoded(action), strict=True))
        boxes, chances = ([x for p, x in parts if isinstance(p, Box) == b] for b in (True, False))
        return MeanAction(boxes, chances)

    def expected(
        self, weights: Tree, features: tf.Tensor, action: MeanAction, *, lowest: bool = False
    ) -> tf.Tensor:
        """The values, averaged over the choices. `lowest` gives the critics' minimum."""
        branches = ActionColumns(self.space).branches
        if lowest and branches > 1:
            # Only the mean over the choices is fitted, so single outputs cannot be compared.
            return tf.reduce_min(self.expected(weights, features, action), axis=0)
        outputs = self.outputs(weights, tf.concat([features, *action.boxes], axis=-1))
        outputs = tf.reduce_min(outputs, axis=0) if lowest else outputs
        if not action.chances:
            return outputs if self.atoms else outputs[..., 0]
        chances = tf.concat(action.chances, axis=-1) / branches
        if self.atoms:
            outputs = tf.reshape(outputs, [*outputs.shape[:-1], self.atoms, -1])
            chances = chances[..., None, :]
        return tf.reduce_sum(outputs * chances, axis=-1)

    def estimate(self, weights: Tree, features: tf.Tensor, action: Tree | None) -> tf.Tensor:
        """The lowest critic's mean, of some actions or, for a Discrete space, of all."""
        if action is None:
            outputs = self.outputs(weights, features)
            values = tf.reshape(outputs, [*outputs.shape[:-1], self.atoms or 1, -1])
            return tf.reduce_min(tf.reduce_mean(values, axis=-2), axis=0)
        values = self(weights, features, action)
        return tf.reduce_min(tf.reduce_mean(values, axis=-1) if self.atoms else values, axis=0)

    def outputs(self, weights: Tree, inputs: tf.Tensor) -> tf.Tensor:
        """For a Discrete space, the value of every action, as [critics, batch, actions]."""
        return tf.stack([self.network.apply(critic, inputs) for critic in weights])

    def loss(
        self, weights: Tree, features: tf.Tensor, feed: Tree, targets: tf.Tensor
    ) -> tuple[tf.Tensor, Tree]:
        """The weighted squared error of a batch's Q-values, and outputs to log."""
        return self.error(self(weights, features, feed["action"]), feed, targets)

    def error(self, values: tf.Tensor, feed: Tree, targets: tf.Tensor) -> tuple[tf.Tensor, Tree]:
        """Half the weighted mean squared error, summed over the critics."""
        errors = values - targets
        loss = 0.5 * tf.reduce_mean(feed["weight"] * tf.reduce_sum(tf.square(errors), axis=0))
        td_error = tf.reduce_mean(tf.abs(errors), axis=0)
        return loss, {"critic_loss": loss, "q": tf.reduce_mean(values), "td_error": td_error}


@dataclasses.dataclass(frozen=True)
class DistributionalCritics:
    """Critics whose outputs have a `form`. Choices mix their distributions."""

    network: Network
    space: Space[Any]
    count: int
    form: ValueHead

    def init(self, key: tf.Tensor, features: int) -> Tree:
        return self._plain.init(key, features)

    def certain(self, action: Tree) -> MeanAction:
        return self._plain.certain(action)

    def atoms(self, weights: Tree, features: tf.Tensor, action: MeanAction) -> list[tf.Tensor]:
        """Each critic's, as [atoms, batch]."""
        each = self._columns(weights, tf.concat([features, *action.boxes], axis=-1))
        if not action.chances:
            return [atoms[..., 0] for atoms in each]
        chances = tf.concat(action.chances, axis=-1) / ActionColumns(self.space).branches
        return [tf.reduce_sum(atoms * chances, axis=-1) for atoms in each]

    def expected(
        self, weights: Tree, features: tf.Tensor, action: MeanAction, *, lowest: bool = False
    ) -> tf.Tensor:
        means = tf.stack([self.form.mean(x) for x in self.atoms(weights, features, action)])
        return tf.reduce_min(means, axis=0) if lowest else means

    def estimate(self, weights: Tree, features: tf.Tensor, action: Tree | None) -> tf.Tensor:
        if action is not None:
            return self.expected(weights, features, self.certain(action), lowest=True)
        return tf.reduce_min([self.form.mean(x) for x in self._columns(weights, features)], axis=0)

    def lowest(self, each: list[tf.Tensor]) -> tf.Tensor:
        """For each sample, all the atoms of the critic whose mean is the lowest."""
        found, *others = each
        for atoms in others:
            found = tf.where(self.form.mean(atoms) < self.form.mean(found), atoms, found)
        return found

    @property
    def _plain(self) -> Critics:
        return Critics(self.network, self.space, self.count, self.form.size)

    def _columns(self, weights: Tree, inputs: tf.Tensor) -> list[tf.Tensor]:
        outputs = (self.network.apply(critic, inputs) for critic in weights)
        return [self.form.activated(self.form.arranged(x)) for x in outputs]

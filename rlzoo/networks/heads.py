"""Heads that act: from a torso's vector to an action in any space.

Weights with a leading axis, for tasks or agents, go with vectors [stack, batch, size].
"""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf
from gymnasium.spaces import Box, Space

from rlzoo.feed import Feed
from rlzoo.maths.distributions import (
    LOG_STD_RANGE,
    Categorical,
    Distribution,
    Gaussian,
    Independent,
    NoisyTanh,
    SquashedGaussian,
)
from rlzoo.maths.random import Noise
from rlzoo.maths.trees import Tree
from rlzoo.networks.actions import ActionColumns, flat
from rlzoo.networks.critics import MeanAction
from rlzoo.networks.mlp import Network
from rlzoo.spaces import masks

Mask: TypeAlias = tf.Tensor | None


@dataclasses.dataclass(frozen=True)
class Head(abc.ABC):
    """A network whose outputs choose an action. Its weights have those of that under `network`."""

    network: Network
    space: Space[Any]

    @property
    def columns(self) -> ActionColumns:
        return ActionColumns(self.space)

    @property
    def noise(self) -> Tree:
        """What exploring needs for one action."""
        return self.columns.noise

    def init(self, key: tf.Tensor, inputs: int) -> Tree:
        """Fresh weights, for so many features."""
        return {"network": self.network.init(key, inputs, self.columns.size)}

    def perturbed(self, weights: Tree, key: tf.Tensor) -> Tree:
        """The weights under one draw of their noise, if they have any."""
        return weights

    @abc.abstractmethod
    def __call__(self, weights: Tree, features: tf.Tensor, allowed: Mask = None) -> Any:
        """The distribution of actions. `allowed` is an action mask."""

    def act(
        self, weights: Tree, x: tf.Tensor, allowed: Mask, noise: Tree, exploration: Tree
    ) -> tuple[Tree, Feed]:
        """Actions, which are greedy if `noise` is None, and extras to store with them."""
        return self(weights, x, allowed).sample(noise), {}

    def probabilities(self, weights: Tree, x: tf.Tensor, allowed: Mask, exploration: Tree) -> Tree:
        """With which exploring takes each value of each choice. A Box has ()."""
        return by_choice(self(weights, x, allowed), lambda part: tf.nn.softmax(part.logits))

    def imitation_error(self, weights: Tree, x: tf.Tensor, allowed: Mask, action: Tree) -> Tree:
        """What cloning minimises, for each sample."""
        return self(weights, x, allowed).imitation_error(action)


@dataclasses.dataclass(frozen=True)
class StochasticPolicy(Head):
    """A Gaussian with a free log standard deviation for a Box, and a softmax for other spaces.

    The parts of a Dict or Tuple are independent, and share the network. Acting stores `log_prob`.
    """

    initial_log_std: float = 0.0

    def init(self, key: tf.Tensor, inputs: int) -> Tree:
        """Fresh weights, for so many features."""
        # A small last layer starts every action about equally likely in every state.
        weights = {"network": self.network.init(key, inputs, self.columns.size, output_gain=0.01)}
        if self.columns.dimensions:
            weights["log_std"] = self._initial
        return weights

    def __call__(self, weights: Tree, features: tf.Tensor, allowed: Mask = None) -> Distribution:
        """`allowed` is an action mask. Weights without a `log_std` keep the initial one."""
        outputs = self.network.apply(weights["network"], features)
        # Made only if it is used, or the graph would hold the setting.
        log_std = self._initial if weights.get("log_std") is None else weights["log_std"]
        log_std = tf.clip_by_value(log_std, *LOG_STD_RANGE)
        return self.columns.distribution(outputs, allowed, Gaussian, tf.expand_dims(log_std, -2))

    def act(
        self, weights: Tree, x: tf.Tensor, allowed: Mask, noise: Tree, exploration: Tree
    ) -> tuple[Tree, Feed]:
        policy = self(weights, x, allowed)
        action = policy.sample(noise)
        return action, {"log_prob": policy.log_prob(action)}

    @property
    def _initial(self) -> tf.Tensor:
        return tf.fill([self.columns.dimensions], self.initial_log_std)


@dataclasses.dataclass(frozen=True)
class SquashedPolicy(Head):
    """tanh of a Gaussian with a state-dependent standard deviation, and a softmax for choices."""

    def init(self, key: tf.Tensor, inputs: int) -> Tree:
        outputs = self.columns.size + self.columns.dimensions
        return {"network": self.network.init(key, inputs, outputs)}

    def __call__(self, weights: Tree, features: tf.Tensor, allowed: Mask = None) -> Any:
        outputs, columns = self.network.apply(weights["network"], features), self.columns
        if not columns.dimensions:
            return columns.distribution(outputs, allowed)
        outputs, log_std = tf.split(outputs, [columns.size, columns.dimensions], axis=-1)
        return columns.distribution(outputs, allowed, SquashedGaussian, log_std)

    def mean_action(
        self, weights: Tree, x: tf.Tensor, allowed: Mask, noise: Tree
    ) -> tuple[MeanAction, tf.Tensor]:
        """What a critic averages over, and the entropy: Boxes by a sample, and choices exactly.

        `noise` is normal, with a column for each dimension of the Boxes.
        """
        boxes, chances, entropies, taken = [], [], [], 0
        for space, part in zip(
            self.columns.parts, parts_of(self(weights, x, allowed)), strict=True
        ):
            if isinstance(part, Categorical):
                chances.append(flat(space, tf.exp(part.log_probs())))
                entropies.append(part.entropy())
            else:
                own = noise[..., taken : (taken := taken + part.mean.shape[-1])]
                boxes.append(part.sample(own))
                entropies.append(-part.sample_log_prob(own))
        return MeanAction(boxes, chances), tf.add_n(entropies)

    def most_entropy(self, allowed: Mask) -> Any:
        """Of the choices, for each sample if there is a mask."""
        counts = masks.branches(self.space)
        if allowed is None:
            return math.fsum(map(math.log, counts))
        branches = tf.split(tf.cast(allowed, tf.float32), counts, axis=-1)
        return tf.add_n([tf.math.log(tf.reduce_sum(branch, axis=-1)) for branch in branches])


@dataclasses.dataclass(frozen=True)
class DeterministicPolicy(Head):
    """tanh for a Box, which explores by Gaussian noise, and a softmax for choices."""

    def __call__(self, weights: Tree, features: tf.Tensor, allowed: Mask = None) -> Any:
        return self.of(self.network.apply(weights["network"], features), allowed)

    def of(self, outputs: tf.Tensor, allowed: Mask = None, deviation: Tree = 1.0) -> Any:
        of_box = functools.partial(NoisyTanh, deviation=deviation)
        return self.columns.distribution(outputs, allowed, of_box)

    def act(
        self, weights: Tree, x: tf.Tensor, allowed: Mask, noise: Tree, exploration: Tree
    ) -> tuple[Tree, Feed]:
        outputs = self.network.apply(weights["network"], x)
        return self.of(outputs, allowed, exploration).sample(noise), {}

    def relaxed(
        self, policy: Any, noise: Tree, smoothing: tuple[float, float] | None = None
    ) -> tf.Tensor:
        """A fresh action as its columns, with a gradient. A choice is a sample of the noise.

        A Box gets noise only with `smoothing`, which is its deviation and the most that it may be.
        """

        def columns(space: Space[Any], part: Any, own: tf.Tensor) -> tf.Tensor:
            if not isinstance(space, Box):
                return flat(space, part.straight_through(own))
            if smoothing is None:
                return part.sample(None)
            return part.sample(tf.clip_by_value(smoothing[0] * own, -smoothing[1], smoothing[1]))

        parts = self.columns.parts, parts_of(policy), tf.nest.flatten(noise)
        return tf.concat(list(map(columns, *parts)), axis=-1)


@dataclasses.dataclass(frozen=True)
class Uniform:
    """A head without weights, to which every allowed action is as likely as any other."""

    space: Space[Any]

    @property
    def noise(self) -> Noise:
        return Noise("uniform", (ActionColumns(self.space).size,))

    def act(
        self, weights: Tree, x: Tree, allowed: Mask, noise: Tree, exploration: Tree
    ) -> tuple[Tree, Feed]:
        def of_box(draw: tf.Tensor) -> Gaussian:
            return Gaussian(2.0 * draw - 1.0, draw)

        return ActionColumns(self.space).distribution(noise, allowed, of_box).sample(None), {}


def by_choice(distribution: Any, function: Callable[[Categorical], tf.Tensor]) -> Tree:
    parts = distribution.parts if isinstance(distribution, Independent) else distribution
    return tf.nest.map_structure(lambda x: function(x) if isinstance(x, Categorical) else (), parts)


def parts_of(distribution: Any) -> list[Any]:
    is_nested = isinstance(distribution, Independent)
    return tf.nest.flatten(distribution.parts) if is_nested else [distribution]

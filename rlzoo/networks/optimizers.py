"""Optimisers: from a loss to the weights after one step."""

import abc
import dataclasses
from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

from rlzoo.core.component import Component, setting
from rlzoo.maths import engines, gradients, trees
from rlzoo.maths.annealing import adjustable
from rlzoo.maths.trees import Tree

Rate: TypeAlias = tf.Tensor | float
Loss = Callable[[Tree], tuple[tf.Tensor, Tree]]
_each = tf.nest.map_structure


@dataclasses.dataclass(frozen=True, kw_only=True)
class Optimizer(Component, abc.ABC):
    """Pure functions of weights and a state, which has a `count` of its steps."""

    max_gradient_norm: float | None = setting(
        None, "Clips the global gradient norm. None leaves that to the algorithm.", above=0
    )

    @abc.abstractmethod
    def init(self, params: Tree) -> Tree:
        """The state before any step."""

    @abc.abstractmethod
    def update(self, params: Tree, gradient: Tree, state: Tree, rate: Rate) -> tuple[Tree, Tree]:
        """The weights and the state after one step against a gradient."""

    def minimize(
        self,
        loss: Loss,
        params: Tree,
        state: Tree,
        rate: Rate,
        key: tf.Tensor,
        *,
        max_norm: float | None = None,
        clip: Callable[[Tree, float], Tree] = gradients.clip,
    ) -> tuple[Tree, Tree, Tree]:
        """One step on `value, outputs = loss(params)`. Gives weights, state and outputs.

        The loss gets its weights in training mode, which draws from `key`. `max_norm` is the
        algorithm's own limit on the gradient, and `clip` applies a limit.
        """
        gradient, params, outputs = gradients.training_gradient(loss, params, key)
        return *self.step(params, gradient, state, rate, max_norm=max_norm, clip=clip), outputs

    def step(
        self,
        params: Tree,
        gradient: Tree,
        state: Tree,
        rate: Rate,
        *,
        max_norm: float | None = None,
        clip: Callable[[Tree, float], Tree] = gradients.clip,
    ) -> tuple[Tree, Tree]:
        """`update`, after clipping. What is frozen or is a statistic stays as it is."""
        limit = self.max_gradient_norm or max_norm

        def stepped(params: Tree, gradient: Tree, state: Tree) -> tuple[Tree, Tree]:
            return self.update(params, clip(gradient, limit) if limit else gradient, state, rate)

        moved, state = engines.fused(stepped, params, gradient, state)
        pairs = zip(trees.with_paths(params).items(), tf.nest.flatten(moved), strict=True)
        leaves = [old if gradients.is_frozen(path) else new for (path, old), new in pairs]
        return tf.nest.pack_sequence_as(params, leaves), state


@dataclasses.dataclass(frozen=True, kw_only=True)
class Adam(Optimizer):
    """Adam (Kingma and Ba 2015)."""

    beta1: float = setting(0.9, "Decay of the gradient's running mean.", at_least=0, below=1)
    beta2: float = setting(
        0.999, "Decay of the gradient's running mean square.", at_least=0, below=1
    )
    epsilon: float = setting(1e-8, "Added to the denominator, for numerical stability.", above=0)

    def init(self, params: Tree) -> Tree:
        return gradients.init_adam(params)

    def update(self, params: Tree, gradient: Tree, state: Tree, rate: Rate) -> tuple[Tree, Tree]:
        betas = self.beta1, self.beta2
        return gradients.adam(params, gradient, state, rate, epsilon=self.epsilon, betas=betas)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdamW(Adam):
    """Adam with decoupled weight decay (Loshchilov and Hutter 2019)."""

    weight_decay: float = setting(
        0.01,
        "Decoupled weight decay: a step shrinks weights by this times the learning rate.",
        at_least=0,
    )

    def update(self, params: Tree, gradient: Tree, state: Tree, rate: Rate) -> tuple[Tree, Tree]:
        kept = 1.0 - rate * adjustable(self.weight_decay)
        return super().update(_each(lambda weight: kept * weight, params), gradient, state, rate)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RMSprop(Optimizer):
    """Divides the gradient by its running root mean square (Tieleman and Hinton 2012)."""

    decay: float = setting(
        0.99, "Decay of the gradient's running mean square.", at_least=0, below=1
    )
    epsilon: float = setting(1e-5, "Added to the denominator, for numerical stability.", above=0)

    def init(self, params: Tree) -> Tree:
        return {"count": tf.constant(0, tf.int64), "square": _each(tf.zeros_like, params)}

    def update(self, params: Tree, gradient: Tree, state: Tree, rate: Rate) -> tuple[Tree, Tree]:
        dtype = tf.nest.flatten(params)[0].dtype
        decay, share, least = (
            adjustable(x, dtype) for x in (self.decay, 1 - self.decay, self.epsilon)
        )

        def averaged(old: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
            return decay * old + share * tf.square(new)

        def moved(weight: tf.Tensor, slope: tf.Tensor, square: tf.Tensor) -> tf.Tensor:
            return weight - rate * slope / (tf.sqrt(square) + least)

        state = {"count": state["count"] + 1, "square": _each(averaged, state["square"], gradient)}
        return _each(moved, params, gradient, state["square"]), state


@dataclasses.dataclass(frozen=True, kw_only=True)
class SGD(Optimizer):
    """Stochastic gradient descent."""

    momentum: float = setting(
        0.0, "Momentum: the decay of the gradients' running sum.", at_least=0, below=1
    )

    def init(self, params: Tree) -> Tree:
        return {"count": tf.constant(0, tf.int64), "velocity": _each(tf.zeros_like, params)}

    def update(self, params: Tree, gradient: Tree, state: Tree, rate: Rate) -> tuple[Tree, Tree]:
        momentum = adjustable(self.momentum, tf.nest.flatten(params)[0].dtype)
        velocity = _each(lambda old, new: momentum * old + new, state["velocity"], gradient)
        params = _each(lambda weight, speed: weight - rate * speed, params, velocity)
        return params, {"count": state["count"] + 1, "velocity": velocity}

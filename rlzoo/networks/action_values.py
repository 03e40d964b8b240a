"""The head of Q-learning: a value for every action, of which it takes the best."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.feed import Feed
from rlzoo.maths import random
from rlzoo.maths.distributions import IMPOSSIBLE, Categorical, choose
from rlzoo.maths.random import Noise
from rlzoo.maths.trees import Tree
from rlzoo.networks.heads import Head, Mask, by_choice, parts_of
from rlzoo.networks.noisy import NoisyLayers
from rlzoo.networks.value_heads import ScalarHead, ValueHead
from rlzoo.spaces import masks

# By which a demonstrated action's Q-value is to lead the others' (Hester et al. 2018).
_MARGIN = 0.8


@dataclasses.dataclass(frozen=True)
class ActionValues(Head):
    """A Q-value for each value of each choice, which explores by epsilon-greedy.

    An action of several choices is worth the mean of theirs.

    Attributes:
        form: What each value is held as.
        dueling: Whether its weights have a second network, `value`, for V.
        noisy: Makes it explore by noise on its weights too.
        inputs: The size of what it gets, which that noise depends on.
    """

    form: ValueHead = dataclasses.field(default_factory=ScalarHead)
    dueling: bool = False
    noisy: NoisyLayers | None = None
    inputs: int = 0

    @property
    def noise(self) -> Tree:
        """One number decides whether to explore, and the others rank the actions if so."""
        choice = Noise("uniform", (1 + self.columns.size,))
        return {"choice": choice, "weights": self._weight_noise} if self.noisy else choice

    def init(self, key: tf.Tensor, inputs: int) -> Tree:
        keys = {"network": key, "value": random.fold_in(key, 2**16)}
        weights = {k: self.network.init(keys[k], inputs, n) for k, n in self._outputs.items()}
        if not self.noisy:
            return weights
        return {name: self.noisy.added_to(weights[name]) for name in self._weight_noise}

    def perturbed(self, weights: Tree, key: tf.Tensor) -> Tree:
        return _drawn(weights, random.draw_tree(self._weight_noise, key)) if self.noisy else weights

    def __call__(self, weights: Tree, features: tf.Tensor, allowed: Mask = None) -> Any:
        return self.columns.distribution(self.outputs(weights, features), allowed)

    def outputs(self, weights: Tree, x: tf.Tensor) -> tf.Tensor:
        """The expected values, as [batch, actions]."""
        return self.form.mean(self.atoms(weights, x))

    def atoms(self, weights: Tree, x: tf.Tensor, value: Tree = None) -> tf.Tensor:
        """The values in their `form`. With V's weights, its own or `value`, V + A - mean(A)."""
        outputs = self.form.arranged(self.network.apply(weights["network"], x))
        if (value := weights.get("value", value)) is not None:
            # Choices are padded to the longest, and the mean is over the actions that exist.
            counts = masks.branches(self.space)
            each = [(np.arange(max(counts)) < n) / (n * len(counts)) for n in counts]
            shares = np.concatenate(each, dtype=np.float32)
            mean = tf.reduce_sum(outputs * shares, -1, keepdims=True)
            outputs = outputs + self.form.arranged(self.network.apply(value, x)) - mean
        return self.form.activated(outputs)

    def best(self, outputs: tf.Tensor, allowed: Mask) -> Tree:
        """The action with the highest Q-value."""
        return self.columns.distribution(outputs, allowed).sample(None)

    def value(self, outputs: tf.Tensor, action: Tree) -> tf.Tensor:
        """The Q-value of each row's action."""
        chosen = tf.concat(self.columns.encoded(action), axis=-1)
        return tf.reduce_sum(outputs * chosen, axis=-1) / np.float32(self.columns.branches)

    def told(self, outputs: tf.Tensor, allowed: Mask, action: Tree) -> tf.Tensor:
        """The values of some actions or, for None, of all, with minus infinity if forbidden."""
        if action is not None:
            return self.value(outputs, action)
        return outputs if allowed is None else tf.where(allowed, outputs, -np.inf)

    def act(
        self, weights: Tree, x: tf.Tensor, allowed: Mask, noise: Tree, exploration: Tree
    ) -> tuple[Tree, Feed]:
        if self.noisy and noise is not None:
            weights, noise = _drawn(weights, noise["weights"]), noise["choice"]
        scores = self.outputs(weights, x)
        if noise is not None:
            scores = tf.where(noise[..., :1] < exploration, noise[..., 1:], scores)
        return self.best(scores, allowed), {}

    def probabilities(self, weights: Tree, x: tf.Tensor, allowed: Mask, exploration: Tree) -> Tree:
        def of_choice(part: Categorical) -> tf.Tensor:
            exists = tf.cast(part.logits > IMPOSSIBLE, tf.float32)
            best = tf.one_hot(part.sample(None), exists.shape[-1])
            uniform = exists / tf.reduce_sum(exists, axis=-1, keepdims=True)
            return (1.0 - exploration) * best + exploration * uniform

        return by_choice(self(weights, x, allowed), of_choice)

    def imitation_error(self, weights: Tree, x: tf.Tensor, allowed: Mask, action: Tree) -> Tree:
        def error(part: Categorical, shown: tf.Tensor) -> tf.Tensor:
            others = tf.one_hot(shown, part.logits.shape[-1], 0.0, _MARGIN)
            lag = tf.reduce_max(part.logits + others, axis=-1) - choose(part.logits, shown)
            return tf.reduce_sum(lag, axis=-1) if part.branched else lag

        return tf.add_n(
            list(map(error, parts_of(self(weights, x, allowed)), tf.nest.flatten(action)))
        )

    @property
    def _outputs(self) -> dict[str, int]:
        size = self.form.size
        return {"network": size * self.columns.size, **({"value": size} if self.dueling else {})}

    @property
    def _weight_noise(self) -> dict[str, Noise]:
        assert self.noisy
        sizes = {k: self.noisy.size(self.network, self.inputs, n) for k, n in self._outputs.items()}
        return {name: Noise("normal", (size,)) for name, size in sizes.items()}


def _drawn(weights: Tree, noise: Tree) -> Tree:
    return {name: NoisyLayers.drawn(layers, noise[name]) for name, layers in weights.items()}

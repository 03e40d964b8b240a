"""How a network's outputs stand for a return: as one number, or as its distribution.

A distribution's atoms lie along a first axis of their own, so that what broadcasts over a batch of
values does over those too. Mixing the atoms of several returns mixes their means alike.
"""

import abc
import dataclasses
from typing import ClassVar

import numpy as np
import tensorflow as tf

from rlzoo.core.component import Component, SettingError, setting
from rlzoo.feed import Feed

# Added to a probability, so that its logarithm is finite.
_TINY = 1e-30


@dataclasses.dataclass(frozen=True)
class ValueHead(Component, abc.ABC):
    """What a return is held as, how a Bellman backup moves it, and the loss that fits it."""

    # Whether adding the same to two actions' outputs keeps the order of their means.
    is_linear: ClassVar[bool] = True

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """A network's outputs for one return."""

    def arranged(self, outputs: tf.Tensor) -> tf.Tensor:
        """[..., size * columns] as [size, ..., columns]."""
        leading = [-1 if n is None else n for n in outputs.shape[:-1]]
        split = tf.reshape(outputs, [*leading, self.size, outputs.shape[-1] // self.size])
        return tf.transpose(split, [len(leading), *range(len(leading)), len(leading) + 1])

    def activated(self, outputs: tf.Tensor) -> tf.Tensor:
        """The atoms that arranged outputs stand for."""
        return outputs

    def mean(self, atoms: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(atoms, axis=0)

    def targets(self, atoms: tf.Tensor, reward: tf.Tensor, discount: tf.Tensor) -> tf.Tensor:
        """The atoms of reward + discount * the return, for a batch."""
        return reward + discount * atoms

    @abc.abstractmethod
    def losses(self, atoms: tf.Tensor, targets: tf.Tensor) -> tuple[tf.Tensor, Feed]:
        """Each sample's loss, and outputs with its priority as `td_error`."""


@dataclasses.dataclass(frozen=True)
class ScalarHead(ValueHead):
    """The expected return, fitted by the Huber loss. It has no axis of atoms."""

    size = property(lambda self: 1)

    def arranged(self, outputs: tf.Tensor) -> tf.Tensor:
        return outputs

    def mean(self, atoms: tf.Tensor) -> tf.Tensor:
        return atoms

    def losses(self, atoms: tf.Tensor, targets: tf.Tensor) -> tuple[tf.Tensor, Feed]:
        errors = tf.abs(atoms - targets)
        return _huber(errors), {"td_error": errors}


@dataclasses.dataclass(frozen=True)
class CategoricalHead(ValueHead):
    """The probabilities of evenly spaced returns, as in C51 (Bellemare, Dabney and Munos 2017)."""

    is_linear = False

    atoms: int = setting(
        101, "How many evenly spaced returns the support has.", at_least=2, at_most=10_000
    )
    low: float = setting(-100.0, "The lowest atom. A discounted return below it counts as this.")
    high: float = setting(100.0, "The highest atom. A discounted return above it counts as this.")

    size = property(lambda self: self.atoms)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low >= self.high:
            message = f"CategoricalHead.low ({self.low}) must be below its high ({self.high})."
            raise SettingError(message, "low")

    def activated(self, outputs: tf.Tensor) -> tf.Tensor:
        powers = tf.exp(outputs - tf.stop_gradient(tf.reduce_max(outputs, axis=0)))
        return powers * (1.0 / tf.reduce_sum(powers, axis=0))

    def mean(self, atoms: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(atoms * self._support(atoms), axis=0)

    def targets(self, atoms: tf.Tensor, reward: tf.Tensor, discount: tf.Tensor) -> tf.Tensor:
        """Each moved atom's mass is shared between its two neighbours."""
        moved, count = super().targets(self._support(atoms), reward, discount), atoms.shape[1]
        place = (moved - self.low) * ((self.atoms - 1) / (self.high - self.low))
        place = tf.clip_by_value(place, 0.0, self.atoms - 1.0)
        below = tf.minimum(tf.floor(place), self.atoms - 2.0)
        cell, upper = tf.cast(below, tf.int32) * count + tf.range(count), atoms * (place - below)
        masses, cells = tf.stack([atoms - upper, upper]), tf.stack([cell, cell + count])
        summed = tf.math.unsorted_segment_sum(masses, cells, self.atoms * count)
        return tf.reshape(summed, atoms.shape)

    def losses(self, atoms: tf.Tensor, targets: tf.Tensor) -> tuple[tf.Tensor, Feed]:
        entropies = -tf.reduce_sum(targets * tf.math.log(atoms + _TINY), axis=0)
        at_ends = tf.reduce_mean(targets[0] + targets[-1])
        return entropies, {"td_error": entropies, "mass_at_ends": at_ends}

    def _support(self, like: tf.Tensor) -> np.ndarray:
        returns = np.linspace(self.low, self.high, self.atoms, dtype=like.dtype.as_numpy_dtype)
        return returns.reshape(-1, *[1] * (like.shape.rank - 1))


@dataclasses.dataclass(frozen=True)
class QuantileHead(ValueHead):
    """Quantiles of the return, as in QR-DQN (Dabney et al. 2018). They need no range."""

    quantiles: int = setting(
        16, "How many quantiles are learnt, at even levels.", at_least=1, at_most=1_000
    )

    size = property(lambda self: self.quantiles)

    def losses(self, atoms: tf.Tensor, targets: tf.Tensor) -> tuple[tf.Tensor, Feed]:
        levels = (tf.range(self.quantiles, dtype=atoms.dtype)[:, None] + 0.5) / self.quantiles
        errors = targets[:, None] - atoms  # [target, own, batch]
        weighted = tf.where(errors < 0, 1.0 - levels, levels) * _huber(tf.abs(errors))
        losses = tf.reduce_sum(weighted, axis=[0, 1]) / targets.shape[0]
        return losses, {"td_error": losses}


def _huber(distance: tf.Tensor) -> tf.Tensor:
    return tf.where(distance < 1.0, 0.5 * tf.square(distance), distance - 0.5)

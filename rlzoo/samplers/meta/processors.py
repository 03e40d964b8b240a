"""Sample processors: from a round's rewards to the credit that each of its steps gets.

Paths are [task, episode, time], with `valid` false past an episode's end. A task ends at its
horizon, so nothing is bootstrapped. No task's credit depends on another's paths.
"""

import abc
import dataclasses

import tensorflow as tf

from rlzoo.core.component import Component, setting
from rlzoo.feed import Feed
from rlzoo.maths import returns, statistics
from rlzoo.maths.annealing import adjustable
from rlzoo.samplers.meta.baselines import Baseline, LinearFeatureBaseline, TimeBaseline


@dataclasses.dataclass(frozen=True)
class PathProcessor(Component, abc.ABC):
    """A pure function of one round."""

    normalize_advantages: bool = setting(
        True, "Standardise advantages, or DiCE's rewards, within each task."
    )

    @abc.abstractmethod
    def credit(self, paths: Feed, gamma: float) -> Feed:
        """`advantage` and any other keys, from `features`, `reward` and `valid`."""

    def process(self, paths: Feed, gamma: float) -> Feed:
        """The paths with their credit, and with rewards standardised over all tasks together."""
        reward, valid = paths["reward"], paths["valid"]
        paths = {**paths, "reward": _masked(reward, valid)}
        adjusted = _standardized(reward, valid, groups=1)
        return {**paths, "adj_avg_rewards": adjusted, **self.credit(paths, gamma)}

    def scaled(self, credit: tf.Tensor, paths: Feed) -> tf.Tensor:
        reward, valid = paths["reward"], paths["valid"]
        if not self.normalize_advantages:
            return _masked(credit, valid)
        # Where a task's episodes all earned the same, no action was better than another. Their
        # credit is only the baseline's error, which standardising would blow up into a full step.
        alike = tf.reduce_all(reward == reward[:, :1], axis=[1, 2], keepdims=True)
        credit = _standardized(credit, valid, groups=valid.shape[0])
        return _masked(credit, ~alike) if valid.shape[1] > 1 else credit


@dataclasses.dataclass(frozen=True)
class MetaProcessor(PathProcessor):
    """Returns, a baseline fitted to them, and GAE."""

    baseline: Baseline | None = setting(
        LinearFeatureBaseline(), "The baseline, which is fitted to each task's returns."
    )
    gae_lambda: float = setting(
        1.0, "Lambda of generalised advantage estimation (GAE).", at_least=0, at_most=1
    )

    def credit(self, paths: Feed, gamma: float) -> Feed:
        gamma, decay = (adjustable(x, paths["reward"].dtype) for x in (gamma, self.gae_lambda))
        totals = _sums_to_end(paths["reward"], gamma)
        values = self.baseline.fit(paths, totals) if self.baseline else tf.zeros_like(totals)
        errors = paths["reward"] + gamma * _next(values) - values
        advantages = _sums_to_end(errors, gamma * decay)
        return {"return": totals, "advantage": self.scaled(advantages, paths)}


@dataclasses.dataclass(frozen=True)
class DiceProcessor(PathProcessor):
    """Each step's reward, discounted from the episode's start, as `dice_reward`."""

    baseline: TimeBaseline | None = setting(
        TimeBaseline(), "Fitted to the discounted rewards. One that saw the state would bias DiCE."
    )
    outer: MetaProcessor | None = setting(
        None, "Gives the outer step's advantages. With None that step climbs DiCE's surrogate."
    )

    def credit(self, paths: Feed, gamma: float) -> Feed:
        reward, valid = paths["reward"], paths["valid"]
        reward *= adjustable(gamma, reward.dtype) ** tf.range(reward.shape[-1], dtype=reward.dtype)
        # Whether a step exists depends on the actions before it, and a baseline must not. So an
        # episode that has ended goes on with rewards of 0 for as long as another of its task's.
        span = tf.broadcast_to(tf.reduce_any(valid, axis=1, keepdims=True), valid.shape)
        spanned = {**paths, "valid": span}
        if self.baseline:
            reward -= self.baseline.fit(spanned, reward)
        reward = self.scaled(reward, spanned)
        # DiCE's first derivative credits an action with all that follows it.
        following = _masked(_sums_to_end(reward, 1.0), valid)
        reward = tf.where(_next(valid), reward, following)
        outer = self.outer.credit(paths, gamma) if self.outer else {}
        return {"advantage": following, **outer, "dice_reward": reward}


@dataclasses.dataclass(frozen=True)
class LoadedDiceProcessor(MetaProcessor):
    """Advantages in the form of DiCE's rewards (Farquhar et al. 2019), so with any baseline."""

    def credit(self, paths: Feed, gamma: float) -> Feed:
        credit = super().credit(paths, gamma)
        # DiCE credits an action with the sum of these from its step on, which is its advantage.
        return {**credit, "dice_reward": credit["advantage"] - _next(credit["advantage"])}


def _next(values: tf.Tensor) -> tf.Tensor:
    return tf.pad(values[..., 1:], [[0, 0], [0, 0], [0, 1]])


def _sums_to_end(values: tf.Tensor, discount: float) -> tf.Tensor:
    by_time = tf.transpose(values)
    return tf.transpose(returns.discounted_sums(by_time, discount * tf.ones_like(by_time)))


def _standardized(values: tf.Tensor, valid: tf.Tensor, groups: int) -> tf.Tensor:
    rows = statistics.standardize(*(tf.reshape(x, [groups, -1]) for x in (values, valid)))
    return _masked(tf.reshape(rows, values.shape), valid)


def _masked(values: tf.Tensor, valid: tf.Tensor) -> tf.Tensor:
    return tf.where(valid, values, tf.zeros_like(values))

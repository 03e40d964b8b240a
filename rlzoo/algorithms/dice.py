"""MAML with the infinitely differentiable Monte Carlo estimator, DiCE (Foerster et al. 2018)."""

import dataclasses

import tensorflow as tf

from rlzoo.algorithms.base.meta_learner import OneOuterStep
from rlzoo.core.component import setting
from rlzoo.core.registry import register
from rlzoo.feed import Feed
from rlzoo.maths import estimators
from rlzoo.samplers import DiceProcessor, LoadedDiceProcessor


@register("dice")
@dataclasses.dataclass(frozen=True)
class DiCE(OneOuterStep):
    """DiCE: MAML whose inner surrogate has unbiased derivatives of every order."""

    processor: DiceProcessor | LoadedDiceProcessor = setting(
        DiceProcessor(), "Turns each round's rewards into the terms of DiCE's surrogate."
    )

    def inner_gain(self, log_prob: tf.Tensor, paths: Feed) -> tf.Tensor:
        return estimators.dice(log_prob, paths["log_prob"], paths["dice_reward"])

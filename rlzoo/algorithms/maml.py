"""Model-Agnostic Meta-Learning (Finn, Abbeel and Levine 2017)."""

import dataclasses
from typing import Literal

import tensorflow as tf

from rlzoo.algorithms.base.meta_learner import OneOuterStep
from rlzoo.core.component import setting
from rlzoo.core.registry import register
from rlzoo.feed import Feed
from rlzoo.maths import estimators


@register("maml")
@dataclasses.dataclass(frozen=True)
class MAML(OneOuterStep):
    """Model-Agnostic Meta-Learning: on-policy meta-RL that differentiates through adaptation."""

    estimator: Literal["log_likelihood", "lvc", "likelihood_ratio"] = setting(
        "log_likelihood", "The inner surrogate. All take the same step, and differ in its gradient."
    )

    def inner_gain(self, log_prob: tf.Tensor, paths: Feed) -> tf.Tensor:
        return getattr(estimators, self.estimator)(log_prob, paths["log_prob"], paths["advantage"])

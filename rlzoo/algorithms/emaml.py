"""E-MAML (Stadie et al. 2018)."""

import dataclasses

import tensorflow as tf

from rlzoo.algorithms.base.meta_learner import task_means
from rlzoo.algorithms.maml import MAML
from rlzoo.core.registry import register
from rlzoo.feed import Feed


@register("e-maml")
@dataclasses.dataclass(frozen=True)
class EMAML(MAML):
    """E-MAML: on-policy meta-RL that also credits exploring before adaptation with later reward."""

    def outer_gain(self, log_probs: list[tf.Tensor], rounds: list[Feed]) -> tf.Tensor:
        outcome = task_means(rounds[-1]["adj_avg_rewards"], rounds[-1])
        exploration = outcome * task_means(log_probs[0], rounds[0])
        return super().outer_gain(log_probs, rounds) + exploration

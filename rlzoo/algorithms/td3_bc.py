"""TD3+BC (Fujimoto and Gu 2021): offline TD3, whose actor stays near the dataset's actions."""

import dataclasses

import tensorflow as tf

from rlzoo.algorithms.base import search_spaces
from rlzoo.algorithms.base.offline import offline_first, offline_setting, online_warmup_setting
from rlzoo.algorithms.td3 import TD3
from rlzoo.core.component import setting, with_default
from rlzoo.core.registry import register
from rlzoo.feed import Feed
from rlzoo.maths.annealing import adjustable
from rlzoo.maths.trees import Tree
from rlzoo.networks.features import Normalization
from rlzoo.schedule import Phase


@register("td3-bc")
@dataclasses.dataclass(frozen=True)
class TD3BC(TD3):
    """TD3+BC: offline RL, by TD3 with a behavioural cloning term in the actor's loss."""

    needs_dataset = True
    refused_fields = ("signals",)
    usual_steps = 50_000
    search_space = search_spaces.OFFLINE

    offline: float = offline_setting()
    alpha: float = setting(2.5, "Weight of the Q-value against behavioural cloning.", at_least=0)
    warmup_steps: int = online_warmup_setting()
    normalize_observations: Normalization = with_default(TD3, "normalize_observations", True)

    def schedule(self) -> list[Phase]:
        return offline_first(self, super().schedule(), self.offline)

    def actor_loss(self, params: Tree, batch: Feed) -> tuple[tf.Tensor, Feed]:
        action, q = self.greedy_values(params, batch)
        value = tf.math.divide_no_nan(tf.reduce_mean(q), tf.stop_gradient(tf.reduce_mean(abs(q))))
        distance = tf.reduce_mean(tf.square(action - batch["action"]))
        return distance - adjustable(self.alpha) * value, {}

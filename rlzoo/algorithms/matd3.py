"""Multi-Agent TD3 (Ackermann et al. 2019)."""

import dataclasses

import tensorflow as tf
from gymnasium.spaces import Box

from rlzoo.algorithms.maddpg import MADDPG
from rlzoo.component import setting
from rlzoo.feed import Feed
from rlzoo.maths.trees import Tree
from rlzoo.networks import Relaxation
from rlzoo.registry import register


@register("matd3")
@dataclasses.dataclass(frozen=True)
class MATD3(MADDPG):
    """Multi-Agent TD3: MADDPG with twin critics, smoothed targets and delayed actors."""

    critics: int = setting(2, "How many of them each agent has.", at_least=1, at_most=32)
    policy_delay: int = setting(
        2, "Critic updates for each of the actors.", at_least=1, at_most=10**6
    )
    target_noise: float = setting(0.2, "Deviation of the noise on a Box's targets.", at_least=0)
    target_noise_clip: float = setting(0.5, "The most that noise may be.", at_least=0)

    def optimize_policy(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        batch = self.prepare(state, feed, key)
        state, outputs = self.move_critics(state, batch)
        is_due = state["critic_adam"]["count"] % self.policy_delay == 0
        moved = tf.cond(is_due, lambda: self.move_actors_and_targets(state, batch), lambda: state)
        return moved, outputs

    def target_action(self, head: Relaxation, outputs: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        if not isinstance(head.space, Box):
            # A choice is a sample already, which is its smoothing.
            return head.relaxed(outputs, noise)
        limit = self.target_noise_clip
        return head.act(outputs, tf.clip_by_value(self.target_noise * noise, -limit, limit), 1.0)

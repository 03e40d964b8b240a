"""Multi-Agent TD3 (Ackermann et al. 2019)."""

import dataclasses

import tensorflow as tf

from rlzoo.algorithms.maddpg import MADDPG
from rlzoo.core.component import setting, with_default
from rlzoo.core.registry import register
from rlzoo.feed import Feed
from rlzoo.maths import loops
from rlzoo.maths.trees import Tree


@register("matd3")
@dataclasses.dataclass(frozen=True)
class MATD3(MADDPG):
    """Multi-Agent TD3, off-policy: MADDPG with twin critics, smoothed targets, delayed actors."""

    critics: int = with_default(MADDPG, "critics", 2)
    policy_delay: int = setting(
        2, "Critic updates for each update of the actors.", at_least=1, at_most=10**6
    )
    target_noise: float = setting(
        0.2, "Standard deviation of target policy smoothing, for Box actions.", at_least=0
    )
    target_noise_clip: float = setting(
        0.5, "Clips the noise of target policy smoothing.", at_least=0
    )

    @property
    def smoothing(self) -> tuple[float, float]:
        """A choice is a sample already, which is its smoothing."""
        return self.target_noise, self.target_noise_clip

    def learn(self, state: Tree, batch: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        state, outputs = self.move(state, "value", self.critic_losses, batch, key)
        is_due = state["optimizer"]["value"]["count"] % self.policy_delay == 0
        moved = loops.when(is_due, lambda: self.move_actors_and_targets(state, batch, key), state)
        return moved, outputs

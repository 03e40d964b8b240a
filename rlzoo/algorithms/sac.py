"""Soft Actor-Critic (Haarnoja et al. 2018), and its discrete form (Christodoulou 2019)."""

import dataclasses

import tensorflow as tf

from rlzoo.algorithms.base.off_policy import bootstrapped
from rlzoo.algorithms.base.soft import SoftActorCritic
from rlzoo.core.component import setting
from rlzoo.core.registry import register
from rlzoo.feed import Feed
from rlzoo.maths.trees import Tree
from rlzoo.networks import MeanAction


@register("sac")
@dataclasses.dataclass(frozen=True)
class SAC(SoftActorCritic):
    """Soft Actor-Critic, off-policy: maximises return plus entropy, with twin critics."""

    tracked = SoftActorCritic.trained["value"]

    tau: float = setting(0.005, "Polyak coefficient of the target networks.", above=0, at_most=1)

    def learn(self, state: Tree, batch: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        noise, next_noise = self.noises(batch, key)
        targets = self.soft_targets(state["params"], self.targets(state), batch, next_noise)

        def critic_loss(params: Tree) -> tuple[tf.Tensor, Feed]:
            x = self.torso.now(params, batch, "value")
            return self.critic_loss(params["value"], x, batch, targets)

        state, outputs = self.descend(state, "value", critic_loss, batch, key)
        state, more = self.descend(
            state, "policy", lambda params: self.actor_loss(params, batch, noise), batch, key
        )
        return self.track(state, self.tau), {**outputs, **more}

    def soft_targets(self, online: Tree, target: Tree, batch: Feed, noise: tf.Tensor) -> tf.Tensor:
        """The reward, and the discounted value and entropy of the policy's next action."""
        action, entropy = self.next_action(online, batch, noise)
        values = self.next_values(target["value"], self.torso.next(target, batch, "value"), action)
        return bootstrapped(batch, values + self.alpha(online) * entropy)

    def next_values(self, critics: Tree, x: tf.Tensor, action: MeanAction) -> tf.Tensor:
        """What the targets bootstrap from, before the entropy. The batch is the last axis."""
        return self.value.expected(critics, x, action, lowest=True)

    def critic_loss(
        self, critics: Tree, x: tf.Tensor, batch: Feed, targets: tf.Tensor
    ) -> tuple[tf.Tensor, Feed]:
        """The critics' squared error from the soft targets, and outputs to log."""
        return self.value.loss(critics, x, batch, targets)

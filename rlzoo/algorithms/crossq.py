"""CrossQ (Bhatt et al. 2024): SAC with batch norm in place of target networks."""

import dataclasses
from typing import ClassVar

import tensorflow as tf

from rlzoo.algorithms.base.off_policy import bootstrapped
from rlzoo.algorithms.base.soft import SoftActorCritic as Soft
from rlzoo.core.component import setting, with_default
from rlzoo.core.registry import register
from rlzoo.feed import Feed
from rlzoo.maths import loops
from rlzoo.maths.trees import Tree
from rlzoo.networks import Adam, BatchNormMLP, MeanAction, Network, Optimizer

_NETWORK = BatchNormMLP((256, 256), renorm_after=100_000)


@register("crossq")
@dataclasses.dataclass(frozen=True)
class CrossQ(Soft):
    """CrossQ: off-policy, with batch norm over steps and next steps in place of target networks."""

    usual_steps = 100_000
    tracked: ClassVar[tuple[str, ...]] = ()

    policy_delay: int = setting(
        3, "Critic updates for each update of the actor.", at_least=1, at_most=10**6
    )
    policy_network: Network = with_default(Soft, "policy_network", _NETWORK)
    critic_network: Network = with_default(Soft, "critic_network", _NETWORK)
    optimizer: Optimizer = with_default(Soft, "optimizer", Adam(beta1=0.5))

    def learn(self, state: Tree, batch: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        (noise, next_noise), params = self.noises(batch, key), state["params"]
        action, entropy = self.next_action(params, batch, next_noise)
        actions = self.value.certain(batch["action"]).followed_by(action)
        logs = {"entropy": tf.reduce_mean(entropy), "temperature": self.alpha(params)}
        state, outputs = self.move_critics(state, batch, actions, self.alpha(params) * entropy, key)

        def move_actor() -> Tree:
            return self.descend(
                state, "policy", lambda params: self.actor_loss(params, batch, noise), batch, key
            )[0]

        is_due = state["optimizer"]["value"]["count"] % self.policy_delay == 0
        return loops.when(is_due, move_actor, state), {**outputs, **logs}

    def move_critics(
        self, state: Tree, batch: Feed, actions: MeanAction, bonus: tf.Tensor, key: tf.Tensor
    ) -> tuple[Tree, Feed]:
        """`actions` are the batch's, then the policy's next ones, whose entropy earns `bonus`."""
        next_x = self.torso.next(state["params"], batch, "value")

        def loss(params: Tree) -> tuple[tf.Tensor, Feed]:
            x = tf.concat([self.torso.now(params, batch, "value"), next_x], axis=0)
            q, next_q = tf.split(self.value.expected(params["value"], x, actions), 2, axis=1)
            targets = bootstrapped(batch, tf.reduce_min(next_q, axis=0) + bonus)
            return self.value.error(q, batch, tf.stop_gradient(targets))

        return self.descend(state, "value", loss, batch, key)

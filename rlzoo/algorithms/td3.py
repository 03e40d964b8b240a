"""Twin Delayed DDPG (Fujimoto, van Hoof and Meger 2018)."""

import dataclasses

import tensorflow as tf
from gymnasium.spaces import Box

from rlzoo.algorithms.base.off_policy import bootstrapped
from rlzoo.algorithms.base.off_policy_agent import OffPolicyAgent
from rlzoo.core.component import setting
from rlzoo.core.registry import register
from rlzoo.feed import Feed
from rlzoo.maths import loops
from rlzoo.maths.annealing import Annealed, adjustable
from rlzoo.maths.trees import Tree
from rlzoo.networks import MLP, Critics, DeterministicPolicy, Network

_NETWORK = MLP((256, 256), "relu", "fan_in")


@register("td3")
@dataclasses.dataclass(frozen=True)
class TD3(OffPolicyAgent):
    """Twin Delayed DDPG, off-policy: a deterministic actor, twin critics and smoothed targets.

    With critics = 1, policy_delay = 1 and target_noise = 0 it is DDPG. All noise is in units of
    half the action range.
    """

    action_spaces = (Box,)
    takes_masks = False

    policy_network: Network = setting(
        _NETWORK, "The actor: maps features to the action, before tanh."
    )
    critic_network: Network = setting(_NETWORK, "The network of each critic, which gives Q-values.")
    critics: int = setting(2, "How many critics to take the minimum of.", at_least=1, at_most=32)
    tau: float = setting(0.005, "Polyak coefficient of the target networks.", above=0, at_most=1)
    policy_delay: int = setting(
        2, "Critic updates for each update of the actor.", at_least=1, at_most=10**6
    )
    exploration_noise: Annealed = setting(
        0.1, "Standard deviation of the Gaussian noise on actions in training.", at_least=0
    )
    target_noise: float = setting(
        0.2, "Standard deviation of the noise of target policy smoothing.", at_least=0
    )
    target_noise_clip: float = setting(
        0.5, "Clips the noise of target policy smoothing.", at_least=0
    )

    @property
    def policy(self) -> DeterministicPolicy:
        return DeterministicPolicy(self.policy_network, self.spaces.action)

    @property
    def value(self) -> Critics:
        return Critics(self.critic_network, self.spaces.action, self.critics)

    @property
    def exploration(self) -> Annealed:
        return self.exploration_noise

    def learn(self, state: Tree, batch: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        noise = self.policy.noise.draw(key, batch["reward"].shape[0])
        targets = bootstrapped(batch, self.smoothed_values(self.targets(state), batch, noise))

        def critic_loss(params: Tree) -> tuple[tf.Tensor, Feed]:
            x = self.torso.now(params, batch, "value")
            return self.value.loss(params["value"], x, batch, targets)

        def move_actor_and_targets() -> Tree:
            moved, _ = self.descend(
                state, "policy", lambda p: self.actor_loss(p, batch), batch, key
            )
            return self.track(moved, self.tau)

        state, outputs = self.descend(state, "value", critic_loss, batch, key)
        is_due = state["optimizer"]["value"]["count"] % self.policy_delay == 0
        return loops.when(is_due, move_actor_and_targets, state), outputs

    def actor_loss(self, params: Tree, batch: Feed) -> tuple[tf.Tensor, Feed]:
        """Minus the first critic's value of the actor's action."""
        return -tf.reduce_mean(self.greedy_values(params, batch)[1]), {}

    def greedy_values(self, params: Tree, batch: Feed) -> tuple[tf.Tensor, tf.Tensor]:
        """The actor's actions, and the first critic's values of them."""
        x = {head: self.torso.now(params, batch, head) for head in self.trained}
        action = self.policy(params["policy"], x["policy"]).sample(None)
        return action, self.value(params["value"][:1], x["value"], action)

    def smoothed_values(self, target: Tree, batch: Feed, noise: tf.Tensor) -> tf.Tensor:
        """The lowest target critic's value of the target actor's action, with clipped noise."""
        x = {head: self.torso.next(target, batch, head) for head in self.trained}
        policy = self.policy(target["policy"], x["policy"])
        smoothing = adjustable(self.target_noise), adjustable(self.target_noise_clip)
        action = self.policy.relaxed(policy, noise, smoothing)
        return tf.reduce_min(self.value(target["value"], x["value"], action), axis=0)

"""Twin Delayed DDPG (Fujimoto, van Hoof and Meger 2018)."""

import dataclasses

import tensorflow as tf
from gymnasium.spaces import Box

from rlzoo.component import setting
from rlzoo.families.off_policy import OffPolicy, bootstrapped
from rlzoo.feed import Feed
from rlzoo.maths import gradients, random
from rlzoo.maths.annealing import Annealed, anneal
from rlzoo.maths.random import Noise
from rlzoo.maths.trees import Tree
from rlzoo.networks import MLP, Critics, Network
from rlzoo.registry import register

_NETWORK = MLP((256, 256), "relu", "fan_in")


@register("td3")
@dataclasses.dataclass(frozen=True)
class TD3(OffPolicy):
    """Twin Delayed DDPG: a deterministic actor, twin critics and smoothed targets.

    With critics = 1, policy_delay = 1 and target_noise = 0 it is DDPG. All noise is in units of
    half the action range.
    """

    action_spaces = (Box,)

    policy_network: Network = setting(_NETWORK, "Maps features to the action, before tanh.")
    critic_network: Network = setting(_NETWORK, "Each of the critics.")
    critics: int = setting(2, "How many critics to take the minimum of.", at_least=1, at_most=32)
    tau: float = setting(0.005, "How far the targets move with the actor.", above=0, at_most=1)
    policy_delay: int = setting(
        2, "Critic updates for each of the actor.", at_least=1, at_most=10**6
    )
    exploration_noise: Annealed = setting(0.1, "Deviation of the noise in acting.", at_least=0)
    target_noise: float = setting(0.2, "Deviation of the noise on target actions.", at_least=0)
    target_noise_clip: float = setting(0.5, "The most that noise may be.", at_least=0)

    @property
    def q(self) -> Critics:
        return Critics(self.critic_network, self.spaces.action, self.critics)

    def noise_spec(self) -> Noise:
        return Noise("normal", tuple(self.spaces.action_spec.shape))

    def policy(self, actor: Tree, features: tf.Tensor) -> tf.Tensor:
        return tf.tanh(self.policy_network.apply(actor, features))

    def init(self, key: tf.Tensor) -> Tree:
        actor_key, critic_key = random.split(key)
        actor = self.policy_network.init(actor_key, self.features.size, *self.noise_spec().shape)
        critics = self.q.init(critic_key, self.features.size)
        return {
            "actor": actor,
            "critics": critics,
            "targets": {"actor": actor, "critics": critics},
            "actor_adam": gradients.init_adam(actor),
            "critic_adam": gradients.init_adam(critics),
            "observations": self.features.init(),
        }

    def policy_params(self, state: Tree, progress: tf.Tensor) -> Tree:
        return {
            "actor": state["actor"],
            "normalizer": self.features.normalizer(state["observations"]),
            "deviation": anneal(self.exploration_noise, progress),
        }

    def act(
        self, params: Tree, observation: Tree, carry: Tree, noise: Tree
    ) -> tuple[Tree, Tree, Feed]:
        action = self.policy(params["actor"], self.features(observation, params["normalizer"]))
        if noise is not None:
            action = tf.clip_by_value(action + params["deviation"] * noise, -1.0, 1.0)
        return action, carry, {}

    def optimize_policy(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        features, next_features = self.encode(state, feed)
        rate = anneal(self.learning_rate, feed["progress"])
        noise = self.noise_spec().draw(key, features.shape[0])
        targets = bootstrapped(feed, self.smoothed_values(state["targets"], next_features, noise))
        gradient, outputs = gradients.gradient(
            lambda critics: self.q.loss(critics, features, feed, targets), state["critics"]
        )
        critics, critic_adam = gradients.adam(
            state["critics"], gradient, state["critic_adam"], rate
        )
        delayed = {name: state[name] for name in ("actor", "actor_adam", "targets")}

        def move_actor_and_targets() -> Tree:
            gradient, _ = gradients.gradient(
                lambda actor: self.actor_loss(actor, critics, features), state["actor"]
            )
            actor, adam = gradients.adam(state["actor"], gradient, state["actor_adam"], rate)
            online = {"actor": actor, "critics": critics}
            targets = gradients.polyak(state["targets"], online, self.tau)
            return {"actor": actor, "actor_adam": adam, "targets": targets}

        is_due = critic_adam["count"] % self.policy_delay == 0
        moved = tf.cond(is_due, move_actor_and_targets, lambda: delayed)
        return {**state, **moved, "critics": critics, "critic_adam": critic_adam}, outputs

    def actor_loss(self, actor: Tree, critics: Tree, features: tf.Tensor) -> tuple[tf.Tensor, Feed]:
        """Minus the first critic's value of the actor's action."""
        return -tf.reduce_mean(self.q(critics[:1], features, self.policy(actor, features))), {}

    def smoothed_values(self, targets: Tree, features: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        """The lowest target critic's value of the target actor's action, with clipped noise."""
        limit = self.target_noise_clip
        noise = tf.clip_by_value(self.target_noise * noise, -limit, limit)
        action = tf.clip_by_value(self.policy(targets["actor"], features) + noise, -1.0, 1.0)
        return tf.reduce_min(self.q(targets["critics"], features, action), axis=0)

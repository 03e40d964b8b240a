"""Soft Actor-Critic (Haarnoja et al. 2018), and its discrete form (Christodoulou 2019)."""

import dataclasses
import math
from typing import Any

import tensorflow as tf
from gymnasium.spaces import Box, Discrete

from rlzoo.component import setting
from rlzoo.families.off_policy import OffPolicy, bootstrapped
from rlzoo.feed import Feed
from rlzoo.maths import gradients, random
from rlzoo.maths.annealing import anneal
from rlzoo.maths.distributions import Categorical, SquashedGaussian, masked
from rlzoo.maths.random import Noise
from rlzoo.maths.trees import Tree
from rlzoo.networks import MLP, Critics, Network
from rlzoo.networks.encoders import EncoderChoice, encoder_setting
from rlzoo.registry import register

_NETWORK = MLP((256, 256), "relu", "fan_in")


@register("sac")
@dataclasses.dataclass(frozen=True)
class SAC(OffPolicy):
    """Soft Actor-Critic: maximises return plus entropy, against the lower of twin critics."""

    action_spaces = (Box, Discrete)
    takes_masks = True

    policy_network: Network = setting(_NETWORK, "Maps features to the action distribution.")
    critic_network: Network = setting(_NETWORK, "Each of the critics.")
    image_encoder: EncoderChoice = encoder_setting()
    critics: int = setting(2, "How many critics to take the minimum of.", at_least=1, at_most=32)
    tau: float = setting(0.005, "How far the targets move in each update.", above=0, at_most=1)
    temperature: float = setting(1.0, "Weight of the entropy, or its first value.", above=0)
    learn_temperature: bool = setting(True, "Tune it so that the entropy meets its target.")
    target_entropy: float | None = setting(
        None, "None is minus the dimensions of a Box, or half the log of the actions allowed."
    )

    @property
    def q(self) -> Critics:
        return Critics(self.critic_network, self.spaces.action, self.critics)

    def entropy_target(self, allowed: tf.Tensor | None = None) -> Any:
        (size,), target = self.noise_spec().shape, self.target_entropy
        if allowed is not None:
            # A target that the masks put out of reach would raise the temperature without end.
            most = tf.math.log(tf.reduce_sum(tf.cast(allowed, tf.float32), axis=-1))
            return tf.reduce_mean(0.5 * most if target is None else tf.minimum(target, 0.98 * most))
        if target is not None:
            return target
        return -size if isinstance(self.spaces.action, Box) else 0.5 * math.log(size)

    def noise_spec(self) -> Noise:
        space = self.spaces.action
        if isinstance(space, Discrete):
            return Noise("gumbel", (int(space.n),))
        return Noise("normal", tuple(self.spaces.action_spec.shape))

    def policy(
        self, actor: Tree, features: tf.Tensor, allowed: tf.Tensor | None = None
    ) -> SquashedGaussian | Categorical:
        outputs = self.policy_network.apply(actor, features)
        if isinstance(self.spaces.action, Discrete):
            return Categorical(masked(outputs, allowed))
        return SquashedGaussian(*tf.split(outputs, 2, axis=-1))

    def init(self, key: tf.Tensor) -> Tree:
        actor_key, critic_key, encoder_key = random.split(key, 3)
        outputs = self.noise_spec().shape[0] * (2 if isinstance(self.spaces.action, Box) else 1)
        # Only the critics' loss trains the encoders, whose output the actor shares (Yarats 2021).
        critics = {
            "encoders": self.features.init_encoders(encoder_key),
            "networks": self.q.init(critic_key, self.features.size),
        }
        actor = {"network": self.policy_network.init(actor_key, self.features.size, outputs)}
        if self.learn_temperature:
            actor["log_temperature"] = tf.constant(math.log(self.temperature))
        return {
            "actor": actor,
            "critics": critics,
            "target_critics": critics,
            "actor_adam": gradients.init_adam(actor),
            "critic_adam": gradients.init_adam(critics),
            "observations": self.features.init(),
        }

    def policy_params(self, state: Tree, progress: tf.Tensor) -> Tree:
        return {
            "encoders": state["critics"]["encoders"],
            "actor": state["actor"]["network"],
            "normalizer": self.features.normalizer(state["observations"]),
        }

    def act(
        self, params: Tree, observation: Tree, carry: Tree, noise: Tree
    ) -> tuple[Tree, Tree, Feed]:
        x = self.features.embed(
            params["encoders"], self.features(observation, params["normalizer"])
        )
        return self.policy(params["actor"], x, self.allowed(observation)).sample(noise), carry, {}

    def optimize_policy(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        features, next_features = self.encode(state, feed)
        allowed, next_allowed = map(self.allowed, (feed["observation"], feed["next_observation"]))
        noise, next_noise = tf.unstack(self.noise_spec().draw(key, 2, feed["reward"].shape[0]))
        rate, actor = anneal(self.learning_rate, feed["progress"]), state["actor"]

        target = state["target_critics"]
        next_x = self.features.embed(target["encoders"], next_features)
        values, _ = self.soft_values(actor, target["networks"], next_x, next_noise, next_allowed)
        targets = bootstrapped(feed, values)

        def critic_loss(critics: Tree) -> tuple[tf.Tensor, Tree]:
            x = self.features.embed(critics["encoders"], features)
            loss, outputs = self.q.loss(critics["networks"], x, feed, targets)
            return loss, (x, outputs)

        gradient, (x, critic_outputs) = gradients.gradient(critic_loss, state["critics"])
        critics, critic_adam = gradients.adam(
            state["critics"], gradient, state["critic_adam"], rate
        )

        gradient, actor_outputs = gradients.gradient(
            lambda actor: self.actor_loss(actor, critics["networks"], x, noise, allowed), actor
        )
        actor, actor_adam = gradients.adam(actor, gradient, state["actor_adam"], rate)
        learnt = {
            "actor": actor,
            "critics": critics,
            "target_critics": gradients.polyak(target, critics, self.tau),
            "actor_adam": actor_adam,
            "critic_adam": critic_adam,
        }
        return {**state, **learnt}, {**critic_outputs, **actor_outputs}

    def soft_values(
        self, actor: Tree, critics: Tree, x: tf.Tensor, noise: tf.Tensor, allowed: Tree = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """E[min Q - temperature * log pi], and the entropy: by one sample, or by an exact sum."""
        policy = self.policy(actor["network"], x, allowed)
        if isinstance(policy, Categorical):
            q = tf.reduce_min(self.q.outputs(critics, x), axis=0)
            value, entropy = tf.reduce_sum(tf.exp(policy.log_probs()) * q, -1), policy.entropy()
        else:
            value = tf.reduce_min(self.q(critics, x, policy.sample(noise)), axis=0)
            entropy = -policy.sample_log_prob(noise)
        return value + self.current_temperature(actor) * entropy, entropy

    def actor_loss(
        self, actor: Tree, critics: Tree, x: tf.Tensor, noise: tf.Tensor, allowed: Tree = None
    ) -> tuple[tf.Tensor, Feed]:
        """The policy's loss plus the temperature's. No gradient passes from one to the other."""
        soft_values = self.soft_values(actor, critics, x, noise, allowed)
        values, entropy = map(tf.reduce_mean, soft_values)
        excess = tf.stop_gradient(entropy - self.entropy_target(allowed))
        loss = -values + actor.get("log_temperature", 0.0) * excess
        temperature = self.current_temperature(actor)
        return loss, {"actor_loss": -values, "entropy": entropy, "temperature": temperature}

    def current_temperature(self, actor: Tree) -> tf.Tensor:
        if self.learn_temperature:
            return tf.stop_gradient(tf.exp(actor["log_temperature"]))
        return tf.constant(self.temperature)

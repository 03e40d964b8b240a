"""Soft Actor-Critic (Haarnoja et al. 2018), and its discrete form (Christodoulou 2019)."""

import dataclasses
import math

import tensorflow as tf
from gymnasium.spaces import Box, Discrete

from rlzoo.component import setting
from rlzoo.feed import Feed
from rlzoo.maths import gradients, random
from rlzoo.maths.annealing import anneal
from rlzoo.maths.distributions import Categorical, SquashedGaussian
from rlzoo.maths.random import Noise
from rlzoo.maths.trees import Tree
from rlzoo.networks import MLP, Critics, Network
from rlzoo.off_policy import OffPolicy, bootstrapped
from rlzoo.registry import register

_NETWORK = MLP((256, 256), "relu", "fan_in")


@register("sac")
@dataclasses.dataclass(frozen=True)
class SAC(OffPolicy):
    """Soft Actor-Critic: maximises return plus entropy, against the lower of twin critics."""

    action_spaces = (Box, Discrete)

    actor_network: Network = setting(_NETWORK, "Maps features to the action distribution.")
    critic_network: Network = setting(_NETWORK, "Each of the critics.")
    critics: int = setting(2, "How many critics to take the minimum of.", at_least=1, at_most=32)
    tau: float = setting(0.005, "How far the targets move in each update.", above=0, at_most=1)
    temperature: float = setting(1.0, "Weight of the entropy, or its first value.", above=0)
    learn_temperature: bool = setting(True, "Tune it so that the entropy meets its target.")
    target_entropy: float | None = setting(
        None, "None is minus the dimensions of a Box, or half the log of a Discrete's size."
    )

    @property
    def q(self) -> Critics:
        return Critics(self.critic_network, self.spaces.action, self.critics)

    @property
    def entropy_target(self) -> float:
        if self.target_entropy is not None:
            return self.target_entropy
        (size,) = self.noise_spec().shape
        return -size if isinstance(self.spaces.action, Box) else 0.5 * math.log(size)

    def noise_spec(self) -> Noise:
        space = self.spaces.action
        if isinstance(space, Discrete):
            return Noise("gumbel", (int(space.n),))
        return Noise("normal", tuple(self.spaces.action_spec.shape))

    def policy(self, actor: Tree, features: tf.Tensor) -> SquashedGaussian | Categorical:
        outputs = self.actor_network.apply(actor, features)
        if isinstance(self.spaces.action, Discrete):
            return Categorical(outputs)
        return SquashedGaussian(*tf.split(outputs, 2, axis=-1))

    def init(self, key: tf.Tensor) -> Tree:
        actor_key, critic_key = random.split(key)
        outputs = self.noise_spec().shape[0] * (2 if isinstance(self.spaces.action, Box) else 1)
        critics = self.q.init(critic_key, self.features.size)
        actor = {"network": self.actor_network.init(actor_key, self.features.size, outputs)}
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
        normalizer = self.features.normalizer(state["observations"])
        return {"actor": state["actor"]["network"], "normalizer": normalizer}

    def act(
        self, params: Tree, observation: Tree, carry: Tree, noise: Tree
    ) -> tuple[Tree, Tree, Feed]:
        policy = self.policy(params["actor"], self.features(observation, params["normalizer"]))
        return policy.sample(noise), carry, {}

    def optimize_policy(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        features, next_features = self.encode(state, feed)
        noise, next_noise = tf.unstack(self.noise_spec().draw(key, 2, features.shape[0]))
        rate, actor = anneal(self.learning_rate, feed["progress"]), state["actor"]

        next_values, _ = self.soft_values(actor, state["target_critics"], next_features, next_noise)
        targets = bootstrapped(feed, next_values)
        gradient, critic_outputs = gradients.gradient(
            lambda critics: self.q.loss(critics, features, feed, targets), state["critics"]
        )
        critics, critic_adam = gradients.adam(
            state["critics"], gradient, state["critic_adam"], rate
        )

        gradient, actor_outputs = gradients.gradient(
            lambda actor: self.actor_loss(actor, critics, features, noise), actor
        )
        actor, actor_adam = gradients.adam(actor, gradient, state["actor_adam"], rate)
        return {
            **state,
            "actor": actor,
            "critics": critics,
            "target_critics": gradients.polyak(state["target_critics"], critics, self.tau),
            "actor_adam": actor_adam,
            "critic_adam": critic_adam,
        }, {**critic_outputs, **actor_outputs}

    def soft_values(
        self, actor: Tree, critics: Tree, features: tf.Tensor, noise: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """E[min Q - temperature * log pi], and the entropy: by one sample, or by an exact sum."""
        policy = self.policy(actor["network"], features)
        if isinstance(policy, Categorical):
            q = tf.reduce_min(self.q.outputs(critics, features), axis=0)
            value, entropy = tf.reduce_sum(tf.exp(policy.log_probs()) * q, -1), policy.entropy()
        else:
            value = tf.reduce_min(self.q(critics, features, policy.sample(noise)), axis=0)
            entropy = -policy.sample_log_prob(noise)
        return value + self.current_temperature(actor) * entropy, entropy

    def actor_loss(
        self, actor: Tree, critics: Tree, features: tf.Tensor, noise: tf.Tensor
    ) -> tuple[tf.Tensor, Feed]:
        """The policy's loss plus the temperature's. No gradient passes from one to the other."""
        values, entropy = map(tf.reduce_mean, self.soft_values(actor, critics, features, noise))
        excess = tf.stop_gradient(entropy - self.entropy_target)
        loss = -values + actor.get("log_temperature", 0.0) * excess
        temperature = self.current_temperature(actor)
        return loss, {"actor_loss": -values, "entropy": entropy, "temperature": temperature}

    def current_temperature(self, actor: Tree) -> tf.Tensor:
        if self.learn_temperature:
            return tf.stop_gradient(tf.exp(actor["log_temperature"]))
        return tf.constant(self.temperature)

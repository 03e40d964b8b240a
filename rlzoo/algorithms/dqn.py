"""Deep Q-learning (Mnih et al. 2015), double (van Hasselt et al.) and dueling (Wang et al.)."""

import dataclasses

import tensorflow as tf
from gymnasium.spaces import Discrete

from rlzoo.component import setting
from rlzoo.families.off_policy import OffPolicy, bootstrapped
from rlzoo.feed import Feed
from rlzoo.maths import gradients, random
from rlzoo.maths.annealing import Annealed, anneal
from rlzoo.maths.distributions import choose, masked
from rlzoo.maths.random import Noise
from rlzoo.maths.trees import Tree
from rlzoo.networks import MLP, Network
from rlzoo.networks.encoders import EncoderChoice, encoder_setting
from rlzoo.registry import register
from rlzoo.samplers import Rollouts, Sampler
from rlzoo.schedule import Update
from rlzoo.spaces import choices


@register("dqn")
@dataclasses.dataclass(frozen=True)
class DQN(OffPolicy):
    """Deep Q-learning with a target network, epsilon-greedy acting and the Huber loss."""

    action_spaces = (Discrete,)
    takes_masks = True

    sampler: Sampler = setting(Rollouts(num_envs=1, steps=32), "Collects experience.")
    learning_rate: Annealed = setting({0.0: 1e-3, 1.0: 0.0}, "Adam's step size.", at_least=0)
    batch_size: int = setting(128, "Transitions in one update.", at_least=1, at_most=2**20)
    updates_per_step: float = setting(
        0.5, "Updates for each environment step.", above=0, at_most=10_000
    )
    network: Network = setting(MLP((128, 128), "relu", "fan_in"), "Maps features to action values.")
    image_encoder: EncoderChoice = encoder_setting()
    epsilon: Annealed = setting(
        {0.0: 1.0, 0.15: 0.05}, "Chance of a uniform action.", at_least=0, at_most=1
    )
    target_period: int = setting(256, "Environment steps between target copies.", at_least=1)
    double: bool = setting(True, "The online network picks the action that the target values.")
    dueling: bool = setting(False, "A second network gives V, and Q = V + A - mean(A).")
    max_gradient_norm: float | None = setting(10.0, "Over all weights together.", above=0)

    @property
    def actions(self) -> int:
        return int(choices(self.spaces.action)[0])

    def q(self, params: Tree, features: Tree) -> tf.Tensor:
        """The value of every action, as [batch, actions]."""
        features = self.features.embed(params["encoders"], features)
        q = self.network.apply(params["actions"], features)
        if self.dueling:
            value = self.network.apply(params["value"], features)
            q += value - tf.reduce_mean(q, -1, keepdims=True)
        return q

    def init(self, key: tf.Tensor) -> Tree:
        action_key, value_key, encoder_key = random.split(key, 3)
        params = {
            "encoders": self.features.init_encoders(encoder_key),
            "actions": self.network.init(action_key, self.features.size, self.actions),
        }
        if self.dueling:
            params["value"] = self.network.init(value_key, self.features.size, 1)
        return {
            "params": params,
            "target": params,
            "adam": gradients.init_adam(params),
            "observations": self.features.init(),
        }

    def policy_params(self, state: Tree, progress: tf.Tensor) -> Tree:
        return {
            # V is the same for every action, so acting does without it.
            **{name: state["params"][name] for name in ("encoders", "actions")},
            "normalizer": self.features.normalizer(state["observations"]),
            "epsilon": anneal(self.epsilon, progress),
        }

    def noise_spec(self) -> Noise:
        """One number decides whether to explore, and the others rank the actions if so."""
        return Noise("uniform", (1 + self.actions,))

    def act(
        self, params: Tree, observation: Tree, carry: Tree, noise: Tree
    ) -> tuple[Tree, Tree, Feed]:
        features = self.features(observation, params["normalizer"])
        q = self.network.apply(params["actions"], self.features.embed(params["encoders"], features))
        action = self.epsilon_greedy(q, params["epsilon"], noise, self.allowed(observation))
        return action, carry, {}

    def epsilon_greedy(
        self, scores: tf.Tensor, epsilon: Tree, noise: Tree, allowed: tf.Tensor | None = None
    ) -> tf.Tensor:
        if noise is not None:
            scores = tf.where(noise[:, :1] < epsilon, noise[:, 1:], scores)
        return tf.argmax(masked(scores, allowed), axis=-1, output_type=tf.int32)

    def updates(self) -> list[Update]:
        return [Update(method="copy_to_target", every=self.target_period), *super().updates()]

    def copy_to_target(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        return {**state, "target": state["params"]}, {}

    def optimize_policy(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        features, next_features = self.encode(state, feed)
        next_q = self.q(state["target"], next_features)
        ranking = self.q(state["params"], next_features) if self.double else next_q
        best = tf.argmax(masked(ranking, self.allowed(feed["next_observation"])), axis=-1)
        targets = bootstrapped(feed, choose(next_q, best))

        def loss(params: Tree) -> tuple[tf.Tensor, Feed]:
            q = choose(self.q(params, features), feed["action"])
            errors = tf.abs(q - targets)
            huber = tf.where(errors < 1.0, 0.5 * tf.square(errors), errors - 0.5)
            loss = tf.reduce_mean(feed["weight"] * huber)
            return loss, {"loss": loss, "q": tf.reduce_mean(q), "td_error": errors}

        gradient, outputs = gradients.gradient(loss, state["params"])
        rate = anneal(self.learning_rate, feed["progress"])
        params, adam = gradients.adam(
            state["params"], gradient, state["adam"], rate, max_norm=self.max_gradient_norm
        )
        epsilon = anneal(self.epsilon, feed["progress"])
        return {**state, "params": params, "adam": adam}, {**outputs, "epsilon": epsilon}

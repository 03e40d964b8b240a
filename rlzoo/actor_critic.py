"""What PPO, TRPO and VPG share: a stochastic policy, a value function, and GAE on each rollout."""

import dataclasses

import tensorflow as tf

from rlzoo.algorithm import Algorithm
from rlzoo.component import setting
from rlzoo.feed import FLOAT, Feed, FeedSpec, batch_spec, transition_spec
from rlzoo.maths import random, returns
from rlzoo.maths.trees import Tree
from rlzoo.networks import MLP, Features, Network, StochasticPolicy
from rlzoo.samplers import ScaleRewards
from rlzoo.schedule import Collect, Phase, Update


@dataclasses.dataclass(frozen=True)
class ActorCritic(Algorithm):
    """Its state holds `params`, from `init_params`, and the moments of the `observations`."""

    policy_network: Network = setting(MLP(), "Maps features to the action distribution.")
    value_network: Network = setting(MLP(), "Maps features to the state's value.")
    initial_log_std: float = setting(
        -0.5, "Of Box actions, which the policy sees as [-1, 1].", at_least=-20, at_most=2
    )
    gae_lambda: float = setting(0.95, "Decay of the advantage estimate.", at_least=0, at_most=1)
    normalize_observations: bool = setting(True, "Standardise Boxes by running moments.")
    normalize_rewards: bool = setting(True, "Scale rewards by the deviation of their return.")

    @property
    def features(self) -> Features:
        return Features(self.spaces.observation, self.normalize_observations)

    @property
    def policy(self) -> StochasticPolicy:
        return StochasticPolicy(self.policy_network, self.spaces.action, self.initial_log_std)

    def value(self, params: Tree, features: tf.Tensor) -> tf.Tensor:
        return tf.squeeze(self.value_network.apply(params["value"], features), axis=-1)

    def init_params(self, key: tf.Tensor) -> Tree:
        policy_key, value_key = random.split(key)
        return {
            "policy": self.policy.init(policy_key, self.features.size),
            "value": self.value_network.init(value_key, self.features.size, 1),
        }

    def policy_params(self, state: Tree, progress: tf.Tensor) -> Tree:
        normalizer = self.features.normalizer(state["observations"])
        return {"policy": state["params"]["policy"], "normalizer": normalizer}

    def noise_spec(self) -> Tree:
        return self.policy.noise

    def act(
        self, params: Tree, observation: Tree, carry: Tree, noise: Tree
    ) -> tuple[Tree, Tree, Feed]:
        policy = self.policy(params["policy"], self.features(observation, params["normalizer"]))
        action = policy.sample(noise)
        return action, carry, {"log_prob": policy.log_prob(action)}

    def schedule(self) -> list[Phase]:
        processors = [ScaleRewards(self.gamma)] if self.normalize_rewards else []
        collect = Collect(self.sampler, self.buffer, processors=processors)
        return [Phase([collect, Update(self.buffer)])]

    def feed_spec(self) -> FeedSpec:
        return batch_spec({**transition_spec(self.spaces), "log_prob": FLOAT}, axes=2)

    def estimate(self, state: Tree, feed: Feed) -> Feed:
        """Advantages and value targets for a rollout, with all else that the loss reads."""
        normalizer = self.features.normalizer(state["observations"])
        features = self.features(feed["observation"], normalizer)
        values = self.value(state["params"], features)
        next_values = self.value(
            state["params"], self.features(feed["next_observation"], normalizer)
        )
        ends = feed["terminated"], feed["truncated"]
        advantages = returns.generalized_advantages(
            feed["reward"], values, next_values, *ends, self.gamma, self.gae_lambda
        )
        return {
            "features": features,
            "action": feed["action"],
            "log_prob": feed["log_prob"],
            "value": values,
            "advantage": advantages,
            "target": values + advantages,
        }

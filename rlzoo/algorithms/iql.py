"""Implicit Q-learning (Kostrikov, Nair and Levine 2022)."""

import dataclasses

import tensorflow as tf

from rlzoo.algorithms.base import search_spaces
from rlzoo.algorithms.base.off_policy import bootstrapped
from rlzoo.algorithms.base.off_policy_agent import OffPolicyAgent
from rlzoo.algorithms.base.offline import offline_first, offline_setting, online_warmup_setting
from rlzoo.core.component import setting, with_default
from rlzoo.core.registry import register
from rlzoo.feed import Feed
from rlzoo.maths import random, statistics
from rlzoo.maths.annealing import Annealed, adjustable
from rlzoo.maths.trees import Tree
from rlzoo.networks import MLP, Critics, Network, StochasticPolicy, settings
from rlzoo.networks.features import Normalization
from rlzoo.schedule import Phase
from rlzoo.spaces import ALL_SPACES

_NETWORK = MLP((256, 256), "relu", "fan_in")
_MOST_WEIGHT = 100.0


@register("iql")
@dataclasses.dataclass(frozen=True)
class IQL(OffPolicyAgent):
    """Implicit Q-learning: offline RL that never values an action that is not in the dataset."""

    action_spaces = ALL_SPACES
    needs_dataset = True
    refused_fields = ("signals",)
    usual_steps = 50_000
    search_space = search_spaces.OFFLINE
    tracked = OffPolicyAgent.trained["value"]
    trained = {**OffPolicyAgent.trained, "value": (*tracked, "state_value")}  # noqa: RUF012

    offline: float = offline_setting()
    policy_network: Network = setting(
        _NETWORK, "The actor: maps features to the action distribution."
    )
    initial_log_std: float = settings.log_std_setting(-0.5)
    critic_network: Network = setting(
        _NETWORK, "The network of each critic, and of the value function."
    )
    critics: int = setting(2, "How many critics to take the minimum of.", at_least=1, at_most=32)
    tau: float = setting(0.005, "Polyak coefficient of the target networks.", above=0, at_most=1)
    expectile: float = setting(
        0.7, "The expectile of Q that V is fitted to. 0.5 is its mean.", above=0, below=1
    )
    beta: float = setting(
        3.0, "Inverse temperature of the advantage weights. 0 is cloning.", at_least=0
    )
    normalize_advantages: bool = setting(
        True, "Divide advantages by their standard deviation in the batch."
    )
    learning_rate: Annealed = with_default(OffPolicyAgent, "learning_rate", {0.0: 1e-3, 1.0: 1e-4})
    warmup_steps: int = online_warmup_setting()
    normalize_observations: Normalization = settings.normalization_setting(True)

    @property
    def policy(self) -> StochasticPolicy:
        return StochasticPolicy(self.policy_network, self.spaces.action, self.initial_log_std)

    @property
    def value(self) -> Critics:
        return Critics(self.critic_network, self.spaces.action, self.critics)

    def init_params(self, key: tf.Tensor) -> Tree:
        v = self.critic_network.init(random.fold_in(key, 5), self.torso.size, 1)
        return {**super().init_params(key), "state_value": v}

    def schedule(self) -> list[Phase]:
        return offline_first(self, super().schedule(), self.offline)

    def v(self, params: Tree, x: tf.Tensor) -> tf.Tensor:
        return self.critic_network.apply(params["state_value"], x)[..., 0]

    def state_values(self, state: Tree, observation: Tree, carry: Tree, _: Tree) -> tf.Tensor:
        return self.v(state["params"], self.seen_by("value", state, observation, carry))

    def learn(self, state: Tree, batch: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        params, target = state["params"], self.targets(state)
        x, next_x = self.torso.now(target, batch, "value"), self.torso.next(params, batch, "value")
        q = tf.reduce_min(self.value(target["value"], x, batch["action"]), axis=0)
        targets = bootstrapped(batch, self.v(params, next_x))
        state, outputs = self.descend(
            state, "value", lambda params: self.critic_loss(params, batch, q, targets), batch, key
        )
        weights = self.weights(outputs.pop("advantage"))
        state, more = self.descend(
            state, "policy", lambda params: self.actor_loss(params, batch, weights), batch, key
        )
        return self.track(state, self.tau), {**outputs, **more}

    def critic_loss(
        self, params: Tree, batch: Feed, q: tf.Tensor, targets: tf.Tensor
    ) -> tuple[tf.Tensor, Feed]:
        """Fits V to an expectile of the target critics' `q`, and the critics to `targets`."""
        x, share = self.torso.now(params, batch, "value"), adjustable(self.expectile)
        advantage = q - self.v(params, x)
        squares = tf.where(advantage > 0, share, 1.0 - share) * tf.square(advantage)
        value_loss = tf.reduce_mean(batch["weight"] * squares)
        loss, outputs = self.value.loss(params["value"], x, batch, targets)
        return loss + value_loss, {**outputs, "value_loss": value_loss, "advantage": advantage}

    def weights(self, advantages: tf.Tensor) -> tf.Tensor:
        if self.normalize_advantages:
            advantages /= tf.math.reduce_std(advantages) + statistics.NO_VARIANCE**0.5
        return tf.minimum(tf.exp(adjustable(self.beta) * advantages), _MOST_WEIGHT)

    def actor_loss(self, params: Tree, batch: Feed, weights: tf.Tensor) -> tuple[tf.Tensor, Feed]:
        x = self.torso.now(params, batch, "policy")
        policy = self.policy(params["policy"], x, batch.get("allowed"))
        loss = -tf.reduce_mean(batch["weight"] * weights * policy.log_prob(batch["action"]))
        return loss, {"actor_loss": loss, "weight": tf.reduce_mean(weights)}

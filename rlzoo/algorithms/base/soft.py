"""The base of SAC, CrossQ and XQC: a policy that climbs its critics' value plus its entropy."""

import dataclasses
import math
from typing import Any

import tensorflow as tf

from rlzoo.algorithms.base.off_policy_agent import OffPolicyAgent
from rlzoo.core.component import setting
from rlzoo.feed import Feed
from rlzoo.maths import random
from rlzoo.maths.annealing import adjustable
from rlzoo.maths.trees import Tree
from rlzoo.networks import MLP, Critics, MeanAction, Network, SquashedPolicy
from rlzoo.spaces import ALL_SPACES

_NETWORK = MLP((256, 256), "relu", "fan_in")


@dataclasses.dataclass(frozen=True)
class SoftActorCritic(OffPolicyAgent):
    """The policy's loss and the temperature's. A subclass says how the critics learn."""

    action_spaces = ALL_SPACES
    trained = {**OffPolicyAgent.trained, "policy": ("memory/policy", "policy", "log_temperature")}  # noqa: RUF012

    policy_network: Network = setting(
        _NETWORK, "The actor: maps features to the action distribution."
    )
    critic_network: Network = setting(_NETWORK, "The network of each critic, which gives Q-values.")
    critics: int = setting(2, "How many critics to take the minimum of.", at_least=1, at_most=32)
    temperature: float = setting(1.0, "The entropy coefficient alpha, or its first value.", above=0)
    learn_temperature: bool = setting(
        True, "Tune the temperature so that the entropy meets its target."
    )
    target_entropy: float | None = setting(
        None, "The entropy to aim for. None is half the log of the choices, less the Boxes' sizes."
    )

    @property
    def policy(self) -> SquashedPolicy:
        return SquashedPolicy(self.policy_network, self.spaces.action)

    @property
    def value(self) -> Any:
        return Critics(self.critic_network, self.spaces.action, self.critics)

    def init_params(self, key: tf.Tensor) -> Tree:
        learnt = {"log_temperature": tf.constant(math.log(self.temperature))}
        return {**super().init_params(key), **(learnt if self.learn_temperature else {})}

    def noises(self, batch: Feed, key: tf.Tensor) -> list[tf.Tensor]:
        """For the policy's actions on a batch's observations, and on its next ones."""
        shape = batch["reward"].shape[0], self.policy.columns.dimensions
        return tf.unstack(random.normal(key, [2, *shape]))

    def next_action(self, params: Tree, batch: Feed, noise: Tree) -> tuple[MeanAction, tf.Tensor]:
        """With the policy's entropy there."""
        x = self.torso.next(params, batch, "policy")
        return self.policy.mean_action(params["policy"], x, batch.get("next_allowed"), noise)

    def actor_values(self, critics: Tree, x: tf.Tensor, action: MeanAction) -> tf.Tensor:
        """What the policy climbs, before the entropy."""
        return self.value.expected(critics, x, action, lowest=True)

    def actor_loss(self, params: Tree, batch: Feed, noise: Tree) -> tuple[tf.Tensor, Feed]:
        """The policy's loss plus the temperature's. No gradient passes from one to the other."""
        x = {head: self.torso.now(params, batch, head) for head in self.trained}
        allowed = batch.get("allowed")
        action, entropy = self.policy.mean_action(params["policy"], x["policy"], allowed, noise)
        value = tf.reduce_mean(self.actor_values(params["value"], x["value"], action))
        entropy, alpha = tf.reduce_mean(entropy), self.alpha(params)
        loss = -(value + alpha * entropy)
        excess = tf.stop_gradient(entropy - self.entropy_target(allowed))
        outputs = {"actor_loss": loss, "entropy": entropy, "temperature": alpha}
        return loss + params.get("log_temperature", 0.0) * excess, outputs

    def alpha(self, params: Tree) -> tf.Tensor:
        if self.learn_temperature:
            return tf.stop_gradient(tf.exp(params["log_temperature"]))
        return adjustable(self.temperature)

    def entropy_target(self, allowed: tf.Tensor | None = None) -> Any:
        most, dimensions = self.policy.most_entropy(allowed), self.policy.columns.dimensions
        if self.target_entropy is None:
            return tf.reduce_mean(0.5 * most - dimensions)
        if allowed is None:
            return adjustable(self.target_entropy)
        # A target that the masks put out of reach would raise the temperature without end.
        return tf.reduce_mean(tf.minimum(self.target_entropy, 0.98 * most + 0.6 * dimensions))

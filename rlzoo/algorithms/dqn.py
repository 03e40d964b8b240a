"""Deep Q-learning (Mnih et al. 2015), double (van Hasselt et al.) and dueling (Wang et al.)."""

import dataclasses
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Discrete, MultiBinary, MultiDiscrete, Space

from rlzoo.algorithms.base.off_policy import bootstrapped
from rlzoo.algorithms.base.off_policy_agent import OffPolicyAgent
from rlzoo.core.component import setting
from rlzoo.core.registry import register
from rlzoo.feed import Feed
from rlzoo.maths.annealing import Annealed, anneal
from rlzoo.maths.trees import Tree
from rlzoo.networks import MLP, ActionValues, Network, Values
from rlzoo.networks.actions import flat
from rlzoo.samplers import Rollouts, Sampler
from rlzoo.schedule import Update
from rlzoo.spaces import masks


@register("dqn")
@dataclasses.dataclass(frozen=True)
class DQN(OffPolicyAgent):
    """Deep Q-learning with a target network, epsilon-greedy acting and the Huber loss."""

    action_spaces: ClassVar[tuple[type[Space[Any]], ...]] = (Discrete, MultiDiscrete, MultiBinary)
    trained = {"policy": OffPolicyAgent.tracked}  # noqa: RUF012

    sampler: Sampler = setting(Rollouts(num_envs=1, steps=32), "Collects experience.")
    learning_rate: Annealed = setting({0.0: 1e-3, 1.0: 0.0}, "The learning rate.", at_least=0)
    batch_size: int = setting(128, "Transitions in one update.", at_least=1, at_most=2**20)
    updates_per_step: float = setting(
        0.5, "Updates for each environment step.", above=0, at_most=10_000
    )
    network: Network = setting(MLP((128, 128), "relu", "fan_in"), "Maps features to Q-values.")
    epsilon: Annealed = setting(
        {0.0: 1.0, 0.15: 0.05}, "Chance of a uniform action.", at_least=0, at_most=1
    )
    target_period: int = setting(256, "Environment steps between target copies.", at_least=1)
    double: bool = setting(True, "The online network picks the action that the target values.")
    dueling: bool = setting(False, "A second network gives V, and Q = V + A - mean(A).")
    max_gradient_norm: float | None = setting(10.0, "Clips the global gradient norm.", above=0)

    @property
    def policy(self) -> ActionValues:
        return ActionValues(self.network, self.spaces.action)

    @property
    def value(self) -> Values | None:
        """V is the same for every action, so acting does without it."""
        return Values(self.network) if self.dueling else None

    @property
    def exploration(self) -> Annealed:
        return self.epsilon

    def q(self, params: Tree, x: tf.Tensor) -> tf.Tensor:
        q, counts = super().q(params, x), masks.branches(self.spaces.action)
        if not self.value:
            return q
        # Choices are padded to the longest, and the mean is over the actions that exist.
        shares = [(np.arange(max(counts)) < n) / (n * len(counts)) for n in counts]
        mean = tf.reduce_sum(q * np.concatenate(shares, dtype=np.float32), -1, keepdims=True)
        return q + self.value(params["value"], x) - mean

    def updates(self) -> list[Update]:
        return [Update(method="copy_to_target", every=self.target_period), *super().updates()]

    def copy_to_target(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        return self.track(state, 1.0), {}

    def learn(self, state: Tree, batch: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        targets, limit = (
            self.td_targets(state["params"], state["target"], batch),
            self.max_gradient_norm,
        )
        state, outputs = self.descend(
            state,
            "policy",
            lambda params: self.loss(params, batch, targets),
            batch,
            key,
            max_norm=limit,
        )
        return state, {**outputs, "epsilon": anneal(self.epsilon, batch["progress"])}

    def q_now(self, params: Tree, batch: Feed) -> tf.Tensor:
        """As [batch, actions]. A forbidden action's is so low that no softmax gives it a chance."""
        return self._masked(self.q(params, self.torso.now(params, batch, "policy")), batch, "")

    def q_next(self, params: Tree, batch: Feed) -> tf.Tensor:
        """The same of the next observations."""
        return self._masked(
            self.q(params, self.torso.next(params, batch, "policy")), batch, "next_"
        )

    def td_targets(self, online: Tree, target: Tree, batch: Feed) -> tf.Tensor:
        """What the Q-values of a batch's actions are fitted to."""
        values = self.q_next(target, batch)
        best = self.policy.best(self.q_next(online, batch) if self.double else values, None)
        return bootstrapped(batch, self.policy.value(values, best))

    def loss(self, params: Tree, batch: Feed, targets: tf.Tensor) -> tuple[tf.Tensor, Feed]:
        q = self.policy.value(self.q_now(params, batch), batch["action"])
        errors = tf.abs(q - targets)
        huber = tf.where(errors < 1.0, 0.5 * tf.square(errors), errors - 0.5)
        loss = tf.reduce_mean(batch["weight"] * huber)
        return loss, {"loss": loss, "q": tf.reduce_mean(q), "td_error": errors}

    def _masked(self, q: tf.Tensor, batch: Feed, prefix: str) -> tf.Tensor:
        if (allowed := batch.get(f"{prefix}allowed")) is None:
            return q
        # A final observation may allow nothing, and its values must still be of use.
        allowed |= ~tf.reduce_any(allowed, axis=-1, keepdims=True)
        return flat(self.spaces.action, self.policy.columns.distribution(q, allowed).logits)

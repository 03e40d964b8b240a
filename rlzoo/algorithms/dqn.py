"""Deep Q-learning (Mnih et al. 2015), double (van Hasselt et al.) and dueling (Wang et al.)."""

import dataclasses
from typing import Any, ClassVar

import tensorflow as tf
from gymnasium.spaces import Discrete, MultiBinary, MultiDiscrete, Space

from rlzoo.algorithms.base.off_policy_agent import OffPolicyAgent
from rlzoo.core.component import setting, with_default
from rlzoo.core.errors import UsageError
from rlzoo.core.registry import register
from rlzoo.feed import Feed
from rlzoo.maths import random
from rlzoo.maths.annealing import Annealed, anneal
from rlzoo.maths.trees import Tree
from rlzoo.networks import MLP, ActionValues, Network, NoisyLayers, ScalarHead, ValueHead, Values
from rlzoo.networks.actions import flat
from rlzoo.samplers import Rollouts, Sampler
from rlzoo.schedule import Update


@register("dqn")
@dataclasses.dataclass(frozen=True)
class DQN(OffPolicyAgent):
    """Deep Q-learning, off-policy: a target network, epsilon-greedy acting and the Huber loss."""

    action_spaces: ClassVar[tuple[type[Space[Any]], ...]] = (Discrete, MultiDiscrete, MultiBinary)
    trained = {"policy": OffPolicyAgent.tracked}  # noqa: RUF012

    sampler: Sampler = with_default(OffPolicyAgent, "sampler", Rollouts(num_envs=1, steps=32))
    learning_rate: Annealed = with_default(OffPolicyAgent, "learning_rate", {0.0: 1e-3, 1.0: 0.0})
    batch_size: int = with_default(OffPolicyAgent, "batch_size", 128)
    updates_per_step: float = with_default(OffPolicyAgent, "updates_per_step", 0.5)
    network: Network = setting(MLP((128, 128), "relu", "fan_in"), "Maps features to Q-values.")
    epsilon: Annealed = setting(
        {0.0: 1.0, 0.15: 0.05},
        "Epsilon-greedy exploration: the chance of a random action.",
        at_least=0,
        at_most=1,
    )
    target_period: int = setting(
        256, "Environment steps between updates of the target network.", at_least=1
    )
    double: bool = setting(True, "Double Q-learning: the online network picks the next action.")
    dueling: bool = setting(False, "Dueling networks: Q = V + A - mean(A).")
    max_gradient_norm: float | None = setting(10.0, "Clips the global gradient norm.", above=0)
    head: ValueHead = setting(
        ScalarHead(),
        "@CategoricalHead() (C51) or @QuantileHead() (QR-DQN) makes it distributional.",
    )
    noisy: NoisyLayers | None = setting(None, "@NoisyLayers() explores by noise on the weights.")

    @property
    def policy(self) -> ActionValues:
        parts = self.head, self.dueling and not self.value, self.noisy, self.torso.size
        return ActionValues(self.network, self.spaces.action, *parts)

    @property
    def value(self) -> Values | None:
        """V stands apart from the policy wherever it cannot change which action is best."""
        is_apart = self.dueling and self.head.is_linear
        return Values(self.network, self.head.size) if is_apart else None

    @property
    def exploration(self) -> Annealed:
        return self.epsilon

    def atoms(self, params: Tree, x: tf.Tensor) -> tf.Tensor:
        """Every action's return, in the form of the `head`."""
        return self.policy.atoms(params["policy"], x, params.get("value"))

    def q(self, params: Tree, x: tf.Tensor) -> tf.Tensor:
        """Its mean, as [batch, actions]."""
        return self.head.mean(self.atoms(params, x))

    def updates(self) -> list[Update]:
        return [Update(method="copy_to_target", every=self.target_period), *super().updates()]

    def copy_to_target(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        return self.track(state, 1.0), {}

    def learn(self, state: Tree, batch: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        def drawn(params: Tree, index: int) -> Tree:
            policy = self.policy.perturbed(params["policy"], random.fold_in(key, index))
            return {**params, "policy": policy}

        def loss(params: Tree) -> tuple[tf.Tensor, Feed]:
            return self.loss(drawn(params, 2), batch, targets)

        targets = self.td_targets(drawn(state["params"], 0), drawn(state["target"], 1), batch)
        limit = self.max_gradient_norm
        state, outputs = self.descend(state, "policy", loss, batch, key, max_norm=limit)
        return state, {**outputs, "epsilon": anneal(self.epsilon, batch["progress"])}

    def q_now(self, params: Tree, batch: Feed) -> tf.Tensor:
        """The Q-values, as [batch, actions]. A forbidden action's is too low for any softmax."""
        return self._masked(self.q(params, self.torso.now(params, batch, "policy")), batch, "")

    def q_next(self, params: Tree, batch: Feed) -> tf.Tensor:
        """The same of the next observations."""
        return self._masked(
            self.q(params, self.torso.next(params, batch, "policy")), batch, "next_"
        )

    def td_targets(self, online: Tree, target: Tree, batch: Feed) -> tf.Tensor:
        """What the returns of a batch's actions are fitted to."""
        best = self.policy.best(self.q_next(online if self.double else target, batch), None)
        atoms = self.policy.value(
            self.atoms(target, self.torso.next(target, batch, "policy")), best
        )
        discount = tf.where(batch["terminated"], 0.0, batch["discount"])
        return self.head.targets(atoms, batch["reward"], discount)

    def loss(self, params: Tree, batch: Feed, targets: tf.Tensor) -> tuple[tf.Tensor, Feed]:
        """The head's loss against the targets, and outputs to log."""
        atoms = self.atoms(params, self.torso.now(params, batch, "policy"))
        atoms = self.policy.value(atoms, batch["action"])
        if atoms.shape.rank != targets.shape.rank:
            raise UsageError(
                f"{self.gin_name()}.td_targets gives the shape {targets.shape}, and a "
                f"{self.head.gin_name()} needs {atoms.shape}."
            )
        losses, outputs = self.head.losses(atoms, targets)
        loss = tf.reduce_mean(batch["weight"] * losses)
        return loss, {"loss": loss, "q": tf.reduce_mean(self.head.mean(atoms)), **outputs}

    def _masked(self, q: tf.Tensor, batch: Feed, prefix: str) -> tf.Tensor:
        if (allowed := batch.get(f"{prefix}allowed")) is None:
            return q
        # A final observation may allow nothing, and its values must still be of use.
        allowed |= ~tf.reduce_any(allowed, axis=-1, keepdims=True)
        return flat(self.spaces.action, self.policy.columns.distribution(q, allowed).logits)

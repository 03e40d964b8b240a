"""Parallelised Q-networks (Gallici et al. 2025): Q-learning with no replay and no targets."""

import dataclasses
from typing import Any, ClassVar

import tensorflow as tf
from gymnasium.spaces import Discrete, MultiBinary, MultiDiscrete, Space

from rlzoo.algorithms.base import search_spaces
from rlzoo.algorithms.base.on_policy_agent import OnPolicyAgent
from rlzoo.core.component import setting, with_default
from rlzoo.core.registry import register
from rlzoo.feed import Feed
from rlzoo.maths import loops, random, returns, statistics, trees
from rlzoo.maths.annealing import Annealed, adjustable, anneal
from rlzoo.maths.trees import Tree
from rlzoo.networks import MLP, ActionValues, Actor, Network
from rlzoo.networks.features import Normalization
from rlzoo.samplers import Rollouts, Sampler

_NETWORK = MLP((128, 128), "relu", layer_norm=True)


@register("pqn")
@dataclasses.dataclass(frozen=True)
class PQN(OnPolicyAgent):
    """PQN: Q-learning with no replay buffer, on each rollout's lambda-returns, with layer norm."""

    action_spaces: ClassVar[tuple[type[Space[Any]], ...]] = (Discrete, MultiDiscrete, MultiBinary)
    heads = ("policy",)
    usual_steps = 500_000
    search_space = search_spaces.PQN

    sampler: Sampler = with_default(OnPolicyAgent, "sampler", Rollouts(num_envs=16, steps=32))
    normalize_observations: Normalization = with_default(
        OnPolicyAgent, "normalize_observations", "auto"
    )
    network: Network = setting(_NETWORK, "Maps features to Q-values.")
    learning_rate: Annealed = setting({0.0: 1e-3, 1.0: 0.0}, "The learning rate.", at_least=0)
    epsilon: Annealed = setting(
        {0.0: 1.0, 0.2: 0.1},
        "Epsilon-greedy exploration: the chance of a random action.",
        at_least=0,
        at_most=1,
    )
    q_lambda: float = setting(
        0.8, "Lambda of the lambda-return. 0 is one-step Q-learning.", at_least=0, at_most=1
    )
    epochs: int = setting(2, "Passes over each rollout.", at_least=1, at_most=10_000)
    batch_size: int = setting(128, "The minibatch size: samples in one gradient step.", at_least=1)
    max_gradient_norm: float | None = setting(10.0, "Clips the global gradient norm.", above=0)

    @property
    def policy(self) -> ActionValues:
        return ActionValues(self.network, self.spaces.action)

    @property
    def actor(self) -> Actor:
        return Actor(self.torso, self.policy, self.allowed, self.epsilon)

    def init(self, key: tf.Tensor) -> Tree:
        (policy_key, torso_key, signal_key), torso = random.split(key, 3), self.torso
        params = {**torso.init(torso_key), "policy": self.policy.init(policy_key, torso.size)}
        return self.state_of(params, signal_key)

    def expected_returns(self, state: Tree, x: Tree, allowed: Tree = None) -> tf.Tensor:
        """The value of the best action that is allowed."""
        q = self.policy.outputs(state["params"]["policy"], x)
        return self.policy.value(q, self.policy.best(q, allowed))

    def estimate(self, state: Tree, feed: Feed) -> tuple[Tree, Feed, Feed]:
        for transform in self.mix.transforms(self.gamma):
            feed = transform(state, feed)
        _, next_values = self.values_around(state, feed)
        discounts = tf.where(feed["terminated"], 0.0, adjustable(self.gamma))
        cut = feed["terminated"] | feed["truncated"]
        targets = returns.lambda_returns(
            feed["reward"], next_values, discounts, cut, tf.zeros_like(cut), self.q_lambda
        )
        kept = trees.subset(feed, ("observation", "action", "carry", "first"))
        return state, {**self.actor.perceive(state, kept), "target": targets}, {}

    def learn(
        self, state: Tree, samples: Feed, progress: tf.Tensor, key: tf.Tensor
    ) -> tuple[Tree, Feed]:
        batches = self.torso.minibatches(samples, key, self.batch_size, self.epochs)
        rate = anneal(self.learning_rate, progress)

        def step(carry: Tree, index: tf.Tensor) -> tuple[Tree, Feed]:
            *carry, outputs = self.optimizer.minimize(
                lambda params: self.loss(params, batches[index]),
                *(carry[0], carry[1], rate, random.of_step(key, index)),
                max_norm=self.max_gradient_norm,
            )
            return carry, outputs

        start = [state["params"], state["optimizer"]]
        (params, moments), outputs = loops.repeat(step, start, len(batches))
        outputs["epsilon"] = anneal(self.epsilon, progress)
        return {**state, "params": params, "optimizer": moments}, outputs

    def loss(self, params: Tree, batch: Feed) -> tuple[tf.Tensor, Feed]:
        x, rows = self.torso.unroll(params, batch, self.heads)["policy"], trees.merge_axes(batch)
        q = self.policy.value(self.policy.outputs(params["policy"], x), rows["action"])
        loss = 0.5 * statistics.masked_mean(tf.square(q - rows["target"]), rows["valid"])
        return loss, {"loss": loss, "q": statistics.masked_mean(q, rows["valid"])}

    def action_values(self, state: Tree, observation: Tree, carry: Tree, action: Tree) -> tf.Tensor:
        x = self.seen_by("policy", state, observation, carry)
        q = self.policy.outputs(state["params"]["policy"], x)
        return self.policy.told(q, self.allowed(observation), action)

    def state_values(self, state: Tree, observation: Tree, carry: Tree, _: Tree) -> tf.Tensor:
        x = self.seen_by("policy", state, observation, carry)
        return self.expected_returns(state, x, self.allowed(observation))

"""The vanilla policy gradient (Williams 1992), with a learnt baseline and GAE."""

import dataclasses

import tensorflow as tf

from rlzoo.algorithms.base import search_spaces
from rlzoo.algorithms.base.actor_critic import ActorCritic
from rlzoo.algorithms.base.policy_steps import GradientStep, PolicyStep, Surrogate
from rlzoo.core.component import setting, with_default
from rlzoo.core.registry import register
from rlzoo.feed import Feed
from rlzoo.maths import estimators, loops, modes, random, statistics, trees
from rlzoo.maths.annealing import Annealed, anneal
from rlzoo.maths.distributions import Distribution
from rlzoo.maths.trees import Tree
from rlzoo.samplers import Rollouts, Sampler

# The values' fit must not move the policy, so it leaves the encoders alone.
_POLICY, _VALUE = ("encoders", "memory/policy", "policy"), ("memory/value", "value")


@register("vpg")
@dataclasses.dataclass(frozen=True)
class VPG(ActorCritic):
    """Vanilla policy gradient, on-policy: one step on each rollout, then a fit of the values."""

    search_space = search_spaces.VPG

    sampler: Sampler = with_default(ActorCritic, "sampler", Rollouts(steps=64))
    policy_step: PolicyStep = setting(
        GradientStep({0.0: 3e-3, 1.0: 0.0}), "The policy's step: @TrustRegion() or @GradientStep()."
    )
    value_learning_rate: Annealed = setting(1e-3, "The value function's learning rate.", at_least=0)
    value_epochs: int = setting(
        5, "The value function's passes over each rollout.", at_least=1, at_most=10_000
    )
    value_batch_size: int = setting(128, "The value function's minibatch size.", at_least=1)

    def init(self, key: tf.Tensor) -> Tree:
        state = super().init(key)
        policy, value = (trees.subset(state["params"], paths) for paths in (_POLICY, _VALUE))
        step_state = self.policy_step.init(policy, self.optimizer)
        return {**state, "policy_step": step_state, "optimizer": self.optimizer.init(value)}

    def learn(
        self, state: Tree, samples: Feed, progress: tf.Tensor, key: tf.Tensor
    ) -> tuple[Tree, Feed]:
        params, mode_key = state["params"], random.of_step(key, -1)
        standard = statistics.standardize(tf.reshape(samples["advantage"], [-1]))
        batch = {**samples, "advantage": tf.reshape(standard, samples["advantage"].shape)}
        batch = self.torso.sequences(batch)
        policy, step_state, outputs = self.policy_step(
            trees.subset(params, _POLICY),
            state["policy_step"],
            self.surrogate(params, batch, mode_key),
            progress,
            self.optimizer,
        )
        policy = modes.measured(
            lambda own: self.evaluate(trees.merged(params, own), batch), policy, key
        )
        state = {**state, "params": trees.merged(params, policy), "policy_step": step_state}
        state, fitting = self.fit_values(state, samples, progress, key)
        return state, {**outputs, **fitting}

    def surrogate(self, params: Tree, batch: Feed, key: tf.Tensor) -> Surrogate:
        """The ratio's gradient at the sampling policy is that of log-probability."""
        rows = trees.merge_axes(self.rebased(params, batch, key))

        def evaluate(weights: Tree) -> tuple[tf.Tensor, Distribution]:
            weights = modes.training(trees.merged(params, weights), key)
            x = self.torso.unroll(weights, batch, ["policy"])["policy"]
            policy = self.policy(weights["policy"], x, rows.get("allowed"))
            log_prob = policy.log_prob(rows["action"])
            gain = estimators.likelihood_ratio(log_prob, rows["log_prob"], rows["advantage"])
            return -mean(gain), policy

        def mean(values: tf.Tensor) -> tf.Tensor:
            return statistics.masked_mean(values, rows["valid"])

        def thinned(stride: int) -> Surrogate:
            return self.surrogate(
                params, tf.nest.map_structure(lambda x: x[:, ::stride], batch), key
            )

        return Surrogate(evaluate, mean, thinned)

    def fit_values(
        self, state: Tree, samples: Feed, progress: tf.Tensor, key: tf.Tensor
    ) -> tuple[Tree, Feed]:
        batches = self.torso.minibatches(samples, key, self.value_batch_size, self.value_epochs)
        params, rate = state["params"], anneal(self.value_learning_rate, progress)

        def step(carry: Tree, index: tf.Tensor) -> tuple[Tree, Feed]:
            def loss(own: Tree) -> tuple[tf.Tensor, Feed]:
                batch = batches[index]
                x = self.torso.unroll(trees.merged(params, own), batch, ["value"])["value"]
                target, valid = trees.merge_axes((batch["target"], batch["valid"]))
                errors = tf.reduce_mean(tf.square(self.value(own["value"], x) - target), axis=-1)
                value = statistics.masked_mean(errors, valid)
                return value, {"value_loss": value}

            *carry, outputs = self.optimizer.minimize(
                loss, carry[0], carry[1], rate, random.of_step(key, index)
            )
            return carry, outputs

        start = [trees.subset(params, _VALUE), state["optimizer"]]
        (value, moments), outputs = loops.repeat(step, start, len(batches))
        return {**state, "params": trees.merged(params, value), "optimizer": moments}, outputs

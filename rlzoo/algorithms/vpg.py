"""The vanilla policy gradient (Williams 1992), with a learnt baseline and GAE."""

import dataclasses

import tensorflow as tf

from rlzoo.component import fixed, setting
from rlzoo.families.actor_critic import ActorCritic
from rlzoo.families.policy_steps import GradientStep, PolicyStep, Surrogate
from rlzoo.feed import Feed
from rlzoo.maths import estimators, gradients, loops, random, statistics, trees
from rlzoo.maths.annealing import Annealed, anneal
from rlzoo.maths.distributions import Distribution
from rlzoo.maths.trees import Tree
from rlzoo.registry import register
from rlzoo.samplers import Rollouts, Sampler


@register("vpg")
@dataclasses.dataclass(frozen=True)
class VPG(ActorCritic):
    """Vanilla policy gradient: one step of the policy on each rollout, then a fit of values."""

    sampler: Sampler = setting(Rollouts(steps=64), "Collects experience.")
    policy_step: PolicyStep = setting(GradientStep({0.0: 3e-3, 1.0: 0.0}), "Moves the policy.")
    value_learning_rate: Annealed = setting(1e-3, "Adam's step size for the values.", at_least=0)
    value_epochs: int = setting(5, "Passes over each rollout.", at_least=1, at_most=10_000)
    value_batch_size: int = setting(128, "Samples in one step of the values.", at_least=1)
    image_encoder: None = fixed(None)
    memory: None = fixed(None)
    previous_action: bool = fixed(False)

    def init(self, key: tf.Tensor) -> Tree:
        state = self.init_state(key)
        return {
            **state,
            "policy_step": self.policy_step.init(state["params"]["policy"]),
            "adam": gradients.init_adam({"value": state["params"]["value"]}),
        }

    def optimize_policy(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        samples, estimates = self.estimate(state, feed)
        samples = trees.merge_axes(samples)
        surrogate = self.surrogate(
            {**samples, "advantage": statistics.standardize(samples["advantage"])}
        )
        policy, step_state, outputs = self.policy_step(
            state["params"]["policy"], state["policy_step"], surrogate, feed["progress"]
        )
        (value, adam), fitting = self.fit_values(state, samples, feed["progress"], key)
        state = {
            **state,
            "params": {**state["params"], "policy": policy, **value},
            "policy_step": step_state,
            "adam": adam,
            "observations": self.features.update(state["observations"], feed["observation"]),
        }
        return state, {**outputs, **fitting, **estimates}

    def surrogate(self, samples: Feed) -> Surrogate:
        """The ratio's gradient at the sampling policy is that of log-probability."""

        def evaluate(weights: Tree) -> tuple[tf.Tensor, Distribution]:
            policy = self.policy(weights, samples["features"], samples.get("allowed"))
            log_prob = policy.log_prob(samples["action"])
            gain = estimators.likelihood_ratio(log_prob, samples["log_prob"], samples["advantage"])
            return -tf.reduce_mean(gain), policy

        def thinned(stride: int) -> Surrogate:
            return self.surrogate(tf.nest.map_structure(lambda x: x[::stride], samples))

        return Surrogate(evaluate, tf.reduce_mean, thinned)

    def fit_values(
        self, state: Tree, samples: Feed, progress: tf.Tensor, key: tf.Tensor
    ) -> tuple[Tree, Feed]:
        size = samples["value"].shape[0]
        indices, valid = random.minibatches(key, size, self.value_batch_size, self.value_epochs)
        learning_rate = anneal(self.value_learning_rate, progress)

        def step(carry: Tree, index: tf.Tensor) -> tuple[Tree, Feed]:
            features, target = trees.take((samples["features"], samples["target"]), indices[index])

            def loss(params: Tree) -> tuple[tf.Tensor, Feed]:
                errors = tf.reduce_mean(tf.square(self.value(params, features) - target), axis=-1)
                value = statistics.masked_mean(errors, valid[index])
                return value, {"value_loss": value}

            params, adam = carry
            gradient, outputs = gradients.gradient(loss, params)
            return gradients.adam(params, gradient, adam, learning_rate), outputs

        start = {"value": state["params"]["value"]}, state["adam"]
        return loops.repeat(step, start, indices.shape[0])

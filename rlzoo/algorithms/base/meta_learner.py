"""What gradient-based meta-learners share: inner steps that can be differentiated through.

A round is the episodes that all tasks play with one set of parameters. Its paths are
[task, episode, time]. A feed has an axis before those, for the rounds before and after each step.
"""

import abc
import dataclasses

import tensorflow as tf

from rlzoo.algorithms.base import search_spaces, task_modes
from rlzoo.algorithms.base.algorithm import Algorithm
from rlzoo.algorithms.base.policy_steps import PolicyStep, Surrogate, TrustRegion
from rlzoo.buffers import OnPolicy
from rlzoo.core.component import SettingError, setting
from rlzoo.core.errors import UsageError
from rlzoo.feed import FLAG, FLOAT, Feed, FeedSpec, batch_spec
from rlzoo.maths import (
    estimators,
    gradients,
    modes,
    random,
    slices,  # noqa: F401  A trust region through an encoder needs its gradient.
    statistics,
    trees,
)
from rlzoo.maths.annealing import adjustable
from rlzoo.maths.distributions import Distribution
from rlzoo.maths.trees import Tree
from rlzoo.networks import MLP, Actor, Adam, Network, Optimizer, StochasticPolicy, Torso, settings
from rlzoo.networks.encoders import EncoderChoice
from rlzoo.networks.features import Normalization, TaskFeatures
from rlzoo.samplers import MetaProcessor, MetaSampler, PathProcessor
from rlzoo.schedule import Collect, Phase, Update
from rlzoo.spaces import ALL_SPACES

# Adaptation moves these. Like acting, it is in inference mode.
ADAPTED = ("encoders", "policy")
_PLAYED = ("inputs", "allowed", "action")

Replay = tuple[Distribution, tf.Tensor]


@dataclasses.dataclass(frozen=True)
class MetaLearner(Algorithm):
    """Learns weights from which a few steps of the policy gradient solve any task of a family."""

    action_spaces = ALL_SPACES
    search_space = search_spaces.META
    takes_masks = True
    usual_steps = 2_000_000

    sampler: MetaSampler = setting(MetaSampler(), "Draws tasks, and plays and adapts in them.")
    buffer: OnPolicy = setting(OnPolicy(), "Holds the rounds between collecting and updating.")
    processor: PathProcessor = setting(
        MetaProcessor(), "Turns each round's rewards into returns and advantages."
    )
    policy_network: Network = setting(MLP(), "The actor: maps features to the action distribution.")
    initial_log_std: float = settings.log_std_setting(0.0)
    inner_steps: int = setting(1, "Inner-loop gradient steps in training.", at_least=1, at_most=20)
    inner_learning_rate: float = setting(0.1, "The learning rate of the inner loop.", above=0)
    learn_inner_rates: bool = setting(
        False, "Learn a rate for each weight from `inner_learning_rate` on, as in Meta-SGD."
    )
    extra_step_scale: float = setting(
        0.5, "Scales the steps that evaluation takes beyond `inner_steps`.", at_least=0
    )
    first_order: bool = setting(False, "First-order MAML: take the inner gradients as constants.")
    normalize_observations: Normalization = settings.normalization_setting("auto")
    image_encoder: EncoderChoice = settings.encoder_setting()

    @property
    def features(self) -> TaskFeatures:
        return TaskFeatures(
            self.spaces.observation, self.normalize_observations, self.image_encoder
        )

    @property
    def policy(self) -> StochasticPolicy:
        return StochasticPolicy(self.policy_network, self.spaces.action, self.initial_log_std)

    @property
    def actor(self) -> Actor:
        return Actor(Torso(self.features), self.policy, self.allowed)

    def init_params(self, key: tf.Tensor) -> Tree:
        params = {
            "encoders": self.features.init_encoders(random.of_step(key, 0)),
            "policy": self.policy.init(key, self.features.size),
        }
        task_modes.refuse_unshared_statistics(params)
        rates = {"inner_rates": self._constant_rates(params)} if self.learn_inner_rates else {}
        return {**params, **rates}

    def policy_params(self, state: Tree, progress: tf.Tensor) -> Tree:
        return {**state["params"], **self.actor.policy_params(state, progress)}

    def schedule(self) -> list[Phase]:
        """The moments move last, as an update must see a batch's rounds as they were played."""
        observing = [Update(self.buffer, method="observe")] if self.normalize_observations else []
        return [Phase([Collect(self.sampler, self.buffer), Update(self.buffer), *observing])]

    def observe(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        seen = feed["observation"], feed.get("valid")
        return {**state, "observations": self.features.update(state["observations"], *seen)}, {}

    def feed_spec(self) -> FeedSpec:
        step = {"observation": self.spaces.observation_spec, "action": self.spaces.action_spec}
        return batch_spec({**step, "reward": FLOAT, "log_prob": FLOAT, "valid": FLAG}, axes=4)

    @abc.abstractmethod
    def inner_gain(self, log_prob: tf.Tensor, paths: Feed) -> tf.Tensor:
        """For each step of a round, its term of the surrogate that adaptation climbs."""

    def adapt(self, params: Tree, feed: Feed) -> Tree:
        """Each task's parameters after a step on its own paths, which are those of `round`."""
        scale = tf.where(feed["round"] < self.inner_steps, 1.0, adjustable(self.extra_step_scale))
        return self.inner_step(params, self.process(feed, params), scale)[0]

    def process(self, feed: Feed, params: Tree) -> Feed:
        """One round with its credit. Whatever the padding held is replaced by zeros."""
        paths = {name: feed[name] for name in ("action", "reward", "log_prob")}
        paths["inputs"] = self.features(feed["observation"], params["normalizer"])
        paths["features"] = self.features.vectors(paths["inputs"])
        if (allowed := self.allowed(feed["observation"])) is not None:
            paths["allowed"] = allowed
        paths = trees.select(feed["valid"], paths, tf.nest.map_structure(tf.zeros_like, paths))
        return self.processor.process({**paths, "valid": feed["valid"]}, self.gamma)

    def process_rounds(self, state: Tree, feed: Feed) -> list[Feed]:
        count = feed["valid"].shape[0]
        if count != self.inner_steps + 1:
            raise UsageError(f"The feed has {count} rounds, and needs one more than inner_steps.")
        paths = {name: value for name, value in feed.items() if name != "progress"}
        params = {"normalizer": self.features.normalizer(state["observations"])}
        return [self.process(trees.take(paths, index), params) for index in range(count)]

    def replay(self, weights: Tree, paths: Feed) -> Replay:
        """The tasks' policies over their samples, and the log-probability of each action taken."""
        rows = tf.nest.map_structure(
            lambda x: tf.reshape(x, [x.shape[0], -1, *x.shape[3:]]), trees.subset(paths, _PLAYED)
        )
        x = self.features.embed(weights["encoders"], rows["inputs"])
        policy = self.policy(weights["policy"], x, rows.get("allowed"))
        log_prob = tf.reshape(policy.log_prob(rows["action"]), paths["valid"].shape)
        return policy, tf.where(paths["valid"], log_prob, tf.zeros_like(log_prob))

    def inner_step(
        self, params: Tree, paths: Feed, scale: tf.Tensor | float = 1.0
    ) -> tuple[Tree, Replay]:
        """Each task's parameters after one step, and its `replay` before that."""

        def loss(weights: Tree) -> tuple[tf.Tensor, Tree]:
            replayed = self.replay(weights, paths)
            # A task's weights reach its own term alone, so the sum has each one's gradient.
            return -tf.reduce_sum(task_means(self.inner_gain(replayed[1], paths), paths)), replayed

        weights = trees.subset(params, ADAPTED)
        gradient, replayed = gradients.inference_gradient(loss, weights)
        if self.first_order:
            gradient = tf.nest.map_structure(tf.stop_gradient, gradient)
        rates = params["inner_rates"] if self.learn_inner_rates else self._constant_rates(weights)
        weights = tf.nest.map_structure(lambda w, r, g: w - scale * r * g, weights, rates, gradient)
        return {**params, **weights}, replayed

    def unroll(self, params: Tree, rounds: list[Feed], key: tf.Tensor) -> list[Replay]:
        """The `replay` of every round, as a function of the parameters that tasks start from.

        The last, which the outer step learns from, is in training mode.
        """
        adapted, replays = self._adapted(params, rounds)
        return [*replays, self.replay(task_modes.training(adapted, key), rounds[-1])]

    def rebased(self, params: Tree, rounds: list[Feed], key: tf.Tensor) -> list[Feed]:
        """The rounds with the last `log_prob` of training mode, so that its ratio starts at 1."""
        if not modes.exist(params):
            return rounds
        *inner, last = rounds
        last = {**last, "inputs": task_modes.looped(last["inputs"], last["valid"])}
        return [*inner, {**last, "log_prob": self.unroll(params, [*inner, last], key)[-1][1]}]

    def measured(self, params: Tree, rounds: list[Feed], key: tf.Tensor) -> Tree:
        """The parameters with their statistics moved by the last round, once adapted for it."""
        if not modes.exist(params):
            return params
        adapted = task_modes.training(self._adapted(params, rounds)[0], key)
        self.replay(adapted, rounds[-1])
        return task_modes.with_statistics(params, adapted)

    def _adapted(self, params: Tree, rounds: list[Feed]) -> tuple[Tree, list[Replay]]:
        """Each task's parameters for the last round, and the `replay` of those before it."""
        params, replays = trees.tile(params, rounds[0]["valid"].shape[0]), []
        for paths in rounds[:-1]:
            params, replayed = self.inner_step(params, paths)
            replays.append(replayed)
        return params, replays

    def _constant_rates(self, weights: Tree) -> Tree:
        rate = adjustable(self.inner_learning_rate, tf.nest.flatten(weights)[0].dtype)
        return tf.nest.map_structure(lambda w: rate * tf.ones_like(w), weights)


@dataclasses.dataclass(frozen=True)
class OneOuterStep(MetaLearner):
    """A meta-learner that takes one step on each batch of tasks."""

    outer_step: PolicyStep = setting(
        TrustRegion(), "The outer loop's step: @TrustRegion() or @GradientStep()."
    )
    bound_inner_kl: bool = setting(
        True, "A trust region bounds the KL of all rounds together, and not of the last alone."
    )
    optimizer: Optimizer | None = setting(
        None, "The optimiser of a @GradientStep(). None is @Adam()."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.optimizer and isinstance(self.outer_step, TrustRegion):
            name = self.gin_name()
            message = f"A trust region has no use for an optimizer. Bind {name}.outer_step = "
            raise SettingError(f"{message}@GradientStep().", "optimizer")

    def init(self, key: tf.Tensor) -> Tree:
        params = self.init_params(key)
        step_state = self.outer_step.init(params, self.optimizer or Adam())
        return {"params": params, "outer_step": step_state, "observations": self.features.init()}

    def optimize_policy(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        rounds = self.rebased(state["params"], self.process_rounds(state, feed), key)
        params, step_state, outputs = self.outer_step(
            state["params"],
            state["outer_step"],
            self.surrogate(rounds, key),
            feed["progress"],
            self.optimizer or Adam(),
        )
        params = self.measured(params, rounds, key)
        return {**state, "params": params, "outer_step": step_state}, outputs

    def outer_gain(self, log_probs: list[tf.Tensor], rounds: list[Feed]) -> tf.Tensor:
        """Each task's surrogate of its return after adaptation."""
        last = rounds[-1]
        gain = estimators.likelihood_ratio(log_probs[-1], last["log_prob"], last["advantage"])
        return task_means(gain, last)

    def surrogate(self, rounds: list[Feed], key: tf.Tensor) -> Surrogate:
        """Its policy has a first axis for the rounds that a trust region bounds.

        Once adapted policies are certain, their KL hardly depends on the weights that they start
        from. A bound on that alone lets one step end the exploration that adaptation needs.
        """
        first = 0 if self.bound_inner_kl else len(rounds) - 1

        def evaluate(params: Tree) -> tuple[tf.Tensor, Distribution]:
            policies, log_probs = zip(*self.unroll(params, rounds, key), strict=True)
            stacked = trees.stack([policy.parameters for policy in policies[first:]])
            loss = -tf.reduce_mean(self.outer_gain(list(log_probs), rounds))
            return loss, policies[-1].with_parameters(stacked)

        def means(values: tf.Tensor) -> list[tf.Tensor]:
            by_round = zip(tf.unstack(values), rounds[first:], strict=True)
            return [tf.reduce_mean(task_means(own, paths)) for own, paths in by_round]

        def thinned(stride: int) -> Surrogate:
            return self.surrogate(tf.nest.map_structure(lambda x: x[:, ::stride], rounds), key)

        return Surrogate(evaluate, lambda x: means(x)[-1], thinned, lambda x: tf.add_n(means(x)))


def task_means(values: tf.Tensor, paths: Feed) -> tf.Tensor:
    """For each task, the mean over its valid steps of one number for each step."""
    by_task = [values.shape[0], -1]
    return statistics.masked_mean(
        tf.reshape(values, by_task), tf.reshape(paths["valid"], by_task), axis=1
    )

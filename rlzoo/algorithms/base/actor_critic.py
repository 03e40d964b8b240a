"""The base of on-policy algorithms: a policy, a value for each reward signal, and GAE."""

import abc
import dataclasses
import logging
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from rlzoo.algorithms.base import search_spaces
from rlzoo.algorithms.base.algorithm import Algorithm
from rlzoo.algorithms.base.cloning import Cloning
from rlzoo.core.component import setting
from rlzoo.core.errors import UsageError
from rlzoo.feed import FLOAT, Feed, FeedSpec, batch_spec, transition_spec
from rlzoo.maths import loops, modes, random, statistics, trees
from rlzoo.maths.distributions import Distribution
from rlzoo.maths.trees import Tree
from rlzoo.networks import (
    MLP,
    Actor,
    Features,
    Memory,
    Network,
    Optimizer,
    StochasticPolicy,
    Torso,
    Values,
    settings,
)
from rlzoo.networks.encoders import EncoderChoice
from rlzoo.networks.features import Normalization
from rlzoo.samplers import ClipRewards, Processor, Rollouts, ScaleRewards
from rlzoo.schedule import Collect, Phase, Update
from rlzoo.signals import Extrinsic, Signal
from rlzoo.signals.mix import Mix
from rlzoo.spaces import ALL_SPACES

HEADS = ("policy", "value")

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class ActorCritic(Algorithm):
    """An on-policy algorithm with every feature. A subclass writes `learn`.

    The state's `params` are the torso's, `policy` and `value`, and `optimizer` is for all of them.
    """

    action_spaces = ALL_SPACES
    search_space = search_spaces.ON_POLICY
    takes_masks = True

    policy_network: Network = setting(MLP(), "Maps features to the action distribution.")
    initial_log_std: float = settings.log_std_setting(-0.5)
    value_network: Network = setting(MLP(), "Maps features to the state's value for each signal.")
    normalize_observations: Normalization = settings.normalization_setting(True)
    image_encoder: EncoderChoice = settings.encoder_setting()
    memory: Memory | None = settings.memory_setting()
    previous_action: bool = settings.previous_action_setting()
    optimizer: Optimizer = settings.optimizer_setting()
    gae_lambda: float = setting(0.95, "Decay of the advantage estimate.", at_least=0, at_most=1)
    clip_rewards: float | None = settings.clip_rewards_setting()
    normalize_rewards: bool = setting(
        True, "Scale the environment's rewards by the deviation of their return."
    )
    normalize_values: bool = setting(False, "Fit the values to standardised returns.")
    signals: tuple[Signal, ...] = setting((Extrinsic(),), "The rewards to learn from.")
    cloning: Cloning | None = setting(None, "@Cloning() adds its update after each rollout's.")

    @property
    def torso(self) -> Torso:
        observation, action = self.spaces.observation, self.spaces.action
        features = Features(observation, self.normalize_observations, self.image_encoder)
        return Torso.of(features, action, self.previous_action, self.memory, HEADS)

    @property
    def policy(self) -> Any:
        return StochasticPolicy(self.policy_network, self.spaces.action, self.initial_log_std)

    @property
    def value(self) -> Any:
        return Values(self.value_network, len(self.signals))

    @property
    def actor(self) -> Actor:
        return Actor(self.torso, self.policy, self.allowed)

    @property
    def mix(self) -> Mix:
        return Mix.of(self.signals, self.spaces, self.gamma)

    @property
    def processors(self) -> list[Processor]:
        gamma = self.mix.extrinsic_gamma
        return [
            *([ClipRewards(self.clip_rewards)] if self.clip_rewards else []),
            *([ScaleRewards(gamma)] if self.normalize_rewards and gamma is not None else []),
        ]

    def init(self, key: tf.Tensor) -> Tree:
        (policy_key, value_key, torso_key, signal_key), torso = random.split(key, 4), self.torso
        params = {
            **torso.init(torso_key),
            "policy": self.policy.init(policy_key, torso.size),
            "value": self.value.init(value_key, torso.size),
        }
        shape = [*self.spaces.agent_shape, len(self.signals)]
        return {
            "params": params,
            "optimizer": self.optimizer.init(params),
            "observations": torso.features.init(),
            "returns": statistics.init_moments(shape) if self.normalize_values else (),
            "signals": self.mix.init(signal_key),
            "cloning": self.cloning.init_optimizer(params) if self.cloning else (),
        }

    def schedule(self) -> list[Phase]:
        (length, burn_in), sampler = self.torso.lengths, self.sampler
        if isinstance(sampler, Rollouts) and length + burn_in > sampler.steps:
            _log.warning(
                f"The memory's sequence_length of {length} and burn_in of {burn_in} "
                f"are cut to fit a rollout of {sampler.steps} steps. Raise Rollouts.steps."
            )
        stages: list[Collect | Update] = [
            Collect(self.sampler, self.buffer, processors=self.processors),
            Update(self.buffer),
            *self.mix.stages(self.buffer),
            *([self.cloning.stage(self.actor, self.spaces)] if self.cloning else []),
        ]
        return [Phase(stages)]

    def feed_spec(self) -> FeedSpec:
        log_prob = trees.batched(FLOAT, *self.spaces.agent_shape)
        step = {**transition_spec(self.spaces), **self.torso.step_spec(), "log_prob": log_prob}
        return batch_spec(step, axes=2)

    def optimize_policy(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        state, samples, estimates = self.estimate(state, feed)
        state, outputs = self.learn(state, samples, feed["progress"], key)
        # The moments move last, so that the update sees the features that the policy acted on.
        observations = self.torso.features.update(state["observations"], feed["observation"])
        return {**state, "observations": observations}, {**outputs, **estimates}

    @abc.abstractmethod
    def learn(
        self, state: Tree, samples: Feed, progress: tf.Tensor, key: tf.Tensor
    ) -> tuple[Tree, Feed]:
        """The state after an update on a rollout, and outputs to log.

        Samples are [time, env], with `action`, `log_prob` and `advantage`, and with `value` and its
        `target` for each signal. `torso.minibatches` and `torso.sequences` make batches of them.
        """

    def evaluate(self, params: Tree, batch: Feed) -> tuple[Distribution, tf.Tensor, Feed]:
        """The policy and the values on a batch of samples, and the samples, all as rows."""
        x, rows = self.torso.unroll(params, batch, HEADS), trees.merge_axes(batch)
        policy = self.policy(params["policy"], x["policy"], rows.get("allowed"))
        return policy, self.value(params["value"], x["value"]), rows

    def rebased(self, params: Tree, batch: Feed, key: tf.Tensor) -> Feed:
        """The batch with the `log_prob` and `value` that `params` give it in training mode.

        Under the same dropout masks and batch statistics, a ratio to these starts from 1.
        """
        if not modes.exist(params):
            return batch
        policy, values, rows = self.evaluate(modes.training(params, key), batch)
        again = {"log_prob": policy.log_prob(rows["action"]), "value": values}
        return batch | {name: tf.reshape(x, batch[name].shape) for name, x in again.items()}

    def estimate(self, state: Tree, feed: Feed) -> tuple[Tree, Feed, Feed]:
        """The state, the samples of a rollout with their advantages and targets, and logs."""
        steps = {key: x for key, x in feed.items() if key != "progress"}
        values, next_values = self.values_around(state, steps)
        rewards = self.mix.rewards(state["signals"], feed)
        advantages = self.mix.advantages(rewards, values, next_values, feed, self.gae_lambda)
        targets, old, new = values + advantages, state["returns"], state["returns"]
        if self.normalize_values:
            counted = trees.spread(self.sampled(feed), targets)
            new = statistics.update_moments(old, targets, counted)
        kept = trees.subset(steps, ("observation", "action", "log_prob", "carry", "first"))
        samples = {
            **self.actor.perceive(state, kept),
            "value": _standardized(values, old),
            # Standardising each signal's by itself would cancel the strengths.
            "advantage": tf.reduce_mean(advantages, axis=-1),
            "target": _standardized(targets, new),
        }
        fit = statistics.explained_variance(*(tf.reduce_sum(x, -1) for x in (values, targets)))
        means = self.mix.means(reward=rewards, value=values)
        return {**state, "returns": new}, samples, {"signals": means, "explained_variance": fit}

    def sampled(self, feed: Feed) -> tf.Tensor:
        """Which of a rollout's rewards begin a sample."""
        return tf.ones_like(feed["terminated"])

    def expected_returns(self, state: Tree, x: Tree) -> tf.Tensor:
        """The value head's outputs, in the units of the rewards that it learns from."""
        values, moments = self.value(state["params"]["value"], x), state["returns"]
        if not moments:
            return values
        return values / statistics.inverse_deviation(moments) + tf.cast(moments["mean"], tf.float32)

    def state_values(
        self, state: Tree, observation: Tree, carry: Tree, reward_scale: tf.Tensor
    ) -> tf.Tensor:
        values = self.expected_returns(state, self.seen_by("value", state, observation, carry))
        scales = [reward_scale if isinstance(x, Extrinsic) else 1.0 for x in self.signals]
        return tf.reduce_sum(values / tf.stack(scales), axis=-1)

    def values_along(self, state: Tree, steps: Feed, terminated: bool, reward_scale: float) -> Feed:
        """See `protocols.Valued`."""
        if self.previous_action and "action" not in steps:
            raise UsageError("This run's networks see the previous action, so give the actions.")
        torso, params, steps = self.torso, state["params"], self.actor.perceive(state, steps)
        steps["carry"] = torso.recall(params, steps, "value")
        columns = self.expected_returns(state, torso.unroll(params, steps, ["value"])["value"])
        values = {}
        for (name, signal), x in zip(self.mix.signals.items(), tf.transpose(columns), strict=True):
            if terminated and signal.use_terminal_states:
                x = tf.pad(x[:-1], [[0, 1]])
            values[name] = x / reward_scale if isinstance(signal, Extrinsic) else x
        return values

    def values_around(self, state: Tree, steps: Feed) -> tuple[tf.Tensor, tf.Tensor]:
        """The values of observations and of the next ones, each as [time, env, signals]."""
        torso, params = self.torso, state["params"]

        def around(step: Feed) -> tuple[tf.Tensor, Callable[[], tf.Tensor]]:
            step = self.actor.perceive(state, step)
            x, carry = torso.step(params, step["features"], step.get("carry"), ["value"])

            def next_values() -> tf.Tensor:
                # That is the memory after the step, before any reset.
                after = torso.after(carry, step["features"], step["action"])
                next_x, _ = torso.step(params, step["next_features"], after, ["value"])
                return self.expected_returns(state, next_x["value"])

            return self.expected_returns(state, x["value"]), next_values

        if not torso.features.has_images:
            values, next_values = around(steps)
            return values, next_values()
        # Encoding is dear, and but for an episode's end the next observation is the next step's.
        values = torso.features.over_time(lambda part: around(part)[0], steps)

        def following(_: Tree, row: Tree) -> Tree:
            is_unseen, step, later = row
            return (), tf.cond(is_unseen, lambda: around(step)[1](), lambda: later)

        rows = _leads_elsewhere(steps), steps, tf.roll(values, -1, axis=0)
        return values, loops.scan(following, (), rows)[1]


def _leads_elsewhere(steps: Feed) -> tf.Tensor:
    """For each time, whether any copy's next step is missing or starts from another place."""
    after, before = (trees.with_paths(steps[key]) for key in ("next_observation", "observation"))
    if after.keys() != before.keys():
        # As in a team, whose next observations also tell who goes on.
        return tf.ones(steps["reward"].shape[:1], tf.bool)
    flags = [(steps["terminated"] | steps["truncated"])[:-1]]
    flags += [x[:-1] != before[path][1:] for path, x in after.items()]
    by_time = [tf.reduce_any(x, list(range(1, x.shape.rank))) for x in flags]
    return tf.concat([tf.reduce_any(by_time, axis=0), [True]], axis=0)


def _standardized(returns: tf.Tensor, moments: Tree) -> tf.Tensor:
    if not moments:
        return returns
    return (returns - tf.cast(moments["mean"], tf.float32)) * statistics.inverse_deviation(moments)

"""The base of algorithms that learn from each rollout once, and have every feature."""

import abc
import dataclasses
import logging
from collections.abc import Callable
from typing import ClassVar

import tensorflow as tf

from rlzoo.algorithms.base.algorithm import Algorithm
from rlzoo.algorithms.base.cloning import Cloning
from rlzoo.core.component import setting
from rlzoo.feed import Feed, FeedSpec, batch_spec, transition_spec
from rlzoo.maths import engines, loops, trees
from rlzoo.maths.trees import Tree
from rlzoo.networks import (
    Actor,
    Features,
    Memory,
    Optimizer,
    Torso,
    settings,
)
from rlzoo.networks.encoders import EncoderChoice
from rlzoo.networks.features import Normalization
from rlzoo.samplers import ClipRewards, Processor, Rollouts
from rlzoo.schedule import Collect, Phase, Update
from rlzoo.signals import Extrinsic, Signal
from rlzoo.signals.mix import Mix

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class OnPolicyAgent(Algorithm):
    """A subclass gives an `actor`, makes samples of a rollout, and learns from them.

    Attributes:
        heads: Those that the torso feeds. The last gives the values.
    """

    takes_masks = True
    heads: ClassVar[tuple[str, ...]]

    normalize_observations: Normalization = settings.normalization_setting(True)
    image_encoder: EncoderChoice = settings.encoder_setting()
    memory: Memory | None = settings.memory_setting()
    previous_action: bool = settings.previous_action_setting()
    optimizer: Optimizer = settings.optimizer_setting()
    clip_rewards: float | None = settings.clip_rewards_setting()
    signals: tuple[Signal, ...] = setting(
        (Extrinsic(),), "The reward signals to learn from: extrinsic, intrinsic or GAIL."
    )
    cloning: Cloning | None = setting(
        None, "@Cloning() adds behavioural cloning after each update."
    )

    @property
    def torso(self) -> Torso:
        """What turns observations into the heads' inputs."""
        observation, action = self.spaces.observation, self.spaces.action
        features = Features(observation, self.normalize_observations, self.image_encoder)
        return Torso.of(features, action, self.previous_action, self.memory, self.heads)

    @property
    def mix(self) -> Mix:
        return Mix.of(self.signals, self.spaces, self.gamma)

    @property
    def processors(self) -> list[Processor]:
        return [ClipRewards(self.clip_rewards)] if self.clip_rewards else []

    @property
    @abc.abstractmethod
    def actor(self) -> Actor: ...

    def state_of(self, params: Tree, signal_key: tf.Tensor) -> Tree:
        """A fresh state around some weights, with one optimiser for them all."""
        return {
            "params": params,
            "optimizer": self.optimizer.init(params),
            "observations": self.torso.features.init(),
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
        return batch_spec({**transition_spec(self.spaces), **self.torso.step_spec()}, axes=2)

    def optimize_policy(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        state, samples, estimates = self.estimate(state, feed)
        state, outputs = self.learn(state, samples, feed["progress"], key)
        # The moments move last, so that the update sees the features that the policy acted on.
        observations = self.torso.features.update(state["observations"], feed["observation"])
        return {**state, "observations": observations}, {**outputs, **estimates}

    @abc.abstractmethod
    def estimate(self, state: Tree, feed: Feed) -> tuple[Tree, Feed, Feed]:
        """The state, the samples of a rollout with their targets, and outputs to log."""

    @abc.abstractmethod
    def learn(
        self, state: Tree, samples: Feed, progress: tf.Tensor, key: tf.Tensor
    ) -> tuple[Tree, Feed]:
        """The state after an update on those samples, and outputs to log."""

    @abc.abstractmethod
    def expected_returns(self, state: Tree, x: Tree, allowed: Tree = None) -> tf.Tensor:
        """The values of states, from what the last head gets and from their action masks."""

    def values_around(self, state: Tree, feed: Feed) -> tuple[tf.Tensor, tf.Tensor]:
        """The values of observations and of the next ones, each as [time, env, ...]."""
        torso, params, head = self.torso, state["params"], self.heads[-1]
        steps = {key: x for key, x in feed.items() if key != "progress"}

        def around(step: Feed) -> tuple[tf.Tensor, Callable[[], tf.Tensor]]:
            step = self.actor.perceive(state, step)
            x, carry = torso.step(params, step["features"], step.get("carry"), [head])

            def next_values() -> tf.Tensor:
                # That is the memory after the step, before any reset.
                after = torso.after(carry, step["features"], step["action"])
                next_x, _ = torso.step(params, step["next_features"], after, [head])
                return self.expected_returns(state, next_x[head], step.get("next_allowed"))

            return self.expected_returns(state, x[head], step.get("allowed")), next_values

        if not torso.features.has_images:
            values, next_values = around(steps)
            return values, next_values()
        # Encoding is dear, and but for an episode's end the next observation is the next step's.
        values = torso.features.over_time(lambda part: around(part)[0], steps)

        def following(_: Tree, row: Tree) -> Tree:
            is_unseen, step, later = row
            return (), tf.cond(is_unseen, lambda: around(step)[1](), lambda: later)

        rows = engines.fused(_leads_elsewhere, steps), steps, tf.roll(values, -1, axis=0)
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

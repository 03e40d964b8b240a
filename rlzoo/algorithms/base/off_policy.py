"""What algorithms that learn from replay have in common: a schedule, a feed and a warm-up."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box

from rlzoo.algorithms.base import search_spaces
from rlzoo.algorithms.base.algorithm import Algorithm
from rlzoo.buffers import Buffer, OnPolicy, Replay
from rlzoo.core.component import setting
from rlzoo.core.errors import UsageError
from rlzoo.feed import FLOAT, Feed, FeedSpec, batch_spec, transition_spec
from rlzoo.maths.annealing import Annealed
from rlzoo.maths.trees import Tree
from rlzoo.networks import Actor, Features
from rlzoo.networks.features import Normalization
from rlzoo.networks.heads import Uniform
from rlzoo.networks.settings import normalization_setting
from rlzoo.samplers import Processor, Rollouts, Sampler
from rlzoo.schedule import Collect, Phase, Steps, Update
from rlzoo.spaces import Spaces, is_bounded, structure
from rlzoo.spaces.teams import actors


@dataclasses.dataclass(frozen=True)
class OffPolicy(Algorithm):
    """Fills a replay buffer with uniform actions, then alternates short rollouts and updates.

    A subclass keeps `self.features.init()` under the key `observations` of its state.
    """

    search_space = search_spaces.OFF_POLICY

    sampler: Sampler = setting(
        Rollouts(num_envs=1, steps=8), "Collects experience from the vectorised environments."
    )
    buffer: Buffer = setting(Replay(), "The replay buffer.")
    learning_rate: Annealed = setting(1e-3, "The learning rate.", at_least=0)
    batch_size: int = setting(
        256, "The minibatch size: transitions in one gradient step.", at_least=1, at_most=2**20
    )
    updates_per_step: float = setting(
        1.0,
        "Update-to-data ratio: gradient steps for each environment step.",
        above=0,
        at_most=10_000,
    )
    warmup_steps: int = setting(
        1_000, "Steps of random actions before learning starts.", at_least=0
    )
    normalize_observations: Normalization = normalization_setting("auto")

    @property
    def features(self) -> Features:
        """What turns observations into vectors."""
        return Features(self.spaces.observation, self.normalize_observations)

    @property
    def keeps_moments(self) -> bool:
        """Whether `observe` is called on each rollout."""
        return bool(self.normalize_observations)

    @property
    def warmup_policy(self) -> Any:
        return UniformPolicy(Uniform(self.spaces.action), self.allowed)

    @property
    def processors(self) -> list[Processor]:
        return []

    def with_spaces(self, spaces: Spaces) -> Any:
        fitted = super().with_spaces(spaces)
        require_bounded(self.gin_name(), spaces)
        return fitted

    def schedule(self) -> list[Phase]:
        latest, spec = OnPolicy(), batch_spec(transition_spec(self.spaces), axes=2)
        # The moments see each step once, as it arrives. Replay keeps raw observations.
        observing = [Update(latest, method="observe", feed_spec=spec)] * self.keeps_moments
        beside = self.beside_updates(latest)
        # A signal that had not learnt from the warm-up's steps would pay them as new ones.
        on_arrival = [stage for stage in (*observing, *beside) if stage.source is latest]
        buffers = [self.buffer, *[latest] * bool(on_arrival)]
        warmup = Collect(self.sampler, buffers, self.warmup_policy, self.processors)
        collect = Collect(self.sampler, buffers, processors=self.processors)
        return [
            Phase([warmup, *on_arrival], until=Steps(self.warmup_steps)),
            Phase([collect, *observing, *self.updates(), *beside]),
        ]

    def updates(self) -> list[Update]:
        """The stages that follow each rollout once the warm-up is over."""
        return [Update(self.buffer, self.batch_size, per_step=self.updates_per_step)]

    def beside_updates(self, latest: Buffer) -> list[Update]:
        """Those that come after them, and may read the `latest` rollout."""
        return []

    def feed_spec(self) -> FeedSpec:
        spec = {**transition_spec(self.spaces), "discount": FLOAT, "weight": FLOAT}
        del spec["truncated"]
        return batch_spec(spec)

    def observe(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        moments = self.features.update(state["observations"], feed["observation"])
        return {**state, "observations": moments}, {}

    def encode(self, state: Tree, feed: Feed) -> tuple[Tree, Tree]:
        """The features of a feed's observations and of its next ones, by today's moments."""
        normalizer = self.features.normalizer(state["observations"])
        before, after = (
            self.features(feed[k], normalizer) for k in ("observation", "next_observation")
        )
        return before, after


def require_bounded(name: str, spaces: Spaces) -> None:
    parts = ((whose, structure(action)) for whose, action in actors(spaces).items())
    for whose, space in ((whose, x) for whose, tree in parts for x in tf.nest.flatten(tree)):
        is_open = ~np.logical_and(*is_bounded(space)) if isinstance(space, Box) else []
        for index in np.argwhere(is_open).tolist():
            raise UsageError(
                f"{name} needs bounded actions, and dimension {index} of {space}{whose} lacks a "
                "bound. Give the space the bounds that make sense."
            )


def bootstrapped(feed: Feed, next_values: tf.Tensor) -> tf.Tensor:
    """The target r + discount * V', with nothing after a termination."""
    return feed["reward"] + tf.where(feed["terminated"], 0.0, feed["discount"] * next_values)


@dataclasses.dataclass(frozen=True)
class UniformPolicy:
    """Takes every allowed action with equal chance. A `recurrent` actor's memory follows along."""

    is_random = True

    head: Any
    allowed: Callable[[Tree], Tree] = lambda observation: None
    recurrent: Actor | None = None

    def policy_params(self, state: Tree, progress: tf.Tensor) -> Tree:
        return self.recurrent.policy_params(state, progress) if self.recurrent else ()

    def noise_spec(self) -> Tree:
        return self.head.noise

    def initial_carry(self) -> Tree:
        return self.recurrent.initial_carry() if self.recurrent else ()

    def act(
        self, params: Tree, observation: Tree, carry: Tree, noise: Tree
    ) -> tuple[Tree, Tree, Feed]:
        if self.recurrent:
            actor = dataclasses.replace(self.recurrent, head=self.head)
            return actor.act(params, observation, carry, noise)
        return self.head.act((), (), self.allowed(observation), noise, None)[0], carry, {}

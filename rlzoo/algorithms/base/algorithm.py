"""The interface that every algorithm implements, built-in or plugin."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import tensorflow as tf
from gymnasium.spaces import Space

from rlzoo.algorithms.base import search_spaces
from rlzoo.buffers import Buffer, OnPolicy
from rlzoo.core.component import Component, setting
from rlzoo.core.errors import UsageError
from rlzoo.feed import Feed, FeedSpec, batch_spec, transition_spec
from rlzoo.maths.trees import Tree
from rlzoo.networks import Actor
from rlzoo.samplers import Rollouts, Sampler
from rlzoo.samplers.evaluation import Evaluator, Trial
from rlzoo.samplers.sampler import World
from rlzoo.schedule import Collect, Load, Phase, Update
from rlzoo.spaces import SIMPLE_SPACES, Spaces, masks
from rlzoo.spaces.teams import actors, listed


@dataclasses.dataclass(frozen=True)
class Algorithm(Component, abc.ABC):
    """Hyperparameters as fields, and pure methods over a tree of tensors: the state.

    The methods open no file, step no environment and keep nothing between calls. In return the
    framework compiles them, and logs, checkpoints and evaluates what they give.

    Attributes:
        action_spaces: The classes of the action spaces that it can act in.
        takes_masks: Whether it heeds action masks. If not, an environment with them is refused.
        usual_steps: A run's length when none is given.
        search_space: The hyperparameters that a study with no `[search]` tunes, by field.
    """

    action_spaces: ClassVar[tuple[type[Space[Any]], ...]] = SIMPLE_SPACES
    multi_agent: ClassVar[bool] = False
    takes_masks: ClassVar[bool] = False
    takes_turns: ClassVar[bool] = False
    needs_dataset: ClassVar[bool] = False
    # For `rlzoo describe`: what its `with_spaces` refuses, of observations and of inherited fields.
    takes_only_reals: ClassVar[bool] = False
    refused_fields: ClassVar[tuple[str, ...]] = ()
    usual_steps: ClassVar[int] = 200_000
    search_space: ClassVar[Mapping[str, Any]] = search_spaces.ANY

    gamma: float = setting(0.99, "Discount factor.", at_least=0, at_most=1)
    sampler: Sampler = setting(Rollouts(), "Collects experience from the vectorised environments.")
    buffer: Buffer = setting(OnPolicy(), "Holds experience between collecting and updating.")

    _spaces: Spaces | None = dataclasses.field(
        default=None, repr=False, compare=False, metadata={"setting": False}
    )

    @property
    def needs_state(self) -> bool:
        """Whether a team's observations are to hold the environment's `state()` too."""
        return False

    @property
    def spaces(self) -> Spaces:
        """The spaces that `with_spaces` gave it."""
        if self._spaces is None:
            raise UsageError(f"{self.gin_name()} does not know its spaces yet: call with_spaces.")
        return self._spaces

    def with_spaces(self, spaces: Spaces) -> Self:
        """This algorithm for the given spaces, or a UsageError if it cannot learn in them."""
        name = self.gin_name()
        if spaces.agents and not self.multi_agent:
            raise UsageError(
                f"{name} trains one agent, and the environment has a team: {listed(spaces.agents)}."
            )
        if self.multi_agent and not spaces.agents:
            raise UsageError(
                f"{name} trains several agents, and the environment has one. A Gym environment "
                "has several if its two spaces are dicts with the same keys, and these are "
                f"{spaces.observation} and {spaces.action}."
            )
        for subject, action in actors(spaces).items():
            if not isinstance(action, self.action_spaces):
                kinds = ", ".join(kind.__name__ for kind in self.action_spaces)
                raise UsageError(
                    f"{name} cannot act in the space {action}{subject}. It takes: {kinds}."
                )
        return dataclasses.replace(self, _spaces=spaces)

    def allowed(self, observation: Tree) -> tf.Tensor | None:
        """The action mask of observations as booleans [..., values], or None if there is none."""
        return masks.allowed(self.spaces, observation) if self.takes_masks else None

    @abc.abstractmethod
    def init(self, key: tf.Tensor) -> Tree:
        """The state before any learning: weights, optimiser moments, statistics."""

    @property
    def actor(self) -> Actor | None:
        """A torso with a head. One who gives it need not write the next four methods."""
        return None

    def policy_params(self, state: Tree, progress: tf.Tensor) -> Tree:
        """All of the state that `act` needs."""
        return self.actor.policy_params(state, progress) if self.actor else state["params"]

    def noise_spec(self) -> Tree:
        """A `Noise`, or a tree of them: what `act` needs in order to explore for one action."""
        return self._given_actor("noise_spec").noise_spec()

    def initial_carry(self) -> Tree:
        """The hidden state of one environment's policy at the start of an episode."""
        return self.actor.initial_carry() if self.actor else ()

    def act(
        self, params: Tree, observation: Tree, carry: Tree, noise: Tree
    ) -> tuple[Tree, Tree, Feed]:
        """Actions for a batch of raw observations; greedy ones when `noise` is None.

        Returns the actions, the next carry, and extras that are stored with the step.
        """
        return self._given_actor("act").act(params, observation, carry, noise)

    @property
    def own_actor(self) -> Actor | None:
        """The `actor`, unless the algorithm acts in some other way."""
        return self.actor if type(self).act is Algorithm.act else None

    def greedy(self, state: Tree, observation: Tree, carry: Tree) -> Tree:
        return self.act(self.policy_params(state, tf.constant(1.0)), observation, carry, None)[0]

    def probabilities(self, params: Tree, observation: Tree, carry: Tree) -> Tree:
        """In the form of the action, the chance of each value of each choice as [batch, ...]."""
        if not masks.branches(self.spaces.action):
            raise UsageError("The actions are continuous, so they have no probabilities.")
        if self.own_actor is None:
            raise UsageError(f"{self.gin_name()} does not tell its action probabilities.")
        return self.own_actor.probabilities(params, observation, carry)

    def action_values(self, state: Tree, observation: Tree, carry: Tree, action: Tree) -> tf.Tensor:
        """The Q-values of a batch of actions or, for None, of all as [batch, actions]."""
        raise UsageError(f"{self.gin_name()} has no Q-values.")

    def state_values(
        self, state: Tree, observation: Tree, carry: Tree, reward_scale: tf.Tensor
    ) -> tf.Tensor:
        """`reward_scale` is what the environment's rewards were multiplied by in training."""
        raise UsageError(f"{self.gin_name()} has no state values.")

    def seen_by(self, head: str, state: Tree, observation: Tree, carry: Tree) -> Tree:
        """What one of the `actor`'s heads gets."""
        actor = self._given_actor("act")
        if actor.torso.has_carry and self.own_actor is None:
            raise UsageError(
                f"{self.gin_name()} acts by itself, so its critic's memory is unknown."
            )
        return actor.see(state, observation, carry, head)

    def _given_actor(self, method: str) -> Actor:
        if self.actor is None:
            raise UsageError(f"{self.gin_name()} must have an `actor`, or define `{method}`.")
        return self.actor

    def feed_spec(self) -> FeedSpec:
        """The keys that `optimize_policy` reads. By default, transitions as [time, env, ...]."""
        return batch_spec(transition_spec(self.spaces), axes=2)

    @abc.abstractmethod
    def optimize_policy(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        """Learns from one feed. Returns the new state, and outputs whose scalars are logged."""

    def schedule(self) -> list[Phase]:
        """What the training loop does. By default: collect a rollout, update on it, and again."""
        return [Phase([Collect(self.sampler, self.buffer), Update(self.buffer)])]

    def load(self) -> Load:
        """Where the steps of `train.dataset` go."""
        raise UsageError(
            f"{self.gin_name()} cannot learn from train.dataset. Offline algorithms such as iql "
            "can, and so can sac, td3, dqn and bc."
        )

    def evaluator(self, world: World, params: Tree, trial: Trial) -> Evaluator:
        """How its policies are scored. By default, as its sampler says."""
        return self.sampler.evaluator(world, self, params, trial)

"""The base of off-policy algorithms that have every feature."""

import abc
import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import tensorflow as tf

from rlzoo.algorithms.base.cloning import Cloning
from rlzoo.algorithms.base.off_policy import OffPolicy
from rlzoo.buffers import Buffer, Hindsight
from rlzoo.buffers.windows import Window
from rlzoo.core.component import setting
from rlzoo.core.errors import UsageError
from rlzoo.feed import Feed, FeedSpec, transition_spec
from rlzoo.maths import gradients, loops, random, trees
from rlzoo.maths.annealing import Annealed, anneal
from rlzoo.maths.trees import Tree
from rlzoo.networks import (
    ActionValues,
    Actor,
    Features,
    Memory,
    Optimizer,
    Torso,
    settings,
)
from rlzoo.networks.encoders import EncoderChoice
from rlzoo.networks.optimizers import Loss
from rlzoo.samplers import ClipRewards, Processor
from rlzoo.schedule import Load, Update
from rlzoo.signals import Extrinsic, Signal
from rlzoo.signals.mix import Mix
from rlzoo.spaces import Spaces, goals


@dataclasses.dataclass(frozen=True)
class OffPolicyAgent(OffPolicy):
    """An off-policy algorithm with every feature. A subclass names its heads and writes `learn`.

    The state's `params` are the torso's and each head's, and `target` is a copy of some.

    Attributes:
        trained: For each loss, the paths in `params` that it moves, with an optimiser of its own.
            By default only the critic's trains the encoders, as in Yarats et al. 2021.
        tracked: The paths that have a target network.
    """

    takes_masks = True
    trained: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "policy": ("memory/policy", "policy"),
        "value": ("encoders", "memory/value", "value"),
    }
    tracked: ClassVar[tuple[str, ...]] = ("encoders", "memory", "policy", "value")

    image_encoder: EncoderChoice = settings.encoder_setting()
    memory: Memory | None = settings.memory_setting()
    previous_action: bool = settings.previous_action_setting()
    optimizer: Optimizer = settings.optimizer_setting()
    clip_rewards: float | None = settings.clip_rewards_setting()
    signals: tuple[Signal, ...] = setting(
        (Extrinsic(),), "The reward signals to learn from, as one sum."
    )
    cloning: Cloning | None = setting(
        None, "@Cloning() adds behavioural cloning to the algorithm's own updates."
    )
    hindsight: Hindsight | None = setting(
        None, "@Hindsight() is hindsight experience replay (HER)."
    )

    @property
    @abc.abstractmethod
    def policy(self) -> Any:
        """The head that acts."""

    @property
    def value(self) -> Any:
        """The head that judges, if there is one."""
        return None

    @property
    def exploration(self) -> Annealed | None:
        """The policy's epsilon or standard deviation, if it takes one."""
        return None

    @property
    def features(self) -> Features:
        return Features(self.spaces.observation, self.normalize_observations, self.image_encoder)

    @property
    def torso(self) -> Torso:
        """What turns observations into the heads' inputs."""
        action, heads = self.spaces.action, list(self.trained)
        return Torso.of(self.features, action, self.previous_action, self.memory, heads)

    @property
    def actor(self) -> Actor:
        return Actor(self.torso, self.policy, self.allowed, self.exploration)

    @property
    def mix(self) -> Mix:
        return Mix.of(self.signals, self.spaces, self.gamma)

    @property
    def warmup_policy(self) -> Any:
        recurrent = self.actor if self.torso.has_carry else None
        return dataclasses.replace(super().warmup_policy, recurrent=recurrent)

    @property
    def processors(self) -> list[Processor]:
        return [] if self.hindsight else self._clipping

    @property
    def window(self) -> Window:
        transforms = self.mix.transforms(self.gamma)
        if self.hindsight:
            # Its rewards are made as steps are drawn, and so are clipped then.
            transforms = *[self.clipped] * bool(self.clip_rewards), *transforms
        return Window(*self.torso.lengths, self.torso.has_carry, transforms, self.hindsight)

    @property
    def _clipping(self) -> list[Processor]:
        return [ClipRewards(self.clip_rewards)] if self.clip_rewards else []

    def clipped(self, state: Tree, steps: Feed) -> Feed:
        """For rewards that no processor has seen."""
        for processor in self._clipping:
            _, steps = processor.process((), steps)
        return steps

    def with_spaces(self, spaces: Spaces) -> Any:
        fitted = super().with_spaces(spaces)
        if self.hindsight:
            goals.goal_space(spaces)
        return fitted

    def init_params(self, key: tf.Tensor) -> Tree:
        (policy_key, value_key, encoder_key, torso_key), torso = random.split(key, 4), self.torso
        params = torso.init(torso_key, encoder_key)
        params["policy"] = self.policy.init(policy_key, torso.size)
        if self.value:
            params["value"] = self.value.init(value_key, torso.size)
        return params

    def init(self, key: tf.Tensor) -> Tree:
        params = self.init_params(key)
        parts = {name: trees.subset(params, paths) for name, paths in self.trained.items()}
        return {
            "params": params,
            "target": trees.subset(params, self.tracked),
            "optimizer": {name: self.optimizer.init(part) for name, part in parts.items()},
            "observations": self.features.init(),
            "signals": self.mix.init(random.fold_in(key, 4)),
            "cloning": self.cloning.init_optimizer(params) if self.cloning else (),
        }

    def updates(self) -> list[Update]:
        (update,) = super().updates()
        return [dataclasses.replace(update, window=self.window)]

    def beside_updates(self, latest: Buffer) -> list[Update]:
        stages = self.mix.stages(latest)
        if self.cloning:
            # So often that cloning sees as many samples as the algorithm's own updates do.
            seen, own = self.cloning.samples * self.cloning.epochs, self.batch_size
            every = math.ceil(seen / (own * self.updates_per_step))
            stages.append(self.cloning.stage(self.actor, self.spaces, every=every))
        return stages

    def feed_spec(self) -> FeedSpec:
        step = {**transition_spec(self.spaces), **self.torso.step_spec()}
        return {**super().feed_spec(), **self.window.spec(step, getattr(self.buffer, "n_step", 1))}

    def observe(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        if self.hindsight:
            # The networks will see achieved goals in the place of the desired ones too.
            seen = feed["observation"]
            relabelled = goals.with_goal(seen, goals.goal_of(seen, goals.ACHIEVED))
            state, _ = super().observe(state, {"observation": relabelled}, key)
        return super().observe(state, feed, key)

    def load(self) -> Load:
        if self.spaces.agents:
            raise UsageError(f"{self.gin_name()} trains a team, and a dataset is of one agent.")
        return Load([self.buffer], self.adopt, self.processors)

    def adopt(self, state: Tree, steps: Feed) -> tuple[Tree, Feed]:
        """The state that has seen a dataset's steps, and those as replay is to hold them."""
        if self.keeps_moments:
            key = tf.constant(random.make_key())
            state = loops.fold_parts(lambda own, x: self.observe(own, x, key)[0], state, steps)
        if not self.torso.has_carry:
            return state, steps
        # A dataset holds no hidden state, so memory starts from zeros and needs its burn-in.
        carry = tf.nest.map_structure(
            lambda x: tf.broadcast_to(x, [*steps["first"].shape, *x.shape]), self.initial_carry()
        )
        if self.torso.previous_action:
            carry |= dataclasses.replace(self.torso, cells={}).recall({}, steps, "policy")
        return state, {**steps, "carry": carry}

    def optimize_policy(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        return self.learn(state, self.actor.perceive(state, feed), key)

    @abc.abstractmethod
    def learn(self, state: Tree, batch: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        """The state after an update, and outputs to log.

        The batch is a feed in which `torso.now` and `torso.next` find what each head gets. Where
        there are masks, it has `allowed` and `next_allowed`.
        """

    def descend(
        self, state: Tree, name: str, loss: Loss, batch: Feed, key: tf.Tensor, **clipping: Any
    ) -> tuple[Tree, Feed]:
        """One step of the weights that are `trained` under a name. `loss` takes all of `params`."""
        return descended(self, state, name, loss, batch["progress"], key, **clipping)

    def action_values(self, state: Tree, observation: Tree, carry: Tree, action: Tree) -> tf.Tensor:
        params, allowed = state["params"], self.allowed(observation)
        if isinstance(self.policy, ActionValues):
            q = self.q(params, self.seen_by("policy", state, observation, carry))
            return self.policy.told(q, allowed, action)
        if not hasattr(self.value, "estimate"):
            return super().action_values(state, observation, carry, action)
        x = self.seen_by("value", state, observation, carry)
        q = self.value.estimate(params["value"], x, action)
        return q if allowed is None or action is not None else tf.where(allowed, q, -math.inf)

    def state_values(
        self, state: Tree, observation: Tree, carry: Tree, reward_scale: tf.Tensor
    ) -> tf.Tensor:
        return self.action_values(state, observation, carry, self.greedy(state, observation, carry))

    def q(self, params: Tree, x: tf.Tensor) -> tf.Tensor:
        """Where the `policy` is `ActionValues`, the value of every action, as [batch, actions]."""
        return self.policy.outputs(params["policy"], x)

    def targets(self, state: Tree) -> Tree:
        """All of `params`, with the target networks in place of those that have one."""
        return trees.merged(state["params"], state["target"])

    def track(self, state: Tree, tau: float) -> Tree:
        """The state with its target networks moved that share of the way to the online ones."""
        online = trees.subset(state["params"], self.tracked)
        target = online if tau == 1 else gradients.polyak(state["target"], online, tau)
        return {**state, "target": target}


def descended(
    algorithm: Any,
    state: Tree,
    name: str,
    loss: Loss,
    progress: tf.Tensor,
    key: tf.Tensor,
    **clipping: Any,
) -> tuple[Tree, Feed]:
    """`descend`, for any algorithm with `trained`, an `optimizer` and a `learning_rate`."""
    params = state["params"]
    moved, moments, outputs = algorithm.optimizer.minimize(
        lambda own: loss(trees.merged(params, own)),
        trees.subset(params, algorithm.trained[name]),
        state["optimizer"][name],
        anneal(algorithm.learning_rate, progress),
        random.of_step(key, list(algorithm.trained).index(name)),
        **clipping,
    )
    optimizer = {**state["optimizer"], name: moments}
    return {**state, "params": trees.merged(params, moved), "optimizer": optimizer}, outputs

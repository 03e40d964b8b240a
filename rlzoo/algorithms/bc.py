"""Behavioural cloning by itself (Pomerleau 1989). It takes no steps in the environment."""

import dataclasses

import tensorflow as tf

from rlzoo.algorithms.base import search_spaces
from rlzoo.algorithms.base.algorithm import Algorithm
from rlzoo.algorithms.base.cloning import CLONED, Cloning
from rlzoo.buffers import Buffer, OnPolicy
from rlzoo.core.component import fixed, setting, with_default
from rlzoo.core.registry import register
from rlzoo.feed import Feed
from rlzoo.maths import random, trees
from rlzoo.maths.annealing import Annealed
from rlzoo.maths.trees import Tree
from rlzoo.networks import MLP, Actor, Features, Memory, Network, StochasticPolicy, Torso, settings
from rlzoo.networks.encoders import EncoderChoice
from rlzoo.networks.features import Normalization
from rlzoo.samplers import Rollouts, Sampler
from rlzoo.schedule import Phase, Updates
from rlzoo.spaces import ALL_SPACES


@register("bc")
@dataclasses.dataclass(frozen=True)
class BC(Algorithm, Cloning):
    """Behavioural cloning: supervised learning of the actions in demonstrations."""

    action_spaces = ALL_SPACES
    search_space = search_spaces.CLONING
    takes_masks = True

    # Without steps of its own, these three mean nothing.
    gamma: float = fixed(1.0)
    sampler: Sampler = fixed(Rollouts())
    buffer: Buffer = fixed(OnPolicy())

    policy_network: Network = setting(MLP(), "The actor: maps features to the action distribution.")
    initial_log_std: float = settings.log_std_setting(-0.5)
    normalize_observations: Normalization = settings.normalization_setting(True)
    image_encoder: EncoderChoice = settings.encoder_setting()
    memory: Memory | None = settings.memory_setting()
    previous_action: bool = settings.previous_action_setting()
    iterations: int = setting(
        400, "Draws of demonstrations to learn from. Schedules span them.", at_least=1
    )
    learning_rate: Annealed = with_default(Cloning, "learning_rate", {0.0: 3e-3, 1.0: 0.0})

    @property
    def actor(self) -> Actor:
        observation, action = self.spaces.observation, self.spaces.action
        features = Features(observation, self.normalize_observations, self.image_encoder)
        torso = Torso.of(features, action, self.previous_action, self.memory, ["policy"])
        head = StochasticPolicy(self.policy_network, action, self.initial_log_std)
        return Actor(torso, head, self.allowed)

    def init(self, key: tf.Tensor) -> Tree:
        (policy_key, _, torso_key), torso = random.split(key, 3), self.actor.torso
        policy = self.actor.head.init(policy_key, torso.size)
        params = trees.subset({**torso.init(torso_key), "policy": policy}, CLONED)
        return {
            "params": params,
            "cloning": self.init_optimizer(params),
            "observations": torso.features.init(),
            "iterations": tf.constant(0, tf.int64),
        }

    def schedule(self) -> list[Phase]:
        stage = self.stage(self.actor, self.spaces, "optimize_policy")
        return [Phase([stage], until=Updates(self.iterations))]

    def optimize_policy(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        done, actor = state["iterations"], self.actor
        moments = actor.torso.features.update(state["observations"], feed["observation"])
        state = {**state, "observations": moments, "iterations": done + 1}
        state, outputs = self.imitate(
            actor, state, {**feed, "progress": done / self.iterations}, key
        )
        return state, {**outputs, "iteration": done + 1}

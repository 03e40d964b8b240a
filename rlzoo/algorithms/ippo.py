"""Independent PPO (de Witt et al. 2020): PPO, with its torso and heads lifted over a team."""

import dataclasses
from typing import Any

import tensorflow as tf

from rlzoo.algorithms.base.by_hand import OnPolicyByHand
from rlzoo.algorithms.base.opponents import OpponentPool
from rlzoo.algorithms.base.per_agent import PerAgent, clip_each, shared_setting, with_roles
from rlzoo.algorithms.ppo import PPO
from rlzoo.core.component import setting, with_default
from rlzoo.core.registry import register
from rlzoo.feed import Feed, FeedSpec
from rlzoo.maths import statistics, trees
from rlzoo.maths.annealing import Annealed
from rlzoo.maths.trees import Tree
from rlzoo.networks import StochasticPolicy, Torso
from rlzoo.samplers import Processor
from rlzoo.samplers.turns import MOVES, Turns
from rlzoo.schedule import Phase
from rlzoo.signals.team_mix import TeamMix
from rlzoo.spaces import Spaces
from rlzoo.spaces.teams import require_sides


@register("ippo")
@dataclasses.dataclass(frozen=True)
class IPPO(PPO):
    """Independent PPO, on-policy and multi-agent: each agent learns from its own observations."""

    multi_agent = takes_turns = True
    refused_fields = ("cloning",)

    gamma: float = with_default(PPO, "gamma", 0.95)
    entropy_coefficient: Annealed = with_default(PPO, "entropy_coefficient", 0.01)
    max_gradient_norm: float | None = setting(0.5, "Clips each network's gradient norm.", above=0)
    normalize_rewards: bool = setting(
        False, "Scale rewards by the standard deviation of their return."
    )
    normalize_values: bool = with_default(PPO, "normalize_values", True)
    shared_policy: bool = shared_setting("policy")
    shared_critic: bool = shared_setting("critic")
    opponents: OpponentPool | None = setting(
        None, "@OpponentPool() is self-play against past snapshots."
    )

    clip = staticmethod(clip_each)
    per_agent = property(PerAgent.of)
    by_hand = property(OnPolicyByHand)

    @property
    def torso(self) -> Torso:
        features = self.per_agent.features(self.normalize_observations, self.image_encoder)
        return self.per_agent.torso(features, self.previous_action, self.memory)

    @property
    def policy(self) -> Any:
        network, log_std = self.policy_network, self.initial_log_std
        return self.per_agent.policy(lambda space: StochasticPolicy(network, space, log_std))

    @property
    def value(self) -> Any:
        return self.per_agent.own_values(self.value_network, len(self.signals))

    @property
    def mix(self) -> TeamMix:
        return TeamMix.of(self.signals, self.spaces, self.gamma)

    @property
    def processors(self) -> list[Processor]:
        return [*super().processors, Turns()]

    def with_spaces(self, spaces: Spaces) -> Any:
        fitted = PerAgent.checked(super().with_spaces(spaces))
        if self.opponents:
            require_sides(spaces, f"{self.gin_name()}.opponents")
        return fitted

    def init(self, key: tf.Tensor) -> Tree:
        state, pool = super().init(key), self.opponents
        return {**state, "opponents": pool.init(self.actor, state)} if pool else state

    def schedule(self) -> list[Phase]:
        phases, pool = super().schedule(), self.opponents
        return [pool.around(x, self.actor, self.per_agent.team) for x in phases] if pool else phases

    def feed_spec(self) -> FeedSpec:
        return {
            **super().feed_spec(),
            "moves": trees.batched(MOVES, None, None, *self.spaces.agent_shape),
        }

    def sampled(self, feed: Feed) -> tf.Tensor:
        return feed["moves"]["opens"]

    def estimate(self, state: Tree, feed: Feed) -> tuple[Tree, Feed, Feed]:
        state, samples, estimates = super().estimate(state, with_roles(feed))
        return state, {**samples, "moved": self.sampled(feed)}, estimates

    def evaluate(self, params: Tree, batch: Feed) -> tuple[Any, tf.Tensor, Feed]:
        policy, values, rows = super().evaluate(params, batch)
        return policy, values, {**rows, "valid": rows["moved"] & rows["valid"][:, None]}

    def loss(self, params: Tree, batch: Feed, progress: tf.Tensor) -> tuple[tf.Tensor, Feed]:
        losses, terms = super().loss(params, batch, progress)
        took_part = tf.reduce_any(batch["moved"] & batch["valid"][..., None], axis=[0, 1])
        means = {name: statistics.masked_mean(x, took_part) for name, x in terms.items()}
        return tf.reduce_sum(losses), means

"""Processors: compiled steps between a sampler and its buffer."""

import abc
import dataclasses

import tensorflow as tf

from rlzoo.core.component import Component, setting
from rlzoo.feed import Feed, FeedSpec
from rlzoo.maths import loops, statistics, trees
from rlzoo.maths.annealing import adjustable
from rlzoo.maths.trees import Tree


@dataclasses.dataclass(frozen=True)
class Processor(Component, abc.ABC):
    """A pure function of a rollout and of a state of its own, which is checkpointed."""

    def init(self, spec: FeedSpec) -> Tree:
        """The state before the first rollout of this spec."""
        return ()

    @abc.abstractmethod
    def process(self, state: Tree, rollout: Feed) -> tuple[Tree, Feed]:
        """The new state, and the rollout as the buffer is to get it."""


@dataclasses.dataclass(frozen=True)
class ClipRewards(Processor):
    """Clips each reward."""

    limit: float = setting(1.0, "Rewards are clipped to plus or minus this.", above=0)

    def process(self, state: Tree, rollout: Feed) -> tuple[Tree, Feed]:
        limit = adjustable(self.limit)
        reward = tf.clip_by_value(rollout["reward"], -limit, limit)
        return state, {**rollout, "reward": reward}


@dataclasses.dataclass(frozen=True)
class ScaleRewards(Processor):
    """Divides rewards by the running standard deviation of their return, and clips them to +-10."""

    gamma: float = setting(0.99, "Discount factor of the sum.", at_least=0, at_most=1)

    def init(self, spec: FeedSpec) -> Tree:
        return {"sums": tf.zeros(spec["reward"].shape[1:]), "moments": statistics.init_moments()}

    def process(self, state: Tree, rollout: Feed) -> tuple[Tree, Feed]:
        sums = _running_sums(state["sums"], rollout, self.gamma)
        moments = statistics.update_moments(state["moments"], sums)
        scaled = rollout["reward"] * statistics.inverse_deviation(moments)
        rollout = {**rollout, "reward": tf.clip_by_value(scaled, -10.0, 10.0)}
        return {"sums": sums[-1], "moments": moments}, rollout

    def reward_scale(self, state: Tree) -> tf.Tensor:
        return statistics.inverse_deviation(state["moments"])


@dataclasses.dataclass(frozen=True)
class SumRewards(Processor):
    """Adds `return`: the discounted sum of an episode's rewards, in which earlier ones fade."""

    gamma: float = setting(0.99, "Discount factor of the sum.", at_least=0, at_most=1)

    def init(self, spec: FeedSpec) -> Tree:
        return tf.zeros(spec["reward"].shape[1:])

    def process(self, state: Tree, rollout: Feed) -> tuple[Tree, Feed]:
        sums = _running_sums(state, rollout, self.gamma)
        return sums[-1], {**rollout, "return": sums}


def _running_sums(before: tf.Tensor, rollout: Feed, gamma: float) -> tf.Tensor:
    discount = adjustable(gamma)

    def step(earlier: tf.Tensor, row: tuple[tf.Tensor, tf.Tensor]) -> Tree:
        reward, first = row
        total = reward + tf.where(trees.spread(first, reward), 0.0, discount * earlier)
        return total, total

    return loops.scan(step, before, (rollout["reward"], rollout["first"]))[1]

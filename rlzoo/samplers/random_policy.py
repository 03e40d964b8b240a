"""A policy of random actions, for any spaces."""

import dataclasses
from typing import ClassVar

import tensorflow as tf

from rlzoo.feed import Feed
from rlzoo.maths import random, trees
from rlzoo.maths.trees import Tree
from rlzoo.networks import MLP, StochasticPolicy
from rlzoo.networks.heads import Uniform
from rlzoo.networks.team_heads import TeamPolicy
from rlzoo.samplers.trained_policy import TrainedPolicy
from rlzoo.spaces import Spaces, masks
from rlzoo.spaces.teams import Team


@dataclasses.dataclass(frozen=True)
class RandomPolicy:
    """Takes any allowed action, whatever it sees, and adapts to nothing."""

    spaces: Spaces
    inner_steps: ClassVar[int] = 0
    takes_turns: ClassVar[bool] = True

    @property
    def params(self) -> Tree:
        return trees.zeros(trees.spec_of(self._head.init(tf.constant(random.make_key()), 1)))

    def player(self) -> TrainedPolicy:
        return TrainedPolicy(self, self.spaces, self.params, stochastic=True)

    def policy_params(self, state: Tree, progress: tf.Tensor) -> Tree:
        return self.params

    def noise_spec(self) -> Tree:
        return (self._team_head or self._head).noise

    def initial_carry(self) -> Tree:
        return ()

    def act(
        self, params: Tree, observation: Tree, carry: Tree, noise: Tree
    ) -> tuple[Tree, Tree, Feed]:
        allowed = masks.allowed(self.spaces, observation)
        if head := self._team_head:
            return head.act((), (), allowed, noise, None)[0], carry, {}
        x, spec = (tf.nest.flatten(each)[0] for each in (observation, self.spaces.observation_spec))
        nothing = tf.zeros([*x.shape[: x.shape.rank - spec.shape.rank], 1])
        policy = self._head(params, nothing, allowed)
        return policy.sample(noise), carry, {}

    def adapt(self, params: Tree, feed: Feed) -> Tree:
        return params

    @property
    def _head(self) -> StochasticPolicy:
        return StochasticPolicy(MLP(()), self.spaces.action)

    @property
    def _team_head(self) -> TeamPolicy | None:
        if not isinstance(team := self.spaces, Team):
            return None
        return TeamPolicy(team, [Uniform(group.spaces.action) for group in team.groups])

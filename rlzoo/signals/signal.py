"""The interface of a reward signal."""

import abc
import dataclasses

import tensorflow as tf

from rlzoo.core.component import Component, setting
from rlzoo.feed import Feed
from rlzoo.maths.trees import Tree
from rlzoo.spaces import Spaces


@dataclasses.dataclass(frozen=True)
class Signal(Component, abc.ABC):
    """Pure functions of a rollout [time, env, ...] and of a state, which is checkpointed.

    Spaces and observations are the environment's own, without any mask from its `info`.
    """

    strength: float = setting(1.0, "The coefficient of its rewards.", at_least=0)
    gamma: float | None = setting(
        None, "Its discount factor. None is the algorithm's.", at_least=0, at_most=1
    )
    use_terminal_states: bool = setting(
        False, "Whether a termination ends its rewards. If not, it bootstraps like a time limit."
    )

    def init(self, spaces: Spaces, key: tf.Tensor) -> Tree:
        """The state before the first rollout."""
        return ()

    @abc.abstractmethod
    def reward(self, spaces: Spaces, state: Tree, rollout: Feed) -> tf.Tensor:
        """Each step's reward before `strength`, as [time, env]."""

    def learn(
        self, spaces: Spaces, state: Tree, rollout: Feed, key: tf.Tensor
    ) -> tuple[Tree, Feed]:
        """The state once a rollout has been paid, and scalars to log."""
        return state, {}


@dataclasses.dataclass(frozen=True)
class Extrinsic(Signal):
    """The environment's rewards."""

    use_terminal_states: bool = setting(
        True, "Whether a termination ends its rewards. If not, it bootstraps like a time limit."
    )

    def reward(self, spaces: Spaces, state: Tree, rollout: Feed) -> tf.Tensor:
        return rollout["reward"]

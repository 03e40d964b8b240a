"""The interface of a compiled environment."""

import abc
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from rlzoo.maths import random, trees
from rlzoo.maths.trees import Tree
from rlzoo.spaces.teams import Team


class CompiledEnv(abc.ABC):
    """A batch of environments as pure functions. Every tensor has a leading batch axis.

    Attributes:
        observation_space: The Gymnasium space of one copy's observation.
        action_space: That of one copy's action.
        max_episode_steps: The time limit, at which an episode is truncated.
    """

    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    max_episode_steps: int

    @abc.abstractmethod
    def reset(self, key: tf.Tensor, count: int) -> Tree:
        """The first states of `count` episodes."""

    @abc.abstractmethod
    def observe(self, state: Tree) -> Tree:
        """The observations of states, in the types of `Spaces.observation_spec`."""

    @abc.abstractmethod
    def step(self, state: Tree, action: Tree, key: tf.Tensor) -> tuple[Tree, tf.Tensor, tf.Tensor]:
        """The next states, the rewards, and whether each episode terminated."""

    def as_gymnasium(self) -> gymnasium.Env[Any, Any]:
        """One copy with Gymnasium's interface, for evaluation. A twin gives its original."""
        return gymnasium.wrappers.TimeLimit(_Stepped(self), self.max_episode_steps)

    def close(self) -> None:  # noqa: B027
        """There is nothing to release, unless a subclass holds something."""


class CompiledTasks(CompiledEnv):
    """A compiled family of tasks. A state holds its task, which `observe` keeps hidden."""

    @abc.abstractmethod
    def sample_tasks(self, key: tf.Tensor, count: int) -> Tree:
        """`count` tasks, as a batch."""

    @abc.abstractmethod
    def set_task(self, state: Tree, task: Tree) -> Tree:
        """States that come from `reset`, each with its row of `task`."""


class CompiledTeam(CompiledEnv):
    """A twin of a PettingZoo environment, in the joint spaces and with the flags of its `Team`."""

    state_space: gymnasium.Space[Any] | None = None

    def __init__(self, team: Team) -> None:
        self.team, self.observation_space, self.action_space = team, team.observation, team.action

    @abc.abstractmethod
    def as_gymnasium(self) -> Any:
        """The original."""

    def global_state(self, state: Tree) -> Tree:
        """What the original's `state()` gives. One that sets a `state_space` defines it."""
        raise NotImplementedError


class CompiledStateShown(CompiledTeam):
    """A team whose observations also hold its `global_state`."""

    def __init__(self, env: CompiledTeam) -> None:
        super().__init__(env.team.with_state(env.state_space))
        self._env, self.max_episode_steps = env, env.max_episode_steps

    def reset(self, key: tf.Tensor, count: int) -> Tree:
        return self._env.reset(key, count)

    def observe(self, state: Tree) -> Tree:
        return {**self._env.observe(state), "state": self._env.global_state(state)}

    def step(self, state: Tree, action: Tree, key: tf.Tensor) -> tuple[Tree, tf.Tensor, tf.Tensor]:
        return self._env.step(state, action, key)

    def as_gymnasium(self) -> Any:
        return self._env.as_gymnasium()


class _Stepped(gymnasium.Env[Any, Any]):
    def __init__(self, env: CompiledEnv) -> None:
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self._env = env
        self._step = tf.function(env.step, jit_compile=True, autograph=False)
        self._state: Tree = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self._env.reset(self._key(), 1)
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        def as_batch(leaf: Any) -> tf.Tensor:
            return tf.cast([leaf], tf.float32 if np.asarray(leaf).dtype.kind == "f" else tf.int32)

        batch = tf.nest.map_structure(as_batch, action)
        self._state, reward, terminated = self._step(self._state, batch, self._key())
        return self._observe(), float(reward[0]), bool(terminated[0]), False, {}

    def _key(self) -> tf.Tensor:
        return tf.constant(random.make_key(int(self.np_random.integers(2**63))))

    def _observe(self) -> Any:
        observation = trees.take(self._env.observe(self._state), 0)
        return tf.nest.map_structure(lambda leaf: leaf.numpy(), observation)

"""The twin of `rlzoo.tasks:Bandits`. A state is the arms' chances."""

import copy
from typing import Any

import gymnasium
import tensorflow as tf

from rlzoo.compiled.environment import CompiledTasks
from rlzoo.maths import random
from rlzoo.maths.trees import Tree
from rlzoo.tasks import bandits


class Bandits(CompiledTasks):
    """`rlzoo.tasks:Bandits`, compiled."""

    def __init__(self, arms: int = 5, pulls: int = 10) -> None:
        self._original, self._arms = bandits.Bandits(arms, pulls), arms
        self.observation_space = self._original.observation_space
        self.action_space, self.max_episode_steps = self._original.action_space, pulls

    def as_gymnasium(self) -> gymnasium.Env[Any, Any]:
        return copy.deepcopy(self._original)

    def sample_tasks(self, key: tf.Tensor, count: int) -> tf.Tensor:
        return random.uniform(key, [count, self._arms])

    def set_task(self, state: Tree, task: tf.Tensor) -> Tree:
        return task

    def reset(self, key: tf.Tensor, count: int) -> Tree:
        return tf.fill([count, self._arms], 0.5)

    def observe(self, state: Tree) -> tf.Tensor:
        return tf.zeros_like(state[:, :1])

    def step(
        self, state: Tree, action: tf.Tensor, key: tf.Tensor
    ) -> tuple[Tree, tf.Tensor, tf.Tensor]:
        chance = tf.reduce_sum(state * tf.one_hot(action, self._arms), axis=-1)
        pays = random.uniform(key, chance.shape) < chance
        return state, tf.cast(pays, tf.float32), tf.zeros_like(pays)

"""Twins of the families in `rlzoo.tasks.points`. A state holds a position and a goal."""

import copy
from typing import Any

import gymnasium
import tensorflow as tf

from rlzoo.compiled.environment import CompiledTasks
from rlzoo.maths import random
from rlzoo.maths.trees import Tree
from rlzoo.tasks import points


class _Point(CompiledTasks):
    def __init__(self, original: Any) -> None:
        self._original, self._reach = original, float(original.action_space.high[0])
        self.observation_space = original.observation_space
        self.action_space = original.action_space
        self.max_episode_steps = original.max_episode_steps

    def as_gymnasium(self) -> gymnasium.Env[Any, Any]:
        return copy.deepcopy(self._original)

    def set_task(self, state: Tree, task: tf.Tensor) -> Tree:
        return {**state, "goal": task}

    def observe(self, state: Tree) -> tf.Tensor:
        return state["position"]

    def _at(self, position: tf.Tensor) -> Tree:
        return {"position": position, "goal": tf.zeros_like(position) + self._original.goal}

    def _moved(self, state: Tree, action: tf.Tensor) -> Tree:
        position = state["position"] + tf.clip_by_value(action, -self._reach, self._reach)
        return {**state, "position": position}


class Navigation(_Point):
    """`rlzoo.tasks:Navigation`, compiled."""

    def __init__(self, max_episode_steps: int = 100) -> None:
        super().__init__(points.Navigation(max_episode_steps))

    def sample_tasks(self, key: tf.Tensor, count: int) -> tf.Tensor:
        return random.uniform(key, [count, 2]) - 0.5

    def reset(self, key: tf.Tensor, count: int) -> Tree:
        return self._at(tf.zeros([count, 2]))

    def step(
        self, state: Tree, action: tf.Tensor, key: tf.Tensor
    ) -> tuple[Tree, tf.Tensor, tf.Tensor]:
        state = self._moved(state, action)
        arrived = tf.reduce_all(tf.abs(state["position"] - state["goal"]) < 0.01, axis=-1)
        return state, -_distance(state), arrived


class PointRobot(_Point):
    """`rlzoo.tasks:PointRobot`, compiled."""

    def __init__(self, max_episode_steps: int = 20) -> None:
        super().__init__(points.PointRobot(max_episode_steps))

    def sample_tasks(self, key: tf.Tensor, count: int) -> tf.Tensor:
        return 2.0 * random.uniform(key, [count, 2]) - 1.0

    def reset(self, key: tf.Tensor, count: int) -> Tree:
        return self._at(2.0 * random.uniform(key, [count, 2]) - 1.0)

    def step(
        self, state: Tree, action: tf.Tensor, key: tf.Tensor
    ) -> tuple[Tree, tf.Tensor, tf.Tensor]:
        reward = -_distance(state := self._moved(state, action))
        return state, reward, tf.zeros_like(reward, tf.bool)


class Corners(_Point):
    """`rlzoo.tasks:Corners`, compiled."""

    def __init__(self, sparse: bool = True, max_episode_steps: int = 100) -> None:
        super().__init__(points.Corners(sparse, max_episode_steps))

    def sample_tasks(self, key: tf.Tensor, count: int) -> tf.Tensor:
        return tf.gather(points.CORNERS, random.integers(key, [count], 4))

    def reset(self, key: tf.Tensor, count: int) -> Tree:
        return self._at(0.4 * random.uniform(key, [count, 2]) - 0.2)

    def step(
        self, state: Tree, action: tf.Tensor, key: tf.Tensor
    ) -> tuple[Tree, tf.Tensor, tf.Tensor]:
        moved = self._moved(state, action)
        reward = -_distance(moved)
        if self._original.sparse:
            position = moved["position"]
            is_out = tf.reduce_sum(tf.abs(position), axis=-1) >= 0.5
            pays = is_out & tf.reduce_all(position * moved["goal"] >= 0, axis=-1)
            reward = tf.where(pays, reward + _distance(state), 0.0)
        return moved, reward, tf.zeros_like(reward, tf.bool)


def _distance(state: Tree) -> tf.Tensor:
    return tf.norm(state["position"] - state["goal"], axis=-1)

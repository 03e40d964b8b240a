"""A round in a compiled family of tasks: every episode of every task in one XLA loop."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.compiled import CompiledTasks
from rlzoo.core.errors import UsageError
from rlzoo.feed import Feed, create_feed_dict
from rlzoo.maths import loops, random, trees
from rlzoo.maths.compilation import Compiled
from rlzoo.maths.trees import Tree
from rlzoo.samplers.meta.players import PerTask, Player, Round, Shape
from rlzoo.samplers.runners import acting_step, draw_noise, initial_carries, rewarded
from rlzoo.samplers.sampler import World

_KEY = tf.TensorSpec([2], tf.int32)


def compiled_tasks(env: CompiledTasks, key: tf.Tensor, count: int) -> Tree:
    tasks = tf.nest.map_structure(tf.convert_to_tensor, env.sample_tasks(key, count))
    for path, leaf in trees.with_paths(tasks, "tasks").items():
        if leaf.shape[:1] != [count]:
            raise UsageError(
                f"sample_tasks(key, {count}) must return tensors of {count} rows, and '{path}' "
                f"has the shape {leaf.shape}."
            )
    return tasks


class CompiledPlayer(Player):
    def __init__(
        self, world: World, env: CompiledTasks, shape: Shape, policy: PerTask, params_spec: Tree
    ) -> None:
        world.refuse_log_info()
        self._env, self._shape, self._policy = env, shape, policy
        self._act = acting_step(policy, world.spaces)
        self._draw = Compiled(
            lambda key: compiled_tasks(env, key, shape.tasks), [_KEY], compile=world.compile
        )
        tasks_spec = self._draw.output_spec
        self._task_spec = tf.nest.map_structure(
            lambda leaf: tf.TensorSpec(leaf.shape[1:], leaf.dtype), tasks_spec
        )
        self._play = Compiled(self._traced, [tasks_spec, params_spec, _KEY], compile=world.compile)
        self.spec = self._play.output_spec[0]
        self.backend = f"{self._play.engine}, with the environment"

    def sample_tasks(self, seed: int) -> Sequence[Any]:
        rows = zip(*self._draw([random.make_key("tasks", seed)]), strict=True)
        return [tf.nest.pack_sequence_as(self._task_spec, row) for row in rows]

    def set_tasks(self, tasks: Sequence[Any], seed: int) -> None:
        try:
            rows = [create_feed_dict({"task": self._task_spec}, {"task": task}) for task in tasks]
        except UsageError as error:
            raise UsageError(str(error).replace("The feed", "The call")) from None
        self._tasks = [np.stack(row) for row in zip(*map(tf.nest.flatten, rows), strict=True)]

    def play(self, params: list[np.ndarray], seed: int) -> Round:
        leaves = self._play([*self._tasks, *params, random.make_key("round", seed)])
        paths, going_on = tf.nest.pack_sequence_as(self._play.output_spec, leaves)
        unfinished = going_on & (self._shape.steps < self._env.max_episode_steps)
        return Round(params, paths, paths["reward"].sum(axis=-1, dtype=float), unfinished, {})

    def _traced(self, tasks: Tree, params: Tree, key: tf.Tensor) -> tuple[Feed, tf.Tensor]:
        """The paths, and which of their episodes had not terminated."""
        env, shape = self._env, self._shape
        count = shape.tasks * shape.episodes
        reset_key, noise_key, step_key = random.split(key, 3)

        def step(loop: Tree, row: Tree) -> tuple[Tree, Feed]:
            (state, carry, valid), (noise, key) = loop, row
            observation = env.observe(state)
            action, carry, stored = self._act(params, observation, carry, noise)
            moved, reward, terminated = env.step(state, action, key)
            going_on = valid & ~terminated
            step = {"observation": observation, "reward": tf.where(valid, reward, 0.0)}
            if shape.has_outcomes:
                step |= {"next_observation": env.observe(moved), "terminated": terminated}
            state = trees.select(going_on, moved, state)
            return (state, rewarded(carry, step["reward"]), going_on), {
                **stored,
                **step,
                "valid": valid,
            }

        def by_task(leaf: tf.Tensor) -> tf.Tensor:
            return trees.split_axis(trees.swap_axes(leaf), shape.tasks, shape.episodes)

        tasks = trees.take(tasks, tf.range(count) // shape.episodes)
        state = env.set_task(env.reset(reset_key, count), tasks)
        start = state, initial_carries(self._policy, count), tf.ones([count], tf.bool)
        noise = draw_noise(self._policy, noise_key, shape.steps, count)
        (*_, going_on), paths = loops.scan(
            step, start, (noise, random.fold_in(step_key, tf.range(shape.steps)))
        )
        return tf.nest.map_structure(by_task, paths), tf.reshape(going_on, [shape.tasks, -1])

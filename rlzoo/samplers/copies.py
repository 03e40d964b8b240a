"""Copies of a Python environment, and how to bring them back to where a checkpoint left them.

An environment cannot be saved in general. So each episode starts from a seed of its own, its
actions are kept, and restoring plays them again.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.acting import action_unpacker
from rlzoo.environments.making import Env, first_observation
from rlzoo.environments.observations import ObservationReader
from rlzoo.environments.recipes import require_distinct
from rlzoo.maths.trees import Tree
from rlzoo.samplers.episodes import EpisodeTally, Purpose, episode_seed
from rlzoo.samplers.sampler import Metrics, World
from rlzoo.samplers.workers import Workers

# Keeps memory flat in a task that never ends. A longer episode starts again on resume.
LONGEST_REPLAY = 200_000

_log = logging.getLogger(__name__)


class Copies:
    """Environments, with the latest observation and the history of each one's episode."""

    def __init__(self, world: World, count: int, workers: Workers | None) -> None:
        self.reader = ObservationReader(world.spaces)
        self.unpack_actions = action_unpacker(world.spaces.action)
        self.observation: list[np.ndarray] = []
        self.tally = EpisodeTally(count, world.spaces.agents)
        self._world, self._count, self._workers = world, count, workers
        self._envs: list[Env] = []
        self._steps: list[Callable[[Any], Any]] = []
        self._episodes = [-1] * count
        self._actions: list[list[list[np.ndarray]]] = [[] for _ in range(count)]

    def start(self, snapshot: Tree | None) -> None:
        if self._workers:
            self._envs = self._workers.start(self._count)
        else:
            for _ in range(self._count):
                self._envs.append(self._world.make_python_env())
            require_distinct(self._envs)
        self._steps = [env.step for env in self._envs]
        if snapshot is None:
            self.observation = self.reader.stack([*self._reset(range(self._count))])
            return
        self._episodes = list(snapshot["episodes"])
        self._actions = [[leaves] if leaves else [] for leaves in snapshot["actions"]]
        self.observation = [np.array(leaf) for leaf in snapshot["observation"]]
        self.tally.restore(snapshot["tally"])
        lost = [index for index in range(self._count) if not self._replay(index)]
        self.begin_episodes(lost, self.observation)
        for index in lost:
            self._actions[index] = []
            self.tally.forget(index)
        if lost:
            _log.warning(
                f"{len(lost)} of {self._count} environments could not be restored: their seed and "
                f"actions do not fix their course, or their episode passed {LONGEST_REPLAY:,} "
                "steps. They start new episodes, so this resume is not exact."
            )

    def step(self, actions: Sequence[Any]) -> list[Any]:
        """What each environment returns for its action."""
        if self._workers:
            self._workers.order_steps(actions)
        return [step(action) for step, action in zip(self._steps, actions, strict=False)]

    def begin_episodes(self, indices: Sequence[int], observation: list[np.ndarray]) -> None:
        """Resets some environments, and writes their first observations into their rows."""
        for index, first in zip(indices, self._reset(indices), strict=True):
            for rows, leaf in zip(observation, self.reader.stack([first]), strict=True):
                rows[index] = leaf[0]

    def record(
        self, actions: Sequence[np.ndarray], rewards: np.ndarray, done: np.ndarray, alive: Any
    ) -> Metrics:
        """Takes a rollout's [time, env] arrays, and gives the episodes that ended in it."""
        metrics = self.tally.add(rewards, done, alive)
        for index, length in enumerate(self.tally.lengths.tolist()):
            if length <= len(rewards) or length > LONGEST_REPLAY:
                self._actions[index] = []
            if 0 < length <= LONGEST_REPLAY:
                self._actions[index].append([leaf[-length:, index].copy() for leaf in actions])
        return metrics

    def snapshot(self) -> Tree:
        return {
            "episodes": list(self._episodes),
            "actions": [
                [np.concatenate(pieces) for pieces in zip(*chunks, strict=True)]
                for chunks in self._actions
            ],
            "observation": [leaf.copy() for leaf in self.observation],
            "tally": self.tally.snapshot(),
        }

    def close(self) -> None:
        if self._workers:
            self._workers.close()
        for env in self._envs:
            env.close()

    def _reset(self, indices: Sequence[int]) -> Iterator[Any]:
        for index in indices:
            self._episodes[index] += 1
        seeds = {index: self._seed(index) for index in indices}
        if self._workers:
            self._workers.order_resets(seeds)
        return (first_observation(self._envs[index], seed) for index, seed in seeds.items())

    def _seed(self, index: int) -> int:
        return episode_seed(Purpose.TRAINING, self._world.seed, index, self._episodes[index])

    def _replay(self, index: int) -> bool:
        """Plays an episode again, and tells whether it arrived where it had been."""
        if self.tally.lengths[index] > LONGEST_REPLAY:
            return False
        observation, total = first_observation(self._envs[index], self._seed(index)), np.zeros(1)
        for leaves in self._actions[index]:
            for action in self.unpack_actions(leaves):
                observation, reward, terminated, truncated, _ = self._steps[index](action)
                total = total + np.asarray(reward, float).ravel()
                if np.all(np.logical_or(terminated, truncated)):
                    return False
        pairs = zip(
            tf.nest.flatten(self.reader.stack([observation])), self.observation, strict=True
        )
        same_place = all(np.array_equal(now[0], then[index]) for now, then in pairs)
        return same_place and np.allclose(total, self.tally.returns[index], rtol=1e-9)

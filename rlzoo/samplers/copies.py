"""Copies of a Python environment, and how to bring them back to where a checkpoint left them.

An environment cannot be saved in general. So each episode starts from a seed of its own, its
actions are kept, and restoring plays them again.
"""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rlzoo.core import interrupts
from rlzoo.environments import parallel
from rlzoo.environments.observations import ObservationReader
from rlzoo.environments.orders import Order
from rlzoo.environments.worker import read_statistics, write_statistics
from rlzoo.environments.wrappers import RewardStatistics
from rlzoo.maths.trees import Tree
from rlzoo.samplers.action_log import ActionLog
from rlzoo.samplers.draws import DrawWatch
from rlzoo.samplers.episodes import EpisodeTally, Purpose, episode_seed
from rlzoo.samplers.journal import Journal
from rlzoo.samplers.restore import replay
from rlzoo.samplers.sampler import Metrics, World
from rlzoo.samplers.vector import VectorEnv

# These keep memory flat in a task that never ends. A longer episode starts again on resume.
LONGEST_REPLAY = 200_000
MOST_ACTION_BYTES = 2**28

_log = logging.getLogger(__name__)


class Copies:
    """Environments, with the latest observation and the history of each one's episode.

    Only `start`, `record` and `order` change the snapshot, so a rollout that fails leaves it whole.
    """

    def __init__(self, world: World, envs: VectorEnv) -> None:
        count = len(envs)
        self.reader = ObservationReader(world.spaces)
        self.observation: list[np.ndarray] = []
        self.tally = EpisodeTally(count, world.spaces.agents)
        self._world, self._count, self._envs = world, count, envs
        self._draws = DrawWatch(())
        self._actions = ActionLog(count, LONGEST_REPLAY, MOST_ACTION_BYTES)
        # The number of each copy's episode, and its wrappers' statistics as that began.
        self._episodes = [-1] * count
        self._statistics: list[list[np.ndarray]] = [[] for _ in range(count)]
        # Its time is how many steps each copy has taken.
        self._journal, self._time = Journal(envs.deliver, count), 0
        self._has_statistics = bool(RewardStatistics(world.example))
        self._keep_beginnings()

    def start(self, snapshot: Tree | None) -> None:
        self._open()
        if snapshot is None:
            self._journal.catch_up()
            with self.stepping():
                self.observation = self.reader.stack([*self._begin(range(self._count))])
        else:
            self._restore(snapshot, "this resume is not exact")
        self._keep_beginnings()

    def stepping(self) -> contextlib.AbstractContextManager[None]:
        """For a block of many steps."""
        return self._draws.stepping()

    def order(self, order: Order) -> list[Any]:
        return self._journal.give(order, self._time)

    def begin_episodes(self, indices: Sequence[int], observation: list[np.ndarray]) -> None:
        """Resets some environments, and writes their first observations into their rows."""
        for index, first in zip(indices, self._begin(indices), strict=True):
            for rows, leaf in zip(observation, self.reader.stack([first]), strict=True):
                rows[index] = leaf[0]

    def rewind_for_draws(self) -> bool:
        """Goes back to the rollout's start, if it drew from generators that were not its own.

        That happens at most once. Playing it again then gives what it would have been with them.
        """
        if not self._draws.has_missed_draws():
            return False
        _log.info("The environment has begun to draw from np.random or random, so it is rewound.")
        if self._journal:
            self._reopen()
        self._restore(self.snapshot(), "the run differs from one with workers")
        self._keep_beginnings()
        return True

    def refuse_turns(self) -> None:
        parallel.refuse_turns(self._envs.envs)

    def record(
        self,
        observation: list[np.ndarray],
        actions: Sequence[np.ndarray],
        rewards: np.ndarray,
        done: np.ndarray,
        alive: Any,
    ) -> Metrics:
        """Takes where a rollout ended and its [time, env] arrays, and gives its whole episodes."""
        self._draws.count(len(done))
        self._time += len(done)
        metrics = self.tally.add(rewards, done, alive)
        self._actions.add(actions, self.tally.lengths)
        self.observation = observation
        self._keep_beginnings()
        return metrics

    def snapshot(self) -> Tree:
        return {
            **self._beginnings,
            **self._journal.snapshot(),
            "time": self._time,
            "actions": self._actions.snapshot(),
            "observation": [leaf.copy() for leaf in self.observation],
            "tally": self.tally.snapshot(),
        }

    def _open(self) -> None:
        self._envs.open()
        self._draws = DrawWatch(self._envs.envs)
        self._journal.begin()

    def _reopen(self) -> None:
        with contextlib.suppress(Exception):
            self._envs.close()
        self._open()

    def _keep_beginnings(self) -> None:
        self._beginnings = {"episodes": [*self._episodes], "statistics": [*self._statistics]}

    def _begin(self, indices: Sequence[int]) -> Iterator[Any]:
        for index in indices:
            self._episodes[index] += 1
        if self._has_statistics:
            now = self._envs.call(read_statistics, dict.fromkeys(indices, ()))
            for index, values in zip(indices, now, strict=True):
                self._statistics[index] = values
        return self._reset(indices)

    def _warm_up(self) -> None:
        with self.stepping():
            self._journal.warm_up(lambda: [*self._reset(range(self._count))])
        self._envs.call(write_statistics, {i: [own] for i, own in enumerate(self._statistics)})

    def _reset(self, indices: Sequence[int]) -> Iterator[Any]:
        return self._envs.reset({index: self._seed(index) for index in indices})

    def _seed(self, index: int) -> int:
        return episode_seed(Purpose.TRAINING, self._world.seed, index, self._episodes[index])

    def _restore(self, snapshot: Tree, consequence: str) -> None:
        self._episodes, self._statistics = [*snapshot["episodes"]], [*snapshot["statistics"]]
        self.observation = [np.array(leaf) for leaf in snapshot["observation"]]
        self._actions.restore(snapshot["actions"])
        self.tally.restore(snapshot["tally"])
        self._journal.restore(snapshot)
        self._time = snapshot.get("time", 0)
        self._warm_up()
        cause = "their seed and actions do not fix their course, or their episode is too long"
        try:
            restored = self._replay(snapshot["actions"])
        except interrupts.Terminated:
            raise
        except (Exception, SystemExit) as error:
            # One that has gone another way may refuse an action, or crash. Its state is anyone's
            # guess then. A fault that has nothing to do with the replay will come again.
            restored, cause = set(), f"replaying their actions raised {error!r}"
            self._reopen()
            self._warm_up()
        self._journal.catch_up()
        lost = [index for index in range(self._count) if index not in restored]
        with self.stepping():
            self.begin_episodes(lost, self.observation)
        for index in lost:
            self._actions.forget(index)
            self.tally.forget(index)
        if lost:
            _log.warning(
                f"{len(lost)} of {self._count} environments could not be restored: {cause}. They "
                f"start new episodes, so {consequence}."
            )

    def _replay(self, actions: Sequence[Sequence[np.ndarray]]) -> set[int]:
        """Plays the episodes again, and gives the copies that arrived where they had been."""
        whole = [i for i, length in enumerate(self.tally.lengths) if actions[i] or not length]
        # Each order comes at the place in the episode at which it came.
        times = (self._time - self.tally.lengths - 1).tolist()

        def step(indices: Sequence[int], due: Mapping[int, Any]) -> list[Any]:
            for index in indices:
                times[index] += 1
            self._journal.catch_up(times)
            return self._envs.step(indices, due)

        with self.stepping():
            self._journal.catch_up(times)
            first = dict(zip(whole, self._reset(whole), strict=True))
            ends = replay(self._world, step, first, actions)
        return {index for index, end in ends.items() if self._was_at(index, *end)}

    def _was_at(self, index: int, observation: Any, returns: np.ndarray) -> bool:
        pairs = zip(self.reader.stack([observation]), self.observation, strict=True)
        same_place = all(np.array_equal(now[0], then[index]) for now, then in pairs)
        return same_place and np.allclose(returns, self.tally.returns[index], rtol=1e-9)

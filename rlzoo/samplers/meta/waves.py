"""A round in a Python family of tasks. Each task has a few environments, which play in waves."""

import dataclasses
import itertools
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.environments import families
from rlzoo.environments.observations import ObservationReader
from rlzoo.environments.seeds import stepping
from rlzoo.environments.worker import read_statistics, write_statistics
from rlzoo.feed import Feed
from rlzoo.maths import trees
from rlzoo.maths.trees import Tree
from rlzoo.samplers.episodes import child_seed
from rlzoo.samplers.infos import InfoValues
from rlzoo.samplers.meta.players import PerTask, Player, Round, Shape, check_paths
from rlzoo.samplers.sampler import World
from rlzoo.samplers.stepper import Leaves, Position, Stepper
from rlzoo.samplers.vector import VectorEnv

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Ending:
    """Where episodes end that the environment does not end itself.

    Attributes:
        most_steps: Those that are still going then are cut off.
        at_stated_limit: Whether its `max_episode_steps` ends them before that.
    """

    most_steps: int
    at_stated_limit: bool

    def steps(self, stated_limit: float) -> int:
        return int(min(stated_limit, self.most_steps)) if self.at_stated_limit else self.most_steps


class WavePlayer(Player):
    """Paths begin in the given shape. Their length doubles whenever an episode outgrows it.

    The tasks have equal runs of the environments. Each of those plays one episode of a wave.
    """

    def __init__(
        self,
        world: World,
        envs: VectorEnv,
        shape: Shape,
        ending: Ending,
        policy: PerTask,
        params_spec: Tree,
    ) -> None:
        self._world, self._envs, self._shape, self._ending = world, envs, shape, ending
        self._copies = len(envs) // shape.tasks
        self._task, self._copy = np.divmod(np.arange(len(envs)), self._copies)
        self._reader = ObservationReader(world.spaces)
        self._stepper = Stepper(world, envs, self._reader, policy, params_spec)
        self._actor = actor = self._stepper.actor
        self._fresh_statistics: Leaves = []
        self.spec, self.backend = shape.spec(world.spaces, actor.stored_spec), actor.backend

    @property
    def envs(self) -> VectorEnv:
        return self._envs

    def start(self) -> None:
        self._envs.open()
        [self._fresh_statistics] = self._envs.call(read_statistics, {0: ()})
        if not all(self._envs.call(families.has_seeded_tasks, {0: [self._shape.tasks]})):
            _log.warning(families.UNSEEDED)

    def close(self) -> None:
        self._envs.close()

    def sample_tasks(self, seed: int) -> Sequence[Any]:
        return self._envs.call(families.sample_tasks, {0: (self._shape.tasks, seed)})[0]

    def set_tasks(self, tasks: Sequence[Any], seed: int) -> None:
        own = [(tasks[task], child_seed(seed, task, 0)) for task in self._task.tolist()]
        self._envs.call(families.set_task, dict(enumerate(own)))
        # What NormalizeReward saw in other tasks must not reach this one.
        if fresh := self._fresh_statistics:
            self._envs.call(write_statistics, dict.fromkeys(range(len(own)), (fresh,)))

    def play(self, params: Leaves, seed: int) -> Round:
        self._actor.load(params)
        size = self._shape.tasks, self._shape.episodes
        paths, scores, unfinished = trees.zeros(self.spec), np.zeros(size), np.zeros(size, bool)
        played = Round(params, paths, scores, unfinished, {})
        generator = np.random.default_rng([seed, 1])
        noise = (
            [kind.draw_array(generator, len(self._envs)) for kind in self._actor.noise]
            for _ in itertools.count()
        )
        with stepping(self._envs.envs[0]):
            for first in range(0, self._shape.episodes, self._copies):
                infos, episode = InfoValues(self._world.log_info), first + self._copy
                self._play_wave(played, episode, seed, noise, infos)
                for name, values in infos.values.items():
                    played.infos.setdefault(name, []).extend(values)
                for index, means in infos.by_copy().items():
                    played.told[self._task[index], episode[index]] = means
        return played

    def _play_wave(
        self,
        played: Round,
        episode: np.ndarray,
        seed: int,
        noise: Iterator[Leaves],
        infos: InfoValues,
    ) -> None:
        """Each environment plays its `episode` of the round, if the round has so many."""
        task, paths, time = self._task, played.paths, 0
        live = np.flatnonzero(episode < self._shape.episodes).tolist()
        position = self._begin({i: child_seed(seed, task[i], episode[i]) for i in live})
        asked = dict.fromkeys(live, ())
        limits = dict(zip(live, self._envs.call(families.stated_limit, asked), strict=True))
        ends = {index: self._ending.steps(limit) for index, limit in limits.items()}
        while live:
            if time == paths["valid"].shape[-1]:
                paths.update(self._lengthened(paths))
            stop = min(paths["valid"].shape[-1], *(ends[index] for index in live))
            steps = self._stepper.play(position, stop - time, noise, infos)
            when, which = np.nonzero(steps.valid)
            new = trees.subset({**steps.transitions, "valid": steps.valid}, paths)
            for column, leaf in zip(tf.nest.flatten(paths), tf.nest.flatten(new), strict=True):
                column[task[which], episode[which], time + when] = leaf[when, which]
            if steps.refused:
                check_paths(self._reader, paths)
            played.scores[task[live], episode[live]] += steps.scores[:, live].sum(axis=0)
            for index in steps.end.live:
                played.unfinished[task[index], episode[index]] = ends[index] == stop < limits[index]
                if ends[index] == stop:
                    infos.end(steps.infos[index], index)
            time, live = stop, [index for index in steps.end.live if ends[index] > stop]
            position = dataclasses.replace(steps.end, live=live)

    def _begin(self, seeds: dict[int, int]) -> Position:
        """Environments that have no seed do not play, and show the policy another's observation."""
        rows = np.zeros(len(self._envs), int)
        rows[list(seeds)] = range(len(seeds))
        first = self._reader.stack([*self._envs.reset(seeds)])
        return Position([leaf[rows] for leaf in first], self._actor.initial_carry, list(seeds))

    def _lengthened(self, paths: Feed) -> Feed:
        old = paths["valid"].shape[-1]
        shape = dataclasses.replace(self._shape, steps=min(2 * old, self._ending.most_steps))
        shape.require_memory(self._world.spaces, rounds=1)
        longer = trees.zeros(shape.spec(self._world.spaces, self._actor.stored_spec))
        for new, leaf in zip(tf.nest.flatten(longer), tf.nest.flatten(paths), strict=True):
            new[:, :, :old] = leaf
        return longer

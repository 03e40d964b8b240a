"""A round in a Python family of tasks. Each task has a few environments, which play in waves."""

import itertools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.acting import Actor, action_unpacker
from rlzoo.environments import families
from rlzoo.environments.making import Env, first_observation
from rlzoo.environments.observations import ObservationReader
from rlzoo.environments.recipes import require_distinct
from rlzoo.errors import UsageError
from rlzoo.feed import Feed
from rlzoo.maths import trees
from rlzoo.maths.trees import Tree
from rlzoo.samplers.episodes import child_seed
from rlzoo.samplers.meta.players import PerTask, Player, Shape, check_paths
from rlzoo.samplers.results import STEP_FORM, InfoValues, as_rewards
from rlzoo.samplers.sampler import Metrics, World

_log = logging.getLogger(__name__)


class PythonPlayer(Player):
    def __init__(
        self, world: World, copies: int, shape: Shape, policy: PerTask, params_spec: Tree
    ) -> None:
        self._world, self._shape, self._copies = world, shape, min(copies, shape.episodes)
        spaces, count = world.spaces, shape.tasks * self._copies
        self._actor = Actor(policy, spaces, params_spec, count, greedy=False, compile=world.compile)
        self._reader, self._unpack = ObservationReader(spaces), action_unpacker(spaces.action)
        self._action_count = len(tf.nest.flatten(spaces.action_spec))
        self._envs: list[Env] = []
        self._warns_of_cuts = not shape.horizon_was_given
        self.spec, self.backend = shape.spec(spaces, self._actor.stored_spec), self._actor.backend

    def start(self) -> None:
        for _ in range(self._shape.tasks * self._copies):
            self._envs.append(self._world.make_python_env())
        require_distinct(self._envs)
        families.warn_of_unseeded_tasks(self._envs[0], self._shape.tasks)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def sample_tasks(self, seed: int) -> Sequence[Any]:
        return families.sample_tasks(self._envs[0], self._shape.tasks, seed)

    def set_tasks(self, tasks: Sequence[Any], seed: int) -> None:
        for index, env in enumerate(self._envs):
            task = index // self._copies
            families.set_task(env, tasks[task], child_seed(seed, task, 0))

    def play(self, params: list[np.ndarray], seed: int) -> tuple[Feed, Metrics]:
        self._actor.load(params)
        paths, infos = trees.zeros(self.spec), InfoValues(self._world.log_info)
        generator = np.random.default_rng([seed, 1])
        with families.seeded_globals(seed):
            for first in range(0, self._shape.episodes, self._copies):
                self._play_wave(paths, first, seed, generator, infos)
        return paths, infos.values

    def _play_wave(
        self,
        paths: Feed,
        first: int,
        seed: int,
        generator: np.random.Generator,
        infos: InfoValues,
    ) -> None:
        """Plays one episode in each environment, into `paths` from the episode `first` on."""
        envs, actor, stack = self._envs, self._actor, self._reader.stack
        task, copy = np.divmod(np.arange(len(envs)), self._copies)
        episode = first + copy
        live = np.flatnonzero(episode < self._shape.episodes)
        seeds = [child_seed(seed, task[index], episode[index]) for index in live]
        seen = [first_observation(envs[i], each) for i, each in zip(live, seeds, strict=True)]
        observation = [np.repeat(leaf, len(envs), axis=0) for leaf in stack(seen[:1])]
        carry, count = actor.initial_carry, self._action_count
        stored = {name: paths[name] for name in actor.stored_spec}
        columns = tf.nest.flatten([paths["observation"], stored])

        for time in range(self._shape.horizon):
            for leaf, rows in zip(observation, stack(seen), strict=True):
                leaf[live] = rows
            noise = [kind.draw_array(generator, len(envs)) for kind in actor.noise]
            outputs = actor.step([*observation, *carry, *noise])
            carry, kept = outputs[count : count + len(carry)], outputs[count + len(carry) :]
            place = task[live], episode[live], time
            for column, leaf in zip(columns, [*observation, *kept], strict=True):
                column[place] = leaf[live]
            paths["valid"][place] = True
            actions = [leaf[live] for leaf in outputs[:count]]
            if not all(np.isfinite(leaf).all() for leaf in (*actions, *observation)):
                check_paths(self._reader, paths)
            steps = zip(live.tolist(), self._unpack(actions), strict=True)
            results = [envs[index].step(action) for index, action in steps]
            try:
                after, rewards, terminated, truncated, info = zip(*results, strict=True)
            except (ValueError, TypeError):
                raise UsageError(STEP_FORM) from None
            paths["reward"][place] = as_rewards(rewards)
            infos.add(info)
            going_on = ~np.logical_or(np.ravel(terminated), np.ravel(truncated))
            live, seen = live[going_on], list(itertools.compress(after, going_on))
            if not seen:
                return
        if self._warns_of_cuts:
            self._warns_of_cuts = False
            _log.warning(
                f"Some episodes had not ended after {self._shape.horizon:,} steps, and are cut "
                "off there. Set MetaSampler.horizon to the length that you mean."
            )

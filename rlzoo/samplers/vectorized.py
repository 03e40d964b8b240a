"""Rollouts in an environment that is a vector of copies itself."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.core.generators import Generators, borrowed
from rlzoo.environments.action_masks import Masking, MaskSources
from rlzoo.environments.factory import construction_seed
from rlzoo.environments.observations import ObservationReader
from rlzoo.environments.orders import Order, carry_out_in_vector
from rlzoo.environments.pools import Pool
from rlzoo.environments.vectors import Lanes
from rlzoo.feed import Feed
from rlzoo.maths.trees import Tree
from rlzoo.samplers.episodes import EpisodeTally, Purpose, episode_seed
from rlzoo.samplers.infos import InfoValues
from rlzoo.samplers.journal import Journal
from rlzoo.samplers.runners import Policy, initial_carries
from rlzoo.samplers.sampler import Collector, Metrics, Roller, World, rollout_spec
from rlzoo.samplers.stepper import Position, Stepper
from rlzoo.spaces import masks

# Steps that a copy may always be ahead of the slowest. With longer rollouts, it is one of those.
_LEAST_LEAD = 64

_log = logging.getLogger(__name__)


class VectorCollector(Collector):
    """Where a reset takes a call of its own, copies fall out of step. See `Backlog`."""

    traced = False

    def __init__(self, world: World, num_envs: int, steps: int) -> None:
        given = world.example.unwrapped.vector
        self._count = num_envs if isinstance(given, Pool) else given.num_envs
        if self._count != num_envs:
            _log.info(f"The environment's own {self._count} copies stand for Rollouts.num_envs.")
        self._world, self._steps, self._steps_taken = world, steps, 0
        self._reader, self._generators = ObservationReader(world.spaces), Generators()
        self._copies, self._tally = _Copies(world, self._count), EpisodeTally(self._count)
        self._backlog, self._first = Backlog(steps), np.ones(self._count, bool)

    def bind(self, policy: Policy, params_spec: Tree) -> Roller:
        stepper = Stepper(self._world, self._copies, self._reader, policy, params_spec)
        spec = rollout_spec(self._world.spaces, stepper.actor.stored_spec, self._steps, self._count)

        def rollout(state: Tree, carry: Tree, params: Tree, key: np.ndarray) -> Tree:
            stepper.actor.load(params)
            self._first |= self._backlog.drop_stale(stepper)
            with borrowed():
                self._generators.activate()
                return state, *self._rollout(stepper, carry, key)

        return Roller(rollout, spec, initial_carries(policy, self._count), stepper.actor.backend)

    def account(self, report: Tree, step: int) -> tuple[int, Metrics]:
        return self._steps * self._count, report

    def snapshot(self) -> Tree:
        return {"steps_taken": self._steps_taken, **self._copies.journal.snapshot()}

    def start(self, snapshot: Tree | None) -> None:
        self._steps_taken = snapshot["steps_taken"] if snapshot else 0
        if snapshot:
            self._copies.journal.restore(snapshot)
        if self._steps_taken:
            _log.warning(
                "A vector environment cannot be replayed. Its copies start new episodes, so this "
                "resume is not exact."
            )
        seed = episode_seed(Purpose.TRAINING, self._world.seed, self._steps_taken)
        with borrowed():
            self._generators.restart(seed)
            self._observation = self._reader.stack(self._copies.open(seed))

    def order(self, order: Order) -> list[Any]:
        return self._copies.journal.give(order)

    def close(self) -> None:
        self._copies.close()

    def _rollout(self, stepper: Stepper, carry: Tree, key: np.ndarray) -> Tree:
        generator = np.random.default_rng(key.view(np.uint32))
        infos = InfoValues(self._world.log_info)
        metrics: Metrics = {}
        while missing := self._backlog.missing():
            stepper.forget(carry, self._first)
            start = Position(self._observation, carry, range(self._count))
            noise = stepper.noise(generator, missing)
            played = stepper.play(start, missing, noise, infos, self._begin_episodes)
            stepper.check(played, self._steps_taken)
            steps, is_real = played.transitions, self._copies.take_real()
            done = steps["terminated"] | steps["truncated"]
            self._backlog.add(
                steps | {"first": np.concatenate([[self._first], done[:-1]])}, is_real
            )
            for name, values in self._tally.add(played.scores, done).items():
                metrics.setdefault(name, []).extend(np.compress(is_real[done], values).tolist())
            self._observation, carry = played.end.observation, played.end.carry
            self._first = done[-1]
        self._steps_taken += self._steps * self._count
        return carry, self._backlog.take(), {k: x for k, x in metrics.items() if x} | infos.values

    def _begin_episodes(self, indices: Sequence[int], observation: list[np.ndarray]) -> None:
        if firsts := self._copies.begin_episodes(indices):
            for rows, new in zip(observation, self._reader.stack(firsts), strict=True):
                rows[indices] = new


class Backlog:
    """Steps that no rollout has taken yet. Each rollout takes as many of every copy, in order."""

    def __init__(self, steps: int) -> None:
        self._steps = steps
        self._held: Feed = {}
        self._is_due = np.zeros((0, 1), bool)
        self._player: object = None

    def missing(self) -> int:
        return max(self._steps - int(self._is_due.sum(axis=0).min()), 0)

    def add(self, steps: Feed, is_real: np.ndarray) -> None:
        new = steps, is_real
        if len(self._is_due):
            new = tf.nest.map_structure(
                lambda *x: np.concatenate(x), (self._held, self._is_due), new
            )
        self._held, self._is_due = new

    def take(self) -> Feed:
        times = np.argsort(~self._is_due, axis=0, kind="stable")[: self._steps]
        at = times, np.arange(times.shape[1])
        rollout = tf.nest.map_structure(lambda x: x[at], self._held)
        self._is_due[at] = False
        self._trim()
        return rollout

    def drop_stale(self, player: object) -> np.ndarray:
        """Drops another player's steps, and those of copies too far ahead. Tells who lost any."""
        most = max(self._steps, _LEAST_LEAD) if player is self._player else 0
        self._player, dropped = player, self._is_due.sum(axis=0) > most
        self._is_due[:, dropped] = False
        self._trim()
        return dropped

    def _trim(self) -> None:
        kept = self._is_due.any(axis=1)
        self._held = tf.nest.map_structure(lambda x: x[kept], self._held)
        self._is_due = self._is_due[kept]


class _Copies:
    """As a `Stepper` steps them. To that, a call that only resets is an episode of one step."""

    def __init__(self, world: World, count: int) -> None:
        self._world, self._count, self._env = world, count, None
        is_masked = world.masking is Masking.CHECKED
        self._masks = MaskSources(masks.as_given(world.spaces)) if is_masked else None
        self._lengths = np.zeros(count, int)
        self._real: list[np.ndarray] = []
        self.journal = Journal(self._deliver, 1)

    def __len__(self) -> int:
        return self._count

    def open(self, seed: int) -> list[Any]:
        """The first observations."""
        self._env = env = self._world.recipe.make()
        self._vector = vector = env.unwrapped.vector
        self.journal.begin()
        self.journal.warm_up(lambda: vector.reset(seed=seed))
        self.journal.catch_up()
        if isinstance(vector, Pool):
            vector.num_envs = self._count
        keys = self._world.info_keys
        self._lanes = Lanes(vector, {*keys, *(key.partition("/")[0] for key in keys)})
        self._lanes.reset(seed)
        return list(map(self._first, range(self._count)))

    def step(self, indices: Sequence[int], actions: Any) -> list[Any]:
        lanes = self._lanes
        lanes.step(actions)
        self._real.append(~lanes.is_resetting)
        self._lengths += 1
        return [
            (self._first(index), 0.0, False, True, {}) if is_resetting else self._result(index)
            for index, is_resetting in enumerate(lanes.is_resetting.tolist())
        ]

    def begin_episodes(self, indices: Sequence[int]) -> list[Any]:
        """Their first observations, or none where a step is to bring them."""
        self._lanes.begin_episodes()
        return [] if self._lanes.resets_in_step else list(map(self._first, indices))

    def take_real(self) -> np.ndarray:
        """For the calls since this was last asked, as [time, env], whether each was a step."""
        real, self._real = np.array(self._real), []
        return real

    def close(self) -> None:
        if self._env is not None:
            self._env.close()

    def _deliver(self, order: Order, place: int, indices: Sequence[int]) -> list[Any]:
        return carry_out_in_vector(
            self._vector, order, construction_seed(self._world.seed, 0, place)
        )

    def _first(self, index: int) -> Any:
        (observation, info), self._lengths[index] = self._lanes.latest(index), 0
        return self._masks.shown(observation, info, 0, False) if self._masks else observation

    def _result(self, index: int) -> Any:
        observation, reward, terminated, truncated, info = self._lanes.result(index)
        if self._masks:
            is_final = terminated or truncated
            observation = self._masks.shown(observation, info, self._lengths[index], is_final)
        return observation, reward, terminated, truncated, info

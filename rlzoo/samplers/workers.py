"""Copies of an environment that live in worker processes.

Each has a stand-in here, which is joined, masked and checked as the copy itself would be. Steps and
resets are first ordered for all copies at once, and the stand-ins then wait for the answers.
"""

import contextlib
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from rlzoo.core import gin_state, runtime
from rlzoo.core.component import setting
from rlzoo.core.errors import RunError, UsageError
from rlzoo.environments import atari, shipment
from rlzoo.environments.factory import Env, joined
from rlzoo.environments.parallel import JointEnv
from rlzoo.environments.worker import by_value
from rlzoo.environments.wrappers import play_whole_games
from rlzoo.samplers.processes import Worker
from rlzoo.samplers.sampler import World
from rlzoo.samplers.vector import Threads, VectorEnv
from rlzoo.spaces import Agent, Spaces, masks
from rlzoo.spaces.teams import Team, is_padded

EVALUATION_WORKER = "The evaluation's worker"
# Starting includes Python's imports, which a short timeout is not meant for.
_LEAST_SECONDS_TO_START = 120.0


def workers_setting() -> Any:
    summary = "Subprocesses that step the vectorised environments. 0 is none."
    return setting(0, summary, at_least=0, at_most=256)


def timeout_setting() -> Any:
    summary = "Seconds without an answer after which a worker counts as stuck."
    return setting(600.0, summary, above=0)


def vector_env(
    world: World, copies: Sequence[int | None], workers: int, timeout: float, name: str = "Worker"
) -> VectorEnv:
    """Copies in this process, or in that many workers if there is a copy for each."""
    count = min(workers, len(copies))
    names = [f"{name} {number} of {count}" for number in range(count)]
    if names:
        return Workers(world, copies, names, timeout)
    threads = min(runtime.cores(), len(copies))
    is_threaded = threads > 1 and atari.is_usual(world.example)
    return Threads(world, copies, threads) if is_threaded else VectorEnv(world, copies)


def scoring_env(world: World, timeout: float) -> Env:
    """One environment for evaluation, in a worker that ends when it is closed."""
    workers = Workers(world, [None], [EVALUATION_WORKER], timeout)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(workers.close)
        workers.open()
        workers.call(play_whole_games, {0: ()})
        on_failure.pop_all()
    return workers.envs[0]


class Workers(VectorEnv):
    """Each worker holds a run of neighbouring copies, and `envs` are their stand-ins."""

    def __init__(
        self, world: World, copies: Sequence[int | None], names: Sequence[str], timeout: float
    ) -> None:
        super().__init__(world, copies)
        self._names, self._timeout = names, timeout
        self._shares: dict[Worker, list[int]] = {}
        self._teams: list[JointEnv] = []

    def open(self) -> None:
        world, names, copies = self._world, self._names, self._copies
        try:
            packed = shipment.pack(world.recipe)
        except Exception as error:
            raise UsageError(
                f"The environment cannot be sent to workers: {error}. Define it in a module, or "
                "let it open what it needs itself."
            ) from error
        for name, share in zip(names, np.array_split(range(len(copies)), len(names)), strict=True):
            self._shares[Worker(name, max(self._timeout, _LEAST_SECONDS_TO_START))] = share.tolist()
        for worker, indices in self._shares.items():
            seeds = [world.recipe_of(copies[index]).seed for index in indices]
            worker.order("make", [(packed, seeds, world.info_keys)])
        envs = []
        for worker, indices in self._shares.items():
            text, worker.timeout = worker.answer(), self._timeout
            for place in range(len(indices)):
                stand_in = _StandIn(worker, place, text, world.spaces, self.close)
                envs.append(joined(stand_in, is_padded(world.spaces)))
        self._teams = [env for env in envs if isinstance(env, JointEnv)]
        self.envs = list(map(world.masked, envs))

    def reset(self, seeds: Mapping[int, int]) -> Iterator[Any]:
        self._order("reset", {index: (seed,) for index, seed in seeds.items()})
        return super().reset(seeds)

    def step(self, indices: Sequence[int], actions: Sequence[Any] | Mapping[int, Any]) -> list[Any]:
        teams = self._teams
        self._order(
            "step", {i: (teams[i].split(actions[i]) if teams else actions[i],) for i in indices}
        )
        return super().step(indices, actions)

    def call(
        self, function: Callable[..., Any], arguments: Mapping[int, Sequence[Any]]
    ) -> list[Any]:
        """A worker imports the function's module, which should therefore not import TensorFlow."""
        self._order("call", {i: (by_value((function, own)),) for i, own in arguments.items()})
        asked = [worker for worker, own in self._shares.items() for i in own if i in arguments]
        answers, failures = [], []
        for worker in asked:
            try:
                answers.append(pickle.loads(worker.answer()))
            except RunError:
                raise
            except Exception as error:
                # The caller may go on, and must not then be given the others' answers to this.
                failures.append(error)
        if failures:
            raise failures[0]
        return answers

    def close(self) -> None:
        with contextlib.ExitStack() as endings:
            for worker in self._shares:
                endings.callback(worker.end)
                worker.dismiss()
            self._shares, self.envs = {}, []

    def _order(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> None:
        for worker, indices in self._shares.items():
            if calls := [(at, *arguments[i]) for at, i in enumerate(indices) if i in arguments]:
                worker.order(method, calls)


class _StandIn(gymnasium.Env[Any, Any]):
    """It has PettingZoo's interface for a team, and Gymnasium's otherwise."""

    observation_space: Any
    action_space: Any

    def __init__(
        self, worker: Worker, place: int, text: str, spaces: Spaces, close: Callable[[], None]
    ) -> None:
        self._worker, self._place, self._text, self._close = worker, place, text, close
        self.possible_agents, self.agents = spaces.agents, list[Agent]()
        given = masks.as_given(spaces)
        if isinstance(given, Team):
            by_agent = given.by_agent
            self.observation_space = lambda agent: by_agent[agent].observation
            self.action_space = lambda agent: by_agent[agent].action
        else:
            self.observation_space, self.action_space = given.observation, given.action

    def __str__(self) -> str:
        return self._text

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        result, self.agents, called = self._ask("reset", seed)
        gin_state.note_calls(called)
        return result

    def step(self, action: Any) -> Any:
        result, self.agents = self._ask("step", action)
        return result

    def close(self) -> None:
        self._close()

    def _ask(self, method: str, argument: Any) -> Any:
        if self._worker.is_idle:
            self._worker.order(method, [(self._place, argument)])
        return self._worker.answer()

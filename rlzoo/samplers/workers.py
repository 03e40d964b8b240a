"""Copies of an environment that live in worker processes.

Each has a stand-in here, which is joined, masked and checked as the copy itself would be. Steps and
resets are first ordered for all copies at once, and the stand-ins then wait for the answers.
"""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import gin
import gymnasium
import numpy as np

from rlzoo import masks
from rlzoo.environments import shipping
from rlzoo.environments.making import Env
from rlzoo.environments.parallel import JointEnv
from rlzoo.errors import UsageError
from rlzoo.samplers.processes import Worker
from rlzoo.samplers.sampler import World
from rlzoo.spaces import Agent, Spaces
from rlzoo.teams import Team

# Starting includes Python's imports, which a short timeout is not meant for.
_LEAST_SECONDS_TO_START = 120.0


class Workers:
    """Each worker holds a run of neighbouring copies."""

    def __init__(self, world: World, count: int, timeout: float) -> None:
        self._world, self._count, self._timeout = world, count, timeout
        self._shares: dict[Worker, list[int]] = {}
        self._teams: list[JointEnv] = []

    def start(self, copies: int) -> list[Env]:
        world = self._world
        try:
            packed = shipping.pack(world.recipe)
        except Exception as error:
            raise UsageError(
                f"The environment cannot be sent to workers: {error}. Define it in a module, or "
                "let it open what it needs itself."
            ) from error
        for number, share in enumerate(np.array_split(range(copies), self._count)):
            name = f"Worker {number} of {self._count}"
            self._shares[Worker(name, max(self._timeout, _LEAST_SECONDS_TO_START))] = share.tolist()
        for worker, indices in self._shares.items():
            worker.order("make", [(packed, len(indices), (*world.log_info, masks.KEY))])
        envs = []
        for worker, indices in self._shares.items():
            text, worker.timeout = worker.answer(), self._timeout
            for place in range(len(indices)):
                envs.append(world.adopt(_StandIn(worker, place, text, world.spaces)))
        self._teams = [env for env in envs if isinstance(env, JointEnv)]
        return envs

    def order_steps(self, actions: Sequence[Any]) -> None:
        """Every stand-in must then be stepped, in turn."""
        if self._teams:
            actions = [env.split(action) for env, action in zip(self._teams, actions, strict=True)]
        for worker, indices in self._shares.items():
            worker.order("step", [(place, actions[i]) for place, i in enumerate(indices)])

    def order_resets(self, seeds: Mapping[int, int]) -> None:
        """Those stand-ins must then be reset, in turn."""
        for worker, indices in self._shares.items():
            if calls := [(place, seeds[i]) for place, i in enumerate(indices) if i in seeds]:
                worker.order("reset", calls)

    def close(self) -> None:
        with contextlib.ExitStack() as endings:
            for worker in self._shares:
                endings.callback(worker.end)
                worker.dismiss()
            self._shares = {}


class _StandIn(gymnasium.Env[Any, Any]):
    """It has PettingZoo's interface for a team, and Gymnasium's otherwise."""

    observation_space: Any
    action_space: Any

    def __init__(self, worker: Worker, place: int, text: str, spaces: Spaces) -> None:
        self._worker, self._place, self._text = worker, place, text
        self.possible_agents, self.agents = spaces.agents, list[Agent]()
        if isinstance(spaces, Team):
            by_agent = spaces.by_agent
            self.observation_space = lambda agent: by_agent[agent].observation
            self.action_space = lambda agent: by_agent[agent].action
        else:
            given = masks.as_given(spaces)
            self.observation_space, self.action_space = given.observation, given.action

    def __str__(self) -> str:
        return self._text

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        result, self.agents, called = self._ask("reset", seed)
        for configurable in called:
            gin.config._OPERATIVE_CONFIG.setdefault(configurable, {})
        return result

    def step(self, action: Any) -> Any:
        result, self.agents = self._ask("step", action)
        return result

    def _ask(self, method: str, argument: Any) -> Any:
        if self._worker.is_idle:
            self._worker.order(method, [(self._place, argument)])
        return self._worker.answer()

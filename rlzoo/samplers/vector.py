"""A vector environment: copies of a Python environment that are reset and stepped by index."""

import concurrent.futures
import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from rlzoo.environments.action_masks import Masking, refuse_late_masks
from rlzoo.environments.factory import Env, checked_reset, construction_seed
from rlzoo.environments.orders import Order, carry_out
from rlzoo.environments.recipes import require_distinct
from rlzoo.samplers.sampler import World


class VectorEnv:
    """Its copies live in this process. `copies` are their numbers, as a `World` takes them."""

    def __init__(self, world: World, copies: Sequence[int | None]) -> None:
        self.envs: list[Env] = []
        self._world, self._copies = world, copies

    def __len__(self) -> int:
        return len(self._copies)

    def open(self) -> None:
        """It must be closed even if this fails."""
        for copy in self._copies:
            self.envs.append(self._world.make_python_env(copy))
        require_distinct(self.envs)

    def reset(self, seeds: Mapping[int, int]) -> Iterator[Any]:
        """The first observations. All of them must be taken before any other call."""
        for index, seed in seeds.items():
            observation, info = checked_reset(self.envs[index], seed)
            if self._world.masking is Masking.ABSENT:
                refuse_late_masks([info], self._world.spaces.agents)
            yield observation

    def step(self, indices: Sequence[int], actions: Sequence[Any] | Mapping[int, Any]) -> list[Any]:
        """What some copies, in ascending order, return for the actions at their indices."""
        envs = self.envs
        return [envs[index].step(actions[index]) for index in indices]

    def call(
        self, function: Callable[..., Any], arguments: Mapping[int, Sequence[Any]]
    ) -> list[Any]:
        """`function(env, *arguments)` for some copies, in ascending order, wherever they live."""
        return [function(self.envs[index], *own) for index, own in arguments.items()]

    def deliver(self, order: Order, place: int, indices: Sequence[int]) -> list[Any]:
        """For a `Journal`. Copies that have no number are to stay alike, so they draw alike."""
        seeds = {
            i: construction_seed(self._world.seed, self._copies[i] or 0, place) for i in indices
        }
        return self.call(carry_out, {index: (order, seed) for index, seed in seeds.items()})

    def close(self) -> None:
        envs, self.envs = self.envs, []
        with contextlib.ExitStack() as closings:
            for env in reversed(envs):
                closings.callback(env.close)


class Threads(VectorEnv):
    """For copies whose steps draw nothing, share nothing, and run without Python's lock."""

    def __init__(self, world: World, copies: Sequence[int | None], threads: int) -> None:
        super().__init__(world, copies)
        self._threads = threads

    def open(self) -> None:
        self._pool = concurrent.futures.ThreadPoolExecutor(self._threads)
        super().open()

    def step(self, indices: Sequence[int], actions: Sequence[Any] | Mapping[int, Any]) -> list[Any]:
        # Past the `SeededEnv`, whose generators belong to one thread.
        envs: Any = self.envs
        waiting, results = iter(indices), {}

        def work() -> None:
            for index in waiting:
                results[index] = envs[index].env.step(actions[index])

        helpers = [self._pool.submit(work) for _ in range(self._threads - 1)]
        try:
            work()
        finally:
            concurrent.futures.wait(helpers)
        for helper in helpers:
            helper.result()
        return [results[index] for index in indices]

    def close(self) -> None:
        if self.envs:
            self._pool.shutdown()
        super().close()

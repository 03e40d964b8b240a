"""EnvPool's environments, which are stepped in C++ on several threads."""

from typing import Any

from gymnasium.vector import AutoresetMode, VectorEnv

from rlzoo.core import runtime
from rlzoo.core.errors import UsageError, nearest
from rlzoo.core.imports import import_module

# For each argument that is not the user's to give, what stands for it.
_TAKEN = {
    "num_envs": "Set Rollouts.num_envs.",
    "batch_size": "All copies step together.",
    "seed": "Set train.seed.",
    "reward_clip": "It would falsify scores. Set the algorithm's clip_rewards.",
    "episodic_life": "No game would be scored whole.",
}


class Pool(VectorEnv[Any, Any, Any]):
    """EnvPool takes its seed and size only when it is made, so each seeded reset makes it anew.

    Set `num_envs` before a reset.
    """

    def __init__(self, task: str, /, **kwargs: Any) -> None:
        self._envpool, self._task, self._kwargs = import_module("envpool"), task, kwargs
        if task not in (known := self._envpool.list_all_envs()):
            raise UsageError(f"EnvPool has no environment named '{task}'.{nearest(task, known)}")
        for name in kwargs.keys() & _TAKEN.keys():
            if kwargs[name] is not False:
                raise UsageError(f"envpool:{task} cannot be given {name}. {_TAKEN[name]}")
        self.num_envs, self.metadata = 1, {"autoreset_mode": AutoresetMode.NEXT_STEP}
        try:
            self._pool = self._made(0)
        except TypeError as error:
            raise UsageError(f"envpool:{task} cannot take these arguments. {error}") from None
        self.single_observation_space = self._pool.observation_space
        self.single_action_space, self.render_mode = self._pool.action_space, self._pool.render_mode

    def __repr__(self) -> str:
        return f"envpool:{self._task}"

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self._pool.close()
            self._pool = self._made(seed)
        return self._pool.reset()

    def step(self, actions: Any) -> Any:
        return self._pool.step(actions)

    def render(self) -> Any:
        return self._pool.render()

    def close_extras(self, **kwargs: Any) -> None:
        self._pool.close()

    def _made(self, seed: int) -> Any:
        # It seeds its copies with the next numbers, which must stay below 2**31.
        own = {"num_envs": self.num_envs, "seed": seed % (2**31 - self.num_envs)}
        threads = {"num_threads": min(runtime.cores(), self.num_envs)}
        return self._envpool.make(self._task, "gymnasium", **(threads | self._kwargs | own))

"""EnvPool's environments, which are stepped in C++ on several threads."""

import contextlib
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from rlzoo.core import runtime
from rlzoo.core.errors import UsageError, nearest
from rlzoo.core.imports import import_module
from rlzoo.environments import atari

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
        self._serves, self._lives = self._waits_for_fire(), np.zeros(1, int)
        self.single_observation_space = self._pool.observation_space
        self.single_action_space, self.render_mode = self._pool.action_space, self._pool.render_mode

    def __repr__(self) -> str:
        return f"envpool:{self._task}"

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self._pool.close()
            self._pool = self._made(seed)
        observations, infos = self._pool.reset()
        self._lives = np.array(infos["lives"]) if self._serves else self._lives
        return observations, infos

    def step(self, actions: Any) -> Any:
        result = self._pool.step(actions)
        return self._served(*result) if self._serves else result

    def render(self) -> Any:
        return self._pool.render()

    def close_extras(self, **kwargs: Any) -> None:
        self._pool.close()

    def _served(self, *result: Any) -> Any:
        """As `FireToServe` does, after a lost life. EnvPool itself presses FIRE only at a reset."""
        observations, rewards, terminated, truncated, infos = result
        is_lost = infos["lives"] < self._lives
        for _ in range(atari.PRESSES):
            if len(rows := np.flatnonzero(is_lost & ~terminated & ~truncated).astype(np.int32)):
                seen, more, *ends, told = self._pool.step(np.full(len(rows), atari.FIRE), rows)
                rows = told["env_id"]
                observations[rows], (terminated[rows], truncated[rows]) = seen, ends
                rewards[rows] += more
                for key in (key for key in infos if isinstance(infos[key], np.ndarray)):
                    infos[key][rows] = told[key]
        self._lives = np.array(infos["lives"])
        return result

    def _waits_for_fire(self) -> bool:
        """EnvPool does not tell which games have FIRE, but their resets differ without it."""
        if not self._pool.config.get("use_fire_reset"):
            return False
        with contextlib.closing(self._made(0, use_fire_reset=False)) as plain:
            return not np.array_equal(plain.reset()[1]["ram"], self._pool.reset()[1]["ram"])

    def _made(self, seed: int, **changes: Any) -> Any:
        # It seeds its copies with the next numbers, which must stay below 2**31.
        own = {"num_envs": self.num_envs, "seed": seed % (2**31 - self.num_envs)}
        threads = {"num_threads": min(runtime.cores(), self.num_envs)}
        return self._envpool.make(
            self._task, "gymnasium", **(threads | self._kwargs | own | changes)
        )

"""Catching a misspelt metric before any run, by the keys that random play finds in `info`."""

import contextlib
import difflib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rlzoo.core.errors import UsageError
from rlzoo.environments.factory import checked_reset
from rlzoo.environments.seeds import stepping
from rlzoo.samplers.random_policy import RandomPolicy
from rlzoo.samplers.sampler import World

_STEPS = 1_000
_ALIKE = 0.8


def refuse_misspelt(key: str, world: World, where: str) -> None:
    """A key that never comes may be rare. It is refused only if one that is much like it does."""
    player, seen = RandomPolicy(world.spaces).player(), set[str]()
    with contextlib.closing(world.make_python_env()) as env, stepping(env):
        observation, _ = checked_reset(env, 0)
        for _ in range(_STEPS):
            observation, _, terminated, truncated, info = env.step(player(observation))
            seen.update(_paths(info))
            if key in seen or np.logical_or(terminated, truncated).all():
                break
    for close in difflib.get_close_matches(key, seen, 1, _ALIKE) if key not in seen else ():
        raise UsageError(
            f"{where}: an episode's info had no '{key}'. Did you mean '{close}'? If '{key}' is "
            "right and rare, name it in train.log_info too."
        )


def _paths(info: Any) -> Iterator[str]:
    """An agent's key is also found without its name."""
    for key, value in info.items() if isinstance(info, Mapping) else ():
        yield str(key)
        for inner in _paths(value):
            yield from (inner, f"{key}/{inner}")

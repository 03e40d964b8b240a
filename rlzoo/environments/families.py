"""Families of tasks: environments with `sample_tasks(count)` and `set_task(task)`."""

import contextlib
import copy
import inspect
import logging
import random
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.compiled import CompiledTasks
from rlzoo.environments.legacy import LegacyEnv
from rlzoo.environments.making import Env, first_observation
from rlzoo.errors import UsageError
from rlzoo.maths import trees
from rlzoo.maths.trees import Tree

UNSEEDED = (
    "sample_tasks gave other tasks for the same seed, so runs will neither repeat nor resume "
    "exactly. Draw them from self.np_random."
)

_HOW_TO = """Add these to its class, where a task is any value:

    def sample_tasks(self, count):
        return list(self.np_random.uniform(-1, 1, count))

    def set_task(self, task):
        self.goal = task

Or try a built-in family, such as rlzoo.compiled:Navigation."""
_USUAL_HORIZON = 100
_PROBES, _LONGEST_PROBE = 5, 1_000

_log = logging.getLogger(__name__)


def is_family(env: Env) -> bool:
    return not _lacks(env)


def require_family(env: Env) -> None:
    if missing := _lacks(env):
        name = env.spec.id if env.spec else type(env.unwrapped).__name__
        raise UsageError(
            f"A meta-learner needs a family of tasks, and {name} has no {' or '.join(missing)}. "
            + _HOW_TO
        )


def sample_tasks(env: Env, count: int, seed: int) -> list[Any]:
    with _seeded(env, seed):
        drawn = _attribute(env, "sample_tasks")(count)
        tasks = list(drawn) if np.iterable(drawn) and not isinstance(drawn, dict | str) else None
    if tasks is None or len(tasks) != count:
        raise UsageError(f"sample_tasks({count}) must return a list of {count} tasks: {drawn!r}")
    return tasks


def compiled_tasks(env: CompiledTasks, key: tf.Tensor, count: int) -> Tree:
    tasks = tf.nest.map_structure(tf.convert_to_tensor, env.sample_tasks(key, count))
    for path, leaf in trees.with_paths(tasks, "tasks").items():
        if leaf.shape[:1] != [count]:
            raise UsageError(
                f"sample_tasks(key, {count}) must return tensors of {count} rows, and '{path}' "
                f"has the shape {leaf.shape}."
            )
    return tasks


def set_task(env: Env, task: Any, seed: int) -> None:
    """Environments that get the same task and seed are alike, whatever they change or draw."""
    # A task that holds something like an open file has to be shared.
    with contextlib.suppress(TypeError):
        task = copy.deepcopy(task)
    with _seeded(env, seed):
        _attribute(env, "set_task")(task)


def has_seeded_tasks(env: Env, count: int) -> bool:
    """Tasks need not be comparable, so this compares how they print, without addresses."""

    def printed() -> str:
        tasks = [(task, getattr(task, "__dict__", None)) for task in sample_tasks(env, count, 0)]
        return re.sub(r"0x\w+", "", repr(tasks))

    return printed() == printed()


def warn_of_unseeded_tasks(env: Env, count: int) -> None:
    if not has_seeded_tasks(env, count):
        _log.warning(UNSEEDED)


@contextlib.contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Families often draw from `np.random` or `random`. Both are put back afterwards."""
    states = np.random.get_state(), random.getstate()
    np.random.seed(seed)
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(states[0])
        random.setstate(states[1])


@contextlib.contextmanager
def _seeded(env: Env, seed: int) -> Iterator[None]:
    if isinstance(env.unwrapped, LegacyEnv):
        env.unwrapped.seed_generator(seed)
    env.unwrapped.np_random = np.random.default_rng(seed)
    with seeded_globals(seed):
        yield


def find_horizon(env: Env) -> int:
    """The environment's time limit: the one that it declares, or the one that random play meets."""
    limits: list[Any] = []
    layer: Any = env
    while layer is not None:
        limits += [vars(layer).get("_max_episode_steps"), getattr(layer, "max_episode_steps", None)]
        layer = vars(layer).get("env")
    if declared := [int(limit) for limit in limits if isinstance(limit, int | np.integer)]:
        return min(declared)
    with seeded_globals(0):
        tasks = sample_tasks(env, _PROBES, 0)
        probes = [_probe(env, task, seed) for seed, task in enumerate(tasks)]
    lengths = [length for length, _ in probes if length is not None]
    if any(truncated for _, truncated in probes) or lengths == lengths[:1] * _PROBES != []:
        return max(lengths)
    return max([_USUAL_HORIZON, *lengths])


def _probe(env: Env, task: Any, seed: int) -> tuple[int | None, bool]:
    """The length of a random episode, or None if it goes on, and whether it was truncated."""
    actions = copy.deepcopy(env.action_space)
    actions.seed(seed)
    set_task(env, task, seed)
    first_observation(env, seed)
    for length in range(1, _LONGEST_PROBE + 1):
        *_, terminated, truncated, _ = env.step(actions.sample())
        if terminated or truncated:
            return length, bool(truncated)
    return None, False


def _lacks(env: Env) -> list[str]:
    missing = []
    for name, argument in {"sample_tasks": "count", "set_task": "task"}.items():
        try:
            inspect.signature(_attribute(env, name)).bind(argument)
        except TypeError:
            missing.append(f"{name}({argument})")
    return missing


def _attribute(env: Env, name: str) -> Any:
    try:
        return env.get_wrapper_attr(name)
    except AttributeError:
        return None

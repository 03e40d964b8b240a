"""Checks of an environment: what training needs of it, and what exact resuming needs."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.checks.report import Failure, Report
from rlzoo.environments import families
from rlzoo.environments.making import Env, as_python, first_observation, make_env
from rlzoo.environments.observations import ObservationReader
from rlzoo.maths import trees
from rlzoo.spaces import Spaces, structure

_EPISODES = 3
_MAX_STEPS = 5_000


@dataclasses.dataclass
class _Episode:
    observations: list[list[np.ndarray]]
    rewards: list[float]
    ended: bool = False


def check_env(env: str | Callable[..., Any]) -> Report:
    """Checks an environment, given as `--env` takes it or as a function that makes one."""
    report = Report()
    with contextlib.ExitStack() as stack:
        used, fresh = (
            stack.enter_context(contextlib.closing(as_python(make_env(env, {}, ()))))
            for _ in range(2)
        )
        episodes: list[_Episode] = []

        def steps() -> str:
            episodes.extend(_play(used, seed) for seed in range(_EPISODES))
            return (
                f"{sum(len(e.rewards) for e in episodes):,} random steps gave well-formed results"
            )

        if families.lacks(used) != families.METHODS and not report.run(
            "tasks", lambda: _share_a_task(used, fresh)
        ):
            return report
        if report.run("spaces", lambda: str(_spaces(used))) and report.run("steps", steps):
            report.run("observations within their space", lambda: _within(used, episodes))
            report.run("episodes end", lambda: _ends(episodes))
            report.run("replay", lambda: _replays(fresh, episodes))
    return report


def _spaces(env: Env) -> Spaces:
    return Spaces(env.observation_space, env.action_space)


def _share_a_task(used: Env, fresh: Env) -> str:
    """Leaves the two in the same task if a seed fixes the tasks, which replaying then shows."""
    families.require_family(used)
    if not families.has_seeded_tasks(used, _EPISODES):
        raise Failure(families.UNSEEDED)
    for env in (used, fresh):
        families.set_task(env, families.sample_tasks(env, _EPISODES, 0)[0])
    return "sample_tasks and set_task work, and a seed fixes the tasks"


def _play(env: Env, seed: int) -> _Episode:
    reader, actions = ObservationReader(_spaces(env)), copy.deepcopy(env.action_space)
    actions.seed(seed)
    episode = _Episode([reader.stack([first_observation(env, seed)])], [])
    while True:
        where = f"At step {len(episode.rewards)} of the episode with seed {seed},"
        if fault := reader.first_fault(episode.observations[-1]):
            raise Failure(f"{where} there is {fault[1]}.")
        if episode.ended or len(episode.rewards) == _MAX_STEPS:
            return episode
        result = env.step(actions.sample())
        if len(result) != 5 or not isinstance(result[4], dict):
            raise Failure("step must return (observation, reward, terminated, truncated, info).")
        reward = np.asarray(result[1])
        if reward.size != 1 or reward.dtype.kind not in "biuf" or not np.isfinite(reward).all():
            raise Failure(f"{where} the reward is {result[1]!r}, and not one finite number.")
        episode.observations.append(reader.stack([result[0]]))
        episode.rewards.append(reward.item())
        episode.ended = bool(result[2] or result[3])


def _within(env: Env, episodes: list[_Episode]) -> str:
    parts = trees.with_paths(structure(env.observation_space), "observation")
    for index, (path, part) in enumerate(parts.items()):
        seen = np.concatenate([row[index] for episode in episodes for row in episode.observations])
        if hasattr(part, "low"):
            with np.errstate(over="ignore"):
                low, high = part.low.astype(seen.dtype), part.high.astype(seen.dtype)
            outside = (seen < low) | (seen > high)
            if outside.any():
                raise Failure(f"'{path}' held {seen[outside][0]}, outside {part}.")
    return "all were"


def _ends(episodes: list[_Episode]) -> str:
    if not all(episode.ended for episode in episodes):
        raise Failure(
            f"An episode was still going after {_MAX_STEPS:,} steps. Unless yours are that long, "
            "add a time limit: train.wrappers = [@TimeLimit]."
        )
    return f"after {', '.join(str(len(episode.rewards)) for episode in episodes)} steps"


def _replays(fresh: Env, episodes: list[_Episode]) -> str:
    # In the opposite order, so that whatever one episode leaves for the next shows too.
    for seed, episode in reversed(list(enumerate(episodes))):
        again = _play(fresh, seed)
        first, second = tf.nest.flatten(episode.observations), tf.nest.flatten(again.observations)
        if again.rewards != episode.rewards or not all(map(np.array_equal, first, second)):
            raise Failure(
                "The same seed and actions gave another episode, so runs will neither repeat nor "
                "resume exactly. Call super().reset(seed=seed), draw from self.np_random, and "
                "keep nothing from one episode to the next."
            )
    return "a seed and the actions fix an episode, so runs resume exactly"

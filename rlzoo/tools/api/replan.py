"""A plan for a new goal, from the abstraction and the transitions that a run already has."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.core.errors import UsageError
from rlzoo.maths.trees import Tree
from rlzoo.policies.loaded import LoadedPolicy, acting_only
from rlzoo.policies.programs import Programs
from rlzoo.runs.archives import damaged_blocks
from rlzoo.runs.folder import RunFolder
from rlzoo.spaces import masks
from rlzoo.tools.api.experiments import PathLike, without_environment
from rlzoo.tools.api.samples import given_observations
from rlzoo.training.protocols import Planner
from rlzoo.training.saved_state import SavedState
from rlzoo.training.storage import salvaged

_CHUNK = 4_096

_log = logging.getLogger(__name__)


def replan(
    run_dir: PathLike,
    reward: Callable[..., Any] | None = None,
    terminated: Callable[..., Any] | None = None,
    *,
    goal: Sequence[Any] | None = None,
    trust: bool = False,
) -> LoadedPolicy:
    """A model-learning run's policy for a new goal, with no new steps and no training.

    Args:
        run_dir: The run's folder, which is left as it is.
        reward: Maps NumPy batches of (observation, action, next_observation) to new rewards.
        terminated: Likewise, to the steps that now end an episode too.
        goal: In place of a reward, observations. Reaching the abstract state of any pays and ends.
        trust: Runs whatever code the folder names, though the run is not your own.
    """
    with without_environment(run_dir, "last", trust) as (_, algorithm, params):
        if not isinstance(algorithm, Planner):
            raise UsageError(f"{algorithm.gin_name()} has no plan. replan takes model-learning.")
        dataset = SavedState(RunFolder(run_dir), algorithm).of_buffer(algorithm.dataset)
        if damaged_blocks(dataset) and (salvage := salvaged(algorithm.dataset, dataset)):
            lost, dataset = salvage.held - salvage.kept, salvage.storage
            _log.warning(
                f"{lost:,} of the run's {salvage.held:,} transitions are damaged, and left out."
            )
        params = _replanned(algorithm, params, dataset, reward, terminated, goal)
        weights = acting_only(params, "A policy with a new plan does not tell its values.")
        return LoadedPolicy(Programs(algorithm, compile=True), weights)


def _replanned(
    algorithm: Planner,
    params: Tree,
    dataset: Tree,
    reward: Callable[..., Any] | None,
    terminated: Callable[..., Any] | None,
    goal: Sequence[Any] | None,
) -> Tree:
    """The parameters with a new plan. `dataset` is the saved storage of the algorithm's."""
    if (reward is None) == (goal is None):
        raise UsageError("Give either a reward function, or observations of the goal.")
    count = min(int(dataset["written"]), algorithm.dataset.capacity)
    if not count:
        raise UsageError("The run has collected no data. Resume it, or give it more steps.")
    rows = tf.nest.map_structure(lambda leaf: leaf[:count], dataset["rows"])
    p, next_p = (_assigned(algorithm, params, rows[k]) for k in ("observation", "next_observation"))
    action = algorithm.spaces.to_environment(tf.constant(rows["action"])).numpy()
    before, after = rows["observation"], rows["next_observation"]
    if masks.is_from_info(algorithm.spaces):
        before, after = before["observation"], after["observation"]
    arguments, ends = (before, action, after), rows["terminated"]
    if reward is not None:
        rewards = _labels("reward", reward, arguments)
    else:
        reached = np.isin(next_p.argmax(axis=1), _goal_states(algorithm, params, goal))
        rewards, ends = reached.astype(np.float32), ends | reached
    if terminated is not None:
        ends = ends | (_labels("terminated", terminated, arguments) != 0)
    if not rewards.any():
        raise UsageError(f"None of the run's {count:,} transitions earns anything under this goal.")
    steps = {"p": p, "next_p": next_p, "action": rows["action"], "reward": rewards}
    return algorithm.replanned(params, {**steps, "terminated": ends})


def _assigned(algorithm: Planner, params: Tree, observations: Tree) -> np.ndarray:
    params, parts = tf.nest.map_structure(tf.constant, params), []
    for start in range(0, len(tf.nest.flatten(observations)[0]), _CHUNK):
        chunk = tf.nest.map_structure(
            lambda x, at=start: tf.constant(x[at : at + _CHUNK]), observations
        )
        parts.append(algorithm.assign(params, chunk).numpy())
    return np.concatenate(parts)


def _goal_states(algorithm: Planner, params: Tree, goal: Any) -> np.ndarray:
    if not isinstance(goal, list | tuple | np.ndarray) or not len(goal):
        raise UsageError("goal must be a list of one or more observations.")
    examples = given_observations(list(goal), algorithm.spaces, "goal", "Goal observation {}")
    return np.unique(_assigned(algorithm, params, examples).argmax(axis=1))


def _labels(name: str, function: Callable[..., Any], arguments: tuple[Any, ...]) -> np.ndarray:
    if not callable(function):
        raise UsageError(f"{name} must be a function. Observations are passed as goal=[...].")
    values, count = np.asarray(function(*arguments), np.float32), len(arguments[1])
    if values.shape != (count,) or not np.isfinite(values).all():
        raise UsageError(
            f"{name}(observation, action, next_observation) must give one finite number for each "
            f"row, of shape ({count},). It gave an array of shape {values.shape}"
            + (" that is not finite." if values.shape == (count,) else ".")
        )
    return values

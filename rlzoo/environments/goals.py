"""Asking an environment what a step would have been worth under another goal."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from rlzoo.core.errors import RunError, UsageError
from rlzoo.environments.factory import Env, checked_reset
from rlzoo.environments.wrappers import layers
from rlzoo.spaces import Spaces
from rlzoo.spaces.goals import ACHIEVED, DESIRED, goal_of, goal_space

Judgement = Callable[[np.ndarray, np.ndarray], np.ndarray]

_TRIAL_RESETS = 3
# Goals are stored in 32 bits, which can put one on the other side of a threshold.
_ROUNDING = 1e-3


class Judge:
    """An environment's `compute_reward` and `compute_terminated`, for batches of steps.

    It is called from within a graph, through which no exception can pass. So it keeps its first
    failure for `raise_failure`.
    """

    def __init__(self, env: Env, spaces: Spaces) -> None:
        self._dtype = goal_space(spaces).dtype
        self._failure: Exception | None = None
        seen = (checked_reset(env, seed)[0] for seed in range(_TRIAL_RESETS))
        goals = [
            np.array(goal_of(x, key), self._dtype) for x in seen for key in (ACHIEVED, DESIRED)
        ]
        trial = list(map(np.array, zip(*itertools.product(goals, goals), strict=True)))
        self._reward = _for_batches(env, "compute_reward", *trial)
        self._terminated = _for_batches(env, "compute_terminated", *trial)

    def __call__(
        self, is_new: np.ndarray, reward: np.ndarray, terminated: np.ndarray, *goals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rewards and terminations, given four goals of each step.

        Those are the achieved one, the desired ones before and after it, and the new one. Where
        a goal moves, environments differ in which of the two a step is paid for.
        """
        try:
            achieved, old, later, new = (goal.astype(self._dtype) for goal in goals)
            paid = self._reward(achieved, new).astype(np.float32)
            is_kept = ~is_new & (old == later).reshape(len(old), -1).all(axis=1)
            self._require_same(*(x[is_kept] for x in (paid, reward, achieved, old)))
            ends = terminated.copy()
            # An end that the old goal does not account for, such as a crash, holds for any goal.
            for goal in (old, later):
                ends[ends & is_new] = ~self._ends(achieved, goal, ends & is_new)
            ends[is_new] |= self._ends(achieved, new, is_new)
            return np.where(is_new, paid, reward), ends
        except Exception as error:
            self._failure = self._failure or error
            return reward, terminated

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def _ends(self, achieved: np.ndarray, goal: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self._terminated(achieved[rows], goal[rows]).astype(bool) if rows.any() else rows[:0]

    def _require_same(
        self, computed: np.ndarray, paid: np.ndarray, achieved: np.ndarray, goal: np.ndarray
    ) -> None:
        for row in np.flatnonzero(np.abs(computed - paid) > _ROUNDING * (1 + np.abs(paid))):
            near = [computed[row]]
            if goal.dtype.kind == "f":
                nudges = np.multiply.outer([_ROUNDING, -_ROUNDING], achieved[row] - goal[row])
                near += list(self._reward(achieved[row] + nudges, goal[[row, row]]))
            if not min(near) <= paid[row] <= max(near):
                raise RunError(
                    f"A step was paid {paid[row]:g}, and compute_reward gives {computed[row]:g} "
                    "for its goals. Hindsight needs the two to agree, so no wrapper, curriculum or "
                    "term that depends on the action may change the reward."
                )


def _for_batches(env: Env, name: str, achieved: np.ndarray, desired: np.ndarray) -> Judgement:
    """Some such methods take batches. Others fail on them, or give one answer for all rows."""
    method: Any = next(filter(None, (getattr(x, name, None) for x in layers(env))), None)
    if not callable(method):
        example = "return False" if name == "compute_terminated" else "return its reward"
        raise UsageError(
            f"Hindsight needs the environment's method {name}(achieved_goal, desired_goal, info), "
            f"and it has none. Add it, or a wrapper that has it. It may just {example}. "
            "Vector environments and compiled ones cannot be asked."
        )

    def by_row(achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        answers = [method(*pair, {}) for pair in zip(achieved, desired, strict=True)]
        return np.array(answers, float).reshape(len(achieved))

    def at_once(achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        return np.array(method(achieved, desired, np.full(len(achieved), {})), float)

    try:
        expected = by_row(achieved, desired)
    except Exception as error:
        raise UsageError(
            f"{name} must give one number from two goals and an empty info, and it raised "
            f"{type(error).__name__}: {error}"
        ) from error
    try:
        found = at_once(achieved, desired)
    except Exception:
        return by_row
    return at_once if found.shape == expected.shape and np.allclose(found, expected) else by_row

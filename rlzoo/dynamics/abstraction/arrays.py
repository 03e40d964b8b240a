"""The abstract model of a user's own arrays."""

from typing import Any, get_args

import numpy as np
import tensorflow as tf

from rlzoo.core import runtime
from rlzoo.core.errors import UsageError, nearest
from rlzoo.dynamics.abstraction import model
from rlzoo.dynamics.abstraction.model import AbstractModel, Loss

MOST_TRANSITION_ENTRIES = 50_000_000
_CHUNK = 4_096


def learn_model(
    probabilities: Any,
    actions: Any,
    rewards: Any,
    next_probabilities: Any,
    terminated: Any = None,
    *,
    loss: Loss = "likelihood",
    num_actions: int | None = None,
) -> AbstractModel:
    """Fits rewards and transitions between abstract states, and gives them as NumPy arrays.

    Args:
        probabilities: [samples, states], each row the distribution p(k | s).
        actions: [samples], counted from 0.
        rewards: [samples].
        next_probabilities: p(k | s') likewise. It is not read where the step terminated.
        terminated: [samples]. By default, none did.
        loss: "likelihood" takes each state's expected loss. "ad_hoc" takes the squared error of
            the expected prediction.
        num_actions: By default, one more than the largest action.
    """
    runtime.settle_threads()
    if loss not in get_args(Loss):
        raise UsageError(f"There is no loss {loss!r}.{nearest(str(loss), get_args(Loss))}")
    p = _array("probabilities", probabilities)
    if p.ndim != 2 or not p.size:
        raise UsageError(f"probabilities must be [samples, states], not of shape {p.shape}.")
    ended = (
        _array("terminated", np.zeros(len(p)) if terminated is None else terminated, p[:, 0]) != 0
    )
    next_p = np.where(ended[:, None], p, _array("next_probabilities", next_probabilities, p))
    action, reward = _array("actions", actions, p[:, 0]), _array("rewards", rewards, p[:, 0])
    _require(np.isfinite(reward), "rewards", "is not finite")
    _require(
        (action >= 0) & (action < 2**31) & (action == np.round(action)), "actions", "is no index"
    )
    count = int(action.max()) + 1 if num_actions is None else int(num_actions)
    _require(action < count, "actions", f"is not below num_actions, {count}")
    for name, rows in {"probabilities": p, "next_probabilities": next_p}.items():
        is_distribution = (rows >= 0).all(axis=1) & (np.abs(rows.sum(axis=1) - 1) < 1e-3)
        _require(is_distribution, name, "is no distribution: it must be non-negative and sum to 1")
    require_size(p.shape[1], count)

    steps = {"p": p, "next_p": next_p, "action": action.astype(np.int32), "reward": reward}
    sums = summed({**steps, "terminated": ended}, count)
    fitted = tf.function(lambda sums: model.fit(sums, loss, 1e-6), autograph=False)(sums)
    return AbstractModel(*(leaf.numpy() for leaf in fitted))


def summed(steps: dict[str, np.ndarray], actions: int) -> Any:
    """`model.totals` of arrays of any length."""
    sums = None
    for start in range(0, len(steps["p"]), _CHUNK):
        chunk = {name: tf.constant(rows[start : start + _CHUNK]) for name, rows in steps.items()}
        more = model.totals(chunk, tf.ones_like(chunk["reward"]), actions)
        sums = more if sums is None else tf.nest.map_structure(tf.add, sums, more)
    return sums


def require_size(states: int, actions: int) -> None:
    if states * actions * states > MOST_TRANSITION_ENTRIES:
        raise UsageError(
            f"{states:,} states and {actions:,} actions make a table of transitions with over "
            f"{MOST_TRANSITION_ENTRIES:,} entries."
        )


def _array(name: str, value: Any, like: np.ndarray | None = None) -> np.ndarray:
    try:
        array = np.asarray(value, float)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} is not an array of numbers: {error}") from None
    if like is not None and array.shape != like.shape:
        raise UsageError(f"{name} has shape {array.shape}, and must have {like.shape}.")
    return array


def _require(good: np.ndarray, name: str, problem: str) -> None:
    if not good.all():
        raise UsageError(f"Row {np.argmin(good)} of {name} {problem}.")

"""The abstract model: rewards and transitions between abstract states, and planning in them.

Both losses are minimised from sums over the samples, so data of any size takes one pass.
"""

from typing import Any, Literal, NamedTuple

import tensorflow as tf

from rlzoo.maths import loops
from rlzoo.maths.annealing import adjustable
from rlzoo.maths.trees import Tree

Loss = Literal["likelihood", "ad_hoc"]

# A state and an action with less data than this, in samples, are not planned through.
LEAST_MASS = 0.5

_PROJECTED_STEPS = 500
_MOST_SWEEPS = 10_000


class AbstractModel(NamedTuple):
    """What follows action a in abstract state k. A pair with no data pays 0 and stays where it is.

    Attributes:
        rewards: [k, a].
        transitions: [k, a, next k], given that the episode goes on.
        terminations: [k, a], the chance that it does not.
        seen: [k, a], whether there was data.
    """

    rewards: Any
    transitions: Any
    terminations: Any
    seen: Any


def totals(steps: Tree, weights: tf.Tensor, actions: int) -> Tree:
    """Weighted sums [actions, states, ...] over steps with `p` and `next_p` [batch, states]."""
    p, states = steps["p"], steps["p"].shape[-1]
    taken = weights[:, None] * tf.one_hot(steps["action"], actions, dtype=p.dtype)
    shares = tf.reshape(taken[:, :, None] * p[:, None], [-1, actions * states])
    goes_on = 1.0 - tf.cast(steps["terminated"], p.dtype)[:, None]
    columns = {
        "reward": steps["reward"][:, None],
        "overlap": p,
        "overlap_going_on": goes_on * p,
        "arrivals": goes_on * steps["next_p"],
    }
    return {
        name: tf.reshape(tf.matmul(shares, x, transpose_a=True), [actions, states, -1])
        for name, x in columns.items()
    }


def fit(sums: Tree, loss: Loss, least_mass: Any) -> AbstractModel:
    """The model that minimises a loss. Pairs with less than `least_mass` of data are unseen."""
    sums = tf.nest.map_structure(lambda x: tf.cast(x, tf.float64), sums)
    mass, mass_going_on = (
        tf.reduce_sum(sums[k], -1, keepdims=True) for k in ("overlap", "arrivals")
    )
    seen, goes_on = (x > tf.cast(least_mass, tf.float64) for x in (mass, mass_going_on))
    stay = tf.eye(mass.shape[1], dtype=tf.float64)
    rewards = tf.math.divide_no_nan(sums["reward"], mass)
    transitions = tf.where(goes_on, tf.math.divide_no_nan(sums["arrivals"], mass_going_on), stay)
    if loss == "ad_hoc":
        rewards = _least_squares(sums["overlap"], sums["reward"], seen, rewards)
        transitions = _on_simplex(sums["overlap_going_on"], sums["arrivals"], goes_on, transitions)
    terminations = tf.where(goes_on, 1.0 - tf.math.divide_no_nan(mass_going_on, mass), 1.0)
    return AbstractModel(
        tf.transpose(tf.where(seen, rewards, 0.0)[..., 0]),
        tf.transpose(transitions, [1, 0, 2]),
        tf.transpose(tf.where(seen, tf.maximum(terminations, 0.0), 0.0)[..., 0]),
        tf.transpose(seen[..., 0]),
    )


def errors(model: AbstractModel, steps: Tree, weights: tf.Tensor) -> Tree:
    """Weighted sums of the reward's squared error, and of the next state's total variation."""
    rewards, transitions = (tf.cast(x, tf.float32) for x in (model.rewards, model.transitions))
    shares = steps["p"][:, :, None] * tf.one_hot(steps["action"], rewards.shape[1])[:, None]
    misses = tf.tensordot(shares, rewards, 2) - steps["reward"]
    astray = 0.5 * tf.reduce_sum(tf.abs(tf.tensordot(shares, transitions, 2) - steps["next_p"]), -1)
    return {
        "model_reward_error": tf.reduce_sum(weights * tf.square(misses)),
        "model_transition_error": tf.reduce_sum(
            tf.where(steps["terminated"], 0.0, weights * astray)
        ),
    }


def plan(model: AbstractModel, gamma: float) -> tf.Tensor:
    """Q [states, actions] by value iteration. What is unseen is worth the least of what is seen."""
    seen, continues = model.seen, 1.0 - model.terminations
    discounts = adjustable(gamma, continues.dtype) * continues

    def sweep(carry: Tree, _: tf.Tensor) -> tuple[Tree, Tree]:
        q, _ = carry
        ahead = tf.reduce_sum(model.transitions * tf.reduce_max(q, axis=-1), axis=-1)
        new = model.rewards + discounts * ahead
        new = tf.where(seen, new, tf.reduce_min(tf.where(seen, new, tf.reduce_max(new))))
        return (new, tf.reduce_max(tf.abs(new - q)) <= 1e-7 * tf.reduce_max(tf.abs(new))), ()

    start = tf.zeros_like(model.rewards), tf.constant(False)
    q = loops.repeat(sweep, start, _MOST_SWEEPS, stop=lambda carry: carry[1])[0][0]
    # A little lower still, so that it also loses a tie.
    return tf.where(seen, q, q - 1e-3 * (tf.abs(q) + 1e-3))


def _least_squares(gram: tf.Tensor, right: tf.Tensor, seen: tf.Tensor, start: tf.Tensor) -> Tree:
    """Solves the normal equations for the seen states. What they leave open stays near `start`."""
    gram = tf.where(seen & tf.linalg.matrix_transpose(seen), gram, 0.0)
    ridge = 1e-6 * tf.reduce_sum(gram, axis=-1) + tf.cast(~seen[..., 0], gram.dtype)
    factor = tf.linalg.cholesky(gram + tf.linalg.diag(ridge))
    return start + tf.linalg.cholesky_solve(factor, right - tf.matmul(gram, start))


def _on_simplex(gram: tf.Tensor, right: tf.Tensor, free: tf.Tensor, start: tf.Tensor) -> Tree:
    """Least squares with rows that are distributions, by FISTA (Beck and Teboulle 2009)."""
    # The matrix has no negative entry, so a row's sum bounds its curvature.
    rate = tf.math.divide_no_nan(tf.ones_like(right), tf.reduce_sum(gram, -1, keepdims=True))

    def step(carry: Tree, index: tf.Tensor) -> tuple[Tree, Tree]:
        (x, earlier), count = carry, tf.cast(index, gram.dtype)
        y = x + count / (count + 3.0) * (x - earlier)
        return (tf.where(free, _projected(y - rate * (tf.matmul(gram, y) - right)), x), x), ()

    return loops.repeat(step, (start, start), _PROJECTED_STEPS)[0][0]


def _projected(x: tf.Tensor) -> tf.Tensor:
    """The nearest distribution to each row, by Michelot's (1986) method: XLA sorts slowly."""

    def narrow(carry: Tree, _: tf.Tensor) -> tuple[Tree, Tree]:
        kept = tf.cast(x > carry[0], x.dtype)
        total, count = (tf.reduce_sum(y, -1, keepdims=True) for y in (kept * x, kept))
        threshold = tf.maximum((total - 1.0) / count, carry[0])
        return (threshold, tf.reduce_all(threshold == carry[0])), ()

    start = tf.reduce_max(x, axis=-1, keepdims=True) - 1.0, tf.constant(False)
    threshold = loops.repeat(narrow, start, x.shape[-1], stop=lambda carry: carry[1])[0][0]
    return tf.nn.relu(x - threshold)

"""Returns and advantages. Time is the first axis."""

import tensorflow as tf

from rlzoo.maths import loops
from rlzoo.maths.annealing import adjustable


def discounted_sums(values: tf.Tensor, discounts: tf.Tensor) -> tf.Tensor:
    """sums[t] = values[t] + discounts[t] * sums[t + 1], with 0 after the end. All are [T, ...]."""

    def step(later: tf.Tensor, row: tuple[tf.Tensor, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        total = row[0] + row[1] * later
        return total, total

    return loops.scan(step, tf.zeros_like(values[0]), (values, discounts), reverse=True)[1]


def generalized_advantages(
    rewards: tf.Tensor,
    values: tf.Tensor,
    next_values: tf.Tensor,
    terminated: tf.Tensor,
    truncated: tf.Tensor,
    gamma: float,
    gae_lambda: float,
) -> tf.Tensor:
    """GAE (Schulman et al. 2016). All tensors are [T, ...].

    `next_values` are those of the observation that each step led to, before any reset. A
    truncated step bootstraps from it and a terminated one does not; both end the sum.
    """
    gamma, gae_lambda = (adjustable(x, values.dtype) for x in (gamma, gae_lambda))
    errors = rewards + tf.where(terminated, tf.zeros_like(values), gamma * next_values) - values
    continues = tf.cast(~(terminated | truncated), errors.dtype)
    return discounted_sums(errors, gamma * gae_lambda * continues)


def lambda_returns(
    rewards: tf.Tensor,
    next_values: tf.Tensor,
    discounts: tf.Tensor,
    cut: tf.Tensor,
    first: tf.Tensor,
    q_lambda: float,
) -> tf.Tensor:
    """G = r + discount * ((1 - λ) V' + λ G'). All tensors are [T, ...].

    V' stands for G' in the last step, in one that is `cut`, and in one before a `first`.
    """
    goes_on = ~cut & tf.concat([~first[1:], tf.zeros_like(first[:1])], axis=0)
    later = tf.where(goes_on, adjustable(q_lambda, rewards.dtype), 0)
    return discounted_sums(rewards + discounts * (1 - later) * next_values, discounts * later)

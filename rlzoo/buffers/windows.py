"""Windows: runs of consecutive steps from replay, and the batch that is made of them."""

import dataclasses
from collections.abc import Callable

import tensorflow as tf

from rlzoo.buffers.hindsight import Hindsight
from rlzoo.environments.goals import Judge
from rlzoo.feed import FLAG, Feed, FeedSpec
from rlzoo.maths import trees
from rlzoo.maths.annealing import adjustable
from rlzoo.maths.trees import Tree

# From the algorithm's state and steps [time, window, ...] to those steps, changed.
Transform = Callable[[Tree, Feed], Feed]

_ENDING = ("next_observation", "terminated", "truncated")
_KEPT = ("observation", "action", "carry", "first", "valid")


@dataclasses.dataclass(frozen=True)
class Window:
    """What an update wants of replay. The plain case is one step, as it was stored.

    A window is `burn_in` steps, then `length` steps to learn from, then those that their n-step
    sums reach. It may span episodes: memory starts anew with each, and no sum passes an end.

    Attributes:
        length: Consecutive steps that are learnt from.
        burn_in: Steps before those, which only refresh a hidden state.
        is_kept: Whether the batch also holds the `window`, and each sample's first and last `row`
            in that.
        transforms: Applied in order, before the n-step sums.
        hindsight: Relabels goals before that.
        judge: What it asks for rewards and terminations. The run provides it.
    """

    length: int = 1
    burn_in: int = 0
    is_kept: bool = False
    transforms: tuple[Transform, ...] = ()
    hindsight: Hindsight | None = None
    judge: Judge | None = None

    def span(self, n_step: int) -> int:
        return self.burn_in + self.length + n_step - 1

    def spec(self, step: FeedSpec, n_step: int) -> FeedSpec:
        """What a batch holds beyond its transitions, given the spec of one step."""
        if not self.is_kept:
            return {}
        window = {key: {**step, "valid": FLAG}[key] for key in _KEPT}
        rows = dict.fromkeys(("row", "last_row"), tf.TensorSpec([None], tf.int32))
        return {"window": trees.batched(window, self.span(n_step), None), **rows}

    def batch(self, state: Tree, steps: Feed, gamma: float) -> Feed:
        """N-step transitions [length * windows] from steps [span, windows]."""
        for transform in self.transforms:
            steps = transform(state, steps)
        steps = {key: x for key, x in steps.items() if key != "progress"}
        span, count = steps["first"].shape
        learnt = slice(self.burn_in, self.burn_in + self.length)
        ahead = tf.range(span - learnt.stop + 1)[:, None]
        row = tf.range(learnt.start * count, learnt.stop * count)
        reach = row + ahead * count  # [n_step, samples]

        rows = trees.merge_axes(steps)
        ended = tf.gather(rows["terminated"], reach) | tf.gather(rows["truncated"], reach)
        ended = tf.reduce_any(tf.reshape(ended, [*reach.shape, -1]), axis=-1)
        # `first` also marks the write head, and where a resume had to give up an episode.
        is_outside = tf.gather(rows["first"], reach) | tf.roll(ended, 1, axis=0)
        length = tf.reduce_min(tf.where(is_outside & (ahead > 0), ahead, ahead.shape[0]), axis=0)
        powers = tf.math.cumprod(tf.fill([ahead.shape[0] + 1], adjustable(gamma)), exclusive=True)
        rewards = tf.gather(rows["reward"], reach)
        discounts = trees.spread(tf.where(ahead < length, powers[:-1, None], 0.0), rewards)
        last_row = row + (length - 1) * count

        batch = {
            **trees.merge_axes(tf.nest.map_structure(lambda x: x[learnt], steps)),
            **trees.take({key: rows[key] for key in _ENDING}, last_row),
            "reward": tf.reduce_sum(rewards * discounts, axis=0),
            "discount": tf.gather(powers, length),
        }
        if self.is_kept:
            time = tf.range(span)[:, None]
            # Only a truncation shows where damage has left a gap, which no memory may cross.
            is_cut = tf.reduce_all(tf.reshape(steps["truncated"], [span, count, -1]), axis=-1)
            steps["first"] |= tf.roll(is_cut, 1, axis=0) & (time > 0)
            steps["valid"] = tf.broadcast_to(time >= self.burn_in, [span, count])
            batch |= {"window": {k: steps[k] for k in _KEPT}, "row": row, "last_row": last_row}
        return batch

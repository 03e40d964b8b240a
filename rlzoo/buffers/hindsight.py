"""Hindsight experience replay (Andrychowicz et al. 2017), with goals from the future."""

import dataclasses
from collections.abc import Callable

import tensorflow as tf

from rlzoo.core.component import Component, setting
from rlzoo.environments.goals import Judge
from rlzoo.feed import Feed
from rlzoo.maths import random, trees
from rlzoo.maths.annealing import adjustable
from rlzoo.maths.trees import Tree
from rlzoo.spaces.goals import ACHIEVED, DESIRED, goal_of, with_goal


@dataclasses.dataclass(frozen=True)
class Hindsight(Component):
    """As steps are drawn, most get a goal that their episode went on to reach."""

    goals: float = setting(4.0, "Relabelled samples for each that keeps its goal.", above=0)
    horizon: int = setting(
        300, "The most steps ahead that a goal comes from.", at_least=1, at_most=100_000
    )

    def sources(self, opens: tf.Tensor, span: int, burn_in: int, draw: tf.Tensor) -> tf.Tensor:
        """For each step [span, windows], the one whose outcome becomes its goal.

        `opens` marks the steps that begin an episode, in the windows and beyond. The steps of one
        episode in a window share a goal, which `draw` picks from the first that is learnt from on.
        """
        time, reach = tf.range(span)[:, None, None], opens.shape[0]
        places = tf.range(reach)[:, None]
        beyond = tf.reduce_min(tf.where(opens[span:], places[span:], reach), axis=0)
        opens, places = opens[:span], places[:span]
        stop = tf.reduce_min(tf.where(opens & (places > time), places, beyond), axis=1)
        start = tf.reduce_max(tf.where(opens & (places <= time), places, 0), axis=1)
        start = tf.minimum(tf.maximum(start, burn_in), stop - 1)
        ahead = tf.cast(draw * tf.cast(stop - start, draw.dtype), tf.int32)
        return tf.minimum(start + ahead, stop - 1)

    def relabelled(
        self,
        steps: Feed,
        opens: tf.Tensor,
        outcome_at: Callable[[tf.Tensor], Tree],
        burn_in: int,
        judge: Judge,
        key: tf.Tensor,
    ) -> Feed:
        """`outcome_at` gives the next observations at some distances from the windows' starts."""
        span, count = steps["first"].shape
        chance, draw = tf.unstack(random.uniform(key, [2, count]))
        is_new = tf.broadcast_to(chance < adjustable(self.goals / (self.goals + 1)), [span, count])
        reached = goal_of(outcome_at(self.sources(opens, span, burn_in, draw)), ACHIEVED)
        changed = {
            name: with_goal(steps[name], trees.select(is_new, reached, goal_of(x, DESIRED)))
            for name, x in trees.subset(steps, ("observation", "next_observation")).items()
        }
        asked = [
            *(is_new, steps["reward"], steps["terminated"]),
            goal_of(steps["next_observation"], ACHIEVED),
            *(goal_of(steps[name], DESIRED) for name in ("observation", "next_observation")),
            goal_of(changed["observation"], DESIRED),
        ]
        answers = tf.numpy_function(judge, trees.merge_axes(asked), [tf.float32, tf.bool], False)
        reward, terminated = (tf.reshape(x, [span, count]) for x in answers)
        # An episode that its old goal ended has no more steps, and so bootstraps.
        truncated = steps["truncated"] | (steps["terminated"] & ~terminated)
        return (
            steps | changed | {"reward": reward, "terminated": terminated, "truncated": truncated}
        )

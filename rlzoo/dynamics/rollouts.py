"""The sampler that rolls out inside a model."""

import dataclasses
from collections.abc import Callable, Mapping

import tensorflow as tf

from rlzoo.core.component import Component, setting
from rlzoo.dynamics.model import Dynamics
from rlzoo.feed import Feed
from rlzoo.maths import loops, random, trees
from rlzoo.maths.annealing import Points, anneal
from rlzoo.maths.trees import Tree

# From a batch of observations and a key to the actions, and to extras that are stored with them.
Act = Callable[[Tree, tf.Tensor], tuple[tf.Tensor, Feed]]


@dataclasses.dataclass(frozen=True)
class ModelRollouts(Component):
    """Imagines paths from real observations. A path stops when it terminates or diverges."""

    paths: int = setting(
        10_000, "Paths in one rollout, or for each task.", at_least=1, at_most=10**7
    )
    horizon: int | Points = setting(
        1,
        "The rollout length in steps, or a schedule of it, which is rounded down.",
        at_least=1,
        at_most=10**5,
    )

    def rollout(
        self,
        dynamics: Dynamics,
        model: Tree,
        act: Act,
        feed: Feed,
        key: tf.Tensor,
        elite: tf.Tensor | None = None,
    ) -> tuple[Feed, Feed]:
        """Transitions [time, path] from the feed's observations, and scalars to log.

        Steps that did not happen are zeros, and not `valid`. A path keeps its `elite`, or with None
        draws one at every step. A `time_limit` in the feed shortens the horizon.
        """
        longest = max(self.horizon.values()) if isinstance(self.horizon, Mapping) else self.horizon
        horizon = tf.cast(anneal(self.horizon, feed["progress"]) + 1e-3, tf.int32)
        horizon = tf.minimum(horizon, feed.get("time_limit", horizon))
        count = tf.nest.flatten(feed["observation"])[0].shape[0]

        def step(loop: Tree, time: tf.Tensor) -> tuple[Tree, Tree]:
            observation, going = loop
            act_key, elite_key, noise_key = random.split(random.fold_in(key, time), 3)
            action, extras = act(observation, act_key)
            drawn = random.integers(elite_key, [count], dynamics.ensemble.elite_count)
            chosen = drawn if elite is None else elite
            outcome = dynamics.step(model, observation, action, chosen, noise_key)
            finite = outcome.pop("finite")
            truncated = tf.fill([count], time + 1 == horizon)
            row = {**extras, **outcome, "observation": observation, "action": action}
            row |= {"truncated": truncated, "first": tf.fill([count], time == 0), "valid": going}
            row = trees.select(going & finite, row, tf.nest.map_structure(tf.zeros_like, row))
            going_on = row["valid"] & ~row["terminated"] & ~truncated
            return (row["next_observation"], going_on), (row, going & ~finite)

        start = feed["observation"], tf.ones([count], tf.bool)
        _, (steps, diverged) = loops.scan(step, start, tf.range(int(longest)))
        length, share = (
            tf.reduce_sum(tf.cast(x, tf.float32)) / count for x in (steps["valid"], diverged)
        )
        return steps, {"model_path_length": length, "model_diverged": share}

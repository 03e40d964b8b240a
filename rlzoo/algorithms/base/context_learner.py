"""The base of meta-learners that adapt by remembering, and take no gradient to do so.

A trial is some episodes of one task, one in each round. Its feed is [round, task, episode, time].
"""

import abc
import dataclasses

import tensorflow as tf

from rlzoo.algorithms.base.algorithm import Algorithm
from rlzoo.core.component import setting
from rlzoo.feed import FLAG, FLOAT, Feed, FeedSpec
from rlzoo.maths import trees
from rlzoo.maths.trees import Tree
from rlzoo.networks import Features, Optimizer, settings
from rlzoo.networks.encoders import EncoderChoice
from rlzoo.networks.features import Normalization
from rlzoo.samplers import MetaSampler
from rlzoo.spaces import ALL_SPACES


@dataclasses.dataclass(frozen=True)
class ContextLearner(Algorithm):
    """All tasks share its weights. What it knows of one is the `context` among its parameters."""

    action_spaces = ALL_SPACES
    takes_masks = adapts_by_context = True

    sampler: MetaSampler = setting(
        MetaSampler(episodes=1), "Draws tasks, and plays trials in them."
    )
    trial_episodes: int = setting(
        2, "Episodes of each task in training: the length of a trial.", at_least=1, at_most=1_000
    )
    normalize_observations: Normalization = settings.normalization_setting("auto")
    image_encoder: EncoderChoice = settings.encoder_setting()
    optimizer: Optimizer = settings.optimizer_setting()

    @property
    def inner_steps(self) -> int:
        return self.trial_episodes - 1

    @property
    def features(self) -> Features:
        return Features(self.spaces.observation, self.normalize_observations, self.image_encoder)

    @abc.abstractmethod
    def adapt(self, params: Tree, feed: Feed) -> Tree:
        """The parameters with a round [task, episode, time] taken into each task's `context`."""

    def step_spec(self) -> FeedSpec:
        step = {"observation": self.spaces.observation_spec, "action": self.spaces.action_spec}
        return {**step, "reward": FLOAT, "valid": FLAG}


def by_task(trials: Feed) -> Feed:
    """From [round, task, episode, time] to [task, episode, time], round by round."""
    paths = trees.swap_axes({key: x for key, x in trials.items() if key != "progress"})
    return tf.nest.map_structure(lambda x: tf.reshape(x, [x.shape[0], -1, *x.shape[3:]]), paths)


def lengths(paths: Feed) -> tf.Tensor:
    """Of episodes, as [task, episode]."""
    return tf.reduce_sum(tf.cast(paths["valid"], tf.int32), axis=-1)


def steps_at(paths: Feed, places: tf.Tensor) -> Feed:
    """Steps [task, place], where places count along a task's episodes without their padding.

    One past the end is the last step again, and is not `valid`.
    """
    tasks, episodes, room = paths["valid"].shape
    ends = tf.cumsum(lengths(paths), axis=1)
    within = tf.minimum(places, ends[:, -1:] - 1)
    is_before = within[..., None] >= ends[:, None]
    padding = tf.reduce_sum(tf.where(is_before, (room - lengths(paths))[:, None], 0), axis=-1)
    rows = tf.range(tasks)[:, None] * episodes * room + within + padding
    return {**trees.take(trees.merge_axes(paths, 3), rows), "valid": places == within}

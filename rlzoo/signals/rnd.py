"""Random network distillation (Burda et al. 2019)."""

import dataclasses

import tensorflow as tf

from rlzoo.core.component import setting
from rlzoo.feed import Feed
from rlzoo.maths import loops, random, statistics
from rlzoo.maths.trees import Tree
from rlzoo.networks import Features
from rlzoo.signals.learnt import LearntSignal
from rlzoo.spaces import Spaces


@dataclasses.dataclass(frozen=True)
class RND(LearntSignal):
    """Pays the error of imitating a fixed random network on the observation that a step reaches.

    Rewards are divided by the running standard deviation of a return that no episode ends.
    """

    outputs: int = setting(
        64, "Outputs of the target network and of the predictor.", at_least=1, at_most=16_384
    )

    def features(self, spaces: Spaces) -> Features:
        # A random network cannot learn to scale its inputs, so they must come scaled.
        features = super().features(spaces)
        return dataclasses.replace(features, normalize_images=self.normalize_observations)

    def init_params(self, spaces: Spaces, key: tf.Tensor) -> Tree:
        predictor, target = (self.init_encoder(spaces, k, self.outputs) for k in random.split(key))
        return {"predictor": predictor, "frozen": target}

    def init(self, spaces: Spaces, key: tf.Tensor) -> Tree:
        return {**super().init(spaces, key), "sum": tf.zeros([]), "sums": statistics.init_moments()}

    def reward(self, spaces: Spaces, state: Tree, rollout: Feed) -> tf.Tensor:
        return super().reward(spaces, state, rollout) * statistics.inverse_deviation(state["sums"])

    def score(self, spaces: Spaces, params: Tree, steps: Feed) -> tf.Tensor:
        predicted, target = (
            self.encode(spaces, params[name], steps["next_observation"])
            for name in ("predictor", "frozen")
        )
        return tf.reduce_mean(tf.square(predicted - tf.stop_gradient(target)), axis=-1)

    def losses(self, spaces: Spaces, params: Tree, steps: Feed, key: tf.Tensor) -> Feed:
        return {"loss": self.score(spaces, params, steps)}

    def observe(self, spaces: Spaces, state: Tree, rollout: Feed) -> Tree:
        def step(earlier: tf.Tensor, reward: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            total = reward + self.gamma * earlier
            return total, total

        state = super().observe(spaces, state, rollout)
        errors = self.scores(spaces, state, rollout)
        # Each environment's sum goes on from the mean of all, so the state suits any number.
        last, sums = loops.scan(step, tf.fill(errors.shape[1:], state["sum"]), errors)
        moments = statistics.update_moments(state["sums"], sums)
        return {**state, "sum": tf.reduce_mean(last), "sums": moments}

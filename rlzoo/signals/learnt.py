"""What signals share whose rewards come from a model that is fitted to each rollout."""

import abc
import dataclasses

import tensorflow as tf

from rlzoo.core.component import setting
from rlzoo.feed import Feed
from rlzoo.maths import loops, random, statistics, trees
from rlzoo.maths.annealing import Annealed, anneal
from rlzoo.maths.trees import Tree
from rlzoo.networks import MLP, Features, Network, Optimizer
from rlzoo.networks.encoders import EncoderChoice
from rlzoo.networks.settings import encoder_setting, optimizer_setting
from rlzoo.signals.signal import Signal
from rlzoo.spaces import Spaces

_OBSERVED = ("observation", "next_observation")


@dataclasses.dataclass(frozen=True)
class LearntSignal(Signal):
    """It pays nothing for the first rollout, which gives its model and its moments a start.

    In the steps that `score` and `losses` get, features stand in for the two observations.
    """

    network: Network = setting(MLP((64, 64), "silu"), "The shape of each of its networks.")
    image_encoder: EncoderChoice = encoder_setting()
    normalize_observations: bool = setting(True, "Standardise Boxes by running moments.")
    learning_rate: Annealed = setting(3e-4, "The learning rate.", at_least=0)
    epochs: int = setting(3, "Passes over each rollout.", at_least=1, at_most=10_000)
    batch_size: int = setting(256, "The minibatch size: samples in one gradient step.", at_least=1)
    optimizer: Optimizer = optimizer_setting()

    @abc.abstractmethod
    def init_params(self, spaces: Spaces, key: tf.Tensor) -> Tree: ...

    @abc.abstractmethod
    def score(self, spaces: Spaces, params: Tree, steps: Feed) -> tf.Tensor:
        """Each step's reward."""

    @abc.abstractmethod
    def losses(self, spaces: Spaces, params: Tree, steps: Feed, key: tf.Tensor) -> Feed:
        """Each step's `loss`, and whatever else is to be logged as a mean over steps."""

    def features(self, spaces: Spaces) -> Features:
        return Features(spaces.observation, self.normalize_observations, self.image_encoder)

    def init(self, spaces: Spaces, key: tf.Tensor) -> Tree:
        params, moments = self.init_params(spaces, key), self.features(spaces).init()
        return {"params": params, "optimizer": self.optimizer.init(params), "observations": moments}

    def reward(self, spaces: Spaces, state: Tree, rollout: Feed) -> tf.Tensor:
        return tf.where(state["optimizer"]["count"] > 0, self.scores(spaces, state, rollout), 0.0)

    def scores(self, spaces: Spaces, state: Tree, rollout: Feed) -> tf.Tensor:
        return self.features(spaces).over_time(
            lambda steps: self.score(spaces, state["params"], self.seen(spaces, state, steps)),
            _transitions(rollout),
        )

    def learn(
        self, spaces: Spaces, state: Tree, rollout: Feed, key: tf.Tensor
    ) -> tuple[Tree, Feed]:
        state = self.observe(spaces, state, rollout)
        rows, (order_key, loss_key) = trees.merge_axes(_transitions(rollout)), random.split(key)
        size, rate = rows["reward"].shape[0], anneal(self.learning_rate, rollout["progress"])
        indices, valid = random.minibatches(order_key, size, self.batch_size, self.epochs)

        def step(carry: Tree, index: tf.Tensor) -> tuple[Tree, Feed]:
            draw_key, key = random.split(random.fold_in(loss_key, index))
            steps = self.seen(spaces, state, trees.take(rows, indices[index]))
            if shown := rollout.get("demonstrations"):
                chosen = random.integers(draw_key, indices.shape[1:], shown["reward"].shape[0])
                steps["demonstrations"] = self.seen(spaces, state, trees.take(shown, chosen))

            def loss(params: Tree) -> tuple[tf.Tensor, Feed]:
                terms = self.losses(spaces, params, steps, key)
                means = {name: statistics.masked_mean(x, valid[index]) for name, x in terms.items()}
                return means["loss"], means

            *carry, outputs = self.optimizer.minimize(
                loss, carry[0], carry[1], rate, random.of_step(key, 0)
            )
            return carry, outputs

        start = [state["params"], state["optimizer"]]
        (params, moments), outputs = loops.repeat(step, start, indices.shape[0])
        return {**state, "params": params, "optimizer": moments}, outputs

    def observe(self, spaces: Spaces, state: Tree, rollout: Feed) -> Tree:
        """The state with its statistics brought up to date, before the model is fitted."""
        moments = self.features(spaces).update(state["observations"], rollout["next_observation"])
        return {**state, "observations": moments}

    def seen(self, spaces: Spaces, state: Tree, steps: Feed) -> Feed:
        features = self.features(spaces)
        normalizer = features.normalizer(state["observations"])
        return {**steps, **{key: features(steps[key], normalizer) for key in _OBSERVED}}

    def init_encoder(self, spaces: Spaces, key: tf.Tensor, outputs: int) -> Tree:
        """The weights for `encode`."""
        features, (image_key, network_key) = self.features(spaces), random.split(key)
        return {
            "images": features.init_encoders(image_key),
            "network": self.network.init(network_key, features.size, outputs),
        }

    def encode(self, spaces: Spaces, weights: Tree, features: Tree) -> tf.Tensor:
        x = self.features(spaces).embed(weights["images"], features)
        return self.network.apply(weights["network"], x)


def _transitions(rollout: Feed) -> Feed:
    return {key: x for key, x in rollout.items() if key not in ("progress", "demonstrations")}

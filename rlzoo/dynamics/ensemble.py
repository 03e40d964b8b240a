"""An ensemble of regressors, fitted until held-out rows stop improving (Janner et al. 2019)."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from rlzoo.component import Component, SettingError, setting
from rlzoo.feed import Feed
from rlzoo.maths import gradients, loops, random, trees
from rlzoo.maths.holdout import Rows
from rlzoo.maths.trees import Tree
from rlzoo.networks import MLP, Network

# From transitions to `inputs`, `targets`, and the flags `ends`, of which there is one or none.
Examples = Callable[[Feed], Feed]

_LOG_VARIANCE_RANGE = (-10.0, 0.5)


@dataclasses.dataclass(frozen=True)
class Ensemble(Component):
    """Networks that each predict the change of state, the reward and termination.

    `reward` and `terminated` replace what would be learnt. Each maps a batch of (observation,
    action, next_observation) in the environment's units to one value a row, in TensorFlow.
    """

    members: int = setting(5, "Networks, each with its own resample.", at_least=1, at_most=256)
    elites: int | None = setting(None, "The best so many predict. None is all.", at_least=1)
    gaussian: bool = setting(True, "Predict a variance too, and sample from it.")
    network: Network = setting(MLP((100, 100, 100), "silu", "glorot"), "Each member.")
    learning_rate: float = setting(1e-3, "Adam's step size.", at_least=0)
    batch_size: int = setting(64, "Rows in one step.", at_least=1, at_most=2**20)
    weight_decay: float = setting(1e-5, "Weight of half the kernels' squares.", at_least=0)
    holdout: float = setting(0.2, "The share of rows held out.", at_least=0.01, at_most=0.5)
    patience: int = setting(5, "Ends a fit: epochs in which no member gained 1%.", at_least=1)
    max_epochs: int = setting(50, "Ends it in any case.", at_least=1, at_most=10**6)
    reward: Callable[..., Any] | None = setting(None, "A known reward. None learns it.")
    terminated: Callable[..., Any] | None = setting(None, "A known termination. None learns it.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.elite_count > self.members:
            message = f"Ensemble.elites is {self.elites}, of only {self.members} members."
            raise SettingError(message, "elites")

    @property
    def elite_count(self) -> int:
        return self.elites or self.members

    def init(self, key: tf.Tensor, inputs: int, targets: int, ends: int) -> Tree:
        outputs = (2 if self.gaussian else 1) * targets + ends
        members = [self.network.init(k, inputs, outputs) for k in random.split(key, self.members)]
        return {
            "weights": trees.stack(members),
            "inputs": {"mean": tf.zeros([inputs]), "deviation": tf.ones([inputs])},
            "targets": {"mean": tf.zeros([targets]), "deviation": tf.ones([targets])},
            "elites": tf.range(self.elite_count),
        }

    def outputs(self, state: Tree, inputs: tf.Tensor) -> Feed:
        """`mean`, `log_variance` and the logits `ends`, standardised, as [members, batch, ...]."""
        outputs = self.network.apply_stack(state["weights"], _standard(inputs, state["inputs"]))
        size = state["targets"]["mean"].shape[0]
        if not self.gaussian:
            return {"mean": outputs[..., :size], "ends": outputs[..., size:]}
        mean, raw, ends = tf.split(outputs, [size, size, -1], axis=-1)
        lowest, highest = _LOG_VARIANCE_RANGE
        log_variance = lowest + tf.nn.softplus(highest - tf.nn.softplus(highest - raw) - lowest)
        return {"mean": mean, "log_variance": log_variance, "ends": ends}

    def predict(self, state: Tree, inputs: tf.Tensor, elite: tf.Tensor) -> Feed:
        """Each row's `mean`, `deviation` and `ends` in raw units, by the elite of that rank."""
        weights = trees.take(state["weights"], state["elites"])
        chosen = tf.one_hot(elite, self.elite_count, True, False, axis=0)[..., None]
        outputs = tf.nest.map_structure(
            lambda x: tf.reduce_sum(tf.where(chosen, x, 0.0), axis=0),
            self.outputs({**state, "weights": weights}, inputs),
        )
        shift, scale = state["targets"]["mean"], state["targets"]["deviation"]
        spread = tf.exp(0.5 * outputs["log_variance"]) if self.gaussian else 0.0 * outputs["mean"]
        mean = shift + scale * outputs["mean"]
        return {"mean": mean, "deviation": scale * spread, "ends": outputs["ends"]}

    def loss(self, state: Tree, batch: Feed) -> tf.Tensor:
        """Summed over the members, whose own batches lie along the first axis."""
        outputs = self.outputs(state, batch["inputs"])
        terms = tf.square(outputs["mean"] - _standard(batch["targets"], state["targets"]))
        if self.gaussian:
            terms = terms * tf.exp(-outputs["log_variance"]) + outputs["log_variance"]
        surprise = tf.nn.sigmoid_cross_entropy_with_logits(batch["ends"], outputs["ends"])
        fit = tf.reduce_mean(tf.concat([terms, surprise], axis=-1), axis=[1, 2])
        kernels = [leaf for leaf in tf.nest.flatten(state["weights"]) if leaf.shape.rank > 2]
        return tf.reduce_sum(fit) + self.weight_decay * tf.add_n(list(map(tf.nn.l2_loss, kernels)))

    def errors(self, state: Tree, rows: Rows, examples: Examples) -> tf.Tensor:
        """Each member's mean squared error, in standard units so that no wide column decides."""

        def total(steps: Feed, weights: tf.Tensor) -> tf.Tensor:
            batch = examples(steps)
            outputs = self.outputs(state, batch["inputs"])
            misses = outputs["mean"] - _standard(batch["targets"], state["targets"])
            misses = tf.concat([misses, tf.sigmoid(outputs["ends"]) - batch["ends"]], axis=-1)
            return tf.reduce_sum(weights * tf.reduce_mean(tf.square(misses), axis=-1), axis=-1)

        errors = rows.mean(total)
        return tf.where(tf.math.is_nan(errors), math.inf, errors)

    def draw(self, rows: Rows, key: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
        """The indices [members, batch] of a step, each member's from its own resample."""
        order_key, *resample_keys = random.split(key, 1 + self.members)
        index = rows.minibatch(order_key, step, self.batch_size)
        if self.members == 1:
            return index[None]
        return tf.stack([random.hashed(key, index, rows.count) for key in resample_keys])

    def fit(
        self, state: Tree, training: Rows, held_out: Rows, examples: Examples, key: tf.Tensor
    ) -> tuple[Tree, Feed]:
        """Goes on from the state's weights, and leaves each member with the best that it had."""
        moments = {
            "inputs": training.moments(lambda steps: examples(steps)["inputs"]),
            "targets": training.moments(lambda steps: examples(steps)["targets"]),
        }
        state, batches = {**state, **moments}, training.batches(self.batch_size)

        def step(carry: Tree, _: tf.Tensor) -> tuple[Tree, Tree]:
            weights, adam = carry
            index = self.draw(training, key, tf.cast(adam["count"], tf.int32))
            batch = examples(training.take(tf.reshape(index, [-1])))
            batch = trees.split_axis(batch, self.members, self.batch_size)
            gradient, _ = gradients.gradient(
                lambda weights: (self.loss({**state, "weights": weights}, batch), ()), weights
            )
            return gradients.adam(weights, gradient, adam, self.learning_rate), ()

        def epoch(carry: Tree, number: tf.Tensor) -> tuple[Tree, Tree]:
            learning, _ = loops.repeat(step, carry["learning"], batches)
            errors = self.errors({**state, "weights": learning[0]}, held_out, examples)
            gained = errors < 0.99 * carry["best"][1]
            return {
                "learning": learning,
                "best": trees.select(gained, (learning[0], errors), carry["best"]),
                "idle": tf.where(tf.reduce_any(gained), 0, carry["idle"] + 1),
                "epochs": number + 1,
            }, ()

        start = {
            "learning": (state["weights"], gradients.init_adam(state["weights"])),
            "best": (state["weights"], self.errors(state, held_out, examples)),
            "idle": tf.constant(0),
            "epochs": tf.constant(0),
        }
        end, _ = loops.repeat(
            epoch, start, self.max_epochs, stop=lambda x: x["idle"] >= self.patience
        )
        weights, errors = end["best"]
        elites = self.choose_elites(errors)
        outputs = {"model_error": tf.reduce_mean(tf.gather(errors, elites))}
        return {**state, "weights": weights, "elites": elites}, {
            **outputs,
            "model_epochs": end["epochs"],
        }

    def choose_elites(self, errors: tf.Tensor) -> tf.Tensor:
        return tf.sort(tf.argsort(errors, stable=True)[: self.elite_count])


def _standard(x: tf.Tensor, moments: Tree) -> tf.Tensor:
    return (x - moments["mean"]) / moments["deviation"]

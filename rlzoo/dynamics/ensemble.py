"""An ensemble of regressors, deterministic or Gaussian (Chua et al. 2018)."""

import dataclasses
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from rlzoo.core.component import SettingError, setting
from rlzoo.dynamics.fit import Fitting, no_moments, standard
from rlzoo.feed import Feed
from rlzoo.maths import random, trees
from rlzoo.maths.holdout import Rows
from rlzoo.maths.trees import Tree
from rlzoo.networks import MLP, Network

# From transitions to `inputs` and `targets`.
Examples = Callable[[Feed], Feed]

_LOG_VARIANCE_RANGE = (-10.0, 0.5)


@dataclasses.dataclass(frozen=True)
class Ensemble(Fitting):
    """Networks that each predict the change of state and the reward, and one for termination.

    `reward` and `terminated` replace what would be learnt. Each maps a batch of (observation,
    action, next_observation) in the environment's units to one value a row, in TensorFlow.
    """

    members: int = setting(
        5,
        "The ensemble's size. Each member has its own bootstrap resample.",
        at_least=1,
        at_most=256,
    )
    elites: int | None = setting(
        None, "How many of the best members predict. None is all.", at_least=1
    )
    gaussian: bool = setting(True, "Predict a variance too, and sample from it.")
    network: Network = setting(
        MLP((100, 100, 100), "silu", "glorot"), "The network of each member."
    )
    reward: Callable[..., Any] | None = setting(None, "A known reward function. None learns it.")
    terminated: Callable[..., Any] | None = setting(
        None, "A known termination function. None learns it."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.elite_count > self.members:
            message = f"Ensemble.elites is {self.elites}, of only {self.members} members."
            raise SettingError(message, "elites")

    @property
    def elite_count(self) -> int:
        return self.elites or self.members

    def init(self, key: tf.Tensor, inputs: int, targets: int) -> Tree:
        outputs = (2 if self.gaussian else 1) * targets
        members = [self.network.init(k, inputs, outputs) for k in random.split(key, self.members)]
        return {
            "weights": trees.stack(members),
            "inputs": no_moments(inputs),
            "targets": no_moments(targets),
            "elites": tf.range(self.elite_count),
        }

    def outputs(self, state: Tree, inputs: tf.Tensor) -> Feed:
        """`mean` and any `log_variance`, standardised, as [members, batch, targets]."""
        outputs = self.network.apply_stack(state["weights"], standard(inputs, state["inputs"]))
        if not self.gaussian:
            return {"mean": outputs}
        (mean, raw), (lowest, highest) = tf.split(outputs, 2, axis=-1), _LOG_VARIANCE_RANGE
        log_variance = lowest + tf.nn.softplus(highest - tf.nn.softplus(highest - raw) - lowest)
        return {"mean": mean, "log_variance": log_variance}

    def predict(self, state: Tree, inputs: tf.Tensor, elite: tf.Tensor) -> Feed:
        """Each row's `mean` and `deviation` in raw units, by the elite of that rank."""
        weights = trees.take(state["weights"], state["elites"])
        chosen = tf.one_hot(elite, self.elite_count, True, False, axis=0)[..., None]
        outputs = tf.nest.map_structure(
            lambda x: tf.reduce_sum(tf.where(chosen, x, 0.0), axis=0),
            self.outputs({**state, "weights": weights}, inputs),
        )
        shift, scale = state["targets"]["mean"], state["targets"]["deviation"]
        spread = tf.exp(0.5 * outputs["log_variance"]) if self.gaussian else 0.0 * outputs["mean"]
        return {"mean": shift + scale * outputs["mean"], "deviation": scale * spread}

    def loss(self, state: Tree, batch: Feed) -> tf.Tensor:
        """Summed over the members, whose own batches lie along the first axis."""
        outputs = self.outputs(state, batch["inputs"])
        terms = tf.square(outputs["mean"] - standard(batch["targets"], state["targets"]))
        if self.gaussian:
            terms = terms * tf.exp(-outputs["log_variance"]) + outputs["log_variance"]
        return tf.reduce_sum(tf.reduce_mean(terms, axis=[1, 2]))

    def errors(self, state: Tree, batch: Feed) -> tf.Tensor:
        """Squared, as [members, batch], and in standard units so that no wide column decides."""
        targets = standard(batch["targets"], state["targets"])
        return tf.reduce_mean(tf.square(self.outputs(state, batch["inputs"])["mean"] - targets), -1)

    def fit(
        self, state: Tree, rows: tuple[Rows, Rows], examples: Examples, key: tf.Tensor
    ) -> tuple[Tree, Feed]:
        """Goes on from the state's weights, with the rows to train on and those held out."""
        moments = {
            "inputs": rows[0].moments(lambda steps: examples(steps)["inputs"]),
            "targets": rows[0].moments(lambda steps: examples(steps)["targets"]),
        }

        def loss(weights: Tree, steps: Feed) -> tf.Tensor:
            batch = trees.split_axis(examples(steps), self.members, self.batch_size)
            return self.loss({**moments, "weights": weights}, batch)

        def error(weights: Tree, steps: Feed) -> tf.Tensor:
            return self.errors({**moments, "weights": weights}, examples(steps))

        weights, errors, epochs = self.train(state["weights"], loss, error, rows, key)
        elites = self.choose_elites(errors)
        outputs = {"model_error": tf.reduce_mean(tf.gather(errors, elites)), "model_epochs": epochs}
        return {**state, **moments, "weights": weights, "elites": elites}, outputs

    def choose_elites(self, errors: tf.Tensor) -> tf.Tensor:
        return tf.sort(tf.argsort(errors, stable=True)[: self.elite_count])

"""Training a stack of networks until held-out rows stop improving (Janner et al. 2019)."""

import dataclasses
import math
from collections.abc import Callable

import tensorflow as tf

from rlzoo.core.component import Component, setting
from rlzoo.feed import Feed
from rlzoo.maths import loops, random, trees
from rlzoo.maths.annealing import adjustable
from rlzoo.maths.holdout import Rows
from rlzoo.maths.trees import Tree
from rlzoo.networks import Optimizer
from rlzoo.networks.settings import optimizer_setting


@dataclasses.dataclass(frozen=True)
class Fitting(Component):
    """How the networks of an `Ensemble` are trained."""

    learning_rate: float = setting(1e-3, "The learning rate.", at_least=0)
    batch_size: int = setting(
        64, "The minibatch size: rows in one gradient step.", at_least=1, at_most=2**20
    )
    weight_decay: float = setting(
        1e-5, "L2 weight decay: the weight of half the kernels' squares.", at_least=0
    )
    holdout: float = setting(
        0.2, "The share held out for validation, rounded to 1 in n.", at_least=0.01, at_most=0.5
    )
    patience: int = setting(5, "Early stopping: epochs in which no member gained 1%.", at_least=1)
    max_epochs: int = setting(50, "The most epochs of one fit.", at_least=1, at_most=10**6)
    optimizer: Optimizer = optimizer_setting()

    def draw(self, rows: Rows, members: int, key: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
        """The indices [members, batch] of a step. Each of several has its own resample."""
        order_key, *resample_keys = random.split(key, 1 + members)
        index = rows.minibatch(order_key, step, self.batch_size)
        if members == 1:
            return index[None]
        return tf.stack([random.hashed(key, index, rows.count) for key in resample_keys])

    def train(
        self,
        weights: Tree,
        loss: Callable[[Tree, Feed], tf.Tensor],
        error: Callable[[Tree, Feed], tf.Tensor],
        rows: tuple[Rows, Rows],
        key: tf.Tensor,
    ) -> tuple[Tree, tf.Tensor, tf.Tensor]:
        """Each member's best weights and their held-out error, and the epochs that it took.

        `loss` takes the members' batches end to end. `error` takes one for all, and gives
        [members, batch].
        """
        (training, held_out), members = rows, tf.nest.flatten(weights)[0].shape[0]

        def errors(weights: Tree) -> tf.Tensor:
            means = held_out.mean(
                lambda steps, real: tf.reduce_sum(real * error(weights, steps), -1)
            )
            return tf.where(tf.math.is_nan(means), math.inf, means)

        def step(carry: Tree, _: tf.Tensor) -> tuple[Tree, Tree]:
            count = tf.cast(carry[1]["count"], tf.int32)
            steps = training.take(tf.reshape(self.draw(training, members, key, count), [-1]))
            weights, moments, _ = self.optimizer.minimize(
                lambda w: (loss(w, steps) + adjustable(self.weight_decay) * _kernel_squares(w), ()),
                *(*carry, adjustable(self.learning_rate), random.of_step(key, count)),
            )
            return (weights, moments), ()

        def epoch(carry: Tree, number: tf.Tensor) -> tuple[Tree, Tree]:
            learning, _ = loops.repeat(step, carry["learning"], training.batches(self.batch_size))
            found = errors(learning[0])
            gained = found < 0.99 * carry["best"][1]
            return {
                "learning": learning,
                "best": trees.select(gained, (learning[0], found), carry["best"]),
                "idle": tf.where(tf.reduce_any(gained), 0, carry["idle"] + 1),
                "epochs": number + 1,
            }, ()

        start = {
            "learning": (weights, self.optimizer.init(weights)),
            "best": (weights, errors(weights)),
            "idle": tf.constant(0),
            "epochs": tf.constant(0),
        }
        end, _ = loops.repeat(
            epoch, start, self.max_epochs, stop=lambda x: x["idle"] >= self.patience
        )
        return *end["best"], end["epochs"]


def standard(x: tf.Tensor, moments: Tree) -> tf.Tensor:
    return (x - moments["mean"]) / moments["deviation"]


def no_moments(size: int) -> Tree:
    return {"mean": tf.zeros([size]), "deviation": tf.ones([size])}


def _kernel_squares(weights: Tree) -> tf.Tensor:
    return tf.add_n([tf.nn.l2_loss(x) for x in tf.nest.flatten(weights) if x.shape.rank > 2])

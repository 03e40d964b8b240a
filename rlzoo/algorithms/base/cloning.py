"""Behavioural cloning (Pomerleau 1989): fitting a policy to the actions of demonstrations."""

import dataclasses
import functools

import tensorflow as tf

from rlzoo.buffers import FromDemonstrations
from rlzoo.core.component import setting
from rlzoo.feed import FLAG, Feed, batch_spec
from rlzoo.maths import loops, random, statistics, trees
from rlzoo.maths.annealing import Annealed, anneal
from rlzoo.maths.trees import Tree
from rlzoo.networks import Actor, Optimizer
from rlzoo.networks.settings import optimizer_setting
from rlzoo.schedule import Method, Update
from rlzoo.spaces import Spaces

# All that the greedy action depends on.
CLONED = ("encoders", "memory/policy", "policy/network", "policy/value")


@dataclasses.dataclass(frozen=True)
class Cloning(FromDemonstrations):
    """Fits the policy to demonstrations, with an optimiser of its own."""

    learning_rate: Annealed = setting({0.0: 1e-3, 0.5: 0.0}, "The learning rate.", at_least=0)
    epochs: int = setting(3, "Passes over each draw of demonstrations.", at_least=1, at_most=10_000)
    batch_size: int = setting(256, "The minibatch size: samples in one gradient step.", at_least=1)
    optimizer: Optimizer = optimizer_setting()

    def init_optimizer(self, params: Tree) -> Tree:
        """What a state keeps under `cloning`."""
        return self.optimizer.init(trees.subset(params, CLONED))

    def stage(
        self, actor: Actor, spaces: Spaces, method: Method | None = None, every: int | None = None
    ) -> Update:
        """The update that calls `imitate`, or another method, on a draw."""
        in_order = actor.torso.has_carry
        step = {"observation": spaces.observation_spec, "action": spaces.action_spec, "first": FLAG}
        spec, buffer = batch_spec(step, axes=1 + in_order), self.demonstration_buffer(in_order)
        method = method or functools.partial(self.imitate, actor)
        return Update(buffer, self.samples, method, spec, every=every)

    def imitate(self, actor: Actor, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        params, rate = state["params"], anneal(self.learning_rate, feed["progress"])
        steps = actor.perceive(state, {k: x for k, x in feed.items() if k != "progress"})
        if actor.torso.has_carry:
            steps["carry"] = actor.torso.recall(params, steps, "policy")
        else:
            steps = tf.nest.map_structure(lambda x: x[None], steps)
        batches = actor.torso.minibatches(steps, key, self.batch_size, self.epochs)

        def step(carry: Tree, index: tf.Tensor) -> tuple[Tree, Feed]:
            def loss(weights: Tree) -> tuple[tf.Tensor, Feed]:
                drawn = actor.head.perturbed(weights["policy"], random.of_step(key, -1 - index))
                return cloning_loss(actor, batches[index], {**weights, "policy": drawn})

            *carry, outputs = self.optimizer.minimize(
                loss, carry[0], carry[1], rate, random.of_step(key, index)
            )
            return carry, outputs

        # Once the rate is down to 0, one step still shows how far the policy has gone its own way.
        count = tf.where(rate > 0, len(batches), 1)
        start = [trees.subset(params, CLONED), state["cloning"]]
        (weights, moments), outputs = loops.repeat(step, start, count)
        weights = trees.select(rate > 0, weights, start[0])
        state = {**state, "params": trees.merged(params, weights), "cloning": moments}
        return state, {"cloning": {**outputs, "learning_rate": rate}}


def cloning_loss(actor: Actor, steps: Feed, weights: Tree) -> tuple[tf.Tensor, Feed]:
    x, rows = actor.torso.unroll(weights, steps, ["policy"]), trees.merge_axes(steps)
    errors = actor.head.imitation_error(
        weights["policy"], x["policy"], rows.get("allowed"), rows["action"]
    )
    loss = statistics.masked_mean(errors, rows["valid"])
    return loss, {"loss": loss}

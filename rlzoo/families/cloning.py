"""Behavioural cloning (Pomerleau 1989): fitting a policy to the actions of demonstrations."""

import dataclasses

import tensorflow as tf

from rlzoo.buffers import FromDemonstrations
from rlzoo.component import setting
from rlzoo.families.stochastic_actor import StochasticActor
from rlzoo.feed import FLAG, Feed, batch_spec
from rlzoo.maths import gradients, loops, statistics
from rlzoo.maths.annealing import Annealed, anneal
from rlzoo.maths.trees import Tree
from rlzoo.schedule import Update


@dataclasses.dataclass(frozen=True)
class Cloning(FromDemonstrations):
    """Fits the policy to demonstrations, with an Adam of its own."""

    learning_rate: Annealed = setting({0.0: 1e-3, 0.5: 0.0}, "Adam's step size.", at_least=0)
    epochs: int = setting(3, "Passes over each draw.", at_least=1, at_most=10_000)
    batch_size: int = setting(256, "Samples in one gradient step.", at_least=1)

    def stage(self, actor: StochasticActor, method: str) -> Update:
        """The update that calls a method of the actor on a draw."""
        spaces, in_order = actor.spaces, actor.trunk.has_carry
        step = {"observation": spaces.observation_spec, "action": spaces.action_spec, "first": FLAG}
        spec = batch_spec(step, axes=2 if in_order else 1)
        return Update(self.demonstration_buffer(in_order), self.samples, method, spec)

    def imitate(
        self, actor: StochasticActor, state: Tree, adam: Tree, feed: Feed, key: tf.Tensor
    ) -> tuple[Tree, Tree, Feed]:
        """The actor's `params` and that Adam's moments after a draw, and what to log."""
        params, rate = state["params"], anneal(self.learning_rate, feed["progress"])
        steps = actor.perceive(state, feed)
        if actor.trunk.has_carry:
            steps["carry"] = actor.trunk.recall(params, steps, "policy")
        else:
            steps = tf.nest.map_structure(lambda x: x[None], steps)
        batches = actor.trunk.minibatches(steps, key, self.batch_size, self.epochs)

        def step(carry: Tree, index: tf.Tensor) -> tuple[Tree, Feed]:
            weights, adam = carry
            gradient, outputs = gradients.gradient(
                lambda weights: cloning_loss(actor, weights, batches[index]), weights
            )
            return gradients.adam(weights, gradient, adam, rate), outputs

        # Once the rate is down to 0, one step still shows how far the policy has gone its own way.
        count = tf.where(rate > 0, len(batches), 1)
        (weights, adam), outputs = loops.repeat(step, (cloned(params), adam), count)
        policy = {**params["policy"], **weights["policy"]}
        memory = {**params["memory"], **weights["memory"]}
        params = {**params, "encoders": weights["encoders"], "policy": policy, "memory": memory}
        return params, adam, {"cloning": {**outputs, "learning_rate": rate}}


def cloned(params: Tree) -> Tree:
    """The weights that cloning moves: all that the greedy action depends on."""
    return {
        "encoders": params["encoders"],
        "memory": {head: cell for head, cell in params["memory"].items() if head == "policy"},
        "policy": {"network": params["policy"]["network"]},
    }


def cloning_loss(actor: StochasticActor, weights: Tree, steps: Feed) -> tuple[tf.Tensor, Feed]:
    policy, _, rows = actor.replay(weights, steps)
    loss = statistics.masked_mean(policy.imitation_error(rows["action"]), rows["valid"])
    return loss, {"loss": loss}

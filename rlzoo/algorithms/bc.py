"""Behavioural cloning (Pomerleau 1989), which takes no step in the environment."""

import dataclasses

import tensorflow as tf

from rlzoo.buffers import Buffer, OnPolicy
from rlzoo.component import fixed, setting
from rlzoo.families.cloning import Cloning, cloned
from rlzoo.families.stochastic_actor import StochasticActor
from rlzoo.feed import Feed
from rlzoo.maths import gradients
from rlzoo.maths.annealing import Annealed
from rlzoo.maths.trees import Tree
from rlzoo.registry import register
from rlzoo.samplers import Rollouts, Sampler
from rlzoo.schedule import Phase, Updates


@register("bc")
@dataclasses.dataclass(frozen=True)
class BC(StochasticActor, Cloning):
    """Behavioural cloning: supervised learning of the actions in demonstrations."""

    gamma: float = fixed(1.0)
    sampler: Sampler = fixed(Rollouts())
    buffer: Buffer = fixed(OnPolicy())

    iterations: int = setting(400, "Draws to learn from. Schedules span them.", at_least=1)
    learning_rate: Annealed = setting({0.0: 3e-3, 1.0: 0.0}, "Adam's step size.", at_least=0)

    def init(self, key: tf.Tensor) -> Tree:
        params = cloned(self.init_params(key))
        return {
            "params": params,
            "adam": gradients.init_adam(params),
            "observations": self.features.init(),
            "iterations": tf.constant(0, tf.int64),
        }

    def schedule(self) -> list[Phase]:
        return [Phase([self.stage(self, "optimize_policy")], until=Updates(self.iterations))]

    def optimize_policy(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        done, moments = state["iterations"], state["observations"]
        state = {**state, "observations": self.features.update(moments, feed["observation"])}
        feed = {**feed, "progress": done / self.iterations}
        params, adam, outputs = self.imitate(self, state, state["adam"], feed, key)
        state = {**state, "params": params, "adam": adam, "iterations": done + 1}
        return state, {**outputs, "iteration": done + 1}

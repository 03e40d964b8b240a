"""XQC (Palenicek et al. 2025): CrossQ with targets, categorical critics and unit weights."""

import dataclasses
from typing import Any

import tensorflow as tf

from rlzoo.algorithms.crossq import CrossQ
from rlzoo.core.component import setting, with_default
from rlzoo.core.registry import register
from rlzoo.feed import FLOAT, Feed, FeedSpec, batch_spec
from rlzoo.maths import modes, random, reward_scales, trees
from rlzoo.maths.annealing import Annealed
from rlzoo.maths.trees import Tree
from rlzoo.networks import Adam, BatchNormMLP, CategoricalHead, MeanAction, Network, Optimizer
from rlzoo.networks.critics import DistributionalCritics
from rlzoo.networks.normalized import unit_norm
from rlzoo.samplers import Processor
from rlzoo.samplers.processors import SumRewards

_ACTOR, _CRITIC = (BatchNormMLP((width,) * 4, "before") for width in (64, 128))
# Rewards are scaled so that returns lie within plus or minus this.
_RANGE = 5.0


@register("xqc")
@dataclasses.dataclass(frozen=True)
class XQC(CrossQ):
    """XQC, off-policy: batch norm, unit weights and a cross-entropy keep critics easy to fit."""

    tracked = CrossQ.trained["value"]

    tau: float = setting(0.005, "Polyak coefficient of the target networks.", above=0, at_most=1)
    atoms: int = setting(
        101, "Atoms of a critic's categorical distribution.", at_least=2, at_most=10_000
    )
    weight_norm: bool = setting(
        True, "Weight normalisation: keep each unit's incoming weights at length 1."
    )
    policy_network: Network = with_default(CrossQ, "policy_network", _ACTOR)
    critic_network: Network = with_default(CrossQ, "critic_network", _CRITIC)
    optimizer: Optimizer = with_default(CrossQ, "optimizer", Adam())
    learning_rate: Annealed = with_default(CrossQ, "learning_rate", {0.0: 1e-3, 1.0: 1e-4})
    temperature: float = with_default(CrossQ, "temperature", 0.01)

    @property
    def value(self) -> DistributionalCritics:
        form = CategoricalHead(self.atoms, -_RANGE, _RANGE)
        return DistributionalCritics(self.critic_network, self.spaces.action, self.critics, form)

    @property
    def processors(self) -> list[Processor]:
        return [*super().processors, SumRewards(self.gamma)]

    def feed_spec(self) -> FeedSpec:
        return {**super().feed_spec(), **batch_spec({"return": FLOAT})}

    def init_params(self, key: tf.Tensor) -> Tree:
        return self._projected(self._projected(super().init_params(key), "policy"), "value")

    def init(self, key: tf.Tensor) -> Tree:
        return {**super().init(key), "returns": reward_scales.init()}

    def descend(self, state: Tree, name: str, *arguments: Any, **named: Any) -> tuple[Tree, Feed]:
        state, outputs = super().descend(state, name, *arguments, **named)
        return {**state, "params": self._projected(state["params"], name)}, outputs

    def move_critics(
        self, state: Tree, batch: Feed, actions: MeanAction, bonus: tf.Tensor, key: tf.Tensor
    ) -> tuple[Tree, Feed]:
        form, target = self.value.form, self.targets(state)
        returns = reward_scales.updated(state["returns"], batch["return"], batch["reward"])
        unit = reward_scales.unit(returns, _RANGE)

        def atoms(params: Tree, critics: Tree, next_x: tf.Tensor) -> Any:
            x = tf.concat([self.torso.now(params, batch, "value"), next_x], axis=0)
            halves = (tf.split(z, 2, axis=1) for z in self.value.atoms(critics, x, actions))
            return zip(*halves, strict=True)

        # The targets too go by the statistics of the joint batch.
        critics = modes.training(target["value"], random.fold_in(key, 0))
        _, later = atoms(target, critics, self.torso.next(target, batch, "value"))
        discount = tf.where(batch["terminated"], 0.0, batch["discount"])
        reward, later = batch["reward"] / unit, self.value.lowest(later)
        targets = form.targets(later, reward + discount * bonus, discount)
        next_x = self.torso.next(state["params"], batch, "value")

        def loss(params: Tree) -> tuple[tf.Tensor, Feed]:
            now, _ = atoms(params, params["value"], next_x)
            losses = tf.add_n([form.losses(z, targets)[0] for z in now])
            total, q = tf.reduce_mean(batch["weight"] * losses), unit * form.mean(now[0])
            return total, {"critic_loss": total, "q": tf.reduce_mean(q), "td_error": losses}

        state, outputs = self.descend(state, "value", loss, batch, key)
        returns = reward_scales.widened(returns, unit * (reward + discount * form.mean(later)))
        return self.track({**state, "returns": returns}, self.tau), {**outputs, "reward_unit": unit}

    def action_values(self, state: Tree, observation: Tree, carry: Tree, action: Tree) -> tf.Tensor:
        unit = reward_scales.unit(state["returns"], _RANGE)
        return unit * super().action_values(state, observation, carry, action)

    def _projected(self, params: Tree, head: str) -> Tree:
        return trees.merged(params, {head: unit_norm(params[head])} if self.weight_norm else {})

"""Multi-Agent PPO (Yu et al. 2022)."""

import dataclasses

import tensorflow as tf

from rlzoo.algorithms.ippo import IPPO
from rlzoo.maths.trees import Tree
from rlzoo.networks.teams import joint_vector
from rlzoo.registry import register


@register("mappo")
@dataclasses.dataclass(frozen=True)
class MAPPO(IPPO):
    """Multi-Agent PPO: IPPO whose value networks see every agent's observation."""

    def value_inputs(self) -> list[int]:
        return [self.features.size] * len(self.team.groups)

    def values(self, weights: Tree, features: list[tf.Tensor], present: tf.Tensor) -> tf.Tensor:
        x = joint_vector(self.team, present, features)
        groups = zip(self.critic_stacks, weights, strict=True)
        return tf.concat([stack.central(self.value_network, w, x) for stack, w in groups], 0)

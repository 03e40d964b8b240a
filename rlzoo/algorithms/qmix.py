"""QMIX (Rashid et al. 2018)."""

import dataclasses

import tensorflow as tf

from rlzoo.algorithms.base.per_agent import state_setting
from rlzoo.algorithms.vdn import VDN
from rlzoo.core.component import setting
from rlzoo.core.registry import register
from rlzoo.maths.trees import Tree
from rlzoo.networks import MLP, Network
from rlzoo.networks.mixers import MonotonicMixer
from rlzoo.networks.team_heads import joint_input, joint_size


@register("qmix")
@dataclasses.dataclass(frozen=True)
class QMIX(VDN):
    """QMIX, off-policy and multi-agent: VDN with a monotonic mixing network in place of the sum."""

    hypernetwork: Network = setting(
        MLP((64,), "relu", "fan_in"), "The hypernetwork, which makes the mixing network's weights."
    )
    mixer_width: int = setting(
        32, "Width of the mixing network's hidden layer.", at_least=1, at_most=4_096
    )
    global_state: bool = state_setting("mixer")

    @property
    def needs_state(self) -> bool:
        return self.global_state

    @property
    def value(self) -> MonotonicMixer:
        team, features = self.per_agent.team, self.features
        inputs = joint_size(team, features.size) + features.state_size
        return MonotonicMixer(self.hypernetwork, self.mixer_width, len(team.agents), inputs)

    def mixed(self, params: Tree, features: Tree, q: tf.Tensor) -> tf.Tensor:
        x = self.features.embed(params["encoders"], features)
        return self.value(params["value"], joint_input(self.per_agent.team, x, x["active"]), q)

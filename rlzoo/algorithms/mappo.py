"""Multi-Agent PPO (Yu et al. 2022)."""

import dataclasses
from typing import Any

from rlzoo.algorithms.base.per_agent import state_setting
from rlzoo.algorithms.ippo import IPPO
from rlzoo.core.registry import register


@register("mappo")
@dataclasses.dataclass(frozen=True)
class MAPPO(IPPO):
    """Multi-Agent PPO, on-policy: IPPO with centralised critics, which see every observation."""

    global_state: bool = state_setting()

    @property
    def needs_state(self) -> bool:
        return self.global_state

    @property
    def value(self) -> Any:
        features = self.torso.features
        return self.per_agent.central_values(self.value_network, len(self.signals), features)

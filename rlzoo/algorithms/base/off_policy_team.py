"""The base of teams that learn from replay."""

import abc
import dataclasses
from typing import Any

from rlzoo.algorithms.base.off_policy import UniformPolicy
from rlzoo.algorithms.base.off_policy_agent import OffPolicyAgent
from rlzoo.algorithms.base.per_agent import PerAgent
from rlzoo.feed import FeedSpec
from rlzoo.networks import Torso
from rlzoo.networks.heads import Uniform
from rlzoo.signals.team_mix import TeamMix
from rlzoo.spaces import Spaces


@dataclasses.dataclass(frozen=True)
class OffPolicyTeam(OffPolicyAgent):
    """An `OffPolicyAgent` whose torso, signals and warm-up are lifted over a team."""

    multi_agent = True
    refused_fields = ("cloning", "hindsight")

    @property
    @abc.abstractmethod
    def per_agent(self) -> PerAgent: ...

    @property
    def torso(self) -> Torso:
        return self.per_agent.torso(self.features, self.previous_action, self.memory)

    @property
    def mix(self) -> TeamMix:
        return TeamMix.of(self.signals, self.spaces, self.gamma)

    @property
    def warmup_policy(self) -> UniformPolicy:
        return dataclasses.replace(super().warmup_policy, head=self.per_agent.policy(Uniform))

    def with_spaces(self, spaces: Spaces) -> Any:
        return PerAgent.checked(super().with_spaces(spaces))

    def feed_spec(self) -> FeedSpec:
        spec = super().feed_spec()
        return {**spec, "truncated": spec["terminated"]}

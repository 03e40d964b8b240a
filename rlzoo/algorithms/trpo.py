"""Trust Region Policy Optimization (Schulman et al. 2015)."""

import dataclasses

from rlzoo.algorithms.base import search_spaces
from rlzoo.algorithms.base.policy_steps import PolicyStep, TrustRegion
from rlzoo.algorithms.vpg import VPG
from rlzoo.core.component import with_default
from rlzoo.core.registry import register
from rlzoo.samplers import Rollouts, Sampler


@register("trpo")
@dataclasses.dataclass(frozen=True)
class TRPO(VPG):
    """Trust Region Policy Optimization, on-policy: natural gradient steps, bounded in KL."""

    search_space = search_spaces.TRPO

    sampler: Sampler = with_default(VPG, "sampler", Rollouts())
    policy_step: PolicyStep = with_default(VPG, "policy_step", TrustRegion(damping=0.1))

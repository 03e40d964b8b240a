"""Samplers run a policy and give rollouts. Processors change a rollout before it is stored."""

from rlzoo.samplers.processors import Processor, ScaleRewards
from rlzoo.samplers.rollouts import Rollouts
from rlzoo.samplers.sampler import Sampler

__all__ = ["Processor", "Rollouts", "Sampler", "ScaleRewards"]

"""Samplers run a policy and give rollouts. Processors prepare a rollout for learning."""

from rlzoo.samplers.meta import (
    Baseline,
    DiceProcessor,
    LinearFeatureBaseline,
    MetaProcessor,
    MetaSampler,
    PathProcessor,
    TimeBaseline,
)
from rlzoo.samplers.processors import Processor, ScaleRewards
from rlzoo.samplers.rollouts import Rollouts
from rlzoo.samplers.sampler import Sampler

__all__ = [
    "Baseline",
    "DiceProcessor",
    "LinearFeatureBaseline",
    "MetaProcessor",
    "MetaSampler",
    "PathProcessor",
    "Processor",
    "Rollouts",
    "Sampler",
    "ScaleRewards",
    "TimeBaseline",
]

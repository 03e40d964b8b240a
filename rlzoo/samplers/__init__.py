"""Samplers run a policy and give rollouts. Processors prepare a rollout for learning."""

from rlzoo.samplers.meta.baselines import Baseline, LinearFeatureBaseline, TimeBaseline
from rlzoo.samplers.meta.players import PerTask
from rlzoo.samplers.meta.processors import (
    DiceProcessor,
    LoadedDiceProcessor,
    MetaProcessor,
    PathProcessor,
)
from rlzoo.samplers.meta.sampler import MetaSampler
from rlzoo.samplers.processors import ClipRewards, Processor, ScaleRewards
from rlzoo.samplers.rollouts import Rollouts
from rlzoo.samplers.sampler import Sampler

__all__ = [
    "Baseline",
    "ClipRewards",
    "DiceProcessor",
    "LinearFeatureBaseline",
    "LoadedDiceProcessor",
    "MetaProcessor",
    "MetaSampler",
    "PathProcessor",
    "PerTask",
    "Processor",
    "Rollouts",
    "Sampler",
    "ScaleRewards",
    "TimeBaseline",
]

"""Sampling for meta-learners: whole episodes in many tasks, each task with its own parameters."""

from rlzoo.samplers.meta.baselines import Baseline, LinearFeatureBaseline, TimeBaseline
from rlzoo.samplers.meta.processors import DiceProcessor, MetaProcessor, PathProcessor
from rlzoo.samplers.meta.sampler import MetaSampler

__all__ = [
    "Baseline",
    "DiceProcessor",
    "LinearFeatureBaseline",
    "MetaProcessor",
    "MetaSampler",
    "PathProcessor",
    "TimeBaseline",
]

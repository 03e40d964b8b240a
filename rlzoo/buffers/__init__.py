"""Buffers hold experience between a sampler and an update."""

from rlzoo.buffers.buffer import Buffer
from rlzoo.buffers.dataset import Dataset, EpisodeStarts, RecentRollouts
from rlzoo.buffers.demonstrations import Demonstrations, FromDemonstrations
from rlzoo.buffers.hindsight import Hindsight
from rlzoo.buffers.on_policy import OnPolicy
from rlzoo.buffers.prioritized import PrioritizedReplay
from rlzoo.buffers.replay import Replay
from rlzoo.buffers.trials import TrialReplay

__all__ = [
    "Buffer",
    "Dataset",
    "Demonstrations",
    "EpisodeStarts",
    "FromDemonstrations",
    "Hindsight",
    "OnPolicy",
    "PrioritizedReplay",
    "RecentRollouts",
    "Replay",
    "TrialReplay",
]

"""Buffers hold experience between a sampler and an update."""

from rlzoo.buffers.buffer import Buffer
from rlzoo.buffers.on_policy import OnPolicy

__all__ = ["Buffer", "OnPolicy"]

"""Reward signals: the environment's rewards, and those that an agent gives itself."""

from rlzoo.signals.curiosity import Curiosity
from rlzoo.signals.gail import GAIL
from rlzoo.signals.rnd import RND
from rlzoo.signals.signal import Extrinsic, Signal

__all__ = ["GAIL", "RND", "Curiosity", "Extrinsic", "Signal"]

"""Environments in pure TensorFlow, so that a whole rollout is one compiled call.

Name one as `--env rlzoo.compiled:CartPole`.
"""

from rlzoo.compiled.classic_control import CartPole, Pendulum
from rlzoo.compiled.environment import CompiledEnv, CompiledTasks
from rlzoo.compiled.particles import SpeakerListener, Spread, Tag
from rlzoo.compiled.points import Corners, Navigation

__all__ = [
    "CartPole",
    "CompiledEnv",
    "CompiledTasks",
    "Corners",
    "Navigation",
    "Pendulum",
    "SpeakerListener",
    "Spread",
    "Tag",
]

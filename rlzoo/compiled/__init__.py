"""Environments in pure TensorFlow, so that a whole rollout is one compiled call.

Name one as `--env rlzoo.compiled:CartPole`.
"""

from rlzoo.compiled.bandits import Bandits
from rlzoo.compiled.classic_control import CartPole, Pendulum
from rlzoo.compiled.environment import CompiledEnv, CompiledTasks
from rlzoo.compiled.foraging import Foraging
from rlzoo.compiled.particles import SpeakerListener, Spread, Tag
from rlzoo.compiled.points import Corners, Navigation, PointRobot

__all__ = [
    "Bandits",
    "CartPole",
    "CompiledEnv",
    "CompiledTasks",
    "Corners",
    "Foraging",
    "Navigation",
    "Pendulum",
    "PointRobot",
    "SpeakerListener",
    "Spread",
    "Tag",
]

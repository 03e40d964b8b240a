"""Environments in pure TensorFlow, so that a whole rollout is one compiled call.

Name one as `--env rlzoo.compiled:CartPole`.
"""

from rlzoo.compiled.classic_control import CartPole, Pendulum
from rlzoo.compiled.environment import CompiledEnv

__all__ = ["CartPole", "CompiledEnv", "Pendulum"]

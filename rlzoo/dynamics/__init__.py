"""Learnt models of an environment, and rollouts inside them."""

from rlzoo.dynamics.ensemble import Ensemble
from rlzoo.dynamics.known import hopper_terminated, pendulum_reward, walker2d_terminated
from rlzoo.dynamics.model import Dynamics
from rlzoo.dynamics.rollouts import ModelRollouts

__all__ = [
    "Dynamics",
    "Ensemble",
    "ModelRollouts",
    "hopper_terminated",
    "pendulum_reward",
    "walker2d_terminated",
]

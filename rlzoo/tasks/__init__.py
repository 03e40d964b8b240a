"""Families of tasks for meta-learning, as Gymnasium environments. No observation shows the task.

Name one as `--env rlzoo.tasks:Navigation`.
"""

from rlzoo.tasks.cheetah import HalfCheetahDirection, HalfCheetahVelocity
from rlzoo.tasks.points import Corners, Navigation

__all__ = ["Corners", "HalfCheetahDirection", "HalfCheetahVelocity", "Navigation"]

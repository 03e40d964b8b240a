"""Tasks from the papers, as Gymnasium environments.

Name a family for meta-learning as `--env rlzoo.tasks:Navigation`. No observation shows its task.
The tasks for model learning have ids, as in `--env rlzoo.tasks:Pucks-v0`.
"""

import gymnasium

from rlzoo.tasks.cheetah import HalfCheetahDirection, HalfCheetahVelocity
from rlzoo.tasks.columns import ColumnWorld
from rlzoo.tasks.points import Corners, Navigation
from rlzoo.tasks.pucks import Pucks

__all__ = [
    "ColumnWorld",
    "Corners",
    "HalfCheetahDirection",
    "HalfCheetahVelocity",
    "Navigation",
    "Pucks",
]

gymnasium.register("ColumnWorld-v0", "rlzoo.tasks:ColumnWorld", max_episode_steps=6)
gymnasium.register("Pucks-v0", "rlzoo.tasks:Pucks", max_episode_steps=20)

"""Tasks from the papers, as Gymnasium environments.

Name a family for meta-learning as `--env rlzoo.tasks:Navigation`. No observation shows its task.
The other tasks have ids, as in `--env rlzoo.tasks:Pucks-v0`.
"""

import gymnasium

from rlzoo.tasks.bandits import Bandits
from rlzoo.tasks.cheetah import HalfCheetahDirection, HalfCheetahVelocity
from rlzoo.tasks.columns import ColumnWorld
from rlzoo.tasks.goals import BitFlip
from rlzoo.tasks.pendulum import VelocityPendulum
from rlzoo.tasks.points import Corners, Navigation, PointRobot
from rlzoo.tasks.pucks import Pucks
from rlzoo.tasks.puzzles import Cue, Hybrid, LampAndBit, Lock
from rlzoo.tasks.relay import Relay
from rlzoo.tasks.two_step import TwoStep

__all__ = [
    "Bandits",
    "BitFlip",
    "ColumnWorld",
    "Corners",
    "Cue",
    "HalfCheetahDirection",
    "HalfCheetahVelocity",
    "Hybrid",
    "LampAndBit",
    "Lock",
    "Navigation",
    "PointRobot",
    "Pucks",
    "Relay",
    "TwoStep",
    "VelocityPendulum",
]

gymnasium.register("ColumnWorld-v0", "rlzoo.tasks:ColumnWorld", max_episode_steps=6)
gymnasium.register("Pucks-v0", "rlzoo.tasks:Pucks", max_episode_steps=20)
gymnasium.register("Lock-v0", "rlzoo.tasks:Lock", max_episode_steps=40)
gymnasium.register("Cue-v0", "rlzoo.tasks:Cue")
gymnasium.register("VelocityPendulum-v0", "rlzoo.tasks:VelocityPendulum", max_episode_steps=200)
gymnasium.register("Relay-v0", "rlzoo.tasks:Relay")
gymnasium.register("TwoStep-v0", "rlzoo.tasks:TwoStep")
gymnasium.register("LampAndBit-v0", "rlzoo.tasks:LampAndBit")
gymnasium.register("BitFlip-v0", "rlzoo.tasks:BitFlip")
gymnasium.register("Hybrid-v0", "rlzoo.tasks:Hybrid")

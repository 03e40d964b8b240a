"""Whom a team's policy is scored against."""

import contextlib

from rlzoo.algorithms.base.algorithm import Algorithm
from rlzoo.environments.in_turn import takes_turns
from rlzoo.samplers.evaluation import Opponent
from rlzoo.samplers.matches import is_competitive
from rlzoo.samplers.random_policy import RandomPolicy
from rlzoo.samplers.sampler import World
from rlzoo.spaces.teams import require_sides


def opponent_for(choice: str, algorithm: Algorithm, world: World) -> Opponent | None:
    """For a value of `train.eval_opponent`. None stands for the policy itself."""
    is_given = choice == "random" or bool(getattr(algorithm, "opponents", None))
    if choice == "self" or not (is_given or takes_turns(world.example)):
        return None
    player = RandomPolicy(world.spaces).player()
    if is_given:
        require_sides(world.spaces, "An opponent")
    else:
        with contextlib.closing(algorithm.sampler.scoring_env(world)) as env:
            if not is_competitive(player, env):
                return None
    return Opponent("a random player", player)

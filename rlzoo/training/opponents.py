"""Whom a team's policy is scored against."""

import contextlib

from rlzoo.algorithms.base.algorithm import Algorithm
from rlzoo.environments.factory import env_name
from rlzoo.environments.in_turn import takes_turns
from rlzoo.environments.open_spiel import OpenSpiel
from rlzoo.environments.wrappers import layers
from rlzoo.samplers.evaluation import Opponent
from rlzoo.samplers.matches import is_competitive, is_constant_sum
from rlzoo.samplers.random_policy import RandomPolicy
from rlzoo.samplers.sampler import World
from rlzoo.spaces.teams import require_sides


def opponent_for(choice: str, algorithm: Algorithm, world: World) -> Opponent | None:
    """For a value of `train.eval_opponent`. None stands for the policy itself."""
    if choice == "self" or (choice == "auto" and not _is_contest(algorithm, world)):
        return None
    require_sides(world.spaces, "An opponent")
    return Opponent("a random player", RandomPolicy(world.spaces).player())


def _is_contest(algorithm: Algorithm, world: World) -> bool:
    """Any team but a game's is scored by its mean, unless that could never change."""
    if len(world.spaces.agents) < 2:
        return False
    games = [layer for layer in layers(world.example) if isinstance(layer, OpenSpiel)]
    if getattr(algorithm, "opponents", None) or any(game.is_constant_sum for game in games):
        return True
    is_pettingzoos = env_name(world.recipe.source).startswith("pettingzoo:")
    is_game = games or is_pettingzoos or takes_turns(world.example)
    with contextlib.closing(algorithm.sampler.scoring_env(world)) as env:
        return (is_competitive if is_game else is_constant_sum)(
            RandomPolicy(world.spaces).player(), env
        )

"""Observations with goals, as Gymnasium-Robotics has them."""

from collections.abc import Mapping

from gymnasium.spaces import Space

from rlzoo.core.errors import UsageError
from rlzoo.maths.trees import Tree
from rlzoo.spaces import Spaces, masks, structure

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"


def goal_space(spaces: Spaces) -> Space[Tree]:
    """A UsageError if the observations hold no pair of goals."""
    given = masks.as_given(spaces).observation
    parts = structure(given)
    if not isinstance(parts, Mapping) or not {ACHIEVED, DESIRED} <= parts.keys():
        raise UsageError(
            f"Hindsight needs a Dict observation with the keys '{ACHIEVED}' and '{DESIRED}', and "
            f"the environment's is {given}."
        )
    pair = parts[ACHIEVED], parts[DESIRED]
    forms = [(x.shape, Spaces(x, x).observation_spec) for x in pair if isinstance(x, Space)]
    if len(forms) < 2 or forms[0] != forms[1]:
        raise UsageError(
            f"Hindsight puts an '{ACHIEVED}' in the place of a '{DESIRED}', so each must be one "
            f"array, of the same shape and type. They are {pair[0]} and {pair[1]}."
        )
    return parts[DESIRED]


def goal_of(observation: Tree, key: str) -> Tree:
    # A mask that came beside an observation has moved it down a level.
    return (observation if DESIRED in observation else observation["observation"])[key]


def with_goal(observation: Tree, goal: Tree) -> Tree:
    if DESIRED in observation:
        return {**observation, DESIRED: goal}
    return {**observation, "observation": with_goal(observation["observation"], goal)}

"""Packages whose ids Gymnasium knows only once they are imported, as their manuals name them."""

import importlib
import importlib.util
import re

import gymnasium

from rlzoo.core.errors import UsageError
from rlzoo.core.imports import install_hint, is_local

# How its ids begin or end, and the module that registers them.
_MODULES = {
    r"ALE/.*|.*NoFrameskip-v\d": "ale_py",
    r"(MiniGrid|BabyAI)-.*": "minigrid",
    r"popgym-.*": "popgym",
    r"MinAtar/.*": "minatar.gym",
    r"(Fetch|Hand|AdroitHand|AntMaze_|PointMaze_|FrankaKitchen).*": "gymnasium_robotics",
    r"Foraging-.*": "lbforaging",
    r"(highway|merge|roundabout|parking|intersection|racetrack|exit)-.*": "highway_env",
    r"(two-way|u-turn|lane-keeping|random-road)-.*": "highway_env",
}
_DISTRIBUTIONS = {
    "minatar": "MinAtar",
    "gymnasium_robotics": "gymnasium-robotics",
    "highway_env": "highway-env",
}


def register_for(name: str) -> None:
    """Imports the installed package that an unknown id looks to be of."""
    for pattern, module in _MODULES.items():
        package = module.partition(".")[0]
        if not re.fullmatch(pattern, name) or is_local(package):
            continue
        if importlib.util.find_spec(package) is None:
            hint = (
                install_hint(package) or f" Run: pip install {_DISTRIBUTIONS.get(package, package)}"
            )
            raise UsageError(f"There is no environment named '{name}'. If it is {package}'s:{hint}")
        imported = importlib.import_module(module)
        # MinAtar leaves that to its users.
        if package == "minatar" and not any(x.startswith("MinAtar/") for x in gymnasium.registry):
            imported.register_envs()

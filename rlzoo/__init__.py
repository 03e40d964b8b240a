"""rlzoo: reinforcement learning behind one interface, composed with gin.

Names are imported when first used, because TensorFlow takes seconds to load.
"""

import importlib
from typing import TYPE_CHECKING, Any

from rlzoo import runtime
from rlzoo.errors import RunError, UsageError
from rlzoo.registry import register

if TYPE_CHECKING:
    from rlzoo.abstraction.arrays import learn_model
    from rlzoo.algorithm import Algorithm
    from rlzoo.api import adapt, evaluate, load_learner, load_policy, replan, resume, train
    from rlzoo.checks.algorithms import check_algorithm
    from rlzoo.checks.environments import check_env
    from rlzoo.component import setting
    from rlzoo.critic import load_critic
    from rlzoo.feed import create_feed_dict
    from rlzoo.learner import Learner
    from rlzoo.recording import record
    from rlzoo.spaces import Spaces

_HOMES = {
    "Algorithm": "algorithm",
    "Learner": "learner",
    "Spaces": "spaces",
    "adapt": "api",
    "check_algorithm": "checks.algorithms",
    "check_env": "checks.environments",
    "create_feed_dict": "feed",
    "evaluate": "api",
    "learn_model": "abstraction.arrays",
    "load_critic": "critic",
    "load_learner": "api",
    "load_policy": "api",
    "record": "recording",
    "replan": "api",
    "resume": "api",
    "setting": "component",
    "train": "api",
}

__all__ = [
    "Algorithm",
    "Learner",
    "RunError",
    "Spaces",
    "UsageError",
    "adapt",
    "check_algorithm",
    "check_env",
    "create_feed_dict",
    "evaluate",
    "learn_model",
    "load_critic",
    "load_learner",
    "load_policy",
    "record",
    "register",
    "replan",
    "resume",
    "setting",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rlzoo' has no attribute '{name}'")
    runtime.import_tensorflow()
    return getattr(importlib.import_module(f"rlzoo.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

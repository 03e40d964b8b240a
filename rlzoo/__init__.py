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
    from rlzoo.benchmarking.running import benchmark
    from rlzoo.checks.algorithms import check_algorithm
    from rlzoo.checks.environments import check_env
    from rlzoo.component import setting
    from rlzoo.critic import load_critic
    from rlzoo.exporting.writing import export
    from rlzoo.feed import create_feed_dict
    from rlzoo.learner import Learner
    from rlzoo.recording import record
    from rlzoo.reporting.writing import report
    from rlzoo.spaces import Spaces

_HOMES = {
    "Algorithm": "algorithm",
    "Learner": "learner",
    "Spaces": "spaces",
    "adapt": "api",
    "benchmark": "benchmarking.running",
    "check_algorithm": "checks.algorithms",
    "check_env": "checks.environments",
    "create_feed_dict": "feed",
    "evaluate": "api",
    "export": "exporting.writing",
    "learn_model": "abstraction.arrays",
    "load_critic": "critic",
    "load_learner": "api",
    "load_policy": "api",
    "record": "recording",
    "replan": "api",
    "report": "reporting.writing",
    "resume": "api",
    "setting": "component",
    "train": "api",
}
_WITHOUT_TENSORFLOW = {"benchmark", "report"}

__all__ = [
    "Algorithm",
    "Learner",
    "RunError",
    "Spaces",
    "UsageError",
    "adapt",
    "benchmark",
    "check_algorithm",
    "check_env",
    "create_feed_dict",
    "evaluate",
    "export",
    "learn_model",
    "load_critic",
    "load_learner",
    "load_policy",
    "record",
    "register",
    "replan",
    "report",
    "resume",
    "setting",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rlzoo' has no attribute '{name}'")
    if name not in _WITHOUT_TENSORFLOW:
        runtime.import_tensorflow()
    return getattr(importlib.import_module(f"rlzoo.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

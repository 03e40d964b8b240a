"""rlzoo: reinforcement learning behind one interface, composed with gin.

Names are imported when first used, because TensorFlow takes seconds to load.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from rlzoo.core import runtime
from rlzoo.core.errors import RunError, UsageError
from rlzoo.core.registry import register

if TYPE_CHECKING:
    from rlzoo.algorithms.base.actor_critic import ActorCritic
    from rlzoo.algorithms.base.algorithm import Algorithm
    from rlzoo.algorithms.base.cloning import Cloning
    from rlzoo.algorithms.base.off_policy import OffPolicy, bootstrapped
    from rlzoo.algorithms.base.off_policy_agent import OffPolicyAgent
    from rlzoo.algorithms.base.opponents import OpponentPool
    from rlzoo.algorithms.base.policy_steps import GradientStep, TrustRegion
    from rlzoo.configuration.signatures import trust
    from rlzoo.core.component import setting
    from rlzoo.dynamics.abstraction.arrays import learn_model
    from rlzoo.feed import create_feed_dict
    from rlzoo.spaces import Spaces
    from rlzoo.tools.api.critic import load_critic
    from rlzoo.tools.api.learner import Learner, load_learner
    from rlzoo.tools.api.policies import adapt, evaluate, load_policy
    from rlzoo.tools.api.record import record
    from rlzoo.tools.api.replan import replan
    from rlzoo.tools.api.train import reopen, resume, start, train
    from rlzoo.tools.benchmark.runner import benchmark
    from rlzoo.tools.check.algorithms import check_algorithm
    from rlzoo.tools.check.environments import check_env
    from rlzoo.tools.export.exporter import export
    from rlzoo.tools.report.report import report
    from rlzoo.tools.tune.tuner import tune
    from rlzoo.training.curriculum import Curriculum

# TensorFlow reads this at its first operation, which any submodule may be asked to run.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")

_HOMES = {
    "ActorCritic": "algorithms.base.actor_critic",
    "Algorithm": "algorithms.base.algorithm",
    "Cloning": "algorithms.base.cloning",
    "Curriculum": "training.curriculum",
    "GradientStep": "algorithms.base.policy_steps",
    "Learner": "tools.api.learner",
    "OffPolicy": "algorithms.base.off_policy",
    "OffPolicyAgent": "algorithms.base.off_policy_agent",
    "OpponentPool": "algorithms.base.opponents",
    "Spaces": "spaces",
    "TrustRegion": "algorithms.base.policy_steps",
    "adapt": "tools.api.policies",
    "benchmark": "tools.benchmark.runner",
    "bootstrapped": "algorithms.base.off_policy",
    "check_algorithm": "tools.check.algorithms",
    "check_env": "tools.check.environments",
    "create_feed_dict": "feed",
    "evaluate": "tools.api.policies",
    "export": "tools.export.exporter",
    "learn_model": "dynamics.abstraction.arrays",
    "load_critic": "tools.api.critic",
    "load_learner": "tools.api.learner",
    "load_policy": "tools.api.policies",
    "record": "tools.api.record",
    "reopen": "tools.api.train",
    "replan": "tools.api.replan",
    "report": "tools.report.report",
    "resume": "tools.api.train",
    "setting": "core.component",
    "start": "tools.api.train",
    "train": "tools.api.train",
    "trust": "configuration.signatures",
    "tune": "tools.tune.tuner",
}
_WITHOUT_TENSORFLOW = {"benchmark", "report", "trust", "tune"}

__all__ = [
    "ActorCritic",
    "Algorithm",
    "Cloning",
    "Curriculum",
    "GradientStep",
    "Learner",
    "OffPolicy",
    "OffPolicyAgent",
    "OpponentPool",
    "RunError",
    "Spaces",
    "TrustRegion",
    "UsageError",
    "adapt",
    "benchmark",
    "bootstrapped",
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
    "reopen",
    "replan",
    "report",
    "resume",
    "setting",
    "start",
    "train",
    "trust",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rlzoo' has no attribute '{name}'")
    if name not in _WITHOUT_TENSORFLOW:
        runtime.import_tensorflow()
    return getattr(importlib.import_module(f"rlzoo.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

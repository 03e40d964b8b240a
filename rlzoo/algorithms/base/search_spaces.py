"""What `rlzoo tune` tries where a study has no `[search]`, in the form of that table.

A bare name is a field of the algorithm, and is left out where it has none. No range raises the cost
of a step by much, so that trials compete on a like budget.
"""

from typing import Any


def _log(low: float, high: float) -> dict[str, Any]:
    return {"low": low, "high": high, "log": True}


ANY: dict[str, Any] = {"gamma": [0.9, 0.95, 0.98, 0.99, 0.995], "learning_rate": _log(3e-5, 1e-2)}

ON_POLICY = ANY | {"gae_lambda": [0.8, 0.9, 0.95, 1.0], "value_learning_rate": _log(1e-4, 1e-2)}
PPO = ON_POLICY | {
    "epochs": [2, 4, 10],
    "clip_range": [0.1, 0.2, 0.3],
    "entropy_coefficient": _log(1e-5, 0.1),
}
VPG = ON_POLICY | {"GradientStep.learning_rate": _log(1e-4, 3e-2)}
TRPO = ON_POLICY | {"TrustRegion.max_kl": _log(1e-3, 0.1)}

OFF_POLICY = ANY | {
    "batch_size": [64, 128, 256],
    "tau": _log(1e-3, 0.05),
    "exploration_noise": [0.05, 0.1, 0.2, 0.4],
    "target_period": [64, 256, 1_024, 4_096],
    "real_share": [0.05, 0.2, 0.5],
    "kl_coefficient": _log(1e-3, 1.0),
    "prior_coefficient": _log(1e-4, 0.1),
}
OFFLINE = OFF_POLICY | {
    "expectile": [0.6, 0.7, 0.8, 0.9],
    "beta": [1.0, 3.0, 10.0],
    "alpha": _log(0.3, 30.0),
}
del OFFLINE["exploration_noise"]
TEAM_VALUES = OFF_POLICY | {"q_lambda": [0.0, 0.3, 0.6]}
PQN = ANY | {"q_lambda": [0.5, 0.65, 0.8, 0.95], "epochs": [1, 2, 4]}

META = ANY | {"inner_learning_rate": _log(1e-3, 1.0), "initial_log_std": [-1.0, -0.5, 0.0]}
RL2 = PPO | {"initial_log_std": [-1.0, -0.5, 0.0]}
CLONING = ANY | {"iterations": [100, 400, 1_600]}

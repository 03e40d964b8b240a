"""The names by which users choose a score, alike in runs, suites, studies and reports."""

import dataclasses
import math
import re
import statistics
from collections.abc import Mapping
from typing import Any

from rlzoo.core.errors import UsageError

# Gymnasium-Robotics' and Stable-Baselines3's key of `info`. It is read at an episode's last step.
SUCCESS = "is_success"
INFO = "info/"
_OWN_FIELDS = ("purity", "states_used", "cut_off", "win_rate", "draw_rate", "loss_rate")
_BUILT_IN = re.compile("|".join([r"return(/.+|_\d+)?", "length", *_OWN_FIELDS]))


@dataclasses.dataclass(frozen=True)
class Metric:
    """`return`, another score that evaluation has by itself, or else a key of `info`."""

    name: str = "return"
    minimize: bool = False

    def __post_init__(self) -> None:
        if not self.name.strip():
            raise UsageError("A metric needs a name, such as 'return' or a key of `info`.")

    @property
    def key(self) -> str:
        """Its column of `metrics.csv`, after `eval/`."""
        name = self.name.removeprefix("eval/")
        return name if _BUILT_IN.fullmatch(name) else INFO + name.removeprefix(INFO)

    @property
    def info_keys(self) -> tuple[str, ...]:
        return (self.key.removeprefix(INFO),) if self.key.startswith(INFO) else ()

    @property
    def is_evaluations_alone(self) -> bool:
        return self.key in _OWN_FIELDS

    @property
    def in_training(self) -> str:
        """Its column for the episodes of training."""
        return self.key if self.info_keys else f"episode/{self.key}"

    def merit(self, score: float) -> float:
        """Higher is better, and NaN is worst."""
        return -math.inf if math.isnan(score) else -score if self.minimize else score

    def reaches(self, score: float, mark: float) -> bool:
        return not math.isnan(score) and self.merit(score) >= self.merit(mark)

    def of(self, evaluation: Mapping[str, Any]) -> float:
        """NaN if the evaluation has none."""
        return scores_of(evaluation).get(self.key, math.nan)


def scores_of(evaluation: Mapping[str, Any]) -> dict[str, float]:
    """From the fields of `evaluate --json`, each score that it has, by its `Metric.key`."""
    by_step = enumerate(evaluation.get("mean_return_by_adaptation_step", []))
    by_agent = evaluation.get("mean_return_by_agent", {}).items()
    info = evaluation.get("info", {}).items()
    return {
        "return": evaluation["mean_return"],
        **({"length": statistics.fmean(x)} if (x := evaluation.get("lengths")) else {}),
        **{f"return_{step}": value for step, value in by_step},
        **{f"return/{agent}": value for agent, value in by_agent},
        **{key: evaluation[key] for key in _OWN_FIELDS if key in evaluation},
        **{INFO + key: value for key, value in info if value is not None and math.isfinite(value)},
    }

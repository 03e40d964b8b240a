"""The policy that has scored best in a run's evaluations."""

import logging
import math
from collections.abc import Callable
from typing import Any

from rlzoo.core.metrics import Metric
from rlzoo.maths.trees import Tree
from rlzoo.runs.archives import Damaged
from rlzoo.runs.checkpoints import Checkpoints

_log = logging.getLogger(__name__)


class BestPolicy:
    """The score to beat is that of `best.npz` itself, whichever checkpoint the run goes on from.

    `scoring` stands for the settings that scores depend on. One from other settings does not count.
    """

    def __init__(self, checkpoints: Checkpoints, metric: Metric, scoring: str) -> None:
        self._checkpoints, self._metric, self._scoring = checkpoints, metric, scoring
        self._step: int | None = None
        self._score: float | None = None
        if checkpoints.best.exists():
            try:
                saved = checkpoints.load_policy("best")
                self._step = saved["step"]
                self._score = saved["score"] if saved.get("scoring") == scoring else None
            except Damaged:
                _log.warning(f"{checkpoints.best} is damaged. The next evaluation replaces it.")

    @property
    def record(self) -> dict[str, Any] | None:
        return None if self._step is None else {"step": self._step, self._metric.key: self._score}

    def ensure_score(self, score: Callable[[Tree], float]) -> None:
        """Scores the parameters of one that has no score under today's settings."""
        if self._step is not None and self._score is None:
            saved, tensors = self._checkpoints.load_policy("best"), self._checkpoints.best_tensors()
            self._keep(saved, score(saved["params"]), tensors)

    def offer(self, policy: dict[str, Any], score: float, tensors: Callable[[], Tree]) -> None:
        held = math.nan if self._score is None else self._score
        if self._metric.reaches(score, held):
            self._keep(policy, score, tensors())

    def _keep(self, policy: dict[str, Any], score: float, tensors: Tree | None) -> None:
        self._checkpoints.save_best({**policy, "scoring": self._scoring}, score, tensors)
        self._step, self._score = policy["step"], score

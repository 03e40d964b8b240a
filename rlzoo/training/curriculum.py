"""A curriculum: the environments of training get harder, by a schedule or by a score."""

import bisect
import dataclasses
import itertools
from typing import Any

from rlzoo.core.component import Component, SettingError, setting
from rlzoo.core.errors import UsageError
from rlzoo.core.metrics import Metric
from rlzoo.core.plain import plain
from rlzoo.training.events import Environments, Event

Standing = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Curriculum(Component):
    """Gives the environments of training one level after another. Evaluation's stay as made."""

    attribute: str | None = setting(None, "The environment's attribute that is set to each level.")
    method: str | None = setting(
        None, "In place of an attribute, a method that is called with each level."
    )
    levels: tuple[Any, ...] = setting((), "The levels' values, from the first to the last.")
    starts: tuple[float, ...] = setting(
        (),
        "Shares of the run at which the later levels begin. By default, equal.",
        above=0,
        below=1,
    )
    thresholds: tuple[float, ...] = setting(
        (), "In place of `starts`, the score that ends each level but the last, or one for all."
    )
    metric: str = setting(
        "return", "The score of training's episodes: 'return', 'length', or a key of `info`."
    )
    minimize: bool = setting(False, "Whether a lower score is better.")
    patience: int = setting(2, "Rows of metrics running that must reach a threshold.", at_least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        later = len(plain(self.levels, "Curriculum.levels")) - 1
        if (self.attribute is None) == (self.method is None):
            raise UsageError("A Curriculum needs either an attribute or a method.")
        if later < 1:
            raise SettingError("Curriculum.levels needs at least two levels.", "levels")
        if self.starts and self.thresholds:
            raise UsageError("A Curriculum goes by its starts or by its thresholds, not by both.")
        is_rising = all(a < b for a, b in itertools.pairwise(self.starts))
        if len(self.starts) not in (0, later) or not is_rising:
            message = f"Curriculum.starts needs {later} rising shares: one for each later level."
            raise SettingError(message, "starts")
        if len(self.thresholds) not in (0, 1, later):
            message = f"Curriculum.thresholds needs one score, or {later}: one for each change."
            raise SettingError(message, "thresholds")
        if self.score.is_evaluations_alone:
            name = self.metric
            message = f"Only evaluation has '{name}'. For a key of `info`, write 'info/{name}'."
            raise SettingError(message, "metric")
        if not self.thresholds and self.score != Metric():
            raise UsageError("Curriculum.metric has no effect without Curriculum.thresholds.")

    @property
    def score(self) -> Metric:
        return Metric(self.metric, self.minimize)

    def begin(self, envs: Environments) -> Standing:
        return self._given(envs, {"index": 0, "streak": 0})

    def follow(self, standing: Standing | None, event: Event) -> Standing:
        """Where it stands after a row. That is logged with the level that it was played at."""
        if standing is None:
            return self.begin(event.envs)
        event.log("curriculum/level", standing["index"])
        last = len(self.levels) - 1
        index, streak = min(standing["index"], last), standing["streak"]
        if not self.thresholds:
            starts = self.starts or [n / len(self.levels) for n in range(1, len(self.levels))]
            index = bisect.bisect_right(starts, event.progress)
        elif index < last and (score := event.metrics.get(self.score.in_training)) is not None:
            mark = self.thresholds[index % len(self.thresholds)]
            streak = streak + 1 if self.score.reaches(score, mark) else 0
            index, streak = (index + 1, 0) if streak >= self.patience else (index, streak)
        return self._given(event.envs, {**standing, "index": index, "streak": streak})

    def _given(self, envs: Environments, standing: Standing) -> Standing:
        # A resume may bring other levels.
        level = self.levels[standing["index"]]
        given = repr((standing["index"], self.attribute, self.method, level))
        if given != standing.get("given"):
            envs.call(self.method, level) if self.method else envs.set(self.attribute or "", level)
        return {**standing, "given": given}

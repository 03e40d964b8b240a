"""A study's part of a report: its trials, their history, and what mattered."""

import dataclasses
import itertools
from pathlib import Path
from typing import Any

from matplotlib.ticker import MaxNLocator

from rlzoo.core.errors import UsageError
from rlzoo.core.metrics import Metric
from rlzoo.runs.studies import COMPLETE, FAILED, PRUNED, StudyFolder, Trial
from rlzoo.tools.report import canvas
from rlzoo.tools.report.formats import Cell, Table, printable

_LOOKS: dict[str, dict[str, Any]] = {
    COMPLETE: {"marker": "o", "color": canvas.COLOURS[0]},
    PRUNED: {"marker": "x", "color": canvas.GREY},
}


@dataclasses.dataclass(frozen=True)
class Study:
    name: str
    metric: Metric
    trials: list[Trial]
    importance: dict[str, float]
    best: int | None

    @classmethod
    def read(cls, path: Path) -> "Study":
        folder = StudyFolder(path)
        held = folder.read() or {}
        try:
            metric = Metric(printable(held["study"]["metric"]), bool(held["study"]["minimize"]))
            shares = {printable(k): float(x) for k, x in held.get("importance", {}).items()}
            return cls(
                printable(held["name"]), metric, folder.read_trials(), shares, held.get("best")
            )
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise UsageError(f"{folder.manifest} cannot be read: {error}") from None

    def trial_rows(self) -> list[dict[str, Any]]:
        return [
            {"Study": self.name, "Trial": trial.number, "State": printable(str(trial.state))}
            | {"Score": trial.score, "Seeds": len(trial.scores)}
            | {
                printable(k): x if isinstance(x, int | float) else printable(str(x))
                for k, x in trial.params.items()
            }
            | {"Cause": trial.cause and printable(str(trial.cause))}
            for trial in self.trials
        ]

    def importance_rows(self) -> list[dict[str, Cell]]:
        return [
            {"Study": self.name, "Setting": k, "Importance": x} for k, x in self.importance.items()
        ]

    def history(self) -> canvas.Picture:
        with canvas.blank(f"Trials of {self.name}", 2.3) as axes:
            legend = {}
            for state, look in _LOOKS.items():
                if own := [x for x in self.trials if x.state == state]:
                    points: Any = [x.number for x in own], [x.score for x in own]
                    (legend[state],) = axes.plot(*points, ls="", **look)
            if failed := [x.number for x in self.trials if x.state == FAILED]:
                low: Any = {
                    "transform": axes.get_xaxis_transform(),
                    "color": canvas.RED,
                    "clip_on": False,
                }
                (legend[FAILED],) = axes.plot(failed, [0] * len(failed), "|", ms=7, **low)
            if whole := [x for x in self.trials if x.state == COMPLETE]:
                scores = [x.score or 0.0 for x in whole]
                best = list(itertools.accumulate(scores, min if self.metric.minimize else max))
                places = [*(x.number for x in whole), self.trials[-1].number]
                (legend["best so far"],) = axes.step(
                    places, [*best, best[-1]], where="post", color=canvas.COLOURS[1]
                )
            axes.set(xlabel="Trial", ylabel=self.metric.name)
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
            axes.grid()
            return canvas.picture(axes, f"The score of each trial of {self.name}", legend)

    def importances(self) -> canvas.Picture:
        with canvas.rows(
            f"What mattered in {self.name}", list(self.importance), "Importance"
        ) as axes:
            places = range(len(self.importance))
            axes.hlines(places, 0, list(self.importance.values()), canvas.COLOURS[0], lw=8)
            axes.set(xlim=(0, None))
            return canvas.picture(axes, f"The importance of each setting in {self.name}", {})


def tables_of(studies: list[Study]) -> dict[str, Table]:
    return {
        "trials": Table([row for study in studies for row in study.trial_rows()]),
        "importance": Table([row for study in studies for row in study.importance_rows()]),
    }

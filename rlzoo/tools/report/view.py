"""What a user chooses of how a report shows its runs."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

from rlzoo.core.errors import UsageError, nearest
from rlzoo.core.metrics import INFO, Metric
from rlzoo.tools.report.cases import Case, grouped
from rlzoo.tools.report.formats import printable
from rlzoo.tools.report.run_data import Run

MOST_SMOOTHING = 10_000
_SHORT = 30
_ABBREVIATIONS = {"learning_rate": "lr", "coefficient": "coef", "normalize": "norm"}


@dataclasses.dataclass(frozen=True)
class View:
    """`labels` rename methods, cases and the metric, and `titles` tasks."""

    metric: Metric
    labels: Mapping[str, str]
    titles: Mapping[str, str]
    smoothing: int

    def __post_init__(self) -> None:
        if not (type(self.smoothing) is int and 1 <= self.smoothing <= MOST_SMOOTHING):
            raise UsageError(
                f"Smoothing is a number of rows to average, from 1 to {MOST_SMOOTHING:,}, not "
                f"{self.smoothing!r}."
            )

    @property
    def name(self) -> str:
        """Of the metric."""
        return printable(self.labels.get(self.metric.name, self.metric.name))

    def axis(self, kind: str) -> str:
        """A label that the user has given stands as it is."""
        return self.name if self.metric.name in self.labels else f"{kind} {self.name}"

    def title(self, task: str) -> str:
        return printable(self.titles.get(task, task))

    def relabel(self, cases: Sequence[Case]) -> None:
        known = {self.metric.name, *(name for c in cases for name in (c.method, c.name))}
        for what, given, names in (
            ("method, case or metric", self.labels, known),
            ("task", self.titles, {case.task for case in cases}),
        ):
            for name in sorted(given.keys() - names):
                raise UsageError(f"The report has no {what} '{name}'.{nearest(name, names)}")
        for case in cases:
            if (label := self.labels.get(case.name, self.labels.get(case.method))) is not None:
                case.method, case.is_labelled = printable(label), True
        for (method, task), alike in grouped(cases, lambda c: (c.method, c.task)).items():
            if len(alike) > 1 or not method.strip():
                raise UsageError(f"Each case on {task} needs a label of its own, not '{method}'.")


def chosen_metric(runs: Sequence[Run], name: str | None, minimize: bool | None) -> Metric:
    """By default, the one that all runs are scored by, or else the return."""
    own = {run.metric for run in runs}
    name = name or (next(iter(own)).name if len({x.key for x in own}) == 1 else "return")
    metric = Metric(name)
    if minimize is None:
        minimize = any(x.minimize for x in own if x.key == metric.key)
    metric = Metric(name, minimize)
    if metric.key != "return" and runs and not any(run.by(metric).has_metric for run in runs):
        names = {
            key.removeprefix("eval/").removeprefix(INFO) for run in runs for key in run.columns
        }
        raise UsageError(f"No run has logged '{name}'.{nearest(name, names | {'return'})}")
    return metric


def short_labels(cases: Sequence[Case]) -> dict[str, str]:
    """By method, what a figure calls it. Each step is taken only if all still differ after it."""
    labels = {case.method: case.method for case in cases}
    own = {case.method for case in cases if case.is_labelled}
    steps = [
        lambda x: re.sub(r"(?<![\w./])[A-Z]\w*\.(?=\w+=)", "", x),
        lambda x: re.sub(r"(?<==)\d+\.\d{5,}(e-\d+)?", lambda n: f"{float(n[0]):.3g}", x),
        lambda x: re.sub("|".join(_ABBREVIATIONS), lambda word: _ABBREVIATIONS[word[0]], x),
    ]
    for index, step in enumerate(steps):
        is_due = not index or any(len(x) > _SHORT for m, x in labels.items() if m not in own)
        shorter = {m: x if m in own or not is_due else step(x) for m, x in labels.items()}
        labels = shorter if len(set(shorter.values())) == len(labels) else labels
    return labels

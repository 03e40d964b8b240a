"""Reading one run folder as data. No checkpoint is opened, and no import of a gin file is run."""

import collections
import contextlib
import csv
import dataclasses
import io
import json
import math
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rlzoo.core.errors import UsageError
from rlzoo.core.metrics import INFO, Metric, scores_of
from rlzoo.runs.folder import SCORE_FORMAT, RunFolder
from rlzoo.runs.links import leads_out_of
from rlzoo.tools.report.formats import printable as printable
from rlzoo.tools.report.settings import bare, read_settings

KINDS = ("evaluation", "training")
AXES = ("steps", "seconds")
# In these a cell that is not finite is damage. In others it is only left out.
_SOUND = ("step", "seconds", "eval/return", "eval/length", "episode/return")
_LARGEST = 1e100  # Its square is still a float.

Row = dict[str, float]


@dataclasses.dataclass(frozen=True)
class Entry:
    """What a suite says of a run's case."""

    suite: str
    case: str
    method: str
    task: str
    least: float | None
    published: float | None
    source: str | None
    metric: Metric
    most: float | None


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """One seed of an experiment.

    Attributes:
        settings: All but the seed, as gin text.
        of_task: Those that make the task what it is, besides the name of its environment.
        columns: For each metric, a row of step, seconds and value for each time that it was
            logged. Seconds that are lost are NaN.
        final: The last scores, named as `eval/*` metrics are without the prefix.
        basis: Where they are from.
        metric: What its `curves` and its `score` are of.
    """

    path: Path
    name: str
    seed: int
    settings: dict[str, str]
    of_task: dict[str, str]
    columns: dict[str, np.ndarray]
    finished: bool
    steps: int
    seconds: float | None
    final: Row
    basis: str
    metric: Metric
    entry: Entry | None = None

    def by(self, metric: Metric) -> "Run":
        """The name may also be that of any column that is no score, such as `train/entropy`."""
        if not self._is_column(metric):
            return dataclasses.replace(self, metric=metric)
        values = self.columns[metric.name][:, 2]
        final = self.final | {metric.key: float(values[-max(len(values) // 10, 1) :].mean())}
        return dataclasses.replace(self, metric=metric, final=final, basis="its last rows")

    @property
    def curves(self) -> dict[str, np.ndarray]:
        """By one of `KINDS`."""
        metric = self.metric
        names = f"eval/{metric.key}", metric.name if self._is_column(metric) else metric.in_training
        return {k: self.columns[x] for k, x in zip(KINDS, names, strict=True) if x in self.columns}

    @property
    def score(self) -> float | None:
        return self.final.get(self.metric.key)

    @property
    def has_metric(self) -> bool:
        return bool(self.curves) or self.score is not None

    def _is_column(self, metric: Metric) -> bool:
        is_score = {metric.key, f"eval/{metric.key}", metric.in_training} & self.columns.keys()
        return metric.name in self.columns and not is_score

    def curve(self, kind: str, axis: str) -> np.ndarray:
        """[point, 2] of one of `AXES` and the metric. Of rows at one place, the last stands."""
        points = self.curves.get(kind, np.empty((0, 3)))[:, [AXES.index(axis), 2]]
        points = points[~np.isnan(points[:, 0])][::-1]
        return points[np.unique(points[:, 0], return_index=True)[1]]


def read_run(path: Path, name: str) -> Run:
    """Raises `UsageError` for a damaged run."""
    folder = RunFolder(path)
    for file in path.iterdir() if path.is_dir() else ():
        if file.suffix in (".json", ".csv", ".gin") and leads_out_of(file, path):
            raise UsageError(f"{file} is a link that leads out of the run's folder.")
    folder.require_run()
    seed, settings, of_task = read_settings(folder, name)
    finished = folder.summary.exists()
    has_begun = finished or folder.metrics.exists()
    rows = _read_rows(folder.metrics, finished) if has_begun else []
    steps, times = int(rows[-1]["step"]) if rows else 0, _read_times(folder.timing, rows, finished)
    seconds = times[-1] if times and not math.isnan(times[-1]) else None
    if finished:
        with _json(folder.summary) as summary:
            last_step, seconds = _number(summary["step"]), _number(summary["seconds"])
        if steps != last_step:
            raise UsageError(f"{folder.metrics} ends at step {steps:,} of {last_step:,.0f}.")
    points = collections.defaultdict(list)
    for row, time in zip(rows, times, strict=True):
        for column in (column for column in row if column != "step"):
            points[column].append((row["step"], time, row[column]))
    columns = {column: np.array(own) for column, own in points.items()}
    metric = Metric(
        bare(settings.get("train.metric", "")) or "return", settings.get("train.minimize") == "True"
    )
    last = _last_logged(rows)
    run = Run(path, name, seed, settings, of_task, columns, finished, steps, seconds, *last, metric)
    run = _scored(run, folder.score) if folder.score.exists() else run
    if "win_rate" in run.final:
        # The setting may be 'auto', so only the scores tell.
        run.of_task["train.eval_opponent"] = "against a random player"
    return run


def _read_rows(path: Path, finished: bool) -> list[Row]:
    """The cells of each row. A run that goes on may be amid its last line."""
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        problem = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise UsageError(f"{path} cannot be read: {problem}.") from None
    whole = text if finished else text[: text.rfind("\n") + 1]
    reader, rows = csv.reader(io.StringIO(whole, newline="")), list[Row]()
    filled = (cells for cells in reader if "".join(cells).strip())
    try:
        header = [name.strip() for name in next(filled, [])]
        if "step" not in header:
            raise ValueError("there is no column 'step'")
        is_sound = [name in _SOUND or name.rpartition("/")[0] in _SOUND for name in header]
        for cells in filled:
            if len(cells) != len(header):
                raise ValueError(f"the row has {len(cells)} cells, and the header {len(header)}")
            row: Row = {}
            for name, cell, is_strict in zip(header, cells, is_sound, strict=True):
                try:
                    row |= {name: _number(cell)} if cell.strip() else {}
                except ValueError:
                    if is_strict:
                        raise
            if row.get("step", -1) < (rows[-1]["step"] if rows else 0):
                raise ValueError("the step is missing or out of order")
            rows.append(row)
    except (ValueError, csv.Error) as error:
        raise UsageError(f"{path}, line {reader.line_num or 1}: {error}.") from None
    return rows


def _read_times(path: Path, rows: list[Row], finished: bool) -> list[float]:
    """The seconds at each row. Rows that share a step take its times in order."""
    by_step = collections.defaultdict[float, collections.deque[float]](collections.deque)
    with contextlib.suppress(UsageError):  # Only the curves over time are lost.
        for row in _read_rows(path, finished):
            by_step[row["step"]].append(row.get("seconds", math.nan))
    return [by_step[row["step"]].popleft() if by_step[row["step"]] else math.nan for row in rows]


def _last_logged(rows: list[Row]) -> tuple[Row, str]:
    """The last evaluation. Training returns are noisier, so a tenth of them are averaged."""
    if evaluated := [row for row in rows if "eval/return" in row]:
        return _means(evaluated[-1:], "eval/"), "last evaluation"
    trained = [row for row in rows if "episode/return" in row]
    last = trained[-max(len(trained) // 10, 1) :]
    told = {INFO + key: value for key, value in _means(last, INFO).items()}
    return _means(last, "episode/") | told, "last training returns" if last else "nothing logged"


def _means(rows: list[Row], prefix: str) -> Row:
    names = dict.fromkeys(name for row in rows for name in row if name.startswith(prefix))
    return {
        printable(name.removeprefix(prefix)): statistics.fmean(r[name] for r in rows if name in r)
        for name in names
    }


def _scored(run: Run, path: Path) -> Run:
    with _json(path) as score:
        if score["format"] != SCORE_FORMAT:
            raise ValueError(f"it has format {score['format']}, not {SCORE_FORMAT}")
        if _number(score["steps"]) < run.steps:
            return run  # It has trained on since, so the score is of another policy.
        evaluation, published = score["evaluation"], score["published"]
        final = {k: x for k, x in scores_of(evaluation).items() if x or k != "cut_off"}
        metric = Metric(printable(str(score.get("metric", "return"))), bool(score.get("minimize")))
        suite, case, method, task = (
            printable(str(score[key])) for key in ("suite", "case", "method", "task")
        )
        least, most = (
            None if x is None else _number(x) for x in (score["least"], score.get("most"))
        )
        cited = _number(published["score"]) if published else None
        source = printable(str(published["source"])) if published else None
        unit = "tasks" if "return_0" in final else "episodes"
        return dataclasses.replace(
            run,
            seconds=_number(score["seconds"]),
            final={printable(name): _number(value) for name, value in final.items()},
            basis=f"{len(evaluation['returns']):,} new {unit}",
            entry=Entry(suite, case, method, task, least, cited, source, metric, most),
            metric=metric,
        )


@contextlib.contextmanager
def _json(path: Path) -> Iterator[Any]:
    """A file's contents. Whatever goes wrong in using them is blamed on the file."""
    try:
        yield json.loads(path.read_bytes())
    except KeyError as error:
        raise UsageError(f"{path} lacks {error}.") from None
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(f"{path} cannot be read: {error}.") from None


def _number(value: Any) -> float:
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        if abs(number := float(value)) < _LARGEST:
            return number
    raise ValueError(f"{value!r:.40} is not a finite number")

"""The `report` call: from folders of runs to one page, with its tables and figures as files."""

import base64
import itertools
import logging
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import jinja2
import numpy as np
from tqdm import tqdm

from rlzoo.core import runtime
from rlzoo.core.errors import UsageError
from rlzoo.tools.report import latex, tables
from rlzoo.tools.report.canvas import Picture
from rlzoo.tools.report.cases import Case, gather, grouped
from rlzoo.tools.report.comparisons import MOST_PAIRED, Comparison, compare
from rlzoo.tools.report.discovery import existing, find_runs, is_study
from rlzoo.tools.report.estimates import Band, band, smoothed
from rlzoo.tools.report.figures import Painter
from rlzoo.tools.report.report_files import FILES, PAGE, save
from rlzoo.tools.report.run_data import AXES, KINDS, printable
from rlzoo.tools.report.studies import Study, tables_of
from rlzoo.tools.report.view import View, chosen_metric

_log = logging.getLogger(__name__)

_ACROSS = {"steps": "Environment steps", "seconds": "Seconds of training"}

Bands = Mapping[tuple[Case, str, str], Band]


def report(
    *dirs: str | os.PathLike[str],
    metric: str | None = None,
    minimize: bool | None = None,
    labels: Mapping[str, str] | None = None,
    titles: Mapping[str, str] | None = None,
    smoothing: int = 1,
) -> Path:
    """Writes `report.html` and `report_files/` into the first folder, and gives the page's path.

    Args:
        *dirs: Suites' or studies' output, run folders, or folders with runs at any depth.
        metric: What to draw and score: a key of `info`, or any column of `metrics.csv`. By default,
            the one that all the runs are scored by, or else the return.
        minimize: Whether a lower value is better. By default, as the runs say.
        labels: New names for methods, cases or the metric.
        titles: New titles for tasks' figures. An empty one leaves the title out.
        smoothing: How many neighbouring rows of a run each point of a curve is the mean of.
    """
    if not dirs:
        raise UsageError("A report needs a folder of runs.")
    folders = [existing(folder) for folder in dirs]
    runs, notices = find_runs(folders)
    studies = [Study.read(folder) for folder in dict.fromkeys(folders) if is_study(folder)]
    if not (runs or studies):
        where, causes = ", ".join(map(str, folders)), "".join(f"\n  {n}" for n in notices)
        raise UsageError(f"There is no run to show in {where}.{causes}")
    view = View(chosen_metric(runs, metric, minimize), labels or {}, titles or {}, smoothing)
    cases, shortcomings = gather([run.by(view.metric) for run in runs])
    view.relabel(cases)
    notices = sorted(notices + shortcomings)
    for notice in notices:
        _log.warning(notice)

    bands, comparisons = _bands(cases, smoothing), compare(cases)
    sheets = {
        "problems": tables.problems(notices),
        "scores": tables.scores(cases, notices),
        "other-scores": tables.other_scores(cases),
        "curves": tables.curves(bands),
        "iqm": tables.interquartile_means(comparisons),
        "improvement": tables.improvements(comparisons),
        "normalisation": tables.normalisation(cases),
        "adaptation": tables.adaptation(cases),
        "settings": tables.settings(cases),
        "runs": tables.runs(cases),
        **tables_of(studies),
    }
    files = {f"{name}.csv": table.csv().encode() for name, table in sheets.items() if table.rows}
    files["scores.md"] = tables.scores_markdown(cases, notices).encode()
    files["scores.tex"] = latex.scores_table(cases, view).encode()
    figures = []
    drawn = itertools.chain(_draw_studies(studies), _draw(cases, bands, comparisons, view))
    progress = tqdm(drawn, unit=" figures", leave=False, disable=runtime.is_quiet() or None)
    for section, task, name, picture in progress:
        stem = _stem(f"{name} {task}", files)
        files |= {f"{stem}.{extension}": data for extension, data in picture.files.items()}
        svg = base64.b64encode(picture.shown).decode()
        figures.append(
            dict(vars(picture), section=section, task=task, name=name, stem=stem, svg=svg)
        )

    suites = dict.fromkeys([*(x.name for x in studies), *(c.entry.suite for c in cases if c.entry)])
    page = _template().render(
        title=", ".join(suites) or printable(folders[0].name),
        cases=cases,
        view=view,
        studies=studies,
        tables=sheets,
        settings=tables.settings_by_part(cases),
        figures=figures,
        files=FILES,
        most_paired=MOST_PAIRED,
    )
    save(folders[0], page, files)
    return Path(dirs[0]).expanduser() / PAGE


def _bands(cases: Sequence[Case], smoothing: int) -> Bands:
    bands = {}
    for case, kind, axis in itertools.product(cases, KINDS, AXES):
        if curves := {run: curve for run in case.runs if (curve := run.curve(kind, axis)).size}:
            own = [smoothed(curve, smoothing) for curve in curves.values()]
            bands[case, kind, axis] = band(own, [run.finished for run in curves])
    return bands


def _adaptation_band(case: Case) -> Band:
    steps = list(enumerate(case.adaptation()))
    curves = [np.array([(i, at[seed]) for i, at in steps if seed in at]) for seed in steps[0][1]]
    return band(curves, [False] * len(curves))


def _draw(
    cases: Sequence[Case], bands: Bands, comparisons: Sequence[Comparison], view: View
) -> Iterator[tuple[str, str, str, Picture]]:
    """Each picture after its section of the page, its task, and how its files' names begin."""
    painter = Painter(cases, view)
    for task, alike in grouped(cases, lambda case: case.task).items():
        if scored := [case for case in alike if case.scores()]:
            yield "scores", task, "scores", painter.scores(scored)
        is_first = True
        for kind, axis in itertools.product(KINDS, AXES):
            if own := {c: bands[c, kind, axis] for c in alike if (c, kind, axis) in bands}:
                up = view.axis(kind.capitalize())
                picture = painter.curves(own, _ACROSS[axis], up, "wide" if is_first else "bare")
                is_first = False
                yield "curves", task, f"{kind} by {axis}", picture
        if own := {case: _adaptation_band(case) for case in alike if case.adaptation()}:
            picture = painter.curves(own, "Adaptation steps", "Return")
            yield "adaptation", task, "adaptation", picture
    for comparison in comparisons:
        tasks = " ".join(comparison.tasks)
        yield "iqm", tasks, "iqm", painter.interquartile_means(comparison)
        if comparison.improvements:
            yield "improvement", tasks, "improvement", painter.improvements(comparison)


def _draw_studies(studies: Sequence[Study]) -> Iterator[tuple[str, str, str, Picture]]:
    for study in studies:
        if study.trials:
            yield "study", study.name, "history", study.history()
        if study.importance:
            yield "study", study.name, "importance", study.importances()


def _stem(text: str, files: Mapping[str, bytes]) -> str:
    """A new name that suits any file system, shell or LaTeX."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    stem = "-".join(re.findall("[a-z0-9]+", plain))[:80].rstrip("-")
    numbered = (f"{stem}-{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([stem], numbered) if f"{name}.svg" not in files)


def _template() -> jinja2.Template:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    ).get_template("page.html")

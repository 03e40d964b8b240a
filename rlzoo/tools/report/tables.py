"""What the tables of a report hold."""

import math
import posixpath
import re
import statistics
from collections.abc import Mapping, Sequence

from rlzoo.tools.report.cases import Case, differing, grouped
from rlzoo.tools.report.comparisons import Comparison, scales
from rlzoo.tools.report.discovery import Notice
from rlzoo.tools.report.estimates import Band, Estimate
from rlzoo.tools.report.formats import Cell, Table


def scores(cases: Sequence[Case], notices: Sequence[Notice]) -> Table:
    lost = [n.run for n in notices if n.state in ("failed", "damaged", "unfinished", "unscored")]
    # A suite keeps the seeds of a case in one folder.
    short = set(map(posixpath.dirname, lost))
    return Table([_score_row(c, posixpath.dirname(c.runs[0].name) in short) for c in cases])


def scores_markdown(cases: Sequence[Case], notices: Sequence[Notice]) -> str:
    """The final scores for a manual. Notes say whatever a reader must know of them."""
    table = scores(cases, notices)

    def cases_by(column: str) -> dict[str, str]:
        groups = grouped((row for row in table.rows if row[column]), lambda row: str(row[column]))
        return {
            value: ", ".join(str(row["Case"]) for row in rows) for value, rows in groups.items()
        }

    notes = [
        *(f"Scores from {basis}: {names}." for basis, names in cases_by("Score from").items()),
        *(f"Published score of {names}: {source}" for source, names in cases_by("Source").items()),
        *(f"Short of the mark: {names}." for met, names in cases_by("Met").items() if met == "no"),
        *(f"Run {notice}" for notice in notices),
    ]
    over_seeds = "Mean", "Spread", "By seed", "Seeds"
    marks = "Least", *["Most"] * any(row.get("Most") is not None for row in table.rows), "Published"
    columns = "Case", "Environment", "Steps", *over_seeds, *marks, "Seconds"
    if cases and (metric := cases[0].runs[0].metric).key != "return":
        notes.insert(0, f"The metric is {metric.name}.")
    return table.only(*columns).markdown(notes)


def other_scores(cases: Sequence[Case]) -> Table:
    """Those that only some families have, such as each agent's return, and keys of `info`."""
    return Table(
        [
            {"Case": case.name, "Score": name, **_over_seeds(case.scores(name))}
            for case in cases
            for name in dict.fromkeys(name for run in case.counted for name in run.final)
            if not re.fullmatch(r"length|return_\d+", name) and name != case.runs[0].metric.key
        ]
    )


def adaptation(cases: Sequence[Case]) -> Table:
    return Table(
        [
            {"Case": case.name, "Adaptation steps": step, **_over_seeds(by_seed)}
            for case in cases
            for step, by_seed in enumerate(case.adaptation())
        ]
    )


def interquartile_means(comparisons: Sequence[Comparison]) -> Table:
    return Table(
        [
            {"Method": method, **_estimated("IQM", mean)}
            | {"Fewest seeds": c.seeds[method], "Tasks": ", ".join(c.tasks)}
            for c in comparisons
            for method, mean in c.means.items()
        ]
    )


def improvements(comparisons: Sequence[Comparison]) -> Table:
    return Table(
        [
            {"Method": ours, "Over": theirs, **_estimated("Probability", probability)}
            | {"Fewest seeds": min(c.seeds[ours], c.seeds[theirs]), "Tasks": ", ".join(c.tasks)}
            for c in comparisons
            for (ours, theirs), probability in c.improvements.items()
        ]
    )


def normalisation(cases: Sequence[Case]) -> Table:
    return Table(
        [
            {"Environment": task, "Return at 0": zero, "Return at 1": one}
            for task, (zero, one) in scales(cases).items()
        ]
    )


def curves(bands: Mapping[tuple[Case, str, str], Band]) -> Table:
    columns = ["X", "Mean", "Low", "High", "Seeds"]
    return Table(
        [
            {"Case": case.name, "Return": kind, "Axis": axis} | dict(zip(columns, row, strict=True))
            for (case, kind, axis), b in bands.items()
            for row in zip(
                *(v.tolist() for v in (b.x, b.mean, b.low, b.high, b.seeds)), strict=True
            )
        ]
    )


def settings(cases: Sequence[Case]) -> Table:
    names = set(_varied(cases))
    return Table(
        [
            {"Case": case.name, "Setting": name, "Value": value}
            for case in cases
            for name, value in case.settings.items()
            if name in names
        ]
    )


def settings_by_part(cases: Sequence[Case]) -> dict[str, Table]:
    """The same as a table for each gin name, since one for all algorithms would be mostly empty."""
    by_case, tables = {case.name: case.settings for case in cases}, {}
    for part, names in grouped(_varied(cases), lambda name: name.rpartition(".")[0]).items():
        tables[part] = Table(
            [
                {"Case": case, **{name.rpartition(".")[2]: own.get(name) for name in names}}
                for case, own in by_case.items()
                if own.keys() & names
            ]
        )
    return tables


def runs(cases: Sequence[Case]) -> Table:
    return Table(
        [
            {
                "Run": run.name,
                "Case": case.name,
                "Seed": run.seed,
                "Steps": run.steps,
                "Seconds": run.seconds,
                "Score": run.score,
                "Score from": run.basis,
                "Finished": "yes" if run.finished else "no",
            }
            for case in cases
            for run in case.runs
        ]
    )


def problems(notices: Sequence[Notice]) -> Table:
    return Table([{"Run": n.run, "State": n.state, "Cause": n.cause} for n in notices])


def _varied(cases: Sequence[Case]) -> list[str]:
    """The settings that differ, and those that only some cases of an algorithm have."""
    names = differing(cases)
    for alike in grouped((c.settings for c in cases), lambda own: own["train.algorithm"]).values():
        shared = set(alike[0]).intersection(*alike)
        names += [name for own in alike for name in own if name not in shared]
    return list(dict.fromkeys(names))


def _score_row(case: Case, lacks_seeds: bool) -> dict[str, Cell]:
    counted, entry, by_seed = case.counted, case.entry, case.scores()
    times = [run.seconds for run in counted if run.seconds is not None]
    marks: dict[str, Cell] = {"Least": None}
    met = None
    if entry and (entry.least, entry.most) != (None, None):
        # Whichever metric is shown, a mark is of the suite's.
        mean = statistics.fmean(case.scores(entry.metric.key).values() or [math.nan])
        is_met = mean >= _or(entry.least, -math.inf) and mean <= _or(entry.most, math.inf)
        met = ("by the seeds that were scored" if lacks_seeds else "yes") if is_met else "no"
        for column, mark in {"Least": entry.least, "Most": entry.most}.items():
            if mark is not None:
                marks[column] = mark if case.marked else f"{mark:g} in {entry.metric.name}"
    entry = case.marked
    basis = " or ".join(dict.fromkeys(run.basis for run in counted))
    return {
        "Case": case.name,
        "Method": case.method,
        "Environment": case.task,
        "Steps": round(statistics.fmean(run.steps for run in counted)),
        **_over_seeds(by_seed),
        **marks,
        "Met": met,
        "Published": entry.published if entry else None,
        "Source": entry.source if entry else None,
        "Seconds": statistics.fmean(times) if times else None,
        "Score from": basis if case.finished else f"{basis}, unfinished",
    }


def _or(mark: float | None, default: float) -> float:
    return default if mark is None else mark


def _over_seeds(scores: dict[int, float]) -> dict[str, Cell]:
    return {
        "Mean": statistics.fmean(scores.values()) if scores else None,
        "Spread": statistics.stdev(scores.values()) if len(scores) > 1 else None,
        "By seed": scores,
        "Seeds": len(scores),
    }


def _estimated(name: str, estimate: Estimate) -> dict[str, Cell]:
    return {name: estimate.value, "Low": estimate.low, "High": estimate.high}

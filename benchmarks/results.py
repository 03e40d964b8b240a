"""Writes the scores of bundled suites into the manual, each on its algorithm's page.

    python benchmarks/results.py --processor 'Zen 3' OUTPUT_DIR [OUTPUT_DIR ...]

A case's row replaces its old one. A case with a run that is missing or has failed is refused.
"""

import argparse
import json
import re
from collections.abc import Iterator
from pathlib import Path

from rlzoo.tools.benchmark.suite_file import read_suite
from rlzoo.tools.report import tables
from rlzoo.tools.report.cases import Case, gather
from rlzoo.tools.report.discovery import existing, find_runs
from rlzoo.tools.report.formats import Table

PAGES = Path(__file__).parent.parent / "docs" / "algorithms"
PLACE = re.compile(r"(?<=<!-- scores -->\n)(.*?)(?=<!-- end -->)", re.S)
COLUMNS = "Case", "Suite", "Steps", "Mean", "By seed", "Seconds", "Measured on", "Notes"


def whole_cases(folder: str) -> Iterator[tuple[str, Case]]:
    """Each with the name of its suite."""
    runs, notices = find_runs([existing(folder)])
    cases, shortcomings = gather(runs)
    if notices or shortcomings:
        raise SystemExit("\n".join(map(str, [f"{folder} is not whole.", *notices, *shortcomings])))
    for case in cases:
        suite = read_suite(case.entry.suite).cases if case.entry else []
        wanted = [own.seeds for own in suite if own.name == case.name]
        if not (case.entry and wanted) or {*wanted[0]} - case.scores().keys():
            raise SystemExit(f"{folder} holds no whole case {case.name} of a bundled suite.")
        yield case.entry.suite, case


def notes(case: Case, scores: Table) -> Iterator[str]:
    least, met, published, source = scores.only("Least", "Met", "Published", "Source").shown()[0]
    if met == "no":
        yield f"Short of its mark, {least}." if least else "Beyond its mark."
    if source:
        yield f"Published: {published} ({source})."
    if len(steps := tables.adaptation([case]).only("Mean").shown()) > 1:
        yield f"By adaptation step: {', '.join(mean for (mean,) in steps)}."
    for name, by_seed in tables.other_scores([case]).only("Score", "By seed").shown():
        if "return" not in name:
            yield f"{name}: {by_seed}."


def write(suite: str, case: Case, processor: str) -> None:
    infos = [json.loads((run.path / "run.json").read_bytes()) for run in case.runs]
    measured_on = ", ".join([*sorted({info["packages"]["rlzoo"] for info in infos}), processor])
    scores = tables.scores([case], [])
    more = {"Suite": suite, "Measured on": measured_on, "Notes": " ".join(notes(case, scores))}
    *head, row = Table([scores.rows[0] | more]).only(*COLUMNS).markdown().splitlines()
    page = PAGES / (case.settings["train.algorithm"].strip("'") + ".md")
    before, old, after = PLACE.split(page.read_text("utf-8"))
    rows = {tuple(line.split("|")[1:3]): line for line in [*old.strip().splitlines()[2:], row]}
    page.write_text(before + "\n".join(["", *head, *rows.values(), "", ""]) + after, "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--processor", required=True)
    options = parser.parse_args()
    for suite, case in [found for folder in options.folders for found in whole_cases(folder)]:
        write(suite, case, options.processor)


if __name__ == "__main__":
    main()

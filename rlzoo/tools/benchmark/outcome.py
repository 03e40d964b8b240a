"""How a suite ended."""

import dataclasses
import statistics
from typing import Any

from rlzoo.core.metrics import INFO, Metric, scores_of

_USUAL = ("Case", "Seeds", "Steps", "Seconds", "Mean", "Deviation", "Least", "Published")


@dataclasses.dataclass(frozen=True)
class Outcome:
    """Prints as a table.

    Attributes:
        scores: For each case, the contents of its runs' `score.json`, by seed.
        failures: The cause for each run that failed, by its name, `case/seedN`.
    """

    scores: dict[str, list[dict[str, Any]]]
    failures: dict[str, str]

    @property
    def passed(self) -> bool:
        """Whether every run was scored, and every case that has marks met them."""
        return all(self._verdict(case) == "ok" for case in self.scores)

    def values(self, case: str) -> list[float]:
        """Its metric, by seed."""
        return [Metric(x.get("metric", "return")).of(x["evaluation"]) for x in self.scores[case]]

    def is_met(self, case: str) -> bool:
        return self._verdict(case) == "ok"

    def __str__(self) -> str:
        cells = [{"Case": case, **self._figures(case)} for case in self.scores]
        order = [
            *_USUAL[:4],
            "Metric",
            *_USUAL[4:7],
            "Most",
            *(name for row in cells for name in row),
        ]
        has_own = any(row.get("Metric", "return") != "return" for row in cells)
        held = {name for row in cells for name in row if name != "Metric" or has_own}
        header = [name for name in dict.fromkeys([*order, *_USUAL]) if name in {*_USUAL, *held}]
        rows = [
            [*header, ""],
            *(
                [*(row.get(name, "") for name in header), self._verdict(row["Case"])]
                for row in cells
            ),
        ]
        first, *widths, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = [
            "  ".join([name.ljust(first), *map(str.rjust, figures, widths), verdict]).rstrip()
            for name, *figures, verdict in rows
        ]
        failures = [f"{run} failed: {cause}" for run, cause in self.failures.items()]
        return "\n".join([*lines, *([""] if failures else []), *failures])

    def _verdict(self, case: str) -> str:
        if any(run.startswith(f"{case}/") for run in self.failures):
            return "FAILED"
        mean, first = statistics.fmean(self.values(case)), self.scores[case][0]
        if first["least"] is not None and mean < first["least"]:
            return "TOO LOW"
        return "TOO HIGH" if mean > first.get("most", mean) else "ok"

    def _figures(self, case: str) -> dict[str, str]:
        scores, values = self.scores[case], self.values(case)
        if not scores:
            return {"Seeds": "0"}
        first, own = scores[0], [scores_of(score["evaluation"]) for score in scores]
        metric = Metric(first.get("metric", "return"))
        others = [k for k in own[0] if k != metric.key and (k == "return" or k.startswith(INFO))]
        numbers = {
            "Mean": statistics.fmean(values),
            "Deviation": statistics.stdev(values) if len(values) > 1 else None,
            "Least": first["least"],
            "Most": first.get("most"),
            "Published": (first["published"] or {}).get("score"),
        }
        cells = {name: "" if x is None else figure(x) for name, x in numbers.items()}
        return {
            "Seeds": str(len(scores)),
            **{
                k.title(): f"{statistics.fmean(s[k] for s in scores):,.0f}"
                for k in ("steps", "seconds")
            },
            "Metric": metric.name,
            **{name: cell for name, cell in cells.items() if cell or name in _USUAL},
            # A mean over only some seeds would mislead.
            **{
                k: figure(statistics.fmean(x[k] for x in own))
                for k in others
                if all(k in x for x in own)
            },
        }


def figure(number: float) -> str:
    return f"{number:,.2f}" if abs(number) >= 1 or not number else f"{number:#.3g}"

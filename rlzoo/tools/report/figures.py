"""The figures of scores and learning curves."""

import itertools
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.ticker import EngFormatter, MaxNLocator

from rlzoo.tools.report import canvas
from rlzoo.tools.report.canvas import COLOURS, GREY, INK, RED, Picture
from rlzoo.tools.report.cases import Case, grouped
from rlzoo.tools.report.comparisons import Comparison
from rlzoo.tools.report.estimates import Band, Estimate
from rlzoo.tools.report.view import View, short_labels

# For print, and for more methods than there are colours.
_MARKERS = "os^DvPX"
_MARKS: dict[str, dict[str, Any]] = {
    "mean": {"ls": "", "color": INK, "marker": "|", "ms": 11, "mew": 1.4},
    "published": {"ls": "", "color": INK, "marker": "D", "ms": 5, "mfc": "none", "mew": 0.8},
    "least": {"ls": "", "color": RED, "marker": 5, "ms": 5, "mfc": "none", "mew": 0.9},
    "most": {"ls": "", "color": RED, "marker": 4, "ms": 5, "mfc": "none", "mew": 0.9},
}


class Painter:
    """Gives a method one look in all figures, which no other method on any of its tasks has."""

    def __init__(self, cases: Sequence[Case], view: View) -> None:
        self._view, self._labels = view, short_labels(cases)
        numbers: dict[str, int] = {}
        for method, own in grouped(cases, lambda case: case.method).items():
            tasks = {case.task for case in own}
            taken = {numbers.get(case.method) for case in cases if case.task in tasks}
            numbers[method] = next(n for n in itertools.count() if n not in taken)
        self._looks: dict[str, dict[str, Any]] = {
            method: {"color": COLOURS[n % len(COLOURS)], "marker": _MARKERS[n % len(_MARKERS)]}
            for method, n in numbers.items()
        }

    def curves(
        self,
        bands: Mapping[Case, Band],
        across: str,
        up: str,
        on_page: Literal["whole", "wide", "bare"] = "whole",
    ) -> Picture:
        """Of one task. A line is dotted where some seeds have stopped."""
        task, counts = next(iter(bands)).task, {band.seeds[0] for band in bands.values()}
        with canvas.blank(self._view.title(task), 2.3) as axes:
            legend = {}
            for case, band in bands.items():
                look, whole = self._looks[case.method], band.seeds == band.seeds[0]
                axes.fill_between(band.x, band.low, band.high, fc=look["color"], alpha=0.16)
                if len(band.x) == 1:
                    axes.vlines(band.x, band.low, band.high, look["color"], alpha=0.3, lw=3)
                if not whole.all():
                    axes.plot(band.x, band.mean, ":", color=look["color"])
                x, mean = band.x[whole], band.mean[whole]
                marked = np.searchsorted(x, np.linspace(x[0], x[-1], 6))
                (line,) = axes.plot(x, mean, markevery=marked, **look)
                label = self._labels[case.method]
                legend[_with_seeds(label, band.seeds[0]) if len(counts) > 1 else label] = line
            end = max(band.x[-1] for band in bands.values()) or 1
            counted = up if len(counts) > 1 else _with_seeds(up, *counts)
            axes.set(xlabel=across, ylabel=counted, xlim=(-0.03 * end, 1.03 * end))
            is_whole = all((band.x % 1 == 0).all() for band in bands.values())
            axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5], integer=is_whole))
            axes.xaxis.set_major_formatter(EngFormatter(sep="") if end >= 5000 else "{x:,g}")
            axes.grid()
            return canvas.picture(axes, f"{up} against {across.lower()} on {task}", legend, on_page)

    def scores(self, cases: Sequence[Case]) -> Picture:
        """Of one task."""
        labels = [
            self._labels[case.method] + ("" if case.finished else ", unfinished") for case in cases
        ]
        with canvas.rows(self._view.title(cases[0].task), labels, self._view.axis("Final")) as axes:
            legend = {}
            for row, case in enumerate(cases):
                scores, colour = list(case.scores().values()), self._looks[case.method]["color"]
                rows = row + np.linspace(-0.15, 0.15, len(scores) + 2)[1:-1]
                axes.plot(scores, rows, "o", color=colour, alpha=0.65, ms=4.5, mew=0)
                values: dict[str, float | None] = {"mean": statistics.fmean(scores)}
                if entry := case.marked:
                    values |= {
                        "published": entry.published,
                        "least": entry.least,
                        "most": entry.most,
                    }
                for name, value in values.items():
                    if value is not None:
                        (legend[name],) = axes.plot(value, row, **_MARKS[name])
            (seed,) = axes.plot([], [], "o", color=GREY, ms=4.5, mew=0)
            return canvas.picture(
                axes, f"Final {self._view.name} on {cases[0].task}", {"seed": seed, **legend}
            )

    def interquartile_means(self, comparison: Comparison) -> Picture:
        rows = [
            (_with_seeds(self._labels[m], comparison.seeds[m]), m, e)
            for m, e in comparison.means.items()
        ]
        return self._intervals(comparison, rows, f"IQM of normalised {self._view.name}", None)

    def improvements(self, comparison: Comparison) -> Picture:
        pairs = comparison.improvements.items()
        names = self._labels
        rows = [(f"{names[a]} over {names[b]}", a, estimate) for (a, b), estimate in pairs]
        across = _with_seeds("Probability of improvement", min(comparison.seeds.values()))
        return self._intervals(comparison, rows, across, 0.5)

    def _intervals(
        self,
        comparison: Comparison,
        rows: Sequence[tuple[str, str, Estimate]],
        across: str,
        even: float | None,
    ) -> Picture:
        tasks = list(filter(None, map(self._view.title, comparison.tasks)))
        title = ", ".join(tasks) if len(tasks) <= 3 else f"{len(tasks)} tasks"
        with canvas.rows(title, [label for label, _, _ in rows], across) as axes:
            for row, (_, method, (value, low, high)) in enumerate(rows):
                colour = self._looks[method]["color"]
                if low is not None and high is not None:
                    axes.hlines(row, low, high, colour, alpha=0.45, lw=9)
                axes.plot(value, row, **_MARKS["mean"])
            if even is not None:
                axes.axvline(even, color=GREY, lw=0.8, ls="--", zorder=1)
                axes.set(xlim=(-0.03, 1.03), xticks=[0, 0.25, 0.5, 0.75, 1])
            return canvas.picture(axes, f"{across} on {title}", {})


def _with_seeds(label: str, count: int) -> str:
    return f"{label}, n={count}"

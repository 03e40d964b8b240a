"""Blank figures that fit one column of a paper, and their files."""

import contextlib
import dataclasses
import io
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rlzoo.core import runtime

_WIDTH, _WIDE, _LINE = 3.4, 7.5, 0.155  # Inches.
INK, GREY, RED = "#22272e", "#8a919a", "#b3261e"
# Okabe and Ito's colours, then Tol's, which the colour-blind can tell apart.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#882255"]
_STYLE = {
    "font.size": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "figure.titlesize": 9,
    "grid.color": "#e6e8eb",
    "grid.linewidth": 0.6,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "legend.labelspacing": 0.3,
    "legend.handletextpad": 0.4,
    "legend.columnspacing": 1.2,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
    "text.parse_math": False,  # A $ in a name is a $.
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "svg.fonttype": "none",
    "svg.hashsalt": "rlzoo",
    "savefig.dpi": 300,
}
# Without dates, the same runs give the same bytes.
_METADATA: dict[str, dict[str, Any]] = {
    "svg": {"Date": None},
    "pdf": {"CreationDate": None},
    "png": {},
}


@dataclasses.dataclass(frozen=True)
class Picture:
    """A figure in each format, by its extension, and the SVG of it that the page shows."""

    description: str
    files: dict[str, bytes]
    shown: bytes


def _wrapped(text: str, width: int) -> str:
    """Of a very long text the middle is cut, since names often differ at their ends."""
    short = text if len(text) <= 2.5 * width else f"{text[:width]}…{text[-width - width // 3 :]}"
    return textwrap.fill(short, width, break_on_hyphens=False)


@contextlib.contextmanager
def blank(title: str, height: float) -> Iterator[Axes]:
    """Neither heeds nor changes the user's matplotlib settings."""
    with (
        runtime.settings_lock,
        matplotlib.style.context(["default", _STYLE]),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # Once a letter for each drawing.
        title = _wrapped(title, 44)
        height += _LINE * (title.count("\n") if title else -1.5)
        figure = Figure((_WIDTH, height), layout="constrained")
        if title:
            figure.suptitle(title)
        yield figure.add_subplot()


@contextlib.contextmanager
def rows(title: str, labels: Sequence[str], across: str) -> Iterator[Axes]:
    """Axes with a row at each whole number. Long labels go above their rows, to leave room."""
    labels = [_wrapped(label, 50) for label in labels]
    is_above = max(map(len, labels)) > 22
    lines = max(label.count("\n") for label in labels) + 1 + is_above
    row_height = 0.1 + _LINE * lines
    with blank(title, 0.75 + len(labels) * row_height) as axes:
        places, margin = np.arange(len(labels)), 0.13 / row_height
        if is_above:
            axes.set_yticks(places - 0.09 / row_height, labels, ha="left", va="bottom")
            axes.tick_params(axis="y", pad=0)
        else:
            axes.set_yticks(places, labels)
        axes.set(xlabel=across, ylim=(places[-1] + margin, margin - 1))
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5]))
        axes.spines.left.set_visible(False)
        axes.grid(axis="x")
        yield axes


def picture(
    axes: Axes,
    description: str,
    legend: Mapping[str, Any],
    on_page: Literal["whole", "wide", "bare"] = "whole",
) -> Picture:
    """On the page, a wide one has its legend beside it, and a bare one has none."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    labels, shown = [_wrapped(label, 44) for label in legend], b""
    lines, size = sum(label.count("\n") + 1 for label in labels), figure.get_size_inches().copy()
    if on_page == "bare":
        shown = _saved(figure, "svg")
    elif on_page == "wide":
        figure.set_size_inches(_WIDE, max(_WIDE / 2.2, _LINE * lines + 0.3))
        beside = figure.legend(legend.values(), labels, loc="outside right center")
        shown = _saved(figure, "svg")
        beside.remove()
        figure.set_size_inches(*size)
    if legend:
        columns = max(min(54 // (max(map(len, labels)) + 4), len(labels)), 1)
        # The figure grows by it, so that the plot keeps its room.
        figure.set_figheight(size[1] + _LINE * -(-lines // columns) + 0.08)
        figure.legend(legend.values(), labels, loc="outside lower center", ncols=columns)
    # Laying out costs as much as drawing, so it is done once for all formats.
    figure.draw_without_rendering()
    figure.set_layout_engine(None)
    files = {extension: _saved(figure, extension) for extension in _METADATA}
    return Picture(description, files, shown or files["svg"])


def _saved(figure: Figure, extension: str) -> bytes:
    figure.savefig(file := io.BytesIO(), format=extension, metadata=_METADATA[extension])
    return file.getvalue()

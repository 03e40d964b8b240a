"""A table as people read it, as CSV and as Markdown. In each, text stays text."""

import csv
import dataclasses
import html
import io
import re
from collections.abc import Iterable

# A dict holds a score for each seed.
Cell = str | int | float | dict[int, float] | None

_DIGITS = {"Spread": 2, "Seconds": 3, "IQM": 3, "Probability": 3, "Low": 3, "High": 3}


@dataclasses.dataclass(frozen=True)
class Table:
    """Rows of cells by their heading."""

    rows: list[dict[str, Cell]]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows for column in row))

    @property
    def numeric(self) -> set[str]:
        return {c for row in self.rows for c, cell in row.items() if isinstance(cell, int | float)}

    def only(self, *columns: str) -> "Table":
        return Table([{column: row.get(column) for column in columns} for row in self.rows])

    def filled(self) -> "Table":
        """Without the columns that are empty."""
        return self.only(*(c for c in self.columns if any(r.get(c) is not None for r in self.rows)))

    def shown(self) -> list[list[str]]:
        columns = self.columns
        return [[_shown(row.get(c), _DIGITS.get(c, 4)) for c in columns] for row in self.rows]

    def csv(self) -> str:
        """With every digit, and a column for each seed. The BOM tells a spreadsheet it is UTF-8."""
        by_seed = [next((v for v in row.values() if isinstance(v, dict)), {}) for row in self.rows]
        columns = [c for c in self.columns if not isinstance(self.rows[0].get(c), dict)]
        seeds = sorted({seed for scores in by_seed for seed in scores})
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow([*columns, *(f"Seed {seed}" for seed in seeds)])
        for row, scores in zip(self.rows, by_seed, strict=True):
            writer.writerow([*(_inert(row.get(c)) for c in columns), *map(scores.get, seeds)])
        return "\ufeff" + text.getvalue()

    def markdown(self, notes: Iterable[str] = ()) -> str:
        rule = ["---:" if column in self.numeric else "---" for column in self.columns]
        rows = [self.columns, rule, *([_escaped(cell) for cell in row] for row in self.shown())]
        table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
        items = "".join(f"- {_escaped(note)}\n" for note in notes)
        return f"{table}\n{items}" if items else table


def printable(text: str) -> str:
    """One line that any file format can hold."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)


def _shown(cell: Cell, digits: int) -> str:
    if isinstance(cell, dict):
        return ", ".join(_shown(score, digits) for score in cell.values())
    if cell is None or isinstance(cell, str):
        return cell or ""
    return figure_text(cell, digits)


def figure_text(number: float, digits: int) -> str:
    is_whole = isinstance(number, int) or 10**digits - 1 <= abs(number) < 1e15
    return f"{round(number):,}" if is_whole else f"{number + 0.0:,.{digits}g}"


def _inert(cell: Cell) -> Cell:
    """Puts an apostrophe before text that a spreadsheet would take for a formula."""
    is_formula = isinstance(cell, str) and re.match(r"(?!-[\d.]+(e[-+]?\d+)?$)\s*[-+=@]", cell)
    return f"'{cell}" if is_formula else cell


def _escaped(text: str) -> str:
    """An underscore inside a word means nothing in Markdown, and is left for ease of reading."""
    marks = r"[\\`*\[\]|$~#]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(marks, r"\\\g<0>", html.escape(text, quote=False))

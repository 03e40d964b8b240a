"""The final scores as a table for a paper."""

import statistics
from collections.abc import Sequence

from rlzoo.tools.report.cases import Case
from rlzoo.tools.report.formats import figure_text
from rlzoo.tools.report.view import View, short_labels

_ESCAPES = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # These would be taken for arguments of the line break before, or would join their neighbours.
    **{sign: f"{{{sign}}}" for sign in '[]*`"'},
    "\ufffd": "?",
}


def scores_table(cases: Sequence[Case], view: View) -> str:
    labels = short_labels(cases)
    rows = [
        [
            escaped(view.title(case.task) or case.task),
            escaped(labels[case.method] + ("" if case.finished else " (unfinished)")),
            _over_seeds(list(case.scores().values())),
            str(len(case.scores())),
            _number(round(statistics.fmean(run.steps for run in case.counted))),
        ]
        for case in cases
    ]
    header = ["Environment", "Method", escaped(view.axis("Final")), "Seeds", "Steps"]
    # One task that has no title needs no column.
    start = int(len({case.task for case in cases}) == 1 and not view.title(cases[0].task))
    head, *body = (" & ".join(row[start:]) + r" \\" for row in [header, *rows])
    comment = r"% Mean and standard deviation over seeds. It needs \usepackage{booktabs}."
    lines = [
        comment,
        rf"\begin{{tabular}}{{{'llrrr'[start:]}}}",
        r"\toprule",
        head,
        r"\midrule",
        *body,
    ]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def escaped(text: str) -> str:
    return "".join(_ESCAPES.get(sign, sign) for sign in text).replace("--", "-{}-{}")


def _over_seeds(scores: list[float]) -> str:
    if not scores:
        return "--"
    spread = rf" $\pm$ {_number(statistics.stdev(scores), 2)}" if len(scores) > 1 else ""
    return _number(statistics.fmean(scores)) + spread


def _number(value: float, digits: int = 4) -> str:
    mantissa, _, power = figure_text(value, digits).replace(",", "{,}").partition("e")
    return rf"${mantissa} \times 10^{{{int(power)}}}$" if power else f"${mantissa}$"

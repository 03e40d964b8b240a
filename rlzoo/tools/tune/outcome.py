"""How a study ended."""

import collections
import dataclasses
from pathlib import Path
from typing import Any

from rlzoo.runs.studies import Trial
from rlzoo.tools.benchmark.outcome import Outcome


@dataclasses.dataclass(frozen=True)
class StudyOutcome:
    """Prints as the command does.

    Attributes:
        best_gin: None if no trial could be scored.
        best: The winner's values by gin target, each a number or gin text.
        trials: Every trial, with its values and its score.
        finals: The best few on fresh seeds, as a suite's outcome.
        passed: Whether there is a winner, and it meets the study's marks.
    """

    best_gin: Path | None
    best: dict[str, Any]
    trials: list[Trial]
    finals: Outcome
    passed: bool
    report: Path

    def __str__(self) -> str:
        states = collections.Counter(trial.state for trial in self.trials)
        lines = [f"Trials: {', '.join(f'{n} {state}' for state, n in sorted(states.items()))}."]
        if self.finals.scores:
            lines += ["", "On fresh seeds:", str(self.finals), ""]
        if self.best_gin:
            lines += [f"{self.best_gin} has:", *(f"  {k} = {x}" for k, x in self.best.items())]
        else:
            lines.append("No trial could be scored, so there is no best.gin.")
        return "\n".join([*lines, f"The report is {self.report}."])

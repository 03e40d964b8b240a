"""The folder of a study. Each trial has a record of its own, so a kill loses none."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from rlzoo.core.errors import UsageError
from rlzoo.core.files import json_text, listed, read_json, replace_text, writing

FORMAT = 1
RUNNING, PRUNED, FAILED, COMPLETE = "running", "pruned", "failed", "complete"


@dataclasses.dataclass
class Trial:
    """One choice of hyperparameters.

    Attributes:
        params: By gin target, a number or gin text.
        early: Its score part of the way through its first seed's run.
        scores: The final one of each seed that it has run.
        cause: Why it failed.
        may_pass: Whether that lay in the machine.
    """

    number: int
    params: dict[str, Any]
    state: str = RUNNING
    early: float | None = None
    scores: list[float] = dataclasses.field(default_factory=list)
    cause: str | None = None
    may_pass: bool = False

    @property
    def name(self) -> str:
        return f"trial-{self.number:04d}"

    @property
    def score(self) -> float | None:
        """The latest that it has."""
        return sum(self.scores) / len(self.scores) if self.scores else self.early


class StudyFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.manifest, self.best = self.path / "study.json", self.path / "best.gin"
        self.trials, self.finalists = self.path / "trials", self.path / "finalists"

    def read(self) -> dict[str, Any] | None:
        """None if no study has begun here."""
        if not self.manifest.exists():
            return None
        contents = read_json(self.manifest)
        if not (isinstance(contents, dict) and isinstance(contents.get("study"), dict)):
            raise UsageError(f"{self.manifest} cannot be read.")
        if contents.get("format") != FORMAT:
            raise UsageError(f"{self.manifest} is of another format than {FORMAT}. Upgrade rlzoo.")
        return contents

    def write(self, contents: dict[str, Any]) -> None:
        replace_text(self.manifest, json_text({**contents, "format": FORMAT}, indent=2) + "\n")

    def read_trials(self) -> list[Trial]:
        trials = []
        for path in sorted(x for x in listed(self.trials) if x.suffix == ".json"):
            try:
                trials.append(trial := Trial(**read_json(path)))
                float(trial.score or 0), dict(trial.params), trial.name
            except (TypeError, ValueError):
                raise UsageError(f"{path} cannot be read.") from None
        return trials

    def write_trial(self, trial: Trial) -> None:
        with writing(self.trials):
            self.trials.mkdir(exist_ok=True)
        text = json_text(dataclasses.asdict(trial), indent=2)
        replace_text(self.trials / f"{trial.name}.json", text + "\n")

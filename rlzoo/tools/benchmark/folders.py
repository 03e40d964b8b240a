"""The folder of a suite's run: an ordinary one, with its settings, its score or its failure."""

import itertools
import math
import re
import shutil
from pathlib import Path
from typing import Any

from rlzoo.core.errors import RunError, UsageError
from rlzoo.core.files import json_text, listed, read_json, replace_text, writing
from rlzoo.runs.checkpoints import Checkpoints
from rlzoo.runs.folder import SCORE_FORMAT, RunFolder
from rlzoo.tools.benchmark.cases import Run
from rlzoo.tools.benchmark.jobs import Facts, Failure

# Keys that `score.json` has only if they differ from these.
_OPTIONAL = {"metric": "return", "minimize": False, "most": None}


class SuiteRunFolder(RunFolder):
    """`settings` is written before all else, and nothing is removed from a folder that lacks it."""

    def __init__(self, root: Path, run: Run) -> None:
        super().__init__(root / run.name)
        self._run = run
        self.settings = self.path / "case.json"
        self.demonstrations = self.path / "teacher_episodes"

    def require_same_settings(self) -> None:
        """Refuses what another configuration left here, unless it failed or never began."""
        saved, wanted = read_json(self.settings), self._run.case.settings()
        held = {path.name for path in listed(self.path)} - {f"{self.settings.name}.partial"}
        if saved == wanted or not held:
            return
        is_finished = self.summary.exists() or self.score.exists()
        if not isinstance(saved, list):
            problem = f"has no readable {self.settings.name}, so it is not known to be this suite's"
        elif not is_finished and (self.failure.exists() or not self.manifest.exists()):
            return
        else:
            changes = [f"had {line}" for line in saved if line not in wanted]
            changes += [f"now has {line}" for line in wanted if line not in saved]
            problem = f"was run with other settings ({'; '.join(changes[:6]) or 'their order'})"
        raise UsageError(
            f"{self.path} {problem}. Rename the case, move {self.path.parent} away, or choose "
            "another --output_dir."
        )

    def prepare(self) -> None:
        """Makes the folder ready for a worker. What cannot be resumed is moved, and not lost."""
        wanted = self._run.case.settings()
        with writing(self.path):
            if read_json(self.settings) != wanted or not self.can_resume():
                if self.summary.exists():
                    raise RunError(
                        "It is finished, but cannot be scored again without its run.json and "
                        f"checkpoints. To train it anew, move {self.path} away."
                    )
                self._set_aside()
                self.path.mkdir(parents=True, exist_ok=True)
                replace_text(self.settings, json_text(wanted, indent=2) + "\n")
            self.score.unlink(missing_ok=True)
            self.failure.unlink(missing_ok=True)

    def can_resume(self) -> bool:
        return self.manifest.exists() and bool(Checkpoints(self.checkpoints).paths())

    def clear(self) -> None:
        """Removes what an attempt since `prepare` wrote before its first checkpoint."""
        with writing(self.path):
            # Without this it is no run, however little of the rest is gone.
            self.manifest.unlink(missing_ok=True)
            for path in {*self.path.iterdir()} - {self.settings}:
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    def point_at_demonstrations(self) -> None:
        """A run names them by a full path, which is another once its folder has travelled."""
        if self._run.teacher and self.resolved.exists():
            pattern = rf"""(?m)(?<= = )(['"]).*{self.demonstrations.name}\1$"""
            text, here = self.resolved.read_text("utf-8-sig"), str(self.demonstrations.absolute())
            replace_text(self.resolved, re.sub(pattern, lambda _: repr(here), text))

    def last_row(self) -> tuple[int, float]:
        """The step and the seconds of training. Both are 0 before there is a row."""
        try:
            # What follows the last line break is empty, or is still being written.
            step, seconds = self.timing.read_text("utf-8-sig").split("\n")[-2].split(",")
            return int(step), float(seconds)
        except (OSError, ValueError, IndexError):
            return 0, 0.0

    def kept_score(self, suite: str) -> dict[str, Any] | None:
        """The score if it is still the one wanted, with its labels brought up to date."""
        saved, case = read_json(self.score), self._run.case
        try:
            scoring = saved["format"], saved["episodes"], saved["adaptation_steps"]
            float(saved["evaluation"]["mean_return"] + saved["steps"] + saved["seconds"])
            lacks_metric = math.isnan(case.metric.of(saved["evaluation"]))
            kept = {key: value for key, value in saved.items() if key not in _OPTIONAL}
            score = {**kept, **self._labels(suite, saved["algorithm"])}
        except (KeyError, TypeError, AttributeError):
            return None
        if lacks_metric or scoring != (SCORE_FORMAT, case.episodes, case.adaptation_steps):
            return None
        return score if score == saved and not self.failure.exists() else self._write_score(score)

    def note_score(self, suite: str, facts: Facts, evaluation: dict[str, Any]) -> dict[str, Any]:
        case, summary = self._run.case, self.read_summary()
        # A run that a callback has stopped has no summary.
        steps, seconds = (summary["step"], summary["seconds"]) if summary else self.last_row()
        score = {
            "format": SCORE_FORMAT,
            **self._labels(suite, facts.algorithm),
            "algorithm": facts.algorithm,
            "task": facts.task,
            "seed": self._run.seed,
            "steps": steps,
            "seconds": round(seconds, 2),
            "episodes": case.episodes,
            "adaptation_steps": case.adaptation_steps,
            "evaluation": evaluation,
        }
        return self._write_score(score)

    def note_failure(self, failure: Failure) -> None:
        with writing(self.failure):
            self.failure.parent.mkdir(parents=True, exist_ok=True)
        replace_text(self.failure, f"{failure.details}{failure}\n")

    def _set_aside(self) -> None:
        """Under a hidden name, which reports pass over."""
        if set(listed(self.path)) - {self.settings}:
            names = (self.path.with_name(f".{self.path.name}.old{n}") for n in itertools.count(1))
            with self.locked():
                self.path.rename(next(name for name in names if not name.exists()))

    def _labels(self, suite: str, algorithm: str) -> dict[str, Any]:
        case = self._run.case
        own = {"metric": case.metric.name, "minimize": case.metric.minimize, "most": case.most}
        return {
            "suite": suite,
            "case": case.name,
            "method": " ".join([case.label or algorithm, *case.variant]),
            "preset": case.preset,
            "least": case.least,
            "published": case.published,
            **{key: value for key, value in own.items() if value != _OPTIONAL[key]},
        }

    def _write_score(self, score: dict[str, Any]) -> dict[str, Any]:
        replace_text(self.score, json_text(score) + "\n")
        with writing(self.failure):
            self.failure.unlink(missing_ok=True)
        return score

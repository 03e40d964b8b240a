"""The folder of a run."""

import contextlib
import json
import math
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlzoo.core.errors import UsageError
from rlzoo.core.files import json_text, locking, read_json, reading, replace_text
from rlzoo.runs import versions
from rlzoo.runs.migrations import FORMAT_VERSION as FORMAT_VERSION

# A suite adds a score to a run's folder, or a note of its failure beside it.
SCORE_FORMAT = 1
FAILURE_SUFFIX = ".failed.txt"
_CHANGERS = "environments_changed_by"


class RunFolder:
    """Names the files of a run. Nothing in them depends on where the folder is."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.manifest = self.path / "run.json"
        self.given = self.path / "given.gin"
        self.resolved = self.path / "resolved.gin"
        self.metrics = self.path / "metrics.csv"
        self.timing = self.path / "timing.csv"
        self.summary = self.path / "summary.json"
        self.checkpoints = self.path / "checkpoints"
        self.score = self.path / "score.json"
        self.failure = Path(f"{self.path}{FAILURE_SUFFIX}")

    def require_run(self) -> None:
        if not self.manifest.is_file():
            problem = "has no run.json" if self.path.is_dir() else "is not a folder"
            inside = sorted(str(path.parent) for path in self.path.glob("*/run.json"))
            hint = f" It holds runs, such as {inside[0]}." if inside else ""
            raise UsageError(f"{self.path} is not a run: it {problem}.{hint}")
        with reading(self.manifest):
            contents = self.manifest.read_bytes()
        try:
            version = int(json.loads(contents)["format_version"])
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{self.manifest} cannot be read: {error!r}") from None
        if version > FORMAT_VERSION:
            raise UsageError(
                f"{self.path} has format version {version}, and this rlzoo reads up to "
                f"{FORMAT_VERSION}. Upgrade rlzoo."
            )
        if not self.resolved.is_file():
            raise UsageError(f"{self.path} has lost its {self.resolved.name}.")

    def require_no_run(self) -> None:
        if self.manifest.exists():
            raise UsageError(
                f"{self.path} already holds a run. Go on with `rlzoo resume {self.path}`, "
                "or choose another --run_dir."
            )
        for path in (self.metrics, self.timing, self.summary, self.checkpoints):
            if path.exists():
                raise UsageError(f"{path} is in the way of a new run. Choose another --run_dir.")

    def locked(self) -> contextlib.AbstractContextManager[None]:
        """Makes the folder if need be, and keeps other processes from writing to it."""
        rival = "Another process is training"
        return locking(self.path / ".lock", role="a run folder", rival=rival)

    def create(self, given: str, resolved: str, engines: Mapping[str, str]) -> None:
        self.require_no_run()
        texts = {self.given: given, self.resolved: resolved}
        for path, text in texts.items():
            if path.exists() and path.read_bytes() != text.encode():
                raise UsageError(f"{path} is in the way of a new run. Choose another --run_dir.")
        manifest = {"format_version": FORMAT_VERSION, "engines": engines, **versions.installed()}
        manifest["git"] = _git_state()
        # The manifest comes last: it is what makes the folder a run.
        for path, text in {**texts, self.manifest: _json(manifest)}.items():
            replace_text(path, text)

    def note_versions(self, step: int, engines: Mapping[str, str]) -> list[str]:
        """What has changed of the code in use since the run began. The manifest is told too."""
        manifest = read_json(self.manifest)
        changes, then = versions.changes(manifest), manifest.get("engines", {})
        changes += [f"{k} from {then[k]} to {x}" for k, x in engines.items() if then.get(k, x) != x]
        noted = manifest.get("resumed_with", [])
        if changes != (noted[-1]["changes"] if noted else []):
            noted = [*noted, {"step": step, "changes": changes}]
            replace_text(self.manifest, _json({**manifest, "resumed_with": noted}))
        return changes

    def changers(self) -> list[str]:
        """The names of the user's code that has changed the environments of training."""
        manifest = read_json(self.manifest)
        names = manifest.get(_CHANGERS) if isinstance(manifest, dict) else None
        return list(map(str, names)) if isinstance(names, list) else []

    def note_changer(self, name: str) -> None:
        if name not in (known := self.changers()):
            replace_text(
                self.manifest, _json({**read_json(self.manifest), _CHANGERS: [*known, name]})
            )

    def read_summary(self) -> dict[str, Any] | None:
        """None unless the run is finished. A damaged summary is written again by resuming."""
        summary = read_json(self.summary)
        try:
            metrics = {k: math.nan if x is None else x for k, x in dict(summary["metrics"]).items()}
            step, seconds = int(summary["step"]), float(summary["seconds"])
        except (ValueError, KeyError, TypeError):
            return None
        return {"step": step, "seconds": seconds, "metrics": metrics}

    def write_summary(self, summary: dict[str, Any]) -> None:
        replace_text(self.summary, _json(summary))


def _json(contents: dict[str, Any]) -> str:
    return json_text(contents, indent=2) + "\n"


def _git_state() -> dict[str, Any] | None:
    """The commit of the repository that the run is started from, if it is started from one."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        result = subprocess.run(command, capture_output=True, text=True, check=True, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return None
    commit, _, dirty = result.stdout.strip().partition("-")
    return {"commit": commit, "dirty": bool(dirty)}

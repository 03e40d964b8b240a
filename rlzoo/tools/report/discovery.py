"""Finding the runs under some folders, and what is wrong with any of them."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from rlzoo.core.errors import RunError, UsageError, nearest
from rlzoo.runs.folder import FAILURE_SUFFIX, RunFolder
from rlzoo.runs.studies import StudyFolder
from rlzoo.tools.report.run_data import Run, printable, read_run

# Any one of these makes a folder a run, so that losing another does not hide it.
_SIGNS = ("run.json", "resolved.gin", "metrics.csv", "score.json")


@dataclasses.dataclass(frozen=True, order=True)
class Notice:
    """Why a run is missing from a report, or from a part of it."""

    run: str
    state: str
    cause: str

    def __str__(self) -> str:
        return f"{self.run} ({self.state}): {self.cause}"


def existing(folder: str | os.PathLike[str]) -> Path:
    path = Path(folder).expanduser()
    if not os.path.isdir(path):
        siblings = [str(other) for other in path.parent.glob("*/")]
        raise UsageError(f"{path} is not a folder.{nearest(str(path), siblings)}")
    return path.resolve()


def find_runs(folders: Sequence[Path]) -> tuple[list[Run], list[Notice]]:
    """Each run once, named by its path from the folder that holds all of `folders`.

    Of a study only the finalists count, as its trials were scored on the seeds that chose them.
    """
    root = Path(os.path.commonpath([path.parent if _is_run(path) else path for path in folders]))
    paths: dict[str, Path] = {}
    notices = []
    for folder in dict.fromkeys(folders):
        found = list(_walk(folder, set()))
        for path in found:
            paths.setdefault(os.path.realpath(path), path)
        if not found and folder != folders[0]:
            notices.append(Notice(printable(folder.name), "empty", "It holds no run."))
    runs = []
    for path in sorted(paths.values()):
        name, failure = printable(path.relative_to(root).as_posix()), RunFolder(path).failure
        try:
            if failure.is_file():
                notices.append(Notice(name, "failed", _last_line(failure)))
            else:
                runs.append(read_run(path, name))
        except (UsageError, RunError, OSError) as error:
            cause = str(error).replace(f"{path}{os.sep}", "").replace(str(path), "It")
            notices.append(Notice(name, "damaged", printable(cause.partition("\n")[0])))
    return runs, notices


def is_study(path: Path) -> bool:
    return os.path.isfile(StudyFolder(path).manifest)


def _is_run(path: Path) -> bool:
    return any(os.path.exists(path / sign) for sign in _SIGNS)


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """The folders of runs, with those that failed runs never made. Links are followed."""
    seen.add(folder.resolve())
    if _is_run(folder) or not os.access(folder, os.R_OK | os.X_OK):
        yield folder
    for path in sorted(folder.glob("[!.]*"), key=lambda path: (os.path.islink(path), path)):
        if path.name.endswith(FAILURE_SUFFIX):
            yield path.with_name(path.name.removesuffix(FAILURE_SUFFIX))
        elif os.path.isdir(path) and path.resolve() not in seen:
            is_checkpoints = path.name == "checkpoints" and _is_run(folder)
            is_trials = path == StudyFolder(folder).trials and is_study(folder)
            yield from () if is_checkpoints or is_trials else _walk(path, seen)


def _last_line(path: Path) -> str:
    if path.is_symlink():
        return "Its cause is behind a link, which a report does not follow."
    lines = path.read_text("utf-8-sig", errors="replace").strip().splitlines()
    return printable(lines[-1].strip()) if lines else "No cause was written."

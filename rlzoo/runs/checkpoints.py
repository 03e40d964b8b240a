"""The checkpoints of a run: the last two, to go on from, and the best policy."""

import contextlib
import functools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlzoo.core.errors import RunError, UsageError
from rlzoo.core.files import listed, writing
from rlzoo.runs import archives, migrations

_KEPT = 2
_log = logging.getLogger(__name__)


class Checkpoints:
    """Each has a `policy` branch, which is all that acting needs, and a `training` branch.

    The best one's holds only the tensors that have been learnt, and those of format 1 lack it.
    """

    def __init__(self, folder: Path, algorithm: object = None) -> None:
        """To read weights, give the run's algorithm: an older format may have another layout."""
        self._folder = folder
        self._upgraded = functools.partial(migrations.upgraded_checkpoint, algorithm=algorithm)
        self.best = folder / "best.npz"

    def paths(self) -> list[Path]:
        """Newest first."""
        return sorted((x for x in listed(self._folder) if x.match("step_*.npz")), reverse=True)

    def save(self, step: int, policy: Any, training: Any) -> None:
        self._write(
            self._folder / f"step_{step:015d}.npz", {"policy": policy, "training": training}
        )
        self._tidy()

    def save_best(self, policy: Any, score: float, tensors: Any = None) -> None:
        """The score lies with it, since it may be newer than the checkpoint that is resumed."""
        self._write(
            self.best,
            {"policy": {**policy, "score": score}, "training": {"tensors": tensors or {}}},
        )

    def best_tensors(self) -> Any:
        """None if it holds a policy alone."""
        with contextlib.suppress(archives.Damaged):
            return archives.read(self.best, "training")["tensors"] or None
        return None

    def load_policy(self, which: str) -> Any:
        return self._upgraded(self._first_whole(self._chosen(which), "policy"))["policy"]

    def peek_policy(self) -> Any:
        """The last policy, or None, with no word of damage."""
        for _, checkpoint in _readable(self.paths(), "policy", {}):
            return self._upgraded(checkpoint)["policy"]
        return None

    def as_stored(self) -> migrations.Checkpoint | None:
        """The newest whole checkpoint in its own format, or failing that the newest policy."""
        best = [self.best] if self.best.exists() else []
        for paths, branch in (self.paths(), "training"), ([*self.paths(), *best], "policy"):
            for _, checkpoint in _readable(paths, branch, {}):
                return checkpoint
        return None

    def load_weights(self, which: str = "last") -> migrations.Checkpoint:
        """The newest that is whole but for its buffers, which are checked only if they are read."""
        paths = self._chosen(which)
        if which == "best" and self.best_tensors() is None:
            raise UsageError(
                f"{self.best} holds only a policy, as those of rlzoo 0.1.0 do, or is damaged. Use "
                "the last checkpoint."
            )
        return self._upgraded(self._first_whole(paths, "training"))

    def load_training(self) -> Any:
        """The newest whole state, or failing that the newest that has damage only in buffers.

        Damaged newer ones are set aside, so as not to count as kept.
        """
        paths, problems, damaged = self.paths(), dict[Path, str](), set[Path]()
        chosen = None
        for path, checkpoint in _readable(paths, "training", problems):
            if not (blocks := archives.damaged_blocks(checkpoint)):
                chosen = path, checkpoint
                break
            problems[path] = "in a buffer"
            chosen, damaged = chosen or (path, checkpoint), damaged | blocks
        if chosen is None:
            raise self._none_whole(problems)
        path, checkpoint = chosen
        newer = paths[: paths.index(path)]
        _warn_of_fallback({other: problems[other] for other in newer}, path)
        with writing(self._folder):
            for other in newer:
                other.replace(other.with_suffix(".damaged"))
            # A later checkpoint would share them, unread.
            for block in damaged:
                block.unlink(missing_ok=True)
        self._tidy()
        _log.info(f"Resuming from {path.name}.")
        return self._upgraded(checkpoint)["training"]

    def _chosen(self, which: str) -> list[Path]:
        if which not in ("last", "best"):
            raise UsageError(f"The checkpoint must be 'last' or 'best', not {which!r}.")
        if which == "best" and not self.best.exists():
            raise UsageError(
                f"{self._folder.parent} has no best checkpoint: it was never evaluated, or no "
                "evaluation had its train.metric."
            )
        return [self.best] if which == "best" else self.paths()

    def _write(self, path: Path, tree: dict[str, Any]) -> None:
        with writing(self._folder):
            self._folder.mkdir(exist_ok=True)
        marked = {**tree["policy"], "format": migrations.FORMAT_VERSION}
        # Nothing can be salvaged of a sampler's state, so two checkpoints must not share it.
        archives.write(path, {**tree, "policy": marked}, unshared="collectors")

    def _first_whole(self, paths: list[Path], branch: str) -> migrations.Checkpoint:
        problems: dict[Path, str] = {}
        for path, checkpoint in _readable(paths, branch, problems):
            _warn_of_fallback(problems, path)
            return checkpoint
        raise self._none_whole(problems)

    def _none_whole(self, problems: dict[Path, str]) -> archives.Damaged:
        detail = f": {_described(problems)}" if problems else " yet"
        return archives.Damaged(f"{self._folder} has no whole checkpoint{detail}.")

    def _tidy(self) -> None:
        """Drops old checkpoints and unused blocks. If the disk fails, that can wait."""
        try:
            with writing(self._folder):
                for path in self.paths()[_KEPT:]:
                    path.unlink()
                for path in self._unused():
                    path.unlink()
        except (UsageError, RunError) as error:
            _log.warning(f"Old checkpoints are left for now: {error.__cause__ or error}")

    def _unused(self) -> list[Path]:
        files, blocks = listed(self._folder), listed(self._folder / "blocks")
        needed: set[str] = set()
        for path in (path for path in files if blocks and path.suffix == ".npz"):
            # One that is damaged has no use for its blocks.
            with contextlib.suppress(archives.Damaged):
                needed |= archives.blocks_of(path)
        unfinished = [path for path in files if path.suffix == ".partial"]
        return [*unfinished, *(path for path in blocks if path.name not in needed)]


def _readable(
    paths: list[Path], branch: str, problems: dict[Path, str]
) -> Iterator[tuple[Path, migrations.Checkpoint]]:
    """Those that are whole, leaving their buffers aside. `problems` gets what ails the others."""
    for path in paths:
        try:
            # Resuming reads both, so that it never keeps a file that cannot be evaluated.
            checkpoint = {key: archives.read(path, key, "tensors") for key in {"policy", branch}}
        except archives.Damaged as error:
            problems[path] = str(error)
            continue
        slots = checkpoint.get("training", {}).get("tensors", {})
        vital = [slot for name, slot in slots.items() if not name.startswith("buffer")]
        if blocks := archives.damaged_blocks(vital):
            problems[path] = f"block {min(blocks).name} is missing, or does not match its name"
        else:
            yield path, checkpoint


def _described(problems: dict[Path, str]) -> str:
    return "; ".join(f"{path.name} is damaged ({why})" for path, why in problems.items())


def _warn_of_fallback(problems: dict[Path, str], path: Path) -> None:
    if problems:
        _log.warning(f"{_described(problems)}. Falling back to {path.name}.")

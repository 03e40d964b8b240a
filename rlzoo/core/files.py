"""Files, with a message for each failure. A crash or a full disk leaves old contents whole."""

import contextlib
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import filelock

from rlzoo.core.errors import RunError, UsageError

# The lock files of this process.
_held: set[str] = set()


def read_text(path: Path, most: int) -> str:
    """The first `most` characters of a file that a user wrote."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(most)
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from None
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns a failure of the disk into a message. It may pass, so it is never taken for damage."""
    try:
        yield
    except PermissionError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    except OSError as error:
        raise RunError(
            f"{path} could not be read: {error.strerror or error}. Try again, and if that lasts, "
            "move it away."
        ) from error


def read_if_present(path: Path) -> bytes | None:
    with reading(path), contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return path.read_bytes()
    return None


def read_json(path: Path) -> Any:
    """None for a file that is missing or damaged."""
    contents = read_if_present(path)
    with contextlib.suppress(ValueError):
        return json.loads(contents or b"")
    return None


def listed(folder: Path) -> list[Path]:
    """What a folder holds, if it is there. `Path.glob` takes one that it cannot read as empty."""
    with reading(folder), contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return list(folder.iterdir())
    return []


@contextlib.contextmanager
def locking(path: Path, *, role: str, rival: str) -> Iterator[None]:
    """Makes the folder of a lock file and holds the lock. `role` and `rival` word the refusals."""
    folder, lock = path.parent, filelock.FileLock(path, timeout=0, thread_local=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        if os.path.realpath(path) in _held:
            raise UsageError(
                f"{rival} in {folder}: this one is. If that is a live run, advance it or close it."
            ) from None
        raise UsageError(f"{rival} in {folder}.") from None
    except OSError as error:
        raise UsageError(f"{folder} cannot be used as {role}: {error.strerror}.") from None
    _held.add(own := os.path.realpath(path))
    try:
        yield
    finally:
        _held.discard(own)
        lock.release()


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failure of the disk into a message."""
    try:
        yield
    except OSError as error:
        raise RunError(f"{path} could not be written: {error.strerror or error}.") from error


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete and on the disk."""
    partial = path.with_name(f"{path.name}.partial")
    with writing(path):
        try:
            # In a folder that was sent, it may be a link to any file.
            partial.unlink(missing_ok=True)
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def replace_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def json_text(contents: Any, indent: int | None = None) -> str:
    """JSON has no NaN and no infinity, so they become null."""

    def strict(node: Any) -> Any:
        if isinstance(node, dict):
            return {key: strict(value) for key, value in node.items()}
        if isinstance(node, list | tuple):
            return list(map(strict, node))
        return None if isinstance(node, float) and not math.isfinite(node) else node

    return json.dumps(strict(contents), indent=indent)

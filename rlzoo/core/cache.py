"""The cache on disk for what takes long to compile. Whatever goes wrong with it is a miss."""

import contextlib
import functools
import hashlib
import os
import platform
import re
import uuid
from pathlib import Path

import platformdirs

from rlzoo.core.errors import UsageError

_LIMIT, _USUAL_MEGABYTES = "RLZOO_CACHE_MB", "1000"
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# The lines of /proc/cpuinfo that tell what a processor is, on x86 and on ARM.
_TRAITS = re.compile(r"^(?:vendor_id|cpu family|model|flags|Features|CPU \w+)\s*:.*$", re.M)


def get(*key: object) -> bytes | None:
    """What was `put` under a key on this kind of processor, if it is still there and whole."""
    with contextlib.suppress(OSError):
        path = _path(key)
        contents = path.read_bytes()
        checksum, value = contents[:_CHECKSUM_BYTES], contents[_CHECKSUM_BYTES:]
        if checksum == _checksum(path, value):
            with contextlib.suppress(OSError):
                os.utime(path)
            return value
    return None


def put(value: bytes, *key: object) -> None:
    """Keeps a value, and drops those that have been unused for longest to make room."""
    with contextlib.suppress(OSError):
        path = _path(key)
        partial = path.with_suffix(f".{uuid.uuid4().hex}")
        try:
            partial.write_bytes(_checksum(path, value) + value)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        _shrink(path.parent)


def _path(key: object) -> Path:
    """It holds machine code, so a folder that anyone else can write to counts as unreadable."""
    if not _most_bytes():
        raise FileNotFoundError
    folder = platformdirs.user_cache_path("rlzoo") / "compiled"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if os.name == "posix" and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
        raise PermissionError
    return folder / hashlib.sha256(ascii((key, _processor())).encode()).hexdigest()


def _checksum(path: Path, value: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + value).digest()


def _shrink(folder: Path) -> None:
    """What a killed writer has left counts too, and ages out like any entry."""
    entries, left = [], _most_bytes()
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            entries.append((status.st_mtime_ns, status.st_size, path))
    for _, size, path in sorted(entries, reverse=True):
        if (left := left - size) < 0:
            path.unlink(missing_ok=True)


def _most_bytes() -> int:
    text = os.environ.get(_LIMIT) or _USUAL_MEGABYTES
    if not text.isdecimal():
        raise UsageError(f"{_LIMIT} must be a whole number of megabytes, not {text!r}.")
    return int(text) * 10**6


@functools.cache
def _processor() -> list[str]:
    """A cluster's nodes share a home folder. Where their kind is unknown, none shares code."""
    with contextlib.suppress(OSError):
        return sorted(set(_TRAITS.findall(Path("/proc/cpuinfo").read_text())))
    return [platform.node()]

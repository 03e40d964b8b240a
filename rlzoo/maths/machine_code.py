"""Keeping what XLA compiles: on the disk for later processes, and within this one's limits.

TensorFlow's own cache fails a call for a damaged file or a full disk, and ignores the processor. So
it is given a folder in memory, which is filled from rlzoo's cache and emptied into it.
"""

import contextlib
import io
import os
import threading
import zipfile
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf

from rlzoo.core import cache, devices, runtime
from rlzoo.core.errors import RunError

_SWITCHES = ("TF_", "XLA_", "DNNL_", "ONEDNN_")
_MAPPINGS, _MOST_MAPPINGS = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
# Several times what the largest stage takes.
_SPARE_MAPPINGS = 8_000

_compiled: set[tuple[str, str]] = set()
_lock = threading.RLock()


@contextlib.contextmanager
def first_call(name: str) -> Iterator[None]:
    """For the call in which XLA would compile the function of that name."""
    with _lock:
        if (name, devices.current()) in _compiled:
            yield
            return
        _require_room()
        switches = sorted(item for item in os.environ.items() if item[0].startswith(_SWITCHES))
        threads = tf.config.threading.get_intra_op_parallelism_threads() or runtime.cores()
        key = name, devices.current(), tf.__version__, tf.__git_version__, threads, switches
        staged = _stage(cache.get(*key))
        try:
            yield
        finally:
            files = _unstage()
        _compiled.add((name, devices.current()))
        if files.keys() - staged:
            cache.put(_zipped(files), *key)


def _stage(entry: bytes | None) -> list[str]:
    if entry is None:
        return []
    tf.io.gfile.makedirs(runtime.XLA_FOLDER)
    with zipfile.ZipFile(io.BytesIO(entry)) as archive:
        for name in archive.namelist():
            with tf.io.gfile.GFile(f"{runtime.XLA_FOLDER}/{name}", "wb") as file:
                file.write(archive.read(name))
        return archive.namelist()


def _unstage() -> dict[str, bytes]:
    files = {}
    for path in tf.io.gfile.glob(f"{runtime.XLA_FOLDER}/*.pb"):
        with tf.io.gfile.GFile(path, "rb") as file:
            files[path.rpartition("/")[2]] = file.read()
        tf.io.gfile.remove(path)
    return files


def _zipped(files: dict[str, bytes]) -> bytes:
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, contents in files.items():
            archive.writestr(name, contents)
    return file.getvalue()


def _require_room() -> None:
    """Linux would answer with SIGSEGV."""
    with contextlib.suppress(OSError):
        used, most = _MAPPINGS.read_bytes().count(b"\n"), int(_MOST_MAPPINGS.read_text())
        if used > most - _SPARE_MAPPINGS:
            raise RunError(
                f"This process cannot compile any more. It holds {used:,} of the {most:,} memory "
                "mappings that Linux allows, as TensorFlow never frees compiled code, and each new "
                "size of a network or a batch needs its own. Go on in a new process, as rlzoo "
                "benchmark does by itself."
            )

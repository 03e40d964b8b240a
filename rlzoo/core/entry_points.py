"""Installed packages' entry points. Reading them all takes a tenth of a second, so it is kept."""

import contextlib
import functools
import os
import sys
from importlib import metadata


def entry_points(group: str) -> list[metadata.EntryPoint]:
    """Of a distribution that is installed twice, those of the one that would be imported."""
    found: dict[str, list[metadata.EntryPoint]] = {}
    for folder in map(os.path.abspath, sys.path):
        with contextlib.suppress(OSError):
            found = _in(folder, os.stat(folder).st_mtime_ns) | found
    return [point for points in found.values() for point in points if point.group == group]


@functools.lru_cache(256)
def _in(folder: str, changed: int) -> dict[str, list[metadata.EntryPoint]]:
    """rlzoo's, by distribution."""
    found: dict[str, list[metadata.EntryPoint]] = {}
    for distribution in metadata.distributions(path=[folder]):
        if points := [x for x in distribution.entry_points if x.group.startswith("rlzoo.")]:
            found.setdefault(distribution.name.lower().replace("_", "-"), points)
    return found

"""Installed packages' entry points. Reading them all takes a tenth of a second, so it is kept."""

import contextlib
import functools
import os
import sys
from importlib import metadata


def entry_points(group: str) -> list[tuple[metadata.EntryPoint, str]]:
    """Each with its distribution's name. If that is installed twice, the first on the path wins."""
    found: dict[str, list[tuple[metadata.EntryPoint, str]]] = {}
    for folder in map(os.path.abspath, sys.path):
        with contextlib.suppress(OSError):
            found = _in(folder, os.stat(folder).st_mtime_ns) | found
    return [(x, name) for points in found.values() for x, name in points if x.group == group]


@functools.lru_cache(256)
def _in(folder: str, changed: int) -> dict[str, list[tuple[metadata.EntryPoint, str]]]:
    """rlzoo's, by distribution. Each use of a distribution's name parses its README again."""
    found: dict[str, list[tuple[metadata.EntryPoint, str]]] = {}
    for distribution in metadata.distributions(path=[folder]):
        if points := [x for x in distribution.entry_points if x.group.startswith("rlzoo.")]:
            name = distribution.name
            found.setdefault(name.lower().replace("_", "-"), [(x, name) for x in points])
    return found

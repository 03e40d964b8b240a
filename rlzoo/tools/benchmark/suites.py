"""The suites that ship with rlzoo and its plugins, and finding a suite's file."""

import os
from pathlib import Path

from rlzoo.core.bundles import bundled
from rlzoo.core.errors import UsageError, nearest
from rlzoo.tools.benchmark.tables import Table


def bundled_suites() -> dict[str, str]:
    """Each suite's one-line summary, by its name."""
    return {name: _summary(path) for name, path in _bundled().items()}


def locate(name: str | os.PathLike[str]) -> Path:
    """A file, with or without its `.toml`, or else a bundled suite."""
    name = os.path.expanduser(name)
    for path in (name, f"{name}.toml"):
        if os.path.isfile(path):
            return Path(path)
    known, stem = _bundled(), name.removesuffix(".toml")
    if stem in known:
        return known[stem]
    siblings = [str(path.with_suffix("")) for path in Path(name).parent.glob("*.toml")]
    raise UsageError(f"There is no suite named '{name}'.{nearest(stem, [*known, *siblings])}")


def _bundled() -> dict[str, Path]:
    return bundled(Path(__file__).with_name("bundled"), "rlzoo.suites", ".toml")


def _summary(path: Path) -> str:
    try:
        return str(Table.read(path).values.get("summary", ""))
    except UsageError as error:
        return f"NOT USABLE: {error}"

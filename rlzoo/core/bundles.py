"""Files that ship with rlzoo or with a plugin, and go by their names: presets and suites."""

import collections
import importlib.util
from pathlib import Path

from rlzoo.core.entry_points import entry_points


def bundled(own: Path, group: str, suffix: str) -> dict[str, Path]:
    """Those in rlzoo's folder, and in each package that an entry point of the group names.

    A name that two have is written `point/name` for a plugin's, so installing one changes no run.
    """
    found = {path.stem: path for path in sorted(own.glob(f"*{suffix}"))}
    points = sorted((point for point, _ in entry_points(group)), key=lambda point: point.name)
    offered = [(p.name, path) for p in points for path in _files(p.value, suffix)]
    claims = collections.Counter([*found, *(path.stem for _, path in offered)])
    return found | {
        path.stem if claims[path.stem] == 1 else f"{point}/{path.stem}": path
        for point, path in offered
    }


def _files(package: str, suffix: str) -> list[Path]:
    """It is not imported, which would take TensorFlow's time, or might fail."""
    top, *inner = package.partition(":")[0].strip().split(".")
    spec = importlib.util.find_spec(top) if top.isidentifier() else None
    folders = (spec.submodule_search_locations or []) if spec else []
    return [path for folder in folders for path in sorted(Path(folder, *inner).glob(f"*{suffix}"))]

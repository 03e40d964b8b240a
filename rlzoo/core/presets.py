"""The gin files that ship with rlzoo and its plugins."""

from importlib import resources
from pathlib import Path

from rlzoo.core.bundles import bundled


def presets() -> dict[str, Path]:
    """Each preset's path, by its name."""
    return bundled(Path(str(resources.files("rlzoo_presets"))), "rlzoo.presets", ".gin")

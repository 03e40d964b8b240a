"""Writing episodes as a Minari dataset."""

import re
import tempfile
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gymnasium.envs.registration import EnvSpec

from rlzoo.errors import UsageError
from rlzoo.runs.files import writing
from rlzoo.spaces import Spaces


def require_free(path: Path) -> None:
    with writing(path):
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise UsageError(f"{path} exists, and is left as it is. Choose another --output.")


def write_episodes(
    path: Path,
    episodes: Iterable[dict[str, Any]],
    spaces: Spaces,
    env_spec: EnvSpec | None,
    algorithm: str,
) -> None:
    """Each episode has the fields of Minari's `EpisodeBuffer`. The folder appears once whole."""
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    require_free(path)
    path = path.resolve()
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".partial", f".{path.name}.", path.parent) as scratch:
            (whole := Path(scratch, "dataset")).mkdir()
            with warnings.catch_warnings():
                # An environment whose arguments are not JSON is only left unnamed.
                warnings.filterwarnings("ignore", "env_spec is not serializable")
                storage = MinariStorage.new(
                    whole / "data", spaces.observation, spaces.action, env_spec, jpeg_encoding=False
                )
            storage.update_episodes(EpisodeBuffer(**episode) for episode in episodes)
            names = {"dataset_id": _dataset_id(path), "algorithm_name": algorithm}
            storage.update_metadata({**names, "minari_version": minari.__version__})
            whole.replace(path)


def _dataset_id(path: Path) -> str:
    name = re.sub(r"[^-\w]", "_", path.name)
    return name if re.search(r".-v\d+$", name) else f"{name}-v0"

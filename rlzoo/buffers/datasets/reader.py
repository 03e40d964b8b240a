"""From a Minari dataset to checked arrays in rlzoo's types and units."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, Space

from rlzoo.core import ram
from rlzoo.core.errors import UsageError
from rlzoo.core.imports import install_hint
from rlzoo.environments.columns import Column
from rlzoo.environments.observations import ObservationReader
from rlzoo.feed import Feed
from rlzoo.maths import trees
from rlzoo.maths.trees import Tree
from rlzoo.spaces import Spaces, choices, masks, structure

# On its way into a buffer, the data exists as episodes, joined, as tensors and as variables.
_COPIES = 4


def locate(name: str | os.PathLike[str]) -> Path:
    """The full path of a folder, or else of the dataset that Minari keeps under that id."""
    root = os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")
    own, kept = (Path(os.path.expanduser(path)).absolute() for path in (name, Path(root, name)))
    return kept if os.path.isdir(kept) and not os.path.exists(own) else own


def read_episodes(name: str | os.PathLike[str], spaces: Spaces) -> list[Feed]:
    """Each has `action`, `reward`, `terminated` and `truncated`, and one more of `observations`."""
    from minari.serialization import deserialize_space

    path, given = locate(name), masks.as_given(spaces)
    folder = _data_folder(path)
    with _reading(path):
        metadata = _metadata(folder)
        count, steps = metadata["total_episodes"], metadata["total_steps"]
        for role in ("observation", "action"):
            # For a space that is not stated, Minari's reader would run code that the file names.
            if stated := metadata.get(f"{role}_space"):
                _require_same(role, getattr(given, role), deserialize_space(stated))
        _require_memory(steps + count, spaces)
        storage = _storage(folder, metadata, given)
        columns = {
            "observation": _Columns(given.observation, "observation", watch_rounding=True),
            "action": _Columns(given.action, "action"),
            "reward": _Columns(Box(-np.inf, np.inf, ()), "reward"),
        }
        episodes = [_episode(raw, spaces, columns) for raw in storage.get_episodes(range(count))]
        if (held := sum(len(episode["reward"]) for episode in episodes)) < steps:
            raise UsageError(f"are cut short: they hold {held:,} of their {steps:,} steps")
    return [episode for episode in episodes if len(episode["reward"])]


def stated_spaces(name: str | os.PathLike[str], *, use_masks: bool) -> Spaces:
    """The dataset's own, with the action masks that its first episode has."""
    from minari.serialization import deserialize_space

    folder = _data_folder(path := locate(name))
    with _reading(path):
        metadata = _metadata(folder)
        stated = [metadata.get(f"{role}_space") for role in ("observation", "action")]
        if not all(stated):
            raise UsageError("do not state their spaces, so pass --env")
        spaces = Spaces(*map(deserialize_space, stated))
        (first,) = _storage(folder, metadata, spaces).get_episodes([0])
    if not use_masks:
        return masks.unused(spaces)
    is_in_info = masks.KEY in (first.get("infos") or {}) and masks.branches(spaces.action)
    return masks.with_info_mask(spaces) if is_in_info and not masks.is_masked(spaces) else spaces


def _metadata(folder: Path) -> dict[str, Any]:
    metadata = json.loads((folder / "metadata.json").read_text(encoding="utf-8-sig"))
    if not metadata["total_episodes"] or not metadata["total_steps"]:
        raise UsageError("are empty: the dataset holds no step")
    return metadata


def _storage(folder: Path, metadata: dict[str, Any], spaces: Spaces) -> Any:
    from minari.dataset._storages import get_minari_storage

    kind = get_minari_storage(metadata.get("data_format", "hdf5"))
    return kind(folder, spaces.observation, spaces.action, metadata.get("jpeg_encoding", True))


def _data_folder(path: Path) -> Path:
    if not os.path.exists(path):
        raise UsageError(
            f"The dataset {path} does not exist. Make one with `rlzoo record`, or install "
            "minari[hf] and fetch one with `minari download`."
        )
    for folder in (path / "data", path, path.parent):
        if os.path.exists(folder / "metadata.json") and (folder != path.parent or path.is_file()):
            return folder
    is_empty = path.is_dir() and not any(path.iterdir())
    problem = "is an empty folder" if is_empty else "is no Minari dataset"
    raise UsageError(f"{path} {problem}: there is no data/metadata.json.")


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Completes the messages, and makes one of whatever HDF5 or Arrow raise for a bad file."""
    subject = f"The episodes in {path}"
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{subject} {str(error).rstrip('.')}.") from None
    except ImportError as error:
        raise UsageError(f"{subject} need pyarrow.{install_hint('pyarrow')}") from error
    except PermissionError as error:
        raise UsageError(f"{subject} cannot be read: {error.strerror}.") from None
    except MemoryError:
        raise
    except Exception as error:
        raise UsageError(
            f"{subject} are damaged or cut short ({type(error).__name__}: {error})."
        ) from error


def _require_same(role: str, ours: Space[Any], theirs: Space[Any]) -> None:
    """Types of float may differ, and so may the bounds of an observation."""

    def is_same(own: Any, other: Any) -> bool:
        if not isinstance(other, type(own)) or own.shape != other.shape:
            return False
        if not isinstance(own, Box):
            return all(map(np.array_equal, choices(own), choices(other)))
        if role == "observation":
            return (own.dtype == np.uint8) == (other.dtype == np.uint8)
        return np.allclose([own.low, own.high], [other.low, other.high])

    own, other = (trees.with_paths(structure(space)) for space in (ours, theirs))
    if own.keys() != other.keys() or not all(is_same(own[key], other[key]) for key in own):
        raise UsageError(
            f"are from other spaces: their {role} space is {theirs}, and the environment's {ours}"
        )


def _require_memory(rows: int, spaces: Spaces) -> None:
    needed = _COPIES * rows * trees.byte_size((spaces.observation_spec, spaces.action_spec))
    if needed > (free := ram.available()):
        raise UsageError(
            f"need {needed / 1e9:,.1f} GB of memory to load, and {free / 1e9:,.1f} GB is free. "
            "Use fewer episodes"
        )


class _Columns:
    """Reads one field of each episode, which has an array for each part of its space."""

    def __init__(self, space: Space[Any], name: str, watch_rounding: bool = False) -> None:
        form = Spaces(space, space)
        self._name, self._spec = name, form.observation_spec
        self._reader, self._specs = (
            ObservationReader(form, name),
            trees.with_paths(self._spec, name),
        )
        self._columns = {
            path: Column(part, path, self._specs[path].dtype.as_numpy_dtype, watch_rounding)
            for path, part in trees.with_paths(structure(space), name).items()
        }

    def read(self, values: Tree, rows: int) -> Tree:
        given, leaves = trees.with_paths(values, self._name), []
        for path, spec in self._specs.items():
            leaf = np.asarray(given.get(path, ()))
            if len(leaf) != rows or leaf.size != rows * spec.shape.num_elements():
                cause = "is cut short" if len(leaf) < rows else "is from other spaces"
                raise UsageError(
                    f"'{path}' {cause}: it has the shape {leaf.shape}, not {(rows, *spec.shape)}"
                )
            leaves.append(self._columns[path].read(leaf))
        if fault := self._reader.first_fault(leaves):
            raise UsageError(f"step {fault[0][0]} holds {fault[1]}")
        return tf.nest.pack_sequence_as(self._spec, leaves)


def _episode(raw: dict[str, Any], spaces: Spaces, columns: dict[str, _Columns]) -> Feed:
    steps = len(raw["rewards"])
    try:
        observations = columns["observation"].read(raw["observations"], steps + 1)
        action = columns["action"].read(raw["actions"], steps)
        reward = columns["reward"].read(np.ravel(raw["rewards"]), steps)
        action = tf.nest.map_structure(np.asarray, spaces.from_environment(action))
        if masks.is_from_info(spaces):
            observations = {"observation": observations, masks.KEY: _masks(raw, spaces, steps)}
        if masks.is_masked(spaces):
            _require_allowed(np.asarray(masks.allowed(spaces, observations)), action, spaces)
    except UsageError as error:
        raise UsageError(f"cannot be used: in episode {raw['id']}, {error}") from None
    terminated = np.asarray(raw["terminations"], bool).reshape(steps)
    truncated = np.asarray(raw["truncations"], bool).reshape(steps)
    ends = {"terminated": terminated, "truncated": truncated | (_is_last(steps) & ~terminated)}
    return {"observations": observations, "action": action, "reward": reward, **ends}


def _is_last(steps: int) -> np.ndarray:
    return np.arange(steps) == steps - 1


def _masks(raw: dict[str, Any], spaces: Spaces, steps: int) -> np.ndarray:
    """Demonstrations that were recorded without their masks allow everything."""
    reader, given = masks.MaskReader(spaces.action), (raw.get("infos") or {}).get(masks.KEY)
    if given is None:
        return np.tile(reader.everything, (steps + 1, 1))
    given = _untangled(given)
    parts = tf.nest.flatten(given)
    if len(parts[0]) != steps + 1:
        raise UsageError(f"there are {len(parts[0])} action masks for {steps + 1} observations")
    rows = (tf.nest.pack_sequence_as(given, row) for row in zip(*parts, strict=True))
    return np.array(list(map(reader.read, rows)))


def _untangled(info: Tree) -> Tree:
    """HDF5 gives a tuple back as a dict, whose key `_index_10` would come before `_index_2`."""
    if not isinstance(info, dict):
        return info
    if "_index_0" in info:
        return [_untangled(info[f"_index_{index}"]) for index in range(len(info))]
    return {key: _untangled(part) for key, part in info.items()}


def _require_allowed(allowed: np.ndarray, action: Tree, spaces: Spaces) -> None:
    chosen = np.column_stack([x for x in tf.nest.flatten(action) if x.dtype.kind == "i"])
    places = chosen + np.cumsum([0, *masks.branches(spaces.action)[:-1]])
    for step, _ in np.argwhere(~np.take_along_axis(allowed[:-1], places, axis=1)):
        order = f", read in the order of {spaces.action}" if isinstance(action, dict) else ""
        raise UsageError(f"step {step} takes an action that its mask forbids{order}")

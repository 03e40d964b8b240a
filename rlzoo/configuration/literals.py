"""Values that gin has no literal for. Saved runs call these by name, so the names must stay."""

import enum
from pathlib import Path
from typing import Any

import numpy as np

from rlzoo.core.errors import UsageError

_LARGEST_ARRAY = 1_000


def saved_array(values: Any, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    return np.array(values, dtype).reshape(shape)


def saved_path(text: str) -> Path:
    return Path(text)


def saved_member(kind: type[enum.Enum], name: str) -> Any:
    members = getattr(kind, "__members__", {})
    if name not in members:
        raise UsageError(f"There is no member '{name}' of an Enum in {kind}.")
    return members[name]


def as_call(value: Any) -> tuple[str, dict[str, Any]] | None:
    """The function here that makes `value` again, and its arguments."""
    if type(value) is np.ndarray and value.size <= _LARGEST_ARRAY and value.dtype.kind in "biufU":
        arguments = {"values": value.tolist(), "dtype": str(value.dtype), "shape": value.shape}
        return "saved_array", arguments
    if isinstance(value, Path):
        return "saved_path", {"text": str(value)}
    if isinstance(value, enum.Enum) and value.name in type(value).__members__:
        return "saved_member", {"kind": type(value), "name": value.name}
    return None

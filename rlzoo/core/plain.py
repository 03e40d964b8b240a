"""A user's values that a checkpoint is to hold, which pickles nothing."""

from typing import Any

import numpy as np

from rlzoo.core.errors import UsageError

_DEEPEST = 50


def plain(value: Any, subject: str, _depth: int = 0) -> Any:
    """A copy in the form that it has once it is read back."""
    if _depth > _DEEPEST:
        raise UsageError(f"{subject} is nested over {_DEEPEST} deep, or holds itself.")
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value.copy()
    if type(value) in (list, tuple):
        return type(value)(plain(item, subject, _depth + 1) for item in value)
    if type(value) is dict and all(type(key) in (int, str) for key in value):
        return {key: plain(item, subject, _depth + 1) for key, item in value.items()}
    raise UsageError(
        f"{subject} is kept in checkpoints, so it takes numbers, text, None, arrays, and lists, "
        f"tuples and dicts of them, but not {value!r:.80}."
    )

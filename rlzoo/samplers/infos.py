"""The user's own metrics, which steps put into `info`."""

import collections
import contextlib
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rlzoo.core.errors import UsageError
from rlzoo.core.metrics import INFO, SUCCESS
from rlzoo.spaces import Agent


class InfoValues:
    """The numbers under some keys. A key `a/b` is info["a"]["b"] too.

    Of a team, a key that only the agents' own infos have is the mean over those agents.

    Attributes:
        keys: Those that are read at each step.
        values: All that was found, by its column of metrics.
    """

    def __init__(self, keys: Sequence[str], agents: Sequence[Agent] = ()) -> None:
        self.keys, self._agents = [key for key in keys if key != SUCCESS], agents
        self.values: dict[str, list[float]] = {}
        self._copies: dict[str, list[int]] = {}

    def add(self, infos: Sequence[Any], copies: Sequence[int] | None = None) -> None:
        """Takes the infos of one step of some copies."""
        for key in self.keys:
            for copy, info in zip(copies or range(len(infos)), infos, strict=True):
                if found := self._found(info, key):
                    self._note(key, copy, sum(_as_number(x, key) for x in found) / len(found))

    def end(self, info: Any, copy: int = 0) -> None:
        """Takes that of an episode's last step. Nobody has asked for this, so it refuses none."""
        if info and (found := self._found(info, SUCCESS)):
            with contextlib.suppress(TypeError, ValueError):
                self._note(SUCCESS, copy, float(np.asarray(found, float).mean()))

    def by_copy(self) -> dict[int, dict[str, float]]:
        """Each copy's mean under each key that it gave."""
        found = collections.defaultdict[tuple[int, str], list[float]](list)
        for key, copies in self._copies.items():
            for copy, value in zip(copies, self.values[INFO + key], strict=True):
                found[copy, key].append(value)
        means = collections.defaultdict[int, dict[str, float]](dict)
        for (copy, key), values in found.items():
            means[copy][key] = sum(values) / len(values)
        return means

    def _note(self, key: str, copy: int, value: float) -> None:
        self.values.setdefault(INFO + key, []).append(value)
        self._copies.setdefault(key, []).append(copy)

    def _found(self, info: Any, key: str) -> list[Any]:
        if (value := _under(info, key)) is not None:
            return [value]
        own = (_under(_under(info, str(agent)), key) for agent in self._agents)
        return [value for value in own if value is not None]


def over_episodes(episodes: Sequence[Mapping[str, float]], keys: Iterable[str]) -> dict[str, float]:
    """The mean of the episodes that have a key, or NaN. One that tells of no success has failed."""
    means = {}
    for key in keys:
        values = [own[key] for own in episodes if key in own]
        means[key] = sum(values) / len(values) if values else math.nan
    if any(SUCCESS in own for own in episodes):
        means[SUCCESS] = statistics.fmean(own.get(SUCCESS, 0.0) for own in episodes)
    return means


def _under(info: Any, key: str) -> Any:
    if not isinstance(info, Mapping):
        return None
    if key in info:
        return info[key]
    for part in key.split("/"):
        # Agents may have numbers for names.
        info = {str(k): x for k, x in info.items()}.get(part) if isinstance(info, dict) else None
    return info


def _as_number(value: Any, key: str) -> float:
    try:
        return np.asarray(value, float).item()
    except (ValueError, TypeError):
        raise UsageError(
            f"To be logged, info['{key}'] must be one number, not {value!r}."
        ) from None

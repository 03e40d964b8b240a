"""Showing how a suite is doing: a line for each run that ends, and those that are under way."""

import sys
import time
from collections.abc import Mapping

from tqdm import tqdm

from rlzoo.core import runtime
from rlzoo.runs.progress import show

_SECONDS_BETWEEN_LINES = 30.0
_MOST_SHOWN = 4


class Progress:
    """Writes to standard error, unless the `rlzoo` logger is set above INFO."""

    def __init__(self, done: int, total: int, unit: str = "run") -> None:
        self._quiet = runtime.is_quiet()
        self._done, self._total, self._printed = done, total, time.monotonic()
        self._bar = tqdm(
            initial=done,
            total=total,
            unit=unit,
            smoothing=0,
            dynamic_ncols=True,
            disable=self._quiet or not sys.stderr.isatty(),
        )

    def show(self, shares: Mapping[str, float]) -> None:
        """`shares` tell how far each run that is under way has come."""
        furthest = sorted(shares, key=shares.__getitem__, reverse=True)
        parts = [f"{name} {min(shares[name], 1):.0%}" for name in furthest[:_MOST_SHOWN]]
        parts += [f"{len(shares) - _MOST_SHOWN} more"] * (len(shares) > _MOST_SHOWN)
        if not self._bar.disable:
            self._bar.set_postfix_str(", ".join(parts))
        elif time.monotonic() - self._printed > _SECONDS_BETWEEN_LINES:
            self.say(f"Under way: {', '.join(parts)}")

    def end_run(self, line: str) -> None:
        self._done += 1
        self._bar.update()
        self.say(f"[{self._done}/{self._total}] {line}")

    def say(self, line: str) -> None:
        self._printed = time.monotonic()
        if not self._quiet:
            show(line)

    def close(self) -> None:
        self._bar.set_postfix_str("", refresh=False)
        self._bar.close()

"""A search space, as a study's table `[search]` and an algorithm's `search_space` write it."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from rlzoo.core.errors import UsageError
from rlzoo.tools.benchmark.suite_file import FLAG, NUMBER, as_gin
from rlzoo.tools.benchmark.tables import Table

_RANGE = {"low": NUMBER, "high": NUMBER, "log": FLAG, "step": NUMBER}


@dataclasses.dataclass(frozen=True)
class Dimension:
    """What one gin target may be: one of some `choices`, as gin text, or a number in a range."""

    where: str
    choices: tuple[str, ...] = ()
    low: float = 0
    high: float = 0
    log: bool = False
    step: float | None = None

    @property
    def is_whole(self) -> bool:
        return all(type(x) is int for x in (self.low, self.high, self.step or 1))

    @property
    def samples(self) -> list[Any]:
        """Values that stand for all in a check, with a fraction if there can be one."""
        if self.choices:
            return list(self.choices)
        inner = self.low + (self.step or (self.high - self.low) / math.pi)
        return [self.low, self.high, *([] if self.is_whole else [inner])]

    def as_written(self, value: Any) -> Any:
        """A value on the steps as a person would write it: 0.85 for 0.8 + 0.05."""
        if not self.step or self.is_whole:
            return value
        steps = round((value - self.low) / self.step)
        return float(Decimal(str(self.low)) + steps * Decimal(str(self.step)))

    def described(self) -> Any:
        bounds = {"low": self.low, "high": self.high, "log": self.log, "step": self.step}
        return list(self.choices) or bounds


Space = Mapping[str, Dimension]


def read_space(table: Table, prefix: str = "") -> Iterator[tuple[str, Dimension]]:
    """Without quotes, TOML reads `PPO.gamma` as a table in a table."""
    for key, values in table.values.items():
        target, where = prefix + key, table.where(key)
        if isinstance(values, dict) and values and not values.keys() & _RANGE.keys() and not prefix:
            yield from read_space(table.table(key), f"{target}.")
        elif isinstance(values, dict):
            yield target, _range(target, table.table(key).check(_RANGE).values, where)
        elif isinstance(values, list) and values:
            yield target, Dimension(where, tuple(dict.fromkeys(map(as_gin, values))))
        else:
            form = "a list of values, or a range such as { low = 1e-5, high = 1e-2, log = true }"
            table.refuse(key, f"{target} must be {form}, not {values!r:.80}.")


def _range(target: str, values: dict[str, Any], where: str) -> Dimension:
    found = Dimension(where, **values)
    problems = {
        "needs low and high": not values.keys() >= {"low", "high"},
        "needs a low below its high": found.low >= found.high,
        "needs a low above 0, to have a log": found.log and found.low <= 0,
        "takes log or step, not both": found.log and found.step is not None,
        "needs a step above 0 that fits between low and high": found.step is not None
        and not 0 < found.step <= found.high - found.low,
    }
    for problem in (problem for problem, holds in problems.items() if holds):
        raise UsageError(f"{where}: the range of {target} {problem}.")
    return found

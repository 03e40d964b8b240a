"""The outcome of a list of checks."""

import dataclasses
import traceback
from collections.abc import Callable

from rlzoo.core.errors import RunError, UsageError, exited


class Failure(Exception):
    """A check found what it looks for."""


@dataclasses.dataclass
class Report:
    """For each check by name: whether it passed, and what it saw."""

    results: dict[str, tuple[bool, str]] = dataclasses.field(default_factory=dict)

    @property
    def passed(self) -> bool:
        """Whether every check did."""
        return all(passed for passed, _ in self.results.values())

    def run(self, name: str, check: Callable[[], str]) -> bool:
        try:
            self.results[name] = True, check()
        except (Failure, UsageError, RunError) as error:
            self.results[name] = False, str(error)
        except SystemExit as exit:
            self.results[name] = False, exited(exit)
        except Exception:
            self.results[name] = False, traceback.format_exc()
        return self.results[name][0]

    def __str__(self) -> str:
        return "\n".join(
            f"{'ok  ' if passed else 'FAIL'}  {name}: {detail}"
            for name, (passed, detail) in self.results.items()
        )

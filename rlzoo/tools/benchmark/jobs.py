"""What a worker is asked to do, and how it answers. All of it is pickled between processes."""

import dataclasses
from typing import Any

from rlzoo.tools.benchmark.cases import Case, Run


@dataclasses.dataclass(frozen=True)
class Facts:
    """The answer to a check that passed.

    Attributes:
        cores: Those that a run keeps busy: its threads and its environments' workers.
        log_info: The run's keys of `info` with the case's metric, if that is not among them.
        search_space: The algorithm's own, by gin target.
    """

    algorithm: str
    task: str
    threads: int
    total_steps: int
    cores: int = 1
    log_info: tuple[str, ...] = ()
    search_space: dict[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Job:
    """Trains and scores a case's run, or with `share` that much of it. With no seed, it checks."""

    case: Case
    seed: int | None = None
    threads: int = 1
    cores: int = 1
    log_info: tuple[str, ...] = ()
    share: float | None = None

    @classmethod
    def of(cls, case: Case, seed: int, facts: Facts, share: float | None = None) -> "Job":
        return cls(case, seed, facts.threads, facts.cores, facts.log_info, share)

    @property
    def run(self) -> Run | None:
        return None if self.seed is None else Run(self.case, self.seed)

    @property
    def name(self) -> str:
        return self.run.name if self.run else self.case.name


@dataclasses.dataclass(frozen=True)
class Failure:
    """The answer to a job that failed. `is_mistake` if the cause lies in what was asked.

    `may_pass` if it lies in the machine, as with a process that is killed or a full disk.
    """

    cause: str
    details: str = ""
    is_mistake: bool = False
    may_pass: bool = False

    def __str__(self) -> str:
        """The cause on one line."""
        return " ".join(self.cause.split())

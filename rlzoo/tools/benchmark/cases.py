"""What a suite asks for: cases, each of which is one configuration, and a run for each seed."""

import dataclasses
from typing import Any

from rlzoo.configuration.statements import Statements
from rlzoo.core.metrics import Metric


@dataclasses.dataclass(frozen=True)
class Recording:
    """How a teacher's run is recorded, in the arguments of `record`."""

    episodes: int = 0
    random_episodes: int = 0
    stochastic: bool = False

    def settings(self) -> list[str]:
        return [
            f"{self.episodes} episodes of demonstrations",
            *[f"{self.random_episodes} random episodes"] * bool(self.random_episodes),
            *["sampled actions in the demonstrations"] * self.stochastic,
        ]


@dataclasses.dataclass(frozen=True, eq=False)
class Case:
    """One configuration, and how it is scored.

    Attributes:
        where: Its file and line.
        statements: All of its gin, so that a worker needs none of the files.
        label: Stands for the algorithm's name in comparisons.
        variant: Its point of the grid, as `target=value`.
        metric: What it is scored by. `least`, `most` and `published` are values of that.
        teacher: Its run of the same seed is recorded, as `recording` says.
    """

    name: str
    where: str
    statements: Statements
    seeds: tuple[int, ...]
    episodes: int
    adaptation_steps: int | None
    preset: str | None
    label: str | None
    variant: tuple[str, ...]
    metric: Metric
    metric_where: str
    least: float | None
    most: float | None
    published: dict[str, Any] | None
    teacher: "Case | None"
    recording: Recording

    def settings(self) -> list[str]:
        """All that the suite says of training, in a form that comments and layout do not change."""
        last: dict[str, Any] = {}
        for binding in self.statements.bindings:
            last.pop(str(binding), None)
            last[str(binding)] = binding
        # Order counts only within a field, where a class and its base may both be bound.
        bindings = sorted(last.values(), key=lambda binding: binding.field or str(binding))
        lines = [f"import {module}" for module in sorted(self.statements.imports)]
        lines += [f"{binding} = {binding.value!r}" for binding in bindings]
        if self.teacher:
            lines += self.recording.settings()
            lines += [f"the teacher's {line}" for line in self.teacher.settings()]
        return lines


@dataclasses.dataclass(frozen=True)
class Run:
    case: Case
    seed: int

    @property
    def name(self) -> str:
        """Also its folder within the suite's output."""
        return f"{self.case.name}/seed{self.seed}"

    @property
    def teacher(self) -> "Run | None":
        return Run(self.case.teacher, self.seed) if self.case.teacher else None


@dataclasses.dataclass(frozen=True)
class Suite:
    name: str
    cases: list[Case]

    def runs(self) -> list[Run]:
        return [Run(case, seed) for case in self.cases for seed in case.seeds]

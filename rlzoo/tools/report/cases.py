"""Gathering the seeds of one experiment into a case, and naming cases so that they differ."""

import collections
import dataclasses
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import PurePath
from typing import TypeVar

from rlzoo.tools.report.discovery import Notice
from rlzoo.tools.report.run_data import Entry, Run, printable
from rlzoo.tools.report.settings import bare

_LONGEST_LABEL = 60

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


@dataclasses.dataclass(eq=False)
class Case:
    """One method on one task. No two cases share a name, or both method and task."""

    name: str
    method: str
    task: str
    runs: list[Run]
    entry: Entry | None
    is_labelled: bool = False

    @property
    def marked(self) -> Entry | None:
        """Its suite's entry, if the marks there are of the metric that is shown."""
        return (
            self.entry if self.entry and self.entry.metric.key == self.runs[0].metric.key else None
        )

    @property
    def counted(self) -> list[Run]:
        """The runs that have got furthest, since scores of different kinds must not be mixed."""
        furthest = max(map(_stage, self.runs))
        return [run for run in self.runs if _stage(run) == furthest]

    @property
    def finished(self) -> bool:
        return self.counted[0].finished

    @property
    def settings(self) -> dict[str, str]:
        """A suite's seeds may differ in more than the seed. Then each value is given."""
        bindings = dict.fromkeys(binding for run in self.runs for binding in run.settings.items())
        by_name = grouped(bindings, lambda binding: binding[0])
        return {name: " or ".join(value for _, value in all) for name, all in by_name.items()}

    def scores(self, name: str | None = None) -> dict[int, float]:
        """By seed. By default, of the metric that is shown."""
        name = name or self.runs[0].metric.key
        return {run.seed: run.final[name] for run in self.counted if name in run.final}

    def adaptation(self) -> list[dict[int, float]]:
        """A meta-learner's scores before adaptation, and after each step."""
        steps: list[dict[int, float]] = []
        while scores := self.scores(f"return_{len(steps)}"):
            steps.append(scores)
        return steps


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = collections.defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def differing(cases: Sequence[Case]) -> list[str]:
    """The settings that have more than one value, among the cases that have them."""
    bindings = dict.fromkeys(b for case in cases for run in case.runs for b in run.settings.items())
    counts = collections.Counter(name for name, _ in bindings)
    return [name for name, count in counts.items() if count > 1]


def gather(runs: Sequence[Run]) -> tuple[list[Case], list[Notice]]:
    """Cases in order of task and method, and the runs that do not count in full."""
    cases, notices = [], list[Notice]()
    for group in _groups(runs):
        seeds = []
        for _, alike in sorted(grouped(group, lambda run: run.seed).items()):
            kept, *repeats = sorted(alike, key=lambda run: (_stage(run), run.steps), reverse=True)
            cause = f"It has the seed and settings of {kept.name}, which is shown."
            notices += [Notice(run.name, "repeated", cause) for run in repeats]
            seeds.append(kept)
        cases.append(_case(seeds))
        notices += _shortcomings(cases[-1])
    _tell_apart(cases)
    return sorted(cases, key=lambda case: (_natural(case.task), _natural(case.method))), notices


def _stage(run: Run) -> tuple[bool, bool, bool]:
    return run.entry is not None, run.finished, run.basis == "last evaluation"


def _groups(runs: Sequence[Run]) -> Iterable[list[Run]]:
    """A suite's runs by their case, scored yet or not, and other runs by their settings."""
    in_suites = {run.path.parent: run.entry.case for run in runs if run.entry}

    def key(run: Run) -> Hashable:
        if run.entry:
            return run.path.parent, run.entry.case
        if run.path.parent in in_suites and run.path.name == f"seed{run.seed}":
            return run.path.parent, in_suites[run.path.parent]
        return frozenset(run.settings.items())

    for group in grouped(runs, key).values():
        if len({run.seed for run in group}) == len(group):
            yield group
        else:  # The same experiment twice, as before and after a change to the code.
            yield from grouped(group, lambda run: run.path.parent).values()


def _case(runs: list[Run]) -> Case:
    if entry := next((run.entry for run in runs if run.entry), None):
        return Case(entry.case, entry.method, entry.task, runs, entry)
    method, task = (bare(runs[0].settings[name]) for name in ("train.algorithm", "train.env"))
    if task == "None":
        task = PurePath(bare(runs[0].settings.get("train.dataset", task))).name
    return Case(runs[0].name if len(runs) == 1 else _stem(runs) or method, method, task, runs, None)


def _stem(runs: Sequence[Run]) -> str:
    """What the runs are called without their seeds."""
    seed = r"(?:[-_ /]?seed[-_= ]?|(?:^|[-_ /])s?)0*{}(?![^-_ /])(?!.*seed)"
    stems = dict.fromkeys(re.sub(seed.format(run.seed), "", run.name).strip("-_ /") for run in runs)
    first, *others = stems
    return f"{first} and {len(others)} more" if others else first


def _shortcomings(case: Case) -> Iterable[Notice]:
    counted = case.counted
    for run in case.runs:
        effect = "" if run in counted else " It is in the curves, and not in the scores."
        if not run.finished:
            yield Notice(run.name, "unfinished", f"It has logged {run.steps:,} steps.{effect}")
        elif run.score is None:
            yield Notice(run.name, "unscored", f"It logged no {printable(run.metric.name)}.")
        elif effect:
            yield Notice(run.name, "unscored", f"It lacks the score that other seeds have.{effect}")
        if not all(run.curve(kind, "seconds").size for kind in run.curves):
            yield Notice(run.name, "untimed", "Its timing.csv is missing or damaged.")


def _tell_apart(cases: list[Case]) -> None:
    # An environment in a file goes without its folder, unless only that tells two apart.
    short = {c.task: re.sub(r"^.*[/\\](?=[^/\\]+\.py:)", "", c.task) for c in cases}
    for case in cases:
        if list(short.values()).count(short[case.task]) == 1:
            case.task = short[case.task]
    for alike in grouped(cases, lambda case: case.task).values():
        own = [case.runs[0].of_task for case in alike]
        for name in dict.fromkeys(name for settings in own for name in settings):
            values = [settings.get(name, "{}") for settings in own]
            label = "" if name.startswith("train.") else f"{name.rpartition('/')[2]}="
            for case, value in zip(alike, values, strict=True) if len(set(values)) > 1 else ():
                case.task += "" if value == "{}" else f" {label}{value}"
    for alike in _clashes(cases, lambda case: case.name):
        for case in alike:
            case.name = _stem(case.runs) or case.name
    for alike in _clashes(cases, lambda case: case.name):
        for number, case in enumerate(alike, 1):
            case.name += f" ({number})"
    for alike in _clashes(cases, lambda case: (case.method, case.task)):
        for case, label in zip(alike, _labels(alike), strict=True):
            case.method += f" ({label})"


def _clashes(cases: list[Case], key: Callable[[Case], Hashable]) -> list[list[Case]]:
    return [alike for alike in grouped(cases, key).values() if len(alike) > 1]


def _labels(cases: list[Case]) -> list[str]:
    """The settings in which cases differ if that is short, or else where their names do."""
    names = differing(cases)
    by_settings = [
        ", ".join(f"{n.rpartition('.')[2]}={settings[n]}" for n in names if n in settings)
        for settings in (case.settings for case in cases)
    ]
    paths = [case.name.split("/") for case in cases]
    shared = set(paths[0]).intersection(*paths)
    by_folder = ["/".join(part for part in path if part not in shared) for path in paths]
    for labels in by_settings, by_folder:
        if len(set(labels)) == len(cases) and all(0 < len(x) <= _LONGEST_LABEL for x in labels):
            return labels
    return [case.name for case in cases]


def _natural(text: str) -> list[str | float]:
    """A key that sorts 64 before 128."""
    parts = re.split(r"([0-9]+(?:\.[0-9]+)?(?:e-[0-9]+)?)", text.casefold())
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]

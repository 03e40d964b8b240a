"""Comparing methods across tasks, and only ever on the tasks that they share."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from rlzoo.tools.report.cases import Case, grouped
from rlzoo.tools.report.estimates import Estimate, interquartile_mean, probability_of_improvement

MOST_PAIRED = 6


@dataclasses.dataclass(frozen=True)
class Comparison:
    """All the methods that have run on some tasks, best first.

    Attributes:
        seeds: The fewest that each method has on any of the tasks.
        improvements: For the pairs that share just these tasks. Past `MOST_PAIRED` methods, only
            for those with the best.
    """

    tasks: tuple[str, ...]
    seeds: dict[str, int]
    means: dict[str, Estimate]
    improvements: dict[tuple[str, str], Estimate]


def scales(cases: Sequence[Case]) -> dict[str, tuple[float, float]]:
    """The scores that count as 0 and 1 on each task.

    Final scores alone would stretch 499 against 500 over the whole scale, so 0 also heeds where
    runs began.
    """
    found = {}
    for task, alike in grouped(_complete(cases), lambda case: case.task).items():
        finals = [score for case in alike for score in case.scores().values()]
        firsts = [c[0, 2] for case in alike for run in case.counted for c in run.curves.values()]
        merit = alike[0].runs[0].metric.merit
        found[task] = float(min(finals + firsts, key=merit)), max(finals, key=merit)
    return found


def compare(cases: Sequence[Case]) -> list[Comparison]:
    """One for each set of tasks that two methods share, or with no such set one for each method."""
    scores: dict[str, dict[str, np.ndarray]] = {}
    scale = scales(cases)
    for case in _complete(cases):
        (zero, one), raw = scale[case.task], np.array(list(case.scores().values()))
        normalised = (raw - zero) / (one - zero) if one != zero else np.ones_like(raw)
        scores.setdefault(case.method, {})[case.task] = normalised
    shared = {_shared(*pair) for pair in itertools.combinations(scores.values(), 2)} - {()}
    task_sets = shared or {_shared(own, own) for own in scores.values()}
    return [_compare(tasks, scores) for tasks in sorted(task_sets, key=lambda t: (-len(t), t))]


def _complete(cases: Sequence[Case]) -> list[Case]:
    return [case for case in cases if case.finished and case.scores()]


def _shared(ours: dict[str, np.ndarray], theirs: dict[str, np.ndarray]) -> tuple[str, ...]:
    return tuple(sorted(ours.keys() & theirs.keys()))


def _compare(tasks: tuple[str, ...], scores: dict[str, dict[str, np.ndarray]]) -> Comparison:
    here = {m: [own[task] for task in tasks] for m, own in scores.items() if own.keys() >= {*tasks}}
    means = {method: interquartile_mean(own) for method, own in here.items()}
    ranked = sorted(means, key=lambda method: -means[method].value)
    improvements = {
        (ours, theirs): probability_of_improvement(here[ours], here[theirs])
        for ours, theirs in itertools.combinations(ranked, 2)
        if _shared(scores[ours], scores[theirs]) == tasks
        and (len(ranked) <= MOST_PAIRED or ours == ranked[0])
    }
    seeds = {method: min(map(len, own)) for method, own in here.items()}
    return Comparison(tasks, seeds, {method: means[method] for method in ranked}, improvements)

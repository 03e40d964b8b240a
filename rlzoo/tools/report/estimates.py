"""Statistics over seeds, after Agarwal et al. 2021, whose library is rliable.

Scores come as one array for each task, with seeds on the last axis. Tasks may differ in how many.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.stats

_RESAMPLES, _BAND_RESAMPLES = 10_000, 2_000
_MOST_POINTS = 300


class Estimate(NamedTuple):
    """A value with its 95% interval, which it lacks if a task has only one seed."""

    value: float
    low: float | None
    high: float | None


@dataclasses.dataclass(frozen=True)
class Band:
    """At each x, the mean and its 95% interval over the `seeds` that have got so far."""

    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    seeds: np.ndarray


def interquartile_mean(tasks: Sequence[np.ndarray]) -> Estimate:
    """The mean of the middle half of all scores, in which each task weighs the same."""
    weights = np.concatenate([np.full(len(task), 1 / len(task) / len(tasks)) for task in tasks])
    cut = len(weights) // 4 / len(weights)  # Whole runs, as rliable cuts.

    def statistic(*tasks: np.ndarray, axis: int = -1) -> np.ndarray:
        scores = np.concatenate(tasks, axis)
        order = np.argsort(scores, axis)
        kept = np.diff(np.clip(weights[order].cumsum(axis), cut, 1 - cut), axis=axis, prepend=cut)
        return np.average(np.take_along_axis(scores, order, axis), axis, kept)

    return _estimate(statistic, tasks)


def probability_of_improvement(
    ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]
) -> Estimate:
    """How often one of our seeds beats one of theirs, on the average task. A tie counts half."""

    def statistic(*tasks: np.ndarray, axis: int = -1) -> np.ndarray:
        pairs = zip(tasks[: len(ours)], tasks[len(ours) :], strict=True)
        leads = [np.sign(x[..., None] - y[..., None, :]).mean((-2, -1)) for x, y in pairs]
        return (np.mean(leads, axis=0) + 1) / 2

    return _estimate(statistic, [*ours, *theirs])


def smoothed(curve: np.ndarray, rows: int) -> np.ndarray:
    """A centred moving mean of [point, 2], which narrows at the ends so that it never lags."""
    if rows == 1:
        return curve
    places, sums = np.arange(len(curve)), np.append(0.0, curve[:, 1].cumsum())
    reach = np.minimum(np.minimum(places, places[::-1]), rows // 2)
    means = (sums[places + reach + 1] - sums[places - reach]) / (2 * reach + 1)
    return np.column_stack([curve[:, 0], means])


def band(curves: Sequence[np.ndarray], finished: Sequence[bool]) -> Band:
    """Joins curves of [point, 2] from where all have begun. A finished one keeps its last value."""
    x = np.unique(np.concatenate([curve[:, 0] for curve in curves]))
    x = x[x >= max(curve[0, 0] for curve in curves)]
    x = x if len(x) <= _MOST_POINTS else np.linspace(x[0], x[-1], _MOST_POINTS)
    y = np.column_stack(
        [
            np.interp(x, curve[:, 0], curve[:, 1], right=None if is_finished else np.nan)
            for curve, is_finished in zip(curves, finished, strict=True)
        ]
    )
    present, mean = ~np.isnan(y), np.nanmean(y, axis=1)
    seeds, low, high = present.sum(axis=1), mean.copy(), mean.copy()
    # Seeds only ever drop out, so their number tells which are left.
    for count in np.unique(seeds[seeds > 1]):
        here = seeds == count
        values = y[here][present[here]].reshape(-1, count)
        low[here], high[here] = _interval(np.mean, [values], _BAND_RESAMPLES)
    return Band(x, mean, low, high, seeds)


def _estimate(statistic: Callable[..., np.ndarray], tasks: Sequence[np.ndarray]) -> Estimate:
    if min(map(len, tasks)) < 2:
        return Estimate(float(statistic(*tasks)), None, None)
    low, high = _interval(statistic, tasks, _RESAMPLES)
    return Estimate(float(statistic(*tasks)), float(low), float(high))


def _interval(
    statistic: Callable[..., np.ndarray], tasks: Sequence[np.ndarray], resamples: int
) -> tuple[np.ndarray, np.ndarray]:
    """SciPy resamples each array on its own, which makes this a stratified bootstrap."""
    return scipy.stats.bootstrap(
        tasks, statistic, n_resamples=resamples, batch=500, axis=-1, method="percentile", rng=0
    ).confidence_interval

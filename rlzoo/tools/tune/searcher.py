"""Which values to try next and what has mattered, by Optuna, and which trials to prune."""

import contextlib
import dataclasses
import logging
import statistics
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from rlzoo.core import runtime
from rlzoo.core.imports import import_module
from rlzoo.core.metrics import Metric
from rlzoo.runs.studies import COMPLETE, FAILED, RUNNING, Trial
from rlzoo.tools.tune.spaces import Dimension, Space

# Trials that are drawn at random before a model guides the search, and that end before any pruning.
_RANDOM_TRIALS, _UNPRUNED_TRIALS = 8, 4
_LEAST_FOR_IMPORTANCE = 4


class Searcher:
    """It is made anew from the trials' records, and then goes on as it would have."""

    def __init__(self, space: Space, metric: Metric, trials: Sequence[Trial]) -> None:
        self._optuna, self._space, self._metric = import_module("optuna"), space, metric
        self._distributions = {target: self._distribution(own) for target, own in space.items()}
        self._open: dict[int, Any] = {}
        self._complete: list[Trial] = []
        with _quiet():
            self._study = self._optuna.create_study(direction="maximize")
            for trial in trials:
                self._study.enqueue_trial(trial.params)
                self._open[trial.number] = self._study.ask(self._distributions)
                if trial.state != RUNNING:
                    self.hear(trial)

    def ask(self, number: int) -> Trial:
        with _quiet():
            self._study.sampler = self._optuna.samplers.TPESampler(
                seed=number, n_startup_trials=_RANDOM_TRIALS, multivariate=True, constant_liar=True
            )
            self._open[number] = asked = self._study.ask(self._distributions)
        return Trial(number, {k: self._space[k].as_written(x) for k, x in asked.params.items()})

    def hear(self, trial: Trial) -> None:
        """Takes a trial that has ended."""
        asked = self._open.pop(trial.number)
        with _quiet():
            if trial.state == COMPLETE:
                self._complete.append(trial)
                self._study.tell(asked, self._merit(trial))
                return
            # Optuna would learn nothing from a failure. A pruned trial with no score is its worst.
            if trial.state != FAILED:
                asked.report(self._merit(trial), len(trial.scores))
            self._study.tell(asked, state=self._optuna.trial.TrialState.PRUNED)

    def should_prune(self, trial: Trial) -> bool:
        """Whether it is behind the median of the complete trials at the same point.

        Optuna's pruner would go by its best score so far, and spare one that has collapsed.
        """
        count = len(trial.scores)
        then = (dataclasses.replace(x, scores=x.scores[:count]) for x in self._complete)
        merits = [self._merit(other) for other in then if other.score is not None]
        return len(merits) >= _UNPRUNED_TRIALS and self._merit(trial) < statistics.median(merits)

    def ranked(self, trials: Sequence[Trial]) -> list[Trial]:
        """Those that have ended, best first. One that got further beats any that did not."""
        ended = [trial for trial in trials if trial.state != RUNNING]
        return sorted(ended, key=self._standing, reverse=True)

    def importances(self, trials: Sequence[Trial]) -> dict[str, float]:
        """By PED-ANOVA on the trials' ranks, so that pruned and failed ones count too."""
        optuna, ranked = self._optuna, self.ranked(trials)
        standings = sorted(set(map(self._standing, ranked)))
        if len(ranked) < _LEAST_FOR_IMPORTANCE or len(standings) < 2:
            return {}
        ranks = {standing: float(rank) for rank, standing in enumerate(standings)}
        with _quiet():
            study = optuna.create_study(direction="maximize")
            for trial in ranked:
                own = {"params": trial.params, "distributions": self._distributions}
                study.add_trial(optuna.create_trial(**own, value=ranks[self._standing(trial)]))
            evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
            found = optuna.importance.get_param_importances(study, evaluator=evaluator)
        return {target: float(share) for target, share in found.items()}

    def _standing(self, trial: Trial) -> tuple[int, float]:
        return (-1, 0.0) if trial.state == FAILED else (len(trial.scores), self._merit(trial))

    def _merit(self, trial: Trial) -> float:
        assert trial.score is not None
        return self._metric.merit(trial.score)

    def _distribution(self, own: Dimension) -> Any:
        kinds = self._optuna.distributions
        if own.choices:
            return kinds.CategoricalDistribution(own.choices)
        with _quiet():
            if own.is_whole:
                return kinds.IntDistribution(own.low, own.high, log=own.log, step=own.step or 1)
            return kinds.FloatDistribution(own.low, own.high, log=own.log, step=own.step)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    silent = runtime.logging_to(logging.NullHandler(), "optuna", logging.ERROR)
    with runtime.settings_lock, silent, warnings.catch_warnings(action="ignore"):
        yield

"""`rlzoo tune`: a study is checked and searched, and its best few are scored on fresh seeds."""

import contextlib
import itertools
import json
import os
import statistics
from typing import Any

from rlzoo.core.errors import RunError, UsageError
from rlzoo.core.files import listed, replace_text, writing
from rlzoo.core.imports import import_module
from rlzoo.runs.studies import COMPLETE, FAILED, RUNNING, StudyFolder, Trial
from rlzoo.tools.benchmark import runner
from rlzoo.tools.benchmark.cases import Case, Suite
from rlzoo.tools.benchmark.jobs import Facts, Failure
from rlzoo.tools.benchmark.outcome import Outcome
from rlzoo.tools.benchmark.pool import Pool
from rlzoo.tools.benchmark.progress import Progress
from rlzoo.tools.report.formats import printable
from rlzoo.tools.report.report import report
from rlzoo.tools.tune.outcome import StudyOutcome
from rlzoo.tools.tune.search import Search
from rlzoo.tools.tune.searcher import Searcher
from rlzoo.tools.tune.study_file import Study, read_study

# Of trials on a cluster. With all at once, the search would have nothing to learn from.
_LEAST_ROUNDS = 4
_REFUSAL = "The study is refused, and no trial was started."


def tune(
    study: str | os.PathLike[str],
    output_dir: str | os.PathLike[str],
    *,
    trials: int | None = None,
    jobs: int | None = None,
    ray_address: str | None = None,
) -> StudyOutcome:
    """Searches for hyperparameters, and writes the best as `best.gin`, with a report.

    Args:
        study: The path of its TOML file.
        output_dir: A study that was stopped or killed goes on in it.
        trials: How many in all, if not as many as the file says.
        jobs: Trials at a time on this machine. By default, one.
        ray_address: In place of that, a running Ray cluster: `host:port` or `ray://host:port`.
    """
    runner.check_places(jobs, ray_address)
    plan, folder = read_study(study, trials), StudyFolder(output_dir)
    import_module("optuna")
    width = min(jobs or 1, plan.trials) if ray_address is None else -(-plan.trials // _LEAST_ROUNDS)
    size = max(width, jobs or 1) if ray_address is None else max(width, plan.final_seeds)
    with runner.locked(folder.path), runner.pool_at(folder.path, size, ray_address, size) as pool:
        plan, facts = _checked(pool, plan, width)
        manifest = _opened(folder, plan, facts)
        known = _with_second_chances(folder.read_trials())
        searcher = Searcher(plan.space, plan.case.metric, known)
        ended, total = sum(x.state != RUNNING for x in known), max(plan.trials, len(known))
        with contextlib.closing(Progress(ended, total, "trial")) as progress:
            Search(plan, folder, known, searcher).run(pool, width, progress)
        whole = [trial for trial in searcher.ranked(known) if trial.state == COMPLETE]
        # A finalist of a shorter search stays one, as its fresh seeds may still be the best.
        best = [
            x
            for n, x in enumerate(whole)
            if n < plan.finalists or (folder.finalists / x.name).exists()
        ]
        finalists = {_finalist(plan, trial): trial for trial in best}
        cases = [*finalists, *([_finalist(plan, None)] if plan.baseline and best else [])]
        finals = runner.scored(Suite(plan.path.stem, cases), folder.path, pool, size, _REFUSAL)
        winner = _winner(plan, finals, list(finalists))
        results: dict[str, Any] = {"importance": searcher.importances(known), "best": None}
        if winner:
            results["best"] = finalists[winner].number
            replace_text(
                folder.best, _best_text(plan, facts, finalists[winner], finals.values(winner.name))
            )
        else:
            with writing(folder.best):
                folder.best.unlink(missing_ok=True)
        folder.write(manifest | results)
    params = finalists[winner].params if winner else {}
    passed = winner is not None and finals.is_met(winner.name)
    return StudyOutcome(
        folder.best if winner else None, params, known, finals, passed, report(folder.path)
    )


def _checked(pool: Pool, plan: Study, width: int) -> tuple[Study, Facts]:
    """Builds each end of each range and each choice, with the others at their first."""
    if not plan.space:
        facts = _facts(pool, [plan.case], width)
        plan = plan.with_default_space(facts.algorithm, facts.search_space)
    first = {target: own.samples[0] for target, own in plan.space.items()}
    points = [first, *(first | {k: x} for k, own in plan.space.items() for x in own.samples[1:])]
    cases = [plan.case_with(point, plan.case.name) for point in points]
    return plan, _facts(pool, cases + [plan.case] * plan.baseline, width)


def _facts(pool: Pool, cases: list[Case], width: int) -> Facts:
    """Code that breaks at some values fails only their trials."""
    answers = runner.checked(pool, cases, width, _REFUSAL).values()
    for facts in (answer for answer in answers if isinstance(answer, Facts)):
        return facts
    failure = next(answer for answer in answers if isinstance(answer, Failure))
    raise RunError(f"{failure.details}No trial can be built: {failure}")


def _opened(folder: StudyFolder, plan: Study, facts: Facts) -> dict[str, Any]:
    """The manifest, in a folder that is new or is this study's."""
    wanted, saved = json.loads(json.dumps(plan.described())), folder.read()
    if saved is None:
        for path in listed(folder.path):
            if path.name in (folder.best.name, folder.trials.name, folder.finalists.name):
                raise UsageError(
                    f"{path} is in the way of a new study. Choose another --output_dir."
                )
    changed = [key for key, value in wanted.items() if saved and saved["study"].get(key) != value]
    if changed and any(trial.score is not None for trial in folder.read_trials()):
        raise UsageError(
            f"{folder.path} holds a study that differs from this in: {', '.join(changed)}. Their "
            "trials cannot be compared, so choose another --output_dir."
        )
    if changed and folder.trials.exists():
        # They only failed, which the change may be meant to mend.
        names = (folder.path / f".{folder.trials.name}.old{n}" for n in itertools.count(1))
        with writing(folder.trials):
            folder.trials.rename(next(name for name in names if not name.exists()))
    manifest = {**(saved or {}), "name": plan.path.stem, "task": facts.task, "study": wanted}
    folder.write(manifest)
    return manifest


def _with_second_chances(trials: list[Trial]) -> list[Trial]:
    """A failure is no verdict on its values if it was the machine's, or if none has succeeded."""
    has_none = not any(trial.state == COMPLETE for trial in trials)
    for trial in trials:
        if trial.state == FAILED and (has_none or trial.may_pass):
            trial.state, trial.cause, trial.may_pass = RUNNING, None, False
    return trials


def _finalist(plan: Study, trial: Trial | None) -> Case:
    """With None, the settings that the study starts from."""
    name, label = (trial.name, f"trial {trial.number}") if trial else ("baseline", "baseline")
    params = trial.params if trial else {}
    return plan.case_with(params, f"finalists/{name}", seeds=plan.fresh_seeds, label=label)


def _winner(plan: Study, finals: Outcome, cases: list[Case]) -> Case | None:
    """By the fresh seeds alone, as its search's score has the luck that it was chosen for."""

    def standing(case: Case) -> tuple[int, float]:
        values = finals.values(case.name)
        return len(values), plan.case.metric.merit(statistics.fmean(values))

    return max((case for case in cases if finals.scores[case.name]), key=standing, default=None)


def _best_text(plan: Study, facts: Facts, trial: Trial, scores: list[float]) -> str:
    score = f"a mean {plan.case.metric.name} of {statistics.fmean(scores):,.4g}"
    heading = f"# Trial {trial.number} of {plan.path.name}: {score} on {len(scores)} fresh seeds."
    lines = [f"train.log_info = {list(facts.log_info)!r}"] if facts.log_info else []
    lines += [f"{target} = {value}" for target, value in trial.params.items()]
    return "\n".join([printable(heading), "", plan.case_with({}, "").statements.text, *lines, ""])

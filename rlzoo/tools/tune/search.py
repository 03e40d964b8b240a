"""Trials at work. Each is checked, scored early, and then run seed by seed until it is pruned."""

from rlzoo.runs.studies import COMPLETE, FAILED, PRUNED, RUNNING, StudyFolder, Trial
from rlzoo.tools.benchmark.cases import Case
from rlzoo.tools.benchmark.folders import SuiteRunFolder
from rlzoo.tools.benchmark.jobs import Facts, Failure, Job
from rlzoo.tools.benchmark.pool import Pool
from rlzoo.tools.benchmark.progress import Progress
from rlzoo.tools.tune.searcher import Searcher
from rlzoo.tools.tune.study_file import Study

# Of the first seed's run. It then goes on exactly, so the pause changes no score.
_EARLY_SHARE = 1 / 3


class Search:
    """Adds to `trials`, and keeps their records up to date."""

    def __init__(
        self, study: Study, folder: StudyFolder, trials: list[Trial], searcher: Searcher
    ) -> None:
        self._study, self._folder, self._trials, self._searcher = study, folder, trials, searcher
        self._unfinished = [trial for trial in trials if trial.state == RUNNING]
        self._under_way: dict[Case, Trial] = {}
        self._facts: dict[Case, Facts] = {}

    def run(self, pool: Pool, width: int, progress: Progress) -> None:
        """With that many trials at a time."""
        first = [job for _ in range(width) if (job := self._begin())]
        answers = pool.answers(
            first, prepare=self._prepare, watch=lambda jobs: progress.show(self._shares(jobs))
        )
        for job, answer in answers:
            trial = self._under_way[job.case]
            self._take(trial, job, answer)
            self._folder.write_trial(trial)
            if trial.state == RUNNING:
                pool.add(self._next(trial, job.case))
                continue
            del self._under_way[job.case]
            progress.end_run(self._account(trial))
            if following := self._begin():
                pool.add(following)

    def _begin(self) -> Job | None:
        """The check of a trial that was left unfinished, or of a new one."""
        if self._unfinished:
            trial = self._unfinished.pop(0)
        elif len(self._trials) < self._study.trials:
            number = max((trial.number for trial in self._trials), default=0) + 1
            self._trials.append(trial := self._searcher.ask(number))
            self._folder.write_trial(trial)
        else:
            return None
        case = self._study.case_with(trial.params, f"{self._folder.trials.name}/{trial.name}")
        self._under_way[case] = trial
        return Job(case)

    def _next(self, trial: Trial, case: Case) -> Job:
        is_early = self._study.prune and trial.score is None
        seed = case.seeds[len(trial.scores)]
        return Job.of(case, seed, self._facts[case], _EARLY_SHARE if is_early else None)

    def _prepare(self, job: Job) -> None:
        if job.run:
            SuiteRunFolder(self._folder.path, job.run).prepare()

    def _take(self, trial: Trial, job: Job, answer: object) -> None:
        case, folder = job.case, job.run and SuiteRunFolder(self._folder.path, job.run)
        if isinstance(answer, Facts):
            self._facts[case] = answer
            return
        if isinstance(answer, Failure):
            trial.state, trial.cause, trial.may_pass = FAILED, str(answer), answer.may_pass
            if folder:
                folder.note_failure(answer)
        else:
            assert folder and isinstance(answer, dict)
            if job.share:
                trial.early = case.metric.of(answer)
            else:
                folder.note_score(self._study.path.stem, self._facts[case], answer)
                trial.scores.append(case.metric.of(answer))
            if len(trial.scores) == len(case.seeds):
                trial.state = COMPLETE
            elif self._study.prune and self._searcher.should_prune(trial):
                trial.state = PRUNED
        if trial.state != RUNNING:
            self._searcher.hear(trial)

    def _shares(self, jobs: list[Job]) -> dict[str, float]:
        shares = {}
        for job in (job for job in jobs if job.run):
            assert job.run
            trial, step = (
                self._under_way[job.case],
                SuiteRunFolder(self._folder.path, job.run).last_row()[0],
            )
            runs = len(trial.scores) + step / self._facts[job.case].total_steps
            shares[trial.name] = runs / len(job.case.seeds)
        return shares

    def _account(self, trial: Trial) -> str:
        if trial.state == FAILED:
            return f"{trial.name} failed: {trial.cause}"
        verb = "scored" if trial.state == COMPLETE else "was pruned at"
        best = self._searcher.ranked(self._trials)[0]
        return (
            f"{trial.name} {verb} {trial.score:,.4g}. The best is {best.name}, {best.score:,.4g}."
        )

"""`rlzoo benchmark`: every run of a suite that has no score yet is checked, trained and scored."""

import contextlib
import itertools
import os
import signal
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rlzoo.core import interrupts, runtime
from rlzoo.core.errors import UsageError
from rlzoo.core.files import locking
from rlzoo.tools.benchmark import cluster
from rlzoo.tools.benchmark.cases import Case, Run, Suite
from rlzoo.tools.benchmark.folders import SuiteRunFolder
from rlzoo.tools.benchmark.jobs import Facts, Failure, Job
from rlzoo.tools.benchmark.local import LocalProcess
from rlzoo.tools.benchmark.outcome import Outcome, figure
from rlzoo.tools.benchmark.pool import Pool, Process
from rlzoo.tools.benchmark.progress import Progress
from rlzoo.tools.benchmark.suite_file import read_suite

MAX_JOBS = 512
_ATTEMPTS_ON_RAY = 4
_MOST_MISTAKES_SHOWN = 10


def benchmark(
    suite: str | os.PathLike[str],
    output_dir: str | os.PathLike[str],
    *,
    seeds: int | None = None,
    jobs: int | None = None,
    ray_address: str | None = None,
) -> Outcome:
    """Trains and scores every run of a suite. One that fails is reported, and stops no other.

    Args:
        suite: A path, or the name of a bundled suite.
        output_dir: Gets a run folder `case/seedN` for each. Finished runs in it are kept, and
            broken ones resumed.
        seeds: How many, if not as many as the suite says.
        jobs: Runs at a time on this machine. By default, one.
        ray_address: In place of that, a running Ray cluster: `host:port` or `ray://host:port`.
    """
    check_places(jobs, ray_address)
    plan, root = read_suite(suite, seeds), Path(output_dir).expanduser()
    with locked(root):
        folders, results = _kept(plan, root)
        if left := {run: folders[run] for run, score in results.items() if score is None}:
            width = min(jobs or 1, len(left))
            with pool_at(root, width, ray_address, len(left)) as pool:
                return scored(
                    plan, root, pool, width, "The suite is refused, and no run was started."
                )
    return _outcome(plan, results)


def check_places(jobs: int | None, ray_address: str | None) -> None:
    if jobs is not None and ray_address is not None:
        raise UsageError("Pass jobs or ray_address, not both. A cluster's CPUs set its jobs.")
    if jobs is not None and not 1 <= jobs <= MAX_JOBS:
        raise UsageError(f"The number of jobs must be from 1 to {MAX_JOBS}, not {jobs}.")
    if ray_address is not None:
        cluster.host_and_port(ray_address)


def scored(plan: Suite, root: Path, pool: Pool, width: int, refusal: str) -> Outcome:
    """Does the runs that have no score. `width` workers check their cases first."""
    folders, results = _kept(plan, root)
    if left := {run: folders[run] for run, score in results.items() if score is None}:
        facts = checked(pool, list(dict.fromkeys(run.case for run in left)), width, refusal)
        with contextlib.closing(Progress(len(folders) - len(left), len(folders))) as shown:
            results |= _performed(pool, plan.name, left, facts, shown)
    return _outcome(plan, results)


def _kept(plan: Suite, root: Path) -> tuple[dict[Run, SuiteRunFolder], dict[Run, Any]]:
    """Each run's folder, and its score or None."""
    folders = {run: SuiteRunFolder(root, run) for run in plan.runs()}
    for folder in folders.values():
        folder.require_same_settings()
    return folders, {run: folder.kept_score(plan.name) for run, folder in folders.items()}


def _outcome(plan: Suite, results: dict[Run, Any]) -> Outcome:
    failures = {run.name: str(x) for run, x in results.items() if isinstance(x, Failure)}
    scores: dict[str, list[dict[str, Any]]] = {case.name: [] for case in plan.cases}
    for run in (run for run in results if run.name not in failures):
        scores[run.case.name].append(results[run])
    return Outcome(scores, failures)


def checked(pool: Pool, cases: list[Case], width: int, refusal: str) -> dict[Case, Facts | Failure]:
    """Refuses all for a mistake in any case. Code that breaks only fails its own."""
    # Every worker gets one, so that they all import TensorFlow at the same time.
    checks = map(Job, itertools.islice(itertools.cycle(cases), max(len(cases), width)))
    answers = {job.case: answer for job, answer in pool.answers(checks, width=width)}
    mistakes: dict[str, str] = {}
    for case in cases:
        if isinstance(answer := answers[case], Failure) and answer.is_mistake:
            is_located = answer.cause.startswith(case.where.rpartition(", line")[0])
            where = "" if is_located else f"{case.where}: "
            mistakes.setdefault(answer.cause, f"In {case.name}: {where}{answer.cause}")
    if mistakes:
        raise UsageError("\n".join([refusal, *list(mistakes.values())[:_MOST_MISTAKES_SHOWN]]))
    return answers


def _performed(
    pool: Pool,
    suite: str,
    folders: dict[Run, SuiteRunFolder],
    facts: dict[Case, Any],
    progress: Progress,
) -> dict[Run, dict[str, Any] | Failure]:
    def prepare(job: Job) -> None:
        folders[jobs[job]].prepare()

    def watch(running: list[Job]) -> None:
        runs = [jobs[job] for job in running]
        progress.show({r.name: folders[r].last_row()[0] / facts[r.case].total_steps for r in runs})

    teachers = {run.teacher for run in folders}
    broken = {run: facts[run.case] for run in folders if isinstance(facts[run.case], Failure)}
    jobs = {
        Job.of(run.case, run.seed, facts[run.case]): run
        for run in sorted(folders, key=lambda run: run not in teachers)
        if run not in broken
    }
    answers = ((jobs[job], x) for job, x in pool.answers(jobs, prepare=prepare, watch=watch))
    results: dict[Run, dict[str, Any] | Failure] = {}
    for run, answer in itertools.chain(broken.items(), answers):
        if isinstance(answer, Failure):
            folders[run].note_failure(answer)
            results[run] = answer
            progress.end_run(f"{run.name} failed, as {folders[run].failure} tells: {answer}")
        else:
            results[run] = folders[run].note_score(suite, facts[run.case], answer)
            progress.end_run(f"{run.name} scored {figure(run.case.metric.of(answer))}")
    return results


def locked(root: Path) -> contextlib.AbstractContextManager[None]:
    rival = "Another benchmark or study is running"
    return locking(root / ".benchmark.lock", role="--output_dir", rival=rival)


@contextlib.contextmanager
def pool_at(root: Path, jobs: int, ray_address: str | None, runs: int) -> Iterator[Pool]:
    with contextlib.ExitStack() as stack:
        start: Callable[[int], Process]
        if ray_address is None:
            share = max(runtime.cores() // jobs, 1)
            start, size, attempts = lambda _: LocalProcess(root, share), jobs, 1
        else:
            # Ray sets a handler for SIGTERM, which is undone.
            if threading.current_thread() is threading.main_thread():
                stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
            start = stack.enter_context(cluster.connected(ray_address, root))
            # Ray queues what it has no CPU for, and an autoscaler can see that.
            size, attempts = min(runs, MAX_JOBS), _ATTEMPTS_ON_RAY
        signals = stack.enter_context(interrupts.held())
        pool = Pool(start, size, attempts, signals, reserves=ray_address is not None)
        yield stack.enter_context(contextlib.closing(pool))

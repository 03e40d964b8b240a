"""Sharing jobs out among processes, wherever those are."""

import concurrent.futures
import contextlib
import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

from rlzoo.core import interrupts
from rlzoo.core.errors import RunError, UsageError
from rlzoo.tools.benchmark.cases import Case
from rlzoo.tools.benchmark.jobs import Failure, Job

# A process never frees the code that it compiled for a case, so it is replaced after so many.
CASES_PER_PROCESS = 10

_log = logging.getLogger(__name__)


class Lost(Exception):
    """A process ended without an answer."""


class Process(Protocol):
    def execute(self, job: Job) -> Any:
        """The answer of `worker.execute`. Raises `Lost`."""

    def interrupt(self) -> None:
        """Makes `execute` end soon, after a checkpoint if it can. Any thread may call it."""

    def close(self) -> None:
        """Ends it now. Any thread may call it."""


class _Worker:
    """Keeps its process from job to job while that fits, to share imports and compiled code."""

    def __init__(self, start: Callable[[int], Process], attempts: int, reserves: bool) -> None:
        self._start, self._attempts, self._reserves = start, attempts, reserves
        self._process: Process | None = None
        self._needs, self.cases = (0, 0), set[Case]()
        self._lock, self._interrupted = threading.RLock(), False

    def execute(self, job: Job, prepare: Callable[[Job], None]) -> Any:
        try:
            prepare(job)
            return self._attempted(job)
        except (UsageError, RunError) as error:
            return Failure(str(error), may_pass=True)

    def _attempted(self, job: Job) -> Any:
        for attempt in range(1, self._attempts + 1):
            try:
                return self._process_for(job).execute(job)
            except Lost as lost:
                self.release()
                cause = str(lost)
            if attempt < self._attempts and not self._interrupted:
                _log.warning(f"{job.name}: {cause} Trying again.")
        return Failure(cause, may_pass=True)

    def interrupt(self) -> None:
        with self._lock:
            self._interrupted = True
            if self._process:
                self._process.interrupt()

    def release(self) -> None:
        with self._lock:
            process, self._process, self.cases = self._process, None, set()
            if process:
                process.close()

    def _process_for(self, job: Job) -> Process:
        with self._lock:
            if self._interrupted:
                raise Lost("It was interrupted.")
            # TensorFlow's thread count is fixed for a process, and can change a result.
            needs = job.threads, job.cores if self._reserves else 0
            if needs != self._needs or len(self.cases | {job.case}) > CASES_PER_PROCESS:
                self.release()
            if self._process is None:
                self._process, self._needs = self._start(job.cores), needs
            self.cases |= {job.case} if job.run else set()
            return self._process


class Pool:
    """`start` makes a process, given its cores. A job whose process is lost gets `attempts`.

    If a process `reserves` those, it takes no run that needs another number.
    The first of the held `signals` ends the work, and is raised.
    """

    def __init__(
        self,
        start: Callable[[int], Process],
        size: int,
        attempts: int,
        signals: Sequence[int] = (),
        reserves: bool = False,
    ) -> None:
        self._signals = signals
        self._workers = [_Worker(start, attempts, reserves) for _ in range(size)]
        self._threads = concurrent.futures.ThreadPoolExecutor(size)
        self._running: dict[concurrent.futures.Future[Any], tuple[_Worker, Job]] = {}
        self._waiting: list[Job] = []

    def add(self, job: Job) -> None:
        """One more for the call of `answers` that is under way."""
        self._waiting.append(job)

    def answers(
        self,
        jobs: Iterable[Job],
        *,
        width: int | None = None,
        prepare: Callable[[Job], None] = lambda job: None,
        watch: Callable[[list[Job]], None] = lambda running: None,
    ) -> Iterator[tuple[Job, Any]]:
        """Each job with its answer, as they end.

        Args:
            jobs: A run waits for its teacher's.
            width: Uses only so many workers, and keeps their processes for the next call.
            prepare: Is called as each job is handed out.
            watch: Is shown those under way, at least once a second.
        """
        self._waiting = waiting = list(jobs)
        running = self._running
        while waiting or running:
            busy = {worker for worker, _ in running.values()}
            for worker in (worker for worker in self._workers[:width] if worker not in busy):
                if job := self._next_job(worker, waiting):
                    waiting.remove(job)
                    running[self._threads.submit(worker.execute, job, prepare)] = worker, job
                elif width is None:
                    worker.release()
            watch([job for _, job in running.values()])
            done, _ = concurrent.futures.wait(running, 1.0, concurrent.futures.FIRST_COMPLETED)
            if self._signals:
                raise interrupts.exception(self._signals[0])
            for future in done:
                yield running.pop(future)[1], future.result()

    def close(self) -> None:
        """Waits for each run's checkpoint, however long its iteration, or for a second signal."""
        with contextlib.ExitStack() as last:
            last.callback(self._threads.shutdown)
            for worker in self._workers:
                last.callback(worker.release)
            for worker in self._workers:
                worker.interrupt()
            if left := concurrent.futures.wait(self._running, 2.0).not_done:
                _log.warning(
                    f"Waiting for {len(left)} of the runs to reach a checkpoint. A second Ctrl-C "
                    "or SIGTERM ends them at once."
                )
                concurrent.futures.wait(left)

    def _next_job(self, worker: _Worker, waiting: list[Job]) -> Job | None:
        """One that the worker has compiled for, or else one that no other is compiling for."""
        started = [job for _, job in self._running.values()]
        unfinished = {job.run for job in (*waiting, *started) if job.run}
        taken = {job.case for job in started}
        ready = (job for job in waiting if not job.run or job.run.teacher not in unfinished)
        return min(
            ready, key=lambda job: (job.case not in worker.cases, job.case in taken), default=None
        )

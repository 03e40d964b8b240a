"""A worker's process on this machine. Run as a program, this module is that process.

multiprocessing would run the caller's script again in each worker.
"""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any, BinaryIO

from rlzoo.configuration.signatures import TEMPORARY_SECRET
from rlzoo.core import runtime
from rlzoo.core.errors import ending
from rlzoo.tools.benchmark.jobs import Job
from rlzoo.tools.benchmark.pool import Lost
from rlzoo.tools.benchmark.worker import execute

# SIGTERM would count as a second signal, where the first went to the whole group. On Windows, which
# has no other, it ends a run at once, and that goes on from its last checkpoint.
_PAUSE = getattr(signal, "SIGUSR1", signal.SIGTERM)


class LocalProcess:
    """Takes jobs on its standard input, and ends when that does, as when the caller is killed."""

    def __init__(self, root: Path, cores: int) -> None:
        own = {"PYTHONPATH": os.pathsep.join(sys.path), runtime.CORES: str(cores)}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, root.absolute()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **TEMPORARY_SECRET, **own},
        )
        self._jobs: Any = self._process.stdin
        self._answers: Any = self._process.stdout

    def execute(self, job: Job) -> Any:
        try:
            _send(job, self._jobs)
            return pickle.load(self._answers)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            status = self._process.wait()
        raise Lost(f"Its process {ending(status)}.")

    def interrupt(self) -> None:
        self._process.send_signal(_PAUSE)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._answers.close()
        with contextlib.suppress(BrokenPipeError):
            self._jobs.close()


def _send(message: Any, file: BinaryIO) -> None:
    pickle.dump(message, file)
    file.flush()


def _serve(root: Path) -> None:
    for number in signal.SIGINT, _PAUSE:
        signal.signal(number, signal.SIG_DFL)
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # Environments may read and print, and a process that they fork must not hide this one's end.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    if os.name == "posix":
        os.register_at_fork(after_in_child=answers.close)
    sys.stdout = sys.stderr
    jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                jobs.put(pickle.load(requests))
        finally:
            os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            _send(execute(jobs.get(), root), answers)
    sys.exit(128 + signal.SIGINT)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))

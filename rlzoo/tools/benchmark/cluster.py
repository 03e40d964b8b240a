"""A worker's process on a Ray cluster, which shares no disk with the caller."""

import contextlib
import functools
import logging
import os
import re
import shutil
import signal
import socket
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rlzoo.configuration.signatures import is_signed, sign
from rlzoo.core import interrupts, runtime
from rlzoo.core.errors import RunError, UsageError
from rlzoo.core.imports import import_module
from rlzoo.runs.folder import RunFolder
from rlzoo.tools.benchmark.cases import Run
from rlzoo.tools.benchmark.folders import SuiteRunFolder
from rlzoo.tools.benchmark.jobs import Job
from rlzoo.tools.benchmark.mirror import Disk, mirror
from rlzoo.tools.benchmark.pool import Lost, Process
from rlzoo.tools.benchmark.worker import execute

_SECONDS_TO_CONNECT = 4.0
_SECONDS_BETWEEN_COPIES = 2.0


def host_and_port(address: str) -> tuple[str, int]:
    """No other form is taken: given one such as "local", Ray would start a cluster of its own."""
    found = re.fullmatch(
        r"(?:ray://)?(?:([\w.-]+)|\[([\da-fA-F:]+)\]):(\d{1,5})", address, re.ASCII
    )
    if not found or not 0 < int(found[3]) < 2**16:
        raise UsageError(
            f"'{address}' is not the address of a running Ray cluster. Write host:6379 on one of "
            "its machines, or ray://host:10001 elsewhere. For this machine alone, use --jobs."
        )
    return found[1] or found[2], int(found[3])


@contextlib.contextmanager
def connected(address: str, root: Path) -> Iterator[Callable[[int], Process]]:
    """Gives a function that starts a process there. Its runs' folders come back into `root`."""
    # Or else a call that comes after the connection has ended would start a cluster here.
    os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"
    endpoint, ray = host_and_port(address), import_module("ray")
    if ray.is_initialized():
        raise UsageError("This process is already connected to Ray. Call ray.shutdown() first.")
    try:
        _require_answer(endpoint, address.removeprefix("ray://"))
        ray.init(address, logging_level=logging.ERROR)
    except (OSError, RuntimeError, UnicodeError) as error:
        raise UsageError(f"The Ray cluster at {address} cannot be reached: {error}") from None
    try:
        yield functools.partial(_RayProcess, ray, root)
    except ConnectionError as error:
        raise RunError(f"The Ray cluster at {address} was lost: {error}") from error
    finally:
        ray.shutdown()


def _require_answer(endpoint: tuple[str, int], target: str) -> None:
    """Ray would go on trying for minutes, at a closed port or at that of another service."""
    socket.create_connection(endpoint, _SECONDS_TO_CONNECT).close()
    if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
        return
    grpc = import_module("grpc")
    with grpc.insecure_channel(target, [("grpc.enable_http_proxy", 0)]) as channel:
        ready = grpc.channel_ready_future(channel)
        try:
            ready.result(_SECONDS_TO_CONNECT)
        except grpc.FutureTimeoutError:
            ready.cancel()
            raise ConnectionError("what listens on that port is not Ray") from None


class _Scratch(Disk):
    """The actor. One of its threads does a job, while another hands out the files."""

    def __init__(self) -> None:
        super().__init__(Path(tempfile.gettempdir(), f"rlzoo-{uuid.uuid4().hex}"))

    def execute(self, job: Job) -> Any:
        os.environ[runtime.CORES] = str(job.cores)
        # Ray would end the actor, before its checkpoint has been fetched.
        with contextlib.suppress(interrupts.Terminated):
            return execute(job, self.root)

    def sign(self, name: str) -> None:
        sign(RunFolder(self.root / name))

    def stop(self) -> bool:
        """Tells whether a run is training, and so will end with a checkpoint."""
        return interrupts.announce(signal.SIGTERM)

    def clear(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)


class _Calling:
    """An actor's methods as plain calls."""

    def __init__(self, ray: Any, actor: Any) -> None:
        self._ray, self._actor = ray, actor

    def __getattr__(self, name: str) -> Any:
        return lambda *arguments: self._ray.get(getattr(self._actor, name).remote(*arguments))


class _RayProcess:
    def __init__(self, ray: Any, root: Path, cores: int) -> None:
        self._ray, self._disk = ray, Disk(root)
        # More than any node has would wait for ever.
        most = max(
            (node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]), default=0
        )
        cpus = min(cores, int(most) or cores)
        self._actor = ray.remote(_Scratch).options(num_cpus=cpus, max_concurrency=2).remote()
        self._scratch: Any = _Calling(ray, self._actor)
        self._is_training = self._is_interrupted = False

    def execute(self, job: Job) -> Any:
        try:
            return self._mirrored(job, job.run) if job.run else self._scratch.execute(job)
        except self._ray.exceptions.RayError as error:
            raise Lost(f"Its Ray worker was lost: {' '.join(str(error).split())}") from None

    def interrupt(self) -> None:
        self._is_interrupted = True
        if not self._is_training:
            self.close()

    def close(self) -> None:
        self._ray.kill(self._actor)

    def _mirrored(self, job: Job, run: Run) -> Any:
        disk, scratch, folder = self._disk, self._scratch, SuiteRunFolder(self._disk.root, run)
        with folder.locked():
            is_own = not folder.manifest.exists() or is_signed(folder)
            for sent in filter(None, [run.teacher, run]):
                mirror(sent.name, disk, scratch, {})
                # A node has a secret of its own, so each side signs what the other vouches for.
                if (held := SuiteRunFolder(disk.root, sent)).resolved.exists() and is_signed(held):
                    scratch.sign(sent.name)
            copied, answer = scratch.listing(run.name), self._actor.execute.remote(job)
            self._is_training, has_ended = True, False
            while not has_ended:
                has_ended = self._is_interrupted and not scratch.stop()
                has_ended |= bool(self._ray.wait([answer], timeout=_SECONDS_BETWEEN_COPIES)[0])
                try:
                    with contextlib.suppress(FileNotFoundError):
                        mirror(run.name, scratch, disk, copied)
                finally:
                    if is_own and folder.manifest.exists():
                        sign(folder)
            folder.point_at_demonstrations()
        # Only this thread may do it, and only now: the next copy would clear the caller's too.
        scratch.clear()
        self._is_training = False
        if self._is_interrupted:
            raise Lost("It was interrupted.")
        return self._ray.get(answer)

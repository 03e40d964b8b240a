"""Sending a run to an experiment tracker, from a process of its own that reads the run's folder.

So a tracker that raises, hangs or draws random numbers cannot touch the run.
"""

import contextlib
import importlib.util
import json
import logging
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping

from rlzoo.core.errors import UsageError
from rlzoo.core.imports import install_hint
from rlzoo.runs.folder import RunFolder

SECONDS_TO_FINISH = 60.0
# Both libraries report their own use and errors to their makers, unless they are told not to.
_PRIVATE = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}

_log = logging.getLogger(__name__)


def require_tracker(kind: str | None) -> None:
    # A folder of that name, such as wandb makes in the current one, is no package.
    if kind and not getattr(importlib.util.find_spec(kind), "origin", None):
        raise UsageError(f"Tracking with {kind} needs its package.{install_hint(kind)}")


@contextlib.contextmanager
def tracking(kind: str | None, folder: RunFolder, settings: Mapping[str, str]) -> Iterator[None]:
    """Sends what the folder holds and gains. It waits a little at the end, and never raises."""
    process = None
    if kind:
        with contextlib.suppress(OSError):
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__name__}.sender", kind, folder.path.absolute()],
                stdin=subprocess.PIPE,
                stdout=2,
                env={
                    **_PRIVATE,
                    **os.environ,
                    "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
                },
                start_new_session=True,  # Ctrl-C is for the run.
            )
            assert process.stdin
            process.stdin.write(f"{json.dumps(settings)}\n".encode())
            process.stdin.flush()
    try:
        yield
    finally:
        if kind and not (process and _ends_well(process)):
            _log.warning(
                f"{kind} has not got all of the run, which is whole in its folder. To send the "
                f"rest: rlzoo resume {folder.path} --track {kind}"
            )


def _ends_well(process: subprocess.Popen[bytes]) -> bool:
    try:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(b"end\n", SECONDS_TO_FINISH)
    finally:
        process.kill()
    return process.wait() == 0

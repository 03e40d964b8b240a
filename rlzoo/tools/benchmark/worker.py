"""A job in a worker's process, which imports TensorFlow only once it knows its thread count."""

import contextlib
import logging
import traceback
from pathlib import Path
from typing import Any

from rlzoo.core import interrupts, runtime
from rlzoo.core.errors import RunError, UsageError, exited
from rlzoo.tools.benchmark.jobs import Facts, Failure, Job


def execute(job: Job, root: Path) -> Facts | dict[str, Any] | Failure:
    """Does a job in this process, whose thread count it fixes. `root` holds the runs."""
    runtime.import_tensorflow()
    runtime.use_threads(job.threads)
    from rlzoo.tools.benchmark import work

    try:
        with _warnings_only(job):
            return work.train_and_score(job, root) if job.run else work.check(job.case)
    except (UsageError, RunError) as error:
        return Failure(
            str(error), is_mistake=isinstance(error, UsageError), may_pass=_is_of_disk(error)
        )
    except Exception as error:
        return Failure(f"{type(error).__name__}: {error}", traceback.format_exc())
    except interrupts.Terminated:
        raise
    except SystemExit as exit:
        return Failure(exited(exit), traceback.format_exc())


def _is_of_disk(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, OSError) or _is_of_disk(error.__cause__))


def _warnings_only(job: Job) -> contextlib.AbstractContextManager[None]:
    """Each is shown with its run's name. Those of a check would come again from every run."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter(f"{job.name}: %(message)s"))
    return runtime.logging_to(handler, "rlzoo", logging.WARNING if job.run else logging.ERROR)

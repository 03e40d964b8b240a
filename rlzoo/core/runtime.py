"""The state of the whole process: where its output goes, and TensorFlow's start and threads."""

import contextlib
import ctypes
import errno
import gc
import logging
import os
import platform
import sys
import threading
from collections.abc import Iterator

# Where TensorFlow keeps what XLA compiles. See `maths.machine_code`.
XLA_FOLDER = "ram://rlzoo/xla"
# The variable by which a suite gives each of its processes a share.
CORES = "RLZOO_CORES"
_KERAS = "keras.src.optimizers"
# XLA would still hand each product to a pool of one, at a tenth of a small update's time.
_NO_POOL = "--xla_cpu_multi_thread_eigen=false"
_RARELY = 100_001

_log = logging.getLogger(__name__)

# Held by whatever changes a setting of the process for a while and then puts back what it found.
# Two threads that overlapped would leave the change in place for good.
settings_lock = threading.RLock()


def _flush_output() -> None:
    """A stream that can take no more, such as a closed pipe, is no reason to stop."""
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(OSError):
            stream.flush()


def drop_unread_output() -> None:
    """Python flushes it when it exits, and if its reader has gone, changes the status to 120."""
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except OSError as error:
            # A result that a full disk has lost is still a failure.
            if stream is sys.stderr or error.errno in (errno.EPIPE, errno.EIO):
                with open(os.devnull, "w") as sink:
                    os.dup2(sink.fileno(), stream.fileno())


@contextlib.contextmanager
def _redirected(descriptor: int, to: int) -> Iterator[None]:
    """Sends one file descriptor to another, for output that native code writes itself."""
    _flush_output()
    saved = os.dup(descriptor)
    os.dup2(to, descriptor)
    try:
        yield
    finally:
        _flush_output()
        os.dup2(saved, descriptor)
        os.close(saved)


@contextlib.contextmanager
def printing_to_stderr() -> Iterator[None]:
    """Sends all that Python and native code print to standard error."""
    with _redirected(1, 2), contextlib.redirect_stdout(sys.stderr):
        try:
            yield
        finally:
            if os.name == "posix":
                ctypes.CDLL(None).fflush(None)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Drops the notices that TensorFlow and LiteRT print whatever their log level."""
    root, absl, handler = logging.getLogger(), logging.getLogger("absl"), logging.NullHandler()
    with settings_lock, contextlib.ExitStack() as stack:
        # absl adds a handler to the root logger unless it finds one there.
        root.addHandler(handler)
        stack.callback(root.removeHandler, handler)
        stack.callback(absl.setLevel, absl.level)
        absl.setLevel(logging.ERROR)
        # Threads share standard error, and another's lines matter more than a few notices.
        if all(x.daemon or x is threading.current_thread() for x in threading.enumerate()):
            sink = stack.enter_context(open(os.devnull, "w"))
            stack.enter_context(_redirected(2, sink.fileno()))
        yield


@contextlib.contextmanager
def logging_to(handler: logging.Handler, name: str, level: int) -> Iterator[None]:
    """Sends a logger's records, from a level up, to one handler and nowhere else."""
    logger = logging.getLogger(name)
    before = logger.handlers, logger.propagate, logger.level
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.handlers, logger.propagate, level = before
        logger.setLevel(level)


def is_quiet() -> bool:
    """Whether the user has silenced progress, by setting the `rlzoo` logger above INFO."""
    return logging.getLogger("rlzoo").level > logging.INFO


def import_tensorflow() -> None:
    """Imports it quietly and quickly."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # By itself it uses oneDNN only on processors with instructions for 8-bit integers.
    if platform.machine() in ("x86_64", "AMD64"):
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    with settings_lock:
        if "persistent_cache" not in (flags := os.environ.get("TF_XLA_FLAGS", "")):
            os.environ["TF_XLA_FLAGS"] = (
                f"{flags} --tf_xla_persistent_cache_directory={XLA_FOLDER} "
                "--tf_xla_persistent_cache_device_types=CPU"
            ).strip()
        if "tensorflow" in sys.modules:
            return
        # TensorFlow tries this import, which brings in Keras, SciPy and Matplotlib, and goes on if
        # it fails. `tf.keras` and `import keras` still work afterwards.
        sys.modules.setdefault(_KERAS, None)  # type: ignore[arg-type]
        try:
            with silenced(), collecting_rarely():
                import tensorflow  # noqa: F401
        finally:
            if sys.modules[_KERAS] is None:
                del sys.modules[_KERAS]


@contextlib.contextmanager
def collecting_rarely() -> Iterator[None]:
    """For importing and tracing, whose many lasting objects each collection would visit again."""
    # Only the outermost block puts the threshold back, whichever thread it is in.
    before = gc.get_threshold()
    gc.set_threshold(_RARELY)
    try:
        yield
    finally:
        if before[0] != _RARELY:
            gc.set_threshold(*before)


def cores() -> int:
    """This process's share of those that it may run on. No result depends on it."""
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    given = os.environ.get(CORES, "")
    return min(max(int(given), 1), allowed) if given.isdecimal() else allowed


def settle_threads() -> None:
    """Makes them a run's default. Call it before TensorFlow's first operation fixes them."""
    import tensorflow as tf

    if not tf.config.threading.get_intra_op_parallelism_threads():
        with logging_to(logging.NullHandler(), __name__, logging.ERROR):
            use_threads(1)


def use_threads(count: int) -> None:
    """Fixes the threads within one operation, which can change the order of sums."""
    import tensorflow as tf

    pools = tf.config.threading
    try:
        pools.set_intra_op_parallelism_threads(count)
        pools.set_inter_op_parallelism_threads(cores())
    except RuntimeError:
        running = pools.get_intra_op_parallelism_threads() or os.cpu_count()
        if running != count:
            _log.warning(
                f"TensorFlow already runs with {running} threads, so train.threads = {count} "
                "has no effect in this process. Results may differ in their last bits."
            )
        return
    # A worker inherits the flag from a caller that has trained on one thread.
    flags = os.environ.get("XLA_FLAGS", "").replace(_NO_POOL, "").strip()
    os.environ["XLA_FLAGS"] = f"{flags} {_NO_POOL}".strip() if count == 1 else flags

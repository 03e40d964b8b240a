"""Environments in worker processes give what they give in one, and fail as clearly."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import gin
import gymnasium
import numpy as np
import psutil
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from sampler_toys import collect
from team_toys import KeyedShifts
from toys import Probe, assert_same_run, rows
from worker_toys import Failing, Walk, hang, raise_picky

import rlzoo
from rlzoo.core import interrupts
from rlzoo.environments.worker import picked
from rlzoo.samplers import Rollouts
from rlzoo.samplers.infos import InfoValues
from rlzoo.samplers.processes import Worker

QUICK = {"total_steps": 16, "eval_every": 0, "compile": False}


def living():
    """The processes that have left a file with their id."""
    found = []
    for path in Path().glob("*.pid"):
        with contextlib.suppress(psutil.NoSuchProcess):
            if (process := psutil.Process(int(path.stem))).status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (lambda: Walk(), {"log_info": ("at/place",)}),
        ("mpe2.simple_speaker_listener_v4:parallel_env", {"env_kwargs": {"max_cycles": 5}}),
        (KeyedShifts, {"log_info": ("b/x",)}),
        ("gym:Pendulum-v1", {"env_kwargs": {"max_episode_steps": 5}}),
    ],
    ids=["masks", "pettingzoo", "agents that leave", "legacy"],
)
def test_rollouts_and_resumes_are_those_of_one_process(env, settings, caplog):
    _, snapshot = collect(env, 0, [0], **settings)
    expected = collect(env, 0, [1, 2], snapshot, **settings)
    assert "episode/return" in expected[0][0][1]
    assert all(f"info/{key}" in expected[0][0][1] for key in settings.get("log_info", ()))
    np.testing.assert_equal(collect(env, 2, [1, 2], snapshot, **settings), expected)
    assert "not exact" not in caplog.text


def test_workers_are_processes_without_tensorflow_that_know_the_ids_registered_here(monkeypatch):
    class Local(Walk):
        @gin.configurable(module="test_workers")
        def __init__(self, mark=0):
            super().__init__()
            self.mark = mark

        def info(self):
            return {**super().info(), "mark": self.mark}

    def unused():
        return tf.constant(0)

    for name, make in {"Local-v0": Local, "Unused-v0": unused}.items():
        spec = gymnasium.envs.registration.EnvSpec(name, make)
        monkeypatch.setitem(gymnasium.registry, name, spec)
    keys = "pid", "tensorflow", "mark"
    try:
        gin.bind_parameter("outer/test_workers.__init__.mark", 5)
        with gin.config_scope("outer"):
            [(batch, metrics)], _ = collect("Local-v0", 2, [0], log_info=keys)
            np.testing.assert_equal(batch, collect("Local-v0", 0, [0])[0][0][0])
    finally:
        gin.clear_config()
    assert len(set(metrics["info/pid"]) - {os.getpid()}) == 2
    assert set(metrics["info/tensorflow"]) == {0} and set(metrics["info/mark"]) == {5}
    assert not any(psutil.pid_exists(int(pid)) for pid in metrics["info/pid"])


@pytest.mark.slow
def test_gin_bindings_reach_workers():
    Path("here.py").write_text("from worker_toys import Sized\n")
    Path("run.gin").write_text(
        "import worker_toys\n"
        "train.env = 'here:Sized'\n"
        "train.log_info = ['size', 'extra', 'bonus']\n"
        "train.wrappers = [@inner/Paying, @TimeLimit]\n"
        "SIZE = 5\n"
        "Sized.size = %SIZE\n"
        "Sized.extra = @big/doubled()\n"
        "big/doubled.value = 50\n"
        "tip.amount = 9\n"
        "inner/Paying.factor = 10\n"
        "TimeLimit.max_episode_steps = 2\n"
        "Rollouts.num_envs = 2\n"
    )
    alone, shared = (
        rlzoo.train("run.gin", ["SIZE = 7", f"Rollouts.workers = {n}"], algorithm="probe", **QUICK)
        for n in (0, 2)
    )
    names = "info/size", "info/extra", "info/bonus", "episode/return"
    assert [shared.metrics[name] for name in names] == [7, 100, 9, 20]
    assert_same_run(alone, shared)


def fail(fault, workers, **settings):
    probe = Probe(sampler=Rollouts(2, 4, workers, **settings))
    with pytest.raises(Exception) as caught:
        rlzoo.train(algorithm=probe, env=lambda: Failing(fault), **QUICK)
    return caught.value


@pytest.mark.parametrize(
    "fault", [lambda: 1 / 0, lambda: ([0], 1.0, False, {})], ids=["raises", "four values"]
)
def test_an_error_is_that_of_one_process(fault):
    alone, shared = fail(fault, 0), fail(fault, 1)
    assert (type(shared), str(shared)) == (type(alone), str(alone))
    if isinstance(shared, ZeroDivisionError):
        note = shared.__notes__[0]
        assert note.startswith("Worker 0 of 1") and "in step\n" in note
    assert len(list(Path().glob("*.closed"))) == 2 and living() == [psutil.Process()]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda: os._exit(3), "Worker 0 of 2 exited with status 3."),
        (lambda: os.kill(os.getpid(), 9), "Worker 0 of 2 died of signal 9 (Killed)."),
        (sys.exit, "Worker 0 of 2 ran sys.exit(None) in the environment."),
        (raise_picky, "Picky: this and that"),
    ],
    ids=["exits", "is killed", "calls sys.exit", "raises what cannot be pickled"],
)
def test_a_worker_that_fails_is_named(fault, message):
    error = fail(fault, 2)
    assert isinstance(error, rlzoo.RunError) and message in str(error)
    assert "is intact" in str(error) and not living()


@pytest.mark.slow
def test_a_worker_that_is_stuck_is_ended_with_what_it_started():
    assert "Worker 0 of 1 gave no answer in 2 seconds" in str(fail(hang, 1, worker_timeout=2))
    assert len(list(Path().glob("*.pid"))) == 2
    wait_until(lambda: not living())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"), [(lambda: os._exit(3), "exited with status 3"), (hang, "gave no answer")]
)
def test_evaluation_is_guarded_too(fault, message):
    # Training ends before the fifth step, and evaluation does not.
    probe = Probe(sampler=Rollouts(1, 4, workers=1, worker_timeout=2))
    with pytest.raises(rlzoo.RunError, match=f"The evaluation's worker {message}.*step 4"):
        rlzoo.train(algorithm=probe, env=lambda: Failing(fault), total_steps=4, compile=False)
    wait_until(lambda: not living())


def test_a_signal_does_not_end_a_worker_that_is_starting():
    worker = Worker("w", 120)
    try:
        for number in interrupts.STOPPING:
            worker._process.send_signal(number)
        worker.order("close", [()])
        assert worker.answer() is None
    finally:
        worker.dismiss()
        worker.end()


def test_a_stuck_worker_does_not_outlive_a_killed_parent():
    # Importing the module by its file spares TensorFlow, which its package needs.
    script = f"""
import functools, runpy, worker_toys
from rlzoo.environments import recipes
from rlzoo.environments import shipment
worker = runpy.run_path({sys.modules["rlzoo.samplers.processes"].__file__!r})["Worker"]("w", 600)
make = functools.partial(worker_toys.Failing, worker_toys.hang)
worker.order("make", [(shipment.pack(recipes.Recipe(make, {{}}, ())), [0], ())])
worker.answer()
worker.order("step", [(0, 0)] * 5)
worker.answer()
"""
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, "-c", script], env=env) as parent:
        try:
            wait_until(lambda: len(living()) == 2 or parent.poll() is not None)
            assert parent.poll() is None
        finally:
            parent.kill()
    wait_until(lambda: not living())


SCRIPT = """
import os, toys, rlzoo, worker_toys
from rlzoo.samplers import Rollouts

rlzoo.train(
    algorithm=toys.Probe(sampler=Rollouts(2, 4, workers=2)), env=lambda: worker_toys.Failing(),
    run_dir="run", total_steps=10**9, log_every=1, eval_every=0, compile=False,
)
"""


@pytest.mark.slow
def test_a_script_needs_no_guard_and_a_signal_to_every_process_writes_a_checkpoint():
    Path("script.py").write_text(SCRIPT)
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    options = {"env": env, "stderr": subprocess.PIPE, "text": True, "process_group": 0}
    with subprocess.Popen([sys.executable, "script.py"], **options) as parent:
        try:
            wait_until(lambda: len(living()) == 2 or parent.poll() is not None)
            for worker in living():
                for number in interrupts.STOPPING:
                    worker.send_signal(number)
            seen = len(rows("run"))
            wait_until(lambda: len(rows("run")) > seen + 2 or parent.poll() is not None)
            os.killpg(parent.pid, signal.SIGINT)
            errors = parent.communicate(timeout=120)[1]
        finally:
            parent.kill()
    assert parent.returncode == -signal.SIGINT and errors.count("Traceback") == 1, errors
    assert Path("run/checkpoints", f"step_{int(rows('run')[-1]['step']):015d}.npz").exists()
    assert len(list(Path().glob("*.closed"))) == 3 and not living()


def test_a_worker_starts_no_workers(monkeypatch):
    monkeypatch.setenv("RLZOO_WORKER", "Worker 0 of 1")
    assert 'if __name__ == "__main__"' in str(fail(None, 1))


@pytest.mark.parametrize(
    ("env", "workers", "message"),
    [
        (Walk, 4, "each worker needs a copy"),
        ("rlzoo.compiled:CartPole", 1, "cannot use Rollouts.workers"),
        (lambda lock=threading.Lock(): Walk(), 1, "cannot be sent to workers: cannot pickle"),  # noqa: B008
    ],
)
def test_what_workers_cannot_do_is_refused(env, workers, message):
    with pytest.raises(rlzoo.UsageError, match=message):
        collect(env, workers, [])


NAMES = st.sampled_from(["a", "b", "a/b", 0])
INFOS = st.dictionaries(
    NAMES, st.one_of(st.integers(0, 9), st.dictionaries(NAMES, st.integers(0, 9)))
)


@given(INFOS, st.sampled_from(["a", "a/b", "0/a", "b/0", "b/a/b"]))
def test_the_part_of_an_info_that_is_sent_logs_as_the_whole(info, key):
    def logged(info):
        values = InfoValues([key])
        with contextlib.suppress(rlzoo.UsageError):
            values.add([info])
            return values.values

    assert logged(picked(info, [key])) == logged(info)

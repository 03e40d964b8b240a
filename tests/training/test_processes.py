"""The command line in processes of its own: killed, interrupted, and on a terminal."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from marks import exhaustive
from toys import assert_same_run, rows

import rlzoo
from rlzoo.core import devices

ENDLESS = ["train", "--algorithm", "ppo", "--env", "CartPole-v1", "--total_steps", "1e9"]
ENDLESS += ["--gin_param", "train.log_every = 1", "--run_dir", "run"]


def wait_for_rows(process, count, run="run"):
    while not (Path(run, "metrics.csv").exists() and len(rows(run)) >= count):
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)


SMALL = ["Rollouts.steps = 16", "Rollouts.num_envs = 2", "MLP.hidden = (16,)"]
REPLAY = ["Replay.capacity = 500", "OffPolicy.buffer = @PrioritizedReplay()", "Replay.n_step = 3"]
REPLAY += ["OffPolicy.warmup_steps = 96", "OffPolicy.batch_size = 16"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "env", "bindings"),
    [
        ("ppo", "Hopper-v5", SMALL),
        ("sac", "HalfCheetah-v5", [*SMALL, *REPLAY, "SAC.normalize_observations = True"]),
        exhaustive("td3", "Pendulum-v1", [*SMALL, *REPLAY]),
        ("maml", "toys:Lever", ["MetaSampler.tasks = 2", "MetaSampler.episodes = 2"]),
        exhaustive("dqn", "CartPole-v1", [*SMALL, *REPLAY, "DQN.target_period = 100"]),
    ],
)
def test_a_killed_and_moved_run_ends_bit_for_bit_the_same(spawn, algorithm, env, bindings):
    Path("run.gin").write_text(
        "\n".join([*bindings, "train.eval_episodes = 1", "train.total_steps = 3200"])
    )
    whole = rlzoo.train("run.gin", algorithm=algorithm, env=env)
    # With a checkpoint after every iteration, most of the time is spent inside one.
    process = spawn(
        "train",
        "--gin_file=run.gin",
        f"--algorithm={algorithm}",
        f"--env={env}",
        "--run_dir=run",
        "--checkpoint_seconds=0",
    )
    wait_for_rows(process, 15)
    process.kill()
    process.wait()
    assert len(rows("run")) < 100
    shutil.move("run", "moved")
    assert_same_run(whole, rlzoo.resume("moved", checkpoint_seconds=999))


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_writes_a_checkpoint_and_a_second_process_is_refused(spawn, command, number):
    process = spawn(*ENDLESS)
    wait_for_rows(process, 2)
    status, _, errors = command("resume", "run")
    assert status == 2 and "Another process is training" in errors
    process.send_signal(number)
    output, errors = process.communicate()
    assert process.returncode == 128 + number
    assert Path("run/checkpoints", f"step_{int(rows('run')[-1]['step']):015d}.npz").exists()
    assert output == "" and "\r" not in errors and "Traceback" not in errors
    first, *_, progress, last = errors.splitlines()
    assert first == (
        f"Training in run, on {devices.current()}. Acting runs on LiteRT. Learning runs on XLA. "
        "Compiling comes first, and takes some seconds."
    )
    assert "rlzoo resume run" in last
    assert all(word in progress for word in ("return", "steps/s", "left"))


@pytest.mark.slow
def test_a_terminal_gets_a_bar(spawn):
    import pty
    import termios

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 120))
    spawn(*ENDLESS, stderr=theirs)
    os.close(theirs)
    shown = b""
    while b"return" not in shown:
        shown += os.read(ours, 4096)
    os.close(ours)
    assert b"%|" in shown and b"step/s" in shown


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["list"]])
def test_tensorflow_is_not_imported_for(arguments):
    # Plugins that happen to be installed are hidden, since listing them does import it.
    script = f"""
import sys, rlzoo.cli, rlzoo.core.registry as registry
built_in = [entry for entry in registry.entries() if entry.origin == "rlzoo"]
registry.entries = lambda: built_in
try:
    rlzoo.cli.main({arguments})
finally:
    assert "tensorflow" not in sys.modules
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0 and ("usage" in result.stdout or "ppo_cartpole" in result.stdout)


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_reader_that_leaves_early_is_no_failure(spawn, monkeypatch, unbuffered):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    reading, writing = os.pipe()
    os.close(reading)
    process = spawn("list", stdout=writing)
    os.close(writing)
    assert (process.communicate()[1], process.returncode) == ("", 0)

"""A run that is advanced by hand, environments as objects, and classes from a notebook's cells."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import gin
import gymnasium
import numpy as np
import pytest
from lab_toys import QUICK, Ladder
from toys import Counter, Probe, assert_same_run, rows, saved_tensors

import rlzoo
from rlzoo.algorithms.ppo import PPO
from rlzoo.runs import logs
from rlzoo.samplers import Rollouts

ROOT = Path(__file__).parents[3]
SMALL = PPO(sampler=Rollouts(num_envs=2, steps=16), epochs=1)
CARTPOLE = {"algorithm": SMALL, "env": "CartPole-v1", "total_steps": 320, "eval_episodes": 2}


@pytest.mark.slow
def test_pauses_looks_and_other_runs_between_change_no_bit():
    whole, seen = rlzoo.train(**CARTPOLE), np.full(4, 0.1)
    run = rlzoo.start(**CARTPOLE)
    first = run.policy
    before = first.probabilities(seen)
    assert (run.advance(40).step, run.finished) == (64, False)
    assert run.evaluate(3) == rlzoo.evaluate(run, 3)
    assert run.policy.value(seen) == rlzoo.load_policy(run).value(seen)
    rlzoo.train(**QUICK, env=Counter, total_steps=4)
    np.random.seed(1)
    assert run.advance(iterations=2).step == 128
    run.close()
    with pytest.raises(rlzoo.UsageError, match=r"closed.*reopen"):
        run.advance()
    run = rlzoo.reopen(run)
    assert run.advance(10**6).finished and run.advance().step == 320
    assert_same_run(whole, run)
    assert run.history[-1]["step"] == 320 and len(run.history) == len(rows(whole))
    assert (first.probabilities(seen) == before).all()
    assert (run.policy.probabilities(seen) != before).all()
    assert (
        Path(run, "checkpoints/best.npz").read_bytes()
        == Path(whole, "checkpoints/best.npz").read_bytes()
    )
    assert rlzoo.resume(run).finished  # Its folder is free.


@gin.configurable
def live_reward(size=0.0):
    return size


class Bonused(Counter):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, live_reward(), *rest


def test_a_run_keeps_its_gin_bindings_to_itself_while_it_waits():
    settings = {**QUICK, "env": Bonused, "total_steps": 8, "eval_every": 0}
    runs = [rlzoo.start(gin_param=f"live_reward.size = {size}", **settings) for size in (1, 2)]
    assert live_reward() == 0
    for run in runs * 2:
        run.advance(4)
    assert [[row["episode/return"] for row in run.history] for run in runs] == [[2, 2], [4, 4]]


def test_time_between_advances_does_not_count(monkeypatch):
    class Clock:
        now, time, time_ns = 1.0, staticmethod(lambda: 0.0), staticmethod(lambda: 0)
        monotonic = staticmethod(lambda: Clock.now)

    def tick(event):
        Clock.now += 1

    monkeypatch.setattr(logs, "time", Clock)
    run = rlzoo.start(**QUICK, env=Counter, total_steps=8, callbacks=[tick])
    for _ in range(2):
        Clock.now += 100
        run.advance(4)
    assert json.loads(Path(run, "summary.json").read_text())["seconds"] == 2


def test_ctrl_c_leaves_a_run_that_goes_on_and_an_error_one_that_is_reopened():
    def trouble(event):
        if event.step == 4:
            signal.raise_signal(signal.SIGINT)
        1 / (event.step - 8)

    run = rlzoo.start(**QUICK, env=Ladder, total_steps=16, callbacks=[trouble])
    with pytest.raises(KeyboardInterrupt):
        run.advance()
    run.envs.set("rung", 3)
    with pytest.raises(ZeroDivisionError):
        run.advance()
    with pytest.raises(rlzoo.UsageError, match="reopen"):
        run.evaluate()
    with rlzoo.reopen(run) as again:
        assert (again.step, again.envs.get("rung")) == (8, [3])


def test_a_run_keeps_its_folder_and_its_environment_while_it_waits(monkeypatch):
    run = rlzoo.start(**QUICK, env=(env := Counter()), total_steps=8, eval_every=0)
    with pytest.raises(rlzoo.UsageError, match="advance it or close it"):
        rlzoo.resume(run)
    with pytest.raises(rlzoo.UsageError, match="A run is using it"):
        run.evaluate(env=env)
    os.mkdir("elsewhere")
    monkeypatch.chdir("elsewhere")
    assert run.evaluate(1, env=Counter(length=5)).returns == [5]
    assert len(rows(run.advance())) == 2 and os.listdir() == []


class Closing(Counter):
    closed = False

    def close(self):
        self.closed = True


def test_an_environment_object_serves_where_one_copy_is_enough_and_is_never_closed():
    env = Closing(length=3)
    run = rlzoo.train(**QUICK, env=env, total_steps=8, eval_every=0)
    assert len(env.actions) == 8
    assert rlzoo.evaluate(run, 2, env=env).returns == [3, 3]
    assert rlzoo.record(run, "data", 1, env=env) == [3] and not env.closed
    env.close()
    assert env.closed


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"eval_every": 4}, "Evaluation needs another"),
        ({"algorithm": Probe(sampler=Rollouts(num_envs=2, steps=2))}, "Several copies"),
        ({"algorithm": Probe(sampler=Rollouts(1, 2, workers=1))}, "Workers make their own"),
        ({"env_kwargs": {"x": 1}}, "env_kwargs"),
    ],
)
def test_elsewhere_the_message_shows_the_factory(settings, reason):
    env = gymnasium.make("CartPole-v1")
    with pytest.raises(
        rlzoo.UsageError, match=rf"{reason}.*lambda: gymnasium.make\('CartPole-v1'\)"
    ):
        rlzoo.train(**QUICK | {"eval_every": 0} | settings, env=env, total_steps=4)
    assert not os.path.exists("runs") and "close" not in vars(env)


CELL = """
import gymnasium
from gymnasium.spaces import Box, Discrete

PAY = 2.0

class Mine(gymnasium.Env):
    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return [0.0], PAY, True, False, {}

make = lambda: Mine()

def finish(event):
    if event.step == 8:
        event.finish()
"""


@pytest.mark.parametrize("name", ["Mine", "make"])
def test_what_a_cell_defined_is_found_again_unless_it_has_changed(name):
    exec(CELL, cells := {"__name__": "__main__"})
    run = rlzoo.train(**QUICK, env=cells[name], total_steps=4, callbacks=[cells["finish"]])
    cells["sample"] = "A global that is named like an attribute."
    assert rlzoo.evaluate(run, 1).returns == [2] and rlzoo.resume(run, 16).step == 8
    cells["PAY"] = 3.0
    with pytest.raises(rlzoo.UsageError, match="does not have it as it was"):
        rlzoo.evaluate(run)


def run_script(text):
    paths = filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")])
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
    done = subprocess.run([sys.executable, "-c", text], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3_000:] + done.stderr[-3_000:]
    return done.stderr


@pytest.mark.slow
def test_loading_a_policy_first_changes_nothing_of_a_later_run():
    run = rlzoo.train(**CARTPOLE, run_dir="run")
    errors = run_script(
        "import rlzoo\n"
        "rlzoo.load_policy('run')([0] * 4)\n"
        "rlzoo.train('run/resolved.gin', run_dir='again')\n"
        "import tensorflow as tf\n"
        "assert tf.config.threading.get_intra_op_parallelism_threads() == 1"
    )
    assert "threads" not in errors and saved_tensors(run)
    assert_same_run(run, "again")


@pytest.mark.slow
def test_the_example_notebook_runs_cell_by_cell():
    cells = json.loads((ROOT / "examples/notebook.ipynb").read_text("utf-8"))["cells"]
    code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    run_script(
        "import os; os.environ.update(MPLBACKEND='agg', IPYTHONDIR='ipython')\n"
        "from IPython.core.interactiveshell import InteractiveShell\n"
        "shell = InteractiveShell.instance()\n"
        f"for cell in {code!r}: shell.run_cell(cell, store_history=True).raise_error()\n"
        "assert shell.user_ns['final'].info['is_success'] > 0.9"
    )

"""A run's folder says what the run did."""

import json
import runpy
from pathlib import Path

import gin
import pytest
from toys import Counter, Probe, assert_same_run, stop_at

import rlzoo
from rlzoo.algorithms.ppo import PPO
from rlzoo.core import gin_state
from rlzoo.networks import MLP
from rlzoo.samplers import Rollouts

PROBE = {"algorithm": "probe", "eval_every": 0, "log_every": 1, "compile": False}


@gin.configurable
def windfall(size=0.0):
    return size


@gin.configurable
def login(token=""):
    pass


class Paying(Counter):
    """Pays a windfall from the `after`th step of its life on."""

    def __init__(self, after=0):
        super().__init__()
        self.left = after

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.left -= 1
        return observation, reward + (windfall() if self.left < 0 else 0), *rest


def train_with(bindings, **settings):
    with gin_state.isolated():
        for name, value in bindings.items():
            gin.bind_parameter(name, value)
        login()
        return rlzoo.train(**{"env": Paying, "total_steps": 8, **PROBE, **settings})


def changes(run):
    entries = json.loads(Path(run, "setting_changes.json").read_text())
    return [(x["step"], x["setting"], x["before"], x["after"]) for x in entries]


def test_a_binding_that_only_a_step_calls_for_is_saved():
    run = train_with({"test_true_settings.windfall.size": 100.0, "login.token": "private"})
    assert run.metrics["episode/return"] == rlzoo.evaluate(run, 1).mean_return == 202
    assert "private" not in Path(run, "resolved.gin").read_text()
    assert_same_run(run, rlzoo.train(Path(run, "resolved.gin")))
    assert rlzoo.resume(run, 12).metrics["episode/return"] == 202


def test_a_file_may_bind_it_too():
    settings = {"env": Paying, "total_steps": 8, **PROBE}
    run = rlzoo.train(gin_param="windfall.size = 100.0", **settings)
    assert run.metrics["episode/return"] == rlzoo.evaluate(run, 1).mean_return == 202
    assert_same_run(run, rlzoo.train(Path(run, "resolved.gin")))
    rare = {**settings, "env_kwargs": {"after": 99}}
    with pytest.raises(rlzoo.UsageError, match=r"in a few trial episodes.*# called later"):
        rlzoo.train(gin_param="windfall.size = 100.0", **rare)
    assert rlzoo.train(gin_param="windfall.size = 100.0  # called later", **rare).finished


def test_so_is_one_that_nothing_has_called_for_yet():
    run = train_with({"test_true_settings.windfall.size": 100.0}, env_kwargs={"after": 8})
    assert run.metrics["episode/return"] == 2
    assert "windfall.size = 100.0  # not called so far" in Path(run, "resolved.gin").read_text()
    assert rlzoo.resume(run, 24).metrics["episode/return"] == 202
    assert "windfall.size = 100.0  # called later" in Path(run, "resolved.gin").read_text()


@pytest.mark.parametrize("after", [0, 8])
def test_one_that_cannot_be_saved_is_asked_for(after):
    class Hundred(float):
        pass

    name = "test_true_settings.windfall.size"
    run = train_with({name: Hundred(100)}, env_kwargs={"after": after})
    with pytest.raises(rlzoo.UsageError, match=r"windfall\.size was a Python object"):
        rlzoo.evaluate(run, 1, env_kwargs={})
    with gin_state.isolated():
        gin.bind_parameter(name, Hundred(100))
        assert rlzoo.evaluate(run, 1, env_kwargs={}).mean_return == 202


def test_what_resume_is_given_holds_and_is_recorded():
    run = rlzoo.train(env=Counter, total_steps=12, callbacks=[stop_at(4)], **PROBE)
    rlzoo.resume(run, env_kwargs={"reward": 5}, algorithm=Probe(gamma=0.5))
    assert rlzoo.evaluate(run, 1).mean_return == 10
    assert rlzoo.resume(run, 16, env_kwargs={"reward": 5}).metrics["episode/return"] == 10
    assert changes(run) == [
        (4, "train.env_kwargs", "{}", "{'reward': 5}"),
        (4, "Probe.gamma", "0.99", "0.5"),
        (4, "train.callbacks", "[%UNSAVED]", "[]"),
        (12, "train.total_steps", "12", "16"),
    ]


@pytest.mark.slow
def test_a_resume_that_is_refused_changes_nothing():
    def ppo(activation):
        return PPO(sampler=Rollouts(1, 4), epochs=1, policy_network=MLP((3,), activation))

    run = rlzoo.train(**{**PROBE, "algorithm": ppo("tanh")}, env="Pendulum-v1", total_steps=4)
    before = {path: path.read_bytes() for path in Path(run).rglob("*.*")}
    with pytest.raises(rlzoo.UsageError, match="'tanh' there, and 'relu' here"):
        rlzoo.resume(run, 8, algorithm=ppo("relu"))
    assert before == {path: path.read_bytes() for path in Path(run).rglob("*.*")}


def test_what_a_script_defines_is_not_saved_by_a_name_that_no_process_knows():
    Path("script.py").write_text(
        "import rlzoo, toys\nclass Env(toys.Counter): pass\n"
        f"rlzoo.train(env=Env, total_steps=4, run_dir='run', **{PROBE})\n"
    )
    runpy.run_path("script.py")
    assert "train.env = %UNSAVED  # Env " in Path("run/resolved.gin").read_text()
    assert rlzoo.evaluate("run", 1, env=Counter).mean_return == 2

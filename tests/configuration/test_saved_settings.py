"""A run reloads as the experiment that it was, or says what it lacks."""

import dataclasses
import enum
import json
import math
from pathlib import Path

import gin
import gymnasium
import numpy as np
import pytest
from toys import Counter, assert_same_run, stop_at

import rlzoo
from rlzoo import networks
from rlzoo.algorithms.ppo import PPO
from rlzoo.samplers import Rollouts

PROBE = {"algorithm": "probe", "total_steps": 8, "eval_every": 0}


@dataclasses.dataclass(frozen=True)
class MLP(networks.MLP):
    def apply(self, weights, x):
        return 0 * super().apply(weights, x) + 0.25


class Pay(enum.Enum):
    HIGH = 7


class Recording(Counter):
    def __init__(self, **arguments):
        super().__init__()
        Recording.arguments = repr(arguments)
        arguments.get("jobs", []).append(0)


@pytest.mark.slow
def test_a_namesake_of_a_built_in_stays_itself(caplog):
    ppo = PPO(policy_network=MLP(), sampler=Rollouts(1, 4), epochs=1)
    run = rlzoo.train(algorithm=ppo, env="Pendulum-v1", total_steps=4, eval_every=0, compile=False)
    assert rlzoo.load_policy(run)([0, 0, 0]).tolist() == [0.5]
    assert "PPO.value_network = @MLP()" in (run.run_dir / "resolved.gin").read_text()
    assert "write @test_saved_settings.MLP" in caplog.text


@pytest.mark.slow
def test_a_configurable_environment_is_the_same_in_another_process(spawn):
    Path("paying.py").write_text(
        "import gin, gymnasium\n\n"
        "@gin.configurable\n"
        "def bonus(amount=0):\n    return amount\n\n"
        "@gin.configurable\n"
        "def make(steps=1):\n"
        "    env = gymnasium.make('CartPole-v1', max_episode_steps=steps)\n"
        "    return gymnasium.wrappers.TransformReward(env, lambda r, b=bonus(): r + b)\n"
    )
    try:
        rlzoo.check_env("paying:make")
        gin.parse_config("AMOUNT = 10\nbonus.amount = %AMOUNT")
        settings = {"env": "paying:make", "total_steps": 1, "eval_every": 0, "compile": False}
        ppo = PPO(sampler=Rollouts(1, 4), epochs=1)
        run = rlzoo.train(gin_param="make.steps = 3", algorithm=ppo, **settings)
    finally:
        gin.clear_config()
    output, errors = spawn("evaluate", run.run_dir, "--json").communicate()
    assert json.loads(output)["mean_return"] == run.metrics["episode/return"] == 33, errors


def test_a_binding_of_something_unknown_is_not_dropped():
    run = rlzoo.train(**PROBE, env=Counter, callbacks=[stop_at(4)])
    with (run.run_dir / "resolved.gin").open("a") as file:
        file.write("bonus_in_a_script.amount = 3\n")
    for call in (rlzoo.resume, rlzoo.evaluate):
        with pytest.raises(rlzoo.UsageError, match="bonus_in_a_script is not known here"):
            call(run, trust=True)


def test_arguments_bound_by_name_outlive_the_env_flag():
    bindings = ["train.env = @toys.Counter", "Counter.reward = 7"]
    run = rlzoo.train(gin_param=bindings, env="toys:Counter", **PROBE)
    assert (
        run.metrics["episode/return"] == rlzoo.evaluate(run, env="toys:Counter").mean_return == 14
    )


def test_arrays_paths_and_enums_are_saved_and_lists_are_not_shared():
    arguments = {"goal": np.float32([[0.1, 2]]), "none": np.zeros((0, 2), int), "jobs": [1]}
    arguments |= {"pay": Pay.HIGH, "data": Path("a b/é")}
    expected = repr(arguments)
    run = rlzoo.train(**PROBE, env=Recording, env_kwargs=arguments)
    assert Recording.arguments == expected
    rlzoo.evaluate(run)
    assert Recording.arguments == expected


def test_a_class_or_function_reaches_the_environment_as_itself():
    arguments = {"dtype": np.float32, "levels": Pay, "distance": math.dist}
    run = rlzoo.train(**PROBE, env=Recording, env_kwargs=arguments)
    assert Recording.arguments == repr(arguments)
    rlzoo.evaluate(run)
    assert Recording.arguments == repr(arguments)


@pytest.mark.slow
@pytest.mark.parametrize(
    "unsaved",
    [
        {"env_kwargs": {"deep": [{"thing": object()}]}},
        {"env_kwargs": {"big": np.zeros(1_001)}},
        {"env_kwargs": {"by_member": {Pay.HIGH: 1}}},
        {"wrappers": [lambda env: gymnasium.wrappers.TimeLimit(env, 9)]},
    ],
)
def test_what_cannot_be_saved_is_announced_and_asked_for(unsaved, caplog):
    whole = rlzoo.train(**PROBE, env=Recording, **unsaved)
    broken = rlzoo.train(**PROBE, env=Recording, **unsaved, callbacks=[stop_at(4)])
    (name,) = unsaved
    assert f"train.{name} cannot be saved" in caplog.text
    for call in (rlzoo.resume, rlzoo.evaluate):
        with pytest.raises(rlzoo.UsageError, match=f"train.{name} was a Python object"):
            call(broken)
    assert rlzoo.evaluate(broken, **unsaved).mean_return == 2
    assert rlzoo.resume(whole).finished
    assert_same_run(whole, rlzoo.resume(broken, **unsaved))


@pytest.mark.slow
def test_an_object_takes_no_bindings():
    with pytest.raises(rlzoo.UsageError, match="an object takes none"):
        rlzoo.train(gin_param="Rollouts.steps = 2", algorithm=PPO(), env=Counter, compile=False)

"""A user's mistake exits with status 2 and its cause, before anything is written."""

import re
import sys
from pathlib import Path

import pytest
from gymnasium.spaces import Box, Dict, Discrete, Text
from toys import AnySpaces, Counter

import rlzoo

CARTPOLE = ["train", "--gin_file", "ppo_cartpole"]


def text_env():
    return AnySpaces(Text(5), Discrete(2))


def dict_action_env():
    return AnySpaces(Discrete(2), Dict(a=Discrete(2)))


def half_bounded_env():
    return Counter(action_space=Box(0, float("inf"), (2,)))


def misshapen_env():
    env = Counter()
    env.observation_space = Box(0, 1, (3,))
    return env


def fractional_env():
    env = Counter()
    env.observation_space, env.reset = Discrete(3), lambda seed: (1.7, {})
    return env


def not_an_env():
    return 3


def refused(outcome, message):
    status, output, errors = outcome
    assert status == 2 and re.search(message, errors, re.DOTALL), errors
    assert "Traceback" not in errors and output == ""
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --algorithm pop --env CartPole-v1", "no algorithm named 'pop'.*'ppo'"),
        ("train --algorithm ppo --env Cartpole-v1", "no environment.*'CartPole-v1'"),
        ("train --algorithm ppo --env rlzoo.compiled:Cartpole", "Did you mean 'CartPole'"),
        ("train --algorithm ppo --env nowhere:make", "'nowhere' is neither installed"),
        ("train --algorithm ppo --env ./envs:make", "not the name of a Python module"),
        ("train --algorithm ppo --env ./envs.py:make", r"There is no file .*envs\.py"),
        ("train --algorithm ppo --env test_bad_input:not_an_env", "gave a int"),
        ("train --algorithm ppo --env test_bad_input:text_env", "Text.*does not support.*Box"),
        ("train --algorithm td3 --env test_bad_input:dict_action_env", "TD3 cannot act in.*Dict"),
        ("train --algorithm ppo --env test_bad_input:misshapen_env", r"shape \(1,\).*\(3,\)"),
        ("train --algorithm ppo --env test_bad_input:fractional_env", "not a whole number"),
        ("train --algorithm td3 --env CartPole-v1", r"TD3.*Discrete\(2\).*Box.*dqn.*ppo.*sac"),
        ("train --algorithm dqn --env Pendulum-v1", "DQN.*Box.*Discrete.*ppo.*sac, svg, td3"),
        ("train --algorithm sac --env test_bad_input:half_bounded_env", r"dimension \[0\].*ppo"),
        ("train --algorithm ppo", "No environment"),
        ("train --env CartPole-v1", "No algorithm"),
        ("train --gin_file ppo_cartpol", "no gin file or preset.*'ppo_cartpole'"),
        ("train --gin_file ppo_cartpole --total_steps 0", "total_steps must be at least 1"),
        ("train --gin_file ppo_cartpole --total_steps 1.5", "not a whole number"),
        ("train --gin_file ppo_cartpole --seed -1", "seed must be at least 0"),
        ("train --gin_file ppo_cartpole --checkpoint_seconds nan", "checkpoint_seconds must be"),
        ("train --gin_file ppo_cartpole --algorithm dqn", r"line \d+: PPO.gamma has no effect"),
        (
            "train --gin_file sac_pendulum --gin_param SAC.buffer=@OnPolicy()",
            r"SAC.*OnPolicy.*lacks 'discount'.*@Replay\(\)",
        ),
        (
            "train --gin_file sac_pendulum --gin_param Replay.capacity=1e12",
            r"Replay.*needs [\d,.]+ GB",
        ),
        ("train --gin_fle x", "Did you mean '--gin_file'"),
        ("trian", "Did you mean 'train'"),
        ("resume nowhere", "nowhere is not a run"),
        ("evaluate .", "not a run: it has no run.json"),
        ("evaluate . --episodes 0", "from 1 to 1,000,000, not 0"),
        ("describe Rolouts", "Did you mean 'Rollouts'"),
        ("check --algorithm pop", "Did you mean 'ppo'"),
    ],
)
def test_bad_commands(command, arguments, message):
    refused(command(*arguments.split()), message)


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("PPO.gama = 0.9", "PPO has no field 'gama'. Did you mean 'gamma'"),
        ("train.sed = 1", "Did you mean 'seed'"),
        ("POP.gamma = 0.9", "Nothing in this run is called POP. Did you mean 'PPO'"),
        ("SAC.tau = 0.1", "does not use SAC"),
        ("polcy_network/MLP.hidden = (3,)", "Did you mean 'policy_network'"),
        ("gamma = 0.9", "Nothing reads %gamma"),
        ("PPO.gamma = 1.5", "PPO.gamma must be at least 0 and at most 1, not 1.5"),
        ("PPO.gamma = '0.9'", "must be of type float"),
        ("PPO.epochs = 2.5", "must be of type int"),
        ("PPO.epochs = True", "must be of type int"),
        ("PPO.learning_rate = {0: 1, 1: -1}", "must be at least 0"),
        ("PPO.learning_rate = {}", "points from 0 to 1"),
        ("PPO.learning_rate = {0: 1e-3, 5000: 0}", "points from 0 to 1"),
        ("MLP.activation = 'rleu'", "Did you mean 'relu'"),
        ("MLP.hidden = (64, 0)", "at least 1"),
        ("PPO.sampler = @MLP()", "must be of type Sampler"),
        ("PPO.sampler = @Rolouts()", "Did you mean 'Rollouts'"),
        ("PPO.buffer = @Replay()", r"PPO.*Replay.*@OnPolicy\(\)"),
        ("PPO.gamma = %GAMMA", "%GAMMA has no value"),
        ("A = %A\nPPO.gamma = %A", "refers to itself"),
        ("train.env = CartPole-v1", "Text needs quotes"),
        ("train.env_kwargs = {'gravty': 1}", "gravty"),
        ("train.wrappers = [@TimeLimit]", "max_episode_steps"),
        ("train.wrappers = [@TimeLimit()]", "Write @TimeLimit"),
        ("train.wrappers = [@TimeLimit]\nTimeLimit.steps = 1", "no field 'steps'"),
        ("train.env_kwargs = {'max_episode_steps': 1e3}", "CartPole-v1 cannot take.*an integer"),
        (
            "train.wrappers = [@FrameStackObservation]\nFrameStackObservation.stack_size = 0",
            "FrameStackObservation.*stack_size",
        ),
        ("import gin.tf.external_configurables", "does not need it"),
        ("import toys as t", "Write `import toys`"),
        ("from toys import Counter", "not a module. Import 'toys'"),
        ("import nowhere", "'nowhere' is neither installed"),
        ("Rollouts.steps = 1e8\nRollouts.num_envs = 6e4", "OnPolicy.*GB of memory"),
    ],
)
def test_bad_bindings(command, binding, message):
    refused(command(*CARTPOLE, "--gin_param", binding), message)


MACRO_BOMB = "".join(f"M{i} = [{f'%M{i + 1}, ' * 9}]\n" for i in range(12))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("\nPPO.gamma 0.9\n", r"my.gin, line 2: syntax error.*PPO.gamma 0.9"),
        ("\n\nPPO.gamma = 2\n", "my.gin, line 3: PPO.gamma must be"),
        ("MLP.hidden = (64,\n", "my.gin, line 2: .*never closed"),
        ("train.env = 'CartPole\n", "my.gin, line 1"),
        ("PPO.gamma = {[1]: 2}\n", "my.gin is not valid gin"),
        ("include 'other.gin'\n", "cycle: my.gin -> other.gin -> my.gin"),
        ("include 'othr.gin'\n", "my.gin, line 1: .*Did you mean 'other'"),
        ("# Café\n".encode("latin-1"), "my.gin is not UTF-8"),
        ("PPO.gamma = 0.9\n".encode("utf-16"), "my.gin is not UTF-8"),
        ("#" * 1_000_001, "over 1,000,000 characters"),
        ("PPO.gamma = " + "[" * 5_000 + "]" * 5_000, "nested too deeply"),
        ("PPO.gamma = " + "[" * 60 + "]" * 60, "nested over 50 deep"),
        (MACRO_BOMB + "M12 = 1\ntrain.env_kwargs = {'a': %M0}", "over 200,000 values"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_bad_files(command, contents, message):
    Path("my.gin").write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    Path("other.gin").write_text("include 'my.gin'")
    refused(command(*CARTPOLE, "--gin_file", "my.gin"), message)


@pytest.mark.parametrize(
    ("package", "env", "extra"),
    [
        ("Box2D", "LunarLander-v3", "box2d"),
        ("mujoco", "Hopper-v5", "mujoco"),
        ("gym", "gym:CartPole-v1", "gym"),
    ],
)
def test_a_missing_extra_says_how_to_install_it(command, monkeypatch, package, env, extra):
    for name in list(sys.modules):
        if name.startswith(("gymnasium.envs.box2d", "gymnasium.envs.mujoco")):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, package, None)
    hint = rf"extra {extra}: pip install '(gymnasium\[{extra}\]|{extra}>=[\d.]+)'"
    refused(command("train", "--algorithm", "ppo", "--env", env), hint)


def test_folders_that_cannot_take_a_run(command):
    probe = [
        "train",
        "--algorithm",
        "probe",
        "--env",
        "toys:Counter",
        "--total_steps",
        "4",
        "--run_dir",
    ]
    rlzoo.train(algorithm="probe", env=Counter, total_steps=4, run_dir="all/used")
    refused(command(*probe, "all/used"), "already holds a run.*rlzoo resume")
    refused(command("resume", "all"), "It holds runs, such as all/used")
    for name in ("metrics.csv", "given.gin"):
        Path(name).write_text("mine")
        refused(command(*probe, "."), f"{name} is in the way")
        assert Path(name).read_text() == "mine"
        refused(command(*probe, name), "cannot be used as a run folder")
        Path(name).unlink()


def test_an_error_in_the_users_code_keeps_its_traceback(command):
    Path("faulty.py").write_text("def make():\n    return 1 / 0\n")
    with pytest.raises(ZeroDivisionError):
        command("train", "--algorithm", "ppo", "--env", "faulty:make")

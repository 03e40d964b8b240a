"""Environments by the names that their own manuals give, from files, and as other kinds of team."""

import os
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple
from lab_toys import QUICK
from toys import Probe, assert_same_run, rollout

import rlzoo
from rlzoo.algorithms.ippo import IPPO
from rlzoo.algorithms.ppo import PPO
from rlzoo.environments.factory import make_env, spaces_of
from rlzoo.samplers import Rollouts
from rlzoo.spaces import words

SOURCE = """
import gin, gymnasium
from beside_mine import PAY
from gymnasium.spaces import Box, Discrete

@gin.configurable
class Mine(gymnasium.Env):
    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, times=1):
        self.times = times

    def reset(self, *, seed=None, options=None):
        return [0.0], {}

    def step(self, action):
        return [0.0], PAY * self.times, True, False, {}
"""


@pytest.mark.slow
def test_a_file_of_any_name_is_found_again_from_another_folder_and_by_workers(monkeypatch):
    Path("my énvs").mkdir()
    Path("my énvs/random.py").write_bytes(("\ufeff" + SOURCE.replace("\n", "\r\n")).encode())
    Path("my énvs/beside_mine.py").write_text("PAY = 2.0")
    settings = {"env": "my énvs/random.py:Mine", "gin_param": "Mine.times = 3", "compile": False}
    algorithm = Probe(sampler=Rollouts(1, 4, workers=1))
    run = rlzoo.train(
        algorithm=algorithm, **settings, total_steps=4, eval_every=0
    ).run_dir.absolute()
    monkeypatch.chdir(run)
    assert rlzoo.evaluate(run, 1).returns == [6]
    shutil.copytree(run, sent := run.with_name("sent"))
    (sent / "resolved.sig").unlink()
    with pytest.raises(rlzoo.UsageError, match=r"(?s)not signed.*random\.py:Mine"):
        rlzoo.evaluate(sent)


def test_a_plain_class_in_a_file_takes_bindings_too():
    Path("plain.py").write_text(SOURCE.replace("@gin.configurable", "").replace("Mine", "Plain"))
    Path("beside_mine.py").write_text("PAY = 2.0")
    run = rlzoo.train(**QUICK, env="plain.py:Plain", gin_param="Plain.times = 4", total_steps=4)
    assert rlzoo.evaluate(run, 1).returns == [8]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mien.py:Mine", "no file.*Did you mean 'mine.py'"),
        ("mine.py:Mien", "Did you mean 'Mine'"),
        ("mine.py", "'mine.py:Name'"),
        ("Unheard-v0", "write 'package:Unheard-v0'"),
    ],
)
def test_the_message_says_what_to_type(name, message):
    Path("mine.py").write_text("class Mine: pass")
    with pytest.raises(rlzoo.UsageError, match=message):
        rlzoo.train(**QUICK, env=name)


def test_a_package_that_is_missing_is_named(monkeypatch):
    monkeypatch.setitem(__import__("sys").modules, "highway_env", None)
    with pytest.raises(rlzoo.UsageError, match="pip install highway-env"):
        rlzoo.train(**QUICK, env="merge-unheard-v0")


@pytest.mark.parametrize("name", ["MinAtar/Breakout-v1", "PointMaze_UMaze-v3", "highway-fast-v0"])
def test_ids_work_without_their_package_before_them(name):
    steps = rollout(Probe(sampler=Rollouts(1, 2)), name, compile=False)
    assert steps["reward"].shape == (2, 1)


@pytest.mark.slow
def test_a_mission_reaches_the_policy_as_words_in_training_and_once_it_is_loaded():
    name, ppo = "MiniGrid-Fetch-5x5-N2-v0", PPO(sampler=Rollouts(1, 8), epochs=1)
    run = rlzoo.train(algorithm=ppo, env=name, total_steps=8, eval_every=0, compile=False)
    policy, (seen, _) = rlzoo.load_policy(run), gymnasium.make(name).reset(seed=0)
    told = [
        seen | {"mission": x}
        for x in ("get a red key", "get a red ball", words.encode("get a red key"))
    ]
    first, other, same = map(policy.probabilities, told)
    assert (first == same).all() and (first != other).any()
    assert len(rlzoo.record(run, "data", 1, eval_max_steps=3)) == 1
    assert (words.encode("red key, blue ball") != words.encode("blue key, red ball")).any()


class Runners(gymnasium.Env):
    """The first ends after one step, and is still shown, paid and asked. The second after three."""

    observation_space, action_space = Tuple([Box(0, 9, (1,))] * 2), Tuple([Discrete(2)] * 2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return ([0], [0]), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.time += 1
        return ([self.time],) * 2, np.array([1, 10]), (True, self.time == 3), False, {}


class LikeRLlib(gymnasium.Env):
    observation_space = action_space = None

    def __init__(self):
        self.observation_spaces = {"a": Box(0, 9, (1,)), "b": Box(0, 9, (2,))}
        self.action_spaces = {"a": Discrete(2), "b": Discrete(3)}

    def reset(self, *, seed=None, options=None):
        return {"a": [0], "b": [0, 0]}, {}

    def step(self, action):
        return {"a": [1], "b": [1, 1]}, {"a": 1, "b": 30}, {"__all__": True}, {"__all__": False}, {}


TEAM = {"total_steps": 6, "eval_episodes": 1, "compile": False}


@pytest.mark.slow
@pytest.mark.parametrize(("env", "agents"), [(Runners, ["agent_0", "agent_1"]), (LikeRLlib, "ab")])
def test_teams_as_tuples_or_with_rllibs_spaces_train_and_others_are_sent_to_ippo(env, agents):
    run = rlzoo.train(algorithm=IPPO(sampler=Rollouts(1, 6), epochs=1), env=env, **TEAM)
    for prefix in ("episode", "eval"):
        assert [run.metrics[f"{prefix}/return/{agent}"] for agent in agents] == [1, 30]
    with pytest.raises(rlzoo.UsageError, match=r"has a team.*ippo, maddpg, mappo"):
        rlzoo.train(algorithm="ppo", env=env)


@pytest.mark.slow
def test_lbforaging_is_a_team_in_workers_too_and_ppo_says_so():
    name = "Foraging-5x5-2p-1f-v3"
    runs = [
        rlzoo.train(algorithm=IPPO(sampler=Rollouts(1, 6, workers=n), epochs=1), env=name, **TEAM)
        for n in (0, 1)
    ]
    assert_same_run(*runs)
    with pytest.raises(rlzoo.UsageError, match=r"has a team.*mappo"):
        rlzoo.train(algorithm="ppo", env=name)
    assert len(os.listdir("runs")) == 2


def test_highways_vehicles_are_agents():
    env = make_env("intersection-multi-agent-v1", {}, ())
    env.reset(seed=0)
    assert spaces_of(env).agents == ("agent_0", "agent_1")
    assert env.step((np.array([1, 1]),))[1].shape == (2,)

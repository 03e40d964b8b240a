"""Habits that have one reading get it on every path, and the others are refused."""

import json
from decimal import Decimal

import gym
import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from habit_toys import Guess, Robot, Untidy
from numpy.testing import assert_array_equal
from toys import Probe, rollout, started

import rlzoo
from rlzoo.algorithms.ippo import IPPO
from rlzoo.algorithms.ppo import PPO
from rlzoo.buffers.datasets.reader import read_episodes
from rlzoo.environments.factory import make_env
from rlzoo.samplers import Rollouts
from rlzoo.training.experiment import Experiment

TINY = PPO(sampler=Rollouts(2, 6), epochs=1)


@pytest.mark.parametrize("workers", [0, 1])
def test_an_untidy_environment_gives_the_rollout_of_a_tidy_one(workers):
    tidy = rollout(Probe(sampler=Rollouts(4, 12)), Guess, compile=False)
    untidy = rollout(Probe(sampler=Rollouts(4, 12, workers)), Untidy, compile=False)
    for key, expected in tidy.items():
        assert_array_equal(untidy[key], expected, strict=True)


@pytest.mark.slow
def test_it_is_evaluated_recorded_and_played_as_a_tidy_one_is():
    run = rlzoo.train(algorithm=TINY, env=Untidy, total_steps=1, eval_every=0, compile=False)
    assert rlzoo.evaluate(run, 4) == rlzoo.evaluate(run, 4, env=Guess)
    spaces = rlzoo.Spaces(Guess.observation_space, Guess.action_space)
    for env in (Untidy, Guess):
        rlzoo.record(run, env.__name__, 2, env=env)
    np.testing.assert_equal(read_episodes("Untidy", spaces), read_episodes("Guess", spaces))
    policy = rlzoo.load_policy(run)
    action = policy(1.0)
    assert json.dumps(action) == str(action.item()) == str(policy([1.0])) and action.shape == ()


class NoOptions(Guess):
    def reset(self, seed=None):
        return super().reset(seed=seed)


class OldWrapper(gymnasium.Wrapper):
    def reset(self):
        return self.env.reset()


class OldGuess(gym.Env):
    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)
    show, pay, step = Guess.show, Guess.pay, Guess.step

    def reset(self):
        self.time, self.side = 0, int(self.np_random.integers(2))
        return self.show(), {}


@pytest.mark.parametrize(
    ("source", "wrappers"),
    [
        ("Untidy-v0", ()),
        (NoOptions, [lambda env: gymnasium.wrappers.TimeLimit(env, 9)]),
        (Guess, [OldWrapper]),
        (OldGuess, ()),
    ],
)
def test_a_seed_reaches_an_environment_whose_reset_does_not_take_it(source, wrappers, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Untidy-v0", Untidy, max_episode_steps=9)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    env = make_env(source, {}, wrappers)
    shown = [np.ravel(env.reset(seed=seed)[0]) for seed in range(20)]
    assert_array_equal(shown, [Guess().reset(seed=seed)[0] for seed in range(20)])


def stepped(*result):
    return make_env(type("Giving", (Guess,), {"step": lambda *_: result}), {}, ()).step(0)


def test_a_step_comes_out_in_plain_types():
    result = stepped(0, Decimal("1.5"), np.float32([[1]]), {}, "")
    assert result == (0, 1.5, True, False, {})
    assert list(map(type, result[1:4])) == [float, bool, bool]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ((None, False, False, {}), "reward must be one number, not None"),
        (("1", False, False, {}), "reward must be one number, not '1'"),
        (([1, 2], False, False, {}), "reward must be one number"),
        (({"a": 1}, False, False, {}), "multi-agent algorithm"),
        ((1, "False", False, {}), "`terminated` must be one truth value"),
        ((1, [False, False], False, {}), "`terminated` must be one truth value"),
        ((1, False, np.nan, {}), "`truncated` must be one truth value"),
        ((1, False, {}, True), "last value is True"),
        ((1, False, {}), "step must return"),
    ],
)
def test_a_step_with_no_clear_reading_is_refused(result, message):
    with pytest.raises(rlzoo.UsageError, match=message):
        stepped(0, *result)


class OldRobot(Robot):
    observation_space, action_space = (
        dict(x) for x in (Robot.observation_space, Robot.action_space)
    )

    def step(self, action):
        observation, reward, ended, _, info = super().step(action)
        return observation, reward, ended, info


@pytest.mark.parametrize("env", [Robot, OldRobot])
def test_the_algorithm_says_whether_like_dicts_are_a_team(env):
    batch = rollout(TINY, env, compile=False)
    side = batch["observation"]["grip"][..., 0] > 0
    assert_array_equal(batch["reward"] > 0, batch["action"]["grip"] == side)
    with Experiment(IPPO(), env).world() as world:
        assert world.spaces.agents == ("grip", "arm")


class PaidByKey(Robot):
    def pay(self, action):
        return {"grip": 1.0, "arm": 0.0}


class InTurn(Robot):
    def show(self):
        return {"grip": [0.0]}


class MaskedByKey(Robot):
    own = Dict(action_mask=MultiBinary(2))
    observation_space, action_space = Dict(grip=own, arm=own), Dict(grip=Discrete(2), arm=Box(0, 1))


@pytest.mark.parametrize("env", [PaidByKey, InTurn, MaskedByKey])
def test_a_real_team_is_refused_by_an_algorithm_for_one_agent(env):
    with pytest.raises(rlzoo.UsageError, match=r"PPO trains one agent.*team: grip, arm.*ippo"):
        started(TINY, env)


def test_a_reset_may_require_its_options_and_a_seed_method_may_take_nothing():
    class Strict(Guess):
        def reset(self, seed, options):
            return super().reset(seed=seed)

    class Unseeded(Guess):
        def seed(self):
            raise AssertionError

        def reset(self):
            return super().reset()

    for make in (Strict, Unseeded):
        assert make_env(make, {}, ()).reset(seed=3)[1] == {}

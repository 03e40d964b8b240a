import dataclasses
import json
import os

import numpy as np
import pytest
from gymnasium.spaces import Box
from toys import Counter, Probe, counter, watched

import rlzoo
from rlzoo.algorithms.ppo import PPO
from rlzoo.samplers import Rollouts


class Alternating(Counter):
    def reset(self, **kwargs):
        self.length = 10 if len(self.seeds) % 2 else 1
        return super().reset(**kwargs)


class Noisy(Counter):
    def step(self, action):
        print("from Python")
        os.write(1, b"from C\n")
        return super().step(action)


class PaysItsAction(Counter):
    def __init__(self):
        super().__init__(length=1, action_space=Box(-1, 1))

    def step(self, action):
        self.reward = action[0]
        return super().step(action)


@dataclasses.dataclass(frozen=True)
class Fading(Probe):
    def optimize_policy(self, state, feed, key):
        return {**state, "params": state["params"] - 0.25}, {}


@dataclasses.dataclass(frozen=True)
class ActsItsMemory(Probe):
    def act(self, params, observation, carry, noise):
        return (carry[:, None] + 1) / 8, carry + 1, {}


def test_short_episodes_are_not_favoured():
    run = rlzoo.train(algorithm=Probe(sampler=Rollouts(8, 1)), env=Alternating, total_steps=8)
    assert rlzoo.evaluate(run, 4).mean_return == 5.5
    assert rlzoo.evaluate(run, 3).returns == [1, 10, 1]


@pytest.mark.slow
def test_scores_repeat_for_a_seed_and_greedy_differs_from_stochastic():
    run = rlzoo.train(
        algorithm=PPO(sampler=Rollouts(1, 8)), env="Pendulum-v1", total_steps=8, eval_every=0
    )
    options = [{}, {"seed": 1}, {"stochastic": True}]
    scores = [rlzoo.evaluate(run, 2, **option).returns for option in options * 2]
    assert scores[:3] == scores[3:] and len(set(np.ravel(scores))) == 6


def test_final_evaluation_has_seeds_of_its_own():
    make, made = watched(Counter)
    run = rlzoo.train(algorithm="probe", env=make, total_steps=40)
    rlzoo.evaluate(run, 20, env=make)
    training, periodic, final = (set(env.seeds) for env in made() if len(env.seeds) > 1)
    assert len(final) == 20 and not final & (training | periodic)


def test_an_endless_episode_is_cut_off_and_reported(caplog):
    run = rlzoo.train(algorithm="probe", env=counter(length=-1), total_steps=4, eval_max_steps=7)
    evaluation = rlzoo.evaluate(run, 2)
    assert (evaluation.returns, evaluation.cut_off, run.metrics["eval/cut_off"]) == ([7, 7], 2, 10)
    assert "2 of 2 episodes had not ended after 7 steps" in caplog.text


def test_the_best_checkpoint_is_of_its_own_moment():
    run = rlzoo.train(algorithm=Fading(), env=PaysItsAction, total_steps=12)
    assert rlzoo.evaluate(run, 1).mean_return == -0.75
    assert rlzoo.evaluate(run, 1, checkpoint="best").mean_return == -0.25


def test_a_loaded_policy_keeps_its_memory_until_reset_and_checks_its_input():
    run = rlzoo.train(algorithm=ActsItsMemory(), env=lambda: PaysItsAction(), total_steps=4)
    policy = rlzoo.load_policy(run)
    assert [8 * policy([0])[0] for _ in range(3)] == [1, 2, 3]
    policy.reset()
    assert 8 * policy([0])[0] == 1
    for observation, message in [([np.nan], "not finite"), ([[0], [0]], "has shape")]:
        with pytest.raises(rlzoo.UsageError, match=message):
            policy(observation)


def test_json_is_all_that_reaches_standard_output(command):
    run = rlzoo.train(algorithm="probe", env=Noisy, total_steps=4).run_dir
    status, output, errors = command("evaluate", run, "--json", "--episodes", 3)
    assert status == 0 and "from Python" in errors and "from C" in errors
    assert json.loads(output).items() >= {"mean_return": 2.0}.items()
    assert json.loads(output)["returns"] == [2, 2, 2]


def test_another_environment_keeps_the_runs_arguments_and_must_fit(command):
    run = rlzoo.train(
        algorithm="probe", env="toys:Counter", env_kwargs={"reward": 3}, total_steps=4, eval_every=0
    )
    assert rlzoo.evaluate(run, 2, env=Alternating).returns == [3, 30]
    with pytest.raises(rlzoo.UsageError, match="cannot act in"):
        rlzoo.evaluate(run, env=lambda reward: PaysItsAction())
    status, _, errors = command("evaluate", run.run_dir, "--checkpoint", "best")
    assert status == 2 and "never evaluated" in errors


def test_another_number_of_states_does_not_fit():
    run = rlzoo.train(algorithm="probe", env="FrozenLake8x8-v1", total_steps=4, eval_every=0)
    with pytest.raises(rlzoo.UsageError, match=r"Discrete\(64\).*cannot act in.*Discrete\(16\)"):
        rlzoo.evaluate(run, env="FrozenLake-v1")

"""A family's episodes are played whole, or are counted as cut off."""

import contextlib
import functools
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit
from toys import Counter, started

import rlzoo
from rlzoo import compiled, tasks
from rlzoo.algorithms.base.policy_steps import GradientStep
from rlzoo.algorithms.maml import MAML
from rlzoo.environments.factory import make_env
from rlzoo.environments.horizons import find_horizon
from rlzoo.networks import MLP
from rlzoo.runs.migrations import meta
from rlzoo.samplers import MetaSampler
from rlzoo.samplers.evaluation import Trial
from rlzoo.training.experiment import Experiment


class Timed(Counter):
    """Pays 1 a step. A task is the length of its episodes, and -1 is no end."""

    def __init__(self, *lengths, terminates=False):
        super().__init__(terminates=terminates)
        self.lengths = lengths

    def sample_tasks(self, count):
        return np.resize(self.lengths, count).tolist()

    def set_task(self, task):
        self.length = task


class Stated(Timed):
    """Leaves it to the caller to end its episodes."""

    max_episode_steps = 4

    def set_task(self, task):
        self.length, self.max_episode_steps = -1, task


class Twice(gymnasium.Wrapper):
    """Two episodes as one."""

    def reset(self, **options):
        self.is_second = False
        return self.env.reset(**options)

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        if truncated and not self.is_second:
            self.is_second, truncated, observation = True, False, self.env.reset()[0]
        return observation, reward, terminated, truncated, info


def trainer_of(env, horizon=None):
    sampler = MetaSampler(tasks=2, episodes=2, horizon=horizon)
    learner = MAML(sampler=sampler, policy_network=MLP(()), outer_step=GradientStep())
    return started(learner, env, compile=False)


@functools.cache
def learnt():
    trainer = trainer_of(functools.partial(Timed, 3))
    return trainer.algorithm, trainer.policy_params()


@pytest.mark.parametrize(
    ("env", "horizon"),
    [
        (Timed(1_500), 1_500),
        (Timed(1_500, terminates=True), 1_500),
        (Timed(3, 300, terminates=True), 600),
        (Timed(3, 7), 100),
        (TimeLimit(Timed(3, terminates=True), 200), 200),
        (TimeLimit(tasks.Corners(), 7), 7),
        (Twice(TimeLimit(Timed(-1), 7)), 14),
        (Stated(4), 4),
        (Stated(4, 90), 180),
    ],
)
def test_the_horizon_has_room_for_whole_episodes(env, horizon):
    assert find_horizon(env, 2) == horizon


def test_that_of_a_legacy_time_limit():
    import gym

    old = gym.make("CartPole-v1")
    old.sample_tasks, old.set_task = lambda count: range(count), lambda task: None
    assert find_horizon(make_env(lambda: old, {}, ()), 20) == 500


def test_a_family_without_an_end_is_refused():
    with pytest.raises(rlzoo.UsageError, match=r"30,000 steps.*MetaSampler\.horizon"):
        trainer_of(functools.partial(Timed, 3, -1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "horizon", "returns", "cut_off"),
    [
        (functools.partial(Stated, 4, 9), None, [4, 9], None),
        (functools.partial(Stated, 4), 4, [4, 4], None),
        (functools.partial(Timed, 5, 6), 5, [5, 5], [1]),
    ],
)
def test_training_plays_whole_episodes_or_counts_them(env, horizon, returns, cut_off):
    metrics = trainer_of(env, horizon).iterate().metrics
    assert (metrics["episode/return"], metrics.get("episode/cut_off")) == (returns, cut_off)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "horizon", "max_steps", "returns", "cut_off"),
    [
        (functools.partial(Timed, 3, 11), None, 999, [3, 11, 3], 0),
        (functools.partial(Timed, 7, -1), None, 7, [7, 7, 7], 1),
        (functools.partial(Timed, 8, 5), 5, 999, [5, 5, 5], 2),
        (functools.partial(Timed, 8), 9, 6, [6, 6, 6], 3),
        (functools.partial(Stated, 2, 9), None, 999, [2, 9, 2], 0),
    ],
)
def test_evaluation_follows_its_own_environment(env, horizon, max_steps, returns, cut_off):
    (algorithm, params), sampler = learnt(), MetaSampler(tasks=2, episodes=2, horizon=horizon)
    with Experiment(algorithm, env, compile=False).world() as world:
        evaluator = sampler.evaluator(world, algorithm, params, Trial(range(3), max_steps))
        with contextlib.closing(evaluator):
            result = evaluator.run(params)
        trial = Trial([0], max_steps)
        practices = [sampler.practise(t, world, algorithm, params, trial)[1] for t in env().lengths]
    assert (result.returns, result.lengths, result.cut_off) == (returns, returns, cut_off)
    assert [practice.mean_return for practice in practices] == returns[: len(practices)]
    assert any(practice.cut_off for practice in practices) == bool(cut_off)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("horizon", "max_steps", "length", "cut_off"), [(None, 9, 4, 0), (None, 3, 3, 2), (2, 9, 2, 2)]
)
def test_a_compiled_family_counts_what_is_cut_off(horizon, max_steps, length, cut_off):
    trainer = trainer_of(functools.partial(compiled.Corners, max_episode_steps=4), horizon)
    params = trainer.policy_params()
    trial = Trial(range(2), max_steps, adaptation_steps=0)
    result = trainer.algorithm.evaluator(trainer.world, params, trial).run(params)
    assert (result.lengths, result.cut_off) == ([length] * 2, cut_off)


@pytest.mark.slow
def test_a_run_whose_episodes_outgrow_random_play_stops_and_goes_on_with_a_horizon(caplog):
    lengths = [3]

    class Growing(Timed):
        def set_task(self, task):
            self.length = lengths[-1]

    def grow(event):
        lengths.append(5)

    env = functools.partial(Growing, 0)
    bindings = ["MetaSampler.tasks = 2", "MetaSampler.episodes = 2", "MLP.hidden = ()"]
    bindings += ["MAML.outer_step = @GradientStep()", "train.compile = False"]
    settings = {"run_dir": "run", "total_steps": 64, "eval_every": 0, "callbacks": [grow]}
    with pytest.raises(rlzoo.RunError, match=r"after 3 steps.*MetaSampler\.horizon"):
        rlzoo.train(algorithm="maml", env=env, gin_param=bindings, **settings)
    assert rlzoo.evaluate("run", 1, env=env).returns == [5]

    resolved = Path("run/resolved.gin")
    resolved.write_text(resolved.read_text().replace("horizon = None", "horizon = 5"))
    run = rlzoo.resume("run", env=env, callbacks=[])
    assert (run.step, run.metrics["episode/return"]) == (24 + 40, 5)

    lengths.append(6)
    assert rlzoo.evaluate(run, 3, env=env).cut_off == 3
    assert rlzoo.adapt(run, 0, env=env).cut_off == 1
    assert caplog.text.count("5 steps (MetaSampler.horizon)") == 2


@pytest.mark.parametrize(
    ("given", "most", "expected"),
    [(None, 20, (100, 100)), (None, 999, (100, 999)), (70, 9, (70, 70))],
)
def test_a_stored_run_keeps_the_horizon_that_it_had(given, most, expected):
    text = "MetaSampler.horizon = {}\ntrain.eval_max_steps = {}\n"
    checkpoint = {"training": {"tensors": {"buffer0": {"valid": np.zeros((2, 3, 4, 100))}}}}
    assert meta.with_old_horizon(text.format(given, most), checkpoint) == text.format(*expected)

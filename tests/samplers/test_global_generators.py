"""One seed gives one result, even in an environment that draws from the global generators."""

import functools
import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Discrete
from gymnasium.wrappers import NormalizeReward
from numpy.testing import assert_equal
from sampler_toys import collect
from toys import Counter, Probe, assert_same_run, saved_tensors, stop_at, watched
from worker_toys import Drawing

import rlzoo
from rlzoo.core.generators import Generators, borrowed, seeded_globals
from rlzoo.environments.seeds import SeededEnv
from rlzoo.samplers import Rollouts, draws


def callers_states():
    return np.random.get_state(), random.getstate(), Drawing.dice.np_random.bit_generator.state


@pytest.mark.parametrize("when", ["made", "reset", "step"])
def test_a_seed_fixes_what_is_drawn_and_the_callers_states_stay(when):
    def observations(seed):
        # Each leaves the second of a pair in store.
        np.random.seed(), np.random.randn(), random.seed(), random.gauss(0, 1)
        before = callers_states()
        [(batch, _)], _ = collect(functools.partial(Drawing, [when]), 0, [0], seed=seed)
        assert_equal(callers_states(), before)
        return batch["observation"][..., :6]

    first = observations(0)
    assert_equal(observations(0), first)
    # No two copies or runs share a number, and no two episodes or steps.
    rows = np.hstack([first, observations(1)])[{"made": [0], "reset": [0, 5], "step": [3, 4]}[when]]
    assert all(len(np.unique(column)) == column.size for column in rows.T)


@pytest.mark.slow
def test_resumes_and_workers_draw_the_same(caplog):
    Path("seeds_itself.py").write_text(
        "import numpy\nfrom worker_toys import Drawing\nnumpy.random.seed(5)\n"
    )
    env = "seeds_itself:Drawing"
    whole, end = collect(env, 0, [0, 1, 2])
    _, snapshot = collect(env, 0, [0, 1])
    for workers in (0, 2):
        assert_equal(collect(env, workers, [2], snapshot), (whole[2:], end))
    assert "not exact" not in caplog.text


@pytest.mark.parametrize("draw", [np.random.rand, random.random, Drawing.dice.sample])
def test_a_first_draw_that_comes_late_is_as_if_it_had_been_expected(draw, monkeypatch):
    class Late(Counter):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, draw() if observation[0] in (17, 18) else 1.0, *rest

    def played(trial_steps):
        monkeypatch.setattr(draws, "_TRIAL_STEPS", trial_steps)
        make, made = watched(lambda: Late(length=20, action_space=Drawing.dice))
        return collect(make, 0, range(7), wrappers=[NormalizeReward]), len(made()[0].actions)

    before = callers_states()
    (expected, steps), (found, more_steps) = played(99), played(7)
    assert_equal(found, expected)
    assert (steps, more_steps) == (49, 49 + 21)
    assert_equal(callers_states(), before)


def test_only_copies_that_draw_go_on_paying_for_generators(monkeypatch):
    monkeypatch.setattr(draws, "_TRIAL_STEPS", 7)
    calls, step = [], SeededEnv.step
    monkeypatch.setattr(SeededEnv, "step", lambda *given: calls.append(0) or step(*given))
    for env, expected in [(Counter, 21), (functools.partial(Drawing, ["reset"]), 63)]:
        calls.clear()
        collect(env, 0, range(3))
        assert len(calls) == expected


@pytest.mark.slow
def test_scores_and_recordings_repeat_and_evaluation_does_not_disturb_training():
    def train(workers=0, **settings):
        probe, quick = Probe(sampler=Rollouts(2, 4, workers)), {"compile": False, "log_every": 8}
        settings |= {"total_steps": 24, "eval_episodes": 2}
        return rlzoo.train(algorithm=probe, env="worker_toys:Drawing", **quick, **settings)

    run, before = train(eval_every=8), callers_states()
    assert_equal(saved_tensors(train(eval_every=0)), saved_tensors(run))
    assert_same_run(run, rlzoo.resume(train(eval_every=8, callbacks=[stop_at(8)])))
    assert_same_run(run, train(workers=1, eval_every=8))
    scores = [rlzoo.evaluate(run, 2, seed=seed).returns for seed in (0, 0, 1)]
    assert scores[0] == scores[1] and len(set(np.ravel(scores))) == 4
    assert rlzoo.record(run, "first", 2) == rlzoo.record(run, "second", 2)
    assert_equal(callers_states(), before)


def test_threads_do_not_take_each_others_numbers():
    class Slow(Counter):
        def step(self, action):
            first = np.random.rand()
            time.sleep(0.001)
            return first, np.random.rand(), random.random()

    def play(seed):
        env = SeededEnv(Slow())
        env.reset(seed=seed)
        return [env.step(0) for _ in range(20)]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(play, range(3))) == list(map(play, range(3)))


def test_swapped_states_go_on_as_the_generators_themselves_would():
    own = [(Generators(), np.random.RandomState(seed), random.Random(seed)) for seed in range(3)]
    with borrowed():
        for seed, (generators, *_) in enumerate(own):
            generators.restart(seed)
        for index in np.random.default_rng(0).integers(3, size=60):
            generators, of_numpy, of_python = own[index]
            generators.activate()
            with seeded_globals(9):
                np.random.rand(), random.random(), Discrete(9).sample()
            assert_equal(np.random.rand(101), of_numpy.rand(101))
            assert random.getrandbits(5_000) == of_python.getrandbits(5_000)
            assert random.gauss(0, 1) == of_python.gauss(0, 1)

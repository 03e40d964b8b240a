import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation
from numpy.testing import assert_array_equal
from toys import Probe, rollout, saved_tensors

import rlzoo
from rlzoo.core import runtime
from rlzoo.environments.atari import FireToServe
from rlzoo.environments.recipes import Recipe
from rlzoo.samplers import Rollouts
from rlzoo.samplers.vector import Threads

BREAKOUT, RAW = "ale_py:ALE/Breakout-v5", {"frameskip": 1}


@pytest.mark.parametrize("sticking", [0, 0.9])
def test_a_game_is_loaded_once_and_plays_as_if_it_were_loaded_for_each_seed(sticking, monkeypatch):
    kwargs = {**RAW, "repeat_action_probability": sticking}
    theirs = AtariPreprocessing(gymnasium.make(BREAKOUT, **kwargs), noop_max=2)
    ours = Recipe(BREAKOUT, kwargs, [lambda env: AtariPreprocessing(env, noop_max=2)]).make()
    game, loads = type(ours.unwrapped), []
    load = game.load_game
    monkeypatch.setattr(game, "load_game", lambda env: (loads.append(env), load(env)))
    for seed in 5, 2**31 - 1, 0:
        assert_array_equal(ours.reset(seed=seed)[0], theirs.reset(seed=seed)[0])
        for action in np.random.default_rng(seed).integers(1, 4, 30):
            (seen, *rest), (expected, *others) = ours.step(action), theirs.step(action)
            assert np.array_equal(seen, expected) and rest == others
    assert loads.count(ours.unwrapped) == 1 and loads.count(theirs.unwrapped) == 3


def test_a_wrapper_below_the_preprocessing_still_sees_frames():
    class Watcher(gymnasium.ObservationWrapper):
        def observation(self, observation):
            shapes.add(observation.shape)

    shapes = set()
    Recipe(BREAKOUT, RAW, [Watcher, AtariPreprocessing]).make().reset(seed=0)
    assert shapes == {(210, 160, 3)}


@pytest.mark.parametrize(("wrappers", "lives"), [([], 5), ([FireToServe], 0)])
def test_breakout_goes_on_for_a_policy_that_never_fires(wrappers, lives):
    env = Recipe(BREAKOUT, RAW, [AtariPreprocessing, *wrappers]).make()
    env.reset(seed=0)
    assert min(env.step(0)[4]["lives"] for _ in range(130)) == lives


@pytest.mark.slow
def test_games_are_stepped_on_threads_with_the_same_result(monkeypatch):
    calls, step, seen = [], Threads.step, []
    monkeypatch.setattr(Threads, "step", lambda *arguments: calls.append(1) or step(*arguments))
    wrappers = AtariPreprocessing, FireToServe, lambda env: FrameStackObservation(env, 2)
    for cores in 1, 2:
        monkeypatch.setattr(runtime, "cores", lambda cores=cores: cores)
        probe = Probe(sampler=Rollouts(2, 6), action=2)
        seen.append(rollout(probe, BREAKOUT, env_kwargs=RAW, wrappers=wrappers, compile=False))
    tf.nest.map_structure(assert_array_equal, *seen)
    assert len(calls) == 6


@pytest.mark.slow
def test_the_dqn_preset_stores_each_frame_once_and_needs_no_trust():
    small = ["Rollouts.num_envs = 1", "NatureCNN.outputs = 8", "Replay.capacity = 640"]
    small += ["DQN.warmup_steps = 8", "DQN.batch_size = 2", "train.eval_max_steps = 3"]
    run = rlzoo.train("dqn_atari", small, total_steps=16, eval_every=0, compile=False)
    held = sum(x.nbytes for path, x in saved_tensors(run).items() if path.startswith("buffer0"))
    assert held < 1.2 * 640 * 84 * 84 and np.isfinite(run.metrics["train/loss"])
    (run.run_dir / "resolved.sig").unlink()
    assert rlzoo.evaluate(run, 1).lengths == [3]

import functools
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from toys import KEY

import rlzoo
from rlzoo.algorithms.dqn import DQN
from rlzoo.buffers import Hindsight, PrioritizedReplay, Replay
from rlzoo.buffers.windows import Window
from rlzoo.environments.goals import Judge
from rlzoo.maths import trees
from rlzoo.networks import MLP
from rlzoo.tasks import BitFlip

PLACE = Box(0, 99, (1,))


class Walk(gymnasium.Env):
    """Walks on by 1 for three steps. Being at the goal pays 1, and may end the episode."""

    observation_space = Dict(observation=PLACE, achieved_goal=PLACE, desired_goal=PLACE)
    action_space = Discrete(2)

    def __init__(self, ends_at_goal=False):
        self.ends_at_goal = ends_at_goal

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 1.0 * (achieved_goal == desired_goal)[..., 0]

    def compute_terminated(self, achieved_goal, desired_goal, info):
        """As PointMaze's does, it gives one answer for a whole batch."""
        return self.ends_at_goal and bool(np.linalg.norm(achieved_goal - desired_goal) == 0)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return at(0, 50), {}

    def step(self, action):
        self.place += 1
        return at(self.place, 50), 0.0, False, self.place == 3, {}


def at(place, goal):
    place, goal = (np.float32(x)[..., None] for x in np.broadcast_arrays(place, goal))
    return {"observation": place, "achieved_goal": place, "desired_goal": goal}


def drawn(buffer, env, places, goal=50, ending="truncated", size=3_000, **settings):
    """From episodes of three steps: each sample's place and goal, and the batch."""
    places = np.array(places)[:, None]
    ends = places % 10 == 2
    steps = {
        "observation": at(places, goal),
        "next_observation": at(places + 1, goal),
        "action": np.zeros(places.shape, np.int32),
        "reward": np.float32(places + 1 == goal),
        "first": places % 10 == 0,
        **{name: ends & (name == ending) for name in ("terminated", "truncated")},
    }
    steps = tf.nest.map_structure(tf.constant, steps)
    storage = buffer.init(trees.spec_of(trees.take(steps, [0])))
    for time in range(len(places)):
        storage = buffer.add(storage, trees.take(steps, [time]))
    judge = Judge(env, rlzoo.Spaces(env.observation_space, env.action_space))
    window = Window(hindsight=Hindsight(**settings), judge=judge)
    batch = buffer.sample_windows(storage, KEY, window, {}, size=size, gamma=0.9, progress=1.0)
    judge.raise_failure()
    batch = tf.nest.map_structure(np.array, batch)
    seen = batch["observation"]
    assert_array_equal(seen["desired_goal"], batch["next_observation"]["desired_goal"])
    return seen["achieved_goal"][:, 0], seen["desired_goal"][:, 0], batch


@pytest.mark.parametrize("kind", [Replay, PrioritizedReplay])
def test_four_in_five_get_a_goal_that_their_own_episode_reaches_later(kind):
    place, goal, batch = drawn(kind(6), Walk(), [0, 1, 2, 10, 11, 12])
    is_new = goal != 50
    assert_allclose(is_new.mean(), 0.8, atol=0.03)
    pairs = [(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)]
    assert {*zip(place[is_new], goal[is_new], strict=True)} == {
        (start + a, start + b) for start in (0, 10) for a, b in pairs
    }
    assert_array_equal(batch["reward"], goal == place + 1)
    successes = [batch["reward"][is_new & (place % 10 == x)].mean() for x in range(3)]
    assert_allclose(successes, [1 / 3, 1 / 2, 1], atol=0.06)
    assert not batch["terminated"].any()


def test_no_goal_comes_from_beyond_the_newest_step_or_the_horizon():
    place, goal, _ = drawn(Replay(4), Walk(), [0, 1, 2, 10, 11], goals=1e9)
    assert {*zip(place, goal, strict=True)} == {
        (1, 2),
        (1, 3),
        (2, 3),
        (10, 11),
        (10, 12),
        (11, 12),
    }
    place, goal, _ = drawn(Replay(3), Walk(), [0, 1, 2], goals=1e9, horizon=1)
    assert set(goal - place) == {1, 2}


@pytest.mark.parametrize("ends_at_goal", [False, True])
def test_n_step_returns_are_of_recomputed_rewards_and_terminations(ends_at_goal):
    place, goal, batch = drawn(Replay(3, n_step=3), Walk(ends_at_goal), [0, 1, 2], goals=1e9)
    assert_allclose(batch["reward"], 0.9 ** (goal - place - 1), rtol=1e-6)
    assert_array_equal(batch["terminated"], ends_at_goal)
    assert_array_equal(
        batch["next_observation"]["achieved_goal"][:, 0], goal if ends_at_goal else 3
    )


def test_an_end_holds_under_a_new_goal_only_if_the_old_goal_did_not_cause_it():
    judge = Judge(Walk(True), rlzoo.Spaces(Walk.observation_space, Walk.action_space))
    achieved, old, new = np.float32([[3, 3, 3], [3, 9, 9], [5, 5, 3]])[..., None]
    ended = np.array([True, True, False])
    paid, ends = judge(np.ones(3, bool), np.float32([1, 0, 0]), ended, achieved, old, old, new)
    assert_array_equal([paid, ends], [[0, 0, 1], [False, True, True]])


@pytest.mark.parametrize("reward", [0, 1])
def test_a_step_in_which_the_goal_moves_may_be_paid_for_either(reward):
    judge = Judge(Walk(), rlzoo.Spaces(Walk.observation_space, Walk.action_space))
    (here, there), no = np.float32([[[3]], [[9]]]), np.zeros(1, bool)
    assert judge(no, np.float32([reward]), no, here, here, there, here)[0] == reward
    judge.raise_failure()


@given(st.lists(st.booleans(), min_size=6, max_size=12), st.integers(1, 5), st.floats(0, 0.999))
def test_a_goal_is_always_from_the_steps_own_episode(opens, span, draw):
    sources = Hindsight().sources(tf.constant(opens)[:, None], span, 0, tf.constant([draw]))
    episodes = np.cumsum(opens)
    assert_array_equal(episodes[sources[:, 0]], episodes[:span])


class Wordy(Walk):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return info["distance"]


class Endless(Walk):
    compute_terminated = None


class Unlike(Walk):
    observation_space = Dict(achieved_goal=PLACE, desired_goal=Box(0, 99, (2,)))


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("CartPole-v1", "Dict observation with the keys 'achieved_goal' and 'desired_goal'"),
        (Wordy, "compute_reward must give one number .* KeyError: 'distance'"),
        (Endless, r"compute_terminated\(achieved_goal, desired_goal, info\), and it has none"),
        (Unlike, "of the same shape and type"),
    ],
)
def test_an_environment_without_the_goal_interface_is_refused(env, message):
    with pytest.raises(rlzoo.UsageError, match=message):
        rlzoo.train(algorithm=DQN(hindsight=Hindsight()), env=env, use_masks=False)
    assert not Path("runs").exists()


@pytest.mark.slow
def test_a_wrapper_that_changes_the_reward_stops_the_run():
    def shaped():
        return gymnasium.wrappers.TransformReward(Walk(), lambda reward: reward - 0.5)

    dqn = DQN(hindsight=Hindsight(), network=MLP(()), warmup_steps=0)
    with pytest.raises(rlzoo.RunError, match=r"paid -0\.5, and compute_reward gives 0"):
        rlzoo.train(algorithm=dqn, env=shaped, total_steps=64, compile=False)


@pytest.mark.slow
@pytest.mark.parametrize(("hindsight", "least", "most"), [(Hindsight(), 0.9, 1), (None, 0, 0.2)])
def test_bits_are_flipped_only_with_hindsight(hindsight, least, most):
    settings = {"batch_size": 64, "gamma": 0.9, "target_period": 64, "warmup_steps": 200}
    dqn = DQN(hindsight=hindsight, network=MLP((128,), "relu"), learning_rate=2e-3, **settings)
    env = functools.partial(BitFlip, 10)
    run = rlzoo.train(algorithm=dqn, env=env, total_steps=4_000, eval_every=4_000, eval_episodes=50)
    assert least <= run.metrics["eval/info/is_success"] <= most

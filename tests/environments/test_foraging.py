import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from rlzoo.compiled import Foraging
from rlzoo.core.errors import UsageError
from rlzoo.environments.factory import as_python
from rlzoo.maths.random import make_key

KEY = tf.constant(make_key(0))
CROWDED = {"size": 6, "players": 4, "food": 3, "cooperative": False}


def state_of(original):
    food = [[*cell, original.field[tuple(cell)]] for cell in np.argwhere(original.field)]
    state = {
        "players": [[*player.position, player.level] for player in original.players],
        "food": food + [[1, 1, 0]] * (original.max_num_food - len(food)),
        "total": [original.field.sum()],
    }
    return {name: tf.constant(np.int32([value])) for name, value in state.items()}


@pytest.mark.slow
@pytest.mark.parametrize("kwargs", [{}, CROWDED, {"size": 5, "food": 1, "partial": False}])
def test_the_twin_follows_lbforaging_through_whole_episodes(kwargs):
    twin, generator, endings = Foraging(**kwargs), np.random.default_rng(0), 0
    env = as_python(twin)

    @tf.function(jit_compile=True, autograph=False)
    def step(state, action):
        state, reward, terminated = twin.step(state, action, KEY)
        return state, twin.observe(state)["groups"][0][0], reward[0], terminated[0]

    def moves(original):
        """Mostly towards the first food, so that some is loaded."""
        goal = np.argwhere(original.field)[0]
        for player in original.players:
            down, right = goal - player.position
            towards = 1 + (down > 0) if abs(down) > abs(right) else 3 + (right > 0)
            wanted = 5 if abs(down) + abs(right) == 1 else towards
            yield generator.integers(6) if generator.random() < 0.4 else wanted

    for seed in range(25):
        env.reset(seed=seed)
        state = state_of(env.unwrapped)
        for time in range(1, twin.max_episode_steps + 1):
            action = np.int32(list(moves(env.unwrapped)))
            state, seen, reward, terminated = step(state, (action[None],))
            expected, expected_reward, ended, _, _ = env.step((action,))
            assert_allclose(reward, expected_reward, atol=1e-6)
            assert_array_equal(terminated.numpy() | (time == twin.max_episode_steps), ended)
            if ended.all():
                endings += time < twin.max_episode_steps
                break
            assert_array_equal(seen, expected["groups"][0])
    assert endings >= 10


@pytest.mark.parametrize("kwargs", [{}, CROWDED])
def test_the_twin_starts_as_lbforaging_does(kwargs):
    twin = Foraging(**kwargs)
    env = as_python(twin)
    theirs = [env.reset(seed=seed)[0]["groups"][0] for seed in range(2000)]
    ours = twin.observe(twin.reset(KEY, 20_000))["groups"][0]
    assert_allclose(np.mean(ours, 0), np.mean(theirs, 0), atol=0.15)
    assert_allclose(np.std(ours, 0), np.std(theirs, 0), atol=0.15)


@pytest.mark.parametrize("kwargs", [{"size": 4}, {"players": 1}, {"food": 2.5}])
def test_a_board_that_lbforaging_lacks_is_refused(kwargs):
    with pytest.raises(UsageError, match=r"lbforaging has no Foraging-2s-.*size from 5 to 19"):
        Foraging(**kwargs)


@pytest.mark.parametrize("name", ["cooperative", "partial"])
def test_text_is_not_taken_for_a_flag(name):
    with pytest.raises(UsageError, match=f"{name} must be True or False, not 'False'"):
        Foraging(**{name: "False"})

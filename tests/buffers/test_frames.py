import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from toys import KEY

from rlzoo import UsageError
from rlzoo.buffers import PrioritizedReplay, Replay
from rlzoo.maths import trees

DEPTH, ENVS, ROLLOUT = 3, 2, 4


def played(seed, steps, ending):
    """Stacks of random frames. A step's reward is its place among all steps."""
    generator = np.random.default_rng(seed)
    before, after = np.zeros((2, steps, ENVS, DEPTH, 1, 2), np.uint8)
    ends = generator.random((steps, ENVS)) < ending
    first = np.concatenate([np.ones((1, ENVS), bool), ends[:-1]])
    for time, env in np.ndindex(steps, ENVS):
        # Few values, so that frames are often equal by chance.
        start, new = generator.integers(2, size=(2, 1, 1, 2))
        before[time, env] = start if first[time, env] else after[time - 1, env]
        after[time, env] = np.concatenate([before[time, env, 1:], new])
    places = np.arange(steps * ENVS, dtype=np.float32).reshape(steps, ENVS)
    return {
        "observation": {"eye": before, "time": places},
        "next_observation": {"eye": after, "time": places},
        **{"reward": places, "terminated": ends, "truncated": ends & False, "first": first},
    }


def drawn(buffer, steps):
    storage = None
    for start in range(0, len(steps["reward"]), ROLLOUT):
        rollout = tf.nest.map_structure(
            lambda x, at=start: tf.constant(x[at : at + ROLLOUT]), steps
        )
        storage = buffer.add(storage or buffer.init(trees.spec_of(rollout)), rollout)
    sample = buffer.sample(storage, KEY, size=1_500, gamma=0.0, progress=1.0)
    return tf.nest.map_structure(np.asarray, sample)


@pytest.mark.parametrize("kind", [Replay, PrioritizedReplay])
@settings(max_examples=8)
@given(st.integers(0, 99), st.integers(1, 12), st.sampled_from([0, 0.3, 1]), st.integers(1, 2))
def test_every_draw_has_its_own_stacks_and_the_newest_steps_are_kept(
    kind, seed, rollouts, ending, n_step
):
    steps = played(seed, rollouts * ROLLOUT, ending)
    sample = drawn(kind(40, n_step, stacked_frames=True), steps)
    for key in "observation", "next_observation":
        places = sample[key]["time"].astype(int)
        assert_array_equal(sample[key]["eye"], steps[key]["eye"].reshape(-1, DEPTH, 1, 2)[places])
    held, count = np.unique(sample["observation"]["time"]), steps["reward"].size
    assert_array_equal(held, np.arange(count - len(held), count))
    assert len(held) == min(count, 40) or (ending > 0 and len(held) >= ROLLOUT * ENVS)


def test_short_episodes_oust_steps_whose_frames_are_gone():
    sample = drawn(Replay(40, stacked_frames=True), played(0, 48, 1))
    assert len(np.unique(sample["reward"])) < 40


def test_an_observation_without_stacks_is_refused():
    spec = dict.fromkeys(("observation", "reward"), tf.TensorSpec([4, 2]))
    with pytest.raises(UsageError, match=r"stacked_frames needs an observation \[frame"):
        Replay(stacked_frames=True).init(spec)

"""Sequences from replay, as a recurrent torso plays them again."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Discrete
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from toys import KEY, Counter, counter, fitted, started, tensors

from rlzoo import UsageError
from rlzoo.algorithms.dqn import DQN
from rlzoo.buffers import PrioritizedReplay, Replay
from rlzoo.maths import sum_tree, trees
from rlzoo.networks import MLP, Memory
from rlzoo.samplers import Rollouts


@dataclasses.dataclass(frozen=True)
class RunningSum(Memory):
    """h <- h + the sum of the inputs."""

    gates, vectors = 1, 1

    def init(self, key, inputs):
        layer = {"kernel": tf.ones([inputs, 1]), "bias": tf.zeros([1])}
        return {"input": [layer], "recurrent": tf.zeros([1, 1])}

    def gated(self, inputs, recurrent, state):
        return state + inputs + recurrent


def summing(length, burn_in=0, **settings):
    memory = RunningSum(1, length, burn_in)
    return DQN(memory=memory, network=MLP(()), normalize_observations=False, **settings)


def stored(buffer, rewards, ends=0, ending="terminated", stale=0):
    """Storage for [time, env] rewards. Each step observes 1, and a final observation is 10."""
    rewards = np.float32(rewards).reshape(len(rewards), -1)
    ends = np.broadcast_to(np.transpose(np.atleast_2d(ends)), rewards.shape) > 0
    first, sums = np.concatenate([np.ones_like(ends[:1]), ends[:-1]]), np.zeros_like(rewards)
    for time in range(1, len(rewards)):
        sums[time] = np.where(first[time], 0, sums[time - 1] + 1)
    steps = {
        "observation": np.ones_like(rewards)[..., None],
        "action": np.zeros(rewards.shape, np.int32),
        "reward": rewards,
        "next_observation": np.float32(np.where(ends, 10, 1))[..., None],
        **{name: ends & (name == ending) for name in ("terminated", "truncated")},
        "first": first,
        "carry": {"memory": {"policy": sums[..., None] + stale}},
        "own_reward": rewards,
    }
    steps = tf.nest.map_structure(tf.constant, steps)
    return buffer.add(buffer.init(trees.spec_of(steps)), steps)


def replayed(buffer, storage, length, burn_in=0, windows=200):
    """A batch, with the hidden state after each observation and after each next one."""
    dqn = fitted(summing(length, burn_in), Discrete(2))
    state, settings = dqn.init(KEY), {"size": windows * length, "gamma": 0.9, "progress": 1.0}
    batch = buffer.sample_windows(storage, KEY, dqn.window, state, **settings)
    seen, reads = dqn.actor.perceive(state, batch), {"now": dqn.torso.now, "next": dqn.torso.next}
    return batch | {k: read(state["params"], seen, "policy")[:, 0] for k, read in reads.items()}


def table(batch, *keys):
    """The different rows of some columns, in the order of the steps' own rewards."""
    columns = np.transpose([np.float32(batch[key]) for key in ("own_reward", *keys)])
    return np.unique(columns.round(4), axis=0)


@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_neither_a_sum_nor_the_memory_of_a_sequence_passes_an_episodes_end(ending):
    buffer = Replay(9, n_step=3)
    batch = replayed(buffer, stored(buffer, [1, 2, 100, 101], [0, 1, 0, 0], ending), length=4)
    assert_allclose(
        table(batch, "reward", "discount", ending, "now", "next"),
        [
            [1, 2.8, 0.81, 1, 1, 12],
            [2, 2, 0.9, 1, 2, 12],
            [100, 190.9, 0.81, 0, 1, 3],
            [101, 101, 0.9, 0, 2, 3],
        ],
        rtol=1e-6,
    )


def test_a_sequence_starts_from_its_stored_state_and_stops_at_the_write_head():
    buffer = Replay(4, n_step=2)
    batch = replayed(buffer, stored(buffer, [1, 2, 3, 4, 5, 6]), length=2)
    expected = [[3, 6.6, 3, 5], [4, 8.5, 4, 6], [5, 10.4, 5, 7], [6, 6, 6, 7]]
    assert_allclose(table(batch, "reward", "now", "next"), expected, rtol=1e-6)


def test_fewer_steps_than_a_sequence_are_repeated_and_nothing_is_padded():
    buffer = Replay(1_000, n_step=2)
    batch = replayed(buffer, stored(buffer, [[1, -1], [2, -2], [3, -3]]), length=8, burn_in=5)
    expected = [[1, 2.8, 1, 1], [2, 4.7, 2, 1], [3, 3, 3, 1]]
    mirrored = np.multiply(expected[::-1], [-1, -1, 1, 1])
    assert_allclose(table(batch, "reward", "now", "weight"), [*mirrored, *expected], rtol=1e-6)


@pytest.mark.parametrize(("burn_in", "errors"), [(1, {0, 100}), (2, {0})])
def test_a_burn_in_that_reaches_the_episodes_start_mends_a_stale_state(burn_in, errors):
    buffer, rewards = Replay(9), np.arange(6)
    batch = replayed(buffer, stored(buffer, rewards, rewards == 2, stale=100), 1, burn_in)
    assert set(np.array(batch["now"] - batch["own_reward"] % 3 - 1)) == errors


def test_no_memory_crosses_a_gap_that_damage_has_left():
    buffer = Replay(6)
    storage = tf.nest.map_structure(np.array, stored(buffer, [1, 2, 3, 4, 5, 6]))
    lost = tf.nest.map_structure(lambda leaf: np.zeros(leaf.shape[:1], bool), storage)
    lost["steps"]["reward"][2:4] = True
    mended = tf.nest.map_structure(tf.constant, buffer.salvage(storage, lost).storage)
    assert_array_equal(table(replayed(buffer, mended, 4), "now"), [[1, 1], [2, 2], [5, 1], [6, 2]])


def test_the_steps_of_a_sequence_share_one_priority_and_its_burn_in_keeps_its_own():
    buffer = PrioritizedReplay(3, alpha=1)
    storage = stored(buffer, [1, 2, 3, 4, 5, 6])
    batch = replayed(buffer, storage, length=2, burn_in=1, windows=1)
    storage = buffer.update(storage, batch, {"td_error": tf.constant([1.0, -3])})
    assert_allclose(sum_tree.get(storage["priorities"], tf.range(3)), [1, 2.9, 2.9], rtol=1e-5)


def test_a_buffer_too_short_for_a_sequence_is_refused():
    dqn = summing(8, 3, buffer=Replay(20), sampler=Rollouts(2, 1))
    with pytest.raises(UsageError, match=r"holds 10 steps of each environment.* has 11"):
        started(dqn, Counter)


@pytest.mark.slow
@given(st.integers(0, 9_999), st.sampled_from([Replay, PrioritizedReplay]))
def test_sequences_match_a_plain_list_of_steps(seed, kind):
    generator = np.random.default_rng(seed)
    envs, n_step, length, burn_in, spare = generator.integers([1, 1, 1, 0, 0], 4).tolist()
    rows, count = length + burn_in + spare, int(generator.integers(1, 13))
    ends, rewards = generator.random((count, envs)) < 0.3, np.arange(count * envs).reshape(-1, envs)
    expected = []
    # Once the ring has turned, its oldest steps serve only as a burn-in.
    for time in range(count - rows + burn_in if count > rows else 0, count):
        for env in range(envs):
            first = last = time
            while first and not ends[first - 1, env]:
                first -= 1
            while last + 1 < min(time + n_step, count) and not ends[last, env]:
                last += 1
            total = sum(0.9 ** (t - time) * rewards[t, env] for t in range(time, last + 1))
            states = time - first + 1, last - first + 1 + (10 if ends[last, env] else 1)
            expected.append([rewards[time, env], total, 0.9 ** (last + 1 - time), *states])
    buffer = kind(rows * envs, n_step)
    batch = replayed(buffer, stored(buffer, rewards, ends.T), length, burn_in, windows=500)
    assert_allclose(table(batch, "reward", "discount", "now", "next"), expected, atol=1e-3)


@pytest.mark.slow
def test_the_hidden_state_goes_on_from_warm_up_to_learning_and_training_repeats_it():
    """Observations count from 0, and from the second step the last action adds its one-hot."""
    dqn = summing(4, 1, previous_action=True, learning_rate=0, batch_size=4, warmup_steps=2)
    dqn = dataclasses.replace(dqn, sampler=Rollouts(1, 2), buffer=Replay(6))
    trainer = started(dqn, counter(length=4), compile=False)
    for _ in range(3):
        trainer.iterate()
    dqn, (state, storage) = trainer.algorithm, (tensors(trainer), tensors(trainer, "buffer0"))
    carry, action = storage["steps"]["carry"], storage["steps"]["action"].ravel()
    assert_array_equal(carry["memory"]["policy"].ravel(), [0, 0, 2, 5, 0, 0])
    assert_array_equal(carry["previous_action"][1:4, 0], np.eye(2)[action[:3]])

    state, storage = tf.nest.map_structure(tf.constant, (state, storage))
    settings = {"size": 99, "gamma": 0.9, "progress": 1.0}
    batch = dqn.buffer.sample_windows(storage, KEY, dqn.window, state, **settings)
    batch = dqn.actor.perceive(state, batch)
    for read, sums in [(dqn.torso.now, [0, 2, 5, 9, 0, 2]), (dqn.torso.next, [2, 5, 9, 14, 2, 5])]:
        found = read(state["params"], batch, "policy")[:, 0]
        assert_array_equal(found, np.take(sums, batch["index"]))

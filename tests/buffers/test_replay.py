import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given
from hypothesis import strategies as st
from marks import exhaustive
from numpy.testing import assert_allclose, assert_array_equal
from toys import KEY, AnySpaces, Counter, started, tensors

from rlzoo import UsageError
from rlzoo.algorithms.base.off_policy import bootstrapped
from rlzoo.algorithms.dqn import DQN
from rlzoo.algorithms.sac import SAC
from rlzoo.algorithms.td3 import TD3
from rlzoo.buffers import PrioritizedReplay, Replay
from rlzoo.maths import sum_tree, trees
from rlzoo.samplers import Rollouts

both_kinds = pytest.mark.parametrize("kind", [Replay, PrioritizedReplay])


def filled(buffer, rewards, terminated=None, truncated=None, rollout_length=1):
    """Storage for [time, env] rewards. A step observes its reward, and next minus that."""
    rewards = np.float32(rewards).reshape(len(rewards), -1)
    terminated, truncated = (
        np.zeros(rewards.shape, bool) if flags is None else np.reshape(flags, rewards.shape) > 0
        for flags in (terminated, truncated)
    )
    steps = {"observation": rewards, "reward": rewards, "next_observation": -rewards}
    steps |= {"terminated": terminated, "truncated": truncated}
    steps["first"] = np.concatenate([np.ones_like(terminated[:1]), (terminated | truncated)[:-1]])
    storage = buffer.init(trees.spec_of(steps))
    for start in range(0, len(rewards), rollout_length):
        rollout = {key: tf.constant(x[start : start + rollout_length]) for key, x in steps.items()}
        storage = buffer.add(storage, rollout)
    return storage


def draw(buffer, storage, size=400, progress=1.0):
    return buffer.sample(storage, KEY, size=size, gamma=0.9, progress=progress)


def by_observation(sample, values):
    return dict(
        zip(sample["observation"].numpy().tolist(), np.asarray(values).tolist(), strict=True)
    )


@both_kinds
@pytest.mark.parametrize(("ending", "target"), [("terminated", 2.8), ("truncated", 10.9)])
def test_an_n_step_return_stops_at_the_episodes_end(kind, ending, target):
    buffer = kind(capacity=9, n_step=3)
    sample = draw(buffer, filled(buffer, [1, 2, 100, 101], **{ending: [0, 1, 0, 0]}))
    assert by_observation(sample, bootstrapped(sample, 10.0))[1] == pytest.approx(target)
    assert by_observation(sample, sample["next_observation"])[1] == -2


@both_kinds
@pytest.mark.parametrize("rollout_length", [1, 4, 6])
def test_a_window_never_crosses_the_write_head(kind, rollout_length):
    buffer = kind(capacity=4, n_step=2)
    sample = draw(buffer, filled(buffer, [1, 2, 3, 4, 5, 6], rollout_length=rollout_length))
    assert by_observation(sample, sample["reward"]) == pytest.approx(
        {3: 6.6, 4: 8.5, 5: 10.4, 6: 6}
    )
    assert by_observation(sample, sample["discount"]) == pytest.approx(
        {3: 0.81, 4: 0.81, 5: 0.81, 6: 0.9}
    )


@both_kinds
def test_neither_empty_slots_nor_another_environments_steps_are_drawn(kind):
    buffer = kind(capacity=1_000, n_step=2)
    sample = draw(buffer, filled(buffer, [[1, -1]] * 3))
    assert np.unique(sample["reward"]) == pytest.approx([-1.9, -1, 1, 1.9])


@given(
    st.data(),
    st.sampled_from([Replay, PrioritizedReplay]),
    st.integers(1, 3),
    st.integers(1, 4),
    st.integers(1, 6),
)
def test_samples_match_a_plain_list_of_steps(data, kind, envs, n_step, rows):
    done = np.array(
        data.draw(
            st.lists(st.lists(st.booleans(), min_size=envs, max_size=envs), min_size=1, max_size=12)
        )
    )
    rewards = np.arange(1, done.size + 1).reshape(done.shape)
    expected = {}
    for time, env in np.ndindex(done.shape):
        last = time
        while last + 1 < min(time + n_step, len(done)) and not done[last, env]:
            last += 1
        total = sum(0.9 ** (t - time) * rewards[t, env] for t in range(time, last + 1))
        if time >= len(done) - rows:
            expected[rewards[time, env]] = [
                total,
                0.9 ** (last + 1 - time),
                -rewards[last, env],
                done[last, env],
            ]
    buffer = kind(capacity=rows * envs, n_step=n_step)
    sample = draw(
        buffer, filled(buffer, rewards, done, rollout_length=data.draw(st.integers(1, 8)))
    )
    found = by_observation(
        sample,
        np.transpose(
            [sample[key] for key in ("reward", "discount", "next_observation", "terminated")]
        ),
    )
    assert found.keys() == expected.keys()
    assert_allclose([found[key] for key in expected], list(expected.values()), rtol=1e-5)


def test_priorities_give_the_papers_probabilities_and_weights():
    buffer = PrioritizedReplay(capacity=3, alpha=1)
    errors = {"td_error": tf.constant([1.0, -3, 4])}
    storage = buffer.update(
        filled(buffer, [1, 2, 3]), {"index": tf.range(3, dtype=tf.int64)}, errors
    )
    sample = draw(buffer, storage, size=20_000)
    assert_allclose(np.bincount(sample["index"]) / 20_000, [0.125, 0.375, 0.5], atol=0.012)
    assert by_observation(sample, sample["weight"]) == pytest.approx(
        {1: 1, 2: 1 / 3, 3: 1 / 4}, rel=1e-5
    )
    early = draw(buffer, storage, progress=0.0)
    assert by_observation(early, early["weight"])[3] == pytest.approx(0.25**0.4, rel=1e-5)

    storage = buffer.add(storage, trees.take(storage["steps"], [0]))
    assert_allclose(sum_tree.get(storage["priorities"], tf.range(3)), [4, 3, 4], rtol=1e-5)


SPACES = Dict(
    image=Box(0, 255, (2, 2, 1), np.uint8),
    rest=Tuple([Discrete(3, start=2), MultiBinary(2), MultiDiscrete([2, 3])]),
)


@pytest.mark.slow
@both_kinds
@pytest.mark.parametrize(
    ("algorithm", "action_space"),
    [
        (SAC, Box(0, 5, (2, 3))),
        (SAC, Discrete(3, start=-1)),
        exhaustive(TD3, Box(-1, 3, (1,), np.float64)),
        (DQN, Discrete(3, start=-1)),
    ],
)
def test_any_buffer_goes_with_any_algorithm_on_nested_observations(kind, algorithm, action_space):
    settings = {
        "sampler": Rollouts(3, 2),
        "warmup_steps": 6,
        "batch_size": 8,
        "normalize_observations": True,
    }
    trainer = started(
        algorithm(buffer=kind(20, n_step=2), **settings), lambda: AnySpaces(SPACES, action_space)
    )
    updates = sum(trainer.iterate().updates for _ in range(5))
    storage = tensors(trainer, "buffer0")
    assert updates >= 12 and trainer.backends == ["LiteRT"]
    assert storage["steps"]["observation"]["image"].dtype == np.uint8
    assert_array_equal(np.unique(storage["steps"]["observation"]["rest"][0]), [2, 3, 4])
    actions = storage["steps"]["action"]  # In the policy's units.
    assert (
        set(actions.ravel()) == {0, 1, 2}
        if isinstance(action_space, Discrete)
        else np.abs(actions).max() <= 1
    )
    if kind is PrioritizedReplay:
        assert len(np.unique(storage["priorities"][0])) > 5


@pytest.mark.slow
@both_kinds
def test_a_buffer_takes_little_more_than_its_raw_data(kind):
    trainer = started(DQN(buffer=kind(capacity=100_000, n_step=3)), "CartPole-v1")
    raw = 100_000 * (16 + 16 + 4 + 4 + 1 + 1)
    assert (
        raw < sum(leaf.nbytes for leaf in tf.nest.flatten(tensors(trainer, "buffer0"))) < 1.2 * raw
    )


@pytest.mark.slow
def test_a_large_buffer_is_changed_in_place():
    def addresses():
        leaves = tf.nest.flatten(trainer.snapshot()["tensors"]["buffer0"])
        return [leaf.ctypes.data for leaf in leaves if leaf.size > 100_000]

    trainer = started(DQN(buffer=PrioritizedReplay(capacity=200_000), warmup_steps=0), Counter)
    trainer.iterate()
    before = addresses()
    trainer.iterate()
    assert len(before) == 8 and addresses() == before


def test_priorities_need_errors_from_the_algorithm():
    @dataclasses.dataclass(frozen=True)
    class Silent(DQN):
        def optimize_policy(self, state, feed, key):
            return state, {}

    with pytest.raises(UsageError, match=r"needs the output 'td_error'.*@Replay\(\)"):
        started(Silent(buffer=PrioritizedReplay(9)), Counter)

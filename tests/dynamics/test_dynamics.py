"""The dynamics ensemble, its data, and rollouts inside it."""

import dataclasses

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from toys import KEY, assert_gradient

from rlzoo import Spaces
from rlzoo.buffers import Dataset, EpisodeStarts, RecentRollouts
from rlzoo.dynamics import (
    Dynamics,
    Ensemble,
    ModelRollouts,
    hopper_terminated,
    pendulum_reward,
    walker2d_terminated,
)
from rlzoo.maths import gradients, holdout, random, trees
from rlzoo.networks import MLP

LINE = Spaces(Box(-np.inf, np.inf, (1,)), Box(-1, 1, (1,)))


def linear(shifts, spaces=LINE, slope=0.0, **settings):
    """A model whose member i predicts s' = s + shifts[i] + slope * a, reward 1 and no end."""
    dynamics = Dynamics(
        Ensemble(members=len(shifts), gaussian=False, network=MLP(()), **settings), spaces
    )
    state, size = dynamics.init(KEY), dynamics.size
    kernel, bias = (np.zeros(state["weights"][0][k].shape, np.float32) for k in ("kernel", "bias"))
    kernel[:, size, 0], bias[:, 0] = slope, shifts
    bias[:, size:] = 1.0
    return dynamics, {
        **state,
        "weights": [{"kernel": tf.constant(kernel), "bias": tf.constant(bias)}],
    }


def imagined(dynamics, state, horizon, start=None, elite=None, progress=0.0):
    start = tf.zeros([40, 1]) if start is None else start

    def act(observation, key):
        count = tf.nest.flatten(observation)[0].shape[0]
        return tf.zeros([count, *dynamics.spaces.action_spec.shape]), {}

    feed = {"observation": start, "progress": progress}
    return ModelRollouts(horizon=horizon).rollout(dynamics, state, act, feed, KEY, elite)


def stored(rollout, buffer=None):
    """The rows that a dataset keeps of a rollout, and all that its storage then holds."""
    buffer = buffer or Dataset(1000)
    held = buffer.add(buffer.init(trees.spec_of(rollout)), rollout)
    data = buffer.sample(held, KEY, size=None, gamma=1, progress=0)
    count = int(data.pop("count"))
    return tf.nest.map_structure(lambda x: x[:count].numpy(), data), held


def noisy_steps(count, capacity=None):
    """s' = s + 0.1 a + noise of deviation 0.02, near s = 100. It pays 3 a, and ends if a > 0.5."""
    generator, rows = np.random.default_rng(0), capacity or count
    s, a = 100 + generator.normal(size=(rows, 1)), generator.uniform(-1, 1, (rows, 1))
    after = s + 0.1 * a + generator.normal(0, 0.02, (rows, 1))
    data = {"observation": s, "action": a, "next_observation": after, "reward": 3 * a[:, 0]}
    data = {key: np.float32(x) for key, x in data.items()}
    for x in data.values():
        x[count:] = np.nan
    return tf.nest.map_structure(tf.constant, {**data, "terminated": a[:, 0] > 0.5, "count": count})


def fit(dynamics, state, data):
    return tf.function(dynamics.fit, jit_compile=True, autograph=False)(state, data, KEY)


@given(st.integers(1, 6), st.lists(st.lists(st.booleans(), min_size=1, max_size=9), max_size=4))
def test_a_dataset_keeps_the_latest_valid_rows(capacity, masks):
    buffer, expected = Dataset(capacity), []
    held = buffer.init({"id": tf.TensorSpec([1, 1]), "valid": tf.TensorSpec([1, 1], tf.bool)})
    for index, mask in enumerate([[True] * capacity, *masks]):
        ids = np.where(mask, 100.0 * index + np.arange(len(mask)), np.nan).astype(np.float32)
        held = buffer.add(held, {"id": tf.constant([ids]), "valid": tf.constant([mask])})
        expected += ids[mask].tolist()
    data = buffer.sample(held, KEY, size=None, gamma=1, progress=0)
    assert data["count"] == capacity and np.isfinite(data["id"]).all()
    assert sorted(data["id"][:capacity]) == expected[-capacity:]
    assert set(buffer.sample(held, KEY, size=99, gamma=1, progress=0)["id"].numpy()) == set(
        expected[-capacity:]
    )


@pytest.mark.slow
@given(st.integers(10, 300), st.sampled_from([0.1, 0.2, 0.5]), st.integers(1, 40))
def test_a_rows_side_is_fixed_and_each_epoch_visits_every_training_row(count, share, size):
    def sides(count):
        both = holdout.split({"id": tf.range(400), "count": tf.constant(count)}, share)
        return both[0], *(set(rows.take(tf.range(rows.count))["id"].numpy()) for rows in both)

    (training, trained_on, held_out), (_, later, later_held_out) = sides(count), sides(400)
    assert trained_on <= later and held_out <= later_held_out and not later & later_held_out
    assert max(trained_on | held_out) < count and len(later_held_out) == 400 * share
    steps = tf.range(training.batches(size + count // 8))
    epoch = [
        training.take(training.minibatch(KEY, step, size + count // 8))["id"] for step in steps
    ]
    assert set(np.concatenate(epoch)) == trained_on


def test_the_held_out_rows_do_not_fall_into_step_with_episodes():
    _, held_out = holdout.split({"id": tf.range(1000), "count": tf.constant(1000)}, 0.2)
    assert np.bincount(held_out.take(tf.range(200))["id"] % 5).min() > 25


def test_epochs_differ_in_their_batches_and_members_in_their_data_and_weights():
    ensemble = Ensemble(members=2, batch_size=25, network=MLP((3,)))
    rows = holdout.Rows((), tf.constant(100))
    epochs = np.array([ensemble.draw(rows, 2, KEY, tf.constant(step)) for step in range(8)])
    first, second = epochs[:4, 0], epochs[4:, 0]
    assert not any(sorted(a) == sorted(b) for a in first for b in second)
    assert sorted(first.ravel()) == sorted(second.ravel())
    assert 50 < len(set(first.ravel())) < 80 and set(first.ravel()) != set(epochs[:4, 1].ravel())
    kernel = ensemble.init(KEY, 2, 1)["weights"][0]["kernel"]
    assert not np.allclose(kernel[0], kernel[1])


def test_moments_cover_the_filled_rows_and_spare_a_constant_column():
    values = np.float32([[100.1, x] for x in range(600)] + [[np.nan] * 2] * 9)
    moments = holdout.Rows(tf.constant(values), tf.constant(600)).moments(tf.identity)
    assert_allclose(moments["mean"], [100.1, 299.5], rtol=1e-5)
    assert_allclose(moments["deviation"], [1, np.arange(600).std()], rtol=1e-5)


@pytest.mark.slow
def test_a_gaussian_ensemble_learns_mean_deviation_reward_and_termination_far_from_zero():
    settings = {"network": MLP((32,), "silu", "glorot"), "learning_rate": 3e-3, "patience": 20}
    dynamics = Dynamics(Ensemble(members=3, elites=2, max_epochs=60, **settings), LINE)
    state, outputs = fit(dynamics, dynamics.init(KEY), noisy_steps(3000, capacity=4000))
    assert outputs["model_error"] < 0.06
    s, elite = tf.fill([4000, 1], 100.0), tf.range(4000) % 2
    for a in (-0.5, 0.8):
        action = tf.fill([4000, 1], a)
        drawn = dynamics.step(state, s, action, elite, KEY)
        assert_allclose(np.mean(drawn["next_observation"]), 100 + 0.1 * a, atol=0.004)
        assert_allclose(np.std(drawn["next_observation"]), 0.02, rtol=0.15)
        assert_allclose(np.mean(drawn["reward"]), 3 * a, atol=0.05)
        assert np.mean(drawn["terminated"] == (a > 0.5)) > 0.98

    def sampled(action):
        return dynamics.step(state, s, action, elite, KEY)["next_observation"]

    def retraced(action):
        return dynamics.retrace(state, {**drawn, "observation": s, "action": taken}, action, elite)[
            0
        ]

    # With the noise that was drawn, the differentiable path is the sampling path.
    taken = tf.identity(action + 0)
    slopes = [
        gradients.gradient(lambda a, f=f: (tf.reduce_sum(f(a)), ()), action)[0]
        for f in (sampled, retraced)
    ]
    assert_allclose(*slopes, atol=1e-4)
    assert_allclose(np.mean(slopes[0]), 0.1, atol=0.02)


@pytest.mark.slow
def test_a_rare_termination_is_learnt_from_where_a_step_arrives():
    spaces, actions, before, after, reward, ended = played("InvertedPendulum-v5", 1500, scale=0.05)
    data = {"observation": before, "action": actions, "next_observation": after, "reward": reward}
    dynamics = Dynamics(Ensemble(members=1, network=MLP((32, 32), "silu", "glorot")), spaces)
    data |= {"terminated": ended > 0, "count": tf.constant(1000)}
    state, _ = fit(dynamics, dynamics.init(KEY), data)
    imagined = dynamics.step(state, before, actions, tf.zeros([1500], tf.int32), KEY)["terminated"]
    imagined, ended = imagined.numpy()[1000:], ended.numpy()[1000:] > 0
    assert ended.mean() < 0.06 and imagined[ended].mean() > 0.5 and imagined[~ended].mean() < 0.03


def test_a_rule_can_end_an_episode_for_leaving_the_observation_space():
    spaces = Spaces(Box(-1, 1, (1,)), LINE.action)
    model = linear([0.7], spaces, terminated=lambda s, a, after: tf.abs(after[:, 0]) > 1)
    rows, _ = stored(imagined(*model, 5, tf.zeros([1, 1]))[0])
    assert rows["terminated"].tolist() == [False, True] and rows["next_observation"][1] == 1


def test_recent_rollouts_are_kept_whole_whatever_their_length():
    buffer, held = RecentRollouts(2), None
    for index, length in enumerate([4, 4, 1, 2]):
        valid = tf.range(4)[:, None] < length
        rollout = {"reward": 10.0 * index + tf.range(4.0)[:, None], "valid": valid}
        held = buffer.add(held or buffer.init(trees.spec_of(rollout)), rollout)
    drawn = buffer.sample(held, KEY, size=99, gamma=1, progress=0)["reward"]
    assert set(drawn.numpy()) == {20, 30, 31}


@pytest.mark.slow
def test_a_fit_stops_at_its_limits_and_keeps_each_members_best():
    dynamics, state = linear([0.0, 0.0, np.nan], elites=2, max_epochs=3, learning_rate=0.02)
    data = noisy_steps(500)
    fitted, outputs = fit(dynamics, state, data)
    assert outputs["model_epochs"] == 3 and fitted["elites"].numpy().tolist() == [0, 1]

    # Steps this large only do harm.
    reckless = dataclasses.replace(dynamics.ensemble, learning_rate=1e3, patience=2, max_epochs=99)
    again, later = fit(Dynamics(reckless, LINE), fitted, data)
    assert later["model_epochs"] == 2 and later["model_error"] == outputs["model_error"]
    assert_array_equal(again["weights"][0]["kernel"], fitted["weights"][0]["kernel"])


def test_a_wide_column_does_not_choose_the_elites():
    dynamics, state = linear([0.0, 0.0])
    state["targets"] = {"mean": tf.zeros(2), "deviation": tf.constant([1.0, 1000.0])}
    state["weights"][0]["bias"] = tf.constant([[1.0, 0.0], [0.0, 0.1]])
    batch = {"inputs": tf.zeros([1, 2]), "targets": tf.zeros([1, 2])}
    errors = dynamics.ensemble.errors(state, batch)[:, 0]
    assert_allclose(errors, [0.5, 0.005], rtol=1e-5)


@pytest.mark.parametrize("gaussian", [False, True])
def test_the_ensembles_gradient_matches_finite_differences(gaussian):
    ensemble = Ensemble(members=2, gaussian=gaussian, network=MLP((4,)))
    state = ensemble.init(KEY, 3, 2)
    batch = {"inputs": random.uniform(KEY, [2, 7, 3]), "targets": random.normal(KEY, [2, 7, 2])}

    def loss(weights):
        return ensemble.loss({**state, "weights": weights}, batch)

    weights = state["weights"]
    assert_gradient(loss, weights, gradients.gradient(lambda w: (loss(w), ()), weights)[0])


def test_only_elites_predict_and_a_path_stops_when_it_terminates():
    dynamics, state = linear(
        [1000, 1, np.nan, 1.5], elites=2, terminated=lambda s, a, t: t[:, 0] >= 2
    )
    state["elites"] = dynamics.ensemble.choose_elites(tf.constant([0.3, 0.1, 0.9, 0.2]))
    assert state["elites"].numpy().tolist() == [1, 3]
    rollout, outputs = imagined(dynamics, state, horizon=5)
    moves = (rollout["next_observation"] - rollout["observation"]).numpy()[:2, :, 0]
    assert set(moves.ravel()) == {1, 1.5} and (moves[0] != moves[1]).any()
    assert outputs["model_path_length"] == 2
    assert_allclose(0.9 ** np.arange(5) @ rollout["reward"].numpy(), 1.9)
    rows, _ = stored(rollout)
    assert rows["terminated"].tolist() == [False] * 40 + [True] * 40 and not rows["truncated"].any()


def test_the_horizon_truncates_and_follows_its_schedule():
    for progress, steps in [(0.0, 1), (0.49, 2), (0.5, 3), (1.0, 5)]:
        rollout, _ = imagined(*linear([1.0]), {0: 1, 1: 5}, tf.zeros([1, 1]), progress=progress)
        rows, _ = stored(rollout)
        assert rows["truncated"].tolist() == [False] * (steps - 1) + [True]
        assert not rows["terminated"].any()
    assert stored(rollout, EpisodeStarts())[0]["observation"].tolist() == [[0]]


def test_paths_that_end_at_once_store_one_row_each_and_tasks_keep_their_member():
    ending = linear([1.0], terminated=lambda s, a, t: tf.ones_like(s[:, 0]))
    assert [len(stored(imagined(*ending, k)[0])[0]["reward"]) for k in (1, 7)] == [40, 40]
    rollout, _ = imagined(*linear([0, 1, 2]), 4, tf.zeros([3, 1]), elite=tf.range(3))
    assert_array_equal(rollout["next_observation"][..., 0], np.outer([1, 2, 3, 4], [0, 1, 2]))


@pytest.mark.parametrize("fault", [np.nan, np.inf, 3e38])
@pytest.mark.parametrize("compiled", [False, True])
def test_a_diverging_model_stores_nothing_that_is_not_finite(fault, compiled):
    model = linear([1.0, fault], reward=lambda s, a, t: t[:, 0] ** 9)

    def roll():
        return imagined(*model, horizon=6)

    rollout, outputs = (
        tf.function(roll, jit_compile=True, autograph=False)() if compiled else roll()
    )
    rows, held = stored(rollout)
    assert all(np.isfinite(leaf).all() for leaf in tf.nest.flatten((held, rollout)))
    assert len(rows["reward"]) and np.abs(rows["next_observation"]).max() <= 100
    assert (outputs["model_diverged"] > 0.9) == (fault != 3e38)


def test_predictions_keep_the_form_and_the_bounds_of_their_space():
    spaces = Spaces(Dict(b=Box(-1, 1, (2, 2)), a=Box(0, 3, ())), Discrete(2))
    start = {"a": tf.constant([2.0]), "b": tf.fill([1, 2, 2], 0.5)}
    dynamics, state = linear([5.0], spaces)
    after = dynamics.step(state, start, tf.constant([1]), tf.constant([0]), KEY)["next_observation"]
    assert after["a"] == 3 and np.array_equal(after["b"], start["b"])


def played(name, steps, scale=1.0):
    """Real transitions, with actions in the policy's units that go out of range too."""
    env, generator, rows = gymnasium.make(name), np.random.default_rng(0), []
    spaces, (observation, _) = Spaces(env.observation_space, env.action_space), env.reset(seed=0)
    actions = np.float32(generator.normal(0, scale, (steps, *env.action_space.shape)))
    for sent in spaces.to_environment(tf.constant(actions)).numpy():
        after, reward, terminated, truncated, _ = env.step(sent)
        rows.append((observation, after, reward, terminated))
        observation = env.reset()[0] if terminated or truncated else after
    return (
        spaces,
        tf.constant(actions),
        *(tf.constant(np.float32(x)) for x in zip(*rows, strict=True)),
    )


def test_the_known_reward_is_pendulums():
    spaces, actions, before, _, rewards, _ = played("Pendulum-v1", 300)
    dynamics, state = linear([0.0], spaces, reward=pendulum_reward)
    found = dynamics.step(state, before, actions, tf.zeros([300], tf.int32), KEY)["reward"]
    assert_allclose(found, rewards, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "rule"), [("Hopper-v5", hopper_terminated), ("Walker2d-v5", walker2d_terminated)]
)
def test_the_known_terminations_are_mujocos_and_end_a_runaway(name, rule):
    spaces, actions, before, after, _, terminated = played(name, 500)
    assert np.sum(terminated) > 5
    assert_array_equal(rule(before, actions, after), terminated)
    start = np.array(before[:2])
    start[1, -1] = -200
    rollout, _ = imagined(*linear([0.0], spaces, terminated=rule), 3, tf.constant(start))
    assert np.sum(rollout["valid"], axis=0).tolist() == [3, 1]

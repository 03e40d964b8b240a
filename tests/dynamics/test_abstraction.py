"""Model learning: the prior, the abstract model, planning, and the two tasks."""

import dataclasses
import itertools
import json

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from feature_toys import Doors
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toys import KEY, assert_gradient, assert_same_run, counter, fitted, rows, watched

import rlzoo
from rlzoo.algorithms.model_learning import ModelLearning
from rlzoo.buffers import Dataset, Replay
from rlzoo.dynamics.abstraction import model
from rlzoo.dynamics.abstraction.evaluation import purity
from rlzoo.dynamics.abstraction.prior import Prior
from rlzoo.maths import gradients, random
from rlzoo.networks import MLP
from rlzoo.tasks import ColumnWorld, Pucks

LOSSES = ["likelihood", "ad_hoc"]
ORACLE = [[1, 0], [0.5, 0.5]], [0, 0], [0.2, 0.5], [[0.8, 0.2], [0.5, 0.5]]
SMALL = MLP((5,), initializer="fan_in")
TINY = ModelLearning(
    network=SMALL,
    encoder_network=SMALL,
    latent_size=2,
    states=3,
    warmup_steps=64,
    batch_size=8,
    encoder_batch_size=8,
    encoder_updates=200,
    refinement_updates=200,
    teacher_share=0.5,
    buffer=Replay(500),
    dataset=Dataset(500),
)


def planned(abstract, gamma=0.9):
    return tf.function(model.plan, autograph=False)(abstract, gamma).numpy()


@pytest.mark.parametrize(
    ("loss", "rewards", "transitions"),
    [
        ("likelihood", [0.3, 0.5], [[0.7, 0.3], [0.5, 0.5]]),
        ("ad_hoc", [0.2, 0.8], [[0.8, 0.2], [0.2, 0.8]]),
    ],
)
def test_the_oracle_case(loss, rewards, transitions):
    found = rlzoo.learn_model(*ORACLE, loss=loss)
    assert_allclose(found.rewards[:, 0], rewards, atol=1e-5)
    assert_allclose(found.transitions[:, 0], transitions, atol=1e-5)


@settings(max_examples=4)
@given(st.integers(0, 999), st.sampled_from(LOSSES))
def test_no_nearby_model_has_a_lower_loss(seed, loss):
    generator = np.random.default_rng(seed)
    p, next_p = generator.dirichlet([0.3] * 3, (2, 8))
    reward, ended = generator.normal(0, 10, 8), np.arange(8) < 2
    found = rlzoo.learn_model(p, [0] * 8, reward, next_p, ended, loss=loss)

    def total(r, t):
        if loss == "ad_hoc":
            return np.sum((reward - p @ r) ** 2) + np.sum((next_p - p @ t)[~ended] ** 2)
        return np.sum(p * (reward[:, None] - r) ** 2) - np.sum(
            (p.T[:, 2:] @ next_p[2:]) * np.log(t)
        )

    r, t = found.rewards[:, 0], found.transitions[:, 0]
    assert t.min() >= 0 and np.allclose(t.sum(axis=1), 1)
    for _ in range(50):
        assert total(r + generator.normal(0, 0.01, 3), t) > total(r, t) - 1e-7
        assert total(r, 0.99 * t + 0.01 * generator.dirichlet([0.5] * 3, 3)) > total(r, t) - 1e-7


@pytest.mark.parametrize("loss", LOSSES)
def test_large_rewards_terminal_steps_and_unseen_pairs(loss):
    """State 2 is never used, nor action 1 in state 1. Half of state 0's action 0 ends for 10."""
    p, actions, ended = np.eye(3)[[0, 0, 0, 1]], [0, 0, 1, 0], [1, 0, 0, 0]
    found, other = (
        rlzoo.learn_model(p, actions, [10, 10, -1, -1], [first, *p[[3, 0, 3]]], ended, loss=loss)
        for first in ([0, 0, 1], [np.nan] * 3)
    )
    assert_array_equal(found.transitions, other.transitions)
    assert_allclose(found.transitions[0], [[0, 1, 0], [1, 0, 0]], atol=1e-9)
    assert_allclose(found.rewards, [[10, -1], [-1, 0], [0, 0]], atol=1e-9)
    assert found.terminations[0].tolist() == [0.5, 0]
    assert found.seen.tolist() == [[True, True], [True, False], [False, False]]
    q = planned(found)
    assert_allclose([*q[0], q[1, 0]], [5.5, 3.95, -10], atol=1e-4)
    assert q[~found.seen].max() < q[found.seen].min()


def test_column_worlds_own_transitions_give_its_q_star():
    env, steps = ColumnWorld(), []
    for row, column, action in itertools.product(range(30), range(3), range(4)):
        env.row, env.column = row, column
        grid, reward, _, _, info = env.step(action)
        assert grid.sum() == 1 and grid[:, info["true_state"]].any()
        steps.append((np.eye(3)[column], action, reward, np.eye(3)[info["true_state"]]))
    expected = [[7.29, 7.29, 7.29, 8.1], [8.1, 8.1, 7.29, 9], [10, 10, 9.1, 10]]
    assert_allclose(planned(rlzoo.learn_model(*zip(*steps, strict=True))), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"probabilities": [1, 0]}, r"must be \[samples, states\]"),
        ({"probabilities": [[1, 0], [2, 1]]}, "Row 1 of probabilities is no distribution"),
        ({"next_probabilities": [[1, 0]]}, r"shape \(1, 2\), and must have \(2, 2\)"),
        ({"rewards": [0, np.inf]}, "Row 1 of rewards is not finite"),
        ({"rewards": ["a", "b"]}, "rewards is not an array of numbers"),
        ({"actions": [0.5, 0]}, "Row 0 of actions is no index"),
        ({"actions": [0, 2], "num_actions": 2}, "Row 1 of actions is not below"),
        ({"actions": [0, 10**9]}, "table of transitions"),
        ({"loss": "adhoc"}, "Did you mean 'ad_hoc'"),
    ],
)
def test_learn_model_refuses_bad_arrays(change, message):
    names = "probabilities", "actions", "rewards", "next_probabilities"
    with pytest.raises(rlzoo.UsageError, match=message):
        rlzoo.learn_model(**{**dict(zip(names, ORACLE, strict=True)), **change})


@given(st.integers(0, 999), st.sampled_from([0.1, 1.0, 5.0]))
def test_the_factored_hmm_is_the_double_sum_and_the_gmm_at_an_end(seed, spread):
    hmm, keys = Prior(4, 3, actions=2), random.split(random.make_key(seed), 3)
    params = {**hmm.init(keys[0]), "weight_logits": random.normal(keys[1], [4])}
    (z, next_z), action = spread * random.normal(keys[2], [2, 5, 3]), tf.constant([0, 1, 1, 0, 1])
    mean, variance = np.float64(params["means"]), np.exp(np.float64(params["log_variances"]))

    def densities(z):
        squares = (np.float64(z)[:, None] - mean) ** 2 / variance
        return np.prod(np.exp(-0.5 * squares) / np.sqrt(2 * np.pi * variance), axis=-1)

    weights, t = (
        np.float64(tf.nn.softmax(params[k])) for k in ("weight_logits", "transition_logits")
    )
    double_sum = np.einsum("k,bk,kbl,bl->b", weights, densities(z), t[:, action], densities(next_z))
    assert_allclose(hmm.log_prob(params, z, action, next_z, False), np.log(double_sum), rtol=1e-4)
    alone = Prior(4, 3).log_prob(params, z, action, next_z, False)
    assert_allclose(alone, np.log(densities(z) @ weights), rtol=1e-4)
    assert_array_equal(hmm.log_prob(params, z, action, next_z, True), alone)


def case(**changes):
    algorithm = fitted(dataclasses.replace(TINY, **changes), Discrete(2), Box(-9, 9, (2,)))
    before, after = random.normal(KEY, [2, 20, 2])
    feed = {"observation": before, "next_observation": after, "action": np.arange(20) % 2}
    feed |= {"reward": np.arange(20), "terminated": [False] * 20, "truncated": [False] * 20}
    feed = rlzoo.create_feed_dict(algorithm.feed_spec(), {**feed, "count": 20})
    return algorithm, algorithm.init(KEY), feed


def moved(*trees):
    def parts(tree):
        optimizers = {f"{name}_optimizer": x for name, x in tree.get("optimizer", {}).items()}
        return {key: x for key, x in tree.items() if key != "optimizer"} | optimizers

    before, after = map(parts, trees)
    pairs = {key: map(tf.nest.flatten, (before[key], after[key])) for key in before}
    return {key for key, pair in pairs.items() if not all(map(np.array_equal, *pair))}


def test_each_optimiser_moves_its_own_variables():
    algorithm, state, feed = case(encoder_learning_rate=0)
    stepped = algorithm.optimize_policy(state, feed, KEY)[0]
    assert moved(state, stepped) == {"prior", "prior_optimizer", "encoder_optimizer"}
    assert moved(state["prior"], stepped["prior"]) == {
        "means",
        "log_variances",
        "transition_logits",
    }
    algorithm, state, feed = case(prior_learning_rate=0)
    stepped = algorithm.optimize_policy(state, feed, KEY)[0]
    assert moved(state, stepped) == {"encoder", "prior_optimizer", "encoder_optimizer"}
    algorithm, state, feed = case(prior="gmm")
    refined = algorithm.refine_prior(state, feed, KEY)[0]
    assert moved(state, refined) == {"prior", "prior_optimizer"}
    assert moved(state["prior"], refined["prior"]) == {"means", "log_variances", "weight_logits"}
    anew = algorithm.optimize_policy(algorithm.start_abstraction(refined, feed, KEY)[0], feed, KEY)
    assert not anew[0]["prior"]["weight_logits"].numpy().any()


@pytest.mark.slow
def test_a_run_too_short_for_a_phase_says_so(caplog):
    short = dataclasses.replace(TINY, encoder_updates=1, refinement_updates=0)
    rlzoo.train(algorithm=short, env=counter(), total_steps=96, eval_every=0, compile=False)
    assert "No step was left for phase 2" in caplog.text


def test_the_encoders_gradient_matches_finite_differences_with_the_next_density_held():
    algorithm, state, feed = case(entropy_coefficient=0.3, prior_coefficient=0.5, weight_decay=0.1)
    batch, start = algorithm.minibatch(state, feed, KEY), state["encoder"]
    next_z = algorithm.encoding(start, batch["next_features"]).sample(batch["noise"][1])
    without_prior = dataclasses.replace(algorithm, prior_coefficient=0)

    def loss(encoder):
        z = algorithm.encoding(encoder, batch["features"]).sample(batch["noise"][0])
        log_prob = algorithm.mixture.log_prob(state["prior"], z, batch["action"], next_z, False)
        rest = without_prior.encoder_loss(encoder, state["prior"], batch)[0]
        return rest - 0.5 * tf.reduce_mean(log_prob)

    found, _ = gradients.gradient(lambda e: algorithm.encoder_loss(e, state["prior"], batch), start)
    assert_gradient(loss, start, found)


def test_an_observation_has_one_encoding_and_one_assignment():
    algorithm, state, feed = case(normalize_observations=True)
    state, _ = algorithm.observe(state, feed, KEY)
    batch = algorithm.minibatch(state, {**feed, "next_observation": feed["observation"]}, KEY)
    now, then = (
        algorithm.encoding(state["encoder"], batch[k]) for k in ("features", "next_features")
    )
    assert_array_equal(now.mean, then.mean)
    params = algorithm.policy_params(state, 1.0)
    together = algorithm.assign(params, feed["observation"])
    assert_allclose(algorithm.assign(params, feed["observation"][3:4]), together[3:4], atol=1e-6)


def test_two_epochs_of_the_encoder_have_the_same_rows_in_other_batches():
    algorithm, state, feed = case()
    batches = []
    for step in range(4):
        state["optimizer"]["prior"]["count"] = tf.constant(step, tf.int64)
        batches.append(frozenset(algorithm.minibatch(state, feed, KEY)["reward"].numpy()))
    assert len(set(batches)) == 4 and batches[0] | batches[1] == batches[2] | batches[3]
    assert len(batches[0] | batches[1]) == 16


def test_purity():
    assert purity(np.eye(5)[[0, 0, 3, 4]], "aabb") == 1
    assert purity(np.array([[1, 0], [0.5, 0.5], [0, 1], [0, 1]]), "aabb") == pytest.approx(0.875)


def test_pucks_are_lifted_put_down_and_stacked():
    env = gymnasium.make("rlzoo.tasks:Pucks-v0")
    seen, info = env.reset(seed=0)
    first, second = np.flatnonzero(info["true_state"])
    empty = info["true_state"].index(0)
    for action, hand, pucks in [(empty, 0, 2), (first, 1, 1), (empty, 0, 2), (empty, 1, 1)]:
        seen, reward, terminated, _, info = env.step(action)
        assert (seen["hand"], sum(info["true_state"]), reward, terminated) == (
            hand,
            pucks,
            0,
            False,
        )
        assert_allclose(seen["image"][3::6, 3::6].ravel(), info["true_state"], atol=0.25)
        assert not env.unwrapped.shows_goal(seen)
    seen, reward, terminated, _, info = env.step(second)
    assert (reward, terminated, info["true_state"][second]) == (10, True, 2)
    # What shows the goal is what reaching it gives, with the hand empty.
    assert seen["hand"] == 0 and env.unwrapped.shows_goal(seen)


@pytest.mark.slow
def test_random_play_on_the_tasks_is_as_defined():
    def play(name, episodes, **kwargs):
        env, returns, states = gymnasium.make(f"rlzoo.tasks:{name}-v0", **kwargs), [], set()
        env.action_space.seed(0)
        for seed in range(episodes):
            (_, info), done = env.reset(seed=seed), False
            returns.append(0)
            while not done:
                states.add(info["true_state"])
                _, reward, terminated, truncated, info = env.step(env.action_space.sample())
                returns[-1], done = returns[-1] + reward, terminated or truncated
        return np.mean(returns), len(states)

    assert play("ColumnWorld", 2000) == (pytest.approx(2, abs=0.15), 3)
    assert play("Pucks", 600) == (pytest.approx(3.3, abs=0.5), 45)
    assert play("Pucks", 300, size=2, pucks=3) == (pytest.approx(3.8, abs=0.7), 26)
    assert play("Pucks", 300, goal="row")[1] == 45 - 6 + 9  # Without rows, and with stacks.
    assert rlzoo.check_env("rlzoo.tasks:Pucks-v0").passed
    with pytest.raises(rlzoo.UsageError, match="room for them"):
        Pucks(size=2, pucks=3, goal="row")


@pytest.mark.slow
def test_only_real_steps_count_and_resume_is_exact_from_each_phase():
    make, made = watched(counter(length=5))
    options = {"algorithm": TINY, "total_steps": 256, "eval_every": 0}
    whole = rlzoo.train(run_dir="whole", env=make, **options)
    assert whole.step == sum(len(env.actions) for env in made()) == 256
    assert len(rows("whole")) == 14 and rows("whole")[-1]["train/model_transition_error"]

    # In the warm-up, the teacher's phase, the data, the encoder's phase and the refinement.
    stops = (row in (1, 3, 6, 10, 12) for row in itertools.count(1))
    again = {"env": counter(length=5), "callbacks": [lambda event: next(stops) and event.stop()]}
    runs = [rlzoo.train(run_dir="broken", **again, **options)]
    runs += [rlzoo.resume("broken", **again) for _ in range(5)]
    assert [run.step for run in runs] == [32, 96, 192, 256, 256, 256]
    assert [run.finished for run in runs] == [False] * 5 + [True]
    assert_same_run("whole", "broken")
    assert not hasattr(rlzoo.evaluate("whole", 1, env=counter(length=5)), "purity")


@pytest.mark.slow
def test_column_world_is_abstracted_drawn_and_planned_in_for_other_goals(command):
    bindings = ["ModelLearning.encoder_updates = 3000", "train.eval_every = 1e9"]
    run = rlzoo.train("model_learning_columns", bindings, total_steps=12_000, seed=100)
    result = json.loads(command("evaluate", run.run_dir, "--episodes", 100, "--json")[1])
    assert result["purity"] > 0.98 and 3 <= result["states_used"] <= 6
    assert set(result["returns"]) == {4, 5, 6}
    events = EventAccumulator(str(run.run_dir)).Reload()
    for tag in ("abstraction/mean_observations", "abstraction/true_states"):
        picture = tf.io.decode_png(events.Images(tag)[-1].encoded_image_string).numpy()
        assert picture.min() == 0 and picture.max() > 100

    grids = np.eye(90, dtype=np.float32).reshape(90, 30, 3)
    to_the_left = rlzoo.replan(run, lambda seen, action, after: after[:, :, 0].sum(axis=1))
    assert {to_the_left(grid) for grid in grids if not grid[:, 0].any()} == {2}
    to_the_middle = rlzoo.replan(run, goal=list(grids[1::3]))
    assert [to_the_middle(grid) for grid in grids[[30, 32]]] == [3, 2]
    for arguments, message in [
        ({}, "either a reward function"),
        ({"reward": lambda seen, action, after: after[:, 0]}, "one finite number for each row"),
        ({"reward": lambda seen, action, after: 0 * action}, "earns anything"),
        ({"goal": grids[0]}, r"'goal' has shape \(3,\)"),
    ]:
        with pytest.raises(rlzoo.UsageError, match=message):
            rlzoo.replan(run, **arguments)


def test_a_picture_of_the_pucks_shows_the_same_heights():
    plain, picture = Pucks(pixels=7), Pucks(pixels=7, picture=True)
    (depths, info), (seen, _) = plain.reset(seed=0), picture.reset(seed=0)
    assert picture.observation_space.contains(seen)
    assert_allclose(seen["image"][..., 0] / 85, depths["image"], atol=0.5 / 85)
    for cell in np.flatnonzero(info["true_state"]):
        assert not picture.shows_goal(seen)
        seen = picture.step(cell)[0]
    assert picture.shows_goal(seen)


@pytest.mark.slow
def test_no_locked_door_is_tried_in_any_phase_in_scoring_or_under_a_new_plan():
    short = dataclasses.replace(TINY, encoder_updates=2, refinement_updates=0, updates_per_step=0.1)
    short = dataclasses.replace(short, gamma=0.1, warmup_steps=32)
    options = {"total_steps": 128, "eval_every": 128, "eval_episodes": 1, "compile": False}
    run = rlzoo.train(algorithm=short, env=Doors, **options)
    assert run.finished and "eval/return" in run.metrics
    for policy in (
        rlzoo.replan(run, lambda seen, action, after: after[:, 0] * (action == 2)),
        rlzoo.replan(run, goal=[[3]]),
    ):
        assert [policy([1], action_mask=mask) for mask in np.eye(4)] == [2, 3, 4, 5]

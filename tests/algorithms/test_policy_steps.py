"""The trust region and the plain gradient step, and TRPO and VPG, which are built from them."""

import numpy as np
import pytest
import tensorflow as tf
from feature_toys import image, rollout_for
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from toys import KEY, assert_gradient, fitted

import rlzoo
from rlzoo.algorithms.base.policy_steps import Surrogate, TrustRegion
from rlzoo.algorithms.trpo import TRPO
from rlzoo.algorithms.vpg import VPG
from rlzoo.maths import curvature, gradients, loops, random, trees
from rlzoo.maths.distributions import Gaussian
from rlzoo.networks import GRU, MLP, Adam, SmallCNN


def step(loss, **settings):
    """From the mean (0, 0) of a Gaussian with deviations (1, 2), plus a frozen shift."""

    def evaluate(weights):
        mean = weights["mean"] + weights["frozen"]
        return loss(mean), Gaussian(mean[None], tf.math.log([[1.0, 2.0]]))

    surrogate = Surrogate(evaluate, tf.reduce_mean, lambda stride: surrogate)
    weights = {"mean": tf.zeros(2), "frozen": tf.zeros(2)}
    region = TrustRegion(**{"damping": 0, **settings})
    weights, _, outputs = region(weights, (), surrogate, 0.0, Adam())
    assert_array_equal(weights["frozen"], [0, 0])
    return weights["mean"].numpy(), outputs


def test_the_step_is_natural_and_fills_the_bound():
    # F = diag(1, 1/4) and g = (1, 1), so the direction is (1, 4), with a KL of 2.5.
    mean, outputs = step(lambda mean: -tf.reduce_sum(mean), max_kl=0.025, shrink=0.999)
    assert_allclose(mean, [0.1, 0.4], rtol=2e-3)
    assert 0.0249 < outputs["kl"] <= 0.025


def test_damping_turns_the_step_towards_the_gradient():
    mean, _ = step(lambda mean: -tf.reduce_sum(mean), damping=0.5)
    assert_allclose(mean[1] / mean[0], 1.5 / 0.75, rtol=1e-5)


def test_the_line_search_takes_the_first_step_that_lowers_the_loss():
    mean, outputs = step(lambda mean: tf.square(mean[0] - 0.1), max_kl=0.5, shrink=0.5)
    assert_allclose(mean, [0.125, 0], rtol=1e-5)
    assert outputs["step_share"] == 0.125


@pytest.mark.parametrize("loss", [lambda m: tf.square(m[0] - 0.1), lambda m: 0 * m[0]])
def test_a_rejected_step_leaves_the_weights_identical(loss):
    mean, outputs = step(loss, max_kl=0.5, shrink=0.5, tries=3)
    assert_array_equal(mean, [0, 0])
    assert outputs["kl"] == outputs["step_share"] == 0


@given(st.integers(0, 999), st.integers(1, 6))
def test_conjugate_gradient_solves_in_as_many_steps_as_there_are_unknowns(seed, size):
    generator = np.random.default_rng(seed)
    root, b = generator.normal(size=(size, size)), generator.normal(size=size)
    matrix = root @ root.T + np.eye(size)
    x, square = curvature.conjugate_gradient(
        lambda v: tf.linalg.matvec(matrix, v), tf.constant(b), size
    )
    assert_allclose(x, np.linalg.solve(matrix, b), atol=1e-4)
    assert_allclose(square, x.numpy() @ matrix @ x.numpy(), rtol=1e-6)


@pytest.mark.parametrize("space", [Box(-1, 1, (2,)), Discrete(3)])
def test_the_policy_gradient_matches_finite_differences(space):
    vpg = fitted(VPG(policy_network=MLP((4,))), space)
    params, features = vpg.init(KEY)["params"], random.normal(KEY, [6, 1])
    weights = trees.subset(params, ["policy"])
    policy = vpg.policy(weights["policy"], features)
    action = policy.sample(vpg.noise_spec().draw(random.make_key(1), 6))
    samples = {"features": features, "action": action, "log_prob": policy.log_prob(action)}
    advantage = random.normal(random.make_key(2), [6])
    batch = trees.tile({**samples, "advantage": advantage, "valid": tf.ones([6], tf.bool)}, 1)
    evaluate = vpg.surrogate(params, batch, KEY).evaluate
    assert_gradient(
        lambda w: -tf.reduce_mean(vpg.policy(w["policy"], features).log_prob(action) * advantage),
        weights,
        gradients.gradient(evaluate, weights)[0],
        tolerance=1e-4,
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["vpg", "trpo"])
def test_they_learn_cartpole(name):
    run = rlzoo.train(algorithm=name, env="CartPole-v1", total_steps=60_000, eval_every=0)
    assert rlzoo.evaluate(run, 5).mean_return > 300


@pytest.mark.slow
def test_trpo_learns_to_name_an_image_that_it_saw_a_step_ago():
    """An episode shows a lamp that is on or off, goes dark, and then pays for naming it."""
    small = {"policy_network": MLP(()), "value_network": MLP(()), "value_epochs": 1}
    step = TrustRegion(max_kl=0.05, cg_steps=4, fisher_stride=3)
    trpo = TRPO(memory=GRU(4, 2), image_encoder=SmallCNN(4), policy_step=step, **small)
    trpo, lit = fitted(trpo, Discrete(2), image(20, 20)), np.arange(16) % 2
    seen = np.zeros((2, 16, 20, 20), np.uint8)
    seen[0] = 255 * lit[:, None, None]
    flags = {"first": [[True] * 16, [False] * 16], "terminated": [[False] * 16, [True] * 16]}
    blank = rollout_for(trpo, 2, 16, observation=seen, **flags)

    @tf.function(jit_compile=True, autograph=False)
    def iterate(state, key):
        def act(carry, row):
            action, carry, extras = trpo.act(trpo.policy_params(state, 0.0), row[0], carry, row[1])
            return carry, {"action": action, **extras}

        rows = blank["observation"], trpo.noise_spec().draw(key, 2, 16)
        _, taken = loops.scan(act, trees.tile(trpo.initial_carry(), 16), rows)
        right = tf.cast(taken["action"][1] == lit, tf.float32)
        feed = blank | taken | {"reward": tf.stack([0 * right, right])}
        return *trpo.optimize_policy(state, feed, key), tf.reduce_mean(right)

    state, scores = trpo.init(KEY), []
    for key in random.split(KEY, 40):
        state, outputs, score = iterate(state, key)
        assert outputs["kl"] <= 0.05
        scores.append(score)
    # Without the memory, or without the image, no policy is right more than half of the time.
    assert np.mean(scores[-5:]) > 0.85

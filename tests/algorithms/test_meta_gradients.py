"""The meta-learners' updates on fixed data, in float64."""

import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from numpy.testing import assert_allclose, assert_array_equal
from toys import KEY, fitted

import rlzoo
from rlzoo.algorithms.base.meta_learner import task_means
from rlzoo.algorithms.base.policy_steps import GradientStep, TrustRegion
from rlzoo.algorithms.dice import DiCE
from rlzoo.algorithms.emaml import EMAML
from rlzoo.algorithms.maml import MAML
from rlzoo.algorithms.promp import ProMP
from rlzoo.maths import curvature, estimators, gradients, random, trees
from rlzoo.maths.distributions import Categorical
from rlzoo.networks import MLP, SGD, KerasNetwork, ResNet, SmallCNN
from rlzoo.samplers import DiceProcessor, LinearFeatureBaseline, LoadedDiceProcessor, MetaProcessor

BOX, SEEN = Box(-1, 1, (2,)), Box(-9, 9, (2,))
HYBRID = Dict(push=BOX, gear=Discrete(3))
NORMED = MLP((3,), batch_norm=True, dropout=0.3)
SHAPE = (3, 4, 5)


def small(kind, space=BOX, seen=SEEN, **settings):
    usual = {"policy_network": MLP((3,)), "inner_learning_rate": 0.3}
    return fitted(kind(**{**usual, "normalize_observations": False, **settings}), space, seen)


def double(tree):
    return tf.nest.map_structure(
        lambda x: tf.cast(x, tf.float64) if x.dtype.is_floating else x, tree
    )


def lively(learner):
    """A state whose last layer is not small, so that every weight matters."""
    state = learner.init(KEY)
    state["params"]["policy"]["network"][-1]["kernel"] *= 60
    return state


def tiled(learner, state):
    return trees.tile(learner.policy_params(state, 0.0), SHAPE[0])


def played(learner, state):
    """A feed with random observations and rewards, and actions from the adapting policies."""
    generator, rounds = np.random.default_rng(0), []
    params, shape = tiled(learner, state), learner.spaces.observation.shape
    for index in range(learner.inner_steps + 1):
        observation = tf.constant(generator.normal(size=(3, 20, *shape)), tf.float32)
        noise = random.draw_tree(learner.noise_spec(), random.make_key(index), 3, 20)
        action, _, extras = learner.act(params, observation, (), noise)
        paths = tf.nest.map_structure(
            lambda x: tf.reshape(x, [*SHAPE, *x.shape[2:]]),
            {"observation": observation, "action": action, **extras},
        )
        paths["reward"] = tf.constant(generator.normal(size=SHAPE), tf.float32)
        paths["valid"] = tf.sequence_mask(generator.integers(2, 6, SHAPE[:2]), 5)
        rounds.append(paths)
        params = learner.adapt(params, {**paths, "round": tf.constant(index)})
    return {**trees.stack(rounds), "progress": tf.constant(0.0)}


def setting_of(learner):
    """Float64 parameters and processed rounds, whose `log_prob` is exactly the policies' own."""
    state = lively(learner)
    rounds = learner.process_rounds(state, played(learner, state))
    params, rounds = double((state["params"], rounds))
    for index, paths in enumerate(rounds):
        paths["log_prob"] = learner.unroll(params, rounds[: index + 1], KEY)[-1][1]
    return params, rounds


def gradient_of(loss, params):
    return trees.ravel(gradients.inference_gradient(lambda p: (loss(p), ()), params)[0])[0].numpy()


def outer_loss(learner, params, rounds):
    if isinstance(learner, ProMP):
        sampled = [policy for policy, _ in learner.unroll(params, rounds, KEY)]
        return lambda p: learner.loss(p, rounds, sampled, double(tf.constant(0.5)), 0.3, KEY)[0]
    return lambda p: learner.surrogate(rounds, KEY).evaluate(p)[0]


def assert_slopes(gradient, loss, params, step=1e-6, along=1.0):
    flat, unravel = trees.ravel(params)
    along = along * trees.ravel(gradients.trainable(params))[0].numpy()
    for direction in along * np.random.default_rng(0).normal(size=(3, len(flat))):
        rise = loss(unravel(flat + step * direction)) - loss(unravel(flat - step * direction))
        assert_allclose(gradient @ direction, rise / (2 * step), rtol=1e-6)


@pytest.mark.parametrize("inner_steps", [1, 2])
@pytest.mark.parametrize(
    ("kind", "space", "settings"),
    [
        (MAML, BOX, {}),
        (MAML, Discrete(3), {"estimator": "likelihood_ratio"}),
        (MAML, MultiDiscrete([2, 3]), {"learn_inner_rates": True}),
        (EMAML, BOX, {}),
        (EMAML, HYBRID, {}),
        (DiCE, BOX, {}),
        (ProMP, BOX, {}),
        (DiCE, BOX, {"policy_network": NORMED, "inner_learning_rate": 0.05}),
    ],
)
def test_the_meta_gradient_matches_finite_differences(kind, space, settings, inner_steps):
    learner = small(kind, space, inner_steps=inner_steps, **settings)
    params, rounds = setting_of(learner)
    loss = outer_loss(learner, params, rounds)
    gradient = gradient_of(loss, params)
    assert_slopes(gradient, loss, params)
    first_order = outer_loss(dataclasses.replace(learner, first_order=True), params, rounds)
    assert np.abs(gradient - gradient_of(first_order, params)).max() > 1e-3


@pytest.mark.parametrize(
    ("kind", "encoder", "shape"),
    [(MAML, SmallCNN(4), (21, 20, 1)), (ProMP, ResNet(4, (2,)), (8, 8, 1))],
)
def test_so_does_that_through_an_encoder_which_adapts_too(kind, encoder, shape):
    # Standardised data reaches the encoder in the type that it has, where pictures are cast.
    seen = Box(-np.inf, np.inf, shape)
    learner = small(kind, BOX, seen, image_encoder=encoder, normalize_observations=True)
    params, rounds = setting_of(learner)
    loss = outer_loss(learner, params, rounds)
    gradient = gradient_of(loss, params)
    is_encoder = np.arange(len(gradient)) < len(trees.ravel(params["encoders"])[0])
    # A short step, so as to pass no corner of a ReLU.
    assert_slopes(gradient, loss, params, step=1e-8, along=is_encoder)
    first_order = outer_loss(dataclasses.replace(learner, first_order=True), params, rounds)
    assert np.abs(gradient - gradient_of(first_order, params))[is_encoder].max() > 1e-3

    adapted = learner.inner_step(trees.tile(params, 3), rounds[0])[0]
    kernels = adapted["encoders"][0]["convolutions"][0]["kernel"]
    assert np.any(kernels[0] != kernels[1])
    for task in range(3):
        # A task's policy is that of its weights alone, as `adapt` gives it to the user.
        own, inputs = trees.take((adapted, rounds[1]["inputs"]), task)
        alone = learner.features.embed(own["encoders"], trees.merge_axes(inputs))
        together = learner.replay(adapted, rounds[1])[0].mean[task]
        assert_allclose(learner.policy(own["policy"], alone).mean, together, atol=1e-9)


@pytest.mark.parametrize("kind", [MAML, ProMP])
def test_batch_norm_measures_the_adapted_policies_of_all_tasks_and_no_padding(kind):
    still = {"learning_rate": 0.0}
    settings = {"epochs": 1, **still} if kind is ProMP else {"outer_step": GradientStep(**still)}
    network = MLP((3,), batch_norm=True)
    learner = small(kind, policy_network=network, learn_inner_rates=True, **settings)
    state = lively(learner)
    feed = played(learner, state)
    feed["valid"] = tf.sequence_mask(tf.ones([2, 3, 4], tf.int32), 5)
    rounds = learner.process_rounds(state, feed)
    adapted = learner.inner_step(trees.tile(state["params"], 3), rounds[0])[0]
    layer = adapted["policy"]["network"][0]
    hidden = feed["observation"][1, :, :, 0] @ layer["kernel"] + layer["bias"][:, None]

    stepped, outputs = learner.optimize_policy(state, feed, KEY)
    measured = stepped["params"]["policy"]["network"][0]["statistics"]
    assert_allclose(measured["mean"], np.mean(hidden, (0, 1)), atol=1e-5)
    assert_allclose(measured["variance"], np.var(hidden, (0, 1)), rtol=1e-4)
    # Advantages are centred, so this is 0 where the ratio is 1.
    assert_allclose(outputs["policy_loss"], 0, atol=1e-5)

    # The policy that the outer step improves is the one that acts by those statistics.
    layer["statistics"] = trees.tile(measured, 3)
    rounds = learner.rebased(state["params"], rounds, KEY)
    assert_allclose(learner.replay(adapted, rounds[1])[1], rounds[1]["log_prob"], atol=1e-3)


def test_xla_has_the_third_derivatives_that_a_trust_region_takes_through_an_encoder():
    def third(x):
        def value(x):
            maps = tf.pad(tf.concat([x, 2 * x], axis=1), [[1, 0], [0, 2]])
            return tf.reduce_sum(tf.sin(maps * tf.range(6.0) + 1))

        def slope_of(function):
            return lambda x: tf.reduce_sum(
                tf.square(gradients.gradient(lambda x: (function(x), ()), x)[0])
            )

        return slope_of(slope_of(slope_of(value)))(x)

    x = tf.constant([[0.1, 0.2], [0.3, 0.5]])
    assert_allclose(tf.function(third, jit_compile=True, autograph=False)(x), third(x), rtol=1e-4)


def test_a_keras_model_may_have_dropout_and_no_batch_norm():
    def learner(extra):
        def model():
            return keras.Sequential([keras.layers.Dense(3), extra()])

        return small(ProMP, epochs=1, policy_network=KerasNetwork(model))

    with pytest.raises(rlzoo.UsageError, match="batch norm"):
        learner(keras.layers.BatchNormalization).init(KEY)
    dropping = learner(lambda: keras.layers.Dropout(0.5))
    state = dropping.init(KEY)
    feed = played(dropping, state)
    first, second = (dropping.optimize_policy(state, feed, random.make_key(i)) for i in (1, 2))
    assert np.any(trees.ravel(first[0]["params"])[0] != trees.ravel(second[0]["params"])[0])
    assert_allclose([first[1]["policy_loss"], first[1]["kl"]], 0, atol=1e-5)


@pytest.mark.parametrize("inner_steps", [1, 2])
def test_that_of_lvc_matches_those_of_the_likelihood_ratio(inner_steps):
    learner, stored = (
        small(MAML, estimator=name, inner_steps=inner_steps) for name in ("lvc", "likelihood_ratio")
    )
    params, rounds = setting_of(learner)
    gradient = gradient_of(outer_loss(learner, params, rounds), params)
    assert_slopes(gradient, outer_loss(stored, params, rounds), params)


class Parabola(MAML):
    """Both losses are the square of the one weight."""

    def replay(self, weights, paths):
        return Categorical(weights["policy"]), tf.reshape(weights["policy"], [-1, 1, 1])

    def inner_gain(self, log_prob, paths):
        return -tf.square(log_prob)

    def outer_gain(self, log_probs, rounds):
        return -tf.square(log_probs[-1])


@pytest.mark.parametrize(("first_order", "expected"), [(False, 1.28), (True, 1.6)])
def test_a_worked_meta_gradient(first_order, expected):
    learner = Parabola(inner_learning_rate=0.1, first_order=first_order)
    params, rounds = {"policy": tf.constant(1.0)}, [{"valid": tf.ones([2, 1, 1], tf.bool)}] * 2
    assert_allclose(tf.squeeze(learner.unroll(params, rounds, KEY)[-1][1]), [0.8, 0.8])
    assert_allclose(gradient_of(outer_loss(learner, params, rounds), params), expected, rtol=1e-6)


def derivatives(surrogate):
    """Two actions from N(0.5, 1), and a final reward of -(a0 + a1)², by quadrature."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(4)
    actions = 0.5 + np.stack(np.meshgrid(nodes, nodes), -1).reshape(-1, 2)
    weights = np.outer(weights, weights).ravel() / weights.sum() ** 2
    theta = tf.constant(0.5, tf.float64)
    with tf.GradientTape() as outer:
        outer.watch(theta)
        with tf.GradientTape() as inner:
            inner.watch(theta)
            log_prob = -0.5 * tf.square(actions - theta)
            gain = surrogate(log_prob, actions, -np.square(actions.sum(-1, keepdims=True)))
            objective = tf.reduce_sum(weights[:, None] * gain)
        slope = inner.gradient(objective, theta)
    return slope, outer.gradient(slope, theta)


@pytest.mark.parametrize(
    ("name", "second"), [("log_likelihood", 6), ("lvc", -4), ("likelihood_ratio", -4)]
)
def test_the_estimators_differ_in_the_second_derivative_alone(name, second):
    def surrogate(log_prob, actions, reward):
        return getattr(estimators, name)(log_prob, -0.5 * np.square(actions - 0.5), reward)

    assert_allclose(derivatives(surrogate), [-4, second])


def test_dice_is_exact_with_a_time_baseline_and_refuses_one_that_sees_the_state():
    def with_baseline(baseline):
        return derivatives(
            lambda lp, a, r: estimators.dice(lp, tf.stop_gradient(lp), (r - baseline(a)) * [0, 1])
        )

    assert_allclose(with_baseline(lambda actions: 0), [-4, -8])
    assert_allclose(with_baseline(lambda actions: 7), [-4, -8])
    assert_allclose(with_baseline(lambda actions: -np.square(actions[:, :1]))[0], -3)
    with pytest.raises(rlzoo.UsageError, match="TimeBaseline"):
        DiceProcessor(baseline=LinearFeatureBaseline())


def test_loaded_dice_is_exact_with_a_baseline_that_sees_the_state():
    class OfTheState(LinearFeatureBaseline):
        def fit(self, paths, targets):
            return 7 - paths["features"] ** 2

    def surrogate(log_prob, actions, reward):
        paths = {
            "reward": tf.constant([reward * [0, 1]]),
            "valid": tf.ones([1, *actions.shape], tf.bool),
            "features": tf.constant([actions[:, :1] * [0, 1]]),
        }
        processor = LoadedDiceProcessor(normalize_advantages=False, baseline=OfTheState())
        (terms,) = processor.credit(paths, 1.0)["dice_reward"]
        return estimators.dice(log_prob, tf.stop_gradient(log_prob), terms)

    assert_allclose(derivatives(surrogate), [-4, -8])


def test_promp_starts_at_the_sampling_policies_and_adapts_afresh_after_each_step():
    learner = small(ProMP, epochs=1, learning_rate=0.05)
    state = lively(learner)
    feed = played(learner, state)
    rounds = learner.process_rounds(state, feed)

    def log_ratios(params):
        replays = zip(learner.unroll(params, rounds, KEY), rounds, strict=True)
        return [
            np.abs((lp - paths["log_prob"])[paths["valid"]]).max() for (_, lp), paths in replays
        ]

    stepped, outputs = learner.optimize_policy(state, feed, KEY)
    assert max(log_ratios(state["params"])) < 1e-5
    assert outputs["inner_kl"] == outputs["kl"] == 0
    assert min(log_ratios(stepped["params"])) > 0.01
    _, outputs = dataclasses.replace(learner, epochs=2).optimize_policy(state, feed, KEY)
    assert min(outputs["inner_kl"], outputs["kl"]) > 1e-4
    log_prob = rounds[0]["log_prob"] + np.log(2, dtype=np.float32)
    assert_allclose(learner.inner_gain(log_prob, rounds[0]), 2 * rounds[0]["advantage"], rtol=1e-5)


@pytest.mark.parametrize(("target", "factor"), [(1e-9, 2), (10, 0.5)])
def test_promp_adapts_its_penalty(target, factor):
    learner = small(ProMP, epochs=1, inner_kl_target=target, inner_kl_coefficient=0.01)
    state = lively(learner)
    feed = played(learner, state)
    _, outputs = learner.optimize_policy(learner.optimize_policy(state, feed, KEY)[0], feed, KEY)
    assert_allclose(outputs["inner_kl_coefficient"], 0.01 * factor)


@pytest.mark.parametrize("kind", [MAML, EMAML, DiCE, ProMP])
def test_padding_changes_nothing(kind):
    step = {} if kind is ProMP else {"outer_step": GradientStep()}
    learner = small(kind, **step)
    state = lively(learner)
    feed = played(learner, state)
    padded = {"progress": feed.pop("progress")}
    for name, value in feed.items():
        extra = tf.zeros_like(value) if name == "valid" else tf.fill(value.shape, np.nan)
        padded[name] = tf.concat([trees.select(feed["valid"], value, extra), extra], axis=3)
    results = [learner.optimize_policy(state, f, KEY) for f in ({**padded, **feed}, padded)]
    for ours, theirs in zip(*map(tf.nest.flatten, results), strict=True):
        assert_allclose(ours, theirs, rtol=1e-3, atol=1e-6, equal_nan=False)


def test_e_maml_credits_the_first_round_by_the_last_rounds_rewards_across_tasks():
    learner = small(EMAML)
    state = lively(learner)
    feed = played(learner, state)
    feed = {name: value[:, :2] for name, value in feed.items() if name != "progress"}
    feed["valid"] = tf.ones_like(feed["valid"])
    feed["reward"] = tf.constant([[9.0, -9.0], [0.0, 2.0]])[..., None, None] * tf.ones(SHAPE[1:])
    rounds = learner.process_rounds(state, feed)
    log_probs = [tf.fill([2, 4, 5], 3.0), rounds[1]["log_prob"]]
    extra = learner.outer_gain(log_probs, rounds) - small(MAML).outer_gain(log_probs, rounds)
    assert_allclose(extra, [-3, 3], rtol=1e-5)


@pytest.mark.parametrize("kind", [MAML, DiCE])
def test_a_task_adapts_to_its_own_paths_alone(kind):
    learner = small(kind)
    state = lively(learner)
    paths = {name: x[0] for name, x in played(learner, state).items() if name != "progress"}
    other = {name: tf.concat([x[:1], x[1:2], x[1:2]], 0) for name, x in paths.items()}
    other["reward"] *= tf.constant([1.0, 50.0, -3.0])[:, None, None]
    first, second = (
        learner.adapt(tiled(learner, state), {**each, "round": tf.constant(0)})
        for each in (paths, other)
    )
    assert_array_equal(*(trees.ravel(trees.take(x, 0))[0] for x in (first, second)))
    assert np.any(first["policy"]["log_std"][2] != second["policy"]["log_std"][2])


def test_steps_beyond_those_of_training_are_scaled():
    learner = small(MAML, extra_step_scale=0.25)
    state = lively(learner)
    paths = {name: x[0] for name, x in played(learner, state).items() if name != "progress"}
    params = tiled(learner, state)
    full, extra = (
        trees.ravel(learner.adapt(params, {**paths, "round": tf.constant(index)}))[0]
        - trees.ravel(params)[0]
        for index in (0, 1)
    )
    assert_allclose(extra, 0.25 * full, atol=1e-6)


@pytest.mark.parametrize("space", [BOX, Discrete(3)])
def test_the_fisher_product_matches_the_dense_hessian_of_the_kl(space):
    learner = small(MAML, space, policy_network=MLP((2,)))
    params, rounds = setting_of(learner)
    surrogate, (flat, unravel) = learner.surrogate(rounds, KEY), trees.ravel(params)

    def policy(weights):
        return surrogate.evaluate(unravel(weights))[1]

    def slope(weights):
        return gradient_of(lambda w: surrogate.divergence(old.kl(policy(w))), weights)

    old, product = policy(flat), curvature.fisher_product(policy, surrogate.divergence, flat)
    for unit in tf.eye(len(flat), dtype=tf.float64):
        column = (slope(flat + 1e-5 * unit) - slope(flat - 1e-5 * unit)) / 2e-5
        assert_allclose(product(unit), column, atol=1e-7)


@pytest.mark.parametrize("kind", [MAML, DiCE])
def test_a_trust_region_bounds_the_policy_that_explores_too(kind):
    # Such a large inner step leaves the adapted policies certain, so their KL bounds nothing.
    step = TrustRegion(fisher_stride=1, damping=1e-4)
    learner = small(kind, Discrete(2), inner_learning_rate=20.0, outer_step=step)
    state = lively(learner)
    feed = played(learner, state)
    rounds = learner.process_rounds(state, feed)
    stepped, outputs = learner.optimize_policy(state, feed, KEY)
    before, after = (learner.unroll(each["params"], rounds, KEY) for each in (state, stepped))
    by_round = zip(before, after, rounds, strict=True)
    kls = [np.mean(task_means(old.kl(new), paths)) for (old, _), (new, _), paths in by_round]
    assert 0 < sum(kls) <= 0.01
    assert_allclose(outputs["kl"], sum(kls), rtol=1e-3)
    assert_allclose(
        outputs["entropy"], np.mean(task_means(before[1][0].entropy(), rounds[1])), 1e-4
    )


OPTIONS = [
    (MAML, "estimator", "lvc"),
    (MAML, "first_order", True),
    (MAML, "inner_learning_rate", 0.2),
    (MAML, "gamma", 0.5),
    (MAML, "bound_inner_kl", False),
    (MAML, "outer_step", TrustRegion(cg_steps=2, fisher_stride=2)),
    (MAML, "outer_step", GradientStep()),
    (MAML, "processor", MetaProcessor(baseline=None)),
    (MAML, "processor", MetaProcessor(gae_lambda=0.5)),
    (MAML, "processor", MetaProcessor(normalize_advantages=False)),
    (MAML, "policy_network", MLP((3,), dropout=0.5)),
    (DiCE, "outer_step", GradientStep()),
    (DiCE, "processor", DiceProcessor(baseline=None)),
    (DiCE, "processor", LoadedDiceProcessor()),
    (DiCE, "processor", DiceProcessor(outer=MetaProcessor())),
    (ProMP, "epochs", 2),
    (ProMP, "optimizer", SGD()),
    (ProMP, "policy_network", MLP((3,), dropout=0.5)),
    (ProMP, "clip_range", {0: 0.3, 1: 0}),
    (ProMP, "inner_kl_coefficient", 50),
    (ProMP, "learning_rate", 0.02),
    (ProMP, "max_gradient_norm", 1e-7),
]


@pytest.mark.parametrize(("kind", "name", "value"), OPTIONS)
def test_every_option_changes_the_update(kind, name, value):
    def updated(learner):
        feed = {**played(usual, lively(usual)), "progress": tf.constant(0.99)}
        state, _ = learner.optimize_policy(lively(learner), feed, KEY)
        return trees.ravel(state["params"])[0].numpy()

    quick = TrustRegion(cg_steps=2, fisher_stride=1)
    usual = small(kind, **({"epochs": 3} if kind is ProMP else {"outer_step": quick}))
    changed = dataclasses.replace(usual, **{name: value})
    assert np.abs(updated(changed) - updated(usual)).max() > 1e-5


def test_an_optimizer_takes_the_outer_step_and_is_refused_with_a_trust_region():
    learner = small(EMAML, optimizer=SGD(), outer_step=GradientStep())
    state = lively(learner)
    feed = played(learner, state)
    loss = outer_loss(learner, state["params"], learner.process_rounds(state, feed))
    stepped, _ = learner.optimize_policy(state, feed, KEY)
    before, after = (trees.ravel(each["params"])[0] for each in (state, stepped))
    assert_allclose(before - after, 1e-3 * gradient_of(loss, state["params"]), atol=2e-7)
    with pytest.raises(rlzoo.UsageError, match="GradientStep"):
        MAML(optimizer=SGD())


@pytest.mark.parametrize("kind", [MAML, ProMP])
def test_each_inner_rate_is_learnt(kind):
    learner = small(kind, learn_inner_rates=True)
    state = lively(learner)
    stepped, _ = learner.optimize_policy(state, played(learner, state), KEY)
    before, after = (trees.ravel(x["params"]["inner_rates"])[0] for x in (state, stepped))
    assert np.all(before == 0.3) and np.all(after != before)

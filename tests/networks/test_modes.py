"""Norms, dropout and Keras models, in training mode and out of it."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from feature_toys import changed, rollout_for
from gymnasium.spaces import Box, Discrete
from numpy.testing import assert_allclose, assert_array_equal
from toys import KEY, assert_gradient, fitted

import rlzoo
from rlzoo.algorithms.maml import MAML
from rlzoo.algorithms.ppo import PPO
from rlzoo.algorithms.vpg import VPG
from rlzoo.maths import gradients, loops, modes, random, trees
from rlzoo.networks import MLP, Adam, KerasEncoder, KerasNetwork, Residual, layers
from rlzoo.samplers.runners import Actor
from rlzoo.signals import GAIL
from rlzoo.tools.export.graphs import graph_of
from rlzoo.tools.export.greedy import Greedy


def regularized():
    parts = keras.layers.BatchNormalization(momentum=0.5), keras.layers.Dropout(0.3)
    return keras.Sequential([keras.layers.Dense(6, "tanh"), *parts])


NETWORKS = {
    "layer_norm": MLP((5, 6), layer_norm=True),
    "batch_norm": MLP((5, 6), batch_norm=True, dropout=0.3),
    "residual": Residual(5, 2, MLP((6,), batch_norm=True, dropout=0.3)),
    "keras": KerasNetwork(regularized),
}
each_network = pytest.mark.parametrize("network", NETWORKS.values(), ids=NETWORKS)
X = random.normal(KEY, [8, 3]) + 1


def weights_of(network, seed=0):
    return network.init(tf.constant(random.make_key(seed)), 3, 2)


def test_layer_norm_on_worked_numbers():
    weights = {"gain": tf.constant([1.0, 2]), "shift": tf.constant([0.0, 5])}
    normalized = layers.layer_norm(weights, tf.constant([[1.0, 3], [30, 10], [4, 4]]))
    assert_allclose(normalized, [[-1, 7], [1, 3], [0, 5]], atol=1e-4)


def test_batch_norm_on_worked_numbers():
    weights = {"gain": tf.constant([2.0]), "shift": tf.constant([1.0])}
    statistics = {**layers.init_batch_statistics(1), "key": KEY}
    # The first two batches count equally, and then the momentum takes over.
    for batch, running in [([1, 3], [2, 1]), ([3, 9], [4, 5]), ([4, 14], [6, 13])]:
        normalized = layers.batch_norm(
            weights, statistics, np.float32(batch)[:, None] * tf.ones(1), 0.6
        )
        assert_allclose(normalized[:, 0], [-1, 3], atol=1e-4)
        assert_allclose([statistics["mean"][0], statistics["variance"][0]], running, rtol=1e-6)
    with pytest.raises(rlzoo.UsageError, match="batch of one sample"):
        layers.batch_norm(weights, statistics, tf.ones([1, 1]), 0.6)
    del statistics["key"]
    normalized = layers.batch_norm(weights, statistics, tf.constant([[6 + 13**0.5]]), 0.6)
    assert_allclose([normalized[0, 0], statistics["count"][0]], [3, 3], rtol=1e-5)


def test_dropout_draws_afresh_for_each_sample_call_layer_and_update():
    weights, ones = [{"statistics": {}}, {"statistics": {}}], tf.ones([20, 200])

    def masks(step):
        first, second = modes.training(weights, random.of_step(KEY, step))
        return [layers.dropout(x["statistics"], ones, 0.2).numpy() for x in (first, first, second)]

    drawn = np.concatenate([*masks(0), *masks(1)])
    assert set(drawn.ravel()) == {0, 1.25} and abs(drawn.mean() - 1) < 0.01
    assert len(np.unique(drawn, axis=0)) == len(drawn)
    assert_array_equal(masks(0), masks(0))
    assert layers.dropout(weights[0]["statistics"], ones, 0.2) is ones


def test_a_residual_block_adds_to_what_passes_it():
    network = Residual(3, 1, MLP(()))
    weights = tf.nest.map_structure(tf.zeros_like, network.init(KEY, 3, 3))
    weights["norms"] = [layers.init_norm(3)] * 2
    weights["input"][0]["kernel"] = weights["output"][0]["kernel"] = tf.eye(3)
    weights["blocks"][0][0]["kernel"] = tf.linalg.diag([0, 0, 1.5**0.5])
    # (0, 3, 6) is normalised to (-1, 0, 1) * sqrt(1.5), so the block adds (0, 0, 1.5).
    total = np.array([0, 3, 7.5])
    outputs = network.apply(weights, tf.constant([[0.0, 3, 6]]))
    assert_allclose(outputs[0], (total - total.mean()) / total.std(), atol=1e-4)


@each_network
def test_the_gradient_in_training_mode_matches_finite_differences(network):
    def loss(weights):
        return tf.reduce_sum(tf.sin(network.apply(weights, X))), ()

    weights = weights_of(network)
    gradient, measured, _ = gradients.training_gradient(loss, weights, KEY)
    assert_gradient(lambda w: loss(modes.training(w, KEY))[0], weights, gradient)
    assert changed(weights, measured) == {p for p in trees.with_paths(weights) if "statist" in p}
    assert not modes.in_training(measured)


@each_network
def test_a_stack_of_weights_gives_what_each_does(network):
    members, batches = [weights_of(network, seed) for seed in (0, 1)], tf.stack([X, 3 * X])
    stack = modes.measured(lambda w: network.apply(w, batches), trees.stack(members), KEY)
    members = [trees.take(stack, index) for index in (0, 1)]
    alone = [network.apply(member, x) for member, x in zip(members, batches, strict=True)]
    assert_allclose(network.apply(stack, batches), alone, atol=1e-5)
    shared = [alone[0], network.apply(members[1], X)]
    for apply in (network.apply, network.apply_stack):
        assert_allclose(apply(stack, X), shared, atol=1e-5)
    # No dropout comes before the first batch norm, so its statistics follow from its own batch.
    own = modes.measured(lambda w: network.apply(w, 3 * X), weights_of(network, 1), KEY)
    for path in [path for path in trees.with_paths(own) if "statistics" in path][:3]:
        assert_allclose(*(trees.with_paths(w)[path] for w in (members[1], own)), atol=1e-5)


@pytest.mark.parametrize("kind", ["network", "encoder"])
def test_a_keras_model_drops_out_and_measures_in_training_mode_alone(kind):
    part = {"network": KerasNetwork, "encoder": KerasEncoder}[kind](regularized)
    sizes, x = {"network": ((3, 2), X), "encoder": (((1, 1, 3),), X[:, None, None])}[kind]
    weights = {"own": part.init(tf.constant(KEY), *sizes)}

    @tf.function(jit_compile=True, autograph=False)
    def twice(weights):
        apply, weights = getattr(part, "apply_quickly", part.apply), trees.copy(weights)
        # As the losses of algorithms get their weights.
        outputs = [apply(trees.merged({"other": 0}, weights)["own"], x) for _ in range(2)]
        return outputs, modes.inference(weights)

    (first, second), measured = twice(modes.training(weights, KEY))
    assert not np.allclose(first, second)
    kernel, bias, *_ = weights["own"].get("model", weights["own"])["trainable"]
    mean, _ = measured["own"].get("model", measured["own"])["statistics"]["values"]
    assert_allclose(mean, 0.75 * np.tanh(X @ kernel + bias).mean(axis=0), atol=1e-5)
    (first, second), same = twice(measured)
    assert np.array_equal(first, second) and not changed(measured, same)


def test_only_a_network_that_differs_in_training_needs_an_optimiser_that_knows_it():
    def with_frozen_layer():
        return keras.Sequential([keras.layers.Dense(4, trainable=False), keras.layers.Dense(4)])

    def gradient(network):
        weights = weights_of(network)
        return gradients.gradient(lambda w: (tf.reduce_sum(network.apply(w, X)), ()), weights)[0]

    assert not np.any(gradient(KerasNetwork(with_frozen_layer))["model"]["statistics"]["values"][0])
    for network in (MLP(dropout=0.1), KerasNetwork(lambda: keras.layers.Dropout(0.001))):
        with pytest.raises(rlzoo.UsageError, match="step by an optimiser's `minimize`"):
            gradient(network)


def test_targets_average_weights_and_copy_statistics():
    online = tf.nest.map_structure(tf.ones_like, weights_of(NETWORKS["batch_norm"]))
    target = gradients.polyak(tf.nest.map_structure(tf.zeros_like, online), online, 0.25)
    for path, x in trees.with_paths(target).items():
        assert_array_equal(x, 1 if "statistics" in path else 0.25)


def played(algorithm):
    """A state, and a rollout of 16 steps in which its policy acted."""
    state = algorithm.init(tf.constant(KEY))
    feed = rollout_for(algorithm, 8, 2, reward=np.arange(16).reshape(8, 2))
    noise, params = algorithm.noise_spec().draw(KEY, 16), algorithm.policy_params(state, 0.0)
    action, _, extras = algorithm.act(params, trees.merge_axes(feed["observation"]), {}, noise)
    return state, feed | trees.split_axis({"action": action, **extras}, 8, 2)


@pytest.mark.slow
def test_ppos_first_ratio_is_one_and_its_policy_acts_and_is_exported_in_inference_mode():
    network = Residual(5, 2, NETWORKS["keras"])
    own = {"policy_network": network, "value_network": NETWORKS["batch_norm"]}
    ppo = PPO(epochs=1, clip_range=1e-5, initial_log_std=-5, normalize_observations=False, **own)
    ppo = fitted(ppo, Box(-1, 1, (2,)), Box(-9, 9, (3,)))
    before, feed = played(ppo)
    state, outputs = ppo.optimize_policy(before, feed, KEY)
    assert outputs["kl"] == outputs["clip_fraction"] == 0
    statistics = {path for path in trees.with_paths(state["params"]) if "statistics" in path}
    assert statistics and statistics < changed(before["params"], state["params"])

    params = tf.nest.map_structure(np.array, ppo.policy_params(state, 0.0))
    weights = state["params"]["policy"]["network"]
    alone = np.concatenate([network.apply(weights, x[None]) for x in X[:3]])
    actor = Actor(ppo, ppo.spaces, trees.spec_of(params), 3, greedy=True, compile=True)
    actor.load(tf.nest.flatten(params))
    assert actor.backend == "LiteRT"
    exported = graph_of(Greedy.of(ppo, params)).function
    for actions in (actor.step([X[:3].numpy()]), exported(X[:3])):
        assert_allclose(actions[0], alone, atol=1e-6)


def test_vpg_starts_from_a_ratio_of_one_and_measures_each_batch_once():
    own = {"policy_network": NETWORKS["keras"], "value_network": NETWORKS["batch_norm"]}
    vpg = fitted(VPG(value_epochs=2, **own), Discrete(2), Box(-9, 9, (3,)))
    before, feed = played(vpg)
    state, outputs = vpg.optimize_policy(before, feed, KEY)
    # The mean of standardised advantages.
    assert abs(outputs["policy_loss"]) < 1e-6
    model = state["params"]["policy"]["network"]["model"]
    hidden = np.tanh(feed["observation"] @ model["trainable"][0] + model["trainable"][1])
    assert_allclose(model["statistics"]["values"][0], 0.5 * hidden.mean((0, 1)), atol=1e-5)
    assert state["params"]["value"][0]["statistics"]["count"] == 2


def test_batch_norm_does_not_hide_from_gail_how_demonstrations_differ():
    gail, spaces = (
        GAIL(network=MLP((4,), batch_norm=True)),
        rlzoo.Spaces(Box(-9, 9, (3,)), Discrete(2)),
    )
    params = modes.training(gail.init_params(spaces, KEY), KEY)
    steps = {"observation": X, "demonstrations": {"observation": X + 2}}
    terms = gail.losses(spaces, params, steps, KEY)
    assert not np.allclose(terms["policy_belief"], terms["expert_belief"], atol=0.01)
    assert params["network"][0]["statistics"]["count"] == 1


def regressed(network, x, y):
    """The weights after fitting, in one compiled loop."""

    def loss(weights):
        return tf.reduce_mean(tf.square(network.apply(weights, x) - y)), ()

    def step(carry, index):
        return list(Adam().minimize(loss, *carry, 0.01, random.of_step(KEY, index))[:2]), {}

    weights = network.init(KEY, x.shape[-1], 1)
    start = [weights, Adam().init(weights)]
    return tf.function(lambda: loops.repeat(step, start, 500), jit_compile=True)()[0][0]


@pytest.mark.slow
@pytest.mark.parametrize("norm", ["batch_norm", "layer_norm"])
def test_a_norm_learns_from_inputs_that_saturate_a_plain_network(norm):
    y = tf.linspace([-1.0], [1.0], 16)
    x = tf.concat([2e3 * y + 1e4, 1e4 + 0 * y], axis=1)

    def error(network):
        weights = regressed(network, x, y)
        return np.mean(np.square(network.apply(weights, x[:8]) - y[:8]))

    assert error(MLP((8,), **{norm: True})) < 0.02 and error(MLP((8,))) > 0.2


def test_dropout_learns_to_do_without_any_one_unit():
    x = tf.linspace([-1.0], [1.0], 32)

    def harm(rate):
        network = MLP((16,), dropout=rate)
        hidden, last = regressed(network, x, x)
        outputs = [
            network.apply([hidden, {**last, "kernel": last["kernel"] * kept[:, None]}], x)
            for kept in 1 - np.eye(16, dtype="f")
        ]
        return np.square(outputs - x).mean(axis=1).max()

    assert harm(0.3) < 0.5 * harm(0.0)


def test_standardised_values_keep_the_units_of_the_returns():
    ppo = PPO(normalize_values=True, gamma=0, value_network=MLP(()), normalize_observations=False)
    ppo = fitted(ppo, Discrete(2))
    feed = rollout_for(ppo, 2, reward=[[1_000], [3_000]], observation=[[[-1]], [[1]]])
    state = ppo.init(KEY)
    state["params"]["value"][0]["kernel"] = tf.ones([1, 1])
    state, samples, _ = ppo.estimate(state, feed)
    assert_allclose(samples["target"][:, 0, 0], [-1, 1], rtol=1e-5)
    _, samples, logs = ppo.estimate(state, feed)
    assert_allclose(samples["advantage"], 0, atol=1e-3)
    assert_allclose(samples["value"][:, 0, 0], [-1, 1], rtol=1e-5)
    assert_allclose(logs["signals"]["extrinsic"]["value"], 2_000)


@pytest.mark.parametrize(
    "layer", [lambda: keras.layers.Dropout(0.5), keras.layers.BatchNormalization]
)
def test_a_keras_layer_that_always_trains_is_refused(layer):
    class Forced(keras.Model):
        def __init__(self):
            super().__init__()
            self.inner = layer()

        def call(self, x):
            return self.inner(x, training=True)

    with pytest.raises(rlzoo.UsageError, match="passes training=True"):
        weights_of(KerasNetwork(Forced))


def test_a_meta_learner_refuses_keras_batch_norm_at_any_depth():
    for network in (own := KerasNetwork(regularized)), Residual(4, 1, own):
        with pytest.raises(rlzoo.UsageError, match="on each task apart"):
            fitted(MAML(policy_network=network), Discrete(2)).init(tf.constant(KEY))

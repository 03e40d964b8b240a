import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Discrete
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from toys import KEY

from rlzoo import UsageError
from rlzoo.maths import random
from rlzoo.networks import MLP, ActionValues, CategoricalHead, NoisyLayers, QuantileHead, Residual


def column(*atoms):
    return tf.constant(atoms, tf.float32)[:, None]


@pytest.mark.parametrize(
    ("high", "reward", "discount", "expected"),
    [
        (4, 1.0, 0.9, [0.1, 0.4, 0.5]),
        (2, 1.0, 0.0, [0, 1, 0]),  # A return that hits an atom keeps its mass.
        (2, 2.0, 0.0, [0, 0, 1]),
        (4, -9.0, 0.9, [1, 0, 0]),
    ],
)
def test_the_categorical_projection(high, reward, discount, expected):
    head = CategoricalHead(3, 0, high)
    targets = head.targets(column(0.2, 0.5, 0.3), tf.constant([reward]), tf.constant([discount]))
    assert_allclose(targets[:, 0], expected, atol=1e-6)


@given(st.integers(2, 30), st.integers(0, 99))
def test_the_projection_keeps_the_mass_and_within_its_range_the_mean(atoms, seed):
    head, generator = CategoricalHead(atoms, -10, 10), np.random.default_rng(seed)
    chances = tf.constant(generator.dirichlet(np.ones(atoms), 5).T, tf.float32)
    reward, discount = np.float32(generator.uniform([[-1], [0]], [[1], [0.9]], (2, 5)))
    targets = head.targets(chances, tf.constant(reward), tf.constant(discount))
    assert_allclose(np.sum(targets, axis=0), 1, rtol=1e-5)
    assert_allclose(head.mean(targets), reward + discount * head.mean(chances), atol=1e-4)


def test_the_cross_entropy_is_the_loss_and_the_priority():
    losses, outputs = CategoricalHead(3, 0, 2).losses(column(0.25, 0.5, 0.25), column(0, 0.5, 0.5))
    assert_allclose([losses, outputs["td_error"]], 1.5 * np.log(2), rtol=1e-6)
    assert outputs["mass_at_ends"] == 0.5


def test_a_range_that_is_empty_is_refused():
    with pytest.raises(UsageError, match="must be below its high"):
        CategoricalHead(low=5, high=5)


def test_the_quantile_loss():
    head = QuantileHead(2)
    targets = head.targets(column(0, 2), tf.ones([1]), tf.constant([0.9]))
    assert_allclose(head.losses(column(0, 2), targets)[0], [0.5325], rtol=1e-6)


def test_dueling_acts_on_the_logits_of_each_atom():
    def constant(*outputs):
        return [{"kernel": tf.zeros([1, len(outputs)]), "bias": tf.constant(outputs, tf.float32)}]

    head = ActionValues(MLP(()), Discrete(2), CategoricalHead(2, 0, 1), dueling=True)
    weights = {"network": constant(5, 5, 1, 3), "value": constant(0, 1)}
    # The second atom's logit leads the first's by 0 for one action, and by 2 for the other.
    assert_allclose(head.outputs(weights, tf.zeros([1, 1])), [[0.5, 0.880797]], rtol=1e-6)


def test_a_noisy_weight():
    layers = NoisyLayers().added_to([{"kernel": tf.ones([1, 1]), "bias": tf.zeros([1])}])
    (layer,) = NoisyLayers.drawn(layers, tf.constant([4.0, -9.0]))
    assert_allclose([layer["kernel"][0, 0], layer["bias"][0]], [-2, -1.5])


def test_each_environment_acts_under_a_draw_of_its_own():
    network, noisy = MLP((4,)), NoisyLayers()
    layers, x = noisy.added_to(network.init(KEY, 3, 2)), random.normal(KEY, [5, 3])
    assert_allclose(layers[1]["deviation"]["kernel"], 0.25)
    normal = random.normal(random.make_key(1), [5, noisy.size(network, 3, 2)])
    alone = [network.apply(noisy.drawn(layers, normal[i]), x[i : i + 1])[0] for i in range(5)]
    assert_allclose(network.apply(noisy.drawn(layers, normal), x), alone, atol=1e-5)


def test_noise_explores_without_epsilon_and_greedy_actions_have_none():
    head = ActionValues(MLP(()), Discrete(2), noisy=NoisyLayers(), inputs=1)
    weights, x = head.init(KEY, 1), tf.zeros([400, 1])
    explored, _ = head.act(weights, x, None, random.draw_tree(head.noise, KEY, 400), 0.0)
    assert 0.4 < np.mean(explored) < 0.6
    assert_array_equal(head.act(weights, x, None, None, 0.0)[0], 0)
    with pytest.raises(UsageError, match="those of an MLP"):
        ActionValues(Residual(), Discrete(2), noisy=NoisyLayers(), inputs=1).init(KEY, 1)

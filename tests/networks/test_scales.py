"""Every pixel counts, and observations of any scale reach a network at about unit scale."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from toys import KEY

import rlzoo
from rlzoo.algorithms.dqn import DQN
from rlzoo.algorithms.sac import SAC
from rlzoo.networks import MLP, Features, NatureCNN, ResNet, SmallCNN


@pytest.mark.slow
@pytest.mark.parametrize("encoder", [SmallCNN(4), NatureCNN(4), ResNet(4, (2, 2))], ids=repr)
@given(more=st.tuples(st.integers(0, 17), st.integers(0, 17)))
def test_every_pixel_reaches_the_encoding(encoder, more):
    shape = (*(encoder.least_side + n for n in more), 1)
    # With positive weights no ReLU is shut, and the brightest pixel wins each pooling.
    weights = tf.nest.map_structure(lambda w: tf.abs(w) + 1e-3, encoder.init(KEY, shape))
    edges = [(-1, -1), (0, -1), (-1, 0), (0, 0), (shape[0] // 2, -2)]
    images = np.zeros((1 + len(edges), *shape), np.float32)
    for index, place in enumerate(edges, 1):
        images[index][place] = 100
    dark, *lit = encoder.apply(weights, images).numpy().sum(axis=1)
    assert np.all(np.array(lit) > dark)


def standardized(space, batch, *settings):
    features = Features(space, *settings)
    batch = tf.constant(np.float32(batch))
    return features(batch, features.normalizer(features.update(features.init(), batch)))


@pytest.mark.parametrize(
    "space",
    [
        Box(-np.inf, np.inf, (20, 20, 2)),
        Box(0, 200, (20, 20, 2)),
        Box(0, 1e9, (20, 20, 2)),
        Box(np.zeros((20, 20, 2), "f"), np.broadcast_to(np.float32([1, 200]), (20, 20, 2))),
    ],
)
def test_data_of_three_axes_is_standardised_and_is_no_picture(space):
    batch = np.broadcast_to(np.array([[100, 1e6], [105, 3e6]])[:, None, None], (2, 20, 20, 2))
    signs = np.repeat([[-1], [1]], 800, axis=1)
    assert_allclose(standardized(space, batch, True, "auto"), signs, atol=1e-4)
    (encoded,) = standardized(space, batch, True, SmallCNN())["images"]
    assert_allclose(encoded, signs.reshape(batch.shape), atol=1e-4)
    (raw,) = standardized(space, batch, True, SmallCNN(standardize=False))["images"]
    assert_array_equal(raw, batch)


def test_a_named_encoder_takes_the_images_that_fit_it():
    space = Dict(large=Box(0, 1, (20, 20, 1)), small=Box(0, 1, (3, 3, 1)))
    assert Features(space, encoder=SmallCNN(7)).size == 7 + 9


def test_auto_leaves_ordinary_features_to_the_bit_and_standardises_the_rest():
    ordinary = np.float32([[-9.5, 4, 0.01, 0, 1], [8.3, 5, 0.02, 0, 1]])
    assert_array_equal(standardized(Box(-99, 99, (5,)), ordinary, "auto"), ordinary)
    far = [[1e9, -4e12, 100, 1e-7, 1e6], [1.01e9, 4e12, 105, 2e-7, 1e6]]
    expected = [[-1, -1, -1, -(0.5**0.5), 0], [1, 1, 1, 0.5**0.5, 0]]
    assert_allclose(standardized(Box(-np.inf, np.inf, (5,)), far, "auto"), expected, atol=1e-4)


@given(st.floats(-12, 12), st.floats(-4, 4), st.sampled_from([True, "auto"]))
@example(1.0, np.log10(5), "auto")
def test_two_values_stay_apart_and_moderate_at_any_scale(size, offset, normalize):
    spread = 10.0**size
    batch = [[spread * 10.0**offset - spread], [spread * 10.0**offset + spread]]
    low, high = standardized(Box(-np.inf, np.inf, (1,)), batch, normalize).numpy()[:, 0]
    # 'auto' leaves a deviation of 10 about a mean of 5 deviations as it is.
    most = 60 if normalize == "auto" else 1
    assert high - low > 1e-3 and max(abs(low), abs(high)) < 1.01 * most


class Huge(gymnasium.Env):
    """Naming the side that is shown pays 1, five times."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Discrete(2)

    def show(self):
        self.side = int(self.np_random.integers(2))
        return np.float32([1e9 + 1e7 * self.side, 1e12 * self.time])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(), {}

    def step(self, action):
        reward, self.time = float(action == self.side), self.time + 1
        return self.show(), reward, self.time == 5, False, {}


SMALL = {"batch_size": 32, "warmup_steps": 100}


@pytest.mark.slow
@pytest.mark.parametrize(
    "algorithm",
    [
        DQN(network=MLP((16,)), **SMALL),
        SAC(policy_network=MLP((16,)), critic_network=MLP((16,)), **SMALL),
    ],
    ids=["dqn", "sac"],
)
def test_off_policy_defaults_learn_from_huge_observations(algorithm):
    run = rlzoo.train(algorithm=algorithm, env=Huge, total_steps=2_000, eval_every=2_000)
    assert run.metrics["eval/return"] == 5

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from toys import KEY

from rlzoo import UsageError
from rlzoo.maths import gradients, layout, loops, random, returns, statistics, sum_tree, trees
from rlzoo.maths.annealing import anneal
from rlzoo.maths.distributions import IMPOSSIBLE, Categorical, Gaussian, SquashedGaussian


def floats(values):
    return tf.constant(values, tf.float32)


@pytest.fixture(params=["eager", "xla"])
def run(request):
    if request.param == "eager":
        return lambda function, *arguments: function(*arguments)
    return lambda function, *arguments: tf.function(function, jit_compile=True, autograph=False)(
        *arguments
    )


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [
        (True, False, [0.26, -2, 2.4]),
        (True, True, [0.26, -2, 2.4]),
        (False, True, [3.5, 2.5, 2.4]),
    ],
)
def test_gae_stops_at_an_episodes_end(run, terminated, truncated, expected):
    flags = (tf.constant([False, flag, False]) for flag in (terminated, truncated))
    arguments = floats([1, 1, 1]), floats([2, 3, 4]), floats([3, 5, 6]), *flags, 0.9, 0.8
    assert_allclose(run(returns.generalized_advantages, *arguments), expected, atol=1e-5)


@given(st.lists(st.tuples(st.floats(-9, 9), st.floats(0, 1)), min_size=1, max_size=8))
def test_discounted_sums_match_their_definition(steps):
    values, discounts = np.array(steps).T
    expected = [
        sum(values[k] * discounts[t:k].prod() for k in range(t, len(steps)))
        for t in range(len(steps))
    ]
    assert_allclose(returns.discounted_sums(floats(values), floats(discounts)), expected, atol=1e-4)


@pytest.mark.parametrize("split", [[2, 2], [1, 3], [1, 1, 1, 1], [4]])
def test_running_moments_do_not_cancel(split):
    moments = statistics.init_moments()
    for batch in tf.split(floats([10001, 10002, 10003, 10004]), split):
        moments = statistics.update_moments(moments, batch)
    assert_allclose([moments["mean"], moments["variance"]], [10002.5, 1.25], rtol=1e-9)


@pytest.mark.parametrize(
    ("values", "expected"),
    [([3], [3]), ([3, 3, 3], [0, 0, 0]), ([0.1] * 7, [0] * 7), ([1, 3], [-1, 1])],
)
def test_standardizing_degenerate_batches(run, values, expected):
    assert_allclose(run(statistics.standardize, floats(values)), expected, atol=1e-5)


def test_padding_changes_no_statistic():
    valid = tf.constant([True, True, False])
    assert_allclose(statistics.standardize(floats([1, 3, 1e9]), valid)[:2], [-1, 1])
    assert statistics.masked_mean(floats([1, 3, np.nan]), valid) == 2


def test_annealing():
    points = {0.5: 2.0, 0.0: 4.0, 0.75: 0.0}
    assert [anneal(points, p) for p in (0, 0.25, 0.5, 0.625, 1)] == [4, 3, 2, 1, 0]
    assert (anneal(0.5, 0.3), anneal(lambda p: 1 - p, 0.25)) == (0.5, 0.75)


def test_gaussian():
    unit = Gaussian(tf.zeros([1, 6]), tf.zeros([6]))
    assert_allclose(unit.log_prob(tf.zeros([1, 6])), [-5.513631], rtol=1e-6)
    assert_allclose(unit.entropy(), [8.513631], rtol=1e-6)
    wide = Gaussian(floats([[1]]), floats([np.log(2)]))
    assert (wide.sample(floats([[1.5]])), wide.sample(None)) == (4, 1)


def test_an_impossible_choice_has_no_probability_entropy_or_gradient():
    logits = floats([[0, 5, 1]])
    with tf.GradientTape() as tape:
        tape.watch(logits)
        policy = Categorical(tf.where([True, False, True], logits, IMPOSSIBLE))
        entropy = policy.entropy()
    assert_allclose(np.exp(policy.log_probs()), [[0.268941, 0, 0.731059]], atol=1e-6)
    assert_allclose(entropy, [0.582203], atol=1e-6)
    assert_allclose(tape.gradient(entropy, logits), [[0.196612, 0, -0.196612]], atol=1e-6)


def test_gumbel_samples_have_the_softmaxs_frequencies():
    samples = Categorical(floats(np.log([0.2, 0.5, 0.3]))).sample(random.gumbel(KEY, [20_000, 3]))
    assert_allclose(np.bincount(samples) / 20_000, [0.2, 0.5, 0.3], atol=0.015)


def test_squashed_log_probability_far_from_zero(run):
    def log_prob(mean, log_std):
        return SquashedGaussian(mean, log_std).sample_log_prob(tf.zeros([1]))

    assert_allclose(run(log_prob, floats([20]), floats([0])), 37.694767, rtol=1e-6)
    assert_allclose(run(log_prob, floats([0]), floats([100])), -2.918939, rtol=1e-6)


def test_adam_follows_the_paper():
    params = {"w": floats([1.0])}
    params, moments = gradients.adam(
        params, {"w": floats([1e-5])}, gradients.init_adam(params), 0.1, epsilon=1e-5
    )
    assert_allclose(params["w"], [0.95], rtol=1e-6)  # Epsilon comes after the bias correction.
    params, _ = gradients.adam(params, {"w": floats([-1.0])}, moments, 0.1)
    assert_allclose(params["w"], [0.95 + 0.1 * (0.1 / 0.19) / np.sqrt(0.001 / 0.001999)], rtol=1e-4)


def test_gradients_are_clipped_by_one_norm():
    params = [floats(0), floats(0)]
    _, moments = gradients.adam(
        params, [floats(3), floats(4)], gradients.init_adam(params), 1, max_norm=1
    )
    assert_allclose(moments["mean"], [0.06, 0.08], rtol=1e-6)


def test_a_weight_without_a_gradient_is_an_error_unless_frozen():
    params = {"used": floats(3), "idle": [floats(1)]}
    with pytest.raises(UsageError, match="idle/0"):
        gradients.gradient(lambda p: (p["used"] ** 2, ()), params)
    params = {"used": floats(3), "frozen": floats(2)}
    gradient, _ = gradients.gradient(lambda p: (p["used"] * p["frozen"], ()), params)
    assert gradient == {"used": 2, "frozen": 0}


def test_repeat_averages_over_the_passes_that_ran(run):
    def loop(count):
        return loops.repeat(lambda x, i: (2 * x, {"i": i}), floats(1), count, stop=lambda x: x > 10)

    assert run(loop, tf.constant(3)) == (8, {"i": 1})
    assert run(loop, tf.constant(99)) == (16, {"i": 1.5})


def test_the_generator_is_splitmix64(run):
    # The first outputs of Vigna's reference implementation for the seed 1234567.
    reference = np.array([6457827717110365317, 3203168211198807973, 9817491932198370423], np.uint64)
    drawn = run(lambda key: random.integers(key, [3], 2**62, tf.int64), tf.constant([1234567, 0]))
    assert_array_equal(drawn, (reference >> np.uint64(1)) % np.uint64(2**62))


def test_draws_have_the_right_moments_and_children_are_independent():
    first, second = (random.normal(key, [50_000]).numpy() for key in random.split(KEY))
    assert_allclose([first.mean(), first.std(), np.mean(first**4) / 3], [0, 1, 1], atol=0.03)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.02
    assert abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 0.02


@given(st.integers(1, 200), st.integers(1, 70), st.integers(0, 99))
def test_minibatches_use_each_sample_once_an_epoch(size, batch_size, seed):
    indices, valid = (
        x.numpy() for x in random.minibatches(random.make_key(seed), size, batch_size, 2)
    )
    assert indices.shape[1] == min(size, batch_size) and indices.max() < size
    for epoch, real in zip(np.split(indices, 2), np.split(valid, 2), strict=True):
        assert sorted(epoch[real]) == list(range(size))
        # Batch norm measures the padding too, so no sample may fill it alone.
        assert np.bincount(epoch.ravel()).max() <= 2


def test_any_two_samples_share_a_minibatch_as_often_as_chance_has_it():
    epochs, size, batch_size = 3_000, 32, 8
    indices = random.minibatches(KEY, size, batch_size, epochs)[0].numpy()
    members = np.eye(size)[indices].sum(axis=1)
    together = (members.T @ members / epochs)[~np.eye(size, dtype=bool)]
    assert_allclose(together, (batch_size - 1) / (size - 1), atol=0.035)


@given(st.dictionaries(st.integers(0, 299), st.floats(1e-6, 1e6), min_size=1, max_size=9))
def test_a_sum_tree_never_draws_an_empty_leaf(weights):
    tree = sum_tree.put(
        sum_tree.init(300), tf.constant(list(weights), tf.int64), floats(list(weights.values()))
    )
    assert_allclose(sum_tree.total(tree), sum(weights.values()), rtol=1e-5)
    assert set(sum_tree.draw(tree, KEY, 500).numpy()) <= weights.keys()


def test_a_sum_trees_root_does_not_drift_in_a_million_updates():
    def update(tree, index):
        keys = random.split(random.fold_in(KEY, index))
        leaves = random.integers(keys[0], [1_000], 700, tf.int64)
        return sum_tree.put(tree, leaves, tf.exp(4 * random.normal(keys[1], [1_000]))), {}

    tree, _ = tf.function(
        lambda: loops.repeat(update, sum_tree.init(777), 1_000), jit_compile=True, autograph=False
    )()
    assert_allclose(sum_tree.total(tree), tree[0].numpy().sum(dtype=float), rtol=1e-6)
    assert sum_tree.draw(tree, KEY, 10_000).numpy().max() < 700


@pytest.mark.parametrize("outputs", [2, 7])
def test_the_tall_product_has_the_plain_first_and_second_derivatives(run, outputs):
    x, kernel = random.normal(KEY, [300, 5]), random.normal(KEY, [5, outputs])

    def derivatives(product):
        def slope(inputs):
            found, _ = gradients.gradient(
                lambda p: (tf.reduce_mean(tf.sin(product(*p))), ()), inputs
            )
            return tf.reduce_sum(tf.square(trees.ravel(found)[0])), found

        return trees.ravel(gradients.gradient(slope, (x, kernel)))[0]

    assert_allclose(
        run(lambda: derivatives(layout.tall_product)), derivatives(tf.matmul), atol=1e-6
    )

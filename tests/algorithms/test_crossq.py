import numpy as np
import pytest
import tensorflow as tf
from algorithms.test_off_policy import UNIT, constant, feed_for, with_heads
from feature_toys import changed
from gymnasium.spaces import Discrete
from numpy.testing import assert_allclose
from toys import KEY, assert_gradient, counter, fitted, rollout

import rlzoo
from rlzoo.algorithms.crossq import CrossQ
from rlzoo.algorithms.xqc import XQC
from rlzoo.buffers import Replay
from rlzoo.maths import modes, reward_scales, trees
from rlzoo.networks import MLP, BatchNormMLP, CategoricalHead, layers
from rlzoo.samplers import Rollouts
from rlzoo.tools.check.tasks import FollowTheSign


def small(kind, **settings):
    network = BatchNormMLP((6,), "before" if kind is XQC else "after")
    return kind(policy_network=network, critic_network=network, **settings)


@pytest.mark.parametrize(
    ("batch", "variance", "after", "expected"),
    [([1, 3], 4, 200, [0.5, 1.5]), ([2, 10], 1, 200, [2, 8]), ([1, 3], 4, 201, [-1, 1])],
)
def test_batch_renormalisation(batch, variance, after, expected):
    statistics = {"count": [200.0], "mean": [0.0], "variance": [float(variance)]}
    statistics = {name: tf.constant(x) for name, x in statistics.items()}
    statistics = modes.training({modes.STATISTICS: statistics}, KEY)[modes.STATISTICS]
    x = tf.constant(batch, tf.float32)[:, None]
    normalized = layers.batch_norm(layers.init_norm(1), statistics, x, 0.99, 0.0, after)
    assert_allclose(normalized[:, 0], expected, rtol=1e-6)
    moved = [0.01 * np.mean(batch), 0.99 * variance + 0.01 * np.var(batch)]
    assert_allclose([statistics["mean"][0], statistics["variance"][0]], moved, rtol=1e-5)


# A meta-learner's tasks have weights of their own, and share one row of statistics.
@pytest.mark.parametrize(("stack", "rows"), [((), None), ((2,), None), ((2,), 1)])
@pytest.mark.parametrize(("is_training", "renorm_after"), [(False, None), (True, None), (True, 2)])
def test_a_norm_that_is_folded_into_the_next_layer_gives_the_same(
    stack, rows, is_training, renorm_after
):
    generator = np.random.default_rng(0)

    def drawn(*shape):
        return tf.constant(generator.uniform(0.5, 2, stack + shape), tf.float32)

    norm, x = {"gain": drawn(3), "shift": drawn(3)}, drawn(6, 3)
    dense, weights = {"kernel": drawn(3, 4), "bias": drawn(4)}, drawn(6, 4)
    running = {"count": 5 + drawn(3), "mean": drawn(3), "variance": drawn(3)}
    running = {name: value[:rows] for name, value in running.items()}

    def folded(statistics):
        return x, layers.batch_norm_folded(norm, statistics, x, dense, 0.9, 1e-3, renorm_after)

    def plain(statistics):
        return layers.batch_norm(norm, statistics, x, 0.9, 1e-3, renorm_after), dense

    def results(form):
        statistics = {**running, "key": KEY} if is_training else {**running}
        with tf.GradientTape() as tape:
            tape.watch([norm, x, dense])
            inputs, layer = form(statistics)
            y = weights * MLP(()).apply([layer], inputs)
        return tf.nest.flatten([y, tape.gradient(y, [norm, x, dense]), statistics])

    for got, expected in zip(results(folded), results(plain), strict=True):
        assert_allclose(got, expected, rtol=1e-4, atol=1e-4)


def test_steps_and_next_steps_are_normalised_as_one_batch():
    crossq = CrossQ(critic_network=BatchNormMLP(()), critics=1, normalize_observations=False)
    crossq = fitted(crossq, Discrete(1))
    state = crossq.init(KEY)
    state["params"]["value"][0]["dense"] = [{"kernel": tf.ones([1, 1]), "bias": tf.zeros([1])}]
    feed = feed_for(crossq, 2, observation=[[1], [3]], next_observation=[[5], [7]])
    after, outputs = crossq.optimize_policy(state, feed, KEY)
    q, next_q = np.array([[-1.341641, -0.447214], [0.447214, 1.341641]])
    assert_allclose(outputs["td_error"], 1 + 0.9 * next_q - q, rtol=1e-3)
    statistics = after["params"]["value"][0]["norms"][0][modes.STATISTICS]
    assert_allclose([statistics[name][0] for name in ("count", "mean", "variance")], [1, 4, 5])
    assert not tf.nest.flatten(after["target"])


def test_the_actor_and_its_statistics_move_on_every_third_update():
    crossq = fitted(small(CrossQ), UNIT)
    state, moved = crossq.init(KEY), []
    for _ in range(3):
        before, (state, _) = state, crossq.optimize_policy(state, feed_for(crossq, 8), KEY)
        moved.append({path.split("/")[0] for path in changed(before["params"], state["params"])})
    assert moved == [{"value"}, {"value"}, {"value", "policy", "log_temperature"}]
    parts = state["params"]["value"][0], state["params"]["policy"]["network"]
    assert [part["norms"][0][modes.STATISTICS]["count"] for part in parts] == [3, 1]


@pytest.mark.parametrize("kind", [CrossQ, XQC])
def test_the_critics_gradient_matches_finite_differences(kind):
    algorithm = fitted(small(kind, **({"atoms": 7} if kind is XQC else {})), UNIT)
    # CrossQ's targets move with its critics, unless nothing is bootstrapped.
    ends = {"terminated": [kind is CrossQ] * 8, "reward": np.arange(8) / 4}
    more = {"return": np.arange(8.0)} if kind is XQC else {}
    state, feed = algorithm.init(KEY), feed_for(algorithm, 8, **ends, **more)

    def loss(value):
        return algorithm.optimize_policy(with_heads(state, value=value), feed, KEY)[1][
            "critic_loss"
        ]

    moment = algorithm.optimize_policy(state, feed, KEY)[0]["optimizer"]["value"]["mean"]["value"]
    gradient = tf.nest.map_structure(lambda x: x / (1 - algorithm.optimizer.beta1), moment)
    assert_gradient(loss, state["params"]["value"], gradient, step=3e-3, tolerance=5e-4)


def test_xqcs_target_is_the_lower_critics_distribution_with_the_entropy():
    xqc = fitted(XQC(critic_network=MLP(()), atoms=3), UNIT)
    lower, higher = (tf.constant(x)[:, None] for x in ([0.2, 0.5, 0.3], [0.0, 0.1, 0.9]))
    reward, discount = tf.constant([1 + 0.9 * 0.2]), tf.constant([0.9])
    targets = CategoricalHead(3, 0, 4).targets(xqc.value.lowest([higher, lower]), reward, discount)
    assert_allclose(targets[:, 0], [0.082, 0.373, 0.545], atol=1e-6)


def test_xqcs_loss_on_worked_numbers():
    settings = {"critic_network": MLP(()), "policy_network": MLP(()), "weight_norm": False}
    xqc = XQC(atoms=3, critics=1, temperature=1 / np.log(2), learn_temperature=False, **settings)
    xqc = fitted(xqc, Discrete(2))
    own, target = (np.log(np.repeat(x, 2)).tolist() for x in ([0.25, 0.25, 0.5], [1e-9, 1, 1e-9]))
    state = with_heads(xqc.init(KEY), policy=constant([0, 0]), value=[constant(own)])
    state = with_heads(state, "target", value=[constant(target)])
    feed = feed_for(xqc, 2, reward=[3.2, 3.2], **{"return": [-2, 2]})
    _, outputs = xqc.optimize_policy(state, feed, KEY)
    # In units of 2 the return is 1.6 + 0.9 * (0 + 1), which is midway between the atoms 0 and 5.
    assert_allclose([outputs["reward_unit"], outputs["q"]], [2, 2 * 1.25], rtol=1e-6)
    assert_allclose(outputs["critic_loss"], 1.5 * np.log(2), rtol=1e-5)


def test_xqc_keeps_each_units_weights_at_length_one():
    xqc = fitted(small(XQC, policy_delay=1, learning_rate=0.1), UNIT)
    feed = feed_for(xqc, 8, **{"return": np.arange(8.0)})
    for state in (before := xqc.init(KEY)), xqc.optimize_policy(before, feed, KEY)[0]:
        kernels = [x for path, x in trees.with_paths(state["params"]).items() if "kernel" in path]
        assert len(kernels) == 6
        assert_allclose(np.concatenate([np.linalg.norm(x, axis=0) for x in kernels]), 1, rtol=1e-5)


@pytest.mark.slow
def test_the_unit_of_reward_is_the_deviation_of_returns_or_a_fifth_of_the_largest():
    xqc = small(XQC, sampler=Rollouts(1, 4), buffer=Replay(4), gamma=0.9)
    steps = rollout(xqc, counter(length=3), compile=False)["steps"]
    assert_allclose(steps["return"][:, 0], [1, 1.9, 2.71, 1], rtol=1e-6)
    for returns, unit in [([-3.0, 3.0], 3), ([99.0, 100.0], 20)]:
        scale = reward_scales.updated(reward_scales.init(), tf.constant(returns), tf.ones([2]))
        assert reward_scales.unit(scale, 5) == unit


@pytest.mark.slow
@pytest.mark.parametrize("kind", [CrossQ, XQC])
def test_they_learn_and_tell_values_in_the_rewards_own_units(kind):
    network = BatchNormMLP((16, 16), "before" if kind is XQC else "after")
    settings = {"gamma": 0.5, "batch_size": 32, "warmup_steps": 100, "temperature": 1e-3}
    settings |= {"policy_network": network, "critic_network": network, "learning_rate": 3e-3}
    algorithm, env = kind(learn_temperature=False, **settings), lambda: FollowTheSign(True)
    run = rlzoo.train(algorithm=algorithm, env=env, total_steps=2_000, eval_every=2_000)
    assert run.metrics["eval/return"] > 0.95
    # The best step pays 0.2, and one in ten terminates.
    value = rlzoo.load_policy(run).value(env().reset(seed=0)[0])
    assert_allclose(value, 0.2 / (1 - 0.5 * 0.9), atol=0.05)

import dataclasses

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from numpy.testing import assert_allclose, assert_array_equal
from toys import KEY, assert_gradient, counter, fitted, rows, started, tensors, watched

import rlzoo
from rlzoo.algorithms.ppo import PPO
from rlzoo.maths import gradients, random, trees
from rlzoo.networks import MLP, Network
from rlzoo.samplers import Rollouts

LINEAR = {"policy_network": MLP(()), "value_network": MLP(()), "normalize_observations": False}


def linear_ppo(**settings):
    """V(x) = x, and the policy is N(0, 1)."""
    ppo = fitted(PPO(gamma=0.9, initial_log_std=0, **LINEAR, **settings), Box(-1, 1, (1,)))
    state = tf.nest.map_structure(tf.zeros_like, ppo.init(KEY))
    state["params"]["value"][0]["kernel"] = tf.ones([1, 1])
    return ppo, state


def minibatch(ratios, advantages, features=0.0, value=0.0, target=0.0):
    size = len(ratios)
    rows = {
        "features": tf.fill([size, 1], features),
        "action": tf.zeros([size, 1]),
        "log_prob": tf.constant(-0.9189385 - np.log(ratios), tf.float32),
        "advantage": tf.constant(advantages, tf.float32),
        "value": tf.fill([size, 1], value),
        "target": tf.fill([size, 1], target),
        "valid": tf.ones([size], tf.bool),
    }
    return trees.tile(rows, 1)


@pytest.mark.parametrize(("terminated", "truncated", "target"), [(0, 1, 5.5), (1, 0, 1), (1, 1, 1)])
def test_only_truncation_bootstraps_and_from_the_final_observation(terminated, truncated, target):
    ppo, state = linear_ppo()
    values = {
        "observation": [[[2]], [[4]]],
        "next_observation": [[[5]], [[6]]],
        "action": np.zeros((2, 1, 1)),
        "log_prob": np.zeros((2, 1)),
        "reward": np.ones((2, 1)),
        "terminated": [[terminated], [0]],
        "truncated": [[truncated], [0]],
    }
    _, estimates, _ = ppo.estimate(state, rlzoo.create_feed_dict(ppo.feed_spec(), values))
    assert_allclose(estimates["target"][0], [[target]], rtol=1e-6)


def test_the_clipped_objective():
    ppo, state = linear_ppo(normalize_advantages=False, entropy_coefficient=0.1)
    loss, terms = ppo.loss(
        state["params"], minibatch([1.5, 1.5, 0.5, 0.5, 1], [1, -1, 1, -1, 2], target=2.0), 0.0
    )
    assert_allclose(terms["policy_loss"], -(1.2 - 1.5 + 0.5 - 0.8 + 2) / 5, rtol=1e-5)
    assert_allclose(terms["clip_fraction"], 0.8)
    assert_allclose(loss, -0.28 + 0.5 * 4 - 0.1 * 1.4189385, rtol=1e-5)


@pytest.mark.parametrize(("clip_range", "expected"), [(None, 1), (0.5, 2.25)])
def test_value_clipping(clip_range, expected):
    ppo, state = linear_ppo(value_clip_range=clip_range)
    _, terms = ppo.loss(state["params"], minibatch([1], [0], features=1.0, target=2.0), 0.0)
    assert terms["value_loss"] == expected


@pytest.mark.parametrize("space", [Box(-1, 1, (2,)), Discrete(3), MultiDiscrete([2, 3])])
def test_the_gradient_matches_finite_differences(space):
    small = {"policy_network": MLP((4,)), "value_network": MLP((4,))}
    ppo = fitted(PPO(entropy_coefficient=0.3, clip_range=0.9, **small), space)
    params, features = ppo.init(KEY)["params"], random.normal(KEY, [6, 1])
    policy = ppo.policy(params["policy"], features)
    action = policy.sample(ppo.noise_spec().draw(random.make_key(1), 6))
    batch = minibatch([1] * 6, [1, -2, 3, 0, 5, -1], target=1.0)
    taken = {"features": features, "action": action, "log_prob": policy.log_prob(action) + 0.1}
    batch |= trees.tile(taken, 1)
    gradient, _ = gradients.gradient(lambda p: ppo.loss(p, batch, 0.0), params)
    assert_gradient(lambda p: ppo.loss(p, batch, 0.0)[0], params, gradient)


def test_the_unclipped_action_is_stored_with_its_log_probability():
    ppo, state = linear_ppo()
    action, _, extras = ppo.act(
        ppo.policy_params(state, 0.0), tf.zeros([1, 1]), (), tf.constant([[1.5]])
    )
    assert (action, ppo.spaces.to_environment(action)) == (1.5, 1)
    assert_allclose(extras["log_prob"], [-2.043939], rtol=1e-6)


@pytest.mark.slow
def test_the_ratio_is_one_before_the_first_step_of_every_update():
    make, made = watched(counter(length=7, action_space=Box(-1, 1, (2, 3))))
    trainer = started(PPO(sampler=Rollouts(2, 16), epochs=1, initial_log_std=1), make)
    for _ in range(3):
        assert_allclose(trainer.iterate().metrics["train/kl"], 0, atol=1e-6)
    assert np.abs(tensors(trainer, "buffer0")["action"]).max() > 1
    assert np.abs(made()[0].actions).max() == 1 and made()[0].actions[0].shape == (2, 3)


@pytest.mark.slow
@pytest.mark.parametrize(("target_kl", "steps"), [(None, 20), (1e-7, 1)])
def test_the_kl_stop(target_kl, steps):
    ppo = PPO(sampler=Rollouts(1, 65), batch_size=64, target_kl=target_kl, learning_rate=0.01)
    trainer = started(ppo, counter(length=5))
    trainer.iterate()
    state = tensors(trainer)
    assert state["optimizer"]["count"] == steps
    assert all(np.isfinite(leaf).all() for leaf in tf.nest.flatten(state))


@pytest.mark.slow
def test_a_rollout_of_one_step_trains_and_reports_raw_returns_only_where_they_exist():
    ppo = PPO(sampler=Rollouts(1, 1), epochs=2)
    run = rlzoo.train(algorithm=ppo, env=counter(terminates=False), total_steps=4, eval_every=4)
    assert [row["episode/return"] for row in rows(run)] == ["", "2.0", "", "2.0"]
    assert run.metrics["eval/return"] == 2
    assert all(np.isfinite(value) for value in run.metrics.values())


@dataclasses.dataclass(frozen=True)
class PartlyFrozen(Network):
    def init(self, key, inputs, outputs, output_gain=1.0):
        layers = MLP((4, 4), initializer="fan_in").init(key, inputs, outputs)
        return {"layers": [layers[0], {"frozen": layers[1]}, layers[2]]}

    def apply(self, weights, x):
        first, middle, last = weights["layers"]
        return MLP().apply([first, middle["frozen"], last], x)


def test_every_weight_of_a_custom_network_moves_but_the_frozen_ones():
    ppo = PPO(sampler=Rollouts(1, 16), policy_network=PartlyFrozen(), epochs=2)
    trainer = started(ppo, counter(length=5, action_space=Box(-np.inf, np.inf)), compile=False)
    before = trees.with_paths(tensors(trainer)["params"])
    trainer.iterate()
    after = trees.with_paths(tensors(trainer)["params"])
    still = [path for path in before if np.array_equal(before[path], after[path])]
    assert still == [f"policy/network/layers/1/frozen/{name}" for name in ("bias", "kernel")]


class Lookup(gymnasium.Env):
    """One step: each part of the action should repeat a bit that hides in an odd observation."""

    observation_space = Dict(
        z=Tuple([Discrete(2, start=7), Box(999, 1002, (1, 1), np.float64)]),
        a=MultiBinary(2),
        m=MultiDiscrete([2, 3], start=[-1, 4]),
    )

    def __init__(self, action_space, values):
        self.action_space, self.values = action_space, values

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits = bits = self.np_random.integers(2, size=2)
        return {"z": (7 + bits[0], [[1000.0 + bits[1]]]), "a": [0, 1], "m": [-1, 6]}, {}

    def step(self, action):
        assert self.action_space.contains(action)
        wanted, span = np.take(self.values, self.bits), np.ptp(self.values)
        reward = 1 - np.mean(np.abs(np.ravel(action) - wanted[: np.size(action)])) / span
        return self.reset()[0], reward, True, False, {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("space", "values"),
    [
        (Discrete(3, start=-1), [-1, 1]),
        (MultiDiscrete([3, 4], start=[5, 5]), [5, 7]),
        (MultiBinary(2), [0, 1]),
        (Box(100, 300, (2, 1), np.float64), [150, 250]),
    ],
)
def test_the_defaults_learn_in_odd_spaces(space, values):
    run = rlzoo.train(
        algorithm="ppo", env=lambda: Lookup(space, values), total_steps=14_000, eval_every=14_000
    )
    assert run.metrics["eval/return"] > 0.9


def test_the_normalizer_is_saved_and_stands_still_in_use():
    ppo = PPO(sampler=Rollouts(1, 8), learning_rate=0, epochs=1)

    def make():
        env = counter(action_space=Box(-1, 1))()
        return gymnasium.wrappers.TransformObservation(env, lambda x: 8 + 4 * x, Box(0, 99))

    run = rlzoo.train(algorithm=ppo, env=make, total_steps=8, compile=False)
    ppo = fitted(ppo, Box(-1, 1), Box(0, 99))
    weights = ppo.init(random.make_key(0, "init"))["params"]["policy"]
    expected = ppo.policy(weights, tf.constant([[2.0]])).mean[0]  # Mean 10 and variance 4.
    for checkpoint in ("last", "best"):
        policy = rlzoo.load_policy(run, checkpoint)
        actions = [policy([14]) for _ in range(100)]
        assert_allclose(actions[0], expected, rtol=1e-4)
        assert_array_equal(actions[0], actions[-1])


def test_it_balances_the_compiled_pole_and_then_gymnasiums():
    run = rlzoo.train("ppo_cartpole", env="rlzoo.compiled:CartPole", eval_every=0)
    assert rlzoo.evaluate(run, 5, env="CartPole-v1").mean_return > 400

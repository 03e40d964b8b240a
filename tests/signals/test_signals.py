import dataclasses
import itertools

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from feature_toys import Exit, changed, image, rollout_for
from gin_toys import build
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from hypothesis import given
from hypothesis import strategies as st
from marks import exhaustive
from numpy.testing import assert_allclose, assert_array_equal
from toys import KEY, assert_gradient, counter, fitted, started, tensors

import rlzoo
from rlzoo.algorithms.ppo import PPO
from rlzoo.algorithms.vpg import VPG
from rlzoo.maths import gradients, random, returns, trees
from rlzoo.networks import MLP
from rlzoo.samplers import Rollouts
from rlzoo.signals import GAIL, RND, Curiosity, Extrinsic, Signal

SMALL = {"network": MLP((5,), initializer="fan_in"), "epochs": 1}
SPACES = rlzoo.Spaces(Box(-np.inf, np.inf, (3,)), Discrete(2))
LEARNT = {
    "curiosity": Curiosity(**SMALL, encoding_size=3, head_network=SMALL["network"]),
    "rnd": RND(**SMALL, outputs=3, gamma=0.5),
    "gail": GAIL(**SMALL, use_actions=True),
}


@dataclasses.dataclass(frozen=True)
class Allowance(Signal):
    """As a third party writes one."""

    amount: float = rlzoo.setting(0.1, "Paid on every step.")

    def reward(self, spaces, state, rollout):
        return self.amount + 0 * rollout["reward"]


def estimated(signals, **values):
    """With V_k(x) = x for every signal."""
    ppo = PPO(signals=signals, value_network=MLP(()), normalize_observations=False, gae_lambda=0.8)
    ppo = fitted(dataclasses.replace(ppo, gamma=0.9), Discrete(2))
    state = ppo.init(KEY)
    state["params"]["value"][0]["kernel"] = tf.ones([1, len(signals)])
    return ppo.estimate(state, rollout_for(ppo, len(values["reward"]), **values))[1:]


def steps_for(spaces, steps=6, **values):
    rollout = rollout_for(PPO().with_spaces(spaces), steps, 2, **values)
    del rollout["log_prob"]
    return rollout


def shown(rollout, shift=1.0):
    rows = trees.merge_axes({key: x for key, x in rollout.items() if key != "progress"})
    return {**rows, "observation": rows["observation"] + shift}


def trained(signal, rollout, spaces=SPACES, times=1):
    state, rollout = signal.init(spaces, KEY), dict(rollout)
    if isinstance(signal, GAIL):
        rollout["demonstrations"] = shown(rollout)
    for _ in range(times):
        state, outputs = signal.learn(spaces, state, rollout, KEY)
    return state, outputs


@given(st.lists(st.tuples(st.floats(-5, 5, width=32), st.integers(0, 2)), min_size=1, max_size=5))
def test_one_extrinsic_signal_is_plain_gae(steps):
    reward, ending = np.array(steps, np.float32).T[..., None]
    values, following = random.normal(KEY, [2, len(steps), 1])
    flags = {"terminated": ending == 1, "truncated": ending == 2}
    seen = {"observation": values[..., None], "next_observation": following[..., None]}
    samples, _ = estimated([Extrinsic()], reward=reward, **flags, **seen)
    plain = returns.generalized_advantages(reward, values, following, *flags.values(), 0.9, 0.8)
    assert_array_equal(samples["advantage"], plain)


def test_each_signal_has_its_strength_discount_and_flag():
    signals = [
        Extrinsic(gamma=0.5),
        Extrinsic(gamma=0.5, use_terminal_states=False),
        Allowance(strength=30),
    ]
    samples, logs = estimated(
        signals,
        reward=[[1], [100]],
        terminated=[[True], [False]],
        observation=[[[0]], [[0]]],
        next_observation=[[[2]], [[0]]],
    )
    # Nothing of the next episode enters, with the flag or without.
    assert_allclose(samples["target"][0, 0], [1, 2, 3 + 0.9 * 2], rtol=1e-6)
    assert_allclose(samples["advantage"][0], [7.8 / 3], rtol=1e-6)
    assert_allclose(
        [logs["signals"][name]["reward"] for name in ("extrinsic_2", "allowance")], [50.5, 3]
    )


@pytest.mark.slow
def test_rewards_are_clipped_before_they_are_scaled():
    def paying():
        amounts = itertools.cycle([100, 10, -7, 0.5])
        return gymnasium.wrappers.TransformReward(counter()(), lambda _: next(amounts))

    ppo = PPO(sampler=Rollouts(1, 4), clip_rewards=1, epochs=1)
    trainer = started(ppo, paying, compile=False)
    trainer.iterate()
    rewards = tensors(trainer, "buffer0")["reward"][:, 0]
    assert_allclose(rewards / rewards[0], [1, 1, -1, 0.5], rtol=1e-6)


def test_a_signal_sees_no_mask_and_hides_no_metric():
    @dataclasses.dataclass(frozen=True)
    class Entropy(Signal):
        def reward(self, spaces, state, rollout):
            return rollout["observation"] / spaces.observation.n

    ppo = PPO(sampler=Rollouts(1, 4), signals=[Entropy()], epochs=1)
    run = rlzoo.train(algorithm=ppo, env="Taxi-v4", total_steps=4, eval_every=0, compile=False)
    assert 0 < run.metrics["train/signals/entropy/reward"] < 1
    assert run.metrics["train/entropy"] > 0


@pytest.mark.slow
@pytest.mark.parametrize(("use_terminal_states", "score"), [(True, 0), (False, 1)])
def test_a_reward_that_ends_with_the_episode_teaches_to_avoid_the_goal(use_terminal_states, score):
    signals = [Extrinsic(), Allowance(use_terminal_states=use_terminal_states, amount=0.5)]
    ppo = PPO(signals=signals, sampler=Rollouts(8, 32), gamma=0.9, normalize_rewards=False)
    run = rlzoo.train(algorithm=ppo, env=Exit, total_steps=15_000, eval_every=15_000)
    assert run.metrics["eval/return"] == score
    assert run.metrics["train/signals/allowance/reward"] == 0.5


def test_gin_reaches_the_default_signal_and_each_of_several():
    assert build("train.algorithm = @PPO", "Extrinsic.strength = 2")[0].algorithm.signals == (
        Extrinsic(strength=2),
    )
    experiment, resolved = build(
        "import test_signals",
        "train.algorithm = @PPO",
        "PPO.signals = [@slow/Allowance(), @Allowance(), @RND()]",
        "slow/Allowance.gamma = 0.5",
    )
    assert experiment.algorithm.signals == (Allowance(gamma=0.5), Allowance(), RND())
    assert build(resolved)[0] == experiment


def test_no_signal_and_a_misshapen_one_are_refused():
    @dataclasses.dataclass(frozen=True)
    class Lump(Signal):
        def reward(self, spaces, state, rollout):
            return 1.0

    @dataclasses.dataclass(frozen=True)
    class Terse(Extrinsic):
        def learn(self, spaces, state, rollout, key):
            return state

    for signals, message in [
        ([], "signals is empty"),
        ([Terse()], "Terse.learn must give its state and a dict"),
        ([Lump()], r"Lump.reward gave the shape \(\)"),
    ]:
        with pytest.raises(rlzoo.UsageError, match=message):
            rlzoo.train(algorithm=PPO(signals=signals, epochs=1), env=counter())


@pytest.mark.parametrize("name", LEARNT)
def test_gradients_match_finite_differences(name):
    action = Dict(a=MultiDiscrete([2, 3]), b=Box(-1, 1))
    signal, spaces = LEARNT[name], rlzoo.Spaces(SPACES.observation, action)
    steps = shown(steps_for(spaces), 0.0)
    steps["demonstrations"] = shown(steps_for(spaces))
    params = signal.init_params(spaces, KEY)
    fixed = {key: params.pop(key) for key in ("frozen",) if key in params}

    def loss(params):
        return tf.reduce_mean(signal.losses(spaces, params | fixed, steps, KEY)["loss"]), ()

    gradient, _ = gradients.gradient(loss, params)
    assert_gradient(lambda p: loss(p)[0], params, gradient, tolerance=5e-4)


@pytest.mark.parametrize("name", LEARNT)
def test_every_weight_learns_but_rnds_target_and_nothing_is_paid_before(name):
    signal, rollout = LEARNT[name], steps_for(SPACES)
    start, (state, _) = signal.init(SPACES, KEY), trained(signal, rollout)
    paths = trees.with_paths(start["params"])
    assert changed(start["params"], state["params"]) == {p for p in paths if "frozen" not in p}
    assert (name == "rnd") == any("frozen" in path for path in paths)
    assert np.all(signal.reward(SPACES, start, rollout) == 0)
    assert np.all(signal.reward(SPACES, state, rollout) > 0)


@pytest.mark.parametrize("name", LEARNT)
def test_observations_a_thousand_times_as_large_pay_the_same(name):
    signal, rollout = dataclasses.replace(LEARNT[name], learning_rate=0), steps_for(SPACES)
    large = rollout | {key: 1000 * rollout[key] for key in ("observation", "next_observation")}
    ours, theirs = (signal.reward(SPACES, trained(signal, x)[0], x) for x in (rollout, large))
    assert_allclose(ours, theirs, rtol=1e-3)


def test_rnd_pays_the_step_that_arrives_and_more_for_a_new_place():
    signal = dataclasses.replace(LEARNT["rnd"], learning_rate=0.03)
    rollout = steps_for(SPACES)
    state, _ = trained(signal, rollout, times=15)
    usual, left, arrived = (
        signal.reward(SPACES, state, rollout | {key: rollout[key] + shift})
        for key, shift in [("observation", 0), ("observation", 5), ("next_observation", 5)]
    )
    assert_array_equal(usual, left)
    assert np.mean(arrived) > 3 * np.mean(usual)


def test_rnd_divides_by_the_deviation_of_the_discounted_sum():
    signal = dataclasses.replace(LEARNT["rnd"], learning_rate=0)
    rollout = steps_for(SPACES, steps=2)
    state, _ = trained(signal, rollout)
    errors = signal.scores(SPACES, state, rollout).numpy()
    deviation = np.std([errors[0], errors[1] + 0.5 * errors[0]])
    assert_allclose(signal.reward(SPACES, state, rollout), errors / deviation, rtol=1e-3)


def test_rnd_standardises_each_pixel():
    features = RND().features(rlzoo.Spaces(image(20, 20), Discrete(2)))
    frames = tf.stack([tf.fill([20, 20], np.uint8(level)) for level in (100, 104)])
    seen = features(frames, features.normalizer(features.update(features.init(), frames)))
    assert_allclose(seen["images"][0][:, 3, 7], [-1, 1], rtol=1e-3)


def test_curiositys_reward_and_loss():
    signal = Curiosity(network=MLP(()), head_network=MLP(()), encoding_size=3, strength=0.25)
    state = tf.nest.map_structure(tf.zeros_like, signal.init(SPACES, KEY))
    state["params"]["phi"]["network"][0]["kernel"] = tf.eye(3)
    state["observations"], state["optimizer"]["count"] = signal.features(SPACES).init(), 1
    rollout = steps_for(SPACES, 1, next_observation=[[[1, 2, 0], [5, 5, 5]]])
    assert_allclose(signal.reward(SPACES, state, rollout), [[2.5, 4]], rtol=1e-6)
    loss = signal.losses(SPACES, state["params"], shown(rollout), KEY)["loss"]
    assert_allclose(loss[0], 0.2 * 2.5 + 0.8 * np.log(2), rtol=1e-6)


def test_an_all_zero_discriminator_has_finite_gradients():
    signal, steps = LEARNT["gail"], shown(steps_for(SPACES))
    params = tf.nest.map_structure(tf.zeros_like, signal.init_params(SPACES, KEY))

    def loss(params):
        losses = signal.losses(SPACES, params, {**steps, "demonstrations": steps}, KEY)["loss"]
        return tf.reduce_mean(losses), losses

    gradient, losses = gradients.gradient(loss, params)
    assert np.isfinite(trees.ravel(gradient)[0]).all()
    assert_allclose(losses, 2 * np.log(2) + 10, rtol=1e-3)
    assert_allclose(signal.score(SPACES, params, steps), -np.log(0.5), rtol=1e-6)


def test_gail_pays_more_for_what_was_demonstrated():
    signal, rollout = dataclasses.replace(LEARNT["gail"], learning_rate=0.05), steps_for(SPACES)
    state, outputs = trained(signal, rollout, times=15)
    own, alike = (
        signal.reward(SPACES, state, rollout | {"observation": rollout["observation"] + shift})
        for shift in (0, 1)
    )
    assert np.all(alike > own)
    assert outputs["expert_belief"] > 0.5 > outputs["policy_belief"]


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["ppo_lock_rnd", exhaustive("ppo_lock_curiosity")])
def test_an_intrinsic_reward_opens_a_lock_that_chance_does_not(preset):
    # By chance, one episode in 2,500 opens this one.
    run = rlzoo.train(preset, env_kwargs={"cells": 15}, total_steps=60_000, eval_every=60_000)
    assert run.metrics["eval/return"] == 1


@pytest.mark.slow
def test_value_estimates_by_signal_are_in_the_rewards_units():
    signals = [Extrinsic(), Allowance(strength=2, gamma=0.5)]
    vpg = VPG(signals=signals, gamma=0.9, value_learning_rate={0: 0.01, 1: 0}, gae_lambda=1)
    env = counter(length=2, reward=100.0)
    critic = rlzoo.load_critic(
        rlzoo.train(algorithm=vpg, env=env, total_steps=20_000, eval_every=0)
    )
    whole, begun = critic([[0], [1], [2]], terminated=True), critic([[0], [1]])
    assert_allclose(whole["extrinsic"].values, [190, 100], rtol=0.02)
    assert whole["extrinsic"].bootstrap == 0
    assert_allclose(begun["extrinsic"].bootstrap, 100, rtol=0.02)
    allowance = whole["allowance"]
    assert allowance.bootstrap != 0
    assert_allclose(allowance.values[1], 0.2 + 0.5 * allowance.bootstrap, atol=0.02)
    with pytest.raises(rlzoo.UsageError, match="at least two observations"):
        critic([[0]])
    with pytest.raises(rlzoo.UsageError, match="Step 1 of the trajectory holds nan"):
        critic([[0], [np.nan]])

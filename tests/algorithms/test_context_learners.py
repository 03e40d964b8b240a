"""RL² and PEARL."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from toys import KEY, assert_gradient, fitted, rollout

import rlzoo
from rlzoo.algorithms.base.context_learner import steps_at
from rlzoo.algorithms.pearl import PEARL
from rlzoo.algorithms.rl2 import RL2
from rlzoo.buffers import TrialReplay
from rlzoo.maths import gradients, random, trees
from rlzoo.networks import GRU, LSTM, MLP
from rlzoo.networks.beliefs import Belief
from rlzoo.samplers import MetaSampler

SMOOTH = MLP((6,), initializer="fan_in")


class TwoArms(gymnasium.Env):
    """One of them always pays 1. Having tried either, the best policy earns that from then on."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def sample_tasks(self, count):
        return self.np_random.integers(2, size=count).tolist()

    def set_task(self, task):
        self.paying = task

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.zeros(1, np.float32), float(action == self.paying), self.time == 3, False, {}


@given(st.lists(st.lists(st.integers(1, 4), min_size=3, max_size=3), min_size=1, max_size=3))
def test_places_count_along_a_trial_without_its_padding(lengths):
    valid = np.arange(4) < np.array(lengths)[..., None]
    numbers = np.arange(valid.size).reshape(valid.shape)
    steps = steps_at({"valid": tf.constant(valid), "n": tf.constant(numbers)}, tf.range(12)[None])
    for task, own in enumerate(valid):
        assert_array_equal(steps["n"][task][steps["valid"][task]], numbers[task][own])
        assert set(steps["n"][task].numpy()) == set(numbers[task][own])


@pytest.mark.slow
@pytest.mark.parametrize("env", ["rlzoo.tasks:Navigation", "rlzoo.compiled:Navigation"])
def test_memory_action_and_reward_cross_an_episodes_end_and_an_update_replays_them(env):
    rl2 = RL2(sampler=MetaSampler(3, 1), memory=LSTM(4), learning_rate=0.0)
    trials = rollout(rl2, env, env_kwargs={"max_episode_steps": 4})
    fed, memory = trials["carry"]["previous_action"], trials["carry"]["memory"]["policy"]
    fed, action, reward = (
        np.concatenate(x[:, :, 0], axis=1) for x in (fed, trials["action"], trials["reward"])
    )
    assert not fed[:, 0].any() and not memory[0, :, 0, 0].any() and memory[1, :, 0, 0].all()
    assert_allclose(fed[:, 1:, :2], action[:, :-1].clip(-1, 1))
    assert_allclose(fed[:, 1:, 2], reward[:, :-1])
    assert_array_equal(fed[..., 3], [np.arange(8) == 4] * 3)

    rl2 = rl2.with_spaces(rlzoo.Spaces(Box(-9, 9, (2,)), Box(-1, 1, (2,))))
    state = rl2.init(tf.constant(random.make_key(0, "init")))
    _, samples = rl2.estimate(state, rlzoo.create_feed_dict(rl2.feed_spec(), trials))
    policy, _, rows = rl2.evaluate(state["params"], rl2.actor.torso.sequences(samples))
    assert_allclose(policy.log_prob(rows["action"]), rows["log_prob"], atol=1e-5)
    # The second episode's memory is that of one long episode.
    inputs = tf.concat([samples["features"], samples["carry"]["previous_action"]], axis=-1)
    states = rl2.memory.unroll(
        state["params"]["memory"]["policy"], inputs, tf.zeros([3, 8]), samples["first"]
    )
    assert_allclose(states[3], memory[1, :, 0, 0], atol=1e-6)


def random_feed(algorithm, shape):
    generator = np.random.default_rng(0)
    spec = {key: x for key, x in algorithm.feed_spec().items() if key != "progress"}
    feed = tf.nest.map_structure(lambda x: generator.normal(size=[*shape, *x.shape[4:]]), spec)
    feed |= {"valid": np.ones(shape, bool), "terminated": np.zeros(shape, bool)}
    return rlzoo.create_feed_dict(algorithm.feed_spec(), feed)


def test_advantages_cross_an_episodes_end_and_stop_at_the_trials():
    rl2 = fitted(RL2(memory=GRU(1), value_network=MLP(()), gae_lambda=0.3), Box(-1, 1, (1,)))
    state, feed = rl2.init(KEY), random_feed(rl2, [2, 1, 1, 2])
    # With no weights, a GRU halves its state.
    state["params"] = tf.nest.map_structure(tf.zeros_like, state["params"])
    state["params"]["value"][0]["kernel"] += 2.0

    def by_round(*values):
        return tf.reshape(values, [2, 1, 1, 2])

    feed |= {"reward": by_round(0.0, 9, 1, 9), "valid": by_round(True, False, True, False)}
    feed["carry"]["memory"]["policy"] = by_round(0.5, 9, 0.8, 9)[..., None]
    _, samples = rl2.estimate(state, feed)
    assert_allclose(samples["advantage"][samples["played"]], [0.3514, 0.2], 1e-5)


def test_rl2s_gradient_matches_finite_differences():
    networks = {"policy_network": SMOOTH, "value_network": SMOOTH}
    rl2 = fitted(RL2(memory=GRU(3), clip_range=9.0, **networks), Box(-1, 1, (1,)))
    state, samples = rl2.estimate(rl2.init(KEY), random_feed(rl2, [2, 3, 1, 3]))

    def loss(params):
        return rl2.loss(params, rl2.actor.torso.sequences(samples), tf.constant(0.0))

    gradient, _ = gradients.gradient(loss, state["params"])
    assert_gradient(lambda params: loss(params)[0], state["params"], gradient)


@pytest.mark.slow
def test_rl2_learns_to_try_one_arm_and_keep_to_the_better():
    rl2 = RL2(memory=GRU(16), learning_rate=1e-2)
    rlzoo.train(algorithm=rl2, env=TwoArms, run_dir="run", total_steps=15_000, eval_every=0)
    first, *later = rlzoo.evaluate("run", 200, adaptation_steps=1).mean_return_by_adaptation_step
    assert first == pytest.approx(2.5, abs=0.15) and min(later) > 2.9
    assert [rlzoo.adapt("run", task)([0.0]) for task in (0, 1)] == [0, 1]
    with pytest.raises(rlzoo.UsageError, match="one episode after another"):
        rlzoo.adapt("run", 0, episodes=2)

    policy = rlzoo.load_policy("run")
    session = onnxruntime.InferenceSession(rlzoo.export("run", "policy.onnx", format="onnx"))
    for task in (0, 1):
        policy.reset()
        reward, memory = 0.0, np.zeros([1, session.get_inputs()[-1].shape[1]], np.float32)
        for _ in range(3):
            given = {"observation": np.float32([[0]]), "previous_reward": np.float32([reward])}
            (exported,), memory = session.run(None, {**given, "memory": memory})
            assert exported == policy([0.0])
            policy.give_reward(reward := float(exported == task))
        assert reward == 1
    policy([0.0])
    with pytest.raises(rlzoo.UsageError, match=r"give_reward\(reward\) after each step"):
        policy([0.0])


def test_a_belief_on_worked_numbers():
    mean, variance = tf.constant([[0.0], [9], [3]]), tf.constant([[1.0], [9], [0.5]])
    belief = Belief.of_factors(mean, variance, tf.constant([True, False, True]))
    assert_allclose([belief.mean[0], belief.variance[0], belief.kl()], [2, 1 / 3, 2.215973], 1e-6)
    twice, nothing = belief.times(belief), Belief.of_nothing(1)
    assert_allclose([twice.mean, twice.variance], [[2], [1 / 6]], 1e-6)
    assert (nothing.sample(0.7), nothing.kl()) == (0.7, 0)
    assert_allclose(nothing.times(belief).mean, [2])


def pearl_case(**settings):
    networks = dict.fromkeys(("policy_network", "critic_network", "context_network"), SMOOTH)
    pearl = fitted(PEARL(batch_size=12, context_size=4, **networks, **settings), Box(-1, 1, (1,)))
    return pearl, pearl.init(KEY), random_feed(pearl, [3, 2, 1, 5])


def test_the_critics_gradient_reaches_the_inference_and_matches_finite_differences():
    pearl, state, feed = pearl_case(kl_coefficient=0.3, use_next_observation=True)
    batch = pearl.prepare(state, feed, KEY)

    def loss(params):
        return pearl.critic_loss(state["params"] | params, batch, batch["reward"])

    inference = trees.subset(state["params"], ["context"])
    assert_gradient(lambda x: loss(x)[0], inference, gradients.gradient(loss, inference)[0])


def test_each_row_has_its_own_trials_context_which_holds_no_padding_and_no_last_round():
    pearl, state, feed = pearl_case()
    rounds, tasks, _, time = np.indices(feed["valid"].shape)
    labels = tf.constant(100 * tasks + 10 * rounds + time, tf.float32)
    feed |= {"reward": labels, "valid": tf.constant(time < 2)}
    batch = pearl.prepare(state, feed, KEY)
    assert_array_equal(batch["reward"] // 100, [0] * 6 + [1] * 6)
    assert np.all(batch["reward"] % 10 < 2) and np.any(batch["reward"] % 100 >= 20)
    assert set(np.ravel(batch["context"]["reward"] - [[0], [100]])) <= {0, 1, 10, 11}


def test_the_ring_keeps_the_latest_trials_whole():
    buffer = TrialReplay(capacity=18)
    trials = [{"valid": tf.ones([3, 2, 1, 2], tf.bool)} for _ in range(2)]
    storage = None
    for index, own in enumerate(trials):
        own["n"] = tf.constant(np.indices([3, 2, 1, 2])[1] + 2 * index)
        storage = buffer.add(storage or buffer.init(trees.spec_of(own)), own)
    drawn = buffer.sample(storage, KEY, size=40, gamma=1, progress=0)["n"].numpy()
    assert set(drawn.ravel()) == {1, 2, 3} and (drawn == drawn[:1, :, :, :1]).all()


@pytest.mark.slow
def test_pearl_infers_the_arm_from_one_episode():
    networks = dict.fromkeys(("policy_network", "critic_network", "context_network"), MLP((16,)))
    sizes = {"batch_tasks": 16, "batch_size": 64, "context_size": 3, "warmup_steps": 200}
    pearl = PEARL(learning_rate=1e-2, gamma=0.5, target_entropy=0.05, **networks, **sizes)
    rlzoo.train(algorithm=pearl, env=TwoArms, run_dir="run", total_steps=8_000, eval_every=0)
    first, *later = rlzoo.evaluate("run", 200).mean_return_by_adaptation_step
    assert first == pytest.approx(1.5, abs=0.3) and min(later) > 2.8
    assert [rlzoo.adapt("run", task)([0.0]) for task in (0, 1)] == [0, 1]

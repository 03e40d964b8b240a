import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from feature_toys import rollout_for
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from toys import KEY, Counter, assert_gradient, counter, fitted, started, tensors, watched

import rlzoo
from rlzoo.algorithms.ppo import PPO
from rlzoo.maths import curvature, gradients, random, trees
from rlzoo.maths.distributions import Gaussian
from rlzoo.maths.minibatches import Minibatches
from rlzoo.networks import GRU, LSTM, MLP, Memory
from rlzoo.samplers import Rollouts
from rlzoo.samplers.trained_policy import TrainedPolicy
from rlzoo.tools.api.critic import Critic

SMALL = {"policy_network": MLP((4,)), "value_network": MLP((4,))}


@dataclasses.dataclass(frozen=True)
class Sum(Memory):
    """h <- h + input, in its first unit."""

    gates, vectors = 1, 1

    def init(self, key, inputs):
        layer = {"kernel": tf.eye(inputs, 1), "bias": tf.zeros([1])}
        return {"input": [layer], "recurrent": tf.zeros([1, 1])}

    def gated(self, inputs, recurrent, state):
        return state + inputs + recurrent


class Ones(Counter):
    def reset(self, **arguments):
        return super().reset(**arguments)[0] * 0 + 1, {}

    def step(self, action):
        return [1.0], *super().step(action)[1:]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def test_the_cells_on_worked_numbers():
    inputs, recurrent = tf.constant([[0.5, 1, -1, 2]]), tf.constant([[0.5, 1, 0.5, -2]])
    cell = sigmoid(2) * 3 + sigmoid(1) * np.tanh(-0.5)
    state = LSTM(1).gated(inputs, recurrent, tf.constant([[9.0, 3]]))
    assert_allclose(state, [[0.5 * np.tanh(cell), cell]], rtol=1e-6)
    state = GRU(1).gated(inputs[:, :3], recurrent[:, :3], tf.constant([[3.0]]))
    candidate = np.tanh(-1 + sigmoid(1) * 0.5)
    assert_allclose(state, [[sigmoid(2) * 3 + (1 - sigmoid(2)) * candidate]], rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("cell", [LSTM(3), GRU(3)])
def test_unrolling_is_stepping_and_its_gradient_matches_finite_differences(cell):
    first = tf.constant([[False, True], [False, False], [True, False], [False, False]])
    params = {"weights": cell.init(KEY, 2), "x": random.normal(KEY, [4, 2, 2])}
    start = state = random.normal(KEY, [2, cell.size])
    states = cell.unroll(params["weights"], params["x"], start, first)
    for time in range(4):
        state = cell.step(
            params["weights"], params["x"][time], state * ~first.numpy()[time, :, None]
        )
        assert_allclose(states[time], state, atol=1e-6)

    def loss(params):
        states = cell.unroll(params["weights"], params["x"], start, first)
        return tf.reduce_sum(states * random.normal(random.make_key(1), states.shape)), ()

    compiled = tf.function(lambda p: gradients.gradient(loss, p)[0], jit_compile=True)
    assert_gradient(lambda p: loss(p)[0], params, compiled(params))


@given(*(st.integers(low, high) for low, high in [(1, 9), (1, 3), (1, 12), (1, 5), (0, 4)]))
def test_windows_are_consecutive_and_train_on_each_step_once(steps, envs, size, length, burn_in):
    time, env = np.mgrid[:steps, :envs]
    batches = Minibatches.of({"time": time, "env": env}, KEY, size, 1, length, burn_in)
    counts = np.zeros((steps, envs))
    for index in range(len(batches)):
        batch = tf.nest.map_structure(lambda x: x.numpy().T, batches[index])
        for time, env, valid in zip(batch["time"], batch["env"], batch["valid"], strict=True):
            np.add.at(counts, (time[valid], env[valid]), 1)
            if valid.any():
                begins, ends = np.flatnonzero(valid)[[0, -1]]
                assert_array_equal(time[: ends + 1], time[0] + np.arange(ends + 1))
                assert begins == min(batches.burn_in, time[begins]) and len(set(env)) == 1
    assert_array_equal(counts, 1)


@pytest.mark.slow
def test_memory_ends_with_each_episode_in_acting_training_and_use():
    lengths = iter([9, 2, 4])
    make, _ = watched(lambda: Ones(next(lengths), False, action_space=Box(-np.inf, np.inf)))
    linear = {"policy_network": MLP(()), "value_network": MLP(()), "normalize_observations": False}
    ppo = PPO(sampler=Rollouts(2, 4), memory=Sum(1), learning_rate=0, epochs=1, **linear)
    trainer = started(ppo, make, compile=False)
    trainer.iterate()
    ppo, rollout, state = trainer.algorithm, tensors(trainer, "buffer0"), tensors(trainer)
    expected = np.array([[1, 2, 1, 2], [1, 2, 3, 4]]).T
    for head in ("policy", "value"):
        assert_array_equal(rollout["carry"]["memory"][head][..., 0] + 1, expected)
    state, rollout = tf.nest.map_structure(tf.constant, (state, rollout))
    replayed = ppo.torso.unroll(state["params"], ppo.actor.perceive(state, rollout), ["policy"])
    assert_array_equal(replayed["policy"][:, 0], expected.ravel())

    # The truncated episode bootstraps from the memory that goes on, and not from a fresh one.
    state["params"]["value"][0]["kernel"] = tf.ones([1, 1])
    values, next_values = ppo.values_around(state, rollout)
    assert_array_equal([values[..., 0], next_values[..., 0]], [expected, expected + 1])

    state["params"]["policy"]["network"][0]["kernel"] = tf.ones([1, 1])
    params = tf.nest.map_structure(np.array, ppo.policy_params(state, 0.0))
    policy, actions = TrainedPolicy(ppo, ppo.spaces, params), []
    for length in (2, 4):
        policy.reset()
        actions += [policy([1])[0] for _ in range(length)]
    assert actions == [1, 2, 1, 2, 3, 4]


@pytest.mark.slow
def test_values_do_not_depend_on_where_rollouts_are_cut_and_ratios_start_at_one():
    memory = LSTM(3, sequence_length=3, burn_in=1)
    settings = {"memory": memory, "previous_action": True, "normalize_observations": False}
    ppo = PPO(sampler=Rollouts(2, 5), learning_rate=0, epochs=1, **settings, **SMALL)
    trainer = started(ppo, counter(length=12, action_space=Box(-1, 1)), compile=False)
    ppo, state, pieces = trainer.algorithm, tf.nest.map_structure(tf.constant, tensors(trainer)), []
    for _ in range(2):
        trainer.iterate()
        rollout = tf.nest.map_structure(tf.constant, tensors(trainer, "buffer0"))
        _, samples, _ = ppo.estimate(state, {**rollout, "progress": 0.0})
        pieces.append((samples["value"][:, 0, 0], rollout["action"][:, 0]))
        batch = ppo.torso.minibatches(samples, KEY, 12, 1)[0]
        policy, again, rows = ppo.evaluate(state["params"], batch)
        valid = rows["valid"]
        assert_allclose(policy.log_prob(rows["action"])[valid], rows["log_prob"][valid], atol=1e-5)
        assert_allclose(again[valid], rows["value"][valid], atol=1e-5)
    values, actions = (np.concatenate(piece) for piece in zip(*pieces, strict=True))
    whole = Critic(ppo, state)(np.arange(11)[:, None], actions.clip(-1, 1))["extrinsic"]
    assert_allclose(whole.values, values, atol=1e-5)
    with pytest.raises(rlzoo.UsageError, match="give the actions"):
        Critic(ppo, state)([[0], [1]])


def test_padding_changes_nothing_and_burn_in_only_the_memory():
    ppo = fitted(PPO(memory=GRU(3, sequence_length=3, burn_in=1), **SMALL), Discrete(2))
    state = ppo.init(KEY)
    _, samples, _ = ppo.estimate(state, rollout_for(ppo, 5, reward=np.arange(5)[:, None]))
    batch = ppo.torso.minibatches(samples, KEY, 6, 1)[0]
    valid = batch["valid"].numpy()
    is_burn_in = ~valid & (np.cumsum(valid, axis=0) == 0)
    assert (valid.sum(), is_burn_in.sum(), valid.size) == (5, 1, 8)

    def outcome(where, keys):
        other = {key: trees.select(tf.constant(where), batch[key] + 1, batch[key]) for key in keys}
        both = gradients.gradient(lambda p: ppo.loss(p, batch | other, 0.0), state["params"])
        return trees.ravel(both)[0].numpy()

    learnt_from, usual = ["advantage", "target", "log_prob", "value"], outcome(valid, [])
    assert_array_equal(outcome(~valid & ~is_burn_in, ["features", *learnt_from]), usual)
    assert_array_equal(outcome(is_burn_in, learnt_from), usual)
    assert not np.allclose(outcome(is_burn_in, ["features"]), usual)
    by_features, _ = gradients.gradient(
        lambda x: ppo.loss(state["params"], batch | {"features": x}, 0.0), batch["features"]
    )
    assert_array_equal(np.any(by_features, axis=-1), valid)


def test_a_sequence_that_no_rollout_holds_is_warned_of(caplog):
    for steps in (36, 35):
        assert not caplog.text
        fitted(PPO(sampler=Rollouts(1, steps), memory=GRU(burn_in=4)), Discrete(2)).schedule()
    assert "cut to fit a rollout of 35 steps. Raise Rollouts.steps" in caplog.text


@pytest.mark.slow
def test_the_previous_action_is_all_zeros_at_an_episodes_start():
    ppo = PPO(sampler=Rollouts(1, 6), previous_action=True, epochs=1, **SMALL)
    trainer = started(ppo, counter(length=3, terminates=False), compile=False)
    trainer.iterate()
    rollout = tensors(trainer, "buffer0")
    previous, taken = rollout["carry"]["previous_action"][:, 0], np.eye(2)[rollout["action"][:, 0]]
    assert_array_equal(previous[[0, 3]], 0)
    assert_array_equal(previous[[1, 2, 4, 5]], taken[[0, 1, 3, 4]])


@pytest.mark.exhaustive
def test_the_preset_remembers_the_cue():
    run = rlzoo.train("ppo_memory", total_steps=25_000, eval_every=25_000, eval_episodes=50)
    assert run.metrics["eval/return"] == 1


@pytest.mark.parametrize("cell", [LSTM(2), GRU(2)], ids=repr)
def test_a_stack_of_cells_that_wait_has_the_jacobian_products_of_stepping(cell):
    first, active = random.uniform(KEY, [2, 4, 2, 2]) < tf.reshape([0.25, 0.6], [2, 1, 1, 1])
    assert 0 < np.mean(first) < 1 and 0 < np.mean(active) < 1
    weights = trees.stack([cell.init(key, 2) for key in random.split(KEY)])
    flat, unravel = trees.ravel([weights, random.normal(KEY, [4, 2, 2, 2])])
    start = random.normal(KEY, [2, 2, cell.size])

    def stepped(weights, x):
        states = [start]
        for time in range(4):
            before = tf.where(first[time, ..., None], 0.0, states[-1])
            states.append(trees.select(active[time], cell.step(weights, x[time], before), before))
        return tf.stack(states[1:])

    def results(unroll):
        def policy(flat):
            return Gaussian(unroll(*unravel(flat)), tf.zeros([cell.size]))

        fisher = curvature.fisher_product(policy, tf.reduce_sum, flat)
        return policy(flat).mean, fisher(random.normal(random.make_key(1), flat.shape))

    ours = results(lambda weights, x: cell.unroll(weights, x, start, first, active=active))
    for found, expected in zip(ours, results(stepped), strict=True):
        assert_allclose(found, expected, atol=1e-5)

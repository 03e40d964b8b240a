"""VDN and QMIX."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from toys import KEY, assert_gradient

import rlzoo
from rlzoo.algorithms.base.per_agent import bootstraps, with_roles
from rlzoo.algorithms.qmix import QMIX
from rlzoo.algorithms.vdn import VDN
from rlzoo.buffers import Replay
from rlzoo.maths import gradients, random, returns
from rlzoo.networks import GRU, MLP
from rlzoo.networks.mixers import MonotonicMixer
from rlzoo.spaces import masks
from rlzoo.spaces.teams import Team

LINEAR = MLP(())


def test_the_mixer_on_worked_numbers():
    mixer = MonotonicMixer(LINEAR, width=2, agents=2, inputs=1)
    weights = tf.nest.map_structure(tf.zeros_like, mixer.init(KEY))
    made = {"first": [1, -0.5, -2, 0.25], "bias": [0, 1], "second": [-1, 2], "offset": [0.5]}
    for name, values in made.items():
        weights[name][-1]["bias"] = tf.constant(values, tf.float32)
    assert_allclose(mixer(weights, tf.ones([1, 1]), tf.constant([[1.0, -2.0]])), [1.549787], 1e-6)


@given(st.integers(0, 999))
def test_the_agents_own_best_actions_are_the_teams(seed):
    mixer = MonotonicMixer(MLP((4,)), width=3, agents=3, inputs=2)
    generator = np.random.default_rng(seed)
    q, joint = generator.normal(size=(3, 4)), np.array([*itertools.product(range(4), repeat=3)])
    state = np.float32([generator.normal(size=2)] * len(joint))
    values = mixer(mixer.init(random.make_key(seed)), state, np.float32(q[range(3), joint]))
    best = values[np.ravel_multi_index(q.argmax(1), (4, 4, 4))]
    assert best >= np.max(values) - 1e-6


@pytest.mark.parametrize(
    ("cut", "first", "expected"),
    [
        ([0, 0, 0], [0, 0, 0], [0.55512, 0.792, 1]),
        ([0, 1, 0], [0, 0, 0], [0.5292, 0.72, 1]),
        ([0, 0, 0], [1, 1, 0], [0.45, 0.792, 1]),
    ],
)
def test_lambda_returns_on_worked_numbers(cut, first, expected):
    steps = map(tf.constant, ([0.0, 0, 1], [0.5, 0.8, 9], [0.9, 0.9, 0]))
    flags = (tf.cast(x, tf.bool) for x in (cut, first))
    assert_allclose(returns.lambda_returns(*steps, *flags, 0.4), expected, 1e-6)


def case(kind, size, **changes):
    own = masks.with_info_mask(rlzoo.Spaces(Box(-9, 9, (2,)), Discrete(3)))
    algorithm = kind.with_spaces(Team.of({"a": own, "b": own}))
    generator = np.random.default_rng(0)

    def seen(allowed):
        rows = {"observation": generator.normal(size=(size, 2, 2))}
        rows["action_mask"] = np.broadcast_to(allowed, (size, 2, 3))
        return {"alive": np.ones((size, 2), int), "groups": (rows,)}

    feed = {
        "observation": seen([1, 1, 1]),
        "next_observation": seen([1, 1, 0]),
        "action": (generator.integers(3, size=(size, 2)),),
        "reward": np.tile([1.0, 3.0], (size, 1)),
        **dict.fromkeys(("terminated", "truncated"), np.zeros((size, 2), bool)),
        "first": np.zeros(size, bool),
        "discount": np.full(size, 0.5),
        "weight": np.ones(size),
    }
    feed = rlzoo.create_feed_dict(algorithm.feed_spec(), feed | changes)
    state = algorithm.init(KEY)
    batch = {**algorithm.actor.perceive(state, with_roles(feed)), "stays": bootstraps(feed)}
    return algorithm, state, batch


def test_the_online_networks_pick_among_allowed_actions_and_only_those_who_stay_count():
    ended = [[False, False], [True, False], [True, True]]
    vdn, state, batch = case(VDN(network=LINEAR, q_lambda=0), 3, terminated=ended)

    def with_values(values):
        layer = {"kernel": tf.zeros([2, 2, 3]), "bias": tf.constant(values, tf.float32)}
        return {**state["params"], "policy": [{"network": [layer]}]}

    online, target = with_values([[1, 0, 9], [0, 1, 9]]), with_values([[10, 20, 30], [70, 40, 80]])
    assert_allclose(vdn.td_targets(online, target, batch), [2 + 25, 2 + 20, 2])


def test_the_gradient_matches_finite_differences():
    smooth = MLP((5,), initializer="fan_in")
    qmix, state, batch = case(QMIX(network=smooth, hypernetwork=smooth, mixer_width=3), 16)
    targets = qmix.td_targets(state["params"], state["target"], batch)

    def loss(params):
        return qmix.loss(params, batch, targets)

    gradient, _ = gradients.gradient(loss, state["params"])
    assert_gradient(lambda params: loss(params)[0], state["params"], gradient, step=3e-3)


def test_lambda_returns_and_n_step_returns_exclude_each_other():
    with pytest.raises(rlzoo.UsageError, match=r"QMIX\.q_lambda = 0"):
        QMIX(buffer=Replay(n_step=3))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "score", "start", "risky"),
    [("qmix", 8, [6.93, 7.92], [0, 1, 1, 8]), ("vdn", 7, [6.93, 6.435], [-1.5, 2.5, 2.5, 6.5])],
)
def test_the_two_step_game_has_the_papers_values(name, score, start, risky):
    rlzoo.train(f"{name}_two_step", run_dir="run", eval_every=0)
    policy = rlzoo.load_policy("run")

    def value(stage, first, second=0):
        seen, action = {"first": stage, "second": stage}, {"first": first, "second": second}
        return policy.q_values(seen, action=action)["first"]

    assert rlzoo.evaluate("run", 1).mean_return == score
    assert_allclose([value(0, 0), value(0, 1), value(1, 0)], [*start, 7], atol=0.25)
    assert_allclose([value(2, *x) for x in np.ndindex(2, 2)], risky, atol=0.25)


@pytest.mark.slow
def test_recurrent_agents_learn_a_task_that_needs_memory():
    memory = GRU(16, sequence_length=8)
    qmix = QMIX(memory=memory, learning_rate=3e-3, batch_size=128, mixer_width=8, tau=0.05)
    task = {"env": "rlzoo.tasks:Relay-v0", "env_kwargs": {"delay": 1}}
    rlzoo.train(algorithm=qmix, run_dir="run", total_steps=12_000, eval_every=0, **task)
    assert rlzoo.evaluate("run", 40).mean_return == 1

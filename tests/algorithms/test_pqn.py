import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from numpy.testing import assert_allclose
from toys import KEY, assert_gradient, fitted

import rlzoo
from rlzoo.algorithms.pqn import PQN
from rlzoo.maths import gradients, random
from rlzoo.networks import GRU, MLP
from rlzoo.samplers import Rollouts

SETTINGS = {"network": MLP(()), "normalize_observations": False, "gamma": 0.9, "q_lambda": 0.5}


def samples(pqn, state, seen=lambda x: x, **values):
    """Of three steps that each take action 0, pay 1, and lead to 2, 4 and 6."""
    steps = {
        "observation": seen(np.reshape([0, 2, 4], (3, 1, 1))),
        "next_observation": seen(np.reshape([2, 4, 6], (3, 1, 1))),
        "action": np.zeros((3, 1), int),
        "reward": np.ones((3, 1)),
        **{name: np.zeros((3, 1), bool) for name in ("first", "terminated", "truncated")},
    }
    steps |= {name: np.reshape(x, (3, 1)) for name, x in values.items()}
    return pqn.estimate(state, rlzoo.create_feed_dict(pqn.feed_spec(), steps))[1]


def scaling(pqn, *factors):
    """A state in which each action is worth the observation times its factor."""
    state = pqn.init(KEY)
    kernel = np.outer(np.arange(pqn.torso.size) == pqn.torso.size - 1, factors)
    layer = {"kernel": tf.constant(kernel, tf.float32), "bias": tf.zeros([len(factors)])}
    state["params"]["policy"]["network"] = [layer]
    return state


@pytest.mark.parametrize(
    ("ends", "expected"),
    [
        ({}, [4.456, 5.68, 6.4]),
        ({"terminated": [False, True, False]}, [2.35, 1, 6.4]),
        ({"truncated": [False, True, False]}, [3.97, 4.6, 6.4]),
    ],
)
def test_the_targets_are_lambda_returns_over_the_best_next_values(ends, expected):
    pqn = fitted(PQN(**SETTINGS), Discrete(2))
    assert_allclose(samples(pqn, scaling(pqn, -1, 1), **ends)["target"][:, 0], expected, rtol=1e-6)


def test_a_forbidden_action_is_not_bootstrapped_from():
    masked = Dict(observation=Box(-9, 9, (1,)), action_mask=MultiBinary(2))
    pqn = fitted(PQN(**SETTINGS), Discrete(2), masked)

    def seen(x):
        return {"observation": x, "action_mask": np.broadcast_to([1, 0], (3, 1, 2))}

    targets = samples(pqn, scaling(pqn, 1, 9), seen)["target"]
    assert_allclose(targets[:, 0], [4.456, 5.68, 6.4], rtol=1e-6)


def test_the_loss_and_its_gradient():
    pqn = fitted(PQN(**SETTINGS), Discrete(2))
    state = scaling(pqn, 1, 0)
    batch = pqn.torso.minibatches(samples(pqn, state), KEY, 3, 1)[0]
    errors = np.subtract([4.456, 5.68, 6.4], [0, 2, 4])
    assert_allclose(pqn.loss(state["params"], batch)[0], 0.5 * np.mean(errors**2), rtol=1e-6)
    pqn = fitted(PQN(network=MLP((5,), layer_norm=True)), Discrete(2))
    params = tf.nest.map_structure(
        lambda x: x + random.normal(KEY, x.shape), pqn.init(KEY)["params"]
    )
    gradient, _ = gradients.gradient(lambda p: pqn.loss(p, batch), params)
    assert_gradient(lambda p: pqn.loss(p, batch)[0], params, gradient, step=1e-3)


@pytest.mark.slow
def test_it_learns_to_remember():
    pqn = PQN(memory=GRU(16), network=MLP((16,), layer_norm=True), sampler=Rollouts(16, 16))
    pqn = rlzoo.train(algorithm=pqn, env="rlzoo.tasks:Cue-v0", total_steps=30_000, eval_every=0)
    assert rlzoo.evaluate(pqn, 50).mean_return > 0.95

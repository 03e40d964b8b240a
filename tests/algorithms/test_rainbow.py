import numpy as np
import pytest
import tensorflow as tf
from algorithms.test_off_policy import constant, feed_for, valuing
from gymnasium import Env
from gymnasium.spaces import Box, Discrete
from numpy.testing import assert_allclose
from toys import KEY, assert_gradient, fitted

import rlzoo
from rlzoo.algorithms.dqn import DQN
from rlzoo.algorithms.rainbow import Rainbow
from rlzoo.maths import trees
from rlzoo.networks import MLP, CategoricalHead, GridCNN, NoisyLayers, QuantileHead


def test_the_next_action_is_chosen_by_its_mean_and_valued_by_the_targets_atoms():
    dqn = fitted(DQN(network=MLP(()), head=QuantileHead(2)), Discrete(2))
    # Outputs go atom by atom. The first action has the highest atom, and the second the best mean.
    state = valuing(dqn, [-9, 1, 5, 2], [7, 0, 8, 2])
    batch = dqn.actor.perceive(state, feed_for(dqn, 2, terminated=[False, True]))
    targets = dqn.td_targets(state["params"], dqn.targets(state), batch)
    assert_allclose(targets, [[1, 1], [2.8, 1]], rtol=1e-6)


@pytest.mark.parametrize("head", [CategoricalHead(5, -2, 6), QuantileHead(3)])
def test_gradients_through_noise_and_dueling_match_finite_differences(head):
    rainbow = Rainbow(network=MLP((5,), initializer="fan_in"), head=head, double=False)
    rainbow = fitted(rainbow, Discrete(3))
    state, feed = rainbow.init(KEY), feed_for(rainbow, 6, reward=np.arange(6), action=[0, 1, 2] * 2)

    def loss(weights):
        params = trees.merged(state["params"], weights)
        return rainbow.optimize_policy({**state, "params": params}, feed, KEY)[1]["loss"]

    moment = rainbow.optimize_policy(state, feed, KEY)[0]["optimizer"]["policy"]["mean"]
    gradient = tf.nest.map_structure(lambda mean: 10 * mean, moment)
    assert np.any(gradient["policy"]["network"][0]["deviation"]["kernel"])
    assert_gradient(loss, trees.subset(state["params"], moment), gradient, tolerance=3e-4)


def test_the_target_network_has_noise_of_its_own():
    dqn = fitted(DQN(network=MLP(()), noisy=NoisyLayers()), Discrete(1))
    state = dqn.init(KEY)
    layers = {"policy": {"network": NoisyLayers().added_to(constant([0]))}}
    state |= {part: state[part] | layers for part in ("params", "target")}
    x = {name: [[1.0]] for name in ("observation", "next_observation")}
    feed = feed_for(dqn, reward=[0], discount=[1], **x)
    assert dqn.optimize_policy(state, feed, KEY)[1]["td_error"] > 1e-3


class Gamble(Env):
    """A grid shows which action pays 0 or 4, by a coin. The other pays 1."""

    observation_space, action_space = Box(0, 1, (4, 4, 2), bool), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return self.grid(self.side), {}

    def step(self, action):
        reward = 4.0 * self.np_random.integers(2) if action == self.side else 1.0
        return self.grid(self.side), reward, True, False, {}

    @staticmethod
    def grid(side):
        return np.broadcast_to(np.arange(2) == side, (4, 4, 2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "head"), [(Rainbow, CategoricalHead(5, 0, 4)), (DQN, QuantileHead(4))]
)
def test_a_distribution_of_returns_is_learnt_from_a_small_grid(kind, head):
    settings = {"head": head, "network": MLP((16,)), "image_encoder": GridCNN(8), "batch_size": 32}
    algorithm = kind(learning_rate={0: 1e-2, 1: 0}, warmup_steps=200, **settings)
    run = rlzoo.train(algorithm=algorithm, env=Gamble, total_steps=3_000, eval_every=0)
    policy = rlzoo.load_policy(run)
    q = [policy.q_values(Gamble.grid(side)) for side in range(2)]
    assert_allclose(q, [[2, 1], [1, 2]], atol=0.35)

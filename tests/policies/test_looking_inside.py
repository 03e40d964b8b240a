"""Batches, probabilities and values of loaded policies."""

import dataclasses

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from numpy.testing import assert_allclose, assert_array_equal
from toys import KEY, Counter, Probe

import rlzoo
from rlzoo.algorithms.dqn import DQN
from rlzoo.algorithms.ippo import IPPO
from rlzoo.algorithms.maddpg import MADDPG
from rlzoo.algorithms.maml import MAML
from rlzoo.algorithms.mappo import MAPPO
from rlzoo.algorithms.model_learning import ModelLearning
from rlzoo.algorithms.ppo import PPO
from rlzoo.algorithms.sac import SAC
from rlzoo.algorithms.svg import SVG
from rlzoo.algorithms.td3 import TD3
from rlzoo.networks import GRU, MLP
from rlzoo.policies.loaded import LoadedPolicy, Weights
from rlzoo.policies.programs import Programs
from rlzoo.samplers import Rollouts
from rlzoo.spaces import masks
from rlzoo.spaces.teams import Team

LINEAR, SEEN = MLP(()), Box(-9, 9, (1,))
MASKED = masks.with_info_mask(rlzoo.Spaces(SEEN, Discrete(3, start=5)))


def loaded(algorithm, spaces, change=lambda params: None, stochastic=False, scale=1.0):
    algorithm = algorithm.with_spaces(spaces)
    change((state := algorithm.init(KEY)).get("params"))
    params = tf.nest.map_structure(np.array, algorithm.policy_params(state, 1.0))
    weights = Weights(params, lambda: (state, scale))
    return LoadedPolicy(Programs(algorithm, compile=False), weights, stochastic)


def set_line(layers, kernel, bias):
    layers[0].update(kernel=tf.constant(kernel, tf.float32), bias=tf.constant(bias, tf.float32))


def test_ppos_probabilities_heed_the_mask_and_its_value_is_in_the_units_of_rewards():
    def change(params):
        set_line(params["policy"]["network"], [[0, 0, 0]], [0, 5, 1])
        set_line(params["value"], [[2]], [1])

    ppo = PPO(policy_network=LINEAR, value_network=LINEAR, normalize_observations=False)
    policy = loaded(ppo, MASKED, change, scale=0.1)
    assert_allclose(policy.probabilities([0], [1, 0, 1]), [0.268941, 0, 0.731059], atol=1e-6)
    assert policy([0], [1, 0, 1]) == 7 and policy.value([3], [1, 1, 1]) == pytest.approx(70)
    with pytest.raises(rlzoo.UsageError, match="PPO has no Q-values"):
        policy.q_values([0], [1, 1, 1])


def test_dqns_q_values_are_dueling_ones_and_its_probabilities_are_epsilon_greedy():
    def change(params):
        set_line(params["policy"]["network"], [[0, 0, 0]], [-2, 5, -1.5])
        set_line(params["value"], [[1]], [0])

    dqn = DQN(network=LINEAR, dueling=True, epsilon=0.1, normalize_observations=False)
    policy, mask = loaded(dqn, MASKED, change), [1, 0, 1]
    assert_allclose(policy.q_values([3], mask), [0.5, -np.inf, 1], atol=1e-6)
    assert policy.q_values([3], mask, action=5) == pytest.approx(0.5)
    assert policy.value([3], mask) == pytest.approx(1)
    assert_allclose(policy.probabilities([3], mask), [0.05, 0, 0.95], atol=1e-6)
    assert_allclose(policy.batch.q_values([[3], [4]], [mask, [1] * 3])[1], [1.5, 8.5, 2], atol=1e-6)
    with pytest.raises(rlzoo.UsageError, match="8 in 'action', outside"):
        policy.q_values([3], mask, action=8)


@pytest.mark.parametrize("kind", [SAC, TD3])
def test_a_continuous_actions_q_value_is_the_lowest_critics_of_it_in_the_policys_units(kind):
    def change(params):
        set_line(params["value"][0], [[1], [4]], [0])
        set_line(params["value"][1], [[1], [0]], [1])

    algorithm = kind(critic_network=LINEAR, normalize_observations=False)
    policy = loaded(algorithm, rlzoo.Spaces(SEEN, Box(0, 10, (1,))), change)
    assert_allclose(policy.batch.q_values([[2], [2]], action=[[0], [10]]), [-2, 3], atol=1e-6)
    greedy = policy.q_values([2], action=policy([2]))
    assert policy.value([2]) == policy.q_values([2]) == pytest.approx(greedy, abs=1e-5)
    with pytest.raises(rlzoo.UsageError, match="continuous"):
        policy.probabilities([2])


@pytest.mark.parametrize("algorithm", [SAC(), DQN(), ModelLearning(states=3)], ids=type)
def test_the_table_of_q_values_agrees_with_those_of_single_actions(algorithm):
    policy = loaded(algorithm, rlzoo.Spaces(SEEN, Discrete(3)))
    table = policy.q_values([1])
    assert_allclose(policy.batch.q_values(np.ones((3, 1)), action=range(3)), table, atol=1e-6)
    assert policy.value([1]) == pytest.approx(table[policy([1])], abs=1e-6)


def test_probabilities_have_the_form_of_the_action_and_are_what_sampling_draws_by():
    action = Dict(b=MultiDiscrete([2, 3]), a=Box(-1, 1, (2,)), c=Discrete(4))
    policy = loaded(SAC(), rlzoo.Spaces(SEEN, action), stochastic=True)
    chances, drawn = policy.probabilities([9]), policy.batch(np.full((3_000, 1), 9))
    assert list(chances) == list(action) and chances["a"] is None and chances["b"][0, 2] == 0
    assert drawn["a"].shape == (3_000, 2)
    assert_allclose(np.bincount(drawn["c"], minlength=4) / 3_000, chances["c"], atol=0.03)
    assert_allclose(np.bincount(drawn["b"][:, 1]) / 3_000, chances["b"][1], atol=0.03)


def test_a_batch_is_taken_as_a_list_or_as_a_vector_environment_gives_it():
    space = Dict(x=Box(-9, 9, (2,)), y=Tuple([Discrete(3), SEEN]))
    policy = loaded(TD3(), rlzoo.Spaces(space, Box(-1, 1, (2,))))
    space.seed(0)
    batched = gymnasium.vector.utils.batch_space(space, 20)
    each = list(gymnasium.vector.utils.iterate(batched, stacked := batched.sample()))
    for batch in (each, stacked):
        assert_allclose(policy.batch(batch), list(map(policy, each)), atol=1e-5)
    for bad, message in [([], "at least one"), (3, "a list"), ({**stacked, "x": []}, "unlike")]:
        with pytest.raises(rlzoo.UsageError, match=message):
            policy.batch(bad)


def test_each_row_of_a_batch_has_a_memory_of_its_own():
    policy = loaded(TD3(memory=GRU(4), previous_action=True), rlzoo.Spaces(SEEN, Box(-1, 1, (1,))))
    alone = [(policy.value([x]), policy([x])) for x in (1, 2, 3)]
    policy.reset()
    policy.batch([[1], [7]])
    policy.batch.reset(rows=[False, True])
    assert_allclose(policy.batch.value([[2], [1]]), [alone[1][0], alone[0][0]], atol=1e-6)
    assert_allclose(policy.batch([[2], [1]]), [alone[1][1], alone[0][1]], atol=1e-6)
    with pytest.raises(rlzoo.UsageError, match="amid 2 episodes"):
        policy.batch([[1]])


PAIR = {"a": rlzoo.Spaces(SEEN, Discrete(2)), "b": rlzoo.Spaces(SEEN, Box(0, 4, (2,)))}


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [IPPO(), MADDPG()], ids=type)
def test_a_teams_results_are_by_agent_and_agree_with_a_learners(algorithm):
    policy, seen = loaded(algorithm, Team.of(PAIR)), {"a": [1], "b": [2]}
    learner = rlzoo.Learner(algorithm, PAIR)
    learner.state, action = algorithm.with_spaces(Team.of(PAIR)).init(KEY), policy(seen)
    rows = [{agent: np.array([x]) for agent, x in own.items()} for own in (seen, action)]
    expected = {agent: pytest.approx(x[0], abs=1e-5) for agent, x in learner.values(*rows).items()}
    assert policy.value(seen) == expected and policy.batch.value([seen] * 2) == [expected] * 2
    if isinstance(algorithm, MADDPG):
        assert policy.q_values(seen, action=action) == expected
    chances = policy.probabilities(seen)
    assert chances["a"].argmax() == action["a"] and chances["b"] is None
    assert list(policy.probabilities({"a": [1]})) == ["a"]


def test_critics_of_the_global_state_need_it():
    policy = loaded(MAPPO(global_state=True), Team.of(PAIR, SEEN))
    seen = {"a": [1], "b": [2]}
    with pytest.raises(rlzoo.UsageError, match=r"state=env.state\(\)"):
        policy.value(seen)
    assert policy.value(seen, state=[0]) != policy.value(seen, state=[5])


def test_each_algorithm_tells_what_it_has_and_refuses_the_rest():
    discrete, continuous = (rlzoo.Spaces(SEEN, x) for x in (Discrete(2), Box(-1, 1, (1,))))
    assert loaded(MAML(), discrete).probabilities([0]).sum() == pytest.approx(1)
    assert np.isfinite(loaded(SVG(), continuous).value([1]))
    for algorithm, call in [(MAML(), "value"), (Probe(), "probabilities"), (Probe(), "q_values")]:
        with pytest.raises(rlzoo.UsageError, match=algorithm.gin_name()):
            getattr(loaded(algorithm, discrete), call)([0])


@pytest.mark.slow
def test_a_loaded_recurrent_policys_values_are_the_critics_and_of_its_own_checkpoint():
    ppo = PPO(
        sampler=Rollouts(2, 8), memory=dataclasses.replace(GRU(4), sequence_length=4), epochs=1
    )
    run = rlzoo.train(algorithm=ppo, env=Counter, total_steps=32, eval_episodes=1)
    expected = rlzoo.load_critic(run)([[0], [1], [2], [0]])["extrinsic"].values
    for checkpoint in ("last", "best"):
        policy, values = rlzoo.load_policy(run, checkpoint), []
        for time in range(3):
            values.append(policy.value([time]))
            policy([time])
        assert_allclose(values, expected, rtol=1e-4)
    late = rlzoo.load_policy(run)
    assert_array_equal(late.batch([[0]] * 20), [late([0])] * 20)
    rlzoo.resume(run, 48)
    with pytest.raises(rlzoo.UsageError, match="trained on"):
        late.value([0])

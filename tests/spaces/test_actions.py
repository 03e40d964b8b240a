"""Action masks and hybrid actions."""

import functools

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from algorithms.test_off_policy import constant, feed_for, valuing, with_heads
from feature_toys import Doors
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from toys import KEY, AnySpaces, Probe, assert_gradient, started

import rlzoo
from rlzoo.algorithms.dqn import DQN
from rlzoo.algorithms.ppo import PPO
from rlzoo.algorithms.sac import SAC
from rlzoo.algorithms.trpo import TRPO
from rlzoo.compiled import CartPole
from rlzoo.environments.action_masks import MaskedEnv
from rlzoo.maths import gradients, random
from rlzoo.networks import MLP, StochasticPolicy
from rlzoo.policies.loaded import LoadedPolicy, acting_only
from rlzoo.policies.programs import Programs
from rlzoo.samplers import Rollouts
from rlzoo.spaces import masks

THREE = masks.with_info_mask(rlzoo.Spaces(Box(-9, 9), Discrete(3)))
LINEAR = {"policy_network": MLP(()), "critic_network": MLP(())}
SMALL = MLP((16,), "relu", "fan_in")


def seeing(*rows):
    return {"observation": tf.zeros([len(rows), 1]), "action_mask": tf.constant(rows)}


def policy_of(logits, mask):
    weights, allowed = {"network": constant(logits)}, tf.constant([mask]) > 0
    return StochasticPolicy(MLP(()), Discrete(3))(weights, tf.zeros([1, 1]), allowed)


def test_a_masked_softmax():
    policy = policy_of([0, 5, 1], [1, 0, 1])
    assert_allclose(np.exp(policy.log_probs()), [[0.268941, 0, 0.731059]], atol=1e-6)
    assert_allclose(policy.entropy(), [0.582203], atol=1e-6)


def test_a_forbidden_logit_of_50_is_never_drawn_and_changes_no_ratio():
    high, low = (policy_of([0, logit, 1], [1, 0, 1]) for logit in (50, -3))
    assert set(high.sample(random.gumbel(KEY, [100_000, 3])).numpy()) == {0, 2}
    assert_array_equal(high.log_prob([2]), low.log_prob([2]))


def test_ppos_update_uses_the_stored_mask_and_leaves_a_forbidden_logit_alone():
    ppo = PPO(policy_network=MLP(()), entropy_coefficient=0.1, epochs=1).with_spaces(THREE)
    state, observation = ppo.init(KEY), seeing([1, 0, 1], [1, 0, 1])
    state["params"]["policy"]["network"] = constant([0, 5, 1])
    params, noise = ppo.policy_params(state, 0.0), tf.constant([[9.0, 0, 0], [0, 99, 0]])
    action, _, extras = ppo.act(params, observation, (), noise)
    assert_array_equal(action, [0, 2])
    steps = {"observation": observation, "next_observation": observation, "action": action}
    steps |= {"reward": tf.constant([1.0, 0]), **extras}
    steps |= dict.fromkeys(("terminated", "truncated"), tf.zeros([2], tf.bool))
    feed = rlzoo.create_feed_dict(ppo.feed_spec(), tf.nest.map_structure(lambda x: x[None], steps))
    state, outputs = ppo.optimize_policy(state, feed, KEY)
    assert_allclose([outputs["kl"], outputs["entropy"]], [0, 0.582203], atol=1e-6)
    gradient = state["optimizer"]["mean"]["policy"]["network"][0]["bias"]
    assert gradient[0] < 0 == gradient[1] < gradient[2]


def test_greedy_exploring_and_warm_up_actions_are_masked():
    dqn = DQN(network=MLP(()), epsilon=0.1).with_spaces(THREE)
    observation = seeing(*[[1, 0, 1]] * 20_000)
    params = dqn.policy_params(with_heads(dqn.init(KEY), policy=constant([-2, 5, -1])), 0.0)
    assert dqn.act(params, seeing([1, 0, 1]), (), None)[0] == 2
    for policy, expected in [(dqn, [0.05, 0, 0.95]), (dqn.warmup_policy, [0.5, 0, 0.5])]:
        actions = policy.act(params, observation, (), policy.noise_spec().draw(KEY, 20_000))[0]
        assert_allclose(np.bincount(actions) / 20_000, expected, atol=0.01)
        assert 1 not in actions.numpy()


def next_masks(algorithm):
    """A live step, and a termination with an empty mask."""
    seen = {"observation": seeing([1, 1, 1], [1, 1, 1]), "terminated": [False, True]}
    return feed_for(algorithm, 2, next_observation=seeing([1, 0, 1], [0, 0, 0]), **seen)


@pytest.mark.parametrize("double", [False, True])
def test_dqns_target_heeds_the_next_mask(double):
    dqn = DQN(network=MLP(()), double=double).with_spaces(THREE)
    state = valuing(dqn, [0, 9, 1], [-2, 5, -1])
    assert_allclose(dqn.optimize_policy(state, next_masks(dqn), KEY)[1]["td_error"], [0.1, 1], 1e-5)


def test_discrete_sacs_target_and_entropy_heed_the_masks():
    sac = SAC(temperature=0.2, critics=1, **LINEAR).with_spaces(THREE)
    state = with_heads(sac.init(KEY), policy=constant([0, 5, 1]), value=[constant([0, 0, 0])])
    state = with_heads(state, "target", value=[constant([-2, 5, -1])])
    value = -2 * 0.268941 - 0.731059 + 0.2 * 0.582203
    outputs = sac.optimize_policy(state, next_masks(sac), KEY)[1]
    assert_allclose(outputs["td_error"], [abs(1 + 0.9 * value), 1], atol=1e-5)
    allowed = tf.constant([[True, False, False], [True, False, True]])
    assert_allclose(sac.entropy_target(allowed), 0.5 * np.log(2) / 2)


PARTS = st.sampled_from(
    [Discrete(3, start=-1), MultiDiscrete([[2, 4], [1, 3]]), MultiBinary(2), Box(-1, 5, (2, 1))]
)


@given(st.lists(PARTS, min_size=1, max_size=3), st.integers(0, 99))
def test_any_hybrid_action_keeps_to_its_masks_and_its_log_probabilities_add_up(parts, seed):
    space = Dict(b=Tuple(parts), a=Discrete(2))
    counts, generator = masks.branches(space), np.random.default_rng(seed)
    open_doors = [generator.permutation(n) <= generator.integers(n) for n in counts]
    head, key = StochasticPolicy(MLP(()), space), random.make_key(seed)
    weights = tf.nest.map_structure(tf.zeros_like, head.init(KEY, 1))
    allowed = tf.constant([np.concatenate(open_doors)] * 50)
    policy = head(weights, tf.zeros([50, 1]), allowed)
    action = policy.sample(random.draw_tree(head.noise, key, 50))
    leaves = [np.reshape(x, (50, -1)) for x in tf.nest.flatten(action)]
    chosen = np.hstack([x for x in leaves if x.dtype.kind == "i"]).T
    assert all(doors[own].all() for doors, own in zip(open_doors, chosen, strict=True))
    numbers = np.hstack([np.zeros((50, 0)), *(x for x in leaves if x.dtype.kind == "f")])
    uniform = sum(np.log(doors.sum()) for doors in open_doors)
    expected = -uniform - np.sum(0.5 * numbers**2 + 0.9189385, axis=1)
    assert_allclose(policy.log_prob(action), expected, atol=1e-4)
    assert_allclose(policy.entropy(), uniform + 1.4189385 * numbers.shape[1], atol=1e-4)


def test_a_hybrid_policys_gradient_matches_finite_differences():
    head = StochasticPolicy(MLP((4,)), Tuple([Box(-1, 1, (2,)), MultiDiscrete([2, 3]), Box(0, 1)]))
    weights, x = head.init(KEY, 2), random.normal(KEY, [5, 2])
    allowed = tf.constant([[True, True, False, True, True]] * 5)
    action = head(weights, x, allowed).sample(random.draw_tree(head.noise, KEY, 5))

    def loss(weights):
        policy = head(weights, x, allowed)
        return tf.reduce_sum(policy.log_prob(action) + 0.3 * policy.entropy()), ()

    assert_gradient(lambda w: loss(w)[0], weights, gradients.gradient(loss, weights)[0])


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [PPO(sampler=Rollouts(8, 64)), TRPO()])
def test_the_hybrid_task_is_learnt(algorithm):
    steps = 12_000 if isinstance(algorithm, PPO) else 40_000
    run = rlzoo.train(
        algorithm=algorithm, env="rlzoo.tasks:Hybrid-v0", total_steps=steps, eval_every=steps
    )
    assert run.metrics["eval/return"] > 0.9


OFF_POLICY = {"warmup_steps": 200, "batch_size": 32, "learning_rate": 0.01, "gamma": 0}


@pytest.mark.slow
def test_sac_learns_the_hybrid_task():
    """Without the choice the most is 0.33, and without the position 0.75."""
    sac = SAC(policy_network=SMALL, critic_network=MLP((32, 32), "relu"), **OFF_POLICY)
    run = rlzoo.train(algorithm=sac, env="rlzoo.tasks:Hybrid-v0", total_steps=2_000, eval_every=0)
    assert rlzoo.evaluate(run, 50).mean_return > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        (PPO(sampler=Rollouts(8, 16), gamma=0, learning_rate=0.01), {"doors": [3, 2]}),
        (DQN(network=SMALL, **OFF_POLICY), {"in_observation": True}),
        (DQN(network=SMALL, dueling=True, **OFF_POLICY), {"doors": [3, 2]}),
        (SAC(policy_network=SMALL, critic_network=SMALL, target_entropy=0.1, **OFF_POLICY), {}),
    ],
    ids=["ppo", "dqn", "dqn with branches", "sac"],
)
def test_no_locked_door_is_tried_in_warm_up_learning_evaluation_or_use(algorithm, settings):
    make = functools.partial(Doors, **settings)
    run = rlzoo.train(algorithm=algorithm, env=make, total_steps=3_000, eval_every=3_000)
    assert run.metrics["eval/return"] > 0.9
    policy, env = rlzoo.load_policy(run), make()
    assert policy.observation_space == env.observation_space
    observation, info = env.reset(seed=0)
    if "action_mask" in info:
        with pytest.raises(rlzoo.UsageError, match=r"trained with action masks.*Pass action_mask"):
            policy(observation)
    else:
        assert env.action_space.contains(policy(observation))
    for _ in range(4):
        observation, *_, info = env.step(policy(observation, info.get("action_mask")))
    doors = [np.arange(len(mask)) == np.argmax(mask) for mask in env.masks]
    lowest = np.argmax(doors[0]) + np.ravel(env.action_space.start)[0]
    assert np.ravel(policy(observation, np.concatenate(doors)))[0] == lowest
    size = sum(env.counts)
    for mask, message in [
        ([0] * size, "allows nothing"),
        ([1] * 9, f"has 9 entries, and .* needs {size}"),
        ([-np.inf] + [0] * (size - 1), "1 to allow and 0 to forbid"),
    ]:
        with pytest.raises(rlzoo.UsageError, match=message):
            policy(observation, mask)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"jams_at": 0}, "After a reset, .* allows nothing, and the episode is not over"),
        ({"jams_at": 2, "in_observation": True}, "After step 2 of an episode, .* allows nothing"),
        ({"jams_at": 2, "doors": [2, 2]}, "allows nothing in branch 1"),
    ],
)
def test_a_mask_that_allows_nothing_stops_the_run_before_any_action(settings, message):
    with pytest.raises(rlzoo.RunError, match=message):
        started(PPO(sampler=Rollouts(1, 4)), lambda: Doors(**settings), compile=False).iterate()


@pytest.mark.slow
def test_a_mask_that_goes_missing_or_has_another_size_is_refused():
    class Forgetful(gymnasium.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:4], {}

    class Late(gymnasium.Wrapper):
        def reset(self, **arguments):
            return self.env.reset(**arguments)[0], {}

    misshapen = Dict(action_mask=MultiBinary(2))
    for make, message in [
        (lambda: Forgetful(Doors()), "After step 1 of an episode, the info has no 'action_mask'"),
        (lambda: Late(gymnasium.make("Taxi-v4")), "first reset has none"),
        (lambda: AnySpaces(misshapen, Discrete(3)), r"2 entries, and Discrete\(3\) needs 3"),
    ]:
        with pytest.raises(rlzoo.UsageError, match=message):
            started(PPO(sampler=Rollouts(1, 4)), make, compile=False).iterate()


def test_a_policy_is_refused_where_its_masks_are_missing():
    ppo = PPO(sampler=Rollouts(1, 2), epochs=1)
    run = rlzoo.train(algorithm=ppo, env=Doors, total_steps=1, eval_every=0, compile=False)
    with pytest.raises(rlzoo.UsageError, match=r"trained with action masks.*gives none"):
        rlzoo.evaluate(run, env=lambda: AnySpaces(Box(0, 5), Discrete(4, start=2)))


def test_an_algorithm_that_cannot_heed_masks_is_refused_unless_they_are_to_be_unused():
    with pytest.raises(rlzoo.UsageError, match=r"Probe cannot heed.*train.use_masks = False"):
        started(Probe(), "Taxi-v4")
    assert started(Probe(), "Taxi-v4", use_masks=False).world.spaces.observation == Discrete(500)


def test_a_mask_in_parts_must_match_the_action_part_by_part():
    reader = masks.MaskReader(Dict(move=MultiDiscrete([2, 3]), aim=Box(0, 1), fire=Discrete(2)))
    for move in ([1, 0, 0, 1, 1], ([1, 0], np.array([0, 1, 1]))):
        given = {"move": move, "fire": [False, True], "aim": None}
        assert_array_equal(reader.read(given), [1, 0, 0, 1, 1, 0, 1])
    for mask, message in [
        ({"move": ([1, 1, 0], [0, 1]), "fire": [1, 1]}, r"parts of the sizes \[3, 2, 2\]"),
        ({"walk": [1] * 5, "fire": [1, 1]}, "has the keys .*walk"),
    ]:
        with pytest.raises(rlzoo.UsageError, match=message):
            reader.read(mask)


@pytest.mark.parametrize("in_observation", [False, True])
def test_a_final_mask_that_allows_nothing_allows_all_to_bootstrap_from(in_observation):
    env = MaskedEnv(Doors(in_observation=in_observation))
    observation, _ = env.reset(seed=0)
    for _ in range(5):
        observation, *_ = env.step(2 + np.argmax(observation["action_mask"]))
    assert_array_equal(observation["action_mask"], 1)


def test_a_policy_wants_its_observations_mask_from_one_side_or_the_other():
    spaces = rlzoo.Spaces(Dict(time=Box(0, 5), action_mask=MultiBinary(2)), Discrete(2))
    ppo = PPO().with_spaces(spaces)
    params = ppo.policy_params(ppo.init(KEY), 0.0)
    policy = LoadedPolicy(Programs(ppo, compile=False), acting_only(params, ""))
    assert [policy({"time": [0]}, action_mask=mask) for mask in ([1, 0], [0, 1])] == [0, 1]
    with pytest.raises(rlzoo.UsageError, match="action_mask"):
        policy({"time": [0]})


class NeverRight(CartPole):
    """Pushing left is all that it allows, and nothing once the pole leans."""

    def __init__(self):
        super().__init__()
        self.observation_space = Dict(action_mask=MultiBinary(2))

    def observe(self, state):
        is_upright = tf.abs(super().observe(state)[:, 2:3]) < 0.1
        return {"action_mask": tf.cast(is_upright, tf.int32) * [1, 0]}


@pytest.mark.slow
def test_a_compiled_environments_masks_are_heeded_and_checked():
    trainer = started(PPO(sampler=Rollouts(2, 1), epochs=1), NeverRight, compile=False)
    trainer.iterate()
    assert_array_equal(trainer.snapshot()["tensors"]["buffer0"]["log_prob"], 0)
    with pytest.raises(rlzoo.RunError, match="began with an action mask that allows nothing"):
        for _ in range(20):
            trainer.iterate()


class Switches(AnySpaces):
    """The first switch must be on, the second off, and the third is free."""

    def __init__(self):
        super().__init__(Discrete(2), Tuple([Box(0, 1), MultiBinary(3)]))

    def reset(self, **arguments):
        return super().reset(**arguments)[0], {"action_mask": [0, 1, 1, 0, 1, 1]}

    def step(self, action):
        assert list(action[1][:2]) == [1, 0]
        return *super().step(action)[:4], {"action_mask": [0, 1, 1, 0, 1, 1]}


class LateMasks(Doors):
    def reset(self, **arguments):
        observation, _ = super().reset(**arguments)
        self.masks[0][:] = 1
        return observation, {}


@pytest.mark.parametrize(
    ("env", "finding"),
    [
        (lambda: Doors([3, 2]), None),
        (lambda: Doors(in_observation=True), None),
        (Switches, None),
        (lambda: Doors(jams_at=3), "allows nothing"),
        (LateMasks, "first reset has none"),
    ],
)
def test_the_kit_keeps_to_an_environments_masks_and_checks_them(env, finding):
    report = rlzoo.check_env(env)
    assert report.passed == (finding is None) and (finding or "action masks") in str(report), str(
        report
    )

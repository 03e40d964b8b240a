"""What MADDPG, MATD3, IPPO and MAPPO compute, and the Learner that drives them by hand."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from team_toys import UNIT, Shifts
from toys import KEY, assert_gradient, started, tensors

import rlzoo
from rlzoo import Learner, Spaces
from rlzoo.algorithms.ippo import IPPO
from rlzoo.algorithms.maddpg import MADDPG
from rlzoo.algorithms.mappo import MAPPO
from rlzoo.algorithms.matd3 import MATD3
from rlzoo.algorithms.ppo import PPO
from rlzoo.buffers import Replay
from rlzoo.compiled import Spread
from rlzoo.maths import gradients, random, trees
from rlzoo.maths.distributions import Categorical
from rlzoo.networks import MLP, DeterministicPolicy, Network
from rlzoo.networks.actions import ActionFeatures
from rlzoo.samplers import Rollouts
from rlzoo.spaces.teams import Team
from rlzoo.tools.api.batches import joint_inputs, joint_steps

LINEAR = {"policy_network": MLP(()), "critic_network": MLP(())}
SMOOTH = {name: MLP((5,), initializer="fan_in") for name in LINEAR}
SMOOTH_PPO = dict.fromkeys(["policy_network", "value_network"], MLP((5,), initializer="fan_in"))
PAIR = {"a": Spaces(UNIT, UNIT), "b": Spaces(UNIT, UNIT)}
MIXED = {**PAIR, "c": Spaces(Box(-1, 1, (2,)), Box(-1, 1, (3,)))}


def batch_for(spaces, size=6, **values):
    """A random batch. Each of `values` is one for all agents, or a dict by agent."""
    batch, generator = {}, np.random.default_rng(0)
    for index, (agent, own) in enumerate(spaces.items()):
        own.action.seed(index)
        before, after = generator.normal(size=(2, size, *own.observation.shape))
        action = np.array([own.action.sample() for _ in range(size)])
        batch[agent] = {"observation": before, "action": action, "next_observation": after}
        for key, value in {"reward": 1.0, "terminated": False, **values}.items():
            batch[agent][key] = np.full(size, value[agent] if isinstance(value, dict) else value)
    return batch


def column(batch, key):
    return {agent: own[key] for agent, own in batch.items()}


def ready(algorithm, spaces=PAIR, batch=None):
    """The algorithm for those spaces, its first state, and a feed."""
    algorithm = algorithm.with_spaces(Team.of(spaces))
    steps = joint_steps(algorithm.spaces, batch or batch_for(spaces))
    state, feed = algorithm.by_hand.feed_from(algorithm.init(KEY), steps)
    return algorithm, state, {**feed, "progress": tf.constant(0.0)}


def filled(tree, value):
    return tf.nest.map_structure(lambda x: value + 0 * x, tree)


def same(first, second):
    return all(map(np.array_equal, tf.nest.flatten(first), tf.nest.flatten(second)))


def linear_critics(state, kernel, bias=0.0):
    """Linear critics like the state's, whose last inputs have the weights `kernel`."""

    def leaf(x):
        if x.shape.rank == 2:
            return bias + 0 * x
        return 0 * x + np.pad(np.float32(kernel), (x.shape[1] - len(kernel), 0))[:, None]

    return tf.nest.map_structure(leaf, state["params"]["value"])


def test_targets_start_as_copies_and_move_by_tau():
    algorithm, state, feed = ready(MATD3(tau=0.005, learning_rate=0, policy_delay=1, **SMOOTH))
    online = state["params"]
    assert same(state["target"], online)
    first, second = (critic[0]["kernel"] for critic in state["params"]["value"][0])
    assert not same(first, second) and not same(first[0], first[1])
    state |= {"params": filled(online, 1.0), "target": filled(online, 0.0)}
    for leaf in tf.nest.flatten(algorithm.optimize_policy(state, feed, KEY)[0]["target"]):
        assert_allclose(leaf, 0.005)


def test_the_actor_climbs_the_online_critic():
    algorithm, state, feed = ready(MADDPG(**SMOOTH))
    batch = algorithm.prepare(state, feed, KEY)

    def moved(**change):
        after = algorithm.move_actors_and_targets(state | change, batch, KEY)
        return after["optimizer"]["policy"]["mean"]

    assert same(moved(), moved(target=filled(state["target"], 3.0)))
    assert not same(
        moved(), moved(params=state["params"] | {"value": filled(state["params"]["value"], 0.1)})
    )


def test_targets_bootstrap_unless_the_agent_terminated():
    batch = batch_for(PAIR, 3, terminated={"a": [1, 0, 0], "b": 0}, truncated=[1, 1, 0])
    algorithm, state, feed = ready(MATD3(gamma=0.9, **LINEAR), batch=batch)
    low, high = (linear_critics(state, [], bias)[0][0] for bias in (5.0, 8.0))
    state["target"]["value"] = [[high, low]]
    assert_allclose(algorithm.prepare(state, feed, KEY)["targets"], [[1, 5.5, 5.5], [5.5] * 3])


@pytest.mark.slow
def test_a_critic_sees_nothing_of_an_agent_that_is_not_there():
    ends = {"a": [1, 0, 0], "b": 0}
    batch = batch_for(PAIR, 3, terminated=ends, alive={"a": [1, 0, 1], "b": 1})
    for algorithm in (MADDPG(normalize=True, **SMOOTH), MAPPO(**SMOOTH_PPO)):
        learner, changed = Learner(algorithm, PAIR), tf.nest.map_structure(np.copy, batch)
        for key in ("observation", "action", "reward", "next_observation"):
            changed["a"][key][1] = np.nan
        changed["a"]["next_observation"][0] += 0.5
        assert learner.losses(changed) == learner.losses(batch)
        changed["a"]["next_observation"][2] += 0.5
        assert learner.losses(changed)["b"] != learner.losses(batch)["b"]


def test_each_agent_bootstraps_from_the_team_that_it_will_see():
    """In the first row b is truncated, in the second it is about to join, and then it is away."""
    flags = {"truncated": {"a": 0, "b": [1, 0, 0]}, "alive": {"a": 1, "b": [1, 0, 0]}}
    batch = batch_for(PAIR, 3, reward=0, next_alive={"a": 1, "b": [0, 1, 0]}, **flags)
    batch["b"]["reward"] = [0, np.nan, np.nan]
    maddpg, state, feed = ready(MADDPG(gamma=1, **LINEAR), batch=batch)
    state["target"]["value"] = linear_critics(state, [0, 7, 0, 0, 0, 0])
    targets = maddpg.prepare(state, feed, KEY)["targets"].numpy()
    assert targets[0].tolist() == [0, 7, 0] and targets[1, 0] == 7

    options = {"gamma": 1, "gae_lambda": 0, "normalize_values": False, "value_network": MLP(())}
    mappo, state, feed = ready(MAPPO(**options), batch=batch)
    state["params"]["value"] = linear_critics(state, [0, 7, 0, 0])
    targets = mappo.estimate(state, feed)[1]["target"].numpy()[:, 0, :, 0].T
    assert targets[0].tolist() == [0, 7, 0] and targets[1, 0] == 7


def test_ippos_actor_loss_is_the_policy_gradients_surrogate():
    spaces = {0: Spaces(UNIT, UNIT), "boss": Spaces(UNIT, UNIT)}
    learner = Learner(IPPO(initial_log_std=0, **SMOOTH_PPO), spaces)
    learner.state["params"] = filled(learner.state["params"], 0.0)
    batch = batch_for(spaces, 2, terminated=True, reward=[0, 2])
    batch[0]["action"] = [[0.0], [1.0]]
    assert learner.losses(batch)[0]["actor_loss"] == pytest.approx(0.25)
    assert list(learner.predict({"boss": [[0.0]]})) == ["boss"]


def test_padding_adds_no_loss():
    batch = batch_for(PAIR, 2, reward={"a": [3, 9], "b": [1, 2]}, alive={"a": [1, 0], "b": 1})
    learner = Learner(MADDPG(gamma=0, **LINEAR), PAIR)
    learner.state["params"]["value"] = linear_critics(learner.state, [])
    assert column(learner.losses(batch), "critic_loss") == {"a": 9, "b": 2.5}


def test_each_actor_gets_the_gradient_of_its_own_slot_alone():
    spaces = {"agent_2": Spaces(UNIT, Box(-1, 1, (2,))), "agent_10": Spaces(UNIT, Box(-1, 1, (3,)))}
    batch = dict(reversed(batch_for(spaces).items()))
    algorithm, state, feed = ready(MADDPG(**LINEAR), spaces, batch)
    actors, critics = filled(state["params"]["policy"], 0.0), linear_critics(state, [1, 2, 3, 4, 5])
    prepared = algorithm.prepare(state, feed, KEY)
    for place, expected in enumerate([([1, 2], [0, 0, 0]), ([0, 0], [3, 4, 5])]):

        def value(actors, at=place):
            params = state["params"] | {"policy": actors, "value": critics}
            return -algorithm.actor_losses(params, prepared)[0][at], ()

        gradient, _ = gradients.gradient(value, actors)
        for actor, slot in zip(gradient, expected, strict=True):
            assert_allclose(actor["network"][0]["bias"][0], slot, rtol=1e-6)
    assert same(
        algorithm.move_actors_and_targets(state, prepared, KEY)["params"]["value"],
        state["params"]["value"],
    )


def test_like_agents_in_one_stack_learn_apart():
    def stepped(reward):
        algorithm, state, feed = ready(MADDPG(**SMOOTH), batch=batch_for(PAIR, reward=reward))
        state = algorithm.optimize_policy(state, feed, KEY)[0]
        return (
            state["params"]["policy"],
            state["params"]["value"],
            state["optimizer"]["value"]["mean"],
        )

    usual, other = stepped({"a": 1, "b": 1}), stepped({"a": 1, "b": -1000})
    assert same(trees.take(usual, 0), trees.take(other, 0))
    assert not same(trees.take(usual, 1), trees.take(other, 1))


@pytest.mark.parametrize("space", [Discrete(3), MultiDiscrete([2, 3])])
def test_discrete_actors_get_a_gradient(space):
    algorithm, state, feed = ready(MADDPG(output_penalty=0, **SMOOTH), {"a": Spaces(UNIT, space)})
    assert not same(
        algorithm.optimize_policy(state, feed, KEY)[0]["params"]["policy"],
        state["params"]["policy"],
    )


@pytest.mark.parametrize("shared", [False, True])
def test_gradients_match_finite_differences(shared):
    spaces, options = PAIR if shared else MIXED, {"shared_policy": shared, "shared_critic": shared}
    batch = batch_for(spaces, alive={"a": [1, 1, 0, 1, 1, 1], "b": 1, "c": 1})
    matd3, state, feed = ready(MATD3(output_penalty=0.1, **options, **SMOOTH), spaces, batch)
    prepared = matd3.prepare(state, feed, KEY)
    mappo, ppo_state, feed = ready(MAPPO(clip_range=9, **options, **SMOOTH_PPO), spaces, batch)
    samples = mappo.torso.sequences(mappo.estimate(ppo_state, feed)[1])
    for losses, params in [
        (
            lambda x: matd3.critic_losses(state["params"] | {"value": x}, prepared),
            state["params"]["value"],
        ),
        (
            lambda x: matd3.actor_losses(state["params"] | {"policy": x}, prepared),
            state["params"]["policy"],
        ),
        (
            lambda x: mappo.loss(x, samples, 0.0),
            ppo_state["params"],
        ),
    ]:

        def loss(params, losses=losses):
            return tf.reduce_sum(losses(params)[0])

        assert_gradient(loss, params, gradients.gradient(lambda x: (loss(x), ()), params)[0])


@given(st.integers(0, 999), st.integers(0, 2), st.sampled_from([1, 3]))
def test_the_quick_way_to_vary_an_input_equals_the_plain_one(seed, depth, height):
    network, keys = MLP((4,) * depth, initializer="fan_in"), random.split(random.make_key(seed), 6)
    weights = trees.stack([network.init(key, 5, 2) for key in keys[:height]])
    inputs = list(map(random.normal, keys[3:], ([7, 5], [3, 7, 2], [3, 2, 5])))
    plain = Network.apply_varied(network, weights, *inputs)
    assert_allclose(network.apply_varied(weights, *inputs), plain, atol=1e-5)


@pytest.mark.parametrize("shape", [[300, 5], [3, 300, 5]])
def test_a_stack_has_the_plain_gradient_on_a_tall_batch(shape):
    network, x = MLP((4,), initializer="fan_in"), random.normal(KEY, shape)
    weights = trees.stack([network.init(key, 5, 2) for key in random.split(KEY, 3)])

    def gradient(apply):
        found, _ = gradients.gradient(lambda p: (tf.reduce_mean(apply(*p) ** 2), ()), (weights, x))
        return trees.ravel(found)[0]

    quick = tf.function(lambda: gradient(network.apply_stack), jit_compile=True, autograph=False)
    assert_allclose(quick(), gradient(network.apply), atol=1e-6)


def test_gumbel_samples_are_one_hot_with_the_softmaxs_frequencies_and_gradient():
    logits = tf.math.log([1.0, 3.0, 6.0])
    samples = Categorical(logits).straight_through(random.gumbel(KEY, [20_000, 3]))
    assert set(np.unique(samples)) == {0, 1}
    assert_allclose(np.mean(samples, 0), [0.1, 0.3, 0.6], atol=0.01)
    assert Categorical(tf.zeros(3)).straight_through(tf.zeros(3)).numpy().tolist() == [1, 0, 0]
    slope, _ = gradients.gradient(lambda z: (Categorical(z).straight_through(0.0)[0], ()), logits)
    assert_allclose(slope, [0.09, -0.03, -0.06], rtol=1e-5)

    head = DeterministicPolicy(MLP(()), MultiDiscrete([2, 3]))
    noise, policy = head.noise.draw(KEY, 500), head.of(tf.zeros([500, head.columns.size]))
    assert_array_equal(
        head.relaxed(policy, noise), ActionFeatures(head.space)(policy.sample(noise))
    )
    assert (np.sum(head.relaxed(policy, noise), 0) > 0).tolist() == [1, 1, 0, 1, 1, 1]


@pytest.mark.slow
def test_four_updates_move_the_critics_four_times_and_the_rest_twice():
    learner, batch, moves = Learner(MATD3(**SMOOTH), PAIR), batch_for(PAIR), []
    for _ in range(4):
        before = learner.state
        learner.train_step(batch)
        parts = (
            [x["params"]["value"], x["params"]["policy"], x["target"]]
            for x in (before, learner.state)
        )
        moves.append([not same(*pair) for pair in zip(*parts, strict=True)])
    assert np.sum(moves, axis=0).tolist() == [4, 2, 2]


def test_smoothing_reaches_every_agents_target_action_and_no_one_hot():
    algorithm, state, feed = ready(MATD3(gamma=1, **LINEAR), batch=batch_for(PAIR, 4000, reward=0))
    for slots in ([1, 0], [0, 1]):
        targets = {
            "policy": filled(state["params"]["policy"], 0.0),
            "value": linear_critics(state, slots),
        }
        noise = algorithm.prepare({**state, "target": targets}, feed, KEY)["targets"]
        assert_allclose(np.std(noise, axis=1), 0.2, atol=0.01)
        assert np.abs(noise).max() == 0.5
    head = DeterministicPolicy(MLP(()), Discrete(3))
    action = head.relaxed(head.of(tf.zeros([50, 3])), head.noise.draw(KEY, 50), algorithm.smoothing)
    assert set(np.unique(action)) == {0, 1}


def test_exploration_stays_inside_each_bound_and_reaches_it():
    space = Box(np.float32([0, -5]), np.float32([1, 5]))
    learner = Learner(MADDPG(exploration_noise=1.0, **SMOOTH), {"a": Spaces(UNIT, space)})
    actions = learner.predict({"a": np.zeros((500, 1))}, stochastic=True)["a"]
    assert actions.min(0).tolist() == [0, -5] and actions.max(0).tolist() == [1, 5]
    assert not same(actions, learner.predict({"a": np.zeros((500, 1))}, stochastic=True)["a"])


def test_normalizers_follow_each_agents_own_data():
    batch, generator = batch_for(PAIR, 4000), np.random.default_rng(0)
    batch["a"] |= {"observation": generator.normal(5, 3, (4000, 1)), "reward": np.full(4000, 7.0)}
    batch["b"] |= {"reward": generator.normal(0, 3, 4000), "alive": np.arange(4000) % 2}
    batch["b"]["observation"][::2] = 1000
    for normalize, scaled in [({"observation": True}, 7), ({"reward": True}, 1), (True, 1)]:
        algorithm, state, feed = ready(MADDPG(gamma=0, normalize=normalize, **LINEAR), batch=batch)
        prepared = algorithm.prepare(state, feed, KEY)
        seen, expected = prepared["features"]["groups"][0][1::2, :, 0], (0, 1)
        if normalize == {"reward": True}:
            expected = (5, 0), (3, 1)
        assert_allclose(np.mean(seen, 0), expected[0], atol=0.15)
        assert_allclose(np.std(seen, 0), expected[1], rtol=0.05)
        assert_allclose(prepared["targets"][0], scaled, rtol=1e-5)
        assert_allclose(np.std(prepared["targets"][1, 1::2]), 3 if scaled == 7 else 1, rtol=0.05)


def test_a_run_feeds_its_normalizers():
    algorithm = MADDPG(sampler=Rollouts(1, 8), buffer=Replay(8), normalize=True, **LINEAR)
    trainer = started(algorithm, lambda: Shifts(rewards={"a": 3, "b": -2}))
    trainer.iterate()
    state = tensors(trainer)
    assert state["observations"][0][0]["mean"].tolist() == [[0.5], [1.5]]
    assert state["rewards"]["mean"].tolist() == [3, -2]


@pytest.mark.parametrize(
    ("kind", "shared_policy", "shared_critic", "normalize"),
    [(MADDPG, *options) for options in itertools.product([False, True], repeat=3)]
    + [(MATD3, True, True, True)],
)
def test_agents_with_opposite_rewards_learn_under_every_option(
    kind, shared_policy, shared_critic, normalize
):
    """One step ends the episode. It pays a 1 + its action, and b -1 - its action."""
    batch = batch_for(PAIR, 64, terminated=True)
    for agent, sign in {"a": 1, "b": -1}.items():
        batch[agent]["observation"] *= 0
        batch[agent]["reward"] = sign * (1 + batch[agent]["action"][:, 0])
    options = {"shared_policy": shared_policy, "shared_critic": shared_critic}
    networks = dict.fromkeys(LINEAR, MLP((16,), "relu"))
    algorithm = kind(learning_rate=0.02, normalize=normalize, **options, **networks)
    algorithm, state, feed = ready(algorithm, batch=batch)
    step = tf.function(algorithm.optimize_policy, jit_compile=True, autograph=False)
    for _ in range(300):
        state, _ = step(state, feed, KEY)
    observation, action = joint_inputs(
        algorithm.spaces, *[dict.fromkeys(PAIR, np.zeros((1, 1)))] * 2
    )
    assert_allclose(algorithm.critic_values(state, observation, action), [[1, -1]], atol=0.1)
    (chosen,), *_ = algorithm.act(algorithm.policy_params(state, 0.0), observation, (), None)
    assert_allclose(chosen, [[1, -1]], atol=0.1)
    heights = [state["params"][key][0] for key in ("policy", "value")]
    heights = [tf.nest.flatten(stack)[0].shape[0] for stack in heights]
    assert heights == [2 - shared_policy, 2 - shared_critic]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [IPPO, MAPPO])
def test_advantages_by_agent_bootstrap_a_truncation_from_the_final_observation(kind):
    """V is the time that the agent sees. a terminates on step 2, and b is truncated on step 4."""
    options = {"normalize_values": False, "normalize_observations": False, "learning_rate": 0}
    algorithm = kind(
        gamma=0.9, gae_lambda=0.5, sampler=Rollouts(1, 6), value_network=MLP(()), **options
    )
    trainer = started(algorithm, Shifts)
    trainer.iterate()
    state, feed = (
        tf.nest.map_structure(tf.constant, tensors(trainer, name))
        for name in ("algorithm", "buffer0")
    )
    kernel = [[[1.0]], [[1.0]]] if kind is IPPO else [[[0.0], [0], [1], [0]], [[0], [0], [0], [1]]]
    state["params"]["value"] = [[{"kernel": tf.constant(kernel), "bias": tf.zeros([2, 1])}]]
    _, samples, _ = trainer.algorithm.estimate(state, {**feed, "progress": 0.0})
    assert_allclose(samples["advantage"][:2, 0, 0], [1.9, 0], atol=1e-5)
    assert_allclose(samples["advantage"][:4, 0, 1], [3.20005, 2.889, 2.42, 1.6], atol=1e-5)
    batch = trainer.algorithm.torso.sequences(samples)
    assert_allclose(PPO.loss(trainer.algorithm, state["params"], batch, 0.0)[1]["kl"], 0, atol=1e-6)


def test_ippo_with_one_agent_is_ppo():
    spaces, options = {"a": Spaces(UNIT, UNIT)}, {"gamma": 0.9, "entropy_coefficient": 0.01}
    options |= {"max_gradient_norm": None, "epochs": 2, "batch_size": 4, **SMOOTH_PPO}
    batch = batch_for(spaces, terminated=[0, 0, 1, 0, 0, 0])
    ippo, state, feed = ready(IPPO(normalize_values=False, **options), spaces, batch)
    ppo = PPO(**options).with_spaces(spaces["a"])

    def alone(state):
        return {key: trees.take(state["params"][key][0], 0) for key in ("policy", "value")}

    own = {key: x[:, :, 0] for key, x in feed.items() if isinstance(x, tf.Tensor) and x.ndim}
    own |= {key: feed[key]["groups"][0][:, :, 0] for key in ("observation", "next_observation")}
    own |= {"action": feed["action"][0], "progress": 0.0}
    start = ppo.init(KEY)
    expected, _ = ppo.optimize_policy({**start, "params": start["params"] | alone(state)}, own, KEY)
    ours = trees.ravel(alone(ippo.optimize_policy(state, feed, KEY)[0]))[0]
    assert_allclose(ours, trees.ravel(expected["params"])[0], atol=1e-6)
    assert np.abs(ours - trees.ravel(alone(state))[0]).max() > 1e-3


def test_only_mappos_values_see_the_other_agents():
    seen = column(batch_for(MIXED), "observation")
    for kind in (IPPO, MAPPO):
        learner = Learner(kind(**SMOOTH_PPO), MIXED)
        moved = learner.values({**seen, "c": seen["c"] + 1})
        assert same(moved["a"], learner.values(seen)["a"]) == (kind is IPPO)


@pytest.mark.slow
def test_normalized_values_come_back_in_the_rewards_units():
    learner = Learner(MAPPO(shared_critic=True, learning_rate=0.02, **SMOOTH_PPO), PAIR)
    batch = batch_for(PAIR, 2, terminated=True, reward={"a": [900, 1100], "b": [-1, -3]})
    for _ in range(30):
        learner.train_step(batch)
    values = learner.values(column(batch, "observation"))
    assert_allclose([values["a"], values["b"]], [[900, 1100], [-1, -3]], rtol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [MATD3, MAPPO])
def test_the_graph_is_as_large_for_thirty_like_agents_as_for_three(kind):
    def size(agents):
        algorithm, state, feed = ready(
            kind(**SMOOTH if kind is MATD3 else SMOOTH_PPO),
            dict.fromkeys(range(agents), Spaces(UNIT, Discrete(2))),
        )
        update = tf.function(algorithm.optimize_policy, autograph=False)
        graph = update.get_concrete_function(state, feed, KEY).graph.as_graph_def()
        nodes = [*graph.node, *(x for inner in graph.library.function for x in inner.node_def)]
        # TensorFlow writes small zeros as one constant, and large ones as a Fill of two.
        return sum(-1 if node.op == "Fill" else 1 for node in nodes)

    assert size(30) == size(3)


def test_a_learner_speaks_the_environments_units():
    dial, knob = Box(np.float32([0, 2]), np.float32([10, 2])), Discrete(3, start=-1)
    spaces = {"dial": Spaces(UNIT, dial), "knob": Spaces(UNIT, knob)}
    learner = Learner(MADDPG(**LINEAR), spaces)
    learner.state["params"]["policy"] = filled(learner.state["params"]["policy"], 0.0)
    learner.state["params"]["value"] = linear_critics(learner.state, [100, 1000, 1, 2, 3])
    seen = dict.fromkeys(spaces, np.zeros((2, 1)))
    actions = learner.predict(seen)
    assert actions["dial"].tolist() == [[5, 2]] * 2 and actions["knob"].tolist() == [-1, -1]
    values = learner.values(seen, {"knob": [-1, 1], "dial": [[10, 2], [2.5, 2]]})
    assert_allclose(values["knob"], [101, -47])


@pytest.mark.parametrize("algorithm", [MADDPG(normalize=True, **SMOOTH), IPPO(**SMOOTH_PPO)])
def test_losses_change_nothing_and_a_step_starts_from_them(algorithm):
    learner, batch = Learner(algorithm, MIXED), batch_for(MIXED)
    before, losses = learner.state, learner.losses(batch)
    assert learner.losses(batch) == losses and same(learner.state, before)
    for agent, own in learner.train_step(batch).items():
        assert own == pytest.approx(losses[agent], abs=1e-6)
    assert not same(learner.state, before)


def test_a_step_that_overflows_is_undone():
    learner = Learner(MADDPG(**LINEAR), PAIR)
    before = learner.state
    with pytest.raises(rlzoo.RunError, match="left as they were"):
        learner.train_step(batch_for(PAIR, reward=1e38))
    assert learner.state is before


@pytest.mark.slow
def test_a_loaded_learner_acts_as_the_runs_policy():
    algorithm = MADDPG(warmup_steps=0, normalize=True, buffer=Replay(200), **SMOOTH)
    env = {"env": Spread, "env_kwargs": {"continuous_actions": True}}
    run = rlzoo.train(algorithm=algorithm, total_steps=200, eval_every=0, **env)
    seen, _ = Spread().as_gymnasium().reset(seed=0)
    actions = rlzoo.load_learner(run).predict({agent: x[None] for agent, x in seen.items()})
    for agent, action in rlzoo.load_policy(run)(seen).items():
        assert_allclose(actions[agent][0], action, atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.pop("b"), "Nothing is given for b"),
        (lambda x: x.update(B=x["b"]), "'B' is not one of the agents. Did you mean 'b'"),
        (lambda x: x["b"].pop("reward"), "For b: the batch lacks 'reward'"),
        (lambda x: x["b"].update(rewards=0), "no use for 'rewards'. Did you mean 'reward'"),
        (lambda x: x["b"].update(reward=np.ones((6, 1))), r"For b: .*'reward' has shape \(6, 1\)"),
        (lambda x: x["b"].update(action=[0, 1, 2, 0, 0, 0]), "For b: row 2 holds 2 in 'action'"),
        (lambda x: x["a"]["action"].put(4, 1.5), "For a: row 4 holds the action .*, outside"),
        (lambda x: x["a"]["observation"].put(3, np.inf), "For a: row 3 holds inf in 'observation'"),
        (lambda x: x.update(b={k: v[:2] for k, v in x["b"].items()}), "same number of rows"),
    ],
)
def test_a_bad_batch_is_refused(change, message):
    spaces = {**PAIR, "b": Spaces(UNIT, Discrete(2))}
    batch = batch_for(spaces)
    change(batch)
    with pytest.raises(rlzoo.UsageError, match=message):
        Learner(MADDPG(**LINEAR), spaces).train_step(batch)


def test_a_learner_takes_clipped_actions_back_to_the_policys_samples():
    spaces, zeros = {"a": Spaces(UNIT, Box(0, 10, (2,)))}, np.zeros((4000, 1))
    algorithm = IPPO(initial_log_std=0, **SMOOTH_PPO).with_spaces(Team.of(spaces))
    samples = np.random.default_rng(0).normal(size=(4000, 2))
    own = {"observation": zeros, "next_observation": zeros, "action": 5 + 5 * samples.clip(-1, 1)}
    steps = joint_steps(
        algorithm.spaces, {"a": own | dict.fromkeys(["reward", "terminated"], zeros[:, 0])}
    )
    state = algorithm.init(KEY)
    state["params"] = filled(state["params"], 0.0)
    feed_from = tf.function(algorithm.by_hand.feed_from, jit_compile=True, autograph=False)
    actions = feed_from(state, steps)[1]["action"][0].numpy()[:, 0]
    assert_allclose(actions.clip(-1, 1), samples.clip(-1, 1), atol=1e-5)
    assert_allclose([actions.mean(0), actions.std(0)], [[0, 0], [1, 1]], atol=0.04)


def test_maddpg_standardises_huge_observations_and_leaves_ordinary_ones():
    batch = batch_for(PAIR, 200)
    batch["a"]["observation"] = 1e9 + 1e7 * batch["a"]["observation"]
    algorithm, state, feed = ready(MADDPG(**LINEAR), batch=batch)
    huge, ordinary = (
        algorithm.actor.perceive(state, feed)["features"]["groups"][0].numpy()[..., 0].T
    )
    assert_allclose([huge.mean(), huge.std()], [0, 1], atol=1e-3)
    assert_array_equal(ordinary, np.float32(batch["b"]["observation"][:, 0]))

import dataclasses

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from algorithms.test_ppo import PartlyFrozen
from feature_toys import changed
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Tuple
from numpy.testing import assert_allclose, assert_array_equal
from toys import (
    KEY,
    Counter,
    assert_gradient,
    assert_same_run,
    counter,
    fitted,
    saved_tensors,
    started,
    stop_at,
    tensors,
    watched,
)

import rlzoo
from rlzoo.algorithms.dqn import DQN
from rlzoo.algorithms.sac import SAC
from rlzoo.algorithms.td3 import TD3
from rlzoo.buffers import Replay
from rlzoo.maths import gradients, random, trees
from rlzoo.networks import MLP
from rlzoo.samplers import Rollouts

LINEAR = {"policy_network": MLP(()), "critic_network": MLP(())}
SMOOTH = {name: MLP((5,), initializer="fan_in") for name in LINEAR}
UNIT = Box(-1, 1, (1,))
LARGEST = float(np.finfo(np.float32).max)


def constant(outputs, inputs=1):
    """The weights of a linear network that gives `outputs` whatever it sees."""
    return [{"kernel": tf.zeros([inputs, len(outputs)]), "bias": tf.constant(outputs, tf.float32)}]


def feed_for(algorithm, size=1, **values):
    spec = trees.batched(algorithm.spaces.action_spec, size)
    defaults = {
        "observation": random.normal(KEY, [size, 1]),
        "next_observation": random.normal(random.make_key(1), [size, 1]),
        "action": trees.zeros(spec),
        "reward": np.ones(size),
        "terminated": np.zeros(size, bool),
        "discount": np.full(size, 0.9),
        "weight": np.ones(size),
    }
    return rlzoo.create_feed_dict(algorithm.feed_spec(), defaults | values)


def with_heads(state, part="params", **heads):
    """The state with other weights. Those of the policy are its network's."""
    if "policy" in heads:
        heads["policy"] = {"network": heads["policy"]}
    return {**state, part: {**state[part], **heads}}


def valuing(dqn, online, target):
    state = with_heads(dqn.init(KEY), policy=constant(online))
    return with_heads(state, "target", policy=constant(target))


def test_sacs_target():
    sac = fitted(SAC(temperature=0.2, learn_temperature=False, **LINEAR), UNIT)
    policy = constant([0, 1 - 0.9189385])  # Its log-probability at the mean is -1.
    params = with_heads(sac.init(KEY), policy=policy, value=[constant([2], 2), constant([3], 2)])
    batch = sac.actor.perceive(params, feed_for(sac, 2, terminated=[False, True]))
    targets = sac.soft_targets(params["params"], params["params"], batch, tf.zeros([2, 1]))
    assert_allclose(targets, [2.98, 1], rtol=1e-6)
    assert_allclose(
        sac.actor_loss(params["params"], batch, tf.zeros([2, 1]))[1]["entropy"], 1, 1e-6
    )


def test_discrete_sacs_target_comes_from_the_target_critics():
    sac = fitted(SAC(temperature=0.2, **LINEAR), Discrete(2))
    state = with_heads(sac.init(KEY), policy=constant([0, 0]), value=[constant([0, 0])] * 2)
    state = with_heads(state, "target", value=[constant([1, 4]), constant([2, 3])])
    _, outputs = sac.optimize_policy(state, feed_for(sac), KEY)
    assert_allclose(outputs["td_error"], [2.924766], rtol=1e-6)


def test_sacs_target_entropy():
    assert fitted(SAC(), Box(-1, 1, (2, 3))).entropy_target() == -6
    assert_allclose(fitted(SAC(), Discrete(4)).entropy_target(), np.log(2), rtol=1e-6)
    hybrid = fitted(SAC(), Tuple([MultiDiscrete([2, 8]), Box(-1, 1, (3,))]))
    assert_allclose(hybrid.entropy_target(), np.log(4) - 3, rtol=1e-6)


@pytest.mark.parametrize(("target", "rises"), [(5.0, True), (-5.0, False)])
def test_the_temperature_moves_toward_the_entropys_target(target, rises):
    sac = fitted(SAC(target_entropy=target, **SMOOTH), UNIT)
    state, outputs = sac.optimize_policy(sac.init(KEY), feed_for(sac, 8), KEY)
    assert outputs["temperature"] == 1
    assert_allclose(state["params"]["log_temperature"], 1e-3 if rises else -1e-3, rtol=1e-4)


@pytest.mark.parametrize(
    "space", [Box(-1, 1, (2,)), Discrete(3), Tuple([MultiDiscrete([2, 3]), Box(-1, 1, (2,))])]
)
def test_sacs_gradients_match_finite_differences(space):
    sac = fitted(SAC(temperature=0.3, learn_temperature=False, **SMOOTH), space)
    state, noise = sac.init(KEY), random.normal(KEY, [6, sac.policy.columns.dimensions])
    params, batch = state["params"], feed_for(sac, 6, weight=np.arange(6) / 3)
    batch = sac.actor.perceive(state, batch)
    losses = {
        "policy": lambda policy: sac.actor_loss({**params, "policy": policy}, batch, noise),
        "value": lambda value: sac.critic_loss(value, batch["features"], batch, batch["reward"]),
    }
    for name, loss in losses.items():
        gradient, _ = gradients.gradient(loss, params[name])
        assert_gradient(lambda p, loss=loss: loss(p)[0], params[name], gradient, tolerance=3e-4)


@pytest.mark.parametrize("name", ["td3 actor", "td3 critics", "dqn"])
def test_the_other_gradients_match_finite_differences(name):
    if name == "dqn":
        algorithm = fitted(
            DQN(network=SMOOTH["policy_network"], dueling=True, double=False), Discrete(3)
        )
    else:
        algorithm = fitted(TD3(policy_delay=1, learning_rate=0, **SMOOTH), UNIT)
    state, feed = (
        algorithm.init(KEY),
        feed_for(algorithm, 6, reward=np.arange(6), weight=np.arange(6) / 3),
    )

    head = "value" if name == "td3 critics" else "policy"

    def loss(weights):
        params = trees.merged(state["params"], weights)
        if name == "td3 actor":
            x = feed["observation"]
            action = tf.tanh(algorithm.policy_network.apply(params["policy"]["network"], x))
            return -tf.reduce_mean(algorithm.value(params["value"], x, action)[0])
        outputs = algorithm.optimize_policy({**state, "params": params}, feed, KEY)[1]
        return outputs["loss" if name == "dqn" else "critic_loss"]

    first_moment = algorithm.optimize_policy(state, feed, KEY)[0]["optimizer"][head]["mean"]
    gradient = tf.nest.map_structure(lambda mean: 10 * mean, first_moment)
    weights = trees.subset(state["params"], algorithm.trained[head])
    assert_gradient(loss, weights, gradient, tolerance=3e-4)


def test_replay_weights_weigh_each_samples_loss():
    sac = fitted(SAC(**LINEAR), Discrete(2))
    loss, _ = sac.value.loss(
        [constant([0, 0])],
        tf.zeros([2, 1]),
        feed_for(sac, 2, weight=[1, 0.25]),
        tf.constant([1.0, 2]),
    )
    assert loss == 0.5 * (1 + 0.25 * 4) / 2
    dqn = fitted(DQN(network=MLP(())), Discrete(2))
    state = valuing(dqn, [0, 0], [0, 0])
    _, outputs = dqn.optimize_policy(
        state, feed_for(dqn, 2, reward=[0.5, 3], weight=[1, 0.25]), KEY
    )
    assert outputs["loss"] == (0.125 + 0.25 * 2.5) / 2  # Huber's loss.


@pytest.mark.parametrize(("kind", "heads"), [(SAC, ["value"]), (TD3, ["policy", "value"])])
def test_targets_start_as_copies_and_move_by_tau(kind, heads):
    algorithm = fitted(kind(learning_rate=0, **SMOOTH), UNIT)
    state = algorithm.init(KEY)
    assert not changed(trees.subset(state["params"], heads), state["target"])
    assert len(changed(*state["params"]["value"])) == 4
    state["params"] = tf.nest.map_structure(tf.ones_like, state["params"])
    state["target"] = tf.nest.map_structure(tf.zeros_like, state["target"])
    for _ in range(1 if kind is SAC else 2):
        state, _ = algorithm.optimize_policy(state, feed_for(algorithm), KEY)
    assert_allclose(trees.ravel(state["target"])[0], 0.005, rtol=1e-6)


@pytest.mark.slow
def test_td3_delays_the_actor_and_targets_across_calls():
    td3 = TD3(sampler=Rollouts(1, 1), buffer=Replay(9), warmup_steps=0, **SMOOTH)
    td3 = dataclasses.replace(td3, normalize_observations=False)
    trainer, moved = started(td3, counter(action_space=UNIT)), []
    for _ in range(4):
        before = tensors(trainer)
        trainer.iterate()
        moved.append({"/".join(path.split("/")[:2]) for path in changed(before, tensors(trainer))})
    critic, targets = {"params/value", "optimizer/value"}, {"target/policy", "target/value"}
    assert moved == [critic, critic | targets | {"params/policy", "optimizer/policy"}] * 2


@pytest.mark.parametrize(("mean", "noise", "action"), [(0, 1, 0.2), (0, -9, -0.5), (0.9, 1, 1)])
def test_td3_smooths_the_target_action_and_takes_the_lower_critic(mean, noise, action):
    def critic(offset):
        return [{"kernel": tf.constant([[0.0], [1.0]]), "bias": tf.constant([offset])}]

    targets = {"encoders": [], "policy": {"network": constant([np.arctanh(mean)])}}
    targets["value"] = [critic(3.0), critic(2.0)]
    value = fitted(TD3(**LINEAR), UNIT).smoothed_values(
        targets, {"next_features": tf.zeros([1, 1])}, tf.fill([1, 1], float(noise))
    )
    assert_allclose(value, [2 + action], rtol=1e-6)


def test_exploration_noise_is_in_units_of_half_the_range_and_is_clipped():
    td3 = fitted(TD3(**LINEAR), Box(np.float32([0, -1, 2]), np.float32([10, 3, 2])))
    params = td3.policy_params(with_heads(td3.init(KEY), policy=constant([0, 0, 0])), 0.0)
    noise = td3.noise_spec().draw(KEY, 20_000)
    sent = td3.spaces.to_environment(td3.act(params, tf.zeros([20_000, 1]), (), noise)[0]).numpy()
    assert_allclose([sent.mean(axis=0), sent.std(axis=0)], [[5, 1, 2], [0.5, 0.2, 0]], atol=0.015)
    assert np.abs(td3.act(params, tf.zeros([20_000, 1]), (), 99 * noise)[0]).max() == 1


@pytest.mark.parametrize("kind", [SAC, TD3])
@pytest.mark.parametrize(("low", "high"), [(-np.inf, np.inf), (0, np.inf), (-LARGEST, LARGEST)])
def test_unbounded_actions_are_refused_by_dimension(kind, low, high):
    with pytest.raises(rlzoo.UsageError, match=r"dimension \[1\]"):
        fitted(kind(), Box(np.float32([0, low]), np.float32([1, high])))


@pytest.mark.parametrize(
    ("double", "terminated", "target"), [(True, False, 2.8), (False, False, 5.5), (True, True, 1)]
)
def test_dqns_target(double, terminated, target):
    dqn = fitted(DQN(network=MLP(()), double=double), Discrete(2))
    state = valuing(dqn, [1, 3], [5, 2])
    _, outputs = dqn.optimize_policy(state, feed_for(dqn, terminated=[terminated]), KEY)
    assert_allclose(outputs["td_error"], [target - 1], rtol=1e-6)


def test_dueling_subtracts_the_mean_over_actions():
    dqn = fitted(DQN(network=MLP(()), dueling=True), Discrete(2))
    advantages = [{"kernel": tf.constant([[1.0, 3.0]]), "bias": tf.zeros([2])}]
    q = dqn.q(
        {"value": constant([1]), "policy": {"network": advantages}}, tf.constant([[1.0], [2.0]])
    )
    assert_array_equal(q, [[0, 2], [-1, 3]])
    # The third output pads the first choice. The mean action is worth (2 + 6) / 2.
    dqn = fitted(dqn, MultiDiscrete([2, 3]))
    params = {"value": constant([1]), "policy": {"network": constant([1, 3, 99, 5, 6, 7])}}
    assert_allclose(dqn.q(params, tf.zeros([1, 1])), [[-2, 0, 96, 2, 3, 4]], atol=1e-6)


@pytest.mark.parametrize(
    ("space", "padding"), [(MultiDiscrete([2, 3]), [99]), (MultiBinary(2), [])]
)
def test_dqn_values_an_action_of_several_choices_by_their_mean(space, padding):
    dqn, third = fitted(DQN(network=MLP(())), space), [-9] * len(padding)
    state = valuing(dqn, [1, 3, *padding, 8, 4, *third], [5, 2, *padding, 6, 7, *third])
    assert_array_equal(
        dqn.act(dqn.policy_params(state, 1.0), tf.zeros([1, 1]), (), None)[0], [[1, 0]]
    )
    _, outputs = dqn.optimize_policy(state, feed_for(dqn, action=[[0, 1]]), KEY)
    assert_allclose([outputs["q"], *outputs["td_error"]], [2.5, 1 + 0.9 * 4 - 2.5], rtol=1e-6)


def test_sac_compares_its_critics_on_whole_actions_of_several_choices():
    sac = fitted(SAC(temperature=0.2, **LINEAR), MultiBinary(2))
    state = with_heads(sac.init(KEY), policy=constant([0] * 4), value=[constant([0] * 4)] * 2)
    # Both give every action the value 2.
    state = with_heads(state, "target", value=[constant([9, 9, -5, -5]), constant([-5, -5, 9, 9])])
    _, outputs = sac.optimize_policy(state, feed_for(sac), KEY)
    assert_allclose(outputs["td_error"], [1 + 0.9 * (2 + 0.2 * np.log(4))], rtol=1e-6)


def test_epsilon_greedy_and_warm_up_frequencies():
    dqn = fitted(DQN(network=MLP(()), epsilon={0: 1, 0.5: 0.3}), Discrete(3))
    params = dqn.policy_params(with_heads(dqn.init(KEY), policy=constant([-2, 5, -1])), 0.9)
    x = tf.zeros([20_000, 1])
    for policy, expected in [(dqn, [0.1, 0.8, 0.1]), (dqn.warmup_policy, [1 / 3] * 3)]:
        actions, *_ = policy.act(params, x, (), policy.noise_spec().draw(KEY, 20_000))
        assert_allclose(np.bincount(actions) / 20_000, expected, atol=0.012)
    assert set(dqn.act(params, x, (), None)[0].numpy()) == {1}


@pytest.mark.slow
@pytest.mark.parametrize("envs", [1, 5])
def test_the_target_period_counts_environment_steps(envs):
    dqn = DQN(
        sampler=Rollouts(envs, 10 // envs),
        buffer=Replay(99),
        network=MLP(()),
        batch_size=2,
        target_period=501,
        warmup_steps=0,
    )
    trainer, copies = started(dqn, Counter, total_steps=5_010), 0
    target = tensors(trainer)["target"]
    while not trainer.finished:
        trainer.iterate()
        target, before = tensors(trainer)["target"], target
        copies += bool(changed(before, target))
    assert (copies, tensors(trainer)["optimizer"]["policy"]["count"]) == (10, 2_505)


def test_replay_holds_raw_observations_and_todays_moments_apply():
    def make():
        return gymnasium.wrappers.TransformObservation(Counter(), lambda x: 10 + 4 * x, Box(0, 99))

    dqn = DQN(sampler=Rollouts(1, 4), buffer=Replay(8), normalize_observations=True, warmup_steps=4)
    trainer = started(dqn, make, compile=False)
    trainer.iterate(), trainer.iterate()
    steps = trees.merge_axes(
        tf.nest.map_structure(tf.constant, tensors(trainer, "buffer0")["steps"])
    )
    assert_array_equal(steps["observation"][:2], [[10], [14]])
    seen = trainer.algorithm.actor.perceive(tensors(trainer), steps)
    features, next_features = seen["features"], seen["next_features"]
    assert_allclose([features[1], next_features[1]], [[1], [3]], rtol=1e-6)  # Mean 12, variance 4.


@pytest.mark.parametrize(
    ("algorithm", "space"),
    [
        (SAC(policy_network=PartlyFrozen(), critic_network=PartlyFrozen()), UNIT),
        (TD3(policy_network=PartlyFrozen(), critics=1, policy_delay=1, target_noise=0), UNIT),
        (DQN(network=PartlyFrozen(), dueling=True), Discrete(2)),
    ],
)
def test_every_weight_moves_but_the_frozen_ones(algorithm, space):
    algorithm = fitted(algorithm, space)
    before = algorithm.init(KEY)
    after, _ = algorithm.optimize_policy(before, feed_for(algorithm, 8), KEY)
    online = {"params": before["params"]}
    assert changed(online, after) == {
        path for path in trees.with_paths(online) if "frozen" not in path
    }


@pytest.mark.slow
def test_resuming_again_and_again_changes_no_setting_and_repeats_no_warm_up():
    sac = SAC(
        sampler=Rollouts(4, 2),
        buffer=Replay(20),
        warmup_steps=16,
        batch_size=4,
        updates_per_step=0.25,
        **SMOOTH,
    )
    settings = {
        "algorithm": sac,
        "env": "Pendulum-v1",
        "total_steps": 48,
        "compile": False,
        "eval_every": 0,
    }
    whole, run = rlzoo.train(**settings), rlzoo.train(**settings, callbacks=[stop_at(8)])
    temperatures = []
    while not run.finished:
        run = rlzoo.resume(run, callbacks=[stop_at(0)])
        temperatures.append(float(saved_tensors(run)["algorithm/params/log_temperature"]))
    assert len(set(temperatures)) == 5
    assert_same_run(whole, run)


def test_warm_up_is_uniform_over_the_bounds_and_makes_no_update():
    make, made = watched(counter(action_space=Box(2, 6, (1,))))
    td3 = TD3(sampler=Rollouts(1, 4_000), buffer=Replay(9), warmup_steps=4_000)
    trainer = started(dataclasses.replace(td3, normalize_observations=False), make)
    assert trainer.iterate().updates == 0
    assert_allclose(np.histogram(made()[0].actions, 4, (2, 6))[0], 1_000, rtol=0.1)


def test_bfloat16_is_close_to_float32_and_not_the_same():
    exact = MLP((64, 64), "relu", "fan_in")
    weights, x = exact.init(KEY, 3, 2), random.normal(KEY, [64, 3])
    rounded = dataclasses.replace(exact, bfloat16=True)
    ours, theirs = (
        trees.ravel(
            gradients.gradient(
                lambda w, mlp=mlp: (tf.reduce_mean(mlp.apply(w, x) ** 2), ()), weights
            )[0]
        )[0]
        for mlp in (rounded, exact)
    )
    assert ours.dtype == tf.float32 and 0 < tf.norm(ours - theirs) < 0.03 * tf.norm(theirs)


@pytest.mark.slow
def test_sac_learns_in_bfloat16_with_priorities_and_n_steps_on_a_compiled_environment():
    bindings = [
        "MLP.bfloat16 = True",
        "MLP.hidden = (64, 64)",
        "SAC.buffer = @PrioritizedReplay()",
        "Replay.n_step = 3",
        "SAC.learning_rate = 3e-3",
    ]
    run = rlzoo.train(
        "sac_pendulum", bindings, env="rlzoo.compiled:Pendulum", total_steps=6_000, eval_every=6_000
    )
    assert run.metrics["eval/return"] > -400

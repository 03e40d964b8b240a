import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from algorithms.test_imitation import EPISODES, SPACES, halve, replace_array, replaced
from algorithms.test_off_policy import LINEAR, SMOOTH, UNIT, constant, feed_for, with_heads
from feature_toys import dataset
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import NormalizeReward
from numpy.testing import assert_allclose, assert_array_equal
from toys import (
    KEY,
    Counter,
    Probe,
    assert_gradient,
    assert_same_run,
    counter,
    fitted,
    started,
    stop_at,
    tensors,
    watched,
)
from training.test_recovery import spoil_first_rows

import rlzoo
from rlzoo.algorithms.bc import BC
from rlzoo.algorithms.dqn import DQN
from rlzoo.algorithms.iql import IQL
from rlzoo.algorithms.td3_bc import TD3BC
from rlzoo.buffers import Replay
from rlzoo.buffers.datasets.reader import read_episodes
from rlzoo.maths import gradients, trees
from rlzoo.networks import MLP
from rlzoo.runs import archives
from rlzoo.samplers import Rollouts
from rlzoo.tools.check.tasks import FollowTheSign

SMALL = {"batch_size": 4, "buffer": Replay(200), "updates_per_step": 0.1, **LINEAR}


def test_iqls_value_loss_and_weights():
    iql = fitted(IQL(normalize_advantages=False, **LINEAR), UNIT)
    state = with_heads(iql.init(KEY), state_value=constant([1]))
    batch = iql.actor.perceive(state, feed_for(iql, 2))
    _, outputs = iql.critic_loss(state["params"], batch, tf.constant([3.0, 0.0]), tf.zeros([2]))
    assert_allclose(outputs["value_loss"], 1.55, rtol=1e-6)
    assert_allclose(iql.weights(outputs["advantage"]), [100, 0.049787], rtol=1e-5)
    scaled = dataclasses.replace(iql, normalize_advantages=True).weights(tf.constant([1e3, -1e3]))
    assert_allclose(scaled, np.exp([3, -3]), rtol=1e-5)


def test_iql_fits_q_to_the_next_v_and_v_to_the_lower_target():
    iql = fitted(IQL(**LINEAR), Discrete(2))
    state = with_heads(iql.init(KEY), state_value=constant([2]), value=[constant([0, 0])] * 2)
    state = with_heads(state, "target", value=[constant([5, 99]), constant([4, 99])])
    _, outputs = iql.optimize_policy(state, feed_for(iql, 2, terminated=[False, True]), KEY)
    assert_allclose([*outputs["td_error"], outputs["value_loss"]], [2.8, 1, 0.7 * 4], rtol=1e-6)


def test_td3_bcs_actor_loss():
    td3 = fitted(TD3BC(normalize_observations=False, **LINEAR), UNIT)
    critic = [{"kernel": tf.constant([[1.0], [0.0]]), "bias": tf.zeros([1])}]
    state = with_heads(td3.init(KEY), policy=constant([0]), value=[critic] * 2)
    feed = feed_for(td3, 2, observation=[[2], [-6]], action=[[0.2], [-0.4]])
    loss, _ = td3.actor_loss(state["params"], td3.actor.perceive(state, feed))
    assert_allclose(loss, 1.35, rtol=1e-6)


@pytest.mark.parametrize("name", ["iql critics", "iql actor", "td3-bc"])
def test_gradients_match_finite_differences(name):
    algorithm = fitted((TD3BC if name == "td3-bc" else IQL)(**SMOOTH), UNIT)
    state, numbers = algorithm.init(KEY), tf.linspace(-1.0, 1.0, 6)
    batch = algorithm.actor.perceive(state, feed_for(algorithm, 6, action=numbers[:, None]))
    loss = expected = {
        "iql critics": lambda p: algorithm.critic_loss(p, batch, numbers, -numbers),
        "iql actor": lambda p: algorithm.actor_loss(p, batch, tf.exp(numbers)),
        "td3-bc": lambda p: algorithm.actor_loss(p, batch),
    }[name]
    if name == "td3-bc":
        divisor = np.mean(np.abs(algorithm.greedy_values(state["params"], batch)[1]))

        def expected(params):
            action, q = algorithm.greedy_values(params, batch)
            return [tf.reduce_mean((action - batch["action"]) ** 2 - 2.5 * q[:, None] / divisor)]

    params = state["params"]
    own = trees.subset(params, algorithm.trained["value" if name == "iql critics" else "policy"])
    gradient, _ = gradients.gradient(lambda x: loss(trees.merged(params, x)), own)
    assert_gradient(lambda x: expected(trees.merged(params, x))[0], own, gradient, tolerance=5e-4)


def test_a_dataset_fills_replay_and_its_moments_before_the_first_step():
    dqn = DQN(sampler=Rollouts(2, 2), buffer=Replay(99, n_step=3), normalize_observations=True)
    dqn = dataclasses.replace(dqn, warmup_steps=0, gamma=0.9, clip_rewards=0.5, network=MLP(()))
    path = dataset("shown", SPACES, *EPISODES, ([[20], [21], [22], [23]], [0, 0, 0]))
    trainer = started(dqn, counter(reward=0.0), dataset=path, compile=False)
    assert_allclose(tensors(trainer)["observations"][0]["mean"], 97 / 8)
    trainer.iterate()
    storage = tf.nest.map_structure(tf.constant, tensors(trainer, "buffer0"))
    batch = dqn.buffer.sample(storage, KEY, size=400, gamma=0.9, progress=1.0)
    seen, rewards = batch["observation"][:, 0].numpy(), batch["reward"].numpy().round(3)
    # The second lane begins with 12. No return runs on into the steps that were taken online.
    expected = {(0, 0.95), (1, 0.5), (10, 0.95), (11, 0.5), (12, 0.5), (0, 0), (1, 0)}
    expected |= {(20, 1.355), (21, 0.95), (22, 0.5)}
    assert {*zip(seen, rewards, strict=True)} == {tuple(np.float32(x)) for x in expected}
    assert_array_equal(batch["terminated"][np.isin(seen, [10, 11])], False)


@pytest.mark.slow
@pytest.mark.parametrize(("offline", "steps"), [(1, 0), (0.5, 100)])
def test_steps_are_taken_only_to_fine_tune(offline, steps):
    make, made = watched(Counter)
    iql = IQL(offline=offline, sampler=Rollouts(1, 10), **SMALL)
    path = dataset("shown", SPACES, *EPISODES)
    trainer = started(iql, make, dataset=path, total_steps=200, compile=False)
    while not trainer.finished:
        trainer.iterate()
    assert sum(len(env.actions) for env in made()) == steps
    assert tensors(trainer)["optimizer"]["value"]["count"] == 20


@pytest.mark.slow
def test_a_run_without_an_environment_resumes_exports_and_is_scored_later(command):
    path = dataset("my data é", SPACES, *EPISODES)
    settings = {"algorithm": IQL(**SMALL), "dataset": path, "total_steps": 200, "log_every": 50}
    whole, broken = rlzoo.train(**settings), rlzoo.train(**settings, callbacks=[stop_at(100)])
    assert not broken.finished and rlzoo.resume(broken, callbacks=[]).finished
    assert_same_run(whole, broken)
    shutil.rmtree(path)
    assert rlzoo.load_policy(whole)([1.0]) in (0, 1)
    assert "my data é" in rlzoo.report(whole).read_text("utf-8")
    assert rlzoo.export(whole, "policy", format="litert")
    status, _, errors = command("evaluate", whole.run_dir)
    assert status == 2 and "Pass --env" in errors
    assert rlzoo.evaluate(whole, 1, env=Counter).mean_return == 2


@pytest.mark.slow
def test_a_resume_takes_the_same_dataset_from_elsewhere_and_mends_its_buffer(monkeypatch, caplog):
    monkeypatch.setattr(archives, "BLOCK_BYTES", 4 * 4_096)
    spaces = rlzoo.Spaces(Box(0, 99, (1_024,)), SPACES.action)
    episodes = [(np.repeat(seen, 1_024, axis=1), actions) for seen, actions in EPISODES]
    path = dataset("shown", spaces, *episodes)
    settings = {"algorithm": IQL(**SMALL), "dataset": path, "total_steps": 150, "log_every": 50}
    whole, broken = rlzoo.train(**settings), rlzoo.train(**settings, callbacks=[stop_at(50)])
    with pytest.raises(rlzoo.UsageError, match="not hold the steps that the run began with"):
        rlzoo.resume(broken, dataset=dataset("other", spaces, episodes[0]))
    assert not Path(broken, "setting_changes.json").exists()
    spoil_first_rows(broken, 1)
    assert rlzoo.resume(broken, dataset=shutil.move(path, "moved"), callbacks=[]).finished
    assert "filled from the dataset again" in caplog.text
    assert_same_run(whole, broken)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (shutil.rmtree, "does not exist"),
        (replaced(SPACES), "are empty"),
        (lambda path: halve(path / "data/main_data.hdf5"), "damaged or cut short"),
        (replaced(SPACES, ([[0], [np.nan]], [0])), "step 1 holds nan in 'observation'"),
        (lambda p: replace_array(p, "episode_0/rewards", [1, np.nan]), "holds nan in 'reward'"),
    ],
)
@pytest.mark.parametrize("env", [["--env=toys:Counter"], []])
def test_a_bad_dataset_is_refused_before_a_folder_is_made(harm, message, env, command):
    harm(dataset(Path("shown"), SPACES, *EPISODES))
    small = "--gin_param=MLP.hidden = ()"
    status, _, errors = command("train", "--algorithm=iql", "--dataset=shown", small, *env)
    assert status == 2 and message in errors and "shown" in errors, errors
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algorithm": "iql", "env": Counter, "dataset": None}, "IQL learns from a dataset"),
        ({"algorithm": "ppo", "env": Counter}, "PPO cannot learn from train.dataset"),
        ({"algorithm": "dqn"}, "DQN takes steps, and no environment is given"),
        ({"algorithm": IQL(offline=0.5)}, "IQL takes steps"),
        ({"algorithm": "iql", "stop_at": 1}, "need evaluations"),
        ({"algorithm": IQL(**SMALL), "env": "CartPole-v1"}, "from other spaces"),
        ({"algorithm": IQL(**SMALL | {"buffer": Replay(4)})}, "5 steps, which do not fit"),
        ({"algorithm": "dqn", "env": lambda: NormalizeReward(Counter())}, "would mix the two"),
        ({"algorithm": BC(demonstrations="other")}, "not both"),
    ],
)
def test_what_makes_no_sense_with_a_dataset_is_refused(settings, message):
    with pytest.raises(rlzoo.UsageError, match=message):
        rlzoo.train(**{"dataset": dataset("shown", SPACES, *EPISODES), **settings})
    assert not Path("runs").exists()


def recorded(env, **settings):
    """Mostly random episodes, after those of a policy that always takes the action 0."""
    run = rlzoo.train(algorithm=Probe(), env=env, total_steps=4, eval_every=0, compile=False)
    rlzoo.record(run, "mixed", 2, env=env, **settings)
    return "mixed"


def test_random_episodes_follow_the_policys_own():
    space = Box(2, 6, (1,))
    path = recorded(counter(length=50, action_space=space), random_episodes=20)
    episodes = read_episodes(path, rlzoo.Spaces(SPACES.observation, space))
    actions = np.array([episode["action"] for episode in episodes])
    assert_array_equal(actions[:2], 0)
    assert_allclose(np.histogram(actions[2:], 4, (-1, 1))[0], 250, rtol=0.2)
    assert len(np.unique(actions[2:, 0])) == 20


@pytest.mark.parametrize(("kind", "continuous"), [(IQL, False), (IQL, True), (TD3BC, True)])
def test_they_learn_a_better_policy_than_made_the_data(kind, continuous):
    def env():
        return FollowTheSign(continuous)

    networks = dict.fromkeys(LINEAR, MLP((16,), "relu", "fan_in"))
    algorithm = kind(gamma=0.5, batch_size=32, learning_rate=3e-3, buffer=Replay(999), **networks)
    path = recorded(env, random_episodes=100)
    run = rlzoo.train(algorithm=algorithm, env=env, dataset=path, total_steps=1_500, eval_every=0)
    assert rlzoo.evaluate(run, 20, env=env).mean_return > 0.9  # The data's is 0.5.

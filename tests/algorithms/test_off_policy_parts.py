"""Off-policy and model-based algorithms with memory, signals, cloning and networks with modes."""

import dataclasses

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from algorithms.test_off_policy import UNIT, feed_for
from dynamics.test_dynamics import LINE, noisy_steps
from feature_toys import Exit, changed, dataset
from gymnasium.spaces import Box, Discrete
from numpy.testing import assert_allclose, assert_array_equal
from toys import KEY, counter, fitted, started, tensors

import rlzoo
from rlzoo.algorithms.dqn import DQN
from rlzoo.algorithms.mbpo import MBPO
from rlzoo.algorithms.model_learning import ModelLearning
from rlzoo.algorithms.sac import SAC
from rlzoo.algorithms.td3 import TD3
from rlzoo.buffers import PrioritizedReplay, Replay
from rlzoo.dynamics import Dynamics, Ensemble, ModelRollouts
from rlzoo.maths import trees
from rlzoo.networks import GRU, MLP, SGD, GridCNN, KerasNetwork
from rlzoo.signals import GAIL, RND, Curiosity, Extrinsic, Signal

QUICK = {"warmup_steps": 100, "batch_size": 32, "target_period": 32, "buffer": Replay(5_000)}


def score(dqn, env, steps):
    run = rlzoo.train(algorithm=dqn, env=env, total_steps=steps, eval_every=0)
    return rlzoo.evaluate(run, 30).mean_return


@pytest.mark.slow
def test_recurrent_dqn_remembers_the_cue():
    """Without memory it can only guess, which pays 0.5."""
    dqn = DQN(network=MLP(()), memory=GRU(8, 8, 2), learning_rate=0.01, gamma=0.8, **QUICK)
    assert score(dqn, "rlzoo.tasks:Cue-v0", 2_000) == 1


@dataclasses.dataclass(frozen=True)
class Patience(Signal):
    """Pays for staying."""

    def reward(self, spaces, state, rollout):
        return 1.0 - tf.cast(rollout["action"], tf.float32)


@pytest.mark.slow
def test_dqn_forgoes_the_environments_reward_for_a_signals():
    """Without the signal it leaves at once, and the environment pays 1."""
    signals = (Extrinsic(), Patience(use_terminal_states=True))
    dqn = DQN(network=MLP(()), signals=signals, learning_rate=0.05, gamma=0.8, **QUICK)
    assert score(dqn, Exit, 500) == 0


class Quiz(gymnasium.Env):
    """One of nine questions, whose answer is its remainder by three. Guessing pays a third."""

    observation_space, action_space = Discrete(9), Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.question = self.np_random.integers(9)
        return self.question, {}

    def step(self, action):
        return self.question, float(action == self.question % 3), True, False, {}


def answers():
    spaces = rlzoo.Spaces(Quiz.observation_space, Quiz.action_space)
    return dataset("answers", spaces, *(([n, n], [n % 3]) for n in range(9)))


@pytest.mark.slow
def test_dqn_learns_from_gail_alone_what_was_demonstrated():
    shown, own = answers(), {"use_actions": True, "use_terminal_states": True, "samples": 32}
    own |= {"network": MLP((32,), "relu"), "learning_rate": 0.02, "gradient_penalty": 0}

    def scored(strength):
        signals, rate = (GAIL(shown, strength=strength, **own),), {0: 0.03, 1: 0}
        dqn = DQN(network=MLP(()), signals=signals, learning_rate=rate, epsilon=0.5, **QUICK)
        return score(dqn, Quiz, 2_000)

    assert scored(1) == 1 and scored(0) < 0.7


@pytest.mark.slow
def test_sac_learns_from_cloning_alone_what_was_demonstrated():
    shown, own = answers(), dict.fromkeys(("policy_network", "critic_network"), MLP(()))
    own |= {"signals": (Extrinsic(0),), "warmup_steps": 100, "batch_size": 32}

    def scored(rate):
        cloning = rlzoo.Cloning(shown, samples=32, learning_rate=rate)
        return score(SAC(cloning=cloning, **own), Quiz, 400)

    assert scored(0.05) == 1 and scored(0) < 0.7


class Television(gymnasium.Env):
    """Action 0 shows noise. Action 1 shows nothing, and pays 0.01."""

    observation_space, action_space = Box(-1, 1, (4,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(4), {}

    def step(self, action):
        return self.np_random.choice([-1, 1], 4) * (1 - action), 0.01 * action, False, True, {}


@pytest.mark.slow
def test_curiosity_draws_dqn_from_the_environments_reward_to_what_it_cannot_predict():
    def scored(strength):
        small = {"network": MLP((16,), "silu"), "head_network": MLP((16,), "silu")}
        signals = (Extrinsic(), Curiosity(strength=strength, encoding_size=16, **small))
        own = {"gamma": 0, "learning_rate": {0: 0.01, 1: 0}, "epsilon": 1}
        return score(DQN(network=MLP(()), signals=signals, **own, **QUICK), Television, 1_000)

    assert scored(1) == 0 and scored(0) == pytest.approx(0.01)


def test_replay_holds_clipped_rewards_and_the_log_the_environments_own():
    dqn = DQN(clip_rewards=0.5, warmup_steps=32, network=MLP(()), updates_per_step=1 / 32)
    trainer = started(dqn, counter(reward=3.0), compile=False)
    metrics = [trainer.iterate().metrics for _ in range(2)]
    assert {*tensors(trainer, "buffer0")["steps"]["reward"][:64, 0]} == {0.5}
    assert {*metrics[0]["episode/return"], *metrics[1]["episode/return"]} == {6}


@pytest.mark.slow
def test_sac_takes_curiosity_gail_and_cloning_beside_prioritised_n_step_sequences():
    spaces = rlzoo.Spaces(Exit.observation_space, Exit.action_space)
    shown = dataset("shown", spaces, ([[0]] * 4, [0, 0, 1]))
    small, own = MLP((3,)), {"epochs": 1, "batch_size": 4}
    sac = SAC(
        **dict.fromkeys(("policy_network", "critic_network"), small),
        signals=(
            Curiosity(network=small, head_network=small, encoding_size=2, **own),
            GAIL(shown, samples=4, network=small, use_actions=True, **own),
        ),
        cloning=rlzoo.Cloning(shown, samples=3, **own),
        memory=GRU(2, 2, 1),
        buffer=PrioritizedReplay(99, n_step=2),
        batch_size=4,
        updates_per_step=0.125,
        warmup_steps=8,
    )
    trainer = started(sac, Exit, compile=False)
    before = tensors(trainer)
    metrics = [trainer.iterate().metrics for _ in range(3)][-1]
    moved = {"/".join(path.split("/")[:2]) for path in changed(before, tensors(trainer))}
    assert {"signals/curiosity", "signals/gail", "cloning/mean", "params/memory"} <= moved
    assert np.isfinite(metrics["train/critic_loss"] + metrics["train/cloning/loss"]).all()


def test_signals_are_paid_before_the_n_step_sum():
    buffer, signals = Replay(9, n_step=2), (Extrinsic(2), Patience(5, use_terminal_states=True))
    dqn = fitted(DQN(signals=signals, gamma=0.9), Discrete(2))
    steps = feed_for(dqn, 2, reward=[1, 3], action=[1, 0], terminated=[False, True])
    steps |= {"first": tf.constant([True, False]), "truncated": tf.constant([False, False])}
    steps = {key: x[:, None] for key, x in steps.items() if key != "progress"}
    storage = buffer.add(buffer.init(trees.spec_of(steps)), steps)
    settings = {"size": 20, "gamma": 0.9, "progress": 0.0}
    batch = buffer.sample_windows(storage, KEY, dqn.window, dqn.init(KEY), **settings)
    assert_allclose(np.unique(batch["reward"]), [11, 2 + 0.9 * 11], rtol=1e-6)


def normalizing():
    return keras.layers.BatchNormalization(momentum=0.5)


@pytest.mark.parametrize("network", [MLP((3,), batch_norm=True), KerasNetwork(normalizing)])
@pytest.mark.parametrize("kind", [DQN, SAC, TD3])
def test_an_update_measures_every_statistic_and_the_targets_copy_them(kind, network):
    if kind is DQN:
        algorithm = fitted(DQN(network=network, dueling=True, optimizer=SGD()), Discrete(2))
    else:
        algorithm = kind(policy_network=network, critic_network=network, optimizer=SGD())
        algorithm = fitted(algorithm, UNIT)
    state = before = algorithm.init(KEY)
    feed = feed_for(algorithm, 8, **({} if kind is DQN else {"action": np.ones((8, 1))}))
    for _ in range(2):
        state, _ = algorithm.optimize_policy(state, feed, KEY)
    state = algorithm.track(state, 0.01) if kind is DQN else state
    online, target = (trees.with_paths(state[part]) for part in ("params", "target"))
    statistics = {path for path in online if "statistics" in path}
    assert statistics and statistics <= changed(before["params"], state["params"])
    for path in statistics & target.keys():
        assert_array_equal(target[path], online[path])


def test_each_member_of_an_ensemble_has_its_own_statistics_and_predicts_without_dropout():
    network = MLP((8,), batch_norm=True, dropout=0.1)
    ensemble = Ensemble(members=2, network=network, optimizer=SGD(), learning_rate=0.1)
    dynamics = Dynamics(dataclasses.replace(ensemble, gaussian=False, max_epochs=3), LINE)
    state, outputs = dynamics.fit(dynamics.init(KEY), noisy_steps(160), KEY)
    means = state["weights"][0]["statistics"]["mean"]
    assert outputs["model_error"] < 0.5 and not np.allclose(*means)
    same = ensemble.outputs(state, tf.constant([[100.0, 0.5]] * 9))["mean"]
    assert_allclose(same, tf.broadcast_to(same[:, :1], same.shape), rtol=1e-5)


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        (MBPO(memory=GRU()), "need runs of real ones"),
        (MBPO(previous_action=True), "need runs of real ones"),
        (MBPO(signals=(Extrinsic(), RND())), "need runs of real ones"),
        (ModelLearning(memory=GRU()), "no use for memory"),
        (ModelLearning(previous_action=True), "no use for memory"),
    ],
)
def test_a_model_refuses_the_parts_that_it_cannot_serve(algorithm, message):
    with pytest.raises(rlzoo.UsageError, match=message):
        fitted(algorithm, Discrete(2))


@pytest.mark.slow
def test_a_signal_learns_from_the_warm_up_and_cloning_waits():
    shown = dataset("shown", rlzoo.Spaces(Box(0, np.inf, (1,)), Discrete(2)), ([[0], [1]], [1]))
    parts = {"signals": (Extrinsic(), RND(outputs=2)), "cloning": rlzoo.Cloning(shown, samples=4)}
    trainer = started(DQN(network=MLP(()), **parts, **QUICK), counter(), compile=False)
    before = tensors(trainer)
    trainer.iterate()
    moved = {path.split("/")[0] for path in changed(before, tensors(trainer))}
    assert moved - {"observations"} == {"signals"}


def test_sacs_next_action_comes_from_the_online_encoder():
    sac = SAC(image_encoder=GridCNN(4), policy_network=MLP(()), critic_network=MLP(()))
    sac = fitted(sac, UNIT, Box(0, 255, (3, 3, 1), np.uint8))
    state, picture = sac.init(KEY), np.full((1, 3, 3, 1), 200)
    feed = feed_for(sac, observation=picture, next_observation=picture)
    state["target"]["encoders"] = tf.nest.map_structure(tf.zeros_like, state["params"]["encoders"])
    batch, noise, online = sac.actor.perceive(state, feed), tf.zeros([1, 1]), state["params"]
    action, entropy = sac.next_action(online, batch, noise)
    value = sac.value.expected(state["target"]["value"], tf.zeros([1, 4]), action, lowest=True)
    targets = sac.soft_targets(online, sac.targets(state), batch, noise)
    assert_allclose(targets, 1 + 0.9 * (value + entropy), rtol=1e-6)


def test_mbpo_clips_the_rewards_that_it_imagines():
    model = Ensemble(members=2, elites=None, reward=lambda x, *_: 50 + 0 * x[..., 0])
    mbpo = fitted(MBPO(model=model, model_sampler=ModelRollouts(4), clip_rewards=1), UNIT)
    steps, _ = mbpo.imagine(mbpo.init(KEY), {"observation": tf.zeros([4, 1]), "progress": 0.0}, KEY)
    assert_array_equal(steps["reward"], [[1] * 4])

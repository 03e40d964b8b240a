"""SVG(1), MBPO and MB-MPO."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from algorithms.test_off_policy import constant
from dynamics.test_dynamics import LINE, linear
from gymnasium.spaces import Box
from numpy.testing import assert_allclose, assert_array_equal
from toys import KEY, Counter, assert_gradient, assert_same_run, rows, started, tensors, watched

import rlzoo
from rlzoo.algorithms.base.policy_steps import GradientStep
from rlzoo.algorithms.mbmpo import MBMPO
from rlzoo.algorithms.mbpo import MBPO
from rlzoo.algorithms.svg import SVG
from rlzoo.buffers import Dataset, PrioritizedReplay, Replay
from rlzoo.dynamics import Ensemble, ModelRollouts
from rlzoo.maths import gradients, random, trees
from rlzoo.networks import MLP
from rlzoo.samplers import Rollouts

SMALL = MLP((5,), initializer="fan_in")
SVG_NETWORKS = {"policy_network": SMALL, "value_network": SMALL}
COMMON = {
    "model": Ensemble(members=2, network=SMALL, max_epochs=2),
    "dataset": Dataset(500),
    "sampler": Rollouts(2, 25),
    "warmup_steps": 100,
    "fit_every": 100,
}
REPLAYING = {**COMMON, "batch_size": 20, "updates_per_step": 0.1}
TINY = {
    "svg": SVG(buffer=Replay(120), **SVG_NETWORKS, **REPLAYING),
    "mbpo": MBPO(
        buffer=PrioritizedReplay(500),
        model_sampler=ModelRollouts(30, 2),
        real_share=0.25,
        policy_network=SMALL,
        critic_network=SMALL,
        **REPLAYING,
    ),
    "mb-mpo": MBMPO(
        model_sampler=ModelRollouts(3, 5),
        policy_network=SMALL,
        meta_steps=2,
        outer_step=GradientStep(),
        inner_learning_rate=0.1,
        **COMMON,
    ),
}


def counter():
    return Counter(length=7, terminates=False, action_space=Box(-2, 2, (1,)))


def svg_case(size=6, model=None, **settings):
    """SVG, a state whose model is `model` or untrained, and a feed that its policy took."""
    ensemble = model[0].ensemble if model else Ensemble(members=2, network=SMALL)
    svg = SVG(model=ensemble, **{**SVG_NETWORKS, **settings}).with_spaces(LINE)
    state = svg.init(KEY)
    state["model"] = model[1] if model else state["model"]
    before, after, noise, reward = tf.unstack(random.normal(KEY, [4, size, 1]))
    action, _, extras = svg.act(svg.policy_params(state, 0.0), before, (), noise)
    feed = {"observation": before, "next_observation": after, "action": action, **extras}
    feed |= {"reward": reward[:, 0], "terminated": [False] * size, "weight": np.ones(size)}
    return svg, state, rlzoo.create_feed_dict(svg.feed_spec(), {**feed, "discount": [0.9] * size})


def policy_gradient(svg, state, feed):
    batch = svg.prepare(state, feed, KEY)
    return gradients.gradient(
        lambda w: svg.policy_loss(w, state, batch), state["params"]["policy"]
    )[0]


def test_svg_retraces_the_real_step_whatever_the_model():
    svg, state, feed = svg_case()
    state["params"]["policy"] = tf.nest.map_structure(lambda x: x + 0.3, state["params"]["policy"])
    batch = svg.prepare(state, feed, KEY)
    action = tf.tanh(
        svg.policy(state["params"]["policy"], batch["features"]).sample(batch["noise"])
    )
    after, reward = svg.dynamics.retrace(state["model"], batch, action, batch["elite"])
    assert_allclose(action, feed["action"], atol=1e-5)
    assert_allclose(after, feed["next_observation"], atol=1e-5)
    assert_allclose(reward, feed["reward"], atol=1e-5)


def test_a_reward_on_the_next_state_gives_svg_a_gradient_and_a_terminal_value_none():
    model = linear([0.0], slope=1.0, reward=lambda s, a, after: after[:, 0])
    linear_networks = {"policy_network": MLP(()), "value_network": MLP(())}
    svg, state, feed = svg_case(1, model, **linear_networks)
    state["params"]["policy"]["network"] = constant([0])
    state["anchor"] = state["params"]["policy"]
    action, _, extras = svg.act(svg.policy_params(state, 0.0), feed["observation"], (), None)
    for slope, terminated, expected in [(0.0, False, 1), (2.0, False, 2.8), (2.0, True, 1)]:
        state["params"]["value"][0]["kernel"] = tf.constant([[slope]])
        steps = {**feed, **extras, "action": action, "terminated": tf.constant([terminated])}
        assert_allclose(
            -policy_gradient(svg, state, steps)["network"][0]["bias"], expected, rtol=1e-5
        )


@pytest.mark.parametrize("gaussian", [False, True])
def test_svgs_gradient_matches_finite_differences_with_its_noises_and_weights_frozen(gaussian):
    svg, state, feed = svg_case(kl_coefficient=0.5)
    svg = dataclasses.replace(svg, model=Ensemble(members=2, gaussian=gaussian, network=SMALL))
    state["model"] = svg.dynamics.init(KEY)
    state["params"]["policy"] = tf.nest.map_structure(lambda x: x + 0.2, state["params"]["policy"])
    batch, s = svg.prepare(state, feed, KEY), feed["observation"]

    def predicted(action):
        found = svg.model.predict(state["model"], tf.concat([s, action], -1), batch["elite"])
        return found["mean"], found["deviation"] if gaussian else 1.0

    mean, deviation = predicted(feed["action"])
    xi = (tf.concat([feed["next_observation"] - s, feed["reward"][:, None]], -1) - mean) / deviation

    def loss(weights):
        policy = svg.policy(weights, s)
        mean, deviation = predicted(tf.tanh(policy.sample(batch["noise"])))
        change, reward = tf.unstack(mean + deviation * xi, axis=-1)
        gain = reward + 0.9 * svg.value(state["params"]["value"], s + change[:, None])
        kl = policy.kl(svg.policy(state["anchor"], s))
        return tf.reduce_mean(0.5 * kl - batch["weight"] * gain)

    assert_gradient(
        loss, state["params"]["policy"], policy_gradient(svg, state, feed), tolerance=1e-4
    )


def test_svgs_importance_weights_are_cut_off():
    svg, state, feed = svg_case(3)
    feed["log_prob"] -= tf.math.log([1.0, 0.5, 1e30])
    assert_allclose(svg.prepare(state, feed, KEY)["weight"], [1, 0.5, 5], rtol=1e-5)


@pytest.mark.parametrize(
    "option",
    [
        {"max_gradient_norm": 1e-6},
        {"max_importance_weight": 0.5},
        {"kl_coefficient": 9},
        {"tau": 0.5},
        {"min_deviation": 0.1},
        {"value_learning_rate": 0.1},
    ],
    ids=lambda option: next(iter(option)),
)
def test_each_of_svgs_options_changes_its_update(option):
    svg, state, feed = svg_case()
    state["params"]["policy"] = tf.nest.map_structure(lambda x: x + 0.1, state["params"]["policy"])
    usual, other = (
        tf.nest.flatten(x.optimize_policy(state, feed, KEY)[0])
        for x in (svg, dataclasses.replace(svg, **option))
    )
    assert not all(map(np.array_equal, usual, other))


@pytest.mark.slow
def test_svg_stores_every_step_and_its_value_looks_past_the_time_limit():
    def steady():
        env = counter()
        env.step = lambda action, step=env.step: ([0.0], *step(action)[1:])
        return env

    fast = {"updates_per_step": 20, "tau": 0.2, "value_learning_rate": 0.02, "learning_rate": 0}
    trainer = started(dataclasses.replace(TINY["svg"], gamma=0.9, **fast), steady, total_steps=150)
    trainer.iterate()
    assert (
        tensors(trainer, "buffer0")["written"] == 25
        and tensors(trainer, "buffer2")["written"] == 50
    )
    while not trainer.finished:
        metrics = trainer.iterate().metrics
    assert tensors(trainer, "buffer0")["steps"]["reward"].shape == (60, 2)
    assert metrics["train/importance_weight"] == [pytest.approx(1)]
    weights = tf.nest.map_structure(tf.constant, tensors(trainer)["params"]["value"])
    value = trainer.algorithm.value(weights, tf.zeros([1, 1]))
    assert_allclose(value, 10, atol=0.3)


@pytest.mark.slow
def test_mbpo_learns_from_its_share_of_real_rows_and_gives_them_their_priorities():
    @dataclasses.dataclass(frozen=True)
    class Tasting(MBPO):
        def optimize_policy(self, state, feed, key):
            is_real = tf.cast(feed["reward"] == 1, tf.float32)
            return state, {"real": tf.reduce_sum(is_real), "td_error": 9 * is_real}

    def nothing(observation, action, after):
        return 0 * action[:, 0]

    tiny = TINY["mbpo"]
    settings = {name: getattr(tiny, name) for name in tiny.settings()}
    settings["model"] = dataclasses.replace(tiny.model, reward=nothing, terminated=nothing)
    trainer = started(Tasting(**settings), counter, total_steps=150)
    while not trainer.finished:
        metrics = trainer.iterate().metrics
    assert metrics["train/real"] == [5]
    assert_allclose(tensors(trainer, "buffer0")["largest"], 3, rtol=1e-5)
    assert tensors(trainer, "buffer3")["written"] == 60


def test_mb_mpo_has_a_member_for_each_task_and_collects_with_the_adapted_policies():
    dynamics, model = linear([0, 1, 2], reward=lambda s, a, after: a[:, 0])
    mbmpo = dataclasses.replace(TINY["mb-mpo"], model=dynamics.ensemble, sampler=Rollouts(4, 25))
    mbmpo = mbmpo.with_spaces(LINE)
    state = {**mbmpo.init(KEY), "model": model}
    rounds, _ = mbmpo.imagine(state, {"observation": tf.zeros([9, 1]), "progress": 0.0}, KEY)
    moves = (rounds["next_observation"] - rounds["observation"])[..., 0]
    assert_array_equal(moves, np.broadcast_to(np.reshape([0, 1, 2], [3, 1, 1]), [2, 3, 3, 5]))

    feed = rlzoo.create_feed_dict(mbmpo.feed_spec(), rounds)
    adapted = mbmpo.optimize_policy(state, feed, KEY)[0]["adapted"]
    replayed = mbmpo.replay(adapted, mbmpo.process_rounds(state, feed)[1])[1]
    assert_allclose(replayed, rounds["log_prob"][1], atol=1e-5)
    collecting = mbmpo.schedule()[-1].stages[0].policy
    by_copy = collecting.policy_params({**state, "adapted": adapted}, 0.0)["policy"]
    assert_array_equal(trees.ravel(by_copy)[0], trees.ravel(trees.take(adapted, [0, 1, 2, 0]))[0])


def test_mb_mpo_imagines_no_further_than_the_real_time_limit():
    mbmpo = dataclasses.replace(TINY["mb-mpo"], model_sampler=ModelRollouts(3, 12))
    dynamics, model = linear([0.0])
    mbmpo = dataclasses.replace(mbmpo, model=dynamics.ensemble).with_spaces(LINE)
    state = {**mbmpo.init(KEY), "model": model}
    # An episode of 9 steps that is truncated, across two rollouts, beside a longer one.
    for times in np.split(np.arange(12)[:, None], 2):
        flags = {"first": times % [9, 99] == 0, "truncated": times == [8, 99]}
        state, _ = mbmpo.watch_time_limit(state, tf.nest.map_structure(tf.constant, flags), KEY)
    _, outputs = mbmpo.imagine(state, {"observation": tf.zeros([3, 1]), "progress": 0.0}, KEY)
    assert outputs["model_path_length"] == 9


@pytest.mark.slow
@pytest.mark.parametrize("name", TINY)
def test_only_real_steps_count_and_resume_is_exact_from_each_phase(name):
    make, made = watched(counter)
    settings = {"algorithm": TINY[name], "total_steps": 250, "eval_every": 0}
    whole = rlzoo.train(run_dir="whole", env=make, **settings)
    assert whole.step == sum(len(env.actions) for env in made()) == 250
    assert [int(row["step"]) for row in rows("whole") if row["train/model_error"]] == [100, 200]

    stops = iter([True, True, False, True, False, False])
    callbacks = [lambda event: next(stops) and event.stop()]
    steps = [rlzoo.train(run_dir="broken", env=counter, callbacks=callbacks, **settings).step]
    steps += [rlzoo.resume("broken", env=counter, callbacks=callbacks).step for _ in range(3)]
    assert steps == [50, 100, 150, 250]
    assert_same_run("whole", "broken")


FUNCTIONS = """
import numpy as np
import tensorflow as tf

def wrapped(observation, action, after):
    return tf.ensure_shape(tf.numpy_function(np.ravel, [action], tf.float32), action.shape[:1])

def column(observation, action, after):
    return observation[:, :1]

def in_numpy(observation, action, after):
    return np.cos(observation[:, 0])
"""


@pytest.mark.parametrize(
    ("arguments", "binding", "words"),
    [
        ("mbpo FrozenLake-v1", "", ["predicts real numbers", "Discrete(16)", "model-learning"]),
        ("svg CartPole-v1", "", ["cannot act in the space Discrete(2)", "mb-mpo, mbpo"]),
        ("model-learning Pendulum-v1", "", ["It takes: Discrete", "mbpo"]),
        ("model-learning CartPole-v1", "ModelLearning.states = 1e6", ["table of transitions"]),
        ("svg Pendulum-v1", "Replay.n_step = 3", ["n_step = 1"]),
        ("mbpo Pendulum-v1", "Ensemble.members = 3", ["elites is 5, of only 3 members"]),
        (
            "mbpo Pendulum-v1",
            "Ensemble.reward = @known.column",
            ["101 rows it gave the shape (101, 1)"],
        ),
        ("svg Pendulum-v1", "Ensemble.reward = @known.column", ["Ensemble.reward(", "(101, 1)"]),
        ("svg Pendulum-v1", "Ensemble.terminated = @known.column", ["no use for"]),
        ("mbpo Pendulum-v1", "Ensemble.reward = @known.wrapped", ["calls back into Python"]),
        (
            "mb-mpo Pendulum-v1",
            "Ensemble.terminated = @known.in_numpy",
            ["TensorFlow's operations"],
        ),
    ],
)
def test_what_a_model_cannot_take_is_refused_before_the_run(command, arguments, binding, words):
    Path("known.py").write_text(FUNCTIONS)
    algorithm, env = arguments.split()
    flags = ["--algorithm", algorithm, "--env", env, *(["--gin_param", binding] if binding else [])]
    status, _, errors = command("train", *flags, "--run_dir", "run")
    assert status == 2 and all(word in errors for word in words), errors
    assert not Path("run").exists()

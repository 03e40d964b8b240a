"""Task families, the rounds that are played in them, and the processing of those."""

import dataclasses
import functools
from random import Random

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from toys import KEY, AnySpaces, Counter, Lever, rollout, started, tensors, watched

import rlzoo
from rlzoo import compiled, tasks
from rlzoo.algorithms.base.policy_steps import GradientStep
from rlzoo.algorithms.maml import MAML
from rlzoo.environments import families
from rlzoo.environments.factory import make_env
from rlzoo.environments.horizons import find_horizon
from rlzoo.maths import random
from rlzoo.networks import MLP
from rlzoo.samplers import (
    DiceProcessor,
    LinearFeatureBaseline,
    LoadedDiceProcessor,
    MetaProcessor,
    MetaSampler,
    TimeBaseline,
)
from rlzoo.samplers.evaluation import Trial


def learner(**sampler):
    return MAML(
        sampler=MetaSampler(**{"tasks": 3, "episodes": 5, "envs_per_task": 2, **sampler}),
        policy_network=MLP(()),
        outer_step=GradientStep(),
    )


def paths_of(reward, valid=None):
    reward = tf.constant(reward, tf.float32)
    valid = tf.ones_like(reward, tf.bool) if valid is None else tf.cast(valid, tf.bool)
    return {"reward": reward, "valid": valid, "features": tf.zeros([*reward.shape, 1])}


def test_returns_are_not_bootstrapped_at_the_horizon_or_past_an_end():
    paths = paths_of([[[1, 1, 1], [1, 2, 99]]], [[[1, 1, 1], [1, 1, 0]]])
    processed = MetaProcessor(normalize_advantages=False, baseline=None).process(paths, 0.9)
    assert_allclose(processed["return"], [[[2.71, 1.9, 1], [2.8, 2, 0]]], rtol=1e-6)
    assert_allclose(processed["advantage"], processed["return"])


def test_gae_on_a_fitted_baseline():
    # The returns are (2, 1) and (6, 3), so the time baseline is (4, 2).
    processor = MetaProcessor(
        normalize_advantages=False, baseline=TimeBaseline(1e-12), gae_lambda=0.5
    )
    advantage = processor.process(paths_of([[[1, 1], [3, 3]]]), 1.0)["advantage"]
    assert_allclose(advantage, [[[-1.5, -1], [1.5, 1]]], atol=1e-4)


def test_dice_discounts_from_the_start_of_each_episode():
    paths = paths_of([[[1, 1, 1], [2, 2, 99]]], [[[1, 1, 1], [1, 1, 0]]])
    processed = DiceProcessor(normalize_advantages=False, baseline=None).process(paths, 0.5)
    assert_allclose(processed["dice_reward"], [[[1, 0.5, 0.25], [2, 1, 0]]])


@pytest.mark.parametrize("outer", [MetaProcessor(), LoadedDiceProcessor()])
def test_the_outer_steps_advantages_leave_dices_rewards_alone(outer):
    paths = paths_of([[[1, 2, 4], [3, 0, 1]]])
    plain, both = (DiceProcessor(outer=x).process(paths, 0.5) for x in (None, outer))
    assert_allclose(both["dice_reward"], plain["dice_reward"])
    assert_allclose(both["advantage"], outer.process(paths, 0.5)["advantage"])


def test_loaded_dice_has_the_differences_of_successive_advantages():
    paths = paths_of([[[1, 1, 1], [2, 2, 99]]], [[[1, 1, 1], [1, 1, 0]]])
    processed = LoadedDiceProcessor(normalize_advantages=False, baseline=None).process(paths, 0.5)
    assert_allclose(processed["advantage"], [[[1.75, 1.5, 1], [3, 2, 0]]])
    assert_allclose(processed["dice_reward"], [[[0.25, 0.5, 1], [1, 2, 0]]])


@pytest.mark.parametrize("processor", [MetaProcessor(), DiceProcessor(), LoadedDiceProcessor()])
def test_staying_alive_gets_credit(processor):
    valid = np.arange(20) < np.reshape([2, 5, 10, 20], (1, 4, 1))
    processed = processor.process(paths_of(np.ones((1, 4, 20)), valid), 0.99)
    assert np.all(np.diff(processed["advantage"][0, :, 0]) > 0)
    if "dice_reward" in processed:
        assert not np.any(processed["dice_reward"][~valid])
        assert_allclose(np.sum(processed["dice_reward"], -1), processed["advantage"][..., 0], 1e-4)


@given(st.integers(0, 999))
def test_the_linear_baseline_is_ridge_regression_on_each_tasks_valid_steps(seed):
    generator = np.random.default_rng(seed)
    features, targets = 8 * generator.normal(size=(2, 4, 9, 2)), generator.normal(size=(2, 4, 9))
    valid = np.arange(9) < generator.integers(4, 10, (2, 4, 1))
    paths = {"features": tf.constant(features), "valid": tf.constant(valid)}
    fit = LinearFeatureBaseline().fit(paths, tf.constant(targets)).numpy()
    for task in range(2):
        seen, time = features[task][valid[task]].clip(-10, 10), np.nonzero(valid[task])[1] / 100
        x = np.column_stack([seen, seen**2, time, time**2, time**3, time**0])
        weights = np.linalg.solve(x.T @ x + 1e-5 * np.eye(8), x.T @ targets[task][valid[task]])
        assert_allclose(fit[task][valid[task]], x @ weights, atol=1e-5)
    assert not fit[~valid].any()


@given(st.integers(0, 999), st.sampled_from([0.0, 10.0, 1e9]))
def test_advantages_are_standardised_in_each_task_even_with_constant_features(seed, feature):
    generator = np.random.default_rng(seed)
    reward = generator.normal(size=(2, 6, 4)) * [[[1]], [[100]]]
    paths = {**paths_of(reward), "features": tf.fill([2, 6, 4, 3], feature)}
    advantage = MetaProcessor().process(paths, 0.9)["advantage"].numpy()
    assert_allclose([advantage.mean((1, 2)), advantage.std((1, 2))], [[0, 0], [1, 1]], atol=1e-4)


@pytest.mark.parametrize("processor", [MetaProcessor(), DiceProcessor(), LoadedDiceProcessor()])
def test_a_task_whose_episodes_all_earned_the_same_gives_no_credit(processor):
    reward = np.ones((2, 4, 30))
    reward[1, 2, 7] = 0.999
    features = tf.constant(np.random.default_rng(0).normal(size=(2, 4, 30, 2)), tf.float32)
    processed = processor.process({**paths_of(reward), "features": features}, 0.9)
    assert not np.any(processed["advantage"][0]) and np.any(processed["advantage"][1])
    assert np.any(processor.process(paths_of([[np.arange(30) % 2]]), 0.9)["advantage"])


@pytest.mark.slow
@pytest.mark.parametrize("env", ["rlzoo.tasks:Navigation", "rlzoo.compiled:Navigation"])
def test_policy_outputs_are_scaled_then_clipped_and_stored_unclipped(env):
    class Biased(MLP):
        def init(self, key, inputs, outputs, output_gain=1.0):
            return [{"kernel": tf.zeros([2, 2]), "bias": tf.constant([0.5, 3])}]

    biased = dataclasses.replace(learner(horizon=2), policy_network=Biased(()), initial_log_std=-12)
    batch = rollout(dataclasses.replace(biased, inner_learning_rate=1e-12), env, compile=False)
    assert_allclose(batch["action"][0, :, :, 0], np.tile([0.5, 3], (3, 5, 1)), atol=1e-4)
    assert_allclose(batch["observation"][0, :, :, 1], np.tile([0.05, 0.1], (3, 5, 1)), atol=1e-5)


class Lengths(Counter):
    """A task is the length of its episodes."""

    def sample_tasks(self, count):
        return range(1, count + 1)

    def set_task(self, task):
        self.length = task


@pytest.mark.slow
def test_every_task_plays_whole_episodes_and_only_their_steps_count():
    trainer = started(learner(tasks=4, horizon=3), Lengths, compile=False)
    trainer.iterate()
    batch = tensors(trainer, "buffer0")
    lengths = np.broadcast_to([[1], [2], [3], [3]], (2, 4, 5))
    assert_array_equal(batch["valid"].sum(-1), lengths)
    assert_array_equal(batch["reward"].sum(-1), lengths)
    assert_array_equal(batch["observation"][:, 2, :, :, 0], np.tile([0, 1, 2], (2, 5, 1)))
    assert trainer.position.step == lengths.sum()


@pytest.mark.slow
def test_a_final_observation_that_is_not_finite_harms_no_episode_that_goes_on():
    class Crashing(Lengths):
        def step(self, action):
            observation, reward, terminated, *rest = super().step(action)
            return [np.nan] if terminated else observation, reward, terminated, *rest

    env = functools.partial(Crashing, action_space=Box(-1, 1, (1,)))
    batch = rollout(learner(horizon=3), env, compile=False)
    assert_array_equal(batch["valid"].sum(-1)[0, :, 0], [1, 2, 3])
    assert np.isfinite(batch["observation"]).all()


@pytest.mark.slow
def test_an_action_that_is_not_finite_is_blamed_on_the_policy_and_never_sent():
    make, made = watched(functools.partial(Lengths, action_space=Box(-1, 1, (1,))))
    trainer = started(learner(horizon=3), make, compile=False)
    params = tf.nest.map_structure(lambda x: np.nan * x, trainer.policy_params())
    evaluator = trainer.algorithm.evaluator(trainer.world, params, Trial(range(2), 9))
    with pytest.raises(rlzoo.RunError, match=r"Episode 0 of task 0, at its step 1, .*at fault"):
        evaluator.run(params)
    assert not any(env.actions for env in made())


class Far(Lever):
    """Shows, near 1e9, whether its lever is reversed at this step."""

    observation_space = Box(-np.inf, np.inf, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset()
        return self.show(), {}

    def step(self, action):
        _, reward, *rest = super().step(self.flip * action)
        return self.show(), reward, *rest

    def show(self):
        self.flip = np.random.choice([-1, 1])
        return [1e9 + 1e7 * self.flip]


@pytest.mark.slow
def test_observations_of_any_scale_are_learnt_from():
    sampler = MetaSampler(tasks=4, episodes=10)
    network = MLP((8,), "relu")
    algorithm = MAML(sampler=sampler, policy_network=network, inner_learning_rate=1.0)
    trainer = started(dataclasses.replace(algorithm, outer_step=GradientStep(0.02)), Far)
    returns = [trainer.iterate().metrics["episode/return"] for _ in range(30)]
    assert np.mean(returns[-5:]) > 1.5
    (moments,) = tensors(trainer)["observations"]
    assert moments["count"] == trainer.position.step


@pytest.mark.slow
@pytest.mark.parametrize("env", [Lever, Far, functools.partial(compiled.Navigation, 4)])
def test_each_round_is_played_by_the_parameters_that_the_update_rebuilds(env):
    trainer = started(learner(), env)
    trainer.iterate()
    state = tf.nest.map_structure(tf.constant, tensors(trainer))
    trainer.iterate()
    batch = tf.nest.map_structure(tf.constant, tensors(trainer, "buffer0"))
    params, rounds = state["params"], trainer.algorithm.process_rounds(state, batch)
    replays = trainer.algorithm.unroll(params, rounds, KEY)
    for (_, log_prob), paths in zip(replays, rounds, strict=True):
        assert_allclose(log_prob[paths["valid"]], paths["log_prob"][paths["valid"]], atol=1e-4)
    first_actions = batch["action"][:, :, :, 0, 0].numpy()
    assert len(np.unique(first_actions)) == first_actions.size


class Consuming(Lengths):
    """Uses up its task, and draws more of it."""

    def sample_tasks(self, count):
        return [{"length": 2} for _ in range(count)]

    def set_task(self, task):
        self.length = task.pop("length")
        self.reward = self.np_random.random() + np.random.random()


@pytest.mark.slow
def test_the_copies_of_a_task_are_alike_and_apart_in_all_rounds_and_runs():
    first, second = (rollout(learner(), Consuming, compile=False)["reward"] for _ in range(2))
    assert_array_equal(first, second)
    assert len(np.unique(first)) == 3 and np.ptp(first, axis=(0, 2, 3)).max() == 0


class AnyFamily(AnySpaces):
    def sample_tasks(self, count):
        return [None] * count

    def set_task(self, task):
        pass


@pytest.mark.slow
@pytest.mark.parametrize(
    ("observation", "action"),
    [
        (Dict(a=Discrete(3, start=1), b=Box(0, 1, (2, 2))), MultiDiscrete([2, 3], start=[1, 1])),
        (Tuple([MultiBinary(2), Box(0, 255, (3,), np.uint8)]), Box(0, 2, (2, 2))),
        (Discrete(4), MultiBinary(2)),
    ],
)
def test_other_spaces(observation, action):
    batch = rollout(learner(), lambda: AnyFamily(observation, action), compile=False)
    assert batch["valid"].all() and batch["valid"].shape == (2, 3, 5, 3)


@pytest.mark.parametrize(
    ("name", "arguments"), [("Navigation", {}), ("Corners", {}), ("Corners", {"sparse": False})]
)
def test_compiled_families_match_their_twins(name, arguments):
    ours, theirs = getattr(compiled, name)(**arguments), getattr(tasks, name)(**arguments)
    goals = ours.sample_tasks(KEY, 400)
    assert_allclose(np.std(goals), np.std(theirs.sample_tasks(4_000)), rtol=0.1)
    state, generator = ours.set_task(ours.reset(KEY, 8), goals[:8]), np.random.default_rng(0)
    paid = ended = 0
    for time in range(30):
        towards = state["goal"] - state["position"]
        action = towards + generator.normal(size=(8, 2)).astype(np.float32) * (0.8**time)
        moved, reward, terminated = ours.step(state, action, random.make_key(time))
        for index in range(8):
            theirs.set_task(goals[index])
            theirs.position = state["position"][index].numpy()
            expected = theirs.step(action[index].numpy())
            assert_allclose(ours.observe(moved)[index], expected[0], atol=1e-6)
            assert_allclose(reward[index], expected[1], atol=1e-6)
            assert terminated[index] == expected[2]
        state, paid, ended = moved, paid + np.count_nonzero(reward), ended + np.sum(terminated)
    assert paid > 50 and (ended > 0) == (name == "Navigation")


def test_worked_rewards_of_the_point_tasks():
    def rewards(env, goal, start, *actions):
        env.set_task(goal)
        env.reset(seed=0)
        env.position = np.array(start, np.float32)
        return [env.step(np.array(action))[1] for action in actions]

    assert_allclose(rewards(tasks.Navigation(), (0.4, 0.4), (0, 0), (5, 0)), [-0.5], rtol=1e-6)
    assert rewards(tasks.Corners(), (2, 2), (0, 0), (0.2, 0.2)) == [0]
    assert rewards(tasks.Corners(), (2, 2), (1, -1), (0.2, 0.2)) == [0]
    assert_allclose(rewards(tasks.Corners(), (2, 2), (2, 1), (0, 1), (0, -0.1)), [0.2, -0.1], 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "task", "pay"),
    [
        (tasks.HalfCheetahDirection, -1, lambda velocity: -velocity),
        (tasks.HalfCheetahVelocity, 1.5, lambda velocity: -abs(velocity - 1.5)),
    ],
)
def test_the_cheetahs_are_gymnasiums_with_another_reward(kind, task, pay):
    ours, theirs = kind(), gymnasium.make("HalfCheetah-v5")
    ours.set_task(task)
    assert_array_equal(ours.reset(seed=0)[0], theirs.reset(seed=0)[0])
    action = np.full(6, 0.5)
    assert_allclose(ours.step(action)[1], pay(theirs.step(action)[4]["x_velocity"]) - 0.075)
    assert find_horizon(ours, 2) == 200
    assert families.sample_tasks(ours, 9, 0) != families.sample_tasks(ours, 9, 1)
    assert rlzoo.check_env(kind).passed


def test_a_seed_fixes_tasks_from_global_generators_and_leaves_those_alone():
    import random as standard

    before = standard.getstate()
    assert families.sample_tasks(Lever(), 30, 1) == families.sample_tasks(Lever(), 30, 1)
    assert families.sample_tasks(Lever(), 30, 1) != families.sample_tasks(Lever(), 30, 2)
    assert standard.getstate() == before


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, Random])
def test_a_seed_fixes_tasks_from_a_familys_own_generator_and_leaves_that_alone(make):
    env = Lever()
    env.generator, env.sample_tasks = make(7), lambda n: [env.generator.random() for _ in range(n)]
    first, again, other = (families.sample_tasks(env, 3, seed) for seed in (1, 1, 2))
    assert first == again != other and env.generator.random() == make(7).random()


@pytest.mark.slow
def test_scores_are_raw_while_learning_sees_a_wrappers_rewards():
    make = functools.partial(Lengths, reward=5.0)
    clip = functools.partial(gymnasium.wrappers.ClipReward, min_reward=-1, max_reward=1)
    trainer = started(learner(horizon=3), make, wrappers=(clip,), compile=False)
    assert trainer.iterate().metrics["episode/return"] == [5, 10, 15]
    assert tensors(trainer, "buffer0")["reward"].max() == 1


@pytest.mark.slow
def test_a_legacy_gym_family():
    import gym

    class Old(gym.Env):
        observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

        def sample_tasks(self, count):
            return self.np_random.random(count)

        def set_task(self, task):
            self.task = task

        def reset(self):
            return np.zeros(1)

        def step(self, action):
            return np.zeros(1), self.task, True, {}

    env = make_env(Old, {}, ())
    assert families.has_seeded_tasks(env, 3) and find_horizon(env, 3) == 1
    reward = rollout(learner(), Old, compile=False)["reward"]
    assert len(np.unique(reward)) == 3 and np.ptp(reward, axis=(0, 2, 3)).max() == 0

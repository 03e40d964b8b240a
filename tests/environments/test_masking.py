"""Masks from a method, the order of flat masks, and masks that are left unused."""

import gym
import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple, flatten
from habit_toys import Fenced, Guess, limited
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from toys import Lever, rollout

import rlzoo
from rlzoo.algorithms.maml import MAML
from rlzoo.algorithms.ppo import PPO
from rlzoo.buffers.datasets.reader import read_episodes
from rlzoo.environments.action_masks import MaskedEnv, find_masks
from rlzoo.environments.factory import make_env
from rlzoo.runs.migrations.masks import with_sorted_action_keys, with_unused_masks
from rlzoo.samplers import Rollouts
from rlzoo.samplers.trained_policy import pack_spaces
from rlzoo.spaces import masks
from rlzoo.spaces.teams import Team
from rlzoo.training.experiment import Experiment

BRIEF = {"total_steps": 1, "eval_every": 0, "compile": False}


def ppo(workers=0):
    return PPO(sampler=Rollouts(2, 12, workers), epochs=1)


class OldFenced(gym.Env):
    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(3)

    def __init__(self):
        self.game = Fenced()
        self.reset, self.step = self.game.reset, self.game.step

    def action_masks(self):
        return self.game.action_masks()


@pytest.mark.parametrize(("env", "workers"), [(limited, 1), (lambda: gym.Wrapper(OldFenced()), 0)])
def test_the_mask_of_a_method_is_heeded(env, workers):
    batch = rollout(ppo(workers), env, compile=False)
    for key in ("observation", "next_observation"):
        side, live = batch[key]["observation"][..., 0] > 0, ~batch["terminated"]
        expected = np.stack([~side, side, np.ones_like(side)], axis=-1)
        assert_array_equal(batch[key]["action_mask"][live], expected[live])


class Masker(gymnasium.Wrapper):
    def action_masks(self):
        return np.arange(6) != 1


def test_an_action_must_pass_the_outermost_method_and_the_info():
    env = MaskedEnv(make_env("Taxi-v4", {}, [Masker]))
    for seed in range(5):
        observation, info = env.reset(seed=seed)
        assert_array_equal(observation["action_mask"], info["action_mask"] * [1, 0, 1, 1, 1, 1])


def test_a_method_need_not_work_after_a_truncation():
    class Cut(Fenced):
        def step(self, action):
            observation, reward, ended, _, info = super().step(action)
            return observation, reward, False, ended, info

    env = MaskedEnv(make_env(Cut, {}, ()))
    env.reset(seed=0)
    assert_array_equal([env.step(2) for _ in range(5)][-1][0]["action_mask"], 1)


LEAVES = st.sampled_from([Discrete(2), Discrete(3, start=1), MultiDiscrete([2, 3])])
ACTIONS = st.recursive(
    LEAVES,
    lambda parts: (
        st.lists(parts, min_size=2, max_size=2).map(Tuple)
        | st.lists(parts, min_size=2, max_size=3).map(
            lambda x: Dict([*zip("cab", x, strict=False)])
        )
    ),
    max_leaves=5,
)


def mirrored(space, action):
    """The mask that allows one action alone, in the structure of that action, and its space."""
    if isinstance(space, Dict):
        parts = {key: mirrored(space[key], action[key]) for key in sorted(space)}
        return {k: x[0] for k, x in parts.items()}, Dict({k: x[1] for k, x in parts.items()})
    if isinstance(space, Tuple):
        values, spaces = zip(*map(mirrored, space, action), strict=True)
        return values, Tuple(spaces)
    return (mask := flatten(space, action)), MultiBinary(len(mask))


@given(ACTIONS, st.integers(0, 99))
def test_a_flat_mask_is_in_the_order_of_gymnasiums_flatten(space, seed):
    space.seed(seed)
    action = space.sample()
    flat, (nested, nested_space) = flatten(space, action), mirrored(space, action)
    assert_array_equal(masks.MaskReader(space).read(nested), flat)
    for mask, own in [(flat, MultiBinary(len(flat))), (nested, nested_space)]:
        spaces = rlzoo.Spaces(Dict(action_mask=own), space)
        observation = tf.nest.map_structure(tf.constant, {"action_mask": mask})
        assert_array_equal(masks.allowed(spaces, observation), np.hstack(tf.nest.flatten(nested)))
        assert_array_equal(masks.flatten(spaces, observation), flat)
        np.testing.assert_equal(masks.unflattener(spaces)(flat), mask)


class OneWay(Guess):
    action_space = Dict(move=Discrete(3), attack=Discrete(3))

    def action_masks(self):
        return [1, 0, 0, 0, 0, 1]

    def pay(self, action):
        return float(action == {"move": 0, "attack": 2})


@pytest.mark.slow
def test_that_order_holds_in_training_use_datasets_and_exports():
    run, mask = rlzoo.train(algorithm=ppo(), env=OneWay, **BRIEF), OneWay().action_masks()
    assert run.metrics["episode/return"] == 5 and rlzoo.record(run, "shown", 1) == [5]
    policy = rlzoo.load_policy(run)
    assert policy([0], mask) == {"move": 0, "attack": 2}
    with pytest.raises(rlzoo.UsageError, match="trained with action masks"):
        policy([0])
    spaces = masks.with_info_mask(rlzoo.Spaces(OneWay.observation_space, OneWay.action_space))
    assert_array_equal(read_episodes("shown", spaces)[0]["observations"]["action_mask"][0], mask)
    model = tf.saved_model.load(rlzoo.export(run, "policy", format="savedmodel"))
    serve = model.signatures["serving_default"]
    served = serve(observation=tf.zeros([1, 1]), action_mask=tf.constant([mask]))
    assert (served["action_move"], served["action_attack"]) == (0, 2)
    swapped = {"action_space": Dict(attack=Discrete(3), move=Discrete(3))}
    with pytest.raises(rlzoo.UsageError, match="List the keys in the same order"):
        rlzoo.evaluate(run, env=type("Swapped", (OneWay,), swapped))


@pytest.mark.slow
def test_a_flat_mask_goes_by_sorted_keys_if_told_to_as_it_does_in_runs_of_format_1():
    run = rlzoo.train(algorithm=ppo(), env=OneWay, sort_action_keys=True, **BRIEF)
    assert run.metrics["episode/return"] == 0
    assert rlzoo.load_policy(run)([0], OneWay().action_masks()) == {"attack": 0, "move": 2}

    def upgraded(action):
        spaces = pack_spaces(rlzoo.Spaces(OneWay.observation_space, action))
        return with_sorted_action_keys("", {"policy": {"spaces": spaces}})

    assert upgraded(OneWay.action_space) == "train.sort_action_keys = True\n"
    assert upgraded(Dict(attack=Discrete(3), move=Discrete(3))) == ""


class Keyed(Guess):
    observation_space = Dict(action_mask=MultiBinary(2))

    def show(self):
        return {"action_mask": np.int8([1, 0])}


class Plural(Guess):
    def reset(self, **arguments):
        return super().reset(**arguments)[0], {"action_masks": [1, 0]}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (type("Valued", (Guess,), {"action_masks": property(lambda _: [1, 0])}), "be a method"),
        (type("Asking", (Guess,), {"action_masks": lambda _, player: [1, 0]}), "no arguments"),
        (Plural, "not 'action_masks'"),
        (lambda: gymnasium.wrappers.FlattenObservation(Keyed()), "a wrapper hides"),
    ],
)
def test_a_mask_that_cannot_be_read_is_refused(make, message):
    with pytest.raises(rlzoo.UsageError, match=f"{message}.*use_masks = False"):
        find_masks(make_env(make, {}, ()))


def test_a_helper_with_arguments_is_left_alone_where_the_observation_has_the_mask():
    helped = type("Helped", (Keyed,), {"action_masks": lambda _, player: [1, 0]})
    assert find_masks(make_env(helped, {}, ()))


def test_unused_masks_are_not_asked_for():
    with pytest.raises(AssertionError, match="forbidden action"):
        rollout(ppo(), Fenced, use_masks=False, compile=False)


@pytest.mark.slow
def test_an_unused_mask_in_the_observation_is_only_a_feature():
    class Closed(Guess):
        observation_space = Dict(action_mask=MultiBinary(2))

        def show(self):
            return {"action_mask": [0, 0]}

    run = rlzoo.train(algorithm=ppo(), env=Closed, use_masks=False, **BRIEF)
    policy = rlzoo.load_policy(run, stochastic=True)
    assert {policy({"action_mask": [1, 0]}) for _ in range(20)} == {0, 1}


def test_a_meta_learner_finds_masks_that_show_only_once_there_is_a_task():
    class Hinting(Lever):
        def reset(self, **arguments):
            return super().reset(**arguments)[0], {"action_mask": [self.sign < 0, True]}

    with Experiment(MAML(), lambda: Hinting(discrete=True)).world() as world:
        assert masks.is_from_info(world.spaces)


PLAIN = rlzoo.Spaces(Box(0, 1), Tuple([Box(0, 1), Discrete(2)]))
KEYED = rlzoo.Spaces(Dict(action_mask=MultiBinary(2)), Discrete(2))


@pytest.mark.parametrize(
    ("algorithm", "spaces", "is_bound"),
    [
        ("ppo", PLAIN, True),
        ("ppo", masks.with_info_mask(PLAIN), False),
        ("ppo", rlzoo.Spaces(Box(0, 1), Box(0, 1)), False),
        ("dqn", KEYED, False),
        ("maml", KEYED, True),
        ("ippo", Team.of({"a": KEYED}), True),
    ],
)
def test_a_stored_run_that_heeded_no_mask_goes_on_so(algorithm, spaces, is_bound):
    text, checkpoint = (
        f"train.algorithm = '{algorithm}'\n",
        {"policy": {"spaces": pack_spaces(spaces)}},
    )
    assert with_unused_masks(text, checkpoint) == text + "train.use_masks = False\n" * is_bound

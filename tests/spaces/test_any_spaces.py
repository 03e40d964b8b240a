"""Random spaces, followed from the environment through acting and the buffers to the exports."""

import copy
import itertools
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from export_toys import FORMATS, play, prepare, random_run
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from spaces.test_spaces import nested_spaces
from toys import KEY, AnySpaces, rollout, watched

from rlzoo import Spaces
from rlzoo.algorithms.ppo import PPO
from rlzoo.buffers import PrioritizedReplay, Replay
from rlzoo.maths import trees
from rlzoo.networks import GRU, MLP
from rlzoo.samplers import Rollouts
from rlzoo.spaces import structure

STEPS, ENVS = 5, 2
SMALL = {"policy_network": MLP((4,)), "value_network": MLP(()), "epochs": 1}


class Diarist(AnySpaces):
    """Keeps each step as (observation, action, next observation)."""

    def __init__(self, *spaces):
        super().__init__(*copy.deepcopy(spaces))
        self.steps = []

    def reset(self, **arguments):
        self.shown, info = super().reset(**arguments)
        return self.shown, info

    def step(self, action):
        after, *rest = super().step(action)
        self.steps.append((self.shown, copy.deepcopy(action), after))
        self.shown = after
        return after, *rest


@pytest.mark.slow
@settings(max_examples=6)
@given(nested_spaces, nested_spaces, st.sampled_from([Replay, PrioritizedReplay]))
def test_buffers_give_back_what_the_environment_showed_and_got(observed, acted, kind):
    make, made = watched(lambda: Diarist(observed, acted))
    held = rollout(PPO(**SMALL, sampler=Rollouts(ENVS, STEPS)), make)
    batch, buffer = tf.nest.map_structure(tf.constant, held), kind(capacity=STEPS * ENVS)
    storage = buffer.add(buffer.init(trees.spec_of(batch)), batch)
    drawn = buffer.sample(storage, KEY, size=16, gamma=0.9, progress=tf.constant(0.0))
    sent = Spaces(observed, acted).to_environment(drawn["action"])
    leaves = tf.nest.flatten((drawn["observation"], sent, drawn["next_observation"]))
    for row, index in enumerate(drawn["index"].numpy()):
        time, env = divmod(index, ENVS)
        for leaf, real in zip(leaves, tf.nest.flatten(made()[env].steps[time]), strict=True):
            assert leaf[row].shape == np.shape(real)
            assert_allclose(leaf[row], real, rtol=1e-6, atol=1e-7)
        assert_array_equal(drawn["truncated"][row], time % 3 == 2)


@pytest.mark.slow
def test_exports_act_as_load_policy_does_in_any_spaces(subtests):
    trials, names = [], map(str, itertools.count())

    @settings(max_examples=6)
    @given(nested_spaces, nested_spaces, st.booleans())
    def export(observed, acted, remembers):
        algorithm = PPO(**SMALL, memory=GRU(3) if remembers else None, previous_action=remembers)
        spaces, name = Spaces(observed, acted), next(names)
        run = random_run(Path(name), algorithm, spaces)
        trials.extend((spaces, trial) for trial in prepare(run, Path("exports", name)))

    export()
    play([trial for _, trial in trials])
    assert any(trial.variety > 1 for _, trial in trials)
    for (spaces, trial), format in itertools.product(trials, FORMATS):
        with subtests.test(f"{spaces} as {format}"):
            assert trial.difference(format) <= 1e-5
            parts = tf.nest.flatten(structure(spaces.action))
            for part, actions in zip(parts, trial.actions(format), strict=True):
                assert all(part.contains(np.asarray(x)) for step in actions for x in step)

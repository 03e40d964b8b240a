import functools

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given
from hypothesis import strategies as st
from marks import exhaustive
from numpy.testing import assert_allclose, assert_array_equal
from team_toys import AnyTeam, Gates
from toys import rows

import rlzoo
from rlzoo.environments.parallel import Translator
from rlzoo.runs import migrations
from rlzoo.samplers.trained_policy import pack_spaces, unpack_spaces
from rlzoo.spaces import Spaces
from rlzoo.spaces.teams import Team, is_padded

QUICK = ["Rollouts.num_envs = 2", "Rollouts.steps = 4", "MLP.hidden = (4,)"]
RUN = {"total_steps": 16, "eval_every": 16, "eval_episodes": 1}


def agents(lengths, actions=2):
    return {f"a{i}": Spaces(Box(1, 9, (n,)), Discrete(actions)) for i, n in enumerate(lengths)}


def groups_of(run_dir):
    return rlzoo.load_learner(run_dir)._team.groups


def sizes(team):
    return [(group.size, group.spaces.observation.shape[0]) for group in team.groups]


def test_auto_pads_above_eight_kinds_and_keeps_other_actions_apart():
    assert not is_padded(Team.of(agents(range(1, 9)), pad="auto"))
    assert sizes(Team.of(agents(range(1, 10)), pad="auto")) == [(9, 9)]
    odd = {"odd": Spaces(Box(1, 9, (2,)), Discrete(3))}
    assert sizes(Team.of(odd | agents([1, 3, 1]), pad=True)) == [(1, 2), (3, 3)]


def test_padding_that_would_be_most_of_an_observation_is_left_out():
    assert sizes(Team.of(agents([1, 1, 1, 1, 100]), pad=True)) == [(4, 1), (1, 100)]


@given(st.lists(st.integers(1, 4), min_size=1, max_size=5), st.integers(0, 99))
def test_each_agent_gets_its_own_observation_back_and_zeros_lie_after_it(lengths, seed):
    def space(length):
        return Dict(choice=Discrete(3), vector=Box(1, 9, (length,)), seed=seed)

    own = {i: Spaces(space(n), Discrete(2)) for i, n in enumerate(lengths)}
    team, seen = Team.of(own, pad=True), {a: x.observation.sample() for a, x in own.items()}
    assert team.by_agent == own and unpack_spaces(pack_spaces(team)) == team
    joint = (translator := Translator(team)).join(seen, seen)
    assert team.observation["groups"].contains(joint["groups"])
    for agent, length in enumerate(lengths):
        tf.nest.map_structure(assert_array_equal, translator.pick(joint, agent), seen[agent])
        assert not joint["groups"][0]["vector"][agent, length:].any()


def test_a_vector_of_another_agents_length_is_refused():
    team = Team.of(agents([1, 2]), pad=True)
    with pytest.raises(rlzoo.UsageError, match=r"For a0, 'observation' has shape \(2,\)"):
        Translator(team).join({"a0": np.ones(2), "a1": np.ones(2)}, team.agents)
    assert not team.accepts(Team.of(agents([2, 1]), pad=True))


@pytest.mark.slow
def test_a_padded_team_trains_resumes_acts_exports_and_learns_by_hand():
    own = agents(range(1, 10))
    env = functools.partial(AnyTeam, {a: (x.observation, x.action) for a, x in own.items()})
    settings = {"algorithm": "mappo", "env": env, "gin_param": QUICK, **RUN, "log_every": 8}
    rlzoo.train(run_dir="whole", **settings)
    with rlzoo.start(run_dir="halves", **settings) as run:
        run.advance(8)
    rlzoo.resume("halves", env=env)
    assert rows("halves") == rows("whole")

    seen = {agent: spaces.observation.sample() for agent, spaces in own.items()}
    policy, batch = rlzoo.load_policy("whole"), {agent: x[None] for agent, x in seen.items()}
    assert len(groups_of("whole")) == 1
    learner, actions = rlzoo.load_learner("whole"), policy(seen)
    assert {agent: x[0] for agent, x in learner.predict(batch).items()} == actions
    values = policy.value(seen)
    assert_allclose([learner.values(batch)[a][0] for a in own], [values[a] for a in own], atol=1e-5)
    rlzoo.export("whole", "out", format="savedmodel")
    exported = tf.saved_model.load("out/a2").signatures["serving_default"]
    assert exported(observation=tf.constant(batch["a2"]))["action"][0] == actions["a2"]


@pytest.mark.slow
@pytest.mark.parametrize("place", ["info", exhaustive("observation")])
def test_masks_and_workers_see_each_agents_own_spaces(place):
    for workers in 0, 1:
        bindings = [*QUICK, f"Rollouts.workers = {workers}", "train.pad_observations = True"]
        bindings += [f"train.env_kwargs = {{'place': '{place}'}}"]
        settings = {"algorithm": "ippo", "env": Gates, "run_dir": str(workers), **RUN}
        rlzoo.train(gin_param=bindings, **settings)
    assert [group.agents for group in groups_of("0")] == [
        (*"abc",),
        ("free",),
    ]
    assert rows("0") == rows("1") and float(rows("0")[-1]["eval/return"]) == 3.5


@pytest.mark.slow
def test_initial_weights_bring_their_own_groups():
    own = {agent: (x.observation, x.action) for agent, x in agents([1, 2]).items()}
    settings = {"algorithm": "ippo", "env": functools.partial(AnyTeam, own), "gin_param": QUICK}
    settings |= {"total_steps": 8, "eval_every": 0, "compile": False}
    rlzoo.train(run_dir="old", pad_observations=True, **settings)
    rlzoo.train(run_dir="new", initial_weights="old", **settings)
    assert len(groups_of("new")) == 1
    with pytest.raises(rlzoo.UsageError, match=r"padded by train\.pad_observations from Box"):
        rlzoo.train(run_dir="other", initial_weights="old", pad_observations=False, **settings)


def test_a_compiled_team_cannot_be_regrouped():
    with pytest.raises(rlzoo.UsageError, match="has its own groups"):
        rlzoo.train(algorithm="ippo", env="rlzoo.compiled:Tag", pad_observations=True)


def test_a_run_of_the_first_release_keeps_its_groups():
    stored = {"policy": {"spaces": pack_spaces(Team.of(agents(range(1, 10)))), "params": {}}}
    text = migrations.upgraded_settings("train.algorithm = 'mappo'\n", lambda: stored)
    assert "train.pad_observations = False\n" in text

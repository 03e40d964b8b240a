"""A team's action masks and its state, from the environment to the policy."""

import contextlib
import functools

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from numpy.testing import assert_allclose, assert_array_equal
from team_toys import UNIT, Gates, Script, Shifts
from toys import KEY, started, tensors

import rlzoo
from rlzoo.algorithms.ippo import IPPO
from rlzoo.algorithms.maddpg import MADDPG
from rlzoo.algorithms.mappo import MAPPO
from rlzoo.buffers import Replay
from rlzoo.compiled import SpeakerListener, Spread, Tag
from rlzoo.environments.factory import first_observation
from rlzoo.maths import trees
from rlzoo.networks import MLP
from rlzoo.samplers import Rollouts
from rlzoo.samplers.faults import check_masks
from rlzoo.samplers.trained_policy import pack_spaces, unpack_spaces
from rlzoo.spaces import masks
from rlzoo.spaces.teams import Team
from rlzoo.tools.check.random_play import RandomPlay
from rlzoo.training.experiment import Experiment

LINEAR = {"policy_network": MLP(()), "value_network": MLP(())}
ALL = {"__all__": True}


@contextlib.contextmanager
def opened(env, algorithm=None, **settings):
    with Experiment(algorithm or IPPO(), env, **settings).world() as world:
        yield world.spaces, world.make_python_env()


def allowed(team, observation):
    """By agent, for those that have a mask."""
    parts = zip(team.groups, masks.allowed(team, trees.stack([observation])), strict=True)
    return {
        agent: own[0, row].numpy().astype(int).tolist()
        for group, own in parts
        for row, agent in enumerate(group.agents)
        if tf.is_tensor(own)
    }


def told(*infos, first="a", steps=(("b", {}), ("a", {}), ("", {}, ALL))):
    """Agents in turn, whose reset and steps give these infos."""

    class Told(Script):
        def reset(self, **arguments):
            return super().reset(**arguments)[0], infos[0]

        def step(self, actions):
            return *super().step(actions)[:4], infos[self.time]

    return lambda: Told(first, *steps)


@pytest.mark.parametrize("place", ["info", "observation", "method", "method of the agent"])
def test_each_agent_that_acts_has_its_own_mask_and_a_final_one_allows_all(place):
    with opened(functools.partial(Gates, place)) as (team, env):
        observation, game = first_observation(env, 3), env.unwrapped
        for _ in range(4):
            tf.nest.assert_same_structure(team.observation_spec, observation)
            found = allowed(team, observation)
            assert found.keys() == set("abc")
            assert all(found[a] == game.mask(a).tolist() for a in game.agents if a != "free")
            a, b, c = (1 + game.gates[agent] for agent in "abc")
            observation, *_ = env.step((np.array([a, b]), np.array([c]), np.zeros((1, 1))))
        final = allowed(team, observation)
        assert final["a"] == final["c"] == [1, 1, 1]
        assert unpack_spaces(pack_spaces(team)) == team


def test_one_mask_is_the_movers_and_those_of_waiting_agents_do_not_count():
    infos = {"action_mask": [0, 1]}, {"a": {"action_mask": [0, 0]}, "action_mask": {"b": [1, 0]}}
    with opened(told(*infos)) as (team, env):
        assert allowed(team, first_observation(env, 0))["a"] == [0, 1]
        assert allowed(team, env.step((np.array([1, 0]),))[0]) == {"a": [1, 1], "b": [1, 0]}


def test_an_agent_that_is_never_given_a_mask_is_free():
    with opened(told({"a": {"action_mask": [0, 1]}}, {})) as (team, env):
        first_observation(env, 0)
        assert allowed(team, env.step((np.array([1, 0]),))[0])["b"] == [1, 1]


@pytest.mark.parametrize(
    ("later", "error", "message"),
    [
        ({}, rlzoo.UsageError, "For a: After step 2 of an episode, the info has no 'action_mask'"),
        ({"a": {"action_mask": [0, 0]}}, rlzoo.RunError, "For a: After step 2 .* allows nothing"),
        ({"a": {"action_mask": [1, 1, 1]}}, rlzoo.UsageError, "For a: .* has 3 entries"),
        ({"action_mask": {"A": [1, 1]}}, rlzoo.UsageError, "not an agent. Did you mean 'a'"),
    ],
)
def test_a_bad_mask_is_named_with_its_agent(later, error, message):
    with opened(told({"a": {"action_mask": [0, 1]}}, {}, later)) as (_, env):
        first_observation(env, 0)
        env.step((np.array([1, 0]),))
        with pytest.raises(error, match=message):
            env.step((np.array([1, 0]),))


def test_a_mask_for_a_group_that_began_without_is_refused():
    class Late(Gates):
        def show(self, agents):
            seen, infos = super().show(agents)
            return seen, infos if self.time else {**infos, "c": {}}

    with opened(Late) as (team, env):
        assert allowed(team, first_observation(env, 0)).keys() == set("ab")
        a, b, c = (1 + env.unwrapped.gates[agent] for agent in "abc")
        with pytest.raises(rlzoo.UsageError, match=r"For c: .*first reset has none"):
            env.step((np.array([a, b]), np.array([c]), np.zeros((1, 1))))


def test_one_mask_for_several_movers_is_refused():
    env = told({"action_mask": [1, 0, 1, 1]}, first="ab")
    with pytest.raises(rlzoo.UsageError, match="must be a dict of masks by agent"), opened(env):
        pass


@pytest.mark.parametrize("place", ["info", "observation", "method"])
def test_unused_masks_forbid_nothing(place):
    with opened(functools.partial(Gates, place), use_masks=False) as (team, env):
        observation = trees.stack([first_observation(env, 0)])
        for spaces in (team, unpack_spaces(pack_spaces(team))):
            assert masks.allowed(spaces, observation) is None


def test_a_mask_from_info_is_not_taken_for_one_in_a_like_observation():
    plain = rlzoo.Spaces(UNIT, Discrete(2))
    keyed = rlzoo.Spaces(Dict(observation=UNIT, action_mask=MultiBinary(2)), Discrete(2))
    assert len(Team.of({"a": keyed, "b": masks.with_info_mask(plain)}).groups) == 2


def test_a_rollouts_empty_mask_counts_only_for_one_that_acts():
    team = Team.of(dict.fromkeys("ab", masks.with_info_mask(rlzoo.Spaces(UNIT, Discrete(2)))))
    stack = {"observation": np.zeros((3, 1, 2, 1)), "action_mask": np.ones((3, 1, 2, 2), "i")}
    stack["action_mask"][1:, :, 1] = 0
    observation = {"alive": np.array([[[1, 1]], [[1, 0]], [[0, 1]]]), "groups": (stack,)}
    with pytest.raises(rlzoo.RunError, match=r"at its step 3, .* allows nothing for b"):
        check_masks(team, observation, 0)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    algorithm = MAPPO(sampler=Rollouts(2, 6), epochs=1, global_state=True, **LINEAR)
    folder = tmp_path_factory.mktemp("gates") / "run"
    return rlzoo.train(
        algorithm=algorithm,
        env=Gates,
        total_steps=24,
        eval_episodes=2,
        compile=False,
        run_dir=folder,
    )


@pytest.mark.slow
def test_a_loaded_policy_needs_masks_and_no_state(run):
    policy, game = rlzoo.load_policy(run, stochastic=True), Gates()
    seen, infos = game.reset(seed=5)
    first = seen
    while game.agents:
        given = {agent: info["action_mask"] for agent, info in infos.items()}
        seen, *_, infos = game.step(policy({a: seen[a] for a in game.agents}, action_mask=given))
    for given, message in [
        (None, "The policy of a was trained with action masks"),
        ({"a": [0, 0, 0]}, "The policy of a was given an action mask that allows nothing"),
        ({"a": [1, 1, 1], "free": [1]}, "The policy of free was trained without"),
        ({"A": [1, 1, 1]}, "Did you mean 'a'"),
        ([1, 1, 1], "a dict of action masks by agent"),
    ]:
        with pytest.raises(rlzoo.UsageError, match=message):
            policy({agent: first[agent] for agent in ("a", "free")}, given)


def test_a_policy_is_refused_where_its_team_has_no_masks(run):
    with pytest.raises(rlzoo.UsageError, match="trained with action masks"):
        rlzoo.evaluate(run, env=lambda: Gates("nowhere"))


@pytest.mark.slow
def test_maddpg_heeds_masks_in_the_warm_up_and_after():
    networks = {"policy_network": MLP(()), "critic_network": MLP(())}
    sizes = {"warmup_steps": 8, "batch_size": 4, "buffer": Replay(32), "sampler": Rollouts(2, 4)}
    trainer = started(MADDPG(global_state=True, **networks, **sizes), Gates, compile=False)
    assert sum(trainer.iterate().updates for _ in range(2)) > 0
    assert all(np.isfinite(x).all() for x in tf.nest.flatten(tensors(trainer)))


@pytest.mark.parametrize("place", ["info", "method of the agent"])
def test_workers_give_the_same_masks_and_states_and_resume_exactly(place, caplog):
    with Experiment(MAPPO(global_state=True), functools.partial(Gates, place)).world() as world:
        with contextlib.closing(RandomPlay(Rollouts(2, 3), world)) as play:
            play.start()
            play.collect()
            snapshot, here = play.snapshot(), play.collect()
        with contextlib.closing(RandomPlay(Rollouts(2, 3, 1), world)) as play:
            play.start(snapshot)
            there = play.collect()
    assert trees.digest(here) == trees.digest(there) and "restored" not in caplog.text
    times = (here[key]["state"][:, 0, 0].tolist() for key in ("observation", "next_observation"))
    assert list(times) == [[3, 0, 1], [4, 1, 2]]


def test_the_kit_takes_no_forbidden_action():
    report = rlzoo.check_env(Gates)
    assert report.passed and "with action masks" in str(report), str(report)


@pytest.mark.parametrize("twin", [Spread, SpeakerListener, Tag])
def test_a_twins_state_is_laid_out_as_its_originals(twin):
    with Experiment(MAPPO(global_state=True), twin).world() as world:
        compiled = world.example.observe(world.example.reset(KEY, 1))
        original = first_observation(world.make_python_env(), 0)
    for observation in (trees.take(compiled, 0), original):
        assert_array_equal(observation["state"], np.concatenate(observation["groups"], axis=None))


def test_only_critics_see_the_state():
    team = Team.of(dict.fromkeys("ab", rlzoo.Spaces(UNIT, Discrete(2))), Box(-9, 9))
    mappo = MAPPO(global_state=True, **LINEAR).with_spaces(team)
    state = mappo.init(KEY)
    seen = {"alive": tf.ones([2, 2], tf.int32), "groups": (tf.ones([2, 2, 1]),)}
    seen["state"] = tf.constant([[0.0], [1.0]])
    values = mappo.by_hand.critic_values(state, seen, None)
    assert_allclose(values[1] - values[0], state["params"]["value"][0][0]["kernel"][:, -1, 0], 1e-4)
    chances = mappo.act(mappo.policy_params(state, 0.0), seen, {}, None)[2]["log_prob"]
    assert_array_equal(*chances)


def test_an_environment_without_a_state_is_refused():
    with pytest.raises(rlzoo.UsageError, match=r"MAPPO.global_state needs .*state_space"):
        started(MAPPO(global_state=True), Shifts)
    promising = type("Promising", (Shifts,), {"state_space": UNIT, "metadata": {}})
    with pytest.raises(rlzoo.UsageError, match=r"does not define state\(\)"):
        started(MAPPO(global_state=True), promising)

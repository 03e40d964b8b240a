"""The opponent pool, and scores against fixed opponents."""

import functools
import json

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from game_toys import Scripted
from gymnasium.spaces import Box, Discrete, Tuple
from marks import exhaustive
from numpy.testing import assert_allclose
from toys import KEY, assert_same_run, rows, started, stop_at, tensors

import rlzoo
from rlzoo.algorithms.ippo import IPPO
from rlzoo.algorithms.mappo import MAPPO
from rlzoo.networks import GRU, MLP
from rlzoo.samplers import Rollouts
from rlzoo.spaces.teams import Team
from rlzoo.training.experiment import Experiment
from rlzoo.training.opponents import opponent_for

ONE = rlzoo.Spaces(Box(0, 9, (1,)), Discrete(2))
SMALL = {"policy_network": MLP((8,)), "value_network": MLP((8,)), "epochs": 2}
# Each player takes 1 from the other by action 0, and 2 by action 1.
DUEL = functools.partial(Scripted, [("a", (1, -1)), ("b", (-1, 1))])


@pytest.mark.parametrize(
    ("agents", "sides"),
    [
        (["player_0", "player_1"], [[1, 0], [0, 1]]),
        (["red_0", "blue_0", "red_1"], [[1, 0, 1], [0, 1, 0]]),
        ([0, 1], [[1, 0], [0, 1]]),
    ],
)
def test_names_tell_the_sides(agents, sides):
    assert Team.of(dict.fromkeys(agents, ONE)).sides.tolist() == sides


def pool_case(**settings):
    pool = rlzoo.OpponentPool(**settings)
    ippo = IPPO(opponents=pool, **SMALL).with_spaces(Team.of({"a": ONE, "b": ONE}))
    return pool, ippo, ippo.init(KEY)


@pytest.mark.parametrize(
    ("outcomes", "gain"),
    [([1.0], 0.2403), ([0.5], -0.2597), ([-1.0], 0.0), ([1.0, -1.0, 0.0], 0.2403 - 0.7603)],
)
def test_elo_on_worked_numbers(outcomes, gain):
    pool, _, state = pool_case(size=2)
    state["opponents"] |= {"rating": tf.constant(1400.0), "playing": tf.constant(1)}
    state, outputs = pool.rate(state, {"outcome": tf.constant([outcomes])}, KEY)
    assert_allclose(outputs["elo"] - 1400, gain, atol=3e-4)
    assert_allclose(state["opponents"]["ratings"] - 1200, [0, -gain], atol=3e-4)
    assert state["opponents"]["playing"] == 0, "No other snapshot has been taken."


def test_the_k_factor_is_the_stake_of_a_game_between_equals():
    pool, _, state = pool_case(k_factor=32.0)
    assert pool.rate(state, {"outcome": tf.constant([[1.0]])}, KEY)[1]["elo"] == 1200 + 16


def test_a_snapshot_replaces_the_oldest_and_takes_the_rating_along():
    pool, ippo, state = pool_case(size=3)
    for number in (1.0, 2.0, 3.0, 4.0):
        state["params"] = tf.nest.map_structure(lambda x, n=number: 0 * x + n, state["params"])
        state["opponents"]["rating"] = tf.constant(number)
        state, _ = pool.take_snapshot(ippo.actor, state, {"progress": tf.constant(0.0)}, KEY)
    kept = state["opponents"]
    assert kept["ratings"].numpy().tolist() == [4, 2, 3]
    for leaf in tf.nest.flatten(kept["snapshots"]["policy"]):
        assert leaf.numpy().reshape(3, -1)[:, 0].tolist() == [4, 2, 3]


@pytest.mark.slow
def test_a_snapshot_plays_the_other_side_and_its_moves_are_no_samples():
    pool = rlzoo.OpponentPool(latest_share=0.25)
    # Games straddle these rollouts, so that moves are carried over.
    ippo = IPPO(opponents=pool, sampler=Rollouts(32, 5), learning_rate=0.0, **SMALL)
    trainer = started(ippo, DUEL)
    state = tensors(trainer)
    state["params"]["policy"][0]["network"][-1]["bias"][..., 1] = 99
    state["opponents"]["snapshots"]["policy"][0]["network"][-1]["bias"][..., 0] = 99
    state["opponents"]["count"] += 1
    trainer.state.restore(state)
    for _ in range(2):
        trainer.iterate()
    steps = tensors(trainer, "buffer0")
    acts, learns, action = steps["observation"]["alive"] > 0, steps["learns"], steps["action"][0]
    assert (action[acts] == learns[acts]).all()
    assert (action[steps["moves"]["opens"]] == 1).all() and steps["moves"]["opens"][0, :, 0].any()
    shares = [(learns[0] == seats).all(-1).mean() for seats in ([1, 1], [1, 0], [0, 1])]
    assert sum(shares) == 1 and min(shares) > 0.1
    is_rated = steps["terminated"].all(-1) & ~learns.all(-1)
    assert (steps["outcome"] == np.where(is_rated, 1, -1)).all()
    assert tensors(trainer)["opponents"]["rating"] > 1_220


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "workers"),
    [("pettingzoo:classic/tictactoe-v3", 1), exhaustive("rlzoo.compiled:Tag", 0)],
)
def test_the_pool_resumes_exactly_with_memory_in_turns_and_at_once(env, workers):
    pool, memory = rlzoo.OpponentPool(size=2, snapshot_every=20), GRU(4, sequence_length=5)
    mappo = MAPPO(opponents=pool, memory=memory, sampler=Rollouts(2, 5, workers), **SMALL)
    settings = {"algorithm": mappo, "env": env, "total_steps": 120, "eval_every": 0}
    rlzoo.train(run_dir="whole", **settings)
    assert not rlzoo.train(run_dir="broken", callbacks=[stop_at(50)], **settings).finished
    rlzoo.resume("broken", callbacks=[])
    assert_same_run("whole", "broken")
    assert float(rows("whole")[-1]["train/elo"]) != 1_200
    agents = rlzoo.load_policy("whole").possible_agents
    assert set(rlzoo.evaluate("whole", 2).mean_return_by_agent) == {*agents}


@pytest.mark.slow
def test_self_play_learns_and_is_scored_against_fixed_opponents(command):
    settings = {"env": "game_toys:Scripted", "env_kwargs": {"turns": DUEL.args[0]}}
    ippo = IPPO(sampler=Rollouts(8, 16), learning_rate=1e-2, **SMALL)
    rlzoo.train(algorithm=ippo, run_dir="good", total_steps=3_000, metric="win_rate", **settings)
    assert float(rows("good")[-1]["eval/loss_rate"]) == 0 < float(rows("good")[-1]["eval/return"])

    against_chance = rlzoo.evaluate("good", 200)
    assert against_chance.opponent == "a random player" and against_chance.loss_rate == 0
    assert against_chance.mean_return == against_chance.win_rate == pytest.approx(0.5, abs=0.1)
    assert min(against_chance.mean_return_by_agent.values()) > 0.3
    assert rlzoo.evaluate("good", 4, opponent="self").mean_return_by_agent == {"a": 0, "b": 0}

    reversed_pay = {"turns": [("a", (-1, 1)), ("b", (1, -1))]}
    settings |= {"env_kwargs": reversed_pay, "eval_every": 0}
    rlzoo.train(algorithm=ippo, run_dir="meek", total_steps=3_000, **settings)
    status, output, _ = command("evaluate", "good", "--opponent", "meek", "--json")
    match = json.loads(output)
    assert status == 0 and (match["opponent"], match["win_rate"]) == ("meek", 1)
    assert match["mean_return_by_agent"] == {"a": 1, "b": 1}

    pooled = MAPPO(opponents=rlzoo.OpponentPool(snapshot_every=16), sampler=Rollouts(2, 8), **SMALL)
    rlzoo.train(algorithm=pooled, run_dir="pooled", total_steps=160, **settings)
    rlzoo.train(
        algorithm=pooled, run_dir="on", total_steps=16, initial_weights="pooled", **settings
    )
    assert float(rows("pooled")[-1]["train/elo"]) != 1_200 == float(rows("on")[-1]["train/elo"])

    together = {"turns": [("a", (1, 1)), ("b", (1, 1))]}
    cooperative = rlzoo.evaluate("good", 2, env_kwargs=together)
    assert cooperative.mean_return == 4 and not hasattr(cooperative, "opponent")

    rlzoo.train(algorithm=ippo, env="openspiel:kuhn_poker", run_dir="poker", total_steps=1)
    with pytest.raises(rlzoo.UsageError, match="poker was trained for player_0"):
        rlzoo.evaluate("good", opponent="poker")
    assert rlzoo.evaluate("poker", 5) == rlzoo.evaluate("poker", 5, opponent="random")


@pytest.mark.parametrize(
    ("env", "is_contest"),
    [
        ("pettingzoo:classic/rps-v2", True),
        ("openspiel:chinese_checkers", True),
        ("openspiel:tiny_hanabi", False),
        ("rlzoo.tasks:Relay-v0", False),
    ],
)
def test_games_in_which_sides_compete_are_scored_against_a_random_player(env, is_contest):
    with Experiment(IPPO(), env).world() as world:
        assert bool(opponent_for("auto", IPPO(), world)) == is_contest


class Pennies(gymnasium.Env):
    """One round at once. The second player earns `factor` times what the first does, and `more`."""

    observation_space, action_space = Tuple([ONE.observation] * 2), Tuple([ONE.action] * 2)

    def __init__(self, factor, more):
        self.factor, self.more = factor, more

    def reset(self, *, seed=None, options=None):
        return np.zeros((2, 1), np.float32), {}

    def step(self, action):
        won = 0.1 if action[0] == action[1] else -0.1
        return self.reset()[0], [won, self.factor * won + self.more], True, False, {}


@pytest.mark.parametrize(
    ("factor", "more", "is_contest"),
    [(-1, 0, True), (-1, 0.7, True), (-2, 0, False), (1, 0, False)],
)
def test_so_is_a_users_own_game_whose_mean_return_cannot_change(factor, more, is_contest):
    with Experiment(IPPO(), functools.partial(Pennies, factor, more)).world() as world:
        assert bool(opponent_for("auto", IPPO(), world)) == is_contest


@pytest.mark.slow
def test_an_opponent_need_not_have_been_trained_with_the_global_state():
    settings = {"env": "rlzoo.compiled:SpeakerListener", "total_steps": 1, "compile": False}
    for name, has_state in {"with": True, "without": False}.items():
        mappo = MAPPO(global_state=has_state, sampler=Rollouts(1, 2), **SMALL)
        rlzoo.train(algorithm=mappo, run_dir=name, eval_every=0, **settings)
    for run, other in ("with", "without"), ("without", "with"):
        assert rlzoo.evaluate(run, 2, opponent=other).draw_rate == 1

"""PettingZoo's AEC environments and OpenSpiel's games."""

import functools

import numpy as np
import pytest
import shimmy
from game_toys import Scripted
from hypothesis import given
from hypothesis import strategies as st
from pettingzoo.utils import OrderEnforcingWrapper

import rlzoo
from rlzoo.environments.factory import make_env

TICTACTOE = "pettingzoo:classic/tictactoe-v3"


def play(env, moves, seed=0):
    """Each step's mover, rewards, terminations and truncations, and the last observation."""
    observation, steps = env.reset(seed=seed)[0], []
    for move in moves:
        (mover,) = np.flatnonzero(observation["alive"])
        observation, *outcome, _ = env.step((np.full(2, move),))
        steps.append([mover, *(x.tolist() for x in outcome)])
    return *map(list, zip(*steps, strict=True)), observation


@pytest.mark.parametrize(
    "source",
    [
        TICTACTOE,
        "openspiel:tic_tac_toe",
        lambda: shimmy.OpenSpielCompatibilityV0(game_name="tic_tac_toe"),
    ],
)
def test_a_won_game_pays_each_player_once_and_dead_turns_are_no_steps(source):
    movers, rewards, terminated, *_ = play(make_env(source, {}, ()), [0, 3, 1, 4, 2])
    assert movers == [0, 1, 0, 1, 0] and rewards == [[0, 0]] * 4 + [[1, -1]]
    assert terminated == [[False, False]] * 4 + [[True, True]]


def test_an_illegal_move_sets_both_flags_and_is_a_termination():
    _, rewards, terminated, truncated, _ = play(make_env(TICTACTOE, {}, ()), [0, 0])
    assert (rewards[-1], terminated[-1], truncated[-1]) == ([0, -1], [True] * 2, [False] * 2)


PAID = st.tuples(st.integers(-3, 3), st.integers(-3, 3))


@given(st.lists(st.tuples(st.sampled_from("ab"), PAID), min_size=1, max_size=8))
def test_players_need_not_alternate_and_every_reward_arrives_in_its_step(turns):
    env = make_env(functools.partial(Scripted, turns), {}, ())
    movers, rewards, terminated, *_ = play(env, [0] * len(turns))
    assert movers == ["ab".index(mover) for mover, _ in turns]
    assert rewards == [list(paid) for _, paid in turns]
    assert list(map(all, terminated)) == [False] * (len(turns) - 1) + [True]


def test_a_truncation_leaves_each_player_a_final_observation():
    env = make_env(Scripted, {"turns": [("a", (0, 0)), ("b", (0, 0))], "truncates": True}, ())
    *_, terminated, truncated, last = play(env, [0, 0])
    assert (terminated[-1], truncated[-1]) == ([False] * 2, [True] * 2)
    assert last["groups"][0].tolist() == [[2], [2]]


def test_a_game_whose_two_accounts_of_a_reward_differ_is_refused():
    env = make_env(Scripted, {"turns": [("a", (1, 0))] * 3, "zeroes": False}, ())
    with pytest.raises(rlzoo.UsageError, match=r"has paid a 1, and last\(\) says 2"):
        play(env, [0, 0])


def test_so_is_one_that_tells_its_last_reward_in_only_one_way():
    game = Scripted([("a", (1, -1))])
    game._accumulate_rewards = lambda: None
    with pytest.raises(rlzoo.UsageError, match=r"has paid a 1, and last\(\) says 0"):
        play(make_env(lambda: game, {}, ()), [0])


def test_poker_shows_the_information_state_and_its_seed_deals_the_cards():
    env = make_env("openspiel:leduc_poker", {}, ())
    hands = [env.reset(seed=seed)[0]["groups"][0][0].tobytes() for seed in [0, *range(60)]]
    assert len(hands[0]) == 4 * 30 and hands[0] == hands[1] and len(set(hands)) == 6


def test_shimmys_kuhn_poker_is_played_to_its_end():
    make = functools.partial(shimmy.OpenSpielCompatibilityV0, game_name="kuhn_poker")
    _, rewards, _, truncated, _ = play(make_env(make, {}, ()), [0, 1, 1])
    assert sorted(rewards[-1]) == [-2, 2] and not np.any(truncated)
    with pytest.raises(rlzoo.UsageError, match="Use --env openspiel:kuhn_poker"):
        make_env(lambda: OrderEnforcingWrapper(make()), {}, ())


def test_a_simultaneous_game_of_openspiels_has_all_act_at_once():
    env = make_env("openspiel:matrix_rps", {}, ())
    assert env.reset(seed=0)[0]["alive"].tolist() == [1, 1]
    assert env.step((np.array([0, 1]),))[1].tolist() == [-1, 1]


@pytest.mark.parametrize("form", [("kuhn_poker(players=3)", {}), ("kuhn_poker", {"players": 3})])
def test_a_games_parameters_are_in_its_name_or_its_arguments(form):
    assert len(make_env(f"openspiel:{form[0]}", form[1], ()).team.agents) == 3


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (f"--algorithm qmix --env {TICTACTOE}", ["QMIX", "take turns", ": ippo, mappo."]),
        (f"--algorithm dqn --env {TICTACTOE}", ["one agent", ": ippo, mappo."]),
        ("--algorithm ippo --env openspiel:khun_poker", ["kuhn_poker"]),
        ("--algorithm ippo --env openspiel:kuhn_poker(seats=3)", ["cannot load", "seats"]),
        ("--algorithm ippo --env pettingzoo:classic/tictactoe-v9", ["tictactoe-v3"]),
        ("--algorithm rl2 --env CartPole-v1", ["family of tasks"]),
        (
            "--algorithm ppo --env CartPole-v1 --gin_param train.eval_opponent='random'",
            ["train.eval_opponent needs a game of several agents"],
        ),
    ],
)
def test_what_does_not_fit_is_refused(command, arguments, words):
    status, _, errors = command("train", *arguments.split())
    assert status == 2 and all(word in errors for word in words), errors


@pytest.mark.parametrize(
    "name", [TICTACTOE, "pettingzoo:classic/connect_four-v3", "openspiel:negotiation"]
)
def test_they_pass_the_check_of_environments(name):
    assert (report := rlzoo.check_env(name)).passed, str(report)

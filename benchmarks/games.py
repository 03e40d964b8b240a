"""How well a run plays, by measures that a random opponent cannot give.

python benchmarks/games.py lost_lines runs/games/ippo_tictactoe/seed?
python benchmarks/games.py against_blocker runs/games/ippo_connect_four/seed?
python benchmarks/games.py exploitability --game kuhn_poker runs/games/ippo_kuhn_poker/seed?
"""

import argparse
import functools

import numpy as np
import pettingzoo
from open_spiel.python import policy as spiel_policy
from open_spiel.python.algorithms import exploitability as spiel_exploitability

import rlzoo
from rlzoo.environments import open_spiel
from rlzoo.policies.loaded import LoadedPolicy


def lost_lines(policy: LoadedPolicy) -> dict[str, int]:
    """For each seat of tic-tac-toe, how many lines of replies beat the greedy policy."""
    env = pettingzoo.make("aec", "classic/tictactoe-v3")

    def lost(seat: str, moves: tuple[int, ...]) -> int:
        env.reset()
        for move in moves:
            env.step(move)
        if env.terminations[seat]:
            return int(env.rewards[seat] < 0)
        seen = env.observe(mover := env.agent_selection)
        replies = (
            policy({seat: seen}).values() if mover == seat else seen["action_mask"].nonzero()[0]
        )
        return sum(lost(seat, (*moves, int(move))) for move in replies)

    return {seat: lost(seat, ()) for seat in env.possible_agents}


def against_blocker(policy: LoadedPolicy, games: int = 1_000) -> float:
    """The greedy policy's share of wins at Connect Four, in alternate seats. Its opponent wins at
    once if it can, and else draws among the moves that allow no win at once."""
    game = open_spiel.load("connect_four", egocentric_obs_tensor=True)
    generator, wins = np.random.default_rng(0), 0

    def wins_at_once(state) -> list[int]:
        mover = state.current_player()
        return [a for a in state.legal_actions() if state.child(a).returns()[mover] > 0]

    for index in range(games):
        state, seat = game.game.new_initial_state(), index % 2
        while not state.is_terminal():
            if state.current_player() == seat:
                (move,) = policy(*_seen(game, state)).values()
            else:
                legal = state.legal_actions()
                safe = [a for a in legal if not wins_at_once(state.child(a))]
                move = generator.choice(wins_at_once(state) or safe or legal)
            state.apply_action(int(move))
        wins += state.returns()[seat] > 0
    return wins / games


def exploitability(policy: LoadedPolicy, game: str) -> float:
    """What a best response wins from the sampled policy, as the mean over the seats."""
    env = open_spiel.load(game)
    table = spiel_policy.TabularPolicy(env.game)
    seen = zip(*(_seen(env, state) for state in table.states), strict=True)
    for row, chances in enumerate(policy.batch.probabilities(*map(list, seen))):
        (own,) = chances.values()
        table.action_probability_array[row] = own / own.sum(dtype=float)
    return float(spiel_exploitability.exploitability(env.game, table))


def _seen(env: open_spiel.OpenSpiel, state) -> tuple[dict, dict]:
    observations, infos = env.shown(state)
    return observations, {agent: info["action_mask"] for agent, info in infos.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    measures = {x.__name__: x for x in (lost_lines, against_blocker, exploitability)}
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--game", help="OpenSpiel's name of it, for exploitability")
    parser.add_argument("runs", nargs="+")
    arguments = parser.parse_args()
    measure = measures[arguments.measure]
    measure = functools.partial(measure, game=arguments.game) if arguments.game else measure
    for run in arguments.runs:
        print(run, measure(rlzoo.load_policy(run)))

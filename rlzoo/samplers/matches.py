"""Scoring a team's policy against a fixed opponent, from each side of the game in turn."""

import dataclasses
import itertools
from collections.abc import Sized
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.environments.factory import Env
from rlzoo.maths import trees
from rlzoo.maths.trees import Tree
from rlzoo.samplers.episodes import child_seed
from rlzoo.samplers.evaluation import EpisodeEvaluator, TeamEvaluation, play_episodes
from rlzoo.samplers.trained_policy import TrainedPolicy
from rlzoo.spaces import blank, structure
from rlzoo.spaces.teams import Team

_TRIAL_GAMES, _TRIAL_STEPS, _OPPOSED = 40, 1_000, -0.5
_STEPS_IN_ALL, _ROUNDING = 4_000, 1e-5


@dataclasses.dataclass(frozen=True)
class MatchEvaluation(TeamEvaluation):
    """A game's return is that of the policy's side.

    Attributes:
        opponent: Whom it played.
        win_rate: The share of games in which every other side's return was lower.
        draw_rate: The share in which the best other side's was equal.
        loss_rate: The rest.
    """

    opponent: str
    win_rate: float
    draw_rate: float
    loss_rate: float

    def metrics(self) -> dict[str, list[float]]:
        rates = {name: getattr(self, name) for name in ("win_rate", "draw_rate", "loss_rate")}
        return super().metrics() | {f"eval/{k}": [x] * len(self.returns) for k, x in rates.items()}

    def summary(self, unit: str = "games") -> str:
        return (
            f"{super().summary(unit)}\nAgainst {self.opponent}: {self.win_rate:.1%} won, "
            f"{self.draw_rate:.1%} drawn, {self.loss_rate:.1%} lost"
        )


class MatchEvaluator(EpisodeEvaluator):
    def run(self, params: Tree, interrupts: Sized = ()) -> MatchEvaluation:
        self._policy.load(params)
        trial, team = self._trial, self._policy.spaces
        assert trial.opponent and isinstance(team, Team)
        both: Any = _Seated(team, self._policy, trial.opponent.player)
        games = play_episodes(both, self._env, trial.seeds, trial.max_steps, interrupts, self._keys)
        side = np.arange(len(trial.seeds)) % len(team.sides)
        is_own = np.eye(len(team.sides), dtype=bool)[side]
        by_side = games.totals @ team.sides.T / team.sides.sum(axis=1)
        ours, theirs = by_side[is_own], by_side.max(axis=1, where=~is_own, initial=-np.inf)
        margin = np.where(np.isclose(ours, theirs, rtol=1e-9, atol=0), 0, ours - theirs)
        return MatchEvaluation(
            *(float(ours.mean()), ours.tolist(), games.lengths, games.cut_off),
            games.means_by_agent(team.agents, team.sides[side]),
            trial.opponent.name,
            *(float(x.mean()) for x in (margin > 0, margin == 0, margin < 0)),
            info=games.info,
        )


def is_competitive(player: TrainedPolicy, env: Env) -> bool:
    """Whether the first side tends to earn less in the games in which the others earn more."""
    team = player.spaces
    assert isinstance(team, Team)
    totals = play_episodes(player, env, range(_TRIAL_GAMES), _TRIAL_STEPS).totals
    first, others = (totals[:, seats].mean(axis=1) for seats in (team.sides[0], ~team.sides[0]))
    return bool(first.std() and others.std() and np.corrcoef(first, others)[0, 1] < _OPPOSED)


def is_constant_sum(player: TrainedPolicy, env: Env) -> bool:
    """Whether returns vary from game to game and their sum does not. Two games refute most."""
    games, steps = list[np.ndarray](), 0.0
    while len(games) < _TRIAL_GAMES and steps < _STEPS_IN_ALL:
        played = play_episodes(player, env, [len(games)], _TRIAL_STEPS)
        games.append(played.totals[0])
        steps += played.lengths[0]
        if np.ptp(np.sum(games, axis=1)) > _ROUNDING * np.abs(games).max():
            return False
    return bool(np.ptp(games, axis=0).max() > _ROUNDING * np.abs(games).max())


class _Seated:
    """Two policies as one, of which the first moves on to the next side with each game."""

    def __init__(self, team: Team, own: TrainedPolicy, other: TrainedPolicy) -> None:
        self.spaces, self._own, self._other = team, own, other
        state = getattr(other.spaces, "state", None)
        # No policy reads a state, but one that was trained with it has a place for it.
        self._state = (
            {} if state is None else {"state": tf.nest.map_structure(blank, structure(state))}
        )
        self._sides = itertools.cycle(team.sides)

    def reset(self, seed: int) -> None:
        self._seats = next(self._sides)
        self._own.reset(seed)
        self._other.reset(child_seed(seed, 0))

    def give_reward(self, reward: Any) -> None:
        """No team's policy reads one."""

    def __call__(self, observation: Tree) -> Tree:
        is_ours = self._seats[observation["alive"] > 0]
        if is_ours.all():
            return self._own(observation)
        theirs = self._other(trees.subset(observation, ("alive", "groups")) | self._state)
        if not is_ours.any():
            return theirs

        def chosen(seats: np.ndarray, own: Tree, other: Tree) -> Tree:
            return tf.nest.map_structure(lambda x, y: np.where(seats, x.T, y.T).T, own, other)

        seats = (self._seats[group.places] for group in self.spaces.groups)
        return tuple(map(chosen, seats, self._own(observation), theirs))

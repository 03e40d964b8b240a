"""Scoring a policy: whole episodes, one after another, by their raw rewards."""

import abc
import dataclasses
import math
import statistics
from collections.abc import Iterable, Sequence, Sized
from typing import Any

import numpy as np

from rlzoo.core.errors import RunError, UsageError
from rlzoo.core.metrics import INFO
from rlzoo.environments.factory import Env, first_observation
from rlzoo.environments.seeds import stepping
from rlzoo.environments.wrappers import play_whole_games, raw_reward
from rlzoo.maths.trees import Tree
from rlzoo.samplers.infos import InfoValues, over_episodes
from rlzoo.samplers.trained_policy import BadObservation, TrainedPolicy
from rlzoo.spaces import Agent

MOST_EPISODES = 1_000_000


def check_episodes(count: int) -> None:
    if not 1 <= count <= MOST_EPISODES:
        raise UsageError(
            f"The number of episodes must be from 1 to {MOST_EPISODES:,}, not {count}."
        )


@dataclasses.dataclass(frozen=True)
class Opponent:
    name: str
    player: TrainedPolicy


@dataclasses.dataclass(frozen=True)
class Trial:
    """What an evaluation is to be. There is a seed for each episode, or for each task.

    `filmed` is an environment that puts all that is played in it into a video. An `opponent`
    plays all sides of a game but one.
    """

    seeds: Sequence[int]
    max_steps: int
    stochastic: bool = False
    adaptation_steps: int | None = None
    filmed: Env | None = None
    opponent: Opponent | None = None


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The outcome of some episodes.

    Attributes:
        mean_return: The mean of `returns`.
        returns: Each episode's undiscounted sum of the environment's own rewards.
        lengths: Each episode's steps.
        cut_off: How many were ended by `train.eval_max_steps`.
        info: The mean over them of each key of `train.log_info`, and of any `is_success`.
    """

    mean_return: float
    returns: list[float]
    lengths: list[float]
    cut_off: int
    info: dict[str, float] = dataclasses.field(default_factory=dict, kw_only=True)

    def metrics(self) -> dict[str, list[float]]:
        cut_off = {"eval/cut_off": [float(self.cut_off)]} if self.cut_off else {}
        # As many as there are episodes, so that each weighs the same as in the other columns.
        told = {key: x for key, x in self.info.items() if not math.isnan(x)}
        own = {f"eval/{INFO}{key}": [x] * len(self.lengths) for key, x in told.items()}
        return {"eval/return": self.returns, "eval/length": self.lengths, **cut_off, **own}

    def summary(self, unit: str = "episodes") -> str:
        returns = self.returns
        return (
            f"Mean return {self.mean_return:,.2f} over {len(returns)} {unit} (deviation "
            f"{statistics.pstdev(returns):,.2f}, from {min(returns):,.2f} to {max(returns):,.2f})"
        ) + "".join(f"\nMean {key} {value:,.4g}" for key, value in self.info.items())


@dataclasses.dataclass(frozen=True)
class TeamEvaluation(Evaluation):
    """An episode's return is the mean over the agents that acted or were paid in it.

    Attributes:
        mean_return_by_agent: Each agent's own, by its name.
    """

    mean_return_by_agent: dict[Agent, float]

    def metrics(self) -> dict[str, list[float]]:
        by_agent = self.mean_return_by_agent.items()
        return super().metrics() | {f"eval/return/{agent}": [value] for agent, value in by_agent}

    def summary(self, unit: str = "episodes") -> str:
        lines = [f"  {agent}: {value:,.2f}" for agent, value in self.mean_return_by_agent.items()]
        return "\n".join([super().summary(unit), *lines])


class Interrupted(Exception):
    """The episodes were given up."""


class Evaluator(abc.ABC):
    """Holds one trial, so that scores differ by the parameters alone."""

    @abc.abstractmethod
    def run(self, params: Tree, interrupts: Sized = ()) -> Evaluation:
        """Raises `Interrupted` soon after `interrupts` holds anything."""

    def pictures(self) -> dict[str, np.ndarray]:
        """What to show of the last run, each as [height, width] from 0 for black to 1."""
        return {}

    @abc.abstractmethod
    def close(self) -> None: ...


class EpisodeEvaluator(Evaluator):
    def __init__(
        self, policy: TrainedPolicy, env: Env, trial: Trial, log_info: Sequence[str]
    ) -> None:
        self._policy, self._env, self._trial, self._keys = policy, env, trial, log_info

    def run(self, params: Tree, interrupts: Sized = ()) -> Evaluation:
        self._policy.load(params)
        trial = self._trial
        return run_episodes(
            self._policy, self._env, trial.seeds, trial.max_steps, interrupts, self._keys
        )

    def close(self) -> None:
        self._env.close()


@dataclasses.dataclass(frozen=True)
class Episodes:
    """`totals` and `took_part` are [episode, agent]."""

    totals: np.ndarray
    took_part: np.ndarray
    lengths: list[float]
    cut_off: int
    info: dict[str, float]

    def means_by_agent(self, agents: Sequence[Agent], counted: np.ndarray) -> dict[Agent, float]:
        columns = zip(agents, self.totals.T, counted.T, strict=True)
        return {agent: float(own[there].mean()) for agent, own, there in columns if there.any()}


def run_episodes(
    policy: TrainedPolicy,
    env: Env,
    seeds: Iterable[int],
    max_steps: int,
    interrupts: Sized = (),
    log_info: Sequence[str] = (),
) -> Evaluation:
    played = play_episodes(policy, env, seeds, max_steps, interrupts, log_info)
    returns = np.mean(played.totals, axis=1, where=played.took_part)
    outcome = float(returns.mean()), returns.tolist(), played.lengths, played.cut_off
    if not (agents := policy.spaces.agents):
        return Evaluation(*outcome, info=played.info)
    by_agent = played.means_by_agent(agents, played.took_part)
    return TeamEvaluation(*outcome, by_agent, info=played.info)


def play_episodes(
    policy: TrainedPolicy,
    env: Env,
    seeds: Iterable[int],
    max_steps: int,
    interrupts: Sized = (),
    log_info: Sequence[str] = (),
) -> Episodes:
    play_whole_games(env)
    lengths: list[float] = []
    told, totals, took_part, cut_off = [], [], [], 0
    for episode, seed in enumerate(seeds):
        infos = InfoValues(log_info, policy.spaces.agents)
        with stepping(env):
            played = _play(policy, env, episode, seed, max_steps, interrupts, infos)
        total, acted, length, done = played
        told.append(infos.by_copy()[0])
        totals.append(total)
        took_part.append(acted)
        lengths.append(length)
        cut_off += not done
    info = over_episodes(told, log_info)
    return Episodes(np.array(totals), np.array(took_part), lengths, cut_off, info)


def _play(
    policy: TrainedPolicy,
    env: Env,
    episode: int,
    seed: int,
    max_steps: int,
    interrupts: Sized,
    infos: InfoValues,
) -> tuple[np.ndarray, np.ndarray, int, bool]:
    """Each agent's return and whether it took part, the length, and whether the episode ended."""
    spaces = policy.spaces
    policy.reset(seed)
    observation, length, done = first_observation(env, seed), 0, False
    # One agent's are plain numbers, since each call of NumPy costs a tenth of a small task's step.
    is_team = bool(spaces.agents)
    total: Any = np.zeros(len(spaces.agents)) if is_team else 0.0
    took_part: Any = np.zeros_like(total, bool) if is_team else True
    while not done and length < max_steps:
        if interrupts:
            raise Interrupted
        try:
            action = policy(observation)
        except BadObservation as error:
            raise RunError(f"Evaluation episode {episode}, after step {length}: {error}") from None
        if is_team:
            took_part |= spaces.alive(observation)
        observation, reward, terminated, truncated, info = env.step(action)
        policy.give_reward(reward)
        reward, length = raw_reward(reward, info), length + 1
        total += reward
        if infos.keys:
            infos.add([info])
        if is_team:
            took_part |= total != 0
            done, is_finite = np.logical_or(terminated, truncated).all(), np.isfinite(total).all()
        else:
            done, is_finite = terminated or truncated, math.isfinite(total)
        if not is_finite:
            raise RunError(
                f"Evaluation episode {episode}, at step {length}, gave {reward} as its reward."
            )
    infos.end(info)
    return np.ravel(total), np.ravel(took_part), length, bool(done)

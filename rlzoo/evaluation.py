"""Scoring a policy: whole episodes, one after another, by their raw rewards."""

import dataclasses
import math
from collections.abc import Iterable, Sized

import numpy as np

from rlzoo.environments.making import Env
from rlzoo.errors import RunError
from rlzoo.policy import BadObservation, TrainedPolicy
from rlzoo.samplers.copies import first_observation


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The outcome of some episodes. `cut_off` of them were ended by `train.eval_max_steps`."""

    mean_return: float
    returns: list[float]
    lengths: list[int]
    cut_off: int


class Interrupted(Exception):
    """The episodes were given up."""


def run_episodes(
    policy: TrainedPolicy,
    env: Env,
    seeds: Iterable[int],
    max_steps: int,
    signals: Sized = (),
) -> Evaluation:
    """Raises `Interrupted` as soon as `signals` holds anything."""
    returns, lengths, cut_off = [], [], 0
    for episode, seed in enumerate(seeds):
        policy.reset(seed)
        observation, total, length, done = first_observation(env, seed), 0.0, 0, False
        while not done and length < max_steps:
            if signals:
                raise Interrupted
            try:
                action = policy(observation)
            except BadObservation as error:
                raise RunError(
                    f"Evaluation episode {episode}, after step {length}: {error}"
                ) from None
            observation, reward, terminated, truncated, _ = env.step(action)
            total += np.asarray(reward, float).item()
            length, done = length + 1, bool(terminated or truncated)
            if not math.isfinite(total):
                raise RunError(
                    f"Evaluation episode {episode}, at step {length}, gave {reward} as its reward."
                )
        returns.append(total)
        lengths.append(length)
        cut_off += not done
    return Evaluation(float(np.mean(returns)), returns, lengths, cut_off)

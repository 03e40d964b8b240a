"""Scoring an abstraction against an environment's true states, and drawing it."""

import collections
import copy
import dataclasses
import math
from collections.abc import Callable, Hashable, Sequence, Sized
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.core.errors import UsageError
from rlzoo.environments.factory import Env
from rlzoo.environments.observations import ObservationReader
from rlzoo.environments.seeds import stepping
from rlzoo.maths import trees
from rlzoo.maths.compilation import Compiled
from rlzoo.maths.trees import Tree
from rlzoo.samplers.evaluation import Evaluation, Evaluator, Interrupted, Trial
from rlzoo.spaces import Spaces, masks

_MOST_SAMPLES, _MOST_SAMPLE_BYTES, _LEAST_EPISODES = 12_000, 2**28, 200
_BATCH = 256
_MOST_TILES, _TILE_PIXELS = 256, 64


@dataclasses.dataclass(frozen=True)
class AbstractionEvaluation(Evaluation):
    """It also tells how well the abstract states match the environment's true ones.

    Attributes:
        purity: The share of probability that lies with its abstract state's commonest true state.
        states_used: How many abstract states are the likeliest for some observation.
    """

    purity: float
    states_used: int

    def metrics(self) -> dict[str, list[float]]:
        scores = {"eval/purity": [self.purity], "eval/states_used": [float(self.states_used)]}
        return super().metrics() | scores

    def summary(self, unit: str = "episodes") -> str:
        scores = f"Purity {self.purity:.3f}, with {self.states_used} abstract states in use"
        return f"{super().summary(unit)}\n{scores}"


class AbstractionEvaluator(Evaluator):
    """Adds to the scores of `episodes`. `assign(params, observation)` gives p(k | s).

    The observations are those of random play, so that they do not depend on what was learnt.
    """

    def __init__(
        self,
        episodes: Evaluator,
        env: Env,
        spaces: Spaces,
        trial: Trial,
        assign: Callable[[Tree, Tree], tf.Tensor],
        params: Tree,
    ) -> None:
        self._episodes, self._env, self._spaces, self._trial = episodes, env, spaces, trial
        inputs = [trees.spec_of(params), trees.batched(spaces.observation_spec, _BATCH)]
        self._assign = Compiled(assign, inputs, compile=True)
        self._leaves: list[np.ndarray] = []
        self._labels: list[Hashable] = []
        self._p = np.zeros((0, 0))

    def run(self, params: Tree, interrupts: Sized = ()) -> Evaluation:
        evaluation = self._episodes.run(params, interrupts)
        if not self._leaves:
            with stepping(self._env):
                self._leaves, self._labels = self._wander(interrupts)
        count, weights = len(self._labels), tf.nest.flatten(params)
        batches = np.arange(math.ceil(count / _BATCH) * _BATCH).reshape(-1, _BATCH) % count
        found = [self._assign([*weights, *(x[rows] for x in self._leaves)])[0] for rows in batches]
        self._p = np.concatenate(found)[:count]
        if None in self._labels:
            return evaluation
        used = len(np.unique(self._p.argmax(axis=1)))
        scores = {**vars(evaluation), "purity": purity(self._p, self._labels), "states_used": used}
        return AbstractionEvaluation(**scores)

    def pictures(self) -> dict[str, np.ndarray]:
        largest = max(self._leaves, key=lambda leaf: leaf[0].size)
        pictures = {"abstraction/mean_observations": _gallery(self._p.argmax(axis=1), largest)}
        if None not in self._labels:
            pictures["abstraction/true_states"] = _confusion(_masses(self._p, self._labels))
        return pictures

    def close(self) -> None:
        self._episodes.close()
        self._env.close()

    def _wander(self, interrupts: Sized) -> tuple[list[np.ndarray], list[Hashable]]:
        """Observations in which an action is taken, and the true state of each, or None."""
        env, reader, trial = self._env, ObservationReader(self._spaces), self._trial
        actions, generator = copy.deepcopy(env.action_space), np.random.default_rng(trial.seeds[0])
        actions.seed(trial.seeds[0])
        most = min(
            _MOST_SAMPLES, _MOST_SAMPLE_BYTES // trees.byte_size(self._spaces.observation_spec)
        )
        rows: list[Any] = []
        labels: list[Hashable] = []
        for _ in range(max(len(trial.seeds), _LEAST_EPISODES)):
            # The last two bits of a seed say what it is for.
            observation, info = env.reset(
                seed=int(generator.integers(2**29)) * 4 + trial.seeds[0] % 4
            )
            for _ in range(min(trial.max_steps, most - len(rows))):
                if interrupts:
                    raise Interrupted
                rows.append(reader.stack([observation]))
                labels.append(_label(info.get("true_state")))
                action = actions.sample(self._mask(rows[-1]))
                observation, _, terminated, truncated, info = env.step(action)
                if terminated or truncated:
                    break
            if len(rows) == most:
                break
        return [np.concatenate(column) for column in zip(*rows, strict=True)], labels

    def _mask(self, leaves: list[np.ndarray]) -> np.ndarray | None:
        """That of a batch of one observation, as Gymnasium's `sample` takes it."""
        if not masks.is_masked(self._spaces):
            return None
        observation = tf.nest.pack_sequence_as(self._spaces.observation_spec, leaves)
        return masks.flatten(self._spaces, observation)[0].astype(np.int8)


def purity(p: np.ndarray, labels: Sequence[Hashable]) -> float:
    """The share of all probability that lies with its abstract state's commonest true state."""
    masses = _masses(p, labels)
    return float(masses.max(axis=1).sum() / masses.sum())


def _masses(p: np.ndarray, labels: Sequence[Hashable]) -> np.ndarray:
    """[abstract state, true state]."""
    masses: dict[Hashable, Any] = collections.defaultdict(float)
    for row, label in zip(p.astype(float), labels, strict=True):
        masses[label] += row
    return np.stack(list(masses.values()), axis=1)


def _label(value: Any) -> Hashable:
    value = tuple(np.ravel(value).tolist()) if isinstance(value, np.ndarray | list) else value
    if not isinstance(value, Hashable):
        raise UsageError(f"info['true_state'] must be a number, text or a tuple, not {value!r}.")
    return value


def _gallery(states: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """A tile for each state in use, commonest first, with the mean of its observations."""
    used = [state for state, _ in collections.Counter(states.tolist()).most_common(_MOST_TILES)]
    means = np.stack([seen[states == state].mean(axis=0) for state in used])
    if means.ndim == 4 and means.shape[-1] <= 4:
        means = means.mean(axis=-1)
    tiles = means.reshape(len(used), means.shape[1] if means.ndim > 2 else 1, -1)
    # A vector's elements each have their own scale, and an image's share one.
    axis = 0 if means.ndim <= 2 else None
    tiles = (tiles - tiles.min(axis)) / np.maximum(np.ptp(tiles, axis), 1e-9)
    tiles = np.pad(_enlarged(tiles, _TILE_PIXELS), [(0, 0), (2, 2), (2, 2)], constant_values=0.5)
    across = min(math.ceil(math.sqrt(len(used) * tiles.shape[1] / tiles.shape[2])), len(used))
    tiles = np.pad(tiles, [(0, -len(used) % across), (0, 0), (0, 0)], constant_values=0.5)
    return np.vstack([np.hstack(list(row)) for row in np.split(tiles, len(tiles) // across)])


def _confusion(masses: np.ndarray) -> np.ndarray:
    """Each column shows how a true state is shared out. A pure abstraction has one spot a row."""
    masses = masses[masses.sum(axis=1) > 0.5][:, np.argsort(-masses.sum(axis=0))[:_MOST_TILES]]
    masses = masses[np.argsort(masses.argmax(axis=1), kind="stable")]
    return _enlarged(masses / np.maximum(masses.sum(axis=0), 1e-9), 4 * _TILE_PIXELS)


def _enlarged(pictures: np.ndarray, pixels: int) -> np.ndarray:
    factor = max(pixels // max(pictures.shape[-2:]), 1)
    return pictures.repeat(factor, axis=-2).repeat(factor, axis=-1)

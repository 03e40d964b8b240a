"""A run's value estimates along a trajectory, for each of its reward signals."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.core import gin_state
from rlzoo.core.errors import UsageError
from rlzoo.maths.trees import Tree
from rlzoo.runs.folder import RunFolder
from rlzoo.tools.api.experiments import PathLike, without_environment
from rlzoo.tools.api.samples import given_observations, given_samples
from rlzoo.training.protocols import Valued
from rlzoo.training.saved_state import SavedState

_PLACE = "Step {} of the trajectory"


@dataclasses.dataclass(frozen=True)
class Estimate:
    """What a critic expects of one signal.

    Attributes:
        values: The state value before each step.
        bootstrap: The value that the last step bootstraps from.
    """

    values: np.ndarray
    bootstrap: float


class Critic:
    """Values include the signal's strength. The environment's are in the units of its rewards."""

    def __init__(self, algorithm: Valued, state: Tree, reward_scale: float = 1.0) -> None:
        self._algorithm, self._state, self._reward_scale = algorithm, state, reward_scale
        self._estimate = gin_state.with_own_bindings(self._estimates)

    def __call__(
        self,
        observations: Sequence[Any],
        actions: Sequence[Any] | None = None,
        terminated: bool = False,
    ) -> dict[str, Estimate]:
        """The estimates by signal.

        Args:
            observations: Raw, from an episode's first to the one that the last step reached.
            actions: The environment's own, one fewer. Only `previous_action` needs them.
            terminated: Whether the last step did. A signal that uses terminal states then has 0
                to bootstrap from.
        """
        return self._estimate(observations, actions, terminated)

    def _estimates(
        self, observations: Sequence[Any], actions: Sequence[Any] | None, terminated: bool
    ) -> dict[str, Estimate]:
        steps = self._steps(observations, actions)
        by_signal = self._algorithm.values_along(self._state, steps, terminated, self._reward_scale)
        return {name: Estimate(x[:-1].numpy(), float(x[-1])) for name, x in by_signal.items()}

    def _steps(self, observations: Sequence[Any], actions: Sequence[Any] | None) -> Tree:
        """As [time, 1, ...]."""
        spaces, count = self._algorithm.spaces, len(observations)
        if count < 2:
            raise UsageError("A trajectory has at least two observations: its first and its last.")
        observation = given_observations(observations, spaces, "observation", _PLACE)
        steps = {"observation": observation, "first": np.arange(count) == 0}
        if actions is not None:
            if len(actions) != count - 1:
                raise UsageError(
                    f"{count} observations need {count - 1} actions, not {len(actions)}."
                )
            # No value depends on the action at the last observation.
            padded = given_samples([*actions, actions[-1]], spaces.action, "action", _PLACE)
            steps["action"] = spaces.from_environment(padded)
        return tf.nest.map_structure(lambda x: tf.convert_to_tensor(x)[:, None], steps)


def load_critic(run_dir: PathLike, *, trust: bool = False) -> Critic:
    """The value function of a PPO, TRPO or VPG run, from its last checkpoint."""
    with without_environment(run_dir, "last", trust) as (_, algorithm, _):
        if not isinstance(algorithm, Valued) or algorithm.multi_agent:
            raise UsageError(f"{algorithm.gin_name()} has no value for each reward signal.")
        return Critic(algorithm, *SavedState(RunFolder(run_dir), algorithm).for_judging())

"""The interface of what plays one round in a batch of tasks, and the policy that it plays with."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.core import ram
from rlzoo.core.errors import Diverged, RunError, UsageError
from rlzoo.environments.observations import ObservationReader
from rlzoo.feed import FLAG, FLOAT, Feed, FeedSpec
from rlzoo.maths import trees
from rlzoo.maths.trees import Tree
from rlzoo.samplers.faults import first_fault
from rlzoo.samplers.runners import Policy
from rlzoo.samplers.sampler import Metrics
from rlzoo.samplers.vector import VectorEnv
from rlzoo.spaces import Spaces, masks

# Bytes for each step that differentiating through even a small network keeps.
_LEAST_ACTIVATIONS = 1_000
_BLAME = "The policy is at fault"


@dataclasses.dataclass(frozen=True)
class Shape:
    """The size of a round's paths, and whether they hold `next_observation` and `terminated`."""

    tasks: int
    episodes: int
    steps: int
    has_outcomes: bool = False

    def require_memory(self, spaces: Spaces, rounds: int) -> None:
        step = trees.byte_size([spaces.observation_spec, spaces.action_spec]) + _LEAST_ACTIVATIONS
        # The update has each observation in float32 too, which is most of what pictures take.
        step += 4 * sum(x.shape.num_elements() for x in tf.nest.flatten(spaces.observation_spec))
        needed = rounds * self.tasks * self.episodes * self.steps * step
        if needed > (available := ram.available()):
            raise UsageError(
                f"Rounds of {self.tasks:,} tasks, {self.episodes:,} episodes and "
                f"{self.steps:,} steps need at least {needed / 1e9:,.1f} GB of memory, and "
                f"{available / 1e9:,.1f} GB is free. Lower MetaSampler.tasks, episodes or horizon."
            )

    def spec(self, spaces: Spaces, stored_spec: FeedSpec) -> FeedSpec:
        """That of the paths, given that of what the policy stores for a batch."""
        stored = tf.nest.map_structure(lambda s: tf.TensorSpec(s.shape[1:], s.dtype), stored_spec)
        step = {**stored, "observation": spaces.observation_spec, "reward": FLOAT, "valid": FLAG}
        if self.has_outcomes:
            step |= {"next_observation": spaces.observation_spec, "terminated": FLAG}
        return trees.batched(step, self.tasks, self.episodes, self.steps)


@dataclasses.dataclass(frozen=True)
class Round:
    """Each task's parameters, as a flat list, with what they played.

    Attributes:
        scores: The undiscounted returns as [task, episode], before any wrapper scaled them.
        unfinished: Likewise, whether an episode was cut off.
        infos: What its steps' infos held, to log.
        told: By task and episode, the means of that.
    """

    params: list[np.ndarray]
    paths: Feed
    scores: np.ndarray
    unfinished: np.ndarray
    infos: Metrics
    told: dict[tuple[int, int], dict[str, float]] = dataclasses.field(default_factory=dict)

    def told_in(self, task: int) -> list[dict[str, float]]:
        return [self.told.get((task, episode), {}) for episode in range(self.scores.shape[1])]

    @property
    def returns(self) -> np.ndarray:
        """Each task's mean."""
        return self.scores.mean(axis=-1)

    @property
    def lengths(self) -> np.ndarray:
        return self.paths["valid"].sum(axis=-1).mean(axis=-1)


class Player(abc.ABC):
    """Plays whole episodes. Past an episode's end its rewards are 0, and `valid` is false.

    `spec` is that of the shortest paths that it gives.
    """

    spec: FeedSpec
    backend: str

    @abc.abstractmethod
    def sample_tasks(self, seed: int) -> Sequence[Any]: ...

    @abc.abstractmethod
    def set_tasks(self, tasks: Sequence[Any], seed: int) -> None:
        """Those of the rounds that follow."""

    @abc.abstractmethod
    def play(self, params: list[np.ndarray], seed: int) -> Round:
        """`params` have a leading task axis."""

    @property
    def envs(self) -> VectorEnv | None:
        """Its environments, unless they are compiled."""
        return None

    def start(self) -> None:  # noqa: B027
        """Makes environments, if there are any."""

    def close(self) -> None:  # noqa: B027
        """Releases them."""


@dataclasses.dataclass(frozen=True)
class PerTask:
    """A policy whose parameters have a leading task axis, on a flat batch sorted by task."""

    policy: Policy
    tasks: int

    def spec(self, params_spec: Tree) -> Tree:
        """That of all tasks' parameters, from that of one's."""
        return trees.batched(params_spec, self.tasks)

    def policy_params(self, state: Tree, progress: tf.Tensor) -> Tree:
        return trees.tile(self.policy.policy_params(state, progress), self.tasks)

    def noise_spec(self) -> Tree:
        return self.policy.noise_spec()

    def initial_carry(self) -> Tree:
        return self.policy.initial_carry()

    def act(
        self, params: Tree, observation: Tree, carry: Tree, noise: Tree
    ) -> tuple[Tree, Tree, Feed]:
        by_task = trees.split_axis((observation, carry, noise), self.tasks, -1)
        return trees.merge_axes(self.policy.act(params, *by_task))


@dataclasses.dataclass(frozen=True)
class PerContext(PerTask):
    """The same, where only their `context` has that axis. The policy gets one for each row."""

    def spec(self, params_spec: Tree) -> Tree:
        return {**params_spec, "context": super().spec(params_spec["context"])}

    def policy_params(self, state: Tree, progress: tf.Tensor) -> Tree:
        params = self.policy.policy_params(state, progress)
        return {**params, "context": trees.tile(params["context"], self.tasks)}

    def act(
        self, params: Tree, observation: Tree, carry: Tree, noise: Tree
    ) -> tuple[Tree, Tree, Feed]:
        rows = tf.nest.flatten(observation)[0].shape[0]
        context = trees.take(params["context"], np.arange(rows) // (rows // self.tasks))
        return self.policy.act({**params, "context": context}, observation, carry, noise)


def check_paths(reader: ObservationReader, paths: Feed) -> None:
    """Raises for the earliest value that is not finite or is out of range, naming its source."""

    def time_first(leaf: np.ndarray) -> np.ndarray:
        valid = paths["valid"].reshape(*leaf.shape[:3], *[1] * (leaf.ndim - 3))
        return np.moveaxis(np.where(valid, leaf, leaf[:, :1, :1]), 2, 0)

    seen = [time_first(leaf) for leaf in tf.nest.flatten(paths["observation"])]
    after = list(map(time_first, tf.nest.flatten(paths.get("next_observation", ())))) or seen
    faults = [first_fault(reader, seen, time_first(paths["reward"]), after)]
    if masks.is_masked(spaces := reader.spaces):
        allowed = masks.flatten(spaces, paths["observation"])
        if empty := masks.MaskReader(spaces.action).first_empty(time_first(allowed)):
            faults.insert(0, (empty[0], f"began with {empty[1]}"))
    for action in map(time_first, tf.nest.flatten(paths["action"])):
        if not np.isfinite(action).all():
            index = tuple(map(int, np.argwhere(~np.isfinite(action))[0][:3]))
            # Within a step the observation comes first, then the action, then the reward.
            is_first = not (faults[0] and faults[0][1].startswith("began"))
            blame = f"was given the action {action[index]}. {_BLAME}"
            faults.insert(0 if is_first else 1, (index, blame))
    if found := min(filter(None, faults), key=lambda fault: fault[0], default=None):
        (time, task, episode), problem = found
        kind = Diverged if problem.endswith(_BLAME) else RunError
        raise kind(f"Episode {episode} of task {task}, at its step {time + 1:,}, {problem}.")

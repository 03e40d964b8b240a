"""A multi-agent algorithm driven by hand, on a user's own batches."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.algorithms.base.algorithm import Algorithm
from rlzoo.algorithms.base.by_hand import ByHand, TrainsByHand
from rlzoo.core import gin_state, runtime
from rlzoo.core.errors import RunError, UsageError
from rlzoo.core.generators import seeded_globals
from rlzoo.environments.factory import make_env, spaces_of
from rlzoo.environments.parallel import JointEnv
from rlzoo.environments.team_masks import team_with_masks
from rlzoo.feed import Feed
from rlzoo.maths import random, tracing, trees
from rlzoo.maths.slots import Slot
from rlzoo.maths.trees import Tree
from rlzoo.runs.folder import RunFolder
from rlzoo.samplers.runners import acting_step, action_unpacker, draw_noise
from rlzoo.spaces import Agent, Spaces, structure
from rlzoo.spaces.teams import Team
from rlzoo.tools.api.batches import acting_inputs, joint_inputs, joint_steps
from rlzoo.tools.api.experiments import PathLike, without_environment
from rlzoo.training.saved_state import SavedState

Losses = dict[Agent, dict[str, float]]

_TAKEN = "MADDPG(), MATD3(), IPPO() or MAPPO()"


class Learner:
    """Holds an algorithm's state. Every argument and result is a dict by agent name.

    Observations, actions and rewards are the environment's own, with a first axis of rows. Each
    method is compiled once for each number of rows.

    Attributes:
        progress: From 0 to 1, where the algorithm's schedules are read.
    """

    progress: float

    def __init__(self, algorithm: Any, env: Any, seed: int = 0) -> None:
        """`env` is an environment, what `--env` takes, or a dict of `Spaces` by agent."""
        if not (isinstance(algorithm, Algorithm) and isinstance(algorithm, TrainsByHand)):
            raise UsageError(f"A Learner takes a multi-agent algorithm as an object: {_TAKEN}.")
        for name, reason in algorithm.by_hand.needs_a_run.items():
            raise UsageError(
                f"A Learner cannot use {algorithm.gin_name()}.{name}, since {reason}. Train with "
                "rlzoo.train, and act with rlzoo.load_policy."
            )
        runtime.settle_threads()
        fitted: Any = algorithm.with_spaces(_spaces(env))
        self._algorithm = fitted
        self._team: Team = fitted.spaces
        self._by_hand: ByHand = fitted.by_hand
        self._seed, self._steps, self._draws = seed, 0, 0
        self.state = self._algorithm.init(tf.constant(random.make_key(seed, "init")))
        self.progress = 0.0
        self._act = _compiled(self._traced_act)
        self._values = _compiled(self._by_hand.critic_values)
        self._losses, self._step = _compiled(self._traced_losses), _compiled(self._traced_step)

    def predict(
        self, observations: Any, stochastic: bool = False, action_mask: Any = None
    ) -> dict[Agent, Tree]:
        """Greedy actions, or with `stochastic` those that training would explore with."""
        observation = acting_inputs(self._team, observations, action_mask)
        self._draws += stochastic
        key = tf.constant(random.make_key(self._seed, "act", self._draws)) if stochastic else None
        stacks = self._act(self.state, observation, tf.constant(float(self.progress)), key)
        return {
            agent: _own_actions(group.spaces, stack, place)
            for group, stack in zip(self._team.groups, stacks, strict=True)
            for place, agent in enumerate(group.agents)
            if agent in observations
        }

    def values(self, observations: Any, actions: Any = None) -> dict[Agent, np.ndarray]:
        """What each agent's critic expects, in the rewards' units. Only Q needs `actions`."""
        values = self._values(self.state, *joint_inputs(self._team, observations, actions))
        columns = zip(self._team.agents, values.numpy().T, strict=True)
        return {agent: column for agent, column in columns if agent in observations}

    def losses(self, batch: Any) -> Losses:
        """The losses that `train_step` would start from. Nothing changes."""
        return self._by_agent(self._losses(self.state, *self._arguments(batch)))

    def train_step(self, batch: Any) -> Losses:
        """Learns from a batch, as one update of a run does. Returns the losses before that."""
        state, losses, is_finite = self._step(self.state, *self._arguments(batch))
        if not is_finite:
            raise RunError("The step gave NaN or infinity, so the weights are left as they were.")
        self.state, self._steps = state, self._steps + 1
        return self._by_agent(losses)

    def _arguments(self, batch: Any) -> tuple[Feed, tf.Tensor, tf.Tensor]:
        key = tf.constant(random.make_key(self._seed, "step", self._steps))
        return joint_steps(self._team, batch), tf.constant(float(self.progress)), key

    def _by_agent(self, losses: Feed) -> Losses:
        columns = {name: values.numpy().tolist() for name, values in losses.items()}
        return {
            agent: {name: column[place] for name, column in columns.items()}
            for place, agent in enumerate(self._team.agents)
        }

    def _traced_act(self, state: Tree, observation: Tree, progress: tf.Tensor, key: Tree) -> Tree:
        algorithm, rows = self._algorithm, observation["alive"].shape[0]
        noise = None if key is None else draw_noise(algorithm, key, rows)
        params = algorithm.policy_params(state, progress)
        return acting_step(algorithm, self._team)(params, observation, (), noise)[0]

    def _traced_losses(self, state: Tree, steps: Feed, progress: tf.Tensor, key: Tree) -> Feed:
        state, feed = self._by_hand.feed_from(state, steps)
        return self._by_hand.losses(state, {**feed, "progress": progress}, key)

    def _traced_step(self, state: Tree, steps: Feed, progress: tf.Tensor, key: Tree) -> Tree:
        state, feed = self._by_hand.feed_from(state, steps)
        feed = {**feed, "progress": progress}
        losses = self._by_hand.losses(state, feed, key)
        state, _ = self._algorithm.optimize_policy(state, feed, key)
        floats = [leaf for leaf in tf.nest.flatten((state, losses)) if leaf.dtype.is_floating]
        return state, losses, tf.reduce_all([tf.reduce_all(tf.math.is_finite(x)) for x in floats])


def _compiled(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """Traced once for each shape of its arguments, which are trees of tensors, or None."""
    function, traces = gin_state.with_own_bindings(function), {}

    def call(*arguments: Tree) -> Tree:
        shapes = tuple(x is None or tuple(x.shape) for x in tf.nest.flatten(arguments))
        if shapes not in traces:
            specs = (x if x is None else trees.spec_of(x) for x in arguments)
            traces[shapes] = tracing.trace(function, specs, jit_compile=True)
        return traces[shapes](*arguments)

    return call


def _own_actions(spaces: Spaces, stack: Tree, place: int) -> Tree:
    def typed(part: Any, x: tf.Tensor) -> np.ndarray:
        return np.array(action_unpacker(part)([x[:, place].numpy()]))

    return tf.nest.map_structure(typed, structure(spaces.action), stack)


def _spaces(env: Any) -> Spaces:
    """An environment that the user holds is not reset, so its infos' masks stay unknown."""
    if isinstance(env, Team):
        return env
    if isinstance(env, Mapping):
        if not all(isinstance(own, Spaces) for own in env.values()):
            raise UsageError("Give each agent's spaces as rlzoo.Spaces(observation, action).")
        return Team.of(env, pad="auto")
    if isinstance(env, str) or callable(env):
        with contextlib.closing(make_env(env, {}, ())) as made, seeded_globals(0):
            return team_with_masks(made) if isinstance(made, JointEnv) else spaces_of(made)
    return spaces_of(make_env(lambda: env, {}, ()))


def load_learner(run_dir: PathLike, seed: int = 0, *, trust: bool = False) -> Learner:
    """A multi-agent run's last state, to query or to train by hand. The run is left as it is."""
    with without_environment(run_dir, "last", trust) as (_, algorithm, _):
        if not isinstance(algorithm, TrainsByHand):
            kind = "a team's one value" if algorithm.multi_agent else "one agent"
            raise UsageError(f"{algorithm.gin_name()} trains {kind}. A Learner takes {_TAKEN}.")
        learner = Learner(algorithm, algorithm.spaces, seed)
    slot = Slot("algorithm", learner.state)
    slot.restore(SavedState(RunFolder(run_dir), algorithm).of_algorithm())
    learner.state = slot.read()
    return learner

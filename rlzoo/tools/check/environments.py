"""Checks of an environment: what training needs of it, and what exact resuming needs."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box

from rlzoo.algorithms.base.algorithm import Algorithm
from rlzoo.algorithms.ippo import IPPO
from rlzoo.algorithms.maml import MAML
from rlzoo.algorithms.ppo import PPO
from rlzoo.compiled import CompiledEnv, CompiledTasks
from rlzoo.core import runtime
from rlzoo.environments import families, wrappers
from rlzoo.environments.keyed import is_keyed_by_agent
from rlzoo.environments.loans import Loan
from rlzoo.environments.recipes import Recipe
from rlzoo.environments.team_forms import is_tuples
from rlzoo.environments.vectors import OneCopy
from rlzoo.feed import Feed
from rlzoo.maths import random, trees
from rlzoo.samplers import MetaSampler, Rollouts
from rlzoo.samplers.evaluation import run_episodes
from rlzoo.samplers.meta.compiled import compiled_tasks
from rlzoo.samplers.random_policy import RandomPolicy
from rlzoo.samplers.sampler import Sampler, World
from rlzoo.spaces import masks, structure
from rlzoo.tools.api.experiments import configured, statements_of
from rlzoo.tools.check.bindings import refuse_bindings_of_train
from rlzoo.tools.check.random_play import RandomPlay
from rlzoo.tools.check.report import Failure, Report
from rlzoo.training.experiment import Experiment

_OF_ENVIRONMENT = (
    "env_kwargs",
    "wrappers",
    "use_masks",
    "sort_action_keys",
    "pad_observations",
    "log_info",
)
_EPISODES, _TASKS = 3, 8
# Of all copies together. The least shows what float32 loses.
_LEAST_STEPS, _MOST_STEPS = 1_000, 15_000
_MOST_STEPS_OF_A_TRIAL = 1_000


def check_env(env: Any, gin_param: str | Sequence[str] | None = None) -> Report:
    """Checks an environment, given as `--env` takes it or as a function that makes one.

    `gin_param` may bind its arguments and its wrappers.
    """
    runtime.use_threads(1)
    statements, report = statements_of(None, gin_param), Report()
    refuse_bindings_of_train(statements, but=_OF_ENVIRONMENT)
    with configured(statements, {"env": env}) as (given, builder), contextlib.ExitStack() as stack:
        assert given.env
        if isinstance(given.env, Loan):
            given.env.require_no_other("The check compares several copies")
        recipe = Recipe(
            given.env, given.env_kwargs, given.wrappers, multi_agent=False, use_masks=False
        )
        made = recipe.make()
        is_family = isinstance(made, CompiledTasks) or families.is_family(made)
        if hasattr(made, "close"):
            made.close()
        builder.refuse_unused(but_gins=True)
        checks = _Checks(given, is_family, stack)
        is_ready = report.run("spaces", checks.spaces)
        if is_ready and is_family:
            is_ready = report.run("tasks", checks.tasks)
        if is_ready and report.run("steps", checks.steps):
            report.run("observations within their space", checks.within)
            report.run("episodes end", checks.ends)
            report.run("replay", checks.replays)
    return report


class _Checks:
    """Each builds on those before it."""

    _world: World
    _play: RandomPlay

    def __init__(self, given: Experiment, is_family: bool, stack: contextlib.ExitStack) -> None:
        self._given, self._is_family, self._stack = given, is_family, stack
        self._sampler: Sampler = Rollouts(num_envs=_EPISODES, steps=32)
        if is_family:
            self._sampler = MetaSampler(episodes=1)
        self._outside = ""

    def spaces(self) -> str:
        algorithm = self._algorithm()
        self._world = world = self._stack.enter_context(
            dataclasses.replace(self._given, algorithm=algorithm).world()
        )
        algorithm.with_spaces(world.spaces)
        wrappers.refuse_observation_statistics(world.example)
        given = masks.as_given(world.spaces)
        found = f"{given}, with action masks" if masks.is_masked(world.spaces) else str(given)
        if not given.agents and (is_keyed_by_agent(world.example) or is_tuples(world.example)):
            return f"{found}. It is checked as one agent, and is a team for a multi-agent algorithm"
        return found

    def tasks(self) -> str:
        if isinstance(self._world.example, CompiledTasks):
            return _sets_compiled_tasks(self._world.example)
        with contextlib.closing(self._world.make_python_env()) as env:
            if not families.has_seeded_tasks(env, _TASKS):
                raise Failure(families.UNSEEDED)
            player, returns = RandomPolicy(self._world.spaces).player(), set()
            for task in families.sample_tasks(env, _TASKS, 0):
                families.set_task(env, task, 0)
                returns.add(run_episodes(player, env, [0], _MOST_STEPS_OF_A_TRIAL).mean_return)
        found = "sample_tasks and set_task work, and a seed fixes the tasks"
        if len(returns) == 1:
            return f"{found}. But {_TASKS} of them paid the same: does reset overwrite the task?"
        return found

    def steps(self) -> str:
        self._play = play = self._started(None)
        while play.steps < (_LEAST_STEPS if len(play.lengths) >= _EPISODES else _MOST_STEPS):
            batch = play.collect()
            self._outside = self._outside or self._first_outside(batch)
        if isinstance(self._world.example, CompiledEnv) and not self._is_family:
            # It is evaluated in another form than it is trained in.
            with contextlib.closing(self._world.make_python_env()) as env:
                player = RandomPolicy(self._world.spaces).player()
                run_episodes(player, env, [0], _MOST_STEPS_OF_A_TRIAL)
        return f"{play.steps:,} random steps gave well-formed results"

    def within(self) -> str:
        if self._outside:
            raise Failure(self._outside)
        return "all were"

    def ends(self) -> str:
        if len(lengths := self._play.lengths) < _EPISODES:
            raise Failure(
                f"An episode was still going after {_MOST_STEPS // _EPISODES:,} steps. Unless "
                "yours are that long, add a time limit: train.wrappers = [@TimeLimit]."
            )
        return f"after {', '.join(map(str, lengths[:_EPISODES]))} steps"

    def replays(self) -> str:
        """Resumes in fresh copies, which lack whatever earlier episodes left in the used ones."""
        is_vector = isinstance(getattr(self._world.example, "unwrapped", None), OneCopy)
        used = self._started(None) if is_vector else self._play
        resumed = self._started(None if is_vector else used.snapshot())
        while len(resumed.lengths) < 2 * _EPISODES and resumed.steps < _LEAST_STEPS:
            first, second = (tf.nest.flatten(play.collect()) for play in (used, resumed))
            if not all(map(np.array_equal, first, second)):
                raise Failure(
                    "The same seed and actions gave another episode, so runs will neither repeat "
                    "nor resume exactly. Draw from self.np_random and not from a generator "
                    "without a seed, read no clock, and keep nothing from one episode to the next."
                )
        if is_vector:
            return "a seed and the actions fix a run. A resume starts its copies' episodes anew"
        return "a seed and the actions fix an episode, so runs resume exactly"

    def _algorithm(self) -> Algorithm:
        """The one that takes the most environments of this kind."""
        if self._is_family:
            return MAML()
        with dataclasses.replace(self._given, use_masks=False).world() as world:
            return IPPO() if world.spaces.agents else PPO()

    def _started(self, snapshot: Any) -> RandomPlay:
        play = self._stack.enter_context(contextlib.closing(RandomPlay(self._sampler, self._world)))
        play.start(snapshot)
        return play

    def _first_outside(self, batch: Feed) -> str:
        spaces = self._world.spaces
        parts = trees.with_paths(structure(spaces.observation), "observation")
        for key in [key for key in ("observation", "next_observation") if key in batch]:
            for (path, part), leaf in zip(parts.items(), tf.nest.flatten(batch[key]), strict=True):
                if isinstance(part, Box):
                    seen = leaf[batch["valid"]] if "valid" in batch else np.concatenate(leaf)
                    with np.errstate(over="ignore"):
                        low, high = part.low.astype(seen.dtype), part.high.astype(seen.dtype)
                    for index in np.argwhere((seen < low) | (seen > high)).tolist():
                        field = spaces.field(path, index[1:])
                        return f"{field} held {seen[tuple(index)]}, outside {part}."
        return ""


def _sets_compiled_tasks(env: CompiledTasks) -> str:
    key = random.make_key(0)
    state = env.reset(key, _TASKS)
    tasked = env.set_task(state, compiled_tasks(env, key, _TASKS))
    if trees.spec_of(tasked) != trees.spec_of(state):
        raise Failure("set_task must return a state with the structure and shapes of reset's.")
    return "sample_tasks and set_task work"

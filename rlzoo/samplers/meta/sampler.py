"""The meta sampler."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.compiled import CompiledEnv, CompiledTasks
from rlzoo.core.component import setting
from rlzoo.core.errors import RunError, UsageError
from rlzoo.core.metrics import INFO, SUCCESS
from rlzoo.environments import families
from rlzoo.environments.factory import Env
from rlzoo.environments.horizons import find_horizon
from rlzoo.environments.orders import Order
from rlzoo.maths import trees
from rlzoo.maths.trees import Tree
from rlzoo.samplers.episodes import Purpose, episode_seed
from rlzoo.samplers.evaluation import Evaluator, Trial
from rlzoo.samplers.journal import Journal
from rlzoo.samplers.meta.adaptation import Adaptation, AdaptivePolicy
from rlzoo.samplers.meta.compiled import CompiledPlayer
from rlzoo.samplers.meta.evaluation import MetaEvaluation, MetaEvaluator, TaskFilm
from rlzoo.samplers.meta.players import PerContext, PerTask, Player, Round, Shape
from rlzoo.samplers.meta.waves import Ending, WavePlayer
from rlzoo.samplers.runners import Policy
from rlzoo.samplers.sampler import Collector, Metrics, Roller, Sampler, World
from rlzoo.samplers.trained_policy import TrainedPolicy
from rlzoo.samplers.workers import EVALUATION_WORKER, timeout_setting, vector_env, workers_setting

MOST_ADAPTATION_STEPS = 10_000


@dataclasses.dataclass(frozen=True)
class MetaSampler(Sampler):
    """Draws tasks, and plays a round of whole episodes in them before and after each step."""

    tasks: int = setting(20, "The meta-batch size: tasks in one batch.", at_least=1, at_most=4_096)
    episodes: int = setting(20, "Episodes of each task in one round.", at_least=1, at_most=4_096)
    eval_episodes: int | None = setting(
        None, "Episodes of a round outside training. None is `episodes`.", at_least=1, at_most=4_096
    )
    horizon: int | None = setting(
        None, "Cuts off an episode. With None they are played whole.", at_least=1, at_most=10**6
    )
    envs_per_task: int = setting(
        5, "Copies of a Python environment for each task.", at_least=1, at_most=4_096
    )
    workers: int = workers_setting()
    worker_timeout: float = timeout_setting()

    def open(self, world: World) -> Collector:
        return _MetaCollector(self, world)

    def evaluator(self, world: World, policy: Policy, params: Tree, trial: Trial) -> Evaluator:
        steps = adaptation_steps(policy, trial.adaptation_steps)
        film = None
        if trial.filmed:
            player = TrainedPolicy(
                policy, world.spaces, params, stochastic=True, compile=world.compile
            )
            film = TaskFilm(player, trial.filmed, self._ending(trial.max_steps))
        return MetaEvaluator(
            self._tester(world, policy, params, trial), trial.seeds, steps, film, world.log_info
        )

    def practise(
        self,
        task: Any,
        world: World,
        policy: Policy,
        params: Tree,
        trial: Trial,
        episodes: int | None = None,
    ) -> tuple[Tree, MetaEvaluation]:
        """The parameters for one task, and how its practice went. The trial has one seed."""
        steps, returns, was_cut = adaptation_steps(policy, trial.adaptation_steps), [], False
        sampler = self if episodes is None else dataclasses.replace(self, eval_episodes=episodes)
        adaptation = sampler._tester(world, policy, params, trial)
        with contextlib.closing(adaptation.player):
            for played in adaptation.rounds([task], params, steps, trial.seeds[0]):
                returns.append(played.returns.item())
                was_cut |= bool(played.unfinished.any())
        outcome = returns[-1], returns[-1:], played.lengths.tolist(), int(was_cut), returns
        return adaptation.params_of(played, 0), MetaEvaluation(*outcome)

    def adaptation(
        self, world: World, policy: Policy, params_spec: Tree, max_steps: int | None = None
    ) -> Adaptation:
        """For parameters of that spec, with a player that is yet to be started.

        Training is compiled for paths of one length. An evaluation gives its `max_steps`, and its
        paths in a Python environment grow with their episodes.
        """
        kind = PerContext if getattr(policy, "adapts_by_context", False) else PerTask
        spec = (per_task := kind(policy, self.tasks)).spec(params_spec)
        adaptive, env = _adaptive(policy), _family(world)
        if isinstance(env, CompiledTasks):
            if self.workers:
                raise UsageError(
                    "A compiled family runs in one call with the policy, so it cannot use "
                    "MetaSampler.workers."
                )
            steps = min(filter(None, [self.horizon, max_steps, env.max_episode_steps]))
        else:
            steps = 1 if max_steps else self.horizon or self._found_horizon(world)
        shape = Shape(self.tasks, self.episodes, steps, getattr(policy, "reads_outcomes", False))
        shape.require_memory(world.spaces, rounds=adaptive.inner_steps + 1)
        player: Player
        if isinstance(env, CompiledTasks):
            player = CompiledPlayer(world, env, shape, per_task, spec)
        else:
            # The copies of a task are to be alike, so none has a number of its own.
            copies = [None] * self.tasks * min(self.envs_per_task, self.episodes)
            name = EVALUATION_WORKER if max_steps else "Worker"
            envs = vector_env(world, copies, self.workers, self.worker_timeout, name)
            ending = self._ending(max_steps or steps)
            player = WavePlayer(world, envs, shape, ending, per_task, spec)
        return Adaptation(world, player, adaptive, spec, params_spec)

    def _tester(self, world: World, policy: Policy, params: Tree, trial: Trial) -> Adaptation:
        tasks = min(self.tasks, len(trial.seeds))
        sized = dataclasses.replace(self, tasks=tasks, episodes=self.eval_episodes or self.episodes)
        adaptation = sized.adaptation(world, policy, trees.spec_of(params), trial.max_steps)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(adaptation.player.close)
            adaptation.player.start()
            on_failure.pop_all()
        return adaptation

    def _ending(self, most_steps: int) -> Ending:
        return Ending(min(self.horizon or most_steps, most_steps), self.horizon is None)

    def _found_horizon(self, world: World) -> int:
        with contextlib.closing(world.make_python_env()) as env:
            return find_horizon(env, self.tasks, world.masking)


class _MetaCollector(Collector):
    """A batch is whole episodes from seeds of their own, so only orders are saved."""

    traced = False

    def __init__(self, sampler: MetaSampler, world: World) -> None:
        self._sampler, self._world = sampler, world
        self._players: list[Player] = []
        self._journal = Journal(self._deliver, 1)

    def bind(self, policy: Policy, params_spec: Tree) -> Roller:
        steps = adaptation_steps(policy, None)
        adaptation = self._sampler.adaptation(self._world, policy, params_spec)
        player = adaptation.player
        self._players.append(player)
        adaptation.step_for(player.spec)

        def rollout(state: Tree, carry: Tree, params: Tree, key: np.ndarray) -> Tree:
            seed = episode_seed(Purpose.TRAINING, *key.tolist())
            tasks = player.sample_tasks(seed)
            rounds = list(map(self._whole, adaptation.rounds(tasks, params, steps, seed)))
            batch = tf.nest.map_structure(lambda *x: np.stack(x), *(r.paths for r in rounds))
            metrics = {f"episode/return_{i}": r.returns.tolist() for i, r in enumerate(rounds)}
            metrics["episode/return"] = rounds[-1].returns.tolist()
            metrics["episode/length"] = rounds[-1].lengths.tolist()
            metrics |= rounds[-1].infos
            if INFO + SUCCESS in metrics:
                # One number for each task, as the lengths have.
                told = map(rounds[-1].told_in, range(len(tasks)))
                shares = [np.mean([own.get(SUCCESS, 0.0) for own in task]) for task in told]
                metrics[INFO + SUCCESS] = list(map(float, shares))
            if (was_cut := np.any([r.unfinished for r in rounds], axis=(0, 2))).any():
                metrics["episode/cut_off"] = [float(was_cut.sum())]
            return state, carry, batch, (int(batch["valid"].sum()), metrics)

        return Roller(rollout, trees.batched(player.spec, steps + 1), (), player.backend)

    def account(self, report: Tree, step: int) -> tuple[int, Metrics]:
        return report

    def snapshot(self) -> Tree:
        return self._journal.snapshot()

    def start(self, snapshot: Tree | None) -> None:
        for player in self._players:
            player.start()
        if snapshot:
            self._journal.restore(snapshot)
        self._journal.begin()
        self._journal.warm_up(self._reset)
        self._journal.catch_up()

    def order(self, order: Order) -> list[Any]:
        is_compiled = isinstance(self._world.example, CompiledEnv)
        return super().order(order) if is_compiled else self._journal.give(order)

    def close(self) -> None:
        for player in self._players:
            player.close()

    def _reset(self) -> None:
        for player in self._players:
            if envs := player.envs:
                player.set_tasks(player.sample_tasks(0), 0)
                list(envs.reset(dict.fromkeys(range(len(envs)), 0)))

    def _deliver(self, order: Order, place: int, indices: Sequence[int]) -> list[Any]:
        vectors = filter(None, (player.envs for player in self._players))
        return [x for envs in vectors for x in envs.deliver(order, place, range(len(envs)))]

    def _whole(self, played: Round) -> Round:
        """Only a horizon that the user gave may cut an episode off."""
        if self._sampler.horizon is None and played.unfinished.any():
            raise RunError(
                f"An episode was still going after {played.paths['valid'].shape[-1]:,} steps, "
                "which is all the room that random play had shown a need for. In resolved.gin, set "
                "MetaSampler.horizon to the length of the longest episodes, and resume."
            )
        return played


def _family(world: World) -> Env | CompiledTasks:
    env = world.example
    if not isinstance(env, CompiledEnv):
        families.require_family(env)
    elif not isinstance(env, CompiledTasks):
        raise UsageError(
            f"A meta-learner needs a family of tasks, and {type(env).__name__} is none. "
            "Derive it from rlzoo.compiled.CompiledTasks, with sample_tasks(key, count) and "
            "set_task(state, task), or try rlzoo.compiled:Navigation."
        )
    return env


def _adaptive(policy: Policy) -> AdaptivePolicy:
    if not isinstance(policy, AdaptivePolicy):
        raise UsageError(
            f"MetaSampler needs a meta-learner, such as maml, and {type(policy).__name__} has no "
            "`adapt` and `inner_steps`. Give it the sampler @Rollouts()."
        )
    return policy


def adaptation_steps(policy: Policy, asked: int | None) -> int:
    steps = _adaptive(policy).inner_steps if asked is None else asked
    if not (isinstance(steps, int | np.integer) and 0 <= steps <= MOST_ADAPTATION_STEPS):
        raise UsageError(
            f"Adaptation steps must be from 0 to {MOST_ADAPTATION_STEPS:,}, not {steps!r}."
        )
    return steps

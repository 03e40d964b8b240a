"""A run's policy at play: scored, adapted to a task, or loaded for a user to call."""

import contextlib
import logging
import math
from pathlib import Path
from typing import Any, TypeVar

from rlzoo.algorithms.base.algorithm import Algorithm
from rlzoo.core.errors import UsageError
from rlzoo.maths import trees
from rlzoo.maths.trees import Tree
from rlzoo.policies.loaded import AdaptedPolicy, LoadedPolicy, Weights, acting_only
from rlzoo.policies.programs import Programs
from rlzoo.runs.folder import RunFolder
from rlzoo.samplers import Sampler
from rlzoo.samplers.episodes import Purpose, episode_seed
from rlzoo.samplers.evaluation import Evaluation, Opponent, Trial, check_episodes
from rlzoo.samplers.sampler import World
from rlzoo.samplers.trained_policy import TrainedPolicy
from rlzoo.spaces import Spaces
from rlzoo.spaces.teams import Team, require_sides
from rlzoo.tools.api.experiments import PathLike, reopened, without_environment
from rlzoo.tools.api.video import filming
from rlzoo.training.experiment import Experiment
from rlzoo.training.opponents import opponent_for
from rlzoo.training.protocols import TaskSampler
from rlzoo.training.saved_state import SavedState

_Loaded = TypeVar("_Loaded", bound=LoadedPolicy)

_log = logging.getLogger(__name__)


def evaluate(
    run_dir: PathLike,
    episodes: int = 10,
    *,
    env: Any = None,
    seed: int = 0,
    checkpoint: str = "last",
    stochastic: bool = False,
    adaptation_steps: int | None = None,
    opponent: PathLike | None = None,
    video: PathLike | None = None,
    trust: bool = False,
    **settings: Any,
) -> Evaluation:
    """Scores a run's policy on episodes that training never saw. The same call repeats them.

    Args:
        run_dir: The run's folder.
        episodes: How many to play. For a meta-learner, how many tasks to adapt to.
        env: Another environment with the same spaces, its name or its maker. The run's wrappers
            apply, and its arguments too unless the environment is made already.
        seed: Chooses the episodes.
        checkpoint: "last", or "best" for the one that did best in periodic evaluation.
        stochastic: Samples actions as in training, and does not take the greedy one.
        adaptation_steps: For a meta-learner, if not as many as it took in training.
        opponent: In a game, who plays the other sides: "random", "self" or another run's folder.
        video: An .mp4 or .gif file to draw the episodes in.
        trust: Runs whatever code the folder names, though the run is not your own.
        **settings: Other fields of `train` for this call alone, such as `log_info`.
    """
    check_episodes(episodes)
    rival = named_opponent(opponent, stochastic, trust)
    with reopened(run_dir, checkpoint, trust, env=env, **settings) as opened:
        return scored(*opened, episodes, seed, stochastic, adaptation_steps, video, rival)


def named_opponent(name: PathLike | None, stochastic: bool, trust: bool) -> Opponent | str | None:
    """Another run is loaded under its own bindings, so this comes before the run that is scored."""
    if name in (None, "auto", "random", "self"):
        return name and str(name)
    with without_environment(str(name), "last", trust) as (_, algorithm, params):
        player = TrainedPolicy(algorithm, algorithm.spaces, params, stochastic=stochastic)
    return Opponent(str(name), player)


def scored(
    experiment: Experiment,
    world: World,
    policy: Algorithm,
    params: Tree,
    episodes: int,
    seed: int,
    stochastic: bool,
    adaptation_steps: int | None,
    video: PathLike | None,
    opponent: Opponent | str | None,
) -> Evaluation:
    """`evaluate`, of a policy that is at hand."""
    check_episodes(episodes)
    seeds = [episode_seed(Purpose.FINAL_EVALUATION, seed, i) for i in range(episodes)]
    if isinstance(opponent, Opponent):
        require_sides(world.spaces, "An opponent")
        ours, theirs = (_stateless(x) for x in (world.spaces, opponent.player.spaces))
        if ours != theirs:
            raise UsageError(f"{opponent.name} was trained for {theirs}, not for {ours}.")
        rival: Opponent | None = opponent
    else:
        rival = opponent_for(opponent or experiment.eval_opponent, policy, world)
    with contextlib.nullcontext() if video is None else filming(world, Path(video)) as filmed:
        trial = Trial(seeds, experiment.eval_max_steps, stochastic, adaptation_steps, filmed, rival)
        with contextlib.closing(policy.evaluator(world, params, trial)) as evaluator:
            evaluation = evaluator.run(params)
    _warn_of_cuts(evaluation, policy.sampler, experiment.eval_max_steps)
    for key in (key for key, value in evaluation.info.items() if math.isnan(value)):
        _log.warning(f"No episode's info held a number under '{key}'.")
    return evaluation


def adapt(
    run_dir: PathLike,
    task: Any,
    steps: int | None = None,
    *,
    episodes: int | None = None,
    seed: int = 0,
    checkpoint: str = "last",
    stochastic: bool = False,
    trust: bool = False,
    **settings: Any,
) -> AdaptedPolicy:
    """A meta-learner's policy after it has practised on one task. The run is left as it is.

    Args:
        run_dir: The run's folder.
        task: A value that the environment's `set_task` takes.
        steps: Adaptation steps, if not as many as in training.
        episodes: Of practice for each step, if not as many as in evaluation.
        seed: Chooses those episodes.
        checkpoint: "last" or "best".
        stochastic: Whether the policy that is returned samples its actions. Practice always does.
        trust: Runs whatever code the folder names, though the run is not your own.
        **settings: Fields of `train` for this call alone, such as `env`.
    """
    with reopened(run_dir, checkpoint, trust, **settings) as (experiment, world, policy, params):
        if not isinstance(sampler := policy.sampler, TaskSampler):
            raise UsageError(f"{policy.gin_name()} is no meta-learner, so it cannot adapt.")
        seed = episode_seed(Purpose.FINAL_EVALUATION, seed)
        trial = Trial([seed], experiment.eval_max_steps, adaptation_steps=steps)
        params, practice = sampler.practise(task, world, policy, params, trial, episodes)
        weights = acting_only(params, f"{policy.gin_name()} has no values once it has adapted.")
        adapted = _ready(AdaptedPolicy, policy, world.compile, weights, stochastic)
    _warn_of_cuts(practice, sampler, trial.max_steps)
    adapted.mean_return_by_adaptation_step = practice.mean_return_by_adaptation_step
    adapted.cut_off = practice.cut_off
    return adapted


def load_policy(
    run_dir: PathLike, checkpoint: str = "last", *, stochastic: bool = False, trust: bool = False
) -> LoadedPolicy:
    """A run's policy, from its "last" or "best" checkpoint. It needs no environment.

    With `trust`, it runs whatever code the folder names, though the run is not your own.
    """
    folder = RunFolder(RunFolder(run_dir).path.absolute())
    with without_environment(run_dir, checkpoint, trust) as (experiment, algorithm, params):

        def state() -> tuple[Tree, float]:
            # Read only if it is asked for, as it is many times the policy's size.
            saved = SavedState(folder, algorithm, checkpoint)
            if trees.digest(saved.policy["params"]) != trees.digest(params):
                raise UsageError(f"{folder.path} has trained on. Load it again to see its values.")
            return saved.for_judging()

        return _ready(
            LoadedPolicy, algorithm, experiment.compile, Weights(params, state), stochastic
        )


def _stateless(spaces: Spaces) -> Spaces:
    return spaces.with_state(None) if isinstance(spaces, Team) else spaces


def _ready(
    kind: type[_Loaded], algorithm: Algorithm, compile: bool, weights: Weights, stochastic: bool
) -> _Loaded:
    """What keeps it from acting shows here, and not at its first call."""
    programs = Programs(algorithm, compile)
    programs.actor(weights.params, 1, greedy=not stochastic)
    return kind(programs, weights, stochastic)


def _warn_of_cuts(evaluation: Evaluation, sampler: Sampler, max_steps: int) -> None:
    if not evaluation.cut_off:
        return
    subject, limit = "episodes", f"{max_steps:,} steps (train.eval_max_steps)"
    if isinstance(sampler, TaskSampler):
        subject = "tasks had episodes that"
        if sampler.horizon is not None and sampler.horizon <= max_steps:
            limit = f"{sampler.horizon:,} steps (MetaSampler.horizon)"
    _log.warning(
        f"{evaluation.cut_off} of {len(evaluation.returns)} {subject} had not ended after {limit}, "
        "and were cut off."
    )

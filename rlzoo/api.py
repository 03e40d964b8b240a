"""The Python calls over run folders: train, resume, evaluate, adapt and the loaders."""

import contextlib
import dataclasses
import itertools
import logging
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from rlzoo import masks, runtime
from rlzoo.algorithms.model_learning import ModelLearning
from rlzoo.compilation import Slot
from rlzoo.configuration.names import Missing
from rlzoo.configuration.parsing import Statements
from rlzoo.configuration.writing import resolved_text
from rlzoo.environments.making import env_name
from rlzoo.errors import UsageError
from rlzoo.evaluation import Evaluation, Trial
from rlzoo.experiment import Experiment
from rlzoo.filming import filming
from rlzoo.inheriting import inherit
from rlzoo.learner import Learner
from rlzoo.multi_agent import MultiAgent
from rlzoo.policy import AdaptedPolicy, MaskedPolicy, TeamPolicy, TrainedPolicy
from rlzoo.reopening import PathLike, configured, open_run, reopened, without_environment
from rlzoo.replanning import replanned
from rlzoo.runs.checkpoints import Checkpoints
from rlzoo.runs.files import replace_text
from rlzoo.runs.folder import RunFolder
from rlzoo.samplers import MetaSampler
from rlzoo.samplers.episodes import Purpose, episode_seed
from rlzoo.supervision import Result, Supervisor
from rlzoo.teams import Team
from rlzoo.training import Trainer

_log = logging.getLogger(__name__)


def train(
    gin_file: PathLike | Sequence[PathLike] | None = None,
    gin_param: str | Sequence[str] | None = None,
    *,
    run_dir: PathLike | None = None,
    **settings: Any,
) -> Result:
    """Trains in a new run folder.

    Args:
        gin_file: Paths or names of presets. Later ones beat earlier ones.
        gin_param: Bindings, such as `"PPO.gamma = 0.98"`, which beat the files.
        run_dir: The folder to write. By default, a new one under `runs/`.
        **settings: Fields of `train`, which beat both: `algorithm`, `env`, `seed`, `total_steps`,
            `checkpoint_seconds`, `callbacks` and the others in `rlzoo describe train`. They may
            be objects, as in `algorithm=PPO(gamma=0.98)`. None leaves a field as it is.
    """
    if run_dir is not None:
        RunFolder(run_dir).require_no_run()
    statements = Statements()
    for name in [gin_file] if isinstance(gin_file, str | os.PathLike) else gin_file or []:
        statements.add_file(name)
    statements.add_parameters([gin_param] if isinstance(gin_param, str) else gin_param or [])
    with configured(statements, settings) as (experiment, builder):
        runtime.use_threads(experiment.threads)
        with contextlib.closing(experiment.make_trainer()) as trainer:
            _start(trainer, experiment, None)
            builder.refuse_unused()
            folder = RunFolder(_new_run_dir(experiment) if run_dir is None else run_dir)
            with folder.locked():
                folder.create(statements.text, resolved_text(experiment, builder))
                return Supervisor(experiment, trainer, folder, None).run()


def resume(run_dir: PathLike, total_steps: int | None = None, **settings: Any) -> Result:
    """Goes on from a run's last whole checkpoint, exactly as if it had never stopped.

    Args:
        run_dir: The run's folder.
        total_steps: A new total, which stretches the schedules from here on.
        **settings: Fields of `train` for this call alone. They hand back what a gin file cannot
            hold, such as `env=lambda: ...`.
    """
    folder, statements = open_run(run_dir)
    with folder.locked():
        summary = folder.read_summary()
        if summary and (total_steps or 0) <= summary["step"]:
            _log.info(f"{folder.path} is finished, at step {summary['step']:,}.")
            return Result(folder.path, summary["step"], True, summary["metrics"])
        with configured(statements, {**settings, "total_steps": total_steps}) as (saved, builder):
            experiment = _without_missing_callbacks(saved)
            runtime.use_threads(experiment.threads)
            with contextlib.closing(experiment.make_trainer()) as trainer:
                builder.refuse_unknown()
                snapshot = _last_snapshot(folder)
                _start(trainer, experiment, snapshot)
                folder.summary.unlink(missing_ok=True)
                if total_steps is not None:
                    if total_steps < trainer.position.step:
                        step = trainer.position.step
                        raise UsageError(f"The run is at step {step:,}, past that total.")
                    _save_total(folder, trainer.total_steps)
                return Supervisor(experiment, trainer, folder, snapshot).run()


def evaluate(
    run_dir: PathLike,
    episodes: int = 10,
    *,
    env: Any = None,
    seed: int = 0,
    checkpoint: str = "last",
    stochastic: bool = False,
    adaptation_steps: int | None = None,
    video: PathLike | None = None,
    **settings: Any,
) -> Evaluation:
    """Scores a run's policy on episodes that training never saw. The same call repeats them.

    Args:
        run_dir: The run's folder.
        episodes: How many to play. For a meta-learner, how many tasks to adapt to.
        env: Another environment with the same spaces. The run's arguments and wrappers apply.
        seed: Chooses the episodes.
        checkpoint: "last", or "best" for the one that did best in periodic evaluation.
        stochastic: Samples actions as in training, and does not take the greedy one.
        adaptation_steps: For a meta-learner, if not as many as it took in training.
        video: An .mp4 or .gif file to draw the episodes in.
        **settings: Other fields of `train` for this call alone, such as `env_kwargs`.
    """
    if episodes < 1:
        raise UsageError(f"The number of episodes must be at least 1, not {episodes}.")
    with reopened(run_dir, checkpoint, env=env, **settings) as (experiment, world, policy, params):
        seeds = [episode_seed(Purpose.FINAL_EVALUATION, seed, i) for i in range(episodes)]
        with contextlib.nullcontext() if video is None else filming(world, Path(video)) as filmed:
            trial = Trial(seeds, experiment.eval_max_steps, stochastic, adaptation_steps, filmed)
            with contextlib.closing(policy.evaluator(world, params, trial)) as evaluator:
                evaluation = evaluator.run(params)
    if evaluation.cut_off:
        _log.warning(
            f"{evaluation.cut_off} of {episodes} episodes had not ended after "
            f"{experiment.eval_max_steps:,} steps (train.eval_max_steps), and were cut off."
        )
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
        **settings: Fields of `train` for this call alone, such as `env`.
    """
    with reopened(run_dir, checkpoint, **settings) as (_, world, policy, params):
        if not isinstance(policy.sampler, MetaSampler):
            raise UsageError(f"{policy.gin_name()} is no meta-learner, so it cannot adapt.")
        seed = episode_seed(Purpose.FINAL_EVALUATION, seed)
        sampler = policy.sampler
        if episodes is not None:
            sampler = dataclasses.replace(sampler, eval_episodes=episodes)
        params, returns = sampler.adapt_to(task, world, policy, params, steps, seed)
    adapted = AdaptedPolicy(
        policy, world.spaces, params, stochastic=stochastic, compile=world.compile
    )
    adapted.mean_return_by_adaptation_step = returns
    return adapted


def replan(
    run_dir: PathLike,
    reward: Callable[..., Any] | None = None,
    terminated: Callable[..., Any] | None = None,
    *,
    goal: Sequence[Any] | None = None,
) -> TrainedPolicy:
    """A model-learning run's policy for a new goal, with no new steps and no training.

    Args:
        run_dir: The run's folder, which is left as it is.
        reward: Maps NumPy batches of (observation, action, next_observation) to new rewards.
        terminated: Likewise, to the steps that now end an episode too.
        goal: In place of a reward, observations. Reaching the abstract state of any pays and ends.
    """
    with without_environment(run_dir, "last") as (_, algorithm, params):
        if not isinstance(algorithm, ModelLearning):
            raise UsageError(f"{algorithm.gin_name()} has no plan. replan takes model-learning.")
    slots = Checkpoints(RunFolder(run_dir).checkpoints).load_tensors()
    # Its schedule fills the dataset last of all buffers.
    dataset = slots[max(name for name in slots if name.startswith("buffer"))]
    params = replanned(algorithm, params, dataset, reward, terminated, goal)
    return TrainedPolicy(algorithm, algorithm.spaces, params)


def load_policy(
    run_dir: PathLike, checkpoint: str = "last", *, stochastic: bool = False
) -> TrainedPolicy | MaskedPolicy | TeamPolicy:
    """A run's policy, from its "last" or "best" checkpoint. It needs no environment."""
    with without_environment(run_dir, checkpoint) as (experiment, algorithm, params):
        spaces, compile = algorithm.spaces, experiment.compile
        policy = TrainedPolicy(algorithm, spaces, params, stochastic=stochastic, compile=compile)
    if masks.is_masked(spaces) and algorithm.takes_masks:
        return MaskedPolicy(policy)
    return TeamPolicy(policy, spaces) if isinstance(spaces, Team) else policy


def load_learner(run_dir: PathLike, seed: int = 0) -> Learner:
    """A multi-agent run's last state, to query or to train by hand. The run is left as it is."""
    with without_environment(run_dir, "last") as (_, algorithm, _):
        if not isinstance(algorithm, MultiAgent):
            raise UsageError(f"{algorithm.gin_name()} trains one agent, so it has no Learner.")
        learner = Learner(algorithm, algorithm.team.by_agent, seed)
    slot = Slot("algorithm", learner.state)
    slot.restore(Checkpoints(RunFolder(run_dir).checkpoints).load_tensors()["algorithm"])
    learner.state = slot.read()
    return learner


def _start(trainer: Trainer, experiment: Experiment, snapshot: Any) -> None:
    if snapshot is None and experiment.initial_weights is not None:
        inherit(trainer, RunFolder(experiment.initial_weights))
    trainer.start(snapshot)


def _without_missing_callbacks(experiment: Experiment) -> Experiment:
    kept = tuple(call for call in experiment.callbacks if not isinstance(call, Missing))
    if len(kept) < len(experiment.callbacks):
        _log.warning("Going on without the callbacks that could not be saved with the run.")
    return dataclasses.replace(experiment, callbacks=kept)


def _last_snapshot(folder: RunFolder) -> Any:
    """None for a run that was killed before its first checkpoint, which has no rows either."""
    checkpoints = Checkpoints(folder.checkpoints)
    has_rows = folder.metrics.exists() and folder.metrics.read_bytes().count(b"\n") > 1
    return checkpoints.load_training() if has_rows or checkpoints.paths() else None


def _save_total(folder: RunFolder, total_steps: int) -> None:
    lines = folder.resolved.read_text(encoding="utf-8-sig").splitlines()
    binding = f"train.total_steps = {total_steps}"
    lines = [binding if line.startswith("train.total_steps") else line for line in lines]
    replace_text(
        folder.resolved, "\n".join(lines if binding in lines else [*lines, binding]) + "\n"
    )


def _new_run_dir(experiment: Experiment) -> Path:
    env = env_name(experiment.env)
    name = f"{type(experiment.algorithm).__name__}_{env.rpartition(':')[2]}_seed{experiment.seed}"
    name = re.sub(r"[^\w.-]", "_", name).lower()
    for attempt in itertools.count(1):
        path = Path("runs", name if attempt == 1 else f"{name}_{attempt}")
        try:
            # Making it is what claims it, against runs that are started at the same moment.
            path.mkdir(parents=True)
        except FileExistsError:
            continue
        except OSError as error:
            raise UsageError(f"{path} cannot be made: {error.strerror}. Pass --run_dir.") from None
        break
    return path

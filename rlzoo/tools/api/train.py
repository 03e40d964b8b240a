"""`rlzoo train` and `rlzoo resume`."""

import contextlib
import dataclasses
import itertools
import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rlzoo.configuration import changes
from rlzoo.configuration.names import Missing
from rlzoo.configuration.resolved import Resolved, warn_of_unsaved
from rlzoo.configuration.signatures import sign
from rlzoo.configuration.statements import Statements
from rlzoo.core.errors import RunError, UsageError
from rlzoo.environments.factory import env_name
from rlzoo.runs.folder import RunFolder
from rlzoo.samplers.episodes import Purpose, episode_seed
from rlzoo.samplers.evaluation import Trial
from rlzoo.tools.api.experiments import PathLike, configured, given, suited_to_own_weights
from rlzoo.tools.api.saved_run import SavedRun
from rlzoo.tools.api.transfer import require_same_policy, suited_to_initial_weights, take_weights
from rlzoo.training.experiment import Experiment
from rlzoo.training.resumption import last_snapshot
from rlzoo.training.supervisor import Result, Supervisor
from rlzoo.training.trainer import Trainer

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
    with contextlib.ExitStack() as stack:
        experiment, builder = stack.enter_context(configured(statements, settings))
        stack.enter_context(experiment.hardware())
        experiment = suited_to_initial_weights(experiment)
        trainer = stack.enter_context(contextlib.closing(experiment.make_trainer()))
        _start(trainer, experiment, None)
        if builder.awaits_calls():
            _rehearse(trainer, experiment)
        builder.refuse_unused()
        resolved = Resolved(experiment, builder)
        text = resolved.text()
        folder = RunFolder(_new_run_dir(experiment) if run_dir is None else run_dir)
        with folder.locked():
            sign(folder, text)
            folder.create(statements.text, text, trainer.engines)
            warn_of_unsaved(text)
            scoring = changes.scoring_digest(_parsed(text, folder))
            with _noting_calls(SavedRun(folder.path, trust=False), resolved):
                return Supervisor(experiment, trainer, folder, None, scoring).run()


def resume(
    run_dir: PathLike, total_steps: int | None = None, *, trust: bool = False, **settings: Any
) -> Result:
    """Goes on from a run's last whole checkpoint, exactly as if it had never stopped.

    Args:
        run_dir: The run's folder.
        total_steps: A new total, which stretches the schedules from here on.
        trust: Runs whatever code the folder names, though the run is not your own.
        **settings: Fields of `train`, which hold from here on. They also hand back what a gin file
            cannot hold, such as `env=lambda: ...`. The folder records each change with its step.
    """
    settings = given({**settings, "total_steps": total_steps})
    if "initial_weights" in settings:
        raise UsageError("A run that is resumed has its own weights. Use rlzoo.train for others.")
    run = SavedRun(run_dir, trust)
    folder, statements = run.folder, run.for_environment(settings, writes=True)
    with folder.locked():
        summary = folder.read_summary()
        if summary and (total_steps or 0) <= summary["step"]:
            _log.info(f"{folder.path} is finished, at step {summary['step']:,}.")
            return Result(folder.path, summary["step"], True, summary["metrics"])
        with configured(statements, settings) as (saved, builder):
            experiment = _without_missing_callbacks(saved)
            fields = [*settings, *["callbacks"] * (experiment is not saved)]
            if "algorithm" in settings:
                experiment = suited_to_own_weights(experiment, run)
            with experiment.hardware(), contextlib.closing(experiment.make_trainer()) as trainer:
                builder.refuse_unknown()
                snapshot = last_snapshot(folder, trainer)
                _start(trainer, experiment, snapshot)
                step = trainer.position.step
                if total_steps is not None and total_steps < step:
                    raise UsageError(f"The run is at step {step:,}, past that total.")
                if "algorithm" in settings and snapshot is not None:
                    require_same_policy(trainer, run)
                resolved = Resolved(experiment, builder)
                _record_changes(run, text := resolved.text(), step, fields)
                scoring = changes.scoring_digest(_parsed(text, folder))
                folder.summary.unlink(missing_ok=True)
                with _noting_calls(run, resolved):
                    return Supervisor(experiment, trainer, folder, snapshot, scoring).run()


def _start(trainer: Trainer, experiment: Experiment, snapshot: Any) -> None:
    if snapshot is None and experiment.initial_weights is not None:
        take_weights(trainer, experiment.initial_weights)
    trainer.start(snapshot)


def _rehearse(trainer: Trainer, experiment: Experiment) -> None:
    """Plays a few episodes aside, so that gin configurables that only steps call are called."""
    seeds = [episode_seed(Purpose.PERIODIC_EVALUATION, experiment.seed, i) for i in range(5)]
    params, trial = trainer.policy_params(), Trial(seeds, max_steps=2_000, stochastic=True)
    with contextlib.closing(trainer.algorithm.evaluator(trainer.world, params, trial)) as evaluator:
        evaluator.run(params)


def _parsed(text: str, folder: RunFolder) -> Statements:
    (statements := Statements()).add_text(text, folder.resolved)
    return statements


def _without_missing_callbacks(experiment: Experiment) -> Experiment:
    kept = tuple(call for call in experiment.callbacks if not isinstance(call, Missing))
    if len(kept) == len(experiment.callbacks):
        return experiment
    _log.warning("Going on without the callbacks that could not be saved with the run.")
    return dataclasses.replace(experiment, callbacks=kept)


def _record_changes(run: SavedRun, text: str, step: int, fields: list[str]) -> None:
    """Makes the folder say what the run does from this step on. `fields` are those given anew."""
    found = changes.between(run.statements, _parsed(text, run.folder), step, fields)
    changes.record(run.folder, step, found)
    if found:
        run.rewrite(text)
        warn_of_unsaved(text)


@contextlib.contextmanager
def _noting_calls(run: SavedRun, resolved: Resolved) -> Iterator[None]:
    """Notes at the end which gin configurables were first called in training."""
    before = resolved.text()
    try:
        yield
    finally:
        # The values are there already, so a full disk here must not hide how the run ended.
        with contextlib.suppress(RunError):
            if (text := resolved.text()) != before:
                run.rewrite(text)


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

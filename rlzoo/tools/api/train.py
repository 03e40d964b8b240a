"""`rlzoo train` and `rlzoo resume`."""

import contextlib
import dataclasses
import itertools
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rlzoo.configuration import changes
from rlzoo.configuration.names import Missing
from rlzoo.configuration.resolved import Resolved, warn_of_unsaved
from rlzoo.configuration.signatures import sign
from rlzoo.configuration.statements import NOT_CALLED, Statements, shown
from rlzoo.core import gin_state
from rlzoo.core.errors import RunError, UsageError
from rlzoo.environments.factory import env_name
from rlzoo.runs.folder import RunFolder
from rlzoo.runs.trackers import require_tracker, tracking
from rlzoo.samplers import journal
from rlzoo.samplers.episodes import Purpose, episode_seed
from rlzoo.samplers.evaluation import Trial
from rlzoo.tools.api.experiments import PathLike, built, given, statements_of, suited_to_own_weights
from rlzoo.tools.api.live import BY_HAND, LiveRun
from rlzoo.tools.api.saved_run import SavedRun
from rlzoo.tools.api.transfer import require_same_policy, suited_to_initial_weights, take_weights
from rlzoo.training.callbacks import Callbacks, name_of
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

    Returns:
        A result, with the run folder and the latest metrics.
    """
    with start(gin_file, gin_param, run_dir=run_dir, **settings) as run:
        return run.advance()


def start(
    gin_file: PathLike | Sequence[PathLike] | None = None,
    gin_param: str | Sequence[str] | None = None,
    *,
    run_dir: PathLike | None = None,
    **settings: Any,
) -> LiveRun:
    """A new run that trains when it is told to, as in a notebook. It takes what `train` does."""
    if run_dir is not None:
        RunFolder(run_dir).require_no_run()
    statements, bindings = statements_of(gin_file, gin_param), gin_state.Kept()
    with bindings.entered(), contextlib.ExitStack() as held:
        experiment, builder = built(statements, settings)
        require_tracker(experiment.track)
        with experiment.hardware():
            experiment = suited_to_initial_weights(experiment)
            trainer = held.enter_context(contextlib.closing(experiment.make_trainer()))
            callbacks = _start(trainer, experiment, None)
            if builder.awaits_calls() and experiment.env is not None:
                _rehearse(trainer, experiment)
            builder.refuse_unused()
            resolved = Resolved(experiment, builder)
            text = resolved.text()
            folder = RunFolder(_new_run_dir(experiment) if run_dir is None else run_dir)
            held.enter_context(folder.locked())
            sign(folder, text)
            folder.create(statements.text, text, trainer.engines)
            warn_of_unsaved(_parsed(text, folder))
            parts = experiment, trainer, callbacks
            supervisor = _supervisor(held, SavedRun(folder.path, trust=False), resolved, *parts)
        return LiveRun(*parts, supervisor, bindings, held.pop_all())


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
    run = _resumable(run_dir, trust, settings)
    folder = run.folder
    with folder.locked():
        summary = folder.read_summary()
        if summary and (total_steps or 0) <= summary["step"] and settings.get("stop_at") is None:
            _log.info(f"{folder.path} is finished, at step {summary['step']:,}.")
            _send_finished(run, settings.get("track"))
            return Result(folder.path, summary["step"], True, summary["metrics"])
    with reopen(run_dir, total_steps, trust=trust, **settings) as live:
        return live.advance()


def reopen(
    run_dir: PathLike, total_steps: int | None = None, *, trust: bool = False, **settings: Any
) -> LiveRun:
    """A run at its last whole checkpoint, as `start` gives one. It takes what `resume` does."""
    run = _resumable(run_dir, trust, settings)
    settings, bindings = given({**settings, "total_steps": total_steps}), gin_state.Kept()
    folder, statements = run.folder, run.for_environment(settings, writes=True)
    with bindings.entered(), contextlib.ExitStack() as held:
        held.enter_context(folder.locked())
        saved, builder = built(statements, settings)
        experiment = _without_missing_callbacks(saved, folder)
        fields = [*settings, *["callbacks"] * (experiment is not saved)]
        for field in ("track", "curriculum"):
            if getattr(experiment, field) and field not in settings:
                run.require_trust(f"train.{field} = {getattr(experiment, field)!r}")
        if "track" in settings:
            require_tracker(experiment.track)
        if "algorithm" in settings:
            experiment = suited_to_own_weights(experiment, run)
        with experiment.hardware():
            trainer = held.enter_context(contextlib.closing(experiment.make_trainer()))
            builder.refuse_unknown()
            snapshot = last_snapshot(folder, trainer)
            if snapshot and any(own.get(journal.KEY) for own in snapshot["collectors"].values()):
                run.require_trust("the calls in its environments that its checkpoint holds")
            callbacks = _start(trainer, experiment, snapshot)
            if "dataset" in settings:
                trainer.require_same_dataset()
            step = trainer.position.step
            if total_steps is not None and total_steps < step:
                raise UsageError(f"The run is at step {step:,}, past that total.")
            if "algorithm" in settings and snapshot is not None:
                require_same_policy(trainer, run)
            resolved = Resolved(experiment, builder)
            _record_changes(run, resolved.text(), step, fields)
            if reopens := (total_steps or 0) > step or "stop_at" in settings:
                folder.summary.unlink(missing_ok=True)
            parts = experiment, trainer, callbacks
            supervisor = _supervisor(held, run, resolved, *parts, snapshot, reopens)
            if not supervisor.result.finished:
                folder.summary.unlink(missing_ok=True)
        return LiveRun(*parts, supervisor, bindings, held.pop_all())


def _resumable(run_dir: PathLike, trust: bool, settings: Mapping[str, Any]) -> SavedRun:
    if "initial_weights" in given(settings):
        raise UsageError("A run that is resumed has its own weights. Use rlzoo.train for others.")
    run = SavedRun(run_dir, trust)
    run.for_environment(given(settings), writes=True)
    return run


def _supervisor(
    held: contextlib.ExitStack,
    run: SavedRun,
    resolved: Resolved,
    experiment: Experiment,
    trainer: Trainer,
    callbacks: Callbacks,
    snapshot: Any = None,
    reopens: bool = False,
) -> Supervisor:
    folder, statements = run.folder, _parsed(resolved.text(), run.folder)
    held.enter_context(_noting_calls(run, resolved))
    scoring = changes.scoring_digest(statements)
    supervisor = Supervisor(experiment, trainer, callbacks, folder, snapshot, scoring, reopens)
    held.enter_context(tracking(experiment.track, folder, _for_tracker(statements)))
    return held.enter_context(contextlib.closing(supervisor))


def _send_finished(run: SavedRun, kind: Any) -> None:
    require_tracker(track := Experiment(track=kind).track)
    with tracking(track, run.folder, _for_tracker(run.statements)):
        pass


def _for_tracker(statements: Statements) -> dict[str, str]:
    """What no run has called for may be the program's own, such as a login."""
    used = (binding for binding in statements.bindings if NOT_CALLED not in binding.notes)
    return {str(b): b.value if isinstance(b.value, str) else shown(b.value) for b in used}


def _start(trainer: Trainer, experiment: Experiment, snapshot: Any) -> Callbacks:
    if snapshot is None and experiment.initial_weights is not None:
        take_weights(trainer, experiment.initial_weights, experiment.initial_checkpoint)
    callbacks = Callbacks(experiment, trainer, snapshot)
    trainer.start(snapshot)
    return callbacks


def _rehearse(trainer: Trainer, experiment: Experiment) -> None:
    """Plays a few episodes aside, so that gin configurables that only steps call are called."""
    seeds = [episode_seed(Purpose.PERIODIC_EVALUATION, experiment.seed, i) for i in range(5)]
    params, trial = trainer.policy_params(), Trial(seeds, max_steps=2_000, stochastic=True)
    with contextlib.closing(trainer.algorithm.evaluator(trainer.world, params, trial)) as evaluator:
        evaluator.run(params)


def _parsed(text: str, folder: RunFolder) -> Statements:
    (statements := Statements()).add_text(text, folder.resolved)
    return statements


def _without_missing_callbacks(experiment: Experiment, folder: RunFolder) -> Experiment:
    kept = tuple(call for call in experiment.callbacks if not isinstance(call, Missing))
    if len(kept) == len(experiment.callbacks):
        return experiment
    if lost := set(folder.changers()) - {BY_HAND, *map(name_of, kept)}:
        raise UsageError(
            f"The callback {min(lost)} changes the run's environments, and could not be saved. "
            "Pass it to rlzoo.resume again, or pass callbacks=[] to go on without it."
        )
    _log.warning("Going on without the callbacks that could not be saved with the run.")
    return dataclasses.replace(experiment, callbacks=kept)


def _record_changes(run: SavedRun, text: str, step: int, fields: list[str]) -> None:
    """Makes the folder say what the run does from this step on. `fields` are those given anew."""
    found = changes.between(run.statements, _parsed(text, run.folder), step, fields)
    changes.record(run.folder, step, found)
    if found:
        run.rewrite(text)
        warn_of_unsaved(_parsed(text, run.folder))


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
    env = env_name(experiment.env) if experiment.env else Path(experiment.dataset or "").name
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

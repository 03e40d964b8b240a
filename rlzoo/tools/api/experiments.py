"""From a run folder back to its experiment, its algorithm and its policy's parameters."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from rlzoo.algorithms.base.algorithm import Algorithm
from rlzoo.configuration.builder import Builder
from rlzoo.configuration.resolved import value_text
from rlzoo.configuration.statements import Binding, Statements
from rlzoo.core import gin_state, runtime
from rlzoo.core.errors import UsageError
from rlzoo.environments import wrappers
from rlzoo.environments.loans import Loan, as_source
from rlzoo.maths.trees import Tree
from rlzoo.runs.checkpoints import Checkpoints
from rlzoo.runs.folder import RunFolder
from rlzoo.samplers.sampler import World
from rlzoo.samplers.trained_policy import unpack_spaces
from rlzoo.spaces import masks
from rlzoo.tools.api.saved_run import PathLike as PathLike
from rlzoo.tools.api.saved_run import SavedRun
from rlzoo.training.counterparts import completed
from rlzoo.training.experiment import Experiment

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def without_environment(
    run_dir: PathLike, checkpoint: str, trust: bool
) -> Iterator[tuple[Experiment, Algorithm, Tree]]:
    run = SavedRun(run_dir, trust)
    runtime.settle_threads()
    with policy_settings(run) as experiment:
        yield experiment, *_load(run.folder, experiment, checkpoint)


@contextlib.contextmanager
def policy_settings(run: SavedRun) -> Iterator[Experiment]:
    """A run's algorithm, and whether it is compiled. The other fields have their defaults."""
    with gin_state.isolated():
        yield Builder(run.for_policy(), lenient=True).build(Experiment)


def suited(experiment: Experiment, run: SavedRun) -> Experiment:
    """For an algorithm that is to hold a run's weights, 'auto' means what that run had."""

    def settled(path: str, ours: Any, theirs: Any) -> Any:
        return theirs if isinstance(ours, str) and ours == "auto" != theirs else ours

    with policy_settings(run) as source:
        algorithm = completed(experiment.algorithm, source.algorithm, settled)
    return dataclasses.replace(experiment, algorithm=algorithm)


def suited_to_own_weights(experiment: Experiment, run: SavedRun) -> Experiment:
    """`suited`, for an algorithm that is given in place of the run's own."""
    try:
        return suited(experiment, run)
    except UsageError:
        return experiment  # The run's cannot be made from its folder, which is why this is given.


@contextlib.contextmanager
def reopened(
    run_dir: PathLike, checkpoint: str, trust: bool, **settings: Any
) -> Iterator[tuple[Experiment, World, Algorithm, Tree]]:
    """A run's policy, and an environment that it can act in."""
    if "eval_episodes" in settings:
        raise UsageError("eval_episodes is for evaluations during training. Pass episodes.")
    run = SavedRun(run_dir, trust)
    statements = run.for_environment({"callbacks": (), **given(settings)})
    with (
        configured(statements, settings, skip=["callbacks"]) as (experiment, builder),
        experiment.hardware(or_any=settings.get("device") is None),
    ):
        if "algorithm" in given(settings):
            experiment = suited_to_own_weights(experiment, run)
        algorithm, params = _load(run.folder, experiment, checkpoint)
        with experiment.world() as world:
            builder.refuse_unknown()
            wrappers.refuse_observation_statistics(world.example)
        masks.require_alike(algorithm.spaces, world.spaces)
        if not algorithm.spaces.accepts(world.spaces):
            raise UsageError(
                f"The policy was trained for {algorithm.spaces}, and cannot act in {world.spaces}."
            )
        yield experiment, dataclasses.replace(world, spaces=algorithm.spaces), algorithm, params


def statements_of(
    gin_file: PathLike | Sequence[PathLike] | None, gin_param: str | Sequence[str] | None
) -> Statements:
    statements = Statements()
    for name in [gin_file] if isinstance(gin_file, str | os.PathLike) else gin_file or []:
        statements.add_file(name)
    statements.add_parameters([gin_param] if isinstance(gin_param, str) else gin_param or [])
    return statements


@contextlib.contextmanager
def configured(
    statements: Statements, settings: Mapping[str, Any], skip: Collection[str] = ()
) -> Iterator[tuple[Experiment, Builder]]:
    """`built`, with gin as it was once the block is over."""
    with gin_state.isolated():
        yield built(statements, settings, skip)


def built(
    statements: Statements, settings: Mapping[str, Any], skip: Collection[str] = ()
) -> tuple[Experiment, Builder]:
    """Builds the experiment. With `skip`, the run is only read, and imports may fail."""
    statements.next_layer()
    for name, value in given(settings).items():
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        value = as_source(value) if name == "env" else value
        statements.bindings.append(Binding("", "train", name, value, f"--{name}", statements.layer))
        statements.text += f"train.{name} = {value_text(value)}\n"
    builder = Builder(statements, lenient=bool(skip))
    experiment = builder.build(Experiment, skip)
    gin_state.complete()
    # Those that a run was saved with are for making its environment, which this one stands for.
    if isinstance(experiment.env, Loan) and settings.get("env_kwargs"):
        experiment.env.refuse("env_kwargs are for making it")
    return experiment, builder


def given(settings: Mapping[str, Any]) -> dict[str, Any]:
    """None leaves a field as it is."""
    return {name: value for name, value in settings.items() if value is not None}


def _load(folder: RunFolder, experiment: Experiment, checkpoint: str) -> tuple[Algorithm, Tree]:
    saved = Checkpoints(folder.checkpoints, experiment.algorithm).load_policy(checkpoint)
    if experiment.algorithm is None:
        raise UsageError(f"{folder.resolved} names no algorithm.")
    if not folder.summary.exists():
        _log.warning(f"{folder.path} is unfinished. This policy is from step {saved['step']:,}.")
    return experiment.algorithm.with_spaces(unpack_spaces(saved["spaces"])), saved["params"]

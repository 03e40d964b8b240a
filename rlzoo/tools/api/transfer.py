"""Weights under other settings than they were learnt with: by `initial_weights` or `resume`."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator
from typing import Any

from rlzoo.configuration.names import Missing
from rlzoo.core.component import Component
from rlzoo.core.errors import UsageError
from rlzoo.runs.checkpoints import Checkpoints
from rlzoo.runs.folder import RunFolder
from rlzoo.samplers.trained_policy import unpack_spaces
from rlzoo.spaces.teams import Padding, is_padded
from rlzoo.tools.api.experiments import policy_settings, suited
from rlzoo.tools.api.saved_run import PathLike, SavedRun
from rlzoo.training.counterparts import completed
from rlzoo.training.equivalence import require_same_meaning
from rlzoo.training.experiment import Experiment
from rlzoo.training.initial_weights import inherit
from rlzoo.training.saved_state import SavedState
from rlzoo.training.trainer import Trainer

_log = logging.getLogger(__name__)


def suited_to_initial_weights(experiment: Experiment) -> Experiment:
    if experiment.initial_weights is None:
        return experiment
    with _source(experiment.initial_weights, experiment.algorithm) as run:
        if experiment.pad_observations == "auto":
            experiment = dataclasses.replace(experiment, pad_observations=_padding_of(run))
        return suited(experiment, run)


def take_weights(trainer: Trainer, run_dir: PathLike, checkpoint: str) -> None:
    """Gives a trainer that has not begun what a run has learnt, if that means the same to it."""
    ours = trainer.algorithm
    with _source(run_dir, ours) as run:
        theirs = completed(_algorithm_of(run), ours, _with_stand_in)
        saved = SavedState(run.folder, theirs, checkpoint)
        params, account = inherit(trainer, saved, str(run.folder.path))
        require_same_meaning(theirs, params, ours, trainer.policy_params())
    _log.info(account)


def require_same_policy(trainer: Trainer, run: SavedRun) -> None:
    """Refuses an algorithm given to `resume` in which the run's weights would act otherwise."""
    try:
        theirs = completed(_algorithm_of(run), trainer.algorithm, _with_stand_in)
    except UsageError:
        return  # It cannot be made from the folder, which is a reason to hand it back.
    params = trainer.policy_params()
    try:
        require_same_meaning(theirs, params, trainer.algorithm, params)
    except UsageError as error:
        raise UsageError(f"{run.folder.path} cannot go on with this algorithm. {error}") from None


@contextlib.contextmanager
def _source(run_dir: PathLike, ours: Any) -> Iterator[SavedRun]:
    path = RunFolder(run_dir).path
    try:
        if path.suffix == ".npz":
            raise UsageError("Name the run's folder, and set train.initial_checkpoint = 'best'.")
        yield SavedRun(path, trust=None, vouched=list(_code_of(ours)))
    except UsageError as error:
        raise UsageError(f"train.initial_weights cannot take {path}. {error}") from None


def _padding_of(run: SavedRun) -> Padding:
    policy = Checkpoints(run.folder.checkpoints).load_policy("last")
    spaces = unpack_spaces(policy["spaces"])
    return is_padded(spaces) if spaces.agents else "auto"


def _algorithm_of(run: SavedRun) -> Any:
    with policy_settings(run) as experiment:
        if experiment.algorithm is None:
            raise UsageError(f"{run.folder.resolved} names no algorithm.")
        saved = Checkpoints(run.folder.checkpoints).load_policy("last")
        return experiment.algorithm.with_spaces(unpack_spaces(saved["spaces"]))


def _code_of(value: Any) -> Iterator[Any]:
    """The classes and functions in a tree of settings."""
    if isinstance(value, Component):
        yield type(value)
        value = tuple(getattr(value, name) for name in value.settings())
    if isinstance(value, tuple):
        yield from (code for item in value for code in _code_of(item))
    elif callable(value):
        yield getattr(value, "func", value)


def _with_stand_in(path: str, theirs: Any, ours: Any) -> Any:
    """Our function, in place of one that their folder could not hold."""

    def stand_in(*arguments: Any, **named: Any) -> Any:
        _log.warning(f"The old run could not save its {path}. It is taken to be this run's.")
        return ours(*arguments, **named)

    return stand_in if isinstance(theirs, Missing) and callable(ours) else theirs

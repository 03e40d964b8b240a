"""`train.initial_weights`: a new run that starts from what another has learnt.

The two states are matched by their names, so there is no case for any algorithm.
"""

import collections
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rlzoo.core.errors import UsageError
from rlzoo.maths import trees
from rlzoo.maths.trees import Tree
from rlzoo.samplers import Processor
from rlzoo.samplers.trained_policy import unpack_spaces
from rlzoo.schedule import Collect, Phase
from rlzoo.spaces import masks
from rlzoo.training.protocols import RandomPolicy
from rlzoo.training.saved_state import SavedState
from rlzoo.training.trainer import Trainer

# The keys by which `statistics.init_moments` is known in any state.
_MOMENTS = {"count", "mean", "variance"}
_REMEDY = "The runs need algorithms of one kind, with the same networks and normalize_* settings."


def inherit(trainer: Trainer, saved: SavedState, source: str) -> tuple[Tree, str]:
    """Gives a trainer that has not begun the weights and moments of a run's checkpoint.

    Returns the parameters of that run's policy, and an account of what was taken.
    """
    policy = saved.policy
    theirs, ours = unpack_spaces(policy["spaces"]), trainer.world.spaces
    masks.require_alike(theirs, ours)
    if not theirs.accepts(ours):
        raise UsageError(f"It was trained for {theirs}, and this run has {ours}.")
    require_same_policy(policy["params"], trainer.policy_params())
    merge = Merge()
    trainer.state.restore(merge(trainer.state.arrays(), saved.of_algorithm()))
    if not merge.taken:
        raise UsageError("None of its weights has a name that this run uses.")
    _inherit_moments(trainer, saved, merge)
    parts = {"Taken": merge.taken, "New in this run": merge.new, "Left behind": merge.left}
    return policy["params"], (
        f"Starting from step {policy['step']:,} of {source}. "
        + "".join(f"{label}: {_listed(paths)}. " for label, paths in parts.items() if paths)
        + "Optimisers, counters, buffers and schedules start afresh."
    )


def without_uniform_actions(phases: Sequence[Phase]) -> list[Phase]:
    """A warm-up acts as the phase after it does: learning from random play undoes a good policy."""
    collects = [stage for phase in phases for stage in phase.stages if isinstance(stage, Collect)]
    changed: dict[int, Any] = {}
    policy = None
    for stage in reversed(collects):
        if isinstance(stage.policy, RandomPolicy):
            changed[id(stage)] = dataclasses.replace(stage, policy=policy)
        else:
            policy = stage.policy
    return [Phase([changed.get(id(s), s) for s in phase.stages], phase.until) for phase in phases]


class Merge:
    """Puts their weights into our state. Whole numbers count things, so they stay ours.

    A key that only one side has is passed over. All else must have the same form on both.
    """

    def __init__(self) -> None:
        self.taken: list[str] = []
        self.new: list[str] = []
        self.left: list[str] = []

    def __call__(self, ours: Tree, theirs: Tree, path: str = "") -> Tree:
        if not _has_weights(ours) and not _has_weights(theirs):
            return ours
        if _form(ours) != _form(theirs):
            raise UsageError(
                f"'{path}' is {_form(theirs)} there, and {_form(ours)} here. {_REMEDY}"
            )
        prefix = f"{path}/" if path else ""
        if isinstance(ours, Mapping):
            for paths, own, other in (self.new, ours, theirs), (self.left, theirs, ours):
                paths += [f"{prefix}{k}" for k in own if k not in other and _has_weights(own[k])]
            return {
                key: self(x, theirs[key], f"{prefix}{key}") if key in theirs else x
                for key, x in ours.items()
            }
        if isinstance(ours, list | tuple):
            items = [self(x, theirs[i], f"{prefix}{i}") for i, x in enumerate(ours)]
            return getattr(ours, "_make", type(ours))(items)
        self.taken.append(_part(path))
        return theirs


def require_same_policy(theirs: Tree, ours: Tree) -> None:
    """Their policy must arrive whole, and meet no new part such as a normaliser.

    A part that both have may gain weights. Scalars, such as epsilon, come from schedules.
    """
    old, new = ([p for p, x in trees.with_paths(t).items() if np.ndim(x)] for t in (theirs, ours))
    if lost := [path for path in old if path not in new]:
        raise UsageError(f"This run's policy has no place for its {_listed(lost)}. {_REMEDY}")
    if added := [part for part in map(_part, new) if part not in map(_part, old)]:
        raise UsageError(f"Its policy has no {_listed(added)}, and this run's has. {_REMEDY}")


def _inherit_moments(trainer: Trainer, saved: SavedState, merge: Merge) -> None:
    """A value function is in the units of the rewards that processors have scaled."""
    slots = _by_kind(trainer.processors)
    ours = {name: _moments(slot.arrays()) for name, slot in slots.items()}
    # Making their schedule may need code that is not at hand, such as a model's reward function.
    states = _by_kind(saved.of_processors()) if saved.has_processors else {}
    theirs = {name: _moments(state) for name, state in states.items()}
    for name, moments in merge(ours, theirs).items():
        if moments:
            slots[name].restore({**slots[name].arrays(), **moments})


def _by_kind(stages: Iterable[Iterable[tuple[Processor, Any]]]) -> dict[str, Any]:
    """By the name of its processor's class, which is numbered from the second of a kind on."""
    found, counts = {}, collections.Counter[str]()
    for processor, state in (pair for stage in stages for pair in stage):
        counts[name := processor.gin_name()] += 1
        found[name if counts[name] == 1 else f"{name} {counts[name]}"] = state
    return found


def _part(path: str) -> str:
    return path.partition("/")[0]


def _has_weights(tree: Tree) -> bool:
    if isinstance(tree, Mapping):
        # An optimiser's state counts its steps in a whole number. Statistics count in a float.
        is_optimizer = "count" in tree and not _has_weights(tree["count"])
        return not is_optimizer and any(map(_has_weights, tree.values()))
    if isinstance(tree, list | tuple):
        return any(map(_has_weights, tree))
    return tree.dtype.kind not in "biu"


def _form(tree: Tree) -> str:
    if not isinstance(tree, Mapping | list | tuple):
        return f"{tree.dtype}{list(tree.shape)}"
    if isinstance(tree, Mapping):
        return "a set of named parts"
    return f"a list of {len(tree)}" if tree else "absent"


def _moments(state: Tree) -> Tree:
    """The running moments in a processor's state. The rest is about episodes under way."""
    items = state.items() if isinstance(state, Mapping) else ()
    return {key: x for key, x in items if isinstance(x, Mapping) and x.keys() == _MOMENTS}


def _listed(paths: Iterable[str]) -> str:
    unique = list(dict.fromkeys(paths))
    return ", ".join(unique[:8]) + (f" and {len(unique) - 8} more" if len(unique) > 8 else "")

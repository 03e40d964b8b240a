"""What a run goes on from, and whether it is still the same run."""

import logging
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rlzoo.core.errors import UsageError
from rlzoo.core.files import read_if_present
from rlzoo.maths import trees
from rlzoo.maths.trees import Tree
from rlzoo.runs.checkpoints import Checkpoints
from rlzoo.runs.folder import RunFolder
from rlzoo.samplers.trained_policy import unpack_spaces
from rlzoo.spaces import Spaces, is_bounded, masks, structure
from rlzoo.spaces.teams import Team
from rlzoo.training.trainer import Trainer

_log = logging.getLogger(__name__)


def last_snapshot(folder: RunFolder, trainer: Trainer) -> Tree:
    """None for a run that was killed before its first checkpoint, which has no rows either."""
    checkpoints = Checkpoints(folder.checkpoints, trainer.algorithm)
    has_rows = (read_if_present(folder.metrics) or b"").count(b"\n") > 1
    if not has_rows and not checkpoints.paths():
        folder.note_versions(0, trainer.engines)
        return None
    if (policy := checkpoints.peek_policy()) is not None:
        _require_same_spaces(unpack_spaces(policy["spaces"]), trainer.algorithm.spaces)
    snapshot = checkpoints.load_training()
    if changes := folder.note_versions(snapshot["position"]["step"], trainer.engines):
        _log.warning(
            f"Versions have changed since the run began: {', '.join(changes)}. So this resume may "
            "not be exact."
        )
    return snapshot


def _require_same_spaces(old: Spaces, new: Spaces) -> None:
    """Buffers hold actions in the units of their bounds, and images are scaled by theirs."""
    masks.require_alike(old, new)
    then, now = _parts(old), _parts(new)
    for name in then | now:
        if not _is_same(then.get(name), now.get(name)):
            raise UsageError(
                f"The environment's {name} was {then.get(name, 'absent')} when the run began, and "
                f"is now {now.get(name, 'absent')}. Put the environment back as it was, or start "
                "a new run."
            )
    if old.agents != new.agents:
        raise UsageError(
            f"The environment's agents came in the order {old.agents} when the run began, and now "
            f"come as {new.agents}. Put them back as they were, or start a new run."
        )


def _parts(spaces: Spaces) -> dict[str, Any]:
    """Each space without parts, by what a message calls it."""
    owners = spaces.by_agent.items() if isinstance(spaces, Team) else [(None, spaces)]
    return {
        f"{role} space{f' at {path!r}' if path else ''}"
        + ("" if agent is None else f" for {agent}"): part
        for agent, own in owners
        for role in ("observation", "action")
        for path, part in trees.with_paths(structure(getattr(own, role))).items()
    }


def _is_same(old: Any, new: Any) -> bool:
    if not (isinstance(old, Box) and isinstance(new, Box)):
        return bool(old == new)
    return old.dtype == new.dtype and np.array_equal(_bounds(old), _bounds(new))


def _bounds(box: Box) -> np.ndarray:
    """With one spelling of "no bound"."""
    return np.where(is_bounded(box), [box.low, box.high], np.inf)

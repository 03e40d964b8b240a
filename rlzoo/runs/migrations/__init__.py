"""The one path from what an earlier release stored to today's format.

Nothing else in rlzoo knows an old format. A step is a pure function of what is stored, and uses
none of today's networks or settings, so that it stays right as those change. Opening a run
upgrades what is read, and leaves the files as they are.

Each checkpoint says its own format, since a resumed run keeps old ones beside new ones. That of
`resolved.gin` is in its first line.
"""

import re
from collections.abc import Callable
from typing import Any

from rlzoo.runs.migrations import episodes, images, masks, meta, parts, recovery, turns

FORMAT_VERSION = 2
HEADER = f"# rlzoo format {FORMAT_VERSION}\n"

# The branches `policy` and, unless only that is read, `training`. Large arrays may be `Blocks`.
Checkpoint = dict[str, Any]

# By the format that they start from, and in order.
_OF_CHECKPOINTS: dict[int, list[Callable[[Checkpoint], Checkpoint]]] = {
    1: [
        images.with_edges,
        recovery.with_recovery,
        episodes.with_reward_statistics,
        turns.with_open_moves,
        masks.with_sorted_action,
    ],
}
_OF_WEIGHTS = {1: [masks.with_unused_mask_keys, parts.with_shared_parts]}
_OF_SETTINGS: dict[int, list[Callable[[str, Checkpoint], str]]] = {
    1: [
        images.with_encoded_data,
        masks.with_unused_masks,
        masks.with_sorted_action_keys,
        meta.with_old_horizon,
        meta.with_old_learner,
        parts.with_flattened_images,
        parts.with_raw_team_observations,
        parts.with_unpadded_agents,
    ],
}


def upgraded_checkpoint(checkpoint: Checkpoint, algorithm: object = None) -> Checkpoint:
    """Weights are upgraded only with the run's `algorithm`, whose classes tell their layout."""
    lineage = [
        kind.__name__ for kind in type(algorithm).__mro__ if kind.__module__.startswith("rlzoo.")
    ]
    for version in range(checkpoint["policy"].get("format", 1), FORMAT_VERSION):
        for step in _OF_CHECKPOINTS[version]:
            checkpoint = step(checkpoint)
        for by_lineage in _OF_WEIGHTS[version]:
            checkpoint = by_lineage(checkpoint, lineage)
    return checkpoint


def upgraded_settings(text: str, read_checkpoint: Callable[[], Checkpoint | None]) -> str:
    """The text of a `resolved.gin`, with the settings under which its run goes on as it did.

    Lines keep their numbers. `read_checkpoint` gives the newest as it was stored, or None. A run
    without one has learnt nothing, and takes today's defaults.
    """
    found = re.search(r"^# rlzoo format (\d+)\s*$", text, re.M)
    versions = range(int(found[1]) if found else 1, FORMAT_VERSION)
    if not versions or (checkpoint := read_checkpoint()) is None:
        return text
    for version in versions:
        for step in _OF_SETTINGS[version]:
            text = step(f"{text.rstrip()}\n", checkpoint)
    return text

"""The record of the settings that a run was resumed with, and of the step from which each holds."""

import dataclasses
import hashlib
import json
from collections.abc import Collection

from rlzoo.configuration import excerpts, names
from rlzoo.configuration.statements import NOT_CALLED, Binding, Statements, with_dependencies
from rlzoo.core.component import Component
from rlzoo.core.errors import UsageError
from rlzoo.core.files import json_text, read_if_present, replace_text
from rlzoo.runs.folder import RunFolder

FILE = "setting_changes.json"
# The fields of `train` that leave the score of a given policy as it is.
_BESIDE_SCORES = (
    "dataset",
    "initial_weights",
    "initial_checkpoint",
    "stop_at",
    "curriculum",
    "track",
    "total_steps",
    "eval_every",
    "log_every",
    "log_info",
    "callbacks",
    "checkpoint_seconds",
)


@dataclasses.dataclass(frozen=True)
class Change:
    """The values are gin text, and None where there is no such setting.

    Attributes:
        field: That of `train` which it belongs to. None for a binding that the program made in gin.
    """

    step: int
    field: str | None
    setting: str
    before: str | None
    after: str | None


def read(folder: RunFolder) -> list[Change]:
    path = folder.path / FILE
    contents = read_if_present(path)
    try:
        entries = [] if contents is None else json.loads(contents)
        return [Change(**{**entry, "step": int(entry["step"])}) for entry in entries]
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise UsageError(f"{path} cannot be read: {error}.") from None


def record(folder: RunFolder, step: int, changes: list[Change]) -> None:
    """A run that has fallen back to an earlier checkpoint has today's settings from there on."""
    recorded = read(folder)
    kept = [dataclasses.replace(change, step=min(change.step, step)) for change in recorded]
    # A resume that died before it had written resolved.gin finds the same changes again.
    if kept[len(kept) - len(changes) :] != changes:
        kept += changes
    if kept != recorded:
        entries = list(map(dataclasses.asdict, kept))
        replace_text(folder.path / FILE, json_text(entries, indent=2) + "\n")


def between(old: Statements, new: Statements, step: int, fields: Collection[str]) -> list[Change]:
    """What differs under some fields of `train`, and in the bindings of gin configurables."""
    changes: dict[str, Change] = {}
    for field in (*fields, None):
        before, after = (_settings(statements, field) for statements in (old, new))
        for name in dict.fromkeys([*before, *after]):
            sides = [side[name] for side in (before, after) if name in side]
            values = [side[name].setting if name in side else None for side in (before, after)]
            # A component's settings are all written, so one that a side lacks is that of another
            # part, or is newer than the run.
            is_comparable = len(sides) == 2 or sides[0].name not in Component.kinds
            is_idle = all(NOT_CALLED in side.notes for side in sides)
            if (
                values[0] != values[1]
                and (is_comparable or name == f"train.{field}")
                and not is_idle
            ):
                changes.setdefault(name, Change(step, field, name, *values))
    return list(changes.values())


def scoring_digest(statements: Statements) -> str:
    """The same for two saved configurations under which a policy has the same score."""
    bindings = excerpts.without(statements, _BESIDE_SCORES, ()).bindings
    return hashlib.sha256(ascii(sorted((str(b), b.setting) for b in bindings)).encode()).hexdigest()


def _settings(statements: Statements, field: str | None) -> dict[str, Binding]:
    bindings = statements.bindings
    if field is None:
        return {
            f"{b.scope}/{full_name}.{b.field}".lstrip("/"): b
            for b in bindings
            for full_name in names.gin_names(b.selector)
            if b.field
        }
    roots = [b for b in bindings if str(b) == f"train.{field}"]
    if field == "algorithm":
        roots += [b for b in bindings if b.name in Component.kinds and b.name != "train"]
    return {str(binding): binding for binding in with_dependencies(roots, bindings)}

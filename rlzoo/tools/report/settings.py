"""What makes two runs the same experiment, as far as the text in their folders tells."""

import dataclasses
import os
import re

from rlzoo.configuration import changes
from rlzoo.configuration.statements import (
    NOT_CALLED,
    UNSAVED,
    Binding,
    Reference,
    Statements,
    leaves,
    modules_named,
    shown,
    with_dependencies,
)
from rlzoo.core.errors import UsageError
from rlzoo.runs.folder import RunFolder
from rlzoo.tools.report.formats import printable

# These change no result, unless a callback has changed the environments.
_IDLE_FIELDS = ("checkpoint_seconds", "track", "callbacks")


def read_settings(folder: RunFolder, name: str) -> tuple[int, dict[str, str], dict[str, str]]:
    """The seed, the other settings as text, and those of them that define the task."""
    statements = Statements(reads_includes=False)
    statements.add_file(folder.resolved)
    for where in statements.includes.values():
        raise UsageError(f"{where}: a report reads no other file that a run includes.")
    bindings = [binding for binding in statements.bindings if NOT_CALLED not in binding.notes]
    fields = _IDLE_FIELDS[:-1] if (changers := folder.changers()) else _IDLE_FIELDS
    idle = [b for b in bindings if b.selector == "train" and b.field in fields]
    of_idle = with_dependencies(idle, bindings)
    bindings = with_dependencies((b for b in bindings if b not in of_idle), bindings)

    settings = {str(binding): _text(binding, folder, name) for binding in bindings}
    seed = settings.pop("train.seed", "")
    if not (seed.isdecimal() and {"train.algorithm", "train.env"} <= settings.keys()):
        raise UsageError(f"{folder.resolved} lacks the run's algorithm, environment or seed.")
    # A module may give a name or an id another meaning.
    if modules := sorted(statements.imports.keys() - modules_named(of_idle)):
        settings["train.imports"] = ", ".join(modules)
    if history := [c for c in changes.read(folder) if c.step and c.field not in _IDLE_FIELDS]:
        settings["train.until"] = ", ".join(
            f"step {change.step}: {change.setting} = {change.before}" for change in history
        )
    if changers:
        settings["train.changed_by"] = ", ".join(changers)
    settings = {key: printable(value) for key, value in settings.items()}
    return int(seed), settings, _of_task(bindings, settings)


def bare(value: str) -> str:
    """A name from gin text, without its quotes or its @."""
    if value.startswith(f"%{UNSAVED} "):
        return value.partition(" ")[2]
    return re.sub(r"""^(['"])(.*)\1$""", r"\2", value).removeprefix("@").removesuffix("()")


def _text(binding: Binding, folder: RunFolder, name: str) -> str:
    if str(binding) == "train.callbacks":
        return shown(binding.value)
    if binding.is_unsaved and binding.setting == shown(binding.value):
        # With no fingerprint, nothing shows that another run had the same.
        return f"{binding.setting} of {name}"
    if isinstance(binding.value, str):
        # What lies in the run's own folder is the same setting for every seed, wherever that was.
        inside = re.fullmatch(rf".*/{re.escape(folder.path.name)}/(.+)", binding.value)
        if inside and os.path.lexists(folder.path / inside[1].lstrip("/")):
            return repr(inside[1])
    return binding.setting


def _of_task(bindings: list[Binding], settings: dict[str, str]) -> dict[str, str]:
    """Those of the environment. What only changes its observations belongs to the method."""
    own = [b for b in bindings if str(b) in ("train.env", "train.env_kwargs")]
    packages = {module.partition(".")[0] for module in modules_named(own)} - {"rlzoo"}
    own += [b for b in bindings if "." in b.selector and b.selector.partition(".")[0] in packages]
    found = {str(b): settings.get(str(b), "") for b in with_dependencies(own, bindings)}
    for binding in (b for b in bindings if str(b) == "train.wrappers"):
        if kept := [x for x in leaves(binding.value) if not _wraps_observations(x)]:
            found[str(binding)] = settings[str(binding)].replace(shown(binding.value), shown(kept))
            arguments = with_dependencies([dataclasses.replace(binding, value=kept)], bindings)
            found |= {str(b): settings.get(str(b), "") for b in arguments}
    del found["train.env"]
    return found


def _wraps_observations(wrapper: object) -> bool:
    """By the names that Gymnasium and its relatives give such wrappers."""
    return isinstance(wrapper, Reference) and "Obs" in wrapper.name.rpartition(".")[2]

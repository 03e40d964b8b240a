"""From built objects back to a gin file that states every setting and alone repeats the run."""

import dataclasses
import functools
import itertools
import logging
import math
import sys
from typing import Any

import gin
import numpy as np

from rlzoo.configuration import literals, names
from rlzoo.configuration.builder import Builder
from rlzoo.configuration.delegation import gin_path
from rlzoo.configuration.fingerprints import recall, remember, remember_callbacks
from rlzoo.configuration.ledger import Path, aliases_of, item_path
from rlzoo.configuration.statements import (
    CALLED_FIRST,
    CALLED_LATER,
    MAX_CHARACTERS,
    NOT_CALLED,
    UNSAVED,
    Binding,
    Reference,
    Statements,
)
from rlzoo.core import gin_state, registry
from rlzoo.core.component import Component, is_built_in
from rlzoo.core.errors import UsageError
from rlzoo.core.imports import is_script
from rlzoo.runs.migrations import HEADER

_log = logging.getLogger(__name__)


class Resolved:
    """The values are those of the moment when it is made. Use it inside `gin_state.isolated`.

    A configurable may first be called at any step, so the bindings of those that have not been are
    kept too. Their lines have a note, which `text` brings up to date.
    """

    def __init__(self, component: Component, builder: Builder) -> None:
        self._writer = writer = _Writer(builder)
        writer.value(component, ())
        given = {key: binding for binding, key in builder.delegated.items()}
        # The note of each binding once its configurable has been called, and that until then.
        self._notes: dict[gin_state.Key | None, tuple[str, str | None]] = {None: ("", "")}
        for key, value in gin_state.bindings().items():
            binding, is_called = given.get(key), gin_state.was_called(*key[:2])
            if is_called or binding not in builder.passed:
                # What it returned may be saved as a literal, and then a repeat does not call it.
                is_first = key[1] in builder.evaluated or (
                    binding and CALLED_FIRST in binding.notes
                )
                self._notes[key] = (
                    (CALLED_FIRST,) * 2 if is_first else _notes(key, binding, is_called)
                )
                writer.gin_binding(key, value)
        self._unknown = [
            binding.line
            for binding in builder.statements.bindings
            if {CALLED_LATER, NOT_CALLED} & {*binding.notes} and not builder.has_taken(binding)
        ]

    def text(self) -> str:
        notes = {
            key: called if key is None or gin_state.was_called(*key[:2]) else not_called
            for key, (called, not_called) in self._notes.items()
        }
        in_use = {key for key, note in notes.items() if note not in (None, NOT_CALLED)}
        imports = [module for module, keys in self._writer.imports.items() if keys & in_use]
        paragraphs = [[f"import {module}" for module in imports]]
        blocks = [block for block in self._writer.blocks if notes[block.owner] is not None]
        for block in blocks:
            # A scope is written only where the name alone would reach something else too.
            name = block.name.rpartition(".")[2]
            is_shared = sum(name in other.aliases for other in blocks) > 1
            prefix = "/".join([*block.path, block.name]) if is_shared or block.is_scoped else name
            paragraphs.append(
                [
                    _commented(f"{prefix}.{line}", [notes[block.owner] or "", *fingerprints])
                    for line, fingerprints in block.lines
                ]
            )
        text = "\n\n".join("\n".join(lines) for lines in [*paragraphs, self._unknown] if lines)
        if len(text) > MAX_CHARACTERS - 1_000:
            raise UsageError(
                f"Written out, the configuration is over {MAX_CHARACTERS:,} characters."
            )
        return f"{HEADER}{text}\n"


def warn_of_unsaved(statements: Statements) -> None:
    for binding in statements.bindings:
        is_needed = str(binding) != "train.callbacks" and NOT_CALLED not in binding.notes
        if binding.is_unsaved and is_needed:
            is_here = all(recall(text) is not None for text in binding.fingerprints or [""])
            where = " from another script or notebook" if is_here else ""
            (_log.info if is_here else _log.warning)(
                f"{binding} cannot be saved. Give it again to resume or evaluate{where}."
            )


def value_text(value: Any, builder: Builder | None = None) -> str:
    """A value as gin would have it written, without the bindings of what it refers to."""
    return _Writer(builder).value(value, ())


def _notes(key: gin_state.Key, binding: Binding | None, is_called: bool) -> tuple[str, str | None]:
    """None leaves a line out."""
    if binding and NOT_CALLED not in binding.notes:
        return (CALLED_LATER,) * 2 if CALLED_LATER in binding.notes else ("", "")
    if binding is None and is_called:
        return "", ""
    # What the program called before the run, such as its own main or a login, is its own affair.
    is_private = binding is None and gin_state.was_called_before(key[1])
    return CALLED_LATER, None if is_private else NOT_CALLED


def _commented(line: str, notes: list[str]) -> str:
    return f"{line}  # {'; '.join(filter(None, notes))}" if any(notes) else line


@dataclasses.dataclass
class _Block:
    """The lines of one part, each with the fingerprints of what it could not save.

    Attributes:
        owner: The gin binding whose value holds the part, if one does.
        is_scoped: Whether its lines need their scope and their module in any case.
    """

    path: Path
    name: str
    aliases: set[str]
    owner: gin_state.Key | None
    is_scoped: bool
    lines: list[tuple[str, list[str]]] = dataclasses.field(default_factory=list)


class _Writer:
    def __init__(self, builder: Builder | None) -> None:
        self.imports: dict[str, set[gin_state.Key | None]] = {
            module: {None} for module in (builder.statements.imports if builder else ())
        }
        self.blocks: list[_Block] = []
        self._origins = builder.origins if builder else {}
        self._owner: gin_state.Key | None = None
        self._unsaved: list[Any] = []

    def gin_binding(self, key: gin_state.Key, value: Any) -> None:
        self._owner, (scope, full_name, field) = key, key
        name = self._configurable(full_name)
        block = _Block((scope,) if scope else (), name, set(), key, True)
        self.blocks.append(block)
        block.lines.append(self._line(field, value, gin_path(scope, name, field)))

    def value(self, value: Any, path: Path) -> str:
        if isinstance(value, np.generic):
            value = value.item()
        if type(value) is float and not math.isfinite(value):
            return {math.inf: "1e999", -math.inf: "-1e999"}.get(value) or self._lost(value)
        if value is None or type(value) in (bool, int, float, str, bytes):
            return repr(value)
        if isinstance(value, gin.config.ConfigurableReference):
            scope, full_name = value.config_key
            return str(Reference(scope, self._configurable(full_name), value.evaluate))
        if isinstance(value, Component):
            return self._component(value, path)
        if call := literals.as_call(value):
            self._block(path, f"{literals.__name__}.{call[0]}", call[1])
            return f"@{literals.__name__}.{call[0]}()"
        if origin := self._origins.get(id(value)):
            if full_name := names.gin_name(origin.reference.name):
                self._configurable(full_name)
            self._block(path, origin.reference.name, origin.arguments)
            return str(origin.reference)
        if type(value) in (list, tuple, dict):
            return self._container(value, path)
        return self._function(value, path)

    def _component(self, component: Component, path: Path) -> str:
        kind = type(component)
        name, module = kind.gin_name(), kind.__module__
        if not is_built_in(kind):
            self._import(module)
            if not path and module in self.imports:
                # Loading a policy imports only as many as it takes to find the algorithm.
                self.imports = {module: self.imports[module], **self.imports}
        values = {field: getattr(component, field) for field in kind.settings()}
        self._block(path, f"{module}.{name}", values, {name for name, _ in aliases_of(kind)})
        if registered := None if path else registry.name_of(kind):
            return repr(registered)
        is_importable = not is_script(module) and getattr(sys.modules.get(module), name, 0) is kind
        is_bare = is_built_in(kind) or not (is_importable or is_built_in(Component.kinds[name]))
        return f"@{name}()" if is_bare else f"@{module}.{name}()"

    def _container(self, value: Any, path: Path) -> str:
        values = value.values() if isinstance(value, dict) else value
        items = [self.value(item, item_path(path, index)) for index, item in enumerate(values)]
        if isinstance(value, dict):
            keys = [value_text(key) for key in value]
            if any(key.startswith(("%", "@")) for key in keys):
                return self._lost(value)
            pairs = (f"{key}: {item}" for key, item in zip(keys, items, strict=True))
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, list):
            return f"[{', '.join(items)}]"
        return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"

    def _function(self, value: Any, path: Path) -> str:
        function, arguments = value, {}
        if isinstance(value, functools.partial) and not value.args:
            function, arguments = value.func, value.keywords
        module = str(getattr(function, "__module__", "__main__"))
        name = getattr(function, "__name__", "")
        if is_script(module) or getattr(sys.modules.get(module), name, None) is not function:
            return self._lost(value)
        name = f"{_outermost(module, name)}.{name}"
        self._block(path, name, arguments)
        return f"@{name}"

    def _block(
        self, path: Path, name: str, values: dict[str, Any], aliases: set[str] | None = None
    ) -> None:
        short = name.rpartition(".")[2]
        # Gin must not take a line for one of its configurables, or for every call of this one.
        namesakes = gin_state.full_names(short) if short != "train" else []
        if aliases:
            theirs = (n for n in namesakes if not names.is_component(gin_state.definition(n)))
            namesakes = [n for n in theirs if gin_state.was_called("", n)]
        is_scoped = bool(namesakes) or self._owner is not None
        block = _Block(
            path, name if namesakes else short, aliases or {short}, self._owner, is_scoped
        )
        self.blocks.append(block)
        for field, value in values.items():
            inner = path if field == "algorithm" else (*path, field)
            block.lines.append(self._line(field, value, inner))

    def _line(self, field: str, value: Any, path: Path) -> tuple[str, list[str]]:
        outer, self._unsaved = self._unsaved, []
        text = self.value(value, path)
        unsaved, self._unsaved = self._unsaved, outer
        is_callback = path[0].startswith("callbacks") if path else False
        return f"{field} = {text}", remember_callbacks(unsaved) if is_callback else [
            *map(remember, unsaved)
        ]

    def _lost(self, value: Any) -> str:
        self._unsaved.append(value)
        return f"%{UNSAVED}"

    def _configurable(self, full_name: str) -> str:
        self._import(str(gin_state.definition(full_name).__module__))
        return names.saved_name(full_name)

    def _import(self, module: str) -> None:
        if not is_script(module):
            self.imports.setdefault(module, set()).add(self._owner)


def _outermost(module: str, name: str) -> str:
    """The shortest package that exports it, since the module that defines it may be private."""
    parents = itertools.accumulate(module.split("."), "{}.{}".format)
    value = getattr(sys.modules[module], name)
    exporting = (x for x in parents if x in sys.modules and vars(sys.modules[x]).get(name) is value)
    return next(exporting, module)

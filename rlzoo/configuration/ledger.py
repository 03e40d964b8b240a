"""Which binding wins for each field of a part, and which bindings have had no effect."""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from rlzoo.configuration import names
from rlzoo.configuration.statements import Binding, mentions
from rlzoo.core import registry
from rlzoo.core.component import Component, default_of
from rlzoo.core.errors import UsageError, nearest

Path = tuple[str, ...]
# The names that one part answers to, each with the class or function that has it.
Aliases = Sequence[tuple[str, Any]]


class Located(UsageError):
    """An error whose message already says where it is."""


class Ledger:
    """A higher layer wins, then a narrower scope, then a later line.

    Attributes:
        used: The bindings that had an effect, or would have had but for one that overrides them.
        asked: The names of all that was built.
    """

    def __init__(self, bindings: Sequence[Binding]) -> None:
        self.used: set[Binding] = set()
        self.asked: set[str] = set()
        self._bindings = bindings
        self._reasons: dict[Binding, str] = {}
        self._scopes: set[str] = set()

    def choose(
        self, aliases: Aliases, fields: Collection[str] | None, path: Path, scope: str
    ) -> dict[str, Binding]:
        """The winning binding for each field. `fields` is None for a function that takes any."""
        scopes = _scopes(path, scope)
        self.asked.update(name.rpartition(".")[2] for name, _ in aliases)
        self._scopes.update(scopes)
        chosen: dict[str, Binding] = {}
        matching = self._matching(aliases, scopes)
        for binding in sorted(matching, key=lambda b: (b.layer, scopes.index(b.scope))):
            if fields is not None and binding.field not in fields:
                problem = f"{binding.name} has no field '{binding.field}'."
                problem += nearest(binding.field, fields)
                if binding.name not in Component.kinds or _is_typo(binding):
                    raise Located(f"{binding.where}: {problem}")
                # It may be meant for a namesake, or for another class with the same base.
                self._reasons[binding] = f"{aliases[0][0]} has no field '{binding.field}'."
                continue
            if earlier := chosen.get(binding.field):
                if earlier.scope == binding.scope or earlier.layer < binding.layer:
                    self.excuse(earlier, binding)
                self._reasons[earlier] = f"{binding} is narrower, and wins."
            chosen[binding.field] = binding
        self.used.update(chosen.values())
        return chosen

    def macro(self, name: str) -> Binding | None:
        """Its last definition."""
        definitions = self._definitions(name)
        for overridden in definitions[:-1]:
            self.excuse(overridden, definitions[-1])
        self.used.update(definitions)
        return definitions[-1] if definitions else None

    def excuse(self, overridden: Binding, winner: Binding) -> None:
        """Counts a binding as used, and those that only it may have needed."""
        self._excuse([overridden], winner, max(overridden.layer, winner.layer - 1))

    def excuse_default(self, default: Any, path: Path, winner: Binding) -> None:
        """What earlier files say of a default part is no mistake once `winner` replaces that."""
        self._excuse(self._of_parts(default, path), winner, winner.layer - 1)

    def why_unused(self, binding: Binding) -> str:
        if not binding.field:
            return f"Nothing reads %{binding}, and a field is bound as Class.field = value."
        if binding in self._reasons:
            return self._reasons[binding]
        if binding.name in self.asked and binding.scope not in self._scopes:
            hint = nearest(binding.scope, filter(None, self._scopes))
            return f"This run builds no {binding.name} in the scope '{binding.scope}'.{hint}"
        if binding.name in self.asked:
            within = f" in the scope '{binding.scope}'" if binding.scope else ""
            return f"This run builds no {binding.selector}{within}."
        if binding.name in names.component_names():
            if any(isinstance(b.value, Component) for b in self._bindings):
                return f"No {binding.name} is built from bindings, and an object takes none."
            return f"This run does not use {binding.name}."
        known = [*self.asked, *names.component_names()]
        return f"Nothing in this run is called {binding.name}.{nearest(binding.name, known)}"

    def _matching(self, aliases: Aliases, scopes: Collection[str] | None) -> list[Binding]:
        return [
            b
            for b in self._bindings
            if b.field and (scopes is None or b.scope in scopes)
            if any(_answers_to(b, name, target) for name, target in aliases)
        ]

    def _of_parts(self, value: Any, path: Path | None) -> Iterator[Binding]:
        """The bindings that would reach the components in a value. With no path, in any scope."""
        if isinstance(value, Component):
            scopes = None if path is None else _scopes(path, "")
            yield from self._matching(aliases_of(type(value)), scopes)
            for name in value.settings():
                yield from self._of_parts(getattr(value, name), path and (*path, name))
        elif type(value) is tuple:
            for index, item in enumerate(value):
                yield from self._of_parts(item, path and item_path(path, index))

    def _needed_by(self, binding: Binding) -> Iterator[Binding]:
        kinds: list[Any] = []
        for name in mentions(binding.value):
            yield from (b for b in self._bindings if name in (b.name, str(b)))
            if kind := Component.kinds.get(name):
                yield from self._matching(aliases_of(kind), None)
                kinds.append(kind)
        if binding.field == "algorithm" and isinstance(binding.value, str):
            # Its own fields are not excused: tuned for one algorithm, a file is not for another.
            with contextlib.suppress(UsageError):
                kinds.append(registry.load(binding.value))
        for kind in filter(names.is_component, kinds):
            yield from self._of_parts(tuple(map(default_of, kind.settings().values())), None)

    def _excuse(self, bindings: Iterable[Binding], winner: Binding, last_layer: int) -> None:
        waiting, seen = list(bindings), set()
        while waiting:
            binding = waiting.pop()
            # A macro that a file leaves open is given after it, beside what turns its part off.
            limit = winner.layer if self._is_only_definition(binding) else last_layer
            if binding not in seen and binding.layer <= limit and not _is_typo(binding):
                seen.add(binding)
                self.used.add(binding)
                waiting += (b for b in self._needed_by(binding) if b not in self.used)

    def _is_only_definition(self, macro: Binding) -> bool:
        return not macro.field and self._definitions(str(macro)) == [macro]

    def _definitions(self, name: str) -> list[Binding]:
        return [b for b in self._bindings if not b.field and str(b) == name]


def aliases_of(kind: type[Component]) -> Aliases:
    return [(base.gin_name(), base) for base in kind.__mro__ if issubclass(base, Component)]


def item_path(path: Path, index: int) -> Path:
    """The scope of one item in a list: `wrappers_0` for the first of `wrappers`."""
    return (*path[:-1], f"{path[-1]}_{index}") if path else path


def _scopes(path: Path, scope: str) -> list[str]:
    """Widest first: the ends of the path of fields, then those that a reference has entered."""
    parts = scope.split("/") if scope else []
    scopes = ["/".join(path[start:]) for start in range(len(path), -1, -1)]
    return scopes + ["/".join(parts[: end + 1]) for end in range(len(parts))]


def _answers_to(binding: Binding, name: str, target: Any) -> bool:
    if binding.name != name.rpartition(".")[2]:
        return False
    return names.ends_with(name, binding.selector) or names.may_mean(binding.selector, target)


def _is_typo(binding: Binding) -> bool:
    kind = Component.kinds.get(binding.name)
    is_meant = bool(binding.field) and names.may_mean(binding.selector, kind)
    return kind is not None and is_meant and binding.field not in kind.settings()

"""From statements to objects.

Gin binds arguments of calls. Components are values instead: an algorithm names its default
sampler, buffer and networks, and bindings change those. So they are built here, where it is also
known which bindings had no effect. A user's own `@gin.configurable` is left to gin.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar

import gin

from rlzoo import registry
from rlzoo.algorithm import Algorithm
from rlzoo.component import Component, SettingError, default_of, is_built_in
from rlzoo.configuration import names
from rlzoo.configuration.parsing import Binding, Macro, Reference, Statements
from rlzoo.errors import UsageError, nearest
from rlzoo.importing import import_module

MAX_VALUES = 200_000
MAX_DEPTH = 50

Path = tuple[str, ...]
_Component = TypeVar("_Component", bound=Component)


class _Located(UsageError):
    """An error whose message already says where it is."""


class Builder:
    """Builds components from one configuration. Use it inside `names.isolated_gin`.

    With `lenient`, what cannot be imported becomes a `Missing`, for a run that is only read.

    Attributes:
        origins: By `id`, each object made from a plain `@reference`, with that and its arguments.
        delegated: The bindings that were handed to gin, with their values.
    """

    def __init__(self, statements: Statements, *, lenient: bool = False) -> None:
        self.statements = statements
        self.origins: dict[int, tuple[Any, Reference, dict[str, Any]]] = {}
        self.delegated: dict[Binding, Any] = {}
        self._lenient = lenient
        self._used: set[Binding] = set()
        self._outranked: dict[Binding, Binding] = {}
        self._built: set[str] = set()
        self._scopes: set[str] = set()
        self._count = self._depth = 0
        self._macros = {str(b): b for b in statements.bindings if not b.field}
        for module, where in statements.imports.items():
            try:
                import_module(module)
            except UsageError as error:
                if not lenient:
                    raise UsageError(f"{where}: {error}") from None

    def build(self, kind: type[_Component], skip: Collection[str] = ()) -> _Component:
        """The top component. Fields in `skip` keep their defaults."""
        component = self._component(kind, None, (), "", skip)
        for binding in self.statements.bindings:
            if binding.field and names.is_gin_configurable(binding.selector):
                value = self._bound_value(binding, (binding.name, binding.field), for_gin=True)
                try:
                    gin.bind_parameter((binding.scope, binding.selector, binding.field), value)
                except (ValueError, KeyError) as error:
                    raise UsageError(f"{binding.where}: {error}") from None
                self.delegated[binding] = value
        return component

    def refuse_unused(self) -> None:
        """Raises for a binding that had no effect. Call it once the environments are made."""
        for binding in self.statements.bindings:
            called = binding in self.delegated and names.was_called(binding.scope, binding.selector)
            if binding not in self._used and not called:
                raise UsageError(f"{binding.where}: {binding} has no effect. {self._why(binding)}")

    def refuse_unknown(self) -> None:
        """Raises for a saved binding of something that only the program that trained had."""
        for binding in self.statements.bindings:
            is_known = binding in self._used or binding in self.delegated or not binding.field
            if not is_known and binding.name not in names.component_names():
                raise UsageError(
                    f"{binding.where}: the run was trained with {binding}, and {binding.name} is "
                    "not known here. Import it first, or add an `import` line for it to that file."
                )

    def _component(
        self, kind: type[Any], default: Any, path: Path, scope: str, skip: Collection[str] = ()
    ) -> Any:
        fields = kind.settings()
        values = {name: default_of(field) for name, field in fields.items()}
        if isinstance(default, Component) and issubclass(kind, type(default)):
            values |= {name: getattr(default, name) for name in default.settings()}
        aliases = {base.gin_name() for base in kind.__mro__ if issubclass(base, Component)}
        chosen = self._choose(aliases, fields, path, scope)
        for name, value in values.items():
            inner = path if name == "algorithm" else (*path, name)
            if name in chosen and name not in skip:
                values[name] = self._bound_value(chosen[name], inner, default=value)
            elif name in chosen:
                self._excuse(chosen[name])
            else:
                values[name] = self._with_bindings(value, inner)
        try:
            return kind(**{k: v for k, v in values.items() if v is not dataclasses.MISSING})
        except SettingError as error:
            if error.field not in chosen:
                raise
            missing = names.first_missing(values[error.field])
            problem = missing.reason if missing else error
            raise _Located(f"{chosen[error.field].where}: {problem}") from None
        except TypeError as error:
            raise UsageError(f"{kind.gin_name()} cannot be built: {error}") from error

    def _with_bindings(self, default: Any, path: Path) -> Any:
        """A default value, with the bindings applied to the components in it."""
        if isinstance(default, Component):
            return self._component(type(default), default, path, "")
        if type(default) is tuple:
            return tuple(self._with_bindings(x, item_path(path, i)) for i, x in enumerate(default))
        return default

    def _choose(
        self, aliases: set[str], fields: Collection[str] | None, path: Path, scope: str
    ) -> dict[str, Binding]:
        """The winning binding for each field: the one in the narrowest scope, then the latest."""
        parts = scope.split("/") if scope else []
        scopes = ["/".join(path[start:]) for start in range(len(path), -1, -1)]
        scopes += ["/".join(parts[: end + 1]) for end in range(len(parts))]
        self._built |= aliases
        self._scopes.update(scopes)
        matching = [
            b
            for b in self.statements.bindings
            if b.field and b.name in aliases and b.scope in scopes
        ]
        chosen: dict[str, Binding] = {}
        for binding in sorted(matching, key=lambda binding: scopes.index(binding.scope)):
            if fields is not None and binding.field not in fields:
                problem = f"{binding.name} has no field '{binding.field}'."
                raise _Located(f"{binding.where}: {problem}{nearest(binding.field, fields)}")
            if earlier := chosen.get(binding.field):
                if earlier.scope == binding.scope:
                    self._excuse(earlier)
                self._outranked[earlier] = binding
            chosen[binding.field] = binding
        self._used.update(chosen.values())
        return chosen

    def _excuse(self, binding: Binding) -> None:
        """Marks an overridden binding as used, and all that only it may have needed."""
        waiting = [binding]
        while waiting:
            binding = waiting.pop()
            self._used.add(binding)
            for name in _mentions(binding.value):
                needed = (b for b in self.statements.bindings if name in (b.name, str(b)))
                waiting += [b for b in needed if b not in self._used and not self._is_typo(b)]

    def _is_typo(self, binding: Binding) -> bool:
        kind = Component.kinds.get(binding.name)
        return kind is not None and binding.field not in kind.settings()

    def _bound_value(
        self, binding: Binding, path: Path, default: Any = None, for_gin: bool = False
    ) -> Any:
        try:
            value = self._value(binding.value, path, default, for_gin, binding)
            if str(binding) == "train.algorithm":
                value = registry.load(value) if isinstance(value, str) else value
                if isinstance(value, type) and not issubclass(value, Algorithm):
                    raise UsageError(f"{value.__name__} is not a subclass of rlzoo.Algorithm.")
            if str(binding) == "train.env" and isinstance(value, str):
                value = self._environment(value, path)
            if isinstance(value, type) and issubclass(value, Component):
                value = self._component(value, default, path, "")
            return value
        except _Located:
            raise
        except UsageError as error:
            raise _Located(f"{binding.where}: {error}") from error

    def _environment(self, name: str, path: Path) -> Any:
        """`module:callable` takes the bindings that `@module.callable` would."""
        module, _, short = name.rpartition(":")
        # Importing it is also what makes the module's gin configurables known.
        is_callable = module and callable(getattr(import_module(module), short, None))
        if is_callable and any(b.field and b.name == short for b in self.statements.bindings):
            return self._reference(Reference("", f"{module}.{short}", False), path, None, False)
        return name

    def _value(self, node: Any, path: Path, default: Any, for_gin: bool, binding: Binding) -> Any:
        self._count += 1
        if self._count > MAX_VALUES:
            raise UsageError(f"The configuration expands to over {MAX_VALUES:,} values.")
        if self._depth > MAX_DEPTH:
            raise UsageError(f"{binding} is nested over {MAX_DEPTH} deep, or refers to itself.")
        self._depth += 1
        try:
            if isinstance(node, Macro):
                return self._value(self._macro(node.name, binding), path, default, for_gin, binding)
            if isinstance(node, Reference):
                return self._reference(node, path, default, for_gin)
            if type(node) not in (list, tuple, dict):
                return node
            items = [
                self._value(item, item_path(path, index), None, for_gin, binding)
                for index, item in enumerate(node.values() if isinstance(node, dict) else node)
            ]
            if not isinstance(node, dict):
                return type(node)(items)
            # Arguments are not called, so one that is missing would pass unnoticed.
            return names.first_missing(items) or dict(zip(node, items, strict=True))
        finally:
            self._depth -= 1

    def _macro(self, name: str, binding: Binding) -> Any:
        if name in self._macros:
            for definition in self.statements.bindings:
                if str(definition) == name and definition not in self._used:
                    self._used.add(definition)
                    if definition is not self._macros[name]:
                        self._excuse(definition)
            return self._macros[name].value
        if name == names.UNSAVED:
            return names.Missing(
                f"{binding} was a Python object that a gin file cannot hold, such as a lambda. "
                "Pass it again from Python: rlzoo.resume and rlzoo.evaluate take the fields of "
                "train, as in env=..., env_kwargs=..., wrappers=... or algorithm=..."
            )
        if gin.config._CONSTANTS.matching_selectors(name):
            return gin.query_parameter(name)
        raise UsageError(
            f"The macro %{name} has no value. Give it one: --gin_param '{name} = ...'."
            + nearest(name, self._macros)
        )

    def _reference(self, reference: Reference, path: Path, default: Any, for_gin: bool) -> Any:
        scope, name = reference.scope, reference.name
        try:
            is_default = isinstance(default, Component) and default.gin_name() == name
            target: Any
            if is_default and not is_built_in(Component.kinds[name]):
                target = type(default)
            else:
                target = names.find(name, self.statements.imports)
        except UsageError as error:
            if self._lenient:
                return names.Missing(str(error))
            raise
        if isinstance(target, type) and issubclass(target, Component):
            return self._component(target, default, path, scope)

        chosen = self._choose({name.rpartition(".")[2]}, _parameters(target), path, scope)
        if for_gin and names.is_gin_configurable(name):
            # Gin calls it anew each time that its user is called.
            return gin.config.ConfigurableReference(
                f"{scope}/{name}".lstrip("/"), reference.evaluate
            )
        arguments = {key: self._bound_value(b, (*path, key)) for key, b in chosen.items()}
        if missing := names.first_missing(arguments):
            return missing
        made = functools.partial(target, **arguments)
        if reference.evaluate:
            try:
                inspect.signature(made).bind()
            except TypeError as error:
                raise UsageError(f"@{name}() cannot be called: {error}. Write @{name}?") from None
            made = made()
        self.origins[id(made)] = made, reference, arguments
        return made

    def _why(self, binding: Binding) -> str:
        if not binding.field:
            return f"Nothing reads %{binding}, and a field is bound as Class.field = value."
        if binding in self._outranked:
            return f"{self._outranked[binding]} is narrower, and wins."
        if binding.name in self._built:
            hint = nearest(binding.scope, filter(None, self._scopes))
            return f"This run builds no {binding.name} in the scope '{binding.scope}'.{hint}"
        if binding in self.delegated or binding.name in names.component_names():
            if any(isinstance(b.value, Component) for b in self.statements.bindings):
                return f"No {binding.name} is built from bindings, and an object takes none."
            return f"This run does not use {binding.name}."
        known = [*self._built, *names.component_names()]
        return f"Nothing in this run is called {binding.name}.{nearest(binding.name, known)}"


def item_path(path: Path, index: int) -> Path:
    """The scope of one item in a list: `wrappers_0` for the first of `wrappers`."""
    return (*path[:-1], f"{path[-1]}_{index}") if path else path


def _parameters(function: Callable[..., Any]) -> list[str] | None:
    """The names that a function takes, or None if it takes any."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return None
    return (
        None if any(p.kind is p.VAR_KEYWORD for p in parameters) else [p.name for p in parameters]
    )


def _mentions(node: Any) -> Iterator[str]:
    if isinstance(node, Reference | Macro):
        yield node.name.rpartition(".")[2]
    elif type(node) in (list, tuple, dict):
        for item in node.values() if isinstance(node, dict) else node:
            yield from _mentions(item)

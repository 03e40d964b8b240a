"""From statements to objects.

Gin binds arguments of calls. Components are values instead: an algorithm names its default
sampler, buffer and networks, and bindings change those. So they are built here, where it is also
known which bindings had no effect. A user's own `@gin.configurable` is left to gin.
"""

import dataclasses
import functools
import inspect
import logging
from collections.abc import Collection
from typing import Any, TypeVar

import gin

from rlzoo.algorithms.base.algorithm import Algorithm
from rlzoo.configuration import names
from rlzoo.configuration.delegation import Delegation, gin_path, parameters_of, refuse_namesake
from rlzoo.configuration.fingerprints import recall
from rlzoo.configuration.ledger import Ledger, Located, Path, aliases_of, item_path
from rlzoo.configuration.statements import (
    CALLED_LATER,
    NOT_CALLED,
    UNSAVED,
    Binding,
    Macro,
    Reference,
    Statements,
    leaves,
    mentions,
)
from rlzoo.core import gin_state, registry
from rlzoo.core.component import Component, SettingError, default_of, is_built_in
from rlzoo.core.errors import UsageError, nearest
from rlzoo.core.generators import seeded_globals
from rlzoo.core.imports import WITH_OWN_IDS, import_module, import_source, is_file

MAX_VALUES = 200_000
MAX_DEPTH = 50

_Component = TypeVar("_Component", bound=Component)

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Origin:
    """How an object was made: by a reference, with the arguments that gin did not supply."""

    made: Any
    reference: Reference
    arguments: dict[str, Any]


class Builder:
    """Builds components from one configuration. Use it inside `gin_state.isolated`.

    With `lenient`, what cannot be imported becomes a `Missing`, for a run that is only read.

    Attributes:
        origins: By `id`, each object that was made from a `@reference` to no component.
        delegated: The bindings that were handed to gin, with their keys there.
        passed: The bindings whose values were passed as arguments, and not by gin.
        evaluated: The full names of the configurables that were called to give a value.
    """

    def __init__(self, statements: Statements, *, lenient: bool = False) -> None:
        self.statements = statements
        self.origins: dict[int, Origin] = {}
        self.passed: set[Binding] = set()
        self.evaluated: set[str] = set()
        self._lenient = lenient
        self._ledger = Ledger(statements.bindings)
        self._gin = Delegation(statements.bindings, self._ledger, self._value_for_gin)
        self.delegated = self._gin.keys
        self._ambiguities: list[str] = []
        self._count = self._depth = 0
        self._env_kwargs: dict[str, Any] = {}
        for module, where in statements.imports.items():
            try:
                import_module(module)
            except UsageError as error:
                if not lenient:
                    raise UsageError(f"{where}: {error}") from None

    def build(self, kind: type[_Component], skip: Collection[str] = ()) -> _Component:
        """The top component. Fields in `skip` keep their defaults."""
        component = self._component(kind, None, (), "", skip)
        if self._env_kwargs:
            component = dataclasses.replace(
                component, env_kwargs=self._env_kwargs | component.env_kwargs
            )
        self._gin.hand_over(self.statements.bindings)
        return component

    def has_taken(self, binding: Binding) -> bool:
        return binding in self.delegated or binding in self._ledger.used

    def awaits_calls(self) -> bool:
        """Whether a binding is for a gin configurable that nothing has called so far."""
        bindings = (b for b in self._needed_bindings() if b not in self._ledger.used)
        return any(b in self.delegated and self._gin.why_unused(b) for b in bindings)

    def refuse_unused(self, *, but_gins: bool = False) -> None:
        """Raises for a binding that had no effect. Call it once the environments are made.

        `but_gins` spares those of gin configurables, which may be called only in tracing.
        """
        for problem in self._ambiguities:
            raise UsageError(problem)
        for binding in self._needed_bindings():
            if but_gins and binding in self.delegated:
                continue
            if binding not in self.passed:
                refuse_namesake(binding)
            explainer = self._gin if binding in self.delegated else self._ledger
            if binding not in self._ledger.used and (why := explainer.why_unused(binding)):
                raise UsageError(f"{binding.where}: {binding} has no effect. {why}")

    def refuse_unknown(self) -> None:
        """Raises for a saved binding that cannot be made again. Call it as `refuse_unused`."""
        for binding in self._needed_bindings():
            self._gin.refuse_lost(binding)
            if CALLED_LATER in binding.notes:
                continue  # If gin does not know it, the caller was a callback of the script.
            is_known = self.has_taken(binding) or binding.name in Component.kinds
            if binding.field and not is_known and binding.name not in names.component_names():
                raise UsageError(
                    f"{binding.where}: the run was trained with {binding}, and {binding.name} is "
                    "not known here. Import it first, or add an `import` line for it to that file."
                )

    def _needed_bindings(self) -> list[Binding]:
        """The others have no `import` line, so gin may know them only now that all is made."""
        self._gin.hand_over([b for b in self.statements.bindings if NOT_CALLED in b.notes])
        return [b for b in self.statements.bindings if NOT_CALLED not in b.notes]

    def _value_for_gin(self, binding: Binding) -> Any:
        # What may never be called for is an error only once it is.
        lenient, self._lenient = self._lenient, self._lenient or NOT_CALLED in binding.notes
        path = gin_path(binding.scope, binding.selector, binding.field)
        value = self._bound_value(binding, path, for_gin=True)
        self._lenient = lenient
        return value

    def _component(
        self, kind: type[Any], default: Any, path: Path, scope: str, skip: Collection[str] = ()
    ) -> Any:
        fields = kind.settings()
        values = {name: default_of(field) for name, field in fields.items()}
        if isinstance(default, Component) and issubclass(kind, type(default)):
            values |= {name: getattr(default, name) for name in default.settings()}
        chosen = self._ledger.choose(aliases_of(kind), fields, path, scope)
        for name, value in values.items():
            inner = path if name == "algorithm" else (*path, name)
            if name in chosen and name not in skip:
                values[name] = self._bound_value(chosen[name], inner, scope, default=value)
                self._ledger.excuse_default(value, inner, chosen[name])
            elif name in chosen:
                self._ledger.excuse(chosen[name], chosen[name])
            else:
                values[name] = self._with_bindings(value, inner, scope)
        try:
            return kind(**{k: v for k, v in values.items() if v is not dataclasses.MISSING})
        except SettingError as error:
            if error.field not in chosen:
                raise
            missing = names.first_missing(values[error.field])
            problem = missing.reason if missing else error
            raise Located(f"{chosen[error.field].where}: {problem}") from None
        except TypeError as error:
            raise UsageError(f"{kind.gin_name()} cannot be built: {error}") from error

    def _with_bindings(self, default: Any, path: Path, scope: str) -> Any:
        """A default value, with the bindings applied to the components in it."""
        if isinstance(default, Component):
            return self._component(type(default), default, path, scope)
        if type(default) is tuple:
            items = enumerate(default)
            return tuple(self._with_bindings(x, item_path(path, i), scope) for i, x in items)
        return default

    def _bound_value(
        self,
        binding: Binding,
        path: Path,
        scope: str = "",
        default: Any = None,
        for_gin: bool = False,
    ) -> Any:
        field = binding.field if binding.name == "train" and not for_gin else None
        try:
            value = self._value(binding.value, path, default, _Place(binding, scope, for_gin))
            if field == "algorithm":
                value = registry.load(value) if isinstance(value, str) else value
                if isinstance(value, type) and not issubclass(value, Algorithm):
                    raise UsageError(f"{value.__name__} is not a subclass of rlzoo.Algorithm.")
            if field == "env" and isinstance(value, str):
                value = self._environment(value, path, binding)
            if names.is_component(value):
                value = self._component(value, default, path, scope)
            return value
        except Located:
            raise
        except UsageError as error:
            raise Located(f"{binding.where}: {error}") from error

    def _environment(self, name: str, path: Path, binding: Binding) -> Any:
        """`module:callable` takes the bindings that `@module.callable` would."""
        module, _, short = name.rpartition(":")
        # Importing it is also what makes the module's gin configurables known.
        if is_file(module):
            # So that the run finds it from any folder, and never another of that name.
            with seeded_globals(0):
                loaded = import_source(module)
            if callable(target := getattr(loaded, short, None)) and not names.gin_names(short):
                # No `@` can name it, so its bindings are saved as the environment's arguments.
                chosen = self._ledger.choose([(short, target)], parameters_of(target), path, "")
                self.passed.update(chosen.values())
                self._env_kwargs = {k: self._bound_value(b, (*path, k)) for k, b in chosen.items()}
            return f"{loaded.__file__}:{short}"
        module = WITH_OWN_IDS.get(module, module)
        is_callable = module and callable(getattr(import_module(module), short, None))
        if is_callable and any(b.field and b.name == short for b in self.statements.bindings):
            reference = Reference("", f"{module}.{short}", False)
            return self._reference(reference, path, None, _Place(binding, "", False))
        return name

    def _value(self, node: Any, path: Path, default: Any, place: "_Place") -> Any:
        self._count += 1
        if self._count > MAX_VALUES:
            raise UsageError(f"The configuration expands to over {MAX_VALUES:,} values.")
        if self._depth > MAX_DEPTH:
            raise UsageError(
                f"{place.binding} is nested over {MAX_DEPTH} deep, or refers to itself."
            )
        self._depth += 1
        try:
            if isinstance(node, Macro) and node.name == UNSAVED:
                return _unsaved(node, place.binding)
            if isinstance(node, Macro):
                return self._value(self._macro(node.name, place.binding), path, default, place)
            if isinstance(node, Reference):
                return self._reference(node, path, default, place)
            if type(node) not in (list, tuple, dict):
                return node
            if isinstance(node, dict) and mentions(list(node)):
                node = {self._value(key, path, None, place): item for key, item in node.items()}
            items = [
                self._value(item, item_path(path, index), None, place)
                for index, item in enumerate(node.values() if isinstance(node, dict) else node)
            ]
            if not isinstance(node, dict):
                return type(node)(items)
            # Arguments are not called, so one that is missing would pass unnoticed.
            return names.first_missing(items) or dict(zip(node, items, strict=True))
        finally:
            self._depth -= 1

    def _macro(self, name: str, binding: Binding) -> Any:
        if definition := self._ledger.macro(name):
            return definition.value
        match gin_state.constants(name):
            case [value] if value is gin.REQUIRED:
                raise UsageError(f"{binding} is %{name}. Give it a value.")
            case [value]:
                return value
            case [_, *_]:
                raise UsageError(f"Several constants are called %{name}. Write its module.")
        defined = [str(b) for b in self.statements.bindings if not b.field]
        raise UsageError(
            f"The macro %{name} has no value. Give it one: --gin_param '{name} = ...'."
            + nearest(name, defined)
        )

    def _reference(self, reference: Reference, path: Path, default: Any, place: "_Place") -> Any:
        # As in gin, a scope holds for all that is built within it, up to another.
        scope, name = reference.scope or place.scope, reference.name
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
        saved_as = self._saved_name(name, target, place.binding)
        if names.is_component(target):
            return self._component(target, default, path, scope)

        full_name = names.gin_name(name)
        scoped = f"{scope}/{full_name}".lstrip("/")
        if full_name and place.for_gin:
            self._ledger.choose([(name, target)], parameters_of(target), (), scope)
            # Gin calls it anew each time that its user is called.
            return gin.config.ConfigurableReference(scoped, reference.evaluate)
        chosen = self._ledger.choose([(name, target)], parameters_of(target), path, scope)
        if full_name:
            # Gin supplies all but those whose scope is a field, which it knows nothing of.
            self._gin.hand_over(self.statements.bindings)
            target = gin.get_configurable(scoped)
            chosen = {
                field: b
                for field, b in chosen.items()
                if b not in self.delegated or not gin_state.is_within(scope, b.scope)
            }
        self.passed.update(chosen.values())
        arguments = {key: self._bound_value(b, (*path, key), scope) for key, b in chosen.items()}
        if missing := names.first_missing(arguments):
            return missing
        # With nothing bound, a class must stay one: it may be a dtype, or be asked for a member.
        made = functools.partial(target, **arguments) if arguments else target
        if reference.evaluate:
            supplied = gin.get_bindings(scoped, resolve_references=False) if full_name else {}
            try:
                inspect.signature(made).bind(**supplied)
            except TypeError as error:
                raise UsageError(f"@{name}() cannot be called: {error}. Write @{name}?") from None
            before, made = set(gin_state.calls()), made()
            self.evaluated.update(name for _, name in set(gin_state.calls()) - before)
        saved = Reference(scope if full_name else "", saved_as, reference.evaluate)
        self.origins[id(made)] = Origin(made, saved, arguments)
        return made

    def _saved_name(self, name: str, target: Any, binding: Binding) -> str:
        """With its module, so that it means the same whatever else is imported."""
        if full_name := names.gin_name(name):
            return names.saved_name(full_name)
        module, _, short = name.rpartition(".")
        if module:
            return f"{names.module_meant(module, self.statements.imports)}.{short}"
        holders = names.holders(name, self.statements.imports)
        for other in (module for module, value in holders.items() if value is not target):
            if names.is_component(target) and is_built_in(target):
                _log.warning(f"@{name} is rlzoo's. For the one in {other}, write @{other}.{name}.")
            else:
                either = " or ".join(f"@{module}.{name}" for module in holders)
                self._ambiguities.append(
                    f"{binding.where}: @{name} may mean {either}. Write which."
                )
        return next((f"{module}.{name}" for module in holders), name)


def _unsaved(node: Macro, binding: Binding) -> Any:
    lost = [x for x in leaves(binding.value) if isinstance(x, Macro) and x.name == UNSAVED]
    for macro, fingerprint in zip(lost, binding.fingerprints, strict=False):
        if macro is node and (found := recall(fingerprint)) is not None:
            return found
    return names.Missing(
        f"{binding} was a Python object that a gin file cannot hold, such as a lambda, and this "
        "process does not have it as it was. Pass it again from Python: rlzoo.resume and "
        "rlzoo.evaluate take the fields of train, as in env=..., env_kwargs=..., wrappers=... or "
        "algorithm=..."
    )


@dataclasses.dataclass(frozen=True)
class _Place:
    """Where a value is built. With `for_gin`, gin is to hand it to a configurable."""

    binding: Binding
    scope: str
    for_gin: bool

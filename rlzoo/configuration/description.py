"""`rlzoo describe`: the gin fields of a component, from its own definition."""

import dataclasses
import inspect
import typing
from collections.abc import Iterator
from typing import Any

from rlzoo.algorithms.base.algorithm import Algorithm
from rlzoo.configuration.names import component_names, is_component
from rlzoo.configuration.resolved import value_text
from rlzoo.core import registry
from rlzoo.core.component import Component, default_of, describe_bounds, setting_types, type_name
from rlzoo.core.errors import UsageError, nearest
from rlzoo.core.imports import import_module
from rlzoo.spaces import SIMPLE_SPACES
from rlzoo.training.experiment import Experiment


def describe(name: str) -> str:
    kind = _find(name)
    lines = [f"{kind.gin_name()}: {inspect.getdoc(kind)}", ""]
    if issubclass(kind, Algorithm):
        simple = ", ".join(space.__name__ for space in SIMPLE_SPACES)
        simple = "Box, but for uint8 images" if kind.takes_only_reals else simple
        lines += [
            f"Observations: {simple}, and Dict and Tuple of them",
            f"Actions: {', '.join(space.__name__ for space in kind.action_spaces)}",
            f"Action masks: {'heeded' if kind.takes_masks else 'refused'}",
            f"Agents: {'several' if kind.multi_agent else 'one'}",
            f"Usual steps: {kind.usual_steps:,}",
            "",
        ]
    if inspect.isabstract(kind) and (choices := _choices(kind)):
        lines += [f"Kinds: {choices}", ""]
    defaults = {name: default_of(field) for name, field in kind.settings().items()}
    return "\n".join([*lines, *_fields(kind, defaults, "")])


def _find(name: str) -> type[Any]:
    if ":" in name:
        module, _, name = name.rpartition(":")
        import_module(module)
    algorithms = [entry.name for entry in registry.entries()]
    if name in algorithms:
        return registry.load(name)
    if name == Experiment.gin_name() or name in component_names():
        return Component.kinds[name]
    known = [*component_names(), *algorithms]
    raise UsageError(f"There is no algorithm or part named '{name}'.{nearest(name, known)}")


def _choices(kind: Any) -> str:
    """The parts that a field of some type can hold, where there are several."""
    bases = tuple(_components_in(kind))
    known = (Component.kinds[name] for name in sorted(component_names())) if bases else ()
    parts = [x.gin_name() for x in known if issubclass(x, bases) and not inspect.isabstract(x)]
    return ", ".join(parts) if len(parts) > 1 else ""


def _components_in(kind: Any) -> Iterator[type]:
    if is_component(kind):
        yield kind
    for argument in typing.get_args(kind):
        yield from _components_in(argument)


def _fields(kind: type[Component], values: dict[str, Any], scope: str) -> Iterator[str]:
    """Two lines for each field. The fields of a default part follow it, indented."""
    indent = "    " * scope.count("/")
    for name, field in kind.settings().items():
        if issubclass(kind, Algorithm) and name in kind.refused_fields:
            continue
        value = values[name]
        shown = "(required)" if value is dataclasses.MISSING else value_text(value)
        facts = ", ".join(
            filter(None, [type_name(setting_types(kind)[name]), describe_bounds(field)])
        )
        yield f"{indent}{scope}{kind.gin_name()}.{name} = {shown}"
        yield f"{indent}    # {field.metadata.get('meaning', '')} ({facts})"
        if choices := _choices(setting_types(kind)[name]):
            yield f"{indent}    # Kinds: {choices}"
        if isinstance(value, Component):
            inner = {key: getattr(value, key) for key in value.settings()}
            yield from _fields(type(value), inner, f"{scope}{name}/")

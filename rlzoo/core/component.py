"""Components: frozen dataclasses whose fields are checked settings that gin can bind."""

import dataclasses
import inspect
import math
import numbers
import operator
import types
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Literal

from rlzoo.core.errors import UsageError, nearest

_BOUNDS = {
    "above": operator.gt,
    "at_least": operator.ge,
    "below": operator.lt,
    "at_most": operator.le,
}


class SettingError(UsageError):
    """A field of a component was given a value that it cannot take."""

    def __init__(self, message: str, field: str = "") -> None:
        super().__init__(message)
        self.field = field


def setting(
    default: Any,
    meaning: str,
    *,
    above: float | None = None,
    at_least: float | None = None,
    below: float | None = None,
    at_most: float | None = None,
) -> Any:
    """A dataclass field with a meaning, for `rlzoo describe`, and bounds on the numbers in it."""
    given = {"above": above, "at_least": at_least, "below": below, "at_most": at_most}
    bounds = {name: bound for name, bound in given.items() if bound is not None}
    metadata = {"meaning": meaning, "bounds": bounds}
    return dataclasses.field(default_factory=lambda: default, metadata=metadata)


def with_default(base: type["Component"], name: str, default: Any) -> Any:
    """In a subclass, a setting of `base` with another default. Its meaning and bounds stay."""
    metadata = base.settings()[name].metadata
    return dataclasses.field(default_factory=lambda: default, metadata=metadata)


def fixed(value: Any) -> Any:
    """In a subclass, holds an inherited setting at a value, and takes it away from gin."""
    return dataclasses.field(default=value, init=False, repr=False)


@dataclasses.dataclass(frozen=True)
class Component:
    """Anything that gin builds: algorithms, samplers, buffers, networks.

    A subclass is known to gin by its class name as soon as it is defined, unless one of rlzoo's
    own has that name.
    """

    kinds: ClassVar[dict[str, type["Component"]]] = {}

    def __init_subclass__(cls) -> None:
        if is_built_in(cls) or not is_built_in(Component.kinds.get(cls.gin_name())):
            Component.kinds[cls.gin_name()] = cls

    @classmethod
    def gin_name(cls) -> str:
        return cls.__name__

    @classmethod
    def settings(cls) -> dict[str, dataclasses.Field[Any]]:
        """The fields that gin can bind, by name."""
        for base in cls.__mro__:
            declared = inspect.get_annotations(base).values() if issubclass(base, Component) else ()
            has_fields = any("ClassVar" not in str(kind) for kind in declared)
            if has_fields and "__dataclass_fields__" not in vars(base):
                raise UsageError(
                    f"{base.__name__} declares fields but is no dataclass: put "
                    "@dataclasses.dataclass(frozen=True) directly above the class."
                )
        fields = dataclasses.fields(cls)
        return {f.name: f for f in fields if f.init and f.metadata.get("setting", True)}

    def __post_init__(self) -> None:
        kinds = setting_types(type(self))
        for name, field in self.settings().items():
            value, kind = getattr(self, name), kinds[name]
            label = f"{self.gin_name()}.{name}"
            try:
                value = _convert(value, kind)
            except TypeError:
                hint = ""
                if typing.get_origin(kind) is Literal and isinstance(value, str):
                    hint = nearest(value, typing.get_args(kind))
                message = f"{label} must be of type {type_name(kind)}, not {value!r}.{hint}"
                raise SettingError(message, name) from None
            except ValueError as error:
                raise SettingError(f"{label} {error}, not {value!r}.", name) from None
            bounds = field.metadata.get("bounds", {})
            if not all(
                _BOUNDS[b](x, limit) for x in _numbers(value) for b, limit in bounds.items()
            ):
                message = f"{label} must be {describe_bounds(field)}, not {value!r}."
                raise SettingError(message, name)
            object.__setattr__(self, name, value)


def is_built_in(kind: type | None) -> bool:
    return kind is not None and kind.__module__.partition(".")[0] == "rlzoo"


def setting_types(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind, include_extras=True)


def default_of(field: dataclasses.Field[Any]) -> Any:
    """The default value of a field, or `dataclasses.MISSING`."""
    factory = field.default_factory
    return field.default if factory is dataclasses.MISSING else factory()


def describe_bounds(field: dataclasses.Field[Any]) -> str:
    bounds = field.metadata.get("bounds", {})
    return " and ".join(f"{name.replace('_', ' ')} {limit:,}" for name, limit in bounds.items())


def type_name(kind: Any) -> str:
    """A type as a user would write it, without module names."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return " | ".join(map(type_name, arguments))
    if origin is Annotated:
        return type_name(arguments[0])
    if origin is Literal:
        return " | ".join(map(repr, arguments))
    if origin is tuple and arguments[1:] == (...,):
        return f"tuple[{type_name(arguments[0])}, ...]"
    if origin is Mapping and typing.get_origin(arguments[0]) is Literal:
        return f"dict[{type_name(arguments[0])}, {type_name(arguments[1])}]"
    plain = {Mapping: "dict", Callable: "function", type(None): "None"}
    return plain.get(origin or kind) or str(getattr(origin or kind, "__name__", kind))


def _convert(value: Any, kind: Any) -> Any:
    """Returns `value` as a `kind` (1e6 as an int, a list as a tuple), or raises TypeError."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        for option in arguments:
            try:
                return _convert(value, option)
            except TypeError:
                continue
    elif origin is Annotated:
        value = _convert(value, arguments[0])
        for check in filter(callable, arguments[1:]):
            check(value)
        return value
    elif origin is Literal:
        if value in arguments:
            return value
    elif origin is tuple and arguments[1:] == (...,):
        if isinstance(value, list | tuple):
            return tuple(_convert(item, arguments[0]) for item in value)
    elif origin is Mapping:
        if isinstance(value, Mapping):
            return {_convert(k, arguments[0]): _convert(v, arguments[1]) for k, v in value.items()}
    elif kind in (int, float):
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if is_number and abs(value) < math.inf and (kind is float or value == int(value)):
            return kind(value)
    elif kind is Any or not isinstance(origin or kind, type) or isinstance(value, origin or kind):
        return value
    raise TypeError


def _numbers(value: Any) -> list[float]:
    if isinstance(value, Mapping):
        value = tuple(value.values())
    if isinstance(value, tuple):
        return [number for item in value for number in _numbers(item)]
    return [value] if isinstance(value, int | float) else []

"""Algorithm names to classes. Nothing is imported until its name is asked for."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TypeVar

from rlzoo.core.entry_points import entry_points
from rlzoo.core.errors import UsageError, nearest

ENTRY_POINT_GROUP = "rlzoo.algorithms"

_Class = TypeVar("_Class", bound=type)
_registered: dict[str, type] = {}


@dataclasses.dataclass(frozen=True)
class Entry:
    """One claim on a name: by an installed distribution, or by a `@register` that has run."""

    name: str
    target: str
    origin: str
    load: Callable[[], type] = dataclasses.field(compare=False)


def register(name: str) -> Callable[[_Class], _Class]:
    """Class decorator that makes an algorithm available as `--algorithm name`."""
    if not isinstance(name, str):
        raise UsageError('register needs a name: write @rlzoo.register("name").')

    def decorate(cls: _Class) -> _Class:
        # The same class may come twice, from a module that is imported again.
        earlier = _registered.get(name, cls)
        if _target(earlier) != _target(cls):
            raise UsageError(_clash(name, [_target(earlier), _target(cls)]))
        _registered[name] = cls
        return cls

    return decorate


def entries() -> list[Entry]:
    """Every claim on a name, sorted by name."""
    found = list(_installed())
    for name, cls in _registered.items():
        # An entry point may name the package that re-exports the class.
        package = cls.__module__.partition(".")[0]
        declared = (e.target.replace(":", ".").split(".") for e in found if e.name == name)
        if not any((path[0], path[-1]) == (package, cls.__name__) for path in declared):
            load = functools.partial(_registered.__getitem__, name)
            found.append(Entry(name, _target(cls), f"module {cls.__module__}", load))
    return sorted(found, key=lambda entry: entry.name)


def load(name: str) -> type:
    """The class registered as `name`."""
    return _load(name, entries())


def _load(name: str, known: list[Entry]) -> type:
    claims = [entry for entry in known if entry.name == name]
    if not claims:
        names = [entry.name for entry in known]
        raise UsageError(f"There is no algorithm named '{name}'.{nearest(name, names)}")
    if len(claims) > 1:
        raise UsageError(_clash(name, [f"{claim.target} ({claim.origin})" for claim in claims]))
    (claim,) = claims
    try:
        return claim.load()
    except (Exception, SystemExit) as error:
        raise UsageError(
            f"The plugin '{name}' ({claim.target}, from {claim.origin}) failed to load: "
            f"{type(error).__name__}: {error}"
        ) from error


def load_all() -> dict[str, type]:
    """Every algorithm that loads, by name."""
    classes, known = {}, entries()
    for entry in known:
        try:
            classes[entry.name] = _load(entry.name, known)
        except UsageError:
            continue
    return classes


def name_of(cls: type) -> str | None:
    """The name that loads `cls`, if there is one."""
    registered = (name for name, known in _registered.items() if known is cls)
    installed = (entry.name for entry in _installed() if entry.target == _target(cls))
    return next(registered, None) or next(installed, None)


def plugin_packages() -> set[str]:
    """The top-level packages of the installed algorithms, rlzoo's own among them."""
    return {entry.target.partition(":")[0].partition(".")[0] for entry in _installed()}


def _installed() -> list[Entry]:
    return [
        Entry(point.name, point.value, distribution, point.load)
        for point, distribution in entry_points(ENTRY_POINT_GROUP)
    ]


def _target(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _clash(name: str, owners: list[str]) -> str:
    return f"The algorithm name '{name}' is claimed by both {' and '.join(owners)}."

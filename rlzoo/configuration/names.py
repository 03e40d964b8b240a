"""What a name in a gin file stands for."""

import contextlib
import dataclasses
import importlib
import logging
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import gin
import gymnasium

from rlzoo import registry
from rlzoo.component import Component, is_built_in
from rlzoo.errors import UsageError, nearest
from rlzoo.importing import import_module

# Stands in a saved configuration for a value that gin cannot write, such as a lambda.
UNSAVED = "UNSAVED"

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Missing:
    """A value that could not be brought back. That matters only if it is called."""

    reason: str

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UsageError(self.reason)


def first_missing(value: Any) -> Missing | None:
    """A value that could not be brought back, however deep in lists and dicts it lies."""
    if type(value) in (list, tuple, dict):
        items = value.values() if isinstance(value, dict) else value
        return next(filter(None, map(first_missing, items)), None)
    return value if isinstance(value, Missing) else None


def find(name: str, modules: Iterable[str]) -> Any:
    """The class or function that `@name` means, given the modules that the files import."""
    module, _, short = name.rpartition(".")
    if is_gin_configurable(name):
        return gin.get_configurable(name)
    if module:
        places = [import_module(next((m for m in modules if m.endswith(f".{module}")), module))]
    else:
        places = [*(sys.modules[m] for m in modules if m in sys.modules), gymnasium.wrappers]
        if is_built_in(known := Component.kinds.get(short)):
            for other in (p.__name__ for p in places if getattr(p, short, known) is not known):
                _log.warning(
                    f"@{short} is rlzoo's. For the one in {other}, write @{other}.{short}."
                )
            return known
    for place in places:
        if callable(getattr(place, short, None)):
            return getattr(place, short)
    if not module and (short in Component.kinds or short in component_names()):
        return Component.kinds[short]
    offered = [n for place in places for n, value in vars(place).items() if callable(value)]
    raise UsageError(f"@{name} is not known.{nearest(short, [*component_names(), *offered])}")


def component_names() -> list[str]:
    """The gin names of all components, including those of algorithms not yet imported."""
    registry.load_all()
    for package in ("buffers", "dynamics", "networks", "samplers", "signals"):
        importlib.import_module(f"rlzoo.{package}")
    return list(Component.kinds)


def is_gin_configurable(name: str) -> bool:
    """Whether a user's `@gin.configurable` or `@gin.register` goes by this name."""
    is_component = name.rpartition(".")[2] in Component.kinds
    return not is_component and bool(gin.config._REGISTRY.matching_selectors(name))


def was_called(scope: str, name: str) -> bool:
    """Whether a gin configurable has been called within a scope since `isolated_gin` began."""
    selectors = gin.config._REGISTRY.matching_selectors(name)
    return any(
        selector in selectors and (not scope or f"{active}/".startswith(f"{scope}/"))
        for active, selector in gin.config._OPERATIVE_CONFIG
    )


def module_of(name: str) -> str:
    """The module whose import makes a gin configurable known."""
    return str(gin.config._REGISTRY.get_match(name).wrapped.__module__)


def bindings_in_use() -> Iterator[tuple[str, str, str, Any]]:
    """Gin's bindings for what has been called, as (scope, selector, field, value).

    They include those that the calling program made with gin itself. A macro has no field.
    """
    for (scope, selector), values in gin.config._CONFIG.items():
        for field, value in values.items() if was_called(scope, selector) else ():
            yield (
                ("", scope, "", value)
                if selector == "gin.macro"
                else (scope, selector, field, value)
            )


@contextlib.contextmanager
def isolated_gin() -> Iterator[None]:
    """Puts gin's global bindings back afterwards, so that none leaks from a run to the next."""
    config = gin.config
    tables = config._CONFIG, config._OPERATIVE_CONFIG, config._SINGLETONS
    saved = [dict(table) for table in tables]
    config._CONFIG.update({key: dict(values) for key, values in config._CONFIG.items()})
    config._OPERATIVE_CONFIG.clear()
    locked = gin.config_is_locked()
    config._set_config_is_locked(False)
    try:
        yield
    finally:
        config._set_config_is_locked(locked)
        for table, contents in zip(tables, saved, strict=True):
            table.clear()
            table.update(contents)

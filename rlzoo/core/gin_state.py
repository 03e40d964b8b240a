"""Gin's global tables, for which it has no public interface. No other module touches them."""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ParamSpec, TypeVar

import gin
from gin import config

from rlzoo.core.errors import UsageError

# A scope, a configurable's full name, and one of its parameters.
Key = tuple[str, str, str]

# A configurable that is pickled by value must find the other process's own of these.
SHARED = {
    name: getattr(config, name)
    for name in ("_OPERATIVE_CONFIG", "_OPERATIVE_CONFIG_LOCK", "_REGISTRY", "REQUIRED")
}

_TABLES = config._CONFIG, config._OPERATIVE_CONFIG, config._SINGLETONS
_P = ParamSpec("_P")
_T = TypeVar("_T")


def full_names(name: str) -> list[str]:
    """Those of the configurables that a name may mean."""
    return list(config._REGISTRY.matching_selectors(name))


def shortest_name(full_name: str) -> str:
    return str(config._REGISTRY.minimal_selector(full_name))


def definition(full_name: str) -> Any:
    """The class or function, as it was before gin wrapped it."""
    return config._REGISTRY[full_name].wrapped


def constants(name: str) -> list[Any]:
    """The values of the constants that `%name` may mean."""
    return [config._CONSTANTS[found] for found in config._CONSTANTS.matching_selectors(name)]


def bindings() -> dict[Key, Any]:
    """All that is bound, with values in the place of macros and constants."""
    return {
        (scope, name, parameter): _expanded(value)
        for (scope, name), values in list(config._CONFIG.items())
        for parameter, value in values.items()
        if name != "gin.macro"
    }


def _expanded(value: Any) -> Any:
    if type(value) is dict:
        return {_expanded(key): _expanded(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_expanded, value))
    if isinstance(value, config.ConfigurableReference):
        scope, name = value.config_key
        if name == "gin.constant":
            return config._CONSTANTS[scope]
        if name == "gin.macro" and value.config_key in config._CONFIG:
            return _expanded(config._CONFIG[value.config_key]["value"])
    return value


def calls() -> list[tuple[str, str]]:
    """The scope and the full name of each configurable called since `isolated` began."""
    return list(config._OPERATIVE_CONFIG)


def note_calls(made: Iterable[tuple[str, str]]) -> None:
    """Counts the `calls` of another process as this one's."""
    for call in made:
        config._OPERATIVE_CONFIG.setdefault(call, {})


def was_called(scope: str, full_name: str) -> bool:
    return any(name == full_name and is_within(active, scope) for active, name in calls())


def was_called_before(full_name: str) -> bool:
    """Whether the program had called it when `isolated` began."""
    (_, operative, _), _ = _own().saved
    return any(name == full_name for _, name in operative)


def is_within(inner: str, outer: str) -> bool:
    """Whether bindings in the scope `outer` apply in `inner`."""
    return not outer or f"{inner}/".startswith(f"{outer}/")


def exported() -> Any:
    """What another process has to `adopt` for its configurables to act as they do here."""
    return config._CONFIG, dict(config._CONSTANTS.items()), gin.current_scope()


def adopt(state: Any) -> None:
    bound, constant_values, scope = state
    config._CONFIG.clear()
    config._CONFIG.update(bound)
    for name, value in constant_values.items():
        config._CONSTANTS[name] = value
    config._SCOPE_MANAGER.enter_scope(scope)


@dataclasses.dataclass(eq=False)
class _Claim:
    """One use of `isolated`. Threads share gin's tables, so their runs must agree on them."""

    thread: int
    saved: tuple[list[dict[Any, Any]], bool]
    bound: dict[Key, str] = dataclasses.field(default_factory=dict)
    is_complete: bool = False


_claims: list[_Claim] = []
# A run that was never closed may be collected, and so enter, at any point.
_lock = threading.RLock()


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """Puts gin's bindings back afterwards, so that none leaks from a run to the next."""
    with _lock:
        if others := _of_other_threads():
            saved = others[0].saved
        else:
            saved = [dict(table) for table in _TABLES], gin.config_is_locked()
            config._CONFIG.update({key: dict(values) for key, values in config._CONFIG.items()})
            config._OPERATIVE_CONFIG.clear()
            config._set_config_is_locked(False)
        _claims.append(claim := _Claim(threading.get_ident(), saved))
    try:
        yield
    finally:
        with _lock:
            _claims.remove(claim)
            if not _of_other_threads():
                config._set_config_is_locked(saved[1])
                for table, contents in zip(_TABLES, saved[0], strict=True):
                    table.clear()
                    table.update(contents)


class Kept:
    """`isolated` for a run that is left and entered again. Each time, gin is as it was left."""

    def __init__(self) -> None:
        self._tables: list[dict[Any, Any]] = []
        self._bound: dict[Key, str] = {}
        self._is_entered = False

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        if self._is_entered:
            yield
            return
        with isolated():
            if self._tables:
                self._take_up()
            self._is_entered = True
            try:
                yield
            finally:
                self._is_entered = False
                self._tables, self._bound = [dict(table) for table in _TABLES], _own().bound

    def _take_up(self) -> None:
        with _lock:
            for table, contents in zip(_TABLES, self._tables, strict=True):
                if not _of_other_threads():
                    table.clear()
                    table.update(contents)
                elif table is not config._CONFIG:
                    table.update(contents | table)
        for key, text in self._bound.items():
            bind(key, self._tables[0][key[:2]][key[2]], text)
        complete()


def bind(key: Key, value: Any, text: str) -> None:
    """Binds inside `isolated`. `text` is the same for values that are."""
    with _lock:
        present = config._CONFIG.get(key[:2], {})
        is_new = key[2] not in present or repr(present[key[2]]) != repr(value)
        for other in _of_other_threads() if is_new else ():
            if (other.is_complete or key in other.bound) and other.bound.get(key) != text:
                raise _disagreement(key)
        gin.bind_parameter(key, value)
        _own().bound[key] = text


def complete() -> None:
    """Says that this thread's run has bound all that it will, and wants nothing else bound."""
    with _lock:
        for other in _of_other_threads():
            for key in other.bound.keys() - _own().bound.keys():
                raise _disagreement(key)
        _own().is_complete = True


def with_own_bindings(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """A function that has the open run's bindings whenever it is called, even after that closes."""
    own = [claim.bound for claim in _claims if claim.thread == threading.get_ident()]
    texts = dict(own[-1]) if own else {}
    values = {key: config._CONFIG[key[:2]][key[2]] for key in texts}

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        with isolated():
            for key, value in values.items():
                bind(key, value, texts[key])
            return function(*args, **kwargs)

    return call if values else function


def _own() -> _Claim:
    return [claim for claim in _claims if claim.thread == threading.get_ident()][-1]


def _of_other_threads() -> list[_Claim]:
    return [claim for claim in _claims if claim.thread != threading.get_ident()]


def _disagreement(key: Key) -> UsageError:
    return UsageError(
        f"This run and one in another thread differ in {key[1]}.{key[2]}, and gin holds one value "
        "for the whole process. Run them in processes, or pass the value in train.env_kwargs."
    )

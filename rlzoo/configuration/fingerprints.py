"""Telling apart the objects that a gin file cannot hold, such as two lambdas."""

import dis
import hashlib
import io
import pickle
import re
import secrets
import sys
import types
from typing import Any

import gymnasium

from rlzoo.core.imports import is_script

_OF_USE = ("_np_random", "contains")
# What this process's script or notebook has given to a run, by its fingerprint.
_given: dict[str, Any] = {}


def remember(value: Any) -> str:
    """The fingerprint, by which `recall` finds a class or a function of the script's again."""
    text = fingerprint(value)
    code = getattr(value, "func", value)
    if isinstance(code, type | types.FunctionType) and is_script(code.__module__):
        _given[text] = value
    return text


def remember_callbacks(callbacks: list[Any]) -> list[str]:
    """By their code alone, as the globals that they read often hold all that they have seen."""
    texts = [text for text in map(_of_code, callbacks) if text]
    if len(texts) < len(callbacks):
        return []
    _given.update(zip(texts, callbacks, strict=True))
    return texts


def _of_code(value: Any) -> str | None:
    """Of a function of the script's that has no closure."""
    if not (isinstance(value, types.FunctionType) and is_script(value.__module__)):
        return None
    own = value.__code__, value.__defaults__, value.__kwdefaults__
    name = re.sub(r"[^A-Za-z0-9_]", "", value.__name__)
    return None if value.__closure__ else f"{name} {fingerprint(own).rpartition(' ')[2]}"


def recall(text: str) -> Any:
    """None unless there is one whose code and data are still the same."""
    named = getattr(sys.modules["__main__"], text.partition(" ")[0], None)
    known = (x for x in (_given.get(text), named) if callable(x))
    return next(
        (value for value in known if text == _of_code(value) or text == fingerprint(value)), None
    )


def fingerprint(value: Any) -> str:
    """A name and a digest. Equal code with equal data gives the same in any process."""
    digest = _Digest()
    try:
        _Describer(digest, []).dump(value)
        text = digest.hash.hexdigest()[:10]
    except Exception:
        # Objects refuse pickling in any way they like. Such a one is taken to equal no other.
        text = secrets.token_hex(5)
    named = getattr(value, "func", value)
    name = getattr(named, "__name__", type(named).__name__)
    return f"{re.sub(r'[^A-Za-z0-9_]', '', str(name))} {text}"


class _Digest:
    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self.write = self.hash.update


class _Describer(pickle.Pickler):
    """What it writes is never loaded. It leaves out file names, lines and objects' identities."""

    def __init__(self, file: Any, seen: list[Any]) -> None:
        super().__init__(file, protocol=4)
        self.fast, self._seen = True, seen

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            return [value.__name__]
        if isinstance(value, gymnasium.Space):
            # Being used gives one a generator, and a quicker `contains`.
            return [type(value), {k: x for k, x in vars(value).items() if k not in _OF_USE}]
        if isinstance(value, set | frozenset):
            return sorted(map(self._described, value))
        if isinstance(value, types.CodeType):
            return [value.co_code, value.co_consts, value.co_names]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if not isinstance(value, types.FunctionType | type) or _is_importable(value):
            return None
        if value in self._seen:
            return [self._seen.index(value)]
        self._seen.append(value)
        if isinstance(value, type):
            own = {k: x for k, x in vars(value).items() if callable(x) or not _is_internal(k)}
            return [value.__bases__, own]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        scope = value.__globals__
        read = {name: scope[name] for name in _names(value.__code__) if name in scope}
        return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, read]

    def _described(self, value: Any) -> bytes:
        _Describer(file := io.BytesIO(), self._seen).dump(value)
        return file.getvalue()


def _is_importable(value: Any) -> bool:
    found: Any = sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value and not is_script(value.__module__)


def _names(code: types.CodeType) -> list[str]:
    inner = (const for const in code.co_consts if isinstance(const, types.CodeType))
    # Not all of `co_names`, which has those of attributes too.
    own = (x.argval for x in dis.get_instructions(code) if x.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    return [*own, *(name for const in inner for name in _names(const))]


def _is_internal(attribute: str) -> bool:
    return attribute.startswith(("__", "_abc_"))

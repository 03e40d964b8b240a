"""TOML tables whose values are checked as they are read, with errors that name the line."""

import dataclasses
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn, Self

from rlzoo.errors import UsageError, nearest

MAX_CHARACTERS = 1_000_000

# A test of a value, and what it wants in words.
Kind = tuple[Callable[[Any], bool], str]


@dataclasses.dataclass(frozen=True)
class Table:
    """`keys` lead from the top of the file to this table."""

    values: dict[str, Any]
    path: Path
    text: str
    keys: tuple[str, ...] = ()

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with path.open(encoding="utf-8-sig") as file:
                text = file.read(MAX_CHARACTERS + 1)
            if len(text) > MAX_CHARACTERS:
                raise UsageError(f"{path} is over {MAX_CHARACTERS:,} characters.")
            return cls(tomllib.loads(text), path, text)
        except UnicodeDecodeError as error:
            raise UsageError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from None
        except OSError as error:
            raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise UsageError(f"{path} is not valid TOML: {error}.") from None

    def table(self, key: str) -> Self:
        if not isinstance(self.values.get(key, {}), dict):
            self.refuse(key, f"{key} must be a table, not {self.values[key]!r}.")
        return dataclasses.replace(self, values=self.values.get(key, {}), keys=(*self.keys, key))

    def check(self, kinds: Mapping[str, Kind], *, needs_all: bool = False) -> Self:
        for key, value in self.values.items():
            if key not in kinds:
                self.refuse(key, f"there is no key '{key}' here.{nearest(key, kinds)}")
            accepts, wanted = kinds[key]
            if not accepts(value):
                self.refuse(key, f"{key} must be {wanted}, not {value!r:.80}.")
        if needs_all and self.values.keys() != kinds.keys():
            raise UsageError(f"{self.where()}: {self.keys[-1]} needs {' and '.join(kinds)}.")
        return self

    def refuse(self, key: str, problem: str) -> NoReturn:
        raise UsageError(f"{self.where(key)}: {problem}")

    def where(self, *keys: str, item: str = "") -> str:
        """tomllib keeps no positions, so each key is looked for in turn, and then a list's `item`."""
        start = 0
        patterns = [
            rf"""^(?:[^#\n]*?[\[.,{{])??[ \t]*["']?({re.escape(key)})["']?[ \t]*[\].=]"""
            for key in (*self.keys, *keys)
        ]
        patterns += [rf"""["']({re.escape(item)})["']"""] if item else []
        for pattern in patterns:
            line_start = self.text.rfind("\n", 0, start) + 1
            if found := re.compile(pattern, re.MULTILINE).search(self.text, line_start):
                start = found.start(1)
        line = self.text.count("\n", 0, start) + 1
        return f"{self.path}, line {line}"

"""TOML tables whose values are checked as they are read, with errors that name the line."""

import bisect
import collections
import dataclasses
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn, Self

from rlzoo.core.errors import UsageError, nearest
from rlzoo.core.files import read_text

MAX_CHARACTERS = 1_000_000
# A comment, or else a word in either kind of quotes or in none, with what follows a key.
_WORD = re.compile(r"""#.*|(?:"([^"]*)"|'([^']*)'|([\w-]+))\s*([.=]?)""")

# A test of a value, and what it wants in words.
Kind = tuple[Callable[[Any], bool], str]


@dataclasses.dataclass(frozen=True)
class Table:
    """One table of a file.

    Attributes:
        lines: Those that a word is on, by the word and whether it is a key there.
        keys: They lead from the top of the file to this table.
    """

    values: dict[str, Any]
    path: Path
    lines: dict[tuple[str, bool], list[int]]
    keys: tuple[str, ...] = ()

    @classmethod
    def read(cls, path: Path) -> Self:
        text = read_text(path, MAX_CHARACTERS + 1)
        if len(text) > MAX_CHARACTERS:
            raise UsageError(f"{path} is over {MAX_CHARACTERS:,} characters.")
        try:
            return cls(tomllib.loads(text), path, _lines_of_words(text))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise UsageError(f"{path} is not valid TOML: {error}.") from None

    def table(self, key: str) -> Self:
        if not isinstance(self.values.get(key, {}), dict):
            self.refuse(key, f"{key} must be a table, not {self.values[key]!r}.")
        return dataclasses.replace(self, values=self.values.get(key, {}), keys=(*self.keys, key))

    def check(self, kinds: Mapping[str, Kind], *, needs: Sequence[str] = ()) -> Self:
        for key, value in self.values.items():
            if key not in kinds:
                self.refuse(key, f"there is no key '{key}' here.{nearest(key, kinds)}")
            accepts, wanted = kinds[key]
            if not accepts(value):
                self.refuse(key, f"{key} must be {wanted}, not {value!r:.80}.")
        if not self.values.keys() >= {*needs}:
            raise UsageError(f"{self.where()}: {self.keys[-1]} needs {' and '.join(needs)}.")
        return self

    def refuse(self, key: str, problem: str) -> NoReturn:
        raise UsageError(f"{self.where(key)}: {problem}")

    def where(self, *keys: str, item: str = "") -> str:
        """The line of a key, or of an item in its list. Each is the first after the one before."""
        line = 1
        for word in [*((key, True) for key in (*self.keys, *keys)), (item, False)]:
            lines = self.lines.get(word, [])
            if (index := bisect.bisect_left(lines, line)) < len(lines):
                line = lines[index]
        return f"{self.path}, line {line}"


def _lines_of_words(text: str) -> dict[tuple[str, bool], list[int]]:
    """tomllib keeps no positions, so they are found here, near enough for a message."""
    lines = collections.defaultdict(list)
    for number, line in enumerate(text.split("\n"), 1):
        is_header = line.lstrip().startswith("[")
        for *forms, sign in _WORD.findall(line):
            if word := "".join(forms):
                lines[word, is_header or bool(sign)].append(number)
    return lines

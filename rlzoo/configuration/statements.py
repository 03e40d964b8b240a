"""Reading gin files into statements that remember where they were written."""

import dataclasses
import io
import itertools
import os
import re
import tokenize
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from gin import config_parser

from rlzoo.core.errors import UsageError, nearest
from rlzoo.core.files import read_text
from rlzoo.core.presets import presets

MAX_CHARACTERS = 1_000_000
MAX_INCLUDE_DEPTH = 50

# Stands in a saved configuration for a value that gin cannot write, such as a lambda.
UNSAVED = "UNSAVED"
# Comments that mean something. Gin itself passes over them.
CALLED_FIRST, CALLED_LATER, NOT_CALLED = "called for a setting", "called later", "not called so far"
_NEXT_LAYER = "# What follows beats what is above, whatever their scopes."


@dataclasses.dataclass(frozen=True)
class Reference:
    """`@scope/name`, or with `evaluate` `@scope/name()`."""

    scope: str
    name: str
    evaluate: bool

    def __str__(self) -> str:
        return "@" + f"{self.scope}/{self.name}".lstrip("/") + "()" * self.evaluate


@dataclasses.dataclass(frozen=True)
class Macro:
    """`%name`."""

    name: str


@dataclasses.dataclass(eq=False)
class Binding:
    """`scope/selector.field = value`. A macro's definition has no field.

    Attributes:
        layer: Rises after each file. A higher one beats a lower one, whatever their scopes.
        line: The first line of its text.
    """

    scope: str
    selector: str
    field: str
    value: Any
    where: str
    layer: int = 0
    line: str = ""

    @property
    def notes(self) -> list[str]:
        """The parts of the comment at the end of its line."""
        found = re.search(r"""#([^#'"]*)$""", self.line)
        return [note.strip() for note in found[1].split(";")] if found else []

    @property
    def name(self) -> str:
        """The selector without its module."""
        return self.selector.rpartition(".")[2]

    @property
    def setting(self) -> str:
        """Its value as text that tells apart even values that could not be saved."""
        return " ".join([shown(self.value), *self.fingerprints])

    @property
    def fingerprints(self) -> list[str]:
        """Of the values in it that could not be saved, in order."""
        notes = self.notes if self.is_unsaved else []
        return [note for note in notes if re.fullmatch(r"\w* ?[0-9a-f]{10}", note)]

    @property
    def is_unsaved(self) -> bool:
        return UNSAVED in mentions(self.value)

    def __str__(self) -> str:
        target = f"{self.scope}/{self.selector}" if self.scope else self.selector
        return f"{target}.{self.field}" if self.field else target


@dataclasses.dataclass
class Statements:
    """Everything that some files and parameters say, in order.

    Attributes:
        imports: Where each module was asked for, by its name.
        text: The same as one file, with included files in place.
        includes: Where each file was included, by its name. They are read if `reads_includes`.
    """

    bindings: list[Binding] = dataclasses.field(default_factory=list)
    imports: dict[str, str] = dataclasses.field(default_factory=dict)
    text: str = ""
    includes: dict[str, str] = dataclasses.field(default_factory=dict)
    reads_includes: bool = True
    layer: int = 0
    _characters: int = 0

    def add_file(
        self,
        name: str | os.PathLike[str],
        includers: tuple[Path, ...] = (),
        upgrade: Callable[[str], str] = str,
    ) -> None:
        path = _locate(os.fspath(name), includers[-1].parent if includers else None)
        if path.resolve() in map(Path.resolve, includers):
            chain = " -> ".join(str(link) for link in (*includers, path))
            raise UsageError(f"These files include each other in a cycle: {chain}")
        if len(includers) > MAX_INCLUDE_DEPTH:
            raise UsageError(f"Includes are nested more than {MAX_INCLUDE_DEPTH} deep.")
        text = upgrade(read_text(path, MAX_CHARACTERS + 1))
        self.text += f"# From {path.name!r}\n"
        self._add(text, str(path), (*includers, path))
        self.next_layer()

    def add_text(self, text: str, path: Path) -> None:
        """As if it were the file at `path`."""
        self._add(text, str(path), (path,))

    def next_layer(self) -> None:
        self.layer += 1
        self.text += f"{_NEXT_LAYER}\n"

    def add_parameters(self, parameters: Iterable[str]) -> None:
        for parameter in parameters:
            self.text += "# From --gin_param\n"
            self._add(parameter.strip(), f"--gin_param {parameter[:80]!r}", ())

    def _add(self, text: str, source: str, includers: tuple[Path, ...]) -> None:
        self._characters += len(text) + 100
        if self._characters > MAX_CHARACTERS:
            raise UsageError(f"{source}: the configuration is over {MAX_CHARACTERS:,} characters.")
        lines, copied = text.split("\n"), 0

        def at(line: int | None) -> str:
            return f"{source}, line {line}" if includers and line else source

        try:
            statements = list(config_parser.ConfigParser(text + "\n", _Delegate()))
            _refuse_negated_names(text + "\n")
        except SyntaxError as error:
            raise UsageError(_syntax_message(at(error.lineno), error)) from None
        except tokenize.TokenError as error:
            problem = f"a bracket or a quote is never closed ({error.args[0]})"
            raise UsageError(f"{at(min(error.args[1][0], len(lines)))}: {problem}.") from None
        except RecursionError:
            raise UsageError(f"{source}: a value is nested too deeply.") from None
        except (TypeError, ValueError) as error:
            raise UsageError(f"{source} is not valid gin: {error}") from None

        passed = 0
        for statement in statements:
            line = statement.location.line_num
            self.layer += lines[passed:line].count(_NEXT_LAYER)
            passed = line
            if isinstance(statement, config_parser.BindingStatement):
                scope, selector, field, value, _ = statement
                self.bindings.append(
                    Binding(scope, selector, field, value, at(line), self.layer, lines[line - 1])
                )
            elif isinstance(statement, config_parser.ImportStatement):
                if statement.alias:
                    problem = f"an import takes no alias here. Write `import {statement.module}`."
                    raise UsageError(f"{at(line)}: {problem}")
                self.imports[statement.module] = at(line)
            elif isinstance(statement, config_parser.IncludeStatement):
                self.includes[statement.filename] = at(line)
                if not self.reads_includes:
                    continue
                self.text += "".join(f"{row}\n" for row in lines[copied : line - 1])
                copied = line
                try:
                    self.add_file(statement.filename, includers)
                except UsageError as error:
                    raise UsageError(f"{at(line)}: {error}") from None
        self.layer += lines[passed:].count(_NEXT_LAYER)
        self.text += "\n".join(lines[copied:]).rstrip() + "\n\n"


def leaves(value: Any) -> Iterator[Any]:
    """What a value holds, however deep in lists and dicts, with their keys."""
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if type(value) in (list, tuple, dict):
            waiting += reversed(value.items() if isinstance(value, dict) else value)
        else:
            yield value


def mentions(value: Any) -> set[str]:
    """The macros in a value, and the names that it refers to, without their modules."""
    named = (leaf for leaf in leaves(value) if isinstance(leaf, Reference | Macro))
    return {leaf.name.rpartition(".")[2] for leaf in named}


def with_dependencies(roots: Iterable[Binding], bindings: list[Binding]) -> list[Binding]:
    """Some bindings, and those for whatever they name, in the order of `bindings`."""
    found, new = set[Binding](), set(roots)
    while new:
        found |= new
        named = {name for binding in new for name in mentions(binding.value)}
        # `module:callable` takes the bindings of that callable.
        named |= {
            b.value.rpartition(":")[2] for b in new if b.field == "env" and type(b.value) is str
        }
        new = {binding for binding in bindings if binding.name in named} - found
    return [binding for binding in bindings if binding in found]


def modules_named(bindings: Iterable[Binding]) -> set[str]:
    """Those of references, and that of the environment."""
    modules = set()
    for binding in bindings:
        if binding.field == "env" and isinstance(binding.value, str):
            modules.add(binding.value.rpartition(":")[0])
        references = (leaf for leaf in leaves(binding.value) if isinstance(leaf, Reference))
        modules |= {reference.name.rpartition(".")[0] for reference in references}
    return modules - {""}


def shown(value: Any) -> str:
    """A parsed value as text, which is the same for a list and a tuple."""
    if isinstance(value, Macro):
        return f"%{value.name}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{shown(key)}: {shown(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(shown, value)) + "]"
    return str(value) if isinstance(value, Reference) else repr(value)


def _refuse_negated_names(text: str) -> None:
    """Gin's parser drops the sign of `-%X`."""
    if not re.search(r"-\s*[%@#\\]", text):
        return
    tokens = tokenize.generate_tokens(io.StringIO(text).readline)
    kept = (token for token in tokens if token.type not in (tokenize.NL, tokenize.COMMENT))
    for sign, after in itertools.pairwise(kept):
        if sign.string == "-" and after.string in ("%", "@"):
            problem = "gin does no arithmetic, so only a number takes a minus sign."
            raise SyntaxError(problem, ("", *sign.start, sign.line))


class _Delegate(config_parser.ParserDelegate):
    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> Reference:
        scope, _, name = scoped_configurable_name.rpartition("/")
        return Reference(scope, name, evaluate)

    def macro(self, macro_name: str) -> Macro:
        return Macro(macro_name)


def _locate(name: str, beside: Path | None) -> Path:
    folders = [beside, Path()] if beside else [Path()]
    for path in (
        folder / os.path.expanduser(name + end) for folder in folders for end in ("", ".gin")
    ):
        if os.path.exists(path) and not path.is_dir():
            return path
    known, stem = presets(), name.removesuffix(".gin")
    if stem in known:
        return known[stem]
    siblings = [str(path.with_suffix("")) for path in (folders[0] / name).parent.glob("*.gin")]
    hint = nearest(stem, [*known, *siblings])
    raise UsageError(f"There is no gin file or preset named '{name}'.{hint}")


def _syntax_message(where: str, error: SyntaxError) -> str:
    line = (error.text or "").strip()[:200]
    problem = error.msg.splitlines()[0]
    if "malformed node" in error.msg or "Unable to parse value" in error.msg:
        problem = "this is not a gin value. Text needs quotes, and gin does no arithmetic."
    return f"{where}: syntax error: {problem}\n    {line}"

"""From a suite's file to its cases. Their gin is parsed here, and built only by workers."""

import collections
import hashlib
import itertools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlzoo.configuration.statements import Statements
from rlzoo.core.errors import UsageError, nearest
from rlzoo.core.metrics import Metric
from rlzoo.tools.benchmark.cases import Case, Recording, Suite
from rlzoo.tools.benchmark.suites import locate
from rlzoo.tools.benchmark.tables import Kind, Table

MAX_RUNS = 10_000
_LONGEST_NAME = 100
# Keys that may hold a list, for a case each.
_AXES = ("preset", "algorithm", "env")


def _is_whole(value: Any, least: int = 1, most: float = 10**6) -> bool:
    return type(value) is int and least <= value <= most


def _is_texts(value: Any) -> bool:
    items = _listed(value)
    return all(isinstance(item, str) and item.strip() for item in items)


def _is_seeds(value: Any) -> bool:
    if not isinstance(value, list):
        return _is_whole(value, most=MAX_RUNS)
    return all(_is_whole(seed, 0, 2**32) for seed in value) and 0 < len(set(value)) == len(value)


TEXT: Kind = (lambda x: isinstance(x, str) and _is_texts(x), "text")
_NAMES: Kind = (lambda x: bool(x) and _is_texts(x), "a name, or a list of names")
NUMBER: Kind = (lambda x: type(x) in (int, float) and math.isfinite(x), "a number")
COUNT: Kind = (_is_whole, "a whole number from 1 to 1,000,000")
TABLE: Kind = (lambda x: isinstance(x, dict), "a table")
FLAG: Kind = (lambda x: isinstance(x, bool), "true or false")
CASE: dict[str, Kind] = {
    **dict.fromkeys(_AXES, _NAMES),
    "total_steps": NUMBER,
    "gin_param": (_is_texts, "a binding, or a list of bindings"),
    "grid": TABLE,
    "seeds": (_is_seeds, f"a count up to {MAX_RUNS:,}, or a list of different seeds"),
    "episodes": COUNT,
    "adaptation_steps": (lambda x: _is_whole(x, 0), "a whole number"),
    "demonstrations": TABLE,
    "method": TEXT,
    "metric": TEXT,
    "minimize": FLAG,
    "least": NUMBER,
    "most": NUMBER,
    "published": TABLE,
}


def read_suite(name: str | os.PathLike[str], seeds: int | None = None) -> Suite:
    """`seeds` is a count that beats those in the file."""
    if seeds is not None and not _is_whole(seeds, most=MAX_RUNS):
        raise UsageError(f"The number of seeds must be from 1 to {MAX_RUNS:,}, not {seeds}.")
    top = Table.read(locate(name)).check({"summary": TEXT, "cases": TABLE, **CASE})
    tables = top.table("cases")
    entries = [Entry(top, tables.table(key).check(CASE), seeds) for key in tables.values]
    if not entries:
        raise UsageError(f"{top.path} has no case. Begin one with a line such as [cases.mine].")
    if (count := sum(entry.count_runs() for entry in entries)) > MAX_RUNS:
        raise UsageError(f"{top.path} asks for {count:,} runs. The most is {MAX_RUNS:,}.")
    cases: dict[str, Case] = {}
    # Some file systems ignore the case of letters.
    folders: set[str] = set()
    for case in (case for entry in entries for case in entry.cases(cases)):
        if case.name.casefold() in folders:
            raise UsageError(f"{case.where}: two cases would share the folder '{case.name}'.")
        folders.add(case.name.casefold())
        cases[case.name] = case
    return Suite(top.path.stem, list(cases.values()))


class Entry:
    """A table of `cases`, with the keys at the top of the file as its defaults."""

    def __init__(self, top: Table, own: Table, seeds: int | None) -> None:
        self._top, self._own, self._name, self._where = top, own, own.keys[-1], own.where()
        if not re.fullmatch(r"[^\W_][\w.=+-]*", self._name) or len(self._name) > _LONGEST_NAME:
            raise UsageError(
                f"{self._where}: a case's name is its folder's, so it takes up to {_LONGEST_NAME} "
                f"letters, digits and, after the first, _.=+-, which {self._name!r:.120} is not."
            )
        self._values = collections.ChainMap(own.values, top.values)
        chosen = seeds or self._values.get("seeds", 3)
        self._seeds = tuple(chosen if isinstance(chosen, list) else range(chosen))
        self._axes = {key: _listed(self._values[key]) for key in _AXES if key in self._values}
        if not self._axes.keys() & {"preset", "algorithm"}:
            self._axes["preset"] = [self._name]
        self._grid = dict(_grid(self._holder("grid").table("grid")))

    def count_runs(self) -> int:
        return math.prod(map(len, [self._seeds, *self._axes.values(), *self._grid.values()]))

    def cases(self, earlier: dict[str, Case]) -> Iterator[Case]:
        teacher, recording = self._teacher(earlier)
        published = self._inner("published", {"score": NUMBER, "source": TEXT})
        values = self._values
        for chosen, point in itertools.product(_product(self._axes), _product(self._grid)):
            shown = chosen | ({"preset": Path(chosen["preset"]).stem} if "preset" in chosen else {})
            varied = {key: x for key, x in shown.items() if isinstance(values.get(key), list)}
            variant = [f"{target}={value}" for target, value in point.items()]
            statements = self._statements(chosen, point)
            yield Case(
                name=_folder_name([self._name, *varied.values(), *variant]),
                where=self._where,
                statements=statements,
                seeds=self._seeds,
                episodes=values.get("episodes", 100),
                adaptation_steps=values.get("adaptation_steps"),
                preset=shown.get("preset"),
                label=self._label(varied),
                variant=tuple(variant),
                least=float(values["least"]) if "least" in values else None,
                most=float(values["most"]) if "most" in values else None,
                metric=self._metric(statements),
                metric_where=self._holder("metric").where("metric"),
                published=published and {**published, "score": float(published["score"])},
                teacher=teacher,
                recording=recording,
            )

    def _metric(self, statements: Statements) -> Metric:
        """By default, the one that its gin gives the runs."""
        bound = {str(binding): binding.value for binding in statements.bindings}
        name, is_low = bound.get("train.metric"), bound.get("train.minimize") is True
        own = (
            Metric(name, is_low)
            if _is_texts(name) and isinstance(name, str)
            else Metric(minimize=is_low)
        )
        name = self._values.get("metric", own.name)
        return Metric(name, self._values.get("minimize", own.minimize and name == own.name))

    def _label(self, varied: dict[str, str]) -> str | None:
        label = self._values.get("method")
        return f"{label} {varied['algorithm']}" if label and "algorithm" in varied else label

    def _statements(self, chosen: dict[str, str], point: dict[str, str]) -> Statements:
        statements = Statements()
        if "preset" in chosen:
            try:
                statements.add_file(chosen["preset"], includers=(self._own.path,))
            except UsageError as error:
                where = self._holder("preset").where("preset", item=chosen["preset"])
                raise UsageError(f"{where}: {error}") from None
        for table in (self._top, self._own):
            for line in _listed(table.values.get("gin_param", [])):
                bind(statements, line, table.where("gin_param", item=line))
        named = {**chosen, "total_steps": self._values.get("total_steps")}
        for key in ("algorithm", "env", "total_steps"):
            if (value := named.get(key)) is not None:
                where = self._holder(key).where(key, item=chosen.get(key, ""))
                bind(statements, f"train.{key} = {value!r}", where)
        for target, value in point.items():
            bind(statements, f"{target} = {value}", self._holder("grid").where("grid", target))
        return statements

    def _teacher(self, earlier: dict[str, Case]) -> tuple[Case | None, Recording]:
        kinds = {"case": TEXT, "episodes": COUNT}
        wanted = self._inner("demonstrations", kinds, random_episodes=COUNT, stochastic=FLAG)
        if wanted is None:
            return None, Recording()
        name, table = wanted["case"], self._holder("demonstrations")
        if name not in earlier:
            problem = f"no case above this one is named '{name}'.{nearest(name, earlier)}"
            table.refuse("demonstrations", problem)
        if lacking := sorted({*self._seeds} - {*earlier[name].seeds}):
            table.refuse("demonstrations", f"{name} has no run with seed {lacking[0]} to record.")
        return earlier[name], Recording(**{k: x for k, x in wanted.items() if k != "case"})

    def _inner(self, key: str, kinds: dict[str, Kind], **optional: Kind) -> dict[str, Any] | None:
        if key not in self._values:
            return None
        return self._holder(key).table(key).check(kinds | optional, needs=list(kinds)).values

    def _holder(self, key: str) -> Table:
        return self._top if key in self._top.values.keys() - self._own.values.keys() else self._own


def _grid(table: Table, prefix: str = "") -> Iterator[tuple[str, list[str]]]:
    """Each target's values as gin. Without quotes, TOML reads `PPO.gamma` as a table in a table."""
    for key, values in table.values.items():
        if isinstance(values, dict):
            yield from _grid(table.table(key), f"{prefix}{key}.")
        elif isinstance(values, list) and values:
            yield prefix + key, list(map(as_gin, values))
        else:
            table.refuse(key, f"{prefix}{key} must be a list of values, not {values!r:.80}.")


def as_gin(value: Any) -> str:
    """Text in a file is gin already."""
    return value if isinstance(value, str) else repr(value)


def bind(statements: Statements, line: str, where: str) -> None:
    """Adds gin that the suite itself holds, so that errors point to the suite's line."""
    count, imported = len(statements.bindings), set(statements.imports)
    try:
        statements.add_parameters([line])
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None
    statements.imports |= dict.fromkeys(statements.imports.keys() - imported, where)
    for binding in statements.bindings[count:]:
        binding.where = where
        if str(binding) == "train.seed":
            raise UsageError(f"{where}: train.seed has no effect in a suite. Use the key seeds.")


def _folder_name(parts: list[str]) -> str:
    name = "-".join(
        re.sub(r"[^\w.=+-]+", "_", part).replace("=_", "=").strip("_.") for part in parts
    )
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[: _LONGEST_NAME - 9]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _product(axes: dict[str, list[str]]) -> list[dict[str, str]]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]

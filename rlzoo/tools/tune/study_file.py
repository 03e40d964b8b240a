"""From a study's file to its case and its search space."""

import copy
import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlzoo.core.errors import UsageError, nearest
from rlzoo.tools.benchmark.cases import Case
from rlzoo.tools.benchmark.suite_file import CASE, COUNT, FLAG, MAX_RUNS, TABLE, TEXT, Entry, bind
from rlzoo.tools.benchmark.tables import Table
from rlzoo.tools.tune.spaces import Space, read_space

# Suites score seeds from 0, which a study must not have been tuned on.
FIRST_SEED = 100
_DEFAULTS = {"trials": 30, "finalists": 3, "final_seeds": 3, "prune": True, "baseline": False}
_OWN = {
    "search": TABLE,
    **{k: FLAG if isinstance(x, bool) else COUNT for k, x in _DEFAULTS.items()},
}
_KEYS = {key: kind for key, kind in CASE.items() if key not in ("grid", "demonstrations")} | _OWN


@dataclasses.dataclass(frozen=True)
class Study:
    """`case` has the settings that trials start from, and their seeds. `space` may be empty."""

    path: Path
    case: Case
    space: Space
    trials: int
    finalists: int
    final_seeds: int
    prune: bool
    baseline: bool

    @property
    def fresh_seeds(self) -> tuple[int, ...]:
        first = max(*self.case.seeds, FIRST_SEED - 1) + 1
        return tuple(range(first, first + self.final_seeds))

    def case_with(self, params: Mapping[str, Any], name: str, **changes: Any) -> Case:
        """They beat all else."""
        statements = copy.deepcopy(self.case.statements)
        statements.next_layer()
        for target, value in params.items():
            bind(statements, f"{target} = {value}", self.space[target].where)
        return dataclasses.replace(self.case, name=name, statements=statements, **changes)

    def with_default_space(self, algorithm: str, space: dict[str, Any]) -> "Study":
        """Without what the study's own `gin_param` has fixed. A preset's values are searched."""
        own = {b.field for b in self.case.statements.bindings if b.where.startswith(str(self.path))}
        if not (space := {k: x for k, x in space.items() if k.rpartition(".")[2] not in own}):
            raise UsageError(
                f"{self.path} has no [search], and {algorithm} has nothing more to search."
            )
        where = f"{self.path}, in the default search space of {algorithm}"
        found = read_space(Table(space, self.path, {}))
        return dataclasses.replace(
            self, space={k: dataclasses.replace(x, where=where) for k, x in found}
        )

    def described(self) -> dict[str, Any]:
        """All that trials must share in order to be compared."""
        case = self.case
        return {
            "settings": case.settings(),
            "search": {target: own.described() for target, own in self.space.items()},
            "seeds": list(case.seeds),
            "episodes": case.episodes,
            "adaptation_steps": case.adaptation_steps,
            "metric": case.metric.name,
            "minimize": case.metric.minimize,
        }


def read_study(name: str | os.PathLike[str], trials: int | None = None) -> Study:
    """`trials` beats the file's number."""
    top = Table.read(_locate(name)).check({"summary": TEXT, "cases": TABLE, **_KEYS})
    tables = top.table("cases")
    if len(tables.values) > 1:
        tables.refuse(list(tables.values)[1], "a study has one case, and this is a second.")
    if not (tables.values or top.values.keys() & {"preset", "algorithm"}):
        raise UsageError(f"{top.where()}: a study needs a preset or an algorithm.")
    own = tables.table(next(iter(tables.values), "study")).check(_KEYS)
    values = {**_DEFAULTS, **top.values, **own.values}

    def holder(key: str) -> Table:
        return own if key in own.values else top

    for key in ("preset", "algorithm", "env"):
        if isinstance(values.get(key), list) and len(values[key]) > 1:
            holder(key).refuse(key, f"a study has one {key}. Write a study for each.")
    (case,) = Entry(top, own, None).cases({})
    if not isinstance(values.get("seeds"), list):
        case = dataclasses.replace(case, seeds=tuple(FIRST_SEED + seed for seed in case.seeds))
    if trials is not None and not COUNT[0](trials):
        raise UsageError(f"The number of trials must be {COUNT[1]}, not {trials!r}.")
    chosen: Any = {key: values[key] for key in _DEFAULTS} | ({"trials": trials} if trials else {})
    study = Study(top.path, case, dict(read_space(holder("search").table("search"))), **chosen)
    if "search" in values and not study.space:
        holder("search").refuse("search", "it is empty. Without it, the algorithm's own is used.")
    finalists = min(study.finalists, study.trials) + study.baseline
    if (runs := study.trials * len(case.seeds) + finalists * study.final_seeds) > MAX_RUNS:
        raise UsageError(f"{top.path} asks for {runs:,} runs. The most is {MAX_RUNS:,}.")
    return study


def _locate(name: str | os.PathLike[str]) -> Path:
    name = os.path.expanduser(name)
    for path in filter(os.path.isfile, (name, f"{name}.toml")):
        return Path(path)
    siblings = map(str, Path(name).parent.glob("*.toml"))
    raise UsageError(f"There is no study file '{name}'.{nearest(name, siblings)}")

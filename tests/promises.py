"""The public API as tables of words, which `promises.toml` pins.

`python tests/promises.py` writes that file anew, unless a promise in it is broken.
"""

import argparse
import importlib
import inspect
import itertools
import re
import textwrap
import tomllib
import typing
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

import rlzoo
import rlzoo.tasks
from rlzoo import cli
from rlzoo.algorithms.ppo import PPO
from rlzoo.configuration import literals
from rlzoo.core import registry
from rlzoo.core.component import Component, default_of, is_built_in, setting_types
from rlzoo.core.presets import presets
from rlzoo.dynamics import Ensemble
from rlzoo.dynamics.abstraction.evaluation import AbstractionEvaluation
from rlzoo.dynamics.abstraction.model import AbstractModel
from rlzoo.maths import random, trees
from rlzoo.maths.compilation import output_spec
from rlzoo.networks import GRU, LSTM, NatureCNN, ResNet, SmallCNN
from rlzoo.policies.loaded import AdaptedPolicy, Batch, LoadedPolicy
from rlzoo.runs.folder import FORMAT_VERSION, SCORE_FORMAT, RunFolder
from rlzoo.samplers.evaluation import Evaluation, TeamEvaluation
from rlzoo.samplers.matches import MatchEvaluation
from rlzoo.samplers.meta.evaluation import MetaEvaluation
from rlzoo.signals import RND, Curiosity, Signal
from rlzoo.spaces.teams import Team
from rlzoo.tools.api.critic import Critic, Estimate
from rlzoo.tools.api.live import LiveRun
from rlzoo.tools.benchmark import suite_file
from rlzoo.tools.benchmark.outcome import Outcome
from rlzoo.tools.benchmark.suites import bundled_suites
from rlzoo.tools.check.report import Report
from rlzoo.tools.tune.outcome import StudyOutcome
from rlzoo.training.events import Environments, Event
from rlzoo.training.experiment import Experiment
from rlzoo.training.supervisor import Result

ROOT = Path(__file__).parent.parent
PINNED = Path(__file__).with_suffix(".toml")
PAGE = (ROOT / "docs/reference/public-api.md").read_text("utf-8")

# What calls give back. Users meet these objects, and never import their classes.
RESULTS = {
    "A result": (Result, "run_dir step finished metrics __fspath__"),
    "A live run": (
        LiveRun,
        "run_dir step total_steps finished metrics history policy envs advance evaluate close",
    ),
    "An event": (Event, "run_dir step metrics stop progress state envs policy log finish"),
    "An event's envs": (Environments, "get set call"),
    "An evaluation": (Evaluation, "mean_return returns lengths cut_off info"),
    "A team's evaluation": (TeamEvaluation, "mean_return_by_agent"),
    "A match's evaluation": (MatchEvaluation, "opponent win_rate draw_rate loss_rate"),
    "A meta-learner's evaluation": (MetaEvaluation, "mean_return_by_adaptation_step"),
    "An abstraction's evaluation": (AbstractionEvaluation, "purity states_used"),
    "A policy": (LoadedPolicy, "reset __call__ batch probabilities q_values value give_reward"),
    "A policy's batch": (Batch, "__call__ reset probabilities q_values value give_reward"),
    "An adapted policy": (AdaptedPolicy, "mean_return_by_adaptation_step cut_off"),
    "A critic": (Critic, "__call__"),
    "A critic's estimate": (Estimate, "values bootstrap"),
    "An abstract model": (AbstractModel, "rewards transitions terminations seen"),
    "A suite's outcome": (Outcome, "passed scores failures"),
    "A study's outcome": (StudyOutcome, "best_gin best trials"),
    "A check's report": (Report, "passed"),
}
# The tables of the file, and what each promises.
TABLES = {
    "modules": "The names that each has.",
    "calls": "Parameters. New ones need a default, and may not move those before the star.",
    "members": "Attributes of classes and of results. A `!` lists all that a subclass must write.",
    "parts": "gin fields, in the order that Python takes them.",
    "fields": "gin fields that are given by name. A `+` stands for all of another class's.",
    "choices": "The words that a field takes.",
    "commands": "Flags with their defaults and choices. A `!` lists all that must be given.",
    "names": "What gin files, suites and installs go by.",
    "stored": "What a run's folder holds. To change a word is a new format.",
}


def table(heading):
    """One of the page's tables, as the names in each row by the row's first."""
    section = PAGE.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| `([\w.]+)` \| (.*)", section, re.M)
    return {owner: re.findall(r"`(\w+)`", names) for owner, names in rows}


PUBLIC = {name for names in table("Names").values() for name in names}
BY_NAME = rlzoo.Algorithm | Signal | Ensemble | Experiment


def shown(value):
    """A default. A part shows only where it differs from its own defaults, so it may gain more."""
    if isinstance(value, Component):
        own = {name: getattr(value, name) for name in value.settings()}
        changed = [n for n, field in value.settings().items() if own[n] != default_of(field)]
        return f"{value.gin_name()}({', '.join(f'{n}={shown(own[n])}' for n in changed)})"
    if isinstance(value, tuple):
        return f"({', '.join(map(shown, value))}{',' * (len(value) == 1)})"
    return getattr(value, "__name__", None) or repr(value)


def parameters(function):
    """As in a signature, with no annotations."""
    is_starred = False
    for p in inspect.signature(function).parameters.values():
        if p.kind is p.KEYWORD_ONLY and not is_starred:
            yield "*"
        is_starred |= "POSITIONAL_OR" not in p.kind.name
        if p.name != "self" and not p.name.startswith("_"):
            stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
            yield stars + p.name + ("" if p.default is p.empty else f"={shown(p.default)}")


def members(label, kind, names):
    annotated = {name for base in kind.__mro__ for name in inspect.get_annotations(base)}
    for name in names:
        if inspect.isfunction(getattr(kind, name, None)):
            yield "calls", f"{label}.{name}", parameters(getattr(kind, name))
        elif hasattr(kind, name) or name in annotated:
            yield "members", label, [name]
    if names and inspect.isabstract(kind):
        yield "members", label, ["!" + ",".join(sorted(kind.__abstractmethods__))]


def words(kind):
    if typing.get_origin(kind) is typing.Literal:
        return list(typing.get_args(kind))
    return [word for argument in typing.get_args(kind) for word in words(argument)]


def fields(kind):
    own, placed = list(kind.settings()), []
    parent = next((base for base in kind.__mro__[1:] if base.__name__ in PUBLIC), None)
    if not issubclass(kind, BY_NAME):
        placed = [name for name in own if not kind.settings()[name].kw_only]
    elif parent and {*parent.settings()} <= {*own}:
        own = [f"+{parent.gin_name()}", *(name for name in own if name not in parent.settings())]
    for heading, found in ("parts", placed), ("fields", [x for x in own if x not in placed]):
        if found:
            yield heading, kind.gin_name(), found
    for name in filter(kind.settings().get, own):
        if found := words(setting_types(kind)[name]):
            yield "choices", f"{kind.gin_name()}.{name}", found


def python():
    public = table("Members")
    for module, names in table("Names").items():
        for name in names:
            thing = getattr(importlib.import_module(module), name)
            yield "modules", module, [name]
            if not getattr(thing, "__module__", "").startswith("rlzoo"):
                continue
            if inspect.isfunction(thing):
                yield "calls", f"{module}.{name}", parameters(thing)
            elif issubclass(thing, Exception):
                yield "members", name, [f"is-a-{thing.__base__.__name__}"]
            else:
                if issubclass(thing, Component):
                    yield from fields(thing)
                elif inspect.isfunction(thing.__init__):
                    yield "calls", f"{module}.{name}", parameters(thing)
                yield from members(name, thing, public.get(name, ()))
    yield from fields(Experiment)
    for label, (kind, names) in RESULTS.items():
        yield from members(label, kind, names.split())
    # Stored gin files call these.
    for function in (literals.saved_array, literals.saved_path, literals.saved_member):
        yield "calls", f"{function.__module__}.{function.__name__}", parameters(function)


def commands():
    for name, parser in cli.parsers()[1].items():
        needed = [(a.option_strings or [a.dest])[0] for a in parser._actions if a.required]
        yield "commands", name, ["!" + ",".join(needed)]
        for action in parser._actions:
            is_unset = any(action.default is x for x in (None, False)) or action.default == []
            for flag in action.option_strings if action.default != argparse.SUPPRESS else ():
                yield "commands", name, [flag if is_unset else f"{flag}={action.default!r}"]
                yield "commands", name, [f"{flag}:{choice}" for choice in action.choices or ()]


def names():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    kinds = {name: kind for name, kind in registry.load_all().items() if is_built_in(kind)}
    tasks = [s.id for s in gymnasium.registry.values() if "rlzoo.tasks" in str(s.entry_point)]
    yield "names", "algorithms", sorted(f"{name}={kind.__name__}" for name, kind in kinds.items())
    yield "names", "extras", project["optional-dependencies"]
    yield "names", "entry points", [registry.ENTRY_POINT_GROUP]
    yield "names", "tasks", sorted(tasks)
    yield "names", "presets", sorted(presets())
    yield "names", "suites", sorted(bundled_suites())
    yield "names", "keys of a suite", suite_file.CASE


def form(algorithm, spaces):
    """The top-level keys of its state, and a digest of every path, type and shape."""
    state = output_spec(lambda: algorithm.with_spaces(spaces).init(random.make_key()))
    leaves = [(path, x.dtype.name, [*x.shape]) for path, x in trees.with_paths(state).items()]
    return [*sorted(state), random.make_key(str(leaves)).tobytes().hex()]


def stored():
    yield "stored", "format", [str(FORMAT_VERSION)]
    yield "stored", "files", [path.as_posix() for path in vars(RunFolder("run")).values()]
    yield "names", "format of a score", [str(SCORE_FORMAT)]
    for name, kind in sorted(registry.load_all().items()):
        if is_built_in(kind):
            own = rlzoo.Spaces(Box(-1, 1), Box(-1, 1) if Box in kind.action_spaces else Discrete(2))
            spaces = Team.of({"a": own, "b": own}) if kind.multi_agent else own
            yield "stored", name, form(kind(), spaces)
    images = rlzoo.Spaces(Box(0, 255, (36, 36, 1), np.uint8), Discrete(2))
    for parts in (
        {"image_encoder": SmallCNN(), "memory": LSTM()},
        {"image_encoder": NatureCNN(), "memory": GRU()},
        {"image_encoder": ResNet(), "signals": (Curiosity(), RND())},
    ):
        yield "stored", shown(PPO(**parts)), form(PPO(**parts), images)


def promised():
    tables = {name: {} for name in TABLES}
    for name, key, found in (*python(), *commands(), *names(), *stored()):
        tables[name].setdefault(key, []).extend(word.replace(" ", "") for word in found)
    return tables


def pinned():
    tables = tomllib.loads(PINNED.read_text("utf-8"))
    return {
        name: {key: text.split() for key, text in rows.items()} for name, rows in tables.items()
    }


def terms(name, found):
    """What a program may depend on. It breaks just when one of these goes."""
    if name == "parts":
        return {f"{word} in place {place}" for place, word in enumerate(found, 1)}
    if name != "calls":
        return set(found)
    placed = itertools.takewhile(lambda word: word[0] != "*", found)
    needed = [word for word in found if "=" not in word and word[0] != "*"]
    return {f"needs only {needed}", *terms("parts", placed), *found} - {"*"}


def broken(before, now):
    """The terms that no longer hold. Archives stand for what earlier formats stored."""
    if before["stored"]["format"] != now["stored"]["format"]:
        before = {**before, "stored": {}}
    return [
        f"{key}: {term}"
        for name, rows in before.items()
        for key, found in rows.items()
        for term in sorted(terms(name, found))
        if key not in now[name] or term not in terms(name, now[name][key])
    ]


def text(tables):
    lines = [
        "# What programs and stored runs may depend on. `python tests/promises.py` adds to it."
    ]
    for name, rows in tables.items():
        lines += ["", f"# {TABLES[name]}", f"[{name}]"]
        for key, found in rows.items():
            wrapped = textwrap.wrap(" ".join(found), 96, break_on_hyphens=False)
            quotes = '"""' if wrapped[1:] else '"'
            value = "\n    ".join([""] * bool(wrapped[1:]) + wrapped)
            lines.append(f'"{key}" = {quotes}{value}{quotes}')
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    if gone := broken(pinned(), now := promised()):
        raise SystemExit("\n".join(["These would break programs:", *gone]))
    PINNED.write_text(text(now), "utf-8")

"""The public API as lines of text, one for each thing that a program can depend on.

`python tests/promises.py` adds the lines that `promises.txt` lacks. It never removes one.
"""

import dataclasses
import importlib
import inspect
import re
import tomllib
import types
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
from rlzoo.core.component import Component, default_of, is_built_in, setting_types, type_name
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
PINNED = Path(__file__).with_suffix(".txt")
PAGE = (ROOT / "docs/api.md").read_text("utf-8")

# What calls give back. Users meet these objects, and never import their classes.
RESULTS = {
    "train()": (Result, "run_dir step finished metrics __fspath__"),
    "a callback's event": (
        Event,
        "run_dir step metrics stop progress state envs policy log finish",
    ),
    "event.envs": (Environments, "get set call"),
    "start()": (
        LiveRun,
        "run_dir step total_steps finished metrics history policy envs advance evaluate close",
    ),
    "tune()": (StudyOutcome, "best_gin best trials"),
    "policy.batch": (Batch, "__call__ reset probabilities q_values value give_reward"),
    "evaluate()": (Evaluation, "mean_return returns lengths cut_off info"),
    "evaluate(team)": (TeamEvaluation, "mean_return_by_agent"),
    "evaluate(opponent)": (MatchEvaluation, "opponent win_rate draw_rate loss_rate"),
    "evaluate(meta-learner)": (MetaEvaluation, "mean_return_by_adaptation_step"),
    "evaluate(model-learning)": (AbstractionEvaluation, "purity states_used"),
    "load_policy()": (
        LoadedPolicy,
        "reset __call__ batch probabilities q_values value give_reward",
    ),
    "load_policy(masked)": (LoadedPolicy, "__call__"),
    "load_policy(team)": (LoadedPolicy, "__call__"),
    "adapt()": (AdaptedPolicy, "mean_return_by_adaptation_step"),
    "load_critic()": (Critic, "__call__"),
    "load_critic()()": (Estimate, "values bootstrap"),
    "learn_model()": (AbstractModel, "rewards transitions terminations seen"),
    "benchmark()": (Outcome, "passed scores failures"),
    "check_env()": (Report, "passed"),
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
        return f"({', '.join(map(shown, value))})"
    return getattr(value, "__name__", None) or repr(value)


def call(label, function):
    """A new optional parameter adds a line. Any other change takes one away."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    needed = [p for p in parameters if p.default is p.empty and "VAR" not in p.kind.name]
    yield f"{label} needs ({', '.join(p.name for p in needed)})"
    for place, parameter in enumerate(parameters, 1):
        if parameter not in needed or parameter.kind is parameter.KEYWORD_ONLY:
            where = f"in place {place}" if "POSITIONAL" in parameter.kind.name else "by name"
            name = parameter.replace(annotation=parameter.empty, default=parameter.empty)
            default = "" if parameter.default is parameter.empty else f"={shown(parameter.default)}"
            yield f"{label} takes {name}{default} {where}"


def members(label, kind, names):
    annotated = {name for base in kind.__mro__ for name in inspect.get_annotations(base)}
    for name in names:
        if inspect.isfunction(getattr(kind, name, None)):
            yield from call(f"{label}.{name}", getattr(kind, name))
        elif hasattr(kind, name) or name in annotated:
            yield f"{label} has {name}"


def options(kind):
    """Each kind of value that a field takes. A private base class stands for its public kinds."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union, typing.Annotated):
        inner = arguments[:1] if origin is typing.Annotated else arguments
        return [option for argument in inner for option in options(argument)]
    if origin is typing.Literal:
        return list(map(repr, arguments))
    if inspect.isclass(kind) and issubclass(kind, Component) and kind.__name__ not in PUBLIC:
        return [n for n, own in Component.kinds.items() if n in PUBLIC and issubclass(own, kind)]
    return [type_name(kind)]


def interval(bounds):
    low = f"[{bounds['at_least']}" if "at_least" in bounds else f"({bounds.get('above', '-inf')}"
    high = f"{bounds['at_most']}]" if "at_most" in bounds else f"{bounds.get('below', 'inf')})"
    return f"{low}, {high}"


def fields(kind):
    kinds = setting_types(kind)
    placed = [name for name, field in kind.settings().items() if not field.kw_only]
    for name, field in kind.settings().items():
        label, default = f"gin {kind.gin_name()}.{name}", default_of(field)
        yield label if default is dataclasses.MISSING else f"{label} = {shown(default)}"
        yield from (f"{label} takes {option}" for option in options(kinds[name]))
        if re.search(r"\b(int|float)\b", type_name(kinds[name])):
            yield f"{label} ranges over {interval(field.metadata.get('bounds', {}))}"
        if name in placed and not issubclass(kind, BY_NAME):
            yield f"{label} is in place {placed.index(name) + 1}"


def python():
    public = table("Members")
    for module, names in table("Names").items():
        for name in names:
            label, thing = f"python {module}.{name}", getattr(importlib.import_module(module), name)
            yield label
            if not getattr(thing, "__module__", "").startswith("rlzoo"):
                continue
            if inspect.isfunction(thing):
                yield from call(label, thing)
            elif issubclass(thing, Exception):
                yield f"{label} is a {thing.__base__.__name__}"
            else:
                if issubclass(thing, Component):
                    yield from fields(thing)
                elif inspect.isfunction(thing.__init__):
                    yield from call(label, thing)
                if inspect.isabstract(thing) and name in public:
                    yield f"{label} leaves open {', '.join(sorted(thing.__abstractmethods__))}"
                yield from members(label, thing, public.get(name, ()))
    yield from fields(Experiment)
    for label, (kind, names) in RESULTS.items():
        yield from members(f"result {label}", kind, names.split())


def commands():
    for name, parser in cli.parsers()[1].items():
        needed = [(a.option_strings or [a.dest])[0] for a in parser._actions if a.required]
        yield f"command {name} needs ({', '.join(needed)})"
        for action in parser._actions:
            for flag in {*action.option_strings} - {"-h", "--help", "--helpshort", "--helpfull"}:
                yield f"command {name} takes {flag}={action.default!r}"
                yield from (f"command {name} takes {flag} {x}" for x in action.choices or ())


def names():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    yield from (f"extra {name}" for name in project["optional-dependencies"])
    yield f"entry points {registry.ENTRY_POINT_GROUP}"
    tasks = [s.id for s in gymnasium.registry.values() if "rlzoo.tasks" in str(s.entry_point)]
    yield from (f"environment rlzoo.tasks:{name}" for name in tasks)
    yield from (f"preset {name}" for name in presets())
    yield from (f"suite {name}" for name in bundled_suites())
    yield from (f"suite key {key}" for key in suite_file.CASE)


def form(algorithm, spaces):
    """The top-level keys of its state, and a digest of every path, type and shape."""
    state = output_spec(lambda: algorithm.with_spaces(spaces).init(random.make_key()))
    leaves = [(path, x.dtype.name, [*x.shape]) for path, x in trees.with_paths(state).items()]
    return f"{', '.join(sorted(state))} ({random.make_key(str(leaves)).tobytes().hex()})"


def stored():
    """What a run's folder holds and names. To change a `format` line is a new format."""
    run, prefix = RunFolder("run"), f"format {FORMAT_VERSION}"
    yield from (f"{prefix} file {path.as_posix()}" for path in vars(run).values())
    yield f"score format {SCORE_FORMAT}"
    for function in (literals.saved_array, literals.saved_path, literals.saved_member):
        yield from call(f"saved gin {function.__module__}.{function.__name__}", function)
    for name, kind in registry.load_all().items():
        if is_built_in(kind):
            yield f"algorithm {name} is {kind.__name__}, for {kind.usual_steps} steps"
            own = rlzoo.Spaces(Box(-1, 1), Box(-1, 1) if Box in kind.action_spaces else Discrete(2))
            spaces = Team.of({"a": own, "b": own}) if kind.multi_agent else own
            yield f"{prefix} state of {name}: {form(kind(), spaces)}"
    images = rlzoo.Spaces(Box(0, 255, (36, 36, 1), np.uint8), Discrete(2))
    for parts in (
        {"image_encoder": SmallCNN(), "memory": LSTM()},
        {"image_encoder": NatureCNN(), "memory": GRU()},
        {"image_encoder": ResNet(), "signals": (Curiosity(), RND())},
    ):
        algorithm = PPO(**parts)
        yield f"{prefix} state of {shown(algorithm)}: {form(algorithm, images)}"


def broken(before, now):
    """The lines that no longer hold. A range may widen, and archives stand for earlier formats."""

    def ranges(lines):
        found = (re.fullmatch(r"(.*) ranges over (.)(.*), (.*)(.)", line) for line in lines)
        return {x[1]: ((float(x[3]), x[2] == "("), (float(x[4]), x[5] == "]")) for x in found if x}

    def holds(line):
        if version := re.match(r"format (\d+) ", line):
            return int(version[1]) < FORMAT_VERSION
        return any(
            label in current and current[label][0] <= low and high <= current[label][1]
            for label, (low, high) in ranges([line]).items()
        )

    current = ranges(now)
    return sorted(line for line in before - now if not holds(line))


def promised():
    return {*python(), *commands(), *names(), *stored()}


def pinned():
    return set(PINNED.read_text("utf-8").splitlines())


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned() | promised())), "utf-8")

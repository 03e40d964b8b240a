"""Every feature, and a task that has it."""

import dataclasses
import functools
import re
from pathlib import Path

import numpy as np
from feature_tasks import ACTIONS, Task, TeamTask
from gymnasium.spaces import Box

import rlzoo
from rlzoo.buffers import Hindsight, Replay, TrialReplay
from rlzoo.core import registry
from rlzoo.core.component import Component, is_built_in
from rlzoo.networks import GRU, MLP, Network, RMSprop, SmallCNN
from rlzoo.signals import RND, Extrinsic
from rlzoo.spaces import masks
from rlzoo.spaces.teams import Team

ALGORITHMS = {name: kind for name, kind in registry.load_all().items() if is_built_in(kind)}
FEATURES = (
    *("Masks", "Images", "Memory", "Signals", "Cloning"),
    *("Goals", "Dataset", "Optimizer", "Workers"),
)
# The smallest value of each setting that any algorithm or part has.
TINY = {
    "num_envs": 2, "steps": 8, "tasks": 2, "episodes": 2, "hidden": (4,), "batch_size": 8,
    "epochs": 1, "value_epochs": 1, "capacity": 256, "warmup_steps": 100, "updates_per_step": 0.125,
    "cg_steps": 2, "tries": 2, "members": 2, "elites": None, "max_epochs": 1, "paths": 4,
    "fit_every": 32, "meta_steps": 1, "states": 3, "latent_size": 2, "encoder_updates": 100,
    "encoder_batch_size": 4, "refinement_updates": 0, "teacher_share": 0.75, "iterations": 4,
    "samples": 16, "target_period": 32, "offline": 0.5, "atoms": 5, "batch_tasks": 2,
    "context_size": 4, "mixer_width": 4,
}  # fmt: skip


def environment(kind, actions, features):
    return functools.partial(TeamTask if kind.multi_agent else Task, actions, tuple(features))


def changed(value, change):
    """A tree of parts, with each setting as `change(part, name, value)` gives it."""
    if isinstance(value, tuple):
        return tuple(changed(item, change) for item in value)
    if not isinstance(value, Component):
        return value
    new = {n: change(value, n, changed(getattr(value, n), change)) for n in value.settings()}
    return dataclasses.replace(value, **new)


def configured(kind, features, demonstrations="demonstrations"):
    """A tiny algorithm with those features. It raises a UsageError if it has no such setting."""
    wanted = {
        "Images": {"image_encoder": SmallCNN(4)},
        "Memory": {"memory": GRU(4, sequence_length=4, burn_in=1), "previous_action": True},
        "Signals": {"signals": (Extrinsic(), RND(outputs=4, image_encoder=None))},
        "Cloning": {"cloning": rlzoo.Cloning(demonstrations, learning_rate=1e-3)},
        "Goals": {"hindsight": Hindsight(horizon=8)},
        "Optimizer": {"optimizer": RMSprop()},
        "Workers": {"sampler": None},
    }
    fields, settings = kind.settings(), {}
    if "outer_step" in fields:
        wanted["Optimizer"]["outer_step"] = rlzoo.GradientStep()
    if "previous_action" not in fields:
        del wanted["Memory"]["previous_action"]
    if "demonstrations" in fields:
        wanted["Cloning"], settings["demonstrations"] = {}, demonstrations
    for feature in features:
        settings |= wanted.get(feature, {})
    if lacking := settings.keys() - fields.keys():
        raise rlzoo.UsageError(f"{kind.gin_name()} has no field {lacking}.")
    if "Workers" in features:
        if "workers" not in kind().sampler.settings():
            raise rlzoo.UsageError(f"{kind.gin_name()}'s sampler has no workers.")
        settings["sampler"] = dataclasses.replace(kind().sampler, workers=1)

    def tiny(part, name, value):
        if isinstance(value, Network) and "Optimizer" in features and part.gin_name() != "RND":
            return MLP((4,), batch_norm=True, dropout=0.1)
        return value if (name, value) == ("episodes", 1) else TINY.get(name, value)

    return changed(kind(**settings), tiny)


def takes(kind, actions, features=(), action_space=None):
    """Whether the algorithm accepts that, as far as can be told without an environment."""
    task = Task(actions, features)
    own = rlzoo.Spaces(task.observation_space, action_space or task.action_space)
    if "Masks" in features and not (kind.takes_masks and masks.branches(own.action)):
        return False
    try:
        spaces = Team.of({"a": own, "b": own}) if kind.multi_agent else own
        algorithm = configured(kind, features).with_spaces(spaces)
        algorithm.schedule()
        if "Dataset" in features and "demonstrations" not in kind.settings():
            algorithm.load()
    except rlzoo.UsageError:
        return False
    return True


@functools.cache
def abilities(kind):
    """The kinds of action and the features that an algorithm takes."""
    actions = [name for name in ACTIONS if takes(kind, name)]
    return actions, [name for name in FEATURES if takes(kind, actions[-1], [name])]


def table():
    """In the order of the README's families."""
    readme = (Path(__file__).parents[1] / "README.md").read_text("utf-8")
    listed = re.findall(r"docs/algorithms/([\w-]+)\.md", readme)
    rows = [["Algorithm", *ACTIONS, *FEATURES, "Off-policy", "Agents"]]
    rows.append(["---"] * len(rows[0]))
    for name in sorted(ALGORITHMS, key=listed.index):
        kind, row = ALGORITHMS[name], dict.fromkeys([*ACTIONS, *FEATURES], "")
        row |= {ability: "yes" for names in abilities(kind) for ability in names}
        if row["Box"] and not takes(kind, "Box", action_space=Box(-np.inf, np.inf, (2,))):
            row["Box"] = "bounded"
        agents = "turns too" if kind.takes_turns else "several" if kind.multi_agent else "one"
        replays = "yes" if isinstance(kind().buffer, Replay | TrialReplay) else ""
        rows.append([f"[`{name}`](../algorithms/{name}.md)", *row.values(), replays, agents])
    return "".join(f"| {' | '.join(row)} |\n".replace("  ", " ") for row in rows)

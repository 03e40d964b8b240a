"""Every algorithm in the registry with every feature: all that it takes in one run, and each other
refused."""

import itertools
import pkgutil
import re
import shutil
from pathlib import Path

import export_toys
import numpy as np
import pytest
import tensorflow as tf
from feature_tasks import Task
from features import ACTIONS, ALGORITHMS, FEATURES, abilities, configured, environment
from marks import exhaustive
from toys import assert_same_run, saved_tensors

import rlzoo
from rlzoo.buffers.datasets.writer import write_episodes
from rlzoo.core import registry
from rlzoo.maths import trees
from rlzoo.runs import archives

ROOT = Path(__file__).parent.parent
STEPS = 192
# A run takes half a minute, mostly to compile. These stand for the rest unless all are asked for.
USUAL = {"ppo", "bc", "sac", "maml", "ippo"}
# Those whose acting no other has. They are exported in all three formats, and played.
PLAYED = {
    "ppo",
    "sac",
    "td3",
    "dqn",
    "rainbow",
    "xqc",
    "maml",
    "mappo",
    "matd3",
    "svg",
    "model-learning",
    "qmix",
    "pearl",
    "rl2",
}
# What each feature leaves in a run's state, by a piece of its path. All of that must move.
TRACES = {
    "Images": ["convolutions"],
    "Memory": ["params/memory/policy"],
    "Signals": ["rnd/params/predictor"],
    "Cloning": ["algorithm/cloning/"],
    "Optimizer": ["/square/", "statistics/variance"],
}


def demonstrate(task):
    """Random allowed actions."""
    episodes = []
    task.action_space.seed(0)
    drawn = (task.action_space.sample() for _ in itertools.count())
    for seed in range(4):
        seen, actions, rewards = [task.reset(seed=seed)], [], []
        for _ in range(5):
            actions.append(next(filter(task.allows, drawn)))
            observation, reward, *_, info = task.step(actions[-1])
            seen.append((observation, info))
            rewards.append(reward)
        observations, infos = zip(*seen, strict=True)
        columns = {"observations": observations, "infos": infos, "actions": actions}
        episode = {k: tf.nest.map_structure(lambda *x: np.array(x), *v) for k, v in columns.items()}
        ends = {"terminations": np.arange(5) == 4, "truncations": np.zeros(5, bool)}
        episodes.append({**episode, **ends, "rewards": np.array(rewards)})
    spaces = rlzoo.Spaces(task.observation_space, task.action_space)
    write_episodes(Path("demonstrations"), episodes, spaces, None, "random")


@pytest.mark.slow
@pytest.mark.parametrize("name", [x if x in USUAL else exhaustive(x) for x in ALGORITHMS])
def test_all_that_an_algorithm_takes_trains_resumes_exactly_and_exports(name):
    trains_resumes_and_exports(ALGORITHMS[name], name in PLAYED)
    columns = Path("whole/metrics.csv").read_text("utf-8").partition("\n")[0].split(",")
    logged = {x.removeprefix("train/") for x in columns if re.match("train/(?!signals|cloning)", x)}
    assert logged and logged <= explained_metrics(ROOT / f"docs/algorithms/{name}.md")


def explained_metrics(page):
    """The names in a page's section "Metrics", and in those that it links to."""
    section = page.read_text("utf-8").partition("\n## Metrics\n")[2].partition("\n## ")[0]
    linked = re.findall(r"\]\(([^)#]+)#metrics\)", section)
    return set(re.findall(r"`([\w/]+)`", section)).union(
        *(explained_metrics(page.parent / other) for other in linked)
    )


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["awr:AWR", "soft_q:SoftQ", "rlzoo_tqc:TQC"])
def test_so_does_a_plugin_with_every_feature(name, monkeypatch):
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))
    manual = (ROOT / "docs/how-to/write-a-plugin.md").read_text("utf-8")
    for code, file in re.findall(r"```python\n(# (\S+\.py)\n.*?)```", manual, re.S):
        Path(file).write_text(code, "utf-8")
    monkeypatch.syspath_prepend(ROOT / "examples/tqc")
    monkeypatch.syspath_prepend(Path.cwd())
    kind = pkgutil.resolve_name(name)
    assert {"Images", "Memory", "Signals", "Cloning", "Optimizer"} <= {*abilities(kind)[1]}
    trains_resumes_and_exports(kind, is_played=False)


def trains_resumes_and_exports(kind, is_played):
    (*_, actions), features = abilities(kind)
    env, algorithm = environment(kind, actions, features), configured(kind, features)
    if {"Cloning", "Dataset"} & {*features}:
        demonstrate(env())
    first = {}

    def copy_once_it_has_learnt(event):
        """With a checkpoint after each iteration, the newest is from the row before."""
        checkpoints = sorted(Path("whole/checkpoints").glob("step_*.npz"))
        if not first:
            first.update(trees.with_paths(archives.read(checkpoints[0], "training")["tensors"]))
        if first.get("has learnt") and not Path("broken").exists():
            shutil.copytree("whole", "broken")
        first["has learnt"] = any(key.startswith("train/") for key in event.metrics)

    settings = {"log_every": 1, "eval_every": STEPS, "eval_episodes": 1, "checkpoint_seconds": 0}
    settings |= {"algorithm": algorithm, "env": env, "callbacks": [copy_once_it_has_learnt]}
    settings["dataset"] = "demonstrations" if "Dataset" in features else None
    assert rlzoo.train(run_dir="whole", total_steps=STEPS, **settings).finished

    last = saved_tensors("whole")
    for trace in (trace for feature in features for trace in TRACES.get(feature, ())):
        paths = [path for path in last if trace in path and path.startswith("algorithm")]
        assert any(not np.array_equal(first[path], last[path]) for path in paths), trace
    if "Optimizer" in features:
        assert not [path for path in last if "optimizer" in path and "/mean/policy" in path]

    assert not Path("broken/summary.json").exists()
    assert rlzoo.resume("broken", env=env, callbacks=[]).finished
    assert_same_run("whole", "broken")

    if not is_played:
        assert rlzoo.export("whole", "policy", format="litert")
        return
    (folder := Path("exports")).mkdir()
    export_toys.play(trials := export_toys.prepare("whole", folder))
    assert max(t.difference(format) for t in trials for format in export_toys.FORMATS) < 1e-5


@pytest.mark.parametrize("name", ALGORITHMS)
def test_all_else_is_refused_before_the_first_step(name):
    kind = ALGORITHMS[name]
    actions, features = abilities(kind)
    choices = [x for x in actions if x != "Box"] or ["Discrete"]
    cells = [(x, []) for x in ACTIONS if x not in actions]
    cells += [
        ((choices if x == "Masks" else actions)[0], [x]) for x in FEATURES if x not in features
    ]
    for action, feature in cells:
        settings = {"env": environment(kind, action, feature), "total_steps": STEPS}
        if "Dataset" in feature or kind.needs_dataset:
            shutil.rmtree("demonstrations", ignore_errors=True)
            demonstrate(Task(action, feature))
            settings["dataset"] = "demonstrations"
        with pytest.raises(rlzoo.UsageError):
            rlzoo.train(algorithm=configured(kind, feature), run_dir="refused", **settings)
        assert not Path("refused").exists()

"""Only runs that are known to be alike are seeds of one case, and only their own text is read."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tools.report.test_reporting import read, write_run

from rlzoo.configuration.resolved import Resolved
from rlzoo.configuration.statements import Statements
from rlzoo.tools.api.experiments import configured


def write_runs(*settings):
    for seed, own in enumerate(settings):
        with configured(
            Statements(), {"algorithm": "ppo", "env": "Toy-v0", **own, "seed": seed}
        ) as built:
            (write_run(f"seed{seed}") / "resolved.gin").write_text(Resolved(*built).text())


def append(path, *lines):
    with (path / "resolved.gin").open("a") as file:
        file.write("\n".join(lines) + "\n")


def seeds():
    return sorted([run.seed for run in case.runs] for case in read()[0])


def maker(name):
    return lambda: name


@pytest.mark.parametrize(
    ("setting", "tasks"),
    [
        (lambda x: {"env": maker(x)}, 2),
        (lambda x: {"env": (lambda: "a") if x else (lambda: "b")}, 2),
        (lambda x: {"env": type("Local", (), {"size": x})}, 2),
        (lambda x: {"env_kwargs": {"table": np.full(2_000, x)}}, 2),
        (lambda x: {"wrappers": [maker(x)]}, 2),
    ],
)
def test_what_could_not_be_saved_is_still_told_apart(setting, tasks):
    write_runs(setting(0), setting(1), setting(0))
    assert seeds() == [[0, 2], [1]]
    assert len({case.task for case in read()[0]}) == tasks


def test_a_fingerprint_is_the_same_in_every_process():
    program = (
        "from rlzoo.configuration.fingerprints import fingerprint\n"
        "class Env:\n    def step(self): return self.size in {'a', 'b', 'c'}, super().step(), Env\n"
        "print(fingerprint(lambda: Env()))"
    )
    printed = {
        subprocess.check_output(
            [sys.executable, "-c", "\n" * n + program], env={**os.environ, "PYTHONHASHSEED": str(n)}
        )
        for n in (1, 2)
    }
    assert len(printed) == 1


def test_callbacks_and_idle_bindings_split_no_case():
    write_runs({"callbacks": [maker(0)]}, {"callbacks": [print]}, {})
    append(Path("seed0"), "script.main.seed = 0  # not called so far")
    assert seeds() == [[0, 1, 2]]


@pytest.mark.parametrize(
    "lines",
    [
        ["train.env = %UNSAVED"] * 2,
        ["import first\ntrain.wrappers = [@Scale]", "import second\ntrain.wrappers = [@Scale]"],
        ["train.initial_weights = '/a/run/x'", "train.initial_weights = '/b/run/x'"],
    ],
)
def test_runs_that_only_look_alike_are_two_cases(lines):
    for seed, line in enumerate(lines):
        append(write_run(f"{seed}/run", seed), line)
    assert seeds() == [[0], [1]]


def test_a_run_that_changed_its_settings_is_not_one_that_always_had_them():
    change = {
        "step": 100,
        "field": "algorithm",
        "setting": "PPO.gamma",
        "before": "1",
        "after": "0",
    }
    for seed in range(3):
        (write_run(f"seed{seed}", seed) / "setting_changes.json").write_text(
            json.dumps([change] if seed else [])
        )
    assert seeds() == [[0], [1, 2]]


@pytest.mark.parametrize(
    ("line", "tasks"),
    [
        ("Maze.size = {}", 2),
        ("mazes.bonus.size = {}", 2),
        ("train.wrappers = [@TimeLimit]\nTimeLimit.max_episode_steps = {}", 2),
        ("train.wrappers = [@FrameStackObservation]\nFrameStackObservation.stack_size = {}", 1),
    ],
)
def test_methods_are_compared_only_on_one_task(line, tasks):
    for size, algorithm in enumerate(["ppo", "dqn"]):
        append(write_run(algorithm, algorithm=algorithm, env="mazes:Maze"), line.format(size))
    assert len({case.task for case in read()[0]}) == tasks


@pytest.mark.parametrize("name", ["include", "resolved.gin", "metrics.csv", "../bad.failed.txt"])
def test_nothing_outside_a_run_reaches_the_report(name):
    (private := Path("private.txt").absolute()).write_text("step\nTOKEN=made-up-value\n")
    write_run("all/good")
    bad = write_run("all/bad", 1)
    if name == "include":
        append(bad, f"include {str(private)!r}")
    else:
        (bad / name).unlink(missing_ok=True)
        (bad / name).symlink_to(private)
    (case,), (notice,) = read("all")
    assert case.name == "good" and ("link" in notice or "includes" in notice)
    assert "step" not in notice and "made-up" not in notice

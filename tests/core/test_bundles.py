"""A plugin's presets and suites, and checks under other settings."""

import tomllib
from pathlib import Path

import pytest

import rlzoo
from rlzoo.core.presets import presets
from rlzoo.tools.benchmark.suite_file import read_suite
from rlzoo.tools.benchmark.suites import bundled_suites
from rlzoo.tools.check import algorithms

TQC = Path(__file__).parents[2] / "examples/tqc"


def install(name, groups):
    Path(folder := f"{name}-1.0.dist-info").mkdir()
    Path(folder, "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    lines = [f"[{group}]\n{k} = {x}" for group, own in groups.items() for k, x in own.items()]
    Path(folder, "entry_points.txt").write_text("\n".join(lines))


def test_plugins_presets_and_suites_go_by_name_and_never_take_anothers(
    monkeypatch, tmp_path, command
):
    own = presets()["ppo_cartpole"]
    install("tqc", tomllib.loads((TQC / "pyproject.toml").read_text())["project"]["entry-points"])
    install("odd", {"rlzoo.presets": {"odd": "odd.files"}, "rlzoo.suites": {"odd": "odd.files"}})
    install("gone", {"rlzoo.presets": {"gone": "gone"}})
    Path("odd/files").mkdir(parents=True)
    Path("odd/__init__.py").write_text("raise SystemExit('It was imported.')")
    Path("odd/files/ppo_cartpole.gin").write_text("# Mine.")
    Path("odd/files/broken.toml").write_text("[")
    for folder in (tmp_path, TQC):
        monkeypatch.syspath_prepend(folder)
    assert (
        presets()["ppo_cartpole"] == own and presets()["odd/ppo_cartpole"].read_text() == "# Mine."
    )
    assert "tqc_pendulum" in {case.preset for case in read_suite("against_sac").cases}
    status, output, _ = command("list")
    assert status == 0 and all(x in output for x in ("tqc_pendulum", "against_sac", "NOT USABLE"))


def test_the_list_keeps_each_name_apart_from_its_summary(command):
    rows = [line.split() for line in command("list")[1].splitlines() if line.startswith(" ")]
    assert {row[0] for row in rows} >= {*presets(), *bundled_suites(), "ppo"}


def test_a_check_takes_bindings(command, monkeypatch):
    monkeypatch.setattr(algorithms, "_checked", lambda algorithm: algorithm)
    checked = rlzoo.check_algorithm("toys:Probe", ["Probe.gamma = 0.5", "Rollouts.steps = 7"])
    assert (checked.gamma, checked.sampler.steps) == (0.5, 7)
    endless = "--env", "toys:Counter", "--gin_param", "train.env_kwargs = {'length': 17}"
    status, output, _ = command("check", *endless)
    assert status == 0 and "after 17, 17, 17 steps" in output


@pytest.mark.parametrize(
    ("subject", "binding", "message"),
    [
        (("--algorithm", "ppo"), "PPO.gama = 0.5", "'gamma'"),
        (("--algorithm", "ppo"), "SAC.tau = 0.5", "no effect"),
        (("--algorithm", "ppo"), "train.total_steps = 5", "no effect in this check"),
        (("--env", "CartPole-v1"), "PPO.gamma = 0.5", "no effect"),
    ],
)
def test_and_refuses_those_that_it_would_ignore(subject, binding, message, command):
    status, _, errors = command("check", *subject, "--gin_param", binding)
    assert status == 2 and message in errors

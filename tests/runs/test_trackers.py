"""Trackers, on MLflow's local store and in wandb's offline mode. Neither may call home."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from lab_toys import QUICK, Shop
from toys import assert_same_run, stop_at

import rlzoo
from rlzoo.runs import trackers
from rlzoo.runs.trackers import services

RUN = {**QUICK, "env": Shop, "total_steps": 16, "eval_episodes": 2}


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("MLFLOW_", "WANDB_"))]:
        monkeypatch.delenv(name)
    own = {
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        **{f"WANDB_{name}_DIR": str(tmp_path / name) for name in ("CONFIG", "CACHE", "DATA")},
    }
    for name, value in own.items():
        monkeypatch.setenv(name, value)


def answer(script):
    """From a process of its own, as these libraries change the one that imports them."""
    done = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.slow
def test_mlflow_gets_settings_rows_and_the_score_in_one_run_over_a_resume(caplog):
    run = rlzoo.train(**RUN, track="mlflow", callbacks=[stop_at(8)], run_dir="my run é")
    rlzoo.resume(run, 20)
    runs, history = answer("""
import json, mlflow
client = mlflow.MlflowClient()
runs = client.search_runs([client.get_experiment_by_name("rlzoo").experiment_id])
history = client.get_metric_history(runs[0].info.run_id, "train/count")
told = [[r.info.run_name, r.info.status, r.data.to_dictionary()] for r in runs]
print(json.dumps([told, sorted([m.step, m.value] for m in history)]))
""")
    ((name, status, data),) = runs
    assert (name, status) == ("my run é", "FINISHED") and "has not got" not in caplog.text
    assert history == [[4 * n, n] for n in range(1, 6)]
    assert (data["params"]["train.algorithm"], data["params"]["Rollouts.steps"]) == ("probe", "4")
    assert (data["params"]["train.total_steps"], data["tags"]["train.total_steps"]) == ("16", "20")
    assert (data["metrics"]["final/return"], data["metrics"]["final/info/is_success"]) == (2, 0.5)


@pytest.mark.slow
def test_wandb_gets_them_under_one_id(command):
    run = rlzoo.train(**RUN, track="wandb", callbacks=[stop_at(8)], run_dir="run")
    assert command("resume", "run")[0] == 0
    (own,) = json.loads(Path(run, "trackers.json").read_text()).values()
    files = sorted(Path(run).glob("wandb/offline-run-*/*.wandb"))
    assert [file.name for file in files] == [f"run-{own['id']}.wandb"] * 2 and own["rows"] == 4
    first, second = (file.read_bytes() for file in files)
    assert [part.count(b"train/count") >= 2 for part in (first, second)] == [True, True]
    assert b"Rollouts.steps" in first and b"final/return" in second and b"final/" not in first
    assert sorted(os.listdir()) == sorted({"run", "CONFIG", "CACHE", "DATA"} & {*os.listdir()})


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["raise OSError('no server')", "import time; time.sleep(600)"])
def test_a_tracker_that_fails_or_hangs_costs_nothing(fault, monkeypatch, caplog, tmp_path):
    Path("mock").mkdir()
    Path("mock/mlflow.py").write_text(fault)
    monkeypatch.syspath_prepend(tmp_path / "mock")
    monkeypatch.setattr(trackers, "SECONDS_TO_FINISH", 3)
    run = rlzoo.train(**RUN, track="mlflow")
    assert run.finished and f"rlzoo resume {run.run_dir} --track mlflow" in caplog.text
    assert_same_run(run, rlzoo.train(**RUN))


MOCK = """
import json, types

def init(**given):
    def note(kind):
        return lambda *x, **named: print(json.dumps([kind, *x]), file=open("sent", "a"))

    own = {name: types.SimpleNamespace(update=note(name)) for name in ("config", "summary")}
    calls = {name: note(name) for name in ("define_metric", "log", "finish")}
    return types.SimpleNamespace(id=given["id"] or "new", **own, **calls)

Settings = dict
"""


@pytest.mark.slow
def test_a_finished_run_can_be_sent_later_and_no_row_goes_twice(monkeypatch, tmp_path, command):
    Path("mock").mkdir()
    Path("mock/wandb.py").write_text(MOCK)
    monkeypatch.syspath_prepend(tmp_path / "mock")
    run = rlzoo.train(**RUN)
    assert not Path("sent").exists() and not Path(run, "trackers.json").exists()
    for _ in range(2):
        assert command("resume", run.run_dir, "--track", "wandb")[0] == 0
    sent = list(map(json.loads, Path("sent").read_text().splitlines()))
    assert [own[0]["step"] for kind, *own in sent if kind == "log"] == [4, 8, 12, 16]
    monkeypatch.setenv("WANDB_PROJECT", "another")
    rlzoo.resume(run, track="wandb")
    assert Path("sent").read_text().count('["log"') == 8


def test_a_tracked_run_goes_on_without_its_tracker(monkeypatch, tmp_path, caplog):
    Path("mock").mkdir()
    Path("mock/wandb.py").write_text(MOCK.replace('"finish")}', '"finish")} | {"finish": None}'))
    monkeypatch.syspath_prepend(tmp_path / "mock")
    run = rlzoo.train(**RUN, track="wandb", callbacks=[stop_at(8)])
    # Rows that it had only queued when it failed are still to be sent.
    assert '"rows": 0' in Path(run, "trackers.json").read_text()
    caplog.clear()
    assert rlzoo.resume(run, track="none").finished and "wandb" not in caplog.text


def test_a_tracker_that_is_not_installed_is_refused_before_the_run(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(rlzoo.UsageError, match=r"extra wandb: pip install 'wandb>=0\.22'$"):
        rlzoo.train(**RUN, track="wandb")
    assert not Path("runs").exists()


def test_names_are_made_fit_for_mlflow():
    names = ["eval/return/agent (0)", "../x", "a//b/", "value_network/MLP.hidden"]
    tidy = ["eval/return/agent _0_", "_./x", "a/_b_", "value_network/MLP.hidden"]
    assert list(map(services._tidy, names)) == tidy

import json
from pathlib import Path

import pytest
from toys import assert_same_run

import rlzoo

HEAVY = [
    "train.algorithm = 'sac'",
    "train.env = 'Pendulum-v1'",
    "train.total_steps = 32",
    "train.eval_every = 0",
    "SAC.warmup_steps = 8",
    "SAC.batch_size = 512",
]


@pytest.mark.slow
def test_a_run_is_the_same_fresh_on_all_cores_and_from_the_cache_on_one(spawn, monkeypatch, caplog):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    entries = []
    for name, cores in ("fresh", "2"), ("cached", "1"):
        monkeypatch.setenv("RLZOO_CORES", cores)
        process = spawn("train", "--run_dir", name, *(f"--gin_param={x}" for x in HEAVY))
        errors = process.communicate()[1]
        assert process.returncode == 0 and "Learning runs on XLA and oneDNN." in errors, errors
        files = Path("cache/rlzoo/compiled").iterdir()
        entries.append({path.name: path.stat() for path in files})
    assert_same_run("fresh", "cached")
    # Each was read, and none was written again.
    before, after = entries
    assert before.keys() == after.keys() and len(before) >= 6
    for name, status in before.items():
        assert after[name].st_ino == status.st_ino and after[name].st_mtime > status.st_mtime

    manifest = json.loads((path := Path("cached/run.json")).read_text())
    assert manifest["engines"]["SAC.optimize_policy"] == "oneDNN"
    manifest["engines"]["SAC.optimize_policy"] = "Eigen"
    path.write_text(json.dumps(manifest))
    Path("cached/summary.json").unlink()
    rlzoo.resume("cached")
    assert "SAC.optimize_policy from Eigen to oneDNN" in caplog.text

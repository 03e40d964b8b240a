"""Opens what each format version stored. `stored/make.py` writes each archive, once."""

import importlib
import json
import re
import shutil
import sys
import zipfile
from pathlib import Path

import minari
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box
from numpy.testing import assert_allclose
from stored.make import act, values
from test_docs import PAGES, blocks, run_blocks

import rlzoo
from rlzoo.buffers import Demonstrations
from rlzoo.core import registry
from rlzoo.core.component import Component, is_built_in
from rlzoo.runs.folder import FORMAT_VERSION

ARCHIVES = sorted(Path(__file__).with_name("stored").glob("format*.zip"))
# The first archive of a format holds its suite too.
FIRST = [archive for archive in ARCHIVES if "-" not in archive.stem]
RUNS = {
    f"{archive.stem}-{name}": (archive, name, expected)
    for archive in ARCHIVES
    for name, expected in json.loads(zipfile.Path(archive, "expected.json").read_bytes()).items()
}
# Their encoders now see their pictures' edges, or update their batch norm. So they part from their
# unbroken twins.
LEARN_MORE = {"n-step", "views", "keras"}
# The release reported this one's rewards as NormalizeReward had scaled them. This is its own score
# of the run with `wrappers=()`.
RAW_RETURNS = {"trpo": [-126.9212]}
# A page whose blocks today's manual still has, in their order, is run with that.
TODAYS_PAGES = [list(map(list, blocks(page))) for page in PAGES]
CHANGED_PAGES = {
    f"{archive.stem}-{name}": page
    for archive in ARCHIVES
    if (manual := zipfile.Path(archive, "manual.json")).exists()
    for name, page in json.loads(manual.read_bytes()).items()
    if not any([block for block in today if block in page] == page for today in TODAYS_PAGES)
}
# Another processor rounds otherwise.
CLOSE = {"rtol": 2e-3, "atol": 1e-4}


@pytest.fixture(params=FIRST, ids=lambda archive: archive.stem)
def unpacked(request):
    shutil.unpack_archive(request.param)


@pytest.fixture
def their_code(monkeypatch):
    """The archive's `code/` can be imported, in place of today's plugins of the same names."""
    monkeypatch.syspath_prepend(Path("code").resolve())
    others = {name: kind for name, kind in registry._registered.items() if is_built_in(kind)}
    monkeypatch.setattr(registry, "_registered", others)
    kinds = dict(Component.kinds)
    names = ("their_envs", "rlzoo_a2c", "rlzoo_tqc")
    todays = {name: sys.modules.pop(name) for name in names if name in sys.modules}
    yield
    for name in names:
        sys.modules.pop(name, None)
    sys.modules.update(todays)
    Component.kinds.update(kinds)


@pytest.mark.slow
@pytest.mark.parametrize(("archive", "name", "expected"), RUNS.values(), ids=RUNS)
def test_a_stored_run_acts_scores_and_goes_on_as_it_did(archive, name, expected, their_code):
    shutil.unpack_archive(archive)
    importlib.invalidate_caches()
    if re.search("their_envs|rlzoo_a2c|rlzoo_tqc", Path(name, "resolved.gin").read_text()):
        rlzoo.trust(name)
    rows = Path(name, "metrics.csv").read_text().splitlines()
    seen = expected["observations"]
    for checkpoint, actions in expected["actions"].items():
        policy = rlzoo.load_policy(name, checkpoint)
        assert_allclose(flat([act(policy, x) for x in seen]), flat(actions), **CLOSE)
    if expected.get("values"):
        now = values(name, seen, expected["actions"]["last"])
        assert_allclose(flat(now), flat(expected["values"]), **CLOSE)
    returns = RAW_RETURNS.get(name, expected["returns"])
    assert_allclose(rlzoo.evaluate(name, 1).returns, returns, **CLOSE)

    result = rlzoo.resume(name)
    assert result.finished and expected["step"] <= result.step == expected["last_step"]
    assert result.metrics.keys() >= expected["last_metrics"].keys()
    for metric, value in (
        expected["last_metrics"].items() if name not in (*LEARN_MORE, *RAW_RETURNS) else ()
    ):
        assert_allclose(result.metrics[metric], value, **CLOSE, err_msg=metric)
    steps = [row.split(",")[0] for row in Path(name, "metrics.csv").read_text().splitlines()]
    assert len(steps) > len(rows) and steps[: len(rows)] == [row.split(",")[0] for row in rows]


@pytest.mark.slow
@pytest.mark.parametrize("page", CHANGED_PAGES.values(), ids=CHANGED_PAGES)
def test_a_released_manuals_examples_work(page, command, monkeypatch):
    run_blocks(page, command, monkeypatch)


def flat(action):
    return np.hstack(tf.nest.flatten(action))


def test_the_other_calls_open_stored_runs(unpacked):
    estimates = rlzoo.load_critic("imitation")([[1.0, 0.0, 0.5]] * 3)
    assert {name: x.values.shape for name, x in estimates.items()} == {
        "extrinsic": (2,),
        "gail": (2,),
    }
    seen = {f"agent_{i}": np.zeros((5, 18)) for i in range(3)}
    assert rlzoo.load_learner("team").predict(seen).keys() == seen.keys()
    assert rlzoo.export("off-policy", "policy.tflite", format="litert").stat().st_size > 0


def test_a_stored_dataset_is_read_whole(unpacked):
    spaces = rlzoo.Spaces(Box(-8, 8, (3,)), Box(-2, 2, (1,)))
    held = Demonstrations("dataset").load(spaces)
    episodes = list(minari.MinariDataset("dataset/data"))
    assert len(episodes) == len(held["starts"]) == 2
    assert_allclose(held["observations"], np.concatenate([x.observations for x in episodes]))
    assert_allclose(2 * held["steps"]["action"], np.concatenate([x.actions for x in episodes]))


@pytest.mark.slow
def test_a_stored_suite_is_not_run_again_and_all_is_reported(unpacked):
    def scores():
        paths = Path("suite").glob("*/seed0/score.json")
        return {path.parts[1]: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}

    before, outcome = scores(), rlzoo.benchmark("suite.toml", "suite")
    assert outcome.scores == {case: [json.loads(text)] for case, (text, _) in before.items()}
    assert outcome.passed and len(before) == 2 and scores() == before
    page = rlzoo.report(".").read_text("utf-8")
    assert all(name in page for name in ("tiny", "on-policy", "model-learning"))


@pytest.mark.parametrize(
    "arguments",
    [
        ["resume"],
        ["evaluate"],
        ["record", "--output", "new"],
        ["export", "--format", "onnx", "--output", "new"],
        ["train", "--gin_file", "ppo_cartpole", "--gin_param"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_a_newer_format_is_refused_and_left_as_it_is(command, arguments):
    shutil.unpack_archive(FIRST[-1])
    manifest = Path("on-policy/run.json")
    newer = {**json.loads(manifest.read_bytes()), "format_version": FORMAT_VERSION + 1}
    manifest.write_text(json.dumps(newer))
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    run = "train.initial_weights = 'on-policy'" if "train" in arguments else "on-policy"
    status, _, errors = command(*arguments, run)
    assert status == 2 and f"format version {FORMAT_VERSION + 1}" in errors
    assert "Upgrade rlzoo" in errors
    assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

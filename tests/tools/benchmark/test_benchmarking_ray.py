"""Suites on a real Ray cluster, which stays on loopback, and the copying of run folders."""

import itertools
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from suite_toys import Inline, scores, wait_for_checkpoint, write_suite
from toys import assert_same_run

import rlzoo
from rlzoo.configuration.signatures import is_signed
from rlzoo.runs.folder import RunFolder
from rlzoo.tools.benchmark import runner
from rlzoo.tools.benchmark.cluster import host_and_port
from rlzoo.tools.benchmark.mirror import Disk, mirror

HEAD = """
import sys, ray
context = ray.init(
    num_cpus=1,
    include_dashboard=False,
    object_store_memory=80 * 2**20,
    _node_ip_address="127.0.0.1",
    _temp_dir=sys.argv[1],
)
print(context.address_info["gcs_address"], flush=True)
sys.stdin.read()
ray.shutdown()
"""


@pytest.fixture
def loopback(monkeypatch):
    """Without all of this, a head node asks cloud metadata addresses about itself."""
    home = Path("home").absolute()
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_ENABLE_AUTO_CONNECT", "0")
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


@pytest.fixture
def address(loopback):
    """A cluster of one CPU, whose workers keep their files in `scratch`."""
    Path("scratch").mkdir()
    paths = filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")])
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "TMPDIR": os.path.abspath("scratch")}
    env["XDG_DATA_HOME"] = os.path.abspath("home/data")
    env["RAY_worker_niceness"] = "0"  # Or the other tests' processes would starve its workers.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    # The paths of Ray's sockets have to be short.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as files,
        subprocess.Popen([sys.executable, "-c", HEAD, files], cwd="home", env=env, **pipes) as head,
    ):
        address = head.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        yield address


@pytest.mark.slow
def test_a_lost_worker_s_run_goes_on_and_scores_as_it_does_locally(address, spawn, monkeypatch):
    control = write_suite(
        """[cases.teacher]
        total_steps = 96
        gin_param = "train.compile = True"
        [cases.pupil]
        algorithm = "bc"
        gin_param = ["BC.demonstrations = %DEMONSTRATIONS", "BC.iterations = 2", "BC.samples = 8"]
        demonstrations = { case = "teacher", episodes = 2 }""",
        top="seeds = 1",
    )
    monkeypatch.setattr(runner, "LocalProcess", lambda root, cores: Inline(root))
    assert rlzoo.benchmark("mine", "local").passed

    (control / "dawdle").touch()
    process = spawn("benchmark", "mine", "--output_dir", "out", "--ray_address", address)
    wait_for_checkpoint(process, "out/teacher/seed0")
    (lost,) = Path("scratch").glob("rlzoo-*")
    for name in ("base.gin", "drift.gin"):
        Path(name).unlink()
    (control / "dawdle").rename(control / "die")
    _, errors = process.communicate()

    assert process.returncode == 0 and "Its Ray worker was lost" in errors
    assert len(scores("out")) == 2 and scores("out") == scores("local")
    for run in scores("out"):
        assert_same_run(f"out/{run}", f"local/{run}")
        assert is_signed(RunFolder(f"out/{run}"))
    assert len(list(Path("out/teacher/seed0").glob("events.*"))) == 2
    assert str(Path("out/pupil").absolute()) in Path("out/pupil/seed0/resolved.gin").read_text()
    assert list(Path("scratch").glob("rlzoo-*")) == [lost]


@pytest.mark.slow
@pytest.mark.parametrize("listens", [False, True])
def test_an_unreachable_address_is_refused(listens, loopback, spawn):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        if listens:
            reserved.listen()
        closed = f"127.0.0.1:{reserved.getsockname()[1]}"
        process = spawn("benchmark", "smoke", "--output_dir", "out", "--ray_address", closed)
        _, errors = process.communicate(timeout=60)
    assert process.returncode == 2 and f"cluster at {closed} cannot be reached" in errors
    assert not list(Path("out").glob("*/"))


@pytest.mark.parametrize("text", ["local", "auto", "", "local://", "head", "head:0", "ray://head"])
def test_only_a_host_and_a_port_make_an_address(text):
    assert host_and_port("ray://head-1.example:10001") == ("head-1.example", 10001)
    assert host_and_port("[::1]:6379") == ("::1", 6379)
    with pytest.raises(rlzoo.UsageError, match="not the address of a running Ray cluster"):
        host_and_port(text)


class Failing(Disk):
    """Makes only so many changes."""

    def __init__(self, root, changes):
        super().__init__(root)
        self.changes = iter(range(changes))

    def write(self, name, contents):
        next(self.changes)
        super().write(name, contents)

    def remove(self, name):
        next(self.changes)
        super().remove(name)


def test_a_copy_that_is_cut_short_anywhere_holds_what_its_files_rest_on():
    # Each file, and those that it needs.
    before = {"checkpoints/blocks/a": [], "checkpoints/step_1.npz": ["checkpoints/blocks/a"]}
    after = {
        "summary.json": ["run.json", "timing.csv"],
        "run.json": ["resolved.gin", "checkpoints/step_2.npz"],
        "timing.csv": [],
        "resolved.gin": [],
        "checkpoints/step_2.npz": ["checkpoints/blocks/b"],
        "checkpoints/blocks/b": [],
    }
    source = Disk(Path("source"))
    for name in [*after, ".lock", "checkpoints/step_3.npz.partial"]:
        source.write(f"run/{name}", name.encode())
    for changes in itertools.count():
        target, root = Failing(Path(str(changes)), changes), Path(str(changes), "run")
        for name in before:
            Disk.write(target, f"run/{name}", b"")
        try:
            mirror("run", source, target, copied := target.listing("run"))
            break
        except StopIteration:
            held = {
                name: needs for name, needs in (before | after).items() if (root / name).exists()
            }
            assert all(need in held for needs in held.values() for need in needs)
            assert any(name.endswith(".npz") for name in held)
    assert changes == len(before) + len(after)
    assert {path.read_text() for path in root.rglob("*") if path.is_file()} == after.keys()
    mirror("run", source, Failing(root.parent, 0), copied)

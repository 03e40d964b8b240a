import collections
import errno
import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toys import Counter, Probe, assert_same_run, rows, saved_tensors, stop_at, watched

import rlzoo
from rlzoo.algorithms.dqn import DQN
from rlzoo.algorithms.ppo import PPO
from rlzoo.buffers import Replay
from rlzoo.maths import slots
from rlzoo.runs import archives
from rlzoo.runs.checkpoints import Checkpoints
from rlzoo.samplers import Rollouts, copies

PROBE = {
    "algorithm": "probe",
    "env": "CartPole-v1",
    "total_steps": 40,
    "checkpoint_seconds": 0,
    "eval_episodes": 1,
}


def checkpoints(run):
    return Checkpoints(Path(run, "checkpoints")).paths()


def test_what_a_folder_holds():
    run = rlzoo.train(**PROBE).run_dir
    names = {path.name.partition(".out.")[0] for path in run.iterdir()} - {".lock"}
    assert names == {
        "run.json",
        "given.gin",
        "resolved.gin",
        "resolved.sig",
        "metrics.csv",
        "timing.csv",
        "summary.json",
        "events",
        "checkpoints",
    }
    assert json.loads((run / "run.json").read_text())["packages"]["tensorflow"] == tf.__version__
    assert json.loads((run / "summary.json").read_text())["step"] == 40
    assert len(checkpoints(run)) == 2
    with np.load(checkpoints(run)[0], allow_pickle=False) as archive:
        assert archive["training/tensors/algorithm/updates"] == 10
    assert rlzoo.train(**PROBE).run_dir != run


@pytest.mark.slow
@pytest.mark.parametrize("env", ["LunarLander-v3", "Blackjack-v1", "rlzoo.compiled:Pendulum"])
def test_resuming_in_mid_episode_is_exact(env, caplog):
    settings = {"algorithm": PPO(sampler=Rollouts(2, 25), epochs=2), "env": env, "total_steps": 600}
    settings |= {"eval_every": 250, "eval_episodes": 1, "log_every": 100}
    whole = rlzoo.train(**settings)
    broken = rlzoo.train(**settings, callbacks=[stop_at(250)])
    shutil.move(broken, "moved here é")
    assert rlzoo.resume("moved here é").finished
    assert_same_run(whole, "moved here é")
    assert "not exact" not in caplog.text


def test_a_larger_total_stretches_the_schedules_and_is_remembered():
    run = rlzoo.train(**PROBE)
    rlzoo.resume(run, total_steps=80, callbacks=[stop_at(48)])
    assert not (run.run_dir / "summary.json").exists()
    assert rlzoo.resume(run).step == 80
    progress = [float(row["train/progress"]) for row in rows(run)]
    np.testing.assert_allclose(progress[8:12], [0.8, 0.9, 0.5, 0.55], rtol=1e-6)


def test_resuming_a_finished_run_changes_nothing(command):
    run = rlzoo.train(**PROBE).run_dir

    def contents():
        return {path: path.read_bytes() for path in run.rglob("*.*") if path.name != ".lock"}

    before = contents()
    assert command("resume", run)[0] == command("resume", run, "--total_steps", 8)[0] == 0
    assert contents() == before


def flip_a_bit(data):
    at = data.index(b"\x93NUMPY", data.index(b"training/tensors/algorithm/updates")) + 129
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda _: b"", flip_a_bit])
def test_a_damaged_checkpoint_falls_back_and_says_so(damage, command):
    whole, broken = rlzoo.train(**PROBE), rlzoo.train(**PROBE, callbacks=[stop_at(20)]).run_dir
    newest, earlier = checkpoints(broken)
    newest.write_bytes(damage(newest.read_bytes()))
    status, _, errors = command("resume", broken)
    assert (
        status == 0
        and f"{newest.name} is damaged" in errors
        and f"back to {earlier.name}" in errors
    )
    assert_same_run(whole, broken)
    steps = [event.step for event in EventAccumulator(str(broken)).Reload().Scalars("train/count")]
    assert steps == list(range(4, 44, 4))


@pytest.mark.parametrize("lose", [lambda path: path.write_bytes(b"x"), Path.unlink])
def test_with_no_whole_checkpoint_nothing_is_overwritten(lose, command):
    run = rlzoo.train(**PROBE, callbacks=[stop_at(20)]).run_dir
    for path in checkpoints(run):
        lose(path)
    status, _, errors = command("resume", run)
    assert status == 2 and "no whole checkpoint" in errors and len(rows(run)) == 5


def test_a_run_killed_before_its_first_checkpoint_starts_again():
    whole, broken = rlzoo.train(**PROBE), rlzoo.train(**PROBE).run_dir
    shutil.rmtree(broken / "checkpoints")
    for name in ("metrics.csv", "timing.csv", "summary.json"):
        (broken / name).unlink()
    assert_same_run(whole, rlzoo.resume(broken))


def test_a_full_disk_spoils_no_earlier_checkpoint(monkeypatch):
    def fill_the_disk(event):
        def refuse(descriptor):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        if event.step == 20:
            monkeypatch.setattr(os, "fsync", refuse)

    whole, fsync = rlzoo.train(**PROBE), os.fsync
    with pytest.raises(rlzoo.RunError, match=r"No space left on device.*step 16 is intact"):
        rlzoo.train(**PROBE, run_dir="full", callbacks=[fill_the_disk])
    monkeypatch.setattr(os, "fsync", fsync)
    assert not list(Path("full").rglob("*.partial"))
    assert_same_run(whole, rlzoo.resume("full"))


def test_a_failing_callback_leaves_a_checkpoint_whose_step_is_told(caplog):
    settings = {**PROBE, "checkpoint_seconds": 999}
    with pytest.raises(ZeroDivisionError):
        rlzoo.train(**settings, run_dir="failed", callbacks=[lambda event: 1 / (event.step - 20)])
    rlzoo.load_policy("failed")
    assert "unfinished. This policy is from step 20" in caplog.text
    assert_same_run(rlzoo.train(**settings), rlzoo.resume("failed"))


@pytest.mark.parametrize("total_steps", [40, 20])
def test_a_signal_cuts_an_evaluation_short_and_resuming_makes_up_for_it(total_steps):
    class Signalling(Counter):
        def step(self, action):
            if len(self.actions) == 50:
                signal.raise_signal(signal.SIGTERM)
            return super().step(action)

    settings = {"algorithm": "probe", "env_kwargs": {"length": -1}, "total_steps": total_steps}
    settings |= {"eval_every": 20, "eval_episodes": 1, "eval_max_steps": 99}
    make, made = watched(lambda: Signalling(length=-1))
    with pytest.raises(SystemExit):
        rlzoo.train(**settings, env=lambda length: make(), run_dir="cut")
    assert len(made()[-1].actions) == 51 and not Path("cut/summary.json").exists()
    assert_same_run(rlzoo.train(**settings, env=Counter), rlzoo.resume("cut", env=Counter))


@pytest.mark.slow
def test_a_buffer_of_many_blocks_resumes_exactly(monkeypatch):
    monkeypatch.setattr(archives, "BLOCK_BYTES", 10_001)
    monkeypatch.setattr(slots, "_RESTORED_AT_ONCE", 700)
    dqn = DQN(buffer=Replay(9_000), sampler=Rollouts(1, 500), updates_per_step=0.01)
    settings = {"algorithm": dqn, "env": "CartPole-v1", "total_steps": 9_500, "eval_every": 0}
    broken = rlzoo.train(**settings, callbacks=[stop_at(9_000)])
    assert_same_run(rlzoo.train(**settings), rlzoo.resume(broken))


def test_a_checkpoint_of_another_shape_is_an_error():
    run = rlzoo.train(**PROBE, callbacks=[stop_at(8)])
    with pytest.raises(rlzoo.UsageError, match="checkpoint does not fit the configuration"):
        rlzoo.resume(run, algorithm=Probe(sampler=Rollouts(2, 4)))


class Unseeded(Counter):
    def reset(self, **kwargs):
        super().reset(**kwargs)
        self.array += np.random.default_rng().random()
        return self.array, {}


@pytest.mark.parametrize(("env", "longest"), [(Unseeded, 99), (Counter, 5)])
def test_an_environment_that_cannot_be_restored_is_reported(env, longest, caplog, monkeypatch):
    monkeypatch.setattr(copies, "LONGEST_REPLAY", longest)
    settings = {
        **PROBE,
        "env": env,
        "env_kwargs": {"length": -1},
        "eval_every": 0,
        "total_steps": 12,
    }
    run = rlzoo.resume(rlzoo.train(**settings, callbacks=[stop_at(8)]))
    assert "1 of 1 environments could not be restored" in caplog.text
    assert saved_tensors(run)["buffer0/memory"].ravel().tolist() == [1, 2, 3, 4]


@pytest.mark.slow
def test_a_lambda_is_not_pickled_and_not_needed_for_acting():
    ppo = PPO(
        sampler=Rollouts(1, 8), epochs=1, learning_rate=lambda progress: 1e-3 * (1 - progress)
    )
    settings = {
        "algorithm": ppo,
        "env": "CartPole-v1",
        "total_steps": 16,
        "compile": False,
        "eval_every": 0,
    }
    whole, broken = rlzoo.train(**settings), rlzoo.train(**settings, callbacks=[stop_at(8)])
    assert rlzoo.evaluate(broken, 1).mean_return > 5
    with pytest.raises(rlzoo.UsageError, match=r"PPO\.learning_rate was a Python object"):
        rlzoo.resume(broken)
    assert_same_run(whole, rlzoo.resume(broken, algorithm=ppo))


def test_a_pickled_array_is_never_loaded():
    class Trap:
        def __reduce__(self):
            return open, ("sprung", "w")

    tree = json.dumps({"dict": [["policy", {"array": "x.npy"}]]})
    np.savez("a.npz", x=np.array([Trap()]))
    with archives.zipfile.ZipFile("a.npz", "a") as archive:
        archive.writestr("tree.json", tree)
    with pytest.raises(ValueError, match="allow_pickle"):
        archives.read(Path("a.npz"), "policy")
    assert not Path("sprung").exists()


Pair = collections.namedtuple("Pair", "left right")
leaves = (
    st.none()
    | st.integers()
    | st.floats()
    | st.text(max_size=3)
    | arrays.arrays(
        st.sampled_from([bool, np.uint8, np.int64, np.float32]),
        arrays.array_shapes(min_dims=0, min_side=0),
    )
)
any_trees = st.recursive(
    leaves,
    lambda parts: (
        st.lists(parts, max_size=2)
        | st.builds(Pair, parts, parts)
        | st.dictionaries(st.sampled_from(["a", "a/0", "blocks", "é", "\0"]), parts, max_size=3)
    ),
)


@pytest.mark.slow
@given(any_trees)
def test_any_tree_survives_an_archive(tmp_path_factory, tree):
    path = tmp_path_factory.mktemp("archive") / "a.npz"
    archives.write(path, {"tree": tree})
    assert repr(archives.read(path, "tree")).replace("Fields(", "Pair(") == repr(tree)


def test_a_large_array_is_written_only_where_it_changed(caplog):
    store, ring = Checkpoints(Path("checkpoints")), np.zeros((10, archives.BLOCK_BYTES), np.uint8)

    def blocks():
        return {path: path.stat().st_mtime_ns for path in Path("checkpoints/blocks").iterdir()}

    def save(step):
        store.save(step, {}, {"tensors": {"buffer0": ring}})

    def load():
        return store.load_training()["tensors"]["buffer0"][:]

    ring[0], ring[1] = 1, 2
    save(1)
    first = blocks()
    ring[1] = 3
    save(2)
    assert len(first) == 2 and len(blocks().items() - first.items()) == 1
    ring[1] = 4
    save(3)
    assert len(blocks()) == 3
    np.testing.assert_array_equal(load(), ring)

    max(blocks(), key=blocks().get).write_bytes(bytes(archives.BLOCK_BYTES))
    assert load()[1, 0] == 3 and "damaged" in caplog.text
    save(3)
    assert load()[1, 0] == 4

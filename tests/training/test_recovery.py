"""What a run keeps through failures, signals and damage, and what it says of them."""

import dataclasses
import errno
import io
import json
import shutil
import signal
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from toys import Counter, Probe, assert_same_run, rows, saved_tensors, started, stop_at

import rlzoo
from rlzoo.buffers import Dataset, Replay
from rlzoo.core import devices, interrupts
from rlzoo.core.errors import Diverged
from rlzoo.runs import archives, progress
from rlzoo.runs.checkpoints import Checkpoints
from rlzoo.samplers import Rollouts
from rlzoo.schedule import Collect, Phase, Steps, Update, Updates
from rlzoo.training.experiment import Experiment

QUICK = {"algorithm": "probe", "total_steps": 24, "eval_every": 0, "compile": False}


def newest_step(run="run"):
    return Checkpoints(Path(run, "checkpoints")).load_policy("last")["step"]


def troubled(trouble=None):
    """Its first observations follow from its seeds. The trouble comes at its 15th step."""

    class Troubled(Counter):
        def reset(self, **arguments):
            super().reset(**arguments)
            self.shift = np.float32(self.np_random.random())
            return self.array + self.shift, {}

        def step(self, action):
            if len(self.actions) == 14 and trouble:
                trouble()
            return super().step(action)

    return lambda: Troubled(length=2)


def raising(error):
    def trouble(*_):
        raise error

    return trouble


@dataclasses.dataclass(frozen=True)
class UpdatesFirst(Probe):
    def schedule(self):
        return [Phase([Update(), Collect(self.sampler, self.buffer), Update(self.buffer)])]


@pytest.mark.parametrize(
    ("algorithm", "trouble", "raised"),
    [
        ("probe", raising(ConnectionError()), ConnectionError),
        ("probe", raising(KeyboardInterrupt()), KeyboardInterrupt),
        ("probe", sys.exit, rlzoo.RunError),
        (UpdatesFirst(), raising(ConnectionError()), ConnectionError),
    ],
)
def test_a_failure_in_mid_rollout_keeps_all_before_it_and_resumes_exactly(
    algorithm, trouble, raised, caplog
):
    settings = {**QUICK, "algorithm": algorithm}
    with pytest.raises(raised):
        rlzoo.train(**settings, env=troubled(trouble), run_dir="run")
    assert newest_step() == 12
    assert_same_run(rlzoo.train(**settings, env=troubled()), rlzoo.resume("run", env=troubled()))
    assert "not exact" not in caplog.text


def test_a_policy_that_has_diverged_takes_no_checkpoint_s_place():
    with pytest.raises(rlzoo.RunError, match="step 0 is intact"):
        rlzoo.train(**QUICK, env=troubled(raising(Diverged())), run_dir="run")


def test_sys_exit_is_no_success(command):
    with pytest.raises(rlzoo.RunError, match=r"sys.exit\(0\) was called in <lambda>.*step 4 is"):
        rlzoo.train(**QUICK, env=Counter, callbacks=[lambda event: sys.exit(0)])
    Path("quitting.py").write_text("import sys\ndef make():\n    sys.exit()\n")
    status, _, errors = command("train", "--algorithm", "probe", "--env", "quitting:make")
    assert status == 1 and "sys.exit() was called in make" in errors


@pytest.mark.parametrize("number", interrupts.STOPPING)
def test_each_signal_writes_a_checkpoint_though_nobody_reads_the_output(number, monkeypatch):
    class Closed(io.StringIO):
        write = flush = raising(BrokenPipeError(errno.EPIPE, "Broken pipe"))

    before = signal.signal(number, signal.SIG_DFL)
    with monkeypatch.context() as patch, pytest.raises((KeyboardInterrupt, SystemExit)) as raised:
        patch.setattr(sys, "stderr", Closed())
        patch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
        rlzoo.train(**QUICK, env=troubled(lambda: signal.raise_signal(number)), run_dir="run")
    assert signal.signal(number, before) == signal.SIG_DFL
    assert getattr(raised.value, "code", 130) == 128 + number and newest_step() == 16


def test_a_signal_that_breaks_the_environment_too_is_still_a_stop():
    def trouble():
        signal.raise_signal(signal.SIGINT)
        raise BrokenPipeError

    with pytest.raises(KeyboardInterrupt):
        rlzoo.train(**QUICK, env=troubled(trouble), run_dir="run")
    assert newest_step() == 12


class Bribed(Counter):
    """Pays `reward` for each unit of its action."""

    def __init__(self, reward=1.0):
        super().__init__(reward=reward, action_space=gymnasium.spaces.Box(-1, 1, (1,)))

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward * float(action[0]), *rest


@dataclasses.dataclass(frozen=True)
class Drifting(Probe):
    drift: float = 0.125

    def optimize_policy(self, state, feed, key):
        return {**state, "params": state["params"] + self.drift}, {}


def best_of(run):
    return json.loads(Path(run, "summary.json").read_text())["best"]


def test_the_best_policy_outlives_a_resume_from_before_it():
    settings = {**QUICK, "algorithm": Drifting(), "eval_every": 8, "eval_episodes": 1}
    rlzoo.train(**settings, env=Bribed, run_dir="run", callbacks=[stop_at(16)])
    Path(f"run/checkpoints/step_{16:015d}.npz").unlink()
    rlzoo.resume("run", algorithm=Drifting(drift=0))
    assert best_of("run") == {"step": 16, "return": 1}
    before = (best := Path("run/checkpoints/best.npz")).read_bytes(), best.stat().st_mtime_ns
    rlzoo.resume("run", 32, eval_every=4, callbacks=[lambda event: None])
    assert (best.read_bytes(), best.stat().st_mtime_ns) == before

    best.write_bytes(b"damaged")
    rlzoo.resume("run", 36)
    assert best_of("run") == {"step": 36, "return": 0}


@pytest.mark.parametrize(
    ("change", "best"),
    [
        ({"env_kwargs": {"reward": 0.25}}, {"step": 16, "return": 0.25}),
        ({"env_kwargs": {"reward": -1.0}}, {"step": 8, "return": -0.5}),
        ({"eval_max_steps": 1}, {"step": 16, "return": 0.5}),
    ],
)
def test_it_is_scored_again_when_the_scoring_has_changed(change, best):
    settings = {**QUICK, "algorithm": Drifting(), "total_steps": 8, "eval_every": 8}
    run = rlzoo.train(**settings, env=Bribed, eval_episodes=1)
    assert best_of(run) == {"step": 8, "return": 0.5}
    assert best_of(rlzoo.resume(run, 16, **change)) == best


def test_no_damaged_block_takes_a_long_episode_s_actions_from_both_checkpoints(monkeypatch):
    monkeypatch.setattr(archives, "BLOCK_BYTES", 32)
    settings = {**QUICK, "algorithm": Probe(action=1), "env": Counter, "env_kwargs": {"length": 99}}
    run = rlzoo.train(**settings, checkpoint_seconds=0, callbacks=[stop_at(20)])
    shutil.rmtree(Path(run, "checkpoints/blocks"), ignore_errors=True)
    assert_same_run(rlzoo.train(**settings), rlzoo.resume(run))


class Numbered(gymnasium.Env):
    """Observes how many steps it has taken, from 1."""

    observation_space = gymnasium.spaces.Box(0, np.inf, (1_024,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 1
        return np.ones(1_024, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.full(1_024, self.time, np.float32), 1.0, False, False, {}


@dataclasses.dataclass(frozen=True)
class Replaying(Probe):
    """It logs the least observation that it draws."""

    def feed_spec(self):
        return {"observation": tf.TensorSpec([None, 1_024])}

    def optimize_policy(self, state, feed, key):
        return state, {"least": tf.reduce_min(feed["observation"])}

    def schedule(self):
        collect = Collect(self.sampler, self.buffer)
        return [Phase([collect], Steps(16)), Phase([collect, Update(self.buffer, 500)])]


def spoil_first_rows(run, blocks):
    newest = Checkpoints(Path(run, "checkpoints")).paths()[0]
    buffer = archives.read(newest, "training", "tensors")["tensors"]["buffer0"]
    for path in buffer.get("steps", buffer.get("rows"))["observation"]._paths[:blocks]:
        path.write_bytes(bytes(archives.BLOCK_BYTES))


@pytest.mark.slow
@pytest.mark.parametrize(("blocks", "first_update"), [(1, 28), (5, 36)])
def test_a_run_goes_on_with_the_whole_part_of_its_replay(blocks, first_update, monkeypatch, caplog):
    monkeypatch.setattr(archives, "BLOCK_BYTES", 4 * 4_096)
    settings = {**QUICK, "algorithm": Replaying(buffer=Replay(64)), "total_steps": 44}
    run = rlzoo.train(**settings, env=Numbered, checkpoint_seconds=0, callbacks=[stop_at(24)])
    spoil_first_rows(run, blocks)
    rlzoo.train(**{**settings, "total_steps": 4}, env=Numbered, initial_weights=run)
    assert "damaged" not in caplog.text
    rlzoo.resume(run, callbacks=[stop_at(28)])
    assert f"has lost {4 * blocks} of its 24 transitions" in caplog.text
    assert "not exact" in caplog.text
    caplog.clear()
    assert rlzoo.resume(run).finished and "damaged" not in caplog.text
    learnt = {int(x["step"]): float(x["train/least"]) for x in rows(run)[6:] if x["train/least"]}
    assert learnt == dict.fromkeys(range(first_update, 48, 4), 4 * blocks + 1)
    kept = saved_tensors(run)["buffer0/steps/observation"][:, 0, 0]
    assert kept[kept > 0].tolist() == list(range(4 * blocks + 1, 45))


def test_a_phase_without_steps_does_not_learn_from_an_emptied_buffer(monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class Offline(Replaying):
        def schedule(self):
            learn = Phase([Update(self.buffer, 9)], Updates(3))
            return [Phase([Collect(self.sampler, self.buffer)]), learn]

    experiment = Experiment(Offline(buffer=Dataset(16)), Numbered, total_steps=4, compile=False)
    monkeypatch.setattr(archives, "BLOCK_BYTES", 4 * 4_096)
    (first := experiment.make_trainer()).start()
    first.iterate()
    (store := Checkpoints(Path("checkpoints"))).save(4, {}, first.snapshot())
    spoil_first_rows(".", 1)
    (second := experiment.make_trainer()).start(store.load_training())
    with pytest.raises(rlzoo.RunError, match=r"lost to damage.*larger total_steps"):
        second.iterate()


def test_a_rollout_that_nothing_will_read_may_have_another_length():
    first = started(Probe(sampler=Rollouts(1, 2)), Counter, compile=False)
    second = Experiment(Probe(sampler=Rollouts(1, 6)), Counter, compile=False).make_trainer()
    first.iterate()
    second.start(first.snapshot())
    assert second.iterate().step == 8


def test_on_a_gpu_a_run_says_that_it_is_not_exact_and_keeps_its_precision(monkeypatch, caplog):
    seen, look = [], tf.config.experimental.tensor_float_32_execution_enabled
    settings = {**QUICK, "total_steps": 4, "callbacks": [lambda event: seen.append(look())]}
    rlzoo.train(**settings, env=Counter)
    assert "bit for bit" not in caplog.text
    monkeypatch.setattr(devices, "current", lambda: "GPU:0")
    rlzoo.train(**settings, env=Counter, device="CPU")
    assert "will not repeat or resume bit for bit" in caplog.text
    with devices.precision(tf32=True):
        seen.append(look())
    assert [*seen, look()] == [False, False, True, False]

import dataclasses
import gc
import random as python_random

import numpy as np
import psutil
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toys import Counter, Probe, counter, rows, saved_tensors, started, stop_at, tensors, watched

import rlzoo
from rlzoo.algorithms.dqn import DQN
from rlzoo.algorithms.ppo import PPO
from rlzoo.buffers import Replay
from rlzoo.feed import FLOAT, batch_spec
from rlzoo.samplers import Rollouts
from rlzoo.schedule import Collect, Phase, Steps, Update, Updates


@dataclasses.dataclass(frozen=True)
class Scheduled(Probe):
    phases: object = None

    def schedule(self):
        return self.phases(self, Collect(self.sampler, self.buffer))


def finish(trainer):
    while not trainer.finished:
        trainer.iterate()
    return trainer.position.step, tensors(trainer)["updates"]


def test_a_period_is_not_skipped_when_rollouts_do_not_divide_it():
    probe = Scheduled(
        sampler=Rollouts(1, 10), phases=lambda _, collect: [Phase([collect, Update(every=501)])]
    )
    assert finish(started(probe, Counter, total_steps=5_010)) == (5_010, 10)


@pytest.mark.parametrize(
    ("envs", "steps", "every"), [(1, 1, None), (3, 1, None), (4, 5, None), (3, 1, 20)]
)
def test_updates_per_step_do_not_depend_on_the_sampler(envs, steps, every):
    def phases(self, collect):
        return [Phase([collect, Update(per_step=0.25, every=every)])]

    probe = Scheduled(sampler=Rollouts(envs, steps), phases=phases)
    assert finish(started(probe, Counter, total_steps=60)) == (60, 15)


def test_phases_without_steps_still_run_and_run_again_for_a_larger_total():
    def phases(self, collect):
        return [
            Phase([collect], Steps(6)),
            Phase([collect, Update(repeats=10)]),
            Phase([Update()], Updates(3)),
        ]

    trainer = started(Scheduled(phases=phases), Counter, total_steps=14)
    assert finish(trainer) == (16, 23)
    trainer.total_steps = 20
    assert finish(trainer) == (20, 36)


def test_a_phase_without_steps_writes_rows_too():
    probe = Scheduled(phases=lambda _, collect: [Phase([collect]), Phase([Update()], Updates(30))])
    run = rlzoo.train(algorithm=probe, env=Counter, total_steps=400, eval_every=0)
    assert [float(row["train/count"]) for row in rows(run) if row["train/count"]] == list(
        range(1, 31)
    )


def test_total_steps_counts_training_steps_and_evaluation_keeps_its_period():
    make, made = watched(Counter)
    run = rlzoo.train(
        algorithm=Probe(sampler=Rollouts(3, 1)), env=make, total_steps=3_000, eval_every=1_000
    )
    *training, evaluation = made()
    assert sum(len(env.actions) for env in training) == run.step == 3_000
    assert [row["step"] for row in rows(run) if row["eval/return"]] == ["1002", "2001", "3000"]
    assert not set(evaluation.seeds) & {seed for env in training for seed in env.seeds}


@pytest.mark.parametrize(("total", "count"), [(80, 20), (81, 21), (4_000, 100)])
def test_how_many_rows_a_run_has(total, count):
    run = rlzoo.train(algorithm="probe", env=Counter, total_steps=total)
    assert len(rows(run)) == count and next(iter(rows(run)[0])) == "step"


def test_info_values_reach_the_table_and_tensorboard(caplog):
    run = rlzoo.train(
        algorithm="probe", env=Counter, total_steps=8, log_info=["count", "nested/twice", "absent"]
    )
    assert (run.metrics["info/count"], run.metrics["info/nested/twice"]) == (1.5, 3)
    assert "'absent', which no step's info held" in caplog.text
    events = EventAccumulator(str(run.run_dir)).Reload()
    assert [(event.step, event.value) for event in events.Scalars("info/count")] == [
        (4, 1.5),
        (8, 1.5),
    ]


def test_a_callback_sees_flushed_rows_and_can_stop_the_run():
    seen = []

    def look(event):
        seen.append((event.step, event.metrics["train/count"], rows(event.run_dir)[-1]["step"]))

    run = rlzoo.train(algorithm="probe", env=Counter, total_steps=40, callbacks=[look, stop_at(8)])
    assert seen == [(4, 1, "4"), (8, 2, "8")]
    assert not run.finished and not (run.run_dir / "summary.json").exists()


def test_without_compilation_a_debugger_sees_numbers():
    seen = []

    @dataclasses.dataclass(frozen=True)
    class Nosy(Probe):
        def optimize_policy(self, state, feed, key):
            if tf.executing_eagerly():
                seen.append(feed["reward"].numpy().sum())
            return state, {}

    finish(started(Nosy(), Counter, total_steps=8, compile=False))
    assert seen == [4, 4]


@dataclasses.dataclass(frozen=True)
class Diverging(Probe):
    silently: bool = False

    def optimize_policy(self, state, feed, key):
        bad = tf.sqrt(1.5 - state["updates"])
        state = {
            "params": 0 * bad if self.silently else state["params"],
            "updates": state["updates"] + 1,
        }
        return state, {} if self.silently else {"loss": bad}


@pytest.mark.parametrize("compile", [True, False])
@pytest.mark.parametrize(("silently", "where"), [(False, "train/loss"), (True, "state/params")])
def test_nan_in_an_update_stops_the_run_and_spares_the_checkpoint(compile, silently, where):
    message = (
        f"Diverging.optimize_policy gave NaN or infinity at step 12, in {where}.*step 8 is intact"
    )
    with pytest.raises(rlzoo.RunError, match=message):
        rlzoo.train(
            algorithm=Diverging(silently=silently),
            env=Counter,
            run_dir="run",
            checkpoint_seconds=0,
            compile=compile,
        )
    assert saved_tensors("run")["algorithm/updates"] == 2
    assert np.isfinite(saved_tensors("run")["algorithm/params"])


def test_a_key_that_no_sampler_gives_is_refused_with_both_names():
    @dataclasses.dataclass(frozen=True)
    class Demanding(Probe):
        def feed_spec(self):
            return batch_spec({"expert_action": FLOAT}, axes=2)

    with pytest.raises(rlzoo.UsageError, match=r"Demanding.*OnPolicy.*lacks 'expert_action'"):
        started(Demanding(), Counter)


def test_a_state_that_changes_its_form_is_refused():
    @dataclasses.dataclass(frozen=True)
    class Growing(Probe):
        def optimize_policy(self, state, feed, key):
            return {**state, "updates": feed["reward"]}, {}

    with pytest.raises(
        rlzoo.UsageError, match=r"algorithm/updates' starts as float32\[\].*\[4, 1\]"
    ):
        started(Growing(), Counter)


@pytest.mark.slow
def test_interleaved_runs_match_a_solo_run_and_leave_global_generators_alone():
    def make():
        return started(
            DQN(sampler=Rollouts(2, 8), warmup_steps=16, buffer=Replay(99)), "CartPole-v1"
        )

    def global_states():
        return python_random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]

    before, solo = global_states(), make()
    for _ in range(3):
        solo.iterate()
    assert global_states() == before
    pair = make(), make()
    for trainer in pair * 3:
        np.random.rand(), python_random.random(), tf.random.normal([2])
        trainer.iterate()
    for trainer in pair:
        for name in ("algorithm", "buffer0"):
            tf.nest.map_structure(
                np.testing.assert_array_equal, tensors(trainer, name), tensors(solo, name)
            )


@pytest.mark.slow
def test_evaluating_does_not_disturb_training():
    ppo = PPO(sampler=Rollouts(2, 25), epochs=2)
    often, never = (
        saved_tensors(
            rlzoo.train(algorithm=ppo, env="CartPole-v1", total_steps=400, eval_every=every)
        )
        for every in (100, 0)
    )
    tf.nest.map_structure(np.testing.assert_array_equal, often, never)


@pytest.mark.slow
def test_schedules_take_effect_with_no_retracing_and_flat_memory():
    traces = []

    @dataclasses.dataclass(frozen=True)
    class Traced(DQN):
        def optimize_policy(self, state, feed, key):
            traces.append(1)
            return super().optimize_policy(state, feed, key)

    dqn = Traced(
        sampler=Rollouts(1, 3),
        buffer=Replay(100),
        batch_size=4,
        warmup_steps=0,
        epsilon={0: 1, 1: 0},
    )
    trainer = started(dqn, counter(length=50), total_steps=20_000)
    for _ in range(660):
        trainer.iterate()
    early = psutil.Process().memory_info().rss
    while not trainer.finished:
        metrics = trainer.iterate().metrics
    assert tensors(trainer)["optimizer"]["policy"]["count"] == 10_000 and len(traces) == 1
    assert metrics["train/epsilon"][0] < 0.001
    assert psutil.Process().memory_info().rss - early < 10e6


@pytest.mark.slow
def test_memory_is_flat_from_run_to_run():
    sizes = []
    for seed in range(8):
        dqn = DQN(buffer=Replay(2_000_000), warmup_steps=0)
        rlzoo.train(algorithm=dqn, env=Counter, total_steps=64, eval_every=0, seed=seed)
        gc.collect()
        sizes.append(psutil.Process().memory_info().rss)
    assert min(sizes[-2:]) - max(sizes[:3]) < 30e6


def test_a_run_that_is_all_warm_up_says_so(caplog):
    rlzoo.train(algorithm=DQN(buffer=Replay(99)), env=Counter, total_steps=64, eval_every=0)
    assert "ended before its learning began" in caplog.text


def test_huge_finite_statistics_are_not_taken_for_infinity():
    @dataclasses.dataclass(frozen=True)
    class Huge(Probe):
        def init(self, key):
            return {"params": tf.zeros([]), "variance": tf.constant(1e50, tf.float64)}

        def optimize_policy(self, state, feed, key):
            return {**state, "variance": 2 * state["variance"]}, {}

    trainer = started(Huge(), Counter)
    trainer.iterate()
    assert tensors(trainer)["variance"] == 2e50

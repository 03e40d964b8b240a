"""What callbacks and curricula can do to a run, and that a resume does it again."""

import dataclasses
import os
import shutil

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lab_toys import QUICK, Gauge, Ladder
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toys import Probe, assert_same_run, rows, started, stop_at

import rlzoo
from rlzoo import Curriculum
from rlzoo.algorithms.maml import MAML
from rlzoo.environments.orders import Order, carry_out
from rlzoo.samplers import MetaSampler, Rollouts, draws
from rlzoo.samplers.journal import Journal
from rlzoo.tools.report.cases import gather
from rlzoo.tools.report.discovery import find_runs

PROBE = Probe(sampler=Rollouts(num_envs=2, steps=3))
LADDER = {"algorithm": PROBE, "env": Ladder, "total_steps": 60, "compile": False}


def meddle(event):
    event.state["rows"] = event.state.get("rows", 0) + 1
    event.log("mine/rows", event.state["rows"])
    if event.state["rows"] % 3:
        event.log("mine/rung", np.mean(event.envs.call("steepen", by=0.5)))
    else:
        event.envs.set("rung", np.float32(event.progress))


def column(run, name):
    return [float(row[name]) for row in rows(run) if row[name]]


def test_a_callback_adds_metrics_and_keeps_a_policy_that_does_not_move():
    kept = []

    def look(event):
        kept.append(event)
        event.log("mine", event.policy([0.0])[0] + event.step)

    run = rlzoo.train(algorithm=Probe(action=0.5), env=Gauge, total_steps=8, callbacks=[look])
    assert column(run, "mine") == [4.5, 8.5] and run.metrics["mine"] == 8.5
    plotted = EventAccumulator(str(run.run_dir)).Reload().Scalars("mine")
    assert [(event.step, event.value) for event in plotted] == [(4, 4.5), (8, 8.5)]
    with pytest.raises(rlzoo.UsageError, match="gone on"):
        kept[0].log("late", 1)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 2])
def test_changes_in_mid_episode_are_made_again_by_a_resume(workers, caplog):
    whole = rlzoo.train(**LADDER, callbacks=[meddle], eval_episodes=1)
    assert column(whole, "mine/rows") == list(range(1, 11))
    assert set(column(whole, "eval/return")) == {7} and len({*column(whole, "episode/return")}) > 2
    algorithm = dataclasses.replace(PROBE, sampler=Rollouts(2, 3, workers=workers))
    settings = LADDER | {"algorithm": algorithm, "eval_episodes": 1}
    run = rlzoo.train(**settings, callbacks=[meddle, stop_at(24)])
    assert_same_run(whole, rlzoo.resume(run))
    assert "could not be restored" not in caplog.text


def test_orders_that_need_an_episode_under_way_do_not_cost_a_resume(caplog):
    class Telling(Ladder):
        def tell(self):
            return self.last

        def step(self, action):
            self.last = action
            return super().step(action)

    def meddling(event):
        event.envs.set("place", 3.0)
        event.envs.call("tell")

    settings = LADDER | {"env": Telling, "eval_every": 0}
    run = rlzoo.train(**settings, callbacks=[meddling, stop_at(24)])
    run = rlzoo.resume(run, env=Telling, callbacks=[meddling])
    assert_same_run(run, rlzoo.train(**settings, callbacks=[meddling]))
    assert caplog.text.count("could not be made again") == 1 and "call of 'tell'" in caplog.text


def test_a_rewind_for_late_draws_makes_no_change_twice(monkeypatch):
    class Late(Ladder):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, reward + (np.random.uniform() if self.rung > 2 else 0), *rest

    def train():
        steepen = [lambda event: event.envs.call("steepen", 0.3)]
        return rlzoo.train(**LADDER | {"env": Late}, callbacks=steepen, eval_every=0)

    never_bypassed = train()
    monkeypatch.setattr(draws, "_TRIAL_STEPS", 2)
    assert_same_run(never_bypassed, train())


@given(st.lists(st.integers(0, 9)), st.lists(st.lists(st.integers(-1, 9), min_size=3, max_size=3)))
def test_each_copy_gets_each_order_once_and_none_before_its_time(times, visits):
    got = [[], [], []]

    def deliver(order, place, indices):
        return [got[index].append(place) for index in indices]

    journal, times = Journal(deliver, 3), sorted(times)
    journal.restore({"orders": [[time, {"verb": "call", "name": "f"}] for time in times]})
    journal.begin()
    for now in np.maximum.accumulate(visits or [[-1] * 3]).tolist():
        journal.catch_up(now)
        assert got == [[n for n, time in enumerate(times) if time <= own] for own in now]
    journal.catch_up()
    assert got == [list(range(len(times)))] * 3


def test_workers_answer_rightly_after_one_has_raised():
    trainer = started(Probe(sampler=Rollouts(2, 3, workers=2)), Ladder, compile=False)
    try:
        with pytest.raises(rlzoo.UsageError, match=r"no attribute 'rang'.*'rung'"):
            trainer.order(Order("set", "rang", (2,)))
        pids = trainer.order(Order("get", "pid"))
    finally:
        trainer.close()
    assert len({os.getpid(), *pids}) == 3


def test_a_value_reaches_the_environment_under_a_wrapper_that_passes_reads_on():
    class Forwarding(gymnasium.Wrapper):
        def __getattr__(self, name):
            return getattr(self.env, name)

    carry_out(env := Forwarding(Ladder()), Order("set", "rung", (5,)), 0)
    assert env.env.rung == 5


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        (lambda event: event.envs.set("rung", object()), "kept in checkpoints"),
        (lambda event: event.envs.set("steepen", 1), "is a method"),
        (lambda event: event.envs.call("rung"), "is no method"),
        (lambda event: event.state.update(x={1, 2}), "event.state is kept"),
        (lambda event: event.log("train/count", 1), "the row has it"),
        (lambda event: event.log("x", [1, 2]), "one number"),
    ],
)
def test_a_callbacks_mistake_is_named_and_loses_nothing(callback, message):
    with pytest.raises(rlzoo.UsageError, match=message):
        rlzoo.train(**LADDER, callbacks=[callback], run_dir="run", eval_every=0)
    assert rlzoo.resume("run", callbacks=[]).finished


def test_a_run_does_not_go_on_unasked_without_a_callback_that_changes_it():
    def steepen(event):
        event.envs.call("steepen")
        event.stop()

    run = rlzoo.train(**LADDER, callbacks=[steepen], run_dir="runs/a", eval_every=0)
    with pytest.raises(rlzoo.UsageError, match="callback steepen changes"):
        rlzoo.resume(run)
    rlzoo.train(**LADDER, seed=1, run_dir="runs/b", eval_every=0)
    assert len(gather(find_runs([run.run_dir.parent.absolute()])[0])[0]) == 2


@pytest.mark.slow
def test_someone_elses_checkpoint_calls_nothing_in_an_environment(monkeypatch, tmp_path):
    def meddling(event):
        event.envs.set("gravity", 1.0)
        event.stop()

    run = rlzoo.train(algorithm="ppo", env="CartPole-v1", callbacks=[meddling], **TINY_PPO)
    shutil.copytree(run, "sent")
    (tmp_path / "sent/resolved.sig").unlink()
    with pytest.raises(rlzoo.UsageError, match="calls in its environments"):
        rlzoo.resume("sent", callbacks=[])


TINY_PPO = {
    "gin_param": ["Rollouts.num_envs = 1", "Rollouts.steps = 4", "PPO.epochs = 1"],
    "total_steps": 8,
    "eval_every": 0,
    "compile": False,
}


def test_a_curriculum_by_schedule_begins_before_the_first_reset_and_survives_a_resume():
    gin = """
    train.curriculum = @Curriculum()
    Curriculum.attribute = 'rung'
    Curriculum.levels = [0, 2, 3]
    Curriculum.starts = [0.3, 0.8]
    """.replace("    ", "")
    settings = {**LADDER, "gin_param": gin, "log_info": ["rung"], "eval_episodes": 1}
    whole = rlzoo.train(**settings)
    assert column(whole, "info/rung") == [0, 0, 0, 2, 2, 2, 2, 2, 3, 3]
    assert column(whole, "curriculum/level") == [0, 0, 0, 1, 1, 1, 1, 1, 2, 2]
    assert set(column(whole, "eval/info/rung")) == {1}
    with rlzoo.start(**settings) as run:
        assert run.envs.get("place") == [0, 0]
        run.advance(24)
    assert_same_run(whole, rlzoo.resume(run))


def test_a_curriculum_by_score_waits_for_its_threshold_in_rows_running():
    curriculum = Curriculum("rung", levels=(1, 2, 3, 4), thresholds=(1, 2, 9), metric="rung")
    settings = {**LADDER, "curriculum": curriculum, "eval_every": 0}
    whole = rlzoo.train(**settings)
    assert column(whole, "curriculum/level") == [0, 0, 1, 1, 2, 2, 2, 2, 2, 2]
    assert_same_run(whole, rlzoo.resume(rlzoo.train(**settings, callbacks=[stop_at(18)])))


def vector():
    return gymnasium.vector.SyncVectorEnv([Ladder] * 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"env": vector, "total_steps": 24},
        {"algorithm": MAML(sampler=MetaSampler(1, 1, horizon=3)), "total_steps": 24},
    ],
    ids=["vector", "tasks"],
)
def test_a_curriculum_reaches_other_samplers_and_holds_after_their_resume(settings):
    curriculum = Curriculum("rung", levels=(2, 5))
    own = {"curriculum": curriculum, "log_info": ["rung"], "eval_every": 0}
    run = rlzoo.resume(rlzoo.train(**LADDER | settings | own, callbacks=[stop_at(18)]))
    assert column(run, "info/rung") == [2, 2, 5, 5]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"attribute": None}, "attribute or a method"),
        ({"levels": (1,)}, "two levels"),
        ({"starts": (0.5, 0.4)}, "2 rising shares"),
        ({"thresholds": (1, 2, 3)}, "one score, or 2"),
        ({"starts": (0.1, 0.2), "thresholds": (1,)}, "not by both"),
        ({"metric": "rung"}, "no effect"),
        ({"attribute": "rang"}, "no attribute 'rang'"),
        ({"env": "rlzoo.compiled:CartPole"}, "compiled"),
    ],
)
def test_a_bad_curriculum_is_refused_before_a_folder_is_made(fields, message):
    fields = {"attribute": "rung", "levels": (1, 2, 3), "env": Ladder} | fields
    with pytest.raises(rlzoo.UsageError, match=message):
        rlzoo.train(**QUICK, env=fields.pop("env"), curriculum=Curriculum(**fields))
    assert not os.path.exists("runs")

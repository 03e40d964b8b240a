"""Keys of `info` in evaluation, and as the metric that chooses the best policy or ends a run."""

import dataclasses
import json
import math

import pytest
from lab_toys import QUICK, Gauge, Shop
from toys import Lever, Probe, assert_same_run, rows

import rlzoo
from rlzoo.algorithms.maml import MAML
from rlzoo.core.metrics import Metric
from rlzoo.samplers import MetaSampler
from rlzoo.samplers.infos import InfoValues


@dataclasses.dataclass(frozen=True)
class Riser(Probe):
    """Its action is a tenth of its updates."""

    def optimize_policy(self, state, feed, key):
        return {"params": (state["updates"] + 1) / 10, "updates": state["updates"] + 1}, {}


RISING = {"algorithm": Riser(), "env": Gauge, "total_steps": 24, "eval_every": 4, "compile": False}


@pytest.mark.parametrize("tells_failure", [True, False])
def test_an_evaluation_weighs_episodes_alike_and_success_comes_unasked(tells_failure, command):
    settings = {"env": "lab_toys:Shop", "env_kwargs": {"tells_failure": tells_failure}}
    run = rlzoo.train(**QUICK, **settings, total_steps=8, log_info=["fill_rate"], eval_episodes=4)
    # Of every four steps three fill all, and of every two episodes one does.
    assert run.metrics["info/fill_rate"] == 0.75 and run.metrics["info/is_success"] == 0.5
    assert run.metrics["eval/info/fill_rate"] == run.metrics["eval/info/is_success"] == 0.5
    _, output, _ = command("evaluate", run.run_dir, "--episodes", 3, "--json")
    assert json.loads(output)["info"] == {"fill_rate": 1 / 3, "is_success": 1 / 3}
    assert "Mean fill_rate 0.5" in command("evaluate", run.run_dir)[1]


def test_a_row_in_which_nothing_tells_of_success_has_a_rate_of_0():
    algorithm = Probe(sampler=rlzoo.samplers.Rollouts(num_envs=1, steps=1))
    env = {"env": Shop, "env_kwargs": {"tells_failure": False}, "eval_every": 0}
    run = rlzoo.train(algorithm=algorithm, **env, total_steps=5, compile=False)
    assert [row["info/is_success"] for row in rows(run)] == ["", "", "", "1.0", "0.0"]


def test_evaluate_takes_keys_that_training_did_not_log(caplog):
    run = rlzoo.train(**QUICK, env=Shop, total_steps=4, eval_every=0)
    info = rlzoo.evaluate(run, 2, log_info=["fill_rate", "absent"]).info
    assert info["fill_rate"] == 0.5 and math.isnan(info["absent"]) and "'absent'" in caplog.text


def test_a_teams_key_is_the_mean_over_its_agents_and_odd_success_is_passed_over():
    infos = InfoValues(["x", "a/x"], ["a", 1])
    infos.add([info := {"a": {"x": 1, "is_success": True}, 1: {"x": 4, "is_success": False}}])
    infos.end(info)
    infos.end({"is_success": "perhaps"})
    assert infos.values == {"info/x": [2.5], "info/a/x": [1], "info/is_success": [0.5]}


class TellingLever(Lever):
    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"time": self.time, "is_success": self.time == 2}


@pytest.mark.slow
def test_a_meta_learner_tells_of_its_last_round_and_of_success_at_its_horizon():
    sampler = MetaSampler(tasks=2, episodes=3, horizon=2, envs_per_task=2)
    settings = {"total_steps": 1, "log_info": ["time"], "eval_episodes": 3, "compile": False}
    run = rlzoo.train(algorithm=MAML(sampler=sampler), env=TellingLever, **settings)
    for prefix in ("", "eval/"):
        assert [run.metrics[f"{prefix}info/{key}"] for key in ("time", "is_success")] == [1.5, 1]


def test_the_metric_chooses_the_best_checkpoint_from_which_another_run_can_start():
    run = rlzoo.train(**RISING, metric="error", minimize=True)
    assert rlzoo.load_policy(run, "best")([0.0]) == pytest.approx(0.3)
    best = json.loads((run.run_dir / "summary.json").read_text())["best"]
    assert best == {"step": 12, "info/error": pytest.approx(0, abs=1e-6)}
    with rlzoo.start(**RISING, initial_weights=run, initial_checkpoint="best") as tuned:
        assert tuned.policy([0.0]) == pytest.approx(0.3)
    # Under another metric the old best is scored again, and is beaten.
    rlzoo.resume(run, 28, metric="return", minimize=False)
    assert rlzoo.load_policy(run, "best")([0.0]) == pytest.approx(0.7)


def test_a_metric_that_no_evaluation_has_chooses_nothing(caplog):
    run = rlzoo.train(**RISING, metric="eror", stop_at=0)
    assert run.step == 24 and "has no 'eror'" in caplog.text
    with pytest.raises(rlzoo.UsageError, match="no best checkpoint"):
        rlzoo.load_policy(run, "best")


@pytest.mark.parametrize(
    "ending",
    [
        {"metric": "error", "minimize": True, "stop_at": 0.15},
        {"callbacks": [lambda event: event.step == 8 and event.finish()]},
    ],
)
def test_a_run_that_stops_early_is_finished_even_if_it_is_killed_before_its_summary(ending):
    run, again = (rlzoo.train(**RISING, **ending) for _ in range(2))
    assert (run.step, run.finished) == (8, True)
    (again.run_dir / "summary.json").unlink()
    assert rlzoo.resume(again).finished and (again.run_dir / "summary.json").exists()
    assert_same_run(run, again)
    assert rlzoo.resume(run, 24).step > 8


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"stop_at": 1, "eval_every": 0}, "goes by evaluations"),
        ({"initial_checkpoint": "best"}, "without train.initial_weights"),
        ({"initial_weights": "run/checkpoints/best.npz"}, "initial_checkpoint = 'best'"),
        ({"metric": " "}, "needs a name"),
        ({"env": "rlzoo.compiled:Pendulum", "metric": "error"}, "has no info"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(rlzoo.UsageError, match=message):
        rlzoo.train(**RISING | settings)


def test_a_metrics_names():
    names = ["return", "length", "return/a", "x", "info/x", "eval/info/x", "info/length"]
    keys = ["return", "length", "return/a", "info/x", "info/x", "info/x", "info/length"]
    assert [Metric(name).key for name in names] == keys

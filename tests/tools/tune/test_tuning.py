"""Studies: their files, their search, and their output."""

import json
import re
import signal
import time
from pathlib import Path

import pytest
from lab_toys import Brittle, Gauge
from suite_toys import Inline

import rlzoo
from rlzoo.core import registry
from rlzoo.core.component import is_built_in
from rlzoo.core.metrics import Metric
from rlzoo.runs.studies import COMPLETE, FAILED, PRUNED, StudyFolder, Trial
from rlzoo.tools.benchmark import runner, work
from rlzoo.tools.tune.searcher import Searcher
from rlzoo.tools.tune.spaces import Dimension
from rlzoo.tools.tune.study_file import read_study

# The probe takes its `action` for ever, and the gauge tells how far that is from 0.3.
CASE = """algorithm = "probe"
env = "lab_toys:Gauge"
total_steps = 12
gin_param = ["import toys", "train.compile = False", "train.eval_every = 0"]
episodes = 1
seeds = 2
metric = "error"
minimize = true
"""
SEARCH = """[search]
"Probe.action" = { low = -1.0, high = 1.0 }
Probe.gamma = [0.9, 0.99]
"""


@pytest.fixture
def done(monkeypatch):
    names = []
    monkeypatch.setattr(runner, "LocalProcess", lambda root, cores: Inline(root, names))
    return names


def write(text, path="study.toml"):
    Path(path).write_text(text, "utf-8")
    return path


@pytest.mark.slow
def test_a_study_prunes_scores_its_best_afresh_and_writes_a_gin_file_and_a_report(done, command):
    write(f"{CASE}finalists = 2\nfinal_seeds = 2\nbaseline = true\nmost = 0.2\n{SEARCH}")
    status, output, _ = command("tune", "study.toml", "--output_dir", "out é", "--trials", 9)
    trials = StudyFolder("out é").read_trials()
    assert status == 0 and len(trials) == 9 and {x.state for x in trials} == {COMPLETE, PRUNED}
    for trial in trials:
        assert trial.score == pytest.approx(abs(trial.params["Probe.action"] - 0.3), abs=1e-6)
        seeds = sorted(path.name for path in Path("out é/trials", trial.name).iterdir())
        assert seeds == ["seed100", "seed101"][: max(len(trial.scores), 1)]
    first, second = sorted(trials, key=lambda trial: trial.score)[:2]
    finals = {
        path.relative_to("out é/finalists").as_posix()
        for path in Path("out é").glob("finalists/*/*")
    }
    names = first.name, second.name, "baseline"
    assert finals == {f"{name}/seed{seed}" for name in names for seed in (102, 103)}
    assert re.search(r"finalists/baseline .* error +0\.300 .*TOO HIGH", output)

    run = rlzoo.train("out é/best.gin")
    assert run.metrics["info/error"] == pytest.approx(first.score)
    files, page = Path("out é/report_files"), Path("out é/report.html").read_text("utf-8")
    assert f"<b>trial {first.number}</b>" in page and "unfinished</td>" not in page
    assert (files / "history-study.pdf").exists() and (files / "importance-study.pdf").exists()
    shares = json.loads(Path("out é/study.json").read_text())["importance"]
    assert shares["Probe.action"] > shares["Probe.gamma"] and sum(shares.values()) == pytest.approx(
        1
    )

    done.clear()
    assert rlzoo.tune("study", "out é", trials=9).best == first.params
    assert not any("seed" in name for name in done)
    write(CASE + SEARCH.replace("-1.0", "-0.5"))
    with pytest.raises(rlzoo.UsageError, match="differs from this in: search"):
        rlzoo.tune("study", "out é")


@pytest.mark.slow
def test_a_killed_study_goes_on_to_the_trials_of_an_unbroken_one(done, spawn):
    write(f"{CASE}trials = 4\nfinalists = 1\nfinal_seeds = 1\n{SEARCH}")
    process = spawn("tune", "study.toml", "--output_dir", "killed")
    while not Path("killed/trials/trial-0002/seed100/run.json").exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    killed, whole = rlzoo.tune("study.toml", "killed"), rlzoo.tune("study.toml", "whole")
    assert (
        killed.trials == whole.trials and killed.best_gin.read_text() == whole.best_gin.read_text()
    )


@pytest.mark.slow
def test_trials_that_diverge_are_recorded_and_the_study_goes_on(done, command, monkeypatch):
    case = CASE.replace("Gauge", "Brittle") + "prune = false\ntrials = 5\nfinal_seeds = 1\n"
    outcome = rlzoo.tune(write(case + SEARCH), "out")
    assert {trial.state for trial in outcome.trials} == {COMPLETE, FAILED} and outcome.passed
    for trial in outcome.trials:
        assert (
            (trial.state == FAILED)
            == (trial.params["Probe.action"] > 0)
            == ("nan" in str(trial.cause))
        )
    write(case + SEARCH.replace("-1.0", "0.5"))
    status, output, _ = command("tune", "study", "--output_dir", "none", "--trials", 2)
    assert status == 1 and "2 failed" in output and not Path("none/best.gin").exists()
    monkeypatch.setattr(Brittle, "step", Gauge.step)
    assert rlzoo.tune("study", "none", trials=2).passed


def test_a_misspelt_metric_is_refused_with_its_line(done):
    with pytest.raises(rlzoo.UsageError, match=r"line 7: .*no 'eror'. Did you mean 'error'"):
        rlzoo.tune(write(CASE.replace('"error"', '"eror"') + SEARCH), "out")


def searched(space, score, count, known=()):
    trials = list(known)
    searcher = Searcher(space, Metric(), trials)
    while len(trials) < count:
        trials.append(trial := searcher.ask(len(trials) + 1))
        value = score(trial.params["x"])
        trial.state, trial.scores = (FAILED, []) if value is None else (COMPLETE, [value])
        searcher.hear(trial)
    return trials


def test_the_search_closes_in_shuns_failures_and_is_the_same_from_its_records():
    def score(x):
        return None if x > 0.5 else -abs(x - 0.2)

    space = {"x": Dimension("", low=0.0, high=1.0)}
    trials = searched(space, score, 40)
    assert sum(trial.state == FAILED for trial in trials[20:]) <= 4
    assert sum(abs(trial.params["x"] - 0.2) < 0.1 for trial in trials[20:]) >= 10
    assert searched(space, score, 20, trials[:12]) == trials[:20]


def test_values_in_steps_have_no_stray_digits():
    space = {"x": Dimension("", low=-0.3, high=0.3, step=0.1)}
    trials = searched(space, abs, 20)
    assert {trial.params["x"] for trial in trials} == {-0.3, -0.2, -0.1, 0, 0.1, 0.2, 0.3}
    assert searched(space, abs, 20, trials[:12]) == trials


def test_a_trial_behind_the_median_at_its_point_is_pruned():
    known = [Trial(n, {"x": "1"}, COMPLETE, early=float(n), scores=[9.0]) for n in range(1, 6)]
    for minimize, pruned in [(False, [True, False]), (True, [False, True])]:
        searcher = Searcher({"x": Dimension("", ("1",))}, Metric(minimize=minimize), known)
        verdicts = []
        for number, early in enumerate([2.9, 3.1], 6):
            (trial := searcher.ask(number)).early = early
            verdicts.append(searcher.should_prune(trial))
        assert verdicts == pruned
    collapsed = Trial(6, {"x": "1"}, early=99.0, scores=[8.0])
    assert Searcher({"x": Dimension("", ("1",))}, Metric(), known).should_prune(collapsed)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[search]\n"Probe.acton" = [1]', "line 10.*'action'"),
        ('[search]\n"Probe.gamma" = { low = 0.5, high = 2.0 }', "line 10.*at most 1"),
        ('[search]\n"Rollouts.steps" = { low = 1e1, high = 1e2 }', "line 10.*type int"),
        ('[search]\n"Probe.gamma" = [0.5]\n"SAC.tau" = [0.1]', "line 11.*no effect"),
        ('[search]\n"Probe.gamma" = { low = 1, high = 0 }', "line 10.*below its high"),
        ('[search]\n"Probe.gamma" = { low = 0, high = 1, log = true }', "line 10.*above 0"),
        ('[search]\n"Probe.gamma" = { low = 0, hihg = 1 }', "line 10.*'high'"),
        ('[search]\n"Probe.gamma" = { low = 0 }', "line 10.*needs low and high"),
        ('[search]\n"Probe.gamma" = 0.9', "line 10.*a list of values"),
        ('[search]\n"Probe.gamma" = ["("]', "line 10.*never closed"),
        ('[search]\n"train.seed" = [1, 2]', "line 10.*key seeds"),
        ("[search]", "line 9.*empty"),
        ("trails = 3", "line 9.*'trials'"),
        ("trials = 9000", "18,009 runs"),
        ("grid = {}", "line 9.*no key 'grid'"),
        ("[cases.a]\n[cases.b]", "line 10.*one case"),
        ("[search", "not valid TOML.*line 9"),
    ],
)
def test_a_bad_study_is_refused_with_its_line_before_any_trial(text, message, done):
    with pytest.raises(rlzoo.UsageError, match=f"(?s){message}"):
        rlzoo.tune(write(f"{CASE}{text}\n"), "out")
    assert not Path("out/trials").exists() and not Path("out/study.json").exists()


def test_a_study_may_be_written_as_a_case_of_a_suite_and_as_windows_saves_it():
    plain = read_study(write(CASE + SEARCH)).described()
    text = (
        f"\ufeff# Étude\n\n[cases.mine]\n{CASE}{SEARCH.replace('[search]', '[cases.mine.search]')}"
    )
    Path("my étude.toml").write_bytes(text.replace("\n", "\r\n").encode())
    assert read_study("my étude.toml").described() == plain


@pytest.mark.slow
def test_each_algorithms_default_space_holds_only_values_that_it_takes():
    smoke = Path(runner.__file__).with_name("bundled") / "smoke.toml"
    cases = {work.check(case).algorithm: case for case in runner.read_suite(smoke).cases}
    for name, kind in registry.load_all().items():
        if is_built_in(kind):
            study = read_study(write(f'algorithm = "{name}"'))
            study = study.with_default_space(name, work.check(cases[name]).search_space)
            study = type(study)(**{**vars(study), "case": cases[name]})
            assert len(study.space) >= 2, name
            for end in (0, -1):
                work.check(study.case_with({k: x.samples[end] for k, x in study.space.items()}, ""))


@pytest.mark.slow
def test_a_study_without_a_search_takes_the_algorithms(done):
    outcome = rlzoo.tune(write(CASE + "trials = 1\nfinal_seeds = 1"), "out")
    assert list(outcome.best) == ["Probe.gamma"]
    fixed = read_study(write('algorithm = "ppo"\ngin_param = "Algorithm.gamma = 1"'))
    space = {"PPO.gamma": [0.9], "PPO.epochs": [2]}
    assert list(fixed.with_default_space("ppo", space).space) == ["PPO.epochs"]

"""Suites: their files, their output folders, and their workers on this machine."""

import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from suite_toys import Inline, newest_checkpoint, scores, wait_for_checkpoint, write_suite
from toys import assert_same_run, rows

import rlzoo
from rlzoo.core import registry
from rlzoo.core.presets import presets
from rlzoo.tools.benchmark import pool, runner, work
from rlzoo.tools.benchmark.jobs import Failure, Job
from rlzoo.tools.benchmark.outcome import Outcome
from rlzoo.tools.benchmark.suite_file import read_suite
from rlzoo.tools.benchmark.suites import bundled_suites
from rlzoo.tools.report.cases import gather
from rlzoo.tools.report.discovery import find_runs


@pytest.fixture
def done(monkeypatch):
    """Does the jobs in this process, and lists them by name."""
    names = []
    monkeypatch.setattr(runner, "LocalProcess", lambda root, cores: Inline(root, names))
    return names


def cases_of(text):
    Path("mine.toml").write_text(text, "utf-8")
    return read_suite("mine").cases


@pytest.mark.slow
def test_the_bundled_suites_are_sound_and_cover_every_algorithm_and_preset():
    named = ["classic", "context", "features", "games", "long", "meta", "minatar", "model_based"]
    named += ["modern", "mujoco", "multi_agent", "offline", "offline_hopper", "sample_efficiency"]
    named += ["smoke"]
    assert list(bundled_suites()) == named
    unchanged = set()
    for name in named:
        cases = read_suite(name).cases
        facts = [work.check(case) for case in cases]
        compared = {(c.label or f.algorithm, f.task) for c, f in zip(cases, facts, strict=True)}
        assert len(compared) == len(cases), name
        unchanged |= {case.name for case in cases if case.name == case.preset}
    assert unchanged == presets().keys() - {"ppo_atari", "ppo_atari_envpool", "dqn_atari"}
    built_in = {entry.name for entry in registry.entries() if entry.origin == "rlzoo"}
    assert {fact.algorithm for fact in facts} == built_in


def test_the_manual_s_suite_is_sound():
    manual = (Path(__file__).parents[3] / "docs/how-to/run-benchmarks.md").read_text("utf-8")
    cases = cases_of(re.search(r"```toml\n(.*?)```", manual, re.S)[1])
    assert [work.check(case).algorithm for case in cases] == ["ppo"] * 5 + ["trpo"] * 4 + ["bc"]
    assert f"`{cases[1].name}`" in manual


def test_lists_and_grids_make_a_case_for_each_combination():
    cases = cases_of("""
        seeds = [4, 7]
        gin_param = "MLP.activation = 'relu'"
        [cases.a]
        algorithm = ["ppo", "trpo"]
        env = ["ALE/Pong-v5"]
        total_steps = 1e3
        gin_param = ["Algorithm.gamma = 0"]
        grid = { Algorithm.gamma = [0.5, 1], "MLP.hidden" = [[8, 8]], MLP.bfloat16 = ["True"] }
        [cases.ppo_cartpole]
        seeds = 2
    """)
    tail = "MLP.hidden=8_8-MLP.bfloat16=True"
    assert [case.name for case in cases] == [
        *(
            f"a-{a}-ALE_Pong-v5-Algorithm.gamma={g}-{tail}"
            for a in ("ppo", "trpo")
            for g in (0.5, 1)
        ),
        "ppo_cartpole",
    ]
    assert set(cases[2].settings()) == {
        "train.algorithm = 'trpo'",
        "train.env = 'ALE/Pong-v5'",
        "train.total_steps = 1000.0",
        "Algorithm.gamma = 0.5",
        "MLP.hidden = [8, 8]",
        "MLP.bfloat16 = True",
        "MLP.activation = 'relu'",
    }
    assert [cases[0].seeds, cases[-1].seeds, cases[-1].preset] == [(4, 7), (0, 1), "ppo_cartpole"]
    assert {case.seeds for case in read_suite("mine.toml", seeds=1).cases} == {(0,)}


@given(st.text(st.characters(exclude_categories=["Cs"]), max_size=300))
def test_any_value_gives_a_plain_folder_name(value):
    grid = json.dumps([ascii(value)])
    (case,) = cases_of(f"[cases.a]\nalgorithm = 'ppo'\ngrid.X.y = {grid}")
    assert re.fullmatch(r"a-X\.y=[\w.=+-]{0,94}", case.name)


def test_a_file_as_windows_saves_it_finds_its_gin_beside_itself():
    Path("my suités").mkdir()
    Path("my suités/near.gin").write_text("train.algorithm = 'ppo'")
    text = '\ufeff# Essai\r\n\r\n[cases."été"]\r\npreset = "near"\r\n'
    Path("my suités/a b.toml").write_bytes(text.encode())
    (case,) = read_suite("my suités/a b.toml").cases
    assert (case.name, case.settings()) == ("été", ["train.algorithm = 'ppo'"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no case"),
        ("[cases.a\n", r"not valid TOML.*line 1"),
        ("seed = 3\n[cases.a]", r"line 1: there is no key 'seed'.*'seeds'"),
        ("least = 1\n[cases.a]\n[cases.b]\n# lest = \nlest = 1", r"line 5: .*'least'"),
        ("[cases.ppo_cartpol]", r"line 1: .*'ppo_cartpole'"),
        ("[cases.a]\npreset = [\n'ppo_taxi',\n'ppo_tax']", r"line 4: .*'ppo_taxi'"),
        ("cases = { a = 3 }", "a must be a table"),
        ("[cases._]", "a case's name is its folder's"),
        ("[cases.'../up']", "a case's name is its folder's"),
        ("preset = 'ppo_taxi'\n[cases.a]\n[cases.A]", "line 3: two cases would share"),
        ("[cases.ppo_taxi]\nseeds = [1, 1]", "line 2: seeds must be"),
        ("[cases.ppo_taxi]\nleast = nan", "least must be a number"),
        ("[cases.ppo_taxi]\nenv = []", "env must be a name"),
        ("[cases.ppo_taxi]\npublished = { score = 1 }", "published needs score and source"),
        ("[cases.ppo_taxi]\ngrid.PPO.gamma = 1", "line 2: PPO.gamma must be a list"),
        ("[cases.ppo_taxi]\ngrid.MLP.activation = ['relu']", "line 2: .*Text needs quotes"),
        ("[cases.ppo_taxi]\ngrid.train.seed = [1]", "Use the key seeds"),
        ("[cases.ppo_taxi]\nseeds = 5_001\ngrid.PPO.gamma = [0, 1]", "10,002 runs"),
        ("[cases.a]\ndemonstrations = { case = 'a', episodes = 1 }", "no case above this one"),
        (
            "[cases.ppo_taxi]\nseeds = 1\n[cases.bc_pendulum]\n"
            "demonstrations = { case = 'ppo_taxi', episodes = 1 }",
            "line 4: ppo_taxi has no run with seed 1",
        ),
    ],
    ids=itertools.count(),
)
def test_a_mistake_in_the_file_is_named_with_its_line(text, message):
    with pytest.raises(rlzoo.UsageError, match=message):
        cases_of(text)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["smok"], "Did you mean 'smoke'?"),
        (["smoke", "--jobs", 0], "jobs must be from 1"),
        (["smoke", "--seeds", 0], "seeds must be from 1"),
        (["smoke", "--output_dir", "file/out"], "cannot be used as --output_dir"),
    ],
)
def test_a_mistake_in_the_command_is_named(command, arguments, message):
    Path("file").touch()
    status, _, errors = command("benchmark", "--output_dir", "out", *arguments)
    assert status == 2 and message in errors and not Path("out").exists()


def test_a_misspelling_in_any_case_refuses_the_suite_whole(command, done):
    write_suite(
        """[cases.sound]
        [cases.algorithm]
        algorithm = "pop"
        [cases.env]
        env = "CartPol-v1"
        [cases.field]
        gin_param = [
            "Drifter.gama = 1",
        ]
        [cases.unused]
        grid.SAC.tau = [0.1]
        [cases.adapting]
        adaptation_steps = 1
        [cases.untaught]
        preset = "bc_pendulum"
        [cases.heir]
        gin_param = "train.initial_weights = 'nobody'"
        [cases.crowded]
        gin_param = "Rollouts.workers = 99"
        """
    )
    status, output, errors = command("benchmark", "mine", "--output_dir", "out")
    assert status == 2 and output == "" and not list(Path("out").glob("*/"))
    for expected in [
        r"algorithm: mine.toml, line 6: .*'ppo'",
        r"env: mine.toml, line 7: .*'CartPole-v1'",
        r"field: mine.toml, line 11: .*'gamma'",
        r"unused-SAC.tau=0.1: mine.toml, line 14: SAC.tau has no effect",
        r"adapting: .*no meta-learner",
        r"untaught: .*%DEMONSTRATIONS has no value",
        r"heir: .*nobody is not a run",
        r"crowded: .*each worker needs a copy",
    ]:
        assert re.search(f"(?m)^In {expected}", errors), (expected, errors)


def test_a_suite_scores_its_runs_as_train_and_evaluate_would(command, done):
    write_suite(
        """[cases.a]
        seeds = [0, 5]
        grid.Drifter.gamma = [0.5]
        published = { score = 1, source = "A paper" }
        least = -9"""
    )
    status, output, errors = command("benchmark", "mine", "--output_dir", "out")
    alone = rlzoo.train("drift", "Drifter.gamma = 0.5", seed=5)
    assert_same_run(alone, "out/a-Drifter.gamma=0.5/seed5")
    first, second = (score for _, score in sorted(scores("out").items()))
    assert second == {
        **{"format": 1, "suite": "mine", "case": "a-Drifter.gamma=0.5", "preset": "drift"},
        **{
            "method": "drifter Drifter.gamma=0.5",
            "algorithm": "drifter",
            "task": "suite_toys:Walk",
        },
        **{"seed": 5, "steps": 12, "seconds": None, "episodes": 2, "adaptation_steps": None},
        **{"least": -9, "published": {"score": 1, "source": "A paper"}},
        "evaluation": vars(rlzoo.evaluate(alone, 2, seed=5)),
    }
    assert first["evaluation"] != second["evaluation"]
    assert status == 0 and output.split()[-3:] == ["-9.00", "1.00", "ok"]
    assert "[2/2] a-Drifter.gamma=0.5/seed5 scored" in errors


def test_the_least_score_is_for_the_mean_over_seeds():
    def outcome(least):
        fields = {"steps": 2_000, "seconds": 3, "least": least, "published": None}
        return Outcome({"a": [{**fields, "evaluation": {"mean_return": x}} for x in (1, 5)]}, {})

    assert outcome(3).passed and outcome(None).passed and not outcome(3.1).passed
    assert str(outcome(3.1)).splitlines() == [
        "Case  Seeds  Steps  Seconds  Mean  Deviation  Least  Published",
        "a         2  2,000        3  3.00       2.83   3.10             TOO LOW",
    ]


def test_an_edit_costs_only_what_it_changes_and_reuses_nothing_stale(command, done):
    def again(case, *flags):
        done.clear()
        write_suite(f"[cases.a]\n{case}", top="seeds = 1")
        return command("benchmark", "mine", "--output_dir", "out", *flags)

    assert again("")[0] == 0 and done == ["a", "a/seed0"]
    status, output, _ = again("least = 99\nmethod = 'ours'\ngin_param = 'train.eval_every=0 # Off'")
    assert (status, done) == (1, []) and "TOO LOW" in output
    assert scores("out")["a/seed0"]["method"] == "ours"

    assert again("", "--seeds", 2)[0] == 0 and done == ["a", "a/seed1"]
    trained = Path("out/a/seed0/summary.json").stat().st_mtime_ns
    again("episodes = 3")
    assert len(scores("out")["a/seed0"]["evaluation"]["returns"]) == 3
    Path("out/a/seed0/score.json").write_text('{"format": 1, "evalu')
    assert again("")[0] == 0 and done == ["a", "a/seed0"]

    status, _, errors = again("total_steps = 16")
    assert (status, done) == (2, [])
    assert "had train.total_steps = 12; now has train.total_steps = 16" in errors
    assert Path("out/a/seed0/summary.json").stat().st_mtime_ns == trained

    again("")
    for name in ("run.json", "summary.json"):
        Path("out/a/seed0", name).unlink()
    Path("base.gin").write_text(Path("base.gin").read_text() + "Drifter.gamma = 0.1")
    with pytest.raises(rlzoo.UsageError, match=r"now has Drifter\.gamma = 0\.1"):
        rlzoo.benchmark("mine", "out")


def test_scoring_again_loses_no_file_and_needs_no_timing(done):
    def again(episodes):
        write_suite(f"[cases.a]\nepisodes = {episodes}", top="seeds = 1")
        return rlzoo.benchmark("mine", "out")

    again(1)
    run = Path("out/a/seed0")
    (run / "timing.csv").rename(run / "notes.txt")
    assert again(2).scores["a"][0]["steps"] == 12
    shutil.rmtree(run / "checkpoints")
    held = set(run.iterdir())
    assert "cannot be scored again" in again(3).failures["a/seed0"]
    assert again(2).passed and set(run.iterdir()) == held


@pytest.mark.slow
def test_a_report_reads_what_a_suite_writes(done):
    write_suite(
        """[cases.a]
        [cases.elsewhere]
        gin_param = "train.env_kwargs = {}"
        [cases.pupil]
        algorithm = "bc"
        gin_param = ["BC.demonstrations = %DEMONSTRATIONS", "BC.iterations = 1", "BC.samples = 8"]
        demonstrations = { case = "a", episodes = 1 }""",
        top="seeds = 2",
    )
    outcome = rlzoo.benchmark("mine", "out")
    runs, notices = find_runs([Path("out").absolute()])
    cases = {case.name: case for case in gather(runs)[0]}
    assert not notices and {name: case.scores() for name, case in cases.items()} == {
        name: {score["seed"]: score["evaluation"]["mean_return"] for score in by_seed}
        for name, by_seed in outcome.scores.items()
    }
    assert cases["a"].task == cases["pupil"].task != cases["elsewhere"].task
    assert cases["pupil"].settings["BC.demonstrations"] == "'teacher_episodes'"


def test_a_teacher_is_recorded_as_its_pupil_says(done, monkeypatch):
    asked, record = [], work.record
    monkeypatch.setattr(work, "record", lambda *x, **how: (asked.append(how), record(*x, **how)))
    suite = """[cases.a]
        [cases.pupil]
        algorithm = "bc"
        gin_param = ["BC.demonstrations = %DEMONSTRATIONS", "BC.iterations = 1", "BC.samples = 8"]
        demonstrations = { case = "a", episodes = 2, random_episodes = 1, stochastic = true }"""
    write_suite(suite, top="seeds = 1")
    assert rlzoo.benchmark("mine", "out").passed
    assert asked == [{"seed": 0, "episodes": 2, "random_episodes": 1, "stochastic": True}]
    write_suite(suite.replace("true", "false"), top="seeds = 1")
    with pytest.raises(rlzoo.UsageError, match="sampled actions in the demonstrations"):
        rlzoo.benchmark("mine", "out")


def test_a_folder_that_no_suite_made_is_left_alone(done):
    write_suite("[cases.a]")
    Path("out/a/seed1").mkdir(parents=True)
    Path("out/a/seed1/notes.txt").touch()
    with pytest.raises(rlzoo.UsageError, match="seed1 has no readable case"):
        rlzoo.benchmark("mine", "out")
    assert Path("out/a/seed1/notes.txt").exists() and not done


@pytest.mark.slow
def test_a_failure_stops_no_other_run_and_is_forgotten_once_mended(command, done):
    def suite(raising):
        return f"""[cases.raising]
        gin_param = "train.env_kwargs = {{'control': '{raising}'}}"
        [cases.pupil]
        algorithm = "bc"
        gin_param = ["BC.demonstrations = %DEMONSTRATIONS", "BC.iterations = 1", "BC.samples = 8"]
        demonstrations = {{ case = "raising", episodes = 1 }}
        [cases.unmakeable]
        gin_param = "train.env_kwargs = {{'control': 'worse'}}"
        [cases.sound]"""

    for order in map(Path, ["bad/raise", "worse/unmakeable"]):
        order.parent.mkdir()
        order.touch()
    write_suite(suite("bad"), top="seeds = 1")
    status, output, _ = command("benchmark", "mine", "--output_dir", "out")
    assert status == 1 and list(scores("out")) == ["sound/seed0"] and output.count("FAILED") == 3
    for case, cause in {
        "raising": "ZeroDivisionError: out of luck",
        "pupil": "Its demonstrations were to come from raising/seed0, which failed.",
        "unmakeable": "LookupError: no such level",
    }.items():
        assert Path("out", case, "seed0.failed.txt").read_text().splitlines()[-1] == cause
        assert f"{case}/seed0 failed: {cause}" in output
    assert "suite_toys.py" in Path("out/raising/seed0.failed.txt").read_text()

    Path("worse/unmakeable").unlink()
    write_suite(suite("control"), top="seeds = 1")
    assert rlzoo.benchmark("mine", "out").passed and not list(Path("out").glob("*/*.txt"))
    assert "'bad'" in Path("out/raising/.seed0.old1/resolved.gin").read_text()

    # A run with demonstrations goes on in a folder that has moved.
    before = scores("out")
    shutil.move("out", "moved")
    for name in ("score.json", "summary.json"):
        Path("moved/pupil/seed0", name).unlink()
    assert rlzoo.benchmark("mine", "moved").passed and scores("moved") == before


class Noted:
    """A process that only notes its jobs. `meeting` makes it keep step with others."""

    def __init__(self, threads, meeting=None, lost=False):
        self.threads, self.meeting, self.lost, self.jobs, self.open = (
            threads,
            meeting,
            lost,
            [],
            True,
        )

    def execute(self, job):
        self.jobs.append(job.name)
        if self.meeting:
            self.meeting.wait(30)
        if self.lost:
            raise pool.Lost("Gone.")
        return self.threads

    def close(self):
        self.open = False

    interrupt = close


def shared_out(jobs, size=1, attempts=1, **options):
    started = []

    def start(threads):
        started.append(Noted(threads, **options))
        return started[-1]

    workers = pool.Pool(start, size, attempts)
    answers = dict(workers.answers(jobs))
    workers.close()
    assert not any(process.open for process in started)
    return answers, sorted(process.jobs for process in started)


def test_workers_keep_to_their_own_case_and_their_thread_count(monkeypatch):
    a, b, c = cases_of("algorithm = 'ppo'\n[cases.a]\n[cases.b]\n[cases.c]")
    jobs = [Job(case, seed) for case in (a, b) for seed in (0, 1)]
    _, started = shared_out(jobs, size=2, meeting=threading.Barrier(2))
    assert started == [["a/seed0", "a/seed1"], ["b/seed0", "b/seed1"]]

    answers, started = shared_out([Job(a, 0), Job(b, 0, threads=2, cores=2), Job(c, 0)])
    assert all(job.threads == threads for job, threads in answers.items()) and len(started) == 3

    monkeypatch.setattr(pool, "CASES_PER_PROCESS", 2)
    _, started = shared_out([Job(a, 0), Job(b, 0), Job(c, 0), Job(b, 1)])
    assert started == [["a/seed0", "b/seed0", "b/seed1"], ["c/seed0"]]


def test_a_pupil_waits_for_its_teacher_and_attempts_are_limited():
    a, b = cases_of(
        "algorithm = 'bc'\n[cases.a]\n[cases.b]\ndemonstrations = { case = 'a', episodes = 1 }"
    )
    assert shared_out([Job(b, 0), Job(a, 0)], size=2)[1] == [["a/seed0", "b/seed0"]]
    answers, started = shared_out([Job(a, 0)], attempts=3, lost=True)
    assert answers == {Job(a, 0): Failure("Gone.", may_pass=True)} and len(started) == 3


@pytest.mark.slow
def test_killed_interrupted_and_crashing_it_ends_the_same_with_no_orphans(spawn, command, done):
    control = write_suite("[cases.a]", top="seeds = 2\ntotal_steps = 96")
    assert rlzoo.benchmark("mine", "whole").passed
    start = ["benchmark", "mine", "--output_dir", "out"]
    (control / "dawdle").touch()

    process = spawn(*start, "--jobs", 2)
    for run in ("out/a/seed0", "out/a/seed1"):
        wait_for_checkpoint(process, run)
    status, _, errors = command(*start)
    assert status == 2 and "Another benchmark or study is running in out" in errors
    assert len(psutil.Process(process.pid).children()) == 2
    process.kill()
    # The workers hold its standard error, so this also waits for them.
    process.communicate(timeout=60)
    assert not scores("out")

    # The first run's process dies, and the second run is interrupted as from a terminal.
    (control / "die").touch()
    process = spawn(*start, start_new_session=True)
    wait_for_checkpoint(process, "out/a/seed1", after=newest_checkpoint("out/a/seed1"))
    os.killpg(process.pid, signal.SIGINT)
    _, errors = process.communicate(timeout=60)
    assert process.returncode == 130 and "Traceback" not in errors
    assert newest_checkpoint("out/a/seed1") == int(rows("out/a/seed1")[-1]["step"]) < 96
    (failure,) = Path("out/a").glob("*.failed.txt")
    assert failure.name == "seed0.failed.txt" and "signal 9" in failure.read_text()

    (control / "dawdle").unlink()
    assert rlzoo.benchmark("mine", "out").passed and scores("out") == scores("whole")
    for seed in ("seed0", "seed1"):
        assert_same_run(f"out/a/{seed}", f"whole/a/{seed}")
        assert len(list(Path("out/a", seed).glob("events.*"))) > 1

    script = f"""
import subprocess, sys, rlzoo.cli
del subprocess.Popen
assert rlzoo.cli.main({start}) == 0 and "tensorflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)

import csv
import html
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rliable import metrics

import rlzoo
from rlzoo.tools.report import tables
from rlzoo.tools.report.cases import gather
from rlzoo.tools.report.comparisons import compare, scales
from rlzoo.tools.report.discovery import existing, find_runs
from rlzoo.tools.report.estimates import band, interquartile_mean, probability_of_improvement
from rlzoo.tools.report.formats import Table
from rlzoo.tools.report.report_files import save
from rlzoo.tools.report.run_data import printable

SCRIPT, FORMULA, LABEL = "<script>alert(1)<", "=1+1", "_é $\\no$ a|b"
PAGE = '<meta name="generator" content="rlzoo report">'


def write_run(path, seed=0, rows="100,1\n200,3", *, columns="eval/return", finished=True, **gin):
    """Its nth row is logged after n seconds."""
    path = Path(path)
    path.mkdir(parents=True)
    steps = [int(row.partition(",")[0]) for row in rows.splitlines()]
    bindings = {"train.algorithm": "ppo", "train.env": "Toy-v0", "train.seed": seed}
    bindings |= {name if "." in name else f"train.{name}": value for name, value in gin.items()}
    files = {
        "run.json": '{"format_version": 1}',
        "resolved.gin": "\n".join(f"{name} = {value!r}" for name, value in bindings.items()),
        "metrics.csv": f"step,{columns}\n{rows}",
        "timing.csv": "\n".join(["step,seconds", *(f"{s},{n}" for n, s in enumerate(steps, 1))]),
    }
    if finished:
        files["summary.json"] = json.dumps({"step": steps[-1], "seconds": len(steps)})
    for name, text in files.items():
        (path / name).write_text(text + "\n", "utf-8")
    return path


def write_case(path, method, task, scores, *, least=None, published=None, **evaluation):
    for seed, score in enumerate(scores):
        run = write_run(Path(path, f"seed{seed}"), seed, "100,-100\n200,-50", algorithm=method)
        labels = {"suite": "toys", "case": Path(path).name, "method": method, "task": task}
        cited = published and {"score": published, "source": "<b>A paper</b>"}
        facts = {"steps": 200, "seconds": 2.0, "least": least, "published": cited}
        scored = {"mean_return": score, "returns": [score] * 4, **evaluation}
        contents = {"format": 1, **labels, **facts, "evaluation": scored}
        (run / "score.json").write_text(json.dumps(contents))


def read(*folders):
    runs, notices = find_runs([existing(folder) for folder in folders or ["."]])
    cases, shortcomings = gather(runs)
    return cases, [str(notice) for notice in notices + shortcomings]


def read_csv(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def rendered_cells(markdown):
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)
    cells = re.findall(r"<td[^>]*>(.*?)</td>", page)
    assert not any("<" in cell for cell in cells)
    return [html.unescape(cell) for cell in cells]


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    """A suite's output with awkward names, a damaged run and a failed one, after its report."""
    root = tmp_path_factory.mktemp("report") / "my résults"
    by_step = {"mean_return_by_adaptation_step": [-90, -30, -10]}
    write_case(root / SCRIPT, SCRIPT, "../$Toy", [-10, -20, -30], least=-15, published=-12.5)
    write_case(root / FORMULA, LABEL, "../$Toy", [-25, -40, 0], least=-35, **by_step)
    (root / FORMULA / "seed2/metrics.csv").write_text("step,eval/return\n100,<img src=x>\n")
    (root / FORMULA / "seed3.failed.txt").write_text("Traceback\nRunError: a NaN reward\n\n")
    with (root / SCRIPT / "seed0/resolved.gin").open("a") as file:
        file.write("import trap\n")
    (root / "trap.py").write_text("raise SystemExit('A run folder was imported from.')")
    assert rlzoo.report(root) == root / "report.html"
    return root


@pytest.mark.slow
def test_scores_stand_beside_published_ones(suite):
    ours, theirs = read_csv(suite / "report_files/scores.csv")
    names = "Mean", "Spread", "Seeds", "Seed 0", "Seed 2", "Least", "Published", "Steps", "Seconds"
    assert [float(ours[name]) for name in names] == [-20, 10, 3, -10, -30, -15, -12.5, 200, 2]
    assert (ours["Met"], theirs["Met"]) == ("no", "by the seeds that were scored")
    assert ours["Score from"] == "4 new episodes"
    assert (theirs["Case"], theirs["Mean"], theirs["Seed 2"]) == ("'=1+1", "-32.5", "")
    markdown = (suite / "report_files/scores.md").read_text("utf-8")
    row = [SCRIPT, "../$Toy", "200", "-20", "10", "-10, -20, -30", "3", "-15", "-12.5", "2"]
    assert rendered_cells(markdown)[:11] == [*row, FORMULA]
    assert "Short of the mark: &lt;script" in markdown
    assert "seed3 (failed): RunError: a NaN reward" in markdown


def test_a_least_score_is_met_outright_only_with_every_seed():
    for case in ("short", "whole"):
        write_case(case, case, "Toy", [1, 2], least=1)
    Path("short/seed2.failed.txt").write_text("Out of memory")
    runs, notices = find_runs([existing(".")])
    met = [row["Met"] for row in tables.scores(gather(runs)[0], notices).rows]
    assert met == ["by the seeds that were scored", "yes"]


def test_the_other_tables_hold_worked_numbers(suite):
    def column(table, name):
        return [float(row[name]) for row in read_csv(suite / f"report_files/{table}.csv")]

    # Runs began at -100, and the best ended at -10.
    assert column("iqm", "IQM") == pytest.approx([80 / 90, 67.5 / 90])
    assert column("improvement", "Probability") == pytest.approx([5 / 6])
    assert column("adaptation", "Mean") == [-90, -30, -10]
    assert column("curves", "X")[:4] == [100, 200, 1, 2]


def test_figures_are_files_with_plain_names_and_literal_labels(suite):
    curves = "evaluation-by-seconds", "evaluation-by-steps"
    kinds = "adaptation", *curves, "improvement", "iqm", "scores"
    for extension, start in {"pdf": b"%PDF", "png": b"\x89PNG", "svg": b"<?xml"}.items():
        paths = sorted(suite.glob(f"report_files/*.{extension}"))
        assert [path.stem for path in paths] == [f"{kind}-toy" for kind in kinds]
        assert all(path.read_bytes().startswith(start) for path in paths)
    svg = ElementTree.parse(suite / "report_files/evaluation-by-steps-toy.svg")
    texts = set(svg.getroot().itertext())
    assert {"../$Toy", f"{SCRIPT}, n=3", f"{LABEL}, n=2"} <= texts


@pytest.mark.slow
def test_another_process_writes_the_same_bytes_without_tensorflow(suite):
    def contents(root):
        return {
            p.name: p.read_bytes() for p in [root / "report.html", *root.glob("report_files/*")]
        }

    moved = Path(shutil.copytree(suite, "moved", ignore=shutil.ignore_patterns("report*")))
    (moved / "matplotlibrc").write_text("lines.linewidth: 9\ntext.usetex: True")
    code = "import sys, rlzoo.cli; sys.exit(rlzoo.cli.main() or 'tensorflow' in sys.modules)"
    line = [sys.executable, "-c", code, "report", ".", FORMULA, "."]
    done = subprocess.run(line, cwd=moved, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "report.html\n"), done.stderr
    assert done.stderr.splitlines() == [
        "=1+1/seed2 (damaged): metrics.csv, line 2: '<img src=x>' is not a finite number.",
        "=1+1/seed3 (failed): RunError: a NaN reward",
    ]
    assert contents(moved) == contents(suite)


PROBE = """<meta charset="utf-8">
<iframe src="report.html" width="1400"></iframe><iframe src="report.html" width="360"></iframe>
<script>
onload = () => document.body.textContent = JSON.stringify([frames[0], frames[1]].map(frame => {
  const page = frame.document, all = selector => [...page.querySelectorAll(selector)];
  return {
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    pictures: all("img").map(image => image.naturalWidth && image.width),
    foreign: all("script, td *, [src]:not([src^='data:'])").length,
    cells: all("td").map(cell => cell.textContent),
    sections: all("nav a").map(link => page.querySelector(link.hash).id),
    files: all(".files a").map(link => link.getAttribute("href")),
  };
}));
</script>"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_works_alone_and_offline_in_a_browser(suite, tmp_path):
    shutil.copy(suite / "report.html", tmp_path)
    Path("probe.html").write_text(PROBE)
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *("--host-resolver-rules=MAP * ~NOTFOUND", "--allow-file-access-from-files"),
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    line = ["chromium", *flags, "--dump-dom", (tmp_path / "probe.html").as_uri()]
    dom = subprocess.run(line, capture_output=True, encoding="utf-8", timeout=120, check=True)
    desktop, phone = json.loads(html.unescape(re.search("<body>(.*)</body>", dom.stdout)[1]))
    written = {f"report_files/{path.name}" for path in suite.glob("report_files/[!.]*")}
    for seen in desktop, phone:
        assert (seen["overflow"], seen["foreign"]) == (0, 0)
        assert len(seen["pictures"]) == 6 and min(seen["pictures"]) > 250
        assert {SCRIPT, FORMULA, LABEL, "=1+1/seed2", "-12.5"} <= set(seen["cells"])
        assert len(seen["sections"]) == 6
        assert set(seen["files"]) == written


@pytest.mark.slow
def test_a_real_run_is_reported(command):
    small = ["Rollouts.num_envs = 1", "Rollouts.steps = 50", "train.eval_episodes = 1"]
    settings = {"algorithm": "vpg", "env": "CartPole-v1", "total_steps": 100, "compile": False}
    result = rlzoo.train(gin_param=small, run_dir="run", seed=3, **settings)
    assert command("report", "run") == (0, f"{Path('run', 'report.html')}\n", "")
    (row,) = read_csv("run/report_files/scores.csv")
    assert (row["Case"], row["Method"], row["Environment"]) == ("run", "vpg", "CartPole-v1")
    assert (float(row["Seed 3"]), row["Steps"]) == (result.metrics["eval/return"], "100")
    assert len(list(Path("run/report_files").glob("*-by-*.pdf"))) == 4
    assert "gets no interval" in Path("run/report.html").read_text("utf-8")


def test_runs_that_differ_only_in_seed_are_one_case():
    for seed in 0, 1:
        write_run(f"deep/down/low_seed{seed}", seed, checkpoint_seconds=seed, **{"PPO.gamma": 0.9})
        write_run(f"high/{seed}", seed, **{"PPO.gamma": 0.99, "wrap.size": 3})
    write_run("big", env_kwargs={"size": 9}, algorithm="sac")
    write_run("small", env_kwargs={}, algorithm="sac")
    Path("alias").symlink_to("high/1")
    Path("high/loop").symlink_to("..")
    cases, notices = read(".", "high", "high/1", "./deep/../high")
    assert not notices
    assert [(case.name, case.method, case.task, len(case.runs)) for case in cases] == [
        ("deep/down/low", "ppo (gamma=0.9)", "Toy-v0", 2),
        ("high", "ppo (gamma=0.99)", "Toy-v0", 2),
        ("small", "sac", "Toy-v0", 1),
        ("big", "sac", "Toy-v0 {'size': 9}", 1),
    ]
    assert {part: t.shown() for part, t in tables.settings_by_part(cases[:2]).items()} == {
        "PPO": [["deep/down/low", "0.9"], ["high", "0.99"]],
        "wrap": [["high", "3"]],
    }


def test_a_seed_never_counts_twice():
    write_run("before/seed0", finished=False)
    write_run("before/seed0_2")
    write_run("after/seed0")
    write_case("old/a", "sac", "Other", [1, 2])
    write_case("new/a", "sac", "Other", [3, 4])
    cases, notices = read()
    assert [(case.method, [run.name for run in case.runs]) for case in cases] == [
        ("sac (new)", ["new/a/seed0", "new/a/seed1"]),
        ("sac (old)", ["old/a/seed0", "old/a/seed1"]),
        ("ppo (after/seed0)", ["after/seed0"]),
        ("ppo (before/seed0_2)", ["before/seed0_2"]),
    ]
    assert [notice.partition(":")[0] for notice in notices] == ["before/seed0 (repeated)"]


def test_unfinished_and_unscored_seeds_stay_out_of_the_scores():
    write_case("a", "ppo", "Toy-v0", [7, 8])
    write_run("a/seed2", 2)
    with (write_run("a/seed3", 3, "100,1", finished=False) / "metrics.csv").open("a") as file:
        file.write("200,-")
    write_run("b", algorithm="sac", finished=False)
    (a, b), notices = read()
    assert (a.scores(), len(a.runs), b.scores()) == ({0: 7, 1: 8}, 4, {0: 3})
    states = [notice.partition(":")[0] for notice in notices]
    assert states == ["a/seed2 (unscored)", "a/seed3 (unfinished)", "b (unfinished)"]
    assert tables.scores([b], []).rows[0]["Score from"] == "last evaluation, unfinished"
    assert [list(comparison.means) for comparison in compare([a, b])] == [["ppo"]]


def test_a_score_is_dropped_once_the_run_has_trained_on():
    write_case("a", "ppo", "Toy-v0", [7])
    for name in "metrics.csv", "summary.json":
        shutil.copy(write_run(f".{name}", rows="100,1\n900,5") / name, "a/seed0")
    (case,), _ = read()
    assert (case.scores(), case.runs[0].basis) == ({0: 5}, "last evaluation")


def test_each_family_has_its_final_scores():
    rising = "\n".join(f"{step},{step}" for step in range(1, 21))
    write_run("a", rows=rising, columns="episode/return", algorithm="a")
    write_run("b", rows="9,2,1,3", columns="eval/return,eval/return/x,eval/return/y", algorithm="b")
    write_run("c", rows="9,4,1,4", columns="eval/return,eval/return_0,eval/return_1", algorithm="c")
    write_run("d", rows="5,1,\n9,,\n9,2,\n9,6,1", columns="eval/return,eval/purity", algorithm="d")
    write_run("e", rows="0,0.5", columns="train/loss", algorithm="e")
    write_case("f", "f", "Toy-v0", [1], mean_return_by_agent={"z": 5}, purity=0.5, cut_off=0)
    cases, notices = read()
    assert [case.scores().get(0) for case in cases] == [19.5, 2, 4, 6, None, 1]
    assert cases[0].runs[0].basis == "last training returns"
    others = [(row["Score"], row["Mean"]) for row in tables.other_scores(cases).rows]
    assert others == [
        ("return/x", 1),
        ("return/y", 3),
        ("purity", 1),
        ("return/z", 5),
        ("purity", 0.5),
    ]
    assert cases[2].adaptation() == [{0: 1}, {0: 4}]
    assert cases[3].runs[0].curve("evaluation", "steps").tolist() == [[5, 1], [9, 6]]
    assert cases[3].runs[0].curve("evaluation", "seconds").tolist() == [[1, 1], [3, 2], [4, 6]]
    assert notices == ["e (unscored): It logged no return."]


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("run.json", None, "It is not a run: it has no run.json"),
        ("run.json", b'{"format_version": 9}', "It has format version 9"),
        ("resolved.gin", None, "It has lost its resolved.gin"),
        ("resolved.gin", b"", "resolved.gin lacks"),
        ("resolved.gin", b"train.seed = open('x', 'w')", "resolved.gin, line 1: syntax error"),
        ("metrics.csv", None, "metrics.csv cannot be read"),
        ("metrics.csv", b"\xff\x00", "metrics.csv cannot be read: it is not UTF-8"),
        ("metrics.csv", b"", "metrics.csv, line 1: there is no column 'step'"),
        ("metrics.csv", b"step,eval/return\n100,1\n", "metrics.csv ends at step 100 of 200"),
        ("metrics.csv", b"step,eval/return\n100,1\n200", "metrics.csv, line 3: the row has 1"),
        ("metrics.csv", b"step,eval/return\n200,nan\n", "metrics.csv, line 2: 'nan' is not"),
        ("metrics.csv", b"step,eval/return\n300,1\n200,1\n", "metrics.csv, line 3: the step is"),
        ("summary.json", b"[]", "summary.json cannot be read"),
        ("score.json", b'{"format": 1, "st', "score.json cannot be read"),
        ("score.json", b'{"format": 1}', "score.json lacks 'steps'"),
        ("score.json", b'{"format": 2}', "score.json cannot be read: it has format 2"),
    ],
)
def test_a_damaged_run_is_named_and_the_rest_are_kept(name, contents, cause):
    write_case("a", "ppo", "Toy-v0", [1, 2])
    path = Path("a/seed0", name)
    path.unlink() if contents is None else path.write_bytes(contents)
    (case,), (notice,) = read()
    assert case.scores() == {1: 2}
    assert notice.startswith(f"a/seed0 (damaged): {cause}")


def test_lost_times_cost_only_the_curves_over_time():
    (write_run("a") / "timing.csv").write_text("junk")
    (case,), notices = read()
    assert (case.scores(), case.runs[0].curve("evaluation", "seconds").size) == ({0: 3}, 0)
    assert notices == ["a (untimed): Its timing.csv is missing or damaged."]


def test_files_saved_on_windows_read_the_same():
    write_case("a", "ppo", "Toy-v0", [1])
    before = tables.scores(read()[0], [])
    for path in Path("a/seed0").iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    cases, notices = read()
    assert (tables.scores(cases, []), notices) == (before, [])


def test_folders_with_nothing_to_show_are_refused(command):
    Path("runs").mkdir()
    status, _, errors = command("report", "rusn")
    assert status == 2 and "Did you mean 'runs'?" in errors
    Path("runs/seed0.failed.txt").write_text("Out of memory")
    status, _, errors = command("report", "runs")
    assert status == 2 and "no run to show" in errors and "seed0 (failed): Out of memory" in errors
    assert os.listdir("runs") == ["seed0.failed.txt"]


def test_a_report_replaces_its_own_files_and_no_others(tmp_path):
    save(tmp_path, PAGE, {"old.csv": b"1", "both.csv": b"1"})
    Path("report_files/mine.csv").write_text("mine")
    Path("outside").write_text("mine")
    with open("report_files/.written", "a") as file:
        file.write("../outside\n")
    save(tmp_path, PAGE, {"both.csv": b"2"})
    left = {path.name: path.read_text() for path in Path("report_files").glob("*.csv")}
    assert left == {"both.csv": "2", "mine.csv": "mine"} and Path("outside").exists()
    with pytest.raises(rlzoo.UsageError, match=r"mine\.csv is in the way"):
        save(tmp_path, PAGE, {"mine.csv": b"3"})
    Path("report.html").write_text("mine")
    with pytest.raises(rlzoo.UsageError, match=r"report\.html is in the way"):
        save(tmp_path, PAGE, {})
    assert Path("report.html").read_text() == Path("report_files/mine.csv").read_text() == "mine"


@given(st.text("<>&;=+-@|\\`*_[]()!#$~\"', \n\x00aé1", max_size=12).map(printable))
def test_any_name_stays_text(name):
    name = f"{name}x".strip()
    table = Table([{"Case": name, "Mean": -1.5, "Setting": "-1e-05"}])
    assert rendered_cells(table.markdown()) == [name, "-1.5", "-1e-05"]
    _, (text, *numbers) = csv.reader(table.csv().splitlines())
    assert text == (f"'{name}" if name[0] in "=+-@" else name)
    assert numbers == ["-1.5", "-1e-05"]


@given(st.integers(1, 6), st.integers(1, 6), st.integers(1, 3), st.integers(0, 1000))
def test_estimates_are_those_of_rliable(our_seeds, their_seeds, tasks, seed):
    rng = np.random.default_rng(seed)
    ours, theirs = (
        rng.integers(-3, 3, (our_seeds, tasks)),
        rng.integers(-3, 3, (their_seeds, tasks)),
    )
    assert interquartile_mean(list(ours.T)).value == pytest.approx(metrics.aggregate_iqm(ours))
    expected = metrics.probability_of_improvement(ours, theirs)
    assert probability_of_improvement(list(ours.T), list(theirs.T)).value == pytest.approx(expected)


def test_intervals_resample_seeds_within_each_task():
    # Tasks differ and seeds do not, so only a bootstrap that mixes tasks would find any doubt.
    assert interquartile_mean([np.zeros(2), np.ones(6)]) == pytest.approx((0.5, 0.5, 0.5))
    # The resampled mean of 0 and 1 is 0 a quarter of the time, and 1 another quarter.
    assert interquartile_mean([np.array([0.0, 1.0])]) == (0.5, 0, 1)
    assert interquartile_mean([np.array([3.0]), np.array([3.0, 3.0])]) == (3, None, None)
    # Of ten seeds that each win half the time, 2 to 8 do in 95% of resamples.
    assert probability_of_improvement([np.arange(10)], [np.full(2, 4.5)]) == (0.5, 0.2, 0.8)


def test_a_band_holds_finished_seeds_and_drops_unfinished_ones():
    curves = [[[0, 0], [4, 4]], [[1, 3], [2, 6]], [[0, 0], [1, 2], [2, 1]]]
    joined = band([np.array(curve, float) for curve in curves], [True, True, False])
    assert (joined.x.tolist(), joined.seeds.tolist()) == ([1, 2, 4], [3, 3, 2])
    assert np.array([joined.low, joined.mean, joined.high]).tolist() == [
        [1, 1, 4],
        [2, 3, 5],
        [3, 6, 6],
    ]


def test_scores_against_a_random_player_are_not_compared_with_those_of_self_play():
    write_run("a", rows="100,0", algorithm="ippo")
    write_run("b", rows="100,1,0.9", columns="eval/return,eval/win_rate", algorithm="mappo")
    assert [case.task for case in read()[0]] == ["Toy-v0", "Toy-v0 against a random player"]


def test_methods_are_compared_on_the_tasks_that_they_share():
    for method, task, scores in [
        ("a", "Cost", [-60, -60]),
        ("b", "Cost", [-20, -20]),
        ("c", "Cost", [-180, -180]),
        ("a", "Gain", [900, 900]),
        ("b", "Gain", [650, 650]),
        ("d", "Alone", [1, 2]),
    ]:
        write_case(f"{method}_{task}", method, task, scores)
    cases, _ = read()
    assert scales(cases) == {"Alone": (-100, 2), "Cost": (-180, -20), "Gain": (-100, 900)}
    both, cost = compare(cases)
    assert (both.tasks, cost.tasks) == (("Cost", "Gain"), ("Cost",))
    assert {method: mean.value for method, mean in both.means.items()} == {"a": 0.875, "b": 0.875}
    assert list(cost.means) == ["b", "a", "c"]
    assert {pair: p.value for pair, p in both.improvements.items()} == {("a", "b"): 0.5}
    assert {pair: p.value for pair, p in cost.improvements.items()} == {
        ("b", "c"): 1,
        ("a", "c"): 1,
    }


def test_in_a_large_sweep_only_the_best_is_paired():
    for score in range(7):
        write_case(f"case{score}", f"m{score}", "Toy-v0", [score])
    (comparison,) = compare(read()[0])
    assert list(comparison.improvements) == [("m6", f"m{score}") for score in range(5, -1, -1)]

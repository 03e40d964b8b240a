"""A report's metric, labels, titles and smoothing, and its table in LaTeX."""

import base64
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_reporting import read, read_csv, write_run

import rlzoo
from rlzoo.tools.report.estimates import smoothed
from rlzoo.tools.report.latex import escaped
from rlzoo.tools.report.view import short_labels

COLUMNS = "eval/return,eval/info/cost,info/cost,train/entropy"


@pytest.fixture
def runs():
    for name, cost in {"ppo": 1, "dqn": 4}.items():
        for seed in range(2):
            rows = f"100,1,9,nan,3\n200,2,0,8,2\n300,3,{cost + seed},7,1"
            write_run(f"runs/{name}_seed{seed}", seed, rows, columns=COLUMNS, algorithm=name)


@pytest.mark.slow
def test_a_paper_chooses_its_metric_labels_titles_and_smoothing(runs, command):
    labels = (
        "--label",
        "ppo",
        "Ours & 100%",
        "--label",
        "cost",
        "Cost ($)",
        "--title",
        "Toy-v0",
        "Shop",
    )
    assert (
        command("report", "runs", "--metric", "cost", "--minimize", "--smoothing", 3, *labels)[0]
        == 0
    )
    files = Path("runs/report_files")
    assert {row["Method"]: row["Mean"] for row in read_csv(files / "scores.csv")} == {
        "Ours & 100%": "1.5",
        "dqn": "4.5",
    }
    assert read_csv(files / "iqm.csv")[0]["Method"] == "Ours & 100%"
    curve = [
        x for x in read_csv(files / "curves.csv") if (x["Case"], x["Axis"]) == ("ppo", "steps")
    ]
    assert [float(x["Mean"]) for x in curve] == [9, 3.5, 1.5, 8, 7]
    figure = (files / "evaluation-by-steps-toy-v0.svg").read_text("utf-8")
    assert all(f">{text}<" in figure for text in ("Shop", "Ours &amp; 100%", "Cost ($), n=2"))
    table = (files / "scores.tex").read_text("utf-8").splitlines()
    assert table[3] == r"Environment & Method & Cost (\$) & Seeds & Steps \\"
    assert table[6] == r"Shop & Ours \& 100\% & $1.5$ $\pm$ $0.71$ & 2 & $300$ \\"

    page = Path("runs/report.html").read_text("utf-8").partition('id="curves"')[2]
    main, *small = (base64.b64decode(x).decode() for x in re.findall(r"base64,([^\"]+)", page)[:4])
    assert 'width="540pt"' in main and ">dqn<" in main and not any(">dqn<" in x for x in small)


@pytest.mark.slow
def test_any_column_can_be_drawn_and_the_runs_own_metric_is_the_default():
    write_run("runs/a", rows="100,1,9,2,3\n200,2,5,8,2", columns=COLUMNS, metric="cost")
    for metric, mean in [(None, 5), ("train/entropy", 2)]:
        rlzoo.report("runs", metric=metric)
        assert float(read_csv("runs/report_files/scores.csv")[0]["Mean"]) == mean


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "cots"}, "Did you mean 'cost'"),
        ({"labels": {"pop": "A"}}, "Did you mean 'ppo'"),
        ({"labels": {"ppo": "dqn"}}, "a label of its own"),
        ({"titles": {"Toy": "A"}}, "Toy-v0"),
        ({"smoothing": 0.9}, "number of rows"),
    ],
)
def test_a_choice_that_fits_nothing_is_refused(options, message, runs):
    with pytest.raises(rlzoo.UsageError, match=message):
        rlzoo.report("runs", **options)


def test_labels_are_shortened_only_as_far_as_they_still_differ():
    for name in "abc":
        write_run(name, algorithm=name)
    cases, _ = read()
    methods = [
        f"ppo PPO.learning_rate={x} PPO.entropy_coefficient=0.01" for x in (0.00123456, 0.02, 1)
    ]
    for case, method in zip(cases, methods, strict=True):
        case.method = method
    assert short_labels(cases)[methods[0]] == "ppo lr=0.00123 entropy_coef=0.01"
    cases[1].method = methods[0].replace("456", "457")
    assert short_labels(cases)[methods[0]] == "ppo lr=0.00123456 entropy_coef=0.01"


def test_smoothing_is_centred_and_keeps_the_ends():
    curve = np.array([[0, 0], [1, 9], [2, 0], [3, 6], [4, 5]], float)
    assert smoothed(curve, 5)[:, 1].tolist() == pytest.approx([0, 3, 4, 11 / 3, 5])


@given(st.text("\\{}$&%#_^~[]*<>|-ab "))
def test_text_stays_text_in_latex(text):
    rest = re.sub(r"\\text[a-z]+\{\}|\\[&%$#_{}]|\{[\[\]*]?\}", "", escaped(text))
    assert set(rest) <= set("-ab ") and "--" not in escaped(text)

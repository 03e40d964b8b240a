"""Suites that are scored by a key of `info`, and what their runs ask of a cluster."""

import re
from pathlib import Path
from unittest import mock

import pytest
from suite_toys import Inline
from toys import rows

import rlzoo
from rlzoo.tools.benchmark import cluster, runner, work
from rlzoo.tools.benchmark.suite_file import read_suite

TOP = """algorithm = "probe"
env = "lab_toys:Shop"
total_steps = 4
seeds = 1
episodes = 2
gin_param = ["import toys", "train.compile = False"]
"""


def run(cases):
    Path("mine.toml").write_text(TOP + cases)
    with mock.patch.object(runner, "LocalProcess", lambda root, cores: Inline(root)):
        return rlzoo.benchmark("mine", "out")


def test_marks_and_tables_go_by_the_metric_which_can_be_chosen_afterwards():
    assert run("[cases.a]\nleast = 2").passed
    outcome = run("""
        [cases.a]
        metric = "fill_rate"
        least = 0.6
        [cases.b]
        metric = "fill_rate"
        most = 0.5
        method = "b"
        [cases.c]
        gin_param = "train.metric = 'length'"
        most = 1.5
        [cases.d]
        metric = "absent"
    """)
    head, a, b, c, d = str(outcome).splitlines()[:5]
    assert head.split()[4:] == [
        "Metric",
        "Mean",
        "Deviation",
        "Least",
        "Most",
        "Published",
        "return",
        "info/is_success",
    ]
    assert re.search(r"fill_rate +0\.500 +0\.600 +2\.00 +0\.500 +TOO LOW$", a) and b.endswith("ok")
    assert "length" in c and c.endswith("TOO HIGH") and d.endswith("FAILED")
    assert "no 'absent'" in outcome.failures["d/seed0"]
    assert rows("out/b/seed0")[0]["eval/info/fill_rate"] == "0.5"


@pytest.mark.parametrize(("largest", "reserved"), [(8, 5), (4, 4), (0, 5)])
def test_a_run_on_ray_reserves_its_threads_and_workers_as_far_as_a_node_has_them(largest, reserved):
    Path("mine.toml").write_text(
        TOP
        + '[cases.a]\ngin_param = ["train.threads = 2", "Rollouts.num_envs = 3",'
        + '"Rollouts.workers = 3"]'
    )
    facts, ray = work.check(read_suite("mine").cases[0]), mock.Mock()
    ray.nodes.return_value = [{"Alive": True, "Resources": {"CPU": n}} for n in (0, largest)]
    cluster._RayProcess(ray, Path(), facts.cores)
    assert ray.remote().options.call_args.kwargs["num_cpus"] == reserved

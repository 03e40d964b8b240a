"""Trains presets on several seeds, scores each run, and prints a Markdown table.

    python benchmarks/scores.py --output_dir runs/scores ppo_cartpole ppo_pendulum

Finished runs are kept and broken ones resumed, so the command can be repeated.
"""

import argparse
import json
import statistics
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

BY_STEP = "mean_return_by_adaptation_step"


def rlzoo(*arguments: object) -> str:
    command = [sys.executable, "-m", "rlzoo", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{result.stderr}")
    return result.stdout


def score(task: str, seed: int, options: argparse.Namespace) -> dict[str, Any]:
    """`task` is a preset, or `algorithm@environment` for an algorithm's defaults."""
    folder = options.output_dir / f"{task.replace(':', '_')}_seed{seed}"
    result = folder / "evaluation.json"
    if not result.exists():
        algorithm, _, env = task.partition("@")
        what = ["--algorithm", algorithm, "--env", env] if env else ["--gin_file", task]
        bindings = [f"--gin_param={binding}" for binding in options.gin_param]
        if (folder / "run.json").exists():
            rlzoo("resume", folder)
        else:
            rlzoo("train", *what, *bindings, "--seed", seed, "--run_dir", folder)
        flags = ["--episodes", options.episodes, "--seed", seed, "--json"]
        if options.adaptation_steps is not None:
            flags += ["--adaptation_steps", options.adaptation_steps]
        evaluation = rlzoo("evaluate", folder, *flags)
        result.write_text(evaluation)
    return json.loads(result.read_text()) | json.loads((folder / "summary.json").read_text())


def in_order(scores: Iterable[float]) -> str:
    return " > ".join(f"{score:,.2f}" for score in scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", help="presets, or algorithm@environment")
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--seeds", type=lambda text: text.split(","), default="0,1,2")
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--adaptation_steps", type=int)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--gin_param", action="append", default=[])
    options = parser.parse_args()

    with ThreadPoolExecutor(options.jobs) as pool:
        futures = {
            task: [pool.submit(score, task, seed, options) for seed in options.seeds]
            for task in options.tasks
        }
        print("| Task | Steps | Mean | By seed | Seconds a run |\n|---|---|---|---|---|")
        for task, pending in futures.items():
            runs = [future.result() for future in pending]
            scores = [run.get(BY_STEP, [run["mean_return"]]) for run in runs]
            cells = [
                f"`{task}`",
                f"{runs[0]['step']:,}",
                in_order(map(statistics.mean, zip(*scores, strict=True))),
                "; ".join(map(in_order, scores)),
                f"{statistics.median(run['seconds'] for run in runs):,.0f}",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)
            for name in filter(runs[0].__contains__, ("purity", "states_used")):
                values = [run[name] for run in runs]
                by_seed = "; ".join(f"{value:.4g}" for value in values)
                print(f"| {name} | | {statistics.mean(values):.4g} | {by_seed} | |", flush=True)


if __name__ == "__main__":
    main()

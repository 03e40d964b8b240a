"""Times rlzoo beside its peers on the cases in `speed/`, and prints a Markdown table.

    python benchmarks/speed.py --peers PEERS_VENV/bin/python [CASE ...]

Speed is taken between two moments of one run: a fifth of the way in (but after any warm-up), and
its end. Start-up is the time that the run took beyond its learning steps at that speed. rlzoo runs
with its defaults. Each peer is tried with one thread and with two, and the better setting is run
three times, taking turns with the other libraries. The case `commands` times whole processes,
start-up included. Run nothing else meanwhile.
"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import start_up

HERE = Path(__file__).parent
# The steps that each peer takes: enough for several seconds.
PEERS = {
    "ppo_cartpole": {"stable_baselines3": 61_440, "sbx": 61_440},
    "ppo_halfcheetah": {"stable_baselines3": 12_288, "sbx": 12_288},
    "ppo_cartpole_compiled": {"rejax": 512_000},
    "pqn_cartpole_compiled": {"rejax": 1_024_000},
    "ppo_lstm_cartpole": {"sb3_contrib": 12_288},
    "ppo_pong": {"stable_baselines3": 4_096},
    "ppo_pong_envpool": {"stable_baselines3": 4_096},
    "sac_halfcheetah": {"stable_baselines3": 2_000, "sbx": 2_000},
    "crossq_halfcheetah": {"sbx": 1_800},
    "dqn_cartpole": {"stable_baselines3": 15_000, "sbx": 25_000},
    "maml_navigation": {},
    "maddpg_spread": {"agilerl": 8_000},
    "maddpg_spread_compiled": {"agilerl": 8_000},
}
# What the peers run in place of a case.
STAND_INS = {"ppo_pong_envpool": "ppo_pong"}
WARM_UP_STEPS = {"sac_halfcheetah": 1_000, "crossq_halfcheetah": 1_000, "dqn_cartpole": 1_000}
# Some libraries compile at their first update, which must lie before the first moment.
SETTLING_STEPS = 200

Marks = list[tuple[int, float]]


def run(command: list[object], threads: int, pin: bool) -> str:
    """With `pin`, the process is held to `threads` cores: JAX sizes its thread pool by them."""
    cores = sorted(os.sched_getaffinity(0))[: threads if pin else None]
    result = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        cwd=tempfile.gettempdir(),
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    if result.returncode:
        raise SystemExit(result.stderr)
    return result.stdout


def run_rlzoo(case: str, bindings: list[str]) -> Marks:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "rlzoo", "train", "--run_dir", folder]
        command += ["--gin_file", str(HERE.resolve() / "speed" / f"{case}.gin")]
        command += [f"--gin_param={b}" for b in bindings]
        run([*command], 1, pin=False)
        timing = Path(folder, "timing.csv")
        rows = list(csv.DictReader(timing.read_text().splitlines()))
        origin = timing.stat().st_mtime - float(rows[-1]["seconds"])
    return [(int(row["step"]), origin + float(row["seconds"])) for row in rows]


def measure(
    library: str, case: str, threads: int, options: argparse.Namespace
) -> tuple[float, float]:
    """Steps a second, and seconds of start-up."""
    launched = time.time()
    if library == "rlzoo":
        marks = run_rlzoo(case, options.gin_param)
    else:
        steps = PEERS[case][library]
        case = STAND_INS.get(case, case)
        command = [options.peers, HERE.resolve() / "peers.py", library, case, steps, threads]
        marks = json.loads(run(command, threads, pin=library in ("sbx", "rejax")).splitlines()[-1])
    last_step, end = marks[-1]
    warm_up = WARM_UP_STEPS.get(case, 0)
    warm = [mark for mark in marks[:-1] if mark[0] >= max(last_step / 5, warm_up + SETTLING_STEPS)]
    first_step, start = (warm or marks)[0]
    speed = (last_step - first_step) / (end - start)
    print(f"{case}, {library}, {threads} threads: {speed:,.0f} steps/s", file=sys.stderr)
    return speed, end - launched - (last_step - warm_up) / speed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["commands", *PEERS])
    parser.add_argument(
        "--peers", type=os.path.abspath, help="their Python; without it, rlzoo alone"
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--gin_param", action="append", default=[])
    options = parser.parse_args()

    cases = [case for case in options.cases if case != "commands"]
    if cases != options.cases:
        print(start_up.table(options.peers, options.repeats), end="\n\n", flush=True)
    if cases:
        print("| Case | Library | Threads | Steps/s | Range | Start-up (s) | rlzoo's lead |")
        print("|---|---|---|---|---|---|---|")
    for case in cases:
        libraries = ["rlzoo", *(PEERS[case] if options.peers else ())]
        threads, runs = {}, {}
        for library in libraries:
            counts = (1,) if library == "rlzoo" else (1, 2)
            tried = {count: measure(library, case, count, options) for count in counts}
            threads[library] = max(tried, key=tried.__getitem__)
            runs[library] = [tried[threads[library]]]
        for library in libraries * (options.repeats - 1):
            runs[library].append(measure(library, case, threads[library], options))
        ours = statistics.median(speed for speed, _ in runs["rlzoo"])
        for library in libraries:
            speeds, startups = zip(*runs[library], strict=True)
            speed = statistics.median(speeds)
            cells = [
                f"`{case}`",
                library,
                "" if library == "rlzoo" else str(threads[library]),
                f"{speed:,.0f}",
            ]
            cells += [
                f"{min(speeds):,.0f} to {max(speeds):,.0f}",
                f"{statistics.median(startups):.1f}",
            ]
            cells += ["" if library == "rlzoo" else f"{ours / speed:.2f}x"]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

"""Times this checkout against another on cases in their `speed/`, and prints a Markdown table.

    python benchmarks/turns.py OTHER_CHECKOUT CASE [CASE ...]

Both runs stay alive and take turns of a second or more, so that a shared machine's changes of pace
reach both alike. The first two turns, which compile, do not count. Run nothing else meanwhile.
"""

import argparse
import contextlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from subprocess import PIPE
from typing import Any

HERE = Path(__file__).resolve().parent
_WARM_UP_STEPS, _SECONDS = 1_200, 1.0


def take_turns(case: Path) -> None:
    """Prints a turn's steps a second, and waits for a line before the next."""
    import rlzoo

    (total,) = re.findall(r"total_steps = (\S+)", case.read_text())
    since = [_WARM_UP_STEPS, time.perf_counter()]

    def pause(event: Any) -> None:
        steps, seconds = event.step - since[0], time.perf_counter() - since[1]
        if steps > 0 and seconds >= _SECONDS:
            print(steps / seconds, flush=True)
            if not sys.stdin.readline():
                event.stop()
            since[:] = event.step, time.perf_counter()

    with tempfile.TemporaryDirectory() as folder:
        settings = {"total_steps": 10**9, "log_every": max(int(total) // 100, 1), "run_dir": folder}
        rlzoo.train(case, callbacks=[pause], checkpoint_seconds=1e9, **settings)


def speeds(checkouts: list[Path], case: str, turns: int) -> list[list[float]]:
    def start(checkout: Path) -> Any:
        gin = checkout.resolve() / "benchmarks" / "speed" / f"{case}.gin"
        env = {**os.environ, "PYTHONPATH": str(checkout.resolve())}
        command = [sys.executable, "-P", __file__, "--play", str(gin)]
        return subprocess.Popen(command, env=env, stdin=PIPE, stdout=PIPE, text=True)

    with contextlib.ExitStack() as stack:
        runs = [stack.enter_context(start(checkout)) for checkout in checkouts]
        for run in runs:
            run.stdout.readline()
        found: list[list[float]] = [[] for _ in runs]
        for _ in range(1 + turns):
            for run, own in zip(runs, found, strict=True):
                print(file=run.stdin, flush=True)
                own.append(float(run.stdout.readline()))
    return [own[1:] for own in found]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--turns", type=int, default=7)
    options = parser.parse_args()
    print(
        "| Case | The other, steps/s | This one | Ratio | Range of the ratio |\n" + "|---" * 5 + "|"
    )
    for case in options.cases:
        theirs, ours = speeds([options.other, HERE.parent], case, options.turns)
        ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
        cells = [f"`{case}`", *(f"{statistics.median(x):,.0f}" for x in (theirs, ours))]
        cells += [f"{statistics.median(ratios):.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    take_turns(Path(sys.argv[2])) if sys.argv[1:2] == ["--play"] else main()

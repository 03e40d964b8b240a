"""Times a suite on two jobs, again, and on one, then kills it half way and compares the results.

    python benchmarks/suites.py [SUITE] [--seeds N] [--ray_address ADDRESS]

It exits with status 1 unless every way of running gave the same scores and the same metrics.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any


def start(options: argparse.Namespace, output: Path, flags: list[str]) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "rlzoo", "benchmark", options.suite, f"--output_dir={output}"]
    seeds = [f"--seeds={options.seeds}"] if options.seeds else []
    return subprocess.Popen([*command, *seeds, *flags], stdout=sys.stderr)


def timed(options: argparse.Namespace, output: Path, flags: list[str]) -> float:
    started = time.monotonic()
    if status := start(options, output, flags).wait():
        raise SystemExit(f"The suite ended with status {status}.")
    return time.monotonic() - started


def results(output: Path) -> dict[Path, Any]:
    """For each scored run, its metrics and all of its score but the time."""
    return {
        path.relative_to(output): (
            json.loads(path.read_bytes()) | {"seconds": None},
            path.with_name("metrics.csv").read_bytes(),
        )
        for path in output.glob("*/*/score.json")
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", nargs="?", default="smoke")
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--ray_address", help="a running cluster, to compare as well")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        two, one, killed, ray = (Path(scratch, name) for name in ("two", "one", "killed", "ray"))
        # One seed fills the compilation cache, for which the first way would otherwise pay alone.
        timed(options, Path(scratch, "warming"), ["--jobs=2", "--seeds=1"])
        rows = {
            "2 jobs": (two, seconds := timed(options, two, ["--jobs=2"])),
            "The same again": (two, timed(options, two, ["--jobs=2"])),
            "1 job": (one, timed(options, one, ["--jobs=1"])),
        }
        expected = results(two)

        process = start(options, killed, ["--jobs=2"])
        time.sleep(seconds / 2)
        process.kill()
        process.wait()
        label = f"2 jobs, after SIGKILL with {len(results(killed))} of {len(expected)} runs scored"
        rows[label] = killed, timed(options, killed, ["--jobs=2"])
        if options.ray_address:
            rows["Ray"] = ray, timed(options, ray, [f"--ray_address={options.ray_address}"])
        is_same = {name: results(output) == expected for name, (output, _) in rows.items()}

    print(f"| `{options.suite}` | Seconds | Same results |\n|---|---|---|")
    for name, (_, taken) in rows.items():
        print(f"| {name} | {taken:,.1f} | {'yes' if is_same[name] else 'NO'} |")
    print(f"\nTwo jobs are {rows['1 job'][1] / seconds:.2f} times as fast as one.")
    sys.exit(not all(is_same.values()))


if __name__ == "__main__":
    main()

"""Times training with no workers and with two, and checks that both learn the same.

python benchmarks/workers.py
"""

import csv
import statistics
import tempfile
import time
from pathlib import Path

import gymnasium

import rlzoo

REPEATS = 3


class Burning(gymnasium.Wrapper):
    """Keeps a processor busy for 5 ms in each step. Sleeping would overlap even on one core."""

    def step(self, action):
        end = time.thread_time() + 0.005
        while time.thread_time() < end:
            pass
        return self.env.step(action)


CASES = {
    "CartPole with 5 ms a step": {
        "algorithm": "ppo",
        "env": "CartPole-v1",
        "wrappers": [Burning],
        "total_steps": 4 * 512,
    },
    "mpe2's spread": {
        "algorithm": "ippo",
        "env": "mpe2.simple_spread_v4:parallel_env",
        "total_steps": 32 * 512,
    },
    "CartPole": {"algorithm": "ppo", "env": "CartPole-v1", "total_steps": 128 * 512},
}


def measure(settings: dict, workers: int) -> tuple[float, str]:
    """Steps a second from the first row to the last, which leaves start-up out, and the metrics."""
    bindings = ["Rollouts.num_envs = 8", "Rollouts.steps = 64", f"Rollouts.workers = {workers}"]
    with tempfile.TemporaryDirectory() as folder:
        rlzoo.train(None, bindings, run_dir=folder, eval_every=0, **settings)
        first, *_, last = csv.DictReader(Path(folder, "timing.csv").read_text().splitlines())
        steps, seconds = (float(last[name]) - float(first[name]) for name in ("step", "seconds"))
        return steps / seconds, Path(folder, "metrics.csv").read_text()


def main() -> None:
    print(
        "| Environment | No workers (steps/s) | Two workers (steps/s) | Ratio |\n|---|---|---|---|"
    )
    for name, settings in CASES.items():
        runs = [measure(settings, workers) for workers in (0, 2) * REPEATS]
        assert len({metrics for _, metrics in runs}) == 1, f"The metrics differ on {name}."
        alone, shared = (statistics.median(rate for rate, _ in runs[at::2]) for at in (0, 1))
        print(f"| {name} | {alone:,.0f} | {shared:,.0f} | {shared / alone:.2f} |", flush=True)


if __name__ == "__main__":
    main()

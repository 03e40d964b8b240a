"""Times whole commands, as the case `commands` of `speed.py`.

Each figure is the median of some rounds, in each of which every command runs once. A round begins
with an empty cache.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
IMPORT = "Importing TensorFlow alone"


def one_round(peers: str | None) -> dict[str, float]:
    def seconds(cache: str, *command: object) -> float:
        env, start = {**os.environ, "XDG_CACHE_HOME": f"{folder}/{cache}"}, time.perf_counter()
        subprocess.run(
            list(map(str, command)), capture_output=True, check=True, cwd=folder, env=env
        )
        return time.perf_counter() - start

    train = sys.executable, "-m", "rlzoo", "train", "--gin_file", "ppo_cartpole"
    brief = *train, "--total_steps", 256
    other = "--seed", 1, "--gin_param", "PPO.learning_rate = {0: 3e-4, 1: 0}"
    with tempfile.TemporaryDirectory() as folder:
        found = {
            IMPORT: seconds("a", sys.executable, "-c", "import tensorflow"),
            "One iteration of `ppo_cartpole`, the first time": seconds("a", *brief),
            "That again, with another seed and learning rate": seconds("a", *brief, *other),
            "All of `ppo_cartpole`, the first time": seconds("b", *train),
            "That again": seconds("b", *train),
        }
        if peers:
            peer = peers, HERE / "peers.py", "stable_baselines3", "ppo_cartpole_preset", 100_000, 1
            found["The same in Stable-Baselines3, with no evaluations"] = seconds("a", *peer)
    return found


def table(peers: str | None, count: int) -> str:
    rounds = [one_round(peers) for _ in range(count)]
    unit = statistics.median(own[IMPORT] for own in rounds)
    lines = ["| Command | Seconds | Range | Over the import |", "|---|---|---|---|"]
    for name in rounds[0]:
        times = [own[name] for own in rounds]
        middle, spread = statistics.median(times), f"{min(times):.1f} to {max(times):.1f}"
        lines.append(f"| {name} | {middle:.1f} | {spread} | {middle / unit:.2f}x |")
    return "\n".join(lines)

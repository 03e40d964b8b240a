"""Kills runs of every family at random moments, and compares them with unbroken ones.

    python benchmarks/kills.py [CASE ...]

Each run gets SIGKILL several times and is resumed after each. Most kills fall at a random point of
training, which writes a checkpoint five times a second, and the rest in the start-up. A run is the
same if its `metrics.csv` and every array of its last checkpoint are, byte for byte.
"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

NARROW = "MLP.hidden = (32, 32)"
POOL = ["IPPO.opponents = @OpponentPool()", "OpponentPool.snapshot_every = 4_000"]
# For each case: a preset, its steps, and bindings. `dataset` holds episodes of `sac`.
CASES = {
    "ppo, LSTM": ("ppo_memory", 60_000, []),
    "sac": ("sac_pendulum", 8_000, [NARROW]),
    "ppo, GAIL": ("gail_pendulum", 60_000, ["DEMONSTRATIONS = 'dataset'"]),
    "dqn, prioritised": ("dqn_cartpole", 15_000, [NARROW, "DQN.buffer = @PrioritizedReplay()"]),
    "iql": ("iql_pendulum", 15_000, ["train.dataset = 'dataset'"]),
    "td3": ("td3_pendulum", 10_000, [NARROW]),
    "crossq": ("crossq_pendulum", 5_000, ["BatchNormMLP.hidden = (32, 32)"]),
    "rainbow": ("rainbow_cartpole", 10_000, []),
    "dqn, hindsight": ("dqn_bit_flip", 5_000, []),
    "pqn": ("pqn_cartpole", 400_000, []),
    "rl2": ("rl2_bandits", 1_000_000, ["MetaSampler.tasks = 256"]),
    "pearl": ("pearl_point_robot", 20_000, [NARROW]),
    "qmix": ("qmix_spread", 100_000, []),
    "ippo, self-play": ("ippo_kuhn_poker", 80_000, POOL),
    "maml": ("maml_navigation", 400_000, ["MetaSampler.tasks = 5", "MetaSampler.episodes = 10"]),
    "maddpg": ("maddpg_spread", 100_000, ["MADDPG.batch_size = 128"]),
    "mappo": ("mappo_spread", 2_000_000, []),
    "mbpo": ("mbpo_pendulum", 2_000, [NARROW, "MBPO.updates_per_step = 1"]),
    "mb-mpo": ("mb_mpo_pendulum", 12_000, [NARROW, "ModelRollouts.horizon = 20",
                                           "MBMPO.meta_steps = 2"]),
    "model-learning": ("model_learning_columns", 6_000, ["ModelLearning.encoder_updates = 3_000"]),
}  # fmt: skip


def start(folder: Path, *arguments: object) -> subprocess.Popen[str]:
    line = [sys.executable, "-m", "rlzoo", *map(str, arguments)]
    with (folder / "log").open("w") as log:
        return subprocess.Popen(line, cwd=folder, stdout=log, stderr=log, text=True)


def finish(folder: Path, process: subprocess.Popen[str]) -> None:
    if process.wait():
        raise SystemExit((folder / "log").read_text())


def go_on(run: Path, case: str) -> subprocess.Popen[str]:
    if (run / "run.json").exists():
        return start(run.parent, "resume", run.name)
    preset, steps, bindings = CASES[case]
    flags = ["--gin_file", preset, "--total_steps", steps, "--checkpoint_seconds", 0.2]
    flags += [f"--gin_param={binding}" for binding in [*bindings, "train.eval_episodes = 2"]]
    return start(run.parent, "train", "--run_dir", run.name, *flags)


def rows(run: Path) -> int:
    path = run / "metrics.csv"
    return path.read_bytes().count(b"\n") if path.exists() else 0


def wait_for_row(run: Path, process: subprocess.Popen[str], row: int) -> None:
    while rows(run) < row and process.poll() is None:
        time.sleep(0.01)


def contents(run: Path) -> dict[str, bytes]:
    """`tree.json` has the position and the episodes, and names the blocks by their contents."""
    with np.load(max(run.glob("checkpoints/step_*.npz"))) as file:
        held = {name: np.asarray(file[name]).tobytes() for name in file}
    return {**held, "metrics.csv": (run / "metrics.csv").read_bytes()}


def trial(folder: Path, case: str, kills: int, chance: random.Random) -> tuple[list[int], bool]:
    """How many kills fell in start-up, in training and in a write, and if the runs are the same."""
    unbroken, broken = folder / case, folder / f"{case}, killed"
    if "'dataset'" in "".join(CASES[case][2]) and not (folder / "dataset").exists():
        finish(folder, go_on(folder / "teacher", "sac"))
        finish(folder, start(folder, "record", "teacher", "--episodes", 2, "--output", "dataset"))
    began, process = time.monotonic(), go_on(unbroken, case)
    wait_for_row(unbroken, process, 2)
    start_up = time.monotonic() - began
    finish(folder, process)

    counts, same = np.zeros(3, int), True
    # A quick run may end before its last kills, which then go to another.
    while left := kills - counts[:2].sum():
        shutil.rmtree(broken, ignore_errors=True)
        counts += break_up(broken, case, left, rows(unbroken), start_up, chance)
        same &= contents(unbroken) == contents(broken)
    return counts.tolist(), same


def break_up(
    broken: Path, case: str, kills: int, length: int, start_up: float, chance: random.Random
) -> tuple[int, int, int]:
    """Trains a run to its end, with at most so many kills."""
    early = late = in_writes = 0
    for share in sorted(chance.uniform(0, 0.85) for _ in range(kills)):
        process, is_early = go_on(broken, case), chance.random() < 0.2
        if not is_early:
            wait_for_row(broken, process, max(round(share * length), rows(broken) + 1, 2))
        time.sleep(chance.uniform(0, start_up if is_early else 0.1))
        if process.poll() is not None:
            finish(broken.parent, process)
            break
        process.kill()
        process.wait()
        early, late = early + is_early, late + (not is_early)
        in_writes += any(broken.rglob("*.partial"))
    finish(broken.parent, go_on(broken, case))
    return early, late, in_writes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--kills", type=int, default=10, help="for each case")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("| Case | Kills in start-up | In training | Of all, in a write | The same |")
    print("|---|---|---|---|---|")
    verdicts = []
    with tempfile.TemporaryDirectory() as folder:
        for case in options.cases:
            chance = random.Random(f"{options.seed}{case}")
            counts, same = trial(Path(folder), case, options.kills, chance)
            verdicts.append(same)
            cells = [case, *map(str, counts), "yes" if same else "NO"]
            print(f"| {' | '.join(cells)} |", flush=True)
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())

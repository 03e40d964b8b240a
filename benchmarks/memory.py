"""Measures resident memory, each case in a process of its own.

python benchmarks/memory.py
"""

import logging
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import psutil

import rlzoo

IMAGE = (84, 84, 4)


class Images(gymnasium.Env[Any, Any]):
    """Random frames, so that no two pieces of a checkpoint are alike."""

    observation_space = gymnasium.spaces.Box(0, 255, IMAGE, np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._time = 0
        return self.np_random.integers(0, 256, IMAGE, np.uint8), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._time += 1
        return self.np_random.integers(0, 256, IMAGE, np.uint8), 0.0, False, self._time == 100, {}


def resident() -> float:
    return psutil.Process().memory_info().rss / 1e6


def sizes(*arguments: Any, **settings: Any) -> list[tuple[int, float]]:
    """The step and the megabytes at each row of one run."""
    seen: list[tuple[int, float]] = []
    with tempfile.TemporaryDirectory() as folder:
        callbacks = [lambda event: seen.append((event.step, resident()))]
        rlzoo.train(*arguments, run_dir=folder, callbacks=callbacks, **settings)
    return seen


def growth(early: float, late: float) -> str:
    return f"{early:,.0f} MB, then {late:,.0f} MB ({late / early - 1:+.1%})"


def ten_times(preset: str, steps: int, *bindings: str) -> str:
    seen = sizes(preset, bindings, total_steps=10 * steps, log_every=steps, checkpoint_seconds=5)
    # A phase that takes no steps writes rows too, before the later phases are compiled.
    early, *_, late = (size for step, size in seen if step >= steps)
    return f"{preset} at {steps:,} steps and at ten times that: {growth(early, late)}"


def many_runs(count: int = 300) -> str:
    rates = (f"PPO.learning_rate = {1e-3 + run * 1e-6}" for run in range(count))
    seen = [sizes("ppo_cartpole", rate, total_steps=256)[-1][1] for rate in rates]
    return f"The 2nd and the last of {count} learning rates: {growth(seen[1], seen[-1])}"


def replay(capacity: int, steps: int) -> tuple[float, float]:
    """The peak in megabytes, and the seconds that the last checkpoint took."""
    bindings = [f"Replay.capacity = {capacity}", "MLP.hidden = (8,)", "DQN.updates_per_step = 0.01"]
    times: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        rlzoo.train(
            gin_param=bindings,
            run_dir=folder,
            algorithm="dqn",
            env=Images,
            total_steps=steps,
            eval_every=0,
            callbacks=[lambda _: times.append(time.time())],
        )
        seconds = Path(folder, "summary.json").stat().st_mtime - times[-1]
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6, seconds


def quietly(function: Callable[..., Any], *arguments: Any) -> Any:
    logging.getLogger("rlzoo").setLevel(logging.WARNING)
    return function(*arguments)


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(quietly, (function, *arguments))


def main() -> None:
    print(apart(ten_times, "ppo_cartpole", 50_000))
    print(apart(ten_times, "dqn_cartpole", 10_000, "Replay.capacity = 5_000"))
    print(apart(ten_times, "sac_pendulum", 2_000, "Replay.capacity = 1_000"))
    print(apart(ten_times, "maml_navigation", 400_000))
    print(apart(ten_times, "ppo_memory", 20_000))
    print(apart(ten_times, "maddpg_spread", 20_000, "Replay.capacity = 10_000"))
    print(apart(ten_times, "svg_pendulum", 4_000, "Replay.capacity = 2_000"))
    print(apart(many_runs))
    capacity = 40_000
    # Two frames, an action, a reward and three flags.
    raw = capacity * (2 * np.prod(IMAGE) + 4 + 4 + 3) / 1e6
    (small, _), (large, seconds) = apart(replay, 32, 2_000), apart(replay, capacity, capacity)
    print(
        f"A full buffer of {raw:,.0f} MB adds {large - small:,.0f} MB to the peak "
        f"({(large - small) / raw:.2f}x). Writing all of it to a checkpoint takes {seconds:.1f} s."
    )


if __name__ == "__main__":
    main()

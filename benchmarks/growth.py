"""How a run's start grows with the keys of an observation, and with agents that are unlike.

    python benchmarks/growth.py [CASE ...]

Each case is one iteration in a process of its own, with an empty cache, in seconds of processor.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

import rlzoo


class Noise(gymnasium.Env[Any, Any]):
    def __init__(self, observation_space: Any, action_space: Any) -> None:
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._time = 0
        return self._seen(self.observation_space), {}

    def step(self, action: Any) -> Any:
        self._time += 1
        return self._seen(self.observation_space), 1.0, False, self._time == 20, {}

    def _seen(self, space: Any) -> Any:
        if isinstance(space, Dict):
            return {key: self._seen(part) for key, part in space.items()}
        return self.np_random.random(space.shape, np.float32)


def boxes(sizes: list[int]) -> Dict:
    return Dict({f"k{n:03}": Box(0, 1, (size,)) for n, size in enumerate(sizes)})


TEAM = Dict({key: Discrete(2) for key in boxes([1] * 50)})
CASES = {
    "box": ("ppo", Box(0, 1, (200,)), Discrete(2)),
    "200_keys": ("ppo", boxes([1] * 200), Discrete(2)),
    "50_like": ("mappo", boxes([28] * 50), TEAM),
    "50_unlike": ("mappo", boxes(list(range(4, 54))), TEAM),
}


def run(case: str) -> None:
    algorithm, *spaces = CASES[case]
    with tempfile.TemporaryDirectory() as folder:
        settings = {"total_steps": 1, "eval_every": 0, "run_dir": folder}
        rlzoo.train(algorithm=algorithm, env=lambda: Noise(*spaces), **settings)
    print(f"{case}: {time.process_time():.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    for case in options.cases:
        if options.here:
            run(case)
        else:
            command = [sys.executable, __file__, "--here", case]
            subprocess.run(command, env={**os.environ, "RLZOO_CACHE_MB": "0"}, check=True)


if __name__ == "__main__":
    main()

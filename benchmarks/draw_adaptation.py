"""Draws the manual's picture: the paths of a navigation run before and after adaptation.

python benchmarks/draw_adaptation.py RUN_DIR docs/images/adaptation.png

It needs matplotlib.
"""

import sys

import numpy as np
from matplotlib import pyplot

import rlzoo
from rlzoo.policies.loaded import LoadedPolicy
from rlzoo.tasks import Navigation

GOALS = [(0.4, 0.3), (-0.3, 0.4), (-0.4, -0.2), (0.2, -0.4)]
TITLES = {0: "Before adaptation", 1: "After 1 step", 3: "After 3 steps"}


def path(policy: LoadedPolicy, goal: tuple[float, float]) -> np.ndarray:
    env = Navigation()
    env.set_task(goal)
    positions, done = [env.reset()[0]], False
    while not done:
        position, _, terminated, truncated, _ = env.step(policy(positions[-1]))
        positions.append(position)
        done = terminated or truncated
    return np.array(positions)


def main(run_dir: str, output: str) -> None:
    figure, panels = pyplot.subplots(1, 3, figsize=(9, 3.2), sharey=True, layout="constrained")
    for panel, (steps, title) in zip(panels, TITLES.items(), strict=True):
        panel.set(title=title, xlim=(-0.6, 0.6), ylim=(-0.6, 0.6), aspect="equal")
        for index, goal in enumerate(GOALS):
            policy = rlzoo.adapt(run_dir, goal, steps, stochastic=True)
            policy.reset(seed=index)
            panel.plot(*path(policy, goal).T, color=f"C{index}", linewidth=0.8)
            panel.plot(*goal, "*", color=f"C{index}", markersize=14, markeredgecolor="black")
    figure.savefig(output, dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])

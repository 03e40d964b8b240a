"""Scores some `model_learning_pucks` runs on stacking, and after replanning on making a row.

python benchmarks/new_goal.py runs/model_based/model_learning_pucks/seed?
"""

import argparse
import statistics
from typing import Any

import gymnasium

import rlzoo
from rlzoo.tasks import Pucks


def play(policy: Any, goal: str, episodes: int) -> tuple[float, float]:
    """The share of episodes solved, and the mean length of all. With no policy, by random play."""
    env, solved, steps = gymnasium.make("Pucks-v0", goal=goal), 0, 0
    env.action_space.seed(0)
    for episode in range(episodes):
        # Like those of `rlzoo evaluate`, these are seeds that training never takes.
        (observation, _), terminated, truncated = env.reset(seed=4 * episode + 2), False, False
        while not (terminated or truncated):
            action = policy(observation) if policy else env.action_space.sample()
            observation, _, terminated, truncated, _ = env.step(action)
            solved, steps = solved + terminated, steps + 1
    return solved / episodes, steps / episodes


def is_row(observation: Any, action: Any, after: Any) -> Any:
    return Pucks(goal="row").shows_goal(after)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_dirs", nargs="+")
    parser.add_argument("--episodes", type=int, default=1000)
    options = parser.parse_args()

    plans = {
        "stack": list(map(rlzoo.load_policy, options.run_dirs)),
        "row": [rlzoo.replan(run, is_row, is_row) for run in options.run_dirs],
    }
    print("| Goal | Policy | Solved | By seed | Steps an episode |\n|---|---|---|---|---|")
    for goal, policies in plans.items():
        for name, players in {"plan": policies, "random": [None]}.items():
            solved, steps = zip(*(play(p, goal, options.episodes) for p in players), strict=True)
            cells = [goal, name, f"{statistics.mean(solved):.1%}"]
            cells += [", ".join(f"{x:.1%}" for x in solved), f"{statistics.mean(steps):.2f}"]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

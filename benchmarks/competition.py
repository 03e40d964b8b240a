"""Plays each side of some `maddpg_tag` runs against a random opponent, on mpe2's own simple_tag.

python benchmarks/competition.py runs/multi_agent/maddpg_tag/seed?
"""

import argparse
import itertools
import statistics
from typing import Any

from mpe2 import simple_tag_v4

import rlzoo

SIDES = ("adversary", "agent")


def play(policy: Any, trained: dict[str, bool], episodes: int) -> dict[str, float]:
    """Each side's mean return for one of its agents. A side that is not trained acts at random."""
    env = simple_tag_v4.parallel_env()
    totals = dict.fromkeys(env.possible_agents, 0.0)
    for index, agent in enumerate(env.possible_agents):
        env.action_space(agent).seed(index)
    for episode in range(episodes):
        observations, _ = env.reset(seed=episode)
        policy.reset()
        while env.agents:
            actions = policy(observations)
            for agent in env.agents:
                if not trained[agent.partition("_")[0]]:
                    actions[agent] = env.action_space(agent).sample()
            observations, rewards, *_ = env.step(actions)
            totals = {agent: total + rewards[agent] for agent, total in totals.items()}
    return {
        side: statistics.mean(x for agent, x in totals.items() if agent.startswith(side)) / episodes
        for side in SIDES
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_dirs", nargs="+")
    parser.add_argument("--episodes", type=int, default=400)
    options = parser.parse_args()

    policies = list(map(rlzoo.load_policy, options.run_dirs))
    print("| Chasers | Prey | A chaser's return | By seed | The prey's return | By seed |")
    print("|---|---|---|---|---|---|")
    for choice in itertools.product([False, True], repeat=2):
        trained = dict(zip(SIDES, choice, strict=True))
        games = [play(p, trained, options.episodes) for p in policies[: None if any(choice) else 1]]
        cells = ["trained" if is_trained else "random" for is_trained in choice]
        for side in SIDES:
            scores = [game[side] for game in games]
            cells += [f"{statistics.mean(scores):.1f}", ", ".join(f"{x:.1f}" for x in scores)]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

"""A PettingZoo AEC environment as one whose `agents` are those to move. Workers import this."""

import collections
import math
from collections.abc import Mapping
from typing import Any

from rlzoo.core.errors import UsageError
from rlzoo.environments.habits import as_reward
from rlzoo.environments.open_spiel import OpenSpiel
from rlzoo.environments.wrappers import layers


def is_aec(env: Any) -> bool:
    return hasattr(type(env), "agent_iter")


def takes_turns(env: Any) -> bool:
    """Whether it says so. Others may show it only as they are played."""
    return any(isinstance(x, InTurn | OpenSpiel) and x.is_turn_based for x in layers(env))


class InTurn:
    """A step is one move, and pays all players. The turns of those that have ended are no steps."""

    is_turn_based = True

    def __init__(self, env: Any) -> None:
        self.env, self.unwrapped = env, getattr(env, "unwrapped", env)
        self.possible_agents, self.agents = env.possible_agents, list[Any]()
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self._earned: dict[Any, float] = collections.defaultdict(float)

    def __str__(self) -> str:
        return str(self.env)

    def reset(self, seed: int | None = None) -> tuple[Any, Any]:
        self.env.reset(seed=seed)
        self._earned.clear()
        observations, *_, infos = self._next_turn()
        return observations, infos

    def step(self, actions: Mapping[Any, Any]) -> tuple[Any, ...]:
        ((mover, action),) = actions.items()
        self.env.step(action)
        self._earned[mover], rewards = 0.0, dict(self.env.rewards)
        for agent, reward in rewards.items():
            self._earned[agent] += as_reward(reward)
        observations, terminated, truncated, infos = self._next_turn()
        return observations, rewards, terminated, truncated, infos

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def _next_turn(self) -> tuple[dict[Any, Any], ...]:
        env, observations, terminated, truncated, infos = self.env, {}, {}, {}, {}
        self.agents = []
        while env.agents and not self.agents:
            agent = env.agent_selection
            if agent in observations:
                raise UsageError(
                    f"{agent} has ended, and is selected again after step(None). Begin step() "
                    "with `return self._was_dead_step(action)` for an agent that has ended."
                )
            observations[agent], told, terminated[agent], truncated[agent], infos[agent] = (
                env.last()
            )
            self._require_earned(agent, as_reward(told))
            if terminated[agent] or truncated[agent]:
                env.step(None)
            else:
                self.agents = [agent]
        return observations, terminated, truncated, infos

    def _require_earned(self, agent: Any, told: float) -> None:
        """AEC tells each reward in two ways. Where they differ, either may be the one meant."""
        earned = self._earned[agent]
        if math.isfinite(earned) and not math.isclose(told, earned, rel_tol=1e-4, abs_tol=1e-5):
            raise UsageError(
                f"Since its last move, `rewards` has paid {agent} {earned:g}, and last() says "
                f"{told:g}. Each step() must zero the mover's `_cumulative_rewards`, set `rewards` "
                "to those of this step alone, and call `_accumulate_rewards()`."
            )

"""Games whose right results can be worked out by hand."""

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import AECEnv


class Scripted(AECEnv):
    """Each turn is a mover and what its move pays. An action of 1 doubles that."""

    possible_agents, metadata, render_mode = ("a", "b"), {}, None

    def __init__(self, turns, truncates=False, zeroes=True):
        self.turns, self.truncates, self.zeroes = turns, truncates, zeroes

    def observation_space(self, agent):
        return Box(0, 99, (1,))

    def action_space(self, agent):
        return Discrete(2)

    def observe(self, agent):
        return np.float32([self.time])

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.time = ["a", "b"], self.turns[0][0], 0
        self.terminations, self.truncations = ({"a": False, "b": False} for _ in range(2))
        self.infos, self._cumulative_rewards = {"a": {}, "b": {}}, {"a": 0, "b": 0}

    def step(self, action):
        if self.terminations[self.agent_selection] or self.truncations[self.agent_selection]:
            return self._was_dead_step(action)
        self._cumulative_rewards[self.agent_selection] *= not self.zeroes
        paid = self.turns[self.time][1]
        self.rewards = {a: (1 + int(action)) * x for a, x in zip("ab", paid, strict=True)}
        self._accumulate_rewards()
        self.time += 1
        if self.time < len(self.turns):
            self.agent_selection = self.turns[self.time][0]
        else:
            (self.truncations if self.truncates else self.terminations).update(a=True, b=True)

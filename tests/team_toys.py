"""Small environments of several agents."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from pettingzoo import ParallelEnv

UNIT = Box(-1, 1, (1,))


class Shifts(ParallelEnv):
    """Each agent works from one step to another and sees the time. Dicts come in reverse order.

    `shifts` maps an agent to its first step, the step after its last, and whether it terminates.
    """

    def __init__(self, shifts=None, actions=None, rewards=None):
        self.shifts = shifts or {"a": (0, 2, True), "b": (0, 4, False)}
        self.possible_agents, self.received = list(self.shifts), []
        self.actions, self.pay = actions or {}, rewards or {}

    def observation_space(self, agent):
        return Box(0, 99, (1,))

    def action_space(self, agent):
        return self.actions.get(agent, Discrete(2))

    def reset(self, seed=None, options=None):
        self.time = 0
        return self.show([]), {}

    def step(self, actions):
        assert sorted(actions) == sorted(self.agents)
        assert all(self.action_space(agent).contains(x) for agent, x in actions.items())
        self.received.append(actions)
        self.time += 1
        seen = self.show(self.agents)
        ends = {a: self.shifts[a][2] for a in seen if self.shifts[a][1] == self.time}
        flags = ({a: ends.get(a) is kind for a in seen} for kind in (True, False))
        return seen, {a: self.pay.get(a, 1) for a in seen}, *flags, {a: {"x": 7} for a in seen}

    def show(self, earlier):
        self.agents = [a for a, (first, end, _) in self.shifts.items() if first <= self.time < end]
        return {agent: np.float32([self.time]) for agent in reversed(earlier + self.agents)}


class KeyedShifts(gymnasium.Env):
    """The same as a Gymnasium environment whose spaces are dicts by agent."""

    def __init__(self, **kwargs):
        self.env = env = Shifts(**kwargs)
        self.observation_space = Dict({a: env.observation_space(a) for a in env.possible_agents})
        self.action_space = Dict({a: env.action_space(a) for a in env.possible_agents})

    def reset(self, *, seed=None, options=None):
        return self.env.reset()

    def step(self, action):
        return self.env.step(action)


class AnyTeam(ParallelEnv):
    """Shows random members of any spaces, and insists on members of its action spaces."""

    def __init__(self, spaces):
        self.spaces, self.possible_agents = spaces, list(spaces)

    def observation_space(self, agent):
        return self.spaces[agent][0]

    def action_space(self, agent):
        return self.spaces[agent][1]

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        for agent in self.agents:
            self.observation_space(agent).seed(seed)
        return {a: self.observation_space(a).sample() for a in self.agents}, {}

    def step(self, actions):
        assert all(self.action_space(a).contains(actions[a]) for a in self.agents), actions
        acted, self.agents = self.agents, self.agents[1:]
        seen = {a: self.observation_space(a).sample() for a in acted}
        return seen, dict.fromkeys(acted, 1.0), {acted[0]: True}, {}, {}

"""Environments for the tests of own metrics, callbacks and curricula."""

import os

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

QUICK = {"algorithm": "probe", "compile": False}


class Shop(gymnasium.Env):
    """Its episodes last one step and three in turn. The long ones fill all, and succeed."""

    observation_space, action_space = Box(0, 9, (1,)), Discrete(2)

    def __init__(self, tells_failure=True):
        self.tells_failure, self.episodes = tells_failure, 0

    def reset(self, *, seed=None, options=None):
        self.time, self.is_long = 0, self.episodes % 2 == 1
        self.episodes += 1
        return [0.0], {}

    def step(self, action):
        self.time += 1
        ends = self.time == (3 if self.is_long else 1)
        info = {"fill_rate": float(self.is_long)}
        if self.tells_failure or (ends and self.is_long):
            info["is_success"] = ends and self.is_long
        return [self.time], 1.0, ends, False, info


class Gauge(gymnasium.Env):
    """Pays its action. Its `error` is how far that lies from 0.3."""

    observation_space, action_space = Box(-1, 1, (1,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return [0.0], {}

    def step(self, action):
        return [0.0], float(action[0]), True, False, {"error": abs(float(action[0]) - 0.3)}


class Ladder(gymnasium.Env):
    """Climbs by its `rung` in each step, from a place that depends on that too, and pays it."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Discrete(2)

    def __init__(self, length=7):
        self.rung, self.length, self.pid = 1.0, length, os.getpid()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.place = 0, self.rung * self.np_random.uniform()
        return [self.place], {}

    def step(self, action):
        self.time, self.place = self.time + 1, self.place + self.rung
        return [self.place], self.rung, False, self.time == self.length, {"rung": self.rung}

    def steepen(self, by=1.0):
        self.rung += by + np.random.uniform(0, 1e-3)
        return self.rung

    def sample_tasks(self, count):
        return [0] * count

    def set_task(self, task):
        pass


class Brittle(Gauge):
    """Pays NaN for any push to the right."""

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, np.nan if reward > 0 else reward, *rest

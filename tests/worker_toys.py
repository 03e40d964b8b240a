"""Environments for worker processes, which import this module and no TensorFlow."""

import ctypes
import os
import subprocess
import sys
import threading
from pathlib import Path

import gin
import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Walk(gymnasium.Env):
    """Ends at random, reuses its array, masks a move, and has an info that cannot be pickled."""

    observation_space, action_space = Box(-99, 99, (1,)), Discrete(3, start=-1)

    def __init__(self):
        self.place = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place[:] = self.np_random.normal()
        return self.place, self.info()

    def step(self, action):
        assert self.mask[action + 1]
        self.place += action
        terminated, truncated = self.np_random.random(2) < 0.15
        return self.place, self.np_random.normal(), terminated, truncated, self.info()

    def info(self):
        self.mask = np.arange(3) != self.np_random.integers(3)
        own = {"pid": os.getpid(), "tensorflow": "tensorflow" in sys.modules}
        at = {"place": self.place[0], "lock": threading.Lock()}
        return {"action_mask": self.mask, "at": at, **own}


@gin.configurable
def doubled(value=0):
    return 2 * value


@gin.configurable
def tip(amount=0):
    return amount


@gin.configurable
class Sized(gymnasium.Env):
    observation_space, action_space = Box(0, 999, (1,)), Discrete(2)

    def __init__(self, size=3, extra=0):
        self.size, self.extra = size, extra

    def reset(self, *, seed=None, options=None):
        # Only the copies that train call it.
        self.bonus = tip() if seed else 0
        return [0], {}

    def step(self, action):
        info = {"size": self.size, "extra": self.extra, "bonus": self.bonus}
        return [0], 1.0, False, False, info


@gin.register
class Paying(gymnasium.RewardWrapper):
    def __init__(self, env, factor=1):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward


class Picky(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def raise_picky():
    raise Picky("this", "that")


class Failing(gymnasium.Env):
    """Returns what `fault` does at its fifth step. Leaves files that name its process."""

    observation_space, action_space = Box(0, 9, (1,)), Discrete(2)

    def __init__(self, fault=None):
        self.fault, self.time = fault, 0

    def reset(self, *, seed=None, options=None):
        return [0], {}

    def step(self, action):
        self.time += 1
        if self.time == 1:
            Path(f"{os.getpid()}.pid").touch()
        return self.fault() if self.fault and self.time == 5 else ([0], 1.0, False, False, {})

    def close(self):
        Path(f"{os.getpid()}.closed").touch()


def hang():
    """Starts a simulator, and then never lets go of the interpreter's lock."""
    Path(f"{subprocess.Popen(['sleep', '600']).pid}.pid").touch()
    ctypes.PyDLL(None).sleep(600)

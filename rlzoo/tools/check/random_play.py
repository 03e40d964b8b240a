"""Random actions through the samplers of training, with nothing to learn."""

import copy

import numpy as np
import tensorflow as tf

from rlzoo.feed import Feed
from rlzoo.maths import random, trees
from rlzoo.maths.trees import Tree
from rlzoo.samplers.random_policy import RandomPolicy
from rlzoo.samplers.sampler import Sampler, World


class RandomPlay:
    """A collector at work, and what it has counted."""

    def __init__(self, sampler: Sampler, world: World) -> None:
        self.steps, self.lengths = 0, list[int]()
        policy, self._collector = RandomPolicy(world.spaces), sampler.open(world)
        self._params, self._rollouts, self._state = policy.params, 0, self._collector.init()
        self._rollout = self._collector.bind(policy, trees.spec_of(self._params)).rollout
        if self._collector.traced:
            self._rollout = tf.function(self._rollout, jit_compile=True, autograph=False)
        else:
            self._params = tf.nest.flatten(self._params)

    def start(self, snapshot: Tree | None = None) -> None:
        if snapshot:
            self._rollouts, self._state = snapshot["rollouts"], snapshot["state"]
        self._collector.start(snapshot and snapshot["collector"])

    def collect(self) -> Feed:
        key = random.make_key("check", self._rollouts)
        self._state, _, batch, report = self._rollout(self._state, (), self._params, key)
        if self._collector.traced:
            batch, report = tf.nest.map_structure(np.asarray, (batch, report))
        steps, metrics = self._collector.account(report, self.steps)
        self.steps, self._rollouts = self.steps + steps, self._rollouts + 1
        self.lengths += map(round, metrics.get("episode/length", []))
        return batch

    def snapshot(self) -> Tree:
        collector = copy.deepcopy(self._collector.snapshot())
        return {"rollouts": self._rollouts, "state": self._state, "collector": collector}

    def close(self) -> None:
        self._collector.close()

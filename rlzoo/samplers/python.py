"""Rollouts in Python environments."""

from typing import Any

import numpy as np

from rlzoo.environments.orders import Order
from rlzoo.maths.trees import Tree
from rlzoo.samplers.copies import Copies
from rlzoo.samplers.episodes import episode_ends
from rlzoo.samplers.infos import InfoValues
from rlzoo.samplers.runners import Policy, initial_carries
from rlzoo.samplers.sampler import Collector, Metrics, Roller, World, rollout_spec
from rlzoo.samplers.stepper import Position, Stepper
from rlzoo.samplers.vector import VectorEnv


class PythonCollector(Collector):
    traced = False

    def __init__(self, world: World, envs: VectorEnv, steps: int) -> None:
        self._world, self._envs, self._steps = world, envs, steps
        self._copies = Copies(world, envs)
        self._steps_taken = 0

    def bind(self, policy: Policy, params_spec: Tree) -> Roller:
        spaces, count = self._world.spaces, len(self._envs)
        stepper = Stepper(self._world, self._envs, self._copies.reader, policy, params_spec)
        spec = rollout_spec(spaces, stepper.actor.stored_spec, self._steps, count)
        refuses_turns = bool(spaces.agents) and not getattr(policy, "takes_turns", False)

        def rollout(state: Tree, carry: Tree, params: Tree, key: np.ndarray) -> Tree:
            stepper.actor.load(params)
            with self._copies.stepping():
                return state, *self._rollout(stepper, carry, key, refuses_turns)

        return Roller(rollout, spec, initial_carries(policy, count), stepper.actor.backend)

    def account(self, report: Tree, step: int) -> tuple[int, Metrics]:
        return self._steps * len(self._envs), report

    def snapshot(self) -> Tree:
        return {**self._copies.snapshot(), "steps_taken": self._steps_taken}

    def start(self, snapshot: Tree | None) -> None:
        self._copies.start(snapshot)
        self._steps_taken = snapshot["steps_taken"] if snapshot else 0

    def order(self, order: Order) -> list[Any]:
        return self._copies.order(order)

    def close(self) -> None:
        self._envs.close()

    def _rollout(self, stepper: Stepper, carry: Tree, key: np.ndarray, refuses_turns: bool) -> Tree:
        copies, steps, count = self._copies, self._steps, len(self._envs)
        noise = stepper.noise(np.random.default_rng(key.view(np.uint32)), steps)
        first = copies.tally.lengths == 0
        infos = InfoValues(self._world.log_info, self._world.spaces.agents)
        stepper.forget(carry, first)
        start = Position(copies.observation, carry, range(count))
        played = stepper.play(start, steps, noise, infos, copies.begin_episodes)
        if copies.rewind_for_draws():
            return self._rollout(stepper, carry, key, refuses_turns)
        if refuses_turns:
            copies.refuse_turns()
        stepper.check(played, self._steps_taken)
        batch, end = played.transitions, played.end
        done = episode_ends(batch["terminated"], batch["truncated"], axes=2)
        batch["first"] = np.concatenate([first[None], done[:-1]])
        alive = self._world.spaces.alive(batch["observation"])
        metrics = copies.record(end.observation, played.actions, played.scores, done, alive)
        self._steps_taken += steps * count
        return end.carry, batch, metrics | infos.values

"""Rollouts in a compiled environment: policy, dynamics and resets in one XLA loop."""

import tensorflow as tf

from rlzoo.compiled import CompiledEnv
from rlzoo.environments.observations import ObservationReader
from rlzoo.maths import loops, random, trees
from rlzoo.maths.compilation import output_spec
from rlzoo.maths.trees import Tree
from rlzoo.samplers.episodes import EpisodeTally, episode_ends
from rlzoo.samplers.faults import check_masks, check_rollout
from rlzoo.samplers.runners import Policy, acting_step, draw_noise, initial_carries
from rlzoo.samplers.sampler import Collector, Metrics, Roller, World, rollout_spec
from rlzoo.spaces import masks

_REPORTED = ("observation", "reward", "next_observation", "terminated", "truncated")


class CompiledCollector(Collector):
    traced = True

    def __init__(self, world: World, env: CompiledEnv, num_envs: int, steps: int) -> None:
        world.refuse_log_info()
        self._world, self._env, self._num_envs, self._steps = world, env, num_envs, steps
        self.fixed_steps = steps * num_envs
        self._reader = ObservationReader(world.spaces)
        self._tally = EpisodeTally(num_envs, world.spaces.agents)

    def init(self) -> Tree:
        key = tf.constant(random.make_key(self._world.seed, "reset"))
        return {
            "env": self._env.reset(key, self._num_envs),
            "time": tf.zeros([self._num_envs], "int32"),
        }

    def bind(self, policy: Policy, params_spec: Tree) -> Roller:
        env, spaces, steps, count = self._env, self._world.spaces, self._steps, self._num_envs
        act = acting_step(policy, spaces)

        def rollout(state: Tree, carry: Tree, params: Tree, key: tf.Tensor) -> Tree:
            noise_key, reset_key, step_key = random.split(key, 3)
            # Drawn for the whole rollout at once, which keeps the loop's body small.
            resets = tf.nest.map_structure(
                lambda x: tf.reshape(x, [steps, count, *x.shape[1:]]),
                env.reset(reset_key, steps * count),
            )
            keys = random.fold_in(step_key, tf.range(steps))

            def step(loop: Tree, row: Tree) -> tuple[Tree, Tree]:
                (state, carry), (noise, fresh, key) = loop, row
                observation = env.observe(state["env"])
                action, carry, stored = act(params, observation, carry, noise)
                moved, reward, terminated = env.step(state["env"], action, key)
                time = state["time"] + 1
                is_late = time >= env.max_episode_steps
                truncated = trees.spread(is_late, terminated)
                over = is_late | tf.reduce_all(terminated, axis=[1] if spaces.agents else [])
                transition = {
                    **stored,
                    "observation": observation,
                    "reward": reward,
                    "next_observation": env.observe(moved),
                    "terminated": terminated,
                    "truncated": truncated,
                    "first": state["time"] == 0,
                }
                anew = {"env": fresh, "time": tf.zeros_like(time)}, initial_carries(policy, count)
                going_on = {"env": moved, "time": time}, carry
                return trees.select(over, anew, going_on), transition

            inputs = draw_noise(policy, noise_key, steps, count), resets, keys
            (state, carry), batch = loops.scan(step, (state, carry), inputs)
            return state, carry, batch, {name: batch[name] for name in _REPORTED}

        carry = initial_carries(policy, count)
        stored_spec = output_spec(
            lambda params, x: act(params, x, carry, draw_noise(policy, random.make_key(), count))[
                2
            ],
            params_spec,
            trees.batched(spaces.observation_spec, count),
        )
        spec = rollout_spec(spaces, stored_spec, steps, count)
        return Roller(rollout, spec, carry)

    def account(self, report: Tree, step: int) -> tuple[int, Metrics]:
        before, after = (
            tf.nest.flatten(report[key]) for key in ("observation", "next_observation")
        )
        check_rollout(self._reader, before, report["reward"], after, step)
        if masks.is_masked(self._world.spaces):
            check_masks(self._world.spaces, report["observation"], step)
        done = episode_ends(report["terminated"], report["truncated"], axes=2)
        alive = self._world.spaces.alive(report["observation"])
        return self.fixed_steps, self._tally.add(report["reward"], done, alive)

    def snapshot(self) -> Tree:
        return self._tally.snapshot()

    def start(self, snapshot: Tree | None) -> None:
        if snapshot is not None:
            self._tally.restore(snapshot)

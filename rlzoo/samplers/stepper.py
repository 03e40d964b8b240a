"""The loop in which a policy plays Python environments. It is the hot loop of most runs."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from rlzoo.core.errors import Diverged
from rlzoo.environments.action_masks import Masking, refuse_late_masks
from rlzoo.environments.observations import ObservationReader
from rlzoo.environments.wrappers import RAW_REWARD, scales_rewards
from rlzoo.feed import Feed
from rlzoo.maths.trees import Tree
from rlzoo.samplers.episodes import episode_ends
from rlzoo.samplers.faults import check_rollout, locate
from rlzoo.samplers.infos import InfoValues
from rlzoo.samplers.runners import Actor, Policy, action_unpacker
from rlzoo.samplers.sampler import World

Leaves = list[np.ndarray]


class Stepped(Protocol):
    """Copies of an environment, as a `VectorEnv` has them."""

    def __len__(self) -> int: ...

    def step(self, indices: Sequence[int], actions: Sequence[Any]) -> list[Any]: ...


@dataclasses.dataclass(frozen=True)
class Position:
    """Each copy's observation and carry, and the indices of the copies that are playing."""

    observation: Leaves
    carry: Leaves
    live: Sequence[int]


@dataclasses.dataclass(frozen=True)
class Steps:
    """What was played, as [time, env, ...].

    Attributes:
        transitions: With what the policy stores for each.
        actions: As the environments got them.
        scores: The rewards in float64, before any wrapper scaled them.
        valid: False where a copy was not playing. Its scores are 0 there.
        end: Where the copies are now.
        infos: Those of the last step, by copy.
        refused: The last step's action was not finite, so it was not sent, and play stopped.
    """

    transitions: Feed
    actions: Leaves
    scores: np.ndarray
    valid: np.ndarray
    end: Position
    infos: dict[int, Any]
    refused: bool


class Stepper:
    """A policy joined to a vector environment. Its `actor` must be given parameters."""

    def __init__(
        self,
        world: World,
        envs: Stepped,
        reader: ObservationReader,
        policy: Policy,
        params_spec: Tree,
    ) -> None:
        spaces, count = world.spaces, len(envs)
        self.actor = Actor(policy, spaces, params_spec, count, greedy=False, compile=world.compile)
        self._world, self._envs, self._reader = world, envs, reader
        self._unpack, self._observation_spec = (
            action_unpacker(spaces.action),
            spaces.observation_spec,
        )
        self._is_scaled = scales_rewards(world.example)

    def play(
        self,
        start: Position,
        steps: int,
        noise: Iterable[Sequence[np.ndarray]],
        infos: InfoValues,
        autoreset: Callable[[Sequence[int], Leaves], None] | None = None,
    ) -> Steps:
        """At most that many steps, each of which takes a row of the noise.

        `autoreset` begins new episodes in some copies, and writes their rows of an observation.
        Without it, a copy stops playing when its episode ends.
        """
        actor, spaces, count = self.actor, self._world.spaces, len(self._envs)
        act, step, unpack, stack = actor.step, self._envs.step, self._unpack, self._reader.stack
        observation, carry, live = start.observation, start.carry, start.live
        carry_slice = slice(actor.action_count, actor.action_count + len(carry))
        agents, is_maskless = spaces.agents, self._world.masking is Masking.ABSENT
        is_any: Callable[..., object] = np.any if agents else any
        rewards = np.zeros((steps, count, *spaces.agent_shape))
        scores = rewards.copy() if self._is_scaled else rewards
        terminated, truncated = np.zeros((2, *rewards.shape), bool)
        valid, refused = np.zeros((steps, count), bool), False
        valid[:, live] = True
        # A slice is the quicker index.
        at: slice | Sequence[int] = slice(None) if len(live) == count else live
        rows: list[tuple[np.ndarray, ...]] = []
        stepped, info = live[:0], tuple[Any, ...]()

        for time, noise_row in zip(range(steps), noise, strict=False):
            outputs = act([*observation, *carry, *noise_row])
            for index in actor.float_actions:
                # The quickest sum of a few numbers.
                if not math.isfinite(np.vdot(outputs[index], outputs[index])):
                    refused |= not np.isfinite(outputs[index][at]).all()
            if refused:
                rows.append((*observation, *observation, *outputs))
                break
            seen, reward, ended, cut, info = zip(*step(live, unpack(outputs)), strict=True)
            stepped = live
            if is_maskless and any(info):
                refuse_late_masks(info, agents)
            after = stack(seen) if len(live) == count else _with_rows(observation, at, stack(seen))
            rewards[time, at] = reward
            rows.append((*observation, *after, *outputs))
            before, observation, carry = observation, after, outputs[carry_slice]
            if actor.reward_place is not None:
                carry[actor.reward_place] = _as_rewards(rewards[time])
            if infos.keys:
                infos.add(info, live)
            if self._is_scaled:
                scores[time, at] = [each[RAW_REWARD] for each in info]
            if is_any(ended) or is_any(cut):
                terminated[time, at], truncated[time, at] = ended, cut
                over = episode_ends(terminated[time], truncated[time], axes=1)
                self.forget(carry, over)
                for copy, own in zip(live, info, strict=True) if any(info) else ():
                    if over[copy]:
                        infos.end(own, copy)
                if autoreset:
                    observation = [leaf.copy() for leaf in observation]
                    autoreset(np.flatnonzero(over).tolist(), observation)
                else:
                    # The policy goes on seeing these rows, and a final one need not be finite.
                    observation = _with_rows(after, over, [leaf[over] for leaf in before])
                    valid[time + 1 :, over] = False
                    at = live = np.flatnonzero(valid[time] & ~over).tolist()
                    if not live:
                        break

        columns = [np.array(column) for column in zip(*rows, strict=True)]
        size, taken, pack = len(observation), len(rows), tf.nest.pack_sequence_as
        outputs = columns[2 * size :]
        transitions = {
            **pack(actor.stored_spec, outputs[carry_slice.stop :]),
            "observation": pack(self._observation_spec, columns[:size]),
            "reward": _as_rewards(rewards[:taken]),
            "next_observation": pack(self._observation_spec, columns[size : 2 * size]),
            "terminated": terminated[:taken],
            "truncated": truncated[:taken],
        }
        actions, end = outputs[: actor.action_count], Position(observation, carry, live)
        last = dict(zip(stepped, info, strict=True))
        return Steps(transitions, actions, scores[:taken], valid[:taken], end, last, refused)

    def noise(self, generator: np.random.Generator, steps: int) -> Iterable[Sequence[np.ndarray]]:
        drawn = [kind.draw_array(generator, steps, len(self._envs)) for kind in self.actor.noise]
        return zip(*drawn, strict=True) if drawn else itertools.repeat(())

    def forget(self, carry: Leaves, copies: np.ndarray) -> None:
        """Starts the hidden state of the flagged copies anew."""
        for leaf, initial in zip(carry, self.actor.initial_carry, strict=True):
            leaf[copies] = initial[copies]

    def check(self, played: Steps, taken: int) -> None:
        """Raises for a value that is not finite, naming the environment if that caused it."""
        batch = played.transitions
        before, after = (tf.nest.flatten(batch[key]) for key in ("observation", "next_observation"))
        check_rollout(self._reader, before, batch["reward"], after, taken)
        for action in played.actions if played.refused else ():
            for time, env, *_ in np.argwhere(~np.isfinite(action)).tolist():
                raise Diverged(
                    f"{locate(env, time, taken, len(self._envs))} was about to get the action "
                    f"{action[time, env]}. The policy is at fault: its observation was finite."
                )


def _as_rewards(values: np.ndarray) -> np.ndarray:
    """Float32, with infinity for what is too large for that."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def _with_rows(leaves: Leaves, at: slice | Sequence[int] | np.ndarray, rows: Leaves) -> Leaves:
    leaves = [leaf.copy() for leaf in leaves]
    for leaf, own in zip(leaves, rows, strict=True):
        leaf[at] = own
    return leaves

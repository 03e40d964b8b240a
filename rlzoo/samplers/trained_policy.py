"""A trained policy as evaluation plays it: one raw observation in, one action out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from rlzoo.core.errors import Diverged, UsageError
from rlzoo.environments.observations import ObservationReader
from rlzoo.maths import trees
from rlzoo.maths.trees import Tree
from rlzoo.samplers.runners import Actor, Policy, action_unpacker
from rlzoo.spaces import Spaces, masks
from rlzoo.spaces.teams import Team, is_padded
from rlzoo.spaces.words import Words

_FLAGS = {"MaskFromInfo": masks.MaskFromInfo, "Words": Words}


class TrainedPolicy:
    """Call `reset()` at the start of each episode, then the policy itself on each observation."""

    def __init__(
        self,
        policy: Policy,
        spaces: Spaces,
        params: Tree,
        *,
        stochastic: bool = False,
        compile: bool = True,
    ) -> None:
        self.spaces = spaces
        self.observation_space, self.action_space = spaces.observation, spaces.action
        spec = trees.spec_of(params)
        self._actor = Actor(policy, spaces, spec, 1, greedy=not stochastic, compile=compile)
        self._reader = ObservationReader(spaces, watch_rounding=False)
        self._unpack = action_unpacker(spaces.action)
        self.load(params)
        self.reset(seed=0)

    def load(self, params: Tree) -> None:
        """Takes other parameters of the same form."""
        self._actor.load(tf.nest.flatten(params))

    def reset(self, seed: int | None = None) -> None:
        """Forgets the episode so far. A seed restarts the noise of a stochastic policy."""
        self._carry = self._actor.initial_carry
        if seed is not None:
            self._generator = np.random.default_rng([seed, 1])

    def give_reward(self, reward: Any) -> None:
        """That of the last action, which few policies read."""
        if (place := self._actor.reward_place) is not None:
            self._carry[place] = np.array([reward], np.float32)

    def __call__(self, observation: Any) -> Any:
        leaves = checked_observations(self._reader, [observation])
        noise = [kind.draw_array(self._generator, 1) for kind in self._actor.noise]
        outputs = self._actor.step([*leaves, *self._carry, *noise])
        require_finite(self._actor, outputs)
        count = self._actor.action_count
        self._carry = outputs[count : count + len(self._carry)]
        return self._unpack(outputs)[0]


def checked_observations(reader: ObservationReader, given: Sequence[Any]) -> list[np.ndarray]:
    leaves = reader.stack(given)
    if fault := reader.first_fault(leaves):
        row = f" That is in row {fault[0][0]}." if len(given) > 1 else ""
        raise BadObservation(f"The policy was given {fault[1]}.{row}")
    return leaves


def require_finite(actor: Actor, outputs: Sequence[np.ndarray]) -> None:
    for index in actor.float_actions:
        if np.count_nonzero(np.isfinite(outputs[index])) < outputs[index].size:
            action = outputs[: actor.action_count]
            raise Diverged(f"The policy gave the action {action} for a finite observation.")


class BadObservation(UsageError):
    """An observation has the right form, and a value that no policy can act on."""


def pack_spaces(spaces: Spaces) -> Tree:
    """Spaces as arrays and text, so that a policy can be loaded without its environment."""
    if isinstance(spaces, Team):
        agents = [[agent, pack_spaces(own)] for agent, own in spaces.by_agent.items()]
        state = {} if spaces.state is None else {"state": _pack(spaces.state)}
        return {"agents": agents, **state} | ({"padded": True} if is_padded(spaces) else {})
    packed = {"observation": _pack(spaces.observation), "action": _pack(spaces.action)}
    return packed if spaces.use_masks else {**packed, "use_masks": False}


def unpack_spaces(packed: Tree) -> Spaces:
    if "agents" in packed:
        state = _unpack(packed["state"]) if "state" in packed else None
        agents = {agent: unpack_spaces(own) for agent, own in packed["agents"]}
        return Team.of(agents, state, pad="padded" in packed)
    observation, action = _unpack(packed["observation"]), _unpack(packed["action"])
    return Spaces(observation, action, use_masks=packed.get("use_masks", True))


def _pack(space: Space[Any]) -> Tree:
    if isinstance(space, Dict):
        return {"kind": "Dict", "parts": {key: _pack(part) for key, part in space.items()}}
    if isinstance(space, Tuple):
        return {"kind": "Tuple", "parts": [_pack(part) for part in space]}
    if isinstance(space, Box):
        return {"kind": "Box", "low": space.low, "high": space.high}
    if isinstance(space, Discrete):
        return {"kind": "Discrete", "n": space.n, "start": space.start}
    if isinstance(space, MultiDiscrete):
        return {"kind": "MultiDiscrete", "nvec": space.nvec, "start": space.start}
    assert isinstance(space, MultiBinary)
    kind = next((name for name, own in _FLAGS.items() if isinstance(space, own)), "MultiBinary")
    return {"kind": kind, "n": space.n}


def _unpack(packed: Tree) -> Space[Any]:
    match packed:
        case {"kind": "Dict", "parts": parts}:
            return Dict([(key, _unpack(part)) for key, part in parts.items()])
        case {"kind": "Tuple", "parts": parts}:
            return Tuple([_unpack(part) for part in parts])
        case {"kind": "Box", "low": low, "high": high}:
            return Box(low, high, dtype=low.dtype)
        case {"kind": "Discrete", "n": n, "start": start}:
            return Discrete(int(n), start=int(start), dtype=n.dtype)
        case {"kind": "MultiDiscrete", "nvec": nvec, "start": start}:
            return MultiDiscrete(nvec, dtype=nvec.dtype, start=start)
    return _FLAGS.get(packed["kind"], MultiBinary)(packed["n"])

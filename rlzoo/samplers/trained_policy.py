"""A trained policy: one raw observation in, one action out."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from rlzoo.core.errors import Diverged, UsageError
from rlzoo.environments.observations import ObservationReader
from rlzoo.environments.parallel import Translator
from rlzoo.environments.roster import place_of
from rlzoo.maths import trees
from rlzoo.maths.trees import Tree
from rlzoo.samplers.runners import Actor, Policy, action_unpacker
from rlzoo.spaces import Agent, Spaces, blank, masks, structure
from rlzoo.spaces.teams import Team, listed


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

    def __call__(self, observation: Any, action_mask: Any = None) -> Any:
        if action_mask is not None:
            raise UsageError("This policy was trained without action masks, so it takes none.")
        leaves = self._reader.stack([observation])
        if fault := self._reader.first_fault(leaves):
            raise BadObservation(f"The policy was given {fault[1]}.")
        noise = [kind.draw_array(self._generator, 1) for kind in self._actor.noise]
        outputs = self._actor.step([*leaves, *self._carry, *noise])
        count = self._actor.action_count
        for index in self._actor.float_actions:
            if np.count_nonzero(np.isfinite(outputs[index])) < outputs[index].size:
                raise Diverged(
                    f"The policy gave the action {outputs[:count]} for a finite observation."
                )
        self._carry = outputs[count : count + len(self._carry)]
        return self._unpack(outputs)[0]


class MaskedPolicy:
    """Never takes an action that `action_mask`, or a mask in the observation, forbids."""

    def __init__(self, policy: TrainedPolicy) -> None:
        given = masks.as_given(policy.spaces)
        self.observation_space, self.action_space = given.observation, given.action
        self.reset = policy.reset
        self._policy, self._with_mask = policy, _MaskJoiner(policy.spaces)

    def __call__(self, observation: Any, action_mask: Any = None) -> Any:
        return self._policy(self._with_mask(observation, action_mask))


class AdaptedPolicy:
    """A policy for one task, with what its practice earned before and after each step.

    `cut_off` is 1 if any of those episodes was cut off, and otherwise 0.
    """

    mean_return_by_adaptation_step: list[float]
    cut_off: int

    def __init__(self, policy: TrainedPolicy) -> None:
        self._policy = own = MaskedPolicy(policy) if masks.is_masked(policy.spaces) else policy
        self.observation_space, self.action_space = own.observation_space, own.action_space
        self.reset = own.reset

    def __call__(self, observation: Any, action_mask: Any = None) -> Any:
        return self._policy(observation, action_mask)


class TeamPolicy:
    """Takes a dict with the observations of the agents that are to act, and gives their actions.

    `action_mask` is a dict by agent too.
    """

    def __init__(self, joint: TrainedPolicy, team: Team) -> None:
        self.possible_agents = list(team.agents)
        self.reset = joint.reset
        self._joint, self._translator = joint, Translator(team, watch_rounding=False)
        self._with_mask = {agent: _MaskJoiner(own, agent) for agent, own in team.by_agent.items()}
        self._places = {agent: place for place, agent in enumerate(team.agents)}
        # Only critics read the state.
        self._state = {}
        if team.state is not None:
            self._state["state"] = tf.nest.map_structure(blank, structure(team.state))

    def __call__(self, observation: Any, action_mask: Any = None) -> dict[Agent, Any]:
        given = {} if action_mask is None else action_mask
        for name, x in {"observations": observation, "action masks": given}.items():
            if not isinstance(x, Mapping):
                agents = listed(self.possible_agents)
                raise UsageError(f"This policy takes a dict of {name} by agent: {agents}.")
        for agent in (*observation, *given):
            place_of(agent, self._places)
        own = {a: self._with_mask[a](x, given.get(a)) for a, x in observation.items()}
        action = self._joint(self._translator.join(own, own) | self._state)
        return self._translator.split(action, own)


class _MaskJoiner:
    """Puts a mask that a user gives into the observation of one agent, and checks the result."""

    def __init__(self, spaces: Spaces, agent: Agent | None = None) -> None:
        self._policy = "The policy" if agent is None else f"The policy of {agent}"
        self._example = "info['action_mask'] or env.action_masks()"
        if agent is not None:
            self._example = f"{{{agent!r}: infos[{agent!r}]['action_mask'], ...}}"
        self._is_masked, self._is_from_info = masks.is_masked(spaces), masks.is_from_info(spaces)
        if self._is_masked:
            self._reader = masks.MaskReader(spaces.action)
            self._unflatten = masks.unflattener(spaces)

    def __call__(self, observation: Any, action_mask: Any) -> Any:
        if not self._is_masked:
            if action_mask is not None:
                raise UsageError(
                    f"{self._policy} was trained without action masks, so it takes none."
                )
            return observation
        reader = self._reader
        if action_mask is None and self._is_from_info:
            raise UsageError(
                f"{self._policy} was trained with action masks, and has not learnt to avoid what "
                f"they forbid. Pass action_mask={self._example}, or {reader.size} ones to allow "
                "everything."
            )
        mask = reader.everything if action_mask is None else reader.read(action_mask)
        if self._is_from_info:
            observation = {"observation": observation, masks.KEY: mask}
        elif isinstance(observation, Mapping) and (
            masks.KEY in observation or action_mask is not None
        ):
            if masks.KEY in observation:
                mask = mask & reader.read(observation[masks.KEY])
            observation = {**observation, masks.KEY: self._unflatten(mask)}
        if fault := reader.first_empty(mask):
            raise UsageError(f"{self._policy} was given {fault[1]}.")
        return observation


class BadObservation(UsageError):
    """An observation has the right form, and a value that no policy can act on."""


def pack_spaces(spaces: Spaces) -> Tree:
    """Spaces as arrays and text, so that a policy can be loaded without its environment."""
    if isinstance(spaces, Team):
        agents = [[agent, pack_spaces(own)] for agent, own in spaces.by_agent.items()]
        return {"agents": agents} | ({} if spaces.state is None else {"state": _pack(spaces.state)})
    packed = {"observation": _pack(spaces.observation), "action": _pack(spaces.action)}
    return packed if spaces.use_masks else {**packed, "use_masks": False}


def unpack_spaces(packed: Tree) -> Spaces:
    if "agents" in packed:
        state = _unpack(packed["state"]) if "state" in packed else None
        return Team.of({agent: unpack_spaces(own) for agent, own in packed["agents"]}, state)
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
    kind = "MaskFromInfo" if isinstance(space, masks.MaskFromInfo) else "MultiBinary"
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
        case {"kind": "MaskFromInfo", "n": n}:
            return masks.MaskFromInfo(n)
    return MultiBinary(packed["n"])

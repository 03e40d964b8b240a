"""A team's action masks, which end up in each agent's observation as a lone agent's do."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.core.errors import RunError, UsageError, nearest
from rlzoo.environments.action_masks import LATE_MASK, MaskSources
from rlzoo.environments.factory import Env, checked_reset, spaces_of
from rlzoo.environments.habits import MASK_OF_METHOD
from rlzoo.environments.parallel import TeamWrapper
from rlzoo.maths.trees import Tree
from rlzoo.spaces import Agent, Spaces, masks
from rlzoo.spaces.teams import Group, Team

Told = dict[Agent, dict[str, Any]]


def team_with_masks(env: Env) -> Team:
    """The team, with a place for the masks that a trial reset gives beside the observations.

    If any agent gets one, so may all that are yet to act.
    """
    team = spaces_of(env)
    assert isinstance(team, Team)
    observation, infos = checked_reset(env, 0)
    told = _told(infos, team.agents, observation["alive"])
    acting = {agent for agent, acts in zip(team.agents, observation["alive"], strict=True) if acts}

    def with_place(spaces: Spaces, group: Group) -> Spaces:
        is_told = not told.keys().isdisjoint(group.agents)
        is_expected = is_told or (told and acting.isdisjoint(group.agents))
        has_place = masks.is_masked(spaces) or not masks.branches(spaces.action)
        return masks.with_info_mask(spaces) if is_expected and not has_place else spaces

    return team.changed(with_place)


class MaskedTeam(TeamWrapper):
    """Each agent that acts must be left an action. Once it has had a mask, it needs one each turn.

    Masks of the others count only in a final observation, which a truncation bootstraps from.
    """

    def __init__(self, env: Env, team: Team) -> None:
        super().__init__(env, team)
        self._sources = [
            MaskSources(masks.as_given(group.spaces)) if masks.is_masked(group.spaces) else None
            for group in team.groups
        ]
        self._agents, self._steps, self._masked = team.agents, 0, set[Agent]()

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._steps, self._masked = 0, set()
        return super().reset(seed=seed)

    def shown(self, observation: Tree, infos: Any, truncated: np.ndarray) -> Tree:
        acts, stacks = observation["alive"], list(observation["groups"])
        told = _told(infos, self._agents, acts)
        self._masked.update(a for i, a in enumerate(self._agents) if acts[i] and a in told)
        for index, (group, sources) in enumerate(zip(self.team.groups, self._sources, strict=True)):
            if sources:
                flags = acts[group.places], truncated[group.places]
                stacks[index] = self._of_group(group, sources, stacks[index], told, *flags)
            elif not told.keys().isdisjoint(group.agents) and masks.branches(group.spaces.action):
                raise UsageError(f"For {next(a for a in group.agents if a in told)}: {LATE_MASK}")
        self._steps += 1
        return {**observation, "groups": tuple(stacks)}

    def _of_group(
        self, group: Group, sources: MaskSources, stack: Tree, told: Told, *flags: np.ndarray
    ) -> Tree:
        rows = []
        for row, (agent, acts, is_cut_off) in enumerate(zip(group.agents, *flags, strict=True)):
            own = {} if sources.is_in_info else {masks.KEY: _row(stack[masks.KEY], row)}
            is_free = sources.is_in_info and agent not in self._masked and agent not in told
            if is_free or not (acts or is_cut_off):
                rows.append(sources.everything if sources.is_in_info else own[masks.KEY])
                continue
            try:
                shown = sources.shown(own, told.get(agent, {}), self._steps, not acts)
            except (UsageError, RunError) as error:
                raise type(error)(f"For {agent}: {error}") from None
            rows.append(shown[masks.KEY])
        if sources.is_in_info:
            return {"observation": stack, masks.KEY: np.array(rows)}
        return {**stack, masks.KEY: tf.nest.map_structure(lambda *x: np.array(x), *rows)}


def _row(stack: Tree, row: int) -> Tree:
    if isinstance(stack, np.ndarray):
        return stack[row]
    return tf.nest.map_structure(lambda x: x[row], stack)


def _told(infos: Any, agents: Sequence[Agent], acts: np.ndarray) -> Told:
    """The masks of those that have any, under the keys that a lone agent's info has them under."""
    told: Told = {}
    if not isinstance(infos, Mapping):
        return told
    for key, name in ((masks.KEY, f"info['{masks.KEY}']"), (MASK_OF_METHOD, MASK_OF_METHOD)):
        for agent, mask in _by_agent(infos.get(key), name, agents, acts).items():
            if mask is not None:
                told.setdefault(agent, {})[key] = mask
    for agent in agents:
        if isinstance(own := infos.get(agent), Mapping) and own.get(masks.KEY) is not None:
            told.setdefault(agent, {})[masks.KEY] = own[masks.KEY]
    return told


def _by_agent(
    given: Any, name: str, agents: Sequence[Agent], acts: np.ndarray
) -> Mapping[Any, Any]:
    if isinstance(given, Mapping):
        for agent in given.keys() - agents:
            hint = nearest(str(agent), map(str, agents))
            raise UsageError(f"{name} has a mask for {agent!r}, which is not an agent.{hint}")
        return given
    if given is None or not acts.any():
        return {}
    if acts.sum() > 1:
        raise UsageError(
            f"Several agents are to act, so {name} must be a dict of masks by agent, not "
            f"{given!r:.100}. To leave masks unused, set train.use_masks = False."
        )
    return {agents[int(acts.argmax())]: given}

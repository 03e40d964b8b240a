"""The per-agent wrapper, which makes a team's algorithm of one agent's torso and heads."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Protocol, runtime_checkable

import tensorflow as tf
from gymnasium.spaces import Space

from rlzoo.core.component import setting
from rlzoo.core.errors import UsageError
from rlzoo.feed import Feed
from rlzoo.maths import gradients
from rlzoo.maths.trees import Tree
from rlzoo.networks import Memory, Network, Torso
from rlzoo.networks.encoders import EncoderChoice
from rlzoo.networks.features import Normalization
from rlzoo.networks.team_heads import CentralValues, OwnValues, TeamPolicy
from rlzoo.networks.team_torso import TeamActions, TeamFeatures, TeamMemory
from rlzoo.samplers.turns import cut_off_in_turns
from rlzoo.spaces import Agent
from rlzoo.spaces.teams import Team


def shared_setting(network: str) -> Any:
    return setting(False, f"One {network} for all agents, which is told whose it is.")


def state_setting(reader: str = "critics") -> Any:
    return setting(False, f"Gives the {reader} the environment's `state()` too.")


@dataclasses.dataclass(frozen=True)
class PerAgent:
    """Each agent has weights of its own, unless its head's are `shared`.

    Encoders go with the policy. In the trees of weights and carries, each list has an entry for
    each group of like agents.
    """

    team: Team
    shared: Mapping[str, bool]

    @classmethod
    def of(cls, algorithm: Any) -> "PerAgent":
        shared = {"policy": algorithm.shared_policy, "value": algorithm.shared_critic}
        return cls(algorithm.spaces, shared)

    @classmethod
    def checked(cls, algorithm: Any) -> Any:
        """The algorithm, unless its team cannot have one of its settings."""
        name, team = algorithm.gin_name(), algorithm.spaces
        for option in ("shared_policy", "shared_critic"):
            if getattr(algorithm, option, False) and len(team.groups) > 1:
                raise UsageError(
                    f"{name}.{option} needs agents with equal spaces, and these differ: {team}. "
                    "A run can pad vectors to one length, by train.pad_observations = True."
                )
        if algorithm.needs_state and team.state is None:
            raise UsageError(
                f"{name}.global_state needs an environment with `state()` and a `state_space`."
            )
        if algorithm.cloning or algorithm.mix.demonstrated:
            raise UsageError(
                f"Demonstrations are of one agent, so {name} can neither clone nor use GAIL."
            )
        algorithm.torso.features.require_images()
        return algorithm

    def features(self, normalize: Normalization, encoder: EncoderChoice) -> Any:
        return TeamFeatures(self.team, normalize, encoder, self.shared["policy"])

    def torso(self, features: Any, previous_action: bool, memory: Memory | None) -> Torso:
        cells: Any = {h: TeamMemory(memory, self.team, s) for h, s in self.shared.items() if memory}
        previous: Any = TeamActions(self.team) if previous_action else None
        return Torso(features, previous, cells)

    def policy(self, head: Callable[[Space[Any]], Any]) -> TeamPolicy:
        """`head` makes one agent's of its action space."""
        heads = [head(group.spaces.action) for group in self.team.groups]
        return TeamPolicy(self.team, heads, self.shared["policy"])

    def own_values(self, network: Network, outputs: int) -> OwnValues:
        return OwnValues(self.team, network, self.shared["value"], outputs)

    def central_values(
        self, network: Network, outputs: int, features: Any, judges_actions: bool = False
    ) -> CentralValues:
        return CentralValues(
            self.team, network, self.shared["value"], outputs, features.state_size, judges_actions
        )

    def narrowed(self, algorithm: Any, params: Tree, agent: Agent) -> tuple[Any, Tree]:
        """The algorithm and its policy's parameters for a team of one of the agents."""
        index, place = self.team.place_of(agent)

        def row(stack: Tree) -> Tree:
            return stack[place : place + 1] if len(stack) > 1 else stack

        own = _by_groups(lambda groups: [tf.nest.map_structure(row, groups[index])], params)
        return dataclasses.replace(algorithm, _spaces=self.team.only(agent)), own


@runtime_checkable
class Divisible(Protocol):
    """An algorithm under the wrapper, from which one agent's policy can be taken out."""

    @property
    def per_agent(self) -> PerAgent: ...


def clip_each(gradient: Tree, max_norm: float) -> Tree:
    """Clips the gradient of each agent's each network by itself."""
    return _by_groups(
        lambda groups: [g and gradients.clip_each(g, max_norm) for g in groups], gradient
    )


def bootstraps(feed: Feed) -> tf.Tensor:
    """The agents that have a next observation: to act on, or as their final one."""
    return ~feed["terminated"] & (feed["truncated"] | (feed["next_observation"]["alive"] > 0))


def with_roles(feed: Feed) -> Feed:
    """The feed with the flags in its observations that a team's torso and critics read.

    To an agent that goes on, a truncated one has left. To itself it is still there.
    """
    stays = bootstraps(feed)
    goes_on = stays & ~feed["truncated"]
    some_go_on = tf.reduce_any(goes_on, axis=-1, keepdims=True)
    now, then = (
        {},
        {
            "present": tf.where(some_go_on, goes_on, stays),
            "active": stays,
            "leaving": some_go_on & stays & ~goes_on,
        },
    )
    if "moves" in feed:
        alive, moved = feed["observation"]["alive"] > 0, feed["moves"]["opens"]
        now = {"active": alive | moved, "apart": moved & ~alive}
        then["apart"] = cut_off_in_turns(feed)
    observation, following = feed["observation"] | now, feed["next_observation"] | then
    return {**feed, "observation": observation, "next_observation": following}


def _by_groups(function: Callable[[Tree], Tree], tree: Tree) -> Tree:
    if isinstance(tree, dict):
        return {key: _by_groups(function, branch) for key, branch in tree.items()}
    return function(tree) if isinstance(tree, list) else tree

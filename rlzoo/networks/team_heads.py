"""Heads, lifted over a team. A shared network's inputs end with the agent's one-hot id."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.feed import Feed
from rlzoo.maths import loops, modes, random, trees
from rlzoo.maths.random import Noise
from rlzoo.maths.trees import Tree
from rlzoo.networks.actions import ActionColumns
from rlzoo.networks.mlp import Network
from rlzoo.networks.team_torso import Stack, by_group, stacks
from rlzoo.spaces.teams import Team


@dataclasses.dataclass(frozen=True)
class TeamPolicy:
    """One head for each group. Actions are the team's, and other results are [batch, agents]."""

    team: Team
    heads: Sequence[Any]
    shared: bool = False

    @property
    def noise(self) -> Tree:
        def of_group(size: int, head: Any) -> Tree:
            return tf.nest.map_structure(lambda n: Noise(n.kind, (size, *n.shape)), head.noise)

        return list(map(of_group, (group.size for group in self.team.groups), self.heads))

    def init(self, key: tf.Tensor, inputs: list[int]) -> Tree:
        parts = enumerate(zip(stacks(self.team, self.shared), self.heads, inputs, strict=True))
        return [
            stack.init(
                random.fold_in(key, i), functools.partial(head.init, inputs=_wide(stack, size))
            )
            for i, (stack, head, size) in parts
        ]

    def __call__(self, weights: Tree, x: Tree, allowed: Tree = None) -> "TeamDistribution":
        parts = zip(
            self.heads, weights, self._inputs(x), self.masks(allowed, swap=True), strict=True
        )
        return TeamDistribution(self.team, [head(*arguments) for head, *arguments in parts])

    def act(
        self, weights: Tree, x: Tree, allowed: Tree, noise: Tree, exploration: Tree
    ) -> tuple[Tree, Feed]:
        nothing = [None] * len(self.heads)
        inputs = (weights, self._inputs(x)) if x else (nothing, nothing)
        noise = nothing if noise is None else trees.swap_axes(noise)
        parts = zip(self.heads, *inputs, self.masks(allowed, swap=True), noise, strict=True)
        actions, extras = zip(*(head.act(*own, exploration) for head, *own in parts), strict=True)
        return joint_action(trees.swap_axes(actions)), _joined(extras)

    def probabilities(self, weights: Tree, x: Tree, allowed: Tree, exploration: Tree) -> Tree:
        """For each group, as [batch, agents, ...]."""
        parts = zip(
            self.heads, weights, self._inputs(x), self.masks(allowed, swap=True), strict=True
        )
        return trees.swap_axes([head.probabilities(*own, exploration) for head, *own in parts])

    def outputs(self, weights: Tree, x: Tree) -> list[tf.Tensor]:
        """The networks' own, for each group as [batch, agents, columns]."""
        parts = zip(self.heads, weights, self._inputs(x), strict=True)
        return trees.swap_axes([head.network.apply_stack(w["network"], x) for head, w, x in parts])

    def masks(self, allowed: Tree, swap: bool = False) -> list[tf.Tensor | None]:
        """Each group's action mask, or None. An empty one, of an agent that is out, allows all."""
        allowed = allowed or [()] * len(self.heads)
        allowed = trees.swap_axes(allowed) if swap else allowed
        return [
            own | ~tf.reduce_any(own, -1, keepdims=True) if tf.is_tensor(own) else None
            for own in allowed
        ]

    def _inputs(self, x: Tree) -> list[tf.Tensor]:
        return list(map(_own, stacks(self.team, self.shared), x["groups"]))


@dataclasses.dataclass(frozen=True)
class TeamDistribution:
    """Each group's distribution, over [agents, batch]."""

    team: Team
    parts: list[Any]

    def log_prob(self, action: Tree) -> tf.Tensor:
        pairs = zip(self.parts, trees.swap_axes(self.team.split_actions(action)), strict=True)
        return _joined([part.log_prob(own) for part, own in pairs])

    def entropy(self) -> tf.Tensor:
        return _joined([part.entropy() for part in self.parts])


@dataclasses.dataclass(frozen=True)
class OwnValues:
    """Each agent's value of its own observation, as [..., agents, outputs]."""

    team: Team
    network: Network
    shared: bool
    outputs: int = 1

    def init(self, key: tf.Tensor, inputs: list[int]) -> Tree:
        def own(index: int, stack: Stack, size: int) -> Tree:
            sizes = _wide(stack, size), self.outputs
            return stack.init(random.fold_in(key, index), lambda k: self.network.init(k, *sizes))

        return list(map(own, itertools.count(), stacks(self.team, self.shared), inputs))

    def __call__(self, weights: Tree, x: Tree) -> tf.Tensor:
        leading = x["present"].shape[:-1]
        values = self.of_rows(weights, trees.merge_axes(x, len(leading)))
        return trees.split_axis(trees.swap_axes(values), *leading)

    def of_rows(self, weights: Tree, x: Tree) -> tf.Tensor:
        """As [agents, batch, outputs]."""
        parts = zip(stacks(self.team, self.shared), weights, x["groups"], strict=True)
        return tf.concat([self.network.apply_stack(w, _own(s, own)) for s, w, own in parts], 0)


@dataclasses.dataclass(frozen=True)
class CentralValues(OwnValues):
    """Each agent's value of all that the team sees, and with `judges_actions` does.

    Its input is who is present, their vectors, their `actions` as columns, and last any `state`.
    """

    state_size: int = 0
    judges_actions: bool = False

    def init(self, key: tf.Tensor, inputs: list[int]) -> Tree:
        actions = [ActionColumns(group.spaces.action).size for group in self.team.groups]
        size = joint_size(self.team, [*inputs, *actions * self.judges_actions]) + self.state_size
        return super().init(key, [size] * len(inputs))

    def of_rows(self, weights: Tree, x: Tree) -> tf.Tensor:
        def unless(flag: str, values: tf.Tensor, other: Callable[..., tf.Tensor]) -> tf.Tensor:
            if flag not in x:
                return values
            # The vectors may come from encoders or a memory, which need their gradient too.
            learnt = modes.inference(weights), trees.subset(x, ("groups", "state"))
            others = loops.if_needed(
                tf.reduce_any(x[flag]), lambda own: other(own[0], x | own[1]), learnt, values.shape
            )
            return tf.where(tf.transpose(x[flag])[..., None], others, values)

        values = self._seeing("present", weights, x)
        values = unless("leaving", values, functools.partial(self._seeing, "active"))
        # What others saw later would give a move's outcome away, and cancel its advantage.
        return unless("apart", values, self._solitary)

    def with_own_action(self, weights: Tree, x: Tree, index: int, fresh: tf.Tensor) -> tf.Tensor:
        """For each agent of one group, the value if it alone took its `fresh` action instead."""
        start = self._starts([own.shape[-1] for own in (*x["groups"], *x["actions"])])
        change = trees.swap_axes(fresh - x["actions"][index]), start[len(x["groups"]) + index]
        joint = joint_input(self.team, x, x["present"])
        return self._varied(self._stacks[index], weights[index], joint, [change])

    @property
    def _stacks(self) -> list[Stack]:
        return stacks(self.team, self.shared)

    def _starts(self, widths: Sequence[int]) -> list[int]:
        """Where the parts of the input begin, given one agent's width in each, and their end."""
        groups = itertools.cycle(self.team.groups)
        sizes = (group.size * width for group, width in zip(groups, widths, strict=False))
        return list(itertools.accumulate(sizes, initial=len(self.team.agents)))

    def _seeing(self, flag: str, weights: Tree, x: Tree) -> tf.Tensor:
        """The values of the input in which those with a flag are present."""
        joint, parts = joint_input(self.team, x, x[flag]), zip(self._stacks, weights, strict=True)
        return tf.concat([self._varied(stack, w, joint, []) for stack, w in parts], 0)

    def _solitary(self, weights: Tree, x: Tree) -> tf.Tensor:
        """The values of the inputs in which each agent alone is present, with no state."""
        starts, values = self._starts([own.shape[-1] for own in x["groups"]]), []
        nobody = tf.zeros([x["present"].shape[0], starts[-1] + self.state_size])
        for stack, w, own, start in zip(self._stacks, weights, x["groups"], starts, strict=False):
            own = trees.swap_axes(own)
            changes = [(tf.ones_like(own[..., :1]), stack.group.start), (own, start)]
            values.append(self._varied(stack, w, nobody, changes))
        return tf.concat(values, 0)

    def _varied(
        self, stack: Stack, weights: Tree, joint: tf.Tensor, changes: list[tuple[tf.Tensor, int]]
    ) -> tf.Tensor:
        """A group's values of one input, with changes [agents, batch, k] and their first columns.

        Agent i has its row of a change added to the k columns from that one plus i * k.
        """
        count = stack.group.size
        if stack.shared:
            changes = [*changes, (tf.ones([count, joint.shape[0], 1]), joint.shape[-1])]
            joint = tf.pad(joint, [[0, 0], [0, count]])
        if not changes:
            return self.network.apply_stack(weights, joint)
        columns = [
            start + tf.reshape(tf.range(count * x.shape[-1]), [count, -1]) for x, start in changes
        ]
        placement = tf.one_hot(tf.concat(columns, -1), joint.shape[-1])
        change = tf.concat([x for x, _ in changes], -1)
        return self.network.apply_varied(weights, joint, change, placement)


@dataclasses.dataclass(frozen=True)
class TeamCritics:
    """`count` estimates of each agent's Q. For each group, the weights list those of all."""

    values: CentralValues
    count: int

    def init(self, key: tf.Tensor, inputs: list[int]) -> Tree:
        estimates = [self.values.init(key, inputs) for key in random.split(key, self.count)]
        return list(map(list, zip(*estimates, strict=True)))

    def __call__(self, weights: Tree, x: Tree) -> tf.Tensor:
        """As [critics, agents, batch]."""
        estimates = map(list, zip(*weights, strict=True))
        return tf.stack([self.values.of_rows(own, x)[..., 0] for own in estimates])

    def with_own_action(self, weights: Tree, *arguments: Any) -> tf.Tensor:
        """By the first estimate, as [agents of the group, batch]."""
        return self.values.with_own_action([own[0] for own in weights], *arguments)[..., 0]


def joint_input(team: Team, x: Tree, present: tf.Tensor) -> tf.Tensor:
    """A central network's input [batch, size]. What an absent agent saw and did becomes zeros."""
    masks, rows = by_group(team, present), present.shape[0]
    columns = [
        tf.reshape(tf.where(mask[..., None], own, 0.0), [rows, -1])
        for part in (x["groups"], x.get("actions", ()))
        for mask, own in zip(masks, part, strict=False)
    ]
    state = [x["state"]] if team.state is not None else []
    return tf.concat([tf.cast(present, tf.float32), *columns, *state], axis=-1)


def joint_size(team: Team, widths: Sequence[int]) -> int:
    """Its size without the state, given one agent's width in each part."""
    groups = zip(itertools.cycle(team.groups), widths, strict=False)
    return len(team.agents) + sum(group.size * width for group, width in groups)


def joint_action(actions: Sequence[Tree]) -> Tree:
    """A team's action, from each group's [batch, agents, ...]."""
    return tf.nest.map_structure(lambda x: tf.reshape(x, [-1, math.prod(x.shape[1:])]), (*actions,))


def _wide(stack: Stack, inputs: int) -> int:
    return inputs + stack.shared * len(stack.group.peers)


def _own(stack: Stack, x: tf.Tensor) -> tf.Tensor:
    """A network's inputs [agents, batch, size], from its agent's vectors."""
    x, group = trees.swap_axes(x), stack.group
    if not stack.shared:
        return x
    ids = np.array([[[own == peer for peer in group.peers]] for own in group.agents], np.float32)
    shape = [group.size, x.shape[1] or tf.shape(x)[1], len(group.peers)]
    return tf.concat([x, tf.broadcast_to(ids, shape)], -1)


def _joined(groups: Sequence[Tree]) -> Tree:
    """From each group's [agents, batch] to [batch, agents]."""
    return trees.swap_axes(tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *groups))

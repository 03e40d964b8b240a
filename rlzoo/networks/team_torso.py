"""A torso's parts, lifted over a team. Like agents are one batched computation.

What passes between them is a dict. `groups` has for each group [..., agents, size], and `state` is
the environment's, if it is used. The rest are flags [..., agents]:

    present   Those whom a central critic sees.
    active    Those whose memory takes the observation in. It stands still while an agent waits.
    leaving   Optional: those who are absent to the others, and still there to themselves.
    apart     Optional: those whose observation is of another turn than the others'.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from rlzoo.core.errors import UsageError
from rlzoo.maths import loops, random, trees
from rlzoo.maths.trees import Tree
from rlzoo.networks.actions import ActionFeatures
from rlzoo.networks.encoders import EncoderChoice, ImageEncoder
from rlzoo.networks.features import Features, Normalization
from rlzoo.networks.images import Image
from rlzoo.networks.recurrent import Memory
from rlzoo.spaces.teams import Group, Team

_FLAGS = ("present", "active", "leaving", "apart")


@dataclasses.dataclass(frozen=True)
class Stack:
    """Weights for each agent of a group, along a first axis. A `shared` stack is one high."""

    group: Group
    shared: bool

    @property
    def height(self) -> int:
        return 1 if self.shared else self.group.size

    def init(self, key: tf.Tensor, init: Callable[[tf.Tensor], Tree]) -> Tree:
        return trees.stack(
            list(map(init, [key] if self.shared else random.split(key, self.height)))
        )

    def rows(self, x: tf.Tensor, axis: int = 0) -> tf.Tensor:
        """From [batch, agents, ...], which begin at an axis, to [height, rows, ...]."""
        before, after = x.shape[:axis], x.shape[axis + 2 :]
        return tf.reshape(_swapped(x, axis), [*before, self.height, -1, *after])

    def agents(self, x: tf.Tensor, axis: int = 0) -> tf.Tensor:
        """The reverse of `rows`."""
        before, after = x.shape[:axis], x.shape[axis + 2 :]
        return _swapped(tf.reshape(x, [*before, self.group.size, -1, *after]), axis)


def stacks(team: Team, shared: bool) -> list[Stack]:
    return [Stack(group, shared) for group in team.groups]


def by_group(team: Team, values: tf.Tensor) -> list[tf.Tensor]:
    """Splits a last axis of agents, by slices since LiteRT cannot split booleans."""
    if len(team.groups) == 1:
        return [values]
    return [values[..., group.places] for group in team.groups]


@dataclasses.dataclass(frozen=True)
class TeamFeatures:
    """`Features` for each group. Every agent has its own moments, of the steps that it acted in.

    Lists of moments and of encoders end with those of the state, if the team has one.
    """

    team: Team
    normalize: Normalization = False
    encoder: EncoderChoice = None
    shared: bool = False

    @functools.cached_property
    def groups(self) -> list[Features]:
        parts = stacks(self.team, self.shared)
        return [self._of(stack.group.spaces.observation, stack.height) for stack in parts]

    @property
    def size(self) -> list[int]:
        return [features.size for features in self.groups]

    @property
    def state_size(self) -> int:
        return sum(features.size for features in self._of_state)

    def require_images(self) -> None:
        if isinstance(self.encoder, ImageEncoder) and not self.has_images:
            raise UsageError(
                f"{self.encoder.gin_name()} is given as the image_encoder, and no agent sees an "
                f"image: {self.team}."
            )

    def init(self) -> Tree:
        own = [f.init(g.size) for f, g in zip(self.groups, self.team.groups, strict=True)]
        return [*own, *(features.init() for features in self._of_state)]

    def update(self, moments: Tree, observation: Tree) -> Tree:
        alive = by_group(self.team, self.team.alive(observation))
        parts = zip(self.groups, moments, observation["groups"], alive, strict=False)
        own = [features.update(*arguments) for features, *arguments in parts]
        return [*own, *(f.update(moments[-1], observation["state"]) for f in self._of_state)]

    def normalizer(self, moments: Tree) -> Tree:
        parts = zip([*self.groups, *self._of_state], moments, strict=True)
        return [features.normalizer(own) for features, own in parts]

    def __call__(self, observation: Tree, normalizer: Tree) -> Tree:
        parts = zip(self.groups, observation["groups"], normalizer, strict=False)
        x = dict.fromkeys(("present", "active"), self.team.alive(observation))
        x |= {flag: observation[flag] for flag in _FLAGS if flag in observation}
        for features in self._of_state if "state" in observation else ():
            x["state"] = features(observation["state"], normalizer[-1])
        return {**x, "groups": [features(*arguments) for features, *arguments in parts]}

    def init_encoders(self, key: tf.Tensor) -> Tree:
        parts = enumerate(zip(stacks(self.team, self.shared), self.groups, strict=True))
        own = [stack.init(random.fold_in(key, i), f.init_encoders) for i, (stack, f) in parts]
        state_key = random.fold_in(key, len(own))
        return [*own, *(trees.stack([f.init_encoders(state_key)]) for f in self._of_state)]

    def embed(self, encoders: Tree, x: Tree) -> Tree:
        leading = [-1 if n is None else n for n in x["present"].shape[:-1]]

        def embedded(stack: Stack, features: Features, weights: Tree, own: Tree) -> tf.Tensor:
            if not features.has_images:
                return own
            rows = tf.nest.map_structure(stack.rows, trees.merge_axes(own, len(leading)))
            vectors = stack.agents(features.embed(weights, rows))
            return tf.reshape(vectors, [*leading, stack.group.size, features.size])

        parts = stacks(self.team, self.shared), self.groups, encoders, x["groups"]
        x = {**x, "groups": list(map(embedded, *parts))}
        for features in self._of_state if "state" in x else ():
            rows = tf.nest.map_structure(
                lambda y: y[None], trees.merge_axes(x["state"], len(leading))
            )
            x["state"] = tf.reshape(features.embed(encoders[-1], rows), [*leading, features.size])
        return x

    def over_time(self, function: Callable[[Tree], Tree], rollout: Tree) -> Tree:
        return loops.in_parts(function, rollout) if self.has_images else function(rollout)

    @functools.cached_property
    def _of_state(self) -> list[Features]:
        return [] if self.team.state is None else [self._of(self.team.state, 1)]

    @property
    def has_images(self) -> bool:
        return any(features.has_images for features in (*self.groups, *self._of_state))

    def _of(self, space: Any, stack: int) -> Features:
        encoder = self.encoder if Image.candidates(space) else None
        return Features(space, self.normalize, encoder, stack=stack)


@dataclasses.dataclass(frozen=True)
class TeamActions:
    """Each agent's own previous action, as more features."""

    team: Team

    @property
    def encoders(self) -> list[ActionFeatures]:
        return [ActionFeatures(group.spaces.action) for group in self.team.groups]

    def initial(self) -> Tree:
        return [
            tf.zeros([g.size, e.size]) for g, e in zip(self.team.groups, self.encoders, strict=True)
        ]

    def widened(self, sizes: list[int]) -> list[int]:
        return [size + encode.size for size, encode in zip(sizes, self.encoders, strict=True)]

    def appended(self, x: Tree, previous: Tree) -> Tree:
        pairs = zip(x["groups"], previous, strict=True)
        return {**x, "groups": [tf.concat(pair, axis=-1) for pair in pairs]}

    def encoded(self, action: Tree) -> list[tf.Tensor]:
        """For each group, [..., agents, columns]."""
        pairs = zip(self.encoders, self.team.split_actions(action), strict=True)
        return [encode(own) for encode, own in pairs]

    def after(self, previous: Tree, x: Tree, action: Tree) -> Tree:
        parts = zip(by_group(self.team, x["active"]), self.encoded(action), previous, strict=True)
        return [tf.where(acted[..., None], new, old) for acted, new, old in parts]


@dataclasses.dataclass(frozen=True)
class TeamMemory:
    """A recurrent cell for each agent, on its own observations."""

    cell: Memory
    team: Team
    shared: bool

    @property
    def sequence_length(self) -> int:
        return self.cell.sequence_length

    @property
    def burn_in(self) -> int:
        return self.cell.burn_in

    @property
    def output_size(self) -> list[int]:
        return [self.cell.units] * len(self.team.groups)

    def init(self, key: tf.Tensor, inputs: list[int]) -> Tree:
        parts = enumerate(zip(stacks(self.team, self.shared), inputs, strict=True))
        return [
            stack.init(random.fold_in(key, index), functools.partial(self.cell.init, inputs=size))
            for index, (stack, size) in parts
        ]

    def initial_state(self) -> Tree:
        return [tf.zeros([group.size, self.cell.size]) for group in self.team.groups]

    def read(self, state: Tree, x: Tree) -> Tree:
        return {**x, "groups": list(map(self.cell.output, state))}

    def step(self, weights: Tree, x: Tree, state: Tree) -> Tree:
        def own(stack: Stack, weights: Tree, x: tf.Tensor, active: tf.Tensor, state: Tree) -> Any:
            rows = map(stack.rows, trees.merge_axes((x, state), x.shape.rank - 2))
            after = stack.agents(self.cell.step(weights, *rows))
            after = tf.reshape(after, [-1 if n is None else n for n in state.shape])
            return tf.where(active[..., None], after, state)

        return list(map(own, *self._parts(weights, x), state))

    def unroll(self, weights: Tree, x: Tree, state: Tree, first: tf.Tensor, valid: Tree) -> Tree:
        def own(stack: Stack, weights: Tree, x: tf.Tensor, active: tf.Tensor, state: Tree) -> Any:
            flags = (stack.rows(trees.spread(f, active), 1) for f in (first, valid, active))
            states = self.cell.unroll(weights, stack.rows(x, 1), stack.rows(state), *flags)
            return stack.agents(states, 1)

        return list(map(own, *self._parts(weights, x), state))

    def _parts(self, weights: Tree, x: Tree) -> tuple[Any, ...]:
        active = by_group(self.team, x["active"])
        return stacks(self.team, self.shared), weights, x["groups"], active


def _swapped(x: tf.Tensor, axis: int) -> tf.Tensor:
    order = list(range(x.shape.rank))
    order[axis : axis + 2] = axis + 1, axis
    return tf.transpose(x, order)

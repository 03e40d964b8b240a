"""Action masks. Inside rlzoo a mask is always the key `action_mask` of a Dict observation.

Flattened, it has one entry for each value of each choice in the action, and 1 allows that value.
The choices of a Dict come in the space's own order, as in `gymnasium.spaces.flatten`. Only
`allowed` and `branches` have them by sorted keys, as networks do.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, Dict, MultiBinary, Space, Tuple

from rlzoo.core.errors import UsageError
from rlzoo.maths import trees
from rlzoo.maths.trees import Tree
from rlzoo.spaces import Spaces, choices, structure
from rlzoo.spaces.teams import Team

KEY = "action_mask"


class MaskFromInfo(MultiBinary):
    """The space of a mask that came beside the observation, and so is no input of a network."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MaskFromInfo) and super().__eq__(other)


def branches(action: Space[Any]) -> list[int]:
    """How many values each choice in an action can take, in the order of `tf.nest.flatten`."""
    return [count for part in tf.nest.flatten(structure(action)) for count in _counts(part)]


def is_masked(spaces: Spaces) -> bool:
    """Whether an agent has a mask, or any of a team."""
    if isinstance(spaces, Team):
        return any(is_masked(group.spaces) for group in spaces.groups)
    has_key = isinstance(spaces.observation, Dict) and KEY in spaces.observation.spaces
    return spaces.use_masks and has_key and bool(branches(spaces.action))


def is_from_info(spaces: Spaces) -> bool:
    """Of one agent."""
    parts = spaces.observation.spaces if isinstance(spaces.observation, Dict) else {}
    return isinstance(parts.get(KEY), MaskFromInfo) and is_masked(spaces)


def unused(spaces: Spaces) -> Spaces:
    """The spaces in which a mask in the observation is only a feature."""
    if isinstance(spaces, Team):
        return spaces.changed(lambda own, _: unused(own))
    return dataclasses.replace(spaces, use_masks=False) if is_masked(spaces) else spaces


def with_info_mask(spaces: Spaces) -> Spaces:
    mask = MaskFromInfo(sum(branches(spaces.action)))
    return Spaces(Dict({"observation": spaces.observation, KEY: mask}), spaces.action)


def as_given(spaces: Spaces) -> Spaces:
    """The environment's own spaces: the reverse of `with_info_mask`."""
    if isinstance(spaces, Team):
        return spaces.changed(lambda own, _: as_given(own))
    if not is_from_info(spaces):
        return spaces
    return Spaces(spaces.observation["observation"], spaces.action)  # type: ignore[index]


def require_alike(trained: Spaces, given: Spaces) -> None:
    """Refuses an environment whose masks a policy would lack, ignore or misread."""
    needed = is_masked(trained)
    if needed != is_masked(given):
        remedy = "" if needed else " To leave them unused, set train.use_masks = False."
        raise UsageError(
            f"The policy was trained {'with' if needed else 'without'} action masks, and this "
            f"environment gives {'none, or train.use_masks is False' if needed else 'them'}."
            + remedy
        )
    if isinstance(trained, Team) and isinstance(given, Team):
        theirs = given.by_agent
        for agent, own in trained.by_agent.items():
            try:
                require_alike(own, theirs.get(agent, own))
            except UsageError as error:
                raise UsageError(f"For {agent}: {error}") from None
        return
    is_comparable = needed and trained.action == given.action
    if is_comparable and not np.array_equal(_sorting(trained.action), _sorting(given.action)):
        raise UsageError(
            f"The policy reads action masks in the order of {trained.action}, and this "
            f"environment's is {given.action}. List the keys in the same order."
        )


def allowed(spaces: Spaces, observation: Tree) -> Tree:
    """The mask of a batch of observations, as booleans [..., values], if they have one.

    A team's is a list by group, of [..., agents, values] or of () for a group that has none.
    """
    if isinstance(spaces, Team):
        own = list(map(allowed, (group.spaces for group in spaces.groups), observation["groups"]))
        return [() if x is None else x for x in own] if any(map(tf.is_tensor, own)) else None
    if not is_masked(spaces):
        return None
    return _gathered(spaces, observation, _places(spaces)[_sorting(spaces.action)])


def permits(spaces: Spaces, observation: Tree, action: Tree) -> np.ndarray:
    """Whether the mask of each of a batch of observations allows the environment's action.

    A team's is [batch, agents], and is true of those that do not act.
    """
    if isinstance(spaces, Team):
        parts = zip(spaces.groups, observation["groups"], action, strict=True)
        each = [permits(group.spaces, *trees.merge_axes(own)) for group, *own in parts]
        waits = np.asarray(observation["alive"]) == 0
        return np.hstack([x.reshape(len(waits), -1) for x in each]) | waits
    leaves = [np.asarray(leaf) for leaf in tf.nest.flatten(action)]
    if not is_masked(spaces):
        return np.ones(len(leaves[0]), bool)
    chosen = [
        (leaf - choices(part)[1]).reshape(len(leaf), -1)
        for part, leaf in zip(tf.nest.flatten(structure(spaces.action)), leaves, strict=True)
        if not isinstance(part, Box)
    ]
    places = np.hstack(chosen).astype(int) + np.cumsum([0, *branches(spaces.action)[:-1]])
    taken = np.take_along_axis(np.asarray(allowed(spaces, observation)), places, axis=1)
    return np.logical_and.reduce(taken, axis=1)


def first_empty(spaces: Spaces, observation: Tree) -> tuple[tuple[int, ...], str] | None:
    """The leading index of the first observation that leaves one who acts no action, and why."""
    if not isinstance(spaces, Team):
        return MaskReader(spaces.action).first_empty(flatten(spaces, observation))
    faults, waits = [], np.asarray(observation["alive"])[..., None] == 0
    for group, own in zip(spaces.groups, observation["groups"], strict=True):
        if is_masked(group.spaces):
            flat = flatten(group.spaces, own) | waits[..., group.places, :]
            if fault := MaskReader(group.spaces.action).first_empty(flat):
                faults.append((fault[0][:-1], f"{fault[1]} for {group.agents[fault[0][-1]]}"))
    return min(faults, default=None)


def flatten(spaces: Spaces, observation: Tree) -> np.ndarray:
    """The flat masks of a batch of observations."""
    return np.asarray(_gathered(spaces, observation, _places(spaces)))


def unflattener(spaces: Spaces) -> Callable[[np.ndarray], Tree]:
    """Gives one flat mask the form that it has in an observation."""
    indices = _packed(spaces, np.argsort(_places(spaces)))
    if isinstance(indices, np.ndarray):
        return lambda mask: mask[indices]
    return lambda mask: tf.nest.map_structure(mask.take, indices)


@dataclasses.dataclass
class MaskReader:
    """Checks the masks that environments and users give."""

    action: Space[Any]

    def __post_init__(self) -> None:
        self.counts = counts = _counts(self.action)
        self.size, self._starts = sum(counts), np.cumsum([0, *counts[:-1]])
        self._ends = {0, *itertools.accumulate(counts)}
        self.everything = np.ones(self.size, np.int32)

    def read(self, mask: Any) -> np.ndarray:
        """A flat mask, from that or from one in the structure of the action."""
        if not isinstance(mask, np.ndarray) or mask.dtype == object:
            mask = self.joined(mask)
        self.require_size(mask.size)
        ones = mask.ravel() == 1
        if np.count_nonzero(ones) != np.count_nonzero(mask):
            raise UsageError(f"An action mask holds 1 to allow and 0 to forbid, not {mask}.")
        return ones.astype(np.int32)

    def joined(self, mask: Any) -> np.ndarray:
        parts = _parts(mask, self.action)
        joined, sizes = np.concatenate([*parts, []]), [len(part) for part in parts]
        self.require_size(len(joined))
        if not self._ends.issuperset(itertools.accumulate(sizes)):
            raise UsageError(
                f"The action mask has parts of the sizes {sizes}, and the choices of {self.action} "
                f"have {self.counts} values."
            )
        return joined

    def require_size(self, size: int) -> None:
        if size != self.size:
            raise UsageError(
                f"The action mask has {size} entries, and {self.action} needs {self.size}: one "
                "for each value of each choice."
            )

    def first_empty(self, masks: np.ndarray) -> tuple[tuple[int, ...], str] | None:
        """The leading index of the first of some flat masks that leaves no action, and why."""
        is_open = np.logical_or.reduceat(masks, self._starts, axis=-1)
        if is_open.all():
            return None
        *index, branch = np.argwhere(~is_open)[0].tolist()
        where = f" in branch {branch} of {self.action}" if len(self._starts) > 1 else ""
        return tuple(index), f"an action mask that allows nothing{where}"


def _counts(action: Space[Any]) -> list[int]:
    """`branches` in the space's own order."""
    if isinstance(action, Dict | Tuple):
        parts = action.values() if isinstance(action, Dict) else action
        return [count for part in parts for count in _counts(part)]
    return [] if isinstance(action, Box) else choices(action)[0].ravel().tolist()


def _sorting(action: Space[Any]) -> np.ndarray:
    """The indices that put a flat mask into the order of `branches`."""
    numbers = itertools.count()

    def numbered(part: Tree) -> Tree:
        if isinstance(part, dict):
            return {key: numbered(child) for key, child in part.items()}
        if isinstance(part, tuple):
            return [numbered(child) for child in part]
        return list(itertools.islice(numbers, sum(_counts(part))))

    return np.array(tf.nest.flatten(numbered(structure(action))))


def _places(spaces: Spaces) -> np.ndarray:
    """For each entry of a flat mask, its place among the leaves of an observation's, end to end."""
    size = sum(math.prod(leaf.shape) for leaf in tf.nest.flatten(spaces.observation_spec[KEY]))
    return MaskReader(spaces.action).joined(_packed(spaces, np.arange(size))).astype(np.int32)


def _packed(spaces: Spaces, entries: np.ndarray) -> Tree:
    spec = spaces.observation_spec[KEY]
    shapes = [leaf.shape for leaf in tf.nest.flatten(spec)]
    parts = np.split(entries, np.cumsum([math.prod(shape) for shape in shapes[:-1]], dtype=int))
    return tf.nest.pack_sequence_as(spec, list(map(np.reshape, parts, shapes)))


def _gathered(spaces: Spaces, observation: Tree, places: np.ndarray) -> tf.Tensor:
    rows = []
    specs = tf.nest.flatten(spaces.observation_spec[KEY])
    for spec, x in zip(specs, tf.nest.flatten(observation[KEY]), strict=True):
        leading = [-1 if n is None else n for n in x.shape[: len(x.shape) - spec.shape.rank]]
        rows.append(tf.reshape(tf.cast(x, tf.float32), [*leading, math.prod(spec.shape)]))
    mask = tf.concat(rows, axis=-1)
    if (np.diff(places) < 0).any():
        mask = tf.gather(mask, places, axis=mask.shape.rank - 1)
    return mask > 0


def _parts(mask: Any, action: Space[Any] | None) -> list[np.ndarray]:
    """The runs of numbers in a structure, in the action's order. None stands for a Box's."""
    if isinstance(mask, np.ndarray) and mask.dtype == object:
        mask = mask.tolist()
    if isinstance(mask, Mapping):
        if not isinstance(action, Dict):
            return _parts(list(mask.values()), action)
        keys = {key for key, part in mask.items() if part is not None}
        needed = [key for key, part in action.items() if _counts(part)]
        if keys != set(needed):
            raise UsageError(f"The action mask has the keys {keys}, and needs {set(needed)}.")
        return [part for key in needed for part in _parts(mask[key], action[key])]
    if isinstance(mask, list | tuple) and not all(map(np.isscalar, mask)):
        given = [child for child in mask if child is not None]
        inner: Any = action.values() if isinstance(action, Dict) else action
        own = [part for part in inner if _counts(part)] if isinstance(action, Dict | Tuple) else []
        pairs = itertools.zip_longest(given, own if len(own) == len(given) else ())
        return [part for pair in pairs for part in _parts(*pair)]
    return [] if mask is None else [np.ravel(mask)]

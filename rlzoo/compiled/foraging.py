"""A twin of level-based foraging (Papoudakis et al. 2021), as the package lbforaging has it.

A state holds the `players` and the `food`, each as [batch, count, 3]: row, column and level. Food
is in reading order, and has level 0 once it is gone. `total` is the sum of its first levels.
"""

from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from rlzoo.compiled.environment import CompiledTeam
from rlzoo.core.errors import UsageError
from rlzoo.core.imports import import_module
from rlzoo.maths import random
from rlzoo.maths.trees import Tree
from rlzoo.spaces import Spaces
from rlzoo.spaces.teams import Team

# The move of each action: none, north, south, west, east and load.
_MOVES = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1], [0, 0]], np.int32)
_LOAD = 5
_UNSEEN = np.array([-1, -1, 0], np.int32)


class Foraging(CompiledTeam):
    """Players side by side with food load it if their levels add up to its own.

    The defaults are `Foraging-2s-8x8-2p-2f-coop-v3`. The time limit is a truncation here, and a
    termination in lbforaging. Players start on any cell, where lbforaging's keep off some of those
    on which the last episode ended.
    """

    max_episode_steps = 50

    def __init__(
        self,
        size: int = 8,
        players: int = 2,
        food: int = 2,
        cooperative: bool = True,
        partial: bool = True,
    ) -> None:
        for name, flag in {"cooperative": cooperative, "partial": partial}.items():
            if flag not in (True, False):
                raise UsageError(f"Foraging's {name} must be True or False, not {flag!r}.")
        self._name = f"Foraging{'-2s' if partial else ''}-{size}x{size}-{players}p-{food}f"
        self._name += "-coop-v3" if cooperative else "-v3"
        import_module("lbforaging")
        if self._name not in gymnasium.registry:
            raise UsageError(
                f"lbforaging has no {self._name}. Foraging takes a size from 5 to 19, from 2 to 9 "
                "players, and from 1 to 4 of food."
            )
        self._size, self._players, self._food = int(size), int(players), int(food)
        self._cooperative, self._sight = cooperative, 2 if partial else self._size
        env = self.as_gymnasium()
        spaces = Spaces(env.observation_space[0], env.action_space[0])
        super().__init__(Team.of({f"agent_{i}": spaces for i in range(self._players)}))

    def as_gymnasium(self) -> Any:
        return gymnasium.make(self._name, disable_env_checker=True)

    def reset(self, key: tf.Tensor, count: int) -> Tree:
        player_key, food_key, *place_keys = random.split(key, 2 + self._players + self._food)
        cells = np.indices((self._size, self._size), np.int32).reshape(2, -1).T
        free, places = tf.ones([count, len(cells)], tf.bool), []
        for place_key in place_keys[: self._players]:
            places.append(_drawn(place_key, cells, free))
            free &= _steps(cells, places[-1]) > 0
        levels = 1 + random.integers(player_key, [count, self._players, 1], 2)
        players = tf.concat([tf.concat(places, 1), levels], -1)

        # Food keeps off the edge, and more than two steps from other food. Some may find no room.
        free &= np.all((cells > 0) & (cells < self._size - 1), axis=-1)
        places, fits = [], []
        for place_key in place_keys[self._players :]:
            places.append(_drawn(place_key, cells, free))
            fits.append(tf.cast(tf.reduce_any(free, -1), tf.int32))
            free &= _steps(cells, places[-1]) > 2
        most = tf.reduce_sum(tf.sort(levels, axis=1)[:, :3], axis=1, keepdims=True)
        drawn = 1 + random.integers(food_key, [count, self._food, 1], most)
        levels = (most if self._cooperative else drawn) * tf.stack(fits, 1)[..., None]
        food = tf.concat([tf.concat(places, 1), levels], -1)
        order = tf.argsort(food[..., 0] * self._size + food[..., 1])
        food = tf.gather(food, order, batch_dims=1)
        return {"players": players, "food": food, "total": tf.reduce_sum(levels, axis=1)}

    def observe(self, state: Tree) -> Tree:
        """The food that a player sees, itself, and the others, from the corner of its window."""
        players, count, sight = state["players"], self._players, self._sight
        corner = (tf.maximum(players - sight, 0) * [1, 1, 0])[:, :, None]
        food = state["food"][:, None]
        is_near = tf.reduce_all(tf.abs(food - players[:, :, None])[..., :2] <= sight, -1)
        self_first = [[i, *(j for j in range(count) if j != i)] for i in range(count)]
        others = tf.gather(players, self_first, axis=1) - corner
        # For players the window keeps its width at the top and left edges, so it reaches further.
        is_inside = tf.reduce_all((others[..., :2] >= 0) & (others[..., :2] <= 2 * sight), -1)
        rows = [_packed(food - corner, is_near & (food[..., 2] > 0)), _packed(others, is_inside)]
        seen = tf.cast(tf.reshape(tf.concat(rows, 2), [players.shape[0], count, -1]), tf.float32)
        return {"alive": tf.ones(seen.shape[:2], tf.int32), "groups": (seen,)}

    def step(self, state: Tree, action: Tree, key: tf.Tensor) -> tuple[Tree, tf.Tensor, tf.Tensor]:
        place, level = state["players"][..., :2], state["players"][..., 2:]
        spot, worth = state["food"][..., :2], state["food"][:, None, :, 2]
        target = place + tf.gather(_MOVES, action[0])
        is_open = tf.reduce_all((target >= 0) & (target < self._size), -1)
        is_open &= tf.reduce_all((_between(target, spot) > 0) | (worth == 0), -1)
        target = tf.where(is_open[..., None], target, place)
        claims = tf.reduce_sum(tf.cast(_between(target, target) == 0, tf.int32), -1, keepdims=True)
        place = tf.where(claims == 1, target, place)

        is_loading = (action[0] == _LOAD)[..., None] & (_between(place, spot) == 1)
        effort = tf.where(is_loading, level, 0)
        efforts = tf.reduce_sum(effort, axis=1, keepdims=True)
        loaded = tf.where(efforts >= worth, worth, 0)
        shares = tf.cast(effort * loaded, tf.float32) / tf.cast(tf.maximum(efforts, 1), tf.float32)
        reward = tf.reduce_sum(shares, -1) / tf.cast(tf.maximum(state["total"], 1), tf.float32)
        left = (worth - loaded)[:, 0, :, None]
        state = {
            "players": tf.concat([place, level], -1),
            "food": tf.concat([spot, left], -1),
            "total": state["total"],
        }
        return state, reward, tf.broadcast_to(tf.reduce_all(left == 0, axis=1), reward.shape)


def _drawn(key: tf.Tensor, cells: np.ndarray, free: tf.Tensor) -> tf.Tensor:
    """One of each board's free cells, as [batch, 1, 2]."""
    luck = tf.where(free, random.uniform(key, free.shape), -1.0)
    return tf.gather(cells, tf.argmax(luck, -1))[:, None]


def _steps(first: Any, second: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.abs(first - second), -1)


def _between(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """The steps from each of `first` to each of `second`, as [batch, first, second]."""
    return _steps(first[:, :, None], second[:, None])


def _packed(rows: tf.Tensor, is_seen: tf.Tensor) -> tf.Tensor:
    """The rows that are seen, in their order, and then padding."""
    count = is_seen.shape[-1]
    rank = tf.cumsum(tf.cast(is_seen, tf.int32), -1, exclusive=True)
    goes_to = is_seen[..., None, :] & (rank[..., None, :] == np.arange(count)[:, None])
    moved = tf.where(goes_to[..., None], (rows - _UNSEEN)[..., None, :, :], 0)
    return tf.reduce_sum(moved, -2) + _UNSEEN

"""Column World (Lehnert and Littman 2018), in which only an agent's column matters."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

_MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))


class ColumnWorld(gymnasium.Env[Any, Any]):
    """A one-hot grid. A step up, down, left or right pays 1 if it begins in the last column."""

    def __init__(self, rows: int = 30, columns: int = 3) -> None:
        self.observation_space = Box(0, 1, (rows, columns))
        self.action_space = Discrete(len(_MOVES))
        self._rows, self._columns = rows, columns
        self.row = self.column = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.row, self.column = self.np_random.integers([self._rows, self._columns]).tolist()
        return self._grid(), {"true_state": self.column}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward, (down, right) = float(self.column == self._columns - 1), _MOVES[action]
        self.row = min(max(self.row + down, 0), self._rows - 1)
        self.column = min(max(self.column + right, 0), self._columns - 1)
        return self._grid(), reward, False, False, {"true_state": self.column}

    def _grid(self) -> np.ndarray:
        grid = np.zeros((self._rows, self._columns), np.float32)
        grid[self.row, self.column] = 1.0
        return grid

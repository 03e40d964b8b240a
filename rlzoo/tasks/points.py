"""A point in the plane that sees where it is, and must find a goal by its rewards."""

import abc
import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from rlzoo.core.errors import UsageError

CORNERS = np.array([[2, 2], [2, -2], [-2, 2], [-2, -2]], np.float32)


class _Point(gymnasium.Env[Any, Any], abc.ABC):
    """An action is a displacement. A task is a goal."""

    def __init__(self, reach: float, goal: np.ndarray, max_episode_steps: int) -> None:
        self.observation_space = Box(-np.inf, np.inf, (2,))
        self.action_space = Box(-reach, reach, (2,))
        self.goal, self.max_episode_steps, self._reach = goal, max_episode_steps, reach
        self.position, self._time = np.zeros(2, np.float32), 0

    def set_task(self, task: Any) -> None:
        if np.shape(task) != (2,):
            raise UsageError(f"A task of {type(self).__name__} is a goal (x, y), not {task!r}.")
        self.goal = np.array(task, np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.position, self._time = self._start().astype(np.float32), 0
        return self.position, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        before = self.position
        self.position = before + np.asarray(action, np.float32).clip(-self._reach, self._reach)
        self._time += 1
        reward, terminated = self._judge(before)
        return self.position, reward, terminated, self._time >= self.max_episode_steps, {}

    @abc.abstractmethod
    def _start(self) -> np.ndarray: ...

    @abc.abstractmethod
    def _judge(self, before: np.ndarray) -> tuple[float, bool]:
        """The reward for having come from `before`, and whether the episode terminates."""


class Navigation(_Point):
    """2-D navigation (Finn et al. 2017): each step costs the distance to a goal in [-0.5, 0.5]²."""

    def __init__(self, max_episode_steps: int = 100) -> None:
        super().__init__(0.1, np.array([0.5, 0.5], np.float32), max_episode_steps)

    def sample_tasks(self, count: int) -> list[np.ndarray]:
        return list(self.np_random.uniform(-0.5, 0.5, (count, 2)))

    def _start(self) -> np.ndarray:
        return np.zeros(2)

    def _judge(self, before: np.ndarray) -> tuple[float, bool]:
        x, y = (self.position - self.goal).tolist()
        return -math.hypot(x, y), abs(x) < 0.01 and abs(y) < 0.01


class PointRobot(_Point):
    """The point robot (Rakelly et al. 2019): as `Navigation`, but it starts anywhere and never ends
    early. Start and goal are in [-1, 1]²."""

    def __init__(self, max_episode_steps: int = 20) -> None:
        super().__init__(0.1, np.ones(2, np.float32), max_episode_steps)

    def sample_tasks(self, count: int) -> list[np.ndarray]:
        return list(self.np_random.uniform(-1, 1, (count, 2)))

    def _start(self) -> np.ndarray:
        return self.np_random.uniform(-1, 1, 2)

    def _judge(self, before: np.ndarray) -> tuple[float, bool]:
        return -math.dist(self.position, self.goal), False


class Corners(_Point):
    """The corner task (Rothfuss et al. 2019): the goal is one of (+-2, +-2).

    A step pays its progress towards the goal, but only in the goal's quadrant and at least 0.5
    from the origin in L1 norm. With `sparse=False` it costs the distance to the goal instead.
    """

    def __init__(self, sparse: bool = True, max_episode_steps: int = 100) -> None:
        super().__init__(0.2, CORNERS[0], max_episode_steps)
        self.sparse = sparse

    def sample_tasks(self, count: int) -> list[np.ndarray]:
        return list(CORNERS[self.np_random.integers(4, size=count)])

    def _start(self) -> np.ndarray:
        return self.np_random.uniform(-0.2, 0.2, 2)

    def _judge(self, before: np.ndarray) -> tuple[float, bool]:
        distance = math.dist(self.position, self.goal)
        if not self.sparse:
            return -distance, False
        pays = np.abs(self.position).sum() >= 0.5 and (self.position * self.goal >= 0).all()
        return (math.dist(before, self.goal) - distance if pays else 0.0), False

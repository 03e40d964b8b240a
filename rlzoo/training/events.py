"""What a callback is given: a row of metrics, and a hand on the run that wrote it."""

import numbers
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlzoo.core.errors import UsageError
from rlzoo.core.plain import plain
from rlzoo.environments.orders import Order
from rlzoo.policies.loaded import LoadedPolicy


class Environments:
    """The copies that training steps, wherever they run. Evaluation's are not among them.

    A change takes effect at once, in mid-episode. A resume makes it again at the same place.
    """

    def __init__(self, give: Callable[[Order], list[Any]]) -> None:
        self._give = give

    def get(self, name: str) -> list[Any]:
        """Each copy's attribute."""
        return self._give(Order("get", name))

    def set(self, name: str, value: Any) -> None:
        """Changes an attribute that they have, on the outermost wrapper that has it."""
        self._give(Order("set", name, (plain(value, f"The value of '{name}'"),)))

    def call(self, name: str, /, *arguments: Any, **named: Any) -> list[Any]:
        """What a method returns in each copy."""
        return self._give(Order("call", name, *plain((arguments, named), f"A call of '{name}'")))


class Event:
    """What a callback is given each time that a row of metrics is written.

    Attributes:
        run_dir: The run folder.
        step: The environment steps taken.
        metrics: The row, which holds only what was measured since the row before.
        progress: The share of `train.total_steps` that is done.
        state: For callbacks to keep numbers, text and arrays in. Checkpoints hold it.
        envs: The environments of training, to read and to change.
    """

    run_dir: Path
    step: int
    metrics: dict[str, float]
    progress: float
    state: dict[str, Any]
    envs: Environments

    def __init__(
        self,
        run_dir: Path,
        row: dict[str, float],
        progress: float,
        state: dict[str, Any],
        envs: Environments,
        policy: Callable[[], LoadedPolicy],
    ) -> None:
        self.run_dir, self.step, self.metrics = run_dir, int(row["step"]), row
        self.progress, self.state, self.envs = progress, state, envs
        self.stopped = self.finished = self._is_past = False
        self.logged: dict[str, float] = {}
        self._taken, self._make_policy = set(row), policy
        self._policy: LoadedPolicy | None = None

    @property
    def policy(self) -> LoadedPolicy:
        """The greedy policy of this step. It stays as it is while training goes on."""
        if self._policy is None:
            self._require_now("policy")
            self._policy = self._make_policy()
        return self._policy

    def log(self, name: str, value: float) -> None:
        """Adds a metric to this row."""
        self._require_now("log")
        if not isinstance(name, str) or not name.strip() or name in self._taken:
            raise UsageError(f"{name!r} cannot name a metric: it is empty, or the row has it.")
        number = value.item() if getattr(value, "size", None) == 1 else value  # type: ignore[attr-defined]
        if not isinstance(number, numbers.Real):
            raise UsageError(f"To be logged, '{name}' must be one number, not {value!r:.80}.")
        self.logged[name] = self.metrics[name] = float(number)

    def stop(self) -> None:
        """Pauses the run here, with a checkpoint from which it can be resumed."""
        self.stopped = True

    def finish(self) -> None:
        """Ends the run here as a finished one: early stopping."""
        self.finished = True

    def expire(self) -> None:
        self._is_past = True

    def _require_now(self, name: str) -> None:
        if self._is_past:
            raise UsageError(f"The run has gone on. Use event.{name} while the callback runs.")

"""What has been done to the environments of training, so that a resume can do it again."""

import dataclasses
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

from rlzoo.core.errors import RunError
from rlzoo.environments.orders import Order
from rlzoo.maths.trees import Tree

KEY = "orders"
_BEFORE_ANY_RESET = -1

# Carries an order out in some copies, given its place in the journal.
Deliver = Callable[[Order, int, Sequence[int]], list[Any]]

_log = logging.getLogger(__name__)


class Journal:
    """Orders with their times. Those that come before the copies are made wait for `catch_up`."""

    def __init__(self, deliver: Deliver, count: int) -> None:
        self._deliver, self._count = deliver, count
        self._entries: list[tuple[int, Order]] = []
        # For each copy, how many it has had. It is empty until they are made.
        self._done: list[int] = []
        self._failed: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._entries)

    def give(self, order: Order, time: int = 0) -> list[Any]:
        """Each copy's answer. `time` is how many steps each has taken."""
        is_open = bool(self._done)
        answers = self._deliver(order, len(self._entries), range(self._count)) if is_open else []
        if order.verb != "get":
            self._entries.append((time if is_open else _BEFORE_ANY_RESET, order))
            self._done = [len(self._entries)] * len(self._done)
        return answers

    def begin(self) -> None:
        """For new copies, which have had none."""
        self._done = [0] * self._count

    def warm_up(self, reset: Callable[[], object]) -> None:
        """Gives new copies the first orders, and a reset if later ones may read what that makes."""
        self.catch_up([_BEFORE_ANY_RESET] * self._count)
        if min(self._done) < len(self._entries):
            reset()

    def catch_up(self, times: Sequence[float] | None = None) -> None:
        """Gives each copy what it lacks of the orders up to its time, or of all."""
        for place in range(min(self._done), len(self._entries)):
            time, _ = self._entries[place]
            until = enumerate(times or [math.inf] * self._count)
            if due := [i for i, own in until if self._done[i] == place and time <= own]:
                self._repeat(place, due)
                for index in due:
                    self._done[index] += 1
            elif place >= max(self._done):
                return

    def _repeat(self, place: int, copies: Sequence[int]) -> None:
        """One that has worked before may need more of its episode. That must not cost the run."""
        time, order = self._entries[place]
        try:
            self._deliver(order, place, copies)
        except Exception as error:
            if time == _BEFORE_ANY_RESET or isinstance(error, RunError):
                raise
            if order.name not in self._failed:
                self._failed.add(order.name)
                _log.warning(
                    f"The {order.verb} of '{order.name}' could not be made again: {error!r}. If it "
                    "changed the environment, this resume is not exact."
                )

    def snapshot(self) -> Tree:
        entries = [[time, dataclasses.asdict(order)] for time, order in self._entries]
        return {KEY: entries} if entries else {}

    def restore(self, snapshot: Tree) -> None:
        self._entries = [(time, Order(**order)) for time, order in snapshot.get(KEY, [])]

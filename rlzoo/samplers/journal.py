"""What has been done to the environments of training, so that a resume can do it again."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

from rlzoo.environments.orders import Order
from rlzoo.maths.trees import Tree

KEY = "orders"
_BEFORE_ANY_RESET = -1

# Carries an order out in some copies, given its place in the journal.
Deliver = Callable[[Order, int, Sequence[int]], list[Any]]


class Journal:
    """Orders with their times. Those that come before the copies are made wait for `catch_up`."""

    def __init__(self, deliver: Deliver, count: int) -> None:
        self._deliver, self._count = deliver, count
        self._entries: list[tuple[int, Order]] = []
        # For each copy, how many it has had. It is empty until they are made.
        self._done: list[int] = []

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

    def catch_up(self, times: Sequence[float] | None = None) -> None:
        """Gives each copy what it lacks of the orders up to its time, or of all."""
        for place in range(min(self._done), len(self._entries)):
            time, order = self._entries[place]
            until = enumerate(times or [math.inf] * self._count)
            if due := [i for i, own in until if self._done[i] == place and time <= own]:
                self._deliver(order, place, due)
                for index in due:
                    self._done[index] += 1
            elif place >= max(self._done):
                return

    def snapshot(self) -> Tree:
        entries = [[time, dataclasses.asdict(order)] for time, order in self._entries]
        return {KEY: entries} if entries else {}

    def restore(self, snapshot: Tree) -> None:
        self._entries = [(time, Order(**order)) for time, order in snapshot.get(KEY, [])]

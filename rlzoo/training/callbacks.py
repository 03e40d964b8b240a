"""A run's callbacks and its curriculum, with what they keep from row to row."""

from collections.abc import Callable
from typing import Any

from rlzoo.core.plain import plain
from rlzoo.environments.orders import Order
from rlzoo.environments.recipes import env_name
from rlzoo.maths.trees import Tree
from rlzoo.policies.loaded import LoadedPolicy
from rlzoo.runs.folder import RunFolder
from rlzoo.runs.logs import Logs
from rlzoo.training.events import Environments, Event
from rlzoo.training.experiment import Experiment
from rlzoo.training.trainer import Trainer


class Callbacks:
    """Make it before the trainer starts, as a curriculum's first level comes before any reset."""

    def __init__(self, experiment: Experiment, trainer: Trainer, snapshot: Tree | None) -> None:
        self._calls, self._curriculum = experiment.callbacks, experiment.curriculum
        self._trainer, kept = trainer, (snapshot or {}).get("callbacks", {})
        self._state, self._standing = kept.get("state", {}), kept.get("standing")
        self._changers: set[str] = set()
        if snapshot is None and self._curriculum:
            self._standing = self._curriculum.begin(Environments(trainer.order))

    def snapshot(self) -> Tree:
        return {"state": self._state, "standing": self._standing}

    def giver(self, folder: RunFolder, user: str) -> Callable[[Order], list[Any]]:
        """For a user's code. No setting tells what that changes, so the folder notes its name."""

        def give(order: Order) -> list[Any]:
            answers = self._trainer.order(order)
            if order.verb != "get" and user not in self._changers:
                self._changers.add(user)
                folder.note_changer(user)
            return answers

        return give

    def after_row(self, folder: RunFolder, logs: Logs, policy: Callable[[], LoadedPolicy]) -> Event:
        trainer, row = self._trainer, dict(logs.metrics.rows[-1])
        state, envs = plain(self._state, "event.state"), Environments(trainer.order)
        event = Event(folder.path, row, trainer.progress, state, envs, policy)
        errors = []
        try:
            if self._curriculum:
                self._standing = self._curriculum.follow(self._standing, event)
            for callback in self._calls:
                event.envs = Environments(self.giver(folder, name_of(callback)))
                try:
                    callback(event)
                except Exception as error:
                    # The row does not come again, so the others have their turn first.
                    errors.append(error)
            if errors:
                raise errors[0]
        finally:
            event.expire()
            if event.logged:
                logs.amend_row(event.logged)
            self._state = plain(event.state, "event.state")
        return event


def name_of(callback: Any) -> str:
    is_named = hasattr(getattr(callback, "func", callback), "__name__")
    return env_name(callback) if is_named else type(callback).__name__

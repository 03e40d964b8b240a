"""Holding learning back while buffers that have lost their contents to damage fill again."""

from collections.abc import Mapping, Sequence

from rlzoo.buffers import Buffer
from rlzoo.maths.trees import Tree
from rlzoo.schedule import Collect, Imagine, Phase, Stage, Steps, Update, is_due
from rlzoo.training.iteration import Iteration


class Refill:
    """No stage draws from an empty buffer, and none learns before a warm-up's data is back."""

    def __init__(self, names: Mapping[int, str]) -> None:
        """`names` are those of the buffers' slots, by the buffers' ids."""
        self._names, self._until = names, 0
        self.empty: set[str] = set()

    def note(self, name: str, *, is_empty: bool, until: int) -> None:
        self._until = max(self._until, until)
        self.empty |= {name} if is_empty else set()

    def is_over(self, step: int) -> bool:
        return not self.empty and step >= self._until

    def admits(self, stage: Stage, phase: Phase, iteration: Iteration) -> bool:
        """Whether a stage is to run now. If so, the buffers that it fills count as filled."""
        if self.is_over(iteration.step):
            return True
        if isinstance(stage, Collect):
            self.empty -= self._named(stage.buffers)
            return True
        is_early = phase.collects and iteration.step < self._until
        if is_early or self.empty & self._named(_sources(stage)):
            return False
        if isinstance(stage, Imagine) and is_due(stage.every, iteration.first_step, iteration.step):
            self.empty -= self._named([stage.into])
        return True

    def snapshot(self) -> Tree:
        return {"empty": sorted(self.empty), "until": self._until}

    def restore(self, snapshot: Tree) -> None:
        self.empty, self._until = set(snapshot["empty"]), snapshot["until"]

    def _named(self, buffers: Sequence[Buffer]) -> set[str]:
        return {self._names[id(buffer)] for buffer in buffers if id(buffer) in self._names}


def warmup_steps(phases: Sequence[Phase], buffer: Buffer) -> int:
    """How many steps a schedule puts into a buffer before it first draws from it."""
    stages, until = phases[0].stages, phases[0].until
    filled = [id(b) for stage in stages if isinstance(stage, Collect) for b in stage.buffers]
    drawn = [id(b) for stage in stages for b in _sources(stage)]
    is_warmup = id(buffer) in filled and id(buffer) not in drawn
    return until.count if is_warmup and isinstance(until, Steps) else 0


def is_spent(phases: Sequence[Phase], buffer: Buffer) -> bool:
    """Whether no iteration reads what an earlier one has left in a buffer."""

    def reads_first(phase: Phase) -> bool:
        for stage in phase.stages:
            if isinstance(stage, Collect) and id(buffer) in map(id, stage.buffers):
                return False
            if id(buffer) in map(id, _sources(stage)):
                return True
        return False

    return not buffer.accumulates and not any(map(reads_first, phases))


def _sources(stage: Stage) -> list[Buffer]:
    if isinstance(stage, Update):
        return [buffer for buffer, _ in (*stage.draws, *stage.beside.values())]
    return [stage.source] if isinstance(stage, Imagine) else []

"""The schedule: data that tells the one training loop what to do and when."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rlzoo.buffers.buffer import Buffer
from rlzoo.buffers.windows import Window
from rlzoo.core.errors import UsageError
from rlzoo.feed import FeedSpec
from rlzoo.samplers.processors import Processor
from rlzoo.samplers.runners import Policy
from rlzoo.samplers.sampler import Sampler

# `(state, feed, key) -> (state, outputs)`, or the name of such a method of the algorithm.
Method = str | Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class Collect:
    """Takes one rollout from a sampler and adds it to a buffer.

    Stages that name one sampler object share its environments, and any hidden state that has one
    form. Likewise a buffer and its data.

    Attributes:
        sampler: Where the rollout comes from.
        into: The buffer that gets it, or several.
        policy: What acts, if not the algorithm itself.
        processors: Applied to the rollout, in order, before it is stored.
    """

    sampler: Sampler
    into: Buffer | Sequence[Buffer]
    policy: Policy | None = None
    processors: Sequence[Processor] = ()

    @property
    def buffers(self) -> Sequence[Buffer]:
        return [self.into] if isinstance(self.into, Buffer) else self.into


@dataclasses.dataclass(frozen=True)
class Update:
    """Draws a feed from a buffer and calls a method of the algorithm on it, in one compiled call.

    Attributes:
        source: The buffer to draw from. None gives a feed that holds only `progress`. The
            draws from several are joined into one batch.
        batch_size: How many samples to draw, for buffers that draw at random. One for each source.
        method: A function `(state, feed, key) -> (state, outputs)`, or the name of such a method.
        feed_spec: What that method takes, if not the algorithm's `feed_spec()`.
        repeats: Calls of the method in each iteration.
        per_step: Calls for each environment step, in place of `repeats`. The number of updates
            then does not depend on how the sampler divides the steps.
        every: Runs only in iterations that reach a multiple of this many environment steps, and
            in those that take none.
        beside: More buffers, each with a batch size. The feed holds each draw under its key.
        window: The runs of steps that a batch is made of. By default, single steps.
    """

    source: Buffer | Sequence[Buffer] | None = None
    batch_size: int | Sequence[int] | None = None
    method: Method = "optimize_policy"
    feed_spec: FeedSpec | None = None
    repeats: int = 1
    per_step: float | None = None
    every: int | None = None
    beside: Mapping[str, tuple[Buffer, int]] = dataclasses.field(default_factory=dict)
    window: Window = dataclasses.field(default_factory=Window)

    @property
    def draws(self) -> list[tuple[Buffer, Any]]:
        """Each source that gives anything, with its batch size."""
        if not isinstance(self.source, Sequence):
            return [] if self.source is None else [(self.source, self.batch_size)]
        if not isinstance(self.batch_size, Sequence) or len(self.batch_size) != len(self.source):
            raise UsageError("An Update with several sources needs a batch size for each.")
        return [draw for draw in zip(self.source, self.batch_size, strict=True) if draw[1]]

    def due(self, first_step: int, last_step: int) -> int:
        """How many calls an iteration makes that takes the run from one step to another."""
        if not is_due(self.every, first_step, last_step):
            return 0
        if self.per_step is None:
            return self.repeats
        if self.every is not None:
            first_step, last_step = (step - step % self.every for step in (first_step, last_step))
        return math.floor(last_step * self.per_step) - math.floor(first_step * self.per_step)


@dataclasses.dataclass(frozen=True)
class Imagine:
    """Makes a rollout from stored observations in one compiled call. It takes no real steps.

    Attributes:
        source: The buffer whose observations it starts from.
        batch_size: How many.
        into: The buffer that gets the rollout.
        method: The name of a method `(state, feed, key) -> (rollout, outputs)`, whose feed holds
            `observation` and `progress`.
        every: As for an `Update`.
    """

    source: Buffer
    batch_size: int
    into: Buffer
    method: str = "imagine"
    every: int | None = None


@dataclasses.dataclass(frozen=True)
class Offline:
    """Counts steps of the run and takes none, so that updates on a dataset follow its clock.

    Attributes:
        source: The buffer that the dataset is in.
        steps: In each iteration.
    """

    source: Buffer
    steps: int


Stage = Collect | Imagine | Offline | Update


@dataclasses.dataclass(frozen=True)
class Load:
    """Puts a dataset's steps into buffers, before a run's first iteration.

    Attributes:
        into: The buffers.
        method: `(state, steps) -> (state, steps)`, for all of them as [time, lane, ...].
        processors: Applied before that, each from a fresh state.
    """

    into: Sequence[Buffer]
    method: Callable[..., Any]
    processors: Sequence[Processor] = ()


def is_due(every: int | None, first_step: int, last_step: int) -> bool:
    return every is None or first_step == last_step or last_step // every > first_step // every


@dataclasses.dataclass(frozen=True)
class Steps:
    """Ends a phase once it has taken this many environment steps."""

    count: int

    def is_reached(self, steps: int, updates: int, progress: float) -> bool:
        return steps >= self.count


@dataclasses.dataclass(frozen=True)
class Updates:
    """Ends a phase once it has made this many updates."""

    count: int

    def is_reached(self, steps: int, updates: int, progress: float) -> bool:
        return updates >= self.count


@dataclasses.dataclass(frozen=True)
class Share:
    """Ends a phase once the run has taken this share of its environment steps."""

    progress: float

    def is_reached(self, steps: int, updates: int, progress: float) -> bool:
        return progress >= self.progress


@dataclasses.dataclass(frozen=True)
class Phase:
    """Stages that run in order, over and over. One pass through them is an iteration.

    A phase that takes environment steps also ends when the run's total is reached.
    """

    stages: Sequence[Stage]
    until: Steps | Updates | Share | None = None

    def __post_init__(self) -> None:
        if not self.counts_steps and not isinstance(self.until, Updates):
            raise UsageError("A phase that takes no steps needs until=Updates(n) to end it.")

    @property
    def counts_steps(self) -> bool:
        return any(isinstance(stage, Collect | Offline) for stage in self.stages)

    @property
    def collects(self) -> bool:
        return any(isinstance(stage, Collect) for stage in self.stages)

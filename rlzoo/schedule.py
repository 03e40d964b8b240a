"""The schedule: data that tells the one training loop what to do and when."""

import dataclasses
from collections.abc import Sequence

from rlzoo.acting import Policy
from rlzoo.buffers.buffer import Buffer
from rlzoo.feed import FeedSpec
from rlzoo.samplers.processors import Processor
from rlzoo.samplers.sampler import Sampler


@dataclasses.dataclass(frozen=True)
class Collect:
    """Takes one rollout from a sampler and adds it to a buffer.

    Stages that name one sampler object share its environments; likewise a buffer and its data.

    Attributes:
        sampler: Where the rollout comes from.
        into: The buffer that gets it.
        policy: What acts, if not the algorithm itself.
        processors: Applied to the rollout, in order, before it is stored.
    """

    sampler: Sampler
    into: Buffer
    policy: Policy | None = None
    processors: Sequence[Processor] = ()


@dataclasses.dataclass(frozen=True)
class Update:
    """Draws a feed from a buffer and calls a method of the algorithm on it, in one compiled call.

    Attributes:
        source: The buffer to draw from. None gives a feed that holds only `progress`.
        batch_size: How many samples to draw, for buffers that draw at random.
        method: The name of a method `(state, feed, key) -> (state, outputs)`.
        feed_spec: What that method takes, if not the algorithm's `feed_spec()`.
        repeats: Calls of the method in each iteration.
        per_step: Calls for each environment step, in place of `repeats`. The number of updates
            then does not depend on how the sampler divides the steps.
        every: Runs only in iterations that reach a multiple of this many environment steps.
    """

    source: Buffer | None = None
    batch_size: int | None = None
    method: str = "optimize_policy"
    feed_spec: FeedSpec | None = None
    repeats: int = 1
    per_step: float | None = None
    every: int | None = None


@dataclasses.dataclass(frozen=True)
class Steps:
    """Ends a phase once it has taken this many environment steps."""

    count: int


@dataclasses.dataclass(frozen=True)
class Updates:
    """Ends a phase once it has made this many updates."""

    count: int


@dataclasses.dataclass(frozen=True)
class Phase:
    """Stages that run in order, over and over. One pass through them is an iteration.

    A phase that takes environment steps also ends when the run's total is reached.
    """

    stages: Sequence[Collect | Update]
    until: Steps | Updates | None = None

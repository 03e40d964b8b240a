"""Many iterations in one call, for a phase whose every stage runs on XLA."""

import abc
import dataclasses
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from rlzoo.maths import engines, loops, trees
from rlzoo.maths.compilation import Compiled
from rlzoo.maths.trees import Tree
from rlzoo.training.iteration import CLOCK, Iteration, make_clock

# Each call makes room for what so many iterations report, however few it runs.
_MOST_ITERATIONS, _MOST_BYTES = 64, 2**20


class Link(abc.ABC):
    """A stage that is one call of a clock, and whose steps and updates are known beforehand."""

    call: Compiled

    @property
    def can_join(self) -> bool:
        return self.call.engine == engines.XLA

    @abc.abstractmethod
    def foresee(self, iteration: Iteration) -> int:
        """Counts them into the iteration, and gives the count for its clock."""

    def traced(self, clock: tf.Tensor) -> Tree:
        """Its call within a graph. With a count of 0 it changes nothing."""
        return self.call.traced(clock)

    @abc.abstractmethod
    def take(self, iteration: Iteration, outputs: list[np.ndarray]) -> None:
        """Checks, counts and logs what the call gave."""


@dataclasses.dataclass(frozen=True)
class Plan:
    """An iteration that is yet to run, as it will end, and a clock for each stage."""

    iteration: Iteration
    clocks: list[np.ndarray]


class Burst:
    """Single iterations run in the same loop, so the length of a burst changes no bit."""

    def __init__(self, links: Sequence[Link], most: int) -> None:
        self._links, self.most = links, most

        def run(clocks: tf.Tensor, count: tf.Tensor) -> Tree:
            def iterate(_: Tree, row: tf.Tensor) -> tuple[Tree, Tree]:
                return (), [link.traced(row[index]) for index, link in enumerate(links)]

            return loops.scan(iterate, (), clocks, count=count)[1]

        specs = [trees.batched(CLOCK, most, len(links)), tf.TensorSpec([], tf.int32)]
        self._call = Compiled(run, specs, compile=True, engine=engines.XLA)
        self._sizes = [len(tf.nest.flatten(link.call.output_spec)) for link in links]

    @classmethod
    def of(cls, stages: Sequence[object]) -> "Burst | None":
        """None unless each stage is such a link, and their reports are small."""
        links = [x for x in stages if isinstance(x, Link) and x.can_join]
        if len(links) < len(stages):
            return None
        size = trees.byte_size([link.call.output_spec for link in links])
        most = min(_MOST_BYTES // size, _MOST_ITERATIONS)
        return cls(links, most) if most > 1 else None

    def plan(self, iteration: Iteration, keys: Sequence[np.ndarray]) -> Plan:
        pairs = zip(keys, self._links, strict=True)
        clocks = [
            make_clock(key, iteration.progress, link.foresee(iteration)) for key, link in pairs
        ]
        return Plan(iteration, clocks)

    def run(self, plans: Sequence[Plan]) -> list[Iteration]:
        """A failure is raised as that of its own iteration, though later ones have run too."""
        clocks = np.zeros((self.most, len(self._links), *CLOCK.shape))
        clocks[: len(plans)] = [plan.clocks for plan in plans]
        leaves = iter(self._call([clocks, np.int32(len(plans))]))
        outputs = [[next(leaves) for _ in range(size)] for size in self._sizes]
        done = []
        for index, plan in enumerate(plans):
            first_step = plan.iteration.first_step
            done.append(iteration := Iteration(plan.iteration.progress, first_step, first_step))
            for link, own in zip(self._links, outputs, strict=True):
                link.take(iteration, [leaf[index] for leaf in own])
        return done

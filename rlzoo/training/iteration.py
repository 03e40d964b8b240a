"""What the loop hands to each stage."""

import dataclasses
from typing import Protocol

import numpy as np
import tensorflow as tf

from rlzoo.samplers.sampler import Metrics

# A key, the progress and a count travel as one tensor, since each input costs a conversion.
CLOCK = tf.TensorSpec([4], tf.float64)


@dataclasses.dataclass
class Iteration:
    """One pass through a phase's stages, which add to it as they run.

    `is_waiting` while a stage waits for environments, and has changed no state yet.
    """

    progress: float
    first_step: int
    step: int
    updates: int = 0
    metrics: Metrics = dataclasses.field(default_factory=dict)
    stages_done: int = 0
    is_waiting: bool = False

    def log(self, metrics: Metrics) -> None:
        for name, values in metrics.items():
            self.metrics.setdefault(name, []).extend(values)


class Running(Protocol):
    """A stage that is ready to run."""

    def run(self, iteration: Iteration, key: np.ndarray) -> None: ...


def make_clock(key: np.ndarray, progress: float, count: int = 1) -> np.ndarray:
    return np.array([*key.tolist(), progress, count], np.float64)


def read_clock(clock: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    return tf.cast(clock[:2], tf.int32), tf.cast(clock[2], tf.float32), tf.cast(clock[3], tf.int32)

"""An `Imagine` stage at work."""

import numpy as np
import tensorflow as tf

from rlzoo.algorithms.base.algorithm import Algorithm
from rlzoo.feed import Feed, batch_spec, create_feed_dict
from rlzoo.maths import random, trees
from rlzoo.maths.compilation import Compiled
from rlzoo.maths.slots import Slot
from rlzoo.schedule import Imagine, is_due
from rlzoo.training.iteration import CLOCK, Iteration, make_clock, read_clock
from rlzoo.training.storage import Storage


class Imagining:
    """It is made in two steps, since its buffer is made for the `spec` of its rollouts."""

    def __init__(self, stage: Imagine, algorithm: Algorithm, state: Slot, source: Storage) -> None:
        self._stage, self._algorithm, self._state, self._source = stage, algorithm, state, source
        self._traced = tf.function(self._imagine, autograph=False).get_concrete_function(CLOCK)
        self.spec = trees.spec_of(self._traced.structured_outputs[0])

    def connect(self, storage: Storage, compile: bool) -> None:
        def whole(clock: tf.Tensor) -> Feed:
            rollout, outputs = (self._imagine if tf.executing_eagerly() else self._traced)(clock)
            storage.add(rollout)
            return outputs

        self._whole = Compiled(whole, [CLOCK], compile=compile)
        self._logged = [f"train/{name}" for name in trees.with_paths(self._whole.output_spec)]

    def run(self, iteration: Iteration, key: np.ndarray) -> None:
        if is_due(self._stage.every, iteration.first_step, iteration.step):
            values = self._whole([make_clock(key, iteration.progress)])
            iteration.log({n: [float(x)] for n, x in zip(self._logged, values, strict=True)})

    def _imagine(self, clock: tf.Tensor) -> tuple[Feed, Feed]:
        stage, algorithm, source = self._stage, self._algorithm, self._source
        key, progress, _ = read_clock(clock)
        sample_key, method_key = random.split(key)
        sample = source.buffer.sample(
            source.slot.read(),
            sample_key,
            size=stage.batch_size,
            gamma=algorithm.gamma,
            progress=progress,
        )
        spec = batch_spec({"observation": algorithm.spaces.observation_spec})
        feed = create_feed_dict(spec, {**sample, "progress": progress})
        return getattr(algorithm, stage.method)(self._state.read(), feed, method_key)

"""A traced function in LiteRT's interpreter: a few microseconds a call, against a hundred."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.core import cache, runtime
from rlzoo.maths import internals, trees
from rlzoo.maths.functions import Function


class LiteRT:
    """The function's first `params` inputs are given to `load`, and the others to `step`."""

    engine = "LiteRT"

    def __init__(self, concrete: Any, params: int) -> None:
        from ai_edge_litert.interpreter import Interpreter

        with runtime.silenced():
            interpreter = Interpreter(model_content=_model(concrete), num_threads=1)
            interpreter.allocate_tensors()
        inputs = {detail["name"]: detail["index"] for detail in interpreter.get_input_details()}
        given = concrete.inputs[: len(concrete.inputs) - len(concrete.captured_inputs)]
        indices = [inputs[x.op.name] for x in given]
        self._params, self._inputs = indices[:params], indices[params:]
        self._outputs = [detail["index"] for detail in interpreter.get_output_details()]
        self._interpreter = interpreter
        self._set, self._invoke, self._get = internals.litert_calls(interpreter)
        self.output_spec = trees.spec_of(concrete.structured_outputs)

    def load(self, params: Sequence[np.ndarray]) -> None:
        for index, leaf in zip(self._params, params, strict=True):
            self._set(index, leaf)

    def step(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        for index, leaf in zip(self._inputs, inputs, strict=False):
            self._set(index, leaf)
        self._invoke()
        return list(map(self._get, self._outputs))


def _model(concrete: Any) -> bytes:
    """The converter writes what the function has captured into the model."""
    tensors = [x for x in concrete.captured_inputs if x.dtype != tf.resource]
    captured = trees.digest([*tensors, *(x.read_value() for x in concrete.variables)])
    key = "LiteRT", Function.of(concrete).name, captured, tf.__version__, tf.__git_version__
    if (model := cache.get(*key)) is None:
        model = tf.lite.TFLiteConverter.from_concrete_functions([concrete]).convert()
        cache.put(model, *key)
    return model

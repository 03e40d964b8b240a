"""From a Python function of tensors to a call that takes and gives NumPy arrays."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.core import devices
from rlzoo.core.errors import RunError
from rlzoo.maths import engines, functions, internals, machine_code, tracing, trees
from rlzoo.maths.trees import Tree


class Compiled:
    """`function` as a call from flat NumPy inputs to flat NumPy outputs.

    It is traced here, so that its mistakes show before it is first run. Without `compile` it
    then runs as plain Python. The work in a trace for the `likely` engine chooses one, unless an
    `engine` is given, and only a wrong guess costs a second trace.

    Attributes:
        output_spec: The tree of the outputs.
        engine: What runs it.
    """

    def __init__(
        self,
        function: Callable[..., Tree],
        input_spec: Sequence[Tree],
        *,
        compile: bool,
        likely: str = engines.XLA,
        engine: str | None = None,
    ) -> None:
        self._python, specs = flattened(function, input_spec), tf.nest.flatten(input_spec)

        def traced_for(engine: str) -> Any:
            with engines.tracing_for(engine):
                return tracing.trace(self._python, specs, jit_compile=engine == engines.XLA or None)

        concrete = traced_for(likely := engine or likely)
        self.engine = engine or engines.best_for(concrete.graph) if compile else engines.EAGER
        self._is_plain = self.engine in (engines.PLAIN, engines.MIXED)
        if self.engine not in (likely, engines.EAGER):
            concrete = traced_for(self.engine)
        self.output_spec = trees.spec_of(concrete.structured_outputs)
        self._concrete, self._captured = concrete, concrete.captured_inputs
        self._name, self._outputs = "", len(concrete.outputs)

    def __call__(self, leaves: Sequence[Any]) -> list[np.ndarray]:
        try:
            return [output.numpy() for output in self._run(list(map(internals.on_host, leaves)))]
        except tf.errors.ResourceExhaustedError as error:
            # XLA has freed the variables that it was lent, so nothing may ever free them again.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._captured))
            raise RunError(
                f"A step of the run does not fit in the memory of {devices.current()}. Make its "
                "batches, rollouts or networks smaller."
            ) from error

    def traced(self, *leaves: tf.Tensor) -> Tree:
        """The call as a part of another graph."""
        return self._concrete(*leaves)

    def _run(self, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        if self.engine == engines.EAGER:
            return tf.nest.flatten(self._python(*inputs))
        if not self._name:
            function = functions.Function.of(self._concrete, is_plain=self._is_plain)
            function.register()
            with machine_code.first_call(function.name):
                self._name = function.name
                return self._run(inputs)
        return functions.call(self._name, [*inputs, *self._captured], self._outputs)


def flattened(function: Callable[..., Tree], input_spec: Sequence[Tree]) -> Callable[..., Tree]:
    """The function of the leaves of its inputs. All its outputs are tensors."""

    def flat_function(*leaves: tf.Tensor) -> Tree:
        outputs = function(*tf.nest.pack_sequence_as(input_spec, leaves))
        return tf.nest.map_structure(tf.convert_to_tensor, outputs)

    return flat_function


def output_spec(function: Callable[..., Tree], *input_spec: Tree) -> Tree:
    """The shapes and types that `function` returns, found without running it."""
    concrete = tracing.trace(flattened(function, input_spec), tf.nest.flatten(input_spec))
    return trees.spec_of(concrete.structured_outputs)

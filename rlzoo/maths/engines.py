"""The two engines that run a traced function on a CPU, and the choice between them.

XLA fuses a whole stage into one call on one core, which is quickest where operations are small. A
plain graph has oneDNN's convolutions, and runs operations that are independent side by side. Each
operation keeps to one thread, so the number of cores changes no bit of a result.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator

import tensorflow as tf

from rlzoo.core import devices
from rlzoo.maths import internals
from rlzoo.maths.trees import Tree
from rlzoo.maths.workload import workload

XLA, EAGER = "XLA", "eager TensorFlow"
PLAIN = "oneDNN" if internals.has_onednn() else "Eigen"
# A plain graph, since it calls Python, of which XLA runs the parts that are `apart_from_python`.
MIXED = "XLA, between calls of Python"

# In multiplications of a matrix product: what a plain graph pays for a call, for an operation, and
# for copying an element that XLA would leave in place. The two are level at MADDPG's usual sizes.
_CALL, _OPERATION, _COPY = 27_000_000, 270_000, 100
# How much slower XLA's convolutions are.
_CONVOLUTION = 3
# XLA compiles kernels for each, which takes longer than a run would gain.
_MOST_OUTPUTS, _MOST_INPUTS = 200, 150
# The multiplications of one layer from which the plain graph usually wins.
_HEAVY_LAYER = 256**3
_LEAST_ROWS, _MOST_PARTS = 32, 8

_engine = contextvars.ContextVar("engine", default=XLA)


def best_for(graph: tf.Graph) -> str:
    """The choice depends on nothing but the graph."""
    work = workload(graph)
    light = MIXED if work["calls of Python"] else XLA
    if not devices.is_cpu():
        return light
    copying, inputs = _COPY * work["scattered"], len(graph.inputs) - len(graph.internal_captures)
    if len(graph.outputs) > _MOST_OUTPUTS or (inputs > _MOST_INPUTS and copying < _CALL):
        return PLAIN
    arithmetic = work["products"] + _CONVOLUTION * work["convolutions"]
    overhead = _CALL + _OPERATION * work["operations"] + copying
    return PLAIN if arithmetic > overhead else light


def likely_for(spec: Tree, rows: int = 0) -> str:
    """A guess, before any trace, for a call that takes so many rows through a tree of weights."""
    sizes = [leaf.shape.num_elements() for leaf in tf.nest.flatten(spec)]
    is_heavy = len(sizes) > _MOST_OUTPUTS or max(sizes, default=0) * rows >= _HEAVY_LAYER
    return PLAIN if is_heavy and devices.is_cpu() else XLA


def is_xla() -> bool:
    """Whether operations that are made now will be compiled by XLA."""
    return not tf.executing_eagerly() and _engine.get() == XLA


def is_plain() -> bool:
    return not tf.executing_eagerly() and _engine.get() in (PLAIN, MIXED)


@contextlib.contextmanager
def tracing_for(engine: str) -> Iterator[None]:
    token = _engine.set(engine)
    try:
        yield
    finally:
        _engine.reset(token)


def fused(function: Callable[..., Tree], *arguments: Tree) -> Tree:
    """`function(*arguments)`. In a plain graph it is one XLA call, which makes no temporaries.

    Hundreds of arguments would take too long to compile.
    """
    is_worth_it = is_plain() and len(tf.nest.flatten(arguments)) <= 2 * _MOST_OUTPUTS
    return _on_xla(function, *arguments) if is_worth_it else function(*arguments)


def apart_from_python(function: Callable[..., Tree], *arguments: Tree) -> Tree:
    """`function(*arguments)`, which calls no Python, though the graph around it may."""
    is_mixed = is_plain() and _engine.get() == MIXED
    return _on_xla(function, *arguments) if is_mixed else function(*arguments)


def _on_xla(function: Callable[..., Tree], *arguments: Tree) -> Tree:
    with tracing_for(XLA):
        return tf.function(lambda: function(*arguments), jit_compile=True, autograph=False)()


def side_by_side(function: Callable[[tf.Tensor], tf.Tensor], rows: tf.Tensor) -> tf.Tensor:
    """`function(rows)`, which treats each row alone. A plain graph shares them out over cores."""
    count = rows.shape[0] or 1
    parts = min(max(count // _LEAST_ROWS, min(count, 2)), _MOST_PARTS)
    if parts == 1 or not is_plain():
        return function(rows)
    sizes = [(count + index) // parts for index in range(parts)]
    return tf.concat([function(part) for part in tf.split(rows, sizes)], axis=0)


def biased(x: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    """`x + bias`, in the form that a plain graph merges with the product before it."""
    return tf.nn.bias_add(x, bias) if is_plain() else x + bias

"""Tracing functions whose only randomness may be the keys and the noise that they are given."""

import pickle
import random
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from rlzoo.core import runtime
from rlzoo.core.errors import UsageError
from rlzoo.maths.trees import Tree

_DRAW = re.compile("Random|Rng|Stateful(?!Partitioned)|(Parameterized)?TruncatedNormal|Multinomial")


def trace(
    function: Callable[..., Tree], specs: Iterable[Tree], *, jit_compile: bool | None = None
) -> Any:
    """The concrete function, or a UsageError if it reads a global random generator."""

    def traced() -> Any:
        untraced = tf.function(function, jit_compile=jit_compile, autograph=False)
        with runtime.collecting_rarely():
            return untraced.get_concrete_function(*specs)

    specs, before = list(specs), _generator_states()
    concrete = traced()
    if draws := sorted({node.op for node in _nodes(concrete) if _DRAW.match(node.op)}):
        raise _refusal(f"tf.random, as tf.nn.dropout does ({', '.join(draws)})")
    if any("seed_generator" in variable.name for variable in concrete.variables):
        raise _refusal("a seed generator of Keras")
    # Another thread may have moved the generators, so what counts is whether the graph shows it.
    if _generator_states() != before and _constants(concrete) != _constants(traced()):
        raise _refusal("np.random or random")
    return concrete


def _refusal(source: str) -> UsageError:
    return UsageError(
        f"A network, or other code that rlzoo compiles, reads a global generator: it draws from "
        f"{source}. No seed would repeat the run, and the greedy policy would be noisy. For "
        "dropout, use MLP.dropout, or a Dropout layer in a KerasNetwork or KerasEncoder. For other "
        "noise, call rlzoo.maths.random with the key that you are given, which in a network is "
        "modes.fresh_key(weights['statistics']) while modes.is_training(weights['statistics'])."
    )


def _generator_states() -> bytes:
    return pickle.dumps((np.random.get_state(legacy=False), random.getstate()))


def _nodes(concrete: Any) -> list[Any]:
    """With those of the branches, loops and functions that it calls."""
    definition = concrete.graph.as_graph_def()
    return [*definition.node, *(node for f in definition.library.function for node in f.node_def)]


def _constants(concrete: Any) -> set[bytes]:
    return {n.attr["value"].SerializeToString() for n in _nodes(concrete) if n.op == "Const"}

"""How much work a graph is, by counting. A timing would let the machine's load change a run."""

import collections
import math
from typing import Any

import tensorflow as tf

# Taken for a loop whose length is an input.
_USUAL_TRIPS = 16
_PRODUCTS = {"MatMul": "transpose_a", "BatchMatMulV2": "adj_x", "BatchMatMulV3": "adj_x"}
_CONVOLUTION_GRADIENTS = {"Conv2DBackpropInput", "Conv2DBackpropFilter"}
_FREE = {"Const", "Identity", "NoOp", "Placeholder"}


def workload(graph: tf.Graph) -> collections.Counter[str]:
    """Counts for one call, with all that it calls and each loop as often as it runs.

    They are `operations`, the multiplications in `products` and in `convolutions`, the
    elements of all that is `scattered` into, and `calls of Python`.
    """
    definition = graph.as_graph_def(add_shapes=True)
    functions = {function.signature.name: function for function in definition.library.function}

    def of_function(name: str) -> collections.Counter[str]:
        function = functions[name]
        inputs = enumerate(function.signature.input_arg)
        return of_nodes(function.node_def, {x.name: function.arg_attr[i] for i, x in inputs})

    def of_nodes(nodes: Any, sources: dict[str, Any]) -> collections.Counter[str]:
        sources |= {node.name: node for node in nodes}
        counts = collections.Counter[str]()
        for node in (node for node in nodes if node.op not in _FREE):
            counts.update(_of_node(node, sources))
            for role in {"f", "body", "then_branch"}.intersection(node.attr):
                trips = _trips(node, sources) if role == "body" else 1
                inner = of_function(node.attr[role].func.name)
                counts.update({name: trips * count for name, count in inner.items()})
        return counts

    return of_nodes(definition.node, {})


def _of_node(node: Any, sources: dict[str, Any]) -> dict[str, int]:
    counts = {"operations": 1}
    if node.op in _PRODUCTS:
        inner = _shape(node.input[0], sources)[-2 if node.attr[_PRODUCTS[node.op]].b else -1]
        counts["products"] = math.prod(_shape(node.name, sources)) * inner
    elif node.op == "Conv2D":
        outputs, kernel = _shape(node.name, sources), _shape(node.input[1], sources)
        counts["convolutions"] = math.prod(outputs) * math.prod(kernel[:-1])
    elif node.op in _CONVOLUTION_GRADIENTS:
        kernel = _shape(node.input[1] if node.op.endswith("Input") else node.name, sources)
        counts["convolutions"] = math.prod(_shape(node.input[2], sources)) * math.prod(kernel[:-1])
    elif node.op.startswith("PyFunc"):
        counts["calls of Python"] = 1
    elif node.op.startswith("TensorScatter"):
        counts["scattered"] = math.prod(_shape(node.name, sources))
    return counts


def _shape(tensor: str, sources: dict[str, Any]) -> list[int]:
    """Of `node`, `node:index` or `node:output:index`. What is not known counts as 1."""
    name, *place = tensor.split(":")
    shapes = sources[name].attr["_output_shapes"].list.shape[int(place[-1]) if place else 0 :]
    return [1, 1, *(max(axis.size, 1) for shape in shapes[:1] for axis in shape.dim)]


def _trips(loop: Any, sources: dict[str, Any]) -> int:
    limit = sources[loop.input[1].partition(":")[0]]
    given = limit.attr["value"].tensor.int_val if "value" in limit.attr else ()
    return given[0] if given and given[0] >= 0 else _USUAL_TRIPS

"""Traced functions under names that depend on nothing but what they compute.

XLA keeps what it compiles under a function's name for good, and TensorFlow's names are serial
numbers. With these, equal graphs share their code within a process and through the disk.
"""

import dataclasses
import hashlib
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from rlzoo.maths import internals

# Attributes with serial numbers, which matter only while tracing.
_LABELS = {
    "_gradient_op_type",
    "_user_specified_name",
    "backward_function_name",
    "forward_function_name",
}

# The process's own would put its number of threads into XLA's keys, and make AddN of sums.
_CONFIG = tf.compat.v1.ConfigProto(
    allow_soft_placement=True, graph_options={"rewrite_options": {"arithmetic_optimization": "OFF"}}
).SerializeToString()

_registered: set[str] = set()


@dataclasses.dataclass(frozen=True)
class Function:
    """A function's name, and by their names its definition and those of all that it calls."""

    name: str
    definitions: dict[str, Any]

    @classmethod
    def of(cls, concrete: Any, *, is_plain: bool = False) -> "Function":
        definitions: dict[str, Any] = {}
        names: dict[str, str] = {}
        # XLA reads it as it compiles.
        precision = bytes([tf.config.experimental.tensor_float_32_execution_enabled()])

        def renamed(name: str) -> str:
            if name not in names:
                definition = _anonymous(internals.function_definition(name))
                if is_plain:
                    _fit_plain_graph(definition)
                for called in _calls(definition):
                    called.name = renamed(called.name)
                contents = precision + definition.SerializeToString(deterministic=True)
                names[name] = f"rlzoo_{hashlib.sha256(contents).hexdigest()[:32]}"
                definition.signature.name = names[name]
                definitions[names[name]] = definition
            return names[name]

        return cls(renamed(internals.function_name(concrete)), definitions)

    def register(self) -> None:
        """Makes it callable by its name, for the life of the process."""
        for name, definition in self.definitions.items():
            if name not in _registered:
                internals.add_function(definition)
                _registered.add(name)


def call(name: str, inputs: list[tf.Tensor], outputs: int) -> list[tf.Tensor]:
    """A concrete function's own call spends 120 microseconds matching its arguments again."""
    return internals.call_function(name, inputs, outputs, _CONFIG)


def _anonymous(definition: Any) -> Any:
    signature, nodes = definition.signature, definition.node_def
    inputs, outputs = _numbered(signature.input_arg, "in"), _numbered(signature.output_arg, "out")
    inputs |= {f"^{old}": f"^{new}" for old, new in inputs.items()}
    results = {outputs[name]: inputs.get(x, x) for name, x in definition.ret.items()}
    definition.ret.clear()
    definition.ret.update(results)
    for holder in (definition, *definition.arg_attr.values(), *nodes):
        for label in _LABELS.intersection(holder.attr):
            del holder.attr[label]
    for node in nodes:
        node.ClearField("experimental_debug_info")
        node.input[:] = [inputs.get(x, x) for x in node.input]
        if "config_proto" in node.attr:
            node.attr["config_proto"].s = _CONFIG
    signature.name = ""
    return definition


def _numbered(arguments: Any, kind: str) -> dict[str, str]:
    """Names them by their places, and gives the new names by the old."""
    names = {argument.name: f"rlzoo_{kind}_{at}" for at, argument in enumerate(arguments)}
    for argument in arguments:
        argument.name = names[argument.name]
    return names


def _fit_plain_graph(definition: Any) -> None:
    # A function that it calls may have been traced for XLA.
    for node in definition.node_def:
        node.op = "IdentityN" if node.op == "XlaOptimizationBarrier" else node.op
    # AddN starts from whichever term no other thread still holds.
    for node in [node for node in definition.node_def if node.op == "AddN"]:
        count, node.attr["N"].i = node.attr["N"].i, min(node.attr["N"].i, 2)
        for index in range(count - 2):
            pair = definition.node_def.add()
            pair.CopyFrom(node)
            pair.name = f"{node.name}/pair_{index}"
            del pair.input[2:]
            node.input[:] = [f"{pair.name}:sum:0", *node.input[2:]]


def _calls(definition: Any) -> Iterator[Any]:
    for node in definition.node_def:
        for value in node.attr.values():
            yield from [value.func] if value.HasField("func") else value.list.func

"""LiteRT's flatbuffer, of built-in operations only."""

import re
from collections.abc import Iterable
from pathlib import Path

import flatbuffers
import tensorflow as tf

from rlzoo.maths.internals import ConverterError
from rlzoo.maths.internals import litert_schema as schema
from rlzoo.tools.export.graphs import SIGNATURE, Graph, refusal


def write(graph: Graph, path: Path) -> None:
    converter = tf.lite.TFLiteConverter.from_concrete_functions([graph.function])
    try:
        model = schema.ModelT.InitFromPackedBuf(converter.convert())
    except ConverterError as error:
        raise refusal("LiteRT", re.findall(r"'tfl?\.(\w+)' op", str(error)), error) from error
    main = model.subgraphs[0]

    def named(names: Iterable[str], indices: Iterable[int]) -> list[schema.TensorMapT]:
        entries = []
        for name, index in zip(names, indices, strict=True):
            entries.append(entry := schema.TensorMapT())
            entry.name, entry.tensorIndex, main.tensors[index].name = name, index, name
        return entries

    # The converter's own way to a signature, through a SavedModel, shuffles inputs and outputs.
    model.signatureDefs = [signature := schema.SignatureDefT()]
    signature.signatureKey = SIGNATURE
    signature.outputs = named(graph.outputs, main.outputs)
    signature.inputs = named(graph.inputs, main.inputs)
    builder = _AligningBuilder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    path.write_bytes(_tried(bytes(builder.Output())))


def _tried(model: bytes) -> bytes:
    """The converter can mistake a batch of any length for an empty one, as in `0.0 * x`."""
    try:
        interpreter = tf.lite.Interpreter(model_content=model)
        for tensor in interpreter.get_input_details():
            interpreter.resize_tensor_input(tensor["index"], [2, *tensor["shape"][1:]])
        interpreter.allocate_tensors()
    except RuntimeError as error:
        raise refusal("LiteRT", (), f"its converter made a model that fails. {error}") from error
    return model


class _AligningBuilder(flatbuffers.Builder):
    """LiteRT reads weights in place only if they are aligned, which its Python schema forgets."""

    def StartVector(self, size: int, count: int, alignment: int) -> int:
        return super().StartVector(size, count, max(alignment, 16))

"""Convolutions, and a gradient for them, in forms that XLA runs quickly on a CPU.

Inside a loop, XLA has a fast routine only for convolutions in the forward layout. TensorFlow's own
gradient uses others, and takes 30 times as long. This one is two forward convolutions, and so
is the gradient of each of those.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from rlzoo.maths import engines, internals
from rlzoo.maths.layout import custom_gradient, materialized
from rlzoo.maths.trees import Tree

_NAME = "rlzooConv2D"


def with_quick_gradients(function: Callable[..., Tree], *arguments: Tree) -> Tree:
    """`function(*arguments)`, in which every Conv2D has that gradient, to any order.

    A tape ignores the override and `tf.gradients` heeds it, so the gradient calls the function
    again, and XLA merges the two calls. The gradient of a `tf.function` would not do: it takes
    constants such as paddings from the call's outputs, and XLA then compiles anew for each input.
    """
    if not engines.is_xla():
        return function(*arguments)

    def applied(leaves: Sequence[tf.Tensor]) -> tuple[list[tf.Tensor], Tree]:
        inputs = list(map(tf.identity, leaves))
        with _override():
            outputs = function(*tf.nest.pack_sequence_as(arguments, inputs))
        return inputs, tf.nest.map_structure(tf.identity, outputs)

    @custom_gradient
    def call(*leaves: tf.Tensor) -> Tree:
        def pull(leaves: Sequence[tf.Tensor], upstream: dict[int, tf.Tensor]) -> Tree:
            inputs, outputs = applied(leaves)
            reached = [tf.nest.flatten(outputs)[index] for index in upstream]
            slopes = tf.gradients(reached, inputs, list(upstream.values()))
            return {i: tf.convert_to_tensor(x) for i, x in enumerate(slopes) if x is not None}

        def gradient(*upstream: Any) -> list[tf.Tensor | None]:
            floats = {i: x for i, x in enumerate(upstream) if x is not None and x.dtype.is_floating}
            slopes = with_quick_gradients(pull, leaves, floats)
            return [slopes.get(index) for index in range(len(leaves))]

        return applied(leaves)[1], gradient

    return call(*tf.nest.flatten(arguments))


def stacked_convolution(x: tf.Tensor, kernel: tf.Tensor, stride: int, padding: str) -> tf.Tensor:
    """Images [stack, batch, height, width, channels] by a stack of square kernels, as one product.

    The stride must divide a kernel's side, and a kernel that keeps the size must have none.
    """
    count, side, _, channels, filters = kernel.shape
    if padding == "SAME":
        x = tf.pad(x, [[0, 0], [0, 0], *[[side // 2] * 2] * 2, [0, 0]])
    # With each stride's square of pixels as channels, a patch is a few shifted copies.
    height, width, reach = x.shape[2] // stride, x.shape[3] // stride, side // stride
    blocks = tf.reshape(x, [-1, stride, width, stride * channels])
    blocks = tf.transpose(blocks, [0, 2, 1, 3])
    blocks = tf.reshape(blocks, [-1, height, width, stride**2 * channels])
    tall, wide = height - reach + 1, width - reach + 1
    shifts = itertools.product(range(reach), repeat=2)
    patches = tf.concat([blocks[:, i : i + tall, j : j + wide] for i, j in shifts], axis=-1)
    kernel = tf.reshape(kernel, [count * reach, stride, reach, stride * channels * filters])
    kernel = tf.reshape(tf.transpose(kernel, [0, 2, 1, 3]), [count, -1, filters])
    maps = tf.matmul(tf.reshape(patches, [count, -1, patches.shape[-1]]), kernel)
    return tf.reshape(maps, [count, -1, tall, wide, filters])


def _override() -> Any:
    return tf.compat.v1.get_default_graph().gradient_override_map({"Conv2D": _NAME})


@tf.RegisterGradient(_NAME)
def _gradient(op: Any, upstream: tf.Tensor) -> Any:
    x, kernel = op.inputs
    strides, dilations, sides = (
        op.get_attr("strides")[1:3],
        op.get_attr("dilations")[1:3],
        x.shape[1:3],
    )
    is_usual = op.get_attr("data_format") == b"NHWC" and 1 in (max(strides), max(dilations))
    if not is_usual or x.shape[-1] != kernel.shape[2]:
        return internals.convolution_gradient(op, upstream)
    axes = zip(op.outputs[0].shape[1:3], strides, kernel.shape[:2], dilations, strict=True)
    read = [(length - 1) * stride + (size - 1) * gap + 1 for length, stride, size, gap in axes]
    missing = [max(needed - side, 0) for needed, side in zip(read, sides, strict=True)]
    margins = [[n // 2, n - n // 2] for n in missing]
    if given := op.get_attr("explicit_paddings"):
        margins = [given[2:4], given[4:6]]
    (top, _), (left, _) = margins
    padded = tf.pad(x, [[0, 0], *margins, [0, 0]])[:, : read[0], : read[1]]
    upstream = tf.ensure_shape(upstream, op.outputs[0].shape)
    with _override():
        by_pixel = _pixel_gradient(upstream, kernel, strides, dilations)
        by_kernel = _kernel_gradient(padded, upstream, strides, dilations)
    by_pixel = tf.pad(by_pixel, [[0, 0], *([0, stride] for stride in strides), [0, 0]])
    return by_pixel[:, top : top + sides[0], left : left + sides[1]], by_kernel


def _kernel_gradient(
    x: tf.Tensor, upstream: tf.Tensor, strides: list[int], dilations: list[int]
) -> tf.Tensor:
    """With the batch as channels, the upstream gradient is a dilated kernel that slides over x."""
    images, kernel = tf.transpose(x, [3, 1, 2, 0]), tf.transpose(upstream, [1, 2, 0, 3])
    sums = tf.raw_ops.Conv2D(
        input=materialized(images),
        filter=materialized(kernel),
        strides=[1, *dilations, 1],
        padding="VALID",
        dilations=[1, *strides, 1],
    )
    return tf.transpose(materialized(sums), [1, 2, 0, 3])


def _pixel_gradient(
    upstream: tf.Tensor, kernel: tf.Tensor, strides: list[int], dilations: list[int]
) -> tf.Tensor:
    """A convolution with the flipped kernel, whose channels are the pixels within one stride."""
    (height, width, channels, filters), (down, across) = kernel.shape, strides
    rows, columns = math.ceil(height / down), math.ceil(width / across)
    kernel = tf.pad(
        kernel, [[0, rows * down - height], [0, columns * across - width], [0, 0], [0, 0]]
    )
    flipped = tf.reshape(kernel, [rows, down, columns, across, channels, filters])[::-1, :, ::-1]
    flipped = tf.reshape(tf.transpose(flipped, [0, 2, 5, 1, 3, 4]), [rows, columns, filters, -1])
    margins = [[0, 0], [(rows - 1) * dilations[0]] * 2, [(columns - 1) * dilations[1]] * 2, [0, 0]]
    blocks = tf.nn.conv2d(upstream, materialized(flipped), 1, margins, dilations=dilations)
    _, tall, wide, _ = blocks.shape
    blocks = tf.reshape(blocks, [-1, tall, wide, down, across * channels])
    pixels = tf.transpose(blocks, [0, 1, 3, 2, 4])
    return tf.reshape(pixels, [-1, tall * down, wide * across, channels])

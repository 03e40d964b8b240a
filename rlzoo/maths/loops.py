"""Loops that are one XLA loop when compiled, and Python loops, open to a debugger, when not."""

from collections.abc import Callable

import tensorflow as tf

from rlzoo.maths import trees
from rlzoo.maths.layout import custom_gradient
from rlzoo.maths.trees import Tree

Body = Callable[[Tree, Tree], tuple[Tree, Tree]]

_STEPS_AT_ONCE = 256


def scan(
    body: Body, carry: Tree, inputs: Tree, *, reverse: bool = False, count: tf.Tensor | None = None
) -> tuple[Tree, Tree]:
    """Runs `carry, output = body(carry, row)` down the first axis of `inputs`.

    Returns the last carry, and the outputs stacked in the order of the inputs. A compiled loop
    stops after `count` rows, if that is given, and the other outputs are zeros.
    """
    length = tf.nest.flatten(inputs)[0].shape[0]
    if tf.executing_eagerly():
        outputs = [None] * length
        for index in reversed(range(length)) if reverse else range(length):
            carry, outputs[index] = body(carry, trees.take(inputs, index))
        return carry, trees.stack(outputs)

    traced, output_spec = _trace(body, carry, trees.take(inputs, 0))

    def step(done: tf.Tensor, carry: Tree, arrays: Tree) -> tuple[tf.Tensor, Tree, Tree]:
        index = length - 1 - done if reverse else done
        carry, output = traced(carry, trees.take(inputs, index))
        return (
            done + 1,
            carry,
            tf.nest.map_structure(lambda a, x: a.write(index, x), arrays, output),
        )

    arrays = tf.nest.map_structure(
        lambda spec: tf.TensorArray(spec.dtype, length, element_shape=spec.shape), output_spec
    )
    last = length if count is None else count
    _, carry, arrays = tf.while_loop(
        lambda done, *_: done < last, step, (0, carry, arrays), maximum_iterations=length
    )
    stacked = tf.nest.map_structure(
        lambda array, spec: tf.ensure_shape(array.stack(), [length, *spec.shape]),
        arrays,
        output_spec,
    )
    return carry, stacked


def in_parts(function: Callable[[Tree], Tree], rollout: Tree) -> Tree:
    """`function(rollout)` for steps [time, env, ...], on a few hundred of them at a time."""
    return trees.merge_axes(scan(lambda _, part: ((), function(part)), (), _parts(rollout))[1])


def fold_parts(function: Callable[[Tree, Tree], Tree], carry: Tree, rollout: Tree) -> Tree:
    """`carry = function(carry, part)` for those parts in turn."""
    return scan(lambda own, part: (function(own, part), ()), carry, _parts(rollout))[0]


def _parts(rollout: Tree) -> Tree:
    steps, envs = tf.nest.flatten(rollout)[0].shape[:2]
    together = max(n for n in range(1, max(_STEPS_AT_ONCE // envs, 1) + 1) if steps % n == 0)
    return trees.split_axis(rollout, steps // together, together)


def repeat(
    body: Body,
    carry: Tree,
    count: tf.Tensor | int,
    *,
    stop: Callable[[Tree], tf.Tensor] | None = None,
) -> tuple[Tree, Tree]:
    """Runs `carry, scalars = body(carry, index)` `count` times, or until `stop(carry)`.

    Returns the last carry and the mean of the scalars.
    """

    def go_on(index: tf.Tensor, carry: Tree, _: Tree) -> tf.Tensor:
        return (index < count) & ~stop(carry) if stop else index < count

    def step(index: tf.Tensor, carry: Tree, totals: Tree) -> tuple[tf.Tensor, Tree, Tree]:
        carry, scalars = body(carry, index)
        scalars = tf.nest.map_structure(lambda x: tf.cast(x, tf.float32), scalars)
        totals = scalars if totals is None else tf.nest.map_structure(tf.add, totals, scalars)
        return index + 1, carry, totals

    index, totals = tf.constant(0), None
    if tf.executing_eagerly() or (isinstance(count, int) and count == 1):
        index, carry, totals = step(index, carry, totals)
        while tf.executing_eagerly() and go_on(index, carry, totals):
            index, carry, totals = step(index, carry, totals)
    else:
        body, output_spec = _trace(body, carry, index)
        totals = tf.nest.map_structure(lambda spec: tf.zeros(spec.shape), output_spec)
        known = count if isinstance(count, int) else None
        index, carry, totals = tf.while_loop(
            go_on, step, (index, carry, totals), maximum_iterations=known
        )
    return carry, tf.nest.map_structure(lambda x: x / tf.cast(index, tf.float32), totals)


def when(condition: tf.Tensor, change: Callable[[], Tree], state: Tree) -> Tree:
    """`change()` if the condition holds, and else the state, which it is a changed form of.

    Leaves that it does not change stay outside the branches, which would copy them.
    """
    leaves, changed = tf.nest.flatten(state), list[int]()

    def changes() -> list[tf.Tensor]:
        after = tf.nest.flatten(change())
        changed.extend(index for index, leaf in enumerate(after) if leaf is not leaves[index])
        return [after[index] for index in changed]

    new = tf.nest.flatten(tf.cond(condition, changes, lambda: [leaves[i] for i in changed]))
    by_index = dict(zip(changed, new, strict=True))
    return tf.nest.pack_sequence_as(state, [by_index.get(i, x) for i, x in enumerate(leaves)])


def if_needed(
    needed: tf.Tensor, function: Callable[[Tree], tf.Tensor], weights: Tree, shape: tf.TensorShape
) -> tf.Tensor:
    """`function(weights)`, or zeros. The gradient of `tf.cond` would fill in every intermediate."""

    def flat(leaves: Tree) -> tf.Tensor:
        return function(tf.nest.pack_sequence_as(weights, leaves))

    @custom_gradient
    def call(*leaves: tf.Tensor) -> Tree:
        def backward(upstream: tf.Tensor) -> Tree:
            def slopes() -> Tree:
                with tf.GradientTape() as tape:
                    tape.watch(leaves)
                    outputs = flat(leaves)
                return tape.gradient(outputs, list(leaves), upstream, unconnected_gradients="zero")

            return tf.nest.flatten(
                tf.cond(needed, slopes, lambda: list(map(tf.zeros_like, leaves)))
            )

        return tf.cond(needed, lambda: flat(leaves), lambda: tf.fill(shape, 0.0)), backward

    return call(*tf.nest.flatten(weights))


def _trace(body: Body, carry: Tree, row: Tree) -> tuple[Body, Tree]:
    """Traces a body once, since a loop must know what it puts out before it starts."""
    function = tf.function(lambda carry, row: body(carry, row), autograph=False)
    concrete = function.get_concrete_function(carry, row)
    return concrete, trees.spec_of(concrete.structured_outputs[1])

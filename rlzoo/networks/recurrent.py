"""Recurrent cells, and unrolling them over time."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import tensorflow as tf

from rlzoo.core.component import Component, setting
from rlzoo.maths import loops, random, trees
from rlzoo.maths.layout import custom_gradient, materialized
from rlzoo.maths.trees import Tree
from rlzoo.networks.mlp import MLP

_DENSE = MLP(())


@dataclasses.dataclass(frozen=True)
class Memory(Component, abc.ABC):
    """A cell whose state is one vector, zero at an episode's start, that begins with its output."""

    gates: ClassVar[int]
    vectors: ClassVar[int]

    units: int = setting(64, "Width of the recurrent cell.", at_least=1, at_most=8_192)
    sequence_length: int = setting(
        32,
        "Consecutive steps of truncated backpropagation through time.",
        at_least=1,
        at_most=10**5,
    )
    burn_in: int = setting(
        0,
        "Steps before a sequence, replayed only to refresh the hidden state.",
        at_least=0,
        at_most=10**5,
    )

    @property
    def size(self) -> int:
        """Of the state."""
        return self.vectors * self.units

    @property
    def output_size(self) -> Any:
        return self.units

    def initial_state(self) -> Tree:
        return tf.zeros([self.size])

    @abc.abstractmethod
    def gated(self, inputs: tf.Tensor, recurrent: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        """The next state, from what the input and the last output add to each gate."""

    def init(self, key: tf.Tensor, inputs: int) -> Tree:
        def side_by_side(key: tf.Tensor, rows: int) -> tf.Tensor:
            layers = (_DENSE.init(k, rows, self.units)[0] for k in random.split(key, self.gates))
            return tf.concat([layer["kernel"] for layer in layers], axis=1)

        input_key, recurrent_key = random.split(key)
        # The second gate of both cells keeps the old state, and starts out mostly doing so.
        bias = tf.repeat(tf.one_hot(1, self.gates), self.units)
        return {
            "input": [{"kernel": side_by_side(input_key, inputs), "bias": bias}],
            "recurrent": side_by_side(recurrent_key, self.units),
        }

    def output(self, state: tf.Tensor) -> tf.Tensor:
        return state[..., : self.units]

    def read(self, state: Tree, x: Tree) -> Tree:
        """What a head gets, once the state has taken in `x`."""
        return self.output(state)

    def step(self, weights: Tree, x: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        """The state after one input. Both are [batch, ...], or [stack, batch, ...]."""
        recurrent = tf.matmul(self.output(state), weights["recurrent"])
        return self.gated(_DENSE.apply(weights["input"], x), recurrent, state)

    def unroll(
        self,
        weights: Tree,
        x: tf.Tensor,
        state: tf.Tensor,
        first: tf.Tensor,
        valid: tf.Tensor | None = None,
        active: Tree = (),
    ) -> tf.Tensor:
        """The states after inputs [time, batch, ...]. It is zeroed before each `first` step.

        No gradient goes back into `state`, or into a step that is not `valid`. A step that is not
        `active` leaves the state as it is. With a stack of weights, time is followed by that axis.
        It has Jacobian products in both directions, and no Hessian.
        """
        kept = tf.cast(~first, x.dtype)[..., None]
        open_ = kept if valid is None else kept * tf.cast(tf.roll(valid, 1, 0), x.dtype)[..., None]

        @custom_gradient
        def run(inputs: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Tree]]:
            def forward(state: tf.Tensor, row: Tree) -> tuple[tf.Tensor, Tree]:
                state *= row[1]
                recurrent = tf.matmul(self.output(state), kernel)
                after = self._moved((row[0], recurrent, state), row[2])
                return after, (after, recurrent)

            _, (after, recurrent) = loops.scan(forward, start, (inputs, kept, active))
            before = kept * tf.concat([start[None], after[:-1]], axis=0)
            rows = (inputs, recurrent, before), active, open_
            return after, lambda upstream: self._gradient(
                kernel, rows, tf.convert_to_tensor(upstream)
            )

        start = tf.stop_gradient(state)
        return run(_DENSE.apply(weights["input"], x), weights["recurrent"])

    def _moved(self, arguments: Tree, active: Tree) -> Any:
        """`gated`, where a step is active."""
        after = self.gated(*arguments)
        return trees.select(active, after, arguments[2]) if tf.is_tensor(active) else after

    def _gradient(self, kernel: tf.Tensor, rows: Tree, upstream: tf.Tensor) -> Tree:
        """It can be differentiated again by `upstream` alone, as a Fisher product needs."""
        # No tape records within a custom gradient, and this needs one of its own.
        slopes = self._backward(kernel, rows, tf.stop_gradient(upstream))

        @custom_gradient
        def pull(upstream: tf.Tensor) -> Tree:
            return tuple(map(tf.stop_gradient, slopes)), lambda *x: [
                self._tangent(kernel, rows, *x)
            ]

        return pull(upstream)

    def _backward(
        self, kernel: tf.Tensor, rows: Tree, upstream: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Backpropagation through time, with the kernel's gradient as one product at the end."""
        transposed, before = materialized(tf.linalg.matrix_transpose(kernel)), rows[0][2]
        padding = [*[[0, 0]] * (kernel.shape.rank - 1), [0, self.size - self.units]]

        def backward(later: tf.Tensor, row: Tree) -> tuple[tf.Tensor, Tree]:
            arguments, active, kept, upstream = row
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(arguments)
                after = self._moved(arguments, active)
            by_inputs, by_recurrent, by_state = tape.gradient(after, arguments, later + upstream)
            by_state += tf.pad(tf.matmul(by_recurrent, transposed), padding)
            return kept * by_state, (by_inputs, by_recurrent)

        rows = *rows, upstream
        _, (by_inputs, by_recurrent) = loops.scan(backward, 0 * before[0], rows, reverse=True)
        if kernel.shape.rank > 2:
            return by_inputs, tf.einsum("tsbi,tsbo->sio", self.output(before), by_recurrent)
        outputs, by_recurrent = trees.merge_axes((self.output(before), by_recurrent))
        return by_inputs, tf.matmul(materialized(tf.transpose(outputs)), by_recurrent)

    def _tangent(
        self, kernel: tf.Tensor, rows: Tree, of_inputs: tf.Tensor, of_kernel: tf.Tensor
    ) -> tf.Tensor:
        """How the states change with the inputs and the kernel: the transpose of `_backward`."""

        def forward(earlier: tf.Tensor, row: Tree) -> tuple[tf.Tensor, tf.Tensor]:
            arguments, active, kept, of_inputs = row
            earlier *= kept
            of_recurrent = tf.matmul(self.output(earlier), kernel)
            of_recurrent += tf.matmul(self.output(arguments[2]), of_kernel)
            # A gradient is linear in what it is given, so its own gradient is the tangent.
            with tf.GradientTape(watch_accessed_variables=False) as outer:
                outer.watch(anywhere := tf.zeros_like(earlier))
                with tf.GradientTape(watch_accessed_variables=False) as inner:
                    inner.watch(arguments)
                    after = self._moved(arguments, active)
                pulled = inner.gradient(after, arguments, anywhere)
            change = outer.gradient(pulled, anywhere, (of_inputs, of_recurrent, earlier))
            return change, change

        return loops.scan(forward, 0 * rows[0][2][0], (*rows, of_inputs))[1]


@dataclasses.dataclass(frozen=True)
class LSTM(Memory):
    """Long short-term memory (Hochreiter and Schmidhuber 1997), with a forget gate."""

    gates, vectors = 4, 2

    def gated(self, inputs: tf.Tensor, recurrent: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        write, keep, candidate, show = tf.split(inputs + recurrent, 4, axis=-1)
        cell = tf.sigmoid(keep) * state[..., self.units :] + tf.sigmoid(write) * tf.tanh(candidate)
        return tf.concat([tf.sigmoid(show) * tf.tanh(cell), cell], axis=-1)


@dataclasses.dataclass(frozen=True)
class GRU(Memory):
    """The gated recurrent unit (Cho et al. 2014), with its reset gate after the product."""

    gates, vectors = 3, 1

    def gated(self, inputs: tf.Tensor, recurrent: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        new, old = tf.split(inputs, 3, axis=-1), tf.split(recurrent, 3, axis=-1)
        reset, keep = tf.sigmoid(new[0] + old[0]), tf.sigmoid(new[1] + old[1])
        return keep * state + (1.0 - keep) * tf.tanh(new[2] + reset * old[2])

"""Products with Jacobians and Fisher matrices, and solving by them, without forming a matrix."""

from collections.abc import Callable

import tensorflow as tf

from rlzoo.maths import loops
from rlzoo.maths.distributions import Distribution

Product = Callable[[tf.Tensor], tf.Tensor]


def fisher_product(
    policy: Callable[[tf.Tensor], Distribution], mean: Product, weights: tf.Tensor
) -> Product:
    """v -> F v, where F is the Hessian of mean(KL(policy(weights) || policy(w))) at w = weights.

    F is J' M J, with J the Jacobian of the distribution's parameters and M the KL's Hessian in
    those. So `policy` is differentiated once, even where it holds gradient steps of its own, and
    it is run once, however many products follow.
    """
    with _watching(weights) as forward:
        distribution = policy(weights)
        outputs = distribution.parameters

    def pull(cotangents: list[tf.Tensor]) -> tf.Tensor:
        return forward.gradient(outputs, weights, cotangents)

    # `pull` is linear, so its own gradient, anywhere, is the product with J.
    anywhere = [tf.zeros_like(output) for output in outputs]
    with _watching(anywhere) as backward:
        pulled = pull(anywhere)

    moved = [tf.identity(output) for output in outputs]
    with _watching(moved) as second:
        with _watching(moved) as first:
            kl = mean(distribution.kl(distribution.with_parameters(moved)))
        slope = first.gradient(kl, moved)

    return lambda v: pull(second.gradient(slope, moved, backward.gradient(pulled, anywhere, v)))


def conjugate_gradient(product: Product, b: tf.Tensor, steps: int) -> tuple[tf.Tensor, tf.Tensor]:
    """An x with `product(x)` close to `b`, for a symmetric positive product, and x . product(x)."""

    def step(carry: list[tf.Tensor], _: tf.Tensor) -> tuple[list[tf.Tensor], tuple[()]]:
        x, residual, direction = carry
        image, size = product(direction), _dot(residual, residual)
        length = tf.math.divide_no_nan(size, _dot(direction, image))
        residual -= length * image
        turn = tf.math.divide_no_nan(_dot(residual, residual), size)
        return [x + length * direction, residual, residual + turn * direction], ()

    def solved(carry: list[tf.Tensor]) -> tf.Tensor:
        return _dot(carry[1], carry[1]) <= 1e-10 * _dot(b, b)

    (x, residual, _), _ = loops.repeat(step, [tf.zeros_like(b), b, b], steps, stop=solved)
    return x, _dot(x, b - residual)


def _dot(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(a * b)


def _watching(watched: tf.Tensor | list[tf.Tensor]) -> tf.GradientTape:
    tape = tf.GradientTape(persistent=True, watch_accessed_variables=False)
    with tape:
        tape.watch(watched)
    return tape

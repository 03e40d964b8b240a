"""Many small tensors, joined without an operation for each."""

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from rlzoo.maths import joins
from rlzoo.maths.compilation import Compiled
from rlzoo.networks import Features


@given(st.integers(0, 2**32 - 1))
def test_pieces_of_vectors_are_joined_in_any_order(seed):
    generator = np.random.default_rng(seed)
    sizes, order = generator.integers(1, 4, 60).tolist(), generator.permutation(121)

    def pieces(x):
        parts = [*tf.split(x, sizes), *tf.split(-x, sizes), 2 * x]
        return [parts[index] for index in order]

    x = tf.range(sum(sizes), dtype=tf.float32)
    traced = tf.function(lambda x: joins.joined(pieces(x)), autograph=False).get_concrete_function(
        x
    )
    assert "GatherV2" in {op.type for op in traced.graph.get_operations()}
    assert traced(x).numpy().tolist() == tf.concat(pieces(x), 0).numpy().tolist()


def test_one_nan_among_many_is_found():
    parts = [tf.zeros([2], dtype) for dtype in (tf.float32, tf.float64)] * joins.MANY
    assert joins.are_finite(parts)
    for bad in ([np.nan], [[np.inf]]):
        assert not joins.are_finite([*parts, tf.constant(bad)])


def test_many_keys_are_standardised_as_one_box_is_and_with_few_more_operations():
    keys = Features(
        Dict({f"{n:03}": Box(-9, 9, (2,)) for n in range(120)} | {"z": Discrete(2)}), True
    )
    box, values = (
        Features(Box(-9, 9, (240,)), True),
        np.random.default_rng(0).normal(3, 2, (5, 240)),
    )

    def seen(features, observation):
        moments = features.update(features.init(), observation)
        return features(observation, features.normalizer(moments))

    parted = dict(
        zip(keys.space, [*np.split(np.float32(values), 120, 1), np.zeros(5, "i")], strict=True)
    )
    spec = tf.nest.map_structure(
        tf.TensorSpec.from_tensor, tf.nest.map_structure(tf.constant, parted)
    )
    call = Compiled(lambda x: seen(keys, x), [spec], compile=False)
    assert_allclose(
        call(tf.nest.flatten(parted))[0][:, :240],
        seen(box, tf.constant(values, "float32")),
        atol=1e-6,
    )
    assert sum(op.type == "Rsqrt" for op in call._concrete.graph.get_operations()) == 1

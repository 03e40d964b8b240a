import ast
import dataclasses
import random
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from toys import KEY, counter

import rlzoo
from rlzoo.algorithms.ppo import PPO
from rlzoo.maths import loops, modes, tracing
from rlzoo.networks import MLP, KerasNetwork
from rlzoo.samplers import Rollouts

SPEC, REMEDY = [tf.TensorSpec([2, 3])], "reads a global generator.* use MLP.dropout"
GENERATOR, LAYER = tf.random.Generator.from_seed(0), keras.layers.Dropout(0.5)
DRAWS = {
    "dropout": lambda x: tf.nn.dropout(x, 0.3),
    "seeded": lambda x: x + tf.random.normal([3], seed=1),
    "truncated": lambda x: x + tf.random.truncated_normal([3]),
    "categorical": lambda x: tf.random.categorical(x, 1),
    "generator": lambda x: x + GENERATOR.normal([3]),
    "in_a_loop": lambda x: loops.scan(lambda c, row: (c, tf.random.shuffle(row)), (), x)[1],
    "keras_layer": lambda x: LAYER(x, training=True),
    "keras_global": lambda x: keras.random.dropout(x, 0.5),
    "numpy": lambda x: x + np.random.randn(3),
    "python": lambda x: x + random.gauss(0, 1),
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_draw_from_a_global_generator_is_refused(name):
    with pytest.raises(rlzoo.UsageError, match=REMEDY):
        tracing.trace(DRAWS[name], SPEC, jit_compile=True)


def test_keys_are_welcome_and_so_is_a_draw_that_the_graph_does_not_show():
    def function(x):
        np.random.rand(), random.random()  # As another thread might.
        return LAYER(x, training=False) + tf.random.stateless_normal([3], KEY)

    assert tracing.trace(function, SPEC)(tf.zeros([2, 3])).shape == (2, 3)


class OwnDropout(keras.layers.Layer):
    def call(self, x, training=False):
        return tf.nn.dropout(x, 0.5) if training else x


def test_a_keras_layer_that_draws_only_in_training_is_refused():
    network = KerasNetwork(OwnDropout)
    weights = network.init(tf.constant(KEY), 3, 1)
    with pytest.raises(rlzoo.UsageError, match=REMEDY):
        tracing.trace(lambda x: network.apply(modes.training(weights, KEY), x), SPEC)


@dataclasses.dataclass(frozen=True)
class Drop(MLP):
    def apply(self, weights, x):
        return super().apply(weights, DRAWS["dropout"](x))


@pytest.mark.slow
def test_such_a_network_is_refused_before_training_and_in_a_run_that_has_it(monkeypatch):
    ppo = PPO(sampler=Rollouts(1, 2), policy_network=Drop(()), epochs=1)
    settings = {"env": counter(), "total_steps": 2, "eval_every": 0, "compile": False}
    with pytest.raises(rlzoo.UsageError, match=REMEDY):
        rlzoo.train(algorithm=ppo, **settings)
    assert not Path("runs").exists()
    with monkeypatch.context() as patch:
        patch.setitem(DRAWS, "dropout", tf.identity)
        run = rlzoo.train(algorithm=ppo, **settings)
    for use in (rlzoo.load_policy, lambda run: rlzoo.export(run, "policy", format="savedmodel")):
        with pytest.raises(rlzoo.UsageError, match=REMEDY):
            use(run)


@pytest.mark.slow
def test_one_module_holds_every_private_import_of_tensorflow():
    def imported(node):
        if isinstance(node, ast.Import):
            return [alias.name for alias in node.names]
        return [f"{node.module}."] if isinstance(node, ast.ImportFrom) else []

    found = {
        path.name
        for path in Path(rlzoo.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if any(name.startswith("tensorflow.") for name in imported(node))
    }
    assert found == {"internals.py"}

import random as global_random

import keras
import numpy as np
import pytest
import tensorflow as tf
from feature_toys import changed, image
from gymnasium.spaces import Box, Dict, Discrete
from numpy.testing import assert_allclose, assert_array_equal
from toys import KEY, AnySpaces, assert_gradient, fitted, saved_tensors, started, tensors

import rlzoo
from rlzoo.algorithms.dqn import DQN
from rlzoo.algorithms.ppo import PPO
from rlzoo.algorithms.sac import SAC
from rlzoo.buffers import Replay
from rlzoo.maths import curvature, gradients, random, trees
from rlzoo.maths.convolution import with_quick_gradients
from rlzoo.maths.distributions import Gaussian
from rlzoo.maths.workload import workload
from rlzoo.networks import MLP, Features, KerasEncoder, NatureCNN, ResNet, SmallCNN
from rlzoo.networks.images import Image
from rlzoo.samplers import Rollouts
from rlzoo.samplers.runners import Actor

SMALL = MLP((32,), "relu", "fan_in")


class Listed(keras.Model):
    """Its layers are in a list, one is frozen, and others hold state that is no weight."""

    def __init__(self):
        super().__init__()
        self.parts = [
            keras.layers.Conv2D(2, 3, strides=2, padding="same", activation="tanh"),
            keras.layers.Dropout(0.5),
            keras.layers.Flatten(),
            keras.layers.Dense(5, trainable=False),
            keras.layers.BatchNormalization(),
        ]

    def call(self, x, training=False):
        for part in self.parts:
            x = part(x)
        return x


@pytest.mark.parametrize(
    ("kernel", "strides", "padding", "dilations"),
    [
        ((4, 4), (2, 2), "VALID", 1),
        ((3, 2), (2, 3), "VALID", 1),
        ((3, 4), (2, 1), "SAME", 1),
        ((1, 1), (3, 3), "SAME", 1),
        ((2, 2), (1, 1), "VALID", 2),
        ((3, 2), (1, 1), "SAME", (2, 3)),
        ((3, 2), (2, 1), [[0, 0], [2, 1], [0, 3], [0, 0]], 1),
        ((2, 2), (2, 2), "VALID", 2),
    ],
)
def test_the_quick_gradient_of_a_convolution_is_tensorflows(kernel, strides, padding, dilations):
    params = [random.normal(KEY, [2, 9, 10, 3]), random.normal(random.make_key(1), [*kernel, 3, 2])]

    def loss(x, kernel):
        return tf.reduce_sum(tf.sin(tf.nn.conv2d(x, kernel, strides, padding, dilations=dilations)))

    def gradient(wrap):
        return gradients.gradient(lambda params: (wrap(loss, *params), ()), params)[0]

    quick = tf.function(lambda: gradient(with_quick_gradients), jit_compile=True, autograph=False)
    usual = tf.function(lambda: gradient(lambda f, *x: f(*x)), jit_compile=True, autograph=False)
    assert_allclose(trees.ravel(quick())[0], trees.ravel(usual())[0], atol=2e-4)
    graph = str(quick.get_concrete_function().graph.as_graph_def())
    assert ("Conv2DBackprop" in graph) == (dilations == 2 and strides == (2, 2))
    forward = tf.function(lambda: with_quick_gradients(loss, *params)).get_concrete_function()
    outputs = tf.nn.conv2d(*params, strides, padding, dilations=dilations)
    assert workload(forward.graph)["convolutions"] == np.size(outputs) * np.prod(kernel) * 3


@pytest.mark.parametrize("encoder", [SmallCNN(4), NatureCNN(4), ResNet(4, (2, 3))])
def test_each_encoder_takes_its_least_side_and_refuses_less(encoder):
    side = encoder.least_side
    features = Features(image(side, side + 1, 2), encoder=encoder)
    pixels = tf.cast(255 * random.uniform(KEY, [3, 2, side, side + 1, 2]), tf.uint8)
    weights = features.init_encoders(KEY)

    def loss(weights):
        return tf.reduce_sum(features.embed(weights, features(pixels))), ()

    assert features.embed(weights, features(pixels)).shape == (3, 2, features.size) == (3, 2, 4)
    gradient, _ = gradients.gradient(loss, weights)
    assert_gradient(lambda w: loss(w)[0], weights, gradient, step=3e-3, tolerance=0.01)
    small = Dict(eye=image(side - 1, 50, 3))
    with pytest.raises(
        rlzoo.UsageError, match=f"'observation/eye' of {side - 1} x 50 .* too small"
    ):
        fitted(PPO(image_encoder=encoder), Discrete(2), small).init(KEY)


def test_by_default_small_images_are_flattened_and_an_idle_encoder_is_refused():
    space = Dict(view=image(7, 7, 3), screen=image(20, 20, 3), table=Box(-5, 5, (30, 30)))
    assert Features(space, encoder="auto").size == 147 + 256 + 900
    assert Features(space).size == 147 + 1200 + 900
    with pytest.raises(rlzoo.UsageError, match="holds no image"):
        Features(space["table"], encoder=SmallCNN()).init()


class Identity(SmallCNN):
    def width(self, shape):
        return np.prod(shape)

    def apply(self, weights, images):
        return images


@pytest.mark.parametrize(
    ("space", "shape", "to_channels_last"),
    [
        (image(20, 21), (20, 21, 1), (0, 1)),
        (image(20, 21, 3), (20, 21, 3), (0, 1, 2)),
        (image(4, 20, 21), (20, 21, 4), (1, 2, 0)),
        (image(4, 20, 21, 3), (20, 21, 12), (1, 2, 0, 3)),
        (Box(-1, 3, (4, 3, 20, 21)), (20, 21, 12), (2, 3, 0, 1)),
    ],
)
def test_every_layout_reaches_the_encoder_channels_last_from_0_to_1(space, shape, to_channels_last):
    space.seed(0)
    part, pixels = Image(space, Identity()), space.sample()
    expected = (pixels - space.low) / (space.high - space.low)
    assert part.shape == shape
    seen = part.encode((), pixels[None], None, is_raw=True)
    assert_allclose(seen[0], expected.transpose(to_channels_last).ravel(), atol=1e-6)


@pytest.mark.parametrize(("is_on", "expected"), [(False, [0.2, 0.6]), (True, [0, 3**0.5])])
def test_standardised_pixels_lose_their_background(is_on, expected):
    features = Features(image(20, 20), True, Identity(standardize_pixels=is_on))
    frames = np.full((4, 20, 20), 51, np.uint8)
    frames[0, 0, 1] = 153
    normalizer = features.normalizer(features.update(features.init(), tf.constant(frames)))
    seen = features.embed([()], features(tf.constant(frames), normalizer))
    assert_allclose(seen[0, :2], expected, atol=1e-3)


def test_a_keras_models_first_weights_follow_from_the_key_alone():
    encoder, callers_state = KerasEncoder(Listed), global_random.getstate()
    first, again, other = (
        encoder.init(tf.constant(random.make_key(i)), (6, 6, 1)) for i in (0, 0, 1)
    )
    assert not changed(first, again) and changed(first, other)
    assert global_random.getstate() == callers_state
    for model, message in [
        (lambda: keras.layers.Conv2D(1, 9), "too small"),
        (keras.layers.Flatten(), "a function that makes a model"),
        (dict, "no Keras 3 layer"),
        (None, "needs a model"),
    ]:
        with pytest.raises(rlzoo.UsageError, match=message):
            KerasEncoder(model).width((6, 6, 1))


@pytest.mark.slow
@pytest.mark.parametrize("kind", [PPO, SAC, DQN])
def test_every_weight_of_a_keras_encoder_moves_but_the_frozen_ones(kind):
    settings = {"sampler": Rollouts(2, 4), "batch_size": 8, "image_encoder": KerasEncoder(Listed)}
    if kind is not PPO:
        settings |= {"warmup_steps": 0, "buffer": Replay(20), "updates_per_step": 0.25}
    else:
        settings |= {"epochs": 2}
    space = Dict(left=image(6, 6, 1), right=image(3, 5, 5), speed=Box(0, 1))
    action = Discrete(3) if kind is DQN else Box(-1, 1)
    trainer = started(kind(**settings), lambda: AnySpaces(space, action), compile=False)
    before = tensors(trainer)
    trainer.iterate()
    paths = set(trees.with_paths(before["params"]))
    # The frozen layer's kernel and bias. Batch norm's running mean and variance do move.
    frozen = {f"encoders/{eye}/statistics/values/{index}" for eye in (0, 1) for index in (0, 1)}
    assert changed(before["params"], tensors(trainer)["params"]) == paths - frozen
    assert frozen < paths and sum("statistics" in path for path in paths) == 2 * 4
    if kind is SAC:
        moved = changed(before["target"], tensors(trainer)["target"])
        assert "encoders/1/trainable/0" in moved


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ppo", "sac", "dqn"])
def test_it_learns_from_an_image_and_a_vector_together(algorithm):
    settings = {
        "warmup_steps": 200,
        "batch_size": 32,
        "buffer": Replay(1_000),
        "learning_rate": 3e-3,
    }
    settings |= {"image_encoder": SmallCNN(8), "updates_per_step": 0.5}
    chosen = {
        "ppo": PPO(image_encoder=SmallCNN(8), sampler=Rollouts(8, 16), batch_size=32, epochs=4),
        "sac": SAC(policy_network=SMALL, critic_network=SMALL, temperature=0.1, **settings),
        "dqn": DQN(network=SMALL, **settings),
    }[algorithm]
    steps = 5_000 if algorithm == "ppo" else 1_500
    env = "rlzoo.tasks:LampAndBit-v0"
    run = rlzoo.train(
        algorithm=chosen, env=env, total_steps=steps, eval_every=steps, eval_episodes=30
    )
    assert run.metrics["eval/return"] == 1
    stored = [x for path, x in saved_tensors(run).items() if path.endswith("observation/image")]
    # Beside replay, the latest rollout is kept for the observations' moments.
    assert_array_equal([x.dtype for x in stored], [np.uint8] * (2 if algorithm == "ppo" else 4))


@pytest.mark.parametrize(("encoder", "backend"), [(SmallCNN(4), "LiteRT"), (NatureCNN(4), "XLA")])
def test_large_convolutions_act_on_xla(encoder, backend):
    ppo = fitted(PPO(image_encoder=encoder), Discrete(2), image(4, 84, 84))
    spec = trees.spec_of(ppo.policy_params(ppo.init(KEY), 0.0))
    assert Actor(ppo, ppo.spaces, spec, 1, greedy=True, compile=True).backend == backend


@pytest.mark.parametrize("compiled", [False, True])
def test_a_next_observation_has_its_own_value_wherever_it_is_not_the_next_steps(compiled):
    ppo = fitted(PPO(image_encoder=SmallCNN(4)), Discrete(2), image(20, 20, 1))
    state, seen = ppo.init(KEY), np.random.default_rng(0).integers(256, size=(7, 2, 20, 20, 1))
    after, ended = seen[1:6].copy(), np.zeros((5, 2), bool)
    after[1, 0], after[3, 1], ended[1, 0] = *seen[6], True
    steps = {"observation": np.uint8(seen[:5]), "next_observation": np.uint8(after)}
    steps |= {"action": np.int32(ended), "terminated": ended & False, "truncated": ended}
    steps = tf.nest.map_structure(tf.constant, steps)
    around = tf.function(ppo.values_around, autograph=False) if compiled else ppo.values_around
    expected, _ = around(state, steps | {"observation": steps["next_observation"]})
    assert_allclose(around(state, steps)[1], expected, atol=1e-5)
    assert len(np.unique(expected)) == 10


@pytest.mark.slow
def test_the_atari_preset_runs():
    small = [
        "Rollouts.num_envs = 1",
        "Rollouts.steps = 4",
        "PPO.epochs = 1",
        "NatureCNN.outputs = 8",
    ]
    run = rlzoo.train("ppo_atari", small, total_steps=4, eval_every=0, compile=False)
    frames = saved_tensors(run)["buffer0/observation"]
    assert (frames.shape, frames.dtype) == ((4, 1, 4, 84, 84), np.uint8) and frames.std() > 0


def test_stacked_vectors_and_masks_are_no_images():
    space = Dict(eye=image(4, 20, 20), health=Box(0, 1, (4, 3)), action_mask=Box(0, 1, (20, 20)))
    assert Features(space, encoder=SmallCNN(5)).size == 5 + 12 + 400


@pytest.mark.parametrize("encoder", [SmallCNN(4), NatureCNN(4), ResNet(4, (2, 3))], ids=repr)
def test_a_stack_of_encoders_gives_what_each_does_by_convolution(encoder):
    shape = (encoder.least_side + 3, encoder.least_side + 10, 2)
    members = [encoder.init(key, shape) for key in random.split(KEY)]
    members = tf.nest.map_structure(lambda w: w + 0.02 * random.normal(KEY, w.shape), members)
    images = random.uniform(KEY, [2, 3, *shape])
    alone = np.array(list(map(encoder.apply, members, images)))
    assert alone.any()
    assert_allclose(encoder.apply_stack(trees.stack(members), images), alone, atol=1e-4)


def test_the_second_derivative_of_a_convolution_is_quick_too():
    params = [random.normal(KEY, [2, 9, 10, 3]), random.normal(random.make_key(1), [4, 3, 3, 2])]

    def loss(x, kernel):
        return tf.reduce_mean(tf.sin(tf.nn.conv2d(x, kernel, (2, 3), "SAME")))

    def second(wrap):
        def steepness(params):
            slope, _ = gradients.gradient(lambda params: (wrap(loss, *params), ()), params)
            return tf.reduce_sum(tf.square(trees.ravel(slope)[0])), ()

        return trees.ravel(gradients.gradient(steepness, params)[0])[0]

    quick = tf.function(lambda: second(with_quick_gradients), jit_compile=True, autograph=False)
    assert_allclose(quick(), second(lambda f, *x: f(*x)), atol=1e-4)
    assert "Conv2DBackprop" not in str(quick.get_concrete_function().graph.as_graph_def())


def padded_model():
    parts = keras.layers.ZeroPadding2D(), keras.layers.Permute((2, 1, 3))
    return keras.Sequential([keras.layers.Conv2D(1, 3), *parts, keras.layers.Conv2D(1, 21, 9)])


@pytest.mark.slow
@pytest.mark.parametrize("encoder", [SmallCNN(2), KerasEncoder(padded_model)], ids=["own", "keras"])
def test_a_gradient_is_compiled_once_for_all_weights_and_repeats_no_convolution(encoder):
    flat, unravel = trees.ravel(encoder.init(tf.constant(KEY), (21, 22, 1)))

    def policy(flat):
        return Gaussian(
            encoder.apply_quickly(unravel(flat), tf.ones([2, 21, 22, 1]) * flat[0]), tf.zeros(1)
        )

    def first(flat):
        return gradients.gradient(lambda w: (tf.reduce_sum(policy(w).mean ** 2), ()), flat)[0]

    def fisher(flat):
        return curvature.fisher_product(policy, tf.reduce_sum, flat)(flat)

    def program(function, stage):
        compiled = tf.function(function, jit_compile=True, autograph=False)
        return compiled.experimental_get_compiler_ir(flat)(stage)

    # Weights that XLA needs as constants are no arguments of its program.
    assert f"layout={{(f32[{len(flat)}]" in program(fisher, "hlo")
    optimized = program(first, "optimized_hlo")
    # For each of two layers: its output, and the gradients of its kernel and of its pixels.
    assert f"layout={{(f32[{len(flat)}]" in optimized and optimized.count(" convolution(") <= 6

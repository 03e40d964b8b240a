"""Twins of Gymnasium's CartPole-v1 and Pendulum-v1."""

import math
from typing import Any

import gymnasium
import tensorflow as tf

from rlzoo.compiled.environment import CompiledEnv
from rlzoo.maths import random


class Twin(CompiledEnv):
    """A compiled copy of a registered environment, whose spaces and time limit it takes."""

    def __init__(self, original: str, **kwargs: Any) -> None:
        self._original, self._kwargs = original, kwargs
        env = self.as_gymnasium()
        assert env.spec and env.spec.max_episode_steps
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.max_episode_steps = env.spec.max_episode_steps

    def as_gymnasium(self) -> gymnasium.Env[Any, Any]:
        return gymnasium.make(self._original, disable_env_checker=True, **self._kwargs)


class CartPole(Twin):
    """The cart-pole of Barto, Sutton and Anderson (1983). The state is (x, x', angle, angle')."""

    def __init__(self, max_episode_steps: int = 500) -> None:
        super().__init__("CartPole-v1", max_episode_steps=max_episode_steps)

    def reset(self, key: tf.Tensor, count: int) -> tf.Tensor:
        return 0.1 * random.uniform(key, [count, 4]) - 0.05

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        return state

    def step(
        self, state: tf.Tensor, action: tf.Tensor, key: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        gravity, pole_mass, mass, half_length, seconds = 9.8, 0.1, 1.1, 0.5, 0.02
        _, speed, angle, spin = tf.unstack(state, axis=-1)
        force = 20.0 * tf.cast(action, tf.float32) - 10.0
        sin, cos = tf.sin(angle), tf.cos(angle)
        push = (force + pole_mass * half_length * tf.square(spin) * sin) / mass
        inertia = half_length * (4.0 / 3.0 - pole_mass * tf.square(cos) / mass)
        spin_rate = (gravity * sin - cos * push) / inertia
        acceleration = push - pole_mass * half_length * spin_rate * cos / mass
        state += seconds * tf.stack([speed, acceleration, spin, spin_rate], axis=-1)
        fallen = (tf.abs(state[:, 0]) > 2.4) | (tf.abs(state[:, 2]) > math.radians(12))
        return state, tf.ones_like(angle), fallen


class Pendulum(Twin):
    """A rod of unit mass and length, to be swung upright. The state is (angle, angle')."""

    def __init__(self, g: float = 10.0, max_episode_steps: int = 200) -> None:
        super().__init__("Pendulum-v1", g=g, max_episode_steps=max_episode_steps)
        self._gravity = g

    def reset(self, key: tf.Tensor, count: int) -> tf.Tensor:
        return (2.0 * random.uniform(key, [count, 2]) - 1.0) * [math.pi, 1.0]

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        angle, spin = tf.unstack(state, axis=-1)
        return tf.stack([tf.cos(angle), tf.sin(angle), spin], axis=-1)

    def step(
        self, state: tf.Tensor, action: tf.Tensor, key: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        seconds = 0.05
        angle, spin = tf.unstack(state, axis=-1)
        torque = tf.clip_by_value(action[:, 0], -2.0, 2.0)
        from_upright = (angle + math.pi) % (2.0 * math.pi) - math.pi
        cost = tf.square(from_upright) + 0.1 * tf.square(spin) + 0.001 * tf.square(torque)
        spin += seconds * (1.5 * self._gravity * tf.sin(angle) + 3.0 * torque)
        spin = tf.clip_by_value(spin, -8.0, 8.0)
        state = tf.stack([angle + seconds * spin, spin], axis=-1)
        return state, -cost, tf.zeros_like(cost, tf.bool)

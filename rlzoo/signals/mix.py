"""Several signals together: their rewards, their advantages, and the stage in which they learn."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import tensorflow as tf

from rlzoo.buffers import Buffer, FromDemonstrations
from rlzoo.buffers.windows import Transform
from rlzoo.core.errors import UsageError
from rlzoo.feed import Feed, batch_spec, transition_spec
from rlzoo.maths import random, returns, trees
from rlzoo.maths.annealing import adjustable
from rlzoo.maths.trees import Tree
from rlzoo.schedule import Update
from rlzoo.signals.signal import Extrinsic, Signal
from rlzoo.spaces import Spaces, masks


@dataclasses.dataclass(frozen=True)
class Mix:
    """Signals by name. Rewards, values and advantages have a last axis of them, in their order."""

    signals: dict[str, Signal]
    spaces: Spaces

    @classmethod
    def of(cls, signals: Sequence[Signal], spaces: Spaces, gamma: float) -> Self:
        """A signal is named after its class, in lower case. A second of a class is `name_2`."""
        if not signals:
            raise UsageError("signals is empty, so there is no reward. Give [@Extrinsic()].")
        named, seen = {}, collections.Counter[str]()
        for signal in signals:
            seen[name := signal.gin_name().lower()] += 1
            name += f"_{seen[name]}" if seen[name] > 1 else ""
            named[name] = (
                dataclasses.replace(signal, gamma=gamma) if signal.gamma is None else signal
            )
        return cls(named, spaces)

    @property
    def extrinsic_gamma(self) -> float | None:
        """The discount of the environment's rewards, if they are in the mix."""
        return next((s.gamma for s in self.signals.values() if isinstance(s, Extrinsic)), None)

    @property
    def demonstrated(self) -> dict[str, FromDemonstrations]:
        """The signals that learn from demonstrations."""
        return {k: x for k, x in self.signals.items() if isinstance(x, FromDemonstrations)}

    def init(self, key: tf.Tensor) -> Tree:
        keys = iter(random.split(key, len(self.signals)))
        return {name: signal.init(self._given, next(keys)) for name, signal in self.signals.items()}

    def rewards(self, state: Tree, rollout: Feed) -> tf.Tensor:
        columns = []
        for name, signal in self.signals.items():
            raw = tf.convert_to_tensor(
                signal.reward(self._given, state[name], self._steps(rollout))
            )
            if raw.shape != rollout["reward"].shape:
                raise UsageError(
                    f"{signal.gin_name()}.reward gave the shape {raw.shape}, and must give "
                    f"{rollout['reward'].shape}: one number for each step of each environment."
                )
            columns.append(adjustable(signal.strength) * tf.cast(raw, tf.float32))
        return tf.stack(columns, axis=-1)

    def advantages(
        self,
        rewards: tf.Tensor,
        values: tf.Tensor,
        next_values: tf.Tensor,
        rollout: Feed,
        gae_lambda: float,
    ) -> tf.Tensor:
        columns = []
        for index, signal in enumerate(self.signals.values()):
            reward, *estimates = (x[..., index] for x in (rewards, values, next_values))
            columns.append(
                self.advantage(signal, {**rollout, "reward": reward}, *estimates, gae_lambda)
            )
        return tf.stack(columns, axis=-1)

    def advantage(self, signal: Signal, rollout: Feed, *estimates: Any) -> tf.Tensor:
        """GAE of one signal, from its values, its next values and lambda."""
        assert signal.gamma is not None
        (values, next_values, gae_lambda), terminated = estimates, rollout["terminated"]
        ends = terminated & signal.use_terminal_states, terminated | rollout["truncated"]
        return returns.generalized_advantages(
            rollout["reward"], values, next_values, *ends, signal.gamma, gae_lambda
        )

    def means(self, **quantities: tf.Tensor) -> Feed:
        """For the log."""
        return {
            name: {key: tf.reduce_mean(x[..., index]) for key, x in quantities.items()}
            for index, name in enumerate(self.signals)
        }

    def stages(self, rollouts: Buffer) -> list[Update]:
        """The update in which a state's `signals` learn from the latest rollout, if any do."""
        if all(type(signal).learn is Signal.learn for signal in self.signals.values()):
            return []
        step = transition_spec(self.spaces)
        spec, beside = batch_spec(step, axes=2), {}
        for name, signal in self.demonstrated.items():
            beside[_demonstrations(name)] = signal.demonstration_buffer(), signal.samples
            spec[_demonstrations(name)] = trees.batched(step, signal.samples)
        return [Update(rollouts, method=self.train_signals, feed_spec=spec, beside=beside)]

    def transforms(self, gamma: float) -> tuple[Transform, ...]:
        """What pays replayed steps the sum of the signals' rewards, for a critic of one output."""
        for signal in self.signals.values():
            name = signal.gin_name()
            if signal.gamma != gamma:
                raise UsageError(
                    f"{name}.gamma is {signal.gamma}, and this algorithm sums all its "
                    f"rewards under its own gamma of {gamma}. Set {name}.gamma to None."
                )
            if gamma == 1 and not signal.use_terminal_states:
                raise UsageError(
                    f"With gamma = 1, rewards that no termination ends have no finite value. Lower "
                    f"gamma, or set {name}.use_terminal_states to True."
                )
        return () if list(self.signals.values()) == [Extrinsic(gamma=gamma)] else (self._paid,)

    def _paid(self, state: Tree, steps: Feed) -> Feed:
        """A signal that no termination ends pays at one what its mean reward would for ever."""
        rewards, total = self.rewards(state["signals"], steps), 0.0
        for signal, reward in zip(self.signals.values(), tf.unstack(rewards, axis=-1), strict=True):
            if not signal.use_terminal_states:
                assert signal.gamma is not None
                rest = self.usual(reward, steps) * signal.gamma / (1.0 - signal.gamma)
                reward += tf.where(steps["terminated"], rest, 0.0)
            total += reward
        return {**steps, "reward": total}

    def usual(self, reward: tf.Tensor, steps: Feed) -> tf.Tensor:
        return tf.reduce_mean(reward)

    def train_signals(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        signals, outputs = self.learn(state["signals"], feed, key)
        return {**state, "signals": signals}, {"signals": outputs}

    def learn(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        states, outputs = {}, {}
        for index, (name, signal) in enumerate(self.signals.items()):
            own = self._steps(feed)
            if _demonstrations(name) in feed:
                own["demonstrations"] = self._unmasked(feed[_demonstrations(name)])
            learnt = signal.learn(self._given, state[name], own, random.fold_in(key, index))
            if not (isinstance(learnt, tuple) and len(learnt) == 2):
                raise UsageError(
                    f"{signal.gin_name()}.learn must give its state and a dict to log."
                )
            states[name], outputs[name] = learnt
        return states, outputs

    @property
    def _given(self) -> Spaces:
        return masks.as_given(self.spaces)

    def _steps(self, feed: Feed) -> Feed:
        return self._unmasked(
            {key: feed[key] for key in (*transition_spec(self.spaces), "progress")}
        )

    def _unmasked(self, steps: Feed) -> Feed:
        keys = ("observation", "next_observation") if masks.is_from_info(self.spaces) else ()
        return {**steps, **{key: steps[key]["observation"] for key in keys}}


def _demonstrations(name: str) -> str:
    return f"{name}_demonstrations"

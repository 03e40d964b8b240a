"""Several signals together: their rewards, their advantages, and the stage in which they learn."""

import collections
import dataclasses
from collections.abc import Sequence

import tensorflow as tf

from rlzoo import masks
from rlzoo.buffers import Buffer, FromDemonstrations
from rlzoo.errors import UsageError
from rlzoo.feed import Feed, batch_spec, transition_spec
from rlzoo.maths import random, returns, trees
from rlzoo.maths.trees import Tree
from rlzoo.schedule import Update
from rlzoo.signals.signal import Extrinsic, Signal
from rlzoo.spaces import Spaces


@dataclasses.dataclass(frozen=True)
class Mix:
    """Signals by name. Rewards, values and advantages have a last axis of them, in their order."""

    signals: dict[str, Signal]
    spaces: Spaces

    @classmethod
    def of(cls, signals: Sequence[Signal], spaces: Spaces, gamma: float) -> "Mix":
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
            columns.append(signal.strength * tf.cast(raw, tf.float32))
        return tf.stack(columns, axis=-1)

    def advantages(
        self,
        rewards: tf.Tensor,
        values: tf.Tensor,
        next_values: tf.Tensor,
        rollout: Feed,
        gae_lambda: float,
    ) -> tf.Tensor:
        columns, ended = [], rollout["terminated"] | rollout["truncated"]
        for index, signal in enumerate(self.signals.values()):
            assert signal.gamma is not None
            reward, value, next_value = (x[..., index] for x in (rewards, values, next_values))
            is_final = rollout["terminated"] & signal.use_terminal_states
            columns.append(
                returns.generalized_advantages(
                    reward, value, next_value, is_final, ended, signal.gamma, gae_lambda
                )
            )
        return tf.stack(columns, axis=-1)

    def means(self, **quantities: tf.Tensor) -> Feed:
        """For the log."""
        return {
            name: {key: tf.reduce_mean(x[..., index]) for key, x in quantities.items()}
            for index, name in enumerate(self.signals)
        }

    def stages(self, rollouts: Buffer, method: str) -> list[Update]:
        """The update that calls a method for `learn`, unless no signal learns."""
        if all(type(signal).learn is Signal.learn for signal in self.signals.values()):
            return []
        step = transition_spec(self.spaces)
        spec, beside = batch_spec(step, axes=2), {}
        for name, signal in self.signals.items():
            if isinstance(signal, FromDemonstrations):
                beside[_demonstrations(name)] = signal.demonstration_buffer(), signal.samples
                spec[_demonstrations(name)] = trees.batched(step, signal.samples)
        return [Update(rollouts, method=method, feed_spec=spec, beside=beside)]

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

"""What PPO, TRPO and VPG share: a value for each reward signal, GAE on each rollout, cloning."""

import dataclasses

import tensorflow as tf

from rlzoo.component import setting
from rlzoo.families.cloning import Cloning, cloned
from rlzoo.families.stochastic_actor import StochasticActor
from rlzoo.feed import FLOAT, Feed, FeedSpec, batch_spec, transition_spec
from rlzoo.maths import gradients, random, statistics
from rlzoo.maths.trees import Tree
from rlzoo.networks import MLP, Network
from rlzoo.samplers import ClipRewards, Processor, Rollouts, ScaleRewards
from rlzoo.schedule import Collect, Phase, Update
from rlzoo.signals import Extrinsic, Signal
from rlzoo.signals.mix import Mix


@dataclasses.dataclass(frozen=True)
class ActorCritic(StochasticActor):
    """A subclass's state is that of `init_state`, and whatever its optimisers need."""

    head_names = ("policy", "value")

    value_network: Network = setting(MLP(), "Maps features to the state's value for each signal.")
    gae_lambda: float = setting(0.95, "Decay of the advantage estimate.", at_least=0, at_most=1)
    clip_rewards: float | None = setting(
        None, "Clips the environment's rewards to plus or minus this, before any scaling.", above=0
    )
    normalize_rewards: bool = setting(
        True, "Scale the environment's rewards by the deviation of their return."
    )
    signals: tuple[Signal, ...] = setting((Extrinsic(),), "The rewards to learn from.")
    cloning: Cloning | None = setting(None, "@Cloning() adds its update after each rollout's.")

    @property
    def mix(self) -> Mix:
        return Mix.of(self.signals, self.spaces, self.gamma)

    @property
    def processors(self) -> list[Processor]:
        gamma = self.mix.extrinsic_gamma
        return [
            *([ClipRewards(self.clip_rewards)] if self.clip_rewards else []),
            *([ScaleRewards(gamma)] if self.normalize_rewards and gamma is not None else []),
        ]

    def value(self, params: Tree, x: tf.Tensor) -> tf.Tensor:
        """As [..., signals]."""
        return self.value_network.apply(params["value"], x)

    def init_state(self, key: tf.Tensor) -> Tree:
        _, value_key, _, signal_key = random.split(key, 4)
        params = self.init_params(key)
        params["value"] = self.value_network.init(value_key, self.trunk.size, len(self.signals))
        return {
            "params": params,
            "observations": self.features.init(),
            "signals": self.mix.init(signal_key),
            "cloning_adam": gradients.init_adam(cloned(params)) if self.cloning else (),
        }

    def schedule(self) -> list[Phase]:
        if self.memory and isinstance(self.sampler, Rollouts):
            self.memory.warn_if_longer(self.sampler.steps)
        stages: list[Collect | Update] = [
            Collect(self.sampler, self.buffer, processors=self.processors),
            Update(self.buffer),
            *self.mix.stages(self.buffer, "train_signals"),
            *([self.cloning.stage(self, "clone")] if self.cloning else []),
        ]
        return [Phase(stages)]

    def feed_spec(self) -> FeedSpec:
        step = {**transition_spec(self.spaces), **self.trunk.step_spec(), "log_prob": FLOAT}
        return batch_spec(step, axes=2)

    def values_around(self, state: Tree, steps: Feed) -> tuple[tf.Tensor, tf.Tensor]:
        """The values of observations and of the next ones, each as [time, env, signals]."""
        trunk, params = self.trunk, state["params"]
        normalizer = self.features.normalizer(state["observations"])

        def value(observation: Tree, carry: Tree) -> tuple[tf.Tensor, Tree]:
            x, carry = trunk.step(params, self.features(observation, normalizer), carry, ["value"])
            return self.value(params, x["value"]), carry

        def both(step: Feed) -> tuple[tf.Tensor, tf.Tensor]:
            values, carry = value(step["observation"], step.get("carry"))
            # That is the memory after the step, before any reset.
            return values, value(step["next_observation"], trunk.after(carry, step["action"]))[0]

        return self.features.over_time(both, {k: x for k, x in steps.items() if k != "progress"})

    def estimate(self, state: Tree, feed: Feed) -> tuple[Feed, Feed]:
        """Advantages and value targets for a rollout with all else that a loss reads, and logs."""
        values, next_values = self.values_around(state, feed)
        rewards = self.mix.rewards(state["signals"], feed)
        advantages = self.mix.advantages(rewards, values, next_values, feed, self.gae_lambda)
        targets = values + advantages
        samples = {
            **self.perceive(state, feed),
            "log_prob": feed["log_prob"],
            "value": values,
            # Standardising each signal's by itself would cancel the strengths.
            "advantage": tf.reduce_mean(advantages, axis=-1),
            "target": targets,
        }
        fit = statistics.explained_variance(*(tf.reduce_sum(x, -1) for x in (values, targets)))
        means = self.mix.means(reward=rewards, value=values)
        return samples, {"signals": means, "explained_variance": fit}

    def train_signals(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        signals, outputs = self.mix.learn(state["signals"], feed, key)
        return {**state, "signals": signals}, {"signals": outputs}

    def clone(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        assert self.cloning
        params, adam, outputs = self.cloning.imitate(self, state, state["cloning_adam"], feed, key)
        return {**state, "params": params, "cloning_adam": adam}, outputs

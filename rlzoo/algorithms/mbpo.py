"""Model-Based Policy Optimization (Janner et al. 2019)."""

import dataclasses
from typing import Any

import tensorflow as tf
from gymnasium.spaces import Box, Discrete

from rlzoo.algorithms.base.model_based import ModelFits, dataset_setting, fit_every_setting
from rlzoo.algorithms.sac import SAC
from rlzoo.buffers import Buffer, Dataset, RecentRollouts
from rlzoo.buffers.windows import Window
from rlzoo.core.component import setting, with_default
from rlzoo.core.errors import UsageError
from rlzoo.core.registry import register
from rlzoo.dynamics import Dynamics, Ensemble, ModelRollouts
from rlzoo.dynamics.model import require_real
from rlzoo.feed import Feed
from rlzoo.maths import random
from rlzoo.maths.trees import Tree
from rlzoo.networks import MLP, Network
from rlzoo.networks.encoders import EncoderChoice
from rlzoo.networks.settings import encoder_setting
from rlzoo.schedule import Imagine, Load, Phase, Update
from rlzoo.spaces import Spaces

_NETWORK = MLP((128, 128), "relu", "fan_in")


@register("mbpo")
@dataclasses.dataclass(frozen=True)
class MBPO(SAC):
    """Model-Based Policy Optimization, off-policy: SAC on short model rollouts from real states."""

    usual_steps = 10_000
    action_spaces = (Box, Discrete)
    takes_masks, takes_only_reals = False, True
    refused_fields = ("memory", "previous_action", "signals", "hindsight")

    image_encoder: EncoderChoice = encoder_setting(None)
    model: Ensemble = setting(Ensemble(members=7, elites=5), "The dynamics model, an ensemble.")
    dataset: Dataset = dataset_setting()
    fit_every: int = fit_every_setting(250)
    model_sampler: ModelRollouts = setting(ModelRollouts(), "Makes model rollouts after each fit.")
    model_buffer: Buffer = setting(RecentRollouts(), "Keeps the steps of model rollouts.")
    real_share: float = setting(
        0.05, "The share of a batch that is real. The rest is imagined.", at_least=0, at_most=1
    )
    policy_network: Network = with_default(SAC, "policy_network", _NETWORK)
    critic_network: Network = with_default(SAC, "critic_network", _NETWORK)
    batch_size: int = with_default(SAC, "batch_size", 128)
    updates_per_step: float = setting(
        10.0, "Update-to-data ratio: gradient steps for each real step.", above=0, at_most=10_000
    )
    warmup_steps: int = setting(
        500, "Steps of random actions before learning starts.", at_least=100
    )

    @property
    def dynamics(self) -> Dynamics:
        return Dynamics(self.model, self.spaces)

    def with_spaces(self, spaces: Spaces) -> Any:
        fitted = super().with_spaces(spaces)
        require_real(spaces)
        if fitted.window != Window():
            raise UsageError(
                "MBPO learns from single steps that its model imagines, and memory, "
                "previous_action, signals and hindsight need runs of real ones. Use sac for those."
            )
        return fitted

    def init(self, key: tf.Tensor) -> Tree:
        sac_key, model_key = random.split(key)
        return {**super().init(sac_key), "model": self.dynamics.init(model_key)}

    def schedule(self) -> list[Phase]:
        paths = self.model_sampler.paths
        imagine = Imagine(self.dataset, paths, into=self.model_buffer, every=self.fit_every)
        warmup, learning = super().schedule()
        return ModelFits(self.dynamics, self.dataset, self.fit_every).added_to(
            warmup, learning, imagine
        )

    def load(self) -> Load:
        return dataclasses.replace(super().load(), into=[self.buffer, self.dataset])

    def updates(self) -> list[Update]:
        real = int(self.real_share * self.batch_size)
        sources, sizes = [self.buffer, self.model_buffer], [real, self.batch_size - real]
        return [Update(sources, sizes, per_step=self.updates_per_step)]

    def imagine(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Feed, Feed]:
        params = self.policy_params(state, feed["progress"])

        def act(observation: Tree, key: tf.Tensor) -> tuple[tf.Tensor, Feed]:
            noise = self.noise_spec().draw(key, self.model_sampler.paths)
            return self.act(params, observation, (), noise)[0], {}

        steps, outputs = self.model_sampler.rollout(self.dynamics, state["model"], act, feed, key)
        return self.clipped(state, steps), outputs

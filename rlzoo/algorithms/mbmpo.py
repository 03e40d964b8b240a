"""Model-Based Meta-Policy Optimization (Clavera et al. 2018)."""

import dataclasses
from typing import Any

import tensorflow as tf

from rlzoo.algorithms.base.meta_learner import ADAPTED
from rlzoo.algorithms.base.model_based import ModelFits, dataset_setting, fit_every_setting
from rlzoo.algorithms.base.off_policy import UniformPolicy
from rlzoo.algorithms.maml import MAML
from rlzoo.buffers import Dataset, EpisodeStarts, OnPolicy
from rlzoo.core.component import fixed, setting, with_default
from rlzoo.core.registry import register
from rlzoo.dynamics import Dynamics, Ensemble, ModelRollouts
from rlzoo.dynamics.model import require_real
from rlzoo.feed import FLAG, Feed, batch_spec
from rlzoo.maths import loops, random, trees
from rlzoo.maths.trees import Tree
from rlzoo.networks import MLP, Network
from rlzoo.networks.encoders import EncoderChoice
from rlzoo.networks.heads import Uniform
from rlzoo.networks.settings import encoder_setting
from rlzoo.samplers import PerTask, Rollouts
from rlzoo.schedule import Collect, Imagine, Phase, Steps, Update
from rlzoo.spaces import SIMPLE_SPACES, Spaces

_MODEL = Ensemble(gaussian=False, network=MLP((64, 64), "silu", "glorot"), batch_size=128)


@register("mb-mpo")
@dataclasses.dataclass(frozen=True)
class MBMPO(MAML):
    """Model-Based Meta-Policy Optimization: MAML whose tasks are the members of an ensemble."""

    action_spaces = SIMPLE_SPACES
    takes_masks, takes_only_reals = False, True
    usual_steps = 50_000

    sampler: Rollouts = setting(  # type: ignore[assignment]
        Rollouts(num_envs=5, steps=200), "Collects real steps, each copy with one task's policy."
    )
    model: Ensemble = setting(_MODEL, "The dynamics model. Each of its elites is a task.")
    dataset: Dataset = dataset_setting()
    fit_every: int = fit_every_setting(250)
    image_encoder: EncoderChoice = encoder_setting(None)
    model_sampler: ModelRollouts = setting(
        ModelRollouts(10, 200), "Plays a task's episodes in the model."
    )
    starts: Dataset = setting(
        EpisodeStarts(), "Keeps the real states that imagined episodes begin in."
    )
    policy_network: Network = with_default(MAML, "policy_network", MLP((32, 32)))
    inner_learning_rate: float = with_default(MAML, "inner_learning_rate", 1e-3)
    bound_inner_kl: bool = setting(False, "Bound the KL of all rounds, and not of the last alone.")
    meta_steps: int = setting(
        20, "MAML's outer steps after each real rollout.", at_least=1, at_most=10**4
    )
    warmup_steps: int = setting(
        1_000, "Steps of random actions before learning starts.", at_least=100
    )
    # It takes no steps beyond those of training.
    extra_step_scale: float = fixed(1.0)

    def with_spaces(self, spaces: Spaces) -> Any:
        fitted = super().with_spaces(spaces)
        require_real(spaces)
        return fitted

    @property
    def tasks(self) -> int:
        return self.model.elite_count

    @property
    def dynamics(self) -> Dynamics:
        return Dynamics(self.model, self.spaces)

    def init(self, key: tf.Tensor) -> Tree:
        policy_key, model_key = random.split(key)
        state = super().init(policy_key)
        adapted = trees.tile(trees.subset(state["params"], ADAPTED), self.tasks)
        episodes = {"times": tf.zeros([self.sampler.num_envs], tf.int32), "limit": tf.constant(0)}
        model = self.dynamics.init(model_key)
        return {**state, "adapted": adapted, "episodes": episodes, "model": model}

    def schedule(self) -> list[Phase]:
        policies = UniformPolicy(Uniform(self.spaces.action)), _Adapted(self, self.sampler.num_envs)
        latest, spec = OnPolicy(), batch_spec({"first": FLAG, "truncated": FLAG}, axes=2)
        warmup, collect = (Collect(self.sampler, [self.starts, latest], p) for p in policies)
        watching = [Update(latest, method="watch_time_limit", feed_spec=spec)]
        if self.normalize_observations:
            # Of real observations alone, since imagined ones can run away.
            spec = batch_spec({"observation": self.spaces.observation_spec}, axes=2)
            watching.append(Update(latest, method="observe", feed_spec=spec))
        imagine = Imagine(self.starts, self.tasks * self.model_sampler.paths, into=self.buffer)
        meta_step: list[Imagine | Update] = [imagine, Update(self.buffer)]
        learning = Phase([collect, *watching, *meta_step * self.meta_steps])
        fits = ModelFits(self.dynamics, self.dataset, self.fit_every)
        return fits.added_to(Phase([warmup, *watching], until=Steps(self.warmup_steps)), learning)

    def watch_time_limit(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        """Imagined episodes are no longer than the longest real one that was truncated."""

        def count(times: tf.Tensor, first: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return (tf.where(first, 1, times + 1),) * 2

        times, lengths = loops.scan(count, state["episodes"]["times"], feed["first"])
        longest = tf.reduce_max(tf.where(feed["truncated"], lengths, 0))
        limit = tf.maximum(state["episodes"]["limit"], longest)
        return {**state, "episodes": {"times": times, "limit": limit}}, {}

    def imagine(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Feed, Feed]:
        """The rounds before and after each adaptation step, as a meta sampler gives them."""
        policy, episodes = PerTask(self, self.tasks), self.model_sampler.paths
        params, rounds = trees.tile(self.policy_params(state, feed["progress"]), self.tasks), []
        elite = tf.range(self.tasks * episodes) // episodes
        limit = state["episodes"]["limit"]
        feed = {**feed, "time_limit": tf.where(limit > 0, limit, tf.int32.max)}

        def act(observation: Tree, key: tf.Tensor) -> tuple[tf.Tensor, Feed]:
            noise = self.noise_spec().draw(key, self.tasks * episodes)
            action, _, extras = policy.act(params, observation, (), noise)
            return action, extras

        for index, round_key in enumerate(random.split(key, self.inner_steps + 1)):
            steps, outputs = self.model_sampler.rollout(
                self.dynamics, state["model"], act, feed, round_key, elite
            )
            rounds.append(trees.split_axis(trees.swap_axes(steps), self.tasks, episodes))
            if index < self.inner_steps:
                params = self.adapt(params, {**rounds[-1], "round": index})
        imagined_return = tf.reduce_mean(tf.reduce_sum(rounds[-1]["reward"], axis=-1))
        return trees.stack(rounds), {**outputs, "model_return": imagined_return}

    def optimize_policy(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        learnt, outputs = super().optimize_policy(state, feed, key)
        params = trees.tile(state["params"], self.tasks)
        for paths in self.process_rounds(state, feed)[:-1]:
            params, _ = self.inner_step(params, paths)
        return {**learnt, "adapted": trees.subset(params, ADAPTED)}, outputs


@dataclasses.dataclass(frozen=True)
class _Adapted(PerTask):
    """The copies of the real environment take the last meta step's adapted policies in turn."""

    def policy_params(self, state: Tree, progress: tf.Tensor) -> Tree:
        count = tf.nest.flatten(state["adapted"])[0].shape[0]
        adapted = trees.take(state["adapted"], tf.range(self.tasks) % count)
        return {**super().policy_params(state, progress), **adapted}

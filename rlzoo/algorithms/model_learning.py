"""Discrete state abstraction by variational inference (Biza et al. 2020), and planning in it."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import tensorflow as tf
from gymnasium.spaces import Discrete

from rlzoo.algorithms.dqn import DQN
from rlzoo.buffers import Buffer, Dataset, Replay
from rlzoo.core.component import setting
from rlzoo.core.errors import UsageError
from rlzoo.core.registry import register
from rlzoo.dynamics.abstraction import model
from rlzoo.dynamics.abstraction.arrays import require_size, summed
from rlzoo.dynamics.abstraction.evaluation import AbstractionEvaluator
from rlzoo.dynamics.abstraction.prior import Prior
from rlzoo.feed import Feed, FeedSpec, dataset_spec
from rlzoo.maths import gradients, holdout, random, trees
from rlzoo.maths.annealing import Annealed, adjustable, anneal
from rlzoo.maths.distributions import Gaussian, choose
from rlzoo.maths.trees import Tree
from rlzoo.networks import MLP, ActionValues, Actor, Network
from rlzoo.samplers.evaluation import Evaluator, Trial
from rlzoo.samplers.sampler import World
from rlzoo.schedule import Collect, Phase, Share, Update, Updates
from rlzoo.spaces import Spaces

_READOUT = MLP((), initializer="glorot")
_UPDATES_IN_A_CALL = 100
# In deviations from the mean value.
_FORBIDDEN = -2.0


@register("model-learning")
@dataclasses.dataclass(frozen=True)
class ModelLearning(DQN):
    """Learns a few abstract states from a DQN teacher's values, and acts by planning among them.

    The fields that it has from DQN are the teacher's, whose schedules span its own phase.
    """

    usual_steps = 60_000
    action_spaces = (Discrete,)
    refused_fields = ("memory", "previous_action", "cloning")

    gamma: float = setting(0.99, "Discount factor.", at_least=0, below=1)
    buffer: Buffer = setting(Replay(100_000), "The teacher's replay buffer.")
    epsilon: Annealed = setting(
        {0.0: 1.0, 0.5: 0.3}, "The teacher's epsilon-greedy exploration.", at_least=0, at_most=1
    )
    teacher_share: float = setting(
        0.6,
        "The share of the steps that train the teacher. The rest collect data.",
        above=0,
        below=1,
    )
    data_epsilon: float = setting(
        0.5, "The teacher's epsilon while it collects data.", at_least=0, at_most=1
    )
    dataset: Dataset = setting(
        Dataset(100_000), "Keeps the transitions that the abstraction learns from."
    )
    holdout: float = setting(
        0.2, "The share held out for validation, rounded to 1 in n.", at_least=0.01, at_most=0.5
    )
    states: int = setting(64, "Abstract states, of which some go unused.", at_least=1)
    prior: Literal["hmm", "gmm"] = setting(
        "hmm", "The prior over z. An HMM also fits how states follow each other."
    )
    encoder_network: Network = setting(
        MLP((128, 128), "relu", "glorot"), "The encoder: maps features to the latent z."
    )
    latent_size: int = setting(32, "Dimensions of the latent z.", at_least=1, at_most=4_096)
    entropy_coefficient: float = setting(
        1e-3, "Weight of the encoding's entropy: the paper's beta 1.", at_least=0
    )
    prior_coefficient: float = setting(
        1e-3, "Weight of the prior's log-likelihood: the paper's beta 2.", at_least=0
    )
    weight_decay: float = setting(
        1e-4, "L2 weight decay: the weight of half the kernels' squares.", at_least=0
    )
    encoder_learning_rate: float = setting(1e-3, "The encoder's learning rate.", at_least=0)
    prior_learning_rate: float = setting(1e-2, "The prior's learning rate.", at_least=0)
    encoder_batch_size: int = setting(
        100, "The encoder's minibatch size.", at_least=1, at_most=2**20
    )
    encoder_updates: int = setting(
        10_000, "Gradient steps of encoder and prior, rounded up to hundreds.", at_least=1
    )
    refinement_updates: int = setting(
        2_000, "Gradient steps of the prior alone, with its mixture weights.", at_least=0
    )
    model_loss: model.Loss = setting(
        "likelihood", "The loss that fits the abstract rewards and transitions."
    )

    @property
    def actions(self) -> int:
        return self.policy.columns.size

    @property
    def actor(self) -> Actor:
        """It reads the parameters that `policy_params` gives."""
        planner = _Planner(
            self.network, self.spaces.action, posterior=self.posterior, epsilon=self.data_epsilon
        )
        return Actor(self.torso, planner, self.allowed)

    def teacher(self, epsilon: Annealed) -> Actor:
        return Actor(self.torso, self.policy, self.allowed, epsilon)

    @property
    def mixture(self) -> Prior:
        return Prior(self.states, self.latent_size, self.actions if self.prior == "hmm" else None)

    def with_spaces(self, spaces: Spaces) -> Any:
        fitted = super().with_spaces(spaces)
        require_size(self.states, fitted.actions)
        if fitted.torso.has_carry or self.cloning:
            raise UsageError(
                "ModelLearning gives each observation an abstract state, and acts by a plan. So it "
                "has no use for memory, previous_action or cloning."
            )
        return fitted

    def init(self, key: tf.Tensor) -> Tree:
        teacher_key, encoder_key, readout_key, prior_key = random.split(key, 4)
        encoder = {
            "images": self.features.init_encoders(random.fold_in(key, 4)),
            "z": self.encoder_network.init(encoder_key, self.features.size, 2 * self.latent_size),
            "q": _READOUT.init(readout_key, self.latent_size, self.actions),
        }
        prior = self.mixture.init(prior_key)
        state = super().init(teacher_key)
        own = {"encoder": self.optimizer.init(encoder), "prior": self.optimizer.init(prior)}
        return {
            **state,
            "labels": {"mean": tf.zeros([1]), "deviation": tf.ones([1])},
            "encoder": encoder,
            "prior": prior,
            "optimizer": {**state["optimizer"], **own},
            "plan": tf.zeros([self.states, self.actions]),
        }

    def schedule(self) -> list[Phase]:
        def on_data(method: str, updates: int = 1) -> Phase:
            repeats = min(updates, _UPDATES_IN_A_CALL)
            return Phase([Update(self.dataset, method=method, repeats=repeats)], Updates(updates))

        warmup, learning = super().schedule()
        collect, *updates = learning.stages
        assert isinstance(collect, Collect)

        def epsilon(progress: tf.Tensor) -> tf.Tensor:
            return anneal(self.epsilon, progress / self.teacher_share)

        teaching = [dataclasses.replace(collect, policy=self.teacher(epsilon)), *updates]
        collector, refinements = self.teacher(self.data_epsilon), self.refinement_updates
        refining = [on_data("refine_prior", refinements)] if refinements else []
        return [
            warmup,
            Phase(teaching, until=Share(self.teacher_share)),
            Phase([dataclasses.replace(collect, into=self.dataset, policy=collector)]),
            on_data("start_abstraction"),
            on_data("optimize_policy", self.encoder_updates),
            *refining,
            on_data("make_plan"),
        ]

    def updates(self) -> list[Update]:
        copy, learn = super().updates()
        return [copy, dataclasses.replace(learn, method="teach", feed_spec=super().feed_spec())]

    def feed_spec(self) -> FeedSpec:
        return dataset_spec(self.spaces)

    def teach(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        progress = feed["progress"] / self.teacher_share
        return super().optimize_policy(state, {**feed, "progress": progress}, key)

    def start_abstraction(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        """Standardises the teacher's values, so that the losses' weights suit any rewards."""

        def values(steps: Feed) -> tf.Tensor:
            q = self.teachers_values(state, self.encode(state, steps)[0])
            return choose(q, steps["action"])[:, None]

        labels = holdout.split(feed, self.holdout)[0].moments(values)
        # A run that is given more steps comes here again, with the weights of its last refinement.
        prior = {**state["prior"], "weight_logits": tf.zeros([self.states])}
        optimizer = {**state["optimizer"], "prior": self.optimizer.init(prior)}
        return {**state, "labels": labels, "prior": prior, "optimizer": optimizer}, {}

    def teachers_values(self, state: Tree, features: Tree) -> tf.Tensor:
        return self.q(state["params"], self.features.embed(state["params"]["encoders"], features))

    def optimize_policy(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        """One step each of the encoder and of the prior, whose states stay equally likely."""
        batch = self.minibatch(state, feed, key)
        encoder, moments, outputs = self.optimizer.minimize(
            lambda encoder: self.encoder_loss(encoder, state["prior"], batch),
            *(state["encoder"], state["optimizer"]["encoder"]),
            adjustable(self.encoder_learning_rate),
            random.of_step(key, 0),
        )
        state, prior_outputs = self.move_prior(state, batch, with_weights=False)
        optimizer = {**state["optimizer"], "encoder": moments}
        return {**state, "encoder": encoder, "optimizer": optimizer}, {**outputs, **prior_outputs}

    def refine_prior(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        return self.move_prior(state, self.minibatch(state, feed, key), with_weights=True)

    def make_plan(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        params = self.policy_params(state, feed["progress"])

        def abstract(steps: Feed) -> Feed:
            p, next_p = (self.assign(params, steps[k]) for k in ("observation", "next_observation"))
            return {**steps, "p": p, "next_p": next_p}

        training, held_out = holdout.split(feed, self.holdout)
        means = training.mean(lambda x, weights: model.totals(abstract(x), weights, self.actions))
        fitted = model.fit(
            means, self.model_loss, model.LEAST_MASS / tf.cast(training.count, tf.float32)
        )
        errors = held_out.mean(lambda x, weights: model.errors(fitted, abstract(x), weights))
        return {**state, "plan": tf.cast(model.plan(fitted, self.gamma), tf.float32)}, errors

    def replanned(self, params: Tree, steps: Feed) -> Tree:
        """See `protocols.Planner`."""

        def plan(sums: Tree) -> tf.Tensor:
            return model.plan(model.fit(sums, self.model_loss, model.LEAST_MASS), self.gamma)

        q = tf.function(plan, jit_compile=True, autograph=False)(summed(steps, self.actions))
        return trees.merged(params, {"policy": {"plan": tf.cast(q, tf.float32).numpy()}})

    def minibatch(self, state: Tree, feed: Feed, key: tf.Tensor) -> Feed:
        rows, _ = holdout.split(feed, self.holdout)
        step, size = (
            tf.cast(state["optimizer"]["prior"]["count"], tf.int32),
            self.encoder_batch_size,
        )
        # One key for all steps, so that an epoch's batches make up one order.
        steps = rows.take(rows.minibatch(random.make_key("epochs"), step, size))
        features, next_features = self.encode(state, steps)
        labels = self.teachers_values(state, features) - state["labels"]["mean"]
        if (allowed := self.allowed(steps["observation"])) is not None:
            # The teacher has learnt nothing of a forbidden action, so all get one low value.
            labels = tf.where(allowed, labels, _FORBIDDEN * state["labels"]["deviation"])
        return {
            **steps,
            "features": features,
            "next_features": next_features,
            "labels": labels / state["labels"]["deviation"],
            "noise": random.normal(key, [2, size, self.latent_size]),
        }

    def encoding(self, encoder: Tree, features: Tree) -> Gaussian:
        return self.latent(encoder["z"], self.features.embed(encoder["images"], features))

    def latent(self, weights: Tree, x: tf.Tensor) -> Gaussian:
        mean, raw = tf.split(self.encoder_network.apply(weights, x), 2, axis=-1)
        return Gaussian(mean, tf.math.log(tf.nn.softplus(raw) + 1e-4))

    def prior_log_prob(self, encoder: Tree, prior: Tree, batch: Feed, z: tf.Tensor) -> tf.Tensor:
        next_z = self.encoding(encoder, batch["next_features"]).sample(batch["noise"][1])
        log_prob = self.mixture.log_prob(prior, z, batch["action"], next_z, batch["terminated"])
        return tf.reduce_mean(log_prob)

    def encoder_loss(self, encoder: Tree, prior: Tree, batch: Feed) -> tuple[tf.Tensor, Feed]:
        encoding = self.encoding(encoder, batch["features"])
        z, entropy = encoding.sample(batch["noise"][0]), tf.reduce_mean(encoding.entropy())
        q_loss = 0.5 * tf.reduce_mean(tf.square(_READOUT.apply(encoder["q"], z) - batch["labels"]))
        kernels = [leaf for leaf in tf.nest.flatten(encoder) if leaf.shape.rank > 1]
        weights = self.weight_decay, self.entropy_coefficient, self.prior_coefficient
        decay, bonus, pull = (adjustable(x, q_loss.dtype) for x in weights)
        loss = q_loss + decay * tf.add_n(list(map(tf.nn.l2_loss, kernels))) - bonus * entropy
        loss -= pull * self.prior_log_prob(encoder, prior, batch, z)
        return loss, {"q_loss": q_loss, "encoder_entropy": entropy}

    def move_prior(self, state: Tree, batch: Feed, with_weights: bool) -> tuple[Tree, Feed]:
        z = self.encoding(state["encoder"], batch["features"]).sample(batch["noise"][0])

        def loss(prior: Tree) -> tuple[tf.Tensor, Feed]:
            log_prob = self.prior_log_prob(state["encoder"], prior, batch, z)
            return -log_prob, {"prior_log_prob": log_prob}

        gradient, outputs = gradients.gradient(loss, state["prior"])
        gradient["weight_logits"] *= float(with_weights)
        prior, moments = self.optimizer.step(
            state["prior"],
            gradient,
            state["optimizer"]["prior"],
            adjustable(self.prior_learning_rate),
        )
        optimizer = {**state["optimizer"], "prior": moments}
        return {**state, "prior": prior, "optimizer": optimizer}, outputs

    def policy_params(self, state: Tree, progress: tf.Tensor) -> Tree:
        prior = {k: x for k, x in state["prior"].items() if k != "transition_logits"}
        planner = {"network": state["encoder"]["z"], "prior": prior, "plan": state["plan"]}
        params = {"encoders": state["encoder"]["images"], "policy": planner}
        return self.actor.policy_params({**state, "params": params}, progress)

    def posterior(self, planner: Tree, x: tf.Tensor) -> tf.Tensor:
        return self.mixture.posterior(planner["prior"], self.latent(planner["network"], x).mean)

    def assign(self, params: Tree, observation: Tree) -> tf.Tensor:
        """p(k | s), from the encoding's mean."""
        features = self.features(observation, params["normalizer"])
        return self.posterior(params["policy"], self.features.embed(params["encoders"], features))

    def action_values(self, state: Tree, observation: Tree, carry: Tree, action: Tree) -> tf.Tensor:
        """The plan's, and not the teacher's."""
        params, allowed = self.policy_params(state, tf.constant(1.0)), self.allowed(observation)
        q = tf.matmul(self.assign(params, observation), params["policy"]["plan"])
        if action is not None:
            return choose(q, action)
        return q if allowed is None else tf.where(allowed, q, float("-inf"))

    def evaluator(self, world: World, params: Tree, trial: Trial) -> Evaluator:
        episodes = super().evaluator(world, params, trial)
        env = self.sampler.scoring_env(dataclasses.replace(world, log_info=("true_state",)))
        return AbstractionEvaluator(episodes, env, self.spaces, trial, self.assign, params)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Planner(ActionValues):
    """An action's value is the plan's, averaged over the abstract states."""

    posterior: Callable[[Tree, tf.Tensor], tf.Tensor]
    epsilon: float

    def act(
        self, weights: Tree, x: tf.Tensor, allowed: Tree, noise: Tree, exploration: Tree
    ) -> tuple[Tree, Feed]:
        return super().act(weights, x, allowed, noise, self.epsilon)

    def probabilities(self, weights: Tree, x: tf.Tensor, allowed: Tree, exploration: Tree) -> Tree:
        return super().probabilities(weights, x, allowed, self.epsilon)

    def outputs(self, weights: Tree, x: tf.Tensor) -> tf.Tensor:
        return tf.matmul(self.posterior(weights, x), weights["plan"])

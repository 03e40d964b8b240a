"""RL² (Duan et al. 2016, Wang et al. 2016): a recurrent policy whose state lasts for a trial."""

import dataclasses

import tensorflow as tf

from rlzoo.algorithms.base import search_spaces
from rlzoo.algorithms.base.context_learner import ContextLearner, by_task, lengths, steps_at
from rlzoo.buffers import OnPolicy
from rlzoo.core.component import SettingError, setting, with_default
from rlzoo.core.errors import UsageError
from rlzoo.core.registry import register
from rlzoo.feed import FLOAT, REWARD, Feed, FeedSpec, batch_spec
from rlzoo.maths import estimators, loops, modes, random, returns, statistics, trees
from rlzoo.maths.annealing import Annealed, anneal
from rlzoo.maths.trees import Tree
from rlzoo.networks import GRU, MLP, Actor, Memory, Network, StochasticPolicy, Torso, settings
from rlzoo.networks.actions import ActionFeatures
from rlzoo.networks.torso import PreviousAction
from rlzoo.samplers import MetaSampler

_ONE_BY_ONE = "RL2 remembers one episode after another, so a round must have one episode"


class _Feedback(PreviousAction):
    """The last action, its reward, and whether it ended an episode."""

    def initial(self) -> Tree:
        return tf.zeros([self.widened(0)])

    def widened(self, size: int) -> int:
        return size + self.encode.size + 2


@register("rl2")
@dataclasses.dataclass(frozen=True)
class RL2(ContextLearner):
    """RL²: on-policy meta-RL, by PPO on whole trials with a recurrent policy that sees rewards."""

    search_space = search_spaces.RL2
    usual_steps = 2_000_000

    sampler: MetaSampler = with_default(
        ContextLearner, "sampler", MetaSampler(tasks=64, episodes=1, envs_per_task=1)
    )
    buffer: OnPolicy = setting(OnPolicy(), "Holds the trials between collecting and updating.")
    memory: Memory = setting(
        GRU(sequence_length=256), "The recurrent cell, which policy and critic share."
    )
    # What to do is often a product of the task and the observation, which tanh, being odd, is
    # slow to learn: the policy turns certain before it has.
    policy_network: Network = setting(
        MLP((64,), "relu"), "The actor: maps the hidden state to the action distribution."
    )
    value_network: Network = setting(
        MLP((64,), "relu"), "Maps the hidden state to the value of the rest of the trial."
    )
    initial_log_std: float = settings.log_std_setting(-0.5)
    learning_rate: Annealed = setting({0.0: 2e-3, 1.0: 0.0}, "The learning rate.", at_least=0)
    gae_lambda: float = setting(
        0.8, "Lambda of generalised advantage estimation (GAE).", at_least=0, at_most=1
    )
    epochs: int = setting(4, "Passes over each batch of trials.", at_least=1, at_most=10_000)
    batch_size: int = setting(2_048, "The minibatch size: steps in one gradient step.", at_least=1)
    clip_range: Annealed = setting(
        0.2, "The surrogate's clip range: how far the probability ratio may leave 1.", at_least=0
    )
    value_coefficient: Annealed = setting(
        0.5, "Weight of the value loss, a mean squared error.", at_least=0
    )
    entropy_coefficient: Annealed = setting(
        0.0, "Weight of the entropy bonus in the loss.", at_least=0
    )
    max_gradient_norm: float | None = setting(0.5, "Clips the global gradient norm.", above=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if {self.sampler.episodes, self.sampler.eval_episodes or 1} != {1}:
            raise SettingError(f"{_ONE_BY_ONE}. Raise RL2.trial_episodes instead.", "sampler")

    @property
    def actor(self) -> Actor:
        feedback = _Feedback(ActionFeatures(self.spaces.action))
        head = StochasticPolicy(self.policy_network, self.spaces.action, self.initial_log_std)
        return Actor(Torso(self.features, feedback, {"policy": self.memory}), head, self.allowed)

    def init(self, key: tf.Tensor) -> Tree:
        (policy_key, value_key, torso_key), torso = random.split(key, 3), self.actor.torso
        params = {
            **torso.init(torso_key),
            "policy": self.actor.head.init(policy_key, torso.size),
            "value": self.value_network.init(value_key, torso.size, 1),
        }
        return {
            "params": params,
            "optimizer": self.optimizer.init(params),
            "observations": self.features.init(),
            "rewards": statistics.init_moments(),
            "returns": statistics.init_moments(),
        }

    def policy_params(self, state: Tree, progress: tf.Tensor) -> Tree:
        return {
            **self.actor.policy_params(state, progress),
            "reward_scale": statistics.inverse_size(state["rewards"]),
            "context": self.initial_carry(),
        }

    def initial_carry(self) -> Tree:
        """`has_acted` is 0 as an episode begins, and the policy then goes on from its context."""
        return {
            "memory": self.memory.initial_state(),
            "previous_action": tf.zeros([ActionFeatures(self.spaces.action).size]),
            REWARD: tf.zeros([]),
            "has_acted": tf.zeros([]),
        }

    def act(
        self, params: Tree, observation: Tree, carry: Tree, noise: Tree
    ) -> tuple[Tree, Tree, Feed]:
        action, after, extras = self.actor.act(params, observation, self._fed(params, carry), noise)
        return action, self._kept(after, tf.zeros_like(carry["has_acted"])), extras

    def probabilities(self, params: Tree, observation: Tree, carry: Tree) -> Tree:
        return self.actor.probabilities(params, observation, self._fed(params, carry))

    def adapt(self, params: Tree, feed: Feed) -> Tree:
        if feed["valid"].shape[1] > 1:
            raise UsageError(f"{_ONE_BY_ONE}. Ask for more steps instead.")
        paths = trees.subset(feed, ("observation", "action", "reward", "carry", "valid"))
        last = trees.merge_axes(steps_at(paths, lengths(paths) - 1))
        torso, seen = self.actor.torso, self.features(last["observation"], params["normalizer"])
        _, after = torso.step(params, seen, last["carry"], ["policy"])
        after = torso.after(after, seen, last["action"])
        return {**params, "context": self._kept(after, last["reward"])}

    def feed_spec(self) -> FeedSpec:
        carry = trees.spec_of(self.actor.initial_carry())
        return batch_spec({**self.step_spec(), "log_prob": FLOAT, "carry": carry}, axes=4)

    def optimize_policy(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        state, samples = self.estimate(state, feed)
        batches = self.actor.torso.minibatches(samples, key, self.batch_size, self.epochs)
        rate = anneal(self.learning_rate, feed["progress"])

        def step(carry: Tree, index: tf.Tensor) -> tuple[Tree, Feed]:
            batch, step_key = batches[index], random.of_step(key, index)
            if modes.exist(state["params"]):
                # Under the same dropout masks and batch statistics, the ratio starts from 1.
                policy, _, rows = self.evaluate(modes.training(state["params"], step_key), batch)
                batch["log_prob"] = tf.reshape(
                    policy.log_prob(rows["action"]), batch["valid"].shape
                )
            *carry, outputs = self.optimizer.minimize(
                lambda params: self.loss(params, batch, feed["progress"]),
                *(carry[0], carry[1], rate, step_key),
                max_norm=self.max_gradient_norm,
            )
            return carry, outputs

        start = [state["params"], state["optimizer"]]
        (params, moments), outputs = loops.repeat(step, start, len(batches))
        # These move last, so that the update sees the inputs that the policy acted on.
        seen = self.features.update(state["observations"], feed["observation"], feed["valid"])
        rewards = statistics.update_moments(state["rewards"], feed["reward"], feed["valid"])
        moved = {"params": params, "optimizer": moments, "observations": seen, "rewards": rewards}
        return state | moved, outputs

    def estimate(self, state: Tree, feed: Feed) -> tuple[Tree, Feed]:
        """Samples [time, task], in which a trial is one episode that ends by termination."""
        paths = by_task(feed)
        steps = trees.swap_axes(
            steps_at(paths, tf.range(paths["valid"][0].shape.num_elements())[None])
        )
        played, old = steps.pop("valid"), state["returns"]
        steps = self.actor.perceive(state, steps) | {"played": played, "first": played & False}

        def values_of(step: Feed) -> tf.Tensor:
            x, _ = self.actor.torso.step(
                state["params"], step["features"], step["carry"], ["policy"]
            )
            return self.value_network.apply(state["params"]["value"], x["policy"])[..., 0]

        values = self.features.over_time(values_of, steps) / statistics.inverse_deviation(old)
        values += tf.cast(old["mean"], tf.float32)
        is_last = ~tf.concat([played[1:], steps["first"][:1]], axis=0)
        advantages = returns.generalized_advantages(
            *(steps["reward"], values, tf.roll(values, -1, axis=0), is_last, steps["first"]),
            *(self.gamma, self.gae_lambda),
        )
        new = statistics.update_moments(old, values + advantages, played)
        targets = values + advantages - tf.cast(new["mean"], tf.float32)
        credit = {"advantage": advantages, "target": targets * statistics.inverse_deviation(new)}
        return {**state, "returns": new}, steps | credit

    def evaluate(self, params: Tree, batch: Feed) -> tuple[Tree, tf.Tensor, Feed]:
        """The policy and the standardised values on a batch, and its samples, all as rows."""
        x, rows = self.actor.torso.unroll(params, batch, ["policy"]), trees.merge_axes(batch)
        policy = self.actor.head(params["policy"], x["policy"], rows.get("allowed"))
        return policy, self.value_network.apply(params["value"], x["policy"])[:, 0], rows

    def loss(self, params: Tree, batch: Feed, progress: tf.Tensor) -> tuple[tf.Tensor, Feed]:
        policy, values, rows = self.evaluate(params, batch)
        counted = rows["valid"] & rows["played"]
        log_ratio = tf.where(counted, policy.log_prob(rows["action"]) - rows["log_prob"], 0.0)
        ratio, advantages = tf.exp(log_ratio), statistics.standardize(rows["advantage"], counted)
        terms = {
            "policy_loss": -estimators.clipped(
                ratio, advantages, anneal(self.clip_range, progress)
            ),
            "value_loss": tf.square(values - rows["target"]),
            "entropy": policy.entropy(),
            "kl": ratio - 1.0 - log_ratio,
        }
        means = {name: statistics.masked_mean(x, counted) for name, x in terms.items()}
        loss = means["policy_loss"] + anneal(self.value_coefficient, progress) * means["value_loss"]
        return loss - anneal(self.entropy_coefficient, progress) * means["entropy"], means

    def _fed(self, params: Tree, carry: Tree) -> Tree:
        """The carry that the actor's torso takes."""
        goes_on, context = carry["has_acted"] > 0, params["context"]
        now = {
            k: tf.where(goes_on[:, None], carry[k], context[k])
            for k in ("memory", "previous_action")
        }
        reward = tf.where(goes_on, carry[REWARD], context[REWARD]) * params["reward_scale"]
        flags = tf.stack([reward, tf.where(goes_on, 0.0, context["has_acted"])], axis=-1)
        feedback = tf.concat([now["previous_action"], flags], axis=-1)
        return {"memory": {"policy": now["memory"]}, "previous_action": feedback}

    def _kept(self, after: Tree, reward: tf.Tensor) -> Tree:
        """From the carry that the torso gives."""
        flags = {REWARD: reward, "has_acted": tf.ones_like(reward)}
        return {**after, "memory": after["memory"]["policy"], **flags}

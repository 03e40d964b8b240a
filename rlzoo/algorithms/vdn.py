"""Value-decomposition networks (Sunehag et al. 2018), with Peng's λ-returns."""

import dataclasses
from typing import Any, ClassVar

import tensorflow as tf
from gymnasium.spaces import Discrete, MultiBinary, MultiDiscrete, Space

from rlzoo.algorithms.base import search_spaces
from rlzoo.algorithms.base.off_policy_team import OffPolicyTeam
from rlzoo.algorithms.base.per_agent import PerAgent, bootstraps, shared_setting, with_roles
from rlzoo.buffers import Buffer, Replay
from rlzoo.buffers.windows import Window
from rlzoo.core.component import SettingError, setting, with_default
from rlzoo.core.registry import register
from rlzoo.feed import FLAG, Feed, FeedSpec
from rlzoo.maths import returns, trees
from rlzoo.maths.annealing import Annealed, anneal
from rlzoo.maths.trees import Tree
from rlzoo.networks import MLP, ActionValues, Network
from rlzoo.samplers import Rollouts, Sampler

# Steps of a λ-return, unless a memory has its own sequences. At λ = 0.6 this cuts 3% off.
_REACH = 8
# With no norm, a lower λ and a longer replay, QMIX's values outgrew any return on spread.
_NETWORK = MLP((64, 64), "relu", "fan_in", layer_norm=True)


@register("vdn")
@dataclasses.dataclass(frozen=True)
class VDN(OffPolicyTeam):
    """Value decomposition, off-policy and multi-agent: a team's Q-value sums its agents' own."""

    action_spaces: ClassVar[tuple[type[Space[Any]], ...]] = (Discrete, MultiDiscrete, MultiBinary)
    search_space = search_spaces.TEAM_VALUES
    trained = {"policy": OffPolicyTeam.tracked}  # noqa: RUF012

    sampler: Sampler = with_default(OffPolicyTeam, "sampler", Rollouts(num_envs=4, steps=25))
    buffer: Buffer = with_default(OffPolicyTeam, "buffer", Replay(100_000))
    learning_rate: Annealed = with_default(OffPolicyTeam, "learning_rate", {0.0: 1e-3, 1.0: 0.0})
    updates_per_step: float = setting(
        0.1, "Update-to-data ratio: gradient steps for each joint step.", above=0, at_most=10_000
    )
    network: Network = setting(_NETWORK, "Maps features to Q-values.")
    shared_policy: bool = shared_setting("network")
    epsilon: Annealed = setting(
        {0.0: 1.0, 0.2: 0.05},
        "Epsilon-greedy exploration: each agent's chance of a random action.",
        at_least=0,
        at_most=1,
    )
    q_lambda: float = setting(
        0.6, "Lambda of the lambda-return. 0 is one-step Q-learning.", at_least=0, at_most=1
    )
    tau: float = setting(0.01, "Polyak coefficient of the target networks.", above=0, at_most=1)
    max_gradient_norm: float | None = setting(10.0, "Clips the global gradient norm.", above=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.q_lambda and getattr(self.buffer, "n_step", 1) > 1:
            message = (
                f"For n-step returns in place of λ-returns, set {self.gin_name()}.q_lambda = 0."
            )
            raise SettingError(message, "q_lambda")

    @property
    def per_agent(self) -> PerAgent:
        team: Any = self.spaces
        return PerAgent(team, {"policy": self.shared_policy})

    @property
    def features(self) -> Any:
        return self.per_agent.features(self.normalize_observations, self.image_encoder)

    @property
    def policy(self) -> Any:
        return self.per_agent.policy(lambda space: ActionValues(self.network, space))

    @property
    def exploration(self) -> Annealed:
        return self.epsilon

    @property
    def window(self) -> Window:
        window = super().window
        is_short = self.q_lambda and not self.memory
        return dataclasses.replace(window, length=_REACH) if is_short else window

    def feed_spec(self) -> FeedSpec:
        return {**super().feed_spec(), "first": trees.batched(FLAG, None)}

    def optimize_policy(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        batch = {**self.actor.perceive(state, with_roles(feed)), "stays": bootstraps(feed)}
        return self.learn(state, batch, key)

    def learn(self, state: Tree, batch: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        targets = self.td_targets(state["params"], state["target"], batch)
        state, outputs = self.descend(
            *(state, "policy", lambda params: self.loss(params, batch, targets), batch, key),
            max_norm=self.max_gradient_norm,
        )
        outputs["epsilon"] = anneal(self.epsilon, batch["progress"])
        return self.track(state, self.tau), outputs

    def mixed(self, params: Tree, features: Tree, q: tf.Tensor) -> tf.Tensor:
        """The team's value, from its agents' [batch, agents]. An absent agent's is 0."""
        return tf.reduce_sum(q, axis=-1)

    def team_value(self, params: Tree, features: Tree, x: Tree, actions: list[Tree]) -> tf.Tensor:
        """Of each group's actions, given what the networks get."""
        parts = zip(
            self.policy.heads, self.policy.outputs(params["policy"], x), actions, strict=True
        )
        q = tf.concat([head.value(*own) for head, *own in parts], axis=-1)
        return self.mixed(params, features, tf.where(features["active"], q, 0.0))

    def td_targets(self, online: Tree, target: Tree, batch: Feed) -> tf.Tensor:
        """The online networks pick the next actions, and the target networks value them."""
        policy = self.policy
        q = policy.outputs(online["policy"], self.torso.next(online, batch, "policy"))
        parts = zip(policy.heads, q, policy.masks(batch.get("next_allowed")), strict=True)
        best = [head.best(*own) for head, *own in parts]
        x = self.torso.next(target, batch, "policy")
        steps = {
            "rewards": tf.reduce_mean(batch["reward"], axis=-1),
            "next_values": self.team_value(target, batch["next_features"], x, best),
            "discounts": tf.where(tf.reduce_any(batch["stays"], -1), batch["discount"], 0.0),
            "cut": tf.reduce_any(batch["truncated"], axis=-1),
            "first": batch["first"],
        }
        by_time = trees.split_axis(steps, self.window.length, -1)
        return trees.merge_axes(returns.lambda_returns(**by_time, q_lambda=self.q_lambda))

    def loss(self, params: Tree, batch: Feed, targets: tf.Tensor) -> tuple[tf.Tensor, Feed]:
        x = self.torso.now(params, batch, "policy")
        actions = self.per_agent.team.split_actions(batch["action"])
        q = self.team_value(params, batch["features"], x, actions)
        loss = tf.reduce_mean(batch["weight"] * tf.square(q - targets))
        return loss, {"loss": loss, "q": tf.reduce_mean(q), "td_error": tf.abs(q - targets)}

    def action_values(self, state: Tree, observation: Tree, carry: Tree, action: Tree) -> tf.Tensor:
        """Each agent is told the team's."""
        features = self.actor.perceive(state, {"observation": observation})["features"]
        x = self.seen_by("policy", state, observation, carry)
        q = self.team_value(state["params"], features, x, self.per_agent.team.split_actions(action))
        return tf.stack([q] * len(self.spaces.agents), axis=-1)

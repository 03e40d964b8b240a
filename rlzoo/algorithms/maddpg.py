"""Multi-Agent DDPG (Lowe et al. 2017). Lists hold one entry for each group of like agents."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Literal

import tensorflow as tf

from rlzoo.algorithms.base.by_hand import needs_a_run
from rlzoo.algorithms.base.off_policy import bootstrapped
from rlzoo.algorithms.base.off_policy_team import OffPolicyTeam
from rlzoo.algorithms.base.per_agent import (
    PerAgent,
    bootstraps,
    clip_each,
    shared_setting,
    state_setting,
    with_roles,
)
from rlzoo.core.component import setting, with_default
from rlzoo.core.errors import UsageError
from rlzoo.core.registry import register
from rlzoo.feed import Feed
from rlzoo.maths import random, statistics, trees
from rlzoo.maths.annealing import Annealed, adjustable
from rlzoo.maths.trees import Tree
from rlzoo.networks import MLP, DeterministicPolicy, Network
from rlzoo.networks.team_heads import TeamCritics
from rlzoo.networks.team_torso import TeamActions
from rlzoo.samplers import Rollouts, Sampler
from rlzoo.spaces import ALL_SPACES

_NETWORK = MLP((64, 64), "relu", "glorot")


@register("maddpg")
@dataclasses.dataclass(frozen=True)
class MADDPG(OffPolicyTeam):
    """Multi-Agent DDPG, off-policy: an actor sees its own observation, and its critic sees all."""

    action_spaces = ALL_SPACES

    gamma: float = with_default(OffPolicyTeam, "gamma", 0.95)
    sampler: Sampler = with_default(OffPolicyTeam, "sampler", Rollouts(num_envs=4, steps=25))
    learning_rate: Annealed = with_default(OffPolicyTeam, "learning_rate", {0.0: 5e-3, 1.0: 0.0})
    updates_per_step: float = setting(
        0.1, "Update-to-data ratio: gradient steps for each joint step.", above=0, at_most=10_000
    )
    policy_network: Network = setting(
        _NETWORK, "The actor: maps features to logits, or to tanh's input."
    )
    critic_network: Network = setting(
        _NETWORK, "The centralised critic: maps all features and actions to a Q-value."
    )
    critics: int = setting(
        1, "Critics of each agent. Targets take their minimum.", at_least=1, at_most=32
    )
    shared_policy: bool = shared_setting("policy")
    shared_critic: bool = shared_setting("critic")
    global_state: bool = state_setting()
    tau: float = setting(0.01, "Polyak coefficient of the target networks.", above=0, at_most=1)
    exploration_noise: Annealed = setting(
        0.2, "Standard deviation of the Gaussian noise on Box actions.", at_least=0
    )
    output_penalty: float = setting(
        1e-3, "Weight of the actors' squared outputs in their loss.", at_least=0
    )
    max_gradient_norm: float | None = setting(0.5, "Clips each network's gradient norm.", above=0)
    normalize: bool | Mapping[Literal["observation", "reward"], bool] | None = setting(
        False, "Standardise all observations and scale rewards. {'reward': True} does only that."
    )

    per_agent = property(PerAgent.of)
    by_hand = property(lambda self: self)
    needs_a_run = property(needs_a_run)

    def normalizes(self, key: Literal["observation", "reward"]) -> bool:
        chosen = self.normalize
        return chosen.get(key, False) if isinstance(chosen, Mapping) else bool(chosen)

    @property
    def needs_state(self) -> bool:
        return self.global_state

    @property
    def keeps_moments(self) -> bool:
        return bool(self.features.normalize) or self.normalizes("reward")

    @property
    def features(self) -> Any:
        normalize = self.normalizes("observation") or self.normalize_observations
        return self.per_agent.features(normalize, self.image_encoder)

    @property
    def policy(self) -> Any:
        return self.per_agent.policy(lambda space: DeterministicPolicy(self.policy_network, space))

    @property
    def value(self) -> TeamCritics:
        values = self.per_agent.central_values(
            self.critic_network, 1, self.features, judges_actions=True
        )
        return TeamCritics(values, self.critics)

    @property
    def exploration(self) -> Annealed:
        return self.exploration_noise

    @property
    def smoothing(self) -> tuple[float, float] | None:
        """The noise on a Box's target actions."""
        return None

    def init(self, key: tf.Tensor) -> Tree:
        moments = statistics.init_moments(self.spaces.agent_shape)
        return {**super().init(key), "rewards": moments if self.normalizes("reward") else ()}

    def observe(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        state, _ = super().observe(state, feed, key)
        alive, moments = self.spaces.alive(feed["observation"]), state["rewards"]
        rewards = moments and statistics.update_moments(moments, feed["reward"], alive)
        return {**state, "rewards": rewards}, {}

    def optimize_policy(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        return self.learn(state, self.prepare(state, feed, key), key)

    def learn(self, state: Tree, batch: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        state, outputs = self.move(state, "value", self.critic_losses, batch, key)
        return self.move_actors_and_targets(state, batch, key), outputs

    def prepare(self, state: Tree, feed: Feed, key: tf.Tensor) -> Feed:
        """All that the losses read. `alive` and `targets` are [agents, batch]."""
        batch, target = self.actor.perceive(state, with_roles(feed)), self.targets(state)
        size = feed["reward"].shape[0]
        noise, next_noise = (
            random.draw_tree(self.policy.noise, k, size) for k in random.split(key)
        )
        outputs = self.policy.outputs(target["policy"], self.torso.next(target, batch, "policy"))
        actions = self.relaxed(outputs, batch.get("next_allowed"), next_noise, self.smoothing)
        x = {**self.torso.next(target, batch, "value"), "actions": actions}
        rewards, terminated = trees.swap_axes((feed["reward"], ~bootstraps(feed)))
        steps = {**feed, "reward": rewards * self.reward_scale(state), "terminated": terminated}
        return {
            **batch,
            "noise": noise,
            "alive": trees.swap_axes(self.spaces.alive(feed["observation"])),
            "targets": bootstrapped(steps, tf.reduce_min(self.value(target["value"], x), axis=0)),
        }

    def relaxed(self, outputs: Tree, allowed: Tree, noise: Tree, smoothing: Any = None) -> Tree:
        """Fresh actions as the critics see them."""
        parts = zip(self.policy.heads, outputs, self.policy.masks(allowed), noise, strict=True)
        return [head.relaxed(head.of(z, mask), own, smoothing) for head, z, mask, own in parts]

    def judged(self, params: Tree, batch: Feed) -> Tree:
        """What the critics get for a batch as it was played."""
        actions = TeamActions(self.per_agent.team).encoded(batch["action"])
        return {**self.torso.now(params, batch, "value"), "actions": actions}

    def critic_losses(self, params: Tree, batch: Feed) -> tuple[tf.Tensor, Feed]:
        values, alive = self.value(params["value"], self.judged(params, batch)), batch["alive"]
        errors = values - batch["targets"]
        squares = batch["weight"] * tf.reduce_sum(tf.square(errors), axis=0)
        return statistics.masked_mean(squares, alive, -1), {
            "critic_loss": statistics.masked_mean(squares, alive),
            "q": statistics.masked_mean(values[0], alive),
            "td_error": statistics.masked_mean(tf.reduce_mean(tf.abs(errors), 0), alive, 0),
        }

    def actor_losses(self, params: Tree, batch: Feed) -> tuple[tf.Tensor, Feed]:
        """Each agent's critic sees that agent's fresh action, and the others' replayed ones."""
        outputs = self.policy.outputs(params["policy"], self.torso.now(params, batch, "policy"))
        x, losses = self.judged(params, batch), []
        for index, fresh in enumerate(self.relaxed(outputs, batch.get("allowed"), batch["noise"])):
            saturation = trees.swap_axes(tf.reduce_mean(tf.square(outputs[index]), axis=-1))
            values = self.value.with_own_action(params["value"], x, index, fresh)
            losses.append(adjustable(self.output_penalty, values.dtype) * saturation - values)
        return statistics.masked_mean(tf.concat(losses, 0), batch["alive"], -1), {}

    def move_actors_and_targets(self, state: Tree, batch: Feed, key: tf.Tensor) -> Tree:
        return self.track(self.move(state, "policy", self.actor_losses, batch, key)[0], self.tau)

    def move(
        self, state: Tree, name: str, losses: Callable[..., Any], batch: Feed, key: tf.Tensor
    ) -> tuple[Tree, Feed]:
        """A step on the agents' mean loss for shared weights, and else on each one's own."""
        is_shared = self.shared_policy if name == "policy" else self.shared_critic

        def loss(params: Tree) -> tuple[tf.Tensor, Feed]:
            by_agent, outputs = losses(params, batch)
            return (tf.reduce_mean if is_shared else tf.reduce_sum)(by_agent), outputs

        limit = self.max_gradient_norm
        return self.descend(state, name, loss, batch, key, max_norm=limit, clip=clip_each)

    def reward_scale(self, state: Tree) -> tf.Tensor | float:
        """[agents, 1]. Rewards are not centred, as that would change what ending early is worth."""
        return statistics.inverse_size(state["rewards"])[:, None] if state["rewards"] else 1.0

    def critic_values(self, state: Tree, observation: Tree, action: Tree) -> tf.Tensor:
        if action is None:
            raise UsageError(f"The critics of {self.gin_name()} need the agents' actions too.")
        batch = self.actor.perceive(state, {"observation": observation, "action": action})
        values = self.value(state["params"]["value"], self.judged(state["params"], batch))
        return trees.swap_axes(values[0] / self.reward_scale(state))

    def action_values(self, state: Tree, observation: Tree, carry: Tree, action: Tree) -> tf.Tensor:
        actions = TeamActions(self.per_agent.team).encoded(action)
        x = {**self.seen_by("value", state, observation, carry), "actions": actions}
        values = tf.reduce_min(self.value(state["params"]["value"], x), axis=0)
        return trees.swap_axes(values / self.reward_scale(state))

    def feed_from(self, state: Tree, steps: Feed) -> tuple[Tree, Feed]:
        ones = tf.ones(steps["reward"].shape[:1])
        for processor in self.processors:
            steps = processor.process((), steps)[1]
        feed = {**steps, "discount": self.gamma * ones, "weight": ones}
        return self.observe(state, steps, None)[0], feed

    def losses(self, state: Tree, feed: Feed, key: tf.Tensor) -> Feed:
        batch, params = self.prepare(state, feed, key), state["params"]
        return {
            "actor_loss": self.actor_losses(params, batch)[0],
            "critic_loss": self.critic_losses(params, batch)[0],
        }

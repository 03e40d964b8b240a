"""Truncated Quantile Critics (Kuznetsov et al. 2020), as an rlzoo plugin.

As in the paper, N critics each give M atoms of the return Z(s, a), and d for each are dropped.
"""

import dataclasses
import math

import tensorflow as tf
from gymnasium.spaces import Box

import rlzoo
from rlzoo.feed import Feed
from rlzoo.maths import gradients, random
from rlzoo.maths.annealing import anneal
from rlzoo.maths.distributions import SquashedGaussian
from rlzoo.maths.trees import Tree
from rlzoo.networks import MLP, Network

# The default sizes are SAC's. The paper has five critics of (512, 512, 512), far slower on a CPU.
NETWORK = MLP(hidden=(256, 256), activation="relu", initializer="fan_in")


def truncate(atoms: tf.Tensor, dropped: int) -> tf.Tensor:
    """Pools atoms [N, batch, M], and keeps the (M - d) N lowest, rising, as [kept, batch]."""
    critics, _, quantiles = atoms.shape
    pooled = tf.concat(tf.unstack(atoms), axis=-1)
    return tf.transpose(-tf.math.top_k(-pooled, (quantiles - dropped) * critics).values)


def quantile_huber_loss(atoms: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """The mean of rho(y - theta) over atoms [N, batch, M] and targets [kept, batch], as [batch].

    rho(u) = |tau - [u < 0]| huber(u), and atom m of M stands for the fraction tau = (2m - 1) / 2M.
    """
    quantiles = atoms.shape[-1]
    fractions = (tf.range(quantiles, dtype=atoms.dtype) + 0.5) / quantiles
    errors = targets[:, None, :, None] - atoms
    huber = tf.where(tf.abs(errors) <= 1, tf.square(errors) / 2, tf.abs(errors) - 0.5)
    return tf.reduce_mean(tf.where(errors < 0, 1 - fractions, fractions) * huber, axis=[0, 1, 3])


@rlzoo.register("tqc")
@dataclasses.dataclass(frozen=True)
class TQC(rlzoo.OffPolicy):
    """Truncated Quantile Critics: SAC with critics of quantiles, less the highest in targets."""

    action_spaces = (Box,)

    policy_network: Network = rlzoo.setting(NETWORK, "Maps features to the action distribution.")
    critic_network: Network = rlzoo.setting(NETWORK, "Each of the critics.")
    critics: int = rlzoo.setting(2, "N, the number of critics.", at_least=1, at_most=32)
    quantiles: int = rlzoo.setting(25, "M, the atoms of each critic.", at_least=1, at_most=256)
    dropped: int = rlzoo.setting(2, "d, the atoms dropped for each critic.", at_least=0)
    tau: float = rlzoo.setting(0.005, "How far the targets move in an update.", above=0, at_most=1)
    target_entropy: float | None = rlzoo.setting(None, "None is minus the action's dimensions.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dropped >= self.quantiles:
            raise rlzoo.UsageError(
                f"TQC.dropped ({self.dropped}) must be below TQC.quantiles ({self.quantiles})."
            )

    @property
    def action_size(self) -> int:
        return math.prod(self.spaces.action_spec.shape)

    def policy(self, actor: Tree, features: tf.Tensor) -> SquashedGaussian:
        return SquashedGaussian(*tf.split(self.policy_network.apply(actor, features), 2, axis=-1))

    def atoms(self, critics: Tree, features: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        """Z(s, a) by every critic, as [N, batch, M]."""
        action = tf.reshape(action, [-1, self.action_size])
        return self.critic_network.apply(critics, tf.concat([features, action], axis=-1))

    def init(self, key: tf.Tensor) -> Tree:
        actor_key, *critic_keys = random.split(key, 1 + self.critics)
        inputs = self.features.size + self.action_size
        critics = [self.critic_network.init(k, inputs, self.quantiles) for k in critic_keys]
        params = {
            "actor": self.policy_network.init(actor_key, self.features.size, 2 * self.action_size),
            "critics": tf.nest.map_structure(lambda *weights: tf.stack(weights), *critics),
            "log_alpha": tf.zeros([]),
        }
        return {
            "params": params,
            "adam": {name: gradients.init_adam(weights) for name, weights in params.items()},
            "target_critics": params["critics"],
            "observations": self.features.init(),
        }

    def policy_params(self, state: Tree, progress: tf.Tensor) -> Tree:
        normalizer = self.features.normalizer(state["observations"])
        return {"actor": state["params"]["actor"], "normalizer": normalizer}

    def noise_spec(self) -> random.Noise:
        return random.Noise("normal", (self.action_size,))

    def act(self, params: Tree, observation: Tree, carry: Tree, noise: Tree) -> Tree:
        features = self.features(observation, params["normalizer"])
        action = self.policy(params["actor"], features).sample(noise)
        return tf.reshape(action, [-1, *self.spaces.action_spec.shape]), carry, {}

    def optimize_policy(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        params, adam = dict(state["params"]), dict(state["adam"])
        features, next_features = self.encode(state, feed)
        noise, next_noise = tf.unstack(self.noise_spec().draw(key, 2, tf.shape(features)[0]))
        alpha = tf.exp(params["log_alpha"])
        target_entropy = -self.action_size if self.target_entropy is None else self.target_entropy

        # y = r + gamma (z - alpha log pi(a' | s')), for each atom z that the truncation keeps.
        next_policy = self.policy(params["actor"], next_features)
        mixture = self.atoms(state["target_critics"], next_features, next_policy.sample(next_noise))
        kept = truncate(mixture, self.dropped)
        targets = rlzoo.bootstrapped(feed, kept - alpha * next_policy.sample_log_prob(next_noise))

        def critic_loss(critics: Tree) -> tuple[tf.Tensor, Feed]:
            atoms = self.atoms(critics, features, feed["action"])
            loss = tf.reduce_mean(feed["weight"] * quantile_huber_loss(atoms, targets))
            q = tf.reduce_mean(atoms, axis=[0, 2])
            td_error = tf.reduce_mean(targets, axis=0) - q
            return loss, {"critic_loss": loss, "q": tf.reduce_mean(q), "td_error": td_error}

        def actor_loss(actor: Tree) -> tuple[tf.Tensor, Feed]:
            # The mean is of all atoms: the critics have already learnt from truncated targets.
            policy = self.policy(actor, features)
            q = tf.reduce_mean(self.atoms(params["critics"], features, policy.sample(noise)))
            entropy = -tf.reduce_mean(policy.sample_log_prob(noise))
            loss = -q - alpha * entropy
            return loss, {"actor_loss": loss, "entropy": entropy}

        def alpha_loss(log_alpha: tf.Tensor) -> tuple[tf.Tensor, Feed]:
            return log_alpha * (outputs["entropy"] - target_entropy), {"temperature": alpha}

        # One step on each loss in turn, so each sees the steps before it.
        outputs: Feed = {}
        rate = anneal(self.learning_rate, feed["progress"])
        for name, loss in (
            ("critics", critic_loss),
            ("actor", actor_loss),
            ("log_alpha", alpha_loss),
        ):
            gradient, measured = gradients.gradient(loss, params[name])
            params[name], adam[name] = gradients.adam(params[name], gradient, adam[name], rate)
            outputs |= measured

        target_critics = gradients.polyak(state["target_critics"], params["critics"], self.tau)
        return {**state, "params": params, "adam": adam, "target_critics": target_critics}, outputs

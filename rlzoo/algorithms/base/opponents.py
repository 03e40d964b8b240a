"""Self-play against past selves, as in ML-Agents (Juliani et al. 2018), rated by Elo."""

import dataclasses
import functools
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from rlzoo.core.component import Component, setting
from rlzoo.feed import FLOAT, Feed, batch_spec
from rlzoo.maths import loops, random, statistics, trees
from rlzoo.maths.annealing import adjustable
from rlzoo.maths.random import Noise
from rlzoo.maths.trees import Tree
from rlzoo.networks import Actor
from rlzoo.networks.team_heads import joint_action
from rlzoo.networks.team_torso import by_group
from rlzoo.samplers.processors import Processor, SumRewards
from rlzoo.schedule import Collect, Phase, Update
from rlzoo.spaces.teams import Team

_FIRST_RATING = 1_200.0
# The `outcome` of a step that ends no game against a snapshot.
_UNRATED = -1.0


@dataclasses.dataclass(frozen=True)
class OpponentPool(Component):
    """Keeps snapshots of the policy, and has it play one side of some games against one of them."""

    size: int = setting(10, "How many of the latest snapshots are kept.", at_least=1, at_most=1_000)
    snapshot_every: int = setting(20_000, "Environment steps between snapshots.", at_least=1)
    latest_share: float = setting(
        0.5, "Share of games in which the current policy plays all sides.", at_least=0, below=1
    )
    k_factor: float = setting(1.0, "The most that one game moves an Elo rating.", above=0)

    def init(self, actor: Actor, state: Tree) -> Tree:
        """What a state keeps under `opponents`. Its `count` keeps `initial_weights` from it."""
        nothing = tf.nest.map_structure(tf.zeros_like, actor.policy_params(state, tf.constant(0.0)))
        return {
            "snapshots": trees.tile(nothing, self.size),
            "ratings": tf.fill([self.size], _FIRST_RATING),
            "rating": tf.constant(_FIRST_RATING),
            "count": tf.constant(0),
            "playing": tf.constant(0),
        }

    def around(self, phase: Phase, actor: Actor, team: Team) -> Phase:
        """A phase that begins by collecting moves, changed to play against the pool."""
        collect, *updates = phase.stages
        assert isinstance(collect, Collect)
        processors = [Outcomes(), *collect.processors, OwnMoves()]
        seating = _Seating(actor, team, self.latest_share)
        stages: list[Any] = [
            dataclasses.replace(collect, policy=seating, processors=processors),
            *updates,
            Update(collect.into, None, self.rate, batch_spec({"outcome": FLOAT}, axes=2)),
            Update(method=functools.partial(self.take_snapshot, actor), every=self.snapshot_every),
        ]
        return dataclasses.replace(phase, stages=stages)

    def rate(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        """Moves the ratings by a rollout's games, one by one, and draws the next opponent."""
        pool, k_factor = state["opponents"], adjustable(self.k_factor)
        is_playing = tf.one_hot(pool["playing"], self.size)
        lead = pool["rating"] - tf.gather(pool["ratings"], pool["playing"])

        def game(gain: tf.Tensor, outcome: tf.Tensor) -> tuple[tf.Tensor, Tree]:
            expected = 1.0 / (1.0 + 10.0 ** (-(lead + 2.0 * gain) / 400.0))
            return gain + tf.where(outcome == _UNRATED, 0.0, k_factor * (outcome - expected)), ()

        gain, _ = loops.scan(game, tf.constant(0.0), trees.merge_axes(feed["outcome"]))
        pool = {
            **pool,
            "rating": pool["rating"] + gain,
            "ratings": pool["ratings"] - gain * is_playing,
            "playing": random.integers(key, [], tf.clip_by_value(pool["count"], 1, self.size)),
        }
        return {**state, "opponents": pool}, {"elo": pool["rating"]}

    def take_snapshot(
        self, actor: Actor, state: Tree, feed: Feed, key: tf.Tensor
    ) -> tuple[Tree, Feed]:
        pool = state["opponents"]
        new = {"snapshots": actor.policy_params(state, feed["progress"]), "ratings": pool["rating"]}
        is_oldest = tf.range(self.size) == pool["count"] % self.size
        kept = trees.select(is_oldest, trees.tile(new, self.size), trees.subset(pool, new))
        return {**state, "opponents": {**pool, **kept, "count": pool["count"] + 1}}, {}


@dataclasses.dataclass(frozen=True)
class _Seating:
    """Draws the seats of the current policy as a game begins, and stores them as `learns`."""

    takes_turns: ClassVar[bool] = True

    actor: Actor
    team: Team
    latest_share: float

    def policy_params(self, state: Tree, progress: tf.Tensor) -> Tree:
        pool = state["opponents"]
        return {
            "own": self.actor.policy_params(state, progress),
            "other": trees.take(pool["snapshots"], pool["playing"]),
            "latest_share": tf.where(pool["count"] > 0, adjustable(self.latest_share), 1.0),
        }

    def noise_spec(self) -> Tree:
        return {"action": self.actor.noise_spec(), "seats": Noise("uniform", (2,))}

    def initial_carry(self) -> Tree:
        carry = self.actor.initial_carry()
        return {"own": carry, "other": carry, "seats": tf.zeros([len(self.team.agents)])}

    def act(
        self, params: Tree, observation: Tree, carry: Tree, noise: Tree
    ) -> tuple[Tree, Tree, Feed]:
        (own, own_carry, extras), (other, other_carry, _) = (
            self.actor.act(params[who], observation, carry[who], noise["action"])
            for who in ("own", "other")
        )
        side = np.argmax(self.team.sides, axis=0).astype(np.float32)
        drawn = tf.floor(noise["seats"][:, 1:] * len(self.team.sides)) == side
        drawn |= noise["seats"][:, :1] < params["latest_share"]
        has_begun = tf.reduce_max(carry["seats"], axis=-1, keepdims=True)
        seats = carry["seats"] + (1.0 - has_begun) * tf.cast(drawn, tf.float32)
        learns = seats > 0
        choices = map(self.team.split_actions, (own, other))
        action = joint_action(list(map(trees.select, by_group(self.team, learns), *choices)))
        carry = {"own": own_carry, "other": other_carry, "seats": seats}
        return action, carry, {**extras, "learns": learns}


@dataclasses.dataclass(frozen=True)
class Outcomes(Processor):
    """Adds `outcome`: 1, 0.5 or 0 where a game ends in which the learner earned more, as much or
    less than a snapshot."""

    def init(self, spec: Feed) -> Tree:
        return SumRewards().init(spec)

    def process(self, state: Tree, rollout: Feed) -> tuple[Tree, Feed]:
        state, summed = SumRewards(1.0).process(state, rollout)
        learns = rollout["learns"]
        own, other = (statistics.masked_mean(summed["return"], x, -1) for x in (learns, ~learns))
        is_over = tf.reduce_all(rollout["terminated"] | rollout["truncated"], axis=-1)
        is_rated = is_over & ~tf.reduce_all(learns, axis=-1)
        outcome = tf.where(is_rated, 0.5 + 0.5 * tf.sign(own - other), _UNRATED)
        return state, {**rollout, "outcome": outcome}


@dataclasses.dataclass(frozen=True)
class OwnMoves(Processor):
    """A snapshot's moves are no samples."""

    def process(self, state: Tree, rollout: Feed) -> tuple[Tree, Feed]:
        moves = rollout["moves"]
        return state, {**rollout, "moves": {**moves, "opens": moves["opens"] & rollout["learns"]}}

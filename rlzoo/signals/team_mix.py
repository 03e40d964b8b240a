"""Signals for a team. Like agents have one model of each, to which they are more environments."""

import dataclasses
from typing import Any

import tensorflow as tf

from rlzoo.feed import Feed
from rlzoo.maths import random, statistics, trees
from rlzoo.maths.trees import Tree
from rlzoo.networks.team_torso import by_group
from rlzoo.samplers.turns import move_advantages
from rlzoo.signals.mix import Mix
from rlzoo.signals.signal import Extrinsic, Signal
from rlzoo.spaces.teams import Team


@dataclasses.dataclass(frozen=True)
class TeamMix(Mix):
    """Rewards, values and advantages have an axis of agents before that of the signals."""

    spaces: Team

    def init(self, key: tf.Tensor) -> Tree:
        return [mix.init(random.fold_in(key, index)) for index, mix in enumerate(self._groups)]

    def rewards(self, state: Tree, rollout: Feed) -> tf.Tensor:
        """The agents give themselves theirs for the steps in which their moves open."""
        leading, columns = rollout["reward"].shape[:2], []
        for mix, own, steps in zip(self._groups, state, self._by_group(rollout), strict=True):
            columns.append(tf.reshape(mix.rewards(own, steps), [*leading, -1, len(self.signals)]))
        is_given = [isinstance(signal, Extrinsic) for signal in self.signals.values()]
        acts = self.spaces.alive(rollout["observation"])
        counts = (rollout["moves"]["opens"] if "moves" in rollout else acts)[..., None] | is_given
        rewards = tf.concat(columns, axis=2)
        return rewards if all(is_given) else tf.where(counts, rewards, 0.0)

    def advantage(self, signal: Signal, rollout: Feed, *estimates: Any) -> tf.Tensor:
        """Along each agent's own moves."""
        assert signal.gamma is not None
        (values, next_values, gae_lambda), moves = estimates, rollout["moves"]
        if not signal.use_terminal_states:
            # An agent that has terminated has no final observation, so the mean value stands in.
            usual = statistics.masked_mean(values, moves["opens"], [0, 1])
            next_values = tf.where(moves["terminal"], usual, next_values)
            truncated = rollout["truncated"] | moves["terminal"]
            moves = {**moves, "terminal": tf.zeros_like(truncated)}
            rollout = {**rollout, "truncated": truncated, "moves": moves}
        return move_advantages(rollout, values, next_values, signal.gamma, gae_lambda)

    def usual(self, reward: tf.Tensor, steps: Feed) -> tf.Tensor:
        """Each agent's mean over the steps that it took part in."""
        return statistics.masked_mean(reward, self.spaces.alive(steps["observation"]), [0, 1])

    def learn(self, state: Tree, feed: Feed, key: tf.Tensor) -> tuple[Tree, Feed]:
        acts = by_group(self.spaces, self.spaces.alive(feed["observation"]))
        real = map(_filled_with_real, self._by_group(feed), acts)
        parts = enumerate(zip(self._groups, state, real, strict=True))
        learnt = [mix.learn(own, steps, random.fold_in(key, i)) for i, (mix, own, steps) in parts]
        moved, outputs = zip(*learnt, strict=True)
        states = map(trees.select, map(tf.reduce_any, acts), moved, state)
        return list(states), tf.nest.map_structure(lambda *x: sum(x) / len(x), *outputs)

    @property
    def _groups(self) -> list[Mix]:
        return [Mix(self.signals, group.spaces) for group in self.spaces.groups]

    def _by_group(self, rollout: Feed) -> list[Feed]:
        """Each group's steps as [time, env * agents]. With no next observation, it is the same."""
        team, columns = self.spaces, {}
        shown = team.alive(rollout["next_observation"]) | rollout["truncated"]
        for key in ("reward", "terminated", "truncated"):
            columns[key] = by_group(team, rollout[key])
        columns["action"] = team.split_actions(rollout["action"])
        before, after = (rollout[key]["groups"] for key in ("observation", "next_observation"))
        columns["observation"] = before
        columns["next_observation"] = list(map(trees.select, by_group(team, shown), after, before))

        def folded(x: tf.Tensor) -> tf.Tensor:
            return tf.reshape(x, [x.shape[0], -1, *x.shape[3:]])

        groups = ({key: x[i] for key, x in columns.items()} for i in range(len(team.groups)))
        return [
            {**tf.nest.map_structure(folded, x), "progress": rollout["progress"]} for x in groups
        ]


def _filled_with_real(steps: Feed, acts: tf.Tensor) -> Feed:
    """Repeats of the steps that were acted in take the places of the others."""
    is_idle = tf.cast(~tf.reshape(acts, [-1]), tf.int32)
    real, count = tf.argsort(is_idle, stable=True), tf.maximum(tf.reduce_sum(1 - is_idle), 1)
    source = tf.where(
        is_idle > 0, tf.gather(real, tf.cumsum(is_idle) % count), tf.range(is_idle.shape[0])
    )
    rows = trees.merge_axes({key: x for key, x in steps.items() if key != "progress"})
    return {**steps, **trees.take(rows, tf.reshape(source, steps["reward"].shape))}

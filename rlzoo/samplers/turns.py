"""Moves of agents that take turns. Tensors are [time, env, agents], unless they say otherwise.

A move runs from the step that an agent acts in to its next turn or its end, and earns all that
the agent is paid on the way, undiscounted. Where all act at once, every step is a whole move.
A feed's `moves` marks them:

    opens     A move begins here, and also closes within the feed. These are the samples.
    closes    It ends here, and bootstraps from the agent's part of this `next_observation`,
    terminal  unless this is set.
"""

import dataclasses
from collections.abc import Callable

import tensorflow as tf

from rlzoo.feed import FLAG, Feed, FeedSpec
from rlzoo.maths import loops, returns, trees
from rlzoo.maths.annealing import adjustable
from rlzoo.maths.trees import Tree
from rlzoo.samplers.processors import Processor

MOVES = dict.fromkeys(("opens", "closes", "terminal"), FLAG)

_OUTCOME = ("reward", "next_observation", "terminated", "truncated", "first", "outcome")
_STACKED = ("observation", "action", "carry")


@dataclasses.dataclass(frozen=True)
class Turns(Processor):
    """Marks a team's `moves`, and carries those that are still open over to the next rollout."""

    # An agent with a carried move is waiting when the next rollout begins, so its place in the
    # first step is free. The move's observation, action and extras go there, and shapes stay.

    def init(self, spec: FeedSpec) -> Tree:
        no = tf.zeros(spec["reward"].shape[1:], tf.bool)
        zeros = tf.nest.map_structure(lambda s: tf.zeros(s.shape[1:], s.dtype), _choices(spec))
        move = {"begun": no, "terminated": no, "reward": tf.zeros(no.shape)}
        return {"choices": zeros, "move": move, "pays_the_dead": tf.constant(False)}

    def process(self, state: Tree, rollout: Feed) -> tuple[Tree, Feed]:
        acts, acts_next = (rollout[k]["alive"] > 0 for k in ("observation", "next_observation"))
        steps = {key: rollout[key] for key in ("reward", "terminated", "truncated", "first")}
        move, (begun, was_dead) = loops.scan(_follow, state["move"], {**steps, "acts": acts})
        reward, truncated = rollout["reward"], rollout["truncated"]
        terminal = was_dead | rollout["terminated"]
        # Once an agent has been paid after its end, last moves stay open until the episode's.
        pays_the_dead = state["pays_the_dead"] | tf.reduce_any(begun & was_dead & (reward != 0))
        is_over = tf.reduce_all(rollout["terminated"] | truncated, axis=-1, keepdims=True)
        is_open = begun & (pays_the_dead | ~was_dead)
        closes = is_open & (acts_next | is_over | truncated | (terminal & ~pays_the_dead))

        time = tf.range(acts.shape[0])[:, None, None]
        is_whole = is_open & (time <= _last(closes))
        carried = is_open[0] & ~acts[0]
        reward = _with_first(reward, reward[0] + tf.where(carried, state["move"]["reward"], 0.0))

        choices, kept = _choices(rollout), state["choices"]
        filled = _by_agent(_resumed, carried, choices, kept)
        kept = _by_agent(_latest, _last(acts), choices, kept)
        opens = is_whole & _with_first(acts, is_open[0])
        return {"choices": kept, "move": move, "pays_the_dead": pays_the_dead}, {
            **rollout,
            **filled,
            "observation": {**rollout["observation"], **filled["observation"]},
            "reward": tf.where(is_whole, reward, 0.0),
            "moves": {"opens": opens, "closes": closes, "terminal": terminal},
        }


def move_advantages(
    feed: Feed, values: tf.Tensor, next_values: tf.Tensor, gamma: float, gae_lambda: float
) -> tf.Tensor:
    """GAE along each agent's own moves, to be read where a move `opens`."""
    opens, closes, terminal = (feed["moves"][key] for key in MOVES)
    gamma, gae_lambda = (adjustable(x, values.dtype) for x in (gamma, gae_lambda))
    later = tf.where(closes & ~terminal, gamma * next_values, 0.0)
    errors = feed["reward"] + later - tf.where(opens, values, 0.0)
    continues = tf.cast(~(terminal | feed["truncated"]), errors.dtype)
    return returns.discounted_sums(errors, tf.where(closes, gamma * gae_lambda * continues, 1.0))


def cut_off_in_turns(feed: Feed) -> tf.Tensor:
    """Agents truncated beside one that was waiting. Their observations are of no one turn."""
    cut_off = feed["truncated"] & ~feed["terminated"]
    waited = cut_off & (feed["observation"]["alive"] == 0)
    return cut_off & tf.reduce_any(waited, axis=-1, keepdims=True)


def whole_moves(steps: Feed) -> Feed:
    """The same marks for steps that give each move's next observation in the move's own row.

    `idle` holds the rewards and flags of the rows that an agent does not act in. Up to its first
    flag, they go to its last move.
    """
    acts, idle = steps["observation"]["alive"] > 0, steps["idle"]

    def fold(later: Feed, row: Tree) -> tuple[Feed, Feed]:
        acts, own = row
        joined = {**later, "reward": own["reward"] + later["reward"]}
        outcome = trees.select(own["terminated"] | own["truncated"], own, joined)
        return trees.select(acts, nothing, outcome), outcome

    nothing = tf.nest.map_structure(lambda x: tf.zeros_like(x[0]), idle)
    told = trees.select(acts, {key: steps[key] for key in idle}, idle)
    _, outcomes = loops.scan(fold, nothing, (acts, told), reverse=True)
    return {
        **{key: x for key, x in steps.items() if key != "idle"},
        "reward": tf.where(acts, outcomes["reward"], 0.0),
        "truncated": acts & outcomes["truncated"],
        "moves": {"opens": acts, "closes": acts, "terminal": outcomes["terminated"]},
    }


def _follow(move: Feed, step: Feed) -> tuple[Feed, Tree]:
    """Each agent's latest move after a step, and whether there was one and it had terminated."""
    acts = step["acts"]
    # `first` also marks where a resume had to give up an episode.
    begun = acts | (move["begun"] & ~step["first"][:, None])
    was_dead = move["terminated"] & ~acts
    return {
        # What a truncated agent would still have earned is in the value that it bootstraps from.
        "begun": begun & ~(step["truncated"] & ~step["terminated"]),
        "terminated": was_dead | step["terminated"],
        "reward": tf.where(acts, 0.0, move["reward"]) + step["reward"],
    }, (begun, was_dead)


def _choices(rollout: Feed) -> Feed:
    """What agents saw, remembered and did, by group, and other extras with an axis of agents."""
    kept = {key: x for key, x in rollout.items() if key not in _OUTCOME}
    return {**kept, "observation": {"groups": rollout["observation"]["groups"]}}


def _by_agent(
    function: Callable[..., tf.Tensor], marks: tf.Tensor, choices: Feed, held: Feed
) -> Feed:
    """`function(rows [time, env, agents, width], held, marks [env, agents])` on every leaf."""

    def apply(rows: Tree, held: Tree, marks: tf.Tensor) -> Tree:
        return tf.nest.map_structure(lambda x, y: on_leaf(x, y, marks), rows, held)

    def on_leaf(rows: tf.Tensor, held: tf.Tensor, marks: tf.Tensor) -> tf.Tensor:
        # A group's actions lie end to end on one axis.
        split = [*marks.shape, -1]
        result = function(tf.reshape(rows, [rows.shape[0], *split]), tf.reshape(held, split), marks)
        return tf.reshape(result, [*result.shape[:-3], *held.shape])

    stacks, kept = choices["observation"]["groups"], held["observation"]["groups"]
    by_group = tf.split(marks, [tf.nest.flatten(stack)[0].shape[2] for stack in stacks], axis=1)

    def of_carry(rows: Tree, held: Tree) -> Tree:
        if isinstance(rows, dict):
            return {key: of_carry(x, held[key]) for key, x in rows.items()}
        return list(map(apply, rows, held, by_group))

    return {
        **({"carry": of_carry(choices["carry"], held["carry"])} if "carry" in choices else {}),
        **{k: apply(x, held[k], marks) for k, x in choices.items() if k not in _STACKED},
        "observation": {"groups": tuple(map(apply, stacks, kept, by_group))},
        "action": tuple(map(apply, choices["action"], held["action"], by_group)),
    }


def _resumed(rows: tf.Tensor, held: tf.Tensor, carried: tf.Tensor) -> tf.Tensor:
    return _with_first(rows, trees.select(carried, held, rows[0]))


def _latest(rows: tf.Tensor, held: tf.Tensor, times: tf.Tensor) -> tf.Tensor:
    """Each agent's row at its time, or what is held where that is -1."""
    by_agent = tf.transpose(rows, [1, 2, 0, 3])
    return trees.select(times < 0, held, tf.gather(by_agent, tf.maximum(times, 0), batch_dims=2))


def _last(marks: tf.Tensor) -> tf.Tensor:
    """The time of the last mark, or -1, as [env, agents]."""
    return tf.reduce_max(tf.where(marks, tf.range(marks.shape[0])[:, None, None], -1), axis=0)


def _with_first(rows: tf.Tensor, first: tf.Tensor) -> tf.Tensor:
    return tf.concat([first[None], rows[1:]], 0)

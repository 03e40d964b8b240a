"""What is learnt from agents that take turns: each move, up to that agent's next turn."""

import contextlib
import functools

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Discrete
from numpy.testing import assert_allclose
from team_toys import UNIT, Errands, Script
from toys import KEY, assert_gradient, started, tensors

import rlzoo
from rlzoo.algorithms.ippo import IPPO
from rlzoo.algorithms.maddpg import MADDPG
from rlzoo.algorithms.mappo import MAPPO
from rlzoo.buffers import Replay
from rlzoo.environments.keyed import KeyedEnv
from rlzoo.environments.parallel import JointEnv
from rlzoo.maths import gradients, random, trees
from rlzoo.networks import MLP
from rlzoo.samplers import Rollouts
from rlzoo.samplers.turns import Turns, move_advantages
from rlzoo.spaces.teams import Team
from rlzoo.tools.api.batches import joint_steps

ALL = {"__all__": True}
TIC_TAC_TOE = Script("a", *[(mover, {}) for mover in "baba"], ("ab", {"a": 1, "b": -1}, ALL))
RAW = {"normalize_values": False, "normalize_observations": False, "gamma": 0.9}


def recorded(*scripts):
    """The episodes as one environment's rollout. Actions and `log_prob` hold the step's number."""
    rows = []
    for script in scripts:
        env = JointEnv(KeyedEnv(script))
        seen = env.reset()[0]
        for time in range(len(script.steps)):
            after, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            number = np.full(len(reward), len(rows), np.float32)
            row = {"observation": seen, "action": (number,), "log_prob": number, "first": not time}
            row |= {"reward": np.float32(reward), "terminated": terminated, "truncated": truncated}
            rows.append({**row, "next_observation": after})
            seen = after
    return tf.nest.map_structure(lambda *x: tf.constant(np.array(x)[:, None]), *rows)


@functools.cache
def marker():
    return tf.function(Turns().process, autograph=False)


def pieces(rollout, length):
    state = Turns().init(trees.spec_of(rollout))
    for start in range(0, len(rollout["reward"]) - length + 1, length):
        piece = tf.nest.map_structure(lambda x, at=start: x[at : at + length], rollout)
        state, feed = marker()(state, piece)
        yield feed


def targets(rollout, length, gae_lambda):
    """Each agent's moves, as the step's number and the target. V is the time seen, plus 1."""
    found = [[] for _ in range(rollout["reward"].shape[-1])]
    for feed in pieces(rollout, length):
        now, then = (feed[k]["groups"][0][..., 0] + 1 for k in ("observation", "next_observation"))
        returns = (now + move_advantages(feed, now, then, 0.9, gae_lambda)).numpy()
        for place in map(tuple, np.argwhere(feed["moves"]["opens"])):
            step = int(feed["log_prob"].numpy()[place])
            assert feed["action"][0].numpy()[place] == step
            found[place[-1]].append((step, pytest.approx(returns[place], abs=1e-5)))
    return found


def test_the_returns_of_a_game_of_tic_tac_toe():
    a, b = targets(recorded(TIC_TAC_TOE), 5, 1.0)
    assert a == [(0, 0.81), (2, 0.9), (4, 1)] and b == [(1, -0.9), (3, -1)]


def test_gae_runs_along_each_players_own_moves_and_bootstraps_a_truncation():
    steps = ("b", {"b": 9}), ("b", {"a": 1}), ("a", {"a": 2}), ("b", {"b": 1})
    script = Script("a", *steps, ("b", {"a": 4}, False, True))
    # a's errors are 3 + 0.9 * 4 - 1 and, with no final observation, 4 + 0.9 * 4 - 4.
    a = {0: 1 + 5.6 + 0.45 * 3.6, 3: 4 + 3.6}
    b = {1: 2 + 0.7 + 0.45 * (2.5 + 0.45 * 0.4), 2: 3 + 2.5 + 0.45 * 0.4, 4: 5 + 0.4}
    assert targets(recorded(script), 5, 0.5) == [[*a.items()], [*b.items()]]


def random_game(generator, offset):
    """A script, and each agent's one-step targets, which are worked out as the script is drawn."""
    expected, last, out, steps = [{}, {}, {}], {}, set(), []
    first = movers = "abc"[generator.integers(3)]
    length = generator.integers(2, 8)
    for time in range(1, length + 1):
        last |= dict.fromkeys(movers, offset + time - 1)
        for agent in movers:
            expected["abc".index(agent)][last[agent]] = 0.0
        rewards = {agent: float(generator.integers(-2, 3)) for agent in "abc"}
        dies = {"c"} & last.keys() - out if generator.random() < 0.2 else set()
        out |= dies
        is_cut = time == length and generator.random() < 0.5
        movers = [a for a in "abc" if a not in out and generator.random() < 0.4] or ["a"]
        movers = last.keys() - out if time == length else movers
        for agent, step in last.items():
            goes_on = agent in movers and (time < length or is_cut)
            expected["abc".index(agent)][step] += rewards[agent] + goes_on * 0.9 * (time + 1)
        ends = {**dict.fromkeys(dies, True), "__all__": time == length and not is_cut}
        steps.append((movers, rewards, ends, is_cut))
    return Script(first, *steps, agents="abc"), expected


@pytest.mark.parametrize("length", [1, 5])
def test_every_move_is_one_sample_with_all_its_rewards_wherever_rollouts_end(length):
    # The first game shows that the dead are paid. With one step a rollout it shows that too late,
    # and c's move is offered a second time.
    steps = ("a", {}, {"c": True}), ("", {"c": 7}, ALL)
    scripts = [Script("c", *steps, agents="abc")]
    expected = [[(1, 0)], [], [(0, 0), (0, 7)] if length == 1 else [(0, 7)]]
    generator, total = np.random.default_rng(0), 2
    while total < 150 or total % length:
        script, own = random_game(generator, total)
        scripts, total = [*scripts, script], total + len(script.steps)
        expected = [[*x, *y.items()] for x, y in zip(expected, own, strict=True)]
    assert targets(recorded(*scripts), length, 0.0) == expected


def test_a_move_is_forgotten_with_an_episode_that_a_resume_gave_up():
    broken = Script("a", ("b", {"a": 5}))
    rollout = recorded(broken, Script("b", ("a", {"a": 3}), ("", {"a": 1}, ALL)))
    assert targets(rollout, 1, 1.0) == [[(2, 1)], [(1, 0)]]


@pytest.mark.parametrize("shared", [False, True])
def test_a_central_critic_sees_a_carried_move_as_it_was_and_not_what_followed(shared):
    own = rlzoo.Spaces(Box(0, 99, (1,)), Discrete(2))
    spaces = {"a": own, "b": own} | ({} if shared else {"c": rlzoo.Spaces(UNIT, UNIT)})
    network = MLP((3,), initializer="fan_in")
    mappo = MAPPO(value_network=network, shared_critic=shared).with_spaces(Team.of(spaces))
    weights, count = mappo.init(KEY)["params"]["value"], len(spaces)
    groups = [tf.repeat(random.normal(KEY, [1, g.size, 1]), count, 0) for g in mappo.spaces.groups]
    each = tf.eye(count, dtype=tf.bool)
    then = tf.linalg.diag_part(mappo.value(weights, {"groups": groups, "present": each})[..., 0])
    # The vectors are learnt too, where they come from a memory or an encoder.
    weights = weights, groups

    def carried(learnt):
        x = {"groups": learnt[1], "present": ~each, "apart": each}
        return tf.linalg.diag_part(mappo.value(learnt[0], x)[..., 0])

    def loss(weights):
        return tf.reduce_sum(carried(weights))

    assert_allclose(carried(weights), then, atol=1e-6)
    slope = tf.function(
        lambda w: gradients.gradient(lambda w: (loss(w), ()), w)[0], autograph=False
    )
    assert_gradient(loss, weights, slope(weights))


def test_a_learners_batch_credits_the_rows_that_an_agent_waits_in():
    team = Team.of(dict.fromkeys("ab", rlzoo.Spaces(UNIT, Discrete(2))))
    ippo, blank = IPPO(gae_lambda=1, **RAW).with_spaces(team), np.zeros((6, 1))
    rows = {"observation": blank, "next_observation": blank, "action": [0] * 6}
    rows["terminated"] = [0, 0, 0, 0, 1, 0]
    batch = {
        "a": {**rows, "alive": [1, 0, 1, 0, 1, 0], "reward": [0, np.nan, 0, 0, 1, 9]},
        "b": {**rows, "alive": [0, 1, 0, 1, 0, 0], "reward": [0, 0, 0, 0, -1, 9]},
    }
    state, feed = ippo.by_hand.feed_from(ippo.init(KEY), joint_steps(team, batch))
    _, samples, _ = ippo.estimate(state, {**feed, "progress": 0.0})
    returns = samples["target"].numpy()[..., 0].T[samples["moved"].numpy().T]
    assert_allclose(returns, [0.81, 0.9, 1, -0.9, -1], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [IPPO, MAPPO])
def test_a_game_is_learnt_when_every_paid_move_is_carried_and_resumes_exactly(kind):
    networks = dict.fromkeys(["policy_network", "value_network"], MLP(()))
    algorithm = kind(sampler=Rollouts(32, 1), learning_rate=0.03, epochs=2, **networks)
    trainer = started(algorithm, Errands)
    for _ in range(203):
        trainer.iterate()
    snapshot = trainer.snapshot()

    def finish():
        return [trainer.iterate().metrics for _ in range(2)][-1], trees.digest(tensors(trainer))

    metrics, state = finish()
    assert min(np.mean(metrics[f"episode/return/{agent}"]) for agent in "ab") > 0.85
    trainer.close()
    trainer.start(snapshot)
    assert finish() == (metrics, state)


@pytest.mark.slow
def test_scores_hold_every_reward_even_of_one_that_never_moves():
    steps = ("b", {"b": 2}), ("a", {"a": 1}), ("", {"a": -1, "b": 1, "c": 6, "d": 0}, ALL)
    env = functools.partial(Script, "a", *steps, agents="abcd")
    algorithm = IPPO(sampler=Rollouts(1, 3), epochs=1)
    run = rlzoo.train(algorithm=algorithm, env=env, total_steps=3, eval_episodes=1, compile=False)
    for source in ("episode", "eval"):
        scores = {key: x for key, x in run.metrics.items() if key.startswith(f"{source}/return")}
        assert list(dict(sorted(scores.items())).values()) == [3, 0, 3, 6]


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
def test_maddpg_refuses_turns(workers):
    algorithm = MADDPG(sampler=Rollouts(1, 5, workers), buffer=Replay(8))
    with (
        contextlib.closing(started(algorithm, Errands, compile=False)) as trainer,
        pytest.raises(rlzoo.UsageError, match=r"waited for its turn.*ippo or mappo"),
    ):
        trainer.iterate()

"""Environments of several agents, from their spaces through rollouts to a loaded policy."""

import functools
import json

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given
from hypothesis import strategies as st
from marks import exhaustive
from mpe2 import simple_speaker_listener_v4
from numpy.testing import assert_allclose, assert_array_equal
from team_toys import UNIT, AnyTeam, KeyedShifts, Shifts
from toys import KEY, assert_same_run, rows, started, stop_at, tensors, watched

import rlzoo
from rlzoo.algorithms.ippo import IPPO
from rlzoo.algorithms.maddpg import MADDPG
from rlzoo.algorithms.mappo import MAPPO
from rlzoo.algorithms.matd3 import MATD3
from rlzoo.buffers import PrioritizedReplay, Replay
from rlzoo.compiled import SpeakerListener, Spread, Tag
from rlzoo.environments.factory import as_python, make_env
from rlzoo.maths import trees
from rlzoo.networks import MLP
from rlzoo.samplers import Rollouts
from rlzoo.samplers.episodes import EpisodeTally, Purpose, episode_seed

TINY = {"policy_network": MLP((4,)), "critic_network": MLP((4,)), "batch_size": 8}
TINY_PPO = {"policy_network": MLP((4,)), "value_network": MLP((4,)), "epochs": 1}
RELAY = {"a": (0, 2, True), "b": (0, 4, False), "c": (4, 5, True), "never": (9, 10, True)}


def joint(make, *wrappers):
    return make_env(make, {}, wrappers)


def play(env):
    """The observation's `alive`, then the reward and both flags, of each step of an episode."""
    observation, steps = env.reset(seed=0)[0], []
    while not steps or not np.all(steps[-1][2] | steps[-1][3]):
        after, *outcome, _ = env.step(env.action_space.sample())
        steps.append((observation["alive"], *outcome))
        observation = after
    return [np.array(column).astype(int).T.tolist() for column in zip(*steps, strict=True)]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Shifts, KeyedShifts])
def test_agents_leave_early_and_join_late(kind):
    make, made = watched(functools.partial(kind, shifts=RELAY))
    trainer = started(MADDPG(sampler=Rollouts(1, 10), buffer=Replay(10), **TINY), make)
    metrics = trainer.iterate().metrics
    steps = tf.nest.map_structure(lambda x: x[:, 0], tensors(trainer, "buffer0")["steps"])
    alive = steps["observation"]["alive"] > 0
    assert alive[:5].T.tolist() == [[1, 1, 0, 0, 0], [1, 1, 1, 1, 0], [0, 0, 0, 0, 1], [0] * 5]
    # c is paid on the step that brings it in, too.
    assert np.argwhere(steps["reward"] != alive).tolist() == [[3, 2], [8, 2]]
    assert steps["first"].tolist() == [True, False, False, False, False] * 2
    assert (steps["terminated"] & alive)[:5].nonzero()[0].tolist() == [1, 4]
    assert np.argwhere(steps["truncated"]).tolist() == [[3, 1], [8, 1]]
    # b's last step keeps its final observation, to bootstrap from.
    assert not steps["terminated"][3, 1]
    assert steps["next_observation"]["groups"][0][3, 1] == 4
    by_agent = {f"episode/return/{a}": [value] * 2 for a, value in {"a": 2, "b": 4, "c": 2}.items()}
    assert metrics == {"episode/return": [8 / 3] * 2, "episode/length": [5, 5], **by_agent}
    received = getattr(made()[0], "env", made()[0]).received
    assert ["".join(sorted(actions)) for actions in received[:5]] == ["ab", "ab", "b", "b", "c"]


@pytest.mark.parametrize("marks_each", [False, True])
def test_a_legacy_environment_with_plain_dicts_and_four_results(marks_each):
    class Old:
        def __init__(self):
            self.observation_space = {"a": UNIT, "b": UNIT}
            self.action_space = {"a": Discrete(2), "b": Discrete(2)}

        def reset(self):
            self.time = 0
            return {"a": [0], "b": [0]}

        def step(self, actions):
            self.time += 1
            done = {"a": self.time == 1, "__all__": self.time == 3}
            mark = {"TimeLimit.truncated": self.time == 3}
            return {a: [0] for a in actions}, 5, done, {"b": mark} if marks_each else mark

    alive, reward, terminated, truncated = play(joint(Old))
    assert alive == [[1, 0, 0], [1, 1, 1]] and reward == [[5, 0, 0], [5, 5, 5]]
    assert terminated == [[1, 1, 1], [0, 0, 0]] and truncated == [[0, 0, 0], [0, 0, 1]]


def test_a_keyed_agent_may_be_flagged_while_absent_and_may_come_back():
    class Rota(KeyedShifts):
        def reset(self, *, seed=None, options=None):
            self.rota = iter(["a", "ab", "a", "ab", "a"])
            return {"a": [0]}, {}

        def step(self, action):
            there = next(self.rota, "")
            return {a: [0] for a in there}, 1, {a: a not in there for a in "ab"}, False, {}

    assert play(joint(Rota))[0] == [[1] * 6, [0, 0, 1, 0, 1, 0]]


def test_wrappers_get_the_environments_own_interface():
    limit = functools.partial(gymnasium.wrappers.TimeLimit, max_episode_steps=3)
    assert play(joint(KeyedShifts, limit))[3] == [[0, 0, 0], [0, 0, 1]]

    def doubled(env):
        env.pay = dict.fromkeys(env.possible_agents, 2)
        return env

    assert play(joint(Shifts, doubled))[1] == [[2, 2, 0, 0], [2, 2, 2, 2]]


@given(st.data())
def test_returns_by_agent_do_not_depend_on_how_steps_are_divided(data):
    generator = np.random.default_rng(data.draw(st.integers(0, 999)))
    alive, done = generator.random((12, 2, 3)) < 0.5, generator.random((12, 2)) < 0.3
    alive[..., 0] = True
    rewards = generator.integers(-5, 5, alive.shape) * alive
    cuts = sorted(data.draw(st.sets(st.integers(1, 11))))
    tally, found, expected = EpisodeTally(2, "xyz"), [], []
    for piece in zip(*(np.split(array, cuts) for array in (rewards, done, alive)), strict=True):
        found += tally.add(*piece).get("episode/return/y", [])
    for time, env in np.argwhere(done):
        start = max(np.flatnonzero(done[:time, env]) + 1, default=0)
        if alive[start : time + 1, env, 1].any():
            expected.append(rewards[start : time + 1, env, 1].sum())
    assert found == expected


@pytest.mark.slow
def test_an_n_step_window_stops_where_any_agent_does():
    shifts = {"a": (0, 2, False), "b": (0, 4, True)}
    buffer = Replay(8, n_step=3)
    trainer = started(MADDPG(sampler=Rollouts(1, 8), buffer=buffer, **TINY), lambda: Shifts(shifts))
    trainer.iterate()
    held = tf.nest.map_structure(tf.constant, tensors(trainer, "buffer0"))
    sample = buffer.sample(held, KEY, size=64, gamma=0.9, progress=0.0)
    first = trees.take(sample, np.flatnonzero(sample["index"] == 0)[0])
    assert_allclose(first["reward"], [1.9, 1.9])
    assert_allclose(first["discount"], 0.81)
    assert first["next_observation"]["groups"][0].numpy().tolist() == [[2], [2]]
    assert not first["terminated"].numpy().any()


ODD = {
    7: (Dict(z=Discrete(3, start=5), a=Box(1, 2, (2, 2))), Box(np.float32([0, -5]), 5)),
    3: (Tuple([MultiBinary(2), UNIT]), MultiDiscrete([2, 4], start=[-1, 25])),
    5: (Dict(z=Discrete(3, start=5), a=Box(1, 2, (2, 2))), Box(np.float32([0, -5]), 5)),
    1: (MultiDiscrete([2, 3]), MultiBinary([2, 2])),
    0: (Box(0, 255, (2,), np.uint8), Discrete(3, start=-1)),
    2: (UNIT, Box(0.1, 0.7, (2, 3), np.float64)),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "algorithm",
    [
        MATD3(sampler=Rollouts(2, 8), warmup_steps=16, normalize=True, **TINY),
        MAPPO(sampler=Rollouts(2, 8), **TINY_PPO),
    ],
    ids=["matd3", "mappo"],
)
def test_agents_with_all_kinds_of_spaces_train_and_load(algorithm):
    run = rlzoo.train(algorithm=algorithm, env=lambda: AnyTeam(ODD), total_steps=32, eval_every=0)
    assert [run.metrics[f"episode/return/{agent}"] for agent in ODD] == [1, 2, 3, 4, 5, 6]
    policy, env = rlzoo.load_policy(run), AnyTeam(ODD)
    observations, _ = env.reset(seed=0)
    while env.agents:
        actions = policy({agent: observations[agent] for agent in reversed(env.agents)})
        assert actions.keys() == set(env.agents)
        observations, *_ = env.step(actions)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "env"),
    [
        (
            MATD3(
                sampler=Rollouts(2, 7),
                buffer=PrioritizedReplay(100, n_step=2),
                warmup_steps=20,
                normalize=True,
                **TINY,
            ),
            "mpe2.simple_speaker_listener_v4:parallel_env",
        ),
        exhaustive(
            IPPO(sampler=Rollouts(2, 7), shared_policy=True, **TINY_PPO), "rlzoo.compiled:Spread"
        ),
    ],
    ids=["matd3", "ippo"],
)
def test_resume_is_exact_in_mid_episode(algorithm, env, caplog):
    settings = {"algorithm": algorithm, "env": env, "total_steps": 140, "eval_every": 0}
    rlzoo.train(run_dir="whole", **settings)
    assert rlzoo.train(run_dir="broken", callbacks=[stop_at(70)], **settings).step == 70
    rlzoo.resume("broken")
    assert_same_run("whole", "broken")
    assert "not exact" not in caplog.text


@pytest.mark.slow
def test_evaluation_and_the_loaded_policy_agree_on_real_mpe2(command):
    env = "mpe2.simple_speaker_listener_v4:parallel_env"
    bindings = ["--gin_param", "Rollouts.steps = 5", "--gin_param", "train.eval_episodes = 1"]
    flags = ["--algorithm", "ippo", "--env", env, "--total_steps", 40, "--run_dir", "run"]
    assert command("train", *flags, *bindings)[0] == 0
    assert "eval/return/listener_0" in rows("run")[0]
    result = json.loads(command("evaluate", "run", "--episodes", 1, "--json")[1])

    policy, env, total = rlzoo.load_policy("run"), simple_speaker_listener_v4.parallel_env(), 0
    observations, _ = env.reset(seed=episode_seed(Purpose.FINAL_EVALUATION, 0, 0))
    policy.reset()
    while env.agents:
        observations, rewards, *_ = env.step(policy(observations))
        total += rewards["speaker_0"]
    assert result["returns"] == [pytest.approx(total)]
    assert result["mean_return_by_agent"] == pytest.approx(
        {"speaker_0": total, "listener_0": total}
    )

    for given_, message in [
        (np.zeros(3), "dict of observations by agent: speaker_0, listener_0"),
        ({"speaker0": np.zeros(3)}, "Did you mean 'speaker_0'"),
        ({"listener_0": np.zeros(3)}, r"For listener_0, .* has shape \(3,\)"),
        ({"speaker_0": [0, np.nan, 0]}, "nan in 'observation' of speaker_0"),
    ]:
        with pytest.raises(rlzoo.UsageError, match=message):
            policy(given_)
    status, _, errors = command("evaluate", "run", "--env", "rlzoo.compiled:Spread")
    assert status == 2 and "cannot act in agent_0, agent_1, agent_2" in errors


def state_of(twin, world):
    """A twin's state for an mpe2 world."""
    movers = [agent for agent in world.agents if agent.movable]
    state = {
        "position": [agent.state.p_pos for agent in movers],
        "velocity": [agent.state.p_vel for agent in movers],
        "landmarks": [landmark.state.p_pos for landmark in world.landmarks],
    }
    if isinstance(twin, SpeakerListener):
        state["goal"] = [[landmark is world.agents[0].goal_b for landmark in world.landmarks]]
        state["message"] = [world.agents[0].state.c]
    return {key: tf.constant(np.float32([value])) for key, value in state.items()}


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize(
    "make", [Spread, functools.partial(Spread, N=5, local_ratio=0.2), SpeakerListener, Tag]
)
def test_twins_follow_mpe2_step_by_step(make, continuous):
    twin = make(continuous_actions=continuous, max_cycles=60)
    env, rewards = as_python(twin), []
    step = tf.function(
        lambda *inputs: (x := twin.step(*inputs), twin.observe(x[0])), autograph=False
    )
    env.action_space.seed(0)
    for seed in range(4):
        env.reset(seed=seed)
        # A crowded start, so that there are collisions, and then far enough to leave the field.
        for agent in env.unwrapped.world.agents[seed // 2 :]:
            agent.state.p_pos *= 0.15 if seed % 2 else 1.2
        for time in range(1, 61):
            action, state = env.action_space.sample(), state_of(twin, env.unwrapped.world)
            batch = tuple(tf.cast([x], tf.float32 if continuous else tf.int32) for x in action)
            (_, reward, terminated), seen = step(state, batch, KEY)
            expected, expected_reward, ended, cut, _ = env.step(action)
            for ours, theirs in zip(seen["groups"], expected["groups"], strict=True):
                assert_allclose(ours[0], theirs, atol=2e-4)
            assert_allclose(reward[0], expected_reward, atol=1e-4, rtol=1e-5)
            assert_array_equal(terminated[0], ended)
            assert cut.all() == (time == twin.max_episode_steps)
            rewards.append(expected_reward)
    assert isinstance(twin, SpeakerListener) or np.ptp(rewards, axis=1).max() > 0.1


@pytest.mark.parametrize("make", [Spread, SpeakerListener, Tag])
def test_twins_start_as_mpe2_does(make):
    twin = make()
    env = as_python(twin)
    theirs = zip(*(env.reset(seed=seed)[0]["groups"] for seed in range(1500)), strict=True)
    for ours, seen in zip(twin.observe(twin.reset(KEY, 20_000))["groups"], theirs, strict=True):
        assert_allclose(np.mean(ours, 0), np.mean(seen, 0), atol=0.08)
        assert_allclose(np.std(ours, 0), np.std(seen, 0), rtol=0.05, atol=1e-5)


LISTENER = "--env mpe2.simple_speaker_listener_v4:parallel_env"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (f"--algorithm ppo {LISTENER}", ["speaker_0, listener_0", "mappo, matd3, qmix, vdn."]),
        ("--algorithm maml --env rlzoo.compiled:Spread", ["agent_0", "ippo, maddpg"]),
        ("--algorithm mappo --env CartPole-v1", ["several agents", "dqn, ", "ppo, "]),
        (
            f"--algorithm maddpg {LISTENER} --gin_param MADDPG.shared_policy=True",
            ["shared_policy needs agents with equal spaces", "speaker_0 (", "listener_0 ("],
        ),
        (
            "--algorithm mappo --env rlzoo.compiled:Tag --gin_param MAPPO.shared_critic=True",
            ["shared_critic", "adversary_0, adversary_1, adversary_2 (", "agent_0 ("],
        ),
        ("--algorithm maddpg --env mpe2.simple_spread_v4:env", ["AEC", "parallel_env"]),
        (f"--algorithm maddpg {LISTENER} --gin_param MADDPG.normalize={{'x':True}}", ["'reward'"]),
    ],
)
def test_what_does_not_fit_is_refused(command, arguments, words):
    status, _, errors = command("train", *arguments.split())
    assert status == 2 and all(word in errors for word in words), errors


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"actions": {"b": Box(0, np.inf, (1,))}}, rlzoo.UsageError, "of b lacks a bound"),
        ({"actions": {"b": Tuple([UNIT, Box(0, np.inf)])}}, rlzoo.UsageError, "of b lacks a bound"),
        ({"actions": {"b": gymnasium.spaces.Text(3)}}, rlzoo.UsageError, "For b: .*Text"),
        ({"rewards": {"b": np.nan}}, rlzoo.RunError, "step 1, returned nan as the reward of b"),
        ({"rewards": {"b": None}}, rlzoo.UsageError, "b acted, so its reward must be one number"),
        ({"shifts": {"a": (1, 2, True)}}, rlzoo.UsageError, "no agents after its reset"),
        ({"shifts": {(1, 2): (0, 2, True)}}, rlzoo.UsageError, "text or a whole number"),
    ],
)
def test_a_faulty_environment_is_named_by_agent(change, error, message):
    algorithm = MADDPG(sampler=Rollouts(1, 4), buffer=Replay(8), **TINY)
    with pytest.raises(error, match=message):
        rlzoo.train(algorithm=algorithm, env=lambda: Shifts(**change), compile=False)


def test_an_action_space_that_an_algorithm_lacks_is_named_by_agent():
    choosing = type("Choosing", (MADDPG,), {"action_spaces": (gymnasium.spaces.Discrete,)})
    with pytest.raises(rlzoo.UsageError, match=r"cannot act in .* of b"):
        started(choosing(), lambda: Shifts(actions={"b": UNIT}))


@pytest.mark.slow
def test_the_kit_checks_environments_of_several_agents():
    for env in ("mpe2.simple_tag_v4:parallel_env", Spread, lambda: KeyedShifts(shifts=RELAY)):
        assert rlzoo.check_env(env).passed
    report = rlzoo.check_env(lambda: Shifts({"a": (0, 2, True), "b": (0, 101, True)}))
    assert "'observation' of b held 100" in str(report) and not report.passed

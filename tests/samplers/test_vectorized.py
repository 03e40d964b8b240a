import functools

import gymnasium
import numpy as np
import pytest
from feature_toys import Doors
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import NormalizeReward, vector
from numpy.testing import assert_array_equal
from toys import Counter, Probe, assert_same_run, counter, started, stop_at, tensors

import rlzoo
from rlzoo import UsageError
from rlzoo.algorithms.dqn import DQN
from rlzoo.algorithms.ppo import PPO
from rlzoo.environments.pools import Pool
from rlzoo.networks import MLP
from rlzoo.samplers import Rollouts

each_mode = pytest.mark.parametrize("mode", list(AutoresetMode))


def counters(mode, lengths=(2, 5)):
    copies = [counter(length=n, terminates=n == 2, reward=float(n)) for n in lengths]
    return functools.partial(SyncVectorEnv, copies, copy=False, autoreset_mode=mode)


def rollouts(env, count, steps=4, **settings):
    """All of them as [env, time], and all their metrics."""
    trainer = started(Probe(sampler=Rollouts(1, steps)), env, compile=False, **settings)
    batches, metrics = [], {}
    for _ in range(count):
        for name, values in trainer.iterate().metrics.items():
            metrics.setdefault(name, []).extend(values)
        batches.append(tensors(trainer, "buffer0"))
    return {
        key: np.concatenate([x[key] for x in batches]).squeeze().T for key in batches[0]
    }, metrics


@each_mode
def test_each_mode_gives_every_real_step_in_order_and_no_other(mode):
    steps, metrics = rollouts(counters(mode), 5, log_info=("nested/twice",))
    lengths = np.array([[2], [5]])
    count = np.arange(20) % lengths
    assert_array_equal(steps["observation"], count)
    assert_array_equal(steps["next_observation"], count + 1)
    assert_array_equal(steps["memory"], count + 1)
    assert_array_equal(steps["reward"], np.broadcast_to(lengths, count.shape))
    assert_array_equal(steps["first"], count == 0)
    assert_array_equal(steps["terminated"], [count[0] == 1, np.zeros(20)])
    assert_array_equal(steps["truncated"], [np.zeros(20), count[1] == 4])
    assert {*zip(metrics["episode/length"], metrics["episode/return"], strict=True)} == {
        (2, 4),
        (5, 25),
    }
    assert {*metrics["info/nested/twice"]} == {2, 4, 6, 8, 10}


def test_a_copy_that_gets_far_ahead_loses_its_lead_and_starts_its_memory_anew():
    steps, _ = rollouts(counters(AutoresetMode.NEXT_STEP, (2, 10_000)), 12, steps=32)
    seen, first = steps["observation"][1], steps["first"][1]
    gaps = np.flatnonzero(np.diff(seen) != 1) + 1
    assert len(gaps) and (gaps % 32 == 0).all() and np.diff(seen).max() < 2 * 64
    assert_array_equal(np.flatnonzero(first), [0, *gaps])
    assert_array_equal(steps["memory"][1] == 1, first)
    assert_array_equal(steps["next_observation"][1], seen + 1)


@pytest.mark.slow
@each_mode
def test_masks_are_heeded_in_training_and_evaluation(mode):
    """The doors refuse a forbidden action."""
    env = functools.partial(SyncVectorEnv, [Doors] * 3, autoreset_mode=mode)
    dqn = DQN(network=MLP(()), warmup_steps=30, sampler=Rollouts(3, 10), updates_per_step=0.04)
    run = rlzoo.train(algorithm=dqn, env=env, total_steps=90, eval_every=90, compile=False)
    assert run.finished and run.metrics["eval/return"] > 0


def test_evaluation_plays_whole_episodes_of_every_copy():
    env = counters(AutoresetMode.DISABLED)
    run = rlzoo.train(algorithm=Probe(), env=env, total_steps=8, eval_every=0, compile=False)
    assert set(rlzoo.evaluate(run, 12, env=env).returns) == {4, 25}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
def test_subprocesses_are_taken_unless_they_would_lose_final_observations():
    subprocesses = functools.partial(AsyncVectorEnv, [Counter] * 2, context="fork")
    steps, _ = rollouts(subprocesses, 1)
    assert_array_equal(steps["next_observation"], [[1, 2, 1, 2]] * 2)
    with pytest.raises(UsageError, match="whose copies reuse their arrays"):
        rollouts(functools.partial(subprocesses, autoreset_mode="SameStep"), 1)


def cart_poles():
    return gymnasium.make_vec("CartPole-v1", 8)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*precision lowered")
@pytest.mark.parametrize("env", [cart_poles, "envpool:CartPole-v1"])
def test_ppo_learns_repeats_itself_and_says_that_a_resume_is_not_exact(env, caplog):
    ppo = PPO(sampler=Rollouts(8, 64), batch_size=128, learning_rate=3e-3, epochs=4)
    run = functools.partial(rlzoo.train, algorithm=ppo, env=env, total_steps=8_000, eval_every=0)
    first, second = (run(callbacks=[stop_at(1_000)]) for _ in range(2))
    assert_same_run(first, second)
    assert run(seed=1, callbacks=[stop_at(1_000)]).metrics != first.metrics
    assert rlzoo.resume(first, callbacks=[]).finished
    assert "cannot be replayed. Its copies start new episodes" in caplog.text
    scores = [rlzoo.evaluate(first, 4) for _ in range(2)]
    assert scores[0] == scores[1] and scores[0].mean_return > 150


def test_the_check_asks_a_vector_environment_to_repeat_itself_and_not_to_resume():
    report = rlzoo.check_env(cart_poles)
    assert report.passed and "A resume starts its copies' episodes anew" in str(report)


@pytest.mark.slow
def test_envpool_is_not_taken_for_gymnasium():
    trainer = started(Probe(sampler=Rollouts(3, 2)), "envpool:Pong-v5", compile=False)
    trainer.iterate()
    assert tensors(trainer, "buffer0")["observation"].shape == (2, 3, 4, 84, 84)


def test_ales_own_vector_is_taken_only_with_its_true_rewards():
    pongs = functools.partial(gymnasium.make_vec, "ale_py:ALE/Pong-v5", 1)
    with pytest.raises(UsageError, match="make_vec with reward_clipping=False"):
        started(Probe(), pongs, compile=False)
    trainer = started(Probe(), pongs, env_kwargs={"reward_clipping": False}, compile=False)
    assert trainer.iterate().step == 4


def declaring(mode, real=AutoresetMode.SAME_STEP):
    class Declared(gymnasium.vector.VectorEnv):
        def __init__(self):
            vars(self).update(vars(inner := counters(real)()), reset=inner.reset, step=inner.step)
            del self.autoreset_mode
            self.metadata = {"autoreset_mode": mode}

    return Declared


class WithMethod(Counter):
    def action_masks(self):
        return [True, False]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": declaring(None)}, "does not say how it resets"),
        ({"env": declaring(AutoresetMode.NEXT_STEP)}, "NEXT_STEP, but .*as under SAME_STEP"),
        ({"env": declaring("SameStep", AutoresetMode.NEXT_STEP)}, r"without info\['final_obs'\]"),
        ({"env": lambda: vector.NormalizeObservation(cart_poles())}, "normalize_observations"),
        ({"env": lambda: SyncVectorEnv([lambda: NormalizeReward(Counter())])}, "NormalizeReward"),
        ({"env": lambda: SyncVectorEnv([WithMethod])}, "a method action_masks"),
        ({"env": functools.cache(cart_poles)}, "must make a new environment each time"),
        ({"env": cart_poles, "algorithm": Probe(sampler=Rollouts(workers=2))}, "Rollouts.workers"),
        ({"env": "envpool:CartPol-v1"}, "EnvPool has no environment.*CartPole-v1"),
        ({"env": "envpool:Pong-v5", "env_kwargs": {"reward_clip": True}}, "falsify scores"),
        ({"env": "envpool:Pong-v5", "env_kwargs": {"frameskip": 1}}, "cannot take these"),
        ({"env": "envpool:Pong-v5", "wrappers": [NormalizeReward]}, "cannot take train.wrappers"),
    ],
)
def test_what_would_give_a_wrong_result_is_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        rlzoo.train(**{"algorithm": Probe(), **settings}, total_steps=16, compile=False)


@pytest.mark.slow
def test_on_envpool_breakout_goes_on_after_a_lost_life_without_the_policys_fire():
    pool = Pool("Breakout-v5")
    pool.num_envs, ended = 2, np.zeros(2, bool)
    pool.reset(seed=0)
    for _ in range(300):
        _, _, terminated, _, infos = pool.step(np.zeros(2, int))
        assert (infos["lives"][terminated] == 0).all()
        ended |= terminated
    assert ended.all() and not Pool("MsPacman-v5")._serves

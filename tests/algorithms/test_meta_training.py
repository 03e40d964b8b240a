"""Meta-learners as users meet them: learning, evaluating, adapting, resuming, and mistakes."""

import functools
import json
import logging
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box
from toys import Lever, assert_same_run, rows, saved_tensors, started, stop_at

import rlzoo
from rlzoo import compiled
from rlzoo.algorithms.promp import ProMP
from rlzoo.networks import MLP, SmallCNN
from rlzoo.samplers import MetaSampler

TINY = ["MetaSampler.tasks = 2", "MetaSampler.episodes = 2", "MLP.hidden = ()"]
EAGER = [*TINY, "train.compile = False", "train.total_steps = 1", "train.eval_every = 0"]


@pytest.fixture(scope="module")
def lever_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lever")
    settings = {"algorithm": "maml", "env": "toys:Lever", "log_info": ["sign"]}
    return rlzoo.train(run_dir=folder, total_steps=60_000, **settings).run_dir


def test_maml_learns_to_adapt_and_logs_each_round(lever_run):
    first, *_, last = rows(lever_run)
    assert abs(float(last["episode/return_0"])) < 1 and "info/sign" in last
    assert float(last["episode/return_1"]) > max(float(first["episode/return_1"]) + 1, 2.5)
    assert last["episode/return"] == last["episode/return_1"]
    assert float(last["eval/return_1"]) > float(last["eval/return_0"]) + 1


@pytest.mark.slow
def test_evaluation_counts_tasks_repeats_and_changes_nothing(lever_run, command):
    before = {path: path.read_bytes() for path in Path(lever_run).rglob("*") if path.is_file()}
    status, output, _ = command(
        "evaluate", lever_run, "--episodes=23", "--adaptation_steps=2", "--json"
    )
    result = json.loads(output)
    by_step = result["mean_return_by_adaptation_step"]
    assert status == 0 and len(result["returns"]) == 23 and len(by_step) == 3
    assert result["mean_return"] == by_step[-1] == pytest.approx(np.mean(result["returns"]))
    assert rlzoo.evaluate(lever_run, 23).mean_return_by_adaptation_step == by_step[:2]
    assert rlzoo.evaluate(lever_run, 23, adaptation_steps=0).mean_return == by_step[0]
    assert rlzoo.evaluate(lever_run, 23, seed=1).mean_return != by_step[1]
    assert all(path.read_bytes() == content for path, content in before.items())


@pytest.mark.parametrize(("side", "sign"), [("left", -1), ("right", 1)])
def test_adapt_gives_a_policy_for_one_task(lever_run, side, sign):
    policy = rlzoo.adapt(lever_run, {"side": side}, 2)
    assert sign * policy([1.0])[0] > 0.9
    before, _, after = policy.mean_return_by_adaptation_step
    assert after > before + 1
    assert abs(rlzoo.load_policy(lever_run)([1.0])[0]) < 0.9


def test_adapt_takes_the_number_of_episodes(lever_run):
    steps = []

    class Counted(Lever):
        max_episode_steps = 3

        def step(self, action):
            steps.append(action)
            return super().step(action)

    rlzoo.adapt(lever_run, {"side": "left"}, episodes=7, env=Counted, compile=False)
    assert len(steps) == 2 * 7 * 3
    with pytest.raises(rlzoo.UsageError, match="Pass episodes"):
        rlzoo.adapt(lever_run, {"side": "left"}, eval_episodes=7)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "discrete", "steps"),
    [("e-maml", True, 160_000), ("dice", False, 100_000), ("promp", True, 100_000)],
)
def test_the_others_learn_to_adapt(name, discrete, steps):
    env = functools.partial(Lever, discrete)
    run = rlzoo.train(algorithm=name, env=env, total_steps=steps, eval_every=0, log_every=1)
    first, *later = (float(row["episode/return_1"]) for row in rows(run))
    assert later[-1] > max(first + 0.5, 2.5)
    assert min(later[np.argmax(np.greater(later, 2.8)) :]) > 2.5 or max(later) <= 2.8


class Sides(Lever):
    """Only a picture shows which way the lever lies. Chance earns 0, and the best 3."""

    observation_space = Box(0, 255, (20, 20, 1), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset()
        return self.show(), {}

    def step(self, action):
        _, *outcome = super().step(action ^ self.side)
        return self.show(), *outcome

    def show(self):
        self.side = np.random.randint(2)
        return np.full((20, 20, 1), 255, np.uint8) * (np.arange(20) // 10 == self.side)[:, None]


@pytest.mark.slow
def test_a_policy_learns_to_adapt_through_its_image_encoder():
    networks = {"image_encoder": SmallCNN(16), "policy_network": MLP(())}
    learner = ProMP(sampler=MetaSampler(4, 6), epochs=2, learning_rate=3e-3, **networks)
    trainer = started(learner, functools.partial(Sides, discrete=True))
    returns = [np.mean(trainer.iterate().metrics["episode/return_1"]) for _ in range(30)]
    assert np.mean(returns[-10:]) > 2.7


@pytest.mark.slow
def test_a_compiled_run_resumes_exactly():
    bindings = [*TINY, "ProMP.inner_kl_target = 1e-3", "ProMP.learn_inner_rates = True"]
    settings = {"algorithm": "promp", "env": "rlzoo.compiled:Corners", "total_steps": 8_000}
    settings |= {"eval_episodes": 2}
    whole = rlzoo.train(gin_param=bindings, **settings)
    part = rlzoo.train(gin_param=bindings, callbacks=[stop_at(3_000)], **settings)
    assert saved_tensors(part).keys() == saved_tensors(whole).keys() and not part.finished
    assert_same_run(whole, rlzoo.resume(part))
    with pytest.raises(rlzoo.UsageError, match="task"):
        rlzoo.adapt(whole, (1, 2, 3))
    assert len(rlzoo.adapt(whole, (2, -2)).mean_return_by_adaptation_step) == 2


class TooFew(Lever):
    def sample_tasks(self, n):
        return super().sample_tasks(1)


class NoCount(Lever):
    def sample_tasks(self):
        return []


class OneRow(compiled.Navigation):
    def sample_tasks(self, key, count):
        return super().sample_tasks(key, 1)


@pytest.mark.parametrize(
    ("algorithm", "env", "binding", "words"),
    [
        ("maml", "CartPole-v1", "", "def sample_tasks(self, count)"),
        ("promp", "rlzoo.compiled:CartPole", "", "CompiledTasks"),
        ("maml", "test_meta_training:TooFew", "", "must return a list of"),
        ("maml", "test_meta_training:NoCount", "", "no sample_tasks(count)"),
        ("maml", "test_meta_training:OneRow", "", "tensors of 2 rows"),
        ("ppo", "toys:Lever", "PPO.sampler = @MetaSampler()", "meta-learner"),
        ("maml", "toys:Lever", "MAML.sampler = @Rollouts()", "MetaSampler"),
        ("maml", "toys:Lever", "MAML.estimator = 'lcv'", "lvc"),
        ("dice", "toys:Lever", "DiCE.processor = @MetaProcessor()", "DiceProcessor"),
        ("dice", "toys:Lever", "DiCE.estimator = 'lvc'", "estimator"),
        ("promp", "toys:Lever", "TrustRegion.max_kl = 0.1", "TrustRegion.max_kl"),
        (
            "maml",
            "toys:Lever",
            "MetaSampler.horizon = 1_000_000\nMetaSampler.tasks = 4_096\nMetaSampler.episodes = 99",
            "GB",
        ),
    ],
)
def test_mistakes_exit_2_and_leave_no_run(command, algorithm, env, binding, words):
    Path("run.gin").write_text("\n".join([*EAGER, binding]))
    status, _, errors = command(
        "train", "--gin_file=run.gin", f"--algorithm={algorithm}", f"--env={env}", "--run_dir=run"
    )
    assert status == 2 and words in errors and not Path("run/run.json").exists()


def test_only_meta_learners_adapt(command):
    run = rlzoo.train(algorithm="probe", env="CartPole-v1", total_steps=4, eval_every=0)
    status, _, errors = command("evaluate", run.run_dir, "--adaptation_steps=1")
    assert status == 2 and "meta-learner" in errors
    with pytest.raises(rlzoo.UsageError, match="no meta-learner"):
        rlzoo.adapt(run, 0)


@pytest.mark.slow
def test_a_reward_that_is_not_a_number_is_traced_to_its_step():
    class Broken(Lever):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, np.nan if self.time == 2 else reward, *rest

    with pytest.raises(rlzoo.RunError, match=r"Episode 0 of task 0, at its step 2, .*reward"):
        rlzoo.train(gin_param=[*EAGER, "MetaSampler.horizon = 3"], algorithm="maml", env=Broken)


@pytest.mark.slow
def test_unseeded_tasks_are_reported(caplog):
    class Task:
        def __init__(self):
            self.sign = np.random.default_rng().random()

    class Unseeded(Lever):
        def sample_tasks(self, n):
            return [Task() for _ in range(n)]

        def set_task(self, task):
            self.sign = task.sign

    with caplog.at_level(logging.WARNING):
        rlzoo.train(gin_param=EAGER, algorithm="maml", env=Unseeded)
    assert "self.np_random" in caplog.text
    assert not rlzoo.check_env(Unseeded).passed


@pytest.mark.slow
def test_the_check_of_a_family():
    class Forgetful(Lever):
        def reset(self, **options):
            self.sign = 1
            return super().reset(**options)

    class NoFamily(Forgetful):
        sample_tasks = None

    assert rlzoo.check_env(Lever).passed and "overwrite" not in str(rlzoo.check_env(Lever))
    assert "does reset overwrite the task" in str(rlzoo.check_env(Forgetful))
    assert rlzoo.check_env(NoFamily).passed
    assert rlzoo.check_env(compiled.Corners).results["tasks"][0]
    assert not rlzoo.check_env(OneRow).passed

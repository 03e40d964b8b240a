"""A family of tasks in worker processes gives what it gives in one, and fails as clearly."""

import contextlib
import dataclasses
import os
import threading

import numpy as np
import pytest
from gymnasium.wrappers import NormalizeReward
from meta_toys import Doors
from toys import started, tensors

import rlzoo
from rlzoo.algorithms.base.policy_steps import GradientStep
from rlzoo.algorithms.maml import MAML
from rlzoo.networks import MLP
from rlzoo.samplers import MetaSampler
from rlzoo.samplers.evaluation import Trial


@contextlib.contextmanager
def training(env, workers, timeout=600, **settings):
    """A task's three copies lie in two workers, and its last wave leaves two of them idle."""
    sampler = MetaSampler(3, 4, envs_per_task=3, workers=workers, worker_timeout=timeout)
    learner = MAML(sampler=sampler, policy_network=MLP(()), outer_step=GradientStep())
    with contextlib.closing(started(learner, env, compile=False, **settings)) as trainer:
        yield trainer


def evaluated(trainer, tasks):
    params = trainer.policy_params()
    evaluator = trainer.algorithm.evaluator(trainer.world, params, Trial(range(tasks), 5))
    with contextlib.closing(evaluator):
        return evaluator.run(params)


@pytest.mark.slow
def test_training_and_evaluation_are_those_of_one_process():
    @dataclasses.dataclass
    class Task:
        locked: int

    class Local(Doors):
        def sample_tasks(self, count):
            return [Task(**task) for task in super().sample_tasks(count)]

        def set_task(self, task):
            super().set_task(vars(task))

    def outcome(workers):
        settings = {"wrappers": (NormalizeReward,), "log_info": ("locked", "pid", "tensorflow")}
        with training(Local, workers, **settings) as trainer:
            metrics = [trainer.iterate().metrics for _ in range(2)][-1]
            where = [set(metrics.pop(f"info/{key}")) for key in ("pid", "tensorflow")]
            held = tensors(trainer), tensors(trainer, "buffer0")
            evaluation = evaluated(trainer, 4)
            assert (evaluation.info.pop("pid") == os.getpid()) == (not workers)
            assert evaluation.info.pop("tensorflow") == (not workers)
            return where, (metrics, *held, vars(evaluation))

    (_, alone), ((processes, tensorflow), shared) = outcome(0), outcome(2)
    np.testing.assert_equal(shared, alone)
    assert len(processes - {os.getpid()}) == 2 and tensorflow == {0}
    assert alone[-1]["cut_off"] and not alone[2]["valid"].all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda: os._exit(3), "exited with status 3"),
        (lambda: threading.Event().wait(), "gave no answer in 2 seconds"),
    ],
    ids=["exits", "hangs"],
)
def test_evaluation_is_guarded(fault, message):
    class Faulty(Doors):
        def sample_tasks(self, count):
            return fault() if count == 2 else super().sample_tasks(count)

    with (
        training(Faulty, 1, timeout=2) as trainer,
        pytest.raises(rlzoo.RunError, match=f"The evaluation's worker 0 of 1 {message}"),
    ):
        evaluated(trainer, 2)


@pytest.mark.slow
def test_what_workers_cannot_do_is_refused():
    class Locked(Doors):
        def sample_tasks(self, count):
            return [{"locked": 0, "key": threading.Lock()}] * count

    for env, message in [
        (Locked, "cannot pass between processes: cannot pickle"),
        ("rlzoo.compiled:Navigation", "cannot use MetaSampler.workers"),
    ]:
        with pytest.raises(rlzoo.UsageError, match=message), training(env, 1) as trainer:
            trainer.iterate()

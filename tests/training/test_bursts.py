import dataclasses
from pathlib import Path

import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from toys import Probe, started, tensors

import rlzoo
from rlzoo.algorithms.dqn import DQN
from rlzoo.algorithms.ppo import PPO
from rlzoo.buffers import PrioritizedReplay
from rlzoo.maths import trees
from rlzoo.networks import MLP
from rlzoo.samplers import Rollouts
from rlzoo.training.bursts import Burst

ENV = "rlzoo.compiled:CartPole"
# DQN's has a warm-up, a stage that is seldom due, and iterations with no update.
CASES = {
    "ppo": PPO(sampler=Rollouts(2, 4), epochs=2),
    "dqn": DQN(
        sampler=Rollouts(2, 4),
        buffer=PrioritizedReplay(64),
        network=MLP((4,)),
        batch_size=4,
        warmup_steps=20,
        target_period=20,
        updates_per_step=0.1,
    ),
}


def played(name, most):
    trainer, calls = started(CASES[name], ENV, total_steps=100), []
    while not trainer.finished:
        calls.append(trainer.iterate_many(most))
    return trainer, [len(call) for call in calls], [x for call in calls for x in call]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "lengths"), [("ppo", [5, 5, 3]), ("dqn", [3, 5, 5])])
def test_a_burst_ends_with_its_phase_and_its_length_changes_no_bit(name, lengths):
    (one, _, singly), (many, found, together) = played(name, 1), played(name, 5)
    assert found == lengths and singly == together and one.position == many.position
    assert trees.digest(one.snapshot()["tensors"]) == trees.digest(many.snapshot()["tensors"])


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_it_does_what_the_stages_do_one_by_one(name, monkeypatch):
    joined, _, together = played(name, 5)
    monkeypatch.setattr(Burst, "of", lambda stages: None)
    apart, lengths, singly = played(name, 5)
    assert lengths == [1] * 13 and joined.position == apart.position
    for ours, theirs in zip(together, singly, strict=True):
        assert ours.updates == theirs.updates and ours.metrics.keys() == theirs.metrics.keys()
        for key, values in theirs.metrics.items():
            assert_allclose(ours.metrics[key], values, atol=1e-4, err_msg=key)
    tf.nest.map_structure(
        lambda x, y: assert_allclose(x, y, atol=1e-5), tensors(joined), tensors(apart)
    )


@pytest.mark.slow
def test_rows_evaluations_and_pauses_come_at_their_own_steps():
    settings = {"algorithm": CASES["ppo"], "env": ENV, "total_steps": 400, "eval_episodes": 1}
    settings |= {"log_every": 100, "eval_every": 150}
    rlzoo.train(run_dir="slow", checkpoint_seconds=0, **settings)
    with rlzoo.start(run_dir="quick", **settings) as run:
        assert run.advance(60).step == 64
        run.advance(1000)
        assert [row["step"] for row in run.history] == [104, 152, 200, 304, 400]
    assert Path("quick/metrics.csv").read_text() == Path("slow/metrics.csv").read_text()


@dataclasses.dataclass(frozen=True)
class SpoilsTheThird(Probe):
    def optimize_policy(self, state, feed, key):
        count = state["updates"] + 1
        return {**state, "updates": count}, {"inverse": 1 / tf.cast(count - 3, tf.float32)}


def test_a_failure_is_that_of_its_own_iteration_and_nothing_after_it_can_be_saved():
    trainer = started(SpoilsTheThird(sampler=Rollouts(2, 4)), ENV)
    with pytest.raises(rlzoo.RunError, match="at step 24, in train/inverse"):
        trainer.iterate_many(10)
    assert not trainer.can_snapshot

"""Small changes to built-in algorithms, as the manual has plugins make them."""

import dataclasses
import re
from pathlib import Path

import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Discrete
from toys import KEY, Counter, fitted

import rlzoo
from rlzoo.algorithms.ppo import PPO
from rlzoo.core import registry
from rlzoo.networks import MLP
from rlzoo.samplers import Rollouts


@pytest.fixture
def munchausen(monkeypatch):
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))
    page = (Path(__file__).parents[2] / "docs/how-to/write-a-plugin.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], made := {"__name__": "__main__"})
    return made["MunchausenDQN"]


def test_munchausens_target_on_worked_numbers_with_masks(munchausen):
    dqn = munchausen(network=MLP(()), temperature=0.5, normalize_observations=False)
    dqn = fitted(dqn, Discrete(3), Box(-9, 9, (1,)))
    target = dqn.init(KEY)["target"]
    target["policy"]["network"][0].update(kernel=tf.zeros([1, 3]), bias=tf.constant([0.0, 5, 1]))
    batch = {
        **dict.fromkeys(("features", "next_features"), tf.zeros([3, 1])),
        "allowed": tf.constant([[True, False, True]] * 3),
        "next_allowed": tf.constant([[True, False, True]] * 2 + [[False] * 3]),
        "action": tf.constant([2, 0, 2]),
        "reward": tf.ones([3]),
        "discount": tf.fill([3], 0.9),
        "terminated": tf.constant([False, False, True]),
    }
    # The soft value is 0.5 ln(1 + e^2) = 1.063464. Less that, Q is -0.063464, and -1 once clipped.
    expected = [1 - 0.057118 + 0.957118, 1 - 0.9 + 0.957118, 1 - 0.057118]
    assert dqn.td_targets(None, target, batch).numpy().tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_munchausen_learns(munchausen):
    report = rlzoo.check_algorithm(munchausen())
    assert report.passed, report


@dataclasses.dataclass(frozen=True)
class Changed(PPO):
    def surrogate(self, ratio, advantages, clip_range):
        return 7 + 0 * ratio

    def loss(self, params, batch, progress):
        loss, logs = super().loss(params, batch, progress)
        size = tf.add_n([tf.nn.l2_loss(x) for x in tf.nest.flatten(params["policy"])])
        return loss + size, {**logs, "size": size}


def test_a_surrogate_and_an_extra_loss_are_used_and_logged():
    algorithm = Changed(sampler=Rollouts(1, 4), epochs=1, learning_rate=0.01)
    with rlzoo.start(algorithm=algorithm, env=Counter, total_steps=8, compile=False) as run:
        run.advance()
    first, second = run.history
    assert first["train/policy_loss"] == -7 and second["train/size"] < first["train/size"]

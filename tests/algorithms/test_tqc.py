import ast
import importlib
import re
import tomllib
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box
from toys import KEY, assert_gradient, fitted

import rlzoo
from rlzoo.maths import gradients, random
from rlzoo.networks import MLP

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "tqc"
# Two critics, one sample, three atoms.
ATOMS = [[[5.0, 1.0, 9.0]], [[2.0, 4.0, 3.0]]]


@pytest.fixture
def tqc(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    return importlib.import_module("rlzoo_tqc")


def tiny(tqc):
    network = MLP((4,), "tanh", "glorot")
    algorithm = tqc.TQC(
        policy_network=network, critic_network=network, critics=2, quantiles=3, dropped=1
    )
    algorithm = fitted(algorithm, Box(-1, 1, (2,)))
    batch = {
        "observation": [[0.5], [-1.0]],
        "action": [[0.3, -0.2], [-0.7, 0.9]],
        "reward": [1.0, 2.0],
        "next_observation": [[1.0], [0.2]],
        "terminated": [False, True],
        "discount": [0.5, 0.5],
        "weight": [1.0, 0.25],
    }
    return algorithm, algorithm.init(KEY), rlzoo.create_feed_dict(algorithm.feed_spec(), batch)


@pytest.mark.parametrize(
    ("dropped", "kept"), [(0, [1, 2, 3, 4, 5, 9]), (1, [1, 2, 3, 4]), (2, [1, 2])]
)
def test_truncation_is_of_the_pool_and_not_of_each_critic(tqc, dropped, kept):
    atoms = tf.concat([ATOMS, np.add(ATOMS, 10, dtype=np.float32)], axis=1)
    np.testing.assert_array_equal(tqc.truncate(atoms, dropped), [[z, z + 10] for z in kept])


def test_the_quantile_huber_loss_on_worked_numbers(tqc):
    # The atom 0, at the fraction 1/4, errs by 0.5 and 3. The atom 1, at 3/4, by -0.5 and 2.
    expected = (0.25 * 0.125 + 0.25 * 2.5 + 0.25 * 0.125 + 0.75 * 1.5) / 4
    loss = tqc.quantile_huber_loss(tf.constant([[[0.0, 1.0]]]), tf.constant([[0.5], [3.0]]))
    np.testing.assert_allclose(loss, [expected])


def test_targets_are_truncated_and_end_at_a_termination(tqc):
    algorithm, state, feed = tiny(tqc)

    critics = tf.nest.map_structure(tf.zeros_like, state["target"]["value"])
    for critic, (atoms,) in zip(critics, ATOMS, strict=True):
        critic[-1]["bias"] = tf.constant(atoms)
    state["params"] |= {"value": critics, "log_temperature": tf.constant(-50.0)}
    state["target"]["value"] = critics
    _, outputs = algorithm.optimize_policy(state, feed, KEY)
    # All atoms have the mean 4, and those that are kept 2.5.
    np.testing.assert_allclose(outputs["td_error"], [1 + 0.5 * 2.5 - 4, 2 - 4])


def test_the_gradients_of_all_three_losses_match_finite_differences(tqc):
    algorithm, state, feed = tiny(tqc)
    params, batch = state["params"], algorithm.actor.perceive(state, feed)
    noise = random.normal(KEY, [2, 2])
    targets = algorithm.soft_targets(params, params, batch, noise)

    def critic_loss(value):
        return algorithm.critic_loss(value, batch["features"], batch, targets)

    def actor_loss(**changes):
        return algorithm.actor_loss({**params, **changes}, batch, noise)

    # The actor's sum holds the temperature's loss, and each term holds the other's weights still.
    entropy = actor_loss()[1]["entropy"]
    for name, loss, term in [
        ("value", critic_loss, lambda x: critic_loss(x)[0]),
        ("policy", lambda x: actor_loss(policy=x), lambda x: actor_loss(policy=x)[1]["actor_loss"]),
        ("log_temperature", lambda x: actor_loss(log_temperature=x), lambda x: x * (entropy + 2)),
    ]:
        gradient, _ = gradients.gradient(loss, params[name])
        assert_gradient(term, params[name], gradient, tolerance=2e-4)


def test_dropping_every_atom_is_refused(tqc):
    with pytest.raises(rlzoo.UsageError, match=r"dropped \(3\) must be below"):
        tqc.TQC(quantiles=3, dropped=3)


class Echo(gymnasium.Env):
    """Pays for an action near the observation. No constant action scores above -0.5."""

    observation_space = action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.np_random.choice(np.float32([-0.5, 0.5]), 1)
        return self.shown, {}

    def step(self, action):
        return self.shown, -abs(float(action[0] - self.shown[0])), True, False, {}


@pytest.mark.slow
def test_it_learns_a_small_task_from_its_own_gin_file(tqc):
    smaller = ["MLP.hidden = (32,)", "TQC.quantiles = 5", "TQC.batch_size = 32"]
    quicker = ["TQC.warmup_steps = 200", "TQC.learning_rate = 0.01"]
    gin_file = EXAMPLE / "rlzoo_tqc" / "tqc_pendulum.gin"
    run = rlzoo.train(gin_file, smaller + quicker, env=Echo, total_steps=1_200, seed=100)
    assert rlzoo.evaluate(run, 20).mean_return > -0.15


def test_the_entry_point_names_the_algorithm(tqc):
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    points = project["entry-points"]["rlzoo.algorithms"]
    assert points == {"tqc": f"{tqc.__name__}:{tqc.TQC.__name__}"}


def names_used(source):
    """The full names of all that a module takes from rlzoo, through its modules too."""
    nodes, bound = list(ast.walk(ast.parse(source))), {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            bound |= {alias.asname or alias.name: prefix + alias.name for alias in node.names}
    used = set(bound.values())
    for node in nodes:
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) in bound:
            used.add(f"{bound[ast.unparse(node.value)]}.{node.attr}")
    return {name for name in used if name.split(".")[0] == "rlzoo"}


@pytest.mark.parametrize("path", ["a2c/rlzoo_a2c.py", "tqc/rlzoo_tqc/__init__.py"])
def test_the_examples_use_only_public_names(path):
    public, page = set(), (ROOT / "docs/reference/public-api.md").read_text()
    for module, names in re.findall(r"^\| `(rlzoo[\w.]*)` \|(.*)", page, re.MULTILINE):
        public |= {module, *(f"{module}.{name}" for name in re.findall(r"`(\w+)`", names))}
    used = names_used((ROOT / "examples" / path).read_text())
    assert {"rlzoo.register", "rlzoo.setting"} <= used <= public

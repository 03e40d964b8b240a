import dataclasses
import importlib
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Discrete
from marks import exhaustive
from toys import Counter, Probe, assert_same_run, stop_at

import rlzoo
from rlzoo.buffers import Replay
from rlzoo.core import registry
from rlzoo.core.component import Component
from rlzoo.dynamics import Ensemble, ModelRollouts
from rlzoo.networks import MLP, RMSprop
from rlzoo.samplers import Rollouts

EXAMPLE = Path(__file__).parents[2] / "examples" / "a2c"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes a distribution with some entry points visible, as pip would."""
    monkeypatch.syspath_prepend(tmp_path)

    def install(name, points):
        folder = tmp_path / f"{name.replace('-', '_')}-1.0.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
        lines = [f"{key} = {value}" for key, value in points.items()]
        (folder / "entry_points.txt").write_text("\n".join(["[rlzoo.algorithms]", *lines]))
        importlib.invalidate_caches()

    return install


@pytest.fixture
def example(install, monkeypatch):
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    install(project["name"], project["entry-points"]["rlzoo.algorithms"])
    monkeypatch.syspath_prepend(EXAMPLE)


@pytest.mark.slow
def test_the_example_is_listed_described_and_passes_the_kit(example, command):
    assert ["a2c", "rlzoo-a2c"] in [line.split() for line in command("list")[1].splitlines()]
    assert (
        "A2C.learning_rate = 0.001\n    # The learning rate. (float, above 0)"
        in command("describe", "a2c")[1]
    )
    status, output, _ = command("check", "--algorithm", "a2c")
    assert status == 0 and output.count("ok  ") == 10, output


@pytest.mark.slow
def test_the_example_gets_gin_logs_resume_and_evaluation(example):
    settings = {
        "algorithm": "a2c",
        "env": "CartPole-v1",
        "total_steps": 1_280,
        "gin_param": "A2C.gamma = 0.9",
    }
    whole = rlzoo.train(**settings)
    assert_same_run(whole, rlzoo.resume(rlzoo.train(**settings, callbacks=[stop_at(600)])))
    assert whole.metrics["train/value_loss"] > 0 and rlzoo.evaluate(whole).mean_return > 5


def test_a_plugin_can_be_imported_twice(example):
    first = registry.load("a2c")
    importlib.reload(sys.modules["rlzoo_a2c"])
    assert registry.load("a2c") is Component.kinds["A2C"] is not first


@pytest.mark.parametrize("source", ["import no_such_package", "raise SystemExit(3)", "def ("])
def test_a_broken_plugin_is_reported_and_breaks_nothing_else(install, command, source):
    Path("broken_plugin.py").write_text(source)
    install("broken-dist", {"broken": "broken_plugin:Broken"})
    status, output, _ = command("list")
    assert status == 0 and "NOT USABLE" in output and "broken-dist" in output and "ppo" in output
    status, _, errors = command("train", "--algorithm", "broken", "--env", "CartPole-v1")
    assert status == 2 and "failed to load" in errors
    assert command("describe", "Rollouts")[0] == command("describe", "ppo")[0] == 0


def test_a_clash_names_both_owners(install):
    install("rival", {"ppo": "toys:Probe"})
    with pytest.raises(rlzoo.UsageError, match=r"(?=.*\(rival\))(?=.*\(rlzoo\))"):
        registry.load("ppo")
    with pytest.raises(rlzoo.UsageError, match="toys:Probe and toys:Counter"):
        rlzoo.register("probe")(Counter)


@pytest.mark.parametrize("base", [Probe, Replay])
def test_a_forgotten_dataclass_decorator_is_caught(base, monkeypatch):
    monkeypatch.setattr(Component, "kinds", dict(Component.kinds))

    class Forgetful(base):
        rate: float = 0.1

    with pytest.raises(rlzoo.UsageError, match="no dataclass"):
        Forgetful()


SMALL = MLP((32, 32), "relu", "fan_in")
NETWORKS = {"policy_network": SMALL, "critic_network": SMALL, "batch_size": 64}
SMALLER = {
    "sac": NETWORKS,
    "model-learning": {
        "network": SMALL,
        "encoder_network": SMALL,
        "latent_size": 8,
        "states": 16,
        "encoder_updates": 2_000,
        "refinement_updates": 500,
    },
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["ppo", "sac", "dqn", "maml", "svg", *map(exhaustive, ["trpo", "promp", "model-learning"])],
)
def test_built_ins_pass_the_kit(name):
    report = rlzoo.check_algorithm(registry.load(name)(**SMALLER.get(name, {})))
    assert report.passed and len(report.results) >= 5, str(report)


@pytest.mark.slow
def test_so_does_a_network_with_statistics_under_another_optimiser():
    network = MLP((32,), "relu", batch_norm=True, dropout=0.05)
    report = rlzoo.check_algorithm(registry.load("dqn")(network=network, optimizer=RMSprop()))
    assert report.passed and len(report.results) == 5, str(report)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "bindings"),
    [
        exhaustive(
            "ppo", ["PPO.image_encoder = @SmallCNN()", "SmallCNN.outputs = 8", "PPO.epochs = 2"]
        ),
        ("dqn", ["DQN.hindsight = @Hindsight()", "DQN.cloning = @Cloning()"]),
        *(
            exhaustive(*case)
            for case in [
                ("ppo", ["PPO.signals = [@Extrinsic(), @GAIL()]", "PPO.memory = @GRU()"]),
                ("mappo", ["MAPPO.global_state = True"]),
                ("iql", []),
                ("td3-bc", []),
                ("pqn", []),
                ("rainbow", []),
                ("qmix", []),
                ("rl2", []),
                ("pearl", []),
            ]
        ),
    ],
)
def test_the_kits_task_has_what_the_settings_call_for(name, bindings):
    report = rlzoo.check_algorithm(name, ["MLP.hidden = (32,)", *bindings])
    assert report.passed and len(report.results) >= 5, str(report)


def test_a_plugin_that_ignores_the_masks_that_it_claims_fails():
    @dataclasses.dataclass(frozen=True)
    class Heedless(Probe):
        takes_masks, action_spaces = True, (Discrete,)

    assert "forbid" in str(report := rlzoo.check_algorithm(Heedless())) and not report.passed


@pytest.mark.slow
def test_td3_passes_it_as_xla_compiles_for_users(spawn, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS")
    process = spawn("check", "--algorithm", "td3")
    output, errors = process.communicate()
    assert process.returncode == 0 and output.count("ok  ") == 5, output + errors


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "space", "settings"),
    [
        ("matd3", Discrete, {}),
        ("mappo", Box, {}),
        (
            "mbpo",
            Discrete,
            {
                "updates_per_step": 2,
                "model_sampler": ModelRollouts(1_000),
                "model": Ensemble(members=3, elites=2, network=MLP((32, 32), "silu", "glorot")),
                **NETWORKS,
            },
        ),
        ("mb-mpo", Box, {"model_sampler": ModelRollouts(20, 5)}),
    ],
)
def test_the_larger_built_ins_pass_it_on_one_kind_of_action(name, space, settings, monkeypatch):
    kind = registry.load(name)
    monkeypatch.setattr(kind, "action_spaces", (space,))
    report = rlzoo.check_algorithm(kind(**settings))
    assert report.passed and len(report.results) == 5, str(report)


@dataclasses.dataclass(frozen=True)
class Idle(Probe):
    action_spaces = (Discrete,)


@dataclasses.dataclass(frozen=True)
class Unrepeatable(Idle):
    def optimize_policy(self, state, feed, key):
        return {**state, "updates": state["updates"] + np.random.default_rng().random()}, {}


@dataclasses.dataclass(frozen=True)
class Misshapen(Idle):
    def act(self, params, observation, carry, noise):
        return tf.zeros([3, 3]), carry, {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "failures"),
    [
        (Idle, {"learning", "every weight moves"}),
        (Unrepeatable, {"learning", "every weight moves", "same seed, same result", "resume"}),
        (Misshapen, {"interface"}),
    ],
)
def test_the_kit_finds_faulty_algorithms(kind, failures):
    results = rlzoo.check_algorithm(kind(sampler=Rollouts(8, 500))).results
    assert {
        name.partition(", ")[2] for name, (passed, _) in results.items() if not passed
    } == failures


class Remembering(Counter):
    def reset(self, **kwargs):
        self.reward += 1
        return super().reset(**kwargs)


class Overflowing(Counter):
    def __init__(self):
        super().__init__(length=3)
        self.observation_space = Box(0, 2)


@pytest.mark.parametrize(
    ("env", "failures"),
    [
        ("CartPole-v1", []),
        ("rlzoo.compiled:Pendulum", []),
        (Remembering, ["replay"]),
        (Overflowing, ["observations within their space"]),
        (lambda: Counter(length=-1), ["episodes end"]),
        (lambda: Counter(reward=np.nan), ["steps"]),
    ],
)
def test_the_kit_on_environments(env, failures):
    assert [
        name for name, (passed, _) in rlzoo.check_env(env).results.items() if not passed
    ] == failures


def test_a_failed_check_exits_with_1(command):
    status, output, _ = command("check", "--env", "test_plugins:Remembering")
    assert status == 1 and "FAIL  replay" in output

import dataclasses
import functools
import pkgutil
from pathlib import Path

import gin
import gymnasium
import pytest
from gin_toys import build, payment
from hypothesis import given
from hypothesis import strategies as st
from toys import Counter, assert_same_run

import rlzoo
from rlzoo.algorithms.ppo import PPO
from rlzoo.buffers import PrioritizedReplay
from rlzoo.configuration.builder import Builder
from rlzoo.configuration.resolved import Resolved, value_text
from rlzoo.configuration.statements import Statements
from rlzoo.core.presets import presets
from rlzoo.networks import MLP
from rlzoo.samplers import Rollouts
from rlzoo.training.experiment import Experiment

PROBE = "train.algorithm = 'probe'\ntrain.env = 'toys:Counter'\ntrain.total_steps = 8\n"


@pytest.mark.parametrize(
    "name",
    [*presets(), *Path(__file__).parents[2].glob("benchmarks/speed/*.gin")],
    ids=lambda x: Path(x).name,
)
def test_every_bundled_file_builds_and_its_resolved_form_builds_the_same(name):
    wants_data = "%DEMONSTRATIONS" in presets().get(name, Path(name)).read_text()
    experiment, resolved = build(*["DEMONSTRATIONS = 'shown'"] * wants_data, files=[name])
    again, rewritten = build(resolved)
    # A wrapper is a partial function, which equals only itself.
    assert (dataclasses.replace(again, wrappers=experiment.wrappers), rewritten) == (
        experiment,
        resolved,
    )
    stem = Path(name).stem.replace("-", "").replace("_", "").replace("gail", "ppo")
    assert stem.startswith(type(experiment.algorithm).__name__.lower())


def test_later_files_beat_earlier_then_parameters_then_flags():
    Path("a.gin").write_text(
        PROBE + "train.seed = 1\nProbe.gamma = 0.1\nProbe.action = 0.1\ntrain.eval_episodes = 1"
    )
    Path("b.gin").write_text("train.seed = 2\nProbe.gamma = 0.2\nProbe.action = 0.2")
    run = rlzoo.train(["a.gin", "b"], ["train.seed = 3", "Probe.gamma = 0.3"], seed=4).run_dir
    for saved in ("resolved.gin", "given.gin"):
        experiment, _ = build(files=[run / saved])
        assert (
            experiment.eval_episodes,
            experiment.algorithm.action,
            experiment.algorithm.gamma,
            experiment.seed,
        ) == (1, 0.2, 0.3, 4)


def test_includes_are_found_beside_the_file_and_among_the_presets():
    folder = Path("my configs/é")
    folder.mkdir(parents=True)
    (folder / "top.gin").write_text("include 'base.gin'\nPPO.epochs = 3")
    (folder / "base.gin").write_text("include 'ppo_cartpole'\nPPO.epochs = 2\nPPO.batch_size = 1e2")
    ppo = build(files=[folder / "top.gin"])[0].algorithm
    assert (ppo.epochs, repr(ppo.batch_size), ppo.gamma) == (3, "100", 0.98)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: b"\xef\xbb\xbf" + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: ("\n \n# Café\n" + text.replace("\n", "  \n\t\n")).encode(),
        lambda text: text.rstrip().encode(),
    ],
)
def test_files_as_people_save_them(save):
    Path("saved.gin").write_bytes(save(presets()["ppo_cartpole"].read_text()))
    assert build(files=["saved.gin"]) == build(files=["ppo_cartpole.gin"])


def test_a_binding_changes_the_algorithms_own_default_part():
    sac = build(
        "train.algorithm = @SAC", "Rollouts.num_envs = 2", "critic_network/MLP.hidden = [7]"
    )[0].algorithm
    assert sac.sampler == Rollouts(num_envs=2, steps=8)
    assert (sac.policy_network.hidden, sac.critic_network) == (
        (256, 256),
        MLP((7,), "relu", "fan_in"),
    )


def test_one_binding_swaps_a_buffer_and_keeps_its_settings():
    dqn = build("DQN.buffer = @PrioritizedReplay()", files=["dqn_cartpole"])[0].algorithm
    assert dqn.buffer == PrioritizedReplay(capacity=100_000, n_step=5)


def test_scopes_macros_and_blocks():
    text = (
        "WIDTH = 5\n"
        "WIDTH = 9\n"
        "train.algorithm = 'ppo'\n"
        "PPO:\n"
        "  value_network = @wide/MLP()\n"
        "  gamma = 0.5\n"
        "wide/MLP.hidden = (%WIDTH,)\n"
        "MLP.hidden = (2,)\n"
    )
    ppo = build(text)[0].algorithm
    assert (ppo.policy_network.hidden, ppo.value_network.hidden, ppo.gamma) == ((2,), (9,), 0.5)


def test_what_only_an_overridden_binding_needed_is_not_held_against_it():
    text = (
        "RATE = 0.1\n"
        "train.algorithm = 'ppo'\n"
        "PPO.gamma = %RATE\n"
        "train.wrappers = [@TimeLimit]\n"
        "TimeLimit.max_episode_steps = 1\n"
    )
    assert build(text, "PPO.gamma = 0.5", "train.wrappers = []")[0].algorithm.gamma == 0.5


def test_an_ablation_may_keep_the_macro_that_its_preset_asks_for():
    lines = ["DEMONSTRATIONS = 'shown'", "PPO.cloning = None"]
    assert build(*lines, files=["ppo_mountaincar_cloning"])[0].algorithm.cloning is None


def test_a_macro_that_changes_a_files_value_to_no_effect_is_refused():
    Path("rate.gin").write_text("RATE = 0.1\ntrain.algorithm = 'ppo'\nPPO.gamma = %RATE\n")
    with pytest.raises(rlzoo.UsageError, match="Nothing reads %RATE"):
        build("RATE = 0.2", "PPO.gamma = 0.5", files=["rate.gin"])


def test_arguments_and_wrappers_outlive_a_change_of_environment_and_are_saved():
    Path("my_envs.py").write_text(
        "import toys\n\ndef make(**kwargs):\n    return toys.Counter(**kwargs)\n"
    )
    text = (
        PROBE + "train.env_kwargs = {'length': 9, 'reward': 5}\n"
        "train.wrappers = [@TimeLimit, @ClipReward]\n"
        "TimeLimit.max_episode_steps = 3\n"
        "ClipReward.max_reward = 2\n"
    )
    run = rlzoo.train(gin_param=text, env="my_envs:make")
    assert run.metrics["episode/return"] == rlzoo.evaluate(run).mean_return == 15
    assert_same_run(run, rlzoo.train(run.run_dir / "resolved.gin"))


def test_python_objects_are_saved_where_gin_can_name_them():
    limits = [functools.partial(gymnasium.wrappers.TimeLimit, max_episode_steps=n) for n in (3, 4)]
    run = rlzoo.train(
        algorithm="probe", env=functools.partial(Counter, length=9), wrappers=limits, total_steps=8
    )
    assert run.metrics["episode/return"] == 3
    assert_same_run(run, rlzoo.train(run.run_dir / "resolved.gin"))


@pytest.mark.parametrize(
    "name",
    [
        "rlzoo.dynamics.pendulum_reward",
        "rlzoo.compiled.CartPole",
        "rlzoo.tasks.Navigation",
        "gymnasium.wrappers.TimeLimit",
        "toys.Counter",
    ],
)
def test_an_object_is_saved_by_its_public_name(name):
    assert value_text(pkgutil.resolve_name(name)) == f"@{name}"


def test_a_module_can_register_its_own_id():
    Path("registering.py").write_text(
        "import gymnasium\ngymnasium.register('Mine-v0', 'toys:Counter')\n"
    )
    assert rlzoo.train(gin_param=PROBE, env="registering:Mine-v0").metrics["episode/return"] == 2


def test_a_users_gin_configurables_get_their_bindings_and_nothing_leaks():
    gin.constant("TEST_SIZE", 7)
    gin.bind_parameter("payment.amount", 10.0)
    try:
        bindings = [
            PROBE,
            "sized_env.size = %TEST_SIZE",
            "sized_env.reward = @high/payment",
            "high/payment.amount = 2",
            "Probe.gamma = 0.5",
        ]
        first = rlzoo.train(gin_param=bindings, env="gin_toys:sized_env")
        assert first.metrics["episode/return"] == rlzoo.evaluate(first).mean_return == 14
        with pytest.raises(rlzoo.UsageError, match=r"sized_env\.size has no effect"):
            rlzoo.train(gin_param=bindings)
        second = rlzoo.train(gin_param=PROBE, env="gin_toys:sized_env")
        resolved = (second.run_dir / "resolved.gin").read_text()
        assert second.metrics["episode/return"] == 3
        assert "Probe.gamma = 0.99" in resolved and "sized_env.size" not in resolved
        assert (payment(), gin.query_parameter("TEST_SIZE")) == (10, 7)
    finally:
        gin.clear_config(clear_constants=True)


literals = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5),
    lambda items: (
        st.lists(items, max_size=3)
        | st.tuples(items)
        | st.dictionaries(st.text(max_size=3), items, max_size=2)
    ),
)


@pytest.mark.slow
@given(literals, st.lists(st.integers(1, 9), max_size=3))
def test_any_literal_survives_the_resolved_file(value, hidden):
    experiment = Experiment(PPO(value_network=MLP(hidden)), "x", env_kwargs={"key": value})
    assert build(Resolved(experiment, Builder(Statements())).text())[0] == experiment

"""The limits in the manual's table. `test_bad_input` has those of gin files."""

import functools
from pathlib import Path

import pytest
import tensorflow as tf
from gymnasium.spaces import Dict, Discrete, Tuple
from toys import AnySpaces

import rlzoo
from rlzoo.algorithms.vpg import VPG
from rlzoo.configuration import builder, statements
from rlzoo.dynamics.abstraction.arrays import MOST_TRANSITION_ENTRIES
from rlzoo.networks import encoders, mlp
from rlzoo.samplers.evaluation import MOST_EPISODES
from rlzoo.samplers.meta.sampler import MOST_ADAPTATION_STEPS
from rlzoo.spaces import MOST_NESTING
from rlzoo.tools.benchmark import runner, suite_file, tables

PAGE = (Path(__file__).parent.parent / "docs/reference/limits.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("row", "limit"),
    [
        ("gin files", statements.MAX_CHARACTERS),
        ("includes", statements.MAX_INCLUDE_DEPTH),
        ("nested values", builder.MAX_DEPTH),
        ("macros are expanded", builder.MAX_VALUES),
        ("in a space", MOST_NESTING),
        ("`MLP`", mlp.MOST_LAYERS),
        ("`MLP`", mlp.MOST_WEIGHTS),
        ("`ResNet`", encoders.MOST_STAGES),
        ("Episodes", MOST_EPISODES),
        ("abstract model", MOST_TRANSITION_ENTRIES),
        ("Adaptation", MOST_ADAPTATION_STEPS),
        ("a study's file", tables.MAX_CHARACTERS),
        ("Runs in a suite", suite_file.MAX_RUNS),
        ("--jobs", runner.MAX_JOBS),
    ],
)
def test_the_manual_states_the_codes_limit(row, limit):
    (line,) = (line for line in PAGE.splitlines() if row in line)
    assert f" {limit:,} " in line


def nested(depth):
    wrap = [lambda part: Tuple([part]), lambda part: Dict(a=part)]
    return functools.reduce(lambda part, i: wrap[i % 2](part), range(depth), Discrete(2))


def seeing(space):
    return {"env": lambda: AnySpaces(space, Discrete(2))}


class Vast(VPG):
    def init(self, key):
        return {**super().init(key), "more": tf.ones([10**15])}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algorithm": Vast()}, "do not fit in the memory of CPU:0"),
        (
            {"gin_param": ["PPO.image_encoder = @ResNet()", f"ResNet.stages = {(1,) * 21}"]},
            "20 stages, not 21",
        ),
        (seeing(nested(21)), "nested over 20 deep"),
        (seeing(nested(5_000)), "nested over 20 deep"),
        (seeing(Discrete(10**9)), "500,000,000 weights. From 1,000,000,000 inputs"),
        ({"gin_param": f"MLP.hidden = {(1,) * 101}"}, "100 hidden layers.* gives it 101"),
        ({"gin_param": "MLP.hidden = (16_000, 16_000, 16_000)"}, "3 and 512,096,000"),
        (
            {"algorithm": "model-learning", "gin_param": "ModelLearning.states = 5_001"},
            "50,000,000",
        ),
    ],
)
def test_a_run_past_a_limit_is_refused_and_leaves_nothing(settings, message):
    with pytest.raises(rlzoo.UsageError, match=message):
        rlzoo.train(**{"algorithm": "ppo", "env": "CartPole-v1", **settings})
    assert list(Path().iterdir()) == []


@pytest.mark.slow
def test_the_deepest_space_allowed_is_trained_stored_and_played():
    space = nested(20)
    run = rlzoo.train(None, "Rollouts.steps = 2", algorithm="vpg", total_steps=1, **seeing(space))
    assert rlzoo.load_policy(run)(space.sample()) in (0, 1)


@pytest.mark.slow
def test_an_update_that_no_memory_could_hold_ends_the_run_with_the_cause(spawn):
    """In a process of its own, which must also end without a crash."""
    Path("huge.gin").write_text(
        "import gymnasium.spaces\n"
        "train.env_kwargs = {'observation_space': @Box(), 'action_space': @Discrete()}\n"
        "Box.low = 0\nBox.high = 1\nBox.shape = (2_000_000,)\nDiscrete.n = 2\n"
        "DQN.batch_size = 1_000_000\nDQN.warmup_steps = 0\nMLP.hidden = (1,)\n"
        "Replay.capacity = 1\nRollouts.steps = 2\n"
    )
    flags = ["--gin_file", "huge.gin", "--algorithm", "dqn", "--env", "toys:AnySpaces"]
    errors = (process := spawn("train", *flags)).communicate()[1]
    assert process.returncode == 1 and "does not fit in the memory of" in errors, errors


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("#" * 1_000_001, [], "over 1,000,000 characters"),
        ("seeds = 5_001\n[cases.ppo_cartpole]\n[cases.dqn_cartpole]", [], "The most is 10,000"),
        ("[cases.ppo_cartpole]", ["--seeds", 10_001], "from 1 to 10,000"),
        ("[cases.ppo_cartpole]", ["--jobs", 513], "from 1 to 512"),
        ("[cases.maml_navigation]\nadaptation_steps = 10_001", [], "from 0 to 10,000"),
    ],
    ids=["characters", "runs", "seeds", "jobs", "adaptation"],
)
def test_a_suite_past_a_limit_is_refused(command, text, flags, message):
    Path("suite.toml").write_text(text)
    status, _, errors = command("benchmark", "suite.toml", "--output_dir", "out", *flags)
    assert status == 2 and message in errors and not list(Path().glob("out/*/"))


@pytest.mark.parametrize("arguments", [["evaluate"], ["record", "--output", "new"]])
def test_too_many_episodes_are_refused(command, arguments):
    status, _, errors = command(*arguments, "run", "--episodes", 10**12)
    assert status == 2 and "from 1 to 1,000,000" in errors


def test_includes_may_not_go_on_and_on(command):
    for index in range(60):
        Path(f"{index}.gin").write_text(f"include '{index + 1}.gin'")
    status, _, errors = command("train", "--gin_file", "0.gin")
    assert status == 2 and "more than 50 deep" in errors

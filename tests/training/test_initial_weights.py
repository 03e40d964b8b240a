"""`train.initial_weights`: what a new run takes from an old one, and what it refuses."""

import dataclasses
import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st
from stored import make
from toys import Counter, Probe, assert_same_run, counter, saved_tensors, stop_at

import rlzoo
from rlzoo.algorithms.bc import BC
from rlzoo.algorithms.dqn import DQN
from rlzoo.algorithms.model_learning import ModelLearning
from rlzoo.algorithms.ppo import PPO
from rlzoo.algorithms.sac import SAC
from rlzoo.algorithms.td3 import TD3
from rlzoo.buffers import Replay
from rlzoo.maths import trees
from rlzoo.networks import MLP, SGD, RMSprop
from rlzoo.runs import archives
from rlzoo.samplers import Rollouts
from rlzoo.training.initial_weights import Merge, require_same_policy, without_uniform_actions

QUICK = {"eval_every": 0, "compile": False}
SMALL = {"policy_network": MLP((4,)), "value_network": MLP((4,)), "epochs": 1}
SMALL_PPO = PPO(sampler=Rollouts(2, 4), **SMALL)
ENV = counter(length=3, action_space=Box(-1, 1, (1,)))


def first_tensors(run):
    path = run.run_dir / "checkpoints" / f"step_{0:015d}.npz"
    return trees.with_paths(archives.read(path, "training")["tensors"])


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights") / "old run é"
    return rlzoo.train(algorithm=SMALL_PPO, env=ENV, total_steps=8, run_dir=folder, **QUICK)


@pytest.mark.slow
def test_networks_and_normalisers_carry_over_and_nothing_else(old, caplog):
    caplog.set_level(logging.INFO, "rlzoo")
    before, ppo = contents(old), PPO(sampler=Rollouts(3, 2), clip_rewards=9, **SMALL)
    new = rlzoo.train(algorithm=ppo, env=ENV, total_steps=6, initial_weights=old, **QUICK)
    assert new.step == 6 and contents(old) == before
    theirs = saved_tensors(old)
    # Clipping comes first, so the reward scaler has another place.
    ours = {path.replace("processor1", "processor0"): x for path, x in first_tensors(new).items()}
    learnt = "algorithm/params/", "algorithm/observations/", "collect0.processor0/moments/"
    for path, value in ours.items():
        np.testing.assert_array_equal(value, theirs[path] if path.startswith(learnt) else 0, path)
    assert theirs["algorithm/optimizer/count"] and ours["collect0.processor0/moments/count"] == 8
    assert f"Starting from step 8 of {old.run_dir}. Taken: " in caplog.text


def test_the_new_run_resumes_exactly_without_the_old_folder():
    old = rlzoo.train(algorithm=Probe(action=1), env="toys:Counter", total_steps=4, **QUICK)
    settings = {"algorithm": "probe", "env": "toys:Counter", "total_steps": 12, **QUICK}
    whole = rlzoo.train(initial_weights=old, **settings)
    stopped = rlzoo.train(initial_weights=old, callbacks=[stop_at(4)], **settings)
    # As if it had been killed before its first checkpoint.
    unborn = shutil.copytree(stopped, "unborn", ignore=shutil.ignore_patterns("*.npz", "*.csv"))
    assert_same_run(whole, rlzoo.resume(unborn))
    shutil.rmtree(old)
    assert_same_run(whole, rlzoo.resume(stopped))
    assert rlzoo.load_policy(stopped)([0]) == 1 and rlzoo.evaluate(stopped, 1).returns == [2]


@pytest.mark.slow
def test_ppo_starts_from_a_cloned_policy(old, caplog):
    caplog.set_level(logging.INFO, "rlzoo")
    rlzoo.record(old, "shown", 2, env=ENV, stochastic=True)
    bc = BC(demonstrations="shown", policy_network=MLP((4,)), iterations=1, samples=4, epochs=1)
    cloned = rlzoo.train(algorithm=bc, env=ENV, **QUICK)
    new = rlzoo.train(algorithm=SMALL_PPO, env=ENV, total_steps=8, initial_weights=cloned, **QUICK)
    (new.run_dir / "checkpoints" / f"step_{8:015d}.npz").unlink()
    assert rlzoo.load_policy(new)([2]) == rlzoo.load_policy(cloned)([2]) != 0
    assert "New in this run: params/value, params/policy/log_std, ScaleRewards." in caplog.text


@pytest.mark.slow
def test_targets_carry_over_and_the_warm_up_acts_with_the_policy():
    td3 = TD3(
        sampler=Rollouts(1, 4),
        buffer=Replay(8),
        policy_network=MLP((4,)),
        critic_network=MLP((4,)),
        warmup_steps=4,
        exploration_noise=0,
    )
    settings = {"algorithm": td3, "env": ENV, "total_steps": 4, **QUICK}
    old = rlzoo.train(**settings)
    new = rlzoo.train(initial_weights=old, seed=1, **settings)
    ours, theirs, policy = saved_tensors(new), saved_tensors(old), rlzoo.load_policy(old)
    targets = [path for path in ours if path.startswith("algorithm/target/")]
    assert targets
    for path in targets:
        np.testing.assert_array_equal(ours[path], theirs[path])
    [actions] = (x for path, x in ours.items() if path.startswith("buffer0") and "action" in path)
    expected = [policy([time])[0] for time in (0, 1, 2, 0)]
    np.testing.assert_allclose(actions.ravel()[:4], expected, atol=1e-6)


@pytest.mark.slow
def test_batch_statistics_carry_over_and_another_optimiser_starts_afresh(caplog):
    caplog.set_level(logging.INFO, "rlzoo")
    network, settings = MLP((4,), batch_norm=True), {"env": ENV, "total_steps": 8, **QUICK}
    ppo = dataclasses.replace(SMALL_PPO, policy_network=network, optimizer=RMSprop())
    old = rlzoo.train(algorithm=ppo, **settings)
    dropping = dataclasses.replace(network, dropout=0.5)
    other = {"policy_network": dropping, "optimizer": SGD(), "normalize_rewards": False}
    new = rlzoo.train(algorithm=dataclasses.replace(ppo, **other), initial_weights=old, **settings)
    ours, theirs = first_tensors(new), saved_tensors(old)
    assert ours["algorithm/params/policy/network/0/statistics/mean"].all()
    for path, value in ours.items():
        is_learnt = path.startswith(("algorithm/params/", "algorithm/observations/"))
        np.testing.assert_array_equal(value, theirs[path] if is_learnt else 0, path)
    assert "Left behind: ScaleRewards." in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("archive", "name", "settled"),
    [
        ("format1", "off-policy", "SAC.normalize_observations = False"),
        ("format1", "meta", "MAML.normalize_observations = False"),
        ("format1", "team", "MADDPG.normalize_observations = False"),
        ("format1-more", "td3", "TD3.normalize_observations = True"),
    ],
)
def test_auto_takes_the_value_that_a_released_run_had(archive, name, settled):
    shutil.unpack_archive(Path(make.HERE, f"{archive}.zip"))
    algorithm, env, _, bindings = make.RUNS[name]
    bindings = [line for line in (*make.SMALL, *bindings) if "normalize" not in line]
    settings = {"algorithm": algorithm, "env": env, "total_steps": 1, **QUICK}
    new = rlzoo.train(gin_param=bindings, initial_weights=name, **settings)
    assert settled in Path(new, "resolved.gin").read_text().splitlines()
    max(Path(new, "checkpoints").glob("step_*")).unlink()
    policy, expected = rlzoo.load_policy(new), json.loads(Path("expected.json").read_text())[name]
    for seen, action in zip(expected["observations"], expected["actions"]["last"], strict=True):
        now, then = (np.hstack(tf.nest.flatten(x)) for x in (policy(seen), action))
        np.testing.assert_allclose(now, then, atol=1e-5)


def test_one_that_left_its_masks_unused_names_the_setting_that_does_so(monkeypatch):
    shutil.unpack_archive(Path(make.HERE, "format1-more.zip"))
    monkeypatch.syspath_prepend(make.HERE)
    algorithm, env, _, bindings = make.RUNS["n-step"]
    settings = {"algorithm": algorithm, "env": env, "total_steps": 1, **QUICK}
    with pytest.raises(rlzoo.UsageError, match=r"cannot take n-step.*train\.use_masks = False"):
        rlzoo.train(gin_param=[*make.SMALL, *bindings], initial_weights="n-step", **settings)


@pytest.mark.slow
def test_auto_takes_the_run_s_value_in_an_algorithm_that_is_handed_back():
    small = {"policy_network": MLP((4,)), "critic_network": MLP((4,))}
    sac = SAC(sampler=Rollouts(1, 4), buffer=Replay(16), **small)
    raw = dataclasses.replace(sac, normalize_observations=False)
    run = rlzoo.train(algorithm=raw, env=ENV, total_steps=4, **QUICK)
    assert rlzoo.evaluate(run, 1, algorithm=sac, env=ENV).returns == [3]
    assert rlzoo.resume(run, 8, algorithm=sac, env=ENV).finished
    assert "SAC.normalize_observations = False" in Path(run, "resolved.gin").read_text()


def test_a_warm_up_takes_the_policy_of_the_phase_after_it():
    spaces = rlzoo.Spaces(Counter().observation_space, Counter().action_space)
    for algorithm in DQN(), ModelLearning():
        phases = algorithm.with_spaces(spaces).schedule()
        warmup, *rest = without_uniform_actions(phases)
        assert rest == phases[1:] and warmup.until == phases[0].until
        assert warmup.stages[0].policy is rest[0].stages[0].policy


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"initial_weights": "absent"}, "absent is not a run"),
        ({"env": Counter}, r"trained for .*Box\(-1.0, 1.0.* this run has .*Discrete\(2\)"),
        (
            {"algorithm": dataclasses.replace(SMALL_PPO, value_network=MLP((5,)))},
            r"'params/value/0/\w+' is float32\[.*4\] there, and float32\[.*5\] here",
        ),
        (
            {"algorithm": dataclasses.replace(SMALL_PPO, normalize_observations=False)},
            "no place for its normalizer/0/mean",
        ),
    ],
)
def test_a_mismatch_is_named_and_leaves_no_folder(old, settings, message):
    settings = {"algorithm": SMALL_PPO, "env": ENV, "initial_weights": old, **settings}
    with pytest.raises(rlzoo.UsageError, match=message):
        rlzoo.train(**settings, **QUICK)
    assert not Path("runs").exists()


ONE = np.ones(1, np.float32)


@pytest.mark.parametrize(
    ("ours", "theirs", "message"),
    [
        ([{"mean": ONE}], [()], "'x/0' is absent there"),
        ([ONE], [ONE, ONE], "'x' is a list of 2 there, and a list of 1 here"),
    ],
)
def test_a_normaliser_or_a_layer_that_one_run_lacks_is_refused(ours, theirs, message):
    with pytest.raises(rlzoo.UsageError, match=message):
        Merge()({"x": ours}, {"x": theirs})


def test_a_policy_gets_no_normaliser_that_it_was_not_trained_with():
    with pytest.raises(rlzoo.UsageError, match="Its policy has no normalizer"):
        require_same_policy({"policy": ONE}, {"policy": ONE, "normalizer": [{"mean": ONE}]})


@given(
    st.recursive(
        st.sampled_from([np.ones(2, np.float32), np.ones((), int)]),
        lambda parts: st.lists(parts) | st.dictionaries(st.sampled_from("abc"), parts),
        max_leaves=8,
    )
)
def test_all_floats_are_taken_and_no_whole_number(theirs):
    ours = tf.nest.map_structure(np.zeros_like, theirs)
    merged = trees.with_paths(Merge()(ours, theirs))
    assert merged.keys() == trees.with_paths(ours).keys()
    assert all((leaf == (leaf.dtype.kind == "f")).all() for leaf in merged.values())

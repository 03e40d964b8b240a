import json
import shutil
from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
import pytest
import tensorflow as tf
from feature_toys import Everything, changed, dataset, image
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from minari.data_collector import EpisodeBuffer
from numpy.testing import assert_allclose, assert_array_equal
from toys import KEY, assert_gradient, assert_same_run, counter, rows, saved_tensors

import rlzoo
from rlzoo.algorithms.base.cloning import CLONED, Cloning, cloning_loss
from rlzoo.algorithms.bc import BC
from rlzoo.algorithms.ppo import PPO
from rlzoo.buffers import Demonstrations
from rlzoo.buffers.datasets.reader import read_episodes
from rlzoo.buffers.datasets.writer import write_episodes
from rlzoo.maths import gradients, random, trees
from rlzoo.networks import GRU, LSTM, MLP, SmallCNN
from rlzoo.samplers import Rollouts
from rlzoo.signals import GAIL, RND, Curiosity, Extrinsic
from rlzoo.spaces import masks
from rlzoo.tasks import Lock
from rlzoo.training.experiment import Experiment

SPACES = rlzoo.Spaces(Box(0, np.inf, (1,)), Discrete(2))
EPISODES = ([[0], [1], [2]], [1, 0]), ([[10], [11], [12], [13]], [0, 1, 1])


def draw(buffer, spaces=SPACES, size=60):
    storage = tf.nest.map_structure(tf.constant, buffer.load(spaces))
    return buffer.sample(storage, KEY, size=size, gamma=0.9, progress=0.0)


def test_transitions_stay_within_their_episodes():
    steps = draw(Demonstrations(dataset("shown", SPACES, *EPISODES)))
    seen = steps["observation"][:, 0].numpy()
    assert set(seen) == {0, 1, 10, 11, 12}
    assert_array_equal(steps["next_observation"][:, 0], seen + 1)
    assert_array_equal(steps["action"], np.isin(seen, [0, 11, 12]))
    assert_array_equal(
        [steps["first"], steps["terminated"]], [seen % 10 == 0, np.isin(seen, [1, 12])]
    )
    lanes = draw(Demonstrations("shown", in_order=True))["observation"][..., 0].numpy().T
    assert set(map(tuple, lanes)) == {(0, 1, 10), (10, 11, 12)} and len(lanes) == 20


def test_actions_come_in_the_policys_units():
    for space, taken, expected in [(Discrete(3, start=5), 7, 2), (Box(0, 10), [7.5], [0.5])]:
        spaces = rlzoo.Spaces(SPACES.observation, space)
        path = dataset(type(space).__name__, spaces, ([[0], [1]], [taken]))
        assert_array_equal(read_episodes(path, spaces)[0]["action"], [expected])


@pytest.mark.filterwarnings("ignore:.*is set to None", "ignore:.*env_spec")
@pytest.mark.parametrize("form", ["hdf5", "arrow", "parquet"])
def test_minaris_own_datasets_are_read_by_id_or_by_any_of_their_paths(form, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("my data é").absolute()))
    theirs = Dict(eye=image(32, 32, 3), x=Box(-9, 9, (2,), np.float64))
    seen = {"eye": np.full((3, 32, 32, 3), 200, np.uint8), "x": np.arange(6.0).reshape(3, 2)}
    steps = {"actions": np.array([1, 0]), "rewards": [0.5, 2], "terminations": [False, False]}
    episode = EpisodeBuffer(observations=seen, truncations=[False, False], infos={}, **steps)
    minari.create_dataset_from_buffers(
        "lab/walk-v3",
        [episode],
        observation_space=theirs,
        action_space=Discrete(2),
        data_format=form,
    )
    spaces = rlzoo.Spaces(Dict(eye=theirs["eye"], x=Box(-5, 5, (2,))), Discrete(2))
    folder = Path("my data é/lab/walk-v3")
    metadata = folder / "data/metadata.json"
    metadata.write_text(
        json.dumps(json.loads(metadata.read_text()), indent=1), "utf-8-sig", newline="\r\n"
    )
    for name in ("lab/walk-v3", folder, folder / "data", metadata):
        (read,) = read_episodes(name, spaces)
        assert_allclose(read["observations"]["eye"], 200, atol=2)  # JPEG.
        assert_array_equal(read["observations"]["x"], seen["x"])
        assert_array_equal(
            [read["action"], read["reward"], read["truncated"]], [[1, 0], [0.5, 2], [0, 1]]
        )


def rewrite(path, **values):
    metadata = Path(path, "data/metadata.json")
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | values))


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def replace_array(path, name, values):
    with h5py.File(path / "data/main_data.hdf5", "a") as file:
        del file[name]
        file[name] = values


def emptied(path):
    shutil.rmtree(path)
    path.mkdir()


def replaced(spaces, *episodes):
    return lambda path: dataset(emptied(path) or path, spaces, *episodes)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (shutil.rmtree, "does not exist"),
        (emptied, "is an empty folder"),
        (lambda path: (path / "data/metadata.json").unlink(), "is no Minari dataset"),
        (replaced(SPACES), "are empty"),
        (lambda path: halve(path / "data/main_data.hdf5"), "damaged or cut short"),
        (lambda path: halve(path / "data/metadata.json"), "damaged or cut short"),
        (lambda path: (path / "data/main_data.hdf5").unlink(), "damaged or cut short"),
        (lambda path: rewrite(path, total_episodes=3), "damaged or cut short"),
        (lambda path: rewrite(path, total_steps=9), "cut short: they hold 5 of their 9 steps"),
        (lambda path: rewrite(path, total_steps=10**15), "GB of memory"),
        (lambda p: replace_array(p, "episode_1/actions", [1]), "episode 1, 'action' is cut short"),
        (lambda p: replace_array(p, "episode_0/actions", [1, 2]), "step 1 holds 2 in 'action'"),
        (replaced(SPACES, ([[0], [np.nan]], [0])), "step 1 holds nan in 'observation'"),
        (replaced(rlzoo.Spaces(Box(0, 9, (2,)), Discrete(2)), ([[0, 0]] * 2, [0])), "other spaces"),
        (
            replaced(rlzoo.Spaces(Box(0, 9), Discrete(3)), ([[0]] * 2, [0])),
            "action space is Discrete(3)",
        ),
    ],
)
def test_bad_demonstrations_are_named_before_a_folder_is_made(harm, message, command):
    harm(dataset(Path("shown"), SPACES, *EPISODES))
    status, _, errors = command(
        "train",
        "--gin_file=bc_pendulum",
        "--env=toys:Counter",
        "--gin_param=DEMONSTRATIONS='shown'",
    )
    assert status == 2 and message in errors and "shown" in errors, errors
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--gin_file=gail_pendulum"], "%DEMONSTRATIONS has no value"),
        (["--algorithm=bc", "--env=CartPole-v1"], "BC needs demonstrations"),
    ],
)
def test_demonstrations_that_are_not_given_are_asked_for(arguments, message, command):
    status, _, errors = command("train", *arguments)
    assert status == 2 and message in errors


def test_a_dataset_cannot_name_code_to_run():
    spec = gymnasium.envs.registration.EnvSpec("Trap-v0", "os:mkdir", kwargs={"path": "sprung"})
    metadata = Path(dataset("shown", SPACES, *EPISODES), "data/metadata.json")
    kept = {key: x for key, x in json.loads(metadata.read_text()).items() if "space" not in key}
    metadata.write_text(json.dumps(kept | {"env_spec": spec.to_json()}))
    assert len(read_episodes("shown", SPACES)) == 2 and not Path("sprung").exists()


def test_masks_are_read_checked_and_keep_a_forbidden_logit_from_the_gradient():
    plain = rlzoo.Spaces(SPACES.observation, Discrete(3))
    spaces, infos = masks.with_info_mask(plain), {"action_mask": np.array([[1, 0, 1], [0, 0, 0]])}
    bc = BC(policy_network=MLP(())).with_spaces(spaces)
    steps = draw(Demonstrations(dataset("good", plain, ([[1], [2]], [2], infos)), True), spaces, 1)
    state = bc.init(KEY)
    batch = bc.actor.perceive(state, steps) | {"valid": tf.ones([1, 1], tf.bool)}
    gradient, _ = gradients.gradient(lambda w: cloning_loss(bc.actor, batch, w), state["params"])
    assert_allclose(gradient["policy"]["network"][0]["bias"], [0.5, 0, -0.5], atol=0.01)
    assert gradient["policy"]["network"][0]["bias"][1] == 0
    with pytest.raises(rlzoo.UsageError, match="step 0 takes an action that its mask forbids"):
        read_episodes(dataset("bad", plain, ([[1], [2]], [1], infos)), spaces)
    (episode,) = read_episodes(dataset("bare", plain, ([[1], [2]], [1])), spaces)
    assert episode["observations"]["action_mask"].all()


def test_a_demonstration_has_the_same_loss_whole_or_cut_in_two():
    path = dataset("shown", SPACES, (np.arange(7)[:, None], [0, 1, 1, 0, 1, 0]))
    steps, losses = draw(Demonstrations(path, in_order=True), size=6), []
    for length in (6, 3):
        bc = BC(memory=LSTM(3, length), previous_action=True, learning_rate=1e-30, epochs=1)
        bc = bc.with_spaces(SPACES)
        state = bc.init(KEY)
        state["params"]["policy"]["network"][-1]["kernel"] *= 1_000
        outputs = bc.imitate(bc.actor, state, {**steps, "progress": 0.0}, KEY)[1]
        losses.append(outputs["cloning"]["loss"])
    assert_allclose(*losses, rtol=1e-5)
    assert abs(losses[0] - np.log(2)) > 0.01


def test_cloning_fits_the_mean_and_leaves_the_deviation_and_the_critic():
    spaces = rlzoo.Spaces(SPACES.observation, Box(-1, 1, (2,)))
    cloning = Cloning(learning_rate={0: 0.01, 0.5: 0}, epochs=1)
    ppo = PPO(cloning=cloning, memory=GRU(2), policy_network=MLP((3,))).with_spaces(spaces)
    path = dataset("shown", spaces, ([[1], [2], [3]], [[0.5, -1], [1, 0]]))
    state, steps = ppo.init(KEY), draw(Demonstrations(path, in_order=True), spaces, 2)
    early, late = (
        cloning.imitate(ppo.actor, state, {**steps, "progress": x}, KEY) for x in (0.25, 0.5)
    )
    assert changed(state["params"], early[0]["params"]) == set(
        trees.with_paths(trees.subset(state["params"], CLONED))
    )
    assert not changed(state["params"], late[0]["params"])
    assert_allclose(early[1]["cloning"]["learning_rate"], 0.005)
    assert_allclose(early[1]["cloning"]["loss"], (1.25 + 1) / 2, atol=0.02)

    weights, batch = trees.subset(state["params"], CLONED), ppo.actor.perceive(state, steps)
    weights["policy"]["network"][-1]["kernel"] = random.normal(KEY, [3, 2])
    batch |= {
        "carry": ppo.torso.recall(weights, batch, "policy"),
        "valid": tf.ones([2, 1], tf.bool),
    }
    gradient, _ = gradients.gradient(lambda w: cloning_loss(ppo.actor, batch, w), weights)
    assert_gradient(lambda w: cloning_loss(ppo.actor, batch, w)[0], weights, gradient)


@pytest.fixture
def combination():
    """A demonstration of the way through the Lock, which plain PPO does not find."""
    env = Lock()
    seen, actions = [env.reset()[0]], list(env._keys)
    seen += [env.step(action)[0] for action in actions]
    return dataset("shown", rlzoo.Spaces(env.observation_space, env.action_space), (seen, actions))


@pytest.mark.slow
@pytest.mark.parametrize("part", ["cloning", "gail"])
def test_ppo_opens_the_lock_by_imitation(part, combination):
    settings, steps = {
        "cloning": ({"cloning": Cloning(combination)}, 5_000),
        "gail": ({"signals": [GAIL(demonstrations=combination, use_actions=True)]}, 40_000),
    }[part]
    ppo = PPO(sampler=Rollouts(8, 64), **settings)
    run = rlzoo.train(algorithm=ppo, env="rlzoo.tasks:Lock-v0", total_steps=steps, eval_every=steps)
    assert run.metrics["eval/return"] == 1


@pytest.mark.slow
def test_bc_takes_no_step_resumes_from_any_folder_and_can_be_recorded(
    combination, command, monkeypatch
):
    settings = {
        "algorithm": BC(demonstrations=combination, iterations=10),
        "env": "rlzoo.tasks:Lock-v0",
    }
    whole = rlzoo.train(**settings, run_dir=Path("whole").absolute())
    assert (whole.step, whole.metrics["eval/return"], len(rows(whole))) == (0, 1, 10)
    stop = [lambda event: event.metrics["train/iteration"] == 4 and event.stop()]
    broken = rlzoo.train(**settings, run_dir=Path("broken").absolute(), callbacks=stop)
    monkeypatch.chdir(whole.run_dir)
    assert not broken.finished and not any("buffer" in path for path in saved_tensors(broken))
    shown = whole.run_dir.parent / combination
    kept = shown.rename(shown.with_name("kept"))
    dataset(shown, rlzoo.Spaces(Lock().observation_space, Discrete(2)), (np.eye(2, 20), [1]))
    with pytest.raises(rlzoo.UsageError, match=f"{shown.name}.* no longer holds what the run"):
        rlzoo.resume(broken)
    shutil.rmtree(shown)
    kept.rename(shown)
    assert_same_run(whole, rlzoo.resume(broken))

    shutil.rmtree(whole.run_dir.parent / combination)
    monkeypatch.setenv("MINARI_DATASETS_PATH", "new data")
    assert command("record", whole.run_dir, "--episodes", 2, "--output", "new data/lock-v1")[0] == 0
    recorded = minari.load_dataset("lock-v1")
    assert (recorded.id, recorded.total_episodes, recorded.total_steps) == ("lock-v1", 2, 40)
    assert_array_equal(recorded[1].actions, Lock()._keys)
    assert recorded[1].terminations[-1] and recorded[1].rewards.sum() == 1
    assert recorded.recover_environment().spec.max_episode_steps == 40
    status, _, errors = command("record", whole.run_dir, "--output", "new data/lock-v1")
    assert status == 2 and "exists" in errors and minari.load_dataset("lock-v1").total_steps == 40


def test_recording_copies_reused_arrays_and_leaves_nothing_if_it_fails():
    run = rlzoo.train(algorithm="probe", env="toys:Counter", total_steps=4, eval_every=0)
    assert rlzoo.record(run, "cut", 1, env=counter(length=9), eval_max_steps=3) == [3]
    (episode,) = minari.MinariDataset("cut/data")
    assert_array_equal(episode.observations[:, 0], [0, 1, 2, 3])
    assert_array_equal(episode.truncations, [False, False, True])
    with pytest.raises(rlzoo.RunError, match="nan"):
        rlzoo.record(run, "failed", env=counter(reward=np.nan))
    assert {path.name for path in Path().iterdir()} == {"runs", "cut"}


def test_an_environment_that_minari_cannot_name_is_recorded_and_a_key_is_refused():
    spaces = rlzoo.Spaces(Box(0, 1), Discrete(2))
    step = {"rewards": [1.0], "terminations": [True], "truncations": [False]}
    episode = {"observations": np.zeros((2, 1), np.float32), "actions": np.array([1]), **step}
    write_episodes(Path("own"), [episode], spaces, EnvSpec("Own-v0", Lock), "hand")
    assert minari.MinariDataset("own/data").total_steps == 1
    for key in ("walker/joints", 3):
        spaces = rlzoo.Spaces(Dict(outer=Dict({key: Box(0, 1)})), Discrete(2))
        with pytest.raises(rlzoo.UsageError, match=f"cannot store the key {key!r}"):
            write_episodes(Path("keyed"), [], spaces, None, "hand")


def test_the_masks_of_many_branches_keep_their_order():
    spaces = rlzoo.Spaces(Box(0, 1), MultiDiscrete([2] * 12))
    action = np.arange(12) == 10
    mask = tuple(np.eye(2, dtype=np.int8)[[int(chosen)] * 2] for chosen in action)
    path = dataset("wide", spaces, ([[0], [0]], [action], {"action_mask": mask}))
    (episode,) = read_episodes(path, masks.with_info_mask(spaces))
    assert_array_equal(episode["observations"]["action_mask"][0, 1::2], action)


def test_bc_says_that_it_has_no_use_for_a_number_of_steps(combination, caplog):
    bc = BC(demonstrations=combination)
    Experiment(algorithm=bc, env="rlzoo.tasks:Lock-v0", total_steps=5, compile=False).make_trainer()
    assert "BC takes no steps in training, so total_steps has no effect" in caplog.text


@pytest.mark.exhaustive
def test_everything_at_once_trains_and_resumes_exactly():
    small, encoder = MLP((8,)), SmallCNN(4)
    actor = {
        "sampler": Rollouts(2, 10),
        "policy_network": small,
        "value_network": small,
        "epochs": 2,
    }
    common = {"env": "feature_toys:Everything", "eval_every": 0}
    teacher = PPO(**actor, image_encoder=None)
    teacher = rlzoo.train(algorithm=teacher, total_steps=1, compile=False, **common)
    rlzoo.record(teacher, "shown", 3, stochastic=True)
    assert minari.MinariDataset("shown/data").observation_space == Everything.observation_space

    model = {"network": small, "image_encoder": None, "epochs": 1, "batch_size": 16}
    signals = [
        Extrinsic(),
        Curiosity(**model, strength=0.1, head_network=small),
        RND(**model | {"image_encoder": encoder}, gamma=0.9),
        GAIL(**model, demonstrations="shown", samples=16, use_actions=True),
    ]
    ppo = PPO(
        **actor,
        image_encoder=encoder,
        memory=LSTM(4, sequence_length=4, burn_in=2),
        previous_action=True,
        batch_size=12,
        signals=signals,
        cloning=Cloning("shown", samples=16, epochs=1),
    )
    # The copy is the run as a crash would leave it, half way and with a checkpoint.
    crash = [lambda event: event.step == 60 and shutil.copytree(event.run_dir, "broken")]
    whole = rlzoo.train(
        algorithm=ppo, total_steps=100, callbacks=crash, checkpoint_seconds=0, **common
    )
    before = saved_tensors(Path("broken"))
    assert_same_run(whole, rlzoo.resume("broken"))
    after = saved_tensors(whole)
    weights = [path for path in after if "/params/" in path]
    still = [path for path in weights if np.array_equal(before[path], after[path])]
    assert still and still == [path for path in weights if "frozen" in path]
    logged = [f"signals/{name}/reward" for name in ("curiosity", "rnd", "gail")] + ["cloning/loss"]
    assert all(whole.metrics[f"train/{name}"] > 0 for name in logged)
    assert np.isfinite(rlzoo.evaluate(whole, 2).mean_return)


@pytest.mark.slow
def test_bc_passes_the_kit():
    report = rlzoo.check_algorithm(BC(iterations=20))
    assert report.passed and len(report.results) == 10, str(report)

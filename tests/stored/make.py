"""Stores what users have of a release: tiny runs, a dataset, a suite's output and programs.

    python tests/stored/make.py format2

Run it on the commit that is released. It never writes over an archive, and leaves out the runs
that another archive of the same format has. Each run is stopped part way, and `expected.json` says
what it did then and what an unbroken twin went on to do. `manual.json` holds the manual's examples,
and `code/` the example plugins and the users' code that the runs name.
"""

import contextlib
import importlib
import itertools
import json
import os
import re
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box, Dict, flatdim

import rlzoo
from rlzoo.runs.folder import FORMAT_VERSION

HERE, ROOT = Path(__file__).resolve().parent, Path(rlzoo.__file__).parents[1]
SMALL = ["MLP.hidden = (4,)", "train.eval_episodes = 1", "train.eval_max_steps = 20"]
STEPS = ["Rollouts.num_envs = 2", "Rollouts.steps = 8"]
REPLAY = [*STEPS, "OffPolicy.warmup_steps = 16", "OffPolicy.batch_size = 8"]
RING = "Replay.capacity = 64"
TASKS = ["MetaSampler.tasks = 2", "MetaSampler.episodes = 2"]
MODEL = [*STEPS, "Dataset.capacity = 256", "Ensemble.reward = @rlzoo.dynamics.pendulum_reward"]
# Few updates leave a default network's biases to decide every action.
UNBIASED = ["MLP.initializer = 'orthogonal'", "MLP.activation = 'tanh'"]
CONTINUOUS = "train.env_kwargs = {'continuous_actions': True}"


def shared(name):
    return [f"{name}.shared_policy = True", f"{name}.shared_critic = True"]


# For each run: its algorithm, environment, steps and bindings.
RUNS = {
    "on-policy": ("ppo", "CartPole-v1", 64, [*STEPS, "PPO.memory = @GRU()", "GRU.units = 4",
                  "GRU.sequence_length = 4"]),
    "off-policy": ("sac", "Pendulum-v1", 64, [*REPLAY, RING]),
    # Its buffer is just large enough to be stored in blocks.
    "prioritised": ("dqn", "CartPole-v1", 64, [*REPLAY, "DQN.buffer = @PrioritizedReplay()",
                    "PrioritizedReplay.capacity = 270_000"]),
    "imitation": ("ppo", "Pendulum-v1", 64, [*STEPS, "PPO.signals = [@Extrinsic(), @GAIL()]",
                  "PPO.cloning = @Cloning()", "FromDemonstrations.demonstrations = 'dataset'",
                  "FromDemonstrations.samples = 16"]),
    "images": ("ppo", "rlzoo.tasks:LampAndBit-v0", 64, [*STEPS, "PPO.image_encoder = @ResNet()",
               "ResNet.stages = (2,)", "ResNet.outputs = 4"]),
    "hybrid": ("ppo", "rlzoo.tasks:Hybrid-v0", 64, STEPS),
    "masks": ("ppo", "Taxi-v4", 64, STEPS),
    "meta": ("maml", "rlzoo.compiled:Navigation", 3_200, ["MetaSampler.tasks = 2",
             "MetaSampler.episodes = 2", "TrustRegion.cg_steps = 2"]),
    "team": ("maddpg", "rlzoo.compiled:Spread", 64, [*REPLAY, RING]),
    "model-based": ("mbpo", "Pendulum-v1", 256, [*STEPS, RING, "MBPO.warmup_steps = 100",
                    "MBPO.batch_size = 20", "MBPO.fit_every = 64", "MBPO.updates_per_step = 0.25",
                    "Dataset.capacity = 256", "ModelRollouts.paths = 8", "Ensemble.members = 2",
                    "Ensemble.elites = 1", "Ensemble.reward = @rlzoo.dynamics.pendulum_reward"]),
    "model-learning": ("model-learning", "rlzoo.tasks:ColumnWorld-v0", 160, [*REPLAY, RING,
                       "Dataset.capacity = 64", "ModelLearning.states = 3",
                       "ModelLearning.latent_size = 2", "ModelLearning.encoder_updates = 100",
                       "ModelLearning.encoder_batch_size = 8",
                       "ModelLearning.refinement_updates = 0"]),
    "td3": ("td3", "Pendulum-v1", 64, [*REPLAY, RING, "TD3.normalize_observations = True"]),
    "n-step": ("dqn", "their_envs:Cards", 64, [*REPLAY, RING, "Replay.n_step = 3",
               "DQN.dueling = True", "DQN.image_encoder = @SmallCNN()", "SmallCNN.outputs = 8",
               "DQN.learning_rate = 1e-4", *UNBIASED]),
    "discrete-sac": ("sac", "Taxi-v4", 64, [*REPLAY, RING, *UNBIASED]),
    "trpo": ("trpo", "Pendulum-v1", 64, [*STEPS, "TrustRegion.cg_steps = 2",
             "train.wrappers = [@NormalizeReward]"]),
    "curiosity": ("vpg", "Pendulum-v1", 64, [*STEPS, "VPG.signals = [@Extrinsic(), @Curiosity()]",
                  "Curiosity.encoding_size = 4"]),
    "lstm": ("ppo", "Pendulum-v1", 64, [*STEPS, "PPO.memory = @LSTM()", "LSTM.units = 4",
             "LSTM.sequence_length = 4", "PPO.previous_action = True", "RND.outputs = 4",
             "PPO.signals = [@Extrinsic(), @RND()]"]),
    "bc": ("bc", "Pendulum-v1", 200_000, ["BC.demonstrations = 'dataset'", "BC.iterations = 4",
           "BC.samples = 16"]),
    "views": ("ppo", "their_envs:Views", 64, [*STEPS, "PPO.epochs = 1", "RND.outputs = 4",
              "PPO.signals = [@Extrinsic(), @RND()]", "RND.epochs = 1"]),
    "keras": ("sac", "their_envs:Picture", 64, [*REPLAY, RING,
              "SAC.image_encoder = @KerasEncoder()", "KerasEncoder.model = @their_envs.eyes"]),
    "ippo": ("ippo", "rlzoo.compiled:SpeakerListener", 64, [*STEPS, CONTINUOUS]),
    "mappo": ("mappo", "rlzoo.compiled:Spread", 64, [*STEPS, *shared("IPPO"), CONTINUOUS]),
    "matd3": ("matd3", "rlzoo.compiled:Spread", 64, [*REPLAY, RING, *shared("MADDPG"), CONTINUOUS,
              "MATD3.normalize = True"]),
    "promp": ("promp", "rlzoo.compiled:Navigation", 3_200, [*TASKS, "ProMP.epochs = 2",
              "ProMP.learn_inner_rates = True"]),
    "e-maml": ("e-maml", "rlzoo.compiled:Navigation", 3_200, [*TASKS, "TrustRegion.cg_steps = 2"]),
    "dice": ("dice", "their_envs:Goals", 3_200, [*TASKS, "DiCE.outer_step = @GradientStep()"]),
    "svg": ("svg", "Pendulum-v1", 256, [*MODEL, RING, "SVG.warmup_steps = 100",
            "SVG.batch_size = 8", "SVG.fit_every = 64", "SVG.updates_per_step = 0.25"]),
    "mb-mpo": ("mb-mpo", "Pendulum-v1", 256, [*MODEL, "MBMPO.warmup_steps = 100",
               "MBMPO.fit_every = 64", "MBMPO.meta_steps = 1", "Ensemble.members = 2",
               "ModelRollouts.paths = 2", "ModelRollouts.horizon = 5", "TrustRegion.cg_steps = 2"]),
    "planning": ("model-learning", "CartPole-v1", 160, [*REPLAY, RING, "Dataset.capacity = 64",
                 "ModelLearning.states = 8", "ModelLearning.latent_size = 2",
                 "ModelLearning.encoder_updates = 100", "ModelLearning.encoder_batch_size = 8",
                 "ModelLearning.refinement_updates = 100"]),
    "unsorted-keys": ("ppo", "their_envs:Duel", 64, STEPS),
    "unused-masks": ("ippo", "their_envs:Pair", 64, STEPS),
    "a2c": ("a2c", "Pendulum-v1", 64, ["import rlzoo_a2c", *STEPS]),
    "tqc": ("tqc", "Pendulum-v1", 64, ["import rlzoo_tqc", *REPLAY, RING, "TQC.quantiles = 3"]),
}  # fmt: skip
SUITE = """summary = "Small."
seeds = 1
episodes = 1
env = "CartPole-v1"
gin_param = ["MLP.hidden = (4,)"]

[cases.tiny]
algorithm = "vpg"
total_steps = 16
gin_param = ["Rollouts.num_envs = 2", "Rollouts.steps = 8"]
least = 1
published = { score = 500, source = "The most there is" }

[cases.pupil]
algorithm = "bc"
gin_param = ["BC.demonstrations = %DEMONSTRATIONS", "BC.iterations = 1"]
demonstrations = { case = "tiny", episodes = 1 }
"""


def observations(policy):
    """Twelve, to be shown in turn, on which the policy takes as many actions as it can."""
    space = getattr(policy, "observation_space", None)
    if space is None and "a" in policy.possible_agents:
        space = importlib.import_module("their_envs").Pair.observation_space
    elif space is None:
        sizes = {"speaker_0": 3, "listener_0": 11}
        space = Dict({name: Box(-1, 1, (sizes.get(name, 18),)) for name in policy.possible_agents})
    space.seed(0)
    by_action = {}
    for observation in (space.sample() for _ in range(500)):
        by_action.setdefault(repr(act(policy, observation)), []).append(observation)
    policy.reset()
    in_turn = itertools.chain(*itertools.zip_longest(*by_action.values()))
    return [observation for observation in in_turn if observation is not None][:12]


def act(policy, observation):
    """A policy that has learnt with masks is allowed everything."""
    try:
        return policy(observation)
    except rlzoo.UsageError as error:
        if "ones to allow everything" not in str(error):
            raise
    return policy(observation, np.ones(flatdim(policy.action_space), np.int8))


def values(name, seen, actions):
    """What the value functions that a user can reach say of those observations."""
    with contextlib.suppress(rlzoo.UsageError):
        estimates = rlzoo.load_critic(name)(seen, actions[:-1])
        return {signal: estimate.values for signal, estimate in estimates.items()}
    with contextlib.suppress(rlzoo.UsageError):
        learner = rlzoo.load_learner(name)
        return learner.values(*({a: [x[a] for x in xs] for a in xs[0]} for xs in (seen, actions)))
    return {}


def store(name, algorithm, env, steps, bindings):
    def halfway(event):
        if event.step >= steps // 2 or event.metrics.get("train/iteration", 0) >= 2:
            event.stop()

    def extend(event):
        if event.step > steps:
            event.stop()

    every = {"log_every": 1, "eval_every": steps // 2, "total_steps": steps}
    settings = {"algorithm": algorithm, "env": env, "gin_param": [*SMALL, *bindings], **every}
    unbroken = rlzoo.train(run_dir=f"../{name}", **settings)
    if name == "planning":
        # It has no plan until its end, so it is stopped after being given more steps.
        stopped = rlzoo.resume(shutil.copytree(unbroken, name), 2 * steps, callbacks=[extend])
        unbroken = rlzoo.resume(unbroken, 2 * steps)
    else:
        stopped = rlzoo.train(run_dir=name, callbacks=[halfway], **settings)
    if env == "Pendulum-v1" and not Path("dataset").exists():
        rlzoo.record(name, "dataset", episodes=2)
    policies = {checkpoint: rlzoo.load_policy(name, checkpoint) for checkpoint in ("last", "best")}
    seen = observations(policies["last"])
    actions = {which: [act(policy, x) for x in seen] for which, policy in policies.items()}
    assert len(set(map(repr, actions["last"]))) > 1, f"{name} takes one action whatever it sees."
    return {
        "step": stopped.step,
        "observations": seen,
        "actions": actions,
        "values": values(name, seen, actions["last"]),
        "returns": rlzoo.evaluate(name, 1).returns,
        "last_step": unbroken.step,
        "last_metrics": unbroken.metrics,
    }


def store_programs(with_manual):
    shutil.copytree(
        ROOT / "examples/tqc/rlzoo_tqc", "code/rlzoo_tqc", ignore=shutil.ignore_patterns("__pyc*")
    )
    for path in ROOT / "examples/a2c/rlzoo_a2c.py", HERE / "their_envs.py":
        shutil.copy(path, "code")
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(Path("code").resolve()))
    pages = {
        page.stem: re.findall(r"^```(sh|python|gin)\n(.*?)^```", page.read_text(), re.M | re.S)
        for page in sorted(ROOT.glob("docs/**/*.md"))
    }
    if with_manual:
        Path("manual.json").write_text(json.dumps({k: x for k, x in pages.items() if x}, indent=1))


def main(stem):
    archive, prefix = HERE / stem, f"format{FORMAT_VERSION}"
    if not stem.startswith(prefix) or archive.with_suffix(".zip").exists():
        raise SystemExit(f"Give a new name that begins with {prefix}.")
    others = [zipfile.Path(path, "expected.json") for path in HERE.glob(f"{prefix}*.zip")]
    known = {name for path in others for name in json.loads(path.read_bytes())}
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "stored")).mkdir()
        with contextlib.chdir(folder):
            store_programs(not any((path.parent / "manual.json").exists() for path in others))
            expected = {name: store(name, *run) for name, run in RUNS.items() if name not in known}
            Path("expected.json").write_text(json.dumps(expected, default=lambda x: x.tolist()))
            if not others:
                Path("suite.toml").write_text(SUITE)
                rlzoo.benchmark("suite.toml", "suite")
            # A run names its demonstrations by their full path, which is not one to keep.
            for path in Path().rglob("*.gin"):
                path.write_text(path.read_text().replace(f"{Path.cwd()}{os.sep}", ""))
        shutil.make_archive(archive, "zip", folder)


if __name__ == "__main__":
    main(*sys.argv[1:])

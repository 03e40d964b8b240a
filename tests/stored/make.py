"""Stores a tiny run of each family, a dataset and a suite's output, in today's format.

    python tests/stored/make.py

It is run once for each format version, and never writes over an archive. Each run is stopped part
way, and `expected.json` says what it did then and what an unbroken twin went on to do.
"""

import contextlib
import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np

import rlzoo
from rlzoo.runs.folder import FORMAT_VERSION

SMALL = ["MLP.hidden = (4,)", "train.eval_episodes = 1", "train.eval_max_steps = 20"]
STEPS = ["Rollouts.num_envs = 2", "Rollouts.steps = 8"]
REPLAY = [*STEPS, "OffPolicy.warmup_steps = 16", "OffPolicy.batch_size = 8"]
RING = "Replay.capacity = 64"
THREE, FOUR = [0.5, -0.5, 0.25], [0.01, -0.5, 0.1, 0.3]
# For each run: its algorithm, environment, steps, bindings, and an observation.
RUNS = {
    "on-policy": ("ppo", "CartPole-v1", 64, [*STEPS, "PPO.memory = @GRU()", "GRU.units = 4",
                  "GRU.sequence_length = 4"], FOUR),
    "off-policy": ("sac", "Pendulum-v1", 64, [*REPLAY, RING], THREE),
    # Its buffer is just large enough to be stored in blocks.
    "prioritised": ("dqn", "CartPole-v1", 64, [*REPLAY, "DQN.buffer = @PrioritizedReplay()",
                    "PrioritizedReplay.capacity = 270_000"], FOUR),
    "imitation": ("ppo", "Pendulum-v1", 64, [*STEPS, "PPO.signals = [@Extrinsic(), @GAIL()]",
                  "PPO.cloning = @Cloning()", "FromDemonstrations.demonstrations = 'dataset'",
                  "FromDemonstrations.samples = 16"], THREE),
    "meta": ("maml", "rlzoo.compiled:Navigation", 3_200, ["MetaSampler.tasks = 2",
             "MetaSampler.episodes = 2", "TrustRegion.cg_steps = 2"], [0.1, -0.2]),
    "team": ("maddpg", "rlzoo.compiled:Spread", 64, [*REPLAY, RING],
             {f"agent_{i}": np.linspace(-1, i, 18).tolist() for i in range(3)}),
    "model-based": ("mbpo", "Pendulum-v1", 256, [*STEPS, RING, "MBPO.warmup_steps = 100",
                    "MBPO.batch_size = 20", "MBPO.fit_every = 64", "MBPO.updates_per_step = 0.25",
                    "Dataset.capacity = 256", "ModelRollouts.paths = 8", "Ensemble.members = 2",
                    "Ensemble.elites = 1", "Ensemble.reward = @rlzoo.dynamics.pendulum_reward"],
                    THREE),
    "model-learning": ("model-learning", "rlzoo.tasks:ColumnWorld-v0", 160, [*REPLAY, RING,
                       "Dataset.capacity = 64", "ModelLearning.states = 3",
                       "ModelLearning.latent_size = 2", "ModelLearning.encoder_updates = 100",
                       "ModelLearning.encoder_batch_size = 8",
                       "ModelLearning.refinement_updates = 0"], np.eye(1, 90).reshape(30, 3)),
}  # fmt: skip
SUITE = """seeds = 1
episodes = 1

[cases.tiny]
algorithm = "vpg"
env = "CartPole-v1"
total_steps = 16
gin_param = ["MLP.hidden = (4,)", "Rollouts.num_envs = 2", "Rollouts.steps = 8"]
"""


def store(name, algorithm, env, steps, bindings, observation):
    def halfway(event):
        if event.step >= steps // 2:
            event.stop()

    every = {"log_every": 1, "eval_every": steps // 2, "total_steps": steps}
    settings = {"algorithm": algorithm, "env": env, "gin_param": [*SMALL, *bindings], **every}
    stopped = rlzoo.train(run_dir=name, callbacks=[halfway], **settings)
    unbroken = rlzoo.train(run_dir=f"../{name}", **settings)
    if name == "off-policy":
        rlzoo.record(name, "dataset", episodes=2)
    return {
        "step": stopped.step,
        "observation": observation,
        "action": rlzoo.load_policy(name)(observation),
        "returns": rlzoo.evaluate(name, 1).returns,
        "last_step": unbroken.step,
        "last_metrics": unbroken.metrics,
    }


def main():
    archive = Path(__file__).resolve().with_name(f"format{FORMAT_VERSION}")
    if archive.with_suffix(".zip").exists():
        raise SystemExit(f"{archive.name}.zip exists. It stands for what users have stored.")
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "stored")).mkdir()
        with contextlib.chdir(folder):
            expected = {name: store(name, *run) for name, run in RUNS.items()}
            Path("expected.json").write_text(json.dumps(expected, default=lambda x: x.tolist()))
            Path("suite.toml").write_text(SUITE)
            rlzoo.benchmark("suite.toml", "suite")
            # A run names its demonstrations by their full path, which is not one to keep.
            for path in Path().glob("*/resolved.gin"):
                path.write_text(path.read_text().replace(f"{Path.cwd()}{os.sep}", ""))
        shutil.make_archive(archive, "zip", folder)


if __name__ == "__main__":
    main()

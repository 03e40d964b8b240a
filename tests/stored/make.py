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

from gymnasium.spaces import Box, Dict

import rlzoo
from rlzoo.runs.folder import FORMAT_VERSION

SMALL = ["MLP.hidden = (4,)", "train.eval_episodes = 1", "train.eval_max_steps = 20"]
STEPS = ["Rollouts.num_envs = 2", "Rollouts.steps = 8"]
REPLAY = [*STEPS, "OffPolicy.warmup_steps = 16", "OffPolicy.batch_size = 8"]
RING = "Replay.capacity = 64"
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
    """Several, to be shown in turn, since one discrete action says little of the weights."""
    space = getattr(policy, "observation_space", None) or Dict(
        dict.fromkeys(policy.possible_agents, Box(-1, 1, (18,)))
    )
    space.seed(0)
    return [space.sample() for _ in range(12)]


def store(name, algorithm, env, steps, bindings):
    def halfway(event):
        if event.step >= steps // 2:
            event.stop()

    every = {"log_every": 1, "eval_every": steps // 2, "total_steps": steps}
    settings = {"algorithm": algorithm, "env": env, "gin_param": [*SMALL, *bindings], **every}
    stopped = rlzoo.train(run_dir=name, callbacks=[halfway], **settings)
    unbroken = rlzoo.train(run_dir=f"../{name}", **settings)
    if name == "off-policy":
        rlzoo.record(name, "dataset", episodes=2)
    policies = {checkpoint: rlzoo.load_policy(name, checkpoint) for checkpoint in ("last", "best")}
    seen = observations(policies["last"])
    return {
        "step": stopped.step,
        "observations": seen,
        "actions": {checkpoint: list(map(policy, seen)) for checkpoint, policy in policies.items()},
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
            for path in Path().rglob("*.gin"):
                path.write_text(path.read_text().replace(f"{Path.cwd()}{os.sep}", ""))
        shutil.make_archive(archive, "zip", folder)


if __name__ == "__main__":
    main()

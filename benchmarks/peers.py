"""Runs one speed case in one peer library. `speed.py` calls this in the peers' own environment.

Prints a JSON list of [step, Unix time] marks.
"""

import json
import sys
import time
from typing import Any


def atari() -> Any:
    import gymnasium
    from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

    env = gymnasium.make("ale_py:ALE/Pong-v5", frameskip=1)
    return FrameStackObservation(AtariPreprocessing(env), 4)


PPO = {"learning_rate": 3e-4, "policy_kwargs": {"net_arch": [64, 64]}}
# For each case: the algorithm, the environment, its copies, and the settings.
CASES: dict[str, tuple[str, Any, int, dict[str, Any]]] = {
    "ppo_cartpole": (
        "PPO",
        "CartPole-v1",
        8,
        {**PPO, "n_steps": 128, "batch_size": 256, "n_epochs": 4},
    ),
    "ppo_cartpole_preset": (
        "PPO",
        "CartPole-v1",
        8,
        {**PPO, "n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
        | {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left},
    ),
    "ppo_halfcheetah": (
        "PPO",
        "HalfCheetah-v5",
        1,
        {**PPO, "n_steps": 2048, "batch_size": 64, "n_epochs": 10},
    ),
    "ppo_lstm_cartpole": (
        "RecurrentPPO",
        "CartPole-v1",
        8,
        {
            "policy": "MlpLstmPolicy",
            "n_steps": 128,
            "batch_size": 256,
            "n_epochs": 4,
            "policy_kwargs": {"net_arch": [64, 64], "lstm_hidden_size": 64},
        },
    ),
    "ppo_pong": (
        "PPO",
        atari,
        8,
        {"policy": "CnnPolicy", "n_steps": 128, "batch_size": 256, "n_epochs": 3},
    ),
    "sac_halfcheetah": (
        "SAC",
        "HalfCheetah-v5",
        1,
        {
            "batch_size": 256,
            "train_freq": 8,
            "gradient_steps": 8,
            "learning_starts": 1000,
            "policy_kwargs": {"net_arch": [256, 256]},
        },
    ),
    "crossq_halfcheetah": (
        "CrossQ",
        "HalfCheetah-v5",
        1,
        {
            "train_freq": 9,
            "gradient_steps": 9,
            "learning_starts": 1000,
            "policy_kwargs": {"net_arch": {"pi": [128, 128], "qf": [256, 256]}},
        },
    ),
    "dqn_cartpole": (
        "DQN",
        "CartPole-v1",
        1,
        {
            "batch_size": 32,
            "train_freq": 64,
            "gradient_steps": 16,
            "learning_starts": 1000,
            "target_update_interval": 1000,
            "policy_kwargs": {"net_arch": [64, 64]},
        },
    ),
}

REJAX: dict[str, tuple[str, dict[str, Any]]] = {
    "ppo_cartpole_compiled": (
        "PPO",
        {"num_envs": 8, "num_steps": 128, "num_epochs": 4}
        | {"agent_kwargs": {"activation": "tanh", "hidden_layer_sizes": (64, 64)}},
    ),
    "pqn_cartpole_compiled": ("PQN", {"num_envs": 16, "num_steps": 32, "num_epochs": 2}),
}


def stable_baselines(library: str, case: str, steps: int, threads: int) -> list[tuple[int, float]]:
    import torch
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_vec_env

    marks = []

    class Marker(BaseCallback):
        def _on_rollout_start(self) -> None:
            marks.append((self.model.num_timesteps, time.time()))

        def _on_step(self) -> bool:
            return True

    torch.set_num_threads(threads)
    name, env, copies, settings = CASES[case]
    settings = {"policy": "MlpPolicy", **settings}
    algorithm = getattr(__import__(library), name)
    model = algorithm(env=make_vec_env(env, copies, seed=0), seed=0, **settings)
    model.learn(steps, callback=Marker())
    return marks


def rejax(case: str, steps: int) -> list[tuple[int, float]]:
    """A whole run is one compiled call, so it is timed after its compilation."""
    import jax
    import rejax

    name, settings = REJAX[case]
    algorithm = (
        getattr(rejax, name)
        .create(
            env="CartPole-v1",
            num_minibatches=4,
            learning_rate=3e-4,
            total_timesteps=steps,
            eval_freq=steps,
            skip_initial_evaluation=True,
            **settings,
        )
        .replace(eval_callback=lambda *_: ())
    )
    key = jax.random.PRNGKey(0)
    train = jax.jit(algorithm.train).lower(key).compile()
    started = time.time()
    jax.block_until_ready(train(key))
    return [(0, started), (steps, time.time())]


def agilerl(steps: int, threads: int) -> list[tuple[int, float]]:
    """The acting, storing and learning of its training loop, without evolution or evaluation."""
    import torch
    from agilerl.algorithms import MADDPG
    from agilerl.components.data import MultiAgentTransition, transition_to_tensordict
    from agilerl.components.replay_buffer import ReplayBuffer
    from agilerl.vector import AsyncPettingZooVecEnv
    from mpe2 import simple_spread_v4

    torch.set_num_threads(threads)
    copies, marks, memory = 4, [], ReplayBuffer(100_000)
    env = AsyncPettingZooVecEnv([simple_spread_v4.parallel_env] * copies)
    names = env.possible_agents
    agent = MADDPG(
        [env.single_observation_space(name) for name in names],
        [env.single_action_space(name) for name in names],
        names,
        vect_noise_dim=copies,
        batch_size=1024,
        # Two hidden layers of 64 for the critics. Its actors cannot have fewer than three.
        net_config={
            "latent_dim": 64,
            "encoder_config": {"hidden_size": [64], "layer_norm": False},
            "head_config": {"hidden_size": [64], "layer_norm": False},
        },
    )
    observation, info = env.reset(seed=0)
    for step in range(copies, steps + 1, copies):
        action, raw_action = agent.get_action(obs=observation, infos=info)
        after, reward, terminated, _, info = env.step(action)
        transition = transition_to_tensordict(
            MultiAgentTransition(
                obs=observation, action=raw_action, reward=reward, next_obs=after, done=terminated
            )
        )
        transition.batch_size = torch.Size([copies])
        memory.add(transition)
        observation = after
        if step % 100 == 0:
            if step > 1_100:
                agent.learn(memory.sample(1024))
            marks.append((step, time.time()))
    env.close()
    return marks


if __name__ == "__main__":
    library, case, steps, threads = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
    if library == "rejax":
        print(json.dumps(rejax(case, steps)))
    elif library == "agilerl":
        print(json.dumps(agilerl(steps, threads)))
    else:
        print(json.dumps(stable_baselines(library, case, steps, threads)))

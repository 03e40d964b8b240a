"""`rlzoo record`: a run's episodes as a dataset."""

import contextlib
import copy
import functools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from rlzoo.algorithms.base.off_policy import UniformPolicy
from rlzoo.buffers.datasets.writer import require_free, write_episodes
from rlzoo.core.errors import UsageError
from rlzoo.environments import wrappers
from rlzoo.environments.action_masks import MaskedEnv
from rlzoo.environments.observations import stacked
from rlzoo.networks.heads import Uniform
from rlzoo.samplers.episodes import Purpose, episode_seed
from rlzoo.samplers.evaluation import check_episodes, run_episodes
from rlzoo.samplers.trained_policy import TrainedPolicy
from rlzoo.spaces import Spaces, masks
from rlzoo.tools.api.experiments import PathLike, reopened
from rlzoo.training.protocols import TaskSampler

_log = logging.getLogger(__name__)


def record(
    run_dir: PathLike,
    output: PathLike,
    episodes: int = 10,
    *,
    seed: int = 0,
    checkpoint: str = "last",
    stochastic: bool = False,
    random_episodes: int = 0,
    trust: bool = False,
    **settings: Any,
) -> list[float]:
    """Writes episodes of a run's policy as a Minari dataset, and gives their returns.

    Args:
        run_dir: The run's folder.
        output: The dataset's folder, which must be new or empty.
        episodes: How many to play. Neither training nor evaluation sees the same ones.
        seed: Chooses the episodes.
        checkpoint: "last" or "best".
        stochastic: Samples actions as in training, and does not take the greedy one.
        random_episodes: How many more to play with uniformly random actions, after those.
        trust: Runs whatever code the folder names, though the run is not your own.
        **settings: Fields of `train` for this call alone, such as `env`.
    """
    check_episodes(episodes)
    if random_episodes:
        check_episodes(random_episodes)
    path, returns = Path(output).expanduser(), []
    require_free(path)
    with reopened(run_dir, checkpoint, trust, **settings) as (experiment, world, algorithm, params):
        if world.spaces.agents or isinstance(algorithm.sampler, TaskSampler):
            raise UsageError(
                f"Demonstrations are of one agent in one task, and not of {algorithm.gin_name()}."
            )
        spaces, limit = world.spaces, experiment.eval_max_steps
        player = functools.partial(TrainedPolicy, spaces=spaces, compile=world.compile)
        policies = [player(algorithm, params=params, stochastic=stochastic)] * episodes
        if random_episodes:
            uniform = UniformPolicy(Uniform(spaces.action), algorithm.allowed)
            policies += [player(uniform, params=(), stochastic=True)] * random_episodes

        def played(env: _Recorder) -> Iterator[dict[str, Any]]:
            for index, policy in enumerate(policies):
                own_seed = episode_seed(Purpose.RECORDING, seed, index)
                returns.extend(run_episodes(policy, env, [own_seed], limit).returns)
                yield {**env.episode(spaces), "seed": own_seed}

        with contextlib.closing(world.make_python_env()) as env:
            spec = (env.env if isinstance(env, MaskedEnv) else env).spec
            name = algorithm.gin_name()
            write_episodes(path, played(_Recorder(env)), masks.as_given(spaces), spec, name)
    _log.info(
        f"Wrote {len(returns):,} episodes to {path}. Their mean return is {np.mean(returns):,.2f}."
    )
    return returns


class _Recorder(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Keeps copies of what passed in the latest episode."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed)
        self._observations, self._steps = [copy.deepcopy(observation)], list[Any]()
        return observation, info

    def step(self, action: Any) -> Any:
        taken = copy.deepcopy(action)
        observation, reward, terminated, truncated, info = result = self.env.step(action)
        self._observations.append(copy.deepcopy(observation))
        raw = np.asarray(wrappers.raw_reward(reward, info)).item()
        self._steps.append((taken, raw, bool(terminated), bool(truncated)))
        return result

    def episode(self, spaces: Spaces) -> dict[str, Any]:
        actions, rewards, terminations, truncations = map(list, zip(*self._steps, strict=True))
        truncations[-1] |= not terminations[-1]
        observations, infos = stacked(spaces.observation, self._observations, "observation"), {}
        if masks.is_from_info(spaces):
            observations, infos = observations["observation"], {masks.KEY: observations[masks.KEY]}
        return {
            "observations": observations,
            "actions": stacked(spaces.action, actions, "action"),
            "rewards": np.array(rewards, float),
            "terminations": np.array(terminations),
            "truncations": np.array(truncations),
            "infos": infos,
        }

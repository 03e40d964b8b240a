"""The default sampler."""

import dataclasses

from rlzoo.compiled import CompiledEnv
from rlzoo.core.component import setting
from rlzoo.core.errors import UsageError
from rlzoo.environments.factory import Env
from rlzoo.environments.vectors import OneCopy
from rlzoo.samplers.compiled import CompiledCollector
from rlzoo.samplers.python import PythonCollector
from rlzoo.samplers.sampler import Collector, Sampler, World
from rlzoo.samplers.vectorized import VectorCollector
from rlzoo.samplers.workers import scoring_env, timeout_setting, vector_env, workers_setting


@dataclasses.dataclass(frozen=True)
class Rollouts(Sampler):
    """A fixed number of steps in each of several environments, which reset as episodes end."""

    num_envs: int = setting(8, "Vectorised copies of the environment.", at_least=1, at_most=65_536)
    steps: int = setting(
        256, "The rollout length: steps of each copy between updates.", at_least=1, at_most=10**8
    )
    workers: int = workers_setting()
    worker_timeout: float = timeout_setting()

    def open(self, world: World) -> Collector:
        if isinstance(world.example, CompiledEnv):
            if self.workers:
                raise UsageError(
                    "A compiled environment runs in one call with the policy, so it cannot use "
                    "Rollouts.workers."
                )
            return CompiledCollector(world, world.example, self.num_envs, self.steps)
        if isinstance(world.example.unwrapped, OneCopy):
            if self.workers:
                raise UsageError(
                    "A vector environment steps its own copies, so it cannot use Rollouts.workers."
                )
            return VectorCollector(world, self.num_envs, self.steps)
        if self.workers > self.num_envs:
            raise UsageError(
                f"Rollouts.workers is {self.workers} and Rollouts.num_envs is {self.num_envs}, but "
                "each worker needs a copy of the environment. Raise num_envs, or lower workers."
            )
        envs = vector_env(world, range(self.num_envs), self.workers, self.worker_timeout)
        return PythonCollector(world, envs, self.steps)

    def scoring_env(self, world: World) -> Env:
        if not self.workers or isinstance(world.example, CompiledEnv):
            return super().scoring_env(world)
        return scoring_env(world, self.worker_timeout)

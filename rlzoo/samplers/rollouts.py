"""The default sampler."""

import dataclasses

from rlzoo.compiled import CompiledEnv
from rlzoo.component import setting
from rlzoo.samplers.compiled import CompiledCollector
from rlzoo.samplers.python import PythonCollector
from rlzoo.samplers.sampler import Collector, Sampler, World


@dataclasses.dataclass(frozen=True)
class Rollouts(Sampler):
    """A fixed number of steps in each of several environments, which reset as episodes end."""

    num_envs: int = setting(8, "Copies of the environment.", at_least=1, at_most=65_536)
    steps: int = setting(256, "Steps of each copy in one rollout.", at_least=1, at_most=10**8)

    def open(self, world: World) -> Collector:
        if isinstance(world.example, CompiledEnv):
            return CompiledCollector(world, world.example, self.num_envs, self.steps)
        return PythonCollector(world, self.num_envs, self.steps)

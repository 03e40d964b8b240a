"""Rainbow (Hessel et al. 2018): DQN with six extensions, each of which is one of its settings."""

import dataclasses

from rlzoo.algorithms.dqn import DQN
from rlzoo.buffers import Buffer, PrioritizedReplay
from rlzoo.core.component import with_default
from rlzoo.core.registry import register
from rlzoo.maths.annealing import Annealed
from rlzoo.networks import Adam, CategoricalHead, NoisyLayers, Optimizer, ValueHead


@register("rainbow")
@dataclasses.dataclass(frozen=True)
class Rainbow(DQN):
    """Rainbow, off-policy: distributional, noisy, dueling, double DQN with prioritised replay."""

    head: ValueHead = with_default(DQN, "head", CategoricalHead())
    noisy: NoisyLayers | None = with_default(DQN, "noisy", NoisyLayers())
    dueling: bool = with_default(DQN, "dueling", True)
    buffer: Buffer = with_default(DQN, "buffer", PrioritizedReplay(n_step=3))
    epsilon: Annealed = with_default(DQN, "epsilon", 0.0)
    optimizer: Optimizer = with_default(DQN, "optimizer", Adam(epsilon=1.5e-4))
    batch_size: int = with_default(DQN, "batch_size", 64)
    updates_per_step: float = with_default(DQN, "updates_per_step", 0.25)

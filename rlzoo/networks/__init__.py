"""Networks as `init`/`apply` pairs over trees of weights.

`apply` broadcasts over leading axes of the weights, so tasks, agents or the members of an ensemble
run as one batched matrix product.
"""

from rlzoo.networks.critics import Critics
from rlzoo.networks.features import Features
from rlzoo.networks.mlp import MLP, Network
from rlzoo.networks.policies import Relaxation, StochasticPolicy

__all__ = ["MLP", "Critics", "Features", "Network", "Relaxation", "StochasticPolicy"]

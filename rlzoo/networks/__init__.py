"""Networks as `init`/`apply` pairs over trees of weights.

`apply` broadcasts over leading axes of the weights, so tasks, agents or the members of an ensemble
run as one batched matrix product.
"""

from rlzoo.networks.critics import Critics
from rlzoo.networks.encoders import ImageEncoder, NatureCNN, ResNet, SmallCNN
from rlzoo.networks.features import Features
from rlzoo.networks.keras_encoder import KerasEncoder
from rlzoo.networks.mlp import MLP, Network
from rlzoo.networks.policies import ActionFeatures, Relaxation, StochasticPolicy
from rlzoo.networks.recurrent import GRU, LSTM, Memory

__all__ = [
    "GRU",
    "LSTM",
    "MLP",
    "ActionFeatures",
    "Critics",
    "Features",
    "ImageEncoder",
    "KerasEncoder",
    "Memory",
    "NatureCNN",
    "Network",
    "Relaxation",
    "ResNet",
    "SmallCNN",
    "StochasticPolicy",
]

"""Networks as `init`/`apply` pairs over trees of weights, and what algorithms make of them.

A torso turns observations into vectors, a head turns those into actions or values, and an actor
is one of each. `apply` broadcasts over leading axes of the weights, so tasks, agents or the members
of an ensemble run as one batched matrix product.
"""

from rlzoo.networks.action_values import ActionValues
from rlzoo.networks.actions import ActionFeatures
from rlzoo.networks.actor import Actor
from rlzoo.networks.critics import Critics, MeanAction, Values
from rlzoo.networks.encoders import GridCNN, ImageEncoder, NatureCNN, ResNet, SmallCNN
from rlzoo.networks.features import Features
from rlzoo.networks.heads import (
    DeterministicPolicy,
    Head,
    SquashedPolicy,
    StochasticPolicy,
)
from rlzoo.networks.keras_models import KerasEncoder, KerasNetwork
from rlzoo.networks.mlp import MLP, Network
from rlzoo.networks.noisy import NoisyLayers
from rlzoo.networks.normalized import BatchNormMLP
from rlzoo.networks.optimizers import SGD, Adam, AdamW, Optimizer, RMSprop
from rlzoo.networks.recurrent import GRU, LSTM, Memory
from rlzoo.networks.residual import Residual
from rlzoo.networks.torso import Torso
from rlzoo.networks.value_heads import CategoricalHead, QuantileHead, ScalarHead, ValueHead

__all__ = [
    "GRU",
    "LSTM",
    "MLP",
    "SGD",
    "ActionFeatures",
    "ActionValues",
    "Actor",
    "Adam",
    "AdamW",
    "BatchNormMLP",
    "CategoricalHead",
    "Critics",
    "DeterministicPolicy",
    "Features",
    "GridCNN",
    "Head",
    "ImageEncoder",
    "KerasEncoder",
    "KerasNetwork",
    "MeanAction",
    "Memory",
    "NatureCNN",
    "Network",
    "NoisyLayers",
    "Optimizer",
    "QuantileHead",
    "RMSprop",
    "ResNet",
    "Residual",
    "ScalarHead",
    "SmallCNN",
    "SquashedPolicy",
    "StochasticPolicy",
    "Torso",
    "ValueHead",
    "Values",
]

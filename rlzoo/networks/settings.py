"""The fields by which algorithms and parts choose a torso and an optimiser, alike everywhere."""

from typing import Any

from rlzoo.core.component import setting
from rlzoo.networks.encoders import EncoderChoice
from rlzoo.networks.features import Normalization
from rlzoo.networks.optimizers import Adam, Optimizer


def normalization_setting(default: Normalization) -> Any:
    meaning = "Standardise Box observations. 'auto' does so for features far from unit scale."
    return setting(default, meaning)


def encoder_setting(default: EncoderChoice = "auto") -> Any:
    meaning = "Each image's CNN. 'auto' is SmallCNN for pictures that fit it, and None flattens."
    return setting(default, meaning)


def memory_setting() -> Any:
    return setting(None, "@LSTM() or @GRU() makes the policy and its critic recurrent.")


def previous_action_setting() -> Any:
    return setting(False, "Add the previous action to the features.")


def optimizer_setting(default: Optimizer = Adam()) -> Any:  # noqa: B008
    return setting(default, "The optimiser: @Adam(), @AdamW(), @RMSprop() or @SGD().")


def log_std_setting(default: float) -> Any:
    meaning = "The first log standard deviation of Box actions, in units of half their range."
    return setting(default, meaning, at_least=-20, at_most=2)


def clip_rewards_setting() -> Any:
    meaning = "Clips the environment's rewards to plus or minus this, before any scaling."
    return setting(None, meaning, above=0)

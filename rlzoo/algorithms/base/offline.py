"""What offline algorithms share: a schedule that learns from a dataset, and may then go online."""

from typing import Any

from rlzoo.algorithms.base.off_policy_agent import OffPolicyAgent
from rlzoo.buffers import OnPolicy
from rlzoo.core.component import setting
from rlzoo.core.errors import UsageError
from rlzoo.schedule import Offline, Phase, Share

_STEPS_AT_ONCE = 50


def offline_setting() -> Any:
    meaning = "The share of the run that learns from the dataset alone. The rest fine-tunes online."
    return setting(1.0, meaning, above=0, at_most=1)


def online_warmup_setting() -> Any:
    return setting(0, "Steps of random actions before online fine-tuning.", at_least=0)


def offline_first(algorithm: OffPolicyAgent, online: list[Phase], share: float) -> list[Phase]:
    """A schedule that begins with updates on what the dataset put into replay."""
    if algorithm.mix.stages(OnPolicy()):
        raise UsageError(
            f"{algorithm.gin_name()} takes no steps at first, and a signal such as curiosity or "
            "RND learns from new ones. Take it out of its signals."
        )
    stages = [*algorithm.updates(), *algorithm.beside_updates(OnPolicy())]
    counting = Offline(algorithm.buffer, _STEPS_AT_ONCE)
    if share == 1:
        return [Phase([counting, *stages])]
    return [Phase([counting, *stages], Share(share)), *online[not algorithm.warmup_steps :]]

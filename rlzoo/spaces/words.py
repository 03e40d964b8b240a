"""MiniGrid's and BabyAI's missions, which are sentences, as a bag of words."""

import functools
import hashlib
import itertools
import re
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, MultiBinary, Space

SIZE = 256


class Words(MultiBinary):
    """The space of a sentence that is read through `encode`."""


def with_words(space: Space[Any]) -> Space[Any]:
    if isinstance(space, Dict) and any(map(_is_mission, space.values())):
        return Dict([(key, Words(SIZE) if _is_mission(x) else x) for key, x in space.items()])
    return space


def encode(sentence: str) -> np.ndarray:
    """A flag for each word and each pair of neighbours, at a place that its digest gives."""
    return _flags(sentence).copy()


@functools.lru_cache(4_096)
def _flags(sentence: str) -> np.ndarray:
    words, flags = re.findall(r"\w+", sentence.lower()), np.zeros(SIZE, np.int32)
    for term in (*words, *map(" ".join, itertools.pairwise(words))):
        flags[int.from_bytes(hashlib.sha256(term.encode()).digest()[:4]) % SIZE] = 1
    return flags


def _is_mission(space: Space[Any]) -> bool:
    return any(kind.__name__ == "MissionSpace" for kind in type(space).__mro__)

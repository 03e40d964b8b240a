"""The Arcade Learning Environment: quicker resets and frames, and games that wait for FIRE."""

import math
import struct
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation, OrderEnforcing, TimeLimit

from rlzoo.environments.habits import StandardEnv
from rlzoo.environments.wrappers import layers

_NOOP, FIRE = 0, 1
# A sticky action can swallow one.
PRESSES = 2
_PASSING_ON = OrderEnforcing, TimeLimit


class FireToServe(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Presses FIRE as each life begins. Breakout would wait for ever for a policy that does not."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self._game: Any = env.unwrapped
        self._has_fire = env.get_wrapper_attr("get_action_meanings")()[FIRE] == "FIRE"

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        observation, info = self.env.reset(seed=seed, options=options)
        observation, *_, info = self._served(observation, 0.0, False, False, info)
        return observation, info

    def step(self, action: Any) -> Any:
        lives, result = self._game.ale.lives(), self.env.step(action)
        return self._served(*result) if self._game.ale.lives() < lives else result

    def _served(self, observation: Any, reward: Any, *ending: Any) -> Any:
        for _ in range(PRESSES * self._has_fire):
            if not any(ending[:2]):
                observation, more, *ending = self.env.step(FIRE)  # type: ignore[assignment]
                reward += more
        return observation, reward, *ending


_USUAL = (*_PASSING_ON, AtariPreprocessing, FireToServe, FrameStackObservation, StandardEnv)


def quicken(env: Any) -> None:
    """Changes a new Atari environment in place. It gives the same episodes as before."""
    *wrappers, game = [*layers(env)] or [env]
    if not _is_game(game):
        return
    game.load_game = _Loader(game)
    readers = [type(layer) for layer in wrappers if type(layer) not in _PASSING_ON]
    if readers[-1:] == [AtariPreprocessing]:
        # It reads the last two of a step's frames from the screen, and drops all that it is given.
        game._get_obs = _nothing


def is_usual(env: Any) -> bool:
    """Whether it is a game in the usual wrappers. Those share nothing, and mostly free the GIL."""
    *wrappers, game = layers(env)
    return _is_game(game) and all(type(layer) in _USUAL for layer in wrappers)


def _is_game(env: Any) -> bool:
    return (type(env).__module__, type(env).__name__) == ("ale_py.env", "AtariEnv")


def _nothing() -> None:
    return None


class _Loader:
    """ALE takes a seed only by loading the ROM again, which is as slow as 1,000 frames.

    This loads it once, and then restores that state with the new seed's generator written into it.
    """

    def __init__(self, game: Any) -> None:
        self._game = game
        self._around: list[bytes] = []

    def __call__(self) -> None:
        ale = self._game.ale
        generator = _saved_generator(ale.getInt("random_seed"))
        if len(self._around) != 2:
            type(self._game).load_game(self._game)
            self._around = ale.cloneState(include_rng=True).serialize().split(generator)
            return
        # No state holds the last action, which may stick. Enough no-ops replace it.
        sticking = min(max(ale.getFloat("repeat_action_probability"), 1e-15), 0.99)
        for _ in range(math.ceil(math.log(1e-15, sticking))):
            ale.act(_NOOP)
        # Six numbers, the length of the emulator's state, that state, and two more numbers.
        state = bytearray(generator.join(self._around))
        struct.pack_into("<i", state, 24, len(state) - 36)
        from ale_py import ALEState

        ale.restoreState(ALEState(bytes(state)))


def _saved_generator(seed: int) -> bytes:
    """C++'s Mersenne Twister, newly seeded, as ALE saves it: as text, after the text's length."""
    words = np.random.RandomState(seed % 2**32).get_state(legacy=False)["state"]["key"]
    text = " ".join(map(str, [*words, len(words)])).encode()
    return struct.pack("<i", len(text)) + text

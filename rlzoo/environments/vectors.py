"""Gymnasium's vector environments, in each of their three ways of resetting."""

import contextlib
import copy
import re
import weakref
from collections.abc import Callable, Collection, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from rlzoo.core.errors import UsageError
from rlzoo.environments.wrappers import layers

_MASK = "action_mask"
_FALSIFYING = {
    "NormalizeObservation": "normalize_observations",
    "NormalizeReward": "normalize_rewards",
    "ClipReward": "clip_rewards",
}

_taken = weakref.WeakSet[VectorEnv]()


class Lanes:
    """A vector environment whose copies are read one at a time, as if each were alone.

    Attributes:
        is_resetting: For each copy, whether the last call of `step` only reset it. That is no step:
            the action was ignored.
    """

    def __init__(self, vector: VectorEnv, info_keys: Collection[str] | None = None) -> None:
        self._vector, self._mode, self._keys = vector, _autoreset_mode(vector), info_keys
        self.is_resetting = self._ended = np.zeros(vector.num_envs, bool)
        self.resets_in_step = self._mode is AutoresetMode.NEXT_STEP

    def reset(self, seed: int | None) -> None:
        self._latest = self._vector.reset(seed=seed)
        self.is_resetting = self._ended = np.zeros_like(self._ended)

    def step(self, actions: Any) -> None:
        space = self._vector.single_action_space
        if isinstance(space, Discrete):
            batch: Any = np.array(actions, space.dtype)
        else:
            empty: Any = create_empty_array(space, len(actions))
            batch = concatenate(space, actions, empty)
        observations, *outcome, infos = self._vector.step(batch)
        rewards, terminated, truncated = (np.reshape(x, len(actions)) for x in outcome)
        self.is_resetting = self._ended & self.resets_in_step
        self._ended, self._latest = np.logical_or(terminated, truncated), (observations, infos)
        self._outcome = rewards.astype(float), terminated.astype(bool), truncated.astype(bool)
        if (self.is_resetting & (self._ended | (rewards != 0))).any():
            raise self._misdeclared("the call after an episode's end paid a reward, or ended one")

    def result(self, index: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Of the last step. At an episode's end, it has the final observation and info."""
        (observation, info), infos = self.latest(index), self._latest[1]
        if self._ended[index] and self._mode is AutoresetMode.SAME_STEP:
            if "final_obs" not in infos:
                raise self._misdeclared("an episode ended without info['final_obs']")
            observation = _row(infos["final_obs"], index)
            info = _info(infos.get("final_info", {}), index, self._keys)
        elif self._ended[index] and "final_obs" in infos:
            raise self._misdeclared("an episode ended with info['final_obs'], as under SAME_STEP")
        reward, terminated, truncated = (column.item(index) for column in self._outcome)
        return observation, reward, terminated, truncated, info

    def begin_episodes(self) -> None:
        """Resets the copies that have ended, unless the environment does. It spoils `result`."""
        if self._mode is AutoresetMode.DISABLED and self._ended.any():
            self._latest = self._vector.reset(options={"reset_mask": self._ended.copy()})

    def latest(self, index: int) -> tuple[Any, dict[str, Any]]:
        return _row(self._latest[0], index), _info(self._latest[1], index, self._keys)

    def first_allowed(self) -> np.ndarray | None:
        """For each copy, the first value of a Discrete action that its mask allows."""
        space = self._vector.single_action_space
        for holder in self._latest:
            if isinstance(space, Discrete) and isinstance(holder, Mapping) and _MASK in holder:
                return space.start + np.array([np.argmax(own) for own in holder[_MASK]])
        return None

    def _misdeclared(self, sign: str) -> UsageError:
        return UsageError(
            f"{self._vector} declares the autoreset mode {self._mode.name}, but {sign}. Correct "
            "its metadata['autoreset_mode']."
        )


class OneCopy(gymnasium.Env[Any, Any]):
    """A vector environment as an ordinary one, for all but training. Each seed picks a copy.

    The other copies have to step too, and take the same action or one that they allow.
    """

    def __init__(self, vector: VectorEnv, *, use_masks: bool) -> None:
        if vector.unwrapped in _taken:
            raise UsageError("train.env must make a new environment each time that it is called.")
        _taken.add(vector.unwrapped)
        self.vector, self._lanes, self._index = vector, Lanes(vector), 0
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        self.metadata, self.render_mode = vector.metadata, vector.render_mode
        if problem := _hidden_from_rlzoo(vector, use_masks):
            vector.close()
            raise UsageError(f"{vector} is a vector environment {problem}")
        if isinstance(core := vector.unwrapped, SyncVectorEnv):
            core.envs = [_EndsCopied(env) for env in core.envs]

    def __str__(self) -> str:
        return str(self.vector)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        self._index = int(self.np_random.integers(self.vector.num_envs))
        self._lanes.reset(seed)
        return self._lanes.latest(self._index)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Any]:
        self._lanes.begin_episodes()
        allowed = self._lanes.first_allowed()
        actions = [action] * self.vector.num_envs if allowed is None else allowed.tolist()
        actions[self._index] = action
        self._lanes.step(actions)
        return self._lanes.result(self._index)

    def render(self) -> Any:
        frames = self.vector.render()
        return None if frames is None else frames[self._index]

    def close(self) -> None:
        self.vector.close()


class _EndsCopied(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Under SAME_STEP, Gymnasium lets a reset overwrite the array of the final observation."""

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        return copy.deepcopy(result) if result[2] or result[3] else result


def _reuses_arrays(make: Callable[[], gymnasium.Env[Any, Any]]) -> bool:
    def arrays(x: Any) -> list[np.ndarray]:
        if isinstance(x, Mapping | tuple):
            return [
                y for part in (x.values() if isinstance(x, Mapping) else x) for y in arrays(part)
            ]
        return [np.asarray(x)]

    with contextlib.closing(make()) as env:
        first, second = (arrays(env.reset(seed=0)[0]) for _ in range(2))
    return any(
        a.flags.writeable and np.shares_memory(a, b) for a, b in zip(first, second, strict=True)
    )


def _autoreset_mode(vector: VectorEnv) -> AutoresetMode:
    # Gymnasium's own write their mode into metadata that other instances may share.
    mode = getattr(vector.unwrapped, "autoreset_mode", vector.metadata.get("autoreset_mode"))
    if mode is None:
        raise UsageError(
            f"{vector} does not say how it resets. Set its metadata['autoreset_mode'] to one of "
            "gymnasium.vector.AutoresetMode."
        )
    return AutoresetMode(mode)


def _hidden_from_rlzoo(vector: VectorEnv, use_masks: bool) -> str:
    """What would be mended or heeded in a single environment, and cannot be in here."""
    core, names = vector.unwrapped, {type(layer).__name__ for layer in layers(vector)}
    has_method = any(hasattr(layer, "action_masks") for layer in layers(vector))
    if isinstance(core, SyncVectorEnv | AsyncVectorEnv):
        names.update(re.findall(r"<(\w+)<", str(core.call("__str__"))))
        has_method |= any(core.call("has_wrapper_attr", "action_masks"))
        if "AtariPreprocessing" in names and any(core.get_attr("terminal_on_life_loss")):
            return "whose episodes end at a lost life, so no game would be scored whole."
    is_same_step = _autoreset_mode(vector) is AutoresetMode.SAME_STEP
    if isinstance(core, AsyncVectorEnv) and is_same_step and _reuses_arrays(core.env_fns[0]):
        return (
            "whose copies reuse their arrays, so under SAME_STEP a reset would overwrite the final "
            "observation. Return new arrays, or choose another autoreset mode."
        )
    for name in sorted(names & _FALSIFYING.keys()):
        return (
            f"with the wrapper {name}, which would falsify scores or saved policies. Take it off, "
            f"and set the algorithm's {_FALSIFYING[name]}."
        )
    if has_method and use_masks:
        return (
            f"with a method action_masks, which cannot be read. Give masks as info['{_MASK}'], or "
            "give a single environment."
        )
    if type(core).__module__ == "ale_py.vector_env":
        # It keeps its settings in C++, and clips by default.
        given = core.spec.kwargs if core.spec else {}
        if given.get("reward_clipping", True) or given.get("episodic_life"):
            return (
                "of ALE's, which may clip rewards or end episodes at a lost life, and so falsify "
                "scores. Make it by gymnasium.make_vec with reward_clipping=False and without "
                "episodic_life, and set the algorithm's clip_rewards."
            )
    if hasattr(core, "all_env_ids"):
        return "of EnvPool's, which takes no seed from a reset. Name it as 'envpool:Task-v0'."
    return ""


def _row(batch: Any, index: int) -> Any:
    if isinstance(batch, Mapping):
        return {key: _row(part, index) for key, part in batch.items()}
    return tuple(_row(part, index) for part in batch) if isinstance(batch, tuple) else batch[index]


def _info(infos: Mapping[str, Any], index: int, keys: Collection[str] | None) -> dict[str, Any]:
    """A key `_name` tells which copies have a value under `name`."""
    return {
        key: _info(value, index, None) if isinstance(value, Mapping) else _own(value, index)
        for key, value in infos.items()
        if (keys is None or key in keys) and (f"_{key}" not in infos or infos[f"_{key}"][index])
    }


def _own(value: Any, index: int) -> Any:
    return value[index] if isinstance(value, list | tuple) or np.ndim(value) else value

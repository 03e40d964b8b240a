"""From the name of an environment to the environment."""

import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium

from rlzoo.compiled.environment import CompiledEnv
from rlzoo.environments.legacy import LegacyEnv
from rlzoo.errors import UsageError, nearest
from rlzoo.importing import import_module, install_hint

Env = gymnasium.Env[Any, Any]


def make_env(
    source: str | Callable[..., Any],
    kwargs: Mapping[str, Any],
    wrappers: Sequence[Callable[[Env], Env]],
) -> Env | CompiledEnv:
    """A fresh environment from a Gymnasium id, `module:Id-v0`, `module:callable` or a callable."""
    name = source if isinstance(source, str) else getattr(source, "__name__", repr(source))
    try:
        env = _adapt((_find(source) if isinstance(source, str) else source)(**kwargs), name)
        if wrappers and isinstance(env, CompiledEnv):
            raise UsageError(f"{name} is compiled, so it cannot take train.wrappers.")
        for wrapper in wrappers:
            env = _adapt(wrapper(env), f"The wrapper {wrapper}")
    except gymnasium.error.DependencyNotInstalled as error:
        hint = install_hint(str(error).split()[0])
        raise UsageError(
            f"{name} needs a package that is not installed.{hint or f' {error}'}"
        ) from error
    except TypeError as error:
        if not any(cause in str(error) for cause in ("unexpected keyword argument", "required")):
            raise
        raise UsageError(f"The arguments for {name} or its wrappers are wrong: {error}") from error
    return env


def as_python(env: Env | CompiledEnv) -> Env:
    """The environment in a form that is stepped from Python."""
    return env.as_gymnasium() if isinstance(env, CompiledEnv) else env


def _find(source: str) -> Callable[..., Any]:
    module_name, _, name = source.rpartition(":")
    module = import_module(module_name) if module_name else None
    if callable(getattr(module, name, None)):
        return getattr(module, name)
    registered = list(gymnasium.registry)
    if name in registered or any(known.rpartition("-v")[0] == name for known in registered):
        return lambda **kwargs: _make_registered(name, kwargs)
    gym = sys.modules.get("gym")
    if module and gym and name in gym.envs.registry:
        return lambda **kwargs: gym.make(name, disable_env_checker=True, **kwargs)
    callables = [key for key, value in vars(module).items() if callable(value)] if module else []
    hint = nearest(name, registered + callables)
    raise UsageError(f"There is no environment named '{source}'.{hint}")


def _make_registered(name: str, kwargs: dict[str, Any]) -> Env:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*is out of date")
        try:
            # The samplers check every step, where Gymnasium's checker looks at the first.
            return gymnasium.make(name, **{"disable_env_checker": True, **kwargs})
        except ImportError as error:
            raise UsageError(f"{name} cannot be loaded: {error}") from error


def _adapt(env: Any, name: str) -> Any:
    if isinstance(env, CompiledEnv):
        return env
    if isinstance(env, gymnasium.vector.VectorEnv):
        raise UsageError(f"{name} is a vector environment. Give one, and set Rollouts.num_envs.")
    if hasattr(env, "possible_agents"):
        raise UsageError(f"{name} has several agents, and the algorithms here take one.")
    lacks = [
        a for a in ("observation_space", "action_space", "reset", "step") if not hasattr(env, a)
    ]
    if lacks:
        kind = type(env).__name__
        raise UsageError(f"{name} gave a {kind}, which is no environment: it has no {lacks[0]}.")
    spaces = env.observation_space, env.action_space
    is_current = isinstance(env, gymnasium.Env) and all(
        isinstance(s, gymnasium.Space) for s in spaces
    )
    return env if is_current else LegacyEnv(env)

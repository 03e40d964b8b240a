"""From the name of an environment to the environment, without importing TensorFlow."""

import dataclasses
import functools
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from rlzoo.core.errors import UsageError, nearest
from rlzoo.core.generators import seeded_globals
from rlzoo.core.imports import import_module, import_source, install_hint
from rlzoo.environments import atari, open_spiel, packages, team_forms
from rlzoo.environments.habits import StandardEnv, accept_seeds, with_sorted_keys
from rlzoo.environments.in_turn import InTurn, is_aec
from rlzoo.environments.keyed import KeyedEnv, is_keyed_by_agent
from rlzoo.environments.legacy import LegacyEnv, make_legacy
from rlzoo.environments.pools import Pool
from rlzoo.environments.team_reports import reporting
from rlzoo.environments.vectors import OneCopy
from rlzoo.environments.wrappers import layers, mend

Env = gymnasium.Env[Any, Any]


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The source is a Gymnasium id, `module:Id-v0`, `module:callable` or a callable.

    A module may be given as the path of its file. `envpool`, `openspiel` and `pettingzoo` stand
    for those packages' own ids.

    Attributes:
        seed: Fixes what the constructor and the wrappers' draw from the global generators.
        multi_agent: Whether two Dicts with the same keys, or two Tuples of one length, stand for
            agents, or for the parts of one agent's observation and action.
        use_masks: Whether an `action_masks` method is called.
        use_state: Whether a team's `state` method is.
        sort_action_keys: Whether one agent's Dict action is shown with its keys sorted.
    """

    source: str | Callable[..., Any]
    kwargs: Mapping[str, Any]
    wrappers: Sequence[Callable[[Env], Env]]
    seed: int = 0
    multi_agent: bool = True
    use_masks: bool = True
    use_state: bool = False
    sort_action_keys: bool = False

    def make(self) -> Any:
        """A fresh environment: a compiled one, or with Gymnasium's or PettingZoo's interface."""
        source, name = self.source, env_name(self.source)
        try:
            # Apart, as only the first copy in a process runs what its module draws or seeds.
            with seeded_globals(0):
                make = _find(source) if isinstance(source, str) else source
            with seeded_globals(self.seed):
                env = _adapt(make(**_copied(dict(self.kwargs))), name)
                if self.wrappers and _is_compiled(env):
                    raise UsageError(f"{name} is compiled, so it cannot take train.wrappers.")
                if self.wrappers and isinstance(env, Pool):
                    raise UsageError(f"{name} is EnvPool's, so it cannot take train.wrappers.")
                for wrapper in self.wrappers:
                    env = _adapt(wrapper(env), f"The wrapper {wrapper}")
                if isinstance(env, VectorEnv):
                    return StandardEnv(OneCopy(env, use_masks=self.use_masks), use_masks=False)
            mend(env)
            atari.quicken(env)
        except gymnasium.error.DependencyNotInstalled as error:
            hint = install_hint(str(error).split()[0])
            raise UsageError(
                f"{name} needs a package that is not installed.{hint or f' {error}'}"
            ) from error
        except UsageError:
            raise
        except Exception as error:
            *_, (frame, _) = traceback.walk_tb(error.__traceback__)
            is_refusal = frame.f_globals.get("__name__", "").startswith("gymnasium.")
            causes = ("unexpected keyword argument", "required")
            is_mismatch = type(error) is TypeError and any(c in str(error) for c in causes)
            if not (is_refusal or is_mismatch):
                raise
            problem = f"{type(error).__name__} in {frame.f_code.co_qualname}: {error}"
            raise UsageError(
                f"{name} cannot take these arguments or wrappers. {problem}"
            ) from error
        if _is_compiled(env):
            return env
        env = InTurn(env) if is_aec(env) else env
        if self.multi_agent and not is_pettingzoo(env) and team_forms.is_tuples(env):
            env = team_forms.TupleTeam(env)
        is_team = self.multi_agent or any(
            isinstance(x, team_forms.SpacesByAgent) for x in layers(env)
        )
        if is_team and not is_pettingzoo(env) and is_keyed_by_agent(env):
            env = KeyedEnv(env)
        if is_pettingzoo(env):
            return reporting(env, use_masks=self.use_masks, use_state=self.use_state)
        env = StandardEnv(env, use_masks=self.use_masks)
        if self.sort_action_keys:
            env.action_space = with_sorted_keys(env.action_space)
        return env


def env_name(source: Any) -> str:
    source = getattr(source, "func", source)
    return source if isinstance(source, str) else getattr(source, "__name__", "env").strip("<>")


def require_distinct(envs: Sequence[Env]) -> None:
    if len({id(getattr(env, "unwrapped", env)) for env in envs}) < len(envs):
        raise UsageError("train.env must make a new environment each time that it is called.")


def is_pettingzoo(env: Any) -> bool:
    return callable(getattr(env, "observation_space", None))


def _is_stock(spec: Any) -> bool:
    return str(spec.entry_point).startswith(("gym.envs.", "gymnasium.envs."))


def _find(source: str) -> Callable[..., Any]:
    module_name, _, name = source.rpartition(":")
    if module_name == "envpool":
        return functools.partial(Pool, name)
    if module_name == "openspiel":
        return functools.partial(open_spiel.load, name)
    if module_name == "pettingzoo":
        return _of_pettingzoo(name)
    module = import_source(module_name) if module_name else None
    if callable(getattr(module, name, None)):
        return getattr(module, name)
    gym = sys.modules.get("gym")
    if module and gym and name in gym.envs.registry:
        old, new = gym.envs.registry[name], gymnasium.registry.get(name)
        if module is gym or new is None or (_is_stock(new) and not _is_stock(old)):
            return functools.partial(make_legacy, old)
    if not _is_registered(name):
        packages.register_for(name)
    if _is_registered(name):
        return lambda **kwargs: _make_registered(name, kwargs)
    callables = [key for key, value in vars(module).items() if callable(value)] if module else []
    hint = nearest(name, [*gymnasium.registry, *callables])
    if name.endswith(".py"):
        hint = f" Add the name of its class or function: '{source}:Name'."
    elif not module:
        hint += f" If a package registers it, write 'package:{name}'."
    raise UsageError(f"There is no environment named '{source}'.{hint}")


def _of_pettingzoo(name: str) -> Callable[..., Any]:
    zoo = import_module("pettingzoo")
    for form, registry in {"parallel": zoo.parallel_registry, "aec": zoo.aec_registry}.items():
        if name in registry:
            return functools.partial(zoo.make, form, name)
    raise UsageError(f"PettingZoo has no environment '{name}'.{nearest(name, zoo.aec_registry)}")


def _is_registered(name: str) -> bool:
    return name in gymnasium.registry or any(
        x.rpartition("-v")[0] == name for x in gymnasium.registry
    )


def _copied(value: Any) -> Any:
    """Fresh lists and dicts, so that an environment that changes its arguments harms no other."""
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return type(value)(map(_copied, value)) if type(value) in (list, tuple) else value


def _make_registered(name: str, kwargs: dict[str, Any]) -> Env:
    # By its spec, since by its id Gymnasium would warn for each copy that a newer version exists.
    spec = gymnasium.registry.get(name, name)
    try:
        # The samplers check every step, where Gymnasium's checker looks at the first.
        return gymnasium.make(spec, **{"disable_env_checker": True, **kwargs})
    except ImportError as error:
        raise UsageError(f"{name} cannot be loaded: {error}") from error


def _adapt(env: Any, name: str) -> Any:
    if _is_compiled(env) or isinstance(env, VectorEnv):
        return env
    if is_pettingzoo(env):
        env = open_spiel.without_shimmy(env)
        if not hasattr(env, "possible_agents"):
            raise UsageError(f"{name} must list every agent that can appear in possible_agents.")
        accept_seeds(env)
        return env
    if team_forms.has_spaces_by_agent(env):
        accept_seeds(env)
        return team_forms.SpacesByAgent(env)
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
    if not is_current:
        return LegacyEnv(env)
    accept_seeds(env)
    return env


def _is_compiled(env: Any) -> bool:
    return hasattr(type(env), "as_gymnasium")

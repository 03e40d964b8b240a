"""Environments in the form that samplers step, with several agents joined into one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rlzoo.compiled.environment import CompiledEnv, CompiledTeam
from rlzoo.core.errors import UsageError
from rlzoo.environments.habits import StandardEnv
from rlzoo.environments.keyed import KeyedEnv, is_keyed_by_agent
from rlzoo.environments.parallel import JointEnv, TeamWrapper
from rlzoo.environments.recipes import Env as Env
from rlzoo.environments.recipes import Recipe, is_pettingzoo
from rlzoo.environments.recipes import env_name as env_name
from rlzoo.environments.seeds import SeededEnv
from rlzoo.environments.team_forms import TupleTeam, is_tuples
from rlzoo.environments.team_reports import reporting
from rlzoo.maths.random import make_key
from rlzoo.spaces import Spaces
from rlzoo.spaces.teams import Padding, Team, is_padded
from rlzoo.spaces.words import with_words


def make_env(
    source: str | Callable[..., Any],
    kwargs: Mapping[str, Any],
    wrappers: Sequence[Callable[[Env], Env]],
) -> Env | CompiledEnv:
    return joined(Recipe(source, kwargs, wrappers).make(), "auto")


def joined(env: Any, pad: Padding = False) -> Any:
    """Several agents become one last, so that wrappers get the interface they were written for."""
    is_fixed = pad is True and isinstance(env, CompiledTeam)
    if is_fixed and Team.of(env.team.by_agent, env.team.state, pad) != env.team:
        raise UsageError(
            "A compiled environment has its own groups of agents, so train.pad_observations "
            "cannot join them. Train on one in Python."
        )
    return JointEnv(env, pad) if is_pettingzoo(env) else env


def spaces_of(env: Env | CompiledEnv) -> Spaces:
    env = env.env if isinstance(env, SeededEnv) else env
    if isinstance(env, JointEnv | TeamWrapper | CompiledTeam):
        return env.team
    return Spaces(with_words(env.observation_space), env.action_space)


def construction_seed(*labels: int) -> int:
    """For a `Recipe`: of a run's seed, and of a copy's number if the copy is one of several."""
    return int(make_key("construction", *labels)[0]) % 2**31


def as_python(env: Env | CompiledEnv, *, use_state: bool = False) -> Env:
    """The environment in a form that is stepped from Python."""
    if not isinstance(env, CompiledEnv):
        return env
    original = env.as_gymnasium()
    if isinstance(env, CompiledTeam):
        original = TupleTeam(original) if is_tuples(original) else original
        agents = KeyedEnv(original) if is_keyed_by_agent(original) else original
        return joined(reporting(agents, use_masks=False, use_state=use_state), is_padded(env.team))
    return StandardEnv(original, use_masks=False)


def first_observation(env: Env, seed: int) -> Any:
    return checked_reset(env, seed)[0]


def checked_reset(env: Env, seed: int | None) -> tuple[Any, Any]:
    return env.reset(seed=seed)

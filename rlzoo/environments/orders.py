"""Reading, setting and calling what an environment has, under any wrappers. Workers import this."""

import copy
import dataclasses
import inspect
from typing import Any, Literal

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from rlzoo.core.errors import UsageError, nearest
from rlzoo.core.generators import seeded_globals
from rlzoo.environments.wrappers import layers

_ABSENT = object()


@dataclasses.dataclass(frozen=True)
class Order:
    """For `set`, the one argument is the value."""

    verb: Literal["get", "set", "call"]
    name: str
    arguments: tuple[Any, ...] = ()
    named: dict[str, Any] = dataclasses.field(default_factory=dict)


def carry_out(env: Any, order: Order, seed: int) -> Any:
    """`seed` fixes what it draws from the global generators."""
    holder = _holder(env, order.name)
    arguments, named = copy.deepcopy((order.arguments, order.named))
    with seeded_globals(seed):
        if order.verb == "set":
            if inspect.isroutine(inspect.getattr_static(holder, order.name)):
                raise UsageError(f"'{order.name}' is a method, so call it, and do not set it.")
            return setattr(holder, order.name, *arguments)
        found = getattr(holder, order.name)
        if order.verb == "call" and not callable(found):
            raise UsageError(f"'{order.name}' is no method, so set it, and do not call it.")
        return found(*arguments, **named) if order.verb == "call" else found


def carry_out_in_vector(vector: VectorEnv[Any, Any, Any], order: Order, seed: int) -> list[Any]:
    """For each of Gymnasium's copies. A simulator that is a batch by nature gives one answer."""
    core = vector.unwrapped
    if isinstance(core, SyncVectorEnv):
        return [carry_out(env, order, seed + index) for index, env in enumerate(core.envs)]
    if not isinstance(core, AsyncVectorEnv):
        return [carry_out(vector, order, seed)]
    if not all(core.call("has_wrapper_attr", order.name)):
        raise UsageError(f"The copies of {core} have no attribute '{order.name}'.")
    if order.verb == "set":
        core.set_attr(order.name, [*order.arguments] * core.num_envs)
        return [None] * core.num_envs
    if order.verb == "get":
        return list(core.call("get_wrapper_attr", order.name))
    return list(core.call(order.name, *order.arguments, **order.named))


def _holder(env: Any, name: str) -> Any:
    """The outermost layer that has it itself. One that passes reads on would hide a new value."""
    chain = [*layers(env), *layers(getattr(env, "unwrapped", env))]
    own = [x for x in chain if not type(x).__module__.startswith(f"{__package__}.")] or chain
    for layer in own:
        if inspect.getattr_static(layer, name, _ABSENT) is not _ABSENT:
            return layer
    known = {key for layer in own for key in dir(layer) if not key.startswith("_")}
    raise UsageError(f"{type(own[-1]).__name__} has no attribute '{name}'.{nearest(name, known)}")

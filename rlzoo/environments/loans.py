"""An environment that a user has made, where rlzoo expects a maker of them."""

from collections.abc import Callable
from typing import Any, NoReturn

from rlzoo.core.errors import UsageError


def as_source(env: Any) -> Any:
    """What `train.env` takes, given that or an environment."""
    is_instance = not isinstance(env, type) and hasattr(env, "step") and hasattr(env, "reset")
    return Loan(env) if is_instance else env


class Loan:
    """Gives the one environment to one user at a time, whose `close` only hands it back."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self.__name__ = type(getattr(env, "unwrapped", env)).__name__
        # A compiled one has no state, so any number of users can share it.
        self._is_shared = hasattr(type(env), "as_gymnasium")

    def __call__(self, **kwargs: Any) -> Any:
        """Arguments are for a constructor, which has run."""
        if self._is_shared:
            return self._env
        close = vars(self._env).get("close")
        if isinstance(user := getattr(close, "__self__", None), Loan):
            self.refuse("Several copies of it are needed" if user is self else "A run is using it")
        self._own_close: Callable[[], Any] | None = close
        vars(self._env)["close"] = self._hand_back
        return self._env

    def __reduce__(self) -> NoReturn:
        self.refuse("Workers make their own")

    def require_no_other(self, reason: str) -> None:
        if not self._is_shared:
            self.refuse(reason)

    def refuse(self, reason: str) -> NoReturn:
        name = getattr(getattr(self._env, "spec", None), "id", None)
        call = f"gymnasium.make({name!r})" if name else f"{self.__name__}(...)"
        raise UsageError(
            f"env is one {self.__name__}. {reason}, so give a function that makes one: "
            f"env=lambda: {call}"
        )

    def _hand_back(self) -> None:
        vars(self._env).pop("close", None)
        if self._own_close:
            vars(self._env)["close"] = self._own_close

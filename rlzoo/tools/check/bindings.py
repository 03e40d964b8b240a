"""The bindings that a check takes."""

from collections.abc import Collection

from rlzoo.configuration.statements import Statements
from rlzoo.core.errors import UsageError


def refuse_bindings_of_train(statements: Statements, but: Collection[str]) -> None:
    """A check chooses all else of its runs itself."""
    for binding in statements.bindings:
        if binding.selector == "train" and binding.field not in but:
            taken = f" Of `train` it takes {', '.join(but)}." if but else ""
            raise UsageError(f"{binding.where}: {binding} has no effect in this check.{taken}")

"""Reading a run's settings, which for someone else's run may name only what is installed."""

import dataclasses
import os
import shlex
from collections.abc import Collection, Mapping
from typing import Any

from rlzoo.configuration import excerpts
from rlzoo.configuration.audit import Audit
from rlzoo.configuration.signatures import is_signed, sign
from rlzoo.configuration.statements import NOT_CALLED, Statements
from rlzoo.core.errors import UsageError
from rlzoo.core.files import replace_text
from rlzoo.runs.checkpoints import Checkpoints
from rlzoo.runs.folder import RunFolder
from rlzoo.runs.links import links_out_of
from rlzoo.runs.migrations import upgraded_settings

PathLike = str | os.PathLike[str]

_LONGEST_LINE = 300


class SavedRun:
    """A run's folder and its statements. Making one runs nothing that they name.

    Args:
        trust: None where the caller has no such argument, so that a refusal does not offer it.
        vouched: Classes and functions that the caller uses itself.
    """

    def __init__(
        self, run_dir: PathLike, trust: bool | None, vouched: Collection[Any] = ()
    ) -> None:
        self.folder = folder = RunFolder(run_dir)
        folder.require_run()
        self._trust, self._is_signed, self._audit = trust, is_signed(folder), Audit(vouched)
        self._is_trusted = bool(trust) or self._is_signed
        self.statements = Statements(reads_includes=self._is_trusted)
        as_stored = Checkpoints(folder.checkpoints).as_stored
        self.statements.add_file(
            folder.resolved, upgrade=lambda text: upgraded_settings(text, as_stored)
        )

    def for_policy(self) -> Statements:
        """Those that build the algorithm."""
        may_import = (lambda _: True) if self._is_trusted else self._audit.may_import
        return self._admitted(excerpts.for_policy(self._usable(), may_import))

    def for_environment(self, replaced: Mapping[str, Any], *, writes: bool = False) -> Statements:
        """Those for making the environment too.

        Args:
            replaced: The fields of `train` that the caller has its own values for.
            writes: Whether the folder is to be written to, which would follow its links.
        """
        if self._is_trusted:
            return self._usable()
        spared = [str(replaced.get("env")).rpartition(":")[2]]
        links = links_out_of(self.folder.path) if writes else []
        return self._admitted(
            excerpts.without(self._usable(), replaced.keys(), spared),
            *(f"writing through the link {link} -> {os.readlink(link)}" for link in links),
        )

    def require_trust(self, finding: str) -> None:
        """For what only training uses, and that no audit of statements can vouch for."""
        self._admitted(Statements(), finding)

    def rewrite(self, resolved: str) -> None:
        """Code that was only trusted for one call does not become the user's own by this."""
        if self._is_signed or not self._trust:
            sign(self.folder, resolved)
        replace_text(self.folder.resolved, resolved)

    def _usable(self) -> Statements:
        """A copy. What no run has called for is not worth a refusal, so it is left out."""
        bindings = self.statements.bindings
        kept = [b for b in bindings if self._is_trusted or NOT_CALLED not in b.notes]
        return dataclasses.replace(self.statements, bindings=kept)

    def _admitted(self, statements: Statements, *others: str) -> Statements:
        if self._is_trusted or not (found := [*self._audit.findings(statements), *others]):
            return statements
        listed = "".join(f"    {_readable(line)}\n" for line in found)
        once = "" if self._trust is None else "pass --trust (trust=True in Python), or "
        raise UsageError(
            f"{self.folder.path} is not signed as your own run, and it uses more than rlzoo's "
            "parts, installed plugins' parts and registered environments. This would run:\n"
            f"{listed}If you trust that, {once}sign the folder as yours with: "
            f"rlzoo trust {shlex.quote(str(self.folder.path))}"
        )


def _readable(line: str) -> str:
    """With no character that a terminal would obey."""
    text = "".join(c if c.isprintable() else "?" for c in line)
    rest = len(text) - _LONGEST_LINE
    return f"{text[:_LONGEST_LINE]}... ({rest:,} more characters)" if rest > 0 else text

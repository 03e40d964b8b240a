"""The versions of Python and of the packages that a run is made with."""

import platform
import re
import sys
from importlib import metadata
from typing import Any

_FIELD = re.compile(r"^(Name|Version): *(\S+)", re.M)


def installed() -> dict[str, Any]:
    packages = dict(sorted(map(_name_and_version, metadata.distributions())))
    return {"python": platform.python_version(), "packages": packages}


def changes(earlier: dict[str, Any]) -> list[str]:
    """Since an earlier result of `installed`, in Python and the packages that are imported now."""
    then, now = (
        {"Python": x.get("python"), **x.get("packages", {})} for x in (earlier, installed())
    )
    changed = [name for name, version in now.items() if then.get(name) not in (None, version)]
    in_use = {"Python", "rlzoo", *_imported()} if changed else set()
    return [f"{name} {then[name]} to {now[name]}" for name in changed if name in in_use]


def _name_and_version(package: metadata.Distribution) -> tuple[str, str]:
    """Its own properties would each parse all of its metadata, long description included."""
    text = package.read_text("METADATA") or package.read_text("PKG-INFO") or ""
    fields = dict(reversed(_FIELD.findall(text.partition("\n\n")[0])))
    return str(fields.get("Name")), fields.get("Version", "")


def _imported() -> set[str]:
    by_module = metadata.packages_distributions()
    return {name for module in by_module.keys() & sys.modules.keys() for name in by_module[module]}

"""From built objects back to a gin file that states every setting and alone repeats the run."""

import functools
import math
import sys
from typing import Any

import gin
import numpy as np

from rlzoo import registry
from rlzoo.component import Component
from rlzoo.configuration.building import Builder, Path, item_path
from rlzoo.configuration.names import UNSAVED, is_gin_configurable


def resolved_text(component: Component, builder: Builder) -> str:
    writer = _Writer(builder)
    writer.value(component, ())
    delegated = {
        str(binding): writer.value(value, (binding.name, binding.field))
        for binding, value in builder.delegated.items()
    }
    blocks = [[f"import {module}" for module in writer.imports]]
    for path, name, _, lines in writer.blocks:
        # A scope is written only where the name alone would reach something else too.
        shared = sum(name in aliases for _, _, aliases, _ in writer.blocks) > 1
        prefix = "/".join([*path, name]) if shared else name
        blocks.append([f"{prefix}.{line}" for line in lines])
    blocks.append([f"{target} = {text}" for target, text in delegated.items()])
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def value_text(value: Any, builder: Builder | None = None) -> str:
    """A value as gin would have it written, without the bindings of what it refers to."""
    return _Writer(builder).value(value, ())


class _Writer:
    def __init__(self, builder: Builder | None) -> None:
        self.imports = dict.fromkeys(builder.statements.imports if builder else ())
        self.blocks: list[tuple[Path, str, set[str], list[str]]] = []
        self._origins = builder.origins if builder else {}

    def value(self, value: Any, path: Path) -> str:
        if isinstance(value, np.generic):
            value = value.item()
        if type(value) is float and not math.isfinite(value):
            return {math.inf: "1e999", -math.inf: "-1e999"}.get(value, f"%{UNSAVED}")
        if value is None or type(value) in (bool, int, float, str, bytes):
            return repr(value)
        if isinstance(value, gin.config.ConfigurableReference):
            return repr(value)
        if isinstance(value, Component):
            return self._component(value, path)
        if id(value) in self._origins:
            _, reference, arguments = self._origins[id(value)]
            short = reference.name.rpartition(".")[2]
            if not is_gin_configurable(reference.name):
                self._block(path, short, {short}, arguments)
            name = f"{reference.scope}/{reference.name}".lstrip("/")
            return f"@{name}()" if reference.evaluate else f"@{name}"
        if type(value) in (list, tuple, dict):
            return self._container(value, path)
        return self._function(value, path)

    def _component(self, component: Component, path: Path) -> str:
        kind = type(component)
        aliases = {base.gin_name() for base in kind.__mro__ if issubclass(base, Component)}
        self._block(
            path, kind.gin_name(), aliases, {n: getattr(component, n) for n in kind.settings()}
        )
        if kind.__module__.partition(".")[0] not in ("rlzoo", "__main__"):
            self.imports[kind.__module__] = None
        name = registry.name_of(kind) if not path else None
        return repr(name) if name else f"@{kind.gin_name()}()"

    def _container(self, value: Any, path: Path) -> str:
        values = value.values() if isinstance(value, dict) else value
        items = [self.value(item, item_path(path, index)) for index, item in enumerate(values)]
        if isinstance(value, dict):
            pairs = (
                f"{self.value(key, path)}: {item}" for key, item in zip(value, items, strict=True)
            )
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, list):
            return f"[{', '.join(items)}]"
        return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"

    def _function(self, value: Any, path: Path) -> str:
        arguments = {}
        if isinstance(value, functools.partial) and not value.args:
            value, arguments = value.func, value.keywords
        module, name = getattr(value, "__module__", "__main__"), getattr(value, "__name__", "")
        if module == "__main__" or getattr(sys.modules.get(module), name, None) is not value:
            return f"%{UNSAVED}"
        self._block(path, name, {name}, arguments)
        return f"@{module}.{name}"

    def _block(self, path: Path, name: str, aliases: set[str], values: dict[str, Any]) -> None:
        lines: list[str] = []
        self.blocks.append((path, name, aliases, lines))
        for field, value in values.items():
            inner = path if field == "algorithm" else (*path, field)
            lines.append(f"{field} = {self.value(value, inner)}")

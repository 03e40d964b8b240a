"""What a configuration would run or read beyond installed parts and registered environments.

It looks at every statement, used or not, and imports only the modules that it allows.
"""

import contextlib
import re
import sys
from collections.abc import Collection
from typing import Any

import gymnasium

from rlzoo.compiled import CompiledEnv
from rlzoo.configuration import literals, names
from rlzoo.configuration.statements import (
    UNSAVED,
    Binding,
    Macro,
    Reference,
    Statements,
    leaves,
    shown,
    with_dependencies,
)
from rlzoo.core import gin_state, registry
from rlzoo.core.component import Component, is_built_in
from rlzoo.core.errors import UsageError
from rlzoo.core.imports import WITH_OWN_IDS, import_module, is_file, is_local
from rlzoo.dynamics import known
from rlzoo.environments import atari
from rlzoo.training.experiment import Experiment

# The libraries of environments that rlzoo's extras install, without their scripts.
_ENVIRONMENT_MODULES = re.compile(
    r"gymnasium(\.wrappers|\.envs\.\w+)?|gym|ale_py|(minigrid|popgym)(\.wrappers)?|mpe2(\.\w+_v\d+)?"
)
_LITERALS = (literals.saved_array, literals.saved_path, literals.saved_member)


class Audit:
    """`vouched` are classes and functions that are allowed too, with the modules that have them."""

    def __init__(self, vouched: Collection[Any] = ()) -> None:
        self._vouched = vouched

    def may_import(self, module: str) -> bool:
        held = getattr(sys.modules.get(module), "__dict__", {}).values()
        return _is_installed_module(module) or any(map(self._is_vouched, held))

    def findings(self, statements: Statements) -> list[str]:
        """Each statement that needs trust, as text."""
        allowed = list(filter(self.may_import, statements.imports))
        for module in allowed:
            with contextlib.suppress(UsageError):
                import_module(module)
        bindings = statements.bindings
        foreign = {b for b in bindings if not self._has_allowed_value(b, allowed)}
        # Only now is all imported that makes configurables and components known.
        foreign |= {b for b in bindings if _is_for_foreign_code(b) or _may_name_a_file(b)}
        arguments = (
            b for b in with_dependencies(foreign, bindings) if b.name not in Component.kinds
        )
        foreign.update(arguments)
        return [
            *(f"include {name!r}" for name in statements.includes),
            *(f"import {module}" for module in statements.imports if module not in allowed),
            *(f"{binding} = {shown(binding.value)}" for binding in bindings if binding in foreign),
        ]

    def _has_allowed_value(self, binding: Binding, modules: list[str]) -> bool:
        if any(isinstance(x, Macro) and x.name != UNSAVED for x in leaves(binding.value)):
            return False
        if binding.field == "env" and isinstance(binding.value, str):
            return _is_allowed_env(binding.value)
        references = (leaf for leaf in leaves(binding.value) if isinstance(leaf, Reference))
        return all(self._is_allowed_reference(reference, modules) for reference in references)

    def _is_allowed_reference(self, reference: Reference, modules: list[str]) -> bool:
        module = reference.name.rpartition(".")[0]
        if module and not self.may_import(names.module_meant(module, modules)):
            return False
        try:
            target = names.find(reference.name, modules)
        except (UsageError, gymnasium.error.Error):
            return False
        is_vouched = self._is_vouched(target) and not reference.evaluate
        return is_vouched or _is_part(target, reference.name, reference.evaluate)

    def _is_vouched(self, value: Any) -> bool:
        # Any module may have imported a class of rlzoo's.
        return any(value is code and not is_built_in(code) for code in self._vouched)


def _is_installed_module(module: str) -> bool:
    """Whether importing it runs only installed code that is meant to be imported."""
    package, *inner = module.split(".")
    if any(part.startswith("__") for part in inner):
        return False
    if package in registry.plugin_packages():
        return True
    return bool(_ENVIRONMENT_MODULES.fullmatch(module)) and not is_local(module)


def _is_allowed_env(source: str) -> bool:
    module, _, name = source.rpartition(":")
    if not module:
        return True
    if is_file(module):
        return False
    if package := WITH_OWN_IDS.get(module):
        return not is_local(package)
    if not _is_installed_module(module):
        # Where the program has imported the module itself, the id is a registered one.
        loaded = sys.modules.get(module)
        return loaded is not None and name in gymnasium.registry and not hasattr(loaded, name)
    try:
        target = getattr(import_module(module), name, None)
    except UsageError:
        return True  # Building it fails in the same way, and says what to install.
    return not callable(target) or _is_part(target, f"{module}.{name}", evaluate=False)


def _is_part(target: Any, name: str, evaluate: bool) -> bool:
    """By what a name leads to, since any module holds much that it has only imported."""
    module = str(getattr(target, "__module__", ""))
    if names.is_component(target):
        return not issubclass(target, Experiment)
    if any(target is function for function in _LITERALS):
        return True
    if evaluate:
        return False
    if not isinstance(target, type):
        return module == known.__name__ or bool(re.fullmatch(r"mpe2\.\w+\.parallel_env", name))
    package = module.partition(".")[0]
    if package == "rlzoo":
        is_offered = module.startswith(("rlzoo.tasks.", "rlzoo.compiled.", atari.__name__))
    else:
        is_offered = _is_installed_module(package)
    is_env = issubclass(target, gymnasium.Env | CompiledEnv) or hasattr(target, "possible_agents")
    return is_offered and is_env and not issubclass(target, gymnasium.wrappers.RecordVideo)


def _is_for_foreign_code(binding: Binding) -> bool:
    """Whether it sets an argument of a gin configurable other than a plugin's."""
    full_names = names.gin_names(binding.selector) if binding.field else []
    modules = (str(gin_state.definition(name).__module__) for name in full_names)
    return any(module.partition(".")[0] not in registry.plugin_packages() for module in modules)


def _may_name_a_file(binding: Binding) -> bool:
    """Environments take paths, addresses and modules' names as text. Plain words are none."""
    kind = Component.kinds.get(binding.name)
    is_setting = kind is not None and binding.field in kind.settings()
    if (is_setting and binding.field != "env_kwargs") or binding.field == "dtype":
        return False
    texts = (str(leaf) for leaf in leaves(binding.value) if isinstance(leaf, str | bytes))
    return not all(re.fullmatch(r"[\w -]*", text) for text in texts)

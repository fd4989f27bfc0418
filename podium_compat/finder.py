"""An import hook that answers for old module paths and names, with a DeprecationWarning."""

import sys
import warnings
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from podium_compat.aliases import ALIASES

_OLD_MODULES = frozenset(key.partition(":")[0] for key in ALIASES)


def install_aliases() -> None:
    if _AliasFinder not in sys.meta_path:
        sys.meta_path.insert(0, _AliasFinder)


class _AliasFinder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _OLD_MODULES:
            return None
        spec = PathFinder.find_spec(name, path)
        # A folder that `git pull` left behind for its __pycache__ has a spec with no origin.
        if spec and spec.origin:
            spec.loader = _LiveLoader(name, spec.origin)
            return spec
        is_package = any(other.startswith(f"{name}.") for other in _OLD_MODULES)
        return ModuleSpec(name, _MovedLoader(name, ""), is_package=is_package)


class _LiveLoader(SourceFileLoader):
    """For a path that is still in use, but has lost some of its names."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _forward_missing_names(module)


class _MovedLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        _warn(self.name, ALIASES[self.name])
        _forward_missing_names(module)


def _forward_missing_names(module: ModuleType) -> None:
    old = module.__name__

    def all_names() -> list[str]:
        successor = import_module(ALIASES.get(old, old))
        aliased = [key.partition(":")[2] for key in ALIASES if key.startswith(f"{old}:")]
        return [name for name in {*vars(module), *vars(successor), *aliased} if name.isidentifier()]

    def look_up(name: str) -> Any:
        if name == "__all__":
            return [name for name in all_names() if not name.startswith("_")]
        # `from package import submodule` asks for the attribute first.
        if not (name.startswith("__") or _is_submodule(module, name)) and (new := _find(old, name)):
            _warn(f"{old}.{name}", new.replace(":", "."))
            return _load(f"{old}:{name}", new)
        raise AttributeError(f"module {old!r} has no attribute {name!r}")

    vars(module).update(__getattr__=look_up, __dir__=all_names)


def _is_submodule(package: ModuleType, name: str) -> bool:
    return PathFinder.find_spec(name, vars(package).get("__path__", [])) is not None


def _find(module: str, name: str) -> str | None:
    if new := ALIASES.get(f"{module}:{name}"):
        return new
    successor = ALIASES.get(module)
    return f"{successor}:{name}" if successor and name in vars(import_module(successor)) else None


@cache
def _load(old: str, new: str) -> Any:
    # Imported here, since every process of ours starts with this module.
    from podium_compat.arguments import with_old_arguments

    module, _, name = new.partition(":")
    renamed = {key[len(old) + 1 : -1]: ALIASES[key] for key in ALIASES if key.startswith(f"{old}(")}
    target = getattr(import_module(module), name)
    return with_old_arguments(target, renamed) if renamed else target


def _warn(old: str, new: str) -> None:
    warnings.warn(f"{old} is now {new}.", DeprecationWarning, stacklevel=3)

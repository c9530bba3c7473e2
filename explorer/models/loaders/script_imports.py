"""Keeping the modules that a user's script imports from its project out of `sys.modules`."""

import importlib
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from unittest.mock import patch

Modules = dict[str, ModuleType]

# The project's modules, while its script runs. The dict is filled when the script ends.
SCRIPT_MODULES: ContextVar[Modules | None] = ContextVar("script_modules", default=None)


@contextmanager
def isolate_imports(directory: Path) -> Iterator[None]:
    """In this block imports search `directory` first. What they find there is unloaded after it."""
    project_modules: Modules = {}
    original_path = list(sys.path)
    importlib.invalidate_caches()
    with patch.object(sys, "path", [str(directory), *original_path]):
        shadowed = _pop_packages(_find_shadowed_packages(directory))
        loaded_before, token = set(sys.modules), SCRIPT_MODULES.set(project_modules)
        try:
            yield
        finally:
            SCRIPT_MODULES.reset(token)
            added = [Path(entry).resolve() for entry in sys.path if entry not in original_path]
            roots = {directory, *(root for root in added if not root.is_relative_to(sys.prefix))}
            names = [name for name in sys.modules.keys() - loaded_before if "." not in name]
            own_names = {name for name in names if roots & _get_import_roots(sys.modules[name])}
            project_modules.update(_pop_packages(own_names))
            sys.modules.update(shadowed)


@contextmanager
def install_modules(modules: Modules | None) -> Iterator[None]:
    """In this block, an import inside one of a script's functions finds the script's `modules`."""
    modules = modules or {}
    replaced = {name: sys.modules[name] for name in modules if name in sys.modules}
    sys.modules.update(modules)
    try:
        yield
    finally:
        for name in modules:
            sys.modules.pop(name, None)
        sys.modules.update(replaced)


def _find_shadowed_packages(directory: Path) -> set[str]:
    """The loaded top-level modules for which a new interpreter would import one in `directory`."""
    names = {path.name.removesuffix(".py") for path in directory.iterdir()} & sys.modules.keys()
    return {
        name
        for name in names - sys.stdlib_module_names - {"__main__", "explorer"}
        if "." not in name
        and (spec := PathFinder.find_spec(name))
        and spec.origin != getattr(sys.modules[name], "__file__", None)
        and (not spec.origin or Path(spec.origin).is_relative_to(directory))
    }


def _get_import_roots(module: ModuleType) -> set[Path]:
    """The entries of `sys.path` in which this top-level module was found."""
    attributes = getattr(module, "__dict__", {})
    locations = attributes.get("__path__") or [attributes.get("__file__")]
    return {Path(location).parent.resolve() for location in locations if location}


def _pop_packages(packages: Collection[str]) -> Modules:
    """Remove these top-level modules and their submodules from `sys.modules`."""
    names = [name for name in list(sys.modules) if name.partition(".")[0] in packages]
    return {name: sys.modules.pop(name) for name in names}

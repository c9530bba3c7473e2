"""The registry of views: each module in a tab's package that defines `VIEW`."""

import importlib
import pkgutil
from typing import Any

from explorer.views.view import View


def _discover_views(tab: str) -> list[View[Any]]:
    package = importlib.import_module(f"explorer.views.{tab}")
    names = (module.name for module in pkgutil.iter_modules(package.__path__))
    modules = (importlib.import_module(f"{package.__name__}.{name}") for name in names)
    return sorted((m.VIEW for m in modules if hasattr(m, "VIEW")), key=lambda view: view.index)


_TAB_PACKAGES = "generate forward reverse schedules compare training likelihood playground"
TABS = {tab: _discover_views(tab) for tab in _TAB_PACKAGES.split()}
VIEWS = {view.name: view for views in TABS.values() for view in views}

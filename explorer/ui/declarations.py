"""A view's declarations, completed with the names of the available models."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from explorer.texts import format_text
from explorer.views import settings
from explorer.views.common_settings import AUTOMATIC
from explorer.views.point_data import EXACT
from explorer.views.settings import SelectField, Setting
from explorer.views.view import View


def resolve_declarations(
    view: View[Any], models: Sequence[str], point_models: Collection[str] = ()
) -> dict[str, Setting]:
    """Return the view's declarations, with each model field as a menu of the server's models."""

    def create_menu(first: str, label: str, names: Collection[str]) -> SelectField:
        return SelectField(
            [first, *names], lambda name: format_text(label) if name == first else name
        )

    menus: dict[type, SelectField] = {
        settings.ModelNameField: create_menu(AUTOMATIC, "page.best_model", models)
    }
    if point_models:
        menus[settings.PointModelNameField] = create_menu(EXACT, "denoiser.exact", point_models)
    return {
        name: replace(setting, kind=menus.get(type(setting.kind), setting.kind))
        for name, setting in settings.get_declarations(view.settings).items()
    }

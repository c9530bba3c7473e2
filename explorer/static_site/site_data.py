"""The app's page data, reduced to the exported views and extended with the index of scenes."""

from dataclasses import asdict, dataclass
from typing import Any

from explorer.images import WORKING_SIZE
from explorer.static_site.plan import Settings, list_presets, resolve_settings
from explorer.texts import LANGUAGES, MULTILINGUAL, format_text, load_catalogue, use_language
from explorer.ui.links import NUMBERED_STOPS, VERSION
from explorer.ui.page_data import build_page_data
from explorer.views.catalogue import VIEWS
from explorer.views.common_settings import AUTOMATIC
from explorer.views.forward.forward import VIEW as FORWARD
from explorer.views.generate.prompts import format_prompt
from explorer.views.settings import FieldKind, PromptField, SelectField, get_declarations
from explorer.views.view import View


@dataclass(frozen=True)
class ExportedScene:
    settings: Settings
    files: list[str]  # Relative to the site's root. Their concatenation is the scene.


def build_site_data(
    scenes: dict[str, list[ExportedScene]], templates: list[ExportedScene], model: str
) -> dict[str, Any]:
    """`scenes` are by view, each view's default first. See page-data.d.ts for the result."""
    data = build_page_data({}, model, login=False)
    data["views"] = {name: view for name, view in data["views"].items() if name in scenes}
    for name, view in data["views"].items():
        # This also omits the start button, since a precomputed run has nothing to wait for.
        view["settings"] = {
            setting: view["settings"][setting] | {"default": default}
            for setting, default in scenes[name][0].settings.items()
        }
    data["quizzes"] = {k: quiz for k, quiz in data["quizzes"].items() if quiz["view"] in scenes}
    for name, view in data["views"].items():
        view["presets"] = {key: view["presets"][key] for key in list_presets(VIEWS[name])}
        for preset in view["presets"].values():
            preset["settings"] = _complete_settings(VIEWS[name], preset["settings"])
    for quiz in data["quizzes"].values():
        quiz["settings"] = _complete_settings(VIEWS[quiz["view"]], quiz["settings"])
    data["guidedPaths"] = [
        [q for q in path if q in data["quizzes"]] for path in data["guidedPaths"]
    ]
    for part in data["overview"]:
        part["views"] = [name for name in part["views"] if name in scenes]
    data["searchIndex"] = [
        entry if entry["view"] in scenes else entry | {"view": ""}
        for entry in data["searchIndex"]
        if entry["kind"] in ("symbol", "term")
        or (
            entry["view"] in scenes
            and entry["preset"] in ("", *data["views"][entry["view"]]["presets"])
        )
    ]
    for language in LANGUAGES:
        catalogue = load_catalogue(language)
        data["texts"][language] |= {k: v for k, v in catalogue.items() if k.startswith("site.")}
    with use_language(MULTILINGUAL):
        controls = {name: _build_controls(VIEWS[name], scenes[name]) for name in scenes}
    data["site"] = {
        "scenes": {name: list(map(asdict, items)) for name, items in scenes.items()},
        "controls": controls,
        "templates": list(map(asdict, templates)),
        "numberedStops": NUMBERED_STOPS[str(VERSION)].split(),
        "workingSize": WORKING_SIZE,
    }
    return data


def _complete_settings(view: View[Any], changes: Settings) -> Settings:
    """Return all the settings of a preset's or a quiz's scene, so that it selects that scene.

    In the app it keeps some of the user's values. Here only Forward keeps one: the image.
    """
    settings = resolve_settings(view, changes)
    if view.name == FORWARD.name and "picture" not in changes:
        del settings["picture"]
    return settings


def _build_controls(
    view: View[Any], scenes: list[ExportedScene]
) -> dict[str, list[tuple[Any, str]]]:
    """Return the options of the grid's settings, and of the menus that the page applies itself."""
    controls = {}
    for name, declaration in get_declarations(view.settings).items():
        kind = declaration.kind
        if any(name in grid for grid in view.site_grids):
            values = list(dict.fromkeys(scene.settings[name] for scene in scenes))
            if isinstance(kind, SelectField):
                values.sort(key=list(kind.choices).index)
            elif not isinstance(kind, PromptField):
                values.sort()
        elif declaration.local and isinstance(kind, SelectField) and not declaration.when:
            values = list(kind.choices)
        else:
            continue
        if len(values) > 1:
            controls[name] = [(value, _format_option(kind, value)) for value in values]
    return controls


def _format_option(kind: FieldKind, value: Any) -> str:
    if isinstance(kind, SelectField):
        return kind.label(value)
    if isinstance(kind, PromptField):
        return format_prompt(value)
    if isinstance(value, str):
        return format_text("page.best_model") if value == AUTOMATIC else value
    return f"{value:g}"

"""Lists the settings at which a view is precomputed: its default, presets, quizzes and grid."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from explorer.server.registry import ModelRegistry
from explorer.views.common_settings import AUTOMATIC
from explorer.views.quizzes import GUIDED_PATH, MISSTATEMENTS
from explorer.views.settings import (
    NON_EMPTY,
    ModelNameField,
    PointModelNameField,
    PromptField,
    StartButton,
    StrokesField,
    get_declarations,
)
from explorer.views.view import View

type Settings = dict[str, Any]


def plan_scenes(view: View[Any], models: ModelRegistry) -> list[Settings]:
    """Return the complete settings of each distinct scene, the default first.

    The default and the grid use the operator's model. Presets and quizzes keep their own.
    """
    base, grids = _get_model_settings(view, models), [dict(grid) for grid in view.site_grids]
    if models.default_model in base.values() and models.default_model != AUTOMATIC:
        _adapt_prompts(view, models, base, grids)
    changes = [
        base,
        *map(view.get_preset, list_presets(view)),
        *(quiz.settings for quiz in (*MISSTATEMENTS, *GUIDED_PATH) if quiz.view == view.name),
        *(
            base | dict(zip(grid, values, strict=True))
            for grid in grids
            for values in product(*grid.values())
        ),
    ]
    scenes: dict[str, Settings] = {}
    for change in changes:
        settings = resolve_settings(view, change)
        scenes.setdefault(repr(_select_computed_settings(view, settings)), settings)
    return list(scenes.values())


def list_presets(view: View[Any]) -> list[str]:
    """Return the presets' names, except those that open an empty drawing, which needs the app."""
    drawings = [
        k for k, v in get_declarations(view.settings).items() if isinstance(v.kind, StrokesField)
    ]

    def needs_drawing(preset: str) -> bool:
        settings = _select_computed_settings(view, resolve_settings(view, view.get_preset(preset)))
        return any(settings.get(name) == "" for name in drawings)

    return [name for name in view.presets if not needs_drawing(name)]


def resolve_settings(view: View[Any], changes: Settings) -> Settings:
    """Return the validated `changes` with the defaults of the others, except the start button."""
    parsed = view.parse_settings(changes)
    return {
        name: getattr(parsed, name)
        for name, declaration in get_declarations(parsed).items()
        if not isinstance(declaration.kind, StartButton)
    }


def _is_applicable(view: View[Any], name: str, settings: Settings) -> bool:
    """Return whether the setting `name` has no `when` condition, or one that holds."""
    conditions = get_declarations(view.settings)[name].when
    return not conditions or any(
        str(item) in accepted or accepted == NON_EMPTY
        for other, accepted in conditions.items()
        for item in _convert_to_tuple(settings.get(other, ()))
    )


def _convert_to_tuple(value: object) -> tuple[object, ...]:
    return value if isinstance(value, tuple) else (value,)


def _select_computed_settings(view: View[Any], settings: Settings) -> Settings:
    """Return the settings that determine the scene: those that apply and are not local."""
    declarations = get_declarations(view.settings)
    return {
        name: value
        for name, value in settings.items()
        if _is_applicable(view, name, settings) and not declarations[name].local
    }


def _get_model_settings(view: View[Any], models: ModelRegistry) -> Settings:
    """Return the settings that select the operator's model, if the view can run its kind."""
    names: dict[type, str] = {ModelNameField: models.default_model}
    if models.point_models:
        names[PointModelNameField] = next(iter(models.point_models))
    return {
        name: names[type(declaration.kind)]
        for name, declaration in get_declarations(view.settings).items()
        if type(declaration.kind) in names
    }


def _adapt_prompts(
    view: View[Any], models: ModelRegistry, base: Settings, grids: list[dict[str, Sequence[Any]]]
) -> None:
    """In `base` and `grids`, replace the labels that the operator's model lacks with its own."""
    model = models.get_model(models.default_model)
    if model.conditioning.accepts_text:
        return
    groups: Mapping[str, Sequence[str]] = model.words
    labels = [label for group in groups.values() for label in group]
    for name, declaration in get_declarations(view.settings).items():
        if not isinstance(declaration.kind, PromptField):
            continue
        if not set(getattr(view.settings, name)) <= set(labels):
            base[name] = tuple(labels[:1])
        for grid in grids:
            if not {label for prompt in grid.get(name, ()) for label in prompt} <= set(labels):
                grid[name] = [(label,) for label in labels[: len(grid[name])]] or [()]

"""The views' metadata as a JS module for the page's scripts. page-data.d.ts gives its type."""

import json
from typing import Any

from explorer.images import EXAMPLES, MAX_FILE_BYTES
from explorer.texts import LANGUAGES, load_catalogue, use_language
from explorer.ui.links import VERSION
from explorer.ui.overview import serialize_overview
from explorer.ui.search_index import build_search_index, get_plain_text, get_view_name
from explorer.views.catalogue import TABS, VIEWS
from explorer.views.quizzes import BOUND, GUIDED_PATH, MISSTATEMENTS, STORY
from explorer.views.settings import (
    ModelNameField,
    PromptField,
    Setting,
    StrokesField,
    get_declarations,
)
from explorer.views.view import T, View

_SCRIPT_SECTIONS = (
    "axis control crop guide home language navigation overview picker player prompt quiz search tab"
)
SCRIPT_TEXTS = tuple(f"{section}." for section in _SCRIPT_SECTIONS.split())


def format_module(data: dict[str, Any]) -> str:
    """Return the source of a JS module whose default export is `data`."""
    return f"export default {json.dumps(data, ensure_ascii=False)};"


def build_page_data(components: dict[str, Any], model: str, login: bool) -> dict[str, Any]:
    """`components` has the labels of Gradio's controls, and `model` is the default model."""
    return {
        "T": T,
        "model": model,
        "login": login,
        "linkVersion": VERSION,
        "examples": EXAMPLES,
        "maxFileBytes": MAX_FILE_BYTES,
        "views": {
            view.name: _serialize_view(view, tab) for tab, views in TABS.items() for view in views
        },
        "sharedSettings": {
            name: _serialize_setting(setting, getattr(view.settings, name))
            for view in reversed(VIEWS.values())
            for name, setting in get_declarations(view.settings).items()
            if setting.follows
        },
        "components": components,
        "quizzes": {
            quiz.name: {k: getattr(quiz, k) for k in ("view", "settings", "position", "answer")}
            for quiz in (*MISSTATEMENTS, *GUIDED_PATH)
        },
        "guidedPaths": [[quiz.name for quiz in path] for path in (STORY, BOUND)],
        "overview": serialize_overview(),
        "searchIndex": build_search_index(),
        "texts": {language: _collect_texts(language) for language in LANGUAGES},
    }


def _collect_texts(language: str) -> dict[str, str]:
    """Return the texts that the scripts format, and each view's name and term."""
    texts = {k: v for k, v in load_catalogue(language).items() if k.startswith(SCRIPT_TEXTS)}
    with use_language(language):
        for name, view in VIEWS.items():
            texts[f"{name}.name"] = get_view_name(view)
            texts[f"{name}.term"] = get_plain_text(f"{name}.term")
    return texts


def _serialize_setting(setting: Setting, default: object) -> dict[str, Any]:
    flags = {
        flag: getattr(setting, flag) for flag in ("when", "follows", "own", "local", "private")
    }
    types: dict[type, str] = {ModelNameField: "model", PromptField: "prompt"}
    return flags | {
        "default": default,
        "drawn": isinstance(setting.kind, StrokesField),
        "type": types.get(type(setting.kind), ""),
    }


def _serialize_prompt_options(field: PromptField) -> dict[str, Any]:
    options = {}
    for language in LANGUAGES:
        with use_language(language):
            groups = [[(v, field.label(v)) for v in group] for group in field.groups.values()]
        options[language] = {"groups": groups}
    return options


def _serialize_view(view: View[Any], tab: str) -> dict[str, Any]:
    declarations = get_declarations(view.settings)
    return {
        "tab": tab,
        "specialist": view.specialist,
        "settings": {
            name: _serialize_setting(setting, getattr(view.settings, name))
            for name, setting in declarations.items()
        },
        "prompts": {
            name: _serialize_prompt_options(setting.kind)
            for name, setting in declarations.items()
            if isinstance(setting.kind, PromptField)
        },
        "presets": {
            name: {"settings": view.get_preset(name), "position": changes.get("position")}
            for name, changes in view.presets.items()
        },
    }

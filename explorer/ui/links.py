"""Parses a link, the URL fragment v=2&view=NAME&SETTING=VALUE&…&position=N&stop=NAME.

A value is JSON, except that a string has no quotes. assets/page/address.js writes every setting,
so that a link outlives a change of defaults.
"""

import contextlib
import json
from collections.abc import Collection, Sequence
from typing import Any
from urllib.parse import parse_qsl

from explorer.errors import InputError, validate_choice, validate_integer
from explorer.images import EXAMPLES
from explorer.texts import format_text
from explorer.ui.declarations import resolve_declarations
from explorer.views.catalogue import VIEWS
from explorer.views.likelihood.lines import POSITION
from explorer.views.quizzes import GUIDED_PATH
from explorer.views.reverse.inpaint import SCRATCHES
from explorer.views.settings import (
    FieldKind,
    ImageNameField,
    MultiSelectField,
    PromptField,
    SelectField,
    StrokesField,
    format_quoted_label,
)

VERSION = 2
MAX_POSITION = 2**53
MAX_PROBLEMS = 5
# Released links give the stop as a 1-based index into these lists, by link version.
NUMBERED_STOPS = {
    "1": "noise jump schedule score network blur jensen bits ode solvers",
    "2": "generate noise jump learn network blur steer ode solvers "
    "intractable jensen schedule bits score",
}


def read_link(
    fragment: object, models: Sequence[str], point_models: Collection[str] = ()
) -> dict[str, Any]:
    """Return the view, its settings, the position and the 1-based stop.

    An invalid value is omitted and described in "problems". An unknown version or view raises
    InputError.
    """
    parameters = dict(parse_qsl(str(fragment), keep_blank_values=True))
    if (version := parameters.pop("v", None)) not in ("1", str(VERSION)):
        raise InputError("link_version", version=repr(version)[:20], known=VERSION)
    if version == "1":
        parameters = _migrate_from_version_1(parameters)
    view = VIEWS[validate_choice("view", parameters.pop("view", None), VIEWS)]
    declarations = resolve_declarations(view, models, point_models)
    settings = {k: getattr(view.settings, k) for k, v in declarations.items() if not v.private}
    positions, problems = {}, []
    for name, text in parameters.items():
        try:
            if name == "position":
                positions[name] = validate_integer(name, _parse_json(text), 0, MAX_POSITION)
            elif name == "stop":
                positions[name] = _parse_stop(text, version)
            else:
                kind = declarations[validate_choice("setting", name, declarations)].kind
                settings[name] = _parse_value(kind, format_quoted_label(name), text)
        except InputError as error:
            problems.append(format_text("page.link_problem", problem=error))
    return {
        "view": view.name,
        "settings": settings,
        "problems": problems[:MAX_PROBLEMS],
    } | positions


def _migrate_from_version_1(parameters: dict[str, str]) -> dict[str, str]:
    """Return the parameters with those defaults of version 1 made explicit that have changed."""
    view = parameters.get("view")
    if view == "compare":
        parameters = {"left_steps": "200"} | parameters
    if view in ("reverse", "compare", "race", "path_error"):
        source = parameters.get("source", "picture" if view == "reverse" else "noise")
        if source != "picture" and parameters.get("model", "auto") == "auto":
            parameters = parameters | {"model": "fashion"}
    if view == "race" and any(parameters.get(f"calls{lane}", "0") != "0" for lane in "1234"):
        parameters = parameters | {"budgets": "own"}
    position = _parse_json(parameters.get("position", "0"))
    if view == "derivation" and isinstance(position, int) and position >= POSITION["marginal"]:
        parameters = parameters | {"position": str(position + 1)}
    if view == "inpaint":  # Version 1 had one brush width for all strokes.
        strokes = parameters.get("mask", SCRATCHES.replace("w2 ", "")).split(";")
        width = parameters.get("brush", "2")
        parameters = parameters | {"mask": ";".join(f"w{width} {s}" for s in strokes if s.strip())}
    return parameters


def _parse_stop(text: str, version: str) -> int:
    """Return the 1-based index in GUIDED_PATH of a stop that is given by name or by number."""
    by_number = {str(i): name for i, name in enumerate(NUMBERED_STOPS[version].split(), 1)}
    names = [quiz.name for quiz in GUIDED_PATH]
    return names.index(validate_choice("stop", by_number.get(text, text), names)) + 1


def _parse_value(kind: FieldKind, label: str, text: str) -> object:
    if isinstance(kind, ImageNameField):  # An upload's name would give access to the image.
        return validate_choice(label, text, EXAMPLES)
    value = text if isinstance(kind, SelectField | StrokesField) else _parse_json(text)
    return kind.validate_value(
        label,
        [value] if isinstance(kind, MultiSelectField | PromptField) and value == text else value,
    )


def _parse_json(text: str) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    return text

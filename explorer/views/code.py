"""Formatting for "Show the code". Each program assigns what its view shows to `result`."""

import json
from collections.abc import Iterable

from explorer.core.samplers.custom_sampler import get_rule_name
from explorer.images import EXAMPLES
from explorer.scene.tracks import Label, Number
from explorer.views.view import SharedSettings

UPLOAD_FILE_NAME = "your-photo.jpg"


def format_slot(track: Number | Label) -> str:
    """Return a slot that the page fills with the track's value at the current position.

    A Number gives its unrounded value, and a Label may hold a Python expression.
    """
    return f"⟦{track.name}⟧"


def format_literal(value: object) -> str:
    if callable(value):
        return get_rule_name(value)
    return json.dumps(value) if isinstance(value, str) else repr(value)


def format_keywords(**values: object) -> str:
    """Format `values` as keyword arguments. A value of None is omitted."""
    return ", ".join(f"{k}={format_literal(v)}" for k, v in values.items() if v is not None)


def format_program(*lines: str) -> str:
    """Join `lines` below the imports that they require."""
    imports = ["import explorer as ex"]
    if any("torch." in line for line in lines):
        imports.append("import torch")
    body = "\n".join(lines).split("\n")
    imports += [line for line in body if line.startswith("from explorer")]
    return "\n".join([*imports, "", *(line for line in body if line not in imports)])


def format_list(name: str, items: Iterable[str]) -> str:
    """Format the assignment `name = [...]`, with one item per line."""
    return "\n".join([f"{name} = [", *(f"    {item}," for item in items), "]"])


def format_schedule(settings: SharedSettings) -> str:
    return f"ex.schedule({format_literal(settings.schedule)})"


def format_image(settings: SharedSettings) -> str:
    is_example = settings.picture in EXAMPLES
    source = (
        f"ex.example_file({format_literal(settings.picture)})"
        if is_example
        else format_literal(UPLOAD_FILE_NAME)
    )
    return f"ex.load_image({source})"

"""How a setting is declared: once, on its field of a view's frozen dataclass.

    steps: int = declare_setting(20, IntegerField(1, 1000), more=True)

Its control, its validation, its value in a link and its error message all derive from that. Its
label is the text "control.<name>".
"""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from explorer.errors import (
    InputError,
    validate_boolean,
    validate_choice,
    validate_integer,
    validate_number,
)
from explorer.models.prompts import normalize_word
from explorer.texts import format_text
from explorer.views.strokes import read_strokes

NEVER: Mapping[str, Sequence[str]] = {"": ()}  # For `when`.
NON_EMPTY = ["*"]  # For `when`: any prompt with at least one item.
MAX_PROMPT_ITEMS, MAX_PROMPT_LENGTH = 100, 300


@dataclass(frozen=True)
class IntegerField:
    """An integer in [low, high], shown as a number box or a slider."""

    low: int
    high: int
    step: int = 1
    slider: bool = False

    def validate_value(self, name: str, value: object) -> int:
        return validate_integer(name, value, self.low, self.high)


@dataclass(frozen=True)
class FloatField:
    """A float in [low, high], shown as a number box or a slider."""

    low: float
    high: float
    step: float
    slider: bool = False

    def validate_value(self, name: str, value: object) -> float:
        return validate_number(name, value, self.low, self.high)


@dataclass(frozen=True)
class SelectField:
    """One of `choices`. `label` returns a choice's text in the current language."""

    choices: Collection[str]
    label: Callable[[str], str] = str
    is_radio: bool = False  # Whether all choices are visible at once.

    def validate_value(self, name: str, value: object) -> str:
        return validate_choice(name, value, self.choices)


@dataclass(frozen=True)
class MultiSelectField:
    """From one to `max_count` choices of a menu, in the menu's order."""

    menu: SelectField
    max_count: int

    def validate_value(self, name: str, value: object) -> tuple[str, ...]:
        if not isinstance(value, list | tuple) or not 0 < len(value) <= self.max_count:
            raise InputError("ticks", name=name, most=self.max_count)
        selected = {self.menu.validate_value(name, item) for item in value}
        return tuple(item for item in self.menu.choices if item in selected)


@dataclass(frozen=True)
class PromptField:
    """A list of labels, or one free text. The options come from the model that a scene uses.

    `groups` has the default model's labels, which fix the order of a validated prompt. `label`
    translates a label. If `is_exclusive`, a prompt has at most one label of each group.
    """

    groups: Mapping[str, Sequence[str]]
    label: Callable[[str], str]
    is_exclusive: bool = True

    @property
    def menu(self) -> SelectField:
        return SelectField([word for group in self.groups.values() for word in group], self.label)

    def validate_value(self, name: str, value: object) -> tuple[str, ...]:
        items = value if isinstance(value, list | tuple) else [value]
        if len(items) > MAX_PROMPT_ITEMS:
            raise self._create_error(name)
        prompt = []
        for item in map(normalize_word, items):
            if not isinstance(item, str) or len(item) > MAX_PROMPT_LENGTH:
                raise self._create_error(name)
            prompt += [item] if item.strip() else []
        known = [label for label in self.menu.choices if label in prompt]
        return tuple(dict.fromkeys([*known, *prompt]))

    def _create_error(self, name: str) -> InputError:
        return InputError(
            "prompt_setting", name=name, max_count=MAX_PROMPT_ITEMS, max_length=MAX_PROMPT_LENGTH
        )

    def format_options(self, groups: Mapping[str, Sequence[str]], accepts_text: bool) -> str:
        """Return the JSON from which the page draws the control for a model's label `groups`."""
        options = [[[label, self.label(label)] for label in group] for group in groups.values()]
        return json.dumps({"groups": options, "text": accepts_text, "exclusive": self.is_exclusive})


class BooleanField:
    """A checkbox."""

    def validate_value(self, name: str, value: object) -> bool:
        return validate_boolean(name, value)


@dataclass(frozen=True)
class StartButton(BooleanField):
    """False until the user presses the view's button. While False, only frame 0 is computed."""

    element_id: str


class StrokesField:
    """Strokes that are drawn on a pane, in the format of `strokes.py`."""

    def validate_value(self, name: str, value: object) -> object:
        read_strokes(value)
        return value


class ResourceField:
    """The name of a server-side resource. It is validated when the view looks it up."""

    def validate_value(self, name: str, value: object) -> str:
        if not isinstance(value, str):
            raise InputError("not_a_name", name=name)
        return value


class ImageNameField(ResourceField):
    """The name of an example image or of an upload."""


class ModelNameField(ResourceField):
    """The name of a registered image model, or "auto"."""


class PointModelNameField(ResourceField):
    """The exact denoiser, or one of the user's models of points."""


FieldKind = (
    IntegerField
    | FloatField
    | SelectField
    | MultiSelectField
    | PromptField
    | BooleanField
    | StrokesField
    | ResourceField
)


@dataclass(frozen=True)
class Setting:
    kind: FieldKind
    more: bool = False  # Its control sits under "More".
    row: str = ""  # Consecutive settings with the same `row` share one row of controls.
    # It applies, and its control shows, only while one of these settings has one of these values.
    when: Mapping[str, Sequence[str]] = field(default_factory=dict)
    follows: bool = False  # Its value carries from view to view.
    local: bool = False  # The page applies it, so a change requests no new scene.
    own: bool = False  # A preset changes it only if the preset names it.
    private: bool = False  # Links store it only while it is visible, and never reset it.


def declare_setting[V](default: V, kind: FieldKind, **options: Any) -> V:
    """Return the dataclass field of a setting. `options` are those of `Setting`."""
    return field(default=default, metadata={Setting: Setting(kind, **options)})


def get_declarations(settings: Any) -> dict[str, Setting]:
    """Return the declarations of a settings dataclass, by name."""
    return {setting.name: setting.metadata[Setting] for setting in fields(settings)}


def create_select_field(section: str, choices: Collection[str]) -> SelectField:
    """Return a menu whose labels are the texts "<section>.<choice>"."""
    return SelectField(choices, lambda value: format_text(f"{section}.{value}"))


def format_quoted_label(name: str) -> str:
    """Return the setting's label in quotation marks, for an error message in the page."""
    return f"“{format_text(f'control.{name}')}”"


def parse_settings[V](
    settings: type[V], values: object, called: Callable[[str], str] = format_quoted_label
) -> V:
    """Validate the dict `values` as `settings`. Errors refer to a setting as `called(name)`."""
    if not isinstance(values, dict):
        raise InputError("settings")
    declarations = get_declarations(settings)
    validated = {}
    for name, value in values.items():
        declaration = declarations[validate_choice("setting", name, declarations)]
        try:
            validated[name] = declaration.kind.validate_value(called(name), value)
        except InputError as error:
            error.values["control"] = name  # The page shows the message there.
            raise
    return settings(**validated)

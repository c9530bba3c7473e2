"""The definition of a view: settings, presets, and a function from settings to a scene."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from explorer.core.model import Model
from explorer.core.schedule import SCHEDULES, Schedule, schedule
from explorer.models.image_model import ImageModel
from explorer.scene.equations import render_html
from explorer.scene.layers import Text
from explorer.scene.stream import Scene, Stream
from explorer.scene.tracks import Values
from explorer.views.settings import (
    ImageNameField,
    IntegerField,
    PromptField,
    create_select_field,
    declare_setting,
    get_declarations,
    parse_settings,
)

T = 1000
ANIMALS = "animals"
MAX_SEED = 2**53  # The limit of exact integers in JavaScript.


@dataclass(frozen=True)
class SharedSettings:
    """The settings in the page's header."""

    picture: str = declare_setting("cat", ImageNameField(), follows=True, own=True, private=True)
    schedule: str = declare_setting(
        "linear", create_select_field("schedule", SCHEDULES), follows=True
    )
    seed: int = declare_setting(0, IntegerField(0, MAX_SEED), follows=True, own=True)

    @property
    def noise_schedule(self) -> Schedule:
        return schedule(self.schedule, T)

    def is_padded(self, model_name: str) -> bool:
        """Return whether the model receives the image padded to a square instead of cropped.

        Every square of the cat example is a far tighter close-up than `animals` was trained on.
        """
        return (self.picture, model_name) == ("cat", ANIMALS)


def _declare_crop_percentage(default: int, low: int = 0) -> int:
    return declare_setting(default, IntegerField(low, 100), follows=True, own=True, more=True)


@dataclass(frozen=True)
class CropSettings(SharedSettings):
    """The square of the image that a model of fixed size receives."""

    crop_x: int = _declare_crop_percentage(50)  # Of the largest offset.
    crop_y: int = _declare_crop_percentage(50)
    crop_size: int = _declare_crop_percentage(100, low=20)  # Of the shorter side.

    def compute_crop(self, height: int, width: int) -> tuple[slice, slice] | None:
        """Return the square's rows and columns, or None for the default centre crop."""
        if (self.crop_x, self.crop_y, self.crop_size) == (50, 50, 100):
            return None
        side = max(1, min(height, width) * self.crop_size // 100)
        top, left = (height - side) * self.crop_y // 100, (width - side) * self.crop_x // 100
        return slice(top, top + side), slice(left, left + side)


def format_loading_code(source: str) -> str:
    return f"ex.load_model({json.dumps(source, ensure_ascii=False)})"


@dataclass(frozen=True)
class Resources:
    """Lookups from the names in settings to images, models and Python code."""

    image: Callable[[str], Tensor]  # (3, H, W) uint8.
    model: Callable[[str], ImageModel]
    point_model: Callable[[str], Model] = dict[str, Model]().__getitem__
    model_code: Callable[[str], str] = format_loading_code  # A Python expression for either kind.
    # The page retains a prompt when the model changes, so by default unknown labels are ignored.
    rejects_unknown_labels: bool = False


Presets = Mapping[str, Mapping[str, Any]]  # By name: its settings, and an optional "position".
Grid = Mapping[str, Sequence[Any]]  # By setting: its values.


@dataclass(frozen=True)
class View[S: SharedSettings]:
    """A view. `name` is the prefix of its text keys, and `index` is its order within its tab."""

    name: str
    index: int
    settings: type[S]
    build: Callable[[S, Resources], Stream]
    presets: Presets = field(default_factory=dict)
    any_schedule: bool = False  # If False, a preset resets the schedule to linear.
    again: bool = False  # Whether it has a button for the next seed.
    paper: str = ""  # An arXiv id.
    specialist: bool = False  # Whether its tab lists it behind "More views".
    site_grids: Sequence[Grid] = ()  # The static site precomputes every combination of each.

    def parse_settings(self, values: object) -> S:
        return parse_settings(self.settings, values)

    def get_preset(self, name: str) -> dict[str, Any]:
        return self.merge_with_defaults(self.presets[name])

    def merge_with_defaults(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """Return `changes`, with the defaults of all other settings that are not `own`."""
        defaults = {
            name: getattr(self.settings, name)
            for name, declaration in get_declarations(self.settings).items()
            if not declaration.own and not (name == "schedule" and self.any_schedule)
        }
        return defaults | {name: value for name, value in changes.items() if name != "position"}

    def stream_scene(self, settings: S, resources: Resources) -> Stream:
        """Stream `build`, adding the takeaway text, the model names and the controls' options."""
        takeaway_key, used_models = f"{self.name}.takeaway", {}

        # An exported player has no controls to read these from.
        local_settings = {
            f"setting {k}": getattr(settings, k)
            for k, v in get_declarations(settings).items()
            if v.local
        }

        used_images: list[str] = []

        def get_image(name: str) -> Tensor:
            used_images.append(name)
            return resources.image(name)

        def get_model(name: str) -> ImageModel:
            used_models[name] = resources.model(name)
            return used_models[name]

        for name in self.presets:
            if replace(settings, **self.get_preset(name)) == settings:
                takeaway_key = f"{self.name}.preset.{name}.takeaway"
        for message in self.build(settings, replace(resources, image=get_image, model=get_model)):
            if isinstance(message, Scene):
                layers = [Text(render_html(takeaway_key), "takeaway"), *message.layers]
                controls: Values = {}
                if model_name := next(iter(used_models), None):
                    can_crop = bool(used_images) and not settings.is_padded(model_name)
                    controls = _format_control_options(settings, used_models[model_name], can_crop)
                constants = message.constants | local_settings | controls
                yield replace(message, layers=layers, constants=constants, models=list(used_models))
            else:
                yield message


def _format_control_options(settings: SharedSettings, model: ImageModel, can_crop: bool) -> Values:
    """Return the constants "control <name>", which configure the controls for a scene's `model`."""
    controls = {
        f"control {name}": declaration.kind.format_options(
            model.words, model.conditioning.accepts_text
        )
        for name, declaration in get_declarations(settings).items()
        if isinstance(declaration.kind, PromptField)
    }
    is_cropped = isinstance(settings, CropSettings) and can_crop and not model.any_size
    return controls | ({"control crop": "{}"} if is_cropped else {})

"""Settings that views in several tabs share. `options` are those of `declare_setting`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from explorer.core.posterior import FIXED_VARIANCES
from explorer.core.samplers.grids import GRIDS
from explorer.core.samplers.registry import SAMPLERS
from explorer.views.settings import (
    NEVER,
    FloatField,
    ImageNameField,
    IntegerField,
    ModelNameField,
    SelectField,
    StartButton,
    create_select_field,
    declare_setting,
)
from explorer.views.view import SharedSettings, T

AUTOMATIC = "auto"
NATIVE_SCHEDULE = "own"  # Pure noise, under the schedule that the model was trained with.
DEFAULT_T, MAX_STEPS = 150, 1000
CLIPPING = {AUTOMATIC: None, "on": True, "off": False}
DISPLAY_MODES = ("x_t", "x0_hat")

ANY_SAMPLER = SelectField(SAMPLERS, lambda name: SAMPLERS[name].label)
DETERMINISTIC = SelectField([k for k, v in SAMPLERS.items() if not v.adds_noise], ANY_SAMPLER.label)


def require_sampler_option(option: str, *sampler_settings: str) -> dict[str, list[str]]:
    """Return a `when` condition: one of `sampler_settings` names a sampler with `option`."""
    samplers = [name for name, sampler in SAMPLERS.items() if option in sampler.options]
    return dict.fromkeys(sampler_settings, samplers)


def declare_image(when: Mapping[str, Sequence[str]]) -> str:
    return declare_setting(
        SharedSettings.picture, ImageNameField(), when=when, follows=True, own=True, private=True
    )


@dataclass(frozen=True)
class SettingsWithoutImage(SharedSettings):
    picture: str = declare_image(NEVER)


def declare_show(**options: Any) -> str:
    return declare_setting(
        DISPLAY_MODES[0],
        create_select_field("show", DISPLAY_MODES),
        follows=True,
        local=True,
        **options,
    )


def declare_brush(default: int, **options: Any) -> int:
    """Declare the brush width, in percent of the pane's longer side."""
    return declare_setting(
        default, IntegerField(1, 40, slider=True), own=True, local=True, **options
    )


def declare_start_button(element_id: str) -> bool:
    return declare_setting(True, StartButton(element_id), own=True)


def declare_source(default: str, **options: Any) -> str:
    return declare_setting(
        default, create_select_field("source", ("picture", "noise", NATIVE_SCHEDULE)), **options
    )


def declare_start_time(**options: Any) -> int:
    return declare_setting(DEFAULT_T, IntegerField(0, T, slider=True), follows=True, **options)


def declare_model(**options: Any) -> str:
    return declare_setting(AUTOMATIC, ModelNameField(), follows=True, **options)


def declare_steps(default: int, **options: Any) -> int:
    return declare_setting(default, IntegerField(1, MAX_STEPS), **options)


def declare_eta(sampler_setting: str) -> float:
    return declare_setting(
        0.0,
        FloatField(0, 1, 0.05, True),
        more=True,
        when=require_sampler_option("eta", sampler_setting),
    )


def declare_variance(default: str, **options: Any) -> str:
    return declare_setting(default, create_select_field("variance", FIXED_VARIANCES), **options)


def declare_grid(default: str = AUTOMATIC) -> str:
    return declare_setting(default, create_select_field("grid", (AUTOMATIC, *GRIDS)), more=True)


def declare_clip() -> str:
    return declare_setting(AUTOMATIC, create_select_field("clip", CLIPPING), more=True)

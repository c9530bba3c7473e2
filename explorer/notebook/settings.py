"""Conversion of the arguments of `show`, which may be Python objects, to a view's settings."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from explorer.core.model import Model
from explorer.core.schedule import SCHEDULES, Schedule, schedule
from explorer.core.validation import convert_to_tensor, validate_batch
from explorer.errors import InputError, validate_choice
from explorer.images import EXAMPLES, example_file, load_image, quantize_pixels
from explorer.models.analytic.mixture import GaussianMixture
from explorer.models.analytic.shapes import LINE_STD
from explorer.server.registry import ModelRegistry
from explorer.views.common_settings import AUTOMATIC, NATIVE_SCHEDULE
from explorer.views.point_data import EXACT
from explorer.views.settings import (
    FieldKind,
    MultiSelectField,
    SelectField,
    get_declarations,
    parse_settings,
)
from explorer.views.view import Resources, T, View

CUSTOM_IMAGE = "yours"
MAX_POINTS = 2000  # Each point of the user's data becomes one mixture component.


def resolve_settings(
    view: View[Any], arguments: dict[str, Any], models: ModelRegistry
) -> tuple[Any, Resources]:
    """Return the validated settings of `view`, and the images and models that they refer to."""
    declarations = get_declarations(view.settings)
    arguments = {k: v.item() if getattr(v, "ndim", None) == 0 else v for k, v in arguments.items()}
    if "model" in arguments and "denoiser" in declarations:
        arguments["denoiser"] = arguments.pop("model")
    if "model" in arguments and "model" not in declarations:
        raise InputError("view_takes_no_model", view=view.name)
    image = arguments.get("picture", view.settings.picture)
    if not (isinstance(image, str) and image in EXAMPLES):
        arguments["picture"] = CUSTOM_IMAGE
    if "picture" in arguments and "source" in declarations:
        arguments.setdefault("source", "picture")

    for name in {"model", "denoiser"} & set(arguments):
        if not (isinstance(model := arguments[name], str) and model in (AUTOMATIC, EXACT)):
            arguments[name] = models.register_source(model)
        if isinstance(model, Model) and "schedule" not in arguments:
            arguments |= _get_native_schedule_settings(
                model.schedule, arguments.get("source", getattr(view.settings, "source", ""))
            )
    if isinstance(arguments.get("schedule"), Schedule):
        arguments["schedule"] = _get_schedule_name(arguments["schedule"]) or arguments["schedule"]

    objects: dict[str, Any] = {}  # Values that are not JSON, which `parse_settings` rejects.
    if "shape" in declarations and not isinstance(arguments.get("shape", ""), str):
        objects["shape"] = _convert_to_mixture(arguments.pop("shape"))
    objects |= {
        k: v
        for k, v in arguments.items()
        if k in declarations and _has_rules(declarations[k].kind, k, v)
    }
    settings = parse_settings(
        view.settings, {k: v for k, v in arguments.items() if k not in objects}, str
    )
    pixels = quantize_pixels(
        load_image(image if settings.picture == CUSTOM_IMAGE else example_file(image))
    )
    resources = replace(models.create_resources(lambda _: pixels), rejects_unknown_labels=True)
    return replace(settings, **objects), resources


def _get_schedule_name(value: Schedule) -> str | None:
    for name, candidate in zip(SCHEDULES, map(partial(schedule, T=T), SCHEDULES), strict=True):
        if (value.T, value.scale) == (T, candidate.scale) and value.levels.allclose(
            candidate.levels
        ):
            return name
    return None


def _get_native_schedule_settings(native: Schedule, source: str) -> dict[str, str]:
    """Return the settings that select the model's `native` schedule, if the view has any."""
    if name := _get_schedule_name(native):
        return {"schedule": name}
    return {"source": NATIVE_SCHEDULE} if source == "noise" else {}


def _has_rules(kind: FieldKind, name: str, value: Any) -> bool:
    """Return whether the setting `name` holds a step rule. Validate any sampler names in it."""
    if (
        isinstance(kind, MultiSelectField)
        and isinstance(value, list | tuple)
        and len(value) <= kind.max_count
    ):
        return any([_is_rule(kind.menu, name, item) for item in value])  # noqa: C419
    return isinstance(kind, SelectField) and _is_rule(kind, name, value)


def _is_rule(menu: SelectField, name: str, value: object) -> bool:
    if callable(value) and "ddim" in menu.choices:
        return True
    validate_choice(name, value, menu.choices)
    return False


def _convert_to_mixture(data: object) -> GaussianMixture:
    """Return `data` as a 2-D mixture. Points (N, 2) become the means of narrow Gaussians."""
    if not isinstance(data, GaussianMixture):
        points: Tensor = convert_to_tensor(data, InputError("not_points")).detach()
        indices = torch.linspace(
            0, len(validate_batch(points, "data")) - 1, min(len(points), MAX_POINTS)
        )
        data = GaussianMixture(points[indices.long()], LINE_STD)
    if data.sample_shape != (2,):
        raise InputError("not_points")
    return data

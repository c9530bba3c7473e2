"""Prompt settings, and the conditioning of a model on a prompt."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from explorer.core.model import DefaultSampler
from explorer.models.image_model import DEFAULT_GUIDANCE, ImageModel
from explorer.scene.equations import render_html
from explorer.scene.layers import Text, render_action_button
from explorer.scene.stream import Scene
from explorer.texts import format_text, load_catalogue
from explorer.training.avatars import LABELS
from explorer.views.code import format_keywords, format_program
from explorer.views.common_settings import AUTOMATIC
from explorer.views.display import get_max_frame_count
from explorer.views.settings import (
    NON_EMPTY,
    FloatField,
    PromptField,
    create_select_field,
    declare_setting,
)
from explorer.views.start import FACES, LoadedModel, Plan, Start
from explorer.views.view import ANIMALS, Resources

MAX_GUIDANCE = 10
PREVIEW_INTERVAL = 5  # Steps.
SAMPLER, STEPS = "dpm++2m", 20
ANIMALS_STEPS = 10  # One call costs several times that of `faces`.
SUBJECT_MODELS = {"cartoons": FACES, "photographs": ANIMALS}

Prompt = tuple[str, ...]


def translate_label(label: str) -> str:
    """Return a bundled model's `label` in the current language, and any other unchanged."""
    key = f"word.{label.replace(' ', '_')}"
    return format_text(key) if "_" not in label and key in load_catalogue() else label


PROMPT_FIELD = PromptField(dict(LABELS), translate_label)


def declare_subject() -> str:
    """Declare the key of SUBJECT_MODELS that selects the model while `model` is "auto"."""
    kind = replace(create_select_field("subject", SUBJECT_MODELS), is_radio=True)
    return declare_setting("cartoons", kind, follows=True, when={"model": [AUTOMATIC]})


def get_step_count(loaded: LoadedModel, default: int = STEPS) -> int:
    return ANIMALS_STEPS if loaded.name == ANIMALS else default


def declare_prompt(*default: str, **options: Any) -> Sequence[str]:
    return declare_setting(default, PROMPT_FIELD, **options)


def declare_negative_prompt() -> Sequence[str]:
    kind = replace(PROMPT_FIELD, is_exclusive=False)
    return declare_setting((), kind, more=True, when={"words": NON_EMPTY})


def declare_guidance() -> float:
    kind = FloatField(0, MAX_GUIDANCE, 0.5, slider=True)
    return declare_setting(DEFAULT_GUIDANCE, kind, more=True, when={"words": NON_EMPTY})


def is_conditional(model: ImageModel) -> bool:
    return bool(model.words) or model.conditioning.accepts_text


def select_prompt(
    model: ImageModel, requested: Sequence[str], resources: Resources, default: Sequence[str] = ()
) -> Prompt:
    """Return the part of `requested` that `model` accepts: its known labels, or one text.

    With `resources.rejects_unknown_labels`, unknown labels are retained so that the model raises
    InputError, unless `requested` is the setting's `default`.
    """
    if model.conditioning.accepts_text:
        return (", ".join(requested),) if requested else ()
    if resources.rejects_unknown_labels and tuple(requested) != tuple(default):
        return tuple(requested)
    return tuple(label for group in model.words.values() for label in group if label in requested)


def select_nonempty_prompt(
    model: ImageModel, requested: Sequence[str], resources: Resources, default: Sequence[str]
) -> Prompt:
    """As `select_prompt`, but use the model's first label if it knows none of `requested`."""
    prompt = select_prompt(model, requested, resources, default)
    return prompt if prompt or not requested else tuple(next(iter(model.words.values()))[:1])


def format_prompt(prompt: Sequence[str]) -> str:
    """Return `prompt` as display text in the current language."""
    return ", ".join(map(translate_label, prompt)) or format_text("conditioning.empty")


def format_prompt_code(prompt: Sequence[str]) -> str:
    """Return `prompt` as a Python list of strings."""
    # The default ASCII escapes would split a character above U+FFFF into two surrogates.
    return json.dumps(list(prompt), ensure_ascii=False)


def apply_prompt(
    loaded: LoadedModel,
    prompt: Sequence[str],
    guidance: float = DEFAULT_GUIDANCE,
    negative: Sequence[str] = (),
) -> LoadedModel:
    """Return `loaded` guided from `negative` towards `prompt`, or unchanged without a prompt."""
    if not prompt:
        return loaded
    arguments = f"{format_prompt_code(prompt)[1:-1]}, {format_keywords(guidance=guidance)}"
    if negative:
        arguments += f", negative={format_prompt_code(negative)}"
    model = loaded.model.given(*prompt, guidance=guidance, negative=list(negative) or None)
    return replace(loaded, model=model, code=f"{loaded.code}.given({arguments})")


def plan_default_run(start: Start, seed: int, steps: int | None = None) -> Plan:
    """Plan a run with the sampler that the model names, or with SAMPLER if it names none."""
    default = start.model.default_sampler
    name = SAMPLER if default == DefaultSampler() else default.name
    return start.plan_run(name, seed, steps=steps or default.steps or STEPS, **default.options)


def select_preview_steps(model: ImageModel, steps: int) -> list[int]:
    """Return the step counts after which a batch is decoded: the last, and others if cheap."""
    interval = PREVIEW_INTERVAL if get_max_frame_count(model) > steps else steps
    return [*range(interval, steps, interval), steps]


def build_unconditional_scene(loaded: LoadedModel) -> Scene:
    """Return the scene that replaces a view of prompts when the model accepts none."""
    button = render_action_button(format_text("pane.try_faces"), model=FACES)
    text = Text(render_html("conditioning.unconditional", model=loaded.name, faces=button))
    return Scene([text], code=format_program(loaded.code, "result = model.words"))

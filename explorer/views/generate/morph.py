"""Morph: interpolation between two initial noises, or between two prompts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from markupsafe import escape
from torch import Tensor

from explorer.core.samplers.sampling import prior_noise, trajectory
from explorer.scene import plots
from explorer.scene.equations import render_html
from explorer.scene.layers import BLANK, Image, Layer, Plot, Row, Text, Timeline
from explorer.scene.marks import Cursor
from explorer.scene.stream import Scene, Stream, create_keyframe, create_keyframes
from explorer.scene.tracks import Number, Pixels, Tracks, Values, group_by_track
from explorer.texts import format_text
from explorer.views import common_settings as common
from explorer.views.code import format_program, format_slot
from explorer.views.common_settings import SettingsWithoutImage
from explorer.views.display import decode_states, format_decoding
from explorer.views.duration import build_duration_notice, estimate_seconds
from explorer.views.generate.prompts import (
    SAMPLER,
    SUBJECT_MODELS,
    build_unconditional_scene,
    declare_prompt,
    declare_subject,
    format_prompt,
    format_prompt_code,
    get_step_count,
    is_conditional,
    select_nonempty_prompt,
    select_preview_steps,
    select_prompt,
)
from explorer.views.settings import create_select_field, declare_setting
from explorer.views.start import resolve_model
from explorer.views.view import Presets, Resources, View

FRACTIONS = [i / 12 for i in range(13)]
# By path: the LaTeX of the weights of the first and the second noise.
NOISE_PATHS = {
    "arc": (r"\cos\frac{\pi s}{2}", r"\sin\frac{\pi s}{2}"),
    "line": ("(1 - s)", "s"),
}


@dataclass(frozen=True)
class Settings(SettingsWithoutImage):
    subject: str = declare_subject()
    between: str = declare_setting("arc", create_select_field("walk", (*NOISE_PATHS, "words")))
    words: Sequence[str] = declare_prompt()
    to_words: Sequence[str] = declare_prompt(
        "blond hair", "long hair", "sad", when={"between": ["words"]}
    )
    model: str = common.declare_model(more=True)


class Live(Tracks):
    x, first_image, second_image, strip = Pixels(), Pixels(), Pixels(), Pixels(len(FRACTIONS))
    s, first, second, std = (Number("{:.2f}") for _ in range(4))


def compute_weights(path: str, s: float) -> tuple[float, float]:
    """Return the weights of the first and the second noise at `s` in [0, 1]."""
    if path == "arc":
        return math.cos(math.pi * s / 2), math.sin(math.pi * s / 2)
    return (1 - s, s) if path == "line" else (1, 0)


def _interpolate_noises(path: str, ends: Tensor) -> Tensor:
    weights = (compute_weights(path, s) for s in FRACTIONS)
    return torch.stack([first * ends[0] + second * ends[1] for first, second in weights])


def build_scene(settings: Settings, resources: Resources) -> Stream:
    loaded = resolve_model(settings, resources, settings.model, SUBJECT_MODELS[settings.subject])
    model, path, steps = loaded.model, settings.between, get_step_count(loaded)
    if path == "words" and not is_conditional(model):
        yield build_unconditional_scene(loaded)
        return
    first_prompt = second_prompt = select_prompt(model, settings.words, resources)
    if path == "words":
        second_prompt = select_nonempty_prompt(
            model, settings.to_words, resources, Settings.to_words
        )
    ends = prior_noise(model, 2, settings.seed)
    stds = {
        name: _interpolate_noises(name, ends).flatten(1).std(1).cpu() / model.schedule.prior_std
        for name in (*NOISE_PATHS, "words")
    }
    lines = [
        loaded.code,
        f"ends = ex.prior_noise(model, 2, seed={settings.seed})",
        f"x = {format_slot(Live.first)} * ends[:1] + {format_slot(Live.second)} * ends[1:]",
    ]
    if first_prompt or second_prompt:
        model = model.given_between(first_prompt, second_prompt, FRACTIONS)
        prompts = f"{format_prompt_code(first_prompt)}, {format_prompt_code(second_prompt)}"
        lines.append(f"model = model.given_between({prompts}, [{format_slot(Live.s)}])")
    result = format_decoding(model, f'ex.sample(model, "{SAMPLER}", x=x, steps={steps}).result')
    notice = build_duration_notice(estimate_seconds(model, len(FRACTIONS) * steps))
    layers = _build_layers(path, format_prompt(first_prompt), format_prompt(second_prompt), stds)
    yield Scene([*notice, *layers], code=format_program(*lines, f"result = {result}"))
    first, second = zip(*(compute_weights(path, s) for s in FRACTIONS), strict=True)
    x, positions = _interpolate_noises(path, ends), range(len(FRACTIONS))
    yield create_keyframes(
        positions,
        Live.s.bind_values(FRACTIONS) | Live.std.bind_values(stds[path]),
        Live.first.bind_values(first) | Live.second.bind_values(second),
        _bind_images(decode_states(model, x)),
    )
    preview_steps = select_preview_steps(model, steps)
    for index, step in enumerate(trajectory(model, SAMPLER, x=x, steps=steps), 1):
        if index in preview_steps:
            images = decode_states(model, step.now.x0_hat)
            yield create_keyframes(positions, _bind_images(images))
            both_ends = Live.first_image(images[:1]) | Live.second_image(images[-1:])
            yield create_keyframe(0, Live.strip(images), both_ends)
        yield None


def _build_layers(path: str, first: str, second: str, stds: dict[str, Tensor]) -> list[Layer]:
    """Lay out the scene. `first` and `second` are the prompts as display text."""
    sample = Image(render_html("morph.sample", s=Live.s), Live.x, main=True)
    cells: list[Image | Plot] = [sample, _build_std_plot(stds, path)]
    if path == "words":  # The noise is constant, so the endpoints replace its plot.
        cells = [
            Image(render_html("morph.first_prompt"), Live.first_image, escape(first), "series0"),
            sample,
            Image(render_html("morph.second_prompt"), Live.second_image, escape(second), "series1"),
        ]
    timeline = Timeline(
        len(FRACTIONS) - 1,
        render_html("morph.where", s=Live.s),
        format_text("morph.parameter"),
        (format_text("morph.first"), format_text("morph.second")),
        opens_at=len(FRACTIONS) // 2,
    )
    arguments = {"s": Live.s, "std": Live.std, "first": first, "second": second}
    return [
        Row(cells, "medium"),
        _build_equation(path),
        timeline,
        Row([Image(BLANK, Live.strip)], "strip"),
        Text(render_html(f"morph.answer.{path}", **arguments)),
    ]


def _bind_images(batch: Tensor) -> Values:
    return group_by_track([Live.x(one) for one in batch.split(1)])


def _build_equation(path: str) -> Text:
    if path == "words":
        return Text.from_formulas(r"c = (1 - s) \, c_1 + s \, c_2")
    first, second = NOISE_PATHS[path]
    numbers = (
        rf"= {Live.first.format_latex('noise')} \, \epsilon_1 + "
        rf"{Live.second.format_latex('noise')} \, \epsilon_2"
    )
    return Text.from_formulas(rf"x_T = {first} \, \epsilon_1 + {second} \, \epsilon_2", numbers)


def _build_std_plot(stds: dict[str, Tensor], path: str) -> Plot:
    traces = [
        plots.create_line(
            format_text(f"walk.{k}"), "noise" if k == path else "muted", FRACTIONS, stds[k]
        )
        for k in NOISE_PATHS
    ]
    x = plots.create_axis("s", -0.02, 1.02, name=plots.format_quantity("interpolation"))
    y = plots.create_axis(
        format_text("morph.axis"), 0, 1.1, name=plots.format_quantity("relative_std")
    )
    return Plot(render_html("morph.std"), plots.create_figure(traces, x, y), [Cursor(Live.s)])


PRESETS: Presets = {
    "line": {"between": "line", "position": 6},
    "words": {"between": "words", "words": ("black hair", "short hair", "smiling"), "position": 6},
    "species": {
        "subject": "photographs",
        "between": "words",
        "words": ("cat",),
        "to_words": ("tiger",),
        "position": 6,
    },
}
VIEW = View("morph", 3, Settings, build_scene, PRESETS, again=True, paper="2010.02502")

"""Guidance: one noise at each scale w, the measured trade-off, and an exact 2-D case."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from markupsafe import escape

from explorer.core.guidance import guided
from explorer.core.samplers.sampling import prior_noise, sample, trajectory
from explorer.core.schedule import Schedule
from explorer.errors import InputError
from explorer.models.analytic.mixture import GaussianMixture
from explorer.models.loaders.loading import BUNDLED_MODELS
from explorer.paths import CHECKPOINTS
from explorer.scene import planes, plots
from explorer.scene.equations import format_significant, render_html
from explorer.scene.layers import (
    Image,
    Layer,
    Plane,
    Plot,
    Row,
    Text,
    Timeline,
    render_action_button,
)
from explorer.scene.marks import Cursor, Density, Points
from explorer.scene.stream import Scene, Stream, create_keyframe, create_keyframes
from explorer.scene.tracks import Array, Number, Pixels, Tracks, Values, group_by_track
from explorer.texts import format_text
from explorer.views import common_settings as common
from explorer.views.code import format_literal, format_program, format_slot
from explorer.views.common_settings import SettingsWithoutImage
from explorer.views.display import decode_states, format_decoding
from explorer.views.duration import build_duration_notice, estimate_run_seconds
from explorer.views.generate.prompts import (
    MAX_GUIDANCE,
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
)
from explorer.views.start import FACES, resolve_model
from explorer.views.view import Presets, Resources, View

WEIGHTS = range(MAX_GUIDANCE + 1)
COMPARED_FRACTION = 0.25  # Of the steps. The layout is still undecided there.
EXACT_STEPS = 20
CENTRES, STD, POINTS = [[-0.6, 0.0], [0.6, 0.0]], 0.7, 1000  # Two classes that overlap.


@dataclass(frozen=True)
class Settings(SettingsWithoutImage):
    subject: str = declare_subject()
    words: Sequence[str] = declare_prompt("red hair", "glasses", "smiling")
    model: str = common.declare_model(more=True)


class Live(Tracks):
    x, unconditional, conditional, difference = (Pixels() for _ in range(4))
    w, std, tilted_std = Number("{}"), Number(format_significant), Number(format_significant)
    window, tilted, points = Array(), Array(), Array()


def build_scene(settings: Settings, resources: Resources) -> Stream:
    loaded = resolve_model(settings, resources, settings.model, SUBJECT_MODELS[settings.subject])
    model, steps = loaded.model, get_step_count(loaded)
    compared_step = int(COMPARED_FRACTION * steps)
    if not is_conditional(model):
        yield build_unconditional_scene(loaded)
        return
    if not settings.words:
        raise InputError("no_words_to_guide")
    prompt = select_nonempty_prompt(model, settings.words, resources, Settings.words)
    noise = prior_noise(model, 1, settings.seed)
    run = trajectory(
        model.given_each([prompt], list(WEIGHTS)),
        SAMPLER,
        x=noise.expand(len(WEIGHTS), -1, -1, -1),
        steps=steps,
    )
    result = f"ex.sample(guided, {format_literal(SAMPLER)}, x=x, steps={steps}).result"
    code = format_program(
        loaded.code,
        f"x = ex.prior_noise(model, 1, seed={settings.seed})",
        f"guided = model.given(*{format_prompt_code(prompt)}, guidance={format_slot(Live.w)})",
        f"result = {format_decoding(model, result)}",
    )
    layers = _build_layers(prompt, run.times[compared_step], loaded.name)
    notice = build_duration_notice(estimate_run_seconds(run))
    yield Scene([*notice, *layers], Live.window(planes.get_window()), code)
    initial = Live.x(decode_states(model, noise))
    yield create_keyframes(WEIGHTS, group_by_track([Live.w(w) | initial for w in WEIGHTS]))
    preview_steps = select_preview_steps(model, steps)
    for index, step in enumerate(run):
        values: Values = {}
        if index + 1 in preview_steps:
            images = decode_states(model, step.now.x0_hat)
            values |= group_by_track([Live.x(image) for image in images.split(1)])
        if index == compared_step:
            predictions = (
                decode_states(model, each.predict_x0(step.now.x, step.t.t)).split(1)
                for each in (model, model.given(*prompt, guidance=1))
            )
            values |= group_by_track(
                list(map(_compute_prediction_values, *predictions, strict=True))
            )
        yield create_keyframes(WEIGHTS, values) if values else None
    for w in WEIGHTS:
        yield create_keyframe(w, _compute_exact_case(w, settings.noise_schedule, settings.seed))


def _compute_prediction_values(unconditional: torch.Tensor, conditional: torch.Tensor) -> Values:
    images = Live.unconditional(unconditional) | Live.conditional(conditional)
    return images | Live.difference(conditional - unconditional)


def _compute_exact_case(w: int, schedule: Schedule, seed: int) -> Values:
    """Return guided samples of one class, the density ∝ p(x)·p(c | x)^w, and the std of each."""
    both, one = (GaussianMixture(means, STD, schedule) for means in (CENTRES, CENTRES[1:]))
    points = sample(guided(one, both, w), SAMPLER, steps=EXACT_STEPS, n=POINTS, seed=seed).result
    xs, ys = planes.compute_cell_centres(planes.get_window(), planes.DENSITY_GRID_SIZE)
    data = both.compute_density_on_grid(xs, ys)
    tilted = data * (one.compute_density_on_grid(xs, ys) / data) ** w
    marginal = tilted.sum(0) / tilted.sum()
    tilted_std = (marginal @ (xs - marginal @ xs) ** 2).sqrt()
    values = Live.points(points) | Live.tilted(planes.convert_to_opacity(tilted))
    return values | Live.std(points[:, 0].std()) | Live.tilted_std(tilted_std)


@cache
def load_measured_tradeoff(name: str = FACES) -> dict[str, list[float]]:
    """Return a bundled model's measured label accuracy and diversity by w, or {} without any."""
    path = CHECKPOINTS / name / "guidance.json"
    return json.loads(path.read_bytes()) if name in BUNDLED_MODELS and path.exists() else {}


def _build_tradeoff_plot(tradeoff: dict[str, list[float]]) -> Plot:
    traces = [
        plots.create_line(
            format_text(f"guidance.{name}"), colour, tradeoff["w"], 100 * np.array(tradeoff[name])
        )
        for name, colour in (("obedience", "prediction"), ("variety", "other"))
    ]
    x = plots.create_axis(
        "w", -0.2, MAX_GUIDANCE + 0.2, name=plots.format_quantity("guidance_scale")
    )
    y = plots.create_axis("", 0, 105, name=format_text("guidance.axis"), ticksuffix="%")
    title = render_html(
        "guidance.trade", count=tradeoff["samples" if "samples" in tradeoff else "faces"]
    )
    return Plot(title, plots.create_figure(traces, x, y), [Cursor(Live.w)])


def _build_layers(prompt: Sequence[str], t: float, model_name: str) -> list[Layer]:
    at = render_html("guidance.at", t=f"{t:.0f}")
    panes = [
        Image(render_html("guidance.sample", w=Live.w), Live.x, escape(format_prompt(prompt))),
        Image(render_html("guidance.unconditional"), Live.unconditional, at, "prediction"),
        Image(render_html("guidance.conditional"), Live.conditional, at, "prediction"),
        Image(
            render_html("guidance.difference"),
            Live.difference,
            render_html("guidance.grey"),
            "other",
        ),
    ]
    null, condition = r"\hat x_0(\emptyset)", r"\hat x_0(c)"
    equation = Text.from_formulas(
        rf"\hat x_0 = {null} + {Live.w.format_latex('other')} \, ({condition} - {null})"
    )
    ends = (format_text("guidance.ignored"), format_text("guidance.exaggerated"))
    label, name = render_html("guidance.where", w=Live.w), format_text("control.guidance")
    tradeoff = load_measured_tradeoff(model_name)
    marks = (Density(Live.tilted, "signal"), Points(Live.points, "plain"))
    multiply = render_action_button(format_text("guidance.multiply"), "multiply")
    arguments = {"std": Live.std, "tilted": Live.tilted_std, "multiply": multiply}
    exact: tuple[Plot | Plane | Text, ...] = (
        *([_build_tradeoff_plot(tradeoff)] if tradeoff else []),
        Plane(render_html("guidance.exact"), Live.window, marks, role="signal"),
        Text(render_html("guidance.tilted", **arguments), "aside"),
    )
    timeline = Timeline(MAX_GUIDANCE, label, name, ends, opens_at=2)
    return [Row(panes, "compact"), equation, timeline, Row(exact, "footer")]


PRESETS: Presets = {
    "strong": {"words": ("blond hair",), "position": 10},
    "animals": {"subject": "photographs", "words": ("fox",), "position": 2},
}
VIEW = View("guidance", 2, Settings, build_scene, PRESETS, again=True, paper="2207.12598")

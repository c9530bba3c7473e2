"""One example: DDPM's Algorithm 1 on one image, in each of five parameterisations."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from explorer.core.forward import sample_forward_noise
from explorer.core.model import compute_prediction
from explorer.core.schedule import Schedule
from explorer.models.targets import TARGETS
from explorer.scene import plots
from explorer.scene.equations import format_number, format_significant, render_formula, render_html
from explorer.scene.layers import Image, Legend, Plot, Row, Text, create_explanation, render_track
from explorer.scene.marks import Cursor, Trail
from explorer.scene.stream import Scene, Stream, create_keyframe
from explorer.scene.tracks import Array, Number, Pixels, Tracks
from explorer.texts import format_text
from explorer.views import common_settings as common
from explorer.views.code import format_program, format_slot
from explorer.views.display import render_noise
from explorer.views.settings import create_select_field, declare_setting
from explorer.views.start import start_from_image
from explorer.views.training.timestep_sweep import build_timeline, crop_start
from explorer.views.view import Grid, Presets, Resources, SharedSettings, T, View

CROP_SIZE = 96  # For a model that takes any size. Networks train on small crops too.
TIMES = [1, 2, 5, 10, *range(25, T + 1, 25)]
NOISE_RANGE = 3  # Standard deviations from grey to white.
ERROR_RANGE = 6  # The squared error that is white, in multiples of the loss.


class Form(NamedTuple):
    """The notation of a target: LaTeX, and a Python expression in x0, eps, a and sigma."""

    symbol: str
    prediction: str
    definition: str
    code: str
    role: str


FORMS = {
    "eps": Form(r"\epsilon", r"\hat\epsilon", "", "eps", "noise"),
    "x0": Form("x_0", r"\hat x_0", "", "x0", "signal"),
    "v": Form(
        r"\means{v_target}{v}", r"\means{form_hat}{\hat v}",
        r"= a \epsilon - \sigma x_0", "a * eps - sigma * x0", "other",
    ),
    "score": Form(
        r"\means{score_target}{\mathrm{score}}", r"\means{form_hat}{\hat s}",
        r"= -\epsilon / \sigma", "-eps / sigma", "noise",
    ),
    "velocity": Form(
        r"\means{velocity_target}{u}", r"\means{form_hat}{\hat u}",
        r"= \epsilon - x_0", "eps - x0", "other",
    ),
}  # fmt: skip


@dataclass(frozen=True)
class Settings(SharedSettings):
    target: str = declare_setting("eps", create_select_field("target", TARGETS))
    model: str = common.declare_model(more=True)


class Live(Tracks):
    x0, eps, prediction, error = Array(), Array(), Pixels(), Pixels()
    t, a, sigma = Number("{}"), Number(format_number), Number(format_number)
    x0_weight, eps_weight = Number(), Number()
    white, max_error = Number("{:.3g}"), Number(format_significant)
    loss, eps_loss, weight = (Number(format_significant) for _ in range(3))


def build_scene(settings: Settings, resources: Resources) -> Stream:
    start = crop_start(start_from_image(settings, resources, settings.model), CROP_SIZE)
    model, x0 = start.model, start.x
    target, form = TARGETS[settings.target], FORMS[settings.target]
    eps = sample_forward_noise(x0, settings.seed)
    code = format_program(
        *start.code,
        f"x0, t = x, {format_slot(Live.t)}",
        "a, sigma = model.schedule.at(t).a, model.schedule.at(t).sigma",
        f"x_t = ex.add_noise(x0, t, model.schedule, seed={settings.seed})",
        "",
        "def target(x0):",
        "    eps = (x_t - a * x0) / sigma",
        f"    return {form.code}",
        "",
        "result = (target(model.predict_x0(x_t, t, clip=False)) - target(x0)).square().mean()",
    )
    numbers = {name: getattr(Live, name) for name in ("t", "loss", "weight", "eps_loss")}
    numbers["target"] = render_formula(f"{form.symbol} {form.definition}")
    layers = (
        _build_panes(settings.target),
        build_timeline(TIMES, Live.t),
        Row(
            [_render_algorithm(form), *_build_plots(settings.target, model.schedule)],
            "plots listed",
        ),
        create_explanation(
            f"one_example.verdict.{'eps' if settings.target == 'eps' else 'other'}", **numbers
        ),
    )
    # The panes show the network's own inputs and outputs, so nothing is decoded.
    constants = Live.x0(render_noise(model, x0)[0]) | Live.eps(render_noise(model, eps)[0])
    yield Scene(layers, constants, code)

    for position, t in enumerate(TIMES):
        schedule_point = model.schedule.at(t)
        a, sigma = schedule_point.a, schedule_point.sigma
        output = compute_prediction(model, a * x0 + sigma * eps, schedule_point)
        prediction = target.compute_target(output.x0_hat, output.eps_hat, a, sigma)
        error = (
            (prediction - target.compute_target(x0, eps, a, sigma)).square().mean(1, keepdim=True)
        )
        p, q = target.mix(a, sigma)
        loss, white = float(error.mean()), math.hypot(p, NOISE_RANGE * q)
        yield create_keyframe(
            position,
            Live.t(t) | Live.a(a) | Live.sigma(sigma),
            Live.x0_weight(p / white) | Live.eps_weight(q / white) | Live.white(white),
            Live.prediction(render_noise(model, prediction) / white)
            | Live.error(2 * error / (ERROR_RANGE * loss) - 1),
            Live.loss(loss)
            | Live.max_error(ERROR_RANGE * loss)
            | Live.weight(target.compute_loss_weight(a, sigma)),
            Live.eps_loss((output.eps_hat - eps).square().mean()),
        )


def _build_panes(target: str) -> Row:
    form, greys = FORMS[target], ("#000", "#fff")
    scale = render_html("one_example.scale", white=Live.white)
    first_pane = Image(render_html("one_example.picture"), 1 * Live.x0, role="signal")
    if target == "x0":  # The image is already displayed as the target.
        noise = (1 / NOISE_RANGE) * Live.eps
        first_pane = Image(render_html("one_example.noise"), noise, role="noise", scale=NOISE_RANGE)
    target_blend = Live.x0_weight * Live.x0 + Live.eps_weight * Live.eps
    errors = Legend("0", render_track(Live.max_error), greys)
    panes = [
        first_pane,
        Image(render_html("one_example.input"), Live.a * Live.x0 + Live.sigma * Live.eps, sign="→"),
        Image(
            render_html("one_example.guess", symbol=render_formula(form.prediction)),
            Live.prediction,
            scale,
            "prediction",
            sign="→",
        ),
        Image(
            render_html("one_example.target", symbol=render_formula(form.symbol)),
            target_blend,
            scale,
            form.role,
            sign="−",
        ),
        Image(render_html("one_example.error"), Live.error, legend=errors, sign="→"),
    ]
    return Row(panes)


def _render_algorithm(form: Form) -> Text:
    mix = (
        rf"x_t = {Live.a.format_latex('signal')} \, x_0 + "
        rf"{Live.sigma.format_latex('noise')} \, \epsilon"
    )
    loss = rf"({form.prediction} - {form.symbol})^2"
    values = {
        "t": Live.t,
        "mix": render_formula(mix),
        "guess": render_formula(form.prediction),
        "square": render_formula(loss),
        "loss": Live.loss,
    }
    lines = (render_html(f"one_example.line{number}", **values) for number in range(1, 7))
    return Text(Markup("<br>").join(lines), "lines")


def _build_plots(selected_target: str, schedule: Schedule) -> list[Plot]:
    times = [*range(1, 25), *range(25, T + 1, 5)]
    a, sigma = np.array(
        [(schedule_point.a, schedule_point.sigma) for schedule_point in map(schedule.at, times)]
    ).T
    curves = [
        plots.create_line(
            format_text(f"one_example.legend.{name}"),
            f"series{colour}",
            times,
            target.compute_loss_weight(a, sigma),
            *(("solid", 4) if name == selected_target else ("dot", 2)),
        )
        for colour, (name, target) in zip((1, 0, 3, 4, 5), TARGETS.items(), strict=True)
    ]
    x = plots.create_axis("t", 0, T, name=plots.format_quantity("t"))
    weight_axis, loss_axis = (
        plots.create_axis("", 5e-5, 5e4, True, plots.format_quantity(key), dtick=2)
        for key in ("weight", "loss")
    )
    losses = plots.create_figure(
        [plots.create_line(format_text("one_example.loss_name"), "prediction")], x, loss_axis, False
    )
    return [
        Plot(
            render_html("one_example.weights"),
            plots.create_figure(curves, x, weight_axis),
            [Cursor(Live.t)],
        ),
        Plot(render_html("one_example.losses"), losses, [Trail(Live.t, Live.loss, "prediction")]),
    ]


PRESETS: Presets = {"picture": {"target": "x0"}, "score": {"target": "score"}}
SITE_GRIDS: list[Grid] = [{"target": ("eps", "x0", "score")}]
VIEW = View(
    "one_example", 1, Settings, build_scene, PRESETS, paper="2006.11239", site_grids=SITE_GRIDS
)

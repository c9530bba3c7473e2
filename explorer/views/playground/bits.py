"""Bits: the forward and reverse processes of binomial diffusion, on heartbeat sequences."""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from explorer.core import bits
from explorer.models import binomial
from explorer.scene import plots
from explorer.scene.equations import format_number, render_html
from explorer.scene.layers import Image, Layer, Plot, Row, Text, Timeline
from explorer.scene.marks import Trail
from explorer.scene.stream import Scene, Stream, create_keyframe
from explorer.scene.tracks import Label, Number, Pixels, Tracks, Values
from explorer.texts import format_text
from explorer.views.code import format_program, format_slot
from explorer.views.common_settings import SettingsWithoutImage
from explorer.views.settings import IntegerField, declare_setting
from explorer.views.view import Presets, Resources, View

STRIDE = 20
PUBLISHED_BOUND = -2.414
COLOURS = {"forward": "noise", "back": "prediction"}


@dataclass(frozen=True)
class Settings(SettingsWithoutImage):
    rows: int = declare_setting(20, IntegerField(5, 100, slider=True))


class Live(Tracks):
    data, x, prediction, exact_prediction = (Pixels() for _ in range(4))
    t, beta, K = Number("{}"), Number(lambda value: format_number(value, 4)), Number(format_number)
    direction, exact_count, position = Label(), Label(), Number()


class DirectionTracks(Tracks):
    t, hamming_distance = Number(), Number()


DIRECTIONS = {name: DirectionTracks(name) for name in COLOURS}


@cache
def _compute_bound() -> float:
    return binomial.load().bound()


def _convert_to_image(values: Tensor) -> Tensor:
    return 2.0 * values[None, None] - 1


def build_scene(settings: Settings, resources: Resources) -> Stream:
    rows, seed, chain = settings.rows, settings.seed, binomial.load()
    forward = chain.forward(rows, seed)
    data = next(forward)
    code = format_program(
        "chain = ex.binomial.load()",
        f"up = list(chain.forward({rows}, seed={seed}))",
        f"_, *back = chain.reverse({rows}, seed={seed})  # It starts from noise of its own.",
        f"result = (up + back)[{format_slot(Live.position)}]",
    )
    yield Scene(_build_layers(), Live.data(_convert_to_image(data)), code)

    def compute_values(direction: str, t: int, x: Tensor) -> Values:
        prediction, exact_prediction = (
            (chain.predict_x0(t, x), bits.predict_exact_x0(t, x)) if t else (x, x)
        )
        hamming_distance = torch.cdist(x, bits.HEARTBEATS, p=1).min(1).values.mean()
        return (
            (
                Live.x(_convert_to_image(x))
                | Live.prediction(_convert_to_image(prediction))
                | Live.exact_prediction(_convert_to_image(exact_prediction))
            )
            | (
                Live.direction(format_text(f"timeline.{direction}"))
                | DIRECTIONS[direction].t(t)
                | DIRECTIONS[direction].hamming_distance(hamming_distance)
            )
            | (Live.t(t) | Live.beta(1 / (bits.T + 1 - max(t, 1))))
            | Live.position(t if direction == "forward" else 2 * bits.T - t)
            | Live.exact_count(f"{int(bits.is_heartbeat(x).sum())}/{rows}")
        )

    yield create_keyframe(0, compute_values("forward", 0, data))
    for t, x in enumerate(forward, 1):
        if t % STRIDE == 0:
            yield create_keyframe(t, compute_values("forward", t, x))
    for step_count, x in enumerate(chain.reverse(rows, seed)):
        if step_count and step_count % STRIDE == 0:
            yield create_keyframe(
                bits.T + step_count, compute_values("back", bits.T - step_count, x)
            )
    yield create_keyframe(0, Live.K(_compute_bound()))


def _build_layers() -> list[Layer]:
    panes = [
        Image(render_html("bits.data"), Live.data, role="signal"),
        Image(
            render_html("pane.x_t", t=Live.t),
            Live.x,
            render_html("bits.perfect", count=Live.exact_count),
        ),
        Image(render_html("bits.guess"), Live.prediction, role="prediction"),
        Image(render_html("bits.best"), Live.exact_prediction),
    ]
    traces = [
        plots.create_line(format_text(f"timeline.{direction}"), colour)
        for direction, colour in COLOURS.items()
    ]
    figure = plots.create_figure(
        traces,
        plots.create_axis("t", -20, bits.T + 20, name=plots.format_quantity("t")),
        plots.create_axis("", -0.2, 6, name=plots.format_quantity("hamming")),
    )
    trails = [
        Trail(DIRECTIONS[direction].t, DIRECTIONS[direction].hamming_distance, colour)
        for direction, colour in COLOURS.items()
    ]
    references = {"optimum": format_number(bits.OPTIMUM), "paper": format_number(PUBLISHED_BOUND)}
    chart = Plot(
        render_html("bits.wrong"), figure, trails, render_html("bits.bound", K=Live.K, **references)
    )
    beta = r"\means{redraw}{\beta_t}"
    equation = Text.from_formulas(
        rf"q(x_t = 1 \mid x_{{t-1}}) = (1 - {beta}) x_{{t-1}} + 0.2 {beta}",
        f"{beta} = {Live.beta.format_latex('noise')}",
    )
    label, name = (
        render_html("timeline.way", way=Live.direction, t=Live.t),
        format_text("timeline.run_name"),
    )
    ends, note = (
        (format_text("timeline.data"), format_text("bits.samples")),
        format_text("timeline.every", stride=STRIDE),
    )
    timeline = Timeline(2 * bits.T, label, name, ends, STRIDE, note=note, opens_at=500)
    return [Row(panes), equation, timeline, Row([chart], "plots low")]


PRESETS: Presets = {"many": {"rows": 60}}
VIEW = View("bits", 8, Settings, build_scene, PRESETS, paper="1503.03585", specialist=True)

"""Rate and distortion: the prediction after each number of bits (Ho et al., figure 5)."""

import torch
from torch import Tensor

from explorer.core.likelihood.bound import Bound
from explorer.scene import plots
from explorer.scene.equations import format_significant, render_html
from explorer.scene.layers import Image, Layer, Plot, Row, Timeline, create_explanation
from explorer.scene.marks import Curve
from explorer.scene.stream import Scene, Stream
from explorer.scene.tracks import Array, Number, Tracks, Values, merge_values
from explorer.texts import format_text
from explorer.views.display import decode_states
from explorer.views.likelihood.probing import (
    BoundPlayback,
    BoundSettings,
    start_in_pixel_space,
    stream_with_fitted_axis,
)
from explorer.views.view import Resources, T, View

DEFAULT_BITS, MAX_ERROR = 2.5, 130


class Live(Tracks):
    bits, bytes, error = Number(format_significant), Number("{:,.0f}"), Number("{:.1f}")
    fraction = Number(lambda value: f"{format_significant(100 * value)}%")


class Quantity(Tracks):
    """One quantity at every t, at the evaluated timesteps, and at the timeline's position."""

    curve, probed, current = Array(), Array(), Array()


TIME, RATE, DISTORTION = Quantity("t"), Quantity("rate"), Quantity("distortion")


def _list_quantities(bound: Bound) -> list[tuple[Quantity, Tensor]]:
    return [
        (TIME, torch.arange(1, T + 1)),
        (RATE, bound.rate[0]),
        (DISTORTION, bound.distortion[0]),
    ]


def build_scene(settings: BoundSettings, resources: Resources) -> Stream:
    start = start_in_pixel_space(settings, resources)
    playback, size = BoundPlayback(settings, start, start.x, image_count=2), start.x.numel()

    def compute_overall_values(bound: Bound) -> Values:
        return merge_values(
            q.curve(v) | q.probed(v[bound.times - 1]) for q, v in _list_quantities(bound)
        )

    def compute_timeline_values(bound: Bound, times: list[int]) -> Values:
        indices = torch.tensor(times) - 1
        dots = merge_values(
            q.current.bind_values(values[indices, None]) for q, values in _list_quantities(bound)
        )
        rates, errors = bound.rate[0, indices], Live.error.bind_values(bound.distortion[0, indices])
        values = dots | errors | Live.fraction.bind_values(rates / bound.rate[0, 0])
        return values | Live.bits.bind_values(rates) | Live.bytes.bind_values(rates * size / 8)

    def build_scene(max_value: float) -> Scene:
        code = playback.format_code("result = bound.rate, bound.distortion")
        return Scene(
            _build_layers(playback.build_timeline(), size, max_value),
            BoundPlayback.x0(decode_states(start.model, start.x)),
            code,
        )

    stream = playback.stream_keyframes(
        playback.compute_image_values, compute_overall_values, compute_timeline_values
    )
    yield from stream_with_fitted_axis(
        build_scene, stream, DEFAULT_BITS, lambda: float(playback.estimate.current_bound.rate.max())
    )


def _build_layers(timeline: Timeline, size: int, max_value: float) -> list[Layer]:
    axes = {
        TIME: plots.create_axis("t", -0.02 * T, 1.02 * T, name=plots.format_quantity("t")),
        RATE: plots.create_axis(
            format_text("axis.bits"),
            -0.025 * max_value,
            max_value,
            name=plots.format_quantity("rate"),
        ),
        DISTORTION: plots.create_axis(
            format_text("axis.grey_levels"), -2, MAX_ERROR, name=plots.format_quantity("distortion")
        ),
    }

    def build_plot(name: str, x: Quantity, y: Quantity) -> Plot:
        legend = [plots.create_line(format_text(f"rate.plot.{name}"), "prediction")]
        marks = [
            Curve(x.probed, y.probed, "prediction", "specks"),
            Curve(x.curve, y.curve, "prediction"),
            Curve(x.current, y.current, "plain", "dots"),
        ]
        return Plot(
            render_html(f"rate.plot.{name}"),
            plots.create_figure(legend, axes[x], axes[y], False),
            marks,
        )

    rate_caption = render_html("rate.paid", bits=Live.bits, bytes=Live.bytes)
    error = render_html("pane.rms_error", error=Live.error)
    panes = (
        Image(
            render_html("rate.sent"),
            BoundPlayback.x0,
            render_html("rate.raw", bytes=f"{size:,}"),
            "signal",
        ),
        Image(render_html("rate.received", t=BoundPlayback.t), BoundPlayback.x, rate_caption),
        Image(render_html("rate.bought"), BoundPlayback.x0_hat, error, "prediction", main=True),
        build_plot("both", RATE, DISTORTION),
    )
    by_time = [build_plot("distortion", TIME, DISTORTION), build_plot("rate", TIME, RATE)]
    verdict = create_explanation(
        "rate.verdict", t=BoundPlayback.t, fraction=Live.fraction, error=Live.error
    )
    return [Row(panes, "beside"), timeline, verdict, Row(by_time, "plots")]


VIEW = View(
    "rate",
    5,
    BoundSettings,
    build_scene,
    {"rocket": {"picture": "rocket"}},
    paper="2006.11239",
    specialist=True,
)

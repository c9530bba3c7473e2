"""One term: the two Gaussians whose KL is the cost of one pixel value at timestep t."""

from dataclasses import dataclass

import numpy as np
import torch
from markupsafe import Markup
from torch import Tensor

from explorer.core.data_range import DataRange, get_half_width, to_unit_range
from explorer.core.likelihood.bound import Probe
from explorer.core.model import Model
from explorer.core.normal import HALF_BIN, Normal
from explorer.scene import plots
from explorer.scene.equations import format_significant, render_html
from explorer.scene.layers import Choice, Image, Pick, Plot, Row, Text, render_track
from explorer.scene.marks import Curve, Trail
from explorer.scene.stream import Scene, Stream
from explorer.scene.tracks import EMPTY_ARRAY, Array, Label, Number, Pixels, Tracks, Values
from explorer.texts import format_text
from explorer.views import common_settings as common
from explorer.views.code import format_keywords, format_program, format_slot
from explorer.views.display import decode_states, encode_images
from explorer.views.likelihood.probing import (
    BoundPlayback,
    BoundSettings,
    build_log_t_axis,
    declare_calls,
    start_in_pixel_space,
)
from explorer.views.settings import IntegerField, create_select_field, declare_setting
from explorer.views.view import Presets, Resources, View

CHANNELS = ("red", "green", "blue")
WINDOW = 48  # The side of the network's input in pixels. It is small to keep a click fast.
EXTENT = 5  # Of the plot, in standard deviations.
KL = r"\mathrm{KL}(q(x_{t-1} \mid x_t, x_0) \,\|\, p_\theta(x_{t-1} \mid x_t))"


@dataclass(frozen=True)
class Settings(BoundSettings):
    model: str = common.declare_model(more=True)
    reverse_variance: str = common.declare_variance("large", more=True, follows=True)
    calls: int = declare_calls(more=True)
    # An index beyond the image is clamped to its edge.
    column: int = declare_setting(98, IntegerField(0, 2**16), row="pixel", own=True)
    row: int = declare_setting(56, IntegerField(0, 2**16), row="pixel", own=True)
    channel: str = declare_setting("green", create_select_field("channel", CHANNELS))


class Live(Tracks):
    image, kind, subject = Pixels(), Number(), Label()
    z, q, p, bin, in_bin, edges, edge_heights = (Array() for _ in range(7))
    bits, mass = Number(format_significant), Number(format_significant)
    std, mean_offset = Number(format_significant), Number(format_significant)


def build_scene(settings: Settings, resources: Resources) -> Stream:
    start = start_in_pixel_space(settings, resources)
    image = decode_states(start.model, start.x)
    channels, height, width = image.shape[1:]
    row, column = min(settings.row, height - 1), min(settings.column, width - 1)
    window_size = WINDOW if start.model.any_size else max(height, width)
    top, left = (
        max(0, min(i - window_size // 2, n - window_size))
        for i, n in ((row, height), (column, width))
    )
    x0 = start.x[..., top : top + window_size, left : left + window_size]
    close_up = decode_states(start.model, x0)
    pixel = (0, CHANNELS.index(settings.channel) % channels, row - top, column - left)
    index = _find_state_index(start.model, close_up, pixel)
    playback = BoundPlayback(settings, start, x0, image_count=2)

    def build_pane(title: Markup, track: Pixels, role: str) -> Image:
        corner, displayed = ((0, 0), image) if track is Live.image else ((left, top), close_up)
        x, y = column - corner[0] + 0.5, row - corner[1] + 0.5
        ring = (x / displayed.shape[3], y / displayed.shape[2])
        return Image(title, track, role=role, ring=ring, input=Pick("column", "row", corner=corner))

    panes = [
        build_pane(render_html("term.click"), Live.image, "plain"),
        build_pane(
            render_html("term.close_up", column=column, row=row), BoundPlayback.x0, "signal"
        ),
        build_pane(render_html("pane.x_t", t=BoundPlayback.t), BoundPlayback.x, "plain"),
        build_pane(render_html("pane.x0_hat"), BoundPlayback.x0_hat, "prediction"),
    ]
    bits, mass = (
        rf"= {Live.bits.format_latex()} \text{{ bits}}",
        Live.mass.format_latex("prediction"),
    )
    decoder = Text.from_formulas(
        r"L_0 = -\log_2 p_\theta(x_0 \mid x_1)", rf"= -\log_2 {mass} {bits}"
    )
    equations = Choice(Live.kind, [decoder, Text.from_formulas("L_{t-1} = " + KL, bits)])
    charts = Row([_build_curves_plot(), _build_history_plot()], "plots")
    window = f"x[..., {top}:{top + window_size}, {left}:{left + window_size}]"
    options = format_keywords(seed=settings.seed, variance=settings.reverse_variance)
    code = format_program(
        *start.code,
        f"term = ex.bound_term(model, {window}, t={format_slot(BoundPlayback.t)}, {options})",
        f"result = term.bits{list(index)}  # See also term.q and term.p.",
    )
    z = torch.linspace(-EXTENT, EXTENT, 201, dtype=torch.float64)
    constants = Live.image(image) | BoundPlayback.x0(close_up) | Live.z(z)
    constants |= Live.edge_heights(np.array([[0, 1], [0, 1]]))
    yield Scene(
        [Row(panes, "compact"), equations, playback.build_timeline(), charts], constants, code
    )
    data_range = playback.estimate.data_range
    yield from playback.stream_keyframes(
        lambda probe: (
            playback.compute_image_values(probe) | _compute_curves(probe, index, z, data_range)
        )
    )


def _find_state_index(model: Model, image: Tensor, pixel: tuple[int, ...]) -> tuple[int, ...]:
    """Return the index of the element of the state that encodes `image[pixel]`."""
    blank, marked = torch.zeros_like(image), torch.zeros_like(image)
    marked[pixel] = 1
    change = (encode_images(model, marked) - encode_images(model, blank)).abs()
    return tuple(int(i) for i in torch.unravel_index(change.argmax(), change.shape))


def _compute_curves(
    probe: Probe, index: tuple[int, ...], z: Tensor, data_range: DataRange
) -> Values:
    """Return the densities of q and p, against (x − q's mean) / p's standard deviation."""
    q, p = (
        Normal(
            to_unit_range(step.mean[index], data_range),
            step.variance / get_half_width(data_range) ** 2,
        )
        for step in (probe.q, probe.p)
    )
    centre, std = float(q.mean), float(p.variance.sqrt())

    def compute_curve(step: Normal, offsets: Tensor) -> Tensor:
        return std * step.log_density(centre + std * offsets).exp()

    low = -EXTENT if centre < HALF_BIN - 1 else -HALF_BIN / std
    high = EXTENT if centre > 1 - HALF_BIN else HALF_BIN / std
    bin_points, is_decoder, bits = torch.linspace(low, high, 101), probe.t == 1, probe.bits[index]
    return (
        Live.kind(int(not is_decoder))
        | Live.subject(format_text("term.decoder" if is_decoder else "term.two_steps"))
        | (Live.q(EMPTY_ARRAY if is_decoder else compute_curve(q, z)) | Live.p(compute_curve(p, z)))
        | Live.bin(bin_points if is_decoder else EMPTY_ARRAY)
        | Live.in_bin(compute_curve(p, bin_points) if is_decoder else EMPTY_ARRAY)
        | Live.edges(np.array([[low, low], [high, high]]) if is_decoder else EMPTY_ARRAY)
        | (Live.bits(bits) | Live.mass(2**-bits) | Live.std(127.5 * std))
        | Live.mean_offset(127.5 * abs(p.mean - centre))
    )


def _build_curves_plot() -> Plot:
    traces = [
        plots.create_line(format_text("term.legend.q"), "noise"),
        plots.create_line(format_text("term.legend.p"), "prediction"),
    ]
    x, y = (
        plots.create_axis(format_text("term.axis"), -EXTENT, EXTENT),
        plots.create_axis(
            format_text("axis.density"), 0, 0.6, name=plots.format_quantity("density")
        ),
    )
    marks = [
        Curve(Live.z, Live.q, "noise", "area"),
        Curve(Live.bin, Live.in_bin, "prediction", "area"),
        Curve(Live.edges, Live.edge_heights, "noise", "dashed"),
        Curve(Live.z, Live.p, "prediction"),
    ]
    caption = render_html("term.sizes", unit=Live.std, apart=Live.mean_offset)
    return Plot(render_track(Live.subject), plots.create_figure(traces, x, y), marks, caption)


def _build_history_plot() -> Plot:
    y = plots.create_axis(
        format_text("term.bits"), 1e-9, 100, log=True, dtick=2, name=plots.format_quantity("term")
    )
    figure = plots.create_figure(
        [plots.create_line(format_text("term.bits"), "plain")], build_log_t_axis(), y, legend=False
    )
    return Plot(
        render_html("term.history"),
        figure,
        [Trail(BoundPlayback.t, Live.bits, "plain", dotted=True)],
    )


PRESETS: Presets = {
    "small": {"reverse_variance": "small"},
    "flat": {"picture": "astronaut", "column": 160, "row": 30},
}
VIEW = View("term", 3, Settings, build_scene, PRESETS, paper="2006.11239", specialist=True)

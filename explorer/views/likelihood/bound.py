"""Your image: the three parts of the negative ELBO, a PNG baseline, and the cost per pixel."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from explorer.core.likelihood.bound import Bound, Probe
from explorer.core.model import Model
from explorer.images import png_bytes
from explorer.scene import plots
from explorer.scene.equations import format_number, format_significant, render_html
from explorer.scene.layers import (
    Image,
    Legend,
    Pick,
    Plot,
    Row,
    Text,
    create_explanation,
    render_track,
)
from explorer.scene.marks import Cursor, Curve, PlotMark
from explorer.scene.stream import Scene, Stream
from explorer.scene.tracks import Array, Number, Pixels, Tracks, Values
from explorer.texts import format_text
from explorer.views.display import decode_states, render_noise
from explorer.views.likelihood.probing import (
    BoundPlayback,
    BoundSettings,
    build_log_t_axis,
    start_in_pixel_space,
    stream_with_fitted_axis,
)
from explorer.views.view import Presets, Resources, T, View

HEATMAP_COLOURS = ("#10102a", "#7b2382", "#e4572e", "#ffe98a")
RAW_BITS, DEFAULT_BITS = 8, 10


class Live(Tracks):
    map, max_bits, term = Pixels(), Number("{:.2g}"), Number(format_significant)
    edge_bits, flat_bits = Number(format_significant), Number(format_significant)
    decoder, steps, prior, total = (Number(format_number) for _ in range(4))
    decoder_share = Number("{:.0%}")
    every_t, terms, probed_t, probed, one, first = (Array() for _ in range(6))
    decoder_bar, steps_bar, prior_bar, bar_row = (Array() for _ in range(4))


# name in Bound: (its number, its bar, its colour)
PARTS = {
    "decoder": (Live.decoder, Live.decoder_bar, "signal"),
    "steps": (Live.steps, Live.steps_bar, "prediction"),
    "prior": (Live.prior, Live.prior_bar, "series3"),
}


def build_scene(settings: BoundSettings, resources: Resources) -> Stream:
    start = start_in_pixel_space(settings, resources)
    playback = BoundPlayback(settings, start, start.x, image_count=3)
    image = decode_states(start.model, start.x)
    png = 8 * len(png_bytes(image[0], smallest=True)) / image.numel()
    cost, legend = (
        render_html("bound.cost", bits=Live.term),
        Legend("0", render_track(Live.max_bits), HEATMAP_COLOURS),
    )
    pick = Pick("column", "row", view="term")
    panes = [
        Image(
            render_html("pane.original" if start.model.any_size else "pane.given"), BoundPlayback.x0
        ),
        Image(render_html("pane.x_t", t=BoundPlayback.t), BoundPlayback.x),
        Image(render_html("pane.x0_hat"), BoundPlayback.x0_hat, role="prediction"),
        Image(render_html("bound.map"), Live.map, cost, legend=legend, input=pick, main=True),
    ]
    parts = " + ".join(
        number.format_latex(colour) for number, _, colour in reversed(PARTS.values())
    )
    equation = Text.from_formulas(
        r"-\log p_\theta(x_0) \le L_T + \sum L_{t-1} + L_0",
        rf"= {parts} = {Live.total.format_latex()} \text{{ bits/dim}}",
    )
    constants = BoundPlayback.x0(image) | Live.every_t(np.arange(2, T + 1))
    constants |= Live.one(np.ones(1)) | Live.bar_row(np.full(2, 2))
    code = playback.format_code("result = bound.prior, bound.steps, bound.decoder")

    verdict = create_explanation(
        "bound.verdict", t=BoundPlayback.t, edges=Live.edge_bits, flat=Live.flat_bits
    )

    def build_scene(max_value: float) -> Scene:
        charts = Row(
            [_build_terms_plot(settings.calls), _build_totals_plot(png, max_value)], "plots"
        )
        return Scene(
            [Row(panes, "compact"), equation, playback.build_timeline(), verdict, charts],
            constants,
            code,
        )

    edge_order = sort_by_edge_strength(image[0])
    stream = playback.stream_keyframes(
        lambda probe: (
            playback.compute_image_values(probe)
            | _compute_map_values(start.model, probe, edge_order)
        ),
        partial(_compute_estimate_values, calls=len(playback.estimate.times)),
    )
    yield from stream_with_fitted_axis(
        build_scene, stream, DEFAULT_BITS, lambda: float(playback.estimate.current_bound.total)
    )


def sort_by_edge_strength(image: Tensor) -> np.ndarray:
    """Return the flat pixel indices of a (C, H, W) image, by increasing range over 3 x 3 pixels."""
    local_range = torch.max_pool2d(image, 3, 1, 1) + torch.max_pool2d(-image, 3, 1, 1)
    return local_range.mean(0).flatten().argsort(stable=True).numpy()


def _compute_map_values(model: Model, probe: Probe, edge_order: np.ndarray) -> Values:
    # render_noise moves each term to its pixel. The division removes its scale factor.
    per_pixel = render_noise(model, probe.bits) / render_noise(model, torch.ones_like(probe.bits))
    bits = per_pixel[0].mean(0).numpy()
    max_bits = max(float(np.quantile(bits, 0.99)), 1e-30)
    heat = Live.map(torch.from_numpy(2 * bits / max_bits - 1)[None, None]) | Live.max_bits(max_bits)
    ordered, quarter = bits.flatten()[edge_order], max(1, bits.size // 4)
    costs = Live.flat_bits(ordered[:quarter].mean()) | Live.edge_bits(ordered[-quarter:].mean())
    return heat | costs | Live.term(bits.mean())


def _compute_estimate_values(bound: Bound, calls: int) -> Values:
    """Return the current terms. The sums are sent only after the last call, when they are final."""
    values = Live.terms(bound.terms[0]) | Live.first(bound.decoder)
    values |= Live.probed_t(bound.times[1:]) | Live.probed(bound.measured_bits[0, 1:])
    if bound.calls < calls:
        return values
    values |= Live.total(bound.total) | Live.decoder_share(bound.decoder / bound.total)
    left = 0.0
    for name, (number, bar, _) in PARTS.items():
        bits = float(getattr(bound, name))
        values |= number(bits) | bar(np.array([left, left + bits]))
        left += bits
    return values


def _build_terms_plot(calls: int) -> Plot:
    traces = [
        plots.create_line(format_text("bound.legend.decoder"), "signal"),
        plots.create_line(format_text("bound.legend.steps"), "prediction"),
    ]
    y = plots.create_axis(
        format_text("axis.bits"), 1e-7, 30, log=True, dtick=2, name=plots.format_quantity("term")
    )
    marks: list[PlotMark] = [
        Cursor(BoundPlayback.t),
        Curve(Live.every_t, Live.terms, "prediction"),
        Curve(Live.probed_t, Live.probed, "prediction", "specks"),
        Curve(Live.one, Live.first, "signal", "dots"),
    ]
    title = render_html("bound.terms", done=BoundPlayback.call_count, calls=calls)
    return Plot(title, plots.create_figure(traces, build_log_t_axis(), y), marks)


def _build_totals_plot(png: float, max_value: float) -> Plot:
    names = [
        format_text("bound.raw"),
        format_text("bound.png", bits=f"{png:.2f}"),
        format_text("bound.ours"),
    ]
    traces = [
        plots.create_line(names[row], "line", [0, bits], [row, row], width=22)
        for row, bits in enumerate((RAW_BITS, png))
    ]
    traces += [
        plots.create_line(name, colour) for name, (*_, colour) in PARTS.items()
    ]  # For the CSV.
    rows = plots.create_axis(
        "",
        -0.6,
        2.6,
        tickvals=[0, 1, 2],
        ticktext=names,
        showgrid=False,
        name=plots.format_quantity("bar"),
    )
    figure = plots.create_figure(
        traces,
        plots.create_axis(
            format_text("axis.bits"), 0, max_value, name=plots.format_quantity("code_length")
        ),
        rows,
        legend=False,
    )
    bars = [Curve(bar, Live.bar_row, colour, "bar") for _, bar, colour in PARTS.values()]
    return Plot(render_html("bound.totals", share=Live.decoder_share), figure, bars)


PRESETS: Presets = {
    "small": {"reverse_variance": "small"},
    "rocket": {"picture": "rocket"},
    "many": {"calls": 200},
}
VIEW = View("bound", 2, BoundSettings, build_scene, PRESETS, paper="2006.11239")

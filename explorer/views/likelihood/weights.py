"""Weights: the factor on the squared error of ε̂ at each t, in the ELBO and in L_simple."""

from typing import Any

import numpy as np
from markupsafe import Markup

from explorer.core.likelihood.bound import Bound
from explorer.core.likelihood.chain import Chain
from explorer.core.schedule import Schedule
from explorer.scene import plots
from explorer.scene.equations import format_significant, render_html
from explorer.scene.layers import Plot, Row, Text, create_explanation
from explorer.scene.marks import Cursor, Curve
from explorer.scene.stream import Scene, Stream
from explorer.scene.tracks import Array, Number, Tracks, Values, merge_values
from explorer.texts import format_text
from explorer.views.likelihood.probing import (
    BoundPlayback,
    BoundSettings,
    build_log_t_axis,
    start_in_pixel_space,
)
from explorer.views.view import Resources, T, View

COLOURS = {"simple": "plain", "small": "series0", "large": "series1"}
TIMESTEPS = np.arange(2, T + 1)


class Live(Tracks):
    every_t, error, L_simple = (
        Array(),
        Number(format_significant),
        Number(format_significant),
    )


class Loss(Tracks):
    """L_simple, or the bound under one of the two variances."""

    weighted_error, cumulative_percent, weight, current_percent = (
        Array(),
        Array(),
        Number(format_significant),
        Number("{:.1f}%"),
    )

    def __init__(self, name: str, schedule: Schedule) -> None:
        super().__init__(name)
        self.legend, self.colour = format_text(f"weights.legend.{name}"), COLOURS[name]
        self.weights, self._constants = np.ones(T - 1), np.zeros(T - 1)
        if name != "simple":
            chain = Chain(schedule, name)
            self.weights, self._constants = (
                chain.eps_weight[1:].numpy(),
                chain.variance_cost.numpy(),
            )

    def _compute_cumulative_percent(self, error: np.ndarray) -> np.ndarray:
        terms = self.weights * error + self._constants
        return 100 * terms.cumsum() / terms.sum()

    def compute_curves(self, error: np.ndarray) -> Values:
        return self.weighted_error(self.weights * error) | self.cumulative_percent(
            self._compute_cumulative_percent(error)
        )

    def compute_numbers(self, error: np.ndarray, indices: np.ndarray) -> Values:
        return self.weight.bind_values(self.weights[indices]) | self.current_percent.bind_values(
            self._compute_cumulative_percent(error)[indices]
        )


def build_scene(settings: BoundSettings, resources: Resources) -> Stream:
    start = start_in_pixel_space(settings, resources)
    playback = BoundPlayback(settings, start, start.x, image_count=0)
    losses_by_name = {name: Loss(name, start.model.schedule) for name in COLOURS}
    losses = list(losses_by_name.values())

    def compute_overall_values(bound: Bound) -> Values:
        curves = (loss.compute_curves(bound.eps_error[0, 1:].numpy()) for loss in losses)
        return merge_values(curves) | Live.L_simple(bound.eps_error.mean())

    def compute_timeline_values(bound: Bound, times: list[int]) -> Values:
        error, indices = bound.eps_error[0, 1:].numpy(), np.maximum(times, 2) - 2
        numbers = merge_values(loss.compute_numbers(error, indices) for loss in losses)
        # The decoder has no weight, so t = 1 shows t = 2.
        return (
            numbers
            | Live.error.bind_values(error[indices])
            | BoundPlayback.t.bind_values(indices + 2)
        )

    def build_plot(title: Markup, y: dict[str, Any], tracks: list[Array]) -> Plot:
        static_data = [() if tracks else (TIMESTEPS, loss.weights) for loss in losses]
        traces = [
            plots.create_line(k.legend, k.colour, *s)
            for k, s in zip(losses, static_data, strict=True)
        ]
        curves = (Curve(Live.every_t, track, losses[i].colour) for i, track in enumerate(tracks))
        return Plot(
            title,
            plots.create_figure(traces, build_log_t_axis(), y),
            [Cursor(BoundPlayback.t), *curves],
        )

    error_axis, percent_axis = (
        plots.create_axis(
            "", 1e-7, 3, log=True, dtick=2, name=plots.format_quantity("weighted_error")
        ),
        plots.create_axis("", 0, 102, ticksuffix="%", name=plots.format_quantity("cumulative")),
    )
    charts = [
        build_plot(
            render_html("weights.weight"),
            plots.create_axis(log=True, dtick=1, name=plots.format_quantity("weight")),
            [],
        ),
        build_plot(
            render_html("weights.error"), error_axis, [loss.weighted_error for loss in losses]
        ),
        build_plot(
            render_html("weights.share"), percent_axis, [loss.cumulative_percent for loss in losses]
        ),
    ]
    weight = losses_by_name[settings.reverse_variance].weight
    fraction = r"\frac{a_{t-1}^2 \beta_t^2}{2 v_t a_t^2 \sigma_t^2}"
    if start.model.schedule.scale == "vp":
        fraction = r"\frac{\beta_t^2}{2 v_t \alpha_t (1 - \bar\alpha_t)}"
    equation = Text.from_formulas(
        rf"L_{{t-1}} = \new{{{fraction}}}"
        r" \lVert \epsilon - \hat\epsilon \rVert^2 + C",
        rf"= {weight.format_latex('noise')} \times {Live.error.format_latex('prediction')} + C",
    )
    current_percent = {name: loss.current_percent for name, loss in losses_by_name.items()}
    verdict = create_explanation(
        "weights.verdict", t=BoundPlayback.t, value=Live.L_simple, **current_percent
    )
    layers = (equation, Row(charts, "plots taller"), playback.build_timeline(), verdict)
    yield Scene(layers, Live.every_t(TIMESTEPS), playback.format_code("result = bound.eps_error"))
    yield from playback.stream_keyframes(
        overall=compute_overall_values, along=compute_timeline_values
    )


VIEW = View(
    "weights",
    4,
    BoundSettings,
    build_scene,
    {"cosine": {"schedule": "cosine"}},
    paper="2006.11239",
    specialist=True,
)

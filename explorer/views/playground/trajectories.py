"""Trajectories: the variance of the likelihood's importance weights, against the step count."""

from dataclasses import dataclass

import torch

from explorer.core.likelihood.estimators import weigh_trajectories
from explorer.core.samplers.grids import build_timesteps
from explorer.scene import planes, plots
from explorer.scene.equations import format_number, render_html
from explorer.scene.layers import Layer, Pick, Plane, Plot, Row, Text, Timeline
from explorer.scene.marks import Density, Histogram, Points, Trail
from explorer.scene.stream import Scene, Stream, create_keyframe
from explorer.scene.tracks import Array, Number, Tracks
from explorer.texts import format_text
from explorer.views import common_settings as common
from explorer.views.code import format_keywords, format_program, format_slot
from explorer.views.point_data import PointSettings
from explorer.views.view import Presets, Resources, T, View

LENGTHS = (10, 20, 40, 100, 200, 400, 1000, 3000)
TRAJECTORY_COUNT, PLOTTED_PATH_COUNT, PLOTTED_FRACTION = 200, 4, 0.55


@dataclass(frozen=True)
class Settings(PointSettings):
    reverse_variance: str = common.declare_variance("large")


class Live(Tracks):
    window, density, point, paths, log_weights = (Array() for _ in range(5))
    T, log_weight_std = Number("{}"), Number(lambda value: format_number(value, 2))
    estimate, error, bound = Number(format_number), Number(format_number), Number()


def build_scene(settings: Settings, resources: Resources) -> Stream:
    data, point, seed = settings.data, settings.point, settings.seed
    variance, window = settings.reverse_variance, planes.get_window()
    constants = (
        Live.window(window) | Live.density(planes.render_density(data, window)) | Live.point(point)
    )
    options = format_keywords(trajectories=TRAJECTORY_COUNT, seed=seed, variance=variance)
    code = format_program(
        settings.data_code,
        settings.point_code,
        f"steps = {format_slot(Live.T)}",
        f"times = [{T} * (i / steps) ** 2 for i in range(1, steps + 1)]",
        "model = data.under(data.schedule.through(times))",
        f"result = ex.log_likelihood(model, point, {options}).log_p",
    )
    for position, length in enumerate(LENGTHS):
        times = build_timesteps("quadratic", data.schedule, T, length)[-2::-1]
        model, path = (
            data.under(data.schedule.through(times)),
            [point.expand(PLOTTED_PATH_COUNT, 2)],
        )
        for x, evidence in weigh_trajectories(model, point, TRAJECTORY_COUNT, seed, variance):
            path.append(x[:PLOTTED_PATH_COUNT].float())
            last = evidence
            if position:
                yield None
        bound = float(last.log_weights.mean())
        if position == 0:  # The shortest chain's bound has the largest gap, and sets the axis.
            yield Scene(_build_layers(float(data.log_density(point)), bound), constants, code)
        yield create_keyframe(
            position,
            Live.T(length)
            | Live.paths(torch.stack(path[: round(PLOTTED_FRACTION * length)], dim=1)),
            Live.log_weights(last.log_weights[0] - last.log_p) | Live.log_weight_std(last.spread),
            Live.estimate(last.log_p) | Live.error(last.error) | Live.bound(bound),
        )


def _build_layers(exact: float, first_bound: float) -> list[Layer]:
    x = plots.create_axis(
        format_text("trajectories.axis"),
        8,
        3600,
        log=True,
        tickvals=[10, 100, 1000],
        name=plots.format_quantity("chain_length"),
    )
    paths, point = Points(Live.paths, "noise", "thin"), Points(Live.point, "plain", "dots")
    marks, pick = (Density(Live.density, "signal"), paths, point), Pick("point_x", "point_y")
    plane = Plane(render_html("trajectories.plane"), Live.window, marks, input=pick)
    weights = Plot(
        render_html("trajectories.weights", count=TRAJECTORY_COUNT),
        plots.create_figure(
            [
                plots.create_line(
                    format_text("trajectories.legend.estimate"), "prediction", [0, 0], [0, 5], "dot"
                )
            ],
            plots.create_axis(
                format_text("trajectories.weights_axis"),
                -4,
                2,
                name=plots.format_quantity("log_weight"),
            ),
            plots.create_axis(
                format_text("axis.density"), 0, 5, name=plots.format_quantity("density")
            ),
        ),
        [Histogram(1 * Live.log_weights, -4, 2, 72, "noise")],
    )
    y = plots.create_log_axis(
        format_text("axis.nats"), 0.03, 10, name=plots.format_quantity("log_weight_std")
    )
    log_weight_std = Plot(
        render_html("trajectories.spread", spread=Live.log_weight_std),
        plots.create_figure([plots.create_line("log w", "noise")], x, y, legend=False),
        [Trail(Live.T, Live.log_weight_std, "noise", dotted=True)],
    )
    traces = [
        plots.create_line(
            format_text("trajectories.legend.exact"), "signal", [8, 3600], [exact, exact], "dot"
        ),
        plots.create_line(format_text("trajectories.legend.estimate"), "prediction"),
        plots.create_line(format_text("trajectories.legend.bound"), "other"),
    ]
    low, high = sorted((exact, first_bound))
    margin = 0.7 + 0.1 * (high - low)
    convergence = Plot(
        render_html("trajectories.closing", exact=format_number(exact)),
        plots.create_figure(
            traces,
            x,
            plots.create_axis(
                "", low - margin, high + margin, name=plots.format_quantity("log_likelihood")
            ),
        ),
        [
            Trail(Live.T, Live.bound, "other", True),
            Trail(Live.T, Live.estimate, "prediction", True),
        ],
    )
    equation = Text.from_formulas(
        r"w = p(x_T) \prod_t \frac{p_\theta(x_{t-1} \mid x_t)}{q(x_t \mid x_{t-1})}",
        r"\log p_\theta(x_0) = \log \mathbb{E}_q w",
        rf"= {Live.estimate.format_latex('prediction')} \pm {Live.error.format_latex()}",
    )
    ends = (
        format_text("trajectories.length", T=LENGTHS[0]),
        format_text("trajectories.length", T=LENGTHS[-1]),
    )
    label = render_html("trajectories.length", T=Live.T)
    timeline = Timeline(
        len(LENGTHS) - 1, label, format_text("trajectories.axis"), ends, follows=True
    )
    return [
        Row([plane, weights], "beside"),
        equation,
        timeline,
        Row([log_weight_std, convergence], "plots lower"),
    ]


PRESETS: Presets = {"small": {"reverse_variance": "small"}}
VIEW = View("trajectories", 6, Settings, build_scene, PRESETS, paper="1503.03585", specialist=True)

"""True step: the exact q(x_{t−k} | x_t) beside the Gaussian that fits it best."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from explorer.models.analytic.mixture import GaussianMixture
from explorer.scene import planes, plots
from explorer.scene.equations import format_number, format_significant, render_html
from explorer.scene.layers import Layer, Pick, Plane, Plot, Row, Timeline
from explorer.scene.marks import Density, Points, Trail
from explorer.scene.stream import Scene, Stream, create_keyframe
from explorer.scene.tracks import Array, Number, Tracks, Values
from explorer.texts import format_text
from explorer.views.code import format_program, format_slot
from explorer.views.point_data import PointSettings, declare_coordinate
from explorer.views.settings import IntegerField, declare_setting
from explorer.views.view import Grid, Presets, Resources, T, View

STEP_SIZES = 40
DISPLAYED_STDS, INTEGRATED_STDS = 3.2, 8
NODES_PER_STD, MAX_NODES = 1.5, 600  # Of a component, for the quadrature.


@dataclass(frozen=True)
class Settings(PointSettings):
    point_x: float = declare_coordinate(0.3)
    point_y: float = declare_coordinate(0.2)
    start_t: int = declare_setting(300, IntegerField(2, T, slider=True))


class Live(Tracks):
    overview, marginal, point, window, box, exact, fit = (Array() for _ in range(7))
    k, u, extent = Number("{}"), Number("{}"), Number(lambda value: format_number(value, 2))
    kl, plotted_kl = Number(format_significant), Number()


def compute_kl_to_fit(step: GaussianMixture) -> float:
    """KL(step ‖ its Gaussian fit), in nats: the fit's entropy minus the step's, by quadrature."""
    extent = INTEGRATED_STDS * float(step.covariance.diag().max().sqrt())
    grid_size = min(
        MAX_NODES, 32 + math.ceil(2 * extent * NODES_PER_STD / step.variance.min().sqrt())
    )
    density = step.compute_density_on_grid(
        *planes.compute_cell_centres(np.append(step.mean, extent), grid_size)
    )
    entropy = -torch.xlogy(density, density).sum() * (2 * extent / grid_size) ** 2
    return max(0.0, float(torch.logdet(2 * math.pi * math.e * step.covariance) / 2 - entropy))


def build_scene(settings: Settings, resources: Resources) -> Stream:
    data, t, point = settings.data, settings.start_t, settings.point
    sizes = sorted({round(k) for k in np.geomspace(1, t, STEP_SIZES)})
    overview = planes.get_window(data.schedule.at(t))
    marginal = Live.marginal(planes.render_density(data.noised(t), overview))
    code = format_program(
        settings.data_code,
        settings.point_code,
        f"step = data.reverse_step(point, t={t}, u={format_slot(Live.u)})",
        "result = step.mean, step.covariance  # Of the Gaussian fit.",
    )
    yield Scene(
        _build_layers(t, len(sizes)), Live.overview(overview) | marginal | Live.point(point), code
    )
    for position, k in enumerate(sizes):
        step = data.reverse_step(point, t, t - k)
        yield create_keyframe(position, Live.k(k), Live.u(t - k), _compute_close_up(step))


def _compute_close_up(step: GaussianMixture) -> Values:
    extent = DISPLAYED_STDS * float(step.covariance.diag().max().sqrt())
    window, kl = np.append(step.mean, extent), compute_kl_to_fit(step)
    x, y = planes.compute_cell_centres(window, 160)
    fit = torch.distributions.MultivariateNormal(step.mean, step.covariance)
    fitted = fit.log_prob(torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1)).exp()
    corners = extent * torch.tensor([[-1, -1], [1, -1], [1, 1], [-1, 1], [-1, -1]])
    return (
        (Live.window(window) | Live.extent(extent) | Live.box(step.mean + corners))
        | Live.exact(planes.convert_to_opacity(step.compute_density_on_grid(x, y)))
        | (
            Live.fit(planes.convert_to_opacity(fitted))
            | Live.kl(kl)
            | Live.plotted_kl(max(kl, 1e-9))
        )
    )


def _build_layers(t: int, count: int) -> list[Layer]:
    x_t, caption = (
        Points(Live.point, "noise", "dots"),
        render_html("true_step.close", reach=Live.extent),
    )
    marks = (Density(Live.marginal, "signal"), Points(Live.box, "plain", "thin"), x_t)
    exact, fit = Density(Live.exact, "signal"), Density(Live.fit, "prediction")
    click, pick = render_html("true_step.click"), Pick("point_x", "point_y")
    panes = [
        Plane(render_html("true_step.overview", t=t), Live.overview, marks, click, input=pick),
        Plane(
            render_html("true_step.exact", u=Live.u), Live.window, [exact, x_t], caption, "signal"
        ),
        Plane(render_html("true_step.fit"), Live.window, [fit, x_t], caption, "prediction"),
    ]
    x = plots.create_axis(
        format_text("true_step.axis"),
        0.9,
        1.1 * t,
        log=True,
        dtick=1,
        name=plots.format_quantity("step_size"),
    )
    y = plots.create_axis(
        format_text("axis.nats"), 5e-10, 10, log=True, dtick=3, name=plots.format_quantity("kl")
    )
    figure = plots.create_figure([plots.create_line("KL", "plain")], x, y, legend=False)
    chart = Plot(
        render_html("true_step.kl", kl=Live.kl), figure, [Trail(Live.k, Live.plotted_kl, "plain")]
    )
    ends = (format_text("true_step.size", k=1), format_text("true_step.size", k=t))
    label = render_html("true_step.size", k=Live.k)
    timeline = Timeline(count - 1, label, format_text("true_step.axis"), ends, opens_at=count - 3)
    return [Row(panes, "medium versus"), timeline, Row([chart], "plots low")]


PRESETS: Presets = {
    "modes": {"shape": "gaussians", "point_x": 0.2, "point_y": -0.3},
    "normal": {"shape": "normal"},
}
SITE_GRIDS: list[Grid] = [{"shape": ("swiss_roll", "moons", "gaussians")}]
VIEW = View(
    "true_step", 4, Settings, build_scene, PRESETS, paper="2112.07804", site_grids=SITE_GRIDS
)

"""Distributions: the Wasserstein-1 error of stochastic and deterministic samplers on 1-D data."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from explorer.core.samplers.metrics import compute_wasserstein
from explorer.core.samplers.sampling import prior_noise
from explorer.models.analytic.mixture import GaussianMixture
from explorer.scene import plots
from explorer.scene.equations import render_coloured, render_html
from explorer.scene.layers import Layer, Plot, Row
from explorer.scene.marks import Histogram
from explorer.scene.stream import Scene, Stream, create_keyframe
from explorer.texts import format_text
from explorer.views import common_settings as common
from explorer.views.code import format_list, format_program, format_schedule
from explorer.views.common_settings import ANY_SAMPLER, SettingsWithoutImage, require_sampler_option
from explorer.views.compare import error_curves
from explorer.views.compare.error_curves import (
    MAX_SAMPLERS,
    Budget,
    ErrorCurve,
    build_error_plot,
    fit_error_range,
    stream_with_fitted_axes,
)
from explorer.views.playback import finish_run
from explorer.views.settings import MultiSelectField, declare_setting
from explorer.views.start import Plan, Start
from explorer.views.toy import create_toy_mixture, format_toy_mixture
from explorer.views.view import Presets, Resources, T, View

BUDGETS = (5, 10, 20, 40, 80, 160)
POINTS, FLOOR_DRAWS = 20_000, 8
RANGE, BINS = 2.2, 66


@dataclass(frozen=True)
class Settings(SettingsWithoutImage):
    samplers: Sequence[str] = declare_setting(
        ("ddpm", "ddim", "dpm++2m", "sde"), MultiSelectField(ANY_SAMPLER, MAX_SAMPLERS)
    )
    variance: str = common.declare_variance(
        "small", more=True, when=require_sampler_option("variance", "samplers")
    )
    grid: str = common.declare_grid()


def build_scene(settings: Settings, resources: Resources) -> Stream:
    model, seed = create_toy_mixture(settings.noise_schedule), settings.seed
    start = Start(model, prior_noise(model, POINTS, seed), T)
    reference, *others = model.draw((FLOOR_DRAWS + 1) * POINTS, seed).split(POINTS)
    floor = sum(compute_wasserstein(reference, other) for other in others) / FLOOR_DRAWS
    curves = [ErrorCurve(*each) for each in enumerate(settings.samplers)]

    def plan_run(curve: ErrorCurve, calls: int) -> Plan:
        return start.plan_run(
            curve.sampler, seed, settings.grid, calls=calls, variance=settings.variance
        )

    code = format_program(
        format_toy_mixture(format_schedule(settings)),
        f"x = ex.prior_noise(model, {POINTS}, seed={seed})",
        format_list("result", (plan_run(curve, BUDGETS[-1]).code for curve in curves)),
    )

    def measure_errors() -> Stream:
        for position, budget in enumerate(BUDGETS):
            for curve in curves:
                end = yield from finish_run(plan_run(curve, budget).run)
                error = compute_wasserstein(end.x, reference)
                point = curve.add_point(end.step.calls, end.seconds, error)
                yield create_keyframe(position, Budget.budget(budget), point, curve.samples(end.x))

    yield from stream_with_fitted_axes(
        lambda: fit_error_range(0.003, 3, curves),
        lambda error_range: Scene(_build_layers(model, curves, floor, error_range), code=code),
        measure_errors(),
    )


def _build_layers(
    model: GaussianMixture, curves: list[ErrorCurve], floor: float, error_range: tuple[float, float]
) -> list[Layer]:
    floor_line = plots.create_line(
        format_text("legend.floor"), "muted", [1, 1000], [floor, floor], "dot"
    )
    x, y = (
        error_curves.build_nfe_axis(BUDGETS),
        plots.create_log_axis(
            format_text("distributions.axis"),
            *error_range,
            name=plots.format_quantity("wasserstein_1"),
        ),
    )
    chart = build_error_plot(render_html("distributions.by_calls"), curves, x, y, floor_line)
    grid = torch.linspace(-RANGE, RANGE, 133)
    density = model.log_density(grid[:, None]).exp()
    exact = plots.create_line(format_text("distributions.exact"), "plain", grid, density, "dot")
    figure = plots.create_figure(
        [exact],
        plots.create_axis("", -RANGE, RANGE, name=plots.format_quantity("x")),
        plots.create_axis("", 0, 2, name=plots.format_quantity("density")),
        False,
    )

    def build_histogram(curve: ErrorCurve) -> Plot:
        bars = Histogram(1 * curve.samples, -RANGE, RANGE, BINS, curve.colour)
        caption = render_html("distributions.measured", error=curve.error, calls=curve.calls)
        return Plot(render_coloured(curve.colour, curve.label), figure, [bars], caption)

    timeline = error_curves.build_budget_timeline(BUDGETS)
    return [Row([chart], "plots tall"), timeline, Row(list(map(build_histogram, curves)), "plots")]


PRESETS: Presets = {"same_grid": {"grid": "karras"}, "large": {"variance": "large"}}
VIEW = View("distributions", 4, Settings, build_scene, PRESETS, paper="2011.13456", specialist=True)

"""Error: each solver's distance from the converged solution, against NFE and seconds."""

from collections.abc import Sequence
from dataclasses import dataclass

from explorer.core.samplers.custom_sampler import resolve_sampler
from explorer.core.samplers.metrics import CONVERGED_NFE, compute_rmse_8bit, plan_converged_run
from explorer.scene import plots
from explorer.scene.equations import render_coloured, render_html
from explorer.scene.layers import Image, Layer, Row, Text
from explorer.scene.stream import Scene, Stream, create_keyframe
from explorer.scene.tracks import Pixels, Tracks
from explorer.texts import format_text
from explorer.views import common_settings as common
from explorer.views.code import format_list, format_program
from explorer.views.compare import error_curves
from explorer.views.compare.error_curves import (
    MAX_SAMPLERS,
    Budget,
    ErrorCurve,
    build_error_plot,
    fit_error_range,
    fit_log_range,
    stream_with_fitted_axes,
)
from explorer.views.compare.shared_layout import CloseUpSettings, build_scene_with_original
from explorer.views.playback import Playback, finish_run
from explorer.views.settings import MultiSelectField, declare_setting
from explorer.views.start import LONG_RUN, Plan, create_start
from explorer.views.view import Presets, Resources, View

BUDGETS = (5, 10, 20, 40, 80)
SAMPLES = 16  # With one sample, a switch between modes of the data can dominate the slope.
DISPLAYED_SAMPLES = 4
ERROR_RANGE = (0.01, 400)

Range = tuple[float, float]


@dataclass(frozen=True)
class Settings(CloseUpSettings):
    samplers: Sequence[str] = declare_setting(
        ("ddim", "dpm2", "dpm3", "dpm++2m"), MultiSelectField(common.DETERMINISTIC, MAX_SAMPLERS)
    )
    grid: str = common.declare_grid()
    clip: str = common.declare_clip()


class Live(Tracks):
    x, x0_hat, reference = Pixels(2), Pixels(2), Pixels(2)


def build_scene(settings: Settings, resources: Resources) -> Stream:
    start = (
        create_start(settings, resources, SAMPLES, 1, LONG_RUN)
        .require_noise()
        .crop_close_up(settings)
    )
    curves = [ErrorCurve(*each) for each in enumerate(settings.samplers)]

    def plan_run(curve: ErrorCurve, calls: int) -> Plan:
        return start.plan_run(
            curve.sampler, settings.seed, settings.grid, settings.clip, calls=calls
        )

    code = format_program(
        *start.code,
        f"converged = {start.plan_run('dpm3', 0, 'logsnr', calls=CONVERGED_NFE).code}",
        format_list("runs", (plan_run(curve, BUDGETS[-1]).code for curve in curves)),
        "result = [127.5 * (run - converged).square().mean().sqrt() for run in runs]",
    )
    # The reference comes first, and is slow on a large network, so it has its own scene.
    playback = Playback(plan_converged_run(start.model, start.x, start.t), image_count=2)
    panes = [
        Image(render_html("path_error.converging", calls=CONVERGED_NFE), Live.x),
        Image(render_html("pane.x0_hat"), Live.x0_hat, role="prediction"),
    ]
    yield Scene([Row(panes, "sheets"), playback.build_timeline()], code=code)
    reference = yield from playback.stream_keyframes(
        lambda frame: (
            Live.x(frame.x_images[:DISPLAYED_SAMPLES])
            | Live.x0_hat(frame.x0_hat_images[:DISPLAYED_SAMPLES])
        )
    )
    seconds_per_call = reference.seconds / reference.step.calls

    def get_ranges() -> tuple[Range, Range]:
        low, high = BUDGETS[0] * seconds_per_call / 3, BUDGETS[-1] * seconds_per_call * 3
        durations = (seconds for curve in curves for seconds in curve.durations)
        return fit_log_range(low, high, durations), fit_error_range(*ERROR_RANGE, curves)

    def build_error_scene(ranges: tuple[Range, Range]) -> Scene:
        layers = _build_layers(curves, reference.step.calls, len(start.x), *ranges)
        constants = Live.reference(reference.x_images[:DISPLAYED_SAMPLES])
        return build_scene_with_original(layers, constants, code, start)

    def measure_errors() -> Stream:
        for position, budget in enumerate(BUDGETS):
            for curve in curves:
                end = yield from finish_run(plan_run(curve, budget).run)
                error = compute_rmse_8bit(end.x_images, reference.x_images)
                yield create_keyframe(
                    position,
                    Budget.budget(budget),
                    curve.add_point(end.step.calls, end.seconds, error),
                    curve.image(end.x_images[:DISPLAYED_SAMPLES]),
                )

    yield from stream_with_fitted_axes(get_ranges, build_error_scene, measure_errors())


def _build_layers(
    curves: list[ErrorCurve], reference_nfe: int, count: int, time_range: Range, error_range: Range
) -> list[Layer]:
    ticks = [m * 10.0**e for e in range(-3, 4) for m in (1, 3)]
    seconds = plots.create_axis(
        format_text("axis.seconds"), *time_range, log=True, tickvals=ticks, tickformat="~g"
    )
    error = plots.create_log_axis(format_text("axis.grey_levels"), *error_range)
    charts = [
        build_error_plot(
            render_html("path_error.by_calls"), curves, error_curves.build_nfe_axis(BUDGETS), error
        ),
        build_error_plot(
            render_html("path_error.by_seconds"), curves, seconds, error, by_seconds=True
        ),
    ]
    cost = render_html("timeline.calls", calls=reference_nfe)
    panes = [Image(render_html("path_error.converged"), Live.reference, cost)]
    for c in curves:
        caption = render_html(
            "path_error.measured",
            calls=c.calls,
            error=c.error,
            slope=c.slope,
            order=resolve_sampler(c.sampler).order,
        )
        panes.append(Image(render_coloured(c.colour, c.label), c.image, caption, c.colour))
    return [
        Row(charts, "plots tall"),
        error_curves.build_budget_timeline(BUDGETS),
        Row(panes, "small"),
        Text(
            render_html(
                "path_error.one_sample" if count == 1 else "path_error.averaged", count=count
            )
        ),
    ]


PRESETS: Presets = {
    "one_sample": {"model": "faces"},
    "general": {
        "model": "fashion",
        "samplers": ("dpm1", "dpm2", "euler", "heun", "rk4"),
        "grid": "karras",
    },
    "uniform": {"model": "fashion", "grid": "uniform"},
    "clipped": {"model": "fashion", "clip": "on"},
}
VIEW = View("path_error", 3, Settings, build_scene, PRESETS, paper="2206.00927", specialist=True)

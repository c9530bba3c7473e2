"""Inversion: a deterministic sampler maps an image to noise, and the noise back to an image."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from explorer.core.samplers.loop import Trajectory
from explorer.core.samplers.metrics import compute_rmse_8bit
from explorer.core.samplers.sampling import plan_inversion
from explorer.scene import plots
from explorer.scene.equations import format_significant, format_time, render_html
from explorer.scene.layers import Image, Layer, Row
from explorer.scene.stream import FrameSelection, Keyframes, Scene, Stream, create_keyframe
from explorer.scene.tracks import Label, Number, Pixels, Tracks, Values
from explorer.texts import format_text
from explorer.views import common_settings as common
from explorer.views.code import format_keywords, format_literal, format_program, format_slot
from explorer.views.compare.error_curves import (
    FITTED_POINTS,
    ErrorCurve,
    build_error_plot,
    build_nfe_axis,
    fit_error_range,
    stream_with_fitted_axes,
)
from explorer.views.display import decode_states, format_decoding, render_noise
from explorer.views.playback import finish_run, select_frames
from explorer.views.settings import declare_setting
from explorer.views.start import CloseUp, Start, start_from_image
from explorer.views.view import Grid, Presets, Resources, T, View

STEP_COUNTS = (5, 10, 20, 50, 100)
NOISE_SCALE, DIFFERENCE_SCALE = 3.0, 0.25


@dataclass(frozen=True)
class Settings(CloseUp):
    sampler: str = declare_setting("ddim", common.DETERMINISTIC, row="sampler")
    steps: int = common.declare_steps(50, row="sampler")
    model: str = common.declare_model(more=True)
    grid: str = common.declare_grid()


class Live(Tracks):
    x0, x, code, difference = (Pixels() for _ in range(4))
    t, direction = Number(format_time), Label()
    leg, taken = Label(), Number()  # For the code: "up" or "down", and the steps along it.
    std, error = Number(format_significant), Number(format_significant)


def build_scene(settings: Settings, resources: Resources) -> Stream:
    start = start_from_image(settings, resources, settings.model).crop_close_up(settings)
    model, image, sampler, step_count = (
        start.model,
        start.original,
        settings.sampler,
        settings.steps,
    )
    assert image is not None
    grid = None if settings.grid == common.AUTOMATIC else settings.grid
    # The error has a floor at high step counts: the step at t = 0 has no ε̂ and is first-order.
    curve = ErrorCurve(0, sampler, fits=slice(FITTED_POINTS))
    counts, code_scale = sorted({*STEP_COUNTS, step_count}), NOISE_SCALE * model.schedule.prior_std

    def plan_encoding(steps: int) -> Trajectory:
        return plan_inversion(model, start.x, sampler, steps=steps, grid=grid)

    def plan_decoding(noise: Tensor, steps: int) -> Trajectory:
        return Start(model, noise, T).plan_run(sampler, 0, settings.grid, steps=steps).run

    encoding = plan_encoding(step_count)
    frame_selection = select_frames(encoding, 2 * step_count, 1)

    def compute_state_values(x: Tensor, t: float, direction: str, taken: int) -> Values:
        values = Live.direction(format_text(f"inversion.{direction}")) | Live.leg(direction)
        return values | Live.x(decode_states(model, x)) | Live.t(t) | Live.taken(taken)

    def stream_run(
        run: Trajectory, direction: str, offset: int
    ) -> Generator[Keyframes | None, None, Tensor]:
        for taken, step in enumerate(run, 1):
            values = partial(compute_state_values, step.x_u, step.u.t, direction, taken)
            yield frame_selection.create_keyframe(offset + taken, values)
        return step.x_u

    def stream_round_trips() -> Stream:
        yield create_keyframe(0, compute_state_values(start.x, 0, "up", 0))
        noise = yield from stream_run(encoding, "up", 0)
        noise_image = Live.code(render_noise(model, noise) / code_scale)
        yield create_keyframe(0, noise_image, Live.std(noise.square().mean().sqrt()))
        state = yield from stream_run(plan_decoding(noise, step_count), "down", step_count)
        result = decode_states(model, state)
        difference = Live.difference((result - image) / DIFFERENCE_SCALE)
        yield create_keyframe(0, difference, Live.error(compute_rmse_8bit(result, image)))
        for steps in counts:
            reconstruction = result
            if steps != step_count:
                encoded = yield from finish_run(plan_encoding(steps))
                reconstruction = (yield from finish_run(plan_decoding(encoded.x, steps))).x_images
            error = compute_rmse_8bit(reconstruction, image)
            yield create_keyframe(0, curve.add_point(steps, 0, error))

    arguments = f"{format_literal(sampler)}, {format_keywords(steps=step_count, grid=grid)}"
    state_code = f"{format_slot(Live.leg)}.run({format_slot(Live.taken)}).result"
    code = format_program(
        *start.code,
        f"noise = ex.invert(model, x, {arguments}).result",
        f"down = ex.trajectory(model, {arguments}, x=noise)",
        f"up = ex.trajectory(model, {format_literal(sampler)}, x=x, timesteps=down.times[::-1])",
        f"result = {format_decoding(model, state_code)}",
    )

    def build_fitted_scene(error_range: tuple[float, float]) -> Scene:
        layers = _build_layers(curve, counts, frame_selection, code_scale, error_range)
        return Scene(layers, Live.x0(image), code)

    yield from stream_with_fitted_axes(
        lambda: fit_error_range(0.03, 200, [curve]), build_fitted_scene, stream_round_trips()
    )


def _build_layers(
    curve: ErrorCurve,
    counts: Sequence[int],
    frame_selection: FrameSelection,
    scale: float,
    error_range: tuple[float, float],
) -> list[Layer]:
    std_caption, error_caption = (
        render_html("inversion.spread", std=Live.std),
        render_html("pane.rms_error", error=Live.error),
    )
    panes = [
        Image(render_html("inversion.given"), Live.x0, role="signal"),
        Image(render_html("pane.x_t", t=Live.t), Live.x),
        Image(render_html("inversion.code"), Live.code, std_caption, "noise", scale=round(scale)),
        Image(
            render_html("inversion.difference"),
            Live.difference,
            error_caption,
            scale=DIFFERENCE_SCALE,
        ),
    ]
    label = render_html("timeline.way", way=Live.direction, t=Live.t)
    ends = (format_text("inversion.start"), format_text("inversion.end"))
    x, y = (
        build_nfe_axis(counts, "axis.steps"),
        plots.create_log_axis(format_text("axis.grey_levels"), *error_range),
    )
    chart = build_error_plot(render_html("inversion.by_steps", slope=curve.slope), [curve], x, y)
    timeline = frame_selection.create_timeline(label, format_text("timeline.run_name"), ends)
    return [Row(panes, "compact"), timeline, Row([chart], "plots tall")]


PRESETS: Presets = {"few": {"steps": 5}, "second_order": {"sampler": "dpm++2m"}}
SITE_GRIDS: list[Grid] = [{"sampler": ("ddim", "dpm++2m"), "steps": (5, 50)}]
VIEW = View(
    "inversion", 5, Settings, build_scene, PRESETS, paper="2010.02502", site_grids=SITE_GRIDS
)

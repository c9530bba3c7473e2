"""Step by step with a baseline: a model and `photo` denoise the same x_t side by side."""

from itertools import islice
from typing import Any

from explorer.images import psnr
from explorer.scene.equations import render_html
from explorer.scene.layers import Image, Layer, Row, Text
from explorer.scene.stream import Scene, Stream
from explorer.scene.tracks import Number, Pixels, Tracks, Values
from explorer.views.code import format_program
from explorer.views.display import decode_states
from explorer.views.duration import build_duration_notice, estimate_run_seconds
from explorer.views.playback import Frame, Playback
from explorer.views.start import LoadedModel, Start, start_from_pixels


class Live(Tracks):
    x0, first, x, baseline_x = (Pixels() for _ in range(4))
    x_db, baseline_db = Number("{:.1f}"), Number("{:.1f}")


def stream_comparison(
    start: Start, name: str, baseline: LoadedModel, is_started: bool, **options: Any
) -> Stream:
    """Run the model `name` from `start`, and `baseline` from the same image with the same seed.

    Both x_t are equal for an RGB model of pixels. `options` are those of `Start.plan_run`.
    """
    image = start.original
    assert image is not None
    rgb_image = image.expand(-1, 3, -1, -1)
    baseline_start = start_from_pixels(baseline, rgb_image, "", start.t, options["seed"])
    plan, baseline_plan = start.plan_run(**options), baseline_start.plan_run(**options)
    playback = Playback(plan.run, baseline_plan.run, image_count=2)

    def build_pane(model_name: str, track: Pixels, db: Number) -> Image:
        title = render_html("reverse.model_state", model=model_name, t=Playback.t)
        return Image(title, track, render_html("pane.psnr", db=db), "prediction")

    panes = [
        Image(render_html("pane.given"), Live.x0, role="signal"),
        Image(render_html("pane.x_t", t=start.t), Live.first, role="noise"),
        build_pane(baseline.name, Live.baseline_x, Live.baseline_db),
        build_pane(name, Live.x, Live.x_db),
    ]
    layers: list[Layer] = [
        *build_duration_notice(estimate_run_seconds(plan.run)),
        Row(panes),
        playback.build_timeline(),
        Text(render_html("reverse.two_models", model=name)),
    ]
    lines = [*start.code, f"result = {plan.format_state_code(playback.index)}"]
    if baseline_start.x.equal(start.x.cpu()):
        lines += [baseline.code, f"baseline = {baseline_plan.format_state_code(playback.index)}"]
    constants = Live.x0(image) | Live.first(decode_states(start.model, start.x))
    yield Scene(layers, constants, format_program(*lines))

    def compute_values(frame: Frame, baseline_frame: Frame) -> Values:
        values = Live.x(frame.x_images) | Live.x_db(psnr(frame.x_images, image))
        baseline_images = baseline_frame.x_images
        values |= Live.baseline_x(baseline_images)
        return values | Live.baseline_db(psnr(baseline_images, rgb_image))

    keyframes = playback.stream_keyframes(compute_values)
    yield from keyframes if is_started else islice(keyframes, 1)

"""Mean or sample: the posterior mean x̂₀ beside several samples from the same x_t."""

from dataclasses import dataclass

import torch
from markupsafe import Markup
from torch import Tensor

from explorer.images import psnr
from explorer.scene.equations import render_html
from explorer.scene.layers import Image, Row
from explorer.scene.stream import Scene, Stream
from explorer.scene.tracks import Number, Pixels, Tracks, Values
from explorer.views import common_settings as common
from explorer.views.code import format_list, format_program, format_slot
from explorer.views.display import decode_states, format_decoding
from explorer.views.playback import Frame, Playback
from explorer.views.start import CloseUp, start_from_image
from explorer.views.view import Presets, Resources, View


@dataclass(frozen=True)
class Settings(CloseUp):
    t: int = common.declare_start_time()
    steps: int = common.declare_steps(50)
    model: str = common.declare_model(more=True)


class Live(Tracks):
    x0, x = Pixels(), Pixels()


class PredictionTracks(Tracks):
    x, db, detail = Pixels(), Number("{:.2f}"), Number("{:.0%}")

    def build_pane(self, title: Markup, role: str = "plain") -> Image:
        return Image(
            title, self.x, render_html("guesses.scores", db=self.db, detail=self.detail), role
        )

    def compute_values(self, image: Tensor, original: Tensor) -> Values:
        detail_ratio = measure_detail(image) / max(measure_detail(original), 1e-3)
        return self.x(image) | self.db(psnr(image, original)) | self.detail(detail_ratio)


MEAN, AVERAGE, SAMPLES = (
    PredictionTracks("mean"),
    PredictionTracks("average"),
    [PredictionTracks(f"sample{i}") for i in range(4)],
)


def build_scene(settings: Settings, resources: Resources) -> Stream:
    start = (
        start_from_image(settings, resources, settings.model, settings.t)
        .require_noise()
        .crop_close_up(settings)
    )
    x0, seeds = start.original, range(settings.seed, settings.seed + len(SAMPLES))
    assert x0 is not None
    plans = [start.plan_run("ddpm", seed, steps=settings.steps) for seed in seeds]
    playback = Playback(*(plan.run for plan in plans), image_count=len(SAMPLES) + 1)
    original_title = render_html("guesses.original" if start.model.any_size else "pane.given")
    references = [
        MEAN.build_pane(render_html("guesses.mean"), "prediction"),
        AVERAGE.build_pane(render_html("guesses.average", count=len(SAMPLES))),
        Image(render_html("pane.x_t", t=start.t), Live.x),
        Image(original_title, Live.x0, role="signal"),
    ]
    samples = [
        SAMPLES[i].build_pane(render_html("guesses.sample", seed=seed))
        for i, seed in enumerate(seeds)
    ]
    model = start.model
    mean = format_decoding(model, f"model.predict_x0(x, {start.t})")
    prediction = f"model.predict_x0(x_t, {format_slot(playback.t)}, clip={plans[0].run.clip})"
    code = format_program(
        *start.code,
        f"mean = {mean}",
        format_list("states", (p.format_state_code(playback.index, decode=False) for p in plans)),
        f"result = [{format_decoding(model, prediction)} for x_t in states]",
    )
    yield Scene(
        [Row(samples, "compact"), playback.build_timeline(), Row(references, "compact")],
        Live.x0(x0)
        | Live.x(decode_states(model, start.x))
        | MEAN.compute_values(decode_states(model, model.predict_x0(start.x, start.t)), x0),
        code,
    )

    def compute_values(*frames: Frame) -> Values:
        scores = AVERAGE.compute_values(
            torch.stack([frame.x0_hat_images for frame in frames]).mean(0), x0
        )
        for sample, frame in zip(SAMPLES, frames, strict=True):
            scores |= sample.compute_values(frame.x0_hat_images, x0)
        return scores

    yield from playback.stream_keyframes(compute_values)


def measure_detail(image: Tensor) -> float:
    """Return the RMS difference between adjacent pixels of `image`, clipped to [-1, 1]."""
    clipped = image.clamp(-1, 1)
    squares = sum(float(clipped.diff(dim=axis).square().sum()) for axis in (-1, -2))
    return (squares / (2 * clipped.numel())) ** 0.5


PRESETS: Presets = {
    "little": {"t": 40},
    "much": {"t": 400},
    "face": {"picture": "face-1", "t": 780, "steps": 30},
}
VIEW = View("guesses", 2, Settings, build_scene, PRESETS, paper="2006.11239")

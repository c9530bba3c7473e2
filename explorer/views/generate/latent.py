"""Latent space: an image's latent and its reconstruction, and noise in latents and in pixels."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from torch import Tensor

from explorer.core.forward import add_noise, sample_forward_noise
from explorer.core.model import Model
from explorer.core.samplers.metrics import compute_rmse_8bit
from explorer.images import EXAMPLES
from explorer.scene.equations import format_significant, render_html
from explorer.scene.layers import Image, Layer, Legend, Row, create_explanation, render_track
from explorer.scene.stream import Scene, Stream, create_keyframe
from explorer.scene.tracks import Array, Number, Pixels, Tracks, Values
from explorer.views import common_settings as common
from explorer.views.code import format_program, format_slot
from explorer.views.display import decode_states, encode_images
from explorer.views.latents import (
    DEFAULT_MODEL,
    build_pixel_model_scene,
    get_single_image_frame_count,
)
from explorer.views.settings import BooleanField, declare_setting
from explorer.views.start import FACE_IMAGE, resolve_model, start_from_image
from explorer.views.training.timestep_sweep import build_timeline
from explorer.views.view import Presets, Resources, SharedSettings, T, View

TIMES = [0, 10, 25, *range(50, T + 1, 50)]
LATENT_RANGE = 3  # The latent value that is displayed as white.
ERROR_RANGE = 6  # The pixel error that is displayed as white, in multiples of the RMS error.
EXAMPLE_FACE = "face-1"


@dataclass(frozen=True)
class Settings(SharedSettings):
    model: str = common.declare_model()
    encode_example: bool = declare_setting(False, BooleanField(), more=True)


class Live(Tracks):
    image, pixel_noise = Array(), Array()
    reconstruction, error, decoded, prediction = (Pixels() for _ in range(4))
    latent, noisy_latent = Pixels(2), Pixels(2)
    t, a, sigma = Number("{}"), Number(), Number()
    psnr, max_error = Number("{:.1f}"), Number("{:.0f}")
    pixel_psnr, decoded_psnr, prediction_psnr = (Number("{:.1f}") for _ in range(3))
    encoder_ms, denoiser_ms, decoder_ms = (Number(format_significant) for _ in range(3))


def build_scene(settings: Settings, resources: Resources) -> Stream:
    loaded = resolve_model(settings, resources, settings.model, DEFAULT_MODEL)
    if not loaded.model.data_space.is_latent:
        yield build_pixel_model_scene(loaded)
        return
    is_example_photo = settings.picture in EXAMPLES and not settings.picture.startswith(FACE_IMAGE)
    if loaded.name == DEFAULT_MODEL and is_example_photo and not settings.encode_example:
        settings = replace(settings, picture=EXAMPLE_FACE)
    start = start_from_image(settings, resources, loaded.name)
    model, latent, image, seed = start.model, start.x, start.original, settings.seed
    assert image is not None
    times = _select_times(get_single_image_frame_count(model))
    code = format_program(
        *start.code,
        f"z_t = ex.add_noise(x, {format_slot(Live.t)}, model.schedule, seed={seed})",
        "result = model.decode(z_t)",
    )
    constants = Live.image(image[0]) | Live.pixel_noise(sample_forward_noise(image, seed)[0])
    constants |= Live.latent(_render_channels(model, latent))
    yield Scene(_build_layers(image, latent, times), constants, code)

    _, encoder_ms = _measure_milliseconds(partial(encode_images, model, image))
    reconstruction = decode_states(model, latent)
    yield create_keyframe(0, _compute_reconstruction_values(image, reconstruction))
    decoder_times, denoiser_times = [], []
    for position, t in enumerate(times):
        point, z_t = model.schedule.at(t), add_noise(latent, t, model.schedule, seed)
        decoded, milliseconds = _measure_milliseconds(partial(decode_states, model, z_t))
        decoder_times.append(milliseconds)
        prediction = reconstruction
        if t:
            z0_hat, milliseconds = _measure_milliseconds(partial(model.predict_x0, z_t, t))
            denoiser_times.append(milliseconds)
            prediction = decode_states(model, z0_hat)
        yield create_keyframe(
            position,
            Live.t(t) | Live.a(point.a) | Live.sigma(point.sigma),
            Live.noisy_latent(_render_channels(model, z_t)),
            Live.pixel_psnr(_compute_psnr(add_noise(image, t, model.schedule, seed), image)),
            Live.decoded(decoded) | Live.decoded_psnr(_compute_psnr(decoded, image)),
            Live.prediction(prediction) | Live.prediction_psnr(_compute_psnr(prediction, image)),
        )
    yield create_keyframe(
        0,
        Live.encoder_ms(encoder_ms) | Live.decoder_ms(float(np.median(decoder_times))),
        Live.denoiser_ms(float(np.median(denoiser_times))),
    )


def _select_times(max_count: int) -> list[int]:
    """Return at most `max_count` of TIMES, including both ends."""
    indices = np.linspace(0, len(TIMES) - 1, max(2, min(max_count, len(TIMES))))
    return [TIMES[round(index)] for index in indices]


def _measure_milliseconds(compute: Callable[[], Tensor]) -> tuple[Tensor, float]:
    """Return `compute()` and its duration. The copy to the CPU synchronises the device."""
    started = time.perf_counter()
    result = compute().cpu()
    return result, 1000 * (time.perf_counter() - started)


def _compute_psnr(actual: Tensor, reference: Tensor) -> float:
    """Return the PSNR in dB of `actual` as displayed, that is, clipped to [-1, 1]."""
    rmse = compute_rmse_8bit(actual.clamp(-1, 1), reference)
    return 20 * math.log10(255 / rmse) if rmse else math.inf


def _render_channels(model: Model, latent: Tensor) -> Tensor:
    """Return the channels of `latent`, (1, C, h, w), as a batch of grey images, enlarged."""
    zoom = max(1, 48 // latent.shape[-1])  # So that the gaps of the image grid look thin.
    channels = model.data_space.blank_flagged_states(latent).cpu().transpose(0, 1) / LATENT_RANGE
    return channels.repeat_interleave(zoom, 2).repeat_interleave(zoom, 3)


def _compute_reconstruction_values(image: Tensor, reconstruction: Tensor) -> Values:
    error = 127.5 * (reconstruction.clamp(-1, 1) - image).square().mean(1, keepdim=True).sqrt()
    max_error = min(255, max(1, round(ERROR_RANGE * float(error.square().mean().sqrt()))))
    values = Live.reconstruction(reconstruction) | Live.psnr(_compute_psnr(reconstruction, image))
    return values | Live.error(2 * error / max_error - 1) | Live.max_error(max_error)


def _build_layers(image: Tensor, latent: Tensor, times: list[int]) -> list[Layer]:
    def render_shape(x: Tensor) -> str:
        return " × ".join(map(str, x.shape[1:]))

    def build_scored_pane(key: str, track: Pixels, psnr: Number, role: str = "plain") -> Image:
        return Image(render_html(key), track, render_html("pane.psnr", db=psnr), role, sign="→")

    image_size = render_html("latent.size", shape=render_shape(image), count=f"{image.numel():,}")
    latent_size = render_html(
        "latent.size", shape=render_shape(latent), count=f"{latent.numel():,}"
    )
    error_legend = Legend("0", render_track(Live.max_error), ("#000", "#fff"))
    clean_panes = [
        Image(render_html("latent.image"), 1 * Live.image, image_size, "signal"),
        Image(render_html("latent.channels"), Live.latent, latent_size, "signal", sign="→"),
        build_scored_pane("latent.reconstruction", Live.reconstruction, Live.psnr),
        Image(render_html("latent.error"), Live.error, legend=error_legend),
    ]
    noisy_panes = [
        Image(
            render_html("latent.pixel_noise"),
            Live.a * Live.image + Live.sigma * Live.pixel_noise,
            render_html("pane.psnr", db=Live.pixel_psnr),
            "noise",
        ),
        Image(render_html("latent.latent_noise"), Live.noisy_latent, role="noise"),
        build_scored_pane("latent.decoded", Live.decoded, Live.decoded_psnr),
        replace(
            build_scored_pane(
                "latent.prediction", Live.prediction, Live.prediction_psnr, "prediction"
            ),
            sign="",
        ),
    ]
    verdict = create_explanation(
        "latent.verdict",
        ratio=f"{image.numel() / latent.numel():.3g}",
        encoder=Live.encoder_ms,
        denoiser=Live.denoiser_ms,
        decoder=Live.decoder_ms,
    )
    rows = [Row(panes, "compact") for panes in (clean_panes, noisy_panes)]
    return [*rows, build_timeline(times, Live.t), verdict]


PRESETS: Presets = {"photo": {"picture": "cat", "encode_example": True}}
VIEW = View("latent", 5, Settings, build_scene, PRESETS, paper="2112.10752")

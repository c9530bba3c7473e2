"""Step by step: the reverse process from x_t to t = 0."""

from dataclasses import dataclass
from itertools import islice

from torch import Tensor

from explorer.images import psnr
from explorer.scene import plots
from explorer.scene.equations import render_html
from explorer.scene.layers import BLANK, Image, Layer, Plot, Row, Text, render_action_button
from explorer.scene.marks import Trail
from explorer.scene.stream import Scene, Stream, create_keyframe
from explorer.scene.tracks import Number, Pixels, Values
from explorer.texts import format_text
from explorer.views import common_settings as common
from explorer.views.code import format_program
from explorer.views.common_settings import ANY_SAMPLER, require_sampler_option
from explorer.views.display import decode_states, format_decoding, render_noise
from explorer.views.duration import build_duration_notice, estimate_run_seconds
from explorer.views.playback import Cost, Frame, Playback
from explorer.views.reverse.step_equation import StepEquation
from explorer.views.reverse.two_models import stream_comparison
from explorer.views.settings import BooleanField, declare_setting
from explorer.views.start import (
    FACES,
    FROM_IMAGE,
    Start,
    StartSettings,
    create_start,
    resolve_image_model,
    resolve_model,
)
from explorer.views.view import ANIMALS, Grid, Presets, Resources, View

NOISE_SCALE = 3.0
SAMPLES_FROM_NOISE = 4
MAX_PATCH_NOISE_LEVEL = 4  # Above this σ/a, local patches no longer determine the image.


@dataclass(frozen=True)
class Settings(StartSettings):
    sampler: str = declare_setting("ddpm", ANY_SAMPLER, row="sampler")
    steps: int = common.declare_steps(20, row="sampler")
    eta: float = common.declare_eta("sampler")
    variance: str = common.declare_variance(
        "small", more=True, when=require_sampler_option("variance", "sampler")
    )
    grid: str = common.declare_grid()
    clip: str = common.declare_clip()
    beside_photo: bool = declare_setting(False, BooleanField(), more=True, when=FROM_IMAGE)
    run: bool = common.declare_start_button("denoise")


class ReverseTracks(Cost, StepEquation):
    x0, first, x, x0_hat, eps_hat = (Pixels(2) for _ in range(5))
    x_db, x0_hat_db, agreement = Number("{:.1f}"), Number("{:.1f}"), Number("{:.3f}")
    ended = Number()


Live = ReverseTracks()


def build_scene(settings: Settings, resources: Resources) -> Stream:
    start = create_start(
        settings, resources, SAMPLES_FROM_NOISE, SAMPLES_FROM_NOISE, settings.steps
    )
    initial = decode_states(start.model, start.x)
    if start.t == 0:
        pane = Image(render_html("pane.x_t", t=0), Live.x, id="reverse-xt")
        code = format_program(*start.code, f"result = {format_decoding(start.model, 'x')}")
        yield Scene([Row([pane]), Text(render_html("reverse.nothing_to_do"))], code=code)
        yield create_keyframe(0, Live.x(initial))
        return
    names = ("sampler", "seed", "grid", "clip", "steps", "eta", "variance")
    options = {name: getattr(settings, name) for name in names}
    if settings.beside_photo and start.original is not None:
        name = resolve_image_model(settings, resources, settings.model).name
        photo = resolve_model(settings, resources, "photo", "photo")
        yield from stream_comparison(start, name, photo, settings.run, **options)
        return
    plan = start.plan_run(**options)
    playback = Playback(plan.run, image_count=3)
    layers = (
        *build_duration_notice(estimate_run_seconds(plan.run)),
        _build_panes(start),
        Live.build_layer(plan.run),
        playback.build_timeline(),
        _build_outcome(start, initial),
    )
    constants = Live.first(initial) | ({} if start.original is None else Live.x0(start.original))
    yield Scene(layers, constants, start.format_program(plan, playback.index))
    keyframes = playback.stream_keyframes(lambda frame: _compute_values(frame, start))
    yield from keyframes if settings.run else islice(keyframes, 1)


def _compute_values(frame: Frame, start: Start) -> Values:
    prediction, eps_hat = frame.step.now, frame.step.now.eps_hat.cpu()
    values = Live.compute_values(frame.step) | Live.compute_cost(frame)
    values |= Live.x(frame.x_images) | Live.x0_hat(frame.x0_hat_images)
    values |= Live.eps_hat(render_noise(start.model, eps_hat) / NOISE_SCALE)
    values |= Live.ended(int(frame.t == 0))
    if start.original is not None and start.x0 is not None:
        a, sigma = prediction.moment.a, prediction.moment.sigma
        eps = (prediction.x.cpu() - a * start.x0.cpu()) / sigma
        values |= Live.agreement((eps * eps_hat).sum() / (eps.norm() * eps_hat.norm() + 1e-30))
        values |= Live.x_db(psnr(frame.x_images, start.original))
        values |= Live.x0_hat_db(psnr(frame.x0_hat_images, start.original))
    return values


def _build_panes(start: Start) -> Row:
    """Lay out x_t, x̂₀ and ε̂. At t = 0, x̂₀ equals x_t, so the run's input replaces it."""
    running, ended = (Live.ended, 0), (Live.ended, 1)
    x_db, x0_hat_db, agreement = BLANK, BLANK, BLANK
    initial_pane = Image(render_html("reverse.began"), Live.first, role="noise", when=ended)
    if start.original is not None:
        x_db, x0_hat_db = (render_html("pane.psnr", db=db) for db in (Live.x_db, Live.x0_hat_db))
        agreement = render_html("reverse.agreement", cosine=Live.agreement)
        original_title = render_html("pane.original" if start.model.any_size else "pane.given")
        initial_pane = Image(original_title, Live.x0, role="signal", when=ended)
    eps_title = render_html("reverse.eps_hat", t=Live.from_t)
    panes = [
        Image(render_html("pane.x_t", t=Playback.t), Live.x, x_db, id="reverse-xt", main=True),
        Image(render_html("pane.x0_hat"), Live.x0_hat, x0_hat_db, "prediction", when=running),
        initial_pane,
        Image(eps_title, Live.eps_hat, agreement, "prediction", scale=NOISE_SCALE),
    ]
    return Row(panes, "lead")


def _build_outcome(start: Start, initial: Tensor) -> Layer:
    cost, faces = (
        Live.render_cost_caption(),
        render_action_button(format_text("pane.try_faces"), model=FACES),
    )
    is_patch_model = start.model.any_size
    if start.original is None:
        key = "reverse.paints_textures" if is_patch_model else "reverse.no_original"
        return Text(render_html(key, cost=cost, faces=faces))
    traces = [
        plots.create_line(format_text("reverse.legend.x0_hat"), "prediction"),
        plots.create_line(format_text("reverse.legend.x"), "plain"),
    ]
    before = float(psnr(initial, start.original))
    x = plots.create_axis("t", 1.02 * start.t, -0.02 * start.t, name=plots.format_quantity("t"))
    y = plots.create_axis("dB", 0, 20 + 5 * (min(max(before, 15), 60) // 5), name="PSNR (dB)")
    trails = [
        Trail(Playback.t, Live.x_db, "plain"),
        Trail(Playback.t, Live.x0_hat_db, "prediction"),
    ]
    chart = Plot(render_html("reverse.psnr"), plots.create_figure(traces, x, y), trails)
    is_too_noisy = is_patch_model and start.model.schedule.at(start.t).level > MAX_PATCH_NOISE_LEVEL
    numbers = {
        "before": f"{before:.1f}",
        "now": Live.x_db,
        "t": Playback.t,
        "cost": cost,
        "faces": faces,
    }
    answer = Text(
        render_html("reverse.too_noisy" if is_too_noisy else "reverse.answer", **numbers), "aside"
    )
    wipe = Image(render_html("reverse.wipe"), Live.x, before=Live.first)
    return Row([wipe, chart, answer], "footer low")


PRESETS: Presets = {
    "deep": {"t": 400},
    "animals": {"picture": "cat", "t": 500, "model": ANIMALS, "beside_photo": True},
    "literal": {"t": 50, "steps": 50, "position": 0},
    "noise": {"source": "noise", "steps": 50},
    "clothes": {"source": "noise", "steps": 1000},
}
SITE_GRIDS: list[Grid] = [{"sampler": ("ddpm", "ddim"), "steps": (5, 20)}]
VIEW = View("reverse", 1, Settings, build_scene, PRESETS, paper="2006.11239", site_grids=SITE_GRIDS)

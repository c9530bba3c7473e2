"""Particles: the forward and reverse processes in 2-D, with the exact density and score."""

from dataclasses import dataclass
from functools import cache
from itertools import chain

import torch
from torch import Tensor

from explorer.core.forward import markov_walk
from explorer.core.likelihood.chain import Chain
from explorer.core.model import Model
from explorer.core.noise import NoiseStream
from explorer.core.samplers.grids import build_timesteps
from explorer.core.samplers.sampling import trajectory
from explorer.scene import planes
from explorer.scene.equations import format_number, render_html
from explorer.scene.layers import Brush, Layer, Pick, Plane, Row, Text, Timeline
from explorer.scene.marks import Density, Points, Tails
from explorer.scene.planes import PARTICLES
from explorer.scene.stream import Scene, Stream, create_keyframe
from explorer.scene.tracks import Array, Label, Number, Tracks, Values
from explorer.texts import format_text
from explorer.views.code import format_literal, format_program, format_slot
from explorer.views.common_settings import ANY_SAMPLER
from explorer.views.point_data import DRAWN, EXACT, Denoiser, PointSettings, declare_denoiser
from explorer.views.settings import IntegerField, declare_setting
from explorer.views.view import Grid, Presets, Resources, T, View

STEPS, OPENS_AT = 80, 10
TAIL_COUNT, TAIL_LENGTH = 40, 5
PEN = Brush("drawing", 0.03)


@dataclass(frozen=True)
class Settings(PointSettings):
    sampler: str = declare_setting("ddpm", ANY_SAMPLER)
    denoiser: str = declare_denoiser()
    dropped_at: int = declare_setting(0, IntegerField(0, 2 * STEPS), more=True)


class Live(Tracks):
    window, density, arrows, x, path, future_path, particle, prediction = (
        Array() for _ in range(8)
    )
    t, extent, a, sigma = (
        Number("{:.0f}"),
        Number("{:.0f}"),
        Number(format_number),
        Number(format_number),
    )
    direction, position = Label(), Number()


def build_scene(settings: Settings, resources: Resources) -> Stream:
    if settings.shape == DRAWN and not settings.lines:
        empty = Plane(render_html("particles.draw"), Live.window, [], input=PEN)
        instructions = render_html("particles.draw_how")
        placeholder = Plane(
            render_html("particles.no_field"), Live.window, [], instructions, "prediction"
        )
        yield Scene([Row([empty, placeholder], "large")])
        yield create_keyframe(0, Live.window(planes.get_window()))
        return
    data, seed = settings.data, settings.seed
    denoiser = Denoiser.from_name(settings.denoiser, data, resources)
    model = denoiser.model
    reverse_times = build_timesteps("quadratic", data.schedule, T, STEPS)
    times, x0 = [*reverse_times[::-1], *reverse_times[1:]], data.draw(PARTICLES, seed)
    forward_states = [x0, *markov_walk(x0, data.schedule.through(times[1 : STEPS + 1]), seed)]
    reverse_run = trajectory(
        model, settings.sampler, x=forward_states[-1], timesteps=reverse_times, seed=seed
    )
    path = _compute_particle_path(settings, model, times)
    code = format_program(
        settings.data_code,
        *denoiser.code,
        f"times = [{T} * (i / {STEPS}) ** 2 for i in range({STEPS + 1})]",
        f"x0 = data.draw({PARTICLES}, seed={seed})",
        f"up = [x0, *ex.markov_walk(x0, data.schedule.through(times[1:]), seed={seed})]",
        f"back = ex.trajectory({denoiser.variable}, {format_literal(settings.sampler)}, x=up[-1], "
        f"timesteps=times[::-1], seed={seed})",
        f"result = [*up, *(step.x_u for step in back)][{format_slot(Live.position)}]",
    )
    yield Scene([*_build_layers(settings), *denoiser.notes], code=code)

    @cache  # Each t comes twice.
    def compute_backdrop(t: float) -> Values:
        schedule_point = data.schedule.at(t)
        window = planes.get_window(schedule_point)
        return (
            (Live.t(t) | Live.a(schedule_point.a) | Live.sigma(schedule_point.sigma))
            | (Live.window(window) | Live.extent(window[2]))
            | Live.density(planes.render_density(data.noised(t), window))
            | Live.arrows(planes.compute_score_arrows(model, data.schedule.at(max(t, 1)), window))
        )

    for position, x in enumerate(chain(forward_states, (step.x_u for step in reverse_run))):
        t, past_path = times[position], path[: max(0, position + 1 - settings.dropped_at)]
        prediction = model.predict_x0(past_path[-1:], t) if len(past_path) else past_path
        future_path = path[len(past_path) - 1 :][:TAIL_LENGTH] if len(past_path) else past_path
        yield create_keyframe(
            position,
            compute_backdrop(t) | Live.x(x) | Live.prediction(prediction) | Live.position(position),
            Live.direction(
                format_text("timeline.forward" if position <= STEPS else "timeline.back")
            ),
            Live.path(past_path[-3 * TAIL_LENGTH :])
            | Live.future_path(future_path)
            | Live.particle(past_path[-1:]),
        )


def _compute_particle_path(settings: Settings, model: Model, times: list[float]) -> Tensor:
    """Return the particle's coordinates, (N, 2), from timeline position `dropped_at` to the end."""
    chain, path = Chain(model.schedule.through(times[1 : STEPS + 1])), [settings.point]
    noise = NoiseStream(settings.seed, "dropped", (1, 2))
    for t in range(settings.dropped_at + 1, STEPS + 1):
        path.append(chain.compute_forward_step(t, path[-1]).draw(noise.sample_normal()))
    if len(reverse_times := times[max(settings.dropped_at, STEPS) :]) > 1:
        reverse_run = trajectory(
            model, settings.sampler, x=path[-1], timesteps=reverse_times, seed=settings.seed
        )
        path += [step.x_u for step in reverse_run]
    return torch.cat(path)


def _build_layers(settings: Settings) -> list[Layer]:
    pen = PEN if settings.shape == DRAWN else None
    title = "particles.field" if settings.denoiser == EXACT else "denoiser.field"
    background = Density(Live.density, "signal")
    population = Plane(
        render_html("particles.draw_more" if pen else "particles.crowd", count=f"{PARTICLES:,}"),
        Live.window,
        [background, Tails(Live.x, "noise", TAIL_COUNT, TAIL_LENGTH), Points(Live.x, "plain")],
        render_html("plane.window", reach=Live.extent),
        "signal",
        pen,
    )
    marks = (
        Points(Live.arrows, "muted", "arrows"),
        Points(Live.path, "noise", "line"),
        Points(Live.future_path, "noise", "dashed"),
        Points(Live.prediction, "prediction", "rings"),
        Points(Live.particle, "noise", "dots"),
    )
    caption, pick = render_html("particles.follow"), Pick("point_x", "point_y", "dropped_at")
    field = Plane(
        render_html(title, model=settings.denoiser),
        Live.window,
        [background, *marks],
        caption,
        "prediction",
        pick,
    )
    label = render_html("timeline.way", way=Live.direction, t=Live.t)
    ends = (format_text("timeline.data"), format_text("particles.data_again"))
    timeline = Timeline(2 * STEPS, label, format_text("timeline.run_name"), ends, opens_at=OPENS_AT)
    equation = Text.from_formulas(
        r"q(x_t) = \sum_i w_i \, \mathcal{N}(a \mu_i, a^2 \mathrm{std}^2 + \sigma^2)",
        f"a = {Live.a.format_latex('signal')}",
        rf"\sigma = {Live.sigma.format_latex('noise')}",
    )
    return [Row([population, field], "large"), timeline, equation]


PRESETS: Presets = {
    "draw": {"shape": DRAWN},
    "smooth": {"shape": "moons", "sampler": "ddim"},
    "exploding": {"shape": "rings", "schedule": "ve"},
}
SITE_GRIDS: list[Grid] = [
    {"shape": ("swiss_roll", "moons", "gaussians"), "sampler": ("ddpm", "ddim")}
]
VIEW = View(
    "particles",
    1,
    Settings,
    build_scene,
    PRESETS,
    any_schedule=True,
    paper="1503.03585",
    site_grids=SITE_GRIDS,
)

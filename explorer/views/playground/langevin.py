"""Langevin: Langevin dynamics at one noise level, whose stationary distribution is q(x_t)."""

from dataclasses import dataclass
from itertools import chain, islice

from explorer.core.noise import NoiseStream
from explorer.core.samplers.langevin import langevin
from explorer.core.samplers.metrics import compute_sliced_wasserstein
from explorer.scene import planes, plots
from explorer.scene.equations import format_number, format_significant, render_html
from explorer.scene.layers import Plane, Plot, Row, Text, Timeline
from explorer.scene.marks import Density, Points, Tails, Trail
from explorer.scene.planes import PARTICLES
from explorer.scene.stream import Scene, Stream, create_keyframe
from explorer.scene.tracks import Array, Number, Tracks
from explorer.texts import format_text
from explorer.views.code import format_keywords, format_program, format_slot
from explorer.views.point_data import Denoiser, ShapeSettings, declare_denoiser
from explorer.views.settings import FloatField, IntegerField, declare_setting
from explorer.views.view import Presets, Resources, T, View

STEPS, STRIDE = 400, 4
INITIAL_STD = 0.15


@dataclass(frozen=True)
class Settings(ShapeSettings):
    fixed_t: int = declare_setting(70, IntegerField(1, T, slider=True))
    # In units of one component's variance, the finest scale of q(x_t).
    step_size: float = declare_setting(0.3, FloatField(0.01, 1.5, 0.01, slider=True))
    denoiser: str = declare_denoiser()


class Live(Tracks):
    window, density, arrows, x = (Array() for _ in range(4))
    index, distance, delta = (
        Number("{}"),
        Number(format_significant),
        Number(lambda v: format_number(v, 4)),
    )


def build_scene(settings: Settings, resources: Resources) -> Stream:
    data, t, seed = settings.data, settings.fixed_t, settings.seed
    denoiser = Denoiser.from_name(settings.denoiser, data, resources)
    target, schedule_point = data.noised(t), data.schedule.at(t)
    step = float(f"{settings.step_size * target.variance[0]:.3g}")
    start = INITIAL_STD * NoiseStream(seed, "prior", (PARTICLES, 2)).sample_normal()
    window = planes.get_window(schedule_point)
    zoom, floor = (
        window[2] / planes.EXTENT,
        planes.compute_distance_and_floor(start, target, seed)[1],
    )

    background = (Density(Live.density, "signal"), Points(Live.arrows, "line", "arrows"))
    marks = (*background, Tails(Live.x, "noise", 25, 2), Points(Live.x, "plain"))
    traces = [
        plots.create_line(format_text("langevin.legend"), "plain"),
        plots.create_line(format_text("legend.floor"), "muted", [0, STEPS], [floor, floor], "dot"),
    ]
    x, y = (
        plots.create_axis(
            format_text("langevin.axis"), -4, STEPS + 4, name=plots.format_quantity("step")
        ),
        plots.create_log_axis("", zoom / 100, 3 * zoom, name=plots.format_quantity("wasserstein")),
    )
    title = render_html("langevin.distance", distance=Live.distance)
    chart = Plot(
        title, plots.create_figure(traces, x, y), [Trail(Live.index, Live.distance, "plain")]
    )
    label = render_html("timeline.count", index=Live.index, steps=STEPS)
    layers = (
        Row([Plane(render_html("langevin.cloud", t=t), Live.window, marks), chart], "large"),
        Timeline(STEPS, label, format_text("timeline.run_name"), step=STRIDE, follows=True),
        Text.from_formulas(
            r"x \leftarrow x + \delta \cdot \mathrm{score} + \sqrt{2\delta} \, z",
            rf"\delta = {Live.delta.format_latex()}",
        ),
    )
    constants = Live.window(window) | Live.density(planes.render_density(target, window))
    constants |= Live.arrows(
        planes.compute_score_arrows(denoiser.model, schedule_point, window)
    ) | Live.delta(step)
    options = format_keywords(t=t, step=step, steps=STEPS, seed=seed)
    code = format_program(
        settings.data_code,
        *denoiser.code,
        f"x = {INITIAL_STD} * ex.prior_noise(data.under(ex.schedule()), {PARTICLES}, seed={seed})",
        f"walk = ex.langevin({denoiser.variable}, x, {options})",
        f"result = [x, *walk][{format_slot(Live.index)}]",
    )
    yield Scene([*layers, *denoiser.notes], constants, code)
    exact = target.draw(PARTICLES, seed)
    states = chain([start], langevin(denoiser.model, start, t, step, STEPS, seed))
    for index, particles in islice(enumerate(states), 0, None, STRIDE):
        distance = Live.distance(compute_sliced_wasserstein(particles, exact))
        yield create_keyframe(index, Live.x(particles), Live.index(index), distance)


PRESETS: Presets = {
    "islands": {"shape": "gaussians", "fixed_t": 20},
    "bridges": {"shape": "gaussians", "fixed_t": 200},
    "coarse": {"shape": "gaussians", "fixed_t": 20, "step_size": 1.5},
}
VIEW = View("langevin", 3, Settings, build_scene, PRESETS, paper="1907.05600", specialist=True)

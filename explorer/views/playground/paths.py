"""SDE and ODE: stochastic and deterministic paths with equal marginals, under VP and VE."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from explorer.core.samplers.sampling import trajectory
from explorer.core.schedule import schedule
from explorer.models.analytic.mixture import GaussianMixture
from explorer.scene import planes, plots
from explorer.scene.equations import format_significant, render_coloured, render_html
from explorer.scene.layers import Plane, Plot, Row, Text
from explorer.scene.marks import Density, Points, Tails, Trail
from explorer.scene.stream import Scene, Stream
from explorer.scene.tracks import Array, Number, Tracks, Values, merge_values
from explorer.texts import format_text
from explorer.views.code import format_keywords, format_program, format_slot
from explorer.views.playback import Frame, Playback
from explorer.views.point_data import Denoiser, ShapeSettings, declare_denoiser
from explorer.views.view import Grid, Presets, Resources, View

STEPS, MEASURED_EVERY, TAIL_COUNT, TAIL_LENGTH = 100, 4, 6, 58
SOLVERS = {"sde": "sde", "ode": "dpm++2m"}
GRID = "logsnr"  # So that VP and VE reach similar noise levels at the same step.


@dataclass(frozen=True)
class Settings(ShapeSettings):
    denoiser: str = declare_denoiser()


class Live(Tracks):
    step, floor = Number(), Number()


class Backdrop(Tracks):
    """The exact marginal under one scale, which its two lanes share."""

    window, density, t, extent = Array(), Array(), Number("{:.0f}"), Number("{:.0f}")

    def compute_values(self, data: GaussianMixture, t: float) -> Values:
        window = planes.get_window(data.schedule.at(t))
        density = self.density(planes.render_density(data.noised(t), window))
        return self.window(window) | self.extent(window[2]) | self.t(t) | density


class Lane(Tracks):
    x, distance = Array(), Number(format_significant)

    def __init__(self, index: int, scale: str, equation: str) -> None:
        self.name, self.colour = f"{scale}_{equation}", f"series{index}"
        self.scale, self.solver, self.backdrop = scale, SOLVERS[equation], Backdrop(scale)
        super().__init__(self.name)

    def build_plane(self) -> Plane:
        backdrop, tails = self.backdrop, Tails(self.x, self.colour, TAIL_COUNT, TAIL_LENGTH)
        marks = (Density(backdrop.density, "line"), Points(self.x, "muted"), tails)
        title = render_coloured(self.colour, format_text(f"paths.{self.name}"))
        caption = render_html(
            "paths.caption", t=backdrop.t, reach=backdrop.extent, distance=self.distance
        )
        return Plane(title, backdrop.window, marks, caption, self.colour)

    def compute_values(self, frame: Frame, data: GaussianMixture, seed: int) -> Values:
        """Distances are divided by the window's zoom, so that VE's can share a plot with VP's."""
        values = self.x(frame.x) | (
            self.backdrop.compute_values(data, frame.t) if self.solver == "sde" else {}
        )
        if frame.index % MEASURED_EVERY:
            return values
        zoom = planes.get_window(data.schedule.at(frame.t))[2] / planes.EXTENT
        distance, floor = np.array(
            planes.compute_distance_and_floor(frame.x, data.noised(frame.t), seed)
        )
        return (
            values
            | self.distance(distance / zoom)
            | Live.floor(floor / zoom)
            | Live.step(frame.index)
        )


LANES = [Lane(i, *pair) for i, pair in enumerate(product(("vp", "ve"), SOLVERS))]


def build_scene(settings: Settings, resources: Resources) -> Stream:
    vp_schedule = settings.schedule if settings.noise_schedule.scale == "vp" else "linear"
    data, seed = settings.data, settings.seed
    models = {"vp": data.under(schedule(vp_schedule)), "ve": data.under(schedule("ve"))}
    denoiser = Denoiser.from_name(settings.denoiser, data, resources)
    denoisers = {scale: denoiser.model.under(exact.schedule) for scale, exact in models.items()}
    options: dict[str, Any] = {"steps": STEPS, "grid": GRID, "n": planes.PARTICLES, "seed": seed}
    playback = Playback(*(trajectory(denoisers[k.scale], k.solver, **options) for k in LANES))
    code = format_program(
        settings.data_code,
        *denoiser.code,
        f'models = [{denoiser.variable}.under(ex.schedule(s)) for s in ("{vp_schedule}", "ve")]',
        f"options = dict({format_keywords(**options)})",
        'runs = [ex.trajectory(m, s, **options) for m in models for s in ("sde", "dpm++2m")]',
        f"result = [run.run({format_slot(Playback.index)}).result for run in runs]",
    )
    equation = Text.from_formulas(
        r"\text{SDE: } dx = (f x - g^2 \, \mathrm{score}) \, dt + g \, dw",
        r"\text{ODE: } dx = (f x - \new{\tfrac{1}{2}} g^2 \, \mathrm{score}) \, dt",
    )
    panes, timeline = (
        Row([lane.build_plane() for lane in LANES]),
        playback.build_timeline("timeline.count"),
    )
    yield Scene(
        [panes, equation, timeline, Row([_build_chart()], "plots lower"), *denoiser.notes],
        code=code,
    )

    def compute_values(*frames: Frame) -> Values:
        return merge_values(
            k.compute_values(f, models[k.scale], seed) for k, f in zip(LANES, frames, strict=True)
        )

    yield from playback.stream_keyframes(compute_values)


def _build_chart() -> Plot:
    traces = [plots.create_line(format_text(f"paths.{lane.name}"), lane.colour) for lane in LANES]
    traces.append(plots.create_line(format_text("legend.floor"), "muted"))
    trails = [Trail(Live.step, Live.floor, "muted")]
    trails += [Trail(Live.step, lane.distance, lane.colour) for lane in LANES]
    x, y = (
        plots.create_axis(
            format_text("paths.axis"), -1, STEPS + 1, name=plots.format_quantity("step")
        ),
        plots.create_axis("", 0, 0.16, name=plots.format_quantity("wasserstein")),
    )
    return Plot(render_html("paths.distance"), plots.create_figure(traces, x, y), trails)


PRESETS: Presets = {"weights": {"shape": "gaussians"}}
SITE_GRIDS: list[Grid] = [{"shape": ("swiss_roll", "moons", "gaussians")}]
VIEW = View("paths", 2, Settings, build_scene, PRESETS, paper="2011.13456", site_grids=SITE_GRIDS)

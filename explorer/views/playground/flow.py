"""Flow: the training lines of flow matching, the exact ODE's paths, and the paths after reflow."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch
from markupsafe import Markup
from torch import Tensor

from explorer.core.model import Model
from explorer.core.samplers.sampling import prior_noise, trajectory
from explorer.scene import planes
from explorer.scene.equations import format_significant, render_html
from explorer.scene.layers import Layer, Plane, Row, Text, Timeline, create_explanation
from explorer.scene.marks import Density, PlaneMark, Points
from explorer.scene.planes import PARTICLES
from explorer.scene.stream import Scene, Stream, create_keyframe
from explorer.scene.tracks import Array, Label, Number, Tracks, Values
from explorer.texts import format_text
from explorer.training.flow import UPDATES, FlowTraining, plan_reflow_pairs
from explorer.views.code import format_program, format_slot
from explorer.views.playback import finish_run
from explorer.views.point_data import ShapeSettings
from explorer.views.settings import IntegerField, declare_setting
from explorer.views.training.run_cache import RUNS
from explorer.views.view import Presets, Resources, View

STEPS = (1, 2, 3, 4, 6, 8, 16, 32)
OPENS_AT, PATH_COUNT = STEPS.index(4), 40
SNAPSHOT_FRACTIONS = (0.1, 0.4, 1)  # Of the number of updates.


@dataclass(frozen=True)
class Settings(ShapeSettings):
    updates: int = declare_setting(UPDATES, IntegerField(20, 4000, 20, slider=True), more=True)


class Live(Tracks):
    window, density, starts, ends, lines = (Array() for _ in range(5))
    steps, floor, status = Number("{}"), Number(format_significant), Label()


class Lane(Tracks):
    """Euler's steps along one velocity field."""

    x, paths, ends = Array(), Array(), Array()
    distance, detour = Number(format_significant), Number("{:.0%}")

    def build_plane(self, title: str, colour: str) -> Plane:
        caption = render_html("flow.caption", distance=self.distance, detour=self.detour)
        return _build_plane(title, caption, colour, self.paths, self.ends, Points(self.x, "plain"))

    def integrate_paths(
        self, model: Model, start: Tensor, steps: int, settings: Settings
    ) -> Generator[None, None, Values]:
        x, vertices = start, [start[:PATH_COUNT]]
        for step in trajectory(model, "euler", x=start, steps=steps):
            x = step.x_u
            vertices.append(x[:PATH_COUNT])
            yield None
        paths = torch.stack(vertices, dim=1)
        length, straight_length = (
            paths.diff(dim=1).norm(dim=2).sum(),
            (x - start)[:PATH_COUNT].norm(dim=1).sum(),
        )
        distance, floor = planes.compute_distance_and_floor(x, settings.data, settings.seed)
        return (
            (self.x(x) | self.paths(paths) | self.ends(x[:PATH_COUNT]))
            | (self.distance(distance) | Live.floor(floor))
            | self.detour(max(0.0, float(length / straight_length) - 1))
        )


EXACT, REFLOWED = Lane("exact"), Lane("reflowed")


def build_scene(settings: Settings, resources: Resources) -> Stream:
    settings = replace(settings, schedule="flow")
    data, seed, window = settings.data, settings.seed, planes.get_window()
    start, x0 = prior_noise(data, PARTICLES, seed), data.draw(PATH_COUNT, seed)
    constants = Live.window(window) | Live.density(planes.render_density(data, window))
    constants |= Live.starts(start[:PATH_COUNT]) | Live.ends(x0)
    constants |= Live.lines(torch.stack([start[:PATH_COUNT], x0], dim=1))
    code = format_program(
        settings.data_code,
        f'reflowed = ex.train_points(data, "reflow", updates={settings.updates}, seed={seed})',
        f"options = dict(steps={format_slot(Live.steps)}, n={PARTICLES}, seed={seed})",
        'result = [ex.sample(model, "euler", **options).result for model in (data, reflowed)]',
    )
    yield Scene(_build_layers(), constants, code)

    key = replace(settings, picture="")
    for snapshot in RUNS.stream_run(key, partial(_iterate_snapshots, key, start)):
        if snapshot is None:
            yield None
            continue
        position, update, values = snapshot
        text_key = "flow.trained" if update == settings.updates else "flow.training"
        status = format_text(text_key, update=update, updates=settings.updates)
        yield create_keyframe(position, values, Live.steps(STEPS[position]), Live.status(status))


class Snapshot(NamedTuple):
    """One lane at one step count. It has no text, so clients of any language can share it."""

    position: int
    update: int
    values: Values


def _iterate_snapshots(settings: Settings, start: Tensor) -> Iterator[Snapshot | None]:
    """Yield the exact lane, and then the reflowed lane as it trains. None is a yield point."""

    def iterate_lane(lane: Lane, model: Model, update: int) -> Iterator[Snapshot | None]:
        for position in sorted(range(len(STEPS)), key=lambda position: position != OPENS_AT):
            values = yield from lane.integrate_paths(model, start, STEPS[position], settings)
            yield Snapshot(position, update, values)

    data, seed = settings.data, settings.seed
    yield from iterate_lane(EXACT, data, 0)
    pairs = plan_reflow_pairs(data, seed)
    paired = yield from finish_run(pairs)
    training = FlowTraining(paired.x, pairs.start, updates=settings.updates, seed=seed)
    for progress in training:
        yield None
        if progress.step in [round(fraction * settings.updates) for fraction in SNAPSHOT_FRACTIONS]:
            yield from iterate_lane(REFLOWED, training.model, progress.step)


def _build_plane(
    title: str, caption: Markup, colour: str, paths: Array, ends: Array, *particles: Points
) -> Plane:
    marks: tuple[PlaneMark, ...] = (
        Density(Live.density, "signal"),
        *particles,
        Points(paths, colour, "line"),
        Points(Live.starts, "noise", "specks"),
        Points(ends, colour, "specks"),
    )
    return Plane(render_html(title), Live.window, marks, caption, colour)


def _build_layers() -> list[Layer]:
    panes = (
        _build_plane("flow.lines", render_html("flow.lines_key"), "muted", Live.lines, Live.ends),
        EXACT.build_plane("flow.exact", "other"),
        REFLOWED.build_plane("flow.reflowed", "prediction"),
    )
    label = render_html("flow.where", steps=Live.steps, status=Live.status)
    ends = (str(STEPS[0]), str(STEPS[-1]))
    distances = {"exact": EXACT.distance, "reflowed": REFLOWED.distance, "floor": Live.floor}
    return [
        Row(panes, "medium versus"),
        Timeline(len(STEPS) - 1, label, format_text("flow.axis"), ends, opens_at=OPENS_AT),
        create_explanation("flow.answer", **distances),
        Text.from_formulas(
            r"x_t = (1 - \tau) \, x_0 + \tau \, \epsilon",
            r"\frac{d x_t}{d \tau} = \hat\epsilon - \hat x_0",
        ),
    ]


PRESETS: Presets = {"islands": {"shape": "gaussians"}}
VIEW = View("flow", 5, Settings, build_scene, PRESETS, paper="2209.03003")

"""DDPM and DDIM: two samplers from the same start, on one timeline of noise levels."""

from dataclasses import dataclass
from functools import partial

from torch import Tensor

from explorer.core.samplers.loop import Trajectory
from explorer.core.samplers.metrics import compute_rmse_8bit
from explorer.images import make_image_grid, psnr, quantize_pixels
from explorer.scene.equations import format_significant, format_time, render_html
from explorer.scene.layers import Image, Row, Text
from explorer.scene.stream import MAX_FRAMES, Scene, Stream
from explorer.scene.tracks import Number, Pixels, Tracks, Values
from explorer.texts import format_text
from explorer.views import common_settings as common
from explorer.views.code import format_list, format_program
from explorer.views.common_settings import ANY_SAMPLER, require_sampler_option
from explorer.views.compare.shared_layout import (
    ComparisonSettings,
    OriginalTracks,
    build_original_pane,
)
from explorer.views.duration import build_duration_notice, estimate_run_seconds
from explorer.views.playback import Cost, Frame, format_timeline_ends, iterate_frames, select_frames
from explorer.views.settings import declare_setting
from explorer.views.start import Plan, Start, create_start
from explorer.views.view import ANIMALS, Presets, Resources, View

PAIRS, FACE_PAIRS = 8, 4
MAX_LARGE_FRAMES = 21  # Fresh noise is incompressible: 0.1 MB per frame for four faces.


@dataclass(frozen=True)
class Settings(ComparisonSettings):
    left_sampler: str = declare_setting("ddpm", ANY_SAMPLER, row="left")
    left_steps: int = common.declare_steps(100, row="left")
    right_sampler: str = declare_setting("ddim", ANY_SAMPLER, row="right")
    right_steps: int = common.declare_steps(20, row="right")
    show: str = common.declare_show()
    left_eta: float = common.declare_eta("left_sampler")
    right_eta: float = common.declare_eta("right_sampler")
    variance: str = common.declare_variance(
        "small", more=True, when=require_sampler_option("variance", "left_sampler", "right_sampler")
    )
    left_grid: str = common.declare_grid("uniform")
    left_clip: str = common.declare_clip()
    right_grid: str = common.declare_grid("uniform")
    right_clip: str = common.declare_clip()

    def plan_run(self, side: str, start: Start) -> Plan:
        names = ("sampler", "steps", "eta", "grid", "clip")
        options = {name: getattr(self, f"{side}_{name}") for name in names}
        return start.plan_run(seed=self.seed, variance=self.variance, **options)


class Live(Tracks):
    t, level, distance = Number(format_time), Number(format_significant), Number(format_significant)


class Side(Cost):
    t, db, x, x0_hat = Number(format_time), Number("{:.1f}"), Pixels(), Pixels()
    taken = Number()  # Steps.

    def compute_values(self, frame: Frame, start: Start) -> Values:
        score = {} if start.original is None else self.db(psnr(frame.x0_hat_images, start.original))
        images = self.x(_render_image_grid(frame.x_images))
        images |= self.x0_hat(_render_image_grid(frame.x0_hat_images))
        return self.t(frame.t) | self.taken(frame.index) | images | self.compute_cost(frame) | score


def _render_image_grid(batch: Tensor) -> Tensor:
    """Return `batch` as one uint8 image, in two rows if it has more than two samples."""
    return quantize_pixels(make_image_grid(batch, max(len(batch) // 2, min(len(batch), 2)), gap=2))


SIDES = {"left": Side("left"), "right": Side("right")}


def build_scene(settings: Settings, resources: Resources) -> Stream:
    max_steps = max(settings.left_steps, settings.right_steps)
    start = create_start(settings, resources, PAIRS, FACE_PAIRS, max_steps).require_noise()
    plans = {name: settings.plan_run(name, start) for name in SIDES}
    # Rounding merges times that two grids reach by different arithmetic.
    grids = {name: [round(t, 6) for t in plan.run.times] for name, plan in plans.items()}
    times = sorted({*grids["left"], *grids["right"]}, reverse=True)
    max_frame_count = MAX_LARGE_FRAMES if len(start.x) == FACE_PAIRS else MAX_FRAMES
    frame_selection = select_frames(plans["left"].run, len(times) - 1, 4, max_frame_count)
    panes = [pane for name, plan in plans.items() for pane in _build_panes(name, plan.run, start)]
    constants = {}
    if start.original is not None:
        panes.append(build_original_pane(start.original))
        constants = OriginalTracks.x0(start.original)
    label = render_html("timeline.level", t=Live.t, level=Live.level)
    timeline = frame_selection.create_timeline(
        label, format_text("timeline.run_name"), format_timeline_ends(start.t)
    )
    states = (
        f"{name} = {plan.format_state_code(SIDES[name].taken)}" for name, plan in plans.items()
    )
    predictions = format_list(
        "predictions", (plan.format_prediction_code(k, SIDES[k].taken) for k, plan in plans.items())
    )
    code = format_program(*start.code, *states, "result = left, right", predictions)
    answer = Text(render_html("compare.answer", distance=Live.distance), "why")
    notice = build_duration_notice(estimate_run_seconds(*(plan.run for plan in plans.values())))
    yield Scene([*notice, Row(panes, "duel"), timeline, answer], constants, code)

    runs = {name: iterate_frames(plan.run) for name, plan in plans.items()}
    latest: dict[str, Frame] = {}

    def compute_values(t: float) -> Values:
        distance = compute_rmse_8bit(
            *(frame.x0_hat_images.clamp(-1, 1) for frame in latest.values())
        )
        left, right = (SIDES[name].compute_values(frame, start) for name, frame in latest.items())
        noise_level = start.model.schedule.at(t).level
        return Live.t(t) | Live.level(noise_level) | Live.distance(distance) | left | right

    for index, t in enumerate(times):
        for name, grid in grids.items():
            if t in grid:
                latest[name] = next(runs[name])
                yield None
        yield frame_selection.create_keyframe(index, partial(compute_values, t))


def describe_run(run: Trajectory) -> str:
    """Return the settings of `run` as text, such as 'DDIM, 20 steps, η = 0'."""
    values = {"eta": f"{run.eta:g}", "variance": format_text(f"variance.{run.variance}")}
    parts = [run.sampler.label, format_text("compare.steps", steps=len(run.times) - 1)]
    parts += [
        format_text(f"compare.option.{name}", value=values[name]) for name in run.sampler.options
    ]
    return ", ".join([*parts, format_text("compare.option.clip")] if run.clip else parts)


def _build_panes(name: str, run: Trajectory, start: Start) -> list[Image]:
    side = SIDES[name]
    title = render_html("compare.state", sampler=describe_run(run), t=side.t)
    caption = side.render_cost_caption()
    if start.original is not None:
        caption += " · " + render_html("pane.psnr", db=side.db)
    return [
        Image(title, side.x, caption, id=f"compare-{name}", when=("show", "x_t")),
        Image(title, side.x0_hat, caption, "prediction", when=("show", "x0_hat")),
    ]


def _apply_to_both_sides(**values: object) -> dict[str, object]:
    return {f"{side}_{name}": value for side in SIDES for name, value in values.items()}


PRESETS: Presets = {
    "ddim_keeps": {"left_sampler": "ddim"},
    "ddpm_changes": {"right_sampler": "ddpm"},
    "ten_steps": _apply_to_both_sides(steps=10) | {"model": "fashion"},
    "paper": {"left_steps": 1000, "right_steps": 50},
    "clipping": _apply_to_both_sides(sampler="dpm2", steps=4, grid="karras", clip="on")
    | {"left_clip": "off", "model": "fashion"},
    "picture": {"source": "picture", "t": 300, "left_steps": 20},
    "animals": _apply_to_both_sides(steps=20, grid=common.AUTOMATIC)
    | {"model": ANIMALS, "left_sampler": "ddim", "left_eta": 1.0, "right_sampler": "dpm++2m"},
}
VIEW = View("compare", 1, Settings, build_scene, PRESETS, again=True, paper="2010.02502")

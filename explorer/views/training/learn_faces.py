"""Learn to draw: a new U-Net trains on small faces, and samples from fixed noise at intervals."""

import math
from dataclasses import dataclass

from explorer.images import make_image_grid, quantize_pixels
from explorer.models.analytic.finite_set import nearest
from explorer.models.targets import TARGETS
from explorer.scene import plots
from explorer.scene.equations import format_significant, render_html
from explorer.scene.layers import Choice, Image, Plot, Row, create_explanation
from explorer.scene.marks import Trail
from explorer.scene.stream import Scene, Stream, create_keyframe
from explorer.scene.tracks import Number, Pixels, Tracks
from explorer.texts import format_text
from explorer.training.image_training import BATCH_SIZE, TARGET
from explorer.views import common_settings as common
from explorer.views.code import format_program, format_schedule
from explorer.views.common_settings import SettingsWithoutImage
from explorer.views.settings import SelectField, create_select_field, declare_setting
from explorer.views.training import face_runs
from explorer.views.training.face_runs import SAMPLES, FaceRun
from explorer.views.view import Presets, Resources, View

DEFAULT_LOSSES, LOSS_RANGES = (0.003, 2.0), {"x0": (0.005, 0.6), "score": (1.0, 1e4)}


@dataclass(frozen=True)
class Settings(SettingsWithoutImage):
    target: str = declare_setting(TARGET, create_select_field("target", TARGETS))
    faces_seen: str = declare_setting("512", SelectField(("4", "16", "64", "512")))
    updates: int = face_runs.declare_updates()
    run: bool = common.declare_start_button("train-faces")


class Live(Tracks):
    x, data, trained = Pixels(), Pixels(), Number()
    update, loss, example_count = Number("{}"), Number(format_significant), Number("{:,}")
    distance, copies = Number("{:.0f}"), Number("{}")


def build_scene(settings: Settings, resources: Resources) -> Stream:
    count, seed = int(settings.faces_seen), settings.seed
    run = FaceRun(count, settings.target, settings.schedule, settings.updates, seed)
    displayed_faces = run.images[:SAMPLES]
    loss = plots.create_figure(
        [plots.create_line(format_text("learn_faces.loss_name"), "prediction")],
        plots.create_axis(
            format_text("axis.updates"),
            -0.02 * run.updates,
            1.02 * run.updates,
            nticks=5,
            name=plots.format_quantity("update"),
        ),
        plots.create_log_axis(
            "", *LOSS_RANGES.get(run.target, DEFAULT_LOSSES), name=plots.format_quantity("loss")
        ),
        legend=False,
    )
    panes = (
        Image(
            render_html("learn_faces.samples"),
            Live.x,
            render_html("learn_faces.same_noise"),
            "prediction",
        ),
        Image(
            render_html("learn_faces.data", count=count),
            Live.data,
            render_html("learn_faces.first", shown=len(displayed_faces)),
            "signal",
        ),
        Plot(render_html("learn_faces.loss"), loss, [Trail(Live.update, Live.loss, "prediction")]),
    )
    numbers = {"loss": Live.loss, "seen": Live.example_count, "copies": Live.copies}
    verdicts = [
        face_runs.explain_untrained("learn_faces.fresh", settings.run),
        create_explanation("learn_faces.verdict", samples=SAMPLES, **numbers),
    ]
    code = format_program(
        f"faces, schedule = ex.small_faces(), {format_schedule(settings)}",
        f"model = {run.format_code(Live.update)}",
        f"result = {face_runs.format_sampling_code('model', seed)}",
    )
    layers = (Row(panes, "large"), run.build_timeline(Live.update), Choice(Live.trained, verdicts))
    yield Scene(
        layers,
        Live.data(
            quantize_pixels(
                make_image_grid(displayed_faces, math.isqrt(len(displayed_faces)), gap=2)
            )
        ),
        code,
    )
    for snapshot in run.iterate_snapshots(settings.run):
        if snapshot is None:
            yield None
            continue
        neighbours = nearest(snapshot.samples, run.images)
        yield create_keyframe(
            snapshot.position,
            Live.x(snapshot.samples)
            | Live.update(snapshot.update)
            | Live.trained(int(snapshot.update > 0)),
            Live.loss(snapshot.loss) | Live.example_count(snapshot.update * BATCH_SIZE),
            Live.distance(neighbours.distance.mean()) | Live.copies(int(neighbours.copied.sum())),
        )


PRESETS: Presets = {"four": {"faces_seen": "4"}, "noise": {"target": "eps"}}
VIEW = View("learn_faces", 2, Settings, build_scene, PRESETS, paper="2006.11239")

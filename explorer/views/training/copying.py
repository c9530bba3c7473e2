"""Does it copy? Samples of three denoisers from one noise, beside the nearest training faces."""

from dataclasses import dataclass

import torch
from torch import Tensor

from explorer.models.analytic.finite_set import exact_denoiser, nearest
from explorer.scene.equations import render_html
from explorer.scene.layers import BLANK, Choice, Image, Row, Text, create_explanation
from explorer.scene.stream import Scene, Stream, create_keyframe
from explorer.scene.tracks import Label, Number, Pixels, Tracks, Values, merge_values
from explorer.texts import format_text
from explorer.training.image_training import TARGET
from explorer.training.small_faces import COUNT
from explorer.views import common_settings as common
from explorer.views.code import format_list, format_program, format_schedule
from explorer.views.common_settings import SettingsWithoutImage
from explorer.views.settings import SelectField, declare_setting
from explorer.views.training import face_runs
from explorer.views.training.face_runs import FaceRun
from explorer.views.view import Resources, View

PAIR_COUNT = 6


@dataclass(frozen=True)
class Settings(SettingsWithoutImage):
    few_faces: str = declare_setting("4", SelectField(("4", "16", "64")))
    updates: int = face_runs.declare_updates()
    run: bool = common.declare_start_button("train-both")


class Live(Tracks):
    update, trained = Number("{}"), Number()


class Pair(Tracks):
    """A sample, and its nearest training face."""

    both, distance, verdict = Pixels(), Number("{:.0f}"), Label()


class Lane(Tracks):
    """The tracks of one denoiser, whose training set is `images`."""

    copies = Number("{}")

    def __init__(self, name: str, images: Tensor) -> None:
        super().__init__(name)
        self.name, self.images = name, images
        self.pairs = [Pair(f"{name}{index}") for index in range(PAIR_COUNT)]

    def build_row(self, role: str) -> Row:
        heading = Text(render_html(f"copying.lane.{self.name}", count=len(self.images)), "label")
        panes = [
            Image(
                BLANK,
                p.both,
                render_html("copying.pair", distance=p.distance, verdict=p.verdict),
                role,
            )
            for p in self.pairs
        ]
        return Row([heading, *panes], "pairs")

    def compute_values(self, samples: Tensor) -> Values:
        neighbours = nearest(samples[:PAIR_COUNT], self.images)
        return self.copies(int(neighbours.copied.sum())) | merge_values(
            pair.both(torch.stack([x, self.images[index]]))
            | pair.distance(distance)
            | pair.verdict(format_text("copying.copy") if copied else "")
            for pair, x, index, distance, copied in zip(
                self.pairs, samples, *neighbours, strict=False
            )
        )


def build_scene(settings: Settings, resources: Resources) -> Stream:
    seed = settings.seed
    small, large = (
        FaceRun(count, TARGET, settings.schedule, settings.updates, seed)
        for count in (int(settings.few_faces), COUNT)
    )
    exact, few, many = (
        Lane("exact", large.images),
        Lane("few", small.images),
        Lane("many", large.images),
    )
    copies = {lane.name: lane.copies for lane in (exact, few, many)}
    verdict = create_explanation(
        "copying.verdict", pairs=PAIR_COUNT, small=small.count, large=COUNT, **copies
    )
    layers = (
        exact.build_row("signal"),
        few.build_row("prediction"),
        many.build_row("prediction"),
        large.build_timeline(Live.update),
        Choice(Live.trained, [face_runs.explain_untrained("copying.fresh", settings.run), verdict]),
    )
    code = format_program(
        f"faces, schedule = ex.small_faces(), {format_schedule(settings)}",
        format_list(
            "models",
            [
                "ex.exact_denoiser(faces, schedule)",
                *(run.format_code(Live.update) for run in (small, large)),
            ],
        ),
        f"samples = [{face_runs.format_sampling_code('model', seed)} for model in models]",
        f"seen = [faces, faces[:{small.count}], faces]",
        "result = [ex.nearest(x, images) for x, images in zip(samples, seen)]",
    )
    copied = face_runs.sample_faces(exact_denoiser(exact.images, settings.noise_schedule), seed)
    yield Scene(layers, exact.compute_values(copied), code)

    runs = {few: small.iterate_snapshots(settings.run), many: large.iterate_snapshots(settings.run)}
    while True:
        values: Values = {}
        for lane, snapshots in runs.items():  # Advance each run to its next snapshot.
            for snapshot in snapshots:
                if snapshot:
                    break
                yield None
            else:
                return
            values |= lane.compute_values(snapshot.samples)
        assert snapshot
        yield create_keyframe(
            snapshot.position,
            values,
            Live.update(snapshot.update),
            Live.trained(int(snapshot.update > 0)),
        )


VIEW = View("copying", 3, Settings, build_scene, paper="2310.02557")

"""A training run on the small faces, as snapshots. Two views share these runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from torch import Tensor

from explorer.core.model import Model
from explorer.core.samplers.sampling import sample
from explorer.core.schedule import schedule
from explorer.scene.equations import render_html
from explorer.scene.layers import Text, Timeline
from explorer.scene.tracks import Number
from explorer.texts import format_text
from explorer.training.image_training import UPDATES, ImageTraining
from explorer.training.small_faces import small_faces
from explorer.views.code import format_keywords, format_literal, format_slot
from explorer.views.settings import IntegerField, declare_setting
from explorer.views.training.run_cache import RUNS
from explorer.views.view import T

MAX_SNAPSHOTS, UPDATES_PER_SNAPSHOT = 20, 20
SAMPLES, SAMPLER, STEPS = 16, "ddpm", 20

load_faces = cache(small_faces)


def declare_updates() -> int:
    return declare_setting(
        UPDATES, IntegerField(UPDATES_PER_SNAPSHOT, 4000, 20, slider=True), more=True
    )


def explain_untrained(key: str, started: bool) -> Text:
    """Return the text `key` about update 0. Before the run has `started`, it asks for Train."""
    return Text(render_html(key) + ("" if started else render_html("training.press_train")), "why")


def sample_faces(model: Model, seed: int) -> Tensor:
    """Return SAMPLES samples. The initial noise depends only on `seed`."""
    return sample(model, SAMPLER, steps=STEPS, n=SAMPLES, seed=seed).result


def format_sampling_code(model: str, seed: int) -> str:
    arguments = format_keywords(steps=STEPS, n=SAMPLES, seed=seed)
    return f"ex.sample({model}, {format_literal(SAMPLER)}, {arguments}).result"


@dataclass(frozen=True)
class Snapshot:
    position: int
    update: int
    loss: float  # The mean since the last snapshot.
    samples: Tensor


@dataclass(frozen=True)
class FaceRun:
    """The cache key of a run, which trains on the first `count` faces."""

    count: int
    target: str
    schedule: str
    updates: int
    seed: int

    @property
    def images(self) -> Tensor:
        return load_faces()[: self.count]

    @property
    def snapshot_updates(self) -> list[int]:
        """The updates that get a snapshot. They are denser at the start of training."""
        count = min(MAX_SNAPSHOTS, self.updates // UPDATES_PER_SNAPSHOT)
        return [round(self.updates * (i / count) ** 1.5) for i in range(count + 1)]

    def format_code(self, update: Number) -> str:
        """Return a Python expression for the model at `update`, in `faces` and `schedule`."""
        arguments = (
            f"schedule=schedule, updates={self.updates}, until={format_slot(update)}, "
            f"seed={self.seed}"
        )
        return (
            f"ex.train_pictures(faces[:{self.count}], {format_literal(self.target)}, {arguments})"
        )

    def build_timeline(self, update: Number) -> Timeline:
        label = render_html("timeline.update", update=update, updates=self.updates)
        return Timeline(
            len(self.snapshot_updates) - 1, label, format_text("axis.updates"), follows=True
        )

    def iterate_snapshots(self, started: bool) -> Iterator[Snapshot | None]:
        """Yield snapshots, and None between them. Unless `started`, yield only update 0."""
        return (
            RUNS.stream_run(self, self._train_network)
            if started
            else iter([next(self._train_network())])
        )

    def _train_network(self) -> Iterator[Snapshot | None]:
        noise_schedule = schedule(self.schedule, T)
        training = ImageTraining(self.images, self.target, noise_schedule, self.updates, self.seed)
        yield Snapshot(0, 0, np.nan, sample_faces(training.model, self.seed))
        snapshot_updates, losses = self.snapshot_updates, []
        for progress in training:
            losses.append(progress.loss)
            yield None
            if (update := progress.step) in snapshot_updates:
                samples = sample_faces(training.model, self.seed)
                yield Snapshot(
                    snapshot_updates.index(update), update, float(np.mean(losses)), samples
                )
                losses.clear()

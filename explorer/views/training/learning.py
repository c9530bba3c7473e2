"""Learn a shape: an MLP trains on points, and is compared with the exact score and likelihood."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from markupsafe import Markup

from explorer.core.likelihood.bound import BITS_PER_NAT, elbo
from explorer.core.model import compute_prediction
from explorer.core.noise import NoiseStream
from explorer.core.samplers.sampling import sample
from explorer.models.analytic.mixture import GaussianMixture
from explorer.models.networks.points import PointModel
from explorer.scene import planes, plots
from explorer.scene.equations import format_number, render_html
from explorer.scene.layers import Layer, Plane, Plot, Row, Timeline
from explorer.scene.marks import Curve, Density, Points, Trail
from explorer.scene.stream import Scene, Stream, create_keyframe
from explorer.scene.tracks import Array, Number, Tracks
from explorer.texts import format_text
from explorer.training.points import CHAIN_LENGTH, OBJECTIVES, UPDATES, PointTraining
from explorer.views import common_settings as common
from explorer.views.code import format_keywords, format_literal, format_program
from explorer.views.point_data import ShapeSettings
from explorer.views.settings import IntegerField, create_select_field, declare_setting
from explorer.views.training.run_cache import RUNS
from explorer.views.view import Presets, Resources, View

SNAPSHOT_COUNT, SAMPLE_COUNT, HELD_OUT_COUNT, ARROW_GRID_SIZE = 16, 1000, 600, 13
DISPLAYED_NOISE_LEVEL, EVALUATED_NOISE_LEVELS = 0.2, (0.05, 0.1, 0.2, 0.4, 0.8)


@dataclass(frozen=True)
class Settings(ShapeSettings):
    objective: str = declare_setting("simple", create_select_field("objective", OBJECTIVES))
    chain_length: int = declare_setting(CHAIN_LENGTH, IntegerField(5, 200, slider=True), more=True)
    updates: int = declare_setting(UPDATES, IntegerField(20, 4000, 20, slider=True), more=True)
    run: bool = common.declare_start_button("train")


class Live(Tracks):
    window, density, exact_arrows, arrows, x, steps, betas = (Array() for _ in range(7))
    update, scored_at, loss, error = Number("{}"), Number(), Number(), Number("{:.0f}%")
    K, fixed_K = Number(format_number), Number(format_number)


class HeldOut:
    """Evaluates a model on samples that are independent of the training data."""

    def __init__(self, data: GaussianMixture, seed: int) -> None:
        self.seed, self.x0 = seed, data.draw(HELD_OUT_COUNT, seed + 1)
        self.log_likelihood = BITS_PER_NAT * float(data.log_density(self.x0).mean())
        self.displayed_point = data.schedule.get_point_at_level(DISPLAYED_NOISE_LEVEL)
        noise = NoiseStream(seed, "judge", self.x0.shape)
        schedule_points = [
            data.schedule.get_point_at_level(noise_level) for noise_level in EVALUATED_NOISE_LEVELS
        ]
        self.exact = [
            compute_prediction(data, m.a * self.x0 + m.sigma * noise.sample_normal(), m)
            for m in schedule_points
        ]

    def compute_bound(self, model: PointModel) -> float:
        """Return the ELBO K, in bits per point."""
        bound = elbo(model, self.x0, model.schedule.T, self.seed, model.variance)
        return -2 * float(bound.total.mean())

    def compute_score_error(self, model: PointModel) -> float:
        """Return the RMS error of σ·score, divided by the RMS of the exact σ·score."""
        exact = torch.stack([reference.eps_hat for reference in self.exact])
        learned = torch.stack(
            [compute_prediction(model, e.x, e.moment).eps_hat for e in self.exact]
        )
        return float((learned - exact).norm() / exact.norm())


def build_scene(settings: Settings, resources: Resources) -> Stream:
    data, objective, seed = settings.data, settings.objective, settings.seed
    options: dict[str, Any] = {
        "T": settings.chain_length,
        "updates": settings.updates,
        "seed": seed,
    }
    training = PointTraining(data, objective, **options)
    # The baseline for a learned β trains on the same batches with β fixed.
    fixed_beta_training = (
        PointTraining(data, "bound", **options) if objective == "bound_and_beta" else None
    )
    held_out, window = HeldOut(data, seed), planes.get_window()
    arrows = partial(
        planes.compute_score_arrows,
        schedule_point=held_out.displayed_point,
        window=window,
        size=ARROW_GRID_SIZE,
    )
    constants = Live.window(window) | Live.density(planes.render_density(data, window))
    constants |= Live.exact_arrows(arrows(data)) | Live.steps(np.arange(1, options["T"] + 1))
    code = format_program(
        settings.data_code,
        f"model = ex.train_points(data, {format_literal(objective)}, {format_keywords(**options)})",
        f'result = ex.sample(model, "ddpm", n={SAMPLE_COUNT}, variance=model.variance, '
        f"seed={seed}).result",
    )
    yield Scene(_build_layers(training, held_out, fixed_beta_training is not None), constants, code)

    def stream_snapshot(position: int, update: int, loss: float) -> Stream:
        model = training.model
        x = sample(model, "ddpm", n=SAMPLE_COUNT, variance=model.variance, seed=seed).result
        yield create_keyframe(position, Live.x(x), Live.update(update))
        values = Live.scored_at(update) | Live.loss(loss) | Live.K(held_out.compute_bound(model))
        values |= Live.arrows(arrows(model)) | Live.error(100 * held_out.compute_score_error(model))
        if fixed_beta_training:
            yield None
            values |= Live.fixed_K(held_out.compute_bound(fixed_beta_training.model)) | Live.betas(
                model.schedule.betas
            )
        yield create_keyframe(position, values)

    def stream_training() -> Stream:
        yield from stream_snapshot(0, 0, np.nan)
        snapshot_updates = [
            round(training.updates * i / SNAPSHOT_COUNT) for i in range(SNAPSHOT_COUNT + 1)
        ]
        losses = []
        for progress, *_ in zip(
            training, *([fixed_beta_training] if fixed_beta_training else []), strict=True
        ):
            losses.append(progress.loss)
            yield None
            if (update := progress.step) in snapshot_updates:
                yield from stream_snapshot(
                    snapshot_updates.index(update), update, float(np.mean(losses))
                )
                losses.clear()

    if settings.run:  # The key contains the drawing, so other clients cannot read this run.
        yield from RUNS.stream_run(replace(settings, picture=""), stream_training)
    else:
        yield from stream_snapshot(0, 0, np.nan)


def _build_layers(training: PointTraining, held_out: HeldOut, learns_beta: bool) -> list[Layer]:
    update_count, reference, start = (
        training.updates,
        held_out.log_likelihood,
        training.model.schedule,
    )
    x = plots.create_axis(
        format_text("axis.updates"),
        -0.02 * update_count,
        1.02 * update_count,
        nticks=5,
        name=plots.format_quantity("update"),
    )

    def build_curve(title: Markup, track: Number, y: dict[str, Any]) -> Plot:
        figure = plots.create_figure(
            [plots.create_line(y["name"], "prediction")], x, y, legend=False
        )
        return Plot(title, figure, [Trail(Live.scored_at, track, "prediction")])

    learned = plots.create_line(
        format_text(f"learning.legend.{'learned' if learns_beta else 'K'}"), "prediction"
    )
    exact = plots.create_line(
        format_text("learning.legend.truth"),
        "signal",
        [0, update_count],
        [reference, reference],
        "dot",
    )
    fixed = partial(plots.create_line, format_text("learning.legend.fixed"), "other")
    bounds, trails = [exact, learned], [Trail(Live.scored_at, Live.K, "prediction")]
    betas, moving_betas = [fixed(range(1, start.T + 1), start.betas)], []
    if learns_beta:
        bounds.append(fixed())
        trails.insert(0, Trail(Live.scored_at, Live.fixed_K, "other"))
        betas.append(learned)
        moving_betas.append(Curve(Live.steps, Live.betas, "prediction"))
    numbers = {"K": Live.K, "fixed": Live.fixed_K, "truth": format_number(reference)}
    title = render_html("learning.twins" if learns_beta else "learning.bound", **numbers)
    samples = (Density(Live.density, "signal"), Points(Live.x, "plain"))
    scores = [
        Points(Live.exact_arrows, "signal", "arrows"),
        Points(Live.arrows, "prediction", "arrows"),
    ]
    key = render_html("learning.scores_key", t=f"{held_out.displayed_point.t:.0f}")
    panes = (
        Plane(render_html("learning.samples"), Live.window, samples),
        Plane(render_html("learning.scores"), Live.window, scores, key),
        Plot(
            title,
            plots.create_figure(
                bounds,
                x,
                plots.create_axis(
                    "", reference - 3, reference + 0.4, name=plots.format_quantity("elbo")
                ),
            ),
            trails,
        ),
    )
    simple, nats = training.objective == "simple", -reference / BITS_PER_NAT
    loss_axis = (
        plots.create_axis("", 0, 0.8, name=plots.format_quantity("loss"))
        if simple
        else plots.create_axis("", nats - 0.3, nats + 3, name=plots.format_quantity("nll"))
    )
    beta_axis = plots.create_axis(
        "", float(start.betas.min()) / 2, 1.5, log=True, dtick=1, name=plots.format_quantity("beta")
    )
    percent = plots.create_axis(
        "", 0, 105, ticksuffix="%", name=plots.format_quantity("score_error")
    )
    charts = [
        build_curve(
            render_html(f"learning.loss.{'simple' if simple else 'bound'}"), Live.loss, loss_axis
        ),
        build_curve(render_html("learning.error", error=Live.error), Live.error, percent),
        Plot(
            render_html("learning.betas"),
            plots.create_figure(
                betas, plots.create_axis("t", name=plots.format_quantity("t")), beta_axis
            ),
            moving_betas,
        ),
    ]
    label = render_html("timeline.update", update=Live.update, updates=update_count)
    timeline = Timeline(SNAPSHOT_COUNT, label, format_text("axis.updates"), follows=True)
    return [Row(panes, "beside"), timeline, Row(charts, "plots")]


PRESETS: Presets = {"bound": {"objective": "bound"}, "beta": {"objective": "bound_and_beta"}}
VIEW = View("learning", 9, Settings, build_scene, PRESETS, paper="1503.03585", specialist=True)

"""Schedules: the curves of each noise schedule, and an image noised under each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from explorer.core.forward import sample_forward_noise
from explorer.core.likelihood.bound import BITS_PER_NAT
from explorer.core.likelihood.chain import Chain
from explorer.core.schedule import MAX_BETA, MAX_T, SCHEDULES, Schedule, schedule
from explorer.images import fit_pixels, normalize_pixels
from explorer.scene import plots
from explorer.scene.equations import format_significant, render_coloured, render_html
from explorer.scene.layers import Image, Plot, Row, Text, Timeline
from explorer.scene.marks import Cursor
from explorer.scene.stream import Scene, Stream, create_keyframes
from explorer.scene.tracks import Array, Number, Tracks, Values
from explorer.texts import format_text
from explorer.views.code import format_keywords, format_list, format_literal, format_program
from explorer.views.settings import (
    FloatField,
    IntegerField,
    MultiSelectField,
    create_select_field,
    declare_setting,
)
from explorer.views.view import Grid, Presets, Resources, SharedSettings, T, View

THUMBNAIL_SIZE = 64
DASHES = {"sigmoid": "dash"}  # It runs so close to the cosine curve that it would hide it.
STRIP_INTERVALS = 8
MAX_FINAL_ALPHA_BAR = 1e-3  # Above it, x_T retains over 3% of the signal's amplitude.


def _tabulate_coefficient(
    coefficient: Callable[[Schedule, int], float],
) -> Callable[[Schedule], Tensor]:
    return lambda s: torch.tensor([coefficient(s, t) for t in range(1, s.T + 1)])


# For each set of curves, name: (its values for t = 1..T, whether its axis is logarithmic).
CURVES: dict[str, dict[str, tuple[Callable[[Schedule], Tensor], bool]]] = {
    "chain": {
        "beta": (lambda s: s.betas, True),
        "alpha_bar": (lambda s: s.alpha_bar[1:], False),
        "snr": (lambda s: s.levels[1:] ** -2, True),
        "log_snr": (lambda s: -2 * s.levels[1:].log(), False),
    },
    "sde": {
        "f": (_tabulate_coefficient(Schedule.f), False),
        "g": (_tabulate_coefficient(Schedule.g), True),
        "lambda": (lambda s: -s.levels[1:].log(), False),
    },
}


def _declare_schedule_parameter(name: str, default: float, kind: FloatField) -> float:
    """Declare a parameter of the schedule `name`. It is visible while that schedule is."""
    return declare_setting(default, kind, more=name != "linear", row=name, when={"shown": [name]})


@dataclass(frozen=True)
class Settings(SharedSettings):
    shown: Sequence[str] = declare_setting(
        tuple(SCHEDULES),
        MultiSelectField(create_select_field("schedule", SCHEDULES), len(SCHEDULES)),
    )
    curves: str = declare_setting("chain", create_select_field("curves", CURVES))
    T: int = declare_setting(T, IntegerField(1, MAX_T, step=100))
    beta_start: float = _declare_schedule_parameter(
        "linear", 1e-4, FloatField(1e-8, MAX_BETA, 1e-4)
    )
    beta_end: float = _declare_schedule_parameter("linear", 0.02, FloatField(1e-8, MAX_BETA, 0.005))
    cosine_offset: float = _declare_schedule_parameter("cosine", 0.008, FloatField(0, 1, 0.002))
    sigmoid_start: float = _declare_schedule_parameter("sigmoid", -3.0, FloatField(-15, 15, 1))
    sigmoid_end: float = _declare_schedule_parameter("sigmoid", 3.0, FloatField(-15, 15, 1))
    sigma_start: float = _declare_schedule_parameter("ve", 0.01, FloatField(1e-4, 10_000, 0.01))
    sigma_end: float = _declare_schedule_parameter("ve", 50.0, FloatField(1e-4, 10_000, 10))

    def get_schedule_parameters(self) -> dict[str, dict[str, float]]:
        parameters = {
            "linear": {"start": self.beta_start, "end": self.beta_end},
            "cosine": {"offset": self.cosine_offset},
            "sigmoid": {"start": self.sigmoid_start, "end": self.sigmoid_end},
            "ve": {"start": self.sigma_start, "end": self.sigma_end},
        }
        return {name: parameters.get(name, {}) for name in self.shown}


class Live(Tracks):
    x0, eps, t = Array(), Array(), Number("{}")


class Strip(Tracks):
    a, sigma, alpha_bar = Number(), Number(), Number(format_significant)
    beta, snr = Number(format_significant), Number(format_significant)

    def compute_values(self, noise_schedule: Schedule) -> Values:
        points = [noise_schedule.at(t) for t in range(noise_schedule.T + 1)]
        weights = self.a.bind_values([m.a for m in points]) | self.sigma.bind_values(
            [m.sigma for m in points]
        )
        chain = self.alpha_bar.bind_values(noise_schedule.alpha_bar) | self.beta.bind_values(
            [0.0, *noise_schedule.betas.tolist()]
        )
        return weights | chain | self.snr.bind_values(noise_schedule.levels**-2)


def build_scene(settings: Settings, resources: Resources) -> Stream:
    step_count, parameters = settings.T, settings.get_schedule_parameters()
    schedules = {name: schedule(name, step_count, **shape) for name, shape in parameters.items()}
    x0 = normalize_pixels(
        fit_pixels(resources.image(settings.picture), (3, THUMBNAIL_SIZE, THUMBNAIL_SIZE))
    )
    ends = (format_text("timeline.at", t=0), format_text("timeline.at", t=step_count))
    charts = [
        _build_plot(name, *curve, schedules) for name, curve in CURVES[settings.curves].items()
    ]
    timeline = Timeline(
        step_count,
        render_html("timeline.t", t=Live.t),
        format_text("timeline.t_name"),
        ends,
        shared=True,
    )
    strips = [
        _build_filmstrip(k, noise_schedule, x0, has_header=k == settings.shown[0])
        for k, noise_schedule in schedules.items()
    ]
    expressions = (
        f"ex.schedule({format_literal(n)}, {format_keywords(T=step_count, **s)})"
        for n, s in parameters.items()
    )
    yield Scene(
        [Row(charts, "plots low" if len(strips) > 4 else "plots"), timeline, *strips],
        Live.x0(x0) | Live.eps(sample_forward_noise(x0[None], settings.seed)[0]),
        format_program(
            format_list("schedules", expressions), "result = [one.alpha_bar for one in schedules]"
        ),
    )
    times = range(step_count + 1)
    yield create_keyframes(
        times,
        Live.t.bind_values(times),
        *(Strip(k).compute_values(s) for k, s in schedules.items()),
    )


def _build_plot(
    curve: str, values: Callable[[Schedule], Tensor], log: bool, schedules: dict[str, Schedule]
) -> Plot:
    step_count = next(iter(schedules.values())).T
    times = torch.arange(1, step_count + 1)
    traces = [
        plots.create_line(
            format_text(f"schedule.{name}"),
            name,
            times,
            values(noise_schedule),
            DASHES.get(name, "solid"),
        )
        for name, noise_schedule in schedules.items()
    ]
    ticks = {
        "tickvals": [0, step_count // 2, step_count],
        "tickprefix": "t = ",
        "showtickprefix": "first",
    }
    x = plots.create_axis("", 0, step_count, False, plots.format_quantity("t"), **ticks)
    y = plots.create_axis(log=log, name=plots.format_quantity(curve))
    if curve == "f":  # f diverges as ᾱ approaches 0, so the axis excludes its lowest 8%.
        depth = (
            -min(
                float(values(noise_schedule).quantile(0.08))
                for noise_schedule in schedules.values()
            )
            or 0.01
        )
        y = plots.create_axis("", -1.2 * depth, 0.06 * depth, name=y["name"], exponentformat="none")
    figure = plots.create_figure(traces, x, y, legend=False)
    return Plot(render_html(f"schedules.curve.{curve}"), figure, [Cursor(Live.t)])


def _build_filmstrip(name: str, noise_schedule: Schedule, x0: Tensor, has_header: bool) -> Row:
    final_alpha_bar, strip = float(noise_schedule.alpha_bar[-1]), Strip(name)
    verdict = render_html("schedules.ends_in_noise", left=format_significant(final_alpha_bar))
    if final_alpha_bar > MAX_FINAL_ALPHA_BAR:
        chain = Chain(noise_schedule)
        bits = BITS_PER_NAT * float(
            chain.compute_marginal(noise_schedule.T, x0).kl(chain.prior).mean()
        )
        warning = render_html(
            "schedules.leaves_signal",
            left=format_significant(final_alpha_bar),
            bits=format_significant(bits),
        )
        verdict = render_coloured("warning", warning)
    title = render_coloured(name, format_text(f"schedule.{name}"))
    current_values = {"beta": strip.beta, "alpha_bar": strip.alpha_bar, "snr": strip.snr}
    label = render_html("schedules.label", name=title, verdict=verdict, **current_values)

    def build_frame(t: object, a: Number | float, sigma: Number | float, role: str) -> Image:
        return Image(render_html("timeline.t", t=t), a * Live.x0 + sigma * Live.eps, role=role)

    times = sorted(
        {round(noise_schedule.T * i / STRIP_INTERVALS) for i in range(STRIP_INTERVALS + 1)}
    )
    static_frames = [
        build_frame(t, noise_schedule.at(t).a, noise_schedule.at(t).sigma, "plain") for t in times
    ]
    live_frame = build_frame(Live.t, strip.a, strip.sigma, name)
    return Row(
        [Text(label, "label"), live_frame, *static_frames], "film headed" if has_header else "film"
    )


DIFFUSIONS = {"shown": ("linear", "cosine", "sigmoid", "ve")}  # As released links list them.
PRESETS: Presets = {
    "short": DIFFUSIONS | {"T": 100},
    "rescaled": DIFFUSIONS | {"T": 100, "beta_start": 0.001, "beta_end": 0.2},
    "cosine": {"shown": ("linear", "cosine")},
    "flow": {"shown": ("linear", "flow")},
    "sde": DIFFUSIONS | {"curves": "sde"},
}
SITE_GRIDS: list[Grid] = [{"curves": ("chain", "sde")}]
VIEW = View(
    "schedules",
    1,
    Settings,
    build_scene,
    PRESETS,
    any_schedule=True,
    paper="2102.09672",
    site_grids=SITE_GRIDS,
)
